"""Workloads in which a contender works through topics that are already full."""

import sys
from datetime import UTC, datetime
from functools import partial

from .. import feeds
from ..contenders import CONTENDERS, PEERS, start
from ..measure import await_exit, await_rows, net_of_start_up

SAMPLE = 200  # The size of the feed that measures start-up: enough to reach every partition.


def sizes(full, scale):
    return SAMPLE, max(2 * SAMPLE, round(full * scale))


def until_rows(lab, contender, feed):
    with lab.run() as run:
        return await_rows(run, start(run, feed, contender), feed.expected, feed.events)


def _race(lab, pair, *names):
    return {name: partial(net_of_start_up, partial(until_rows, lab, CONTENDERS[name]), *pair) for name in names}


def _consume_alone(lab, feed):
    with lab.run() as run:
        process = start(run, feed, lambda *_: [sys.executable, PEERS / "floors.py", "consume"])
        used = await_exit(run, process)
        if int(process.output()) != feed.events:
            raise process.failure(f"consumed {process.output()} of {feed.events} events")
        return used


def _write_alone(how, run, feed):
    def time(millis):
        return datetime.fromtimestamp(millis / 1000, UTC).isoformat()

    with open(run.folder / "rows", "w") as file:
        for order_id, customer_id, total, placed_at, paid, paid_at in feed.expected.checks[0].rows:
            print(order_id, customer_id, total, time(placed_at), paid, time(paid_at), sep="\t", file=file)
    return [sys.executable, PEERS / "floors.py", how, "rows"]


def join(lab, scale):
    pair = [feeds.join(lab, size) for size in sizes(500_000, scale)]
    floors = {
        "floor-consume": partial(_consume_alone, lab),
        "floor-upsert": partial(until_rows, lab, partial(_write_alone, "upsert")),
        "floor-copy": partial(until_rows, lab, partial(_write_alone, "copy")),
    }
    floors = {name: partial(net_of_start_up, measure, *pair) for name, measure in floors.items()}
    return _race(lab, pair, "foldline", "loop", "quix", "bytewax", "kafka-streams") | floors


def join_routed(lab, scale):
    pair = [feeds.join(lab, size, routed=True) for size in sizes(500_000, scale)]
    return _race(lab, pair, "foldline", "foldline-1-process", "quix", "bytewax", "kafka-streams")


def damaged(lab, scale):
    """Small enough that the letters stay under their default limit."""
    clean, bad = ([make(lab, size) for size in sizes(250_000, scale)] for make in (feeds.join, feeds.damaged_join))
    return _race(lab, clean, "foldline") | {"foldline-damaged": _race(lab, bad, "foldline")["foldline"]}


def counters(lab, scale):
    pair = [feeds.counters(lab, size) for size in sizes(2_000_000, scale)]
    return _race(lab, pair, "foldline", "loop", "quix", "bytewax", "kafka-streams")


def fold(lab, scale):
    return _race(lab, [feeds.fold(lab, size) for size in sizes(1_000_000, scale)], "foldline", "quix", "bytewax")


def shop(lab, scale):
    return _race(lab, [feeds.shop(lab, size) for size in sizes(250_000, scale)], "foldline")


def processes(lab, scale):
    pair = [feeds.fold(lab, size, "heavy") for size in sizes(100_000, scale)]
    return _race(lab, pair, "foldline", "foldline-2-processes")
