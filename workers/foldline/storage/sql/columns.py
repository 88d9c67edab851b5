"""How one field's values travel to a column and back, unchanged."""

import math
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from operator import methodcaller
from typing import Any

import msgspec
from sqlalchemy import Dialect

from foldline.errors import BadData, Refused
from foldline.storage.sql.catalog import FoundColumn
from foldline.storage.sql.column_types import exact_collation
from foldline.storage.sql.drivers import Kind
from foldline.storage.sql.native_types import family
from foldline.storage.sql.statements import quote
from foldline.topology.types import DECIMALS, Field, Type
from foldline.topology.values import plain, reader
from foldline.topology.values.kinds import kinds_within

Convert = Callable[[Any], Any]
Check = Callable[[Any], str | None]
"""Says why a column cannot hold a value."""


@dataclass(frozen=True)
class Column:
    """The conversions and the check are never given None."""

    name: str
    sql: str
    selected: str
    """The expression that reads it."""
    compared: str
    """The expression that equals only what Python calls equal."""
    ordering: tuple[tuple[str, bool], ...]
    """Expressions that sort it as Python would, with nulls last. True marks one that runs the other way."""
    cast: str
    encode: Convert | None
    decode: Convert | None
    check: Check | None

    def encoded(self, values: Iterable[Any]) -> list[Any]:
        encode = self.encode
        return list(values) if encode is None else [None if value is None else encode(value) for value in values]

    def refuse_misfits(self, values: Iterable[Any]) -> None:
        if check := self.check:
            for value in values:
                if value is not None and (reason := check(value)):
                    raise Refused(f"the column {self.name} cannot hold {reason}")


def bind(kind: Kind, dialect: Dialect, field: Field, found: FoundColumn) -> Column:
    """Pairs a field with a column that holds its type."""
    type, sql = field.type, quote(kind, found.name)
    selected, exact = sql, sql
    if kind == "postgresql" and (found.base in ("uuid", "json", "jsonb") or found.labels):
        selected = f"{sql}::text"
    elif found.base == "float4":
        selected = f"{sql}::float8"
    is_text = type.kind in ("string", "enum")
    if is_text or not found.exact:
        as_text = f"CONCAT({sql})" if kind == "mysql" and found.labels else selected
        exact = f"{as_text} COLLATE {quote(kind, exact_collation(dialect))}"

    ordering = [(f"({sql} IS NULL)", False)] if type.nullable and kind != "postgresql" else []
    if type.kind == "decimal" and found.base in ("text", "varchar"):
        # With one scale throughout, a longer text is further from zero.
        negative = f"substr({sql}, 1, 1) = '-'"
        ordering += [
            (f"CASE WHEN {negative} THEN -length({sql}) ELSE length({sql}) END", False),
            (f"CASE WHEN {negative} THEN {sql} END", True),
        ]
    ordering.append((exact, False))

    # A collation that is spelled out can keep an index from being used.
    compared = exact if not found.exact or (is_text and kind == "sqlite") else sql
    encode, decode = _conversions(kind, type, found)
    check = _check(kind, type, found, getattr(dialect, "is_mariadb", False))
    return Column(field.name, sql, selected, compared, tuple(ordering), found.cast, encode, decode, check)


def encoder(kind: Kind, type: Type) -> Convert | None:
    """PostgreSQL is sent text, which `postgresql.py` writes for every type that is left alone here."""
    match family(type), kind:
        case "json", _:
            to_plain = plain(type)
            return lambda value: msgspec.json.encode(to_plain(value)).decode()
        case "float" | "double", "postgresql":
            return lambda value: value if math.isfinite(value) else str(value)
        case "float" | "double", "sqlite":
            return lambda value: value if value == value else "NaN"  # It would become NULL.
        case "bytes", "postgresql":
            return lambda value: "\\x" + value.hex()
        case "decimal", "sqlite" | "mysql":
            form = f"z.{type.scale}f"
            return (lambda value: format(value, form)) if kind == "sqlite" else _mysql_decimal(form)
        case "date", "sqlite":
            return date.isoformat
        case "time", "sqlite":
            return methodcaller("isoformat", "microseconds")
        case "timestamp" | "local-timestamp", "sqlite":
            return methodcaller("isoformat", " ", "microseconds")
    return None


def _mysql_decimal(form: str) -> Convert:
    return lambda value: Decimal(format(value, form))


def _conversions(kind: Kind, type: Type, found: FoundColumn) -> tuple[Convert | None, Convert | None]:
    encode = encoder(kind, type)
    match family(type), kind:
        case "json", _:
            read = reader(type, loaded=True)
            return encode, lambda text: read(msgspec.json.decode(text))
        case "decimal", _ if found.base in ("text", "varchar"):
            return encoder("sqlite", type), Decimal
        case "decimal", _ if found.scale != type.scale:
            return encode, methodcaller("quantize", Decimal(1).scaleb(-(type.scale or 0)), context=DECIMALS)
        case "boolean", "mysql" | "sqlite":
            return encode, bool
        case "time", "mysql":
            return encode, lambda since_midnight: (datetime.min + since_midnight).time()
        case "timestamp", "mysql":
            return encode, lambda moment: datetime.combine(moment, moment.time(), UTC)
        case name, "sqlite":
            return encode, _FROM_SQLITE.get(name)
    return encode, None


_FROM_SQLITE: dict[str, Convert] = {
    "float": float,
    "double": float,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "local-timestamp": datetime.fromisoformat,
}


def _check(kind: Kind, type: Type, found: FoundColumn, is_mariadb: bool) -> Check | None:
    """Finds the values that a database would change in silence, or turn down only if they end a batch."""
    if family(type) == "json":
        return _json_check(type, found)
    if type.kind in ("float", "double") and is_mariadb:
        return lambda value: f"{value} on MariaDB" if not math.isfinite(value) or _is_negative_zero(value) else None
    if type.kind in ("float", "double") and kind == "mysql":
        return lambda value: None if math.isfinite(value) else f"{value} on MySQL"
    if type.kind in ("float", "double") and found.base == "real":
        return lambda value: "-0.0, as its type is REAL" if _is_negative_zero(value) else None
    if found.base == "float4":
        return lambda value: f"{value} without rounding it" if value == value != array("f", [value])[0] else None
    if type.kind in ("string", "bytes") and found.length is not None and not found.base.startswith("long"):
        limit, unit = found.length, "characters" if type.kind == "string" else "bytes"
        return lambda value: f"more than {limit} {unit}" if len(value) > limit else None
    return None


def _json_check(type: Type, found: FoundColumn) -> Check | None:
    kinds = kinds_within(type)
    loses_sign = found.base == "jsonb" and not kinds.isdisjoint(("float", "double"))
    if not loses_sign and "union" not in kinds:
        return None
    to_plain, read = plain(type), reader(type)

    def check(value: Any) -> str | None:
        if loses_sign and any(map(_is_negative_zero, _leaves(value))):
            return "-0.0 inside jsonb"
        if "union" in kinds:
            try:
                back = read(to_plain(value))
            except BadData as error:
                return f"a value that does not read back from JSON: {error}"
            if back != value and repr(back) != repr(value):
                return "a value that JSON would give back as another branch of its union"
        return None

    return check


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _is_negative_zero(value: Any) -> bool:
    return isinstance(value, float) and value == 0 and math.copysign(1, value) < 0
