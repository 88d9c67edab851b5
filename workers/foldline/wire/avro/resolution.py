"""Turns raw values, as a writer's schema laid them out, into checked values of the reader's schema.

Conversions take and give whole columns, and may change the raw values in place. One bad value fails its column.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import msgspec

from foldline.topology.types import DECIMALS, EPOCH, Field, Type
from foldline.topology.values import describe_type, reader
from foldline.topology.values.kinds import PROMOTIONS, Unfit
from foldline.topology.values.writing import copy_any
from foldline.wire.avro.layout import Node, short, tag, too_deep
from foldline.wire.columns import Columns, as_rows, grouped, merged

Convert = Callable[[list[Any]], list[Any]]
_Step = tuple[Field, str | None, Convert]
"""A field of the reader's, the writer's name for it if it has one, and its conversion."""

TICKS = {"ms": timedelta(milliseconds=1), "us": timedelta(microseconds=1)}
_EXACT_SECONDS = 2**32
"""Below this a float of seconds is within a quarter of a microsecond, and msgspec reads floats five times as fast."""
_SPELLED = frozenset({"enum", "uuid", "decimal", "date", "time", "timestamp", "local-timestamp"})
"""Kinds that a writer's string can be read as, by the rules of JSON."""


def same(column: list[Any]) -> list[Any]:
    return column


def converter(writer: Node, target: Node) -> Convert:
    """The names of the two need not agree, since the source's settings have already paired them."""
    resolver = _Resolver()
    convert = (resolver.record if writer.base == target.base == "record" else resolver.any)(writer, target)
    if too_deep(target):
        return lambda column: list(map(copy_any, convert(column)))  # Copying is what checks the depth.
    return convert


def column_converter(writer: Node, target: Node) -> Callable[[Columns], Columns]:
    """For two records, of which the writer's does not nest too deep, and a reader that refuses ints past 32 bits."""
    return _from_columns(writer, target, _Resolver(ints_fit=True).steps(writer, target))


class _Resolver:
    def __init__(self, ints_fit: bool = False) -> None:
        self._ints_fit = ints_fit
        self._records: dict[tuple[Node, Node], Convert] = {}

    def any(self, writer: Node, target: Node) -> Convert:
        if writer.base == "union":
            return self._union(writer, target)
        branch = _best(writer, target.children if target.base == "union" else (target,))
        if branch is None:
            if writer.base == "null":
                return _refuse("is null, which the schema here does not allow")
            return _refuse(f"was written as {_describe(writer)}, which cannot be read as {_describe(target)}")
        match writer.base:
            case "record":
                return self.record(writer, branch)
            case "array" | "map":
                return _collection(writer.base, self.any(writer.children[0], branch.children[0]))
            case "enum":
                return _enum(writer, branch)
            case "int" if self._ints_fit and writer.type.kind == branch.type.kind == "int":
                return same
        return _leaf(writer, branch)

    def _union(self, writer: Node, target: Node) -> Convert:
        null = self.any(Node("null", Type("null")), target)
        if len(writer.choices) > 1:
            branches = {tag(index): self.any(branch, target) for index, branch in enumerate(writer.children)}

            def present(column: list[Any]) -> list[Any]:
                tags = [next(iter(value)) for value in column]
                groups = grouped(tags, column).items()
                return merged(tags, {t: branches[t]([value[t] for value in group]) for t, group in groups})
        else:
            present = self.any(writer.choices[0], target) if writer.choices else same  # type: ignore[assignment]
        if present is same and null is same:
            return same

        def convert(column: list[Any]) -> list[Any]:
            values = [value for value in column if value is not None]
            if len(values) == len(column):
                return present(column)
            null([None])
            converted = iter(present(values))
            return [None if value is None else next(converted) for value in column]

        return convert

    def record(self, writer: Node, target: Node) -> Convert:
        pair = writer, target
        if pair not in self._records:
            # Stands in while the fields are resolved, for a record that contains itself.
            self._records[pair] = lambda column: self._records[pair](column) if column else column
            self._records[pair] = self._fields(writer, target)
        return self._records[pair]

    def steps(self, writer: Node, target: Node) -> list[_Step]:
        steps: list[_Step] = []
        for field in target.type.fields.values():
            written = next((name for name in (field.name, *field.aliases) if name in writer.fields), None)
            convert = same if written is None else self.any(writer.fields[written], target.fields[field.name])
            steps.append((field, written, convert))
        return steps

    def _fields(self, writer: Node, target: Node) -> Convert:
        steps = self.steps(writer, target)
        if list(target.fields) != list(writer.fields):
            rebuild = _from_columns(writer, target, steps)
            return lambda rows: as_rows(
                rebuild(Columns(len(rows), writer.fields, lambda name: [row[name] for row in rows]))
            )
        changing = [(field.name, convert) for field, _, convert in steps if convert is not same]

        def in_place(rows: list[Any]) -> list[Any]:
            for name, convert in changing:
                column = [row[name] for row in rows]
                converted = _within(name, convert, column)
                if converted is not column:
                    for row, value in zip(rows, converted, strict=True):
                        row[name] = value
            return rows

        return in_place if changing else same


def _from_columns(writer: Node, target: Node, steps: list[_Step]) -> Callable[[Columns], Columns]:
    """What can fail is done at once, so that an event is refused whether or not its field is ever asked for."""
    missing = [field.name for field, written, _ in steps if written is None and not field.has_default]
    origins = {field.name: (field, written) for field, written, _ in steps}
    changing = [(field.name, written, convert) for field, written, convert in steps if written and convert is not same]

    def rebuild(raw: Columns) -> Columns:
        if missing and raw.size:
            raise Unfit(f"the writer's {writer.name} has no field {missing[0]}, which has no default here")
        converted = {name: _within(name, convert, raw[written]) for name, written, convert in changing}

        def column(name: str) -> list[Any]:
            field, written = origins[name]
            return converted.get(name) or (_defaults(field, raw.size) if written is None else raw[written])

        return Columns(raw.size, target.fields, column)

    return rebuild


def _within(name: str, convert: Convert, column: list[Any]) -> list[Any]:
    try:
        return convert(column)
    except Unfit as error:
        raise error.within(name) from None


def _defaults(field: Field, count: int) -> list[Any]:
    if isinstance(field.default, list | dict):
        return [deepcopy(field.default) for _ in range(count)]
    return [field.default] * count


def _refuse(reason: str) -> Convert:
    """A mismatch counts only once a value has it: it may lie in a branch or an array that no message uses."""

    def convert(column: list[Any]) -> list[Any]:
        if column:
            raise Unfit(reason)
        return column

    return convert


def _describe(node: Node) -> str:
    if node.base == "union":
        return " or ".join(map(_describe, node.children))
    return describe_type(node.type) if node.logical else f"{node.base} {node.name}".strip()


def _best(writer: Node, branches: tuple[Node, ...]) -> Node | None:
    """The branch that a writer's type is read as: the closest match, and of equally close ones the first."""
    ranked = [(rank, index) for index, branch in enumerate(branches) if (rank := _rank(writer, branch)) is not None]
    return branches[min(ranked)[1]] if ranked else None


def _rank(writer: Node, target: Node) -> int | None:
    if writer.logical and target.logical:
        if writer.type.kind != target.type.kind:
            return None
        return 0 if writer.base == target.base else 2
    if writer.base == target.base:
        if writer.size != target.size:
            return None
        if writer.name == target.name:
            return 0
        return 1 if short(writer.name) in map(short, (target.name, *target.aliases)) else None
    if target.base in PROMOTIONS.get(writer.base, ()) and writer.type.kind != "decimal":
        return 2
    if writer.base == "string" and target.type.kind in _SPELLED:
        return 3
    return 3 if (writer.base, target.type.kind) == ("enum", "string") else None


def _collection(base: str, items: Convert) -> Convert:
    if items is same:
        return same

    def convert(column: list[Any]) -> list[Any]:
        flat = list(chain.from_iterable(column if base == "array" else map(dict.values, column)))
        converted = items(flat)
        if converted is flat:
            return column
        rest = iter(converted)
        if base == "array":
            return [list(islice(rest, len(value))) for value in column]
        return [dict(zip(value, rest, strict=False)) for value in column]

    return convert


def _enum(writer: Node, target: Node) -> Convert:
    known = target.symbols if target.base == "enum" else writer.symbols
    symbols = {
        index: symbol if symbol in known else target.default_symbol
        for index, symbol in enumerate(writer.symbols)
        if symbol in known or target.default_symbol is not None
    }

    def convert(column: list[Any]) -> list[Any]:
        try:
            return [symbols[index] for index in column]
        except KeyError as error:
            index = error.args[0]
        if 0 <= index < len(writer.symbols):
            raise Unfit(f"{writer.symbols[index]} is not one of {', '.join(known)}, and {target.name} has no default")
        raise Unfit(f"{writer.name} has no symbol number {index}")

    return convert


def _leaf(writer: Node, target: Node) -> Convert:
    fit = _mapped(reader(target.type))
    if writer.logical and target.logical:
        # The writer's unit or scale says what the number means, and the reader's must then hold it.
        first, second = writer.type, target.type
        if first.unit != second.unit and "ns" in (first.unit, second.unit):
            return _refuse("was written in another unit of time")
        alike = (first.unit, first.precision, first.scale) == (second.unit, second.precision, second.scale)
        meaning = _meaning(writer)
        return meaning if alike else lambda column: fit(meaning(column))
    if writer.base == target.base:
        return _meaning(target)
    if (writer.base, target.type.kind) == ("string", "bytes"):
        return _mapped(str.encode)
    if (writer.base, target.base) == ("bytes", "string"):
        return lambda column: fit(list(map(_utf8, column)))
    return fit


def _meaning(node: Node) -> Convert:
    """From the raw values of a leaf to their Python form."""
    type = node.type
    checked = _mapped(reader(type))
    match type.kind:
        case "int":
            return lambda column: checked([min(column), max(column)]) and column if column else column
        case "timestamp" | "local-timestamp":
            return _timestamps(type, checked)
        case "decimal":
            return _decimals(type)
        case "uuid" | "date" | "time":
            return checked
    return same


def _timestamps(type: Type, checked: Convert) -> Convert:
    start = EPOCH if type.kind == "timestamp" else EPOCH.replace(tzinfo=None)
    tick = TICKS[type.unit or "ms"]

    per_second = timedelta(seconds=1) // tick

    def convert(column: list[Any]) -> list[Any]:
        if start is EPOCH and column and min(column) >= 0 and max(column) < _EXACT_SECONDS * per_second:
            return msgspec.convert([ticks / per_second for ticks in column], list[datetime], strict=False)
        try:
            return [start + tick * ticks for ticks in column]
        except OverflowError:
            return checked(column)

    return convert


def _decimals(type: Type) -> Convert:
    precision = type.precision or DECIMALS.prec
    bound, unit = 10**precision, Decimal(1).scaleb(-(type.scale or 0))
    multiply, from_bytes = DECIMALS.multiply, int.from_bytes

    def convert(column: list[Any]) -> list[Any]:
        numbers = [from_bytes(raw, signed=True) for raw in column]
        if numbers and not -bound < min(numbers) <= max(numbers) < bound:
            raise Unfit(f"has more than the {precision} digits that its decimal type allows")
        return [multiply(number, unit) for number in numbers]

    return convert


def _mapped(convert: Callable[[Any], Any]) -> Convert:
    return lambda column: list(map(convert, column))


def _utf8(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise Unfit("was written as bytes that are not UTF-8 text") from None
