"""A source's values in each format: as whole events, or as documents in which its settings look things up."""

from __future__ import annotations

from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Final

import msgspec

from foldline.errors import BadData
from foldline.topology.plan import Schema, Source
from foldline.topology.types import Row, Type
from foldline.topology.values import reader
from foldline.wire.avro.decoder import Decoder
from foldline.wire.avro.layout import Node, descend
from foldline.wire.codecs import Codecs
from foldline.wire.columns import Group, each
from foldline.wire.envelopes import Path
from foldline.wire.limits import check_size
from foldline.wire.records import Headers

ABSENT: Final = object()
"""What a path gives that is not in the document, as opposed to one that holds null."""

Frame = bytes | tuple[bytes] | None
"""What a value says of its schema: None for a tombstone, and in a tuple if it came in a header."""

_decode_json = msgspec.json.Decoder(float_hook=Decimal).decode


def parse_json(message: bytes) -> Any:
    """Numbers with a fraction stay exact."""
    try:
        return _decode_json(message.removeprefix(BOM_UTF8))
    except RecursionError:
        raise BadData("the JSON is nested too deep") from None
    except (msgspec.DecodeError, ValueError, ArithmeticError) as error:
        raise BadData(f"not valid JSON: {str(error).removeprefix('JSON is malformed: ')}") from None


class Format(ABC):
    """The values of one source that have one writer's schema, or none."""

    name: str | None = None
    """Of the writer's schema."""

    def __init__(self, source: Source) -> None:
        self._data = source.data

    @abstractmethod
    def parse(self, message: bytes) -> Any:
        """The document, unchecked."""

    @abstractmethod
    def find(self, document: Any, path: Path) -> Any:
        """The part at a path, None if that is null, or ABSENT."""

    @abstractmethod
    def scalar(self, part: Any) -> Any:
        """A part as a plain value."""

    @abstractmethod
    def row(self, part: Any, schema: Schema) -> Row:
        """A part as an event."""

    def name_of(self, part: Any) -> str | None:
        """The name of the schema that a part was written with."""
        return None

    def event(self, document: Any) -> tuple[Path, Any]:
        """The part that is the event, and where it was."""
        for path in self._data or ((),):
            part = self.find(document, path)
            if part is not None and part is not ABSENT:
                return path, part
        if not self._data:
            raise BadData("the message is null")
        raise BadData(f"the envelope has nothing at {' or '.join('.'.join(path) for path in self._data)}")

    def rows(self, messages: list[bytes], schema: Schema) -> Group:
        return each(lambda message: self.row(self.event(self.parse(message))[1], schema), messages)


class Json(Format):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._zone = source.timezone
        self._readers: dict[Schema, Callable[[Any], Row]] = {}

    def parse(self, message: bytes) -> Any:
        return parse_json(check_size(message))

    def find(self, document: Any, path: Path) -> Any:
        for step in path:
            if document is None:
                break
            if not isinstance(document, dict) or step not in document:
                return ABSENT
            document = document[step]
        return document

    def scalar(self, part: Any) -> Any:
        return part

    def row(self, part: Any, schema: Schema) -> Row:
        return self._reader(schema)(part)

    def rows(self, messages: list[bytes], schema: Schema) -> Group:
        if self._data:
            return super().rows(messages, schema)
        read = self._reader(schema)
        return each(lambda message: read(parse_json(check_size(message))), messages)

    def _reader(self, schema: Schema) -> Callable[[Any], Row]:
        if schema not in self._readers:
            self._readers[schema] = reader(schema.type, zone=self._zone)
        return self._readers[schema]


class Avro(Format):
    """Its parts are pairs of a node of the writer's schema and a raw value."""

    def __init__(self, source: Source, codecs: Codecs, decoder: Decoder) -> None:
        super().__init__(source)
        self.name = decoder.root.name or None
        self._codecs = codecs
        self._decoder = decoder

    def parse(self, message: bytes) -> Any:
        return self._decoder.raw(message)

    def find(self, document: Any, path: Path) -> Any:
        part = descend(self._decoder.root, document, path)
        if part is None:
            return ABSENT
        return None if part[1] is None else part

    def scalar(self, part: tuple[Node, Any]) -> Any:
        node, raw = part
        if node.base in ("record", "array", "map"):
            return raw
        return self._decoder.converter(node, node)([raw])[0]

    def row(self, part: tuple[Node, Any], schema: Schema) -> Row:
        row: Row = self._decoder.converter(part[0], self._codecs.target(schema))([part[1]])[0]
        return row

    def name_of(self, part: tuple[Node, Any]) -> str | None:
        return part[0].name or None

    def rows(self, messages: list[bytes], schema: Schema) -> Group:
        if self._data or self._decoder.root.base != "record":
            return super().rows(messages, schema)
        return self._decoder.rows(messages, self._codecs.target(schema))


class Formats:
    """Finds the format of each of a source's values."""

    def __init__(self, codecs: Codecs, source: Source) -> None:
        self._codecs = codecs
        self._source = source
        self._json = Json(source)
        self._avro: dict[Decoder | Schema, Avro] = {}

    def frames(
        self, messages: list[bytes | None], headers: list[Headers | None], header: str = "__value_schema_id"
    ) -> list[Frame]:
        if self._source.format != "avro":
            return [message and b"" for message in messages]
        frames: list[Any] = self._codecs.frames(messages)
        if any(headers):
            for index, pairs in enumerate(headers):
                for name, value in pairs or ():
                    if name == header and value is not None and messages[index] is not None:
                        frames[index] = (value,)
        return frames

    def expect(self, frames: list[Frame]) -> None:
        if self._source.format == "avro":
            self._codecs.expect([frame for frame in frames if isinstance(frame, bytes)])

    def get(self, frame: bytes | tuple[bytes], schema: Schema | None) -> Format:
        """`schema` is the event's, if that is known yet. A bare Avro body has no other to go by."""
        if self._source.format == "json":
            return self._json
        if self._source.format == "avro":
            return self.framed(frame)
        if schema is None or self._source.data:
            raise BadData("a bare Avro body does not say how it is laid out; it needs a `type` header and no envelope")
        return self.bare(schema)

    def framed(self, frame: bytes | tuple[bytes]) -> Format:
        codecs = self._codecs
        decoder = codecs.decoder(frame) if isinstance(frame, bytes) else codecs.decoder(frame[0], in_header=True)
        if decoder not in self._avro:
            self._avro[decoder] = Avro(self._source, codecs, decoder)
        return self._avro[decoder]

    def bare(self, schema: Schema) -> Format:
        if schema not in self._avro:
            self._avro[schema] = Avro(self._source, self._codecs, Decoder(self._codecs.target(schema), 0))
        return self._avro[schema]


def field_at(row: Row, type: Type, path: Path) -> tuple[Any, Type] | None:
    """The value and type at a path of record fields in a checked event. None if the schema has no such field."""
    value: Any = row
    for step in path:
        if step not in type.fields:
            return None
        value, type = value and value[step], type.fields[step].type
    return (value, type) if path else None
