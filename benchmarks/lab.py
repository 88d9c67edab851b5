"""The servers that a benchmark owns, and the clean slate that each run gets on them."""

import os
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psycopg
import redis
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.services import Kafka, Postgres, Redis, fresh_database

from .process import Watched, cpu_seconds
from .warming import warm_up

PARTITIONS = 16


def unique(prefix):
    return f"{prefix}{uuid.uuid4().hex[:8]}"


@dataclass
class Run:
    """One contender's name, folder, database and environment. Its processes end with it."""

    lab: "Lab"
    name: str
    folder: Path
    sql: psycopg.Connection
    environment: dict
    cleanup: ExitStack = field(repr=False)

    def start(self, command):
        self._server_cpu_before = self.lab.server_cpu_seconds()
        process = Watched(command, self.folder, os.environ | self.environment)
        self.cleanup.callback(process.kill)
        return process

    def server_cpu_seconds(self):
        """Since the latest process started."""
        return self.lab.server_cpu_seconds() - self._server_cpu_before


class Lab:
    def __enter__(self):
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="foldline-bench-")))
            self.kafka = stack.enter_context(Kafka(heap="1g"))
            self.redis = stack.enter_context(Redis())
            # Commit times tell when a row arrived, with no poller to steal the contender's CPU.
            self.postgres = stack.enter_context(Postgres({"track_commit_timestamp": "on"}))
            self.admin = AdminClient({"bootstrap.servers": self.kafka.url})
            warm_up(self.kafka.url, self.topic(prefix="warming"))
            self.delete_topics("warming")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        del self.admin
        self._stack.close()

    def server_cpu_seconds(self):
        return sum(cpu_seconds(server.process) for server in (self.kafka, self.redis, self.postgres))

    def producer(self, linger=50):
        settings = {"partitioner": "murmur2_random", "enable.idempotence": True, "linger.ms": linger, "log_level": 3}
        return Producer({"bootstrap.servers": self.kafka.url} | settings)

    def topic(self, records=(), prefix="input", **options):
        """A new topic that holds these (key, value, headers)."""
        name = unique(prefix)
        self.admin.create_topics([NewTopic(name, PARTITIONS)])[name].result()
        self.produce(name, records, **options)
        return name

    def produce(self, topic, records, **options):
        producer = self.producer()
        for count, (key, value, headers) in enumerate(records, 1):
            producer.produce(topic, value, key, headers=headers, **options)
            if count % 50_000 == 0:
                producer.flush()
        producer.flush()

    def delete_topics(self, containing):
        if topics := [topic for topic in self.admin.list_topics(timeout=30).topics if containing in topic]:
            for deletion in self.admin.delete_topics(topics).values():
                deletion.result()

    def flush_redis(self):
        with redis.Redis.from_url(self.redis.url, socket_timeout=None) as client:
            client.flushall()

    def redis_bytes(self):
        with redis.Redis.from_url(self.redis.url) as client:
            return client.info("memory")["used_memory"]

    @contextmanager
    def run(self):
        with ExitStack() as cleanup:
            name = unique("run")
            cleanup.callback(self.flush_redis)
            cleanup.callback(self.delete_topics, name)
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=self.folder)))
            url = cleanup.enter_context(fresh_database(self.postgres.url))
            sql = cleanup.enter_context(psycopg.connect(url, autocommit=True, prepare_threshold=None))
            sql.execute("CHECKPOINT")  # The last run's writes are not this one's to flush.
            environment = {
                "BENCH_NAME": name,
                "KAFKA_BROKERS": self.kafka.url,
                "REDIS_URL": self.redis.url,
                "DATABASE_URL": url,
                "JDBC_URL": f"jdbc:postgresql://{sql.info.host}:{sql.info.port}/{sql.info.dbname}?user={sql.info.user}",
            }
            yield Run(self, name, folder, sql, environment, cleanup)
