"""Python source under construction, with the topology's line beside each of its own."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext

from foldline.topology.plan import Expr, Place
from foldline.topology.types import Type


def dict_of(items: Iterable[tuple[str, str]], base: str = "") -> str:
    return "{" + ", ".join([*([f"**{base}"] if base else []), *(f"{name!r}: {value}" for name, value in items)]) + "}"


def tuple_of(items: Iterable[str]) -> str:
    return "(" + "".join(f"{item}, " for item in items) + ")"


class Function:
    """The lines of one generated function."""

    def __init__(self, message: str, message_type: Type) -> None:
        self.message = message
        self.message_type = message_type
        self.lines: list[tuple[str, Place | None]] = []
        self.reads: set[str] = set()
        self.place: Place | None = None
        self._depth = 0
        self._variables = 0

    @property
    def reads_meta(self) -> bool:
        return any(name.startswith("meta") for name in self.reads)

    def line(self, text: str) -> None:
        self.lines.append(("    " * self._depth + text, self.place))

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header + ":")
        self._depth += 1
        yield
        self._depth -= 1

    def variable(self, stem: str) -> str:
        self._variables += 1
        return f"{stem}{self._variables}"

    def value(self, expression: Expr) -> str:
        """Evaluates on a line of its own, so that a failure names the expression's place."""
        name = self.variable("v")
        self.reads |= expression.reads
        self.lines.append(("    " * self._depth + f"{name} = {expression.source}", expression.place))
        return name

    def values(self, expressions: Mapping[str, Expr]) -> list[tuple[str, str]]:
        return [(name, self.value(expression)) for name, expression in expressions.items()]

    @contextmanager
    def only_if(self, condition: Expr | None) -> Iterator[None]:
        with self.block(f"if {self.value(condition)}") if condition else nullcontext():
            yield
