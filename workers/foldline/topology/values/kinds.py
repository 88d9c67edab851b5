"""Families of types, the limits on values, and the words for both in messages."""

from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal

from foldline.errors import BadData
from foldline.topology.types import Type

MAX_NESTING = 64
"""Records, arrays and maps inside one another."""
MAX_ITEMS = 1_000_000
"""Entries of one array or map."""

INTEGERS = frozenset({"int", "long"})
FLOATS = frozenset({"float", "double"})
NUMBERS = INTEGERS | FLOATS | {"decimal"}
TEXTS = frozenset({"string", "enum", "uuid"})
CONTAINERS = frozenset({"array", "map", "record"})

PROMOTIONS = {
    "int": ("long", "float", "double"),
    "long": ("float", "double"),
    "float": ("double",),
    "string": ("bytes",),
    "bytes": ("string",),
}
"""What else Avro lets each type be read as."""
RANGES = {"int": (-(2**31), 2**31 - 1), "long": (-(2**63), 2**63 - 1)}

_SHOWN = 60


@dataclass(frozen=True, eq=False)
class OpenEnum(Type):
    """An enum with a default, which stands in for symbols that it does not know."""

    fallback: str = ""


@dataclass(frozen=True, eq=False)
class LocalNanos(Type):
    """A long that counts nanoseconds on a wall clock, so that its text form has no zone."""


class Unfit(BadData):
    """A value that does not fit its type. Each container that the error leaves adds its step to the path."""

    def __init__(self, cause: str, *path: str | int) -> None:
        super().__init__(cause)
        self.cause = cause
        self.path = path

    def within(self, step: str | int) -> "Unfit":
        return Unfit(self.cause, step, *self.path)

    def __str__(self) -> str:
        steps = [f".{s}" if isinstance(s, str) and _is_name(s) else f"[{show(s)}]" for s in self.path]
        if len(steps) > 12:
            steps[6:-5] = ["…"]
        return f"{''.join(steps).removeprefix('.')}: {self.cause}" if steps else self.cause


def _is_name(step: str) -> bool:
    return step.isidentifier() and len(step) <= _SHOWN


def show(value: object) -> str:
    """A value for a message: short, on one line, and with nothing in it that a terminal would act on."""
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case str() | bytes():
            return repr(value[:_SHOWN]) + ("…" if len(value) > _SHOWN else "")
        case int() if value.bit_length() > 256:
            return "a huge number"
        case int() | float() | Decimal():
            text = str(value)
            return text[:_SHOWN] + ("…" if len(text) > _SHOWN else "")
        case date() | time():
            return value.isoformat()
        case list() | tuple():
            return "an array"
        case dict():
            return "an object"
    return f"a Python {value.__class__.__name__}"


def items_of(type: Type) -> Type:
    """What an array or a map holds."""
    assert type.items is not None
    return type.items


def describe_type(type: Type) -> str:
    """A type in the words of its schema, such as `array of OrderLine` or `decimal(12,2) or null`."""
    name = type.name.rpartition(".")[2]
    text: str = type.kind
    match type.kind:
        case "decimal" if type.precision is not None:
            text = f"decimal({type.precision},{type.scale})"
        case "time" | "timestamp" | "local-timestamp" if type.unit:
            text = f"{type.kind}-{'millis' if type.unit == 'ms' else 'micros'}"
        case "long" if type.unit:
            text = "local-timestamp-nanos" if isinstance(type, LocalNanos) else "timestamp-nanos"
        case "fixed":
            text = f"fixed({type.size})"
        case "enum":
            text = f"enum {name}"
        case "record":
            text = name or "record"
        case "array" | "map":
            inner = describe_type(items_of(type))
            text = f"{type.kind} of ({inner})" if " or " in inner else f"{type.kind} of {inner}"
        case "union":
            text = " or ".join(map(describe_type, type.branches))
    return f"{text} or null" if type.nullable and type.kind not in ("null", "any") else text


def kinds_within(type: Type) -> set[str]:
    """The kinds of the type and of everything inside it."""
    seen, pending = set(), [type]
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            pending += [*each.branches, *(field.type for field in each.fields.values()), *filter(None, [each.items])]
    return {each.kind for each in seen}
