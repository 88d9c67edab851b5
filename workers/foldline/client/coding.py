"""Messages to bytes and back, in the form that the topology's sources read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any
from uuid import UUID

from foldline.client.messages import Message, StoredMessage
from foldline.errors import BadData, FoldlineError
from foldline.runtime.access import Access
from foldline.storage.store import Entry, NewMessage
from foldline.storage.store.messages import check_name, is_uuid, record_headers
from foldline.topology.findings import suggestion
from foldline.topology.plan import EventType, Place, Source, Topology
from foldline.topology.types import Row
from foldline.topology.values import from_millis, reader, show
from foldline.wire.codecs import Codecs
from foldline.wire.columns import Unreadable
from foldline.wire.eventfile import EventLine, parse_line, source_writers, to_record
from foldline.wire.locators import time_of
from foldline.wire.reading import SourceReader
from foldline.wire.records import Outgoing, Reading, Records
from foldline.wire.writing import SourceWriter

_OWN_HEADERS = ("id", "time", "type")


class TopicCoding:
    def __init__(self, topology: Topology, codecs: Codecs) -> None:
        self._topology = topology
        self._writers = source_writers(codecs)

    def encode(self, message: Message) -> tuple[Source, Outgoing]:
        entry = {key: getattr(message, key) for key in ("type", "data", "time", "stream", "source")}
        entry |= {"id": str(message.id), "headers": _headers(message)}
        try:
            line = parse_line(entry, "", 0, self._topology)
        except FoldlineError as error:
            raise BadData(str(error).removeprefix(":0: ")) from None
        assert isinstance(line, EventLine) and line.type is not None
        if line.source.store is not None:
            raise BadData(f"{line.type} comes from the store {line.source.store}, so append it to a stream there")
        line.data = _fields(self._topology, line.source, line.type, line.data)
        return line.source, to_record(line, self._writers)


class StoreCoding:
    """A type that a source of the store carries is in that source's format. Any other event is plain JSON."""

    def __init__(self, topology: Topology, access: Access, store: str) -> None:
        self._topology = topology
        self._access = access
        sources = [source for source in topology.sources.values() if source.store == store]
        self._sources = [*sources, _plain_source(topology, store)]
        self._by_name: dict[str, tuple[Source, str]] = {}
        for source in reversed(self._sources):
            self._by_name |= {type: (source, type) for type in source.carries}
            self._by_name |= {name: (source, type) for name, type in source.events.items()}

    @cached_property
    def _codecs(self) -> Codecs:
        """Without what the topology's `events:` adds, since a message reads back as it was written."""
        codecs = copy(self._access.codecs)
        bare = {
            name: EventType(each.schema, None, None, {}, each.schema.type)
            for name, each in self._topology.events.items()
        }
        codecs.topology = replace(self._topology, events=bare)
        return codecs

    @cached_property
    def _writers(self) -> dict[Source, SourceWriter]:
        return {source: SourceWriter(self._codecs, source) for source in self._sources}

    @cached_property
    def _readers(self) -> dict[Source, SourceReader]:
        return {source: SourceReader(self._codecs, source, source.carries) for source in self._sources}

    def encode(self, stream: str, message: Message) -> NewMessage:
        check_name("its type", message.type)
        if message.stream not in (None, stream):
            raise BadData(f"it names the stream {show(message.stream)}, and is appended to {show(stream)}")
        id, headers = _uuid(message.id), _headers(message)
        source, type = self._by_name.get(message.type, (self._sources[-1], None))
        time = _time(message, source)
        if isinstance(message.data, bytes | bytearray | memoryview):
            new = NewMessage(id, message.type, bytes(message.data), headers, time)
            if type is not None:
                self._check_bytes(source, new)
            return new
        if type is None:
            raise BadData(
                f"no event has the name {show(message.type)}, so its data must be bytes."
                f" {suggestion(message.type, self._by_name)}"
            )
        data = _fields(self._topology, source, type, message.data)
        record = self._writers[source].write(message.type, data, time=time, id=id, headers=headers)
        written = dict(record.headers)
        # The id, time and type have columns. Only a source that looks for them under other headers needs those.
        headers |= {name: value for name, value in written.items() if name not in (*headers, *_OWN_HEADERS)}
        if source.time is not None and "time" in written:
            headers["time"] = written["time"]
        return NewMessage(id, (written["type"] or b"").decode(), record.value or b"", headers, time)

    def decode(self, entries: Sequence[Entry], raw: bool) -> list[StoredMessage | BadData]:
        """An error takes the place of a message that no longer fits its schema, so that those before it are read."""
        results: list[StoredMessage | BadData] = []
        for entry, data in zip(entries, [None] * len(entries) if raw else self._read(entries), strict=True):
            if isinstance(data, Unreadable):
                results.append(
                    BadData(f"version {entry.version} of stream {entry.stream!r} cannot be read: {data.reason}")
                )
                continue
            type, value = (entry.type, entry.value) if data is None else (self._by_name[entry.type][1], data)
            place = entry.stream, entry.version, entry.position
            results.append(StoredMessage(type, value, entry.id, from_millis(entry.time), entry.headers, *place))
        return results

    def _read(self, entries: Sequence[Entry]) -> list[Row | Unreadable | None]:
        places: dict[Source, list[int]] = {}
        for place, entry in enumerate(entries):
            if entry.type in self._by_name:
                places.setdefault(self._by_name[entry.type][0], []).append(place)
        values: list[Row | Unreadable | None] = [None] * len(entries)
        for source, own in places.items():
            events = self._readers[source].read(
                Reading.of(_records([entries[place] for place in own]), now=0, position=1)
            )
            for place, value in zip(own, events.values, strict=True):
                values[place] = value
        return values

    def _check_bytes(self, source: Source, new: NewMessage) -> None:
        (value,) = self._read([Entry(new.id, new.type, new.value, new.headers, new.time or 0, "", 1, 1)])
        if not isinstance(value, dict):
            cause = value.reason if value else "they are of another type"
            raise BadData(f"{new.type} has a schema, which these bytes do not fit as {source.format}: {cause}")


