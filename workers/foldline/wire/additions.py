"""What the top-level `events:` adds to a decoded event: derived fields, and its own time and id."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from decimal import localcontext
from typing import Any

from foldline.errors import BadData, Outage
from foldline.topology.plan import EventType, Expr, Topology
from foldline.topology.types import DECIMALS, Row
from foldline.topology.values import from_millis, to_millis
from foldline.wire.columns import Unreadable
from foldline.wire.meta import event_id, header_map, stream_name
from foldline.wire.records import AT, ID, TIME, TYPE, Events, Meta

_META: dict[str, Callable[[Meta], Any]] = {
    "meta_id": event_id,
    "meta_time": lambda meta: from_millis(meta[TIME]),
    "meta_type": lambda meta: meta[TYPE],
    "meta_stream": stream_name,
    "meta_headers": header_map,
}


class Additions:
    def __init__(self, topology: Topology, types: Iterable[str]) -> None:
        events = {name: topology.events[name] for name in types if name in topology.events}
        self._types = {
            name: _Addition(event, topology) for name, event in events.items() if event.fields or event.time or event.id
        }

    def apply(self, events: Events, now: int | None) -> Events:
        """Changes the events in place. `now` is None where the metas already have their final time and id."""
        if not self._types:
            return events
        values, metas = events.values, events.metas
        with localcontext(DECIMALS):
            for index, (event, meta) in enumerate(zip(values, metas, strict=True)):
                addition = self._types.get(meta[TYPE])  # type: ignore[arg-type]
                if addition is not None and isinstance(event, dict):
                    try:
                        addition.derive(event, meta)
                        if now is not None and addition.overrides:
                            metas[index] = addition.override(event, meta, now)
                    except BadData as error:
                        values[index] = Unreadable(str(error))
        return events


class _Addition:
    def __init__(self, event: EventType, topology: Topology) -> None:
        self._fields = [(name, _compile(name, expr, topology)) for name, expr in event.fields.items()]
        self._time = event.time and _compile("time", event.time, topology)
        self._id = event.id and _compile("id", event.id, topology)
        self.overrides = bool(event.time or event.id)
        self._reads_overrides = any(expr.reads & {"meta_time", "meta_id"} for expr in event.fields.values())

    def derive(self, event: Row, meta: Meta) -> None:
        for name, evaluate in self._fields:
            event[name] = evaluate(event, meta)

    def override(self, event: Row, meta: Meta, now: int) -> Meta:
        """An expression that gives null leaves the source's time or id."""
        items: list[Any] = list(meta)
        if self._time and (time := self._time(event, meta)) is not None:
            items[TIME] = to_millis(time)
            items[AT] = min(items[TIME], now)
        if self._id and (id := self._id(event, meta)) is not None:
            items[ID] = str(id)
        final: Any = tuple(items)
        if self._reads_overrides:
            # A stream carries only the final meta, and its readers must derive the same fields.
            self.derive(event, final)
        return final  # type: ignore[no-any-return]


def _compile(name: str, expr: Expr, topology: Topology) -> Callable[[Row, Meta], Any]:
    variables = sorted(expr.reads & _META.keys())
    function = eval(f"lambda {', '.join(['event', *variables])}: ({expr.source})", dict(topology.namespace))
    getters = [_META[variable] for variable in variables]

    def evaluate(event: Row, meta: Meta) -> Any:
        try:
            return function(event, *[get(meta) for get in getters]) if getters else function(event)
        except Outage:
            raise
        except Exception as error:
            cause = error if isinstance(error, BadData) else f"{type(error).__name__}: {error}"
            raise BadData(f"{name} ({expr.place}): {cause}") from None

    return evaluate
