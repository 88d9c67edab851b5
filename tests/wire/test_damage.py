import random
import tracemalloc
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from foldline.topology.values import MAX_ITEMS, MAX_NESTING, reader
from foldline.wire.columns import Unreadable
from foldline.wire.limits import MAX_MESSAGE_BYTES
from tests.wire.kit import MILLIS, PLACED, body, decimal, enum, frame, reason, record, single

RICH = record(
    "Rich",
    key="string",
    lines={"type": "array", "items": record("Line", price=decimal(6, 2), status=enum("A", "B"))},
    note=["null", "string", "double"],
    at=MILLIS,
    count="int",
)


def some_event(rng):
    if rng.random() < 0.5:
        return "Placed", {"order": "x" * rng.randrange(4), "units": rng.randrange(-3, 200)}
    lines = [{"price": Decimal(rng.randrange(9999)).scaleb(-2), "status": "B"} for _ in range(rng.randrange(3))]
    at = datetime.fromtimestamp(rng.randrange(2**31), UTC)
    return "Rich", {"key": "é", "lines": lines, "note": rng.choice([None, "", 1.5]), "at": at, "count": 0}


def damage(rng, message):
    at = rng.randrange(len(message))
    return rng.choice(
        [
            message[:at],
            message[:-1],
            message + b"\0",
            message + rng.randbytes(rng.randrange(1, 30)),
            message + message,
            message + message[10:],
            message[:at] + rng.randbytes(1) + message[at + 1 :],
            message[:at] + b"\xff" * 9 + message[at:],
            rng.randbytes(rng.randrange(20)),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "source",
    [{}, {"format": "avro-bare"}, {"format": "json"}, {"data": "data", "time": {"field": "sent"}}],
    ids=["avro", "bare", "json", "envelope"],
)
def test_damaged_messages_never_touch_a_neighbour(project, source, seed):
    rng = random.Random(seed)
    shop = project([PLACED, RICH], source)
    refused = 0
    for _ in range(40):
        events = [some_event(rng) for _ in range(rng.choice([1, 5, 12, 60]))]
        written = [shop.write(*event) for event in events]
        damaged = set(rng.sample(range(len(events)), min(len(events), rng.randrange(4))))
        entries = [(None, damage(rng, r.value) if n in damaged else r.value, r.headers) for n, r in enumerate(written)]
        result = shop.read(*entries)
        for n, (value, meta) in enumerate(zip(result.values, result.metas, strict=True)):
            if n not in damaged:
                assert value == events[n][1]
                continue
            assert repr(value) == repr(shop.one(entries[n])[0])
            refused += isinstance(value, Unreadable)
            if isinstance(value, dict):
                assert repr(reader(shop.topology.events[meta[0]].type)(value)) == repr(value)
    assert refused > 20


def test_a_short_and_a_long_message_do_not_make_up_for_each_other(project):
    message = single(PLACED, {"order": "o1", "units": 2})
    values = project().values(message, message[:-1], message[-1:] + message, message, message + b"\0")
    assert [isinstance(value, dict) for value in values] == [True, False, False, True, False]
    assert "left over" in reason(values[-1])


@pytest.mark.parametrize("format", ["avro", "json"])
def test_a_message_past_the_size_limit_is_refused(project, format):
    shop = project([PLACED], {"format": format})
    small = shop.write("Placed", {"order": "x" * 2_000_000, "units": 1}).value
    values = shop.values(*[small] * 4, small + b" " * MAX_MESSAGE_BYTES)
    assert "limit" in reason(values.pop())
    assert [len(value["order"]) for value in values] == [2_000_000] * 4


@pytest.mark.parametrize("items", ["null", record("Nothing"), {"type": "array", "items": "null"}])
def test_a_few_bytes_cannot_ask_for_millions_of_items(project, items):
    event = record("E", v={"type": "array", "items": items})
    shop = project([event])
    bomb = frame(event) + body("long", 9_000_000) * (1 + isinstance(items, dict)) + b"\0\0"
    tracemalloc.start()
    values = shop.values(*[bomb] * 5, single(event, {"v": []}))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert values.pop() == {"v": []}
    assert all("items" in reason(value) for value in values)
    assert peak < 5_000_000


def test_an_array_past_the_limit_is_refused(project):
    event = record("E", v={"type": "array", "items": "boolean"})
    message = frame(event) + body("long", MAX_ITEMS + 1) + bytes(MAX_ITEMS + 2)
    assert f"{MAX_ITEMS:,} items" in reason(project([event]).one(message)[0])


@pytest.mark.parametrize("format", ["avro", "json"])
def test_nesting_is_limited_alike_in_every_format(project, format):
    event = record("E", next=["null", "E"])
    shop = project([event], {"format": format})

    def nested(depth):
        if format == "json":
            return b'{"next":' * depth + b"null" + b"}" * depth
        return frame(event) + b"\2" * (depth - 1) + b"\0"

    deepest, deeper, abyss = shop.values(nested(MAX_NESTING), nested(MAX_NESTING + 1), nested(500_000))
    assert repr(deepest).count("next") == MAX_NESTING
    assert "nested" in reason(deeper) and "nested" in reason(abyss)
