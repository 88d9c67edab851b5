"""What applications and commands do with a topology without running it: publish, wait, query and read streams."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import groupby
from typing import Any

from sqlalchemy import Connection

from foldline.errors import BadData, FoldlineError
from foldline.runtime.decoding import decode, decoder_for
from foldline.runtime.deploy.commands import current_builds, unknown
from foldline.runtime.embedded import services_for
from foldline.runtime.kafka import Sender
from foldline.runtime.kafka.cluster import DEFAULT_RECORD_LIMIT
from foldline.runtime.kafka.producing import too_large
from foldline.runtime.positions import Position
from foldline.runtime.services import Services
from foldline.runtime.tail import read_range
from foldline.runtime.waiting import Waiter
from foldline.storage.bookkeeping import COMPONENT
from foldline.storage.checkpoints import read_checkpoints
from foldline.storage.queries import Queries
from foldline.storage.sql import Database, format_version
from foldline.topology.plan import Source, Stream, Topology
from foldline.topology.types import Row
from foldline.wire.codecs import Codecs
from foldline.wire.columns import Unreadable
from foldline.wire.records import Meta, Outgoing


class Access:
    """Threads may share it."""

    def __init__(self, topology: Topology, services: Services | None = None) -> None:
        self.services = services or services_for(topology)
        self.topology = topology if services else self.services.topology
        self._limits: dict[str, int] = {}
        self._senders: dict[tuple[int, int, str], Sender] = {}
        self._existing: set[str] = set()
        self._lock = threading.Lock()
        self._deployed = False

    @property
    def database(self) -> Database:
        return self.services.database

    @cached_property
    def codecs(self) -> Codecs:
        return self.services.codecs(self.topology, lazily=True)

    @cached_property
    def _queries(self) -> Queries:
        return Queries(self.database, self.topology)

    def close(self) -> None:
        for sender in self._senders.values():
            sender.close()
        self._senders.clear()
        self.services.close()

    def check_size(self, record: Outgoing) -> None:
        """Raises `BadData` for a record that its topic would refuse. It creates nothing."""
        if record.topic not in self._limits:
            kafka = self.services.kafka
            self._limits[record.topic] = (
                kafka.record_limit(record.topic) if kafka.describe([record.topic]) else DEFAULT_RECORD_LIMIT
            )
        if reason := too_large(record.key, record.value, record.headers, self._limits[record.topic]):
            raise BadData(reason)

    def publish(self, records: Iterable[tuple[Source, Outgoing]]) -> Position:
        """Writes nothing if any record is too large."""
        records = list(records)
        for _, record in records:
            self.check_size(record)
        return self.send(records, {source for source, _ in records})

    def send(self, records: Iterable[tuple[Source, Outgoing]], sources: Iterable[Source]) -> Position:
        """Streams records whose size has been checked to these sources, creating missing topics."""
        topics = {source.topic or "" for source in sources}
        self.services.kafka.ensure(topics - self._existing)
        self._existing |= topics
        limits = [self._limits.get(topic, DEFAULT_RECORD_LIMIT) for topic in topics] or [DEFAULT_RECORD_LIMIT]
        position = Position()
        for partitioner, run in groupby(records, lambda pair: pair[0].partitioner):
            with self._lock:
                key = max(limits), min(limits), partitioner
                if key not in self._senders:
                    self._senders[key] = self.services.kafka.sender(*key)
            position |= Position(self._senders[key].send(record for _, record in run))
        return position

    def query(self, name: str, arguments: Mapping[str, Any], connection: Connection | None = None) -> Iterator[Row]:
        return self._queries.run(name, arguments, connection)

    def reached(self, projector: str, position: Position) -> Callable[[], bool]:
        """A quick check to poll. It raises if an event of the position is a dead letter, or held."""
        if projector not in self.topology.projectors:
            raise unknown("projector", projector, list(self.topology.projectors))
        if not self._deployed:
            with self.database.read() as connection:
                self._deployed = bool(format_version(connection, COMPONENT))
        return Waiter(self.services, projector, position, self._deployed)

    def read_stream(self, name: str, partition: int, after: int) -> Iterator[tuple[Row | Unreadable | None, Meta]]:
        services, stream = self.services, self.topology.streams[name]
        if not services.kafka.describe([stream.topic]):
            return
        where = stream.topic, partition
        offset, position = self._landmark(stream, partition, after)
        if services.kafka.offsets([where], "earliest")[where] > offset:
            raise FoldlineError(f"retention has cut {name} partition {partition}, so position {after} cannot be found")
        decoder = decoder_for(services, self.codecs, stream, stream.carries)
        ends = {partition: services.kafka.offsets([where], "latest")[where]}
        for fetched in read_range(services, stream.topic, {partition: offset}, ends):
            skipped = max(0, after - position)
            if skipped < len(fetched.records):
                (events,) = decode(decoder, [(fetched.part(skipped), position + skipped + 1)], services.scheduler.now())
                yield from zip(events.values, events.metas, strict=True)
            position += len(fetched.records)

    def _landmark(self, stream: Stream, partition: int, after: int) -> tuple[int, int]:
        """An offset and the position before it. A checkpoint saves counting records from the start."""
        landmarks = [(0, 0)]
        readers = [
            build
            for build in current_builds(self.services).all
            if build.blueprint.upstream == (stream.name, stream.version)
        ]
        with self.database.read() as connection:
            for build in readers:
                checkpoint = read_checkpoints(connection, build.id).get((stream.name, partition))
                if checkpoint and checkpoint.events <= after:
                    landmarks.append((checkpoint.next_offset, checkpoint.events))
        return max(landmarks)
