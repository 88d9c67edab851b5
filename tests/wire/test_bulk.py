"""Arrow's reader must give what fastavro gives, or nothing."""

import random
import tempfile
from decimal import Decimal
from itertools import count

import pytest

from foldline.errors import BadData
from foldline.wire.avro.bulk import BulkReader
from foldline.wire.avro.decoder import FEWEST_IN_BULK, Decoder
from foldline.wire.avro.layout import layout
from foldline.wire.columns import Unreadable, as_rows, as_tuples
from foldline.wire.keys import keys_of
from foldline.wire.reading import SourceReader
from foldline.wire.records import Reading
from tests.wire.kit import NOW, PAID, PLACED, body, record, records, single

LEAVES = {
    "boolean": [b"\0", b"\1"],
    "int": [body("int", number) for number in (0, -1, 300, 2**31 - 1, -(2**31))],
    "long": [body("long", number) for number in (0, 77, 2**63 - 1, -(2**63))],
    "float": [body("float", number) for number in (0.1, -0.0, float("inf"), float("nan"))],
    "double": [body("double", number) for number in (0.1, -0.0, 1e308)],
    "string": [body("string", text) for text in ("", "a\0b", "é😀", "\ufeffx" * 40)],
    "bytes": [body("bytes", raw) for raw in (b"", b"\xff\0")],
}


def some_type(rng, names, depth):
    """A schema, and a function that gives the bytes of one of its values."""
    kind = rng.choice([*LEAVES, "fixed", "enum", *(["record", "array", "map", "union", "union"] * 2 if depth else [])])
    if kind in LEAVES:
        return kind, lambda: rng.choice(LEAVES[kind])
    if kind == "fixed":
        size = rng.randrange(1, 5)
        return {"type": kind, "name": next(names), "size": size}, lambda: rng.randbytes(size)
    if kind == "enum":
        return {"type": kind, "name": next(names), "symbols": ["A", "B"]}, lambda: rng.choice([b"\0", b"\2"])
    if kind == "record":
        return some_record(rng, names, depth - 1, rng.randint(1, 2))
    if kind == "union":
        branches = [(leaf, lambda leaf=leaf: rng.choice(LEAVES[leaf])) for leaf in ["string", "long"]]
        branches = rng.sample([*branches, some_record(rng, names, depth - 1, 2)], rng.randint(1, 3))
        if rng.random() < 0.7:
            branches.insert(rng.randrange(2), ("null", bytes))
        return [
            schema for schema, _ in branches
        ], lambda: body("long", index := rng.randrange(len(branches))) + branches[index][1]()
    schema, item = some_type(rng, names, depth - 1)

    def block():
        items = [rng.choice(LEAVES["string"]) * (kind == "map") + item() for _ in range(rng.randint(1, 3))]
        joined = b"".join(items)
        return rng.choice([body("long", len(items)), body("long", -len(items)) + body("long", len(joined))]) + joined

    collection = {"type": kind, "items" if kind == "array" else "values": schema}
    return collection, lambda: b"".join(block() for _ in range(rng.randrange(3))) + b"\0"


def some_record(rng, names, depth, width):
    fields = {f"Field{place}": some_type(rng, names, depth) for place in range(width)}
    schema = record(next(names), **{name: type for name, (type, _) in fields.items()})
    return schema, lambda: b"".join(value() for _, value in fields.values())


def damage(rng, message):
    at = rng.randrange(len(message) + 1)
    long_number = rng.choice([b"\x80", b"\xff"]) * rng.randint(1, 11) + rng.choice([b"\0", b"\1", b"\2"])
    odd = rng.choice([rng.randbytes(1), long_number, body("long", rng.choice([-1, 1]) * 2 ** rng.randrange(63))])
    return rng.choice(
        [message[:at], message + rng.randbytes(at + 1), message * 2, *[message[:at] + odd + message[at + 1 :]] * 3]
    )


def in_bulk(root, messages):
    columns = BulkReader(root, 0).read(messages, 10**6)
    return columns and as_rows(columns)


@pytest.mark.parametrize("seed", range(40))
def test_any_schema_is_read_in_bulk_as_it_is_one_by_one(seed):
    rng = random.Random(seed)
    schema, value = some_record(rng, (f"T{number}" for number in count()), 3, rng.randint(1, 5))
    root = layout(schema)
    raw = Decoder(root, 0).raw
    messages = [value() for _ in range(20)]
    assert repr(in_bulk(root, messages)) == repr(list(map(raw, messages)))
    for _ in range(60):
        few = rng.sample(messages, rng.randint(1, 3))
        few[place] = damage(rng, few[place := rng.randrange(len(few))])
        if (rows := in_bulk(root, few)) is not None:
            assert repr(rows) == repr(list(map(raw, few)))


