"""One projector with all its partials in memory, writing to real tables."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass

from sqlalchemy import Connection

from foldline.engine.changes import Changes, Command, Key, Run
from foldline.engine.fold import Verdicts, describe_failure, fold, origin_of
from foldline.engine.partials import DEADLINE, Entry, Partials, Timeout, due, timeout_events
from foldline.engine.program import Program
from foldline.engine.rows import Fields
from foldline.errors import Refused
from foldline.storage.sql import Database, Table
from foldline.testing.topics import DeadLetter, line_of
from foldline.topology.plan import Projector, Schema, Topology
from foldline.topology.types import Row
from foldline.wire.records import TYPE, Events, Outgoing
from foldline.wire.writing import OutletWriter


@dataclass
class _Surroundings:
    connection: Connection
    tables: Mapping[str, Table]
    outlets: Mapping[str, OutletWriter]

    def load_rows(self, repository: str, fields: Fields, values: set[Key]) -> Iterable[Row]:
        return self.tables[repository].load(self.connection, fields, values)

    def load_partials(self, partials: Partials, keys: set[bytes]) -> Mapping[bytes, bytes]:
        return {}  # None is ever anywhere but in memory.

    def checks_each_write(self, repository: str, fields: Collection[str]) -> bool:
        return self.tables[repository].checks_each_write(fields)

    def encode(self, outlet: str, command: Schema, data: Row, id: str) -> Outgoing:
        return self.outlets[outlet].write(command, data, id)


class Projection:
    def __init__(
        self,
        topology: Topology,
        projector: Projector,
        database: Database,
        tables: Mapping[str, Table],
        outlets: Mapping[str, OutletWriter],
        batch: int,
    ) -> None:
        self.projector = projector
        self.program = Program(topology, projector)
        self.partials = Partials()
        self.letters: list[DeadLetter] = []
        self._database, self._tables, self._outlets = database, tables, outlets
        self._batch = min(batch, projector.batch or batch)
        self._held: set[bytes | None] = set()
        self._deadlines: list[tuple[int, bytes]] | None = None
        """A heap, made when the clock needs it. Ended partials stay in it, so it is dropped when overgrown."""

    def fold(self, events: Events) -> list[Command]:
        starts = range(0, len(events), self._batch)
        return [command for start in starts for command in self._fold(events[start : start + self._batch], {})]

    def advance(self, clock: int, awaited: Set[bytes | None]) -> list[Command]:
        """Moves the clock forward. A timeout that is held is forgotten, since nothing here retries a letter."""
        self.partials.clock = clock
        if self._deadlines is None:
            self._deadlines = list(_deadlines(self.partials.entries))
            heapq.heapify(self._deadlines)
        keys = set()
        while self._deadlines and self._deadlines[0][0] < clock:
            keys.add(heapq.heappop(self._deadlines)[1])
        # The fold itself passes over the timeouts that this projector's own letters hold.
        return self.fold(timeout_events(self.projector, due(self.partials, keys, awaited)))

    def _fold(self, events: Events, verdicts: Verdicts) -> list[Command]:
        try:
            changes = self._commit(events, verdicts)
        except Refused as refusal:
            if len(events) > 1:
                half = len(events) // 2
                return self._fold(events[:half], {}) + self._fold(events[half:], {})
            if verdicts:
                raise
            return self._fold(events, {origin_of(events.values[0], events.metas[0]): describe_failure(refusal)})
        for letter in changes.letters:
            value: object = events.values[letter.index_in_run]
            reason = f"{letter.reason} ({letter.place})" if letter.place else letter.reason
            if isinstance(value, Timeout):
                reason = f"in the timeout of {value.correlation}: {reason}"
            self.letters.append(
                DeadLetter(self.projector.name, letter.meta[TYPE], line_of(letter.meta), letter.held, reason)
            )
        self._note_deadlines(changes.partials[self.partials].after)
        return changes.commands

    def _commit(self, events: Events, verdicts: Verdicts) -> Changes:
        changes = Changes()
        try:
            with self._database.begin() as connection:
                surroundings = _Surroundings(connection, self._tables, self._outlets)
                fold(self.program, lambda _: [Run(events, self.partials, self._held)], surroundings, verdicts, changes)
                for name, rows in changes.rows.items():
                    self._tables[name].write(connection, rows)
        except Refused:
            changes.undo()
            raise
        return changes

    def _note_deadlines(self, entries: Mapping[bytes, Entry]) -> None:
        if self._deadlines is not None:
            for deadline in _deadlines(entries):
                heapq.heappush(self._deadlines, deadline)
            if len(self._deadlines) > 4 * len(self.partials.entries) + 1000:
                self._deadlines = None


def _deadlines(entries: Mapping[bytes, Entry]) -> Iterable[tuple[int, bytes]]:
    return ((partial[DEADLINE], key) for key, entry in entries.items() for partial in entry)
