"""Work on whole columns, so that the loop over records runs inside the interpreter's own `map` and `zip`."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

from foldline.errors import BadData
from foldline.wire.records import Unreadable

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
R = TypeVar("R")


class Columns(NamedTuple):
    """Records by field."""

    size: int
    column: Callable[[str], list[Any]]


@cache
def row_maker(names: tuple[str, ...]) -> Callable[[Iterable[Sequence[Any]]], list[dict[str, Any]]]:
    """Makes rows of their fields' values. A dict display takes a third of the time of `dict(zip())`."""
    items = ", ".join(f"{name!r}: v{place}" for place, name in enumerate(names))
    values = ", ".join(f"v{place}" for place in range(len(names)))
    return eval(f"lambda rows: [{{{items}}} for [{values}] in rows]", {})  # type: ignore[no-any-return]


def grouped(labels: list[K], column: list[T]) -> dict[K, list[T]]:
    """Sorts a column's items by the label beside each, keeping their order."""
    if labels and labels[0] == labels[-1] and labels.count(labels[0]) == len(labels):
        return {labels[0]: column}
    groups: defaultdict[K, list[T]] = defaultdict(list)
    deque(map(list.append, map(groups.__getitem__, labels), column), 0)
    return groups


def merged(labels: list[K], groups: dict[K, list[T]]) -> list[T]:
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