@pytest.mark.parametrize("index", [2, 41, -2])
def test_a_branch_that_a_nullable_field_lacks_is_refused(index):
    root = layout(record("E", note=["null", "string"]))
    message = body("long", index) + body("string", "text")
    assert in_bulk(root, [b"\0", message]) is None


@pytest.mark.parametrize("extra", [bytes(40), b"\x80"])
def test_bytes_that_could_end_the_array_neither_pass_nor_hang_the_reader(extra):
    assert in_bulk(layout(record("E", flag="boolean")), [b"\0", b"\1" + extra]) is None


@pytest.mark.parametrize("type", ["null", ["null"], record("Nothing")])
def test_a_field_that_can_hold_nothing_is_read_all_the_same(project, type):
    event = record("E", units="int", nothing=type)
    value = {"units": 1, "nothing": {} if "name" in type else None}
    assert project([event]).values(*[single(event, value)] * FEWEST_IN_BULK) == [value] * FEWEST_IN_BULK


@pytest.mark.parametrize(
    "branches",
    [[{"type": "fixed", "name": "F", "size": size}] for size in (30 << 20, 2**40)]
    + [[record(f"R{number}", units="int") for number in range(200)]],
    ids=["many bytes", "too many bytes", "many branches"],
)
def test_a_union_past_arrows_limits_is_read_all_the_same(project, branches):
    event = record("E", odd=["null", *branches])
    assert project([event]).values(*[single(event, {"odd": None})] * FEWEST_IN_BULK) == [{"odd": None}] * FEWEST_IN_BULK


def test_a_small_schema_that_stands_for_very_many_columns_is_read_one_by_one():
    schema = record("T0", value="int")
    for level in range(1, 25):
        schema = record(f"T{level}", left=["null", schema], right=["null", f"T{level - 1}"])
    root = layout(schema)
    assert in_bulk(root, [b"\0\0"]) is None
    assert Decoder(root, 0).raw(b"\0\0") == {"left": None, "right": None}
    with pytest.raises(BadData):
        Decoder(root, 0).raw(b"\0")


@pytest.mark.parametrize("damaged", [[], [0], [4999], [17, 2500, 2501]])
def test_among_thousands_only_the_damaged_are_refused(project, damaged):
    events = [{"order": f"o{number}", "units": number} for number in range(5000)]
    messages = [single(PLACED, event) + b"\0" * (number in damaged) for number, event in enumerate(events)]
    values = [None if isinstance(value, Unreadable) else value for value in project().values(*messages)]
    assert values == [None if number in damaged else event for number, event in enumerate(events)]


def test_it_needs_no_temporary_folder_and_leaves_nothing_in_one(project, tmp_path, monkeypatch):
    shop, event = project(), {"order": "o1", "units": 2}
    (tmp_path / "there").mkdir()
    for folder in ("there", "missing"):
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / folder))
        assert shop.values(*[single(PLACED, event)] * FEWEST_IN_BULK) == [event] * FEWEST_IN_BULK
    assert not list((tmp_path / "there").iterdir())


@pytest.mark.parametrize("seed", range(5))
def test_each_run_of_a_reading_is_seen_as_its_records_are_one_by_one(project, seed):
    rng, shop = random.Random(seed), project()
    makers = [
        lambda order: single(PLACED, {"order": order, "units": rng.randrange(9)}),
        lambda order: single(PAID, {"order": order, "amount": Decimal(rng.randrange(900)) / 100}),
    ]
    runs = [[rng.choice(makers)(f"o{rng.random()}") for _ in range(rng.randrange(300, 600))] for _ in range(3)]
    runs[1][7] += b"\0" * (seed == 0)
    wanted, picks = {"Placed", "Paid"} if seed % 2 else {"Paid"}, {"Placed": ("units",), "Paid": ("amount", "order")}
    views = [
        lambda type, group: as_tuples(group, picks[type]),
        keys_of(["order"], {name: event.type for name, event in shop.topology.events.items()}),
    ]
    reading = Reading([(records(*run), 1) for run in runs], NOW)
    parts = reading.split(SourceReader(shop.codecs, shop.source, wanted).read(reading))
    for run, events in zip(runs, parts, strict=True):
        alone = [shop.read(message, wanted=wanted) for message in run]
        for view in views:
            assert events.seen(view) == [one.seen(view)[0] for one in alone]
        assert events.values == [one.values[0] for one in alone]
        events.values[3] = Unreadable("spoilt")
        assert [events.seen(view)[3] for view in views] == [Unreadable("spoilt")] * 2
