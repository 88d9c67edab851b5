"""One seed's run: a storm of traffic and faults, then calm until everything has converged."""

import logging
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from foldline.errors import Outage
from foldline.runtime import router, stage, worker
from foldline.runtime.deploy import commands, comparing, promotion, stored
from foldline.runtime.positions import Position
from foldline.runtime.projector import clock, committer, intake
from foldline.runtime.projector import stage as projector
from foldline.runtime.services import Services
from foldline.runtime.waiting import NotFolded, Waiter
from foldline.storage import journal, letters
from foldline.wire import codecs
from tests.simulation import kafka, project, redis, sql, traffic
from tests.simulation.broker import Broker
from tests.simulation.oracle import Oracle, require
from tests.simulation.scheduler import Killed, Loop, Process, Violation
from tests.simulation.weather import FAILURES, KINDS, Weather

PATIENCE = 60
"""Seconds of calm after which everything must have converged."""


class RashIntake(intake.Intake):
    """Takes every batch for dense, so that this project, which always loads rows, has to read its records again."""

    def runs(self, batch, progress):
        self._folds_twice = False
        return super().runs(batch, lambda: None if batch.changes.letters else 0)


_KNOBS = [
    (projector, "CACHED_PARTIALS", [0, 2, 6, 1000]),
    (projector, "PINNED_PARTIALS", [0, 2, 1000]),
    (projector, "FLUSH_EVERY", [0, 5000]),
    (projector, "COMPACT_EVERY", [0, 10_000]),
    (projector, "JOURNAL_SLACK", [2, 8, 100]),
    (projector, "_TIMEOUTS_AT_ONCE", [1, 10_000]),
    (intake, "LARGEST_BATCH", [2, 5, 32_000, 32_000]),
    (intake, "LARGEST_DENSE_BATCH", [5, 1_000_000, 1_000_000]),
    (projector, "Intake", [intake.Intake, intake.Intake, RashIntake]),
    (intake, "LARGEST_PART", [1, 3, 8000]),
    (intake, "_FIRST_BATCH", [1, 3, 250]),
    (committer, "WORTH_A_THREAD", [1, 1, 2, 1000]),
    (journal, "_PAGE_ENTRIES", [1, 500]),
    (router, "BATCH", [10, 20_000]),
    (router, "LETTER_LIMIT", [3, 10_000]),
    (stage, "TICK", [0.4, 1.0, 1.0, 1.0]),
]


def _once(function, key):
    results = {}

    def remembered(*arguments):
        if (found := key(*arguments)) not in results:
            results[found] = function(*arguments), arguments  # The arguments are kept, so that their ids stay theirs.
        return results[found][0]

    return remembered


_PURE = [
    (codecs, "fingerprint", cache(codecs.fingerprint)),
    (projector, "Program", _once(projector.Program, lambda topology, part: (id(topology), id(part)))),
    (stored, "restore", _once(stored.restore, lambda definition, running: (definition.to_json(), id(running)))),
    (stored, "describe", _once(stored.describe, lambda topology, part: (id(topology), id(part)))),
]
"""These would otherwise take a fifth of a run, to give the same results in each."""


@contextmanager
def _setting(owner, name, value):
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


class _Log(logging.Handler):
    """Nothing in a run is cause for an error, but a stage's limit of dead letters."""

    def __init__(self, loop):
        super().__init__()
        self._loop = loop

    def emit(self, record):
        text = record.getMessage()
        self._loop.note(f"LOG {text}")
        if record.levelno >= logging.ERROR and "has reached its limit" not in text:
            raise Violation(f"a worker logged: {text}") from (record.exc_info[1] if record.exc_info else None)


