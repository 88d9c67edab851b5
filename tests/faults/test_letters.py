"""A projector's dead letters, and what routers' have in common with them."""

import random
import time
from collections import Counter

import pytest

from foldline.errors import Stopped
from foldline.runtime import router
from foldline.runtime.projector import intake
from foldline.storage.bookkeeping import LETTERS
from tests.faults.looking import counts, held, letters, metric, open_partials, problem, report
from tests.faults.projects import LONG_AGO, QUICK_TO_GIVE_UP, TRAIL, counter, flag, once, orders, paid, placed, put
from tests.faults.raw_producer import produce_with_header
from tests.support.deployment import eventually

ROUTED = 'partitions: 1, partition_by: {call: "functions:key_of", with: id}'
each_stage = pytest.mark.parametrize(
    ("stage", "stream"), [("counter", None), ("by_id", ROUTED)], ids=["projector", "router"]
)


def failing(deployment, stream, **settings):
    """Gives a way to make events that the stage fails on, and a way to mend that."""
    counter(deployment, action=TRAIL, stream=stream, **settings)
    if not stream:
        return (lambda id, n: put(id, -n)), flag(deployment, "mended").touch

    def bad(id, n):
        with flag(deployment, "unroutable").open("a") as ids:
            print(id, file=ids)
        return put(id, n)

    return bad, flag(deployment, "mended").touch


def ask(deployment, request, *which):
    """Leaves the request for a worker, without waiting for the outcome."""
    assert deployment.cli("dead-letters", request, *which or ["--all"], "--timeout", "0").err == ""


def test_text_with_a_nul_is_kept_as_it_came_and_holds_only_its_key(deployment):
    deployment.write(
        """
        sources: {notes: {topic: "${NAME}.notes", format: json, events: Noted}}
        repositories: {notes: {record: Note, key: id}}
        projectors: {notes: {reads: notes, updates: notes, on: {Noted: upsert}}}
        """,
        events={"Noted": "id text"},
        records={"Note": "id text"},
    )
    values = [rb'{"id": "a",  "text": "x\u0000y"}', b'{"id": "b", "text": "fine"}', b'{"id": "a", "text": "later"}']
    producer, topic = deployment.producer(), deployment.topic("notes", 1)
    for key, value in zip("aba", values, strict=True):
        producer.produce(topic, value, key)
    producer.flush()

    deployment.drain()

    assert deployment.rows("notes") == [{"id": "b", "text": "fine"}]
    kept = [(contents.value, letter.held) for letter, contents in letters(deployment, "notes")]
    assert kept == [(values[0], False), (values[2], True)]


@pytest.mark.parametrize("bad", [b"not JSON", b'{"id": "b", "n": -1}', b'{"id": "b", "n": 9223372036854775807}'])
def test_a_bad_record_deep_in_a_backlog_of_sums_is_kept_as_it_came(deployment, monkeypatch, bad):
    for name, size in {"LARGEST_PART": 50, "LARGEST_BATCH": 100, "_FIRST_BATCH": 50}.items():
        monkeypatch.setattr(intake, name, size)
    producer, topic = deployment.producer(), counter(deployment, projector="dead_letters: {hold: false}")
    for number in range(3000):
        id = "ab"[number % 2]
        value = bad if number == 2001 else b'{"id": "%s", "n": 1}' % id.encode()
        producer.produce(topic, value, id, headers=[("number", b"%d" % number)])
    producer.flush()

    deployment.drain()

    assert counts(deployment) == {"a": 1500, "b": 1499}
    ((letter, contents),) = letters(deployment, "counter")
    assert (letter.record_offset, contents.key, contents.value) == (2001, b"b", bad)
    assert list(map(tuple, contents.headers)) == [("number", b"2001")]


def test_a_drain_with_nothing_to_fold_still_waits_to_hear_that_its_router_stops(deployment, monkeypatch):
    counter(deployment, stream="partitions: 1, partition_by: id")
    deployment.publish(put("a"))
    deployment.drain()

    def load(*_):
        time.sleep(4)
        raise Stopped("restored", "found late")

    monkeypatch.setattr(router.Router, "load", load)
    with pytest.raises(Stopped, match="found late"):
        deployment.drain()


@each_stage
def test_undecodable_records_are_each_kept_once_across_a_crash(deployment, proxy, stage, stream):
    deployment.connections["kafka"] |= QUICK_TO_GIVE_UP
    producer, topic = deployment.producer(), counter(deployment, stream=stream)
    for n in range(1000):
        producer.produce(topic, b"\xff not JSON", f"needle{n}")
    producer.flush()
    deployment.publish(put("good"))
    doomed = deployment.spawn()
    proxy.trap("after", "needle", doomed.kill).wait()

    worker = deployment.spawn()

    eventually(lambda: counts(deployment), {"good": 1})
    assert held(deployment, stage) == [(f"needle{n}", False) for n in range(1000)]
    eventually(lambda: metric(worker, "foldline_dead_letters"), 1000)


