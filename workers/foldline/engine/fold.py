"""Folds a batch. An event's actions happen all together or not at all, and a failure becomes a dead letter."""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from decimal import localcontext
from itertools import compress, repeat
from operator import countOf, is_not, length_hint
from typing import Any, Protocol

from foldline.engine.changes import Changes, Command, Key, Letter, Origin, PartialChanges, Run, origin
from foldline.engine.partials import DEADLINE, DEDUPE, DISCARDED, FIELDS, Partials, Timeout, ended
from foldline.engine.program import Handler, Program, no_row
from foldline.engine.rows import UNKNOWN, Fields, Rows
from foldline.errors import BadData, Outage
from foldline.topology.plan import Place, Schema
from foldline.topology.types import DECIMALS, Row
from foldline.wire.columns import Unreadable
from foldline.wire.meta import event_id
from foldline.wire.records import KEY, TYPE, Meta, Outgoing

Verdicts = Mapping[Origin, str | None]
"""Events and timeouts whose fate is settled: a reason makes one a dead letter, and None drops it."""

Progress = Callable[[], int | None]
"""How many things an attempt has to write so far. None once it has a letter, or is sure to be made again."""

_Item = tuple[int, Any, str | None, Any]
"""An event's index in its run, the program's view of it, its type, and its meta if the handlers look at that."""

HELD_REASON = "held behind an earlier dead letter of the same key"
MAX_REASON = 1000
_COMMAND_IDS = uuid.UUID("0d5c2f0e-6a53-4f4b-9d0c-3b1f7c9e8a11")


class Surroundings(Protocol):
    """What the engine asks of whoever runs it."""

    def load_rows(self, repository: str, fields: Fields, values: set[Key]) -> Iterable[Row]: ...

    def load_partials(self, partials: Partials, keys: set[bytes]) -> Mapping[bytes, bytes]:
        """The packed entries of those of the keys that have any."""

    def checks_each_write(self, repository: str, fields: Collection[str]) -> bool:
        """Whether its table may refuse a value of these fields that a later write replaces."""

    def encode(self, outlet: str, command: Schema, data: Row, id: str) -> Outgoing: ...


def describe_failure(error: Exception) -> str:
    reason = str(error) if isinstance(error, BadData) else f"{type(error).__name__}: {error}"
    return reason[:MAX_REASON]


def fold(
    program: Program,
    runs: Callable[[Progress], Iterable[Run]],
    surroundings: Surroundings,
    verdicts: Verdicts,
    changes: Changes,
) -> None:
    """Folds the runs in order into empty `changes`, which can at any moment undo what it has done in memory.

    An attempt that misses rows or partials is undone, and made again with everything that it missed. So `runs`
    is called once for each attempt.
    """
    repositories = program.topology.repositories
    rows = {name: Rows(repositories[name], program.summed.get(name)) for name in program.projector.updates}
    with localcontext(DECIMALS):
        while True:
            attempt = _Attempt(program, rows, surroundings.encode, verdicts, changes)
            attempt.fold(runs(attempt.progress))
            if not attempt.missed() and _add_up(attempt, surroundings):
                attempt.finish()
                return
            changes.undo()
            for partials, keys in attempt.wanted.items():
                if keys:
                    partials.entries.update(dict.fromkeys(keys, ()))
                    partials.entries.update(surroundings.load_partials(partials, keys))
            for name, table in rows.items():
                for fields, values in table.wanted.items():
                    if values:
                        table.learn(fields, values, surroundings.load_rows(name, fields, values))
                table.start_over()


def _add_up(attempt: _Attempt, surroundings: Surroundings) -> bool:
    """Loads the rows that have totals. False if some repository has to be folded event by event after all."""
    all_added = True
    for name, table in attempt.rows.items():
        if table.summed and table.totals:
            fields, keys = table.repository.key, table.unknown(table.summed.keys(table.totals))
            table.learn(fields, keys, surroundings.load_rows(name, fields, keys))
            if attempt.has_failed or surroundings.checks_each_write(name, table.summed.fields) or not table.add_up():
                table.summed, all_added = None, False
    return all_added