def _plain_source(topology: Topology, store: str) -> Source:
    events = topology.events
    names = {name: name for name in events} | {event.schema.full_name: name for name, event in events.items()}
    return Source(
        name=store,
        topic=None,
        store=store,
        events=names,
        format="json",
        type=None,
        id=None,
        time=None,
        data=(),
        tombstone=None,
        start="earliest",
        timezone=None,
        keyed_by=(),
        partitioner="murmur2",
        carries=frozenset(events),
        place=Place("", 0),
    )


def _records(entries: Sequence[Entry]) -> Records:
    return Records(
        topic="",
        partition=0,
        offsets=[entry.position for entry in entries],
        keys=[entry.stream.encode() for entry in entries],
        values=[entry.value for entry in entries],
        headers=[record_headers(entry.id, entry.type, entry.headers) for entry in entries],
        timestamps=[entry.time for entry in entries],
    )


def _fields(topology: Topology, source: Source, type: str, data: Any) -> Any:
    """A field that the schema lacks is refused here, because writing would drop it without a word."""
    try:
        return reader(topology.events[type].schema.type, zone=source.timezone, strict=True)(data)
    except BadData as error:
        raise BadData(f"the data does not fit {type}: {error}") from None


def _time(message: Message, source: Source) -> int | None:
    try:
        return None if message.time is None else time_of(message.time, source.timezone)
    except BadData as error:
        raise BadData(f"its time: {error}") from None


def _uuid(id: str | UUID) -> str:
    text = str(id)
    if not is_uuid(text):
        with suppress(ValueError):  # The store says what is wrong with it.
            return str(UUID(text))
    return text


def _headers(message: Message) -> dict[str, str | bytes | None]:
    if not isinstance(message.headers, Mapping | None):
        raise BadData(f"its headers must be a dict, not {type(message.headers).__name__}")
    headers = dict(message.headers or {})
    for name in _OWN_HEADERS:
        if name in headers:
            raise BadData(f"the header {name!r} is taken by the message's own {name}")
    return headers