@each_stage
def test_a_retry_replays_a_keys_letters_in_order_once_the_cause_is_mended(deployment, stage, stream):
    bad, mend = failing(deployment, stream)
    deployment.publish(bad("a", 1), put("b", 1), put("a", 2))
    deployment.drain()
    deployment.start()
    deployment.publish(put("a", 3), put("b", 2))
    eventually(lambda: counts(deployment), {"b": 12})

    ask(deployment, "retry")
    eventually(lambda: [letter.request for letter, _ in letters(deployment, stage)], [None] * 3)
    assert (counts(deployment), held(deployment, stage)[0]) == ({"b": 12}, ("a", False))

    mend()
    ask(deployment, "retry")
    deployment.publish(put("a", 4))
    eventually(lambda: counts(deployment), {"a": 1234, "b": 12})
    eventually(lambda: letters(deployment, stage), [])


@pytest.mark.parametrize(
    ("stage", "stream", "when", "touching"),
    [
        ("counter", None, "before", "needle"),
        ("counter", None, "after", "needle"),
        ("by_id", ROUTED, "after", "SET sending"),
        ("by_id", ROUTED, "before", f"DELETE FROM {LETTERS.name}"),
    ],
    ids=["projector-before", "projector-after", "router-before-kafka", "router-after-kafka"],
)
def test_a_retry_that_is_killed_part_way_gives_the_rows_of_a_clean_run(
    deployment, proxy, stage, stream, when, touching
):
    deployment.connections["kafka"] |= QUICK_TO_GIVE_UP
    bad, mend = failing(deployment, stream, projector="options: {batch: 4}")
    ids = [f"needle{n}" for n in range(5)]
    deployment.publish(*(bad(id, 1) for id in ids), *(put(id, n) for n in (2, 3) for id in ids))
    deployment.drain()
    mend()
    ask(deployment, "retry")
    doomed = deployment.spawn()
    proxy.trap(when, touching, doomed.kill).wait()

    deployment.drain()

    assert (counts(deployment), letters(deployment, stage)) == (dict.fromkeys(ids, 123), [])


@each_stage
def test_discarding_a_letter_lets_those_behind_it_through(deployment, stage, stream):
    topic = counter(deployment, action=TRAIL, stream=stream)
    producer = deployment.producer()
    producer.produce(topic, b"{", "a")
    producer.produce(topic, b"{", "b")
    producer.flush()
    deployment.publish(put("a", 2), put("b", 2), put("a", 3))
    deployment.drain()

    ask(deployment, "discard", letters(deployment, stage)[0][0].id)
    deployment.drain()

    assert (counts(deployment), held(deployment, stage)) == ({"a": 23}, [("b", False), ("b", True)])


@each_stage
def test_at_the_limit_a_stage_stops_reading_and_goes_on_once_there_is_room(deployment, monkeypatch, stage, stream):
    monkeypatch.setattr(router, "LETTER_LIMIT", 3)
    bad, mend = failing(deployment, stream, projector="dead_letters: {limit: 3}")
    deployment.publish(put("first"), bad("a", 1), put("a", 2), bad("b", 1), bad("c", 1), put("last"))

    with pytest.raises(Stopped, match=f"{stage} has reached its limit of 3 dead letters"):
        deployment.drain()
    worker = deployment.start()
    eventually(lambda: (report(worker, stage).stopped, counts(deployment)), ("letters", {"first": 1}))
    assert [key for key, _ in held(deployment, stage)] == ["a", "a", "b"]

    mend()
    ask(deployment, "retry")
    eventually(lambda: counts(deployment), {"first": 1, "a": 12, "b": 1, "c": 1, "last": 1})
    eventually(lambda: (problem(deployment, stage), report(worker, stage).stopped), ("", None))


def test_without_hold_later_events_of_the_key_go_through(deployment):
    bad, mend = failing(deployment, None, projector="dead_letters: {hold: false}")
    deployment.publish(bad("a", 1), put("a", 2))
    deployment.drain()
    assert (counts(deployment), held(deployment, "counter")) == ({"a": 2}, [("a", False)])

    mend()
    ask(deployment, "retry")
    deployment.drain()

    assert counts(deployment) == {"a": 21}


@pytest.mark.parametrize(("request_", "total"), [("retry", 1), ("discard", 2)])
def test_a_held_keys_timeout_waits_until_its_letter_is_dealt_with(deployment, request_, total):
    orders(deployment)
    deployment.publish(placed("o1", time=LONG_AGO), placed("o1", amount=-1, time=LONG_AGO), placed("o2", time=LONG_AGO))
    deployment.drain()
    assert (counts(deployment, "late"), open_partials(deployment)) == ({"o2": 1}, 1)

    flag(deployment, "mended").touch()
    ask(deployment, request_)
    deployment.drain()

    assert (counts(deployment, "late"), counts(deployment)) == (once(["o1", "o2"]), {"c": total})


