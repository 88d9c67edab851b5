"""Reads one message of a source that finds the type, time or id inside the value, or that has an Avro envelope."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from foldline.errors import BadData
from foldline.topology.plan import Schema, Source
from foldline.topology.types import Row
from foldline.wire.columns import Unreadable
from foldline.wire.envelopes import Path, located, within
from foldline.wire.formats import ABSENT, Format, field_at
from foldline.wire.locators import name_of, time_of
from foldline.wire.naming import Naming


@dataclass(slots=True)
class Found:
    """What could be learned of a message, even if it is unreadable."""

    type: str | None = None
    value: Row | Unreadable | None = None
    time: int | None = None
    id: str | None = None


class Searcher:
    def __init__(self, source: Source, naming: Naming) -> None:
        self._source = source
        self._naming = naming
        self._paths = located(source)
        self._type_path = self._paths.pop("type", None)
        self._own: dict[tuple[Schema, Path], dict[str, Path]] = {}

    def search(self, format: Format, message: bytes, hint: bytes | None) -> Found:
        found = Found(self._naming.hinted(hint))
        try:
            document = format.parse(message)
            found.type = self._type(format, document, hint)
            if found.type in self._naming.wanted:
                self._read(format, document, self._naming.schemas[found.type], found)
        except BadData as error:
            found.value = Unreadable(str(error))
            self._salvage(format, message, found)
        return found

    def _type(self, format: Format, document: Any, hint: bytes | None) -> str | None:
        naming = self._naming
        if self._type_path is not None:
            name = self._look("type", self._type_path, format, document)
            if name is None:
                raise BadData(f"the type in field {'.'.join(self._type_path)} is null")
            return self._source.events.get(name)
        if not naming.by_writer:
            return naming.type(None, hint)
        return naming.written_as(format.name_of(format.event(document)[1])) or naming.type(format.name, hint)

    def _read(self, format: Format, document: Any, schema: Schema, found: Found) -> None:
        data, part = format.event(document)
        own = self._own_fields(schema, data)
        # These come first, because making the event uses up the document.
        for what, path in self._paths.items():
            if what not in own:
                setattr(found, what, self._look(what, path, format, document))
        found.value = row = format.row(part, schema)
        for what, path in own.items():
            value, type = field_at(row, schema.type, path) or (None, schema.type)
            if what == "time" and type.unit == "ns" and value is not None:
                value //= 1_000_000
            setattr(found, what, self._meaning(what, self._paths[what], value))

    def _own_fields(self, schema: Schema, data: Path) -> dict[str, Path]:
        """Which of time and id are fields of the event. Taking those from it brings their unit, default and aliases."""
        own = self._own.get((schema, data))
        if own is None:
            inner = {what: within(path, data) for what, path in self._paths.items()}
            own = self._own[schema, data] = {
                what: path for what, path in inner.items() if field_at({}, schema.type, path)
            }
        return own

    def _salvage(self, format: Format, message: bytes, found: Found) -> None:
        """Gives a dead letter its time and id where they can be had."""
        try:
            document = format.parse(message)
        except BadData:
            return
        for what, path in self._paths.items():
            try:
                setattr(found, what, self._look(what, path, format, document))
            except BadData:
                continue

    def _look(self, what: str, path: Path, format: Format, document: Any) -> Any:
        part = format.find(document, path)
        if part is ABSENT:
            raise BadData(f"the {what} in field {'.'.join(path)}: the message does not have it")
        return None if part is None else self._meaning(what, path, format.scalar(part))

    def _meaning(self, what: str, path: Path, value: Any) -> Any:
        try:
            if value is None:
                return None
            return time_of(value, self._source.timezone) if what == "time" else name_of(value)
        except BadData as error:
            raise BadData(f"the {what} in field {'.'.join(path)}: {error}") from None
