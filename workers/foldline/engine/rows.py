"""One repository's rows during a batch.

The engine does no I/O. A row that it needs and does not have is noted in `wanted`, and the action is passed over. The
caller then loads what is wanted and the batch is folded again, so a batch's rows cost one query, not one each.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Final

from foldline.engine.changes import Key, RowChanges
from foldline.engine.sums import Summed
from foldline.errors import BadData
from foldline.topology.plan import Repository
from foldline.topology.types import Row
from foldline.wire.columns import picker

Fields = tuple[str, ...]
Step = tuple[Key, Row | None, int]
"""A row to write, or None to delete it, and its event's index in the run, by which `undo` finds its writes."""

UNKNOWN: Final[Any] = object()
"""Stands for a row that has not been loaded."""


class NoRow(dict[str, Any]):
    """What `row` is where there is none: false, with the record's defaults."""

    def __bool__(self) -> bool:
        return False


class Rows:
    def __init__(self, repository: Repository, summed: Summed | None) -> None:
        self.repository = repository
        self.summed = summed
        """Set for as long as what is added goes to `totals`, and not to rows."""
        self.totals = summed.no_totals() if summed else None
        self._added: dict[Key, Row] | None = None
        self.known: dict[Key, Row | None] = {}
        """The rows as they stand, loaded or written."""
        self.wanted: dict[Fields, set[Key]] = {repository.key: set()}
        self._loaded: dict[Key, Row | None] = {}
        self._searched: dict[Fields, set[Key]] = {}
        self._indexes: dict[Fields, tuple[Callable[[Row], Key], dict[Key, set[Key]]]] = {}
        self._log: list[Step] = []
        self._earlier = 0
        """How much of the log comes from earlier runs."""
        self._replaced: list[Row | None] = []
        """What each step of the log found, where rows are read."""
        self.put_unread = self._log.append
        """`put` for a repository whose rows no action reads."""
        self._unique = [(fields, picker(fields)) for fields in repository.unique]

    def put(self, step: Step) -> None:
        key, row, _ = step
        if (self._unique or self._indexes) and row is not None:
            self._check_unique(key, row)
            self._note(key, row)
        self._log.append(step)
        self._replaced.append(self.known.get(key, UNKNOWN))
        self.known[key] = row

    def where(self, fields: Fields, values: Key) -> list[tuple[Key, Row]]:
        """The rows whose fields have these values, in key order."""
        if values not in self._searched.get(fields, ()):
            self.wanted.setdefault(fields, set()).add(values)
            return []
        pick, index = self._index(fields)
        candidates = index.get(values, ())
        return [(key, row) for key in sorted(candidates) if (row := self.known.get(key)) and pick(row) == values]

    @property
    def size(self) -> int:
        return len(self._log) + len(self.totals or ())

    def begin_run(self) -> None:
        self._earlier = len(self._log)

    def undo(self, cause: int) -> None:
        log = self._log
        while len(log) > self._earlier and log[-1][2] == cause:
            key = log.pop()[0]
            if not self._replaced:
                continue
            previous = self._replaced.pop()
            if previous is UNKNOWN:
                del self.known[key]
            else:
                self.known[key] = previous
                self._note(key, previous)

    def learn(self, fields: Fields, values: set[Key], found: Iterable[Row]) -> None:
        """Takes the answer to one entry of `wanted`."""
        if fields == self.repository.key:
            self._loaded.update(dict.fromkeys(values))
        self._searched.setdefault(fields, set()).update(values)
        key_of = picker(self.repository.key)
        self._loaded.update({key_of(row): row for row in found})

    def unknown(self, keys: Iterable[Key]) -> set[Key]:
        return set(keys).difference(self._loaded)

    def add_up(self) -> bool:
        """Adds the totals to their rows, which must have been learnt. False if they may not stand for their events."""
        if self.summed and self.totals:
            self._added = self.summed.rows(self.totals, self._loaded)
        return self._added is not None

    def start_over(self) -> None:
        self.known = self._loaded.copy()
        self.wanted = {self.repository.key: set()}
        self.totals = self.summed.no_totals() if self.summed else None
        self._added = None
        self._indexes = {}
        self._log.clear()
        self._replaced.clear()

    def changes(self) -> RowChanges:
        if self._added:
            return RowChanges(dict(self._added), self._loaded)
        return RowChanges({key: row for key, row, _ in self._log}, self._loaded, self._log)

    def _index(self, fields: Fields) -> tuple[Callable[[Row], Key], dict[Key, set[Key]]]:
        """An index only grows, so `where` checks each candidate against the row as it stands."""
        if fields not in self._indexes:
            pick = picker(fields)
            index: dict[Key, set[Key]] = {}
            for key, row in self.known.items():
                if row:
                    index.setdefault(pick(row), set()).add(key)
            self._indexes[fields] = pick, index
        return self._indexes[fields]

    def _note(self, key: Key, row: Row | None) -> None:
        if row:
            for pick, index in self._indexes.values():
                index.setdefault(pick(row), set()).add(key)

    def _check_unique(self, key: Key, row: Row) -> None:
        for fields, pick in self._unique:
            values = pick(row)
            if None not in values and any(other != key for other, _ in self.where(fields, values)):
                raise BadData(
                    f"another row of {self.repository.name} has the same {', '.join(fields)}, which is unique"
                )
