"""A source's records as events."""

from __future__ import annotations

from collections.abc import Callable, Set
from itertools import repeat
from typing import Any

from foldline.errors import BadData
from foldline.topology.plan import Locator, Source
from foldline.wire.additions import Additions
from foldline.wire.codecs import Codecs
from foldline.wire.columns import Group, Unreadable, Value, grouped, merged
from foldline.wire.envelopes import located
from foldline.wire.formats import Formats, Frame
from foldline.wire.locators import LATEST, header_name, time_of
from foldline.wire.meta import text
from foldline.wire.naming import Naming
from foldline.wire.records import Events, Headers, Look, Reading, looking_at
from foldline.wire.searching import Found, Searcher
from foldline.wire.tombstones import Tombstones

_Label = tuple[Frame, bytes | None]
"""What records must share to be read together: the frame, and the header that names the type."""

_NO_HEADERS: dict[str, bytes | None] = {}


def _over(column: list[Any] | None, under: list[Any] | None) -> list[Any]:
    """The first column, with the second's items where it has none."""
    if column is None or under is None:
        return column or under or []
    return [below if item is None else item for item, below in zip(column, under, strict=True)]


class SourceReader:
    def __init__(self, codecs: Codecs, source: Source, wanted: Set[str]) -> None:
        self._source = source
        self._formats = Formats(codecs, source)
        self._naming = naming = Naming(codecs.topology, source, wanted)
        self._additions = Additions(codecs.topology, naming.wanted)
        self._type_header = header_name(source.type, "type")
        self._needs_headers = any(locator and locator.header for locator in (source.id, source.time))
        searches = located(source) or (source.data and source.format == "avro")
        self._searcher = Searcher(source, naming) if searches else None
        self._tombstones = None
        if source.tombstone is not None and source.tombstone in wanted:
            self._tombstones = Tombstones(self._formats, source, naming.schemas[source.tombstone])

    def read(self, reading: Reading) -> Events:
        """One entry for each record. Raises nothing but `Outage`."""
        if not reading.values:
            return Events.of([], [])
        source, messages, now = self._source, reading.values, reading.now
        maps = None
        if self._needs_headers or any(reading.headers):
            maps = [dict(headers) if headers else _NO_HEADERS for headers in reading.headers]
        frames = self._formats.frames(messages, reading.headers)
        types, values, found = self._decode(messages, frames, maps)
        times: list[Any] | None = None
        ids: list[Any] | None = None

        def metas() -> list[Any]:
            stamps = reading.timestamps()
            latest = max(stamps)
            if min(stamps) < 0 or latest > LATEST:
                # Kafka gives -1 for a record without a timestamp.
                stamps = [now if time == -1 or abs(time) > LATEST else time for time in stamps]
            own = _over(times, stamps)
            ats = own if own is stamps and latest <= now else [time if time < now else now for time in own]
            origin, keys = (repeat(source.name), reading.partitions(), reading.offsets()), reading.keys
            columns = types, own, ats, reading.positions(), keys, *origin, keys, reading.headers, ids or repeat(None)
            return list(zip(*columns, strict=False))

        events = Events(values, types, metas)
        if source.tombstone is not None and None in frames:
            for index, frame in enumerate(frames):
                if frame is None:
                    events.values[index] = self._tombstone(reading.keys[index], reading.headers[index])
                    types[index] = source.tombstone
        if maps is not None:
            times = self._from_header("time", source.time, self._header_time, maps, messages, events)
            ids = self._from_header("id", source.id, text, maps, messages, events)
        if found is not None:
            times, ids = _over([one.time for one in found], times), _over([one.id for one in found], ids)
        return self._additions.apply(events, now)

    def _decode(
        self, messages: list[bytes | None], frames: list[Frame], maps: list[dict[str, bytes | None]] | None
    ) -> tuple[list[str | None], list[Value] | Look, list[Found] | None]:
        hints = None if maps is None else [headers.get(self._type_header) for headers in maps]  # type: ignore[arg-type]
        hinted = hints is not None and hints.count(None) < len(hints)
        labels: list[Any] = list(zip(frames, hints or (), strict=True)) if hinted else frames
        groups: dict[Any, list[Any]] = grouped(labels, messages)
        keys: dict[Any, _Label] = {label: label if hinted else (label, None) for label in groups}
        self._formats.expect([frame for frame, _ in keys.values()])

        if (searcher := self._searcher) is not None:
            found = merged(labels, {label: self._search_all(searcher, *keys[label], groups[label]) for label in groups})
            return [one.type for one in found], [one.value for one in found], found
        read = {label: self._read_all(*keys[label], group) for label, group in groups.items()}
        type_of = {label: type for label, (type, _) in read.items()}
        types = [*type_of.values()] * len(labels) if len(type_of) == 1 else list(map(type_of.__getitem__, labels))
        return types, looking_at(labels, read), None

    def _tombstone(self, key: bytes | None, headers: Headers | None) -> Value:
        return None if self._tombstones is None else self._tombstones.read(key, headers)

    def _read_all(self, frame: Frame, hint: bytes | None, messages: list[bytes]) -> tuple[str | None, Group]:
        """Reads messages whose type their frame and header decide."""
        if frame is None:
            return None, [None] * len(messages)
        naming = self._naming
        type = naming.hinted(hint)
        try:
            type = naming.type(self._formats.get(frame, None).name if naming.by_writer else None, hint)
            if type in naming.wanted:
                schema = naming.schemas[type]
                return type, self._formats.get(frame, schema).rows(messages, schema)
        except BadData as error:
            if naming.concerns(hint):
                return type, [Unreadable(str(error))] * len(messages)
        return type, [None] * len(messages)

    def _search_all(self, searcher: Searcher, frame: Frame, hint: bytes | None, messages: list[bytes]) -> list[Found]:
        if frame is None:
            return [Found()] * len(messages)
        naming = self._naming
        type = naming.hinted(hint)
        try:
            if naming.by_writer or naming.concerns(hint):
                format = self._formats.get(frame, naming.schemas.get(type or naming.only or ""))
                return [searcher.search(format, message, hint) for message in messages]
        except BadData as error:
            if naming.concerns(hint):
                return [Found(type, Unreadable(str(error)))] * len(messages)
        return [Found(type)] * len(messages)

    def _header_time(self, raw: bytes) -> int:
        if len(raw) < 15 and raw.isdigit():  # Too few digits to be out of range.
            return int(raw)
        return time_of(raw, self._source.timezone)

    def _from_header(
        self,
        what: str,
        locator: Locator | None,
        read: Callable[[bytes], Any],
        maps: list[dict[str, bytes | None]],
        messages: list[bytes | None],
        events: Events,
    ) -> list[Any] | None:
        """The times or ids. A header that is bad, or that the source names and the record lacks, spoils its event."""
        required = locator is not None and locator.header is not None
        name = header_name(locator, what) or what
        raws = [headers.get(name) for headers in maps]
        if locator is not None and not required:
            # A tombstone has no value to look in, so it goes by the default header.
            raws = [raw if message is None else None for raw, message in zip(raws, messages, strict=True)]
        if not required and raws.count(None) == len(raws):
            return None
        column: list[Any] = [None] * len(raws)
        for index, raw in enumerate(raws):
            try:
                if raw is not None:
                    column[index] = read(raw)
                elif required and name not in maps[index] and messages[index] is not None:
                    raise BadData("the record does not have it")
            except BadData as error:
                if isinstance(events.values[index], dict):
                    events.values[index] = Unreadable(f"the {what} in header {name}: {error}")
        return column
