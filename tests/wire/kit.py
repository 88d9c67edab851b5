"""Small projects, and messages made by fastavro alone, as another team's producer would make them."""

import json
from io import BytesIO
from itertools import count

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from foldline.topology import load
from foldline.wire.codecs import Codecs
from foldline.wire.columns import Unreadable
from foldline.wire.reading import SourceReader
from foldline.wire.records import Reading, Records
from foldline.wire.writing import SourceWriter

NOW = 1_800_000_000_000
STAMP = 1_700_000_000_000
MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
MICROS = {"type": "long", "logicalType": "timestamp-micros"}

_numbers = count()


def decimal(precision, scale):
    return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}


def enum(*symbols, **more):
    return {"type": "enum", "name": "Status", "symbols": list(symbols), **more}


def record(name, /, **fields):
    """A field is its type, or a tuple of its type and further attributes."""
    pairs = {field: spec if isinstance(spec, tuple) else (spec, {}) for field, spec in fields.items()}
    listed = [{"name": field, "type": type, **more} for field, (type, more) in pairs.items()]
    return {"type": "record", "name": name, "fields": listed}


PLACED = record("Placed", order="string", units="int") | {"namespace": "shop"}
PAID = record("Paid", order="string", amount=decimal(8, 2)) | {"namespace": "shop"}


def body(schema, value):
    stream = BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return stream.getvalue()


def frame(schema):
    return b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def single(schema, value):
    return frame(schema) + body(schema, value)


def confluent(id, schema, value):
    return b"\0" + id.to_bytes(4) + body(schema, value)


def text(value):
    return json.dumps(value).encode()


def records(*entries, stamp=STAMP):
    """An entry is a value, a `(key, value)`, a `(key, value, headers)`, or an `Outgoing`."""
    rows = []
    for entry in entries:
        if hasattr(entry, "topic"):
            entry = entry.key, entry.value, entry.headers
        key, value, headers = (*entry, None)[:3] if isinstance(entry, tuple) else (None, entry, None)
        rows.append((key, value, list(headers.items() if isinstance(headers, dict) else headers or ()) or None))
    keys, values, headers = map(list, zip(*rows, strict=True))
    return Records("topic", 3, list(range(10, 10 + len(rows))), keys, values, headers, [stamp] * len(rows))


def reason(value):
    assert isinstance(value, Unreadable), value
    return value.reason


class Project:
    """A topology with the source `in`, which lists all the events unless `source` says otherwise."""

    def __init__(self, tmp_path, events=(PLACED, PAID), source=None, *, files=None, codecs=None, **top):
        folder = tmp_path / f"project{next(_numbers)}"
        for kind, schemas in {"events": events, **(files or {})}.items():
            (folder / "schemas" / kind).mkdir(parents=True)
            for number, schema in enumerate(schemas):
                name = f"{schema['name']}.{number}" if kind == "history" else schema["name"]
                (folder / "schemas" / kind / f"{name}.avsc").write_text(json.dumps(schema))
        settings = {"topic": "in", "events": [schema["name"] for schema in events], **(source or {})}
        document = {
            "name": "test",
            "kafka": {"bootstrap.servers": "127.0.0.1:9"},
            "database": "sqlite:///test.db",
            **({"events": top.pop("additions")} if "additions" in top else {}),
            **top,
            "sources": {"in": {key: value for key, value in settings.items() if value is not None}}
            | top.get("sources", {}),
        }
        (folder / "topology.yaml").write_text(json.dumps(document, indent=1))
        self.topology = load(folder / "topology.yaml", connect="registry" in top)
        self.source = self.topology.sources["in"]
        self.codecs = Codecs(self.topology, **(codecs or {}))
        self.reader = SourceReader(self.codecs, self.source, self.source.carries)
        self.write = SourceWriter(self.codecs, self.source).write

    def read(self, *entries, wanted=None, stamp=STAMP):
        reader = self.reader if wanted is None else SourceReader(self.codecs, self.source, wanted)
        return reader.read(Reading.of(records(*entries, stamp=stamp), NOW, 1))

    def values(self, *entries, **options):
        return self.read(*entries, **options).values

    def one(self, entry, **options):
        events = self.read(entry, **options)
        return events.values[0], events.metas[0]
