"""Writing to Kafka: at least once for outlets and `publish`, and in transactions for streams."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from foldline.runtime.kafka.consuming import Cursor
from foldline.runtime.kafka.settings import TIMEOUT, Partition, Settings
from foldline.wire.records import Headers, Outgoing

Routed = tuple[bytes | None, bytes | None, int, Headers]
"""A stream record's value, key, partition and headers."""

_FRAMING = 200
"""Bytes that Kafka adds to a record and its batch, with some to spare."""

_PARTITIONERS = {"murmur2": "murmur2", "crc32": "consistent", "spreading": "murmur2_random"}
"""The first two keep records without a key on one partition, so that they stay in the order they were published."""


def too_large(key: bytes | None, value: bytes | None, headers: Headers, limit: int) -> str | None:
    size = len(key or b"") + len(value or b"")
    for name, text in headers:
        size += len(name.encode()) + len(text or b"") + 10
    if size + _FRAMING > limit:
        return f"the record takes {size:,} bytes, and its topic accepts {limit - _FRAMING:,} (max.message.bytes)"
    return None


def _batch_size(limit: int) -> int:
    return max(1, min(limit - _FRAMING, 1_000_000))


def _producer(
    settings: Settings, record_limit: int, preferred: Mapping[str, Any], needed: Mapping[str, Any]
) -> Producer:
    sizes = {"message.max.bytes": min(max(record_limit, 1000), 10**9), "batch.size": _batch_size(record_limit)}
    common = {"compression.type": "lz4", "retry.backoff.ms": 10, "queue.buffering.max.kbytes": 131_072, **sizes}
    return settings.client(Producer, {**common, **preferred}, {"enable.idempotence": True, **needed})


def _when_there_is_room(producer: Producer, *arguments: Any, **options: Any) -> None:
    """The queue drains as records are acknowledged or time out."""
    while True:
        producer.poll(0.05)
        with suppress(BufferError):
            return producer.produce(*arguments, **options)


def _abandon(producer: Producer) -> None:
    with suppress(KafkaException):  # One that was fenced raises that again.
        producer.purge()
        producer.flush(0)


def _send_offsets(producer: Producer, offsets: list[TopicPartition], identity: Any) -> None:
    """librdkafka ignores this call's timeout while it looks for the group's coordinator, so a thread makes the call."""
    outcome: SimpleQueue[KafkaError | None] = SimpleQueue()

    def send() -> None:
        try:
            producer.send_offsets_to_transaction(offsets, identity, TIMEOUT)
            outcome.put(None)
        except KafkaException as error:
            outcome.put(error.args[0])

    Thread(target=send, name="offsets", daemon=True).start()
    try:
        failure = outcome.get(timeout=TIMEOUT)
    except Empty:
        failure = KafkaError(KafkaError._TIMED_OUT, "the group's coordinator does not answer")
    if failure is not None:
        raise KafkaException(failure)


class Sender:
    def __init__(self, settings: Settings, record_limit: int, batch_limit: int, partitioner: str) -> None:
        """The limits are the highest and the lowest among the topics that it will write."""
        self._settings = settings
        preferred = {"message.timeout.ms": int(2000 * TIMEOUT), "batch.size": _batch_size(batch_limit)}
        self._producer = _producer(settings, record_limit, preferred, {"partitioner": _PARTITIONERS[partitioner]})

    def send(self, records: Iterable[Outgoing]) -> dict[Partition, tuple[int, int]]:
        """Returns once all are acknowledged, with the first and last offset in each partition."""
        spans: dict[Any, list[int]] = {}
        errors: list[KafkaError] = []

        def delivered(error: KafkaError | None, message: Any) -> None:
            if error:
                errors.append(error)
            elif span := spans.get(where := (message.topic(), message.partition())):
                span[1] = message.offset()
            else:
                spans[where] = [message.offset()] * 2

        producer = self._producer
        with self._settings.calling("write"):
            for record in records:
                if errors:
                    break
                options: dict[str, Any] = {"on_delivery": delivered, "headers": record.headers}
                try:
                    producer.produce(record.topic, record.value, record.key, **options)
                except BufferError:
                    _when_there_is_room(producer, record.topic, record.value, record.key, **options)
            producer.flush()
            if errors:
                raise KafkaException(errors[0])
        return {where: (first, last) for where, (first, last) in spans.items()}

    def close(self) -> None:
        _abandon(self._producer)


class Transactions:
    """Making one ends any transaction that an earlier one of the same id left open. After a failure, make a new one."""

    def __init__(self, settings: Settings, id: str, record_limit: int) -> None:
        self._settings = settings
        # A dead worker's open transaction holds back the stream's readers until this timeout.
        preferred = {"transaction.timeout.ms": 15_000, "linger.ms": 20}
        self._producer = _producer(settings, record_limit, preferred, {"transactional.id": id})
        with settings.calling("start transactions", self._producer):
            self._producer.init_transactions(3 * TIMEOUT)

    def commit(
        self, topic: str, records: Sequence[Routed], cursors: Mapping[Partition, Cursor], identity: Callable[[], Any]
    ) -> dict[int, int]:
        """Writes the records and moves the cursors, all or nothing. Gives the offset after each partition's last."""
        ends: dict[int, int] = {}

        def delivered(error: KafkaError | None, message: Message) -> None:
            if not error:
                ends[message.partition() or 0] = (message.offset() or 0) + 1

        producer, produce = self._producer, self._producer.produce
        # A report for every record would cost more than writing it.
        last = {id(record) for record in {record[2]: record for record in records}.values()}
        with self._settings.calling(f"write to {topic}", producer):
            producer.begin_transaction()
            for record in records:
                value, key, partition, headers = record
                report = delivered if id(record) in last else None
                try:
                    produce(topic, value, key, partition, report, None, 0, headers)  # type: ignore[arg-type]
                except BufferError:
                    _when_there_is_room(producer, topic, value, key, partition, report, None, 0, headers)
            offsets = [TopicPartition(*where, cursor.offset, cursor.metadata) for where, cursor in cursors.items()]
            _send_offsets(producer, offsets, identity())
            producer.commit_transaction(2 * TIMEOUT)
        return ends

    def close(self) -> None:
        with suppress(KafkaException):
            self._producer.abort_transaction(2.0)
        _abandon(self._producer)
