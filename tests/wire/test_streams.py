from datetime import date

import msgspec
import pytest

from foldline.errors import Stopped
from foldline.wire.reading import SourceReader
from foldline.wire.records import HEADERS, ID, KEY, POSITION, SOURCE, TYPE, Reading
from foldline.wire.streams import ORIGIN, StreamReader, origin_of, stream_headers
from tests.wire.kit import MILLIS, NOW, PAID, PLACED, reason, record, records, single, text

ORDER = {"order": "o1", "units": 2}
GONE = record("Gone", order="string")
SEEN = record("Seen", order="string", at=MILLIS)
EVERY = {"Placed", "Paid", "Gone", "Seen"}


@pytest.fixture
def shop(project):
    return project(
        [PLACED, PAID, GONE, SEEN],
        {"events": ["Placed", "Paid"], "tombstone": "Gone"},
        sources={
            "web": {"topic": "web", "format": "json", "events": ["Seen"], "data": "data"},
            "log": {"store": "log", "format": "json", "events": ["Placed"]},
            "own": {"store": "own", "format": "json", "events": ["Placed"], "id": {"field": "order"}},
        },
        additions={"Seen": {"time": "event.at", "fields": {"day": "date(meta.time)"}}},
        streams={"all": {"from": ["in", "web", "log", "own"], "partition_by": "order"}},
    )


def route(shop, source, *entries, link=False):
    """The events, and the stream's records for them."""
    given = records(*entries)
    events = SourceReader(shop.codecs, shop.topology.sources[source], EVERY).read(Reading.of(given, NOW, 1))
    pairs = zip(given.values, events.metas, strict=True)
    return events, [(b"key", None if link else value, stream_headers(meta, link)) for value, meta in pairs]


def read(shop, entries, wanted=EVERY, resolve=None):
    return StreamReader(shop.codecs, shop.topology.streams["all"], wanted, resolve).read(
        Reading.of(records(*entries), 0, 100)
    )


def test_mixed_sources_come_back_as_the_router_read_them(shop):
    headers = [("id", b"e1"), (ORIGIN, b"another topology's")]
    first, avro = route(shop, "in", (b"Order-1", single(PLACED, ORDER), headers), (b"o2", None))
    second, json = route(shop, "web", text({"data": {"order": "o1", "at": "2030-01-02T00:00:00Z"}}))
    events = read(shop, [avro[0], json[0], avro[1]])
    assert events.values == [ORDER, second.values[0], {"order": "o2"}]
    assert events.values[1]["day"] == date(2030, 1, 2)
    for position, (meta, routed) in enumerate(
        zip(events.metas, [first.metas[0], *second.metas, first.metas[1]], strict=True)
    ):
        assert meta == (*routed[:POSITION], 100 + position, b"key", *routed[SOURCE:])
    assert origin_of(avro[1][2]) == ("in", 3, 11) and origin_of(None) is None


def test_the_stored_header_keeps_its_form(shop):
    _, [(_, _, headers)] = route(shop, "in", (b"s", single(PLACED, ORDER), {"time": b"5"}))
    assert headers == [
        ("time", b"5"),
        ("foldline-origin", b"\x9a\x01\xa6Placed\x05\x05\xa2in\x03\x0a\xc4\x01s\xc0\xc2"),
    ]


def test_unwanted_types_are_not_decoded(shop):
    _, routed = route(shop, "in", single(PLACED, ORDER), (b"o2", None))
    events = read(shop, [(b"key", b"junk", routed[0][2]), routed[1]], {"Paid"})
    assert events.values == [None, None] and events.metas[0][TYPE] == "Placed"


def test_a_header_added_after_the_origin_does_no_harm(shop):
    _, [(key, value, headers)] = route(shop, "in", single(PLACED, ORDER))
    events = read(shop, [(key, value, [*headers, ("trace", b"t")])])
    assert events.values == [ORDER] and events.metas[0][HEADERS] == [("trace", b"t")]


@pytest.mark.parametrize(
    "headers", [None, {"x": b"y"}, {ORIGIN: None}, {ORIGIN: b"\x91\x01"}, {ORIGIN: b"\x91" * 9999}]
)
def test_a_record_that_the_router_did_not_write_is_unreadable(shop, headers):
    _, [good] = route(shop, "in", single(PLACED, ORDER))
    events = read(shop, [good, (b"k", good[1], headers), good])
    assert events.values[::2] == [ORDER, ORDER] and ORIGIN in reason(events.values[1])
    assert events.metas[1][KEY] == b"k"


def origin(version=1, type="Placed", source="in"):
    return {ORIGIN: msgspec.msgpack.encode([version, type, 0, 0, source, 0, 0, None, None, False])}


@pytest.mark.parametrize(
    ("value", "headers"),
    [
        (b"{}", origin(source="new")),
        (b"{}", origin(version=2)),
        (b"{}", {ORIGIN: msgspec.msgpack.encode([2, {"another": "shape"}])}),
        (None, origin()),
    ],
)
def test_an_older_worker_stops_rather_than_skip_a_newer_ones_work(shop, value, headers):
    with pytest.raises(Stopped) as stopped:
        read(shop, [(b"k", value, headers)])
    assert stopped.value.reason == "outdated"


def test_a_new_sources_other_types_are_passed_over(shop):
    assert read(shop, [(b"k", b"{}", origin(type="New", source="new"))]).values == [None]


@pytest.mark.parametrize(("source", "first_id"), [("log", "u0"), ("own", "o1")])
def test_links_are_resolved_together_and_deleted_messages_are_passed_over(shop, source, first_id):
    stored = {f"u{n}": (text(ORDER), [("type", b"Placed"), ("id", b"u%d" % n)]) for n in range(3)}
    _, links = route(shop, source, *[(b"Order-1", *message) for message in stored.values()], link=True)
    del stored["u1"]
    asked = []

    def resolve(store, wanted):
        asked.append((store.name, wanted))
        return [stored.get(uuid) for _, uuid in wanted]

    events = read(shop, links, resolve=resolve)
    assert [len(headers) for _, _, headers in links] == [1, 1, 1]
    assert asked == [(source, [(10, "u0"), (11, "u1"), (12, "u2")])]
    assert events.values == [ORDER, None, ORDER]
    assert (events.metas[0][HEADERS], events.metas[0][ID]) == (stored["u0"][1], first_id)