class World:
    def __init__(self, seed, trace=None, changing=False):
        template = project.template()
        self.loop = loop = Loop(seed, trace)
        self.chance = chance = loop.random
        self.variant = project.Variant(
            chance.choice(["in place"] * 6 + ["topics"] * 5 + ["store"]), chance.random() < 0.5
        )
        changes = ["upgrade", "rollback"] + ["partitions"] * 2 * (self.variant.input != "in place")
        self.change = chance.choice(changes) if chance.random() < 0.1 or changing else None
        self.grace = chance.choice([400] * 5 + [clock.GRACE])
        self.storm = chance.choice([2, 2, 2, 3, 5]) + 3 * bool(self.change)
        self.staff = chance.choice([1, 2, 2, 2, 2, 3])
        kinds = chance.sample(KINDS, chance.randint(1, len(KINDS)))
        self.weather = Weather(loop, chance.choice([0.001, 0.003, 0.006, 0.012]), kinds, longest_freeze=4)
        self.broker = Broker(loop, session_timeout=chance.choice([0.3, 0.6, 1.5]))
        self.redis = redis.Server()
        self.database = sql.Server(loop, template)
        self.events = traffic.plan(
            chance, self.variant, chance.choice([3, 6, 6, 10, 20]), self.storm - 1, chance.choice([0, 0, 0.08, 0.2])
        )
        self.slack = chance.choice([0, self.grace // 4])
        self.oracle = Oracle(self.events, self.broker, self.database, self.slack)
        self.edition = 1, 1
        """The projector's and the stream's version in the topology that new workers get."""
        self.workers = {}
        self._hired = 0
        self._mended = False
        self._tasks = []

    def run(self):
        """Raises `Violation`."""
        log = logging.getLogger("foldline")
        settings = [(owner, name, self.chance.choice(values)) for owner, name, values in _KNOBS]
        settings += [(owner, "GRACE", self.grace) for owner in (clock, committer, projector, comparing, promotion)]
        self.loop.note(f"{self.variant} {self.change} {[(name, value) for _, name, value in settings]}")
        settings += [
            (log, "handlers", [_Log(self.loop)]),
            (log, "propagate", False),
            *_PURE,
        ]
        with ExitStack() as stack:
            for setting in settings:
                stack.enter_context(_setting(*setting))
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.DEBUG if self.loop.trace else logging.ERROR)
            self.loop.run(self._story)

    def _services(self, process):
        services = Services(project.topology(self.variant, *self.edition))
        services.scheduler = process
        services.kafka = kafka.Cluster(self.broker, process)
        services.redis = redis.Client(self.redis, process)
        services.database = sql.Client(self.database, process)
        return services

    def _story(self):
        loop, outside = self.loop, Process(self.loop, "outside")
        self.outside = self._services(outside)
        self._prepare()
        to_store = [event for event in self.events if event.source == "payments" and self.variant.input == "store"]
        to_topics = [event for event in self.events if event not in to_store]
        parts = {
            "producer": lambda: traffic.write_topics(to_topics, self.broker),
            "application": lambda: traffic.write_store(to_store, self.outside),
            "mishaps": self._mishaps,
            "release": self._release,
            "reader": lambda: self._wait_for(to_topics),
        }
        self._tasks = [outside.start(name, function) for name, function in parts.items()]
        operator = outside.start("operator", self._operate)
        while waiting := self._unfinished():
            require(loop.time < self.storm + PATIENCE, f"no convergence: {waiting}")
            if loop.time >= self.storm:
                self.weather.rate = 0
            if operator.done():
                operator.result()
            self._keep_staffed()
            loop.wait(0.2)
        self._stop(list(self.workers))
        self.oracle.check_finally()
        if self.variant.shared:
            self.oracle.check_totals()

    def _prepare(self):
        for topic in ("orders", "payments"):
            self.broker.create(topic, self.chance.choice([1, 2, 2, 3]))
        flawed = {flaw: [event.n for event in self.events if event.flaw == flaw] for flaw in ("broken", "refused")}
        timeouts = [event.n for event in self.events if event.flaw == "refused timeout"]
        project.BROKEN.clear()
        project.BROKEN.update(flawed["broken"])
        rows = [("event", n) for n in flawed["refused"]] + [("timeout", n) for n in timeouts]
        self.database.direct.executemany("INSERT INTO refused VALUES (?, ?)", rows)
        for version in (1, 2) if self.variant.input != "in place" else ():
            stream = project.topology(self.variant, 1, version).streams["by_order"]
            self.broker.record_limits[stream.topic] = traffic.LARGE
        self.database.after_commit = self.oracle.check_always

    def _unfinished(self):
        for task in self._tasks:
            if not task.done():
                return f"the {task.name} has not finished; {self.oracle.missing()}"
            task.result()
        return self.oracle.missing()

    # Workers

    def _hire(self):
        self._hired += 1
        skew = self.chance.randint(-self.slack, self.slack)
        process = Process(self.loop, f"worker-{self._hired}", self.weather, skew)
        services = self._services(process)
        running = worker.Worker(services, worker.select(services.topology))
        self.workers[process] = running, process.start("main", running.run)
        self.loop.note(f"{process.name} starts with versions {self.edition}")

    def _keep_staffed(self):
        for process, (_, task) in list(self.workers.items()):
            if task.done():
                with suppress(Killed):
                    task.result()
                del self.workers[process]
        if len(self.workers) < self.staff and (not self.workers or self.chance.random() < 0.5):
            self._hire()

    def _stop(self, processes):
        stopping = [self.workers[process] for process in processes if process in self.workers]
        for running, _ in stopping:
            running.stop()
        for _, task in stopping:
            with suppress(Killed):
                task.result()

    # Mishaps

    def _mishaps(self):
        chance, loop = self.chance, self.loop
        kinds = [self._lose_redis] * 4 + [self._freeze, self._stall] * 2
        kinds += [self._outage, self._restart, self._forget_cursors]
        for moment in sorted(chance.uniform(0.3, self.storm) for _ in range(chance.choice([0, 1, 2, 4]))):
            loop.wait(max(0, moment - loop.time))
            mishap = chance.choice(kinds)
            loop.note(f"MISHAP {mishap.__name__}")
            self.weather.counts[mishap.__name__.strip("_").replace("_", " ")] += 1
            mishap()
        loop.wait(max(0, self.storm - loop.time))

    def _lose_redis(self):
        """A flush, the eviction of one key, or a restart from an old snapshot."""
        how = self.chance.choice(["flush", "evict", "snapshot"])
        if how == "evict" and self.redis.data:
            del self.redis.data[self.chance.choice(sorted(self.redis.data))]
            return
        kept = self.redis.snapshot() if how == "snapshot" else {}
        self.loop.wait(self.chance.random() * (how == "snapshot"))
        self.redis.data, self.redis.scripts = kept, {}

    def _outage(self):
        self.weather.down_until[self.chance.choice(list(FAILURES))] = self.loop.time + self.chance.uniform(0.2, 3)

    def _stall(self):
        """Lag: partners wait upstream, or a backlog builds up."""
        topic = self.chance.choice(sorted(self.broker.topics))
        partition = self.chance.randrange(len(self.broker.topics[topic].logs))
        self.broker.stall(topic, partition, self.chance.uniform(1, 3))

    def _restart(self):
        if self.workers:
            self.workers[self.chance.choice(list(self.workers))][0].stop()

    def _freeze(self):
        if running := [process for process in self.workers if process.alive and not process.frozen]:
            self.chance.choice(running).freeze(self.chance.uniform(0.5, 4))

    def _forget_cursors(self):
        """Kafka forgets the offsets of a group that has long been empty. A refill stops on that, by design."""
        staff, self.staff = self.staff, 0
        for process in self.workers:
            process.crash()
        self.loop.wait(2.1)
        for name, group in self.broker.groups.items():
            if not name.endswith(".refill"):
                group.cursors = {}
        self.staff = staff

    # People

    def _operate(self):
        """Retries dead letters, at first in vain. At some point the causes are mended."""
        mends_at = self.chance.uniform(1, self.storm + 3)
        while True:
            self.loop.wait(self.chance.uniform(0.2, 1.2) + max(0, self.loop.time - 20) / 10)
            with suppress(Outage):
                if self.loop.time > mends_at and not self._mended:
                    self._mend()
                if self._mended or self.chance.random() < 0.3:
                    self._request()

    def _mend(self):
        with self.outside.database.begin() as connection:
            connection.exec_driver_sql("DELETE FROM refused")
        project.BROKEN.clear()
        self.broker.record_limits.clear()
        self._mended = True

    def _request(self):
        garbage = {event.origin for event in self.events if event.flaw == "garbage"}
        rows = self.database.rows(
            "SELECT id, source, source_part, source_offset FROM foldline_dead_letters WHERE request IS NULL"
        )
        if rows:
            with self.outside.database.begin() as connection:
                letters.change(connection, [row[0] for row in rows if row[1:] in garbage], request="discard")
                letters.change(connection, [row[0] for row in rows if row[1:] not in garbage], request="retry")

    def _wait_for(self, events):
        """Once `wait_for` returns, the event's rows can be read."""
        events = [event for event in events if event.flaw not in ("garbage", "aborted")]
        for event in self.chance.sample(events, min(len(events), self.chance.choice([0, 0, 1, 2]))):
            while not event.written:
                self.loop.wait(0.1)
            topic, partition, offset = event.origin
            reached, pause = (
                Waiter(self.outside, "folding", Position({(topic, partition): (offset, offset)}), True),
                0.01,
            )
            with suppress(NotFolded, Outage):
                while not reached():
                    self.loop.wait(pause := min(1, 2 * pause))
                self.oracle.check_readable(event)

    def _release(self):
        if not self.change:
            return
        self.loop.wait(self.chance.uniform(0.5, 3))
        while self.oracle.live()[0] is None:
            self.loop.wait(0.2)
        first = self.oracle.live()[0]
        self._roll_out((1, 2) if self.change == "partitions" else (2, 1))
        while self.oracle.live()[0] == first:
            self.loop.wait(0.2)
        if self.change == "rollback":
            self._roll_out((1, 1))
            while self.oracle.live()[0] != first:
                with suppress(Outage):
                    commands.request_promotion(self._services(self.outside.scheduler), "folding", 1, force=False)
                self.loop.wait(3)

    def _roll_out(self, edition):
        self.edition = edition
        for process in list(self.workers):
            self._hire()
            self.loop.wait(self.chance.random())
            self._stop([process])
