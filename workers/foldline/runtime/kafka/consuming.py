"""Group membership and reading, as two clients.

A member only learns which partitions are the worker's, and fetches nothing. A reader fetches from exact offsets and is
in no group. So taking a partition, which needs the database, never happens inside a rebalance callback, and a worker
that waits out an outage stays in its group.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, Message, TopicPartition

from foldline.runtime.kafka.settings import TIMEOUT, Partition, Settings
from foldline.wire.records import Records

Release = Callable[[set[Partition], bool], None]
"""Called before partitions go to another worker, with True if they are gone already. It must not raise."""

_CONSUMER = {"enable.auto.commit": False, "enable.auto.offset.store": False, "isolation.level": "read_committed"}
_CLASSIC = {
    "partition.assignment.strategy": "cooperative-sticky",
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
}
_READING = {
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 200,
    "fetch.error.backoff.ms": 100,
    # Each prefetched record costs several hundred bytes beside its own, and a fetch may be compressed.
    "queued.min.messages": 32_000,
    "queued.max.messages.kbytes": 32_768,
    "fetch.max.bytes": 4 << 20,
    "check.crcs": True,
}
_IN_STEP = {"max.partition.fetch.bytes": 256 << 10, "fetch.max.bytes": 8 << 20}
"""Each fetch takes a little from many partitions. Partners on different ones then stay close, and few partials wait."""


class Cursor(NamedTuple):
    offset: int
    metadata: str


class Member:
    def __init__(self, settings: Settings, group: str, topics: Collection[str], release: Release) -> None:
        self._settings = settings
        self._release = release
        self.assigned: set[Partition] = set()
        self.has_joined = False
        """With `group.protocol: consumer`, a member that gets no partition is not told."""
        preferred = {} if settings.properties.get("group.protocol") == "consumer" else _CLASSIC
        self._consumer = settings.client(Consumer, preferred, {**_CONSUMER, "group.id": group})
        self._consumer.subscribe(
            list(topics),
            on_assign=self._on_assign,
            on_revoke=lambda _, partitions: self._on_release(partitions, lost=False),
            on_lost=lambda _, partitions: self._on_release(partitions, lost=True),
        )

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        for partition in partitions:
            partition.offset = OFFSET_END
        strategy = self._settings.properties.get("partition.assignment.strategy", "cooperative-sticky")
        with suppress(KafkaException):  # Pausing only saves traffic: whatever this client fetches is dropped.
            (consumer.incremental_assign if strategy == "cooperative-sticky" else consumer.assign)(partitions)
            consumer.pause(partitions)
        self.assigned |= {(partition.topic, partition.partition) for partition in partitions}
        self.has_joined = True

    def _on_release(self, partitions: list[TopicPartition], lost: bool) -> None:
        released = {(partition.topic, partition.partition) for partition in partitions}
        self._release(released, lost)
        self.assigned -= released

    def poll(self, seconds: float = 0.0) -> None:
        """Shows the group that the worker is alive, and carries out rebalances."""
        with self._settings.calling("stay in the consumer group"):
            while message := self._consumer.consume(1, seconds):
                seconds = 0.0
                error = message[0].error()
                if error and (error.fatal() or (error.code() > 0 and error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART)):
                    raise KafkaException(error)

    def identity(self) -> Any:
        """What a transaction shows to the broker, which refuses it if the group has moved on since."""
        with self._settings.calling("stay in the consumer group"):
            return self._consumer.consumer_group_metadata()

    def cursors(self, partitions: Collection[Partition]) -> dict[Partition, Cursor]:
        """The committed offsets, once any transaction that carries one of them has ended."""
        with self._settings.calling("read the committed offsets"):
            found = self._consumer.committed([TopicPartition(*where) for where in partitions], timeout=2 * TIMEOUT)
            for partition in found:
                if partition.error:
                    raise KafkaException(partition.error)
        return {(p.topic, p.partition): Cursor(p.offset, p.metadata or "") for p in found if p.offset >= 0}

    def show_offsets(self, offsets: Mapping[Partition, int]) -> None:
        with suppress(KafkaException):
            self._consumer.commit(offsets=[TopicPartition(*where, offset) for where, offset in offsets.items()])

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()


@dataclass(slots=True)
class Fetched:
    records: Records
    next_offset: int
    """Past the records, and past any transaction markers that end the partition."""
    damaged: dict[int, str] = field(default_factory=dict)
    """Records, by index, whose headers could not be read."""
    at_end: bool = False
    """Nothing that is committed follows."""

    def part(self, start: int, stop: int | None = None) -> Fetched:
        records = self.records
        if stop is None or stop >= len(records):
            stop, next_offset = len(records), self.next_offset
        else:
            next_offset = records.offsets[stop]
        damaged = {index - start: reason for index, reason in self.damaged.items() if start <= index < stop}
        return Fetched(records[start:stop], next_offset, damaged)


class Reader:
    def __init__(self, settings: Settings, group: str, in_step: bool) -> None:
        self._settings = settings
        needed = {**_CONSUMER, "group.id": group, "auto.offset.reset": "error", "enable.partition.eof": True}
        self._consumer = settings.client(Consumer, _READING | _IN_STEP if in_step else _READING, needed)
        self._topics: set[str] = set()

    def start(self, offsets: Mapping[Partition, int]) -> None:
        self._topics |= {topic for topic, _ in offsets}
        with self._settings.calling("start reading"):
            self._consumer.incremental_assign([TopicPartition(*where, offset) for where, offset in offsets.items()])

    def stop(self, partitions: Collection[Partition]) -> None:
        with self._settings.calling("stop reading"):
            self._consumer.incremental_unassign([TopicPartition(*where) for where in partitions])

    def read(self, limit: int, seconds: float) -> list[Fetched]:
        """Whatever has arrived, one run for each partition. It waits only while nothing has."""
        with self._settings.calling("read"):
            messages = self._consumer.consume(limit, 0)
            if not messages and seconds and (messages := self._consumer.consume(1, seconds)) and limit > 1:
                messages += self._consumer.consume(limit - 1, 0)
            runs: dict[tuple[Any, Any], list[Message]] = {}
            by_topic = (
                groupby(messages, Message.topic)
                if len(self._topics) > 1
                else zip(self._topics, [messages], strict=False)
            )
            for topic, of_topic in by_topic:
                for partition, run in groupby(of_topic, Message.partition):
                    runs.setdefault((topic, partition), []).extend(run)
            return [_fetched(*where, run) for where, run in runs.items()]

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()


class _Column(Sequence[Any]):
    """Read from the messages when it is asked for, by applying the steps in turn. Some projectors never ask."""

    def __init__(self, messages: list[Message], *steps: Callable[[Any], Any]) -> None:
        self._messages = messages
        self._steps = steps

    def __len__(self) -> int:
        return len(self._messages)

    def __iter__(self) -> Iterator[Any]:
        return reduce(lambda items, step: map(step, items), self._steps, iter(self._messages))

    def __getitem__(self, place: int | slice) -> Any:
        if isinstance(place, slice):
            return _Column(self._messages[place], *self._steps)
        return reduce(lambda item, step: step(item), self._steps, self._messages[place])


def _fetched(topic: str, partition: int, messages: list[Any]) -> Fetched:
    at_end = messages[-1].error() is not None
    next_offset = messages[-1].offset() + (not at_end)
    if errors := list(filter(None, map(Message.error, messages))):
        for error in errors:
            if error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
        messages = (
            messages[:-1] if len(errors) == 1 and messages[-1].error() else [m for m in messages if not m.error()]
        )
    headers, damaged = _headers(messages)
    offsets: Sequence[int] = range(messages[0].offset(), messages[-1].offset() + 1) if messages else ()
    if len(offsets) != len(messages):  # Transaction markers and compaction leave gaps.
        offsets = [message.offset() for message in messages]
    keys, values = _Column(messages, Message.key), list(map(Message.value, messages))
    timestamps = _Column(messages, Message.timestamp, itemgetter(1))
    return Fetched(Records(topic, partition, offsets, keys, values, headers, timestamps), next_offset, damaged, at_end)


def _headers(messages: list[Message]) -> tuple[list[Any], dict[int, str]]:
    """Each message is asked once only: after a failure, the client gives a half-built list that crashes Python."""
    headers: list[Any] = []
    damaged: dict[int, str] = {}
    rest = map(Message.headers, messages)
    while len(headers) < len(messages):
        try:
            headers.extend(rest)
        except (UnicodeDecodeError, SystemError):
            damaged[len(headers)] = "the name of a header is not UTF-8; a retry reads the record without its headers"
            headers.append(None)
    return headers, damaged
