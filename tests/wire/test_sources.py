from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from foldline.wire.meta import event_id, header_map, stream_name
from foldline.wire.records import AT, ID, POSITION, TIME, TYPE
from tests.wire.kit import MICROS, MILLIS, NOW, PAID, PLACED, STAMP, body, reason, record, single, text

ORDER = {"order": "o1", "units": 2}
PAYMENT = {"order": "o1", "amount": Decimal("4.50")}
MARCH = 1_772_355_600_000
JSON = {"format": "json"}


def test_interleaved_types_keep_their_order_and_positions(project):
    expected = [
        {"order": f"o{n}", "units": n} if n % 3 else {"order": f"o{n}", "amount": Decimal(n).scaleb(-2)}
        for n in range(1000)
    ]
    events = project().read(*[single(PLACED if "units" in value else PAID, value) for value in expected])
    assert events.values == expected
    assert [meta[TYPE] for meta in events.metas[:3]] == ["Paid", "Placed", "Placed"]
    assert [meta[POSITION] for meta in events.metas] == list(range(1, 1001))


def test_meta_holds_the_origin_key_and_headers(project):
    headers = [("trace", b"a"), ("trace", b"b\xff"), ("empty", None)]
    _, meta = project().one((b"Order-1", single(PLACED, ORDER), headers))
    assert meta == ("Placed", STAMP, STAMP, 1, b"Order-1", "in", 3, 10, b"Order-1", headers, None)
    assert stream_name(meta) == "Order-1"
    assert header_map(meta) == {"trace": "b\\xff", "empty": None}


def test_default_ids_are_stable_uuids_that_differ_by_offset(project):
    first, again = (list(map(event_id, project().read(*[single(PLACED, ORDER)] * 2).metas)) for _ in range(2))
    assert first == again and first[0] != first[1]
    assert UUID(first[0]).version == 5 and str(UUID(first[0])) == first[0]


def test_a_future_time_counts_as_now_only_for_at(project):
    _, meta = project().one(single(PLACED, ORDER), stamp=NOW + 5)
    assert (meta[TIME], meta[AT]) == (NOW + 5, NOW)


def test_a_record_without_a_timestamp_is_dated_now(project):
    assert project().one(single(PLACED, ORDER), stamp=-1)[1][TIME] == NOW


def test_unlisted_types_and_tombstones_are_skipped(project):
    events = project(source={"events": ["Placed"]}).read(single(PAID, PAYMENT), None, single(PLACED, ORDER))
    assert events.values == [None, None, ORDER]
    assert [meta[TYPE] for meta in events.metas] == [None, None, "Placed"]


def test_unwanted_types_are_named_but_not_decoded(project):
    value, meta = project().one(single(PAID, PAYMENT)[:-2], wanted={"Placed"})
    assert (value, meta[TYPE]) == (None, "Paid")


def test_an_unknown_schema_is_unreadable_unless_a_header_shows_another_type(project):
    message = single(record("Other", x="int"), {"x": 1})
    unknown, other = project().values(message, (None, message, {"type": b"Other"}))
    assert "schemas/history/" in reason(unknown)
    assert other is None


@pytest.mark.parametrize(
    ("message", "cause"),
    [(b"", "neither"), (b"{}", "neither"), (b"\xc3\x01", "neither"), (b"\0\0\0\0\1x", "needs a `registry`")],
)
def test_other_framing_is_unreadable(project, message, cause):
    assert cause in reason(project().one(message)[0])


@pytest.mark.parametrize("format", ["json", "avro-bare"])
def test_the_type_header_decides_where_there_is_no_writers_name(project, format):
    message = text(ORDER) if format == "json" else body(PLACED, ORDER)
    hints = [{"type": b"Placed"}, {"type": b"shop.Placed"}, {"type": b"Other"}, None]
    *values, untyped = project(source={"format": format}).values(*[(None, message, hint) for hint in hints])
    assert values == [ORDER, ORDER, None]
    assert "`type` header" in reason(untyped)
    assert project([PLACED], {"format": format}).values(message) == [ORDER]


def test_wire_names_are_mapped_from_a_named_header(project):
    shop = project(source=JSON | {"type": {"header": "ce_type"}, "events": {"order.placed": "Placed"}})
    hints = [{"ce_type": b"order.placed"}, {"ce_type": b"Placed"}, {"type": b"order.placed"}]
    mapped, unlisted, missing = shop.values(*[(None, text(ORDER), hint) for hint in hints])
    assert (mapped, unlisted) == (ORDER, None)
    assert "header ce_type" in reason(missing)


@pytest.mark.parametrize("spelling", [b"1772355600000", b"2026-03-01T09:00:00Z", b"2026-03-01 10:00:00.0004+01:00"])
def test_time_and_id_come_from_headers_of_those_names(project, spelling):
    _, meta = project().one((None, single(PLACED, ORDER), {"time": spelling, "id": b"e1"}))
    assert (meta[TIME], event_id(meta)) == (MARCH, "e1")


