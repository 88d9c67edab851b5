"""The faults. Each returns once it has happened and whatever it took down is on its way back."""

import signal
import threading
from contextlib import contextmanager

import redis

from tests.chaos.fleet import Member
from tests.chaos.project import SESSION
from tests.support.services import ServiceError

_BATCH_WRITES = ("foldline_journal", "accounts")
"""Texts that only a batch of `orders`, and one of `ledger`, sends."""
_SNAPSHOT_AGE = 6
"""Seconds. Workers write to Redis at least every five."""

_WEIGHTS = {
    "kill_worker": 10,
    "freeze_worker": 8,
    "freeze_worker_past_session_timeout": 8,
    "stop_worker": 6,
    "add_worker": 6,
    "cut_before_commit": 12,
    "cut_after_commit": 12,
    "kill_worker_before_commit": 4,
    "kill_worker_after_commit": 4,
    "restart_broker": 2,
    "restart_database": 4,
    "flush_redis": 12,
    "restore_old_redis_snapshot": 8,
}
KINDS = list(_WEIGHTS)


def draw(count, chance):
    """Every kind once, as far as the count allows, and the rest by weight."""
    kinds = chance.sample(KINDS, min(count, len(KINDS)))
    kinds += chance.choices(KINDS, _WEIGHTS.values(), k=count - len(kinds))
    chance.shuffle(kinds)
    return kinds


class Faults:
    def __init__(self, run):
        self._run, self._fleet = run, run.fleet
        self._turns = {server: threading.Lock() for server in (run.kafka, run.redis, run.postgres)}

    @contextmanager
    def _worker(self, chance):
        member = self._run.until("a worker is free for a fault", lambda: self._fleet.take(chance))
        yield member
        member.taken = False

    def kill_worker(self, chance):
        with self._worker(chance) as member:
            member.kill()
            member.process.wait()

    def freeze_worker(self, chance):
        self._freeze(chance, chance.uniform(0.3, SESSION / 2))

    def freeze_worker_past_session_timeout(self, chance):
        self._freeze(chance, SESSION + chance.uniform(2, 5))

    def _freeze(self, chance, seconds):
        with self._worker(chance) as member:
            member.signal(signal.SIGSTOP)
            self._run.pause(seconds)
            member.signal(signal.SIGCONT)

    def stop_worker(self, chance):
        with self._worker(chance) as member:
            member.stop()

    def add_worker(self, chance):
        member = self._fleet.add()
        self._run.until("an added worker is ready", lambda: member.ready or not member.alive)
        self._run.pause(chance.uniform(1, 3))
        member.stop()

    def cut_before_commit(self, chance):
        self._at_commit(chance, "before", Member.cut)

    def cut_after_commit(self, chance):
        self._at_commit(chance, "after", Member.cut)

    def kill_worker_before_commit(self, chance):
        self._at_commit(chance, "before", Member.kill)

    def kill_worker_after_commit(self, chance):
        self._at_commit(chance, "after", Member.kill)

    def _at_commit(self, chance, when, strike):
        ambush = self._fleet.ambush(when, chance.choice(_BATCH_WRITES), strike)
        self._run.until(f"a batch that writes {ambush.touching} commits", lambda: ambush.sprung)

    def restart_broker(self, chance):
        self._restart(self._run.kafka, self._crash_broker, chance)

    def _crash_broker(self):
        """Workers stand still for a moment first, so that transactions may be open but none is half committed.

        Across a restart of a cluster's only node, Kafka 4.4 can record such a one as complete without writing its
        markers, which blocks every `read_committed` reader for good.
        """
        workers = [member for member in self._fleet.workers if not member.taken]
        for member in workers:
            member.signal(signal.SIGSTOP)
        self._run.pause(1)
        self._run.kafka.kill()
        for member in workers:
            member.signal(signal.SIGCONT)

    def restart_database(self, chance):
        server = self._run.postgres
        self._restart(server, chance.choice([server.kill, server.kill, server.stop]), chance)

    def _restart(self, server, end, chance):
        with self._turns[server]:
            end()
            self._run.pause(chance.uniform(0, 1))
            self._run.until("a server starts again", lambda: _starts(server))

    def flush_redis(self, _):
        with self._turns[self._run.redis], redis.Redis.from_url(self._run.redis.url) as client:
            self._run.until("Redis holds partials", client.dbsize)
            client.flushall()

    def restore_old_redis_snapshot(self, _):
        server = self._run.redis
        with self._turns[server]:
            with redis.Redis.from_url(server.url) as client:
                self._run.until("Redis holds partials", client.dbsize)
                client.save()
            self._run.pause(_SNAPSHOT_AGE)
            server.kill()
            server.start()


def _starts(server):
    """PostgreSQL refuses to start until the last child of a killed server has noticed and gone."""
    try:
        return server.start()
    except ServiceError:
        return None
