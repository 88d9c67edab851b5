"""Kafka administration, and the one place where clients are made."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal, NamedTuple

from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec, ResourceType  # type: ignore[attr-defined]

from foldline.errors import Outage
from foldline.runtime.kafka.consuming import Member, Reader, Release
from foldline.runtime.kafka.producing import Sender, Transactions
from foldline.runtime.kafka.settings import TIMEOUT, Partition, Settings

DEFAULT_PARTITIONS = 12
DEFAULT_RECORD_LIMIT = 1_048_588
_LEADER_CHANGED = KafkaError.FENCED_LEADER_EPOCH, KafkaError.UNKNOWN_LEADER_EPOCH, KafkaError.NOT_LEADER_FOR_PARTITION


class TopicInfo(NamedTuple):
    id: str
    partitions: int


def _ignoring(future: Any, *codes: int) -> Any:
    try:
        return future.result()
    except KafkaException as error:
        if error.args[0].code() in codes:
            return None
        raise


class Cluster:
    """Threads share it. It connects on first use."""

    def __init__(self, properties: Mapping[str, Any]) -> None:
        self._settings = Settings(properties)

    @cached_property
    def _admin(self) -> AdminClient:
        return self._settings.client(AdminClient, {}, {})

    def member(self, group: str, topics: Collection[str], release: Release) -> Member:
        return Member(self._settings, group, topics, release)

    def reader(self, group: str, in_step: bool = False) -> Reader:
        return Reader(self._settings, group, in_step)

    def sender(self, record_limit: int, batch_limit: int, partitioner: str = "spreading") -> Sender:
        return Sender(self._settings, record_limit, batch_limit, partitioner)

    def transactions(self, id: str, record_limit: int) -> Transactions:
        return Transactions(self._settings, id, record_limit)

    def describe(self, topics: Collection[str]) -> dict[str, TopicInfo]:
        """Those of the topics that exist."""
        if not topics:
            return {}
        with self._settings.calling(f"look up {', '.join(topics)}", self._admin):
            futures = self._admin.describe_topics(TopicCollection(list(topics)), request_timeout=TIMEOUT)
            found = {topic: _ignoring(future, KafkaError.UNKNOWN_TOPIC_OR_PART) for topic, future in futures.items()}
        return {topic: TopicInfo(str(info.topic_id), len(info.partitions)) for topic, info in found.items() if info}

    def offsets(self, partitions: Iterable[Partition], at: Literal["earliest", "latest"] | int) -> dict[Partition, int]:
        """`latest` is the high watermark: the last stable offset would hide records behind an open transaction."""
        spec = OffsetSpec.for_timestamp(at) if isinstance(at, int) else getattr(OffsetSpec, at)()  # type: ignore[no-untyped-call,unused-ignore]
        request = {TopicPartition(*partition): spec for partition in partitions}
        if not request:
            return {}
        with self._settings.calling("look up offsets", self._admin):
            futures = self._admin.list_offsets(
                request, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=TIMEOUT
            )
            try:
                found = {(where.topic, where.partition): future.result().offset for where, future in futures.items()}
            except KafkaException as error:
                # The client would go on asking a former leader, or in a former epoch, until it next sees the topic.
                if error.args[0].code() in _LEADER_CHANGED:
                    self.describe({where.topic for where in request})
                raise
        if isinstance(at, int):
            return found | self.offsets([where for where, offset in found.items() if offset < 0], "latest")
        return found

    def ensure(
        self, topics: Collection[str], partitions: int = DEFAULT_PARTITIONS, config: Mapping[str, str] = {}
    ) -> dict[str, TopicInfo]:
        """Creates those that are missing, with the broker's default replication, and waits until they are there."""
        found = self.describe(topics)
        if missing := [topic for topic in topics if topic not in found]:
            self._create([NewTopic(topic, partitions, -1, config=dict(config)) for topic in missing])
            found |= self._once_led(missing)
        return found

    def _once_led(self, topics: list[str]) -> dict[str, TopicInfo]:
        """A new topic takes a moment to be known everywhere, and another to have leaders."""
        until = time.monotonic() + TIMEOUT
        while time.monotonic() < until:
            with suppress(Outage):
                if len(found := self.describe(topics)) == len(topics):
                    self.offsets(
                        [(topic, part) for topic in topics for part in range(found[topic].partitions)], "latest"
                    )
                    return found
            time.sleep(0.05)
        raise Outage("kafka", f"the topic {topics[0]} was created, but is not there yet")

    def _create(self, topics: list[NewTopic]) -> None:
        with self._settings.calling(f"create the topic {topics[0].topic}", self._admin):
            futures = self._admin.create_topics(topics, request_timeout=3 * TIMEOUT, operation_timeout=2 * TIMEOUT)
            for future in futures.values():
                _ignoring(future, KafkaError.TOPIC_ALREADY_EXISTS)

    def delete(self, topic: str) -> None:
        with self._settings.calling(f"delete the topic {topic}", self._admin):
            futures = self._admin.delete_topics([topic], request_timeout=TIMEOUT)
            _ignoring(futures[topic], KafkaError.UNKNOWN_TOPIC_OR_PART)

    def record_limit(self, topic: str) -> int:
        """The most bytes that the topic takes in one batch; Kafka's default, where that may not be asked."""
        resource = ConfigResource(ResourceType.TOPIC, topic)
        with self._settings.calling(f"look up the settings of {topic}", self._admin):
            future = self._admin.describe_configs([resource], request_timeout=TIMEOUT)[resource]
            config = _ignoring(future, KafkaError.TOPIC_AUTHORIZATION_FAILED)
        return int(config["max.message.bytes"].value) if config else DEFAULT_RECORD_LIMIT

    def show_offsets(self, group: str, offsets: Mapping[Partition, int]) -> None:
        """Copies progress to a group without members, for lag tools. Nothing depends on it, so nothing waits for it."""
        partitions = [TopicPartition(*where, offset) for where, offset in offsets.items()]
        self._admin.alter_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(group, partitions)], request_timeout=TIMEOUT
        )