@pytest.mark.parametrize("spelling", [b"yesterday", b"2026-03-01T09:00:00", b"9" * 18, b"\xff", b""])
def test_a_bad_time_header_spoils_only_its_event_and_keeps_the_meta(project, spelling):
    events = project().read((b"k", single(PLACED, ORDER), {"time": spelling, "id": b"e1"}), single(PLACED, ORDER))
    assert "header time" in reason(events.values[0]) and events.values[1] == ORDER
    assert [events.metas[0][item] for item in (TYPE, TIME, ID)] == ["Placed", STAMP, "e1"]


def test_a_named_header_or_field_that_is_absent_is_not_passed_over(project):
    assert "header sent" in reason(project(source={"time": {"header": "sent"}}).one(single(PLACED, ORDER))[0])
    assert "field event_id" in reason(project([PLACED], JSON | {"id": {"field": "event_id"}}).one(text(ORDER))[0])


def test_json_is_exact_and_forgives_unknown_fields_and_a_byte_order_mark(project):
    shop = project([PAID], JSON)
    exact, marked, long = shop.values(
        b'{"order": "o1", "amount": 4.5, "x": 1}',
        b'\xef\xbb\xbf{"order": "o1", "amount": "4.50"}',
        b'{"order": "o1", "amount": 4.5000000000000000001}',
    )
    assert repr(exact) == repr(marked) == repr(PAYMENT)
    assert reason(long).startswith("amount: ")


def test_times_without_a_zone_need_the_sources_timezone(project):
    seen, message = record("Seen", at=MILLIS), b'{"at": "2026-03-01T10:00:00"}'
    assert "timezone" in reason(project([seen], JSON).one(message)[0])
    value, meta = project([seen], JSON | {"timezone": "Europe/Oslo", "time": {"field": "at"}}).one(message)
    assert (value, meta[TIME]) == ({"at": datetime(2026, 3, 1, 9, tzinfo=UTC)}, MARCH)


@pytest.mark.parametrize("format", ["json", "avro"])
def test_a_time_in_the_events_own_field_has_that_fields_unit(project, format):
    seen, value = record("Seen", at=MICROS), {"at": MARCH * 1000 + 999}
    shop = project([seen], {"format": format, "time": {"field": "at"}})
    assert shop.one(text(value) if format == "json" else single(seen, value))[1][TIME] == MARCH


CLOUD = JSON | {
    "events": {"order.placed": "Placed"},
    "type": {"field": "type"},
    "id": {"field": "id"},
    "time": {"field": "time"},
    "data": "data",
}


def test_cloudevents(project):
    envelope = {"specversion": "1.0", "type": "order.placed", "id": "e1", "time": "2026-03-01T09:00:00Z"}
    events = project(source=CLOUD).read(
        text(envelope | {"data": ORDER}),
        text(envelope | {"data": {"order": 1}}),
        text({"type": "order.viewed"}),
        text(envelope),
        b"[]",
    )
    good, bad, other, empty, shapeless = events.values
    assert (good, other) == (ORDER, None)
    assert reason(bad).startswith("order: ") and "nothing at data" in reason(empty) and "type" in reason(shapeless)
    assert [(meta[TYPE], meta[TIME], meta[ID]) for meta in events.metas[:2]] == [("Placed", MARCH, "e1")] * 2


CHANGED = record("Changed", id="long", name="string")
DELETED = record("Deleted", id="long")


@pytest.mark.parametrize("wrapped", [False, True])
def test_debezium_changes_deletes_and_tombstones(project, wrapped):
    at = "payload." if wrapped else ""
    source = JSON | {
        "events": {"c": "Changed", "u": "Changed", "d": "Deleted"},
        "type": {"field": f"{at}op"},
        "time": {"field": f"{at}source.ts_ms"},
        "data": [f"{at}after", f"{at}before"],
        "tombstone": "Deleted",
    }

    def wrap(payload):
        return text({"schema": {"type": "struct"}, "payload": payload} if wrapped else payload)

    def change(op, before, after):
        return wrap({"id": 7}), wrap({"op": op, "before": before, "after": after, "source": {"ts_ms": MARCH}})

    old, new = {"id": 7, "name": "Ada"}, {"id": 7, "name": "Grace"}
    events = project([CHANGED, DELETED], source).read(
        change("c", None, old), change("u", old, new), change("d", new, None), (wrap({"id": 7}), None)
    )
    assert events.values == [old, new, {"id": 7}, {"id": 7}]
    assert [meta[TYPE] for meta in events.metas] == ["Changed", "Changed", "Deleted", "Deleted"]
    assert [meta[TIME] for meta in events.metas] == [MARCH, MARCH, MARCH, STAMP]


