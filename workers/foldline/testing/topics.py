"""Stands in for Kafka: sources as `publish` fills them, and streams as the router does, all in arrival order."""

from __future__ import annotations

from collections.abc import Sequence, Set
from contextlib import suppress
from itertools import count
from operator import itemgetter
from typing import Any, Final, NamedTuple

from foldline.engine.routing import KeyedBy, Routing
from foldline.errors import BadData, Stopped
from foldline.topology.plan import Source, Stream, Topology
from foldline.topology.types import Type
from foldline.topology.values import reader
from foldline.wire.codecs import Codecs
from foldline.wire.columns import Unreadable, grouped, merged
from foldline.wire.eventfile import EventLine, source_writers, to_record
from foldline.wire.keys import key_encoder, partitioner
from foldline.wire.reading import SourceReader
from foldline.wire.records import POSITION, SOURCE, TYPE, Events, Outgoing, Reading, Records

PARTITIONS: Final = 12
"""Of a topic that `publish` creates."""


class DeadLetter(NamedTuple):
    stage: str
    type: str | None
    line: int
    held: bool
    reason: str


def line_of(meta: Sequence[Any]) -> int:
    """An event's line rides at the end of its meta, so that a partial keeps it exactly as long as it is needed."""
    line: int = meta[-1]
    return line


def only(events: Events, sources: Set[str] | None, types: Set[str]) -> Events:
    """The events of these sources and types, and those whose type could not be read."""
    kept = [
        index
        for index, meta in enumerate(events.metas)
        if (meta[TYPE] in types or meta[TYPE] is None) and (sources is None or meta[SOURCE] in sources)
    ]
    return _pick(events, kept)


def _pick(events: Events, indexes: list[int]) -> Events:
    if len(indexes) == len(events):
        return events
    return Events.of(list(map(events.values.__getitem__, indexes)), list(map(events.metas.__getitem__, indexes)))


class SourceTopics:
    def __init__(self, codecs: Codecs, wanted: Set[str]) -> None:
        self._topology = topology = codecs.topology
        self._writers = source_writers(codecs)
        self._readers = {name: SourceReader(codecs, source, wanted) for name, source in topology.sources.items()}
        self._partitioners = {name: partitioner(source.partitioner) for name, source in topology.sources.items()}
        self._ends: dict[tuple[str, int], int] = {}
        in_place = [projector.reads for projector in topology.projectors.values()]
        self._claims = {
            source.name: KeyedBy(topology, source)
            for source in in_place
            if isinstance(source, Source) and source.keyed_by
        }

    def publish(self, lines: list[EventLine], now: int) -> Events:
        """The lines as events, having been encoded and decoded."""
        records: list[Outgoing] = []
        unfit: dict[int, str] = {}
        for line in lines:
            try:
                records.append(to_record(line, self._writers))
            except BadData as error:
                unfit[len(records)] = str(error)
                records.append(Outgoing("", self._key_of_unfit(line), b"", ()))

        slots = list(map(self._slot, lines, records))
        lines_by_slot, records_by_slot, read = grouped(slots, lines), grouped(slots, records), {}
        for source, own in grouped([name for name, _ in lines_by_slot], list(lines_by_slot)).items():
            reading = Reading([self._append(slot, records_by_slot[slot], now) for slot in own], now)
            for slot, events in zip(own, reading.split(self._readers[source].read(reading)), strict=True):
                self._check_keys(slot, events, lines_by_slot[slot])
                read[slot] = events
        values = merged(slots, {slot: events.values for slot, events in read.items()})
        found = merged(slots, {slot: events.metas for slot, events in read.items()})
        metas: list[Any] = [(*meta, line.line) for meta, line in zip(found, lines, strict=True)]
        for index, reason in unfit.items():
            values[index] = Unreadable(reason)
            metas[index] = (lines[index].type, *metas[index][1:])
        return Events.of(values, metas)

    def _slot(self, line: EventLine, record: Outgoing) -> tuple[str, int]:
        name = line.source.name
        return name, 0 if record.key is None or line.source.store else self._partitioners[name](record.key, PARTITIONS)

    def _append(self, slot: tuple[str, int], records: list[Outgoing], now: int) -> tuple[Records, int]:
        """The records as their partition holds them, and the position of the first."""
        start = self._ends.get(slot, 0)
        end = self._ends[slot] = start + len(records)
        keys, values = [record.key for record in records], [record.value for record in records]
        headers = [record.headers or None for record in records]
        return Records(
            records[0].topic, slot[1], range(start, end), keys, values, headers, [now] * len(keys)
        ), start + 1

    def _check_keys(self, slot: tuple[str, int], events: Events, lines: list[EventLine]) -> None:
        """Only a raw line can have a key other than the one that `keyed_by` claims."""
        source, partition = slot
        doubtful = source in self._claims and any(line.type is None for line in lines)
        if doubtful and (stray := self._claims[source].first_stray(events, partition, PARTITIONS)):
            cause = f"its `stream` is not the key that `keyed_by` claims for {source}"
            raise Stopped("keyed_by", f"line {lines[stray[0]].line}: {cause}")

    def _key_of_unfit(self, line: EventLine) -> bytes | None:
        """The key that its producer would have given it."""
        keyed_by = line.source.keyed_by
        if keyed_by and line.type is not None:
            fields = self._topology.events[line.type].schema.type.fields
            with suppress(BadData, KeyError):
                key = Type("record", fields={name: fields[name] for name in keyed_by})
                return key_encoder(keyed_by, key)(reader(key, zone=line.source.timezone)(line.data))
        return None if line.stream is None else line.stream.encode(errors="backslashreplace")


class StreamTopic:
    def __init__(self, topology: Topology, stream: Stream) -> None:
        self._stream = stream
        self._routing = Routing(topology, stream)
        self._positions = [count(1) for _ in range(stream.partitions)]
        self._held: dict[str, set[bytes | None]] = {source.name: set() for source in stream.sources}
        """A router's letter holds its origin stream within its own source."""
        self.awaited: set[bytes | None] = set()
        """The keys of the router's dead letters, whose timeouts wait."""
        self.letters: list[DeadLetter] = []

    def route(self, events: Events) -> Events:
        events = only(events, self._held.keys(), self._stream.carries)
        metas = events.metas
        sent: list[tuple[int, bytes | None, int]] = []
        for source, indexes in grouped(list(map(itemgetter(SOURCE), metas)), list(range(len(metas)))).items():
            routed = self._routing.route(_pick(events, indexes), self._held[source], {})
            sent += zip(map(indexes.__getitem__, routed.indexes), routed.keys, routed.partitions, strict=True)
            for index, _, awaited, reason, held in routed.letters:
                meta = metas[indexes[index]]
                self.letters.append(DeadLetter(self._stream.name, meta[TYPE], line_of(meta), held, reason))
                self.awaited |= {awaited} - {None}
        sent.sort(key=itemgetter(0))
        placed: list[Any] = [
            (*metas[index][:POSITION], next(self._positions[partition]), key, *metas[index][SOURCE:])
            for index, key, partition in sent
        ]
        return Events.of([events.values[index] for index, _, _ in sent], placed)
