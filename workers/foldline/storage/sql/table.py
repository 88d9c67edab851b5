"""A repository's table."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection

from foldline.engine.changes import Key, RowChanges
from foldline.errors import Refused, Stopped
from foldline.storage.sql.access import PAGE, Access
from foldline.storage.sql.catalog import Found, describe, folded
from foldline.storage.sql.columns import bind
from foldline.storage.sql.database import Database
from foldline.storage.sql.drivers import kind_of
from foldline.storage.sql.failures import DRIVER_ERRORS, translate
from foldline.storage.sql.locks import wait_briefly
from foldline.storage.sql.postgresql import PostgresAccess
from foldline.storage.sql.shape import Index, Shape
from foldline.storage.sql.statements import TableName, placeholders, run
from foldline.topology.plan import Repository
from foldline.topology.types import Row
from foldline.topology.values.kinds import kinds_within

_UNKNOWN: Any = object()


def drop_table(connection: Connection, name: str) -> None:
    with wait_briefly(connection):
        run(connection, f"DROP TABLE IF EXISTS {TableName.parse(kind_of(connection), name).sql}")


class Table:
    """It looks at the table's columns and constraints on first use, and again in `prepare`.

    Every method takes a connection from `Database.begin` or `Database.read`, which also translates its errors.
    """

    def __init__(self, database: Database, repository: Repository, name: str | None = None) -> None:
        self.database = database
        self.repository = repository
        self.name = name or repository.table
        self._name = TableName.parse(database.kind, self.name)
        self._shape = Shape(repository, self._name)
        self._known: Access | None = None
        # Python calls 0.0 and -0.0 equal, and 1 and true.
        self._equal_is_same = kinds_within(repository.record.type).isdisjoint(("float", "double", "union"))

    def exists(self, connection: Connection) -> bool:
        return describe(connection, self._name) is not None

    def problems(self, connection: Connection) -> list[str]:
        """Why `prepare` would refuse the table. A missing table is no problem."""
        return [f"table {self.name}: {each}" for each in self._shape.problems(describe(connection, self._name))]

    def missing_indexes(self, connection: Connection) -> list[Index]:
        found = describe(connection, self._name)
        return self._shape.missing_indexes(found) if found else list(self._shape.indexes)

    def prepare(self, connection: Connection) -> None:
        """Creates the table and its declared indexes where they are missing, or raises `Stopped`.

        On MySQL, creating anything commits the transaction.
        """
        self._known = None
        found = self._checked(connection)
        if found is None or self._shape.missing_indexes(found):
            self.database.lock(connection, "tables")
            if self._checked(connection) is None:
                self._shape.create(connection)
            found = self._checked(connection)
            for index in self._shape.indexes:
                if found and index in self._shape.missing_indexes(found):
                    self._create_index(connection, found, index)
                    found = self._checked(connection)
        self._known = self._bind(found)

    def add_columns(self, connection: Connection) -> None:
        """Adds the missing fields that may be null or have a default. `prepare` reports any others."""
        found = describe(connection, self._name)
        if found is None or not self._shape.missing_fields(found):
            return
        self._known = None
        self.database.lock(connection, "tables")
        with wait_briefly(connection):
            for field in self._shape.missing_fields(describe(connection, self._name) or found):
                if (field.type.nullable or field.has_default) and field.name not in self.repository.key:
                    self._shape.add_column(connection, field)

    def drop(self, connection: Connection) -> None:
        self._known = None
        drop_table(connection, self.name)

    def load(self, connection: Connection, fields: tuple[str, ...], values: Collection[tuple[Any, ...]]) -> list[Row]:
        """The rows whose `fields` equal one of the tuples, where None matches NULL. It takes no locks."""
        if not values:
            return []
        access = self._access(connection)
        columns = [access.columns[name] for name in fields]
        distinct = list(values if isinstance(values, set | frozenset | dict) else dict.fromkeys(values))
        if None not in chain.from_iterable(distinct):
            return access.decoded(access.fetch(connection, columns, distinct, []))
        by_nulls = defaultdict(list)
        for each in distinct:
            by_nulls[tuple(value is None for value in each)].append(tuple(value for value in each if value is not None))
        fetched = []
        for pattern, group in by_nulls.items():
            nulls = [column for column, is_null in zip(columns, pattern, strict=True) if is_null]
            fetched += access.fetch(connection, [column for column in columns if column not in nulls], group, nulls)
        return access.decoded(fetched)

    def checks_each_write(self, fields: Collection[str]) -> bool:
        """Whether it may refuse a value of these fields that a later write replaces. True before its first use."""
        access = self._known
        return access is None or access.ordered or any(access.columns[name].check for name in fields)

    def write(self, connection: Connection, changes: RowChanges, alone: bool = False) -> int:
        """Stores the changes, and says how many rows it wrote or deleted. With `alone`, nobody else writes them."""
        if not changes.rows:
            return 0
        access = self._access(connection)
        steps: Collection[Sequence[Any]] = changes.steps or changes.rows.items()
        for name, column in access.columns.items():
            # Overwritten values too, or what is refused would depend on how events fell into batches.
            column.refuse_misfits(step[1][name] for step in steps if step[1] is not None)
        if access.ordered:
            return self._write_in_order(connection, access, steps, changes.before)

        new, changed, unseen, deleted = self._sort_out(changes)
        # Other workers may write the same rows without looking. In one order, neither holds a row the other awaits.
        if unseen:
            if not alone:
                unseen.sort(key=itemgetter(*self.repository.key))
            access.probably_insert(connection, unseen)
        if changed:
            access.upsert(connection, changed)
        if new:
            access.insert(connection, new)
        if deleted:
            access.delete(connection, sorted(deleted))
        return len(new) + len(changed) + len(unseen) + len(deleted)

    def select(
        self,
        connection: Connection,
        where: Mapping[str, Any],
        order_by: Sequence[tuple[str, bool]] = (),
        limit: int | None = None,
    ) -> Iterator[Row]:
        """Rows whose fields equal `where`, lazily. True sorts a field downwards; null is greatest; ties go by key.

        On MySQL the connection can do nothing else until the last row has been read.
        """
        access = self._access(connection)
        conditions, parameters = ["1 = 1"], []
        for name, value in where.items():
            column = access.columns[name]
            if value is None:
                conditions.append(f"{column.sql} IS NULL")
            else:
                conditions.append(f"{column.compared} = {placeholders(access.kind)}")
                parameters += column.encoded([value])
        order = [
            f"{expression} {'DESC' if descending != reverse else 'ASC'}"
            for name, descending in [*order_by, *((name, False) for name in self.repository.key)]
            for expression, reverse in access.columns[name].ordering
        ]
        query = f"SELECT {access.selection} FROM {access.table} WHERE {' AND '.join(conditions)}"
        query += f" ORDER BY {', '.join(order)}" + ("" if limit is None else f" LIMIT {limit:d}")
        if limit is not None and limit <= PAGE:
            yield from access.decoded(run(connection, query, parameters))
        else:
            for page in access.pages(connection, query, parameters):
                yield from access.decoded(page)

    def _sort_out(self, changes: RowChanges) -> tuple[list[Row], list[Row], list[Row], list[Key]]:
        """Rows that are new, rows that changed, rows written without looking, and keys to delete."""
        before = changes.before
        if not before and len(written := list(filter(None, changes.rows.values()))) == len(changes.rows):
            return [], [], written, []
        new, changed, unseen, deleted = [], [], [], []
        for key, row in changes.rows.items():
            old = before.get(key, _UNKNOWN)
            if row is None:
                if old is not None:
                    deleted.append(key)
            elif old is None:
                new.append(row)
            elif old is _UNKNOWN:
                unseen.append(row)
            elif row != old or not self._same(row, old):
                changed.append(row)
        return new, changed, unseen, deleted

    def _same(self, row: Row | None, old: Row | None) -> bool:
        return row == old and (self._equal_is_same or repr(row) == repr(old))

    def _write_in_order(
        self,
        connection: Connection,
        access: Access,
        steps: Iterable[Sequence[Any]],
        before: Mapping[Key, Row | None],
    ) -> int:
        """One statement for each run of writes, or of deletions, in which no key comes twice."""
        held = dict(before)
        runs: list[tuple[bool, dict[Key, Any]]] = []
        for key, row, *_ in steps:
            if self._same(row, held.get(key, _UNKNOWN)):
                continue
            held[key] = row
            deletes = row is None
            # Foreign keys are checked after the whole statement, when a later row may have made up for an earlier one.
            if not runs or runs[-1][0] != deletes or key in runs[-1][1] or access.found.refers_to_itself:
                runs.append((deletes, {}))
            runs[-1][1][key] = row
        for deletes, rows in runs:
            if deletes:
                access.delete(connection, list(rows))
            else:
                access.upsert(connection, list(rows.values()))
        return sum(len(rows) for _, rows in runs)

    def _access(self, connection: Connection) -> Access:
        if (access := self._known) is None:
            access = self._known = self._bind(self._checked(connection))
        return access

    def _checked(self, connection: Connection) -> Found | None:
        found = describe(connection, self._name)
        if problems := list(self._shape.problems(found)):
            raise self._stopped("; ".join(problems))
        return found

    def _bind(self, found: Found | None) -> Access:
        key_index = self._shape.key_index(found) if found else None
        if found is None or key_index is None:
            raise self._stopped("it does not exist. A worker creates it when it starts")
        kind, dialect = self.database.kind, self.database.engine.dialect
        fields = self._shape.fields
        columns = {name: bind(kind, dialect, fields[name], found.columns[folded(kind, name)]) for name in fields}
        access = PostgresAccess if kind == "postgresql" else Access
        return access(self._name, found, columns, self.repository.key, key_index)

    def _create_index(self, connection: Connection, found: Found, index: Index) -> None:
        try:
            self._shape.create_index(connection, found, index)
        except DRIVER_ERRORS as error:
            if isinstance(failure := translate(error), Refused):
                raise self._stopped(f"its rows do not allow the {index} ({failure})") from None
            raise

    def _stopped(self, reason: str) -> Stopped:
        return Stopped("table", f"table {self.name} cannot hold the repository {self.repository.name}: {reason}.")
