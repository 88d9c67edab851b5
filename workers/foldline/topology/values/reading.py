"""Checked Python values out of plain JSON, msgpack or other Python values."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Any, cast
from uuid import UUID

from foldline.topology.types import Field, Type
from foldline.topology.values.kinds import CONTAINERS, MAX_ITEMS, MAX_NESTING, RANGES, Unfit, items_of, show
from foldline.topology.values.scalars import Read, scalar_reader, wrong
from foldline.topology.values.writing import copy_any

Nested = Callable[[Any, int], Any]
"""A reader that is also told how many containers are around the value."""

_ABSENT = object()
_NATIVE: dict[type, tuple[str, ...]] = {
    bool: ("boolean",),
    int: ("int", "long"),
    float: ("double", "float"),
    Decimal: ("decimal", "double", "float"),
    str: ("string", "uuid", "date", "timestamp", "local-timestamp", "decimal", "time", "enum"),
    UUID: ("uuid",),
    bytes: ("bytes", "fixed"),
    date: ("date",),
    time: ("time",),
    datetime: ("timestamp", "local-timestamp"),
    timedelta: ("interval",),
    list: ("array",),
}
"""The kinds of a union's branches that a class of value is tried as first. Nearly any text passes for base64."""
_unions = threading.local()


@lru_cache(maxsize=4096)
def reader(
    type: Type, *, zone: tzinfo | None = None, stored: bool = False, strict: bool = False, loaded: bool = False
) -> Read:
    """A function that gives a value's Python form in fresh containers, or raises `BadData` with the path and cause.

    `zone` is that of times which name none. `stored` also refuses what SQL cannot hold; a record is then taken for a
    row, whose own fields are columns. `strict` refuses unknown fields. Maps that are `stored` or `loaded` are sorted,
    because databases reorder them, and a row must be the same whether it was just written or read back.
    """
    builder = _Builder(zone, stored, strict, loaded)
    if _is_scalar(type):
        return builder.scalar(type, in_json=False)
    read = builder.build(type, in_json=False)
    return cast(Read, read) if type.kind == "record" else _at_depth(read, 0)


def column_reader(column: Field, *, stored: bool) -> Read:
    """The reader for one field on its own, which names that field in its errors."""
    builder = _Builder(None, stored, strict=False)
    if _is_scalar(column.type):
        read = builder.scalar(column.type, in_json=False)
    else:
        read = _at_depth(builder.build(column.type, in_json=True), 1)

    def read_column(value: Any) -> Any:
        try:
            return read(value)
        except Unfit as error:
            raise error.within(column.name) from None

    return read_column


def _at_depth(read: Nested, depth: int) -> Read:
    return lambda value: read(value, depth)


def _is_scalar(type: Type) -> bool:
    return type.kind not in CONTAINERS and type.kind not in ("union", "any")


def _too_deep() -> Unfit:
    return Unfit(f"is nested more than {MAX_NESTING} levels deep")


def _check_size(value: Any, depth: int) -> None:
    if depth >= MAX_NESTING:
        raise _too_deep()
    if len(value) > MAX_ITEMS:
        raise Unfit(f"has {len(value):,} items, and the limit is {MAX_ITEMS:,}")


def _absent(of: Field, value: Mapping[str, Any], read: Nested, depth: int) -> Any:
    for alias in of.aliases:
        if alias in value:
            return read(value[alias], depth)
    if of.has_default:
        return copy_any(of.default)
    if of.type.nullable or of.type.kind == "null":
        return None
    raise Unfit("is missing, and has no default")


