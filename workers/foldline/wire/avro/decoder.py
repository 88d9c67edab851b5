"""Reads the messages of one writer's schema, one by one with fastavro, or in bulk where that gives the same."""

from __future__ import annotations

from contextlib import suppress
from functools import cache, cached_property
from io import BytesIO
from operator import countOf
from typing import TYPE_CHECKING, Any

from fastavro import parse_schema, schemaless_reader

from foldline.errors import BadData
from foldline.topology.types import Row
from foldline.wire.avro import guard
from foldline.wire.avro.layout import Node, raw_schema
from foldline.wire.avro.resolution import column_converter, converter
from foldline.wire.columns import Group, Unreadable, as_rows, each
from foldline.wire.limits import check_size

if TYPE_CHECKING:
    from foldline.wire.avro.bulk import BulkReader

FEWEST_IN_BULK = 256
"""A call of the bulk reader costs about as much as reading this many one by one."""
_AFTER_DAMAGE = 2048
_CHUNK = 256
"""These two bound the work that one damaged message wastes: in reading, and in converting."""


class Decoder:
    """`prefix` is the number of bytes of framing before each body."""

    def __init__(self, root: Node, prefix: int) -> None:
        self.root = root
        self._prefix = prefix
        self._safe_bytes = guard.safe_bytes(root)
        self.converter = cache(converter)
        """For the raw values of a node of this schema."""
        self._column_converter = cache(column_converter)
        self._is_damage_frequent = False

    def raw(self, message: bytes) -> Any:
        if len(message) <= self._safe_bytes:
            schema = self._plain
        else:
            check_size(message)
            guard.begin(message)
            schema = self._guarded
        stream = BytesIO(message)
        stream.seek(self._prefix)
        try:
            value = schemaless_reader(stream, schema)
        except BadData:
            raise
        except Exception as error:
            raise BadData(f"not a valid Avro {self.root.name or self.root.base}: {_cause(error)}") from None
        if stream.tell() != len(message):
            raise BadData(f"{len(message) - stream.tell()} bytes are left over after the Avro {self.root.name}")
        return value

    def rows(self, messages: list[bytes], target: Node) -> Group:
        """The messages are records, and all have the same framing."""
        if len(messages) >= FEWEST_IN_BULK and self._safe_bytes >= 0 and not self._is_damage_frequent:
            with suppress(BadData):
                if columns := self._bulk.read(messages, self._safe_bytes):
                    return self._column_converter(self.root, target)(columns)
            if len(messages) > _AFTER_DAMAGE:
                parts = (messages[start : start + _AFTER_DAMAGE] for start in range(0, len(messages), _AFTER_DAMAGE))
                return [row for part in parts for row in as_rows(self.rows(part, target))]
        rows = self._one_by_one(messages, target)
        self._is_damage_frequent = countOf(map(type, rows), Unreadable) > 2 + len(rows) // _AFTER_DAMAGE
        return rows

    def _one_by_one(self, messages: list[bytes], target: Node) -> list[Row | Unreadable]:
        convert, rows = self.converter(self.root, target), []
        for start in range(0, len(messages), _CHUNK):
            chunk = messages[start : start + _CHUNK]
            raws = each(self.raw, chunk)
            try:
                whole = iter(convert([raw for raw in raws if raw.__class__ is not Unreadable]))
                rows += [raw if raw.__class__ is Unreadable else next(whole) for raw in raws]
            except BadData:
                rows += each(lambda message: convert([self.raw(message)])[0], chunk)
        return rows

    @cached_property
    def _bulk(self) -> BulkReader:
        from foldline.wire.avro.bulk import BulkReader  # Arrow takes 45 MB, which a quiet worker never needs.

        return BulkReader(self.root, self._prefix)

    @cached_property
    def _plain(self) -> Any:
        return parse_schema(raw_schema(self.root))

    @cached_property
    def _guarded(self) -> Any:
        return parse_schema(raw_schema(self.root, counted=True))


def _cause(error: Exception) -> str:
    match error:
        case EOFError():
            return "it ends too soon"
        case UnicodeDecodeError():
            return "a string is not UTF-8"
        case RecursionError():
            return "it is nested too deep"
        case IndexError():
            return "a union has no such branch"
    return f"{type(error).__name__}: {error}"
