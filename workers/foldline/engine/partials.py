"""Partials: what a correlation has seen of one key so far, and the rules by which events join them.

A partial is an immutable tuple, so a batch is undone by putting the earlier tuples back. `dedupe` keeps an id as a
discarded partial of a correlation without a name.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Final

import msgspec

from foldline.topology.plan import Correlation, Projector
from foldline.topology.types import Row, Type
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
