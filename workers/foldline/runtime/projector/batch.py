"""A batch on its way from the fold to its one SQL transaction."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection

from foldline.engine import changes as engine
from foldline.engine.partials import DEADLINE, Timeout
from foldline.errors import FoldlineError
from foldline.runtime.kafka import Fetched
from foldline.runtime.projector.clock import Mark
from foldline.runtime.projector.memory import Memory
from foldline.runtime.projector.tables import Tables
from foldline.storage import checkpoints, journal, letters, outbox
from foldline.storage.builds import Build
from foldline.storage.checkpoints import Checkpoint, Slot
from foldline.storage.letters import Contents, Letter, Review
from foldline.storage.sql import Database
from foldline.wire.records import Events

NO_EVENTS = Events.of([], [])
_SAMPLE = 32
_OBJECTS = 300
"""Bytes that Python takes for a record, or for a header, beside their own."""
UNKNOWN_DEADLINE = 0
"""As `soonest`, it makes the partition look for timeouts."""


@dataclass(eq=False)
class Partition:
    slot: Slot
    memory: Memory
    held: set[bytes | None]
    fetched: int
    """The position of the last record fetched, which runs ahead of the checkpoint."""
    soonest: int | None
    inherits: bool
    """Whether it was taken with partials, some of which its `soonest` may pass over because their keys were awaited."""
    awaited: frozenset[bytes | None] | None = None
    """None until a mark has said which keys wait for the router's letters. No timeout fires before that."""
    mark: Mark | None = None
    compacted_at: int = 0


@dataclass
class Piece:
    """Events of one partition: fetched records, timeouts, or replayed letters."""

    partition: Partition
    events: Events = NO_EVENTS
    fetched: Fetched | None = None
    position: int = 0
    """Of the first record."""
    read_at: int = 0

    @property
    def size(self) -> int:
        return len(self.fetched.records if self.fetched else self.events)

    @property
    def is_encoded(self) -> bool:
        return len(self.events) < self.size

    @property
    def is_dropped(self) -> bool:
        return bool(self.fetched and len(self.fetched.records.values) < self.size)

    def let_go(self, drop: bool) -> None:
        """Forgets the events of records that are folded, and with `drop` all but the offsets of the records too."""
        if self.fetched and self.size > 1:
            self.events = NO_EVENTS
            if drop:
                bare = replace(self.fetched.records, keys=[], values=[], headers=[], timestamps=[])
                self.fetched = replace(self.fetched, records=bare)

    def weigh(self) -> int:
        """Roughly the bytes of memory that its records take, going by a sample."""
        if not self.fetched:
            return 0
        records = self.fetched.records
        values, headers = records.values[::_SAMPLE], records.headers[::_SAMPLE]
        pairs = [pair for pairs in headers for pair in pairs or ()]
        texts = [*values, *(text for _, text in pairs)]
        sample = sum(map(len, filter(None, texts))) + _OBJECTS * (len(values) + len(pairs))
        return self.size * sample // max(1, len(values))

    def part(self, start: int, stop: int) -> Piece:
        assert self.fetched
        fetched = self.fetched.part(start, stop)
        return Piece(self.partition, fetched=fetched, position=self.position + start, read_at=self.read_at)


def earliest(*deadlines: int | None) -> int | None:
    return min((deadline for deadline in deadlines if deadline is not None), default=None)


