"""One process's work: deploy the topology, keep a thread for each stage that it should run, and promote rebuilds."""

from __future__ import annotations

import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from foldline.errors import Denied, FoldlineError, Outage, Stopped
from foldline.runtime import upstream
from foldline.runtime.deploy.commands import unknown
from foldline.runtime.deploy.plan import deploy
from foldline.runtime.deploy.promotion import Promotion
from foldline.runtime.draining import Drain
from foldline.runtime.observe.gauges import StageReport
from foldline.runtime.roster import Edition, Roster
from foldline.runtime.services import Services, Task
from foldline.runtime.stage import Stage, backoff
from foldline.storage import letters
from foldline.storage.builds import REFILL, Build, Builds, read_builds
from foldline.storage.checkpoints import read_checkpoints
from foldline.storage.redis_client import redis_errors
from foldline.topology.plan import Topology

log = logging.getLogger("foldline")

_LOOK = 1.0
_EAGER_LOOK = 0.1
"""Between looks at the builds, while a drain or a promotion is near its end."""
_NAP = 0.25
_MEASURE = 2.0
_DRAIN_PATIENCE = 10_000
_SHUTDOWN_PATIENCE = 45_000


def select(topology: Topology, only: Collection[str] = (), without: Collection[str] = ()) -> list[str]:
    names = [*topology.streams, *topology.projectors]
    for name in (*only, *without):
        if name not in names:
            raise unknown("projector or stream", name, names)
    return [name for name in names if (not only or name in only) and name not in without]


@dataclass
class _Running:
    stage: Stage
    task: Task


