"""Where a projector's rows come from and go to.

A row that only one partition can reach is read without a lock, and may be cached. For any other row that is read,
workers take turns: one lock covers the load, the fold and the write, and rows that do not exist yet too.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from itertools import islice

from sqlalchemy import Connection

from foldline.engine.changes import Key, RowChanges
from foldline.engine.program import Program
from foldline.engine.rows import Fields
from foldline.storage.builds import Build
from foldline.storage.sql import Database, Table
from foldline.topology.types import Row


def take_turn(database: Database, connection: Connection, build: Build) -> None:
    database.lock(connection, f"rows of {build.group}")


class Tables:
    def __init__(self, database: Database, program: Program, build: Build) -> None:
        projector = program.projector
        repositories = [program.topology.repositories[name] for name in projector.updates]
        self._database = database
        self._build = build
        self._tables = {each.name: Table(database, each, build.table(each.table)) for each in repositories}
        self._repositories = {each.name: each for each in repositories}
        self._owned = owned = {each.name for each in repositories if each.name in projector.owned and not each.unique}
        self.shared = program.reads - owned
        cached = sorted(program.reads & owned) if projector.cached_rows else []
        self._cache: dict[str, dict[Key, Row | None]] = {name: {} for name in cached}
        self._cache_size = projector.cached_rows // max(1, len(cached))

    def is_owned_key(self, repository: str, fields: Fields) -> bool:
        return repository not in self.shared and fields == self._repositories[repository].key

    def take_turn(self, connection: Connection) -> None:
        take_turn(self._database, connection, self._build)

    def load(self, connection: Connection, repository: str, fields: Fields, values: set[Key]) -> list[Row]:
        return self._tables[repository].load(connection, fields, values)

    def checks_each_write(self, repository: str, fields: Collection[str]) -> bool:
        return self._tables[repository].checks_each_write(fields)

    def recall(self, repository: str, keys: set[Key], uncommitted: RowChanges | None) -> tuple[list[Row], set[Key]]:
        """The owned rows that memory has, and the keys that are left to load."""
        found: list[Row] = []
        for known in (uncommitted.rows if uncommitted else {}, self._cache.get(repository, {})):
            if hits := keys & known.keys():
                found += filter(None, map(known.__getitem__, hits))
                keys = keys - hits
        return found, keys

    def write(self, connection: Connection, changes: Mapping[str, RowChanges]) -> dict[str, int]:
        """Gives the rows written, by table."""
        return {
            self._repositories[name].table: self._tables[name].write(
                connection, changes[name], alone=name in self._owned
            )
            for name in sorted(changes)
            if changes[name].rows
        }

    def needs_turn(self, changes: Mapping[str, RowChanges]) -> bool:
        return any(changes[name].rows for name in self.shared if name in changes)

    def remember(self, changes: Mapping[str, RowChanges]) -> None:
        for name, cache in self._cache.items():
            if name in changes:
                recent = changes[name].before | changes[name].rows
                _forget(cache, recent.keys() & cache.keys())
                cache.update(recent)
                _forget(cache, list(islice(cache, max(0, len(cache) - self._cache_size))))

    def forget(self) -> None:
        for cache in self._cache.values():
            cache.clear()


def _forget(cache: dict[Key, Row | None], keys: Iterable[Key]) -> None:
    for key in keys:
        del cache[key]
