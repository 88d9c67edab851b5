"""Keys on the wire, the partitions that they go to, and patterns on stream names."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from operator import itemgetter
from typing import Any
from uuid import UUID
from zlib import crc32

import msgspec

from foldline.errors import BadData
from foldline.topology.types import DECIMALS, Row, Type
from foldline.topology.values import format_time
from foldline.wire.columns import Columns, Group, as_tuples, each, picker
from foldline.wire.records import View

_encode = msgspec.json.Encoder().encode
_PLAIN = frozenset({"string", "enum", "uuid", "int", "long", "boolean", "date"})


def key_encoder(fields: Sequence[str], event_type: Type) -> Callable[[Row], bytes]:
    """Gives an event's key: one value's text, or a compact JSON array of several."""
    pick, encode = picker(fields), _parts_encoder(fields, event_type)
    return lambda event: encode(pick(event))


def _parts_encoder(fields: Sequence[str], event_type: Type) -> Callable[[tuple[Any, ...]], bytes]:
    def any_key(parts: tuple[Any, ...]) -> bytes:
        if None in parts:
            raise BadData(f"{fields[parts.index(None)]}: the key's field is null")
        return _one(parts[0]) if len(parts) == 1 else _several(parts)

    def plain_key(parts: tuple[Any, ...]) -> bytes:
        try:
            return any_key(parts) if None in parts else _encode(parts)
        except UnicodeEncodeError:
            return any_key(parts)

    is_plain = all(event_type.fields[name].type.kind in _PLAIN for name in fields)
    return plain_key if is_plain and len(fields) > 1 else any_key


def keys_of(fields: Sequence[str], event_types: Mapping[str, Type]) -> View:
    """Shows events as their keys, and one that has none as unreadable. What is no event stays as it is."""
    encoders: dict[str | None, Callable[[Any], bytes]] = {
        name: _parts_encoder(fields, type) for name, type in event_types.items()
    }
    first, *others = fields

    def keys(type: str | None, group: Group) -> list[Any]:
        if not others:
            with suppress(TypeError, UnicodeEncodeError):  # Most keys are one text.
                return list(
                    map(str.encode, group[first] if isinstance(group, Columns) else map(itemgetter(first), group))
                )
        parts = as_tuples(group, tuple(fields))
        return each(lambda value: encoders[type](value) if value.__class__ is tuple else value, parts)

    return keys


def key_bytes(value: object) -> bytes:
    """The key for what a key function returned. Bytes are the key itself, and a list or tuple is several values."""
    if isinstance(value, str) and value.isascii():
        return value.encode()
    if isinstance(value, bytes):
        return value
    return _several(value) if isinstance(value, list | tuple) else _one(value)


def _one(value: object) -> bytes:
    part = value if isinstance(value, str) else _part(value)
    try:
        return part.encode() if isinstance(part, str) else _encode(part)
    except UnicodeEncodeError:
        raise BadData("the key is not valid Unicode") from None


def _several(values: Iterable[object]) -> bytes:
    try:
        return _encode([_part(value) for value in values])
    except UnicodeEncodeError:
        raise BadData("the key is not valid Unicode") from None


def _part(value: object) -> Any:
    """A key's component as plain JSON. It goes by the value alone, so that equal values meet whatever their types."""
    match value:
        case str() | int():
            return value
        case None:
            raise BadData("the key is null")
        case float():
            return int(value) if value.is_integer() else value
        case Decimal():
            return format(value.normalize(DECIMALS), "f") if value else "0"
        case datetime() if value.tzinfo is not None:
            return format_time(value)
        case date() | time():
            return value.isoformat()
        case bytes():
            return b64encode(value).decode()
        case UUID():
            return str(value)
        case list() | tuple():
            return [None if item is None else _part(item) for item in value]
        case dict():
            return {str(name): None if value[name] is None else _part(value[name]) for name in sorted(value, key=str)}
    raise BadData(f"a {type(value).__name__} cannot be a key")


def partitioner(name: str) -> Callable[[bytes, int], int]:
    """Gives the partition of a key among so many: Java's default (`murmur2`) or librdkafka's (`crc32`)."""
    if name == "crc32":
        return lambda key, partitions: crc32(key) % partitions
    from confluent_kafka import murmur2

    return murmur2


def stream_matcher(patterns: Iterable[str]) -> Callable[[str | None], bool]:
    """Tells whether a stream's name fits any of the patterns. With no patterns everything fits."""
    tests = [_matcher(pattern) for pattern in patterns]
    if not tests:
        return lambda name: True

    def matches(name: str | None) -> bool:
        if name is not None:
            for test in tests:
                if test(name):
                    return True
        return False

    return matches


def _matcher(pattern: str) -> Callable[[str], bool]:
    if pattern.startswith("#"):
        group = _glob(pattern[1:])
        return lambda name: "-" in name and group(name[: name.index("-")])
    return _glob(pattern)


def _glob(pattern: str) -> Callable[[str], bool]:
    if "%" not in pattern:
        return pattern.__eq__
    first, *middle, last = pattern.split("%")

    def matches(name: str) -> bool:
        start, end = len(first), len(name) - len(last)
        if start > end or not name.startswith(first) or not name.endswith(last):
            return False
        # Taking the first occurrence of each piece is never wrong, so there is no backtracking.
        for piece in middle:
            start = name.find(piece, start, end)
            if start < 0:
                return False
            start += len(piece)
        return True

    return matches
