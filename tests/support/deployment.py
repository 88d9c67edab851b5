"""A project on real services: its files, its workers, and what they have written.

    def test_something(deployment):
        deployment.write(TOPOLOGY, events={"Put": "id n:int"}, records={"Total": "id n:long"})
        deployment.publish(("Put", {"id": "a", "n": 1}))
        deployment.drain()
        assert deployment.rows("totals") == [{"id": "a", "n": 1}]

A topology leaves out `name` and the connections, and writes `${NAME}` in front of its topics.
"""

import http.client
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from foldline.errors import FoldlineError
from foldline.runtime.access import Access
from foldline.runtime.services import Services
from foldline.runtime.tail import read_range
from foldline.runtime.worker import Worker, select
from foldline.topology import load
from foldline.wire.eventfile import parse_line, source_writers, to_record
from tests.engine.commands import foldline
from tests.engine.projects import project
from tests.support.services import free_port

PATIENCE = 90


def eventually(look, expected=True, timeout=PATIENCE):
    """Polls until `look()` equals what is expected; where that is True, until it is true. Gives what it saw."""
    until = time.monotonic() + timeout
    while True:
        seen = look()
        if bool(seen) if expected is True else seen == expected:
            return seen
        if time.monotonic() > until:
            assert seen == expected
        time.sleep(0.1)


def stays(look, expected, seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        assert look() == expected
        time.sleep(0.1)


class Process:
    """`foldline run` in a process of its own, for tests that kill or freeze it."""

    def __init__(self, path, arguments, environment):
        self.address = f"127.0.0.1:{free_port()}"
        self._log = path.parent / f"worker-{self.address.rpartition(':')[2]}.log"
        command = [sys.executable, "-m", "foldline", "run", "-t", path, "--listen", self.address, *arguments]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment)

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path):
        """The status and body of a probe or of the metrics. The status is 0 if nothing answers."""
        try:
            with closing(http.client.HTTPConnection(self.address, timeout=10)) as connection:
                connection.request("GET", path)
                reply = connection.getresponse()
                return reply.status, reply.read().decode()
        except (OSError, http.client.HTTPException):
            return 0, ""

    def signal(self, number):
        """To all of its processes, as when a pod is killed or frozen."""
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.process.pid).children() if self.process.poll() is None else ():
                with suppress(psutil.NoSuchProcess):
                    child.send_signal(number)
        self.process.send_signal(number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)

    close = kill


class Thread:
    """The same worker inside the test's process, which starts much sooner."""

    def __init__(self, topology, only, drain):
        self.services = Services(topology)
        self.worker = Worker(self.services, select(topology, only), self.services.scheduler.now() if drain else None)
        self.error = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        try:
            self.worker.run()
        except Exception as error:
            self.error = error
        finally:
            self.services.close()

    def join(self):
        self._thread.join(PATIENCE)
        assert not self._thread.is_alive(), "the worker has not ended"
        if self.error:
            raise self.error

    def stop(self):
        self.worker.stop()
        self.join()

    def close(self):
        self.worker.stop()
        self._thread.join(PATIENCE)


class Deployment:
    def __init__(self, folder, name, kafka, redis_url, database_url):
        self.name = name
        self.connections = {"kafka": {"bootstrap.servers": kafka}, "redis": redis_url, "database": database_url}
        """Change these before `write`."""
        self._root = Path(folder)
        self._editions = 0
        self._running = []
        self._access = None

    def write(self, topology, *, functions="", **schemas):
        """Each call makes a new folder, so running workers keep their files. See `project` for the schemas."""
        self._editions += 1
        folder = self._root / f"project-{self._editions}"
        folder.mkdir(parents=True)
        text = textwrap.dedent(topology).replace("${NAME}", self.name)
        text += "".join(f"\n{key}: {json.dumps(value)}" for key, value in self.connections.items()) + "\n"
        project(folder, text, functions=functions, **schemas)
        self.path = folder / "topology.yaml"
        self.path.write_text(f"name: {self.name}\n{text}")
        self.use(self.path)
        return self.path

    def use(self, path):
        """Goes back to a topology that `write` gave."""
        self.path, self.topology = path, load(path)
        if self._access:
            self._access.close()
        self._access = Access(self.topology)

    @property
    def services(self):
        return self._access.services

    # Running

    def start(self, *only):
        self._running.append(Thread(self.topology, only, drain=False))
        return self._running[-1]

    def drain(self, *only):
        """Raises what `run --drain` would exit with."""
        self._running.append(Thread(self.topology, only, drain=True))
        self._running[-1].join()

    def spawn(self, *arguments, **environment):
        self._running.append(Process(self.path, arguments, environment))
        return self._running[-1]

    def cli(self, *arguments):
        """Any command but `run`, in this process."""
        return foldline(*arguments, "-t", self.path)

    def close(self):
        for running in self._running:
            if isinstance(running, Thread):
                running.worker.stop()
        for running in self._running:
            running.close()
        if self._access:
            self._access.close()

    # Kafka

    def records(self, *events):
        """An event is a line of an events file, or its type and data."""
        writers = source_writers(self._access.codecs)
        entries = [each if isinstance(each, dict) else {"type": each[0], "data": each[1]} for each in events]
        lines = [parse_line(entry, "events", number, self.topology) for number, entry in enumerate(entries, 1)]
        return [(line.source, to_record(line, writers)) for line in lines]

    def publish(self, *events):
        return self._access.publish(self.records(*events))

    def admin(self):
        return AdminClient({**self.connections["kafka"], "log_level": 0})

    def producer(self, **settings):
        return Producer({**self.connections["kafka"], "partitioner": "murmur2_random", "log_level": 0, **settings})

    def topic(self, suffix, partitions=None):
        """The full name of one of the project's topics. With `partitions`, it is created."""
        topic = f"{self.name}.{suffix}"
        if partitions:
            self.services.kafka.ensure([topic], partitions)
        return topic

    def consumed(self, suffix):
        """A JSON topic's values, each with its headers as text."""
        topic = self.topic(suffix)
        info = self.services.kafka.describe([topic]).get(topic)
        parts = [(topic, part) for part in range(info.partitions if info else 0)]
        starts, ends = (
            {part: offset for (_, part), offset in self.services.kafka.offsets(parts, at).items()}
            for at in ("earliest", "latest")
        )
        return [
            (json.loads(value), {name: text.decode(errors="replace") for name, text in headers})
            for fetched in read_range(self.services, topic, starts, ends)
            for value, headers in zip(fetched.records.values, fetched.records.headers, strict=True)
        ]

    # SQL

    def rows(self, repository):
        """By key. None until the table exists."""
        try:
            return list(self._access.query(repository, {}))
        except FoldlineError as error:
            if "does not exist yet" in str(error):
                return None
            raise

    def sql(self, statement):
        with self.services.database.begin() as connection:
            result = connection.exec_driver_sql(
                statement.replace("%", "%%") if connection.dialect.name != "sqlite" else statement
            )
            return [tuple(row) for row in result] if result.returns_rows else None

    def letters(self):
        result = self.cli("dead-letters", "list", "--json")
        assert result.code == 0, result.err
        return result.json

    def reached(self, projector, position):
        return self._access.reached(projector, position)


@pytest.fixture
def deployment(tmp_path, name, kafka, redis_url, postgres_url):
    made = Deployment(tmp_path, name, kafka, redis_url, postgres_url)
    yield made
    made.close()


@pytest.fixture
def deployment_on_each_database(tmp_path, name, kafka, redis_url, database_url):
    made = Deployment(tmp_path, name, kafka, redis_url, database_url)
    yield made
    made.close()
