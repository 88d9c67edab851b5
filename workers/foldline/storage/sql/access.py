"""The statements that read and write a repository's rows. `postgresql.py` has faster ones for PostgreSQL."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import pymysql
from sqlalchemy import Connection

from foldline.engine.changes import Key
from foldline.errors import Refused
from foldline.storage.sql.catalog import Found, FoundIndex
from foldline.storage.sql.columns import Column
from foldline.storage.sql.drivers import raw
from foldline.storage.sql.statements import TableName, placeholders, quote, run
from foldline.topology.types import Row
from foldline.wire.columns import row_maker

PAGE = 2_000
"""How many rows a lazy read fetches at a time, and how many keys one statement lists."""

_SQLITE_PARAMETERS = 32_766
_MYSQL_NOT_NULL = 1048


class Access:
    """One table as it was found, with its columns in the record's order."""

    def __init__(
        self, name: TableName, found: Found, columns: dict[str, Column], key: tuple[str, ...], key_index: FoundIndex
    ) -> None:
        self.kind = name.kind
        self.table = name.sql
        self.found = found
        self.columns = columns
        self.key = [columns[field] for field in key]
        self.key_index = key_index
        self.values = [column for column in columns.values() if column.name not in key]
        self.selection = ", ".join(column.selected for column in columns.values())
        self.target = f"{self.table} ({listed(columns.values())})"
        self.ordered = found.constrained or sum(index.unique for index in found.indexes) > 1
        """Whether the table judges rows in ways that merging or reordering writes could trip or hide."""

    def insert(self, connection: Connection, rows: list[Row]) -> None:
        """Writes rows that are known to be absent."""
        self.upsert(connection, rows)

    def probably_insert(self, connection: Connection, rows: list[Row]) -> None:
        """Writes rows that nobody has looked for."""
        self.upsert(connection, rows)

    def upsert(self, connection: Connection, rows: list[Row]) -> None:
        """Writes rows with distinct keys, in the order given."""
        marks = placeholders(self.kind, len(self.columns))
        statement = f"INSERT INTO {self.target} VALUES ({marks}) {self.on_conflict()}"
        try:
            raw(connection).cursor().executemany(statement, list(self.as_tuples(rows)))
        except pymysql.IntegrityError as error:
            if error.args[0] == _MYSQL_NOT_NULL and f"'{self.key[0].name.lower()}'" in error.args[1].lower():
                raise Refused("the database refused the data: another row has its value in a unique index") from None
            raise

    def on_conflict(self) -> str:
        if self.kind != "mysql":
            changes = ", ".join(f"{column.sql} = excluded.{column.sql}" for column in self.values)
            return f"ON CONFLICT ({listed(self.key)}) DO {f'UPDATE SET {changes}' if changes else 'NOTHING'}"
        # MySQL would update whichever row the new one collides with, so one with another key is made to fail.
        same_key = " AND ".join(f"{column.sql} = VALUES({column.sql})" for column in self.key)
        guard = f"{self.key[0].sql} = IF({same_key}, {self.key[0].sql}, NULL)"
        changes = ", ".join([guard, *(f"{column.sql} = VALUES({column.sql})" for column in self.values)])
        return f"ON DUPLICATE KEY UPDATE {changes}"

    def delete(self, connection: Connection, keys: list[Key]) -> None:
        start = f"DELETE FROM {self.table}"
        if self.kind == "mysql":  # A scan of a small table would wait for other workers' rows.
            start = f"DELETE {self.table} FROM {self.table} FORCE INDEX ({quote(self.kind, self.key_index.name)})"
        for condition, parameters in self._one_of(self.key, keys):
            run(connection, f"{start} WHERE {condition}", parameters)

    def fetch(
        self, connection: Connection, columns: list[Column], values: list[Key], nulls: list[Column]
    ) -> list[Sequence[Any]]:
        """The rows in which `columns` equal one of the distinct `values`, and `nulls` are all NULL."""
        rows = []
        for condition, parameters in self._one_of(columns, values) if columns else [("1 = 1", [])]:
            where = " AND ".join([condition, *(f"{column.sql} IS NULL" for column in nulls)])
            rows += run(connection, f"SELECT {self.selection} FROM {self.table} WHERE {where}", parameters)
        return rows

    def pages(self, connection: Connection, query: str, parameters: Sequence[Any]) -> Iterator[list[Any]]:
        cursor = raw(connection).cursor(*[pymysql.cursors.SSCursor] if self.kind == "mysql" else [])
        if cursors := connection.info.get("cursors"):
            cursors.callback(cursor.close)
        cursor.execute(query, parameters)
        while raw(connection) and (page := cursor.fetchmany(PAGE)):  # `raw` raises once the transaction is over.
            yield page

    def encoded(self, rows: list[Row]) -> list[list[Any]]:
        """Column by column, which leaves the loops to the interpreter's own code."""
        return [column.encoded(map(itemgetter(name), rows)) for name, column in self.columns.items()]

    def as_tuples(self, rows: list[Row]) -> Iterable[Sequence[Any]]:
        """One pass over the rows where it can be, since they lie all over the memory."""
        if len(self.columns) > 1 and not any(column.encode for column in self.columns.values()):
            return map(itemgetter(*self.columns), rows)
        return zip(*self.encoded(rows), strict=True)

    def decoded(self, fetched: Iterable[Sequence[Any]]) -> list[Row]:
        rows = row_maker(tuple(self.columns))(fetched)
        for name, column in self.columns.items():
            if decode := column.decode:
                for row in rows:
                    if (value := row[name]) is not None:
                        row[name] = decode(value)
        return rows

    def _one_of(self, columns: list[Column], values: list[Key]) -> Iterator[tuple[str, list[Any]]]:
        """Conditions with their parameters, which between them match the values."""
        left = ", ".join(column.compared for column in columns)
        marks = placeholders(self.kind, len(columns))
        size = _SQLITE_PARAMETERS // len(columns) if self.kind == "sqlite" else PAGE
        for start in range(0, len(values), size):
            part = values[start : start + size]
            right = ", ".join([marks if len(columns) == 1 else f"({marks})"] * len(part))
            if self.kind == "sqlite" and len(columns) > 1:
                right = f"SELECT * FROM (VALUES {right})"  # A bare VALUES would be answered with a scan.
            yield f"({left}) IN ({right})", list(chain.from_iterable(zip(*by_column(columns, part), strict=True)))


def listed(columns: Iterable[Column]) -> str:
    return ", ".join(column.sql for column in columns)


def by_column(columns: list[Column], values: list[Key]) -> list[list[Any]]:
    return [column.encoded(map(itemgetter(place), values)) for place, column in enumerate(columns)]