class _Attempt:
    def __init__(
        self,
        program: Program,
        rows: dict[str, Rows],
        encode: Callable[[str, Schema, Row, str], Outgoing],
        verdicts: Verdicts,
        changes: Changes,
    ) -> None:
        self.rows = rows
        self.changes = changes
        self.wanted: dict[Partials, set[bytes]] = {}
        self.completed = 0
        self.duplicates = 0
        self.has_failed = False
        """Whether an event failed that may have added to totals, from which it cannot be taken again."""
        self._program = program
        self._encode = encode
        self._verdicts = verdicts
        self._handlers: dict[Partials, tuple[Handler, dict[str, Handler]]] = {}
        self._run = 0
        self._metas: Sequence[Meta] = []
        self._deadline: int | None = None
        self._sent: Counter[tuple[str, str, str]] = Counter()
        self._sender = -1, -1
        self._total = 0
        """Events, and the timeouts that became letters or were dropped. Those not counted otherwise were applied."""

    def fold(self, runs: Iterable[Run]) -> None:
        for self._run, run in enumerate(runs):
            self._fold_run(run)
        # The handlers refer back to the attempt, and that cycle would keep the whole batch until a garbage collection.
        self._handlers.clear()

    def _fold_run(self, run: Run) -> None:
        events, partials = run.events, run.partials
        if partials not in self._handlers:
            changes = self.changes.partials[partials] = PartialChanges()
            wanted = self.wanted[partials] = set()
            self._handlers[partials] = self._program.bind(self, partials, changes, wanted.add)
        for table in self.rows.values():
            table.begin_run()
        self._total += len(events)
        self._metas = metas = events.metas if self._program.reads_meta else []
        fold_events, indexes = self._handlers[partials][0], iter(range(len(events)))
        values = events.seen(self._program.view)
        pending: Iterator[_Item] = zip(indexes, values, events.types, metas or repeat(None), strict=False)
        if others := len(events) - countOf(map(type, values), tuple):
            ignored = countOf(values, None)
            self.changes.events["ignored"] += ignored
            pending, others = compress(pending, map(is_not, values, repeat(None))), others - ignored
        while True:
            try:
                fold_events(self._usual(run, pending) if others or run.held or self._verdicts else pending)
                return
            except Outage:
                raise
            except Exception as error:
                index = len(events) - length_hint(indexes) - 1
                place = self._program.place_of(error.__traceback__)
                self._fail(run, index, values[index], describe_failure(error), place)

    def _usual(self, run: Run, pending: Iterator[_Item]) -> Iterator[_Item]:
        """Passes on the events that go to their handlers, and deals with the others in their turn."""
        held, verdicts = run.held, self._verdicts
        metas = run.events.metas if held or verdicts else []
        for item in pending:
            meta = metas and metas[item[0]]
            if type(item[1]) is not tuple or (meta and (meta[KEY] in held or (verdicts and origin(meta) in verdicts))):
                self._fold_unusual(run, item[0], item[1])
            else:
                yield item

    def _fold_unusual(self, run: Run, index: int, value: Any) -> None:
        meta = run.events.metas[index]
        name = origin_of(value, meta)
        is_held = meta[KEY] in run.held
        if type(value) is Timeout and value.is_open:
            if not is_held:
                self._end(run.partials, value)
            if is_held or value.partial[DISCARDED]:
                self._total -= 1
                return
        if self._verdicts.get(name, "") is None:
            self.changes.events["ignored"] += 1
        elif type(value) is Unreadable:
            raise BadData(value.reason)
        elif is_held:
            self._letter(run, index, value, HELD_REASON, None, held=True)
        elif name in self._verdicts:
            raise BadData(self._verdicts[name])
        else:
            self._time_out(run.partials, value, meta, index)
            self._total -= 1

    def _end(self, partials: Partials, timeout: Timeout) -> None:
        changes, entry = self.changes.partials[partials], partials.entries[timeout.key]
        changes.before.setdefault(timeout.key, entry)
        partials.entries[timeout.key] = ended(entry, timeout.partial)
        changes.ids -= timeout.correlation == DEDUPE

    def _time_out(self, partials: Partials, timeout: Timeout, meta: Meta, index: int) -> None:
        # A correlation that `rebuild: false` has removed has no handler, and its partials end silently.
        if handler := self._handlers[partials][1].get(timeout.correlation):
            self._deadline = timeout.partial[DEADLINE]
            try:
                handler(timeout.partial[FIELDS], meta, index, f"{timeout.correlation} timeout")
            finally:
                self._deadline = None
            self.changes.correlations["timed_out"] += 1

    def _fail(self, run: Run, index: int, value: object, reason: str, place: Place | None) -> None:
        commands = self.changes.commands
        self.has_failed |= type(value) is not Unreadable
        for table in self.rows.values():
            table.undo(index)
        while commands and (commands[-1].run, commands[-1].index_in_run) == (self._run, index):
            commands.pop()
        # After a miss the failure may be for want of a row, and holding its key would hide what later events want.
        if not self.missed():
            self._letter(run, index, value, reason, place, held=False)

    def _letter(self, run: Run, index: int, value: object, reason: str, place: Place | None, held: bool) -> None:
        meta = run.events.metas[index]
        key = meta[KEY] if held or self._program.projector.hold else None
        name = origin_of(value, meta)
        self.changes.letters.append(Letter(self._run, index, meta, name, key, reason, place, held))
        self.changes.events["held" if held else "dead"] += 1
        if key is not None and key not in run.held:
            run.held.add(key)
            self.changes.new_holds.append((run.held, key))

    def missed(self) -> bool:
        return any(self.wanted.values()) or any(any(table.wanted.values()) for table in self.rows.values())

    def progress(self) -> int | None:
        changes = self.changes
        if changes.letters or self.missed():
            return None
        rows = sum(table.size for table in self.rows.values())
        return rows + sum(len(each.before) for each in changes.partials.values()) + len(changes.commands)

    def finish(self) -> None:
        changes = self.changes
        changes.rows = {name: table.changes() for name, table in self.rows.items()}
        for partials, partial_changes in changes.partials.items():
            entries, after = partials.entries, partial_changes.after
            # Where memory is incomplete an ending has to stay, or the partial would be loaded again.
            current = entries.pop if partials.complete else entries.__getitem__
            for key, old in partial_changes.before.items():
                if new := current(key):
                    entries[key] = after[key] = new
                elif old:
                    after[key] = new
        changes.events["duplicate"] += self.duplicates
        changes.events["applied"] += self._total - changes.events.total()
        changes.correlations["completed"] += self.completed

    # Called by the generated code

    def lookup(self, repository: str, key: Key | None) -> Row:
        table = self.rows[repository]
        row = None if key is None else table.known.get(key, UNKNOWN)
        if row is UNKNOWN and key is not None:
            table.wanted[table.repository.key].add(key)
            row = None
        return row or no_row(table.repository.record.type)

    def send(self, outlet: str, command: Schema, data: Row, meta: Meta, cause: int, why: str) -> None:
        """The id follows from the event alone, and not from the version or the batch, so every repeat has the same."""
        if (self._run, cause) != self._sender:
            self._sender, self._sent = (self._run, cause), Counter()
        self._sent[outlet, command.name, why] += 1
        sender = f"{self._program.topology.name}/{self._program.projector.name}/{outlet}/{command.name}/{why}"
        ordinal = self._sent[outlet, command.name, why]
        id = str(uuid.uuid5(_COMMAND_IDS, f"{sender}/{ordinal}/{meta[TYPE]}/{event_id(meta)}"))
        record = self._encode(outlet, command, data, id)
        self.changes.commands.append(
            Command(outlet, command.name, id, data, record, self._metas[cause], self._run, cause, self._deadline)
        )


def origin_of(value: object, meta: Meta) -> Origin:
    return origin(meta, value.correlation if type(value) is Timeout else "")
