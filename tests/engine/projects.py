"""Small projects written out from a few lines."""

import json
import textwrap
from datetime import UTC, datetime, timedelta

from foldline.topology import load

START = datetime(2020, 1, 1, tzinfo=UTC)

_TYPES = {
    "money": {"type": "bytes", "logicalType": "decimal", "precision": 8, "scale": 2},
    "time": {"type": "long", "logicalType": "timestamp-millis"},
    "date": {"type": "int", "logicalType": "date"},
    "ints": {"type": "array", "items": "int"},
}
_TYPES["either"] = ["string", _TYPES["money"], _TYPES["date"], _TYPES["time"]]


def at(seconds):
    return START + timedelta(seconds=seconds)


def _field(text):
    """`name`, `name:type`, `name:type?` for one that may be null, and `name:type=default`."""
    name, _, rest = text.partition(":")
    kind, _, default = (rest or "string").partition("=")
    plain = _TYPES.get(kind.rstrip("?"), kind.rstrip("?"))
    field = {"name": name, "type": ["null", plain] if kind.endswith("?") else plain}
    return field | {"default": json.loads(default)} if default else field


def project(folder, topology, *, functions="", environ=None, **schemas):
    """Each keyword is a folder of schemas, as in `events={"Put": "id n:int"}`."""
    for kind, records in schemas.items():
        (folder / "schemas" / kind).mkdir(parents=True, exist_ok=True)
        for name, fields in records.items():
            avro = {"type": "record", "name": name, "fields": [_field(text) for text in fields.split()]}
            (folder / "schemas" / kind / f"{name}.avsc").write_text(json.dumps(avro))
    (folder / "functions.py").write_text(textwrap.dedent(functions))
    (folder / "topology.yaml").write_text("name: test\n" + textwrap.dedent(topology))
    return load(folder / "topology.yaml", connect=False, environ=environ or {})


def event(type, *, time=0, stream=None, id=None, **data):
    return {"type": type, "time": at(time), "stream": stream, "id": id, "data": data}


def clock(seconds):
    return {"clock": at(seconds)}


def values(rows, *names):
    return [tuple(row[name] for name in names) if len(names) > 1 else row[names[0]] for row in rows]


def letters(simulation):
    return values(simulation.dead_letters(), "line", "held")


def sent(simulation, outlet="out"):
    return values(simulation.commands(outlet), "data")