def test_an_avro_envelope_gives_its_event_time_and_id(project):
    row = record("Value", id="int", name="string", dropped="boolean")
    envelope = record("Envelope", before=["null", row], after=["null", "Value"], ts=MICROS, lsn=["null", "long"])
    source = {"data": ["after", "before"], "time": {"field": "ts"}, "id": {"field": "lsn"}}
    shop = project([CHANGED], source, files={"types": [envelope]})
    before = {"id": 7, "name": "Ada", "dropped": True}
    value, meta = shop.one(single(envelope, {"before": before, "after": None, "ts": MARCH * 1000, "lsn": 99}))
    assert (value, meta[TYPE], meta[TIME], meta[ID]) == ({"id": 7, "name": "Ada"}, "Changed", MARCH, "99")


def test_the_branch_of_an_envelopes_union_names_the_type(project):
    envelope = record("Envelope", data=["shop.Placed", "shop.Paid", record("Other")])
    inlined = record("Envelope", data=[PLACED, PAID, record("Other")])
    shop = project(source={"data": "data"}, files={"types": [envelope]})
    assert shop.values(single(inlined, {"data": PAYMENT}), single(inlined, {"data": ORDER})) == [PAYMENT, ORDER]


GONE = record("Gone", region="string", id="int")


@pytest.mark.parametrize(
    ("event", "source", "key", "expected"),
    [
        (record("Gone", id="string"), {}, "blå".encode(), {"id": "blå"}),
        (record("Gone", id="string"), JSON, b"12", {"id": "12"}),
        (record("Gone", id="long"), {}, b"12", {"id": 12}),
        (record("Gone", id={"type": "int", "logicalType": "date"}), {}, b"2026-03-01", {"id": date(2026, 3, 1)}),
        (DELETED | {"name": "Gone"}, {}, single(DELETED | {"name": "Gone"}, {"id": 12}), {"id": 12}),
        (GONE, JSON, b'{"id": 1, "region": "eu"}', {"region": "eu", "id": 1}),
        (GONE, {}, single(GONE, {"region": "eu", "id": 1}), {"region": "eu", "id": 1}),
        (GONE, {"format": "avro-bare"}, body(GONE, {"region": "eu", "id": 1}), {"region": "eu", "id": 1}),
    ],
)
def test_a_tombstones_event_is_made_from_its_key(project, event, source, key, expected):
    shop = project([PLACED, event], source | {"events": ["Placed"], "tombstone": "Gone"})
    value, meta = shop.one((key, None))
    assert (value, meta[TYPE]) == (expected, "Gone")
    assert shop.values((key, None), wanted={"Placed"}) == [None]


@pytest.mark.parametrize("key", [None, b"twelve", b"\xff", b"99999999999999999999"])
def test_a_tombstone_with_a_bad_key_is_unreadable(project, key):
    shop = project([PLACED, DELETED], {"events": ["Placed"], "tombstone": "Deleted"})
    assert "tombstone's key" in reason(shop.one((key, None))[0])


def test_derived_fields_time_and_id_are_added(project):
    seen = record("Seen", ref="string", at=MILLIS)
    fields = {"order": "lower(event.ref)", "day": "date(meta.time)"}
    shop = project([seen], additions={"Seen": {"fields": fields, "time": "event.at", "id": "f'{event.order}!'"}})
    value, meta = shop.one(single(seen, {"ref": "O1", "at": MARCH}))
    assert (value["order"], value["day"]) == ("o1", date(2026, 3, 1))
    assert (meta[TIME], meta[AT], meta[ID]) == (MARCH, MARCH, "o1!")


def test_a_failing_derived_field_spoils_only_its_event(project):
    shop = project([PLACED], additions={"Placed": {"fields": {"share": "10 // event.units"}}})
    bad, good = shop.values(single(PLACED, ORDER | {"units": 0}), single(PLACED, ORDER))
    assert "share" in reason(bad) and "topology.yaml" in reason(bad)
    assert good == ORDER | {"share": 5}


def test_a_type_of_the_same_short_name_in_the_project_is_not_taken_for_the_listed_one(project):
    ours, theirs = record("a.Placed", order="string"), record("b.Placed", order="string", units="int")
    shop = project([ours, theirs], {"events": ["a.Placed"]})
    assert shop.values(single(theirs, ORDER), single(ours, ORDER)) == [None, {"order": "o1"}]


def test_a_time_in_a_map_of_the_event_is_found_even_if_the_event_is_bad(project):
    seen = record("Seen", times={"type": "map", "values": MILLIS}, units="int")
    shop = project([seen], {"time": {"field": "times.sent"}})
    start = single(seen, {"times": {"sent": MARCH}, "units": 0})[:-1]
    events = shop.read(start + body("long", 1), start + body("long", 2**40))
    assert events.values[0]["units"] == 1 and reason(events.values[1]).startswith("units: ")
    assert [meta[TIME] for meta in events.metas] == [MARCH, MARCH]
