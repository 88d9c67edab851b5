"""Reads many messages of one schema in one call of Apache Arrow's Avro reader, by way of DataFusion.

It gives the raw values that fastavro would give, or nothing. The messages become the items of one array, each behind a
mark that no producer can know. The first comes once more at the end. If every item begins with a mark, each took
exactly its own message, so a damaged one cannot shift its neighbours unseen.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from io import BytesIO
from itertools import count, pairwise
from tempfile import TemporaryFile
from typing import Any

import pyarrow
from datafusion import SessionConfig, SessionContext
from fastavro import schemaless_writer, writer

from foldline.wire.avro.layout import Node, record, tag
from foldline.wire.columns import Columns, merged, row_maker

_MARK = os.urandom(12)
_SYNC = os.urandom(16)
_ENDLESS = 2**40
"""How many records the file's block claims. Arrow loops for ever on bytes left after a block's last record."""
_MOST_BYTES = 32 << 20
_MOST_BRANCHES = 100
_MOST_COLUMNS = 2000
"""Arrow has a column for every use of a named type, so a small schema can stand for very many."""

_Read = Callable[[Any], list[Any]]
"""From an Arrow array to raw values."""


class _Unsuited(Exception):
    """The schema is too wide or has a part that can hold nothing, or a value is in a branch that it lacks."""


@cache
def _session() -> SessionContext:
    settings = {"target_partitions": "1", "batch_size": "1", "collect_statistics": "false"}
    return SessionContext(SessionConfig({f"datafusion.execution.{name}": value for name, value in settings.items()}))


class BulkReader:
    """For a record that does not contain itself. `prefix` is the number of bytes of framing before each body."""

    def __init__(self, root: Node, prefix: int) -> None:
        self._prefix = prefix
        self._names = (f"n{number}" for number in count())
        self._head: bytes | None = None
        try:
            parts = {name: self._part(field) for name, field in root.fields.items()}
        except _Unsuited:
            return
        self._fields = {name: (place, read) for place, (name, (_, read)) in enumerate(parts.items(), 1)}
        mark = {"type": "fixed", "name": "mark", "size": len(_MARK) + prefix}
        items = {"type": "array", "items": record("item", _numbered([mark, *(schema for schema, _ in parts.values())]))}
        head = BytesIO()
        writer(head, record("run", {"items": items}), [], sync_marker=_SYNC)
        self._schema = pyarrow.schema([_field("items", items)])
        self._head = head.getvalue()

    def read(self, messages: list[bytes], longest: int) -> Columns | None:
        """None if any is damaged or too long, or there is no room for the file. All must have the same framing."""
        if self._head is None:
            return None
        block = BytesIO()
        schemaless_writer(block, "long", size := len(messages) + 1)
        block.writelines([_MARK, _MARK.join(messages), _MARK, messages[0], b"\0"])
        if block.tell() > _MOST_BYTES or (block.tell() > longest and max(map(len, messages)) > longest):
            return None
        try:
            run = self._run(self._head, block.getvalue())
        except Exception:  # DataFusion raises no narrower kind.
            return None
        items, marks = run["items"].values, (_MARK + messages[0][: self._prefix]) * size
        if len(items) != size or items.field(0).buffers()[1][: len(marks)] != marks:
            return None

        def column(name: str) -> list[Any]:
            place, read = self._fields[name]
            values = read(items.field(place))
            values.pop()
            return values

        try:
            nested = {name: column(name) for name, (_, read) in self._fields.items() if read is not _leaves}
        except _Unsuited:
            return None
        return Columns(len(messages), self._fields, lambda name: nested.get(name) or column(name))

    def _run(self, head: bytes, block: bytes) -> Any:
        """DataFusion reads only files. This one has no name, so nothing outlives the call, even after a kill."""
        with TemporaryFile() as file:
            file.write(head)
            schemaless_writer(file, "long", _ENDLESS)
            schemaless_writer(file, "bytes", block)
            file.write(_SYNC)
            file.flush()
            (run,) = _session().read_avro(f"/dev/fd/{file.fileno()}", self._schema, file_extension="").collect()
        return run

    def _name(self) -> str:
        name = next(self._names)
        if int(name[1:]) > _MOST_COLUMNS:
            raise _Unsuited
        return name

    def _record(self, schemas: Iterable[Any]) -> Any:
        return record(self._name(), _numbered(schemas))

    def _part(self, node: Node) -> tuple[Any, _Read]:
        """A schema with the node's bytes on the wire, and the way from its arrays to the node's raw values."""
        name, inner = self._name(), node.choices if node.base == "union" else [*node.fields.values(), *node.children]
        if node.base in ("null", "record", "union") and not inner:
            raise _Unsuited
        if len(node.children) > _MOST_BRANCHES or (node.base == "fixed" and not 0 < node.size <= _MOST_BYTES):
            raise _Unsuited
        parts = [self._part(child) for child in inner]
        schemas, reads = [schema for schema, _ in parts], [read for _, read in parts]
        match node.base:
            case "record":
                return self._record(schemas), _records(tuple(node.fields), reads)
            case "array":
                return {"type": "array", "items": schemas[0]}, _arrays(reads[0])
            case "map":  # On the wire it is an array of pairs.
                return {"type": "array", "items": self._record(["string", *schemas])}, _maps(reads[0])
            case "union":
                wrapped = (self._record([schema]) for schema in schemas)
                branches = ["null" if child.base == "null" else next(wrapped) for child in node.children]
                # Of two branches, Arrow takes any number but null's for the other. So it gets a spare one.
                return [*branches, self._record(["boolean"])], _unions(node, reads)
            case "fixed":
                return {"type": "fixed", "name": name, "size": node.size}, _leaves
        return "int" if node.base == "enum" else node.base, _leaves


def _field(name: str, schema: Any) -> Any:
    """What Arrow makes of a schema. DataFusion would infer it without the names, and then fail to match unions."""
    match schema:
        case list():
            type = pyarrow.dense_union(
                [_field(branch if branch == "null" else branch["name"], branch) for branch in schema]
            )
        case {"fields": fields}:
            type = pyarrow.struct([_field(field["name"], field["type"]) for field in fields])
        case {"items": items}:
            type = pyarrow.list_(_field("item", items))
        case {"size": size}:
            type = pyarrow.binary(size)
        case _:
            type = pyarrow.type_for_alias(
                {"int": "int32", "long": "int64", "boolean": "bool", "bytes": "binary"}.get(schema, schema)
            )
    named = isinstance(schema, dict) and "name" in schema
    return pyarrow.field(name, type, metadata={"avro.name": schema["name"]} if named else None)


def _numbered(schemas: Iterable[Any]) -> dict[str, Any]:
    return {f"f{place}": schema for place, schema in enumerate(schemas)}


def _leaves(array: Any) -> list[Any]:
    values: list[Any] = array.to_pylist()
    return values


def _records(names: tuple[str, ...], reads: list[_Read]) -> _Read:
    rows = row_maker(names)
    return lambda array: rows(zip(*[read(array.field(place)) for place, read in enumerate(reads)], strict=True))


def _cut(array: Any, items: list[Any]) -> Iterator[list[Any]]:
    return (items[start:stop] for start, stop in pairwise(array.offsets.to_pylist()))


def _arrays(read: _Read) -> _Read:
    return lambda array: list(_cut(array, read(array.values)))


def _maps(read: _Read) -> _Read:
    def maps(array: Any) -> list[Any]:
        pairs = zip(_leaves(array.values.field(0)), read(array.values.field(1)), strict=True)
        return list(map(dict, _cut(array, list(pairs))))

    return maps


def _unions(union: Node, reads: list[_Read]) -> _Read:
    read_of = dict(zip(union.choices, reads, strict=True))

    def branch(array: Any, index: int) -> list[Any]:
        if not (read := read_of.get(union.children[index])):
            return [None] * len(array)
        values, label = read(array.field(index).field(0)), tag(index)
        return values if len(reads) == 1 else [{label: value} for value in values]

    def unions(array: Any) -> list[Any]:
        if len(array.field(len(union.children))):
            raise _Unsuited
        return merged(_leaves(array.type_codes), {index: branch(array, index) for index in range(len(union.children))})

    return unions
