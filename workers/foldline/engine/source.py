"""Python source under construction, with the topology's line beside each of its own."""

import ast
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
        self.picks: list[str] = []
        """The fields that it reads of an event. It gets them as a tuple, which is made much sooner than a dict."""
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
        self.lines.append(("    " * self._depth + f"{name} = {self.picking(expression.source)}", expression.place))
        return name

    def picking(self, source: str) -> str:
        """From source that takes `event` for a dict to source that takes it for the tuple of `picks`."""
        edits: dict[int, tuple[int | None, str]] = {}
        picked = set()
        for node in ast.walk(ast.parse(source, mode="eval")):
            match node:
                case ast.Subscript(ast.Name("event") as event, ast.Constant(str(name))):
                    edits[node.col_offset] = node.end_col_offset, self._pick(name)
                    picked.add(event)
                case ast.Name("event") if node not in picked:
                    whole = dict_of((name, self._pick(name)) for name in self.message_type.fields)
                    edits[node.col_offset] = node.end_col_offset, whole
        code = bytearray(source.encode())
        for start, (stop, text) in sorted(edits.items(), reverse=True):
            code[start:stop] = text.encode()
        return code.decode()

    def _pick(self, name: str) -> str:
        if name not in self.picks:
            self.picks.append(name)
        return f"event[{self.picks.index(name)}]"

    def values(self, expressions: Mapping[str, Expr]) -> list[tuple[str, str]]:
        return [(name, self.value(expression)) for name, expression in expressions.items()]

    @contextmanager
    def only_if(self, condition: Expr | None) -> Iterator[None]:
        with self.block(f"if {self.value(condition)}") if condition else nullcontext():
            yield
