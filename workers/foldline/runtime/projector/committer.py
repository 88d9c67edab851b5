"""Takes batches through the fold and their commit, and puts right what a refused one leaves.

A large batch commits on a second thread while the next one folds. If the database refuses it for its data, both are
undone in memory and their events return to the queue, to come again in smaller batches until the event is found.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from foldline.engine.changes import Key, Origin
from foldline.engine.fold import fold, origin_of
from foldline.engine.partials import Partials
from foldline.engine.program import Program
from foldline.engine.rows import Fields
from foldline.errors import Refused, Stopped
from foldline.runtime.projector.batch import Batch, Partition
from foldline.runtime.projector.clock import GRACE
from foldline.runtime.projector.intake import Intake, RecordsDropped
from foldline.runtime.projector.outlets import Outlets
from foldline.runtime.projector.tables import Tables
from foldline.runtime.services import Task
from foldline.runtime.stage import Stage
from foldline.storage.checkpoints import Slot
from foldline.topology.plan import Schema
from foldline.topology.types import Row
from foldline.wire.records import Outgoing

WORTH_A_THREAD = 1000


class _Rewound(Exception):
    """The batch before the one being folded was refused."""


class Committer:
    def __init__(
        self,
        stage: Stage,
        program: Program,
        partitions: dict[Slot, Partition],
        outlets: Outlets,
        intake: Intake,
    ) -> None:
        self.verdicts: dict[Origin, str | None] = {}
        self.has_commands = False
        self.tables = Tables(stage.services.database, program, stage.build)
        self._stage = stage
        self._program = program
        self._partitions = partitions
        self._outlets = outlets
        self._intake = intake
        self._folding: Batch | None = None
        self._folding_since = 0
        self._committing: tuple[Batch, Task] | None = None

    @property
    def busy(self) -> bool:
        return self._committing is not None

    def uncommitted_keys(self, partials: Partials) -> Collection[bytes]:
        changes = self._committing and self._committing[0].changes.partials.get(partials)
        return changes.before if changes else ()

    def apply(self, batch: Batch) -> None:
        """Folds the batch and begins its commit. Only a large batch of fetched records is still under way on return."""
        stage = self._stage
        self._folding = batch
        try:
            self._fold(batch)
        except _Rewound:
            return
        except RecordsDropped:
            self._folding = None
            self._rewind(batch)
            return
        except Refused as refusal:  # A key that the database cannot even look for.
            self._refused(batch, refusal)
            return
        if not self.settle():
            return
        self._folding = None
        room = self._program.projector.letter_limit - stage.census.letters.total()
        if not batch.review and len(batch.changes.letters) > max(room, 0):
            self._intake.shrink(batch.place_of(batch.changes.letters[max(room, 0)]))
            self._rewind(batch)
            return
        self._seal(batch)
        if batch.size >= WORTH_A_THREAD and batch.pieces[0].fetched:
            self._committing = batch, stage.scheduler.start("commit", lambda: self._commit(batch))
        else:
            self._conclude(batch, lambda: self._commit(batch))

    def settle(self) -> bool:
        """Waits for the commit under way. False if it was refused, and its events are back in the queue."""
        committing, self._committing = self._committing, None
        return self._conclude(committing[0], committing[1].result) if committing else True

    def abandon(self) -> None:
        """Whatever became of the commit under way, the checkpoints will tell."""
        committing, self._committing = self._committing, None
        folding, self._folding = self._folding, None
        if folding:
            folding.roll_back()
        if committing:
            with suppress(Exception):
                committing[1].result()

    def _fold(self, batch: Batch) -> None:
        self._folding_since = self._stage.scheduler.now()
        with self._stage.spending("fold"):
            fold(self._program, partial(self._intake.runs, batch), self, self.verdicts, batch.changes)
        self._intake.folded(batch, (self._stage.scheduler.now() - self._folding_since) / 1000)

    def _seal(self, batch: Batch) -> None:
        stage = self._stage
        token, now, touched = stage.scheduler.token(), stage.scheduler.now(), batch.partitions()
        pairs = []
        for slot, partition in self._partitions.items():
            old = stage.checkpoints[slot]
            if partition in touched or self.has_news(partition):
                pairs.append((old, batch.checkpoint(partition, old, token, now)))
        batch.moves = stage.moves(pairs, token)
        batch.make_letters(stage.build, now)
        batch.commands = [
            self._outlets.pending(stage.build, batch.pieces[command.run].partition.slot[1], command)
            for command in batch.changes.commands
        ]

    def has_news(self, partition: Partition) -> bool:
        """Whether the checkpoint should move even without events."""
        checkpoint, mark = self._stage.checkpoints[partition.slot], partition.mark
        passed = mark is not None and checkpoint.next_offset >= mark.ends.get(checkpoint.part, 0)
        return passed or partition.soonest != checkpoint.soonest

    def _commit(self, batch: Batch) -> None:
        stage = self._stage
        with stage.committing(), stage.spending("sql"):
            batch.commit(stage.services.database, self.tables, stage.build, stage.scheduler.now())

    def _conclude(self, batch: Batch, commit: Callable[[], object]) -> bool:
        try:
            commit()
        except Refused as refusal:
            self._refused(batch, refusal)
            return False
        self._absorb(batch)
        return True

    def _refused(self, batch: Batch, refusal: Refused) -> None:
        folding, self._folding = self._folding, None
        if folding and folding is not batch:
            self._rewind(folding)
        self._rewind(batch)
        if self.settle():
            self._narrow_down(batch, refusal)

    def _rewind(self, batch: Batch) -> None:
        batch.changes.undo()
        batch.roll_back()
        self._intake.put_back(batch)

    def _narrow_down(self, batch: Batch, refusal: Refused) -> None:
        self._intake.shrink(batch.size // 2)
        if batch.size > 1:
            return
        events = next((piece.events for piece in batch.pieces if piece.size), None)
        if events is None or batch.letters:
            raise Stopped("error", f"the database refuses foldline's own bookkeeping: {refusal}")
        value: Any = next(iter(events.values), None)
        self.verdicts[origin_of(value, events.metas[0])] = str(refusal)

    def _absorb(self, batch: Batch) -> None:
        stage, changes = self._stage, batch.changes
        stage.moved([new for _, new in batch.moves])
        for _, new in batch.moves:
            partition = self._partitions[new.slot]
            memory = partition.memory
            if packed := batch.packed.get(partition):
                memory.pin(packed, changes.partials[memory.partials].before, new.token)
            if partition in batch.marked and partition.mark and new.through is not None:
                memory.partials.clock = new.through - GRACE
                partition.awaited, partition.mark = partition.mark.awaited, None
            partition.soonest = new.soonest
            gauges = stage.gauges(new.slot)
            gauges.open_correlations = new.partials - new.ids
            gauges.overdue_since = new.soonest / 1000 if new.soonest else None
            gauges.clock = None if new.through is None else (new.through - GRACE) / 1000
            stage.caught_up(new.slot)
        self.tables.remember(changes.rows)
        self.has_commands |= bool(batch.commands)
        for letter in changes.letters:
            self.verdicts.pop(letter.origin, None)
        stage.note_letters([letter for letter, _ in batch.letters])
        stage.report.events.update({name: changes.events[name] for name in ("applied", "ignored", "duplicate")})
        stage.report.correlations.update(changes.correlations)
        stage.report.rows.update(batch.written)
        if batch.size:
            stage.went_well()

    # What the engine asks for

    def load_rows(self, repository: str, fields: Fields, values: set[Key]) -> Iterable[Row]:
        batch, tables, database = self._folding, self.tables, self._stage.services.database
        assert batch
        found: list[Row] = []
        if tables.is_owned_key(repository, fields):
            uncommitted = self._committing and self._committing[0].changes.rows.get(repository)
            found, values = tables.recall(repository, values, uncommitted)
        elif not self.settle():
            raise _Rewound
        if not values:
            return found
        if repository not in tables.shared and not batch.has_turn():
            with database.read() as connection:
                return found + tables.load(connection, repository, fields, values)
        with batch.on_failure():
            asked = self._stage.scheduler.now()
            connection = batch.connection(database, tables, take_turn=True)
            self._folding_since += self._stage.scheduler.now() - asked  # A smaller batch would wait just as long.
            return found + tables.load(connection, repository, fields, values)

    def load_partials(self, partials: Partials, keys: set[bytes]) -> Mapping[bytes, bytes]:
        memory = next(each.memory for each in self._partitions.values() if each.memory.partials is partials)
        with self._stage.spending("redis"):
            return memory.load(keys)

    def checks_each_write(self, repository: str, fields: Collection[str]) -> bool:
        return self.tables.checks_each_write(repository, fields)

    def encode(self, outlet: str, command: Schema, data: Row, id: str) -> Outgoing:
        return self._outlets.encode(outlet, command, data, id)
