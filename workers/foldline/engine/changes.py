"""What folding a batch gives: everything that one SQL transaction has to store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from foldline.engine.partials import Entry, Partials
from foldline.topology.plan import Place
from foldline.topology.types import Row
from foldline.wire.records import OFFSET, PARTITION, SOURCE, Events, Meta, Outgoing

Key = tuple[Any, ...]


@dataclass(slots=True)
class RowChanges:
    """The changes to one repository. A row is whole, with every field of the record, and None is no row."""

    rows: dict[Key, Row | None] = field(default_factory=dict)
    """Each touched row as the batch leaves it."""
    before: dict[Key, Row | None] = field(default_factory=dict)
    """What the table is known to hold. A key that is missing here was written without looking."""
    steps: Sequence[Sequence[Any]] = ()
    """Every write in event order, key and row first, for tables with constraints that merging could trip or hide."""


Origin = tuple[str, int, int, str]
"""Names an event across rebuilds: source, partition and offset. A timeout adds its correlation to its opener's."""


def origin(meta: Meta, correlation: str = "") -> Origin:
    return meta[SOURCE], meta[PARTITION], meta[OFFSET], correlation


@dataclass(eq=False, slots=True)
class Run:
    """Events of one partition, to be folded in order."""

    events: Events
    partials: Partials
    held: set[bytes | None]
    """The keys that dead letters hold. Folding adds to it."""


class Letter(NamedTuple):
    """An event that was not applied: the one at `index` in its run."""

    run: int
    index_in_run: int
    meta: Meta
    origin: Origin
    holds: bytes | None
    reason: str
    place: Place | None
    held: bool
    """It only waits behind another."""


class Command(NamedTuple):
    """A command for an outlet."""

    outlet: str
    type: str
    id: str
    data: Row
    record: Outgoing
    cause: Meta
    run: int
    index_in_run: int
    deadline: int | None
    """Of the timeout that sent it."""


@dataclass(slots=True)
class PartialChanges:
    before: dict[bytes, Entry] = field(default_factory=dict)
    """Every touched key as the batch found it."""
    after: dict[bytes, Entry] = field(default_factory=dict)
    """The journal's entry: the same keys, but for those that had no partial before and have none after."""
    ids: int = 0
    """The growth in partials that only remember an id for `dedupe`."""

    @property
    def growth(self) -> int:
        return sum(map(len, self.after.values())) - sum(map(len, self.before.values()))


@dataclass(slots=True)
class Changes:
    rows: dict[str, RowChanges] = field(default_factory=dict)
    partials: dict[Partials, PartialChanges] = field(default_factory=dict)
    commands: list[Command] = field(default_factory=list)
    letters: list[Letter] = field(default_factory=list)
    events: Counter[str] = field(default_factory=Counter)
    correlations: Counter[str] = field(default_factory=Counter)
    new_holds: list[tuple[set[bytes | None], bytes]] = field(default_factory=list)

    def undo(self) -> None:
        """Puts the partials and held keys in memory back as they were, and is empty again. Undo later batches first."""
        for partials, changes in self.partials.items():
            partials.entries.update(changes.before)
            if partials.complete:
                for key, entry in changes.before.items():
                    if not entry:
                        del partials.entries[key]
        for held, key in self.new_holds:
            held.discard(key)
        for part in fields(self):
            getattr(self, part.name).clear()