@pytest.mark.parametrize(("request_", "matches", "late"), [("retry", ["o1"], ["o2"]), ("discard", [], ["o1", "o2"])])
def test_a_timeout_waits_for_its_partner_among_the_routers_letters(deployment, request_, matches, late):
    orders(deployment)
    producer = deployment.producer()
    producer.produce(deployment.topic("payments"), b"{", "till-1")
    producer.flush()
    deployment.publish(*(placed(id, time=LONG_AGO) for id in ("o1", "o2")), paid("o1", time=LONG_AGO, stream="till-1"))
    deployment.drain()
    assert counts(deployment, "late") == {"o2": 1}

    broken, behind = (letter.id for letter, _ in letters(deployment, "by_order"))
    ask(deployment, "discard", broken, *[behind] * (request_ == "discard"))
    deployment.drain()

    assert (counts(deployment, "matches"), counts(deployment, "late")) == (once(matches), once(late))


@pytest.mark.parametrize("fault", ["function", "constraint"])
def test_a_failed_timeout_keeps_its_partial_as_the_letter(deployment, fault):
    orders(
        deployment,
        late="vet(partial.id, 10 - (partial.amount or 0))" if fault == "function" else "10 - (partial.amount or 0)",
    )
    deployment.sql("CREATE TABLE late (id text PRIMARY KEY, n bigint NOT NULL CONSTRAINT positive CHECK (n > 0))")
    deployment.publish(*(placed(id, amount=amount, time=LONG_AGO) for id, amount in (("o1", 1), ("o2", 12), ("o3", 3))))
    deployment.drain()
    [(letter, _)] = letters(deployment, "orders")
    assert (counts(deployment, "late"), letter.correlation, open_partials(deployment)) == (
        {"o1": 9, "o3": 7},
        "paid",
        0,
    )

    flag(deployment, "mended").touch()
    deployment.sql("ALTER TABLE late DROP CONSTRAINT positive")
    ask(deployment, "retry")
    deployment.drain()

    assert (counts(deployment, "late"), letters(deployment, "orders")) == ({"o1": 9, "o2": -2, "o3": 7}, [])


def test_rows_that_only_the_database_refuses_are_found_in_large_batches(deployment):
    orders(deployment, partitions=2)
    deployment.sql("CREATE TABLE totals (id text PRIMARY KEY, n bigint NOT NULL CONSTRAINT modest CHECK (n < 1000000))")
    bad = {4000, 4001, 8000, 9999}
    events = [placed(n, f"c{n % 100}", 1_000_000 if n in bad else 1) for n in range(10_000)]
    deployment.publish(*events)
    deployment.drain("by_order")
    deployment.publish(*map(paid, range(3500, 4500)))

    deployment.drain()

    assert counts(deployment) == Counter(f"c{n % 100}" for n in range(10_000) if n not in bad)
    assert counts(deployment, "matches") == once(set(range(3500, 4500)) - bad)
    assert sorted(held(deployment, "orders")) == sorted(
        [(str(n), False) for n in bad] + [("4000", True), ("4001", True)]
    )
    assert "modest" in letters(deployment, "orders")[0][0].reason

    ask(deployment, "retry")
    deployment.drain()
    assert len(letters(deployment, "orders")) == 6

    deployment.sql("ALTER TABLE totals DROP CONSTRAINT modest")
    ask(deployment, "retry")
    deployment.drain()
    assert sum(counts(deployment).values()) == 9996 + 4_000_000
    assert (counts(deployment, "matches"), open_partials(deployment)) == (once(range(3500, 4500)), 9000)


@each_stage
def test_damaged_records_never_stop_a_stage_or_touch_a_neighbour(deployment, stage, stream):
    topic, producer = counter(deployment, stream=stream, source=""), deployment.producer()
    chance, whole = random.Random(7), b'{"id": "victim", "n": 1}'
    values = [whole[:cut] for cut in range(len(whole))] + [chance.randbytes(n) for n in range(1, 40)]
    values += [whole * 2, b"[" * 100_000, b"null", b'{"id": "\\ud800", "n": 1}', b'{"id": "victim", "n": 1e999}']
    records = [{"value": value, "key": b"\0\xff" + bytes([n])} for n, value in enumerate(values)]
    records += [{"value": b"{", "key": chance.randbytes(20_000)}, {"value": b"{", "key": None}]
    records += [{"value": whole, "key": b"when", "headers": {"time": b"\xff\0"}}]
    for record in records:
        producer.produce(topic, **record)
        producer.produce(topic, b'{"id": "good", "n": 1}', b"good", headers=[("empty", None), ("raw", b"\xff")])
    producer.flush()
    produce_with_header(deployment.connections["kafka"]["bootstrap.servers"], topic, b"\xff\xfe", whole)
    deployment.publish(put("good"))

    deployment.drain()

    assert counts(deployment) == {"good": len(records) + 1}
    kept = letters(deployment, stage)
    assert [contents.value for _, contents in kept] == [record["value"] for record in records] + [whole]
    assert "not UTF-8" in kept[-1][0].reason
    assert len(deployment.letters()) == len(kept)
