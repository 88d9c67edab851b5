"""The shapes in which records and events travel. Both are columns, so that no object is made per event."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, chain, pairwise, repeat
from typing import Any, Final

from foldline.wire.columns import Group, K, Value, as_rows, grouped, merged

Headers = Sequence[tuple[str, bytes | None]]


@dataclass(slots=True)
class Records:
    """A run of records from one partition, in order."""

    topic: str
    partition: int
    offsets: Sequence[int]
    keys: Sequence[bytes | None]
    values: list[bytes | None]
    headers: list[Headers | None]
    timestamps: Sequence[int]

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, part: slice) -> Records:
        return Records(
            self.topic,
            self.partition,
            self.offsets[part],
            self.keys[part],
            self.values[part],
            self.headers[part],
            self.timestamps[part],
        )


class Reading:
    """Runs of one input's records, each with its first one's position, end to end so that one call decodes them all."""

    def __init__(self, runs: Sequence[tuple[Records, int]], now: int) -> None:
        self._runs = runs
        self.now = now
        self.values: list[bytes | None] = self._column("values")
        self.headers: list[Headers | None] = self._column("headers")

    @classmethod
    def of(cls, records: Records, now: int, position: int) -> Reading:
        return cls([(records, position)], now)

    @cached_property
    def keys(self) -> list[bytes | None]:
        return self._column("keys")

    def offsets(self) -> Iterator[int]:
        return chain.from_iterable(records.offsets for records, _ in self._runs)

    def timestamps(self) -> list[int]:
        return self._column("timestamps")

    def partitions(self) -> Iterator[int]:
        return chain.from_iterable(repeat(records.partition, len(records)) for records, _ in self._runs)

    def positions(self) -> Iterator[int]:
        return chain.from_iterable(range(first, first + len(records)) for records, first in self._runs)

    def split(self, events: Events) -> list[Events]:
        """Its events by run."""
        bounds = pairwise(accumulate((len(records) for records, _ in self._runs), initial=0))
        return [events[start:stop] for start, stop in bounds] if len(self._runs) > 1 else [events]

    def _column(self, name: str) -> list[Any]:
        column = []
        for records, _ in self._runs:
            column += getattr(records, name)
        return column


Meta = tuple[str | None, int, int, int, bytes | None, str, int, int, bytes | None, Headers | None, str | None]
"""What is known of an event besides its value. The names below give each item's index."""

TYPE: Final = 0  # The event type. None if it is unknown, or not one that the source lists.
TIME: Final = 1  # Milliseconds since 1970.
AT: Final = 2  # The time, or the moment the event was first read if that is earlier.
POSITION: Final = 3  # In the partition being read, from 1.
KEY: Final = 4  # The key of the record being read, by which dead letters hold later events.
SOURCE: Final = 5  # The origin: the source's name,
PARTITION: Final = 6  # its partition (0 for a store),
OFFSET: Final = 7  # and the offset there (in a store, the message's gapless number less one).
STREAM: Final = 8  # The origin stream's name.
HEADERS: Final = 9  # The producer's own.
ID: Final = 10  # None where the id is the default one, which is made only when it is asked for.


View = Callable[[str | None, Group], list[Any]]
"""Gives what a user of events needs of each, from the values of one type."""
Look = Callable[[View], list[Any]]


def looking_at(labels: Sequence[K], groups: Mapping[K, tuple[str | None, Group]]) -> Look:
    """For records that were read in groups, each with a label and a type."""
    return lambda view: merged(labels, {label: view(*group) for label, group in groups.items()})


def _whole(_: str | None, group: Group) -> list[Any]:
    return as_rows(group)


class Events:
    """One entry for each record read. A value is None where the record is of no concern to the reader.

    Values and metas are made when they are first asked for. Most users of events make do with a view.
    """

    def __init__(
        self, values: list[Value] | Look, types: Sequence[str | None], metas: Callable[[], list[Meta]]
    ) -> None:
        self._values = values if isinstance(values, list) else cache(values)
        self.types = types
        self._metas = cache(metas)

    @classmethod
    def of(cls, values: list[Value], metas: list[Meta]) -> Events:
        return cls(values, [meta[TYPE] for meta in metas], lambda: metas)

    @property
    def values(self) -> list[Value]:
        """Later views show the changes made to them."""
        if not isinstance(self._values, list):
            self._values = self._values(_whole)
        return self._values

    @property
    def metas(self) -> list[Meta]:
        return self._metas()

    def seen(self, view: View) -> list[Any]:
        if isinstance(self._values, list):
            groups = grouped(self.types, self._values)
            return looking_at(self.types, {type: (type, group) for type, group in groups.items()})(view)
        return self._values(view)

    def __len__(self) -> int:
        return len(self.types)

    def __getitem__(self, part: slice) -> Events:
        values, metas = self._values, self._metas
        own = values[part] if isinstance(values, list) else lambda view: values(view)[part]
        return Events(own, self.types[part], lambda: metas()[part])


@dataclass(slots=True)
class Outgoing:
    """A record to produce."""

    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers
