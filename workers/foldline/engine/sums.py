"""What a batch adds to a repository that only ever gets `add`, totalled before any row is loaded.

That saves folding the batch once to find its rows and again to change them. Totals stand for their events only where no
order of those could have failed. Wherever that is in doubt, the batch is folded event by event on the loaded rows.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from foldline.engine.changes import Key
from foldline.topology.plan import Repository
from foldline.topology.types import DECIMALS, Field, Row, Type
from foldline.topology.values import blank, zero
from foldline.topology.values.kinds import RANGES


def bounds(type: Type) -> tuple[Any, Any] | None:
    if type.kind == "decimal" and type.precision:
        most = Decimal(10**type.precision - 1).scaleb(-(type.scale or 0), DECIMALS)
        return most.copy_negate(), most
    return RANGES.get(type.kind)


def is_summable(field: Field) -> bool:
    """Floats are not, since their sum depends on the order."""
    return bounds(field.type) is not None and not field.type.nullable


def first_row(repository: Repository) -> Row:
    """What `add` starts from where there is no row."""
    fields = repository.record.type.fields
    row = {name: blank(field) for name, field in fields.items()}
    return row | {
        name: zero(field.type) for name, field in fields.items() if row[name] is None and not field.type.nullable
    }


@dataclass
class Summed:
    """The fields that a projector adds to."""

    repository: Repository
    fields: list[str] = field(default_factory=list)

    def place(self, name: str) -> int:
        """Where a row's totals have the field's rises. Its falls come next."""
        if name not in self.fields:
            self.fields.append(name)
        return 2 * self.fields.index(name)

    def no_totals(self) -> dict[Any, list[Any]]:
        """By the row's key, or by its value if it has one field, which is found sooner than a tuple."""
        return defaultdict(([0, 0] * len(self.fields)).copy)

    def keys(self, totals: Mapping[Any, list[Any]]) -> Iterable[Key]:
        return totals if len(self.repository.key) > 1 else zip(totals)

    def rows(self, totals: Mapping[Any, list[Any]], loaded: Mapping[Key, Row | None]) -> dict[Key, Row] | None:
        """The rows with their totals added. None if a field's rises alone, or its falls alone, would not fit."""
        first, key_fields = first_row(self.repository), self.repository.key
        rows = {
            key: row.copy() if (row := loaded[key]) else first | dict(zip(key_fields, key, strict=True))
            for key in self.keys(totals)
        }
        for name in self.fields:
            rises, falls = self.place(name), self.place(name) + 1
            low, high = bounds(self.repository.record.type.fields[name].type) or (0, 0)
            for row, total in zip(rows.values(), totals.values(), strict=True):
                try:
                    value = row[name]
                    if value + total[rises] > high or value + total[falls] < low:
                        return None
                except (TypeError, ArithmeticError):  # A column that was edited by hand may hold NULL or NaN.
                    return None
                row[name] = value + total[rises] + total[falls]
        return rows
