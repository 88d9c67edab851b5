"""Work on whole columns, so that the loop over records runs inside the interpreter's own `map` and `zip`."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from typing import Any, TypeVar

from foldline.errors import BadData
from foldline.topology.types import Row

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class Unreadable:
    """Stands in for the value of a record that could not be decoded."""

    reason: str


class Columns:
    """Records by field. A column is made when it is first asked for."""

    def __init__(self, size: int, names: Iterable[str], column: Callable[[str], list[Any]]) -> None:
        self.size = size
        self.names = tuple(names)
        self._make = column
        self._made: dict[str, list[Any]] = {}

    def __getitem__(self, name: str) -> list[Any]:
        if name not in self._made:
            self._made[name] = self._make(name)
        return self._made[name]

    def tuples(self, names: Sequence[str]) -> Iterable[tuple[Any, ...]]:
        return zip(*map(self.__getitem__, names), strict=True) if names else [()] * self.size


Value = Row | Unreadable | None
Group = list[Any] | Columns
"""The values of records that have one type. Only columns are sure to hold nothing but events."""


def as_rows(group: Group) -> list[Any]:
    return row_maker(group.names)(group.tuples(group.names)) if isinstance(group, Columns) else group


def as_tuples(group: Group, names: tuple[str, ...]) -> list[Any]:
    """Each event as a tuple of these fields. What is no event stays as it is."""
    if isinstance(group, Columns):
        return list(group.tuples(names))
    pick = picker(names)
    return [pick(value) if value.__class__ is dict else value for value in group]


def picker(names: Sequence[str]) -> Callable[[Row], tuple[Any, ...]]:
    if len(names) == 1:
        (name,) = names
        return lambda row: (row[name],)
    return itemgetter(*names) if names else lambda _: ()


@cache
def row_maker(names: tuple[str, ...]) -> Callable[[Iterable[Sequence[Any]]], list[dict[str, Any]]]:
    """Makes rows of their fields' values. A dict display takes a third of the time of `dict(zip())`."""
    items = ", ".join(f"{name!r}: v{place}" for place, name in enumerate(names))
    values = ", ".join(f"v{place}" for place in range(len(names)))
    return eval(f"lambda rows: [{{{items}}} for [{values}] in rows]", {})  # type: ignore[no-any-return]


def grouped(labels: Sequence[K], column: list[T]) -> dict[K, list[T]]:
    """Sorts a column's items by the label beside each, keeping their order."""
    if labels and labels[0] == labels[-1] and labels.count(labels[0]) == len(labels):
        return {labels[0]: column}
    groups: defaultdict[K, list[T]] = defaultdict(list)
    deque(map(list.append, map(groups.__getitem__, labels), column), 0)
    return groups


def merged(labels: Sequence[K], groups: dict[K, list[T]]) -> list[T]:
    """The inverse of `grouped`."""
    if len(groups) == 1:
        return next(iter(groups.values()))
    sources = {label: iter(group) for label, group in groups.items()}
    return list(map(next, map(sources.__getitem__, labels)))


def each(read: Callable[[T], R], column: Iterable[T]) -> list[R | Unreadable]:
    """Applies a function to every item. An item that it refuses costs only itself."""
    results: list[Any] = []
    pending = map(read, column)
    while True:
        try:
            # `extend` keeps what came before an exception, and `map` goes on after it.
            results.extend(pending)
            return results
        except BadData as error:
            results.append(Unreadable(str(error)))
