"""Values that are already in Python form: as plain JSON, as copies, and the ones that a field starts from."""

import base64
import math
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from foldline.topology.types import Field, Type
from foldline.topology.values.kinds import CONTAINERS, FLOATS, INTEGERS, MAX_NESTING, TEXTS, Unfit, items_of, show
from foldline.topology.values.times import format_clock, format_time

Convert = Callable[[Any], Any]

_ALREADY_PLAIN = INTEGERS | TEXTS | {"null", "boolean"}


def _same(value: Any) -> Any:
    return value


def _plain_float(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


# The Python form says how a value is written, which is why a union needs no search for its branch.
_PLAIN: dict[type, Convert] = {
    type(None): _same,
    bool: _same,
    int: _same,
    str: _same,
    float: _plain_float,
    Decimal: lambda value: format(value, "f"),
    bytes: lambda value: base64.b64encode(value).decode(),
    datetime: format_time,
    date: date.isoformat,
    time: format_clock,
    timedelta: timedelta.total_seconds,
    UUID: str,
    list: lambda value: [plain_any(item) for item in value],
    tuple: lambda value: [plain_any(item) for item in value],
    dict: lambda value: {key: plain_any(item) for key, item in value.items()},
}


def plain_any(value: Any) -> Any:
    for python in value.__class__.__mro__:
        if convert := _PLAIN.get(python):
            return convert(value)
    raise Unfit(f"{show(value)} has no JSON form")


@lru_cache(maxsize=4096)
def plain(type: Type) -> Convert:
    """A function from the Python form to plain JSON values, which `reader` reads back.

    A record is written with the entries that it has, so this serves for a partial's fields too.
    """
    if type.kind in _ALREADY_PLAIN:
        return _same
    if type.kind != "record":
        return plain_any
    converted = [name for name, field in type.fields.items() if field.type.kind not in _ALREADY_PLAIN]
    return _for_fields(dict.fromkeys(converted, plain_any))


def _for_fields(converters: dict[str, Convert]) -> Convert:
    def convert(value: Any) -> Any:
        if value is None:
            return None
        record = dict(value)
        for name, convert_field in converters.items():
            if (item := record.get(name)) is not None:
                record[name] = convert_field(item)
        return record

    return convert


def copy_any(value: Any, depth: int = 0) -> Any:
    """A copy of all the lists and dicts in a value of unknown type."""
    if not isinstance(value, list | dict):
        return value
    if depth >= MAX_NESTING:
        raise Unfit(f"is nested more than {MAX_NESTING} levels deep")
    if isinstance(value, list):
        return [copy_any(item, depth + 1) for item in value]
    return {key: copy_any(item, depth + 1) for key, item in value.items()}


def is_mutable(type: Type) -> bool:
    return type.kind in CONTAINERS or type.kind == "any" or any(map(is_mutable, type.branches))


def copier(type: Type) -> Convert:
    """The cheapest copy that keeps a value safe from a user's function."""
    return _copier(type, frozenset())


def _copier(type: Type, around: frozenset[int]) -> Convert:
    if not is_mutable(type):
        return _same
    if type.kind == "record" and id(type.fields) not in around:
        inside = around | {id(type.fields)}
        deep = {name: _copier(f.type, inside) for name, f in type.fields.items() if is_mutable(f.type)}
        return _for_fields(deep) if deep or type.nullable else dict.copy
    if type.kind in ("array", "map") and not is_mutable(items_of(type)):
        return lambda value: None if value is None else value.copy()
    if type.kind == "array":
        copy_item = _copier(items_of(type), around)
        return lambda value: None if value is None else [copy_item(item) for item in value]
    return copy_any


def blank(field: Field) -> Any:
    """What a field holds when nothing sets it: its default, else an empty array or map, else None. Never shared."""
    if field.has_default:
        return copy_any(field.default)
    if field.type.nullable:
        return None
    return [] if field.type.kind == "array" else {} if field.type.kind == "map" else None


def zero(type: Type) -> int | float | Decimal | None:
    """Where a sum starts, or None if the type is not a number."""
    if type.kind == "decimal":
        return Decimal((0, (0,), -(type.scale or 0)))
    return 0 if type.kind in INTEGERS else 0.0 if type.kind in FLOATS else None
