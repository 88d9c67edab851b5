"""The worker processes. As an orchestrator would, it keeps three running and replaces those that end."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field

from tests.support.deployment import Process
from tests.support.proxy import Proxy

SIZE = 3
DATABASE = "CHAOS_DATABASE"
"""The variable that gives each process its own proxy to the database."""


@dataclass(eq=False)
class Member:
    process: subprocess.Popen
    proxy: Proxy
    path: object
    worker: Process | None = None
    ready: bool = False
    leaving: bool = False
    killed: bool = False
    taken: bool = False
    """A fault is at work on it."""

    @property
    def alive(self):
        return self.process.poll() is None

    def signal(self, number):
        (self.worker.signal if self.worker else self.process.send_signal)(number)

    def kill(self):
        self.killed = True
        self.signal(signal.SIGKILL)
        self.proxy.cut()

    def cut(self):
        self.proxy.cut()

    def stop(self):
        """A fault and the rollout may pick the same worker, and a second signal would end it at once."""
        was_leaving, self.leaving = self.leaving, True
        if not was_leaving:
            self.process.terminate()


@dataclass(eq=False)
class Ambush:
    """Strikes the first process whose transaction has sent `touching`. `when` is as in `Proxy.trap`."""

    when: str
    touching: str
    strike: object
    sprung: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def arm(self, member):
        def action():
            with self._lock:
                if not self.sprung:
                    self.strike(member)
                    self.sprung = True

        if not self.sprung:
            member.proxy.trap(self.when, self.touching, action, cut=False)


class Fleet:
    def __init__(self, database_url, path):
        self.path = path
        """The topology that new workers get."""
        self._database_url = database_url
        self._members = []
        self._ambushes = []
        self._lock = threading.RLock()
        self._closed = False

    @property
    def workers(self):
        return [member for member in list(self._members) if member.worker and member.alive]

    @property
    def is_whole(self):
        workers = self.workers
        return len(workers) >= SIZE and all(member.ready and not member.leaving for member in workers)

    def _launch(self, start):
        with self._lock, ExitStack() as on_failure:
            assert not self._closed
            proxy = on_failure.enter_context(Proxy(self._database_url))
            process, worker = start({DATABASE: proxy.url})
            on_failure.pop_all()
            member = Member(process, proxy, self.path, worker)
            self._members.append(member)
            for ambush in self._ambushes:
                ambush.arm(member)
            return member

    def add(self, path=None):
        def start(environment):
            worker = Process(path or self.path, (), environment)
            return worker.process, worker

        return self._launch(start)

    def command(self, *arguments):
        """Any command but `run`. Ambushes strike it too."""

        def start(environment):
            command = [sys.executable, "-m", "foldline", *arguments, "-t", self.path]
            with (self.path.parent / "commands.log").open("a") as log:
                return subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment), None

        return self._launch(start)

    def take(self, chance):
        """A worker that has started and is free of other faults, if there is one."""
        with self._lock:
            if free := [member for member in self.workers if member.ready and not (member.taken or member.leaving)]:
                member = chance.choice(free)
                member.taken = True
                return member
        return None

    def ambush(self, when, touching, strike):
        with self._lock:
            self._ambushes.append(ambush := Ambush(when, touching, strike))
            for member in self._members:
                ambush.arm(member)
        return ambush

    def supervise(self):
        """One round. A worker may end only if it was told to."""
        with self._lock:
            for member in [member for member in self._members if not member.alive]:
                self._members.remove(member)
                member.proxy.refuse()
                code = member.process.returncode
                # SIGTERM itself ends a process that has not yet got as far as handling it.
                left = member.leaving and (code == 0 or (code == -signal.SIGTERM and not member.ready))
                if member.worker and not (member.killed or left):
                    raise AssertionError(f"a worker ended with {code}. Its log ends:\n{member.worker.log[-3000:]}")
            while sum(not member.leaving for member in self.workers) < SIZE:
                self.add()
        for member in self.workers:
            member.ready = member.ready or member.worker.get("/readyz")[0] == 200

    def close(self):
        with self._lock:
            self._closed = True
            for member in self._members:
                member.kill()
                member.process.wait()
                member.proxy.refuse()
