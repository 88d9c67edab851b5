"""Partials as bytes, which is how the journal and Redis hold them, and memory between batches. A stored format."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, Final

import msgspec

from foldline.engine.partials import FIELDS, Entry, correlation_of, field_types, pack
from foldline.topology.plan import Correlation, Projector
from foldline.topology.values import reader
from foldline.topology.values.kinds import FLOATS, INTEGERS, TEXTS, kinds_within

ENDED: Final = pack(())


class _Head(msgspec.Struct, array_like=True, gc=False):
    deadline: int


_unpack_heads = msgspec.msgpack.Decoder(list[_Head]).decode


def first_deadline(packed: bytes) -> int:
    heads = _unpack_heads(packed)
    return heads[0].deadline if len(heads) == 1 else min(head.deadline for head in heads)


_KEPT_BY_MSGPACK = INTEGERS | FLOATS | TEXTS | {"boolean", "bytes", "fixed", "timestamp"}
_SPELLED = Decimal, date, time, datetime
"""MessagePack has only text for these. Where text would be ambiguous, they go as extensions with these numbers."""


def _tagged(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _tagged(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_tagged, value))
    if type(value) in _SPELLED:
        return msgspec.msgpack.Ext(_SPELLED.index(type(value)), str(value).encode())
    return value


def _untagged(number: int, text: memoryview) -> Any:
    return msgspec.convert(str(text, "utf-8"), _SPELLED[number])


_unpack_entry = msgspec.msgpack.Decoder(Entry, ext_hook=_untagged).decode


class Packing:
    """The correlations' types restore the values that MessagePack has only text for."""

    def __init__(self, projector: Projector) -> None:
        self._readers = {name: dict(self._lost(spec)) for name, spec in projector.correlations.items()}
        self._plain = not any(self._readers.values())
        self._ambiguous = {
            name
            for correlation in projector.correlations.values()
            for name, type_ in field_types(correlation).items()
            if "any" in (kinds := kinds_within(type_)) or ("union" in kinds and kinds & TEXTS)
        }
        self.pack: Callable[[Entry], bytes] = self._pack_tagged if self._ambiguous else pack

    @staticmethod
    def _lost(correlation: Correlation) -> Iterator[tuple[str, Callable[[Any], Any]]]:
        for name, type_ in field_types(correlation).items():
            if type_.kind not in _KEPT_BY_MSGPACK:
                yield name, reader(type_)

    def _pack_tagged(self, entry: Entry) -> bytes:
        def tagged(fields: Mapping[str, Any]) -> Any:
            return {name: _tagged(value) if name in self._ambiguous else value for name, value in fields.items()}

        return pack([(*partial[:FIELDS], tagged(partial[FIELDS]), *partial[FIELDS + 1 :]) for partial in entry])

    def unpack(self, key: bytes, packed: bytes) -> Entry:
        entry: Entry = _unpack_entry(packed)
        if not self._plain:
            readers: Mapping[str, Callable[[Any], Any]] = self._readers.get(correlation_of(key), {})
            for partial in entry:
                fields = partial[FIELDS]
                for name, read in readers.items():
                    if fields.get(name) is not None:
                        fields[name] = read(fields[name])
        return entry
