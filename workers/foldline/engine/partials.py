"""Partials: what a correlation has seen of one key so far, and the rules by which events join them.

A partial is an immutable tuple, so a batch is undone by putting the earlier tuples back. `dedupe` keeps an id as a
discarded partial of a correlation without a name.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Final

import msgspec

from foldline.topology.plan import Correlation, Projector
from foldline.topology.types import Row, Type
from foldline.topology.values import reader
from foldline.topology.values.kinds import FLOATS, INTEGERS, TEXTS
from foldline.wire.records import AT, KEY, OFFSET, SOURCE, TIME, Events, Meta

Partial = tuple[int, int, int, bool, Row, Meta, Meta | None]

DEADLINE: Final = 0
OLDEST: Final = 1  # The span of its events' times, each capped at the moment it was first read.
NEWEST: Final = 2
DISCARDED: Final = 3
FIELDS: Final = 4  # The key and the fields set so far.
OPENER: Final = 5
LATEST: Final = 6  # The event with the latest time, unless that is the opener.

Entry = tuple[Partial, ...]
"""The open partials of one key, by their oldest event. Mostly one or none, but a backfill can pile up thousands."""

_oldest = itemgetter(OLDEST)

DEDUPE: Final = ""

pack: Callable[[Any], bytes] = msgspec.msgpack.Encoder().encode
"""Encodes an entry, or makes its key from the correlation's name followed by the key's values."""

_unpack_key = msgspec.msgpack.Decoder(tuple).decode


def correlation_of(key: bytes) -> str:
    name: str = _unpack_key(key)[0]
    return name


ENDED: Final = pack(())


class _Head(msgspec.Struct, array_like=True, gc=False):
    deadline: int


_unpack_heads = msgspec.msgpack.Decoder(list[_Head]).decode


def first_deadline(packed: bytes) -> int:
    heads = _unpack_heads(packed)
    return heads[0].deadline if len(heads) == 1 else min(head.deadline for head in heads)


def choose(entry: Entry, at: int, window: int) -> Partial | None:
    """The partial that an event of this time joins: of those that it fits, the one with the oldest event."""
    if len(entry) > 1:
        entry = entry[bisect_left(entry, at - window, key=_oldest) : bisect_right(entry, at + window, key=_oldest)]
    for partial in entry:
        if partial[NEWEST] - window <= at <= partial[OLDEST] + window:
            return partial
    return None


def latest(partial: Partial | None, meta: Meta) -> Meta:
    """Among a partial's events and this one, the one with the latest time.

    A tie goes by origin and not by arrival, which differs in a rebuild, since a command's id follows from this event.
    """
    if partial is None:
        return meta
    known = partial[LATEST] or partial[OPENER]
    if known[TIME] == meta[TIME]:
        return known if known[SOURCE : OFFSET + 1] > meta[SOURCE : OFFSET + 1] else meta
    return known if known[TIME] > meta[TIME] else meta


def opened(entry: Entry, fields: Row, discarded: bool, meta: Meta, clock: int, window: int) -> Entry:
    at = meta[AT]
    partial = ((at if at > clock else clock) + window, at, at, discarded, fields, meta, None)
    return _with(entry, partial) if entry else (partial,)


def joined(entry: Entry, partial: Partial, fields: Row, discarded: bool, meta: Meta) -> Entry:
    deadline, oldest, newest, _, _, opener, _ = partial
    at = meta[AT]
    grown = (deadline, min(oldest, at), max(newest, at), discarded, fields, opener, latest(partial, meta))
    return (grown,) if len(entry) == 1 else _with(ended(entry, partial), grown)


def ended(entry: Entry, partial: Partial | None) -> Entry:
    if partial is None:
        return entry
    if len(entry) == 1:
        return ()
    index = entry.index(partial, bisect_left(entry, partial[OLDEST], key=_oldest))
    return entry[:index] + entry[index + 1 :]


def _with(entry: Entry, partial: Partial) -> Entry:
    index = bisect_right(entry, partial[OLDEST], key=_oldest)
    return entry[:index] + (partial,) + entry[index:]  # noqa: RUF005  # Unpacking would copy it once more.


NO_CLOCK: Final = -(2**62)
"""The clock before the first catch-up: earlier than any event."""


@dataclass(eq=False, slots=True)
class Partials:
    """What is in memory of one partition's partials."""

    entries: dict[bytes, Any] = field(default_factory=dict)
    """An entry that has outlived its batch may be packed, which takes a fifth of the memory, and in one piece."""
    complete: bool = True
    """Whether a key that is missing from `entries` is known to have no partial."""
    clock: int = NO_CLOCK


@dataclass(slots=True)
class Timeout:
    """Takes an event's place in a run, to time a partial out."""

    key: bytes
    correlation: str
    partial: Partial
    is_open: bool = True
    """False where the partial comes from a dead letter."""


def timeout_events(projector: Projector, timeouts: list[Timeout]) -> Events:
    """Gives each timeout its meta: the opening event's, one window later."""
    windows = {name: correlation.window for name, correlation in projector.correlations.items()}
    metas: list[Meta] = []
    for timeout in timeouts:
        opener = timeout.partial[OPENER]
        metas.append((opener[0], opener[TIME] + windows.get(timeout.correlation, 0), *opener[2:]))
    return Events.of(list(timeouts), metas)  # type: ignore[arg-type]


def due(partials: Partials, keys: Iterable[bytes], held: Container[bytes | None]) -> list[Timeout]:
    """Of these keys' unpacked partials, those whose deadline the clock is past, by deadline and then oldest event."""
    timeouts = [
        Timeout(key, correlation_of(key), partial)
        for key in keys
        for partial in partials.entries.get(key, ())
        if partial[DEADLINE] < partials.clock and partial[OPENER][KEY] not in held
    ]
    timeouts.sort(key=lambda timeout: (timeout.partial[DEADLINE], timeout.key))
    return timeouts


def field_types(correlation: Correlation) -> dict[str, Type]:
    return {name: spec.type for name, spec in correlation.yields.type.fields.items()} | dict(correlation.key)


_KEPT_BY_MSGPACK = INTEGERS | FLOATS | TEXTS | {"boolean", "bytes", "fixed", "timestamp"}
_unpack_entry = msgspec.msgpack.Decoder(Entry).decode


class Unpacker:
    """Reads packed entries back. MessagePack has no decimals or dates, so the correlation's types restore those."""

    def __init__(self, projector: Projector) -> None:
        self._readers = {name: dict(self._lost(spec)) for name, spec in projector.correlations.items()}
        self._plain = not any(self._readers.values())

    @staticmethod
    def _lost(correlation: Correlation) -> Iterator[tuple[str, Callable[[Any], Any]]]:
        for name, type_ in field_types(correlation).items():
            if type_.kind not in _KEPT_BY_MSGPACK:
                yield name, reader(type_)

    def __call__(self, key: bytes, packed: bytes) -> Entry:
        entry: Entry = _unpack_entry(packed)
        if not self._plain:
            readers: Mapping[str, Callable[[Any], Any]] = self._readers.get(correlation_of(key), {})
            for partial in entry:
                fields = partial[FIELDS]
                for name, read in readers.items():
                    if fields.get(name) is not None:
                        fields[name] = read(fields[name])
        return entry