class Worker:
    """With `drain_from`, it ends once all that the sources held at that moment has been folded."""

    def __init__(self, services: Services, names: Collection[str], drain_from: int | None = None) -> None:
        self._services = services
        self._scheduler = services.scheduler
        self._roster = Roster(services, names)
        self._drain = None if drain_from is None else Drain(services, drain_from)
        self._builds = Builds([])
        self._running: dict[tuple[Edition, str], _Running] = {}
        self._ended: list[_Running] = []
        self._refilled: set[int] = set()
        self._promotions: dict[Edition, Promotion] = {}
        self._idle: dict[str, StageReport] = {}
        """Stands in for the stages that do not run: before the start, and where the topology is outdated."""
        self._drained_at: int | None = None
        self._started = False
        self._stopping = False

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._stopping = True

    @property
    def ready(self) -> bool:
        return (
            self._started and not self._stopping and all(report.started or report.stopped for report in self.reports())
        )

    def reports(self) -> list[StageReport]:
        return [running.stage.report for running in list(self._running.values())] + list(self._idle.values())

    def run(self) -> None:
        self._start()
        self._scheduler.start("lag", self._measure_lag)
        try:
            failures = 0
            while not self._stopping:
                try:
                    pause, failures = self._look(), 0
                except Outage as outage:
                    failures += 1
                    pause = backoff(failures, self._scheduler.random())
                    log.debug(f"cannot look at the builds: {outage}")
                self._nap(pause)
        finally:
            self._stopping = True
            self._end_all()

    def _start(self) -> None:
        services, failures = self._services, 0
        self._idle = {name: self._report(name) for name in self._roster.names}
        projectors = [each for name, each in services.topology.projectors.items() if name in self._roster.names]
        streams = [each for name, each in services.topology.streams.items() if name in self._roster.names]
        topics = [each.topic for each in (*streams, *(projector.reads for projector in projectors)) if each.topic]
        while not self._stopping:
            try:
                services.kafka.describe(topics[:1])  # Deploying asks Kafka nothing where nothing has changed.
                if any(projector.correlations or projector.dedupe for projector in projectors):
                    self._check_redis()
                for step in deploy(services):
                    if step.outcome != "nothing" or step.reason:
                        log.log(logging.WARNING if step.outdated else logging.INFO, str(step))
                return
            except Denied:
                raise
            except Outage as outage:
                failures += 1
                pause = backoff(failures, self._scheduler.random())
                log.warning(f"{outage}; trying again in {pause:.1f} s")
                for report in self._idle.values():
                    report.down = report.uses = {outage.dependency}
                self._nap(pause)

    def _check_redis(self) -> None:
        """Wrong credentials end the start-up. An outage is left to the stages that need Redis."""
        try:
            with redis_errors():
                self._services.redis.ping()
        except Denied:
            raise
        except Outage as outage:
            log.warning(str(outage))

    def _report(self, name: str, stopped: str | None = None) -> StageReport:
        topology = self._services.topology
        if name in topology.streams:
            return StageReport("router", name, topology.streams[name].version, stopped=stopped)
        return StageReport("projector", name, topology.projectors[name].version, stopped=stopped)

    def _nap(self, seconds: float) -> None:
        until = self._scheduler.now() + 1000 * seconds
        while not self._stopping and (left := (until - self._scheduler.now()) / 1000) > 0:
            self._scheduler.sleep(min(left, _NAP))
            for report in list(self._idle.values()):
                report.polled_at = self._scheduler.now() / 1000

    def _look(self) -> float:
        """Gives the seconds until the next look."""
        with self._services.database.read() as connection:
            self._builds = read_builds(connection, self._services.topology.name)
        builds = self._roster.builds(self._builds)
        self._reconcile(builds)
        self._started = True
        if self._promote(builds):
            return 0.0
        if self._drain and self._is_drained(self._drain, builds):
            self._stopping = True
        eager = self._drain or any(build.promote or build.paused_until > self._scheduler.now() for build in builds)
        return _EAGER_LOOK if eager else _LOOK

    def _reconcile(self, builds: list[Build]) -> None:
        wanted = {
            (build.edition, group): make
            for build in builds
            for group, make in self._roster.stages(build, lambda: self._builds).items()
            if not (group.endswith(".refill") and self._is_refilled(build))
        }
        for key in self._running.keys() - wanted.keys():
            self._ended.append(self._running.pop(key))
            self._ended[-1].stage.ending = True
        self._ended = [running for running in self._ended if not running.task.done()]
        for key, make in wanted.items():
            if key not in self._running:
                stage = make()
                self._running[key] = _Running(stage, self._scheduler.start(key[1], stage.run))
            elif self._running[key].task.done():
                self._running[key].task.result()
        outdated = [name for name in self._roster.names if not any(build.name == name for build in builds)]
        self._idle = {name: self._report(name, "outdated") for name in outdated}

    def _is_refilled(self, stream: Build) -> bool:
        if stream.id not in self._refilled:
            with self._services.database.read() as connection:
                done = upstream.refilled(stream, read_checkpoints(connection, stream.id))
                if done and not any(name == REFILL for name, _ in letters.census(connection, stream.id).letters):
                    self._refilled.add(stream.id)
        return stream.id in self._refilled

    def _promote(self, builds: list[Build]) -> bool:
        heirs = [build for build in builds if build.state != "live"]
        self._promotions = {
            build.edition: self._promotions.get(build.edition)
            or Promotion(self._services, self._roster.topology_of(build), build)
            for build in heirs
        }
        promoted = [promotion.advance(self._builds) for promotion in self._promotions.values()]
        for (edition, _), running in self._running.items():
            promotion = self._promotions.get(edition)
            running.stage.report.rebuild_progress = promotion.progress if promotion else None
        return any(promoted)

    def _is_drained(self, drain: Drain, builds: list[Build]) -> bool:
        """A stopped stage and its readers are not waited for. It fails the drain once the rest is done."""
        stages = {running.stage.build.id: running.stage for running in self._running.values()}
        problems = {each.stage.build.id: each.stage.problem for each in self._running.values() if each.stage.problem}
        for build in builds:
            stream = self._builds.upstream(build)
            if build.id in problems or (stream and stream.id in problems):
                continue
            if not (
                drain.stream_is_done(build) if build.is_stream else drain.projector_is_done(build, stages[build.id])
            ):
                return False
        self._drained_at = self._drained_at or self._scheduler.now()
        patient = self._scheduler.now() - self._drained_at < _DRAIN_PATIENCE
        # The checkpoints of a restored database look done. Only a stage that takes them can tell that they are not.
        starting = {each.stage.build.id for each in self._running.values() if not each.stage.has_begun}
        if patient and starting - problems.keys():
            return False
        for build in builds if not problems else ():
            promotion = self._promotions.get(build.edition)
            # A blocked one is left level too, so that `promote --force` needs no worker.
            if promotion and ((build.promote and not promotion.obstacle) or (patient and not promotion.level)):
                return False
        reasons = [f"{stages[id].build.name} has stopped: {problem}" for id, problem in problems.items()]
        reasons += [f"{name} was not run, because a newer topology is deployed" for name in self._idle]
        if reasons:
            raise Stopped("error", "\n".join(reasons))
        return True

    def _measure_lag(self) -> None:
        while not self._stopping:
            for running in list(self._running.values()):
                with suppress(FoldlineError):
                    running.stage.measure_lag()
            self._nap(_MEASURE)

    def _end_all(self) -> None:
        running = [*self._running.values(), *self._ended]
        for each in running:
            each.stage.ending = True
        until = self._scheduler.now() + _SHUTDOWN_PATIENCE
        while not all(each.task.done() for each in running):
            if self._scheduler.now() > until:
                log.warning("a stage is stuck; its last batch is left to the next owner")
                return
            self._scheduler.sleep(0.02)
