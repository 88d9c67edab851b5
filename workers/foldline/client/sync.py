"""The client for threads."""

from __future__ import annotations

import os
import time
from collections.abc import Generator, Iterable, Mapping
from functools import cached_property
from typing import Any, Self

from foldline.client.coding import StoreCoding, TopicCoding
from foldline.client.messages import Message, StreamEvent, convert_all
from foldline.client.stores import Store, Transaction, connection_of
from foldline.client.waiting import DEFAULT_TIMEOUT, Wait
from foldline.errors import BadData, FoldlineError
from foldline.runtime.access import Access
from foldline.runtime.positions import Position
from foldline.storage.queries import find_query
from foldline.storage.store import MessageStore, list_stores
from foldline.storage.store.messages import check_count
from foldline.topology import load
from foldline.topology.findings import suggestion
from foldline.topology.plan import Topology
from foldline.topology.types import Row
from foldline.topology.values import from_millis
from foldline.wire.columns import Unreadable
from foldline.wire.meta import event_id, header_map, stream_name
from foldline.wire.records import POSITION, TIME, TYPE


class Client:
    """One is enough for a process, and threads may share it. It connects to each service when it first needs it."""

    def __init__(self, topology: str | os.PathLike[str] | Topology = "topology.yaml") -> None:
        self._topology = topology if isinstance(topology, Topology) else load(topology, connect=False)
        self._access = Access(self._topology)
        self._stores: dict[str, Store] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._access.close()

    def store(self, name: str) -> Store:
        if name not in self._stores:
            sources = self._topology.sources
            meant = sources[name].store if name in sources else None
            if meant and all(source.store != name for source in sources.values()):
                raise FoldlineError(f"{name!r} is the name of a source. Its store is {meant!r}.")
            coding = StoreCoding(self._topology, self._access, name)
            self._stores[name] = Store(MessageStore(self._access.database, name), coding)
        return self._stores[name]

    def stores(self) -> list[str]:
        """The names of the stores that have been created in the database."""
        return list_stores(self._access.database)

    def stream(self, name: str) -> Stream:
        if name not in self._topology.streams:
            raise FoldlineError(f"there is no stream {name!r}. {suggestion(name, self._topology.streams)}")
        return Stream(self._access, name, self._topology.streams[name].partitions)

    def publish(self, messages: Message | Iterable[Message]) -> Position:
        """Writes each event to the topic that carries it. All are checked before any is written."""
        return self._access.publish(convert_all(messages, self._topics.encode))

    def wait_for(self, projector: str, position: Position | str, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Returns once the projector's rows for that position are readable.

        Raises `TimeoutError` after `timeout` seconds, and `FoldlineError` if an event is a dead letter or held.
        """
        wait = self._wait(projector, position, timeout)
        while (pause := wait.poll()) is not None:
            time.sleep(pause)

    def query(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        after: Position | str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        connection: Transaction | None = None,
    ) -> list[Row]:
        """The rows of a named query, or those of a repository whose fields equal `arguments`.

        With `after` it waits for that position, and then reads outside `connection`, whose snapshot may be older.
        So it does where `connection` has another driver than foldline's, in which rows are read directly.
        """
        if after is not None:
            for projector in self._writers(name):
                self.wait_for(projector, after, timeout)
        joined = connection_of(connection) if after is None else None
        if joined is not None and joined.dialect.driver != self._access.database.engine.dialect.driver:
            joined = None
        return list(self._access.query(name, arguments or {}, joined))

    @cached_property
    def _topics(self) -> TopicCoding:
        return TopicCoding(self._topology, self._access.codecs)

    def _wait(self, projector: str, position: Position | str, timeout: float) -> Wait:
        if projector not in self._topology.projectors:
            raise FoldlineError(
                f"there is no projector {projector!r}. {suggestion(projector, self._topology.projectors)}"
            )
        return Wait(self._access, projector, position, timeout)

    def _writers(self, query: str) -> list[str]:
        """The projector that writes what the query reads."""
        repository, _ = find_query(self._topology, query)
        return [name for name, projector in self._topology.projectors.items() if repository.name in projector.updates]


class Stream:
    def __init__(self, access: Access, name: str, partitions: int) -> None:
        self.name = name
        self.partitions = partitions
        self._access = access

    def read(self, partition: int, after: int = 0) -> Generator[StreamEvent, None, None]:
        """The events that the partition holds now, after a position. That of a deleted message is left out."""
        check_count("partition", partition)
        check_count("after", after)
        if partition >= self.partitions:
            raise FoldlineError(f"stream {self.name} has the partitions 0 to {self.partitions - 1}, and no {partition}")
        return self._events(partition, after)

    def _events(self, partition: int, after: int) -> Generator[StreamEvent, None, None]:
        for value, meta in self._access.read_stream(self.name, partition, after):
            position = meta[POSITION]
            if isinstance(value, Unreadable):
                raise BadData(f"position {position} of {self.name}[{partition}] cannot be read: {value.reason}")
            if value is not None:
                id, time = event_id(meta), from_millis(meta[TIME])
                yield StreamEvent(meta[TYPE] or "", value, id, time, header_map(meta), stream_name(meta), position)