@dataclass
class _Builder:
    zone: tzinfo | None
    stored: bool
    strict: bool
    loaded: bool = False
    records: dict[tuple[int, bool, bool], Nested] = field(default_factory=dict)

    def scalar(self, type: Type, *, in_json: bool) -> Read:
        read = scalar_reader(type, zone=self.zone, stored=self.stored, finite=self.stored and in_json)
        return (lambda value: None if value is None else read(value)) if type.nullable else read

    def build(self, type: Type, *, in_json: bool) -> Nested:
        match type.kind:
            case "record":
                return self.record(type, in_json)
            case "array":
                return self.array(type)
            case "map":
                return self.map(type)
            case "union":
                return self.union(type)
            case "any":
                return copy_any
        read = self.scalar(type, in_json=in_json)
        return lambda value, depth: read(value)

    def as_is(self, type: Type, name: str) -> str:
        """Source that is true for the usual values which need no conversion, and so spares them a call."""
        match type.kind:
            case "string":
                test = f"{name}.__class__ is str and {name}.isascii()"
                test += f" and '\\0' not in {name}" if self.stored else ""
            case "int" | "long":
                test = "{0}.__class__ is int and {1} <= {0} <= {2}".format(name, *RANGES[type.kind])
            case "double":
                test = f"{name}.__class__ is float and -1e308 < {name} < 1e308"
            case "boolean":
                test = f"{name}.__class__ is bool"
            case _:
                test = "False"
        return f"{name} is None or {test}" if type.nullable else test

    def record(self, type: Type, in_json: bool) -> Nested:
        """Generates the reader, because a loop over the fields would cost more than the checks themselves."""
        identity = (id(type.fields), type.nullable, in_json)
        if identity in self.records:
            return self.records[identity]
        lines = [
            "def read(value, depth=0):",
            "    if value.__class__ is not dict and not isinstance(value, Mapping):",
            *(["        if value is None: return None"] if type.nullable else []),
            "        raise wrong(type, value)",
            f"    if depth >= {MAX_NESTING}: raise too_deep()",
            "    depth += 1",
            "    get = value.get",
        ]
        if self.strict:
            lines += [
                "    for name in () if known.issuperset(value) else value:",
                "        if name not in known: raise Unfit(f'has no field {show(name)}; its fields are {listed}')",
            ]
        for n, each in enumerate(type.fields.values()):
            call = f"read{n}(v{n})" if _is_scalar(each.type) else f"nested{n}(v{n}, depth)"
            lines += [
                f"    v{n} = get({each.name!r}, ABSENT)",
                f"    if not ({self.as_is(each.type, f'v{n}')}):",
                f"        try: v{n} = absent(field{n}, value, nested{n}, depth) if v{n} is ABSENT else {call}",
                f"        except Unfit as error: raise error.within({each.name!r}) from None",
            ]
        lines.append("    return {" + ", ".join(f"{name!r}: v{n}" for n, name in enumerate(type.fields)) + "}")
        names: dict[str, Any] = {
            "ABSENT": _ABSENT,
            "Mapping": Mapping,
            "Unfit": Unfit,
            "absent": _absent,
            "known": {name for each in type.fields.values() for name in (each.name, *each.aliases)},
            "listed": ", ".join(type.fields),
            "show": show,
            "too_deep": _too_deep,
            "type": type,
            "wrong": wrong,
        }
        exec("\n".join(lines), names)
        # It is registered before its fields' readers are built, so that a record can contain itself.
        self.records[identity] = names["read"]
        for n, each in enumerate(type.fields.values()):
            names[f"field{n}"] = each
            if _is_scalar(each.type):
                names[f"read{n}"] = self.scalar(each.type, in_json=in_json)
            names[f"nested{n}"] = self.build(each.type, in_json=in_json or not _is_scalar(each.type))
        return self.records[identity]

    def array(self, type: Type) -> Nested:
        read_item = self.build(items_of(type), in_json=True)

        def read(value: Any, depth: int) -> Any:
            if not isinstance(value, list | tuple):
                if value is None and type.nullable:
                    return None
                raise wrong(type, value)
            _check_size(value, depth)
            depth += 1
            items: list[Any] = []
            try:
                for item in value:
                    items.append(read_item(item, depth))
            except Unfit as error:
                raise error.within(len(items)) from None
            return items

        return read

    def map(self, type: Type) -> Nested:
        read_key = self.scalar(Type("string"), in_json=True)
        read_item = self.build(items_of(type), in_json=True)

        def read(value: Any, depth: int) -> Any:
            if not isinstance(value, Mapping):
                if value is None and type.nullable:
                    return None
                raise wrong(type, value)
            _check_size(value, depth)
            entries = {}
            for key, item in value.items():
                try:
                    entries[read_key(key)] = read_item(item, depth + 1)
                except Unfit as error:
                    raise error.within(key) from None
            return dict(sorted(entries.items())) if self.stored or self.loaded else entries

        return read

    def union(self, type: Type) -> Nested:
        """Plain JSON does not name the branch, so the likeliest one that fits is taken."""
        readers = {branch: self.build(branch, in_json=True) for branch in type.branches}
        objects = [branch for branch in type.branches if branch.kind in ("record", "map")]
        likeliest = {
            python: sorted(type.branches, key=lambda branch: (*kinds, branch.kind).index(branch.kind))
            for python, kinds in _NATIVE.items()
        }

        def first_fit(branches: Any, value: Any, depth: int) -> Any:
            errors = []
            for branch in branches:
                try:
                    return readers[branch](value, depth)
                except Unfit as error:
                    errors.append(error)
            if errors and (errors[0].path or branches[0].kind in _NATIVE.get(value.__class__, ())):
                raise errors[0]
            raise wrong(type, value)

        def read(value: Any, depth: int) -> Any:
            if value is None and type.nullable:
                return None
            if not isinstance(value, Mapping):
                return first_fit(likeliest.get(value.__class__, type.branches), value, depth)
            ranked = sorted(objects, key=lambda branch: _distance(branch, value))
            return _once((id(type), id(value), depth), lambda: first_fit(ranked, value, depth))

        return read


def _distance(branch: Type, value: Mapping[str, Any]) -> tuple[int, float]:
    """How many entries the branch would drop, then how many it would add. A map loses only to an exact record."""
    if branch.kind == "map":
        return 0, 0.5
    return len(value.keys() - branch.fields.keys()), len(branch.fields.keys() - value.keys())


def _once(key: tuple[int, int, int], read: Callable[[], Any]) -> Any:
    """Reads an object once however many branches above it are tried, or unions inside unions would take 2**depth."""
    seen: dict[tuple[int, int, int], Any] | None = getattr(_unions, "seen", None)
    if seen is None:
        _unions.seen = {}
        try:
            return read()
        finally:
            _unions.seen = None
    if key not in seen:
        try:
            seen[key] = read()
        except Unfit as error:
            seen[key] = error
    if isinstance(seen[key], Unfit):
        raise seen[key]
    return seen[key]
