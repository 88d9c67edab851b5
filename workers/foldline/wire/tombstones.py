"""The event that a null value stands for, made from the record's key."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from foldline.errors import BadData
from foldline.topology.plan import Schema, Source
from foldline.topology.types import Row
from foldline.topology.values import reader
from foldline.wire.columns import Unreadable
from foldline.wire.formats import Formats, parse_json
from foldline.wire.limits import check_size
from foldline.wire.records import Headers

_AS_JSON = frozenset({"boolean", "int", "long", "float", "double", "array", "map", "record"})
"""Kinds whose text is JSON, not a JSON string without its quotes."""


def key_fields(source: Source, schema: Schema) -> tuple[str, ...] | None:
    """The fields in a key that is text or a JSON array, in its order. None if the key has to be a whole record."""
    fields = schema.type.fields
    if source.keyed_by and fields.keys() == set(source.keyed_by):
        return source.keyed_by
    return tuple(fields) if len(fields) == 1 else None


class Tombstones:
    def __init__(self, formats: Formats, source: Source, schema: Schema) -> None:
        self._formats = formats
        self._format = source.format
        self._schema = schema
        self._fields = key_fields(source, schema) or ()
        self._check = reader(schema.type, zone=source.timezone)

    def read(self, key: bytes | None, headers: Headers | None) -> Row | Unreadable:
        try:
            if key is None:
                raise BadData("there is none")
            return self._read(check_size(key), headers)
        except BadData as error:
            return Unreadable(f"the tombstone's key: {error}")

    def _read(self, key: bytes, headers: Headers | None) -> Row:
        (frame,) = frames = self._formats.frames([key], [headers], "__key_schema_id")
        framed = self._format == "avro" and (isinstance(frame, tuple) or key.startswith((b"\0", b"\xc3\x01")))
        if not framed:
            row = self._from_text(key)
            if row is not None:
                return row
        if self._format == "json":
            return self._record(parse_json(key))
        self._formats.expect(frames)
        format = self._formats.framed(frame or b"") if self._format == "avro" else self._formats.bare(self._schema)
        part = format.find(format.parse(key), ())
        if part is None:
            raise BadData("it is null")
        if len(self._fields) == 1 and part[0].base != "record":
            return self._row([format.scalar(part)])
        return format.row(part, self._schema)

    def _from_text(self, key: bytes) -> Row | None:
        """Reads a key as `keys.key_encoder` writes it."""
        if len(self._fields) == 1:
            return self._one(key)
        if self._fields and key.startswith(b"["):
            with suppress(BadData):
                key_values = parse_json(key)
                if len(key_values) == len(self._fields):
                    return self._row(key_values)
        return None

    def _one(self, key: bytes) -> Row:
        (name,) = self._fields
        if self._format == "json" and key.startswith(b"{"):
            # Kafka Connect makes a record of even one key column.
            document = None
            with suppress(BadData):
                document = _payload(parse_json(key))
            if isinstance(document, dict) and name in document:
                return self._record(document)
        if self._schema.type.fields[name].type.kind in _AS_JSON:
            return self._row([parse_json(key)])
        try:
            return self._row([key.decode()])
        except UnicodeDecodeError:
            raise BadData("it is not UTF-8 text") from None

    def _row(self, values: list[Any]) -> Row:
        return self._record(dict(zip(self._fields, values, strict=True)))

    def _record(self, document: Any) -> Row:
        row: Row = self._check(_payload(document))
        return row


def _payload(document: Any) -> Any:
    """Takes off the wrapper of Kafka Connect's JSON converter."""
    return document["payload"] if isinstance(document, dict) and document.keys() == {"schema", "payload"} else document