@dataclass
class Batch:
    pieces: list[Piece]
    review: Review | None = None
    attempts: int = 0
    changes: engine.Changes = field(default_factory=engine.Changes)
    moves: list[tuple[Checkpoint, Checkpoint]] = field(default_factory=list)
    marked: set[Partition] = field(default_factory=set)
    """The partitions that pass their mark."""
    packed: dict[Partition, dict[bytes, bytes]] = field(default_factory=dict)
    """The entries that it changes."""
    journal: list[journal.Entry] = field(default_factory=list)
    commands: list[outbox.Pending] = field(default_factory=list)
    letters: list[tuple[Letter, Contents]] = field(default_factory=list)
    written: dict[str, int] = field(default_factory=dict)
    _transaction: ExitStack = field(default_factory=ExitStack)
    _connection: Connection | None = None

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)

    def run(self, piece: Piece) -> engine.Run:
        # Replayed letters are the first of their keys, so they wait only for one another.
        return engine.Run(piece.events, piece.partition.memory.partials, set() if self.review else piece.partition.held)

    def place_of(self, letter: engine.Letter) -> int:
        """How many of the batch's events come before the letter's."""
        return sum(piece.size for piece in self.pieces[: letter.run]) + letter.index_in_run

    def has_turn(self) -> bool:
        return self._connection is not None

    def connection(self, database: Database, tables: Tables, take_turn: bool) -> Connection:
        """Begins the batch's transaction, unless the fold already has, to load shared rows."""
        if self._connection is None:
            self._connection = self._transaction.enter_context(database.begin())
            if take_turn:
                tables.take_turn(self._connection)
        return self._connection

    @contextmanager
    def on_failure(self) -> Iterator[None]:
        """Keeps the transaction open, unless there is a failure for it to roll back and translate."""
        with ExitStack() as failure:
            failure.push(self._transaction)
            yield
            failure.pop_all()

    def roll_back(self) -> None:
        with suppress(FoldlineError), self._transaction:
            raise FoldlineError("the batch is given up")

    def checkpoint(self, partition: Partition, old: Checkpoint, token: str, now: int) -> Checkpoint:
        """Where the partition will stand after this batch. It also makes the partition's journal entry."""
        new: dict[str, Any] = {"soonest": partition.soonest}
        for piece in self.pieces:
            if piece.partition is partition:
                if piece.fetched:
                    new |= {"next_offset": piece.fetched.next_offset}
                    new |= {"events": new.get("events", old.events) + piece.size}
                if piece.size and (piece.fetched or self.review):
                    new["folded_at"] = now
                if self.review:
                    new["soonest"] = UNKNOWN_DEADLINE
        changes = self.changes.partials.get(partition.memory.partials)
        if changes and changes.after:
            deadlines = map(itemgetter(DEADLINE), chain.from_iterable(changes.after.values()))
            new["soonest"] = earliest(new["soonest"], min(deadlines, default=None))
            new |= {"partials": old.partials + changes.growth, "ids": old.ids + changes.ids}
            self.packed[partition] = partition.memory.pack(changes.after)
            changes.after.clear()
            self.journal.append(entry := journal.entry(old.part, token, self.packed[partition]))
            new["journal"] = old.journal + entry.items
        mark = partition.mark
        if mark and new.get("next_offset", old.next_offset) >= mark.ends.get(old.part, 0):
            self.marked.add(partition)
            new["through"] = max(mark.time, old.through or 0)
            if partition.inherits if partition.awaited is None else not partition.awaited <= mark.awaited:
                new["soonest"] = UNKNOWN_DEADLINE
        if not new.get("partials", old.partials):
            new["soonest"] = None
        return replace(old, **new)

    def make_letters(self, build: Build, now: int) -> None:
        for made in self.changes.letters:
            piece, index = self.pieces[made.run], made.index_in_run
            slot, meta = piece.partition.slot, made.meta
            verdict = {
                "holds": made.holds,
                "held": made.held,
                "reason": made.reason,
                "place": made.place and str(made.place),
            }
            if piece.fetched:
                self.letters.append(
                    letters.of_record(build.id, slot, piece.fetched.records, index, meta, now, **verdict)
                )
                continue
            letter = letters.of_event(build.id, slot, meta, now, correlation=made.origin[3], **verdict)
            if self.review:
                self.letters.append((replace(letter, id=self.review.replay[index].id), Contents(None, None, None)))
            else:
                timeout: Any = piece.events.values[index]
                assert isinstance(timeout, Timeout)
                self.letters.append(
                    (letter, Contents(timeout.key, piece.partition.memory.packing.pack((timeout.partial,)), None))
                )

    def commit(self, database: Database, tables: Tables, build: Build, now: int) -> None:
        """The one commit point. The fence goes first, so that a former owner writes nothing."""
        with self._transaction:
            connection = self.connection(database, tables, tables.needs_turn(self.changes.rows))
            checkpoints.move(connection, self.moves)
            self.written = tables.write(connection, self.changes.rows)
            journal.append(connection, build.id, self.journal)
            outbox.add(connection, build.id, self.commands, now)
            if self.review:
                letters.remove(connection, self.review.record(connection, build, [new for new, _ in self.letters]))
            else:
                letters.add(connection, self.letters)

    def partitions(self) -> Collection[Partition]:
        return dict.fromkeys(piece.partition for piece in self.pieces)
