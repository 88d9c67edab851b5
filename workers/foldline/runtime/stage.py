"""The loop that projectors, routers and relays share: be in a group, take partitions, work, and recover.

After any failure a stage drops all that it holds in memory and takes its partitions again from their checkpoints. That
is also how it starts, so recovery is the path that runs every day.
"""

from __future__ import annotations

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NoReturn

from sqlalchemy import Connection

from foldline.errors import Fenced, FoldlineError, Outage, Stopped
from foldline.runtime import history
from foldline.runtime.feeds import Feed, Layout, slots_of
from foldline.runtime.kafka import Fetched, Member, Partition
from foldline.runtime.observe.gauges import PartitionReport, StageReport
from foldline.runtime.services import Services
from foldline.storage import checkpoints, letters
from foldline.storage.builds import Build, Builds, change_build, read_build
from foldline.storage.checkpoints import Checkpoint, Slot
from foldline.storage.redis_partials import Stale

log = logging.getLogger("foldline")

TICK = 1.0
"""Seconds between looks at the clock, the inputs and dead letters' requests."""
IDLE_WAIT = 0.25
SILENCE = 90_000
"""Longer than Kafka's default transaction timeout."""
_LONGEST_PAUSE = 8.0
_nested = threading.local()


def backoff(failures: int, chance: float) -> float:
    """Seconds to wait after that many failures in a row. The jitter keeps workers from coming back all at once."""
    return float(min(_LONGEST_PAUSE, 0.05 * 2 ** min(failures, 10)) * (1 + chance) / 2)


class _Replaced(Exception):
    """Another worker has taken a partition that the group gave to this one."""


class _Superseded(Exception):
    """The build has been redefined or retired, and the worker is about to end this stage."""


class Stage(ABC):
    def __init__(
        self,
        services: Services,
        build: Build,
        builds: Callable[[], Builds],
        feed: Feed,
        group: str,
        report: StageReport,
    ) -> None:
        self.services = services
        self.scheduler = services.scheduler
        self.build = build
        """As it was when partitions were last taken."""
        self.builds = builds
        """The worker's latest look at all builds."""
        self.feed = feed
        self.report = report
        self.ending = False
        self.has_begun = False
        """Whether it has taken its first share of the partitions, and so found nothing wrong with them."""
        self.problem: Stopped | None = None
        self.checkpoints: dict[Slot, Checkpoint] = {}
        """The partitions that it has taken, as last committed."""
        self.census = letters.Census(Counter(), set())
        self.layout: Layout | None = None
        self.member: Member | None = None
        self.releases = 0
        self.ticked_at = 0
        """Every request made before this moment is in the census."""
        self._group = group
        self._seats: dict[Partition, Slot] = {}
        self._tokens: dict[Slot, set[str]] = {}
        """What a checkpoint may hold if nobody else has taken it: one's own last token, or one left in doubt."""
        self._offsets: dict[Slot, int] = {}
        self._ended: dict[Slot, tuple[int, int]] = {}
        """Where the reader last met a partition's end, and since when nothing has followed that should have."""
        self._is_vouched_for = True
        self._next_tick = 0
        self._failures = 0
        self._failed_at = 0
        self._deferred: Exception | None = None

    # What each kind of stage adds

    relies_on_keys = False

    @abstractmethod
    def load(self, taken: Sequence[Checkpoint]) -> None:
        """Readies partitions whose checkpoints have just been taken, and starts reading them."""

    @abstractmethod
    def unload(self, slots: Collection[Slot]) -> None:
        """Forgets partitions. It does no I/O that can fail."""

    @abstractmethod
    def work(self, wait: float) -> None:
        """Does one step's work, or waits up to that many seconds for some."""

    def tick(self) -> None:  # noqa: B027
        """Runs about once a second while the stage has partitions."""

    def finish(self) -> None:  # noqa: B027
        """Completes what is under way, before partitions go to another worker."""

    def close(self) -> None:  # noqa: B027
        """Completes what is under way and leaves things tidy, before the stage ends."""

    def disconnect(self) -> None:  # noqa: B027
        """Closes clients whose state is unknown after a failure."""

    def may_start(self) -> bool:
        return True

    # The loop

    def run(self) -> None:
        while not self.ending:
            self.show_life()
            try:
                self._turn()
            except Exception as error:
                self._recover(error)
        try:
            self.close()
        except Exception as error:
            cause = error if isinstance(error, Outage | Fenced) else type(error).__name__
            self.say(logging.WARNING, f"left its last batch to the next owner: {cause}")
        self._drop()
        self._leave()

    def _turn(self) -> None:
        ticks = self.scheduler.now() >= self._next_tick
        if ticks:
            self._next_tick = self.scheduler.now() + int(1000 * TICK)
            self.survey()
            if not self.member and self._seats and self.may_start():
                topics = sorted({topic for topic, _ in self._seats})
                self.member = self.services.kafka.member(self._group, topics, self._release)
        self.report.started = True
        wait = max(0.0, min(IDLE_WAIT, (self._next_tick - self.scheduler.now()) / 1000))
        if self.member:
            self.poll(0.0 if self.checkpoints else min(wait, 0.05))
        else:
            self.scheduler.sleep(wait)
        assigned = [
            self._seats[seat] for seat in sorted(self.member.assigned if self.member else ()) if seat in self._seats
        ]
        if new := [slot for slot in assigned if slot not in self.checkpoints]:
            self._take(new)
            ticks = True
        self.has_begun |= self.member.has_joined if self.member else not self._seats
        if self.checkpoints:
            if ticks:
                self.ticked_at = self.scheduler.now()
                self.count_letters()
                self.tick()
                self._explain_silence()
            self.work(wait)
        if self.scheduler.now() - self._failed_at > 2000 * _LONGEST_PAUSE:
            self.went_well()
        self.report.down.clear()

    def show_life(self) -> None:
        self.report.polled_at = self.scheduler.now() / 1000

    def retake(self) -> NoReturn:
        raise Fenced("the build has changed")

    def poll(self, seconds: float = 0.0) -> None:
        self.show_life()
        if self.member:
            self.member.poll(seconds)
        deferred, self._deferred = self._deferred, None
        if deferred:
            raise deferred

    def survey(self) -> None:
        """Looks at the inputs. It stops on one that was replaced, and joins the group anew for one that has grown."""
        layout = self.feed.layout()
        if layout != self.layout:
            with self.services.database.begin() as connection:
                self._current_build(connection)
                stored = checkpoints.read_checkpoints(connection, self.build.id)
                for (name, _), checkpoint in stored.items():
                    if name in self.feed.inputs:
                        topic = self.feed.seat(checkpoint.slot)[0]
                        history.check_topic(self.build.name, topic, checkpoint, layout.get(name), self.relies_on_keys)
                new = [self._first_checkpoint(slot, layout) for slot in slots_of(layout) if slot not in stored]
                checkpoints.register(connection, new)
            for name in self.feed.inputs.keys() - layout.keys():
                self.say(
                    logging.WARNING, f"the topic {self.feed.inputs[name].topic} does not exist, so it counts as empty"
                )
            if self.layout is not None:
                self.layout = None
                raise _Replaced("its input has new partitions")
            self.layout = layout
            self._seats = {self.feed.seat(slot): slot for slot in slots_of(layout)}

    def _first_checkpoint(self, slot: Slot, layout: Layout) -> Checkpoint:
        input, info = self.feed.inputs[slot[0]], layout[slot[0]]
        start = input.starts.get(slot[1], 0) if input.topic_id == info.id else 0
        return Checkpoint(self.build.id, *slot, info.id, info.partitions, start)

    def _current_build(self, connection: Connection) -> Build:
        build = read_build(connection, self.build.id, lock=True)
        if build is None or build.state == "retired" or build.edition != self.build.edition:
            raise _Superseded
        return build

    def _take(self, slots: list[Slot]) -> None:
        """Replacing the token shuts out a former owner that wakes up late, and this worker's own unanswered commit."""
        self.finish()
        self.survey()
        with self.services.database.begin() as connection:
            build = self._current_build(connection)
            if self.checkpoints and build.revision != self.build.revision:
                self.retake()
            found = checkpoints.lock(connection, build.id, slots)
            if len(found) != len(slots):
                self.layout = None
                raise _Replaced("a checkpoint is gone")
            for checkpoint in found:
                if checkpoint.token not in self._tokens.get(checkpoint.slot, {checkpoint.token}):
                    raise _Replaced(f"another worker has taken partition {checkpoint.part}")
            moves = self.moves([(old, replace(old, revision=build.revision)) for old in found])
            checkpoints.move(connection, moves)
        self.build = build
        self.report.live = build.state == "live"
        if any(self._where(slot) not in self.report.partitions for slot in slots):
            self.report.rebalances["assign"] += 1
            self.say(logging.INFO, f"partitions taken: {len(slots)}")
        self.moved([new for _, new in moves])
        self.load([new for _, new in moves])

    def start_reading(self, taken: Sequence[Checkpoint]) -> None:
        slots = [checkpoint.slot for checkpoint in taken]
        earliest, ends = self.feed.earliest(slots), self.feed.ends(slots)
        for checkpoint in taken:
            topic, slot = self.feed.seat(checkpoint.slot)[0], checkpoint.slot
            history.check_offset(self.build.name, topic, checkpoint, earliest[slot], ends[slot])
        self.feed.start({checkpoint.slot: checkpoint.next_offset for checkpoint in taken})

    def read(self, limit: int, wait: float) -> list[tuple[Slot, Fetched]]:
        with self.spending("consume", time.thread_time if wait else time.perf_counter):
            runs = self.feed.read(limit, wait)
        self._is_vouched_for &= not any(run.records for _, run in runs)
        self._ended |= {slot: (run.next_offset, self.scheduler.now()) for slot, run in runs if run.at_end}
        return [(slot, run) for slot, run in runs if slot in self.checkpoints]

    def vouch(self) -> None:
        """Comes between reading and committing. A reader carries on into a recreated topic, if its offset is there."""
        if not self._is_vouched_for:
            self.survey()
            self._is_vouched_for = True

    def count_letters(self) -> None:
        with self.services.database.read() as connection:
            self.census = letters.census(connection, self.build.id)
        for slot in self.checkpoints:
            self.gauges(slot).dead_letters = self.census.letters[slot]

    def note_letters(self, made: Sequence[letters.Letter]) -> None:
        """A reason may quote the event, so the log has only where to look."""
        self.census.letters.update(letter.slot for letter in made)
        self.report.events.update("held" if letter.held else "dead" for letter in made)
        if dead := [letter for letter in made if not letter.held]:
            message = f"new dead letters: {len(dead)}; see `foldline dead-letters list`"
            self.say(logging.WARNING, message, partition=dead[0].part, offset=dead[0].record_offset)

    def room_for_letters(self, limit: int) -> int:
        """At the limit the stage stays in its group and keeps its partitions, to carry out retries and discards."""
        room = limit - self.census.letters.total()
        if room <= 0 and not self.census.requested:
            self._note_problem(
                Stopped(
                    "letters",
                    f"{self.build.name} has reached its limit of {limit:,} dead letters, and reads no further. It goes"
                    " on once there is room: see `foldline dead-letters list`, then `retry` or `discard`.",
                )
            )
        elif room > 0 and self.problem and self.problem.reason == "letters":
            self._note_problem(None)
        return room

    # Commits

    def moves(
        self, pairs: Sequence[tuple[Checkpoint, Checkpoint]], token: str = ""
    ) -> list[tuple[Checkpoint, Checkpoint]]:
        """Gives the new checkpoints their token, and remembers it in case the commit goes unanswered."""
        token = token or self.scheduler.token()
        for old, _ in pairs:
            self._tokens[old.slot] = {old.token, token}
        return [(old, replace(new, token=token)) for old, new in pairs]

    def moved(self, committed: Collection[Checkpoint]) -> None:
        for checkpoint in committed:
            slot = checkpoint.slot
            gauges = self.report.partitions.setdefault(self._where(slot), PartitionReport())
            if checkpoint.next_offset != self._offsets.get(slot):
                gauges.committed_at = self.scheduler.now() / 1000
                advance = checkpoint.next_offset - self._offsets.get(slot, checkpoint.next_offset)
                gauges.lag_events = max(0, gauges.lag_events - advance)
            self.checkpoints[slot] = checkpoint
            self._offsets[slot] = checkpoint.next_offset

    @contextmanager
    def committing(self) -> Iterator[None]:
        started, outcome = time.perf_counter(), "failed"
        try:
            yield
            outcome = "ok"
        except Fenced:
            outcome = "fenced"
            raise
        finally:
            self.report.commits[outcome] += 1
            self.report.observe_commit(time.perf_counter() - started)

    def went_well(self) -> None:
        self._failures = 0
        if (
            (self.problem or self.build.problem)
            and (not self.problem or self.problem.reason != "letters")
            and self.checkpoints
        ):
            self._note_problem(None)

    # Failures

    def _recover(self, error: Exception) -> None:
        held = list(self.checkpoints.values())
        self._drop()
        if isinstance(error, Stopped) and held:
            error = self._unless_fenced(error, held)
        self._failures += 1
        pause = backoff(self._failures, self.scheduler.random())
        if isinstance(error, Outage):
            self.report.down.add(error.dependency)
            self.say(logging.WARNING, f"{error}; trying again in {pause:.1f} s")
        elif isinstance(error, Stale):
            self.say(logging.WARNING, "Redis does not hold what was written to it; filling it again from the journal")
        elif isinstance(error, Fenced | _Superseded):
            self.say(logging.INFO, "its checkpoints have changed; reading them again")
        elif isinstance(error, _Replaced):
            self.say(logging.INFO, f"{error}; joining the group again")
            self._leave()
        else:
            if not isinstance(error, FoldlineError):
                log.error("unexpected error", exc_info=error, extra={"stage": self.build.name})
            self._note_problem(
                error if isinstance(error, Stopped) else Stopped("error", f"{type(error).__name__}: {error}")
            )
            self._leave()
            pause = _LONGEST_PAUSE / 2
        self._next_tick = 0
        self._pause(pause)
        self._failed_at = self.scheduler.now()

    def _unless_fenced(self, error: Stopped, held: Sequence[Checkpoint]) -> Exception:
        """To a former owner, a table that a promotion has renamed or a cursor that has moved on looks like damage."""
        try:
            with self.services.database.read() as connection:
                stored = checkpoints.read_checkpoints(connection, self.build.id)
        except Outage as outage:
            return outage
        for own in held:
            now = stored.get(own.slot)
            if not now or now.revision != own.revision or now.token not in self._tokens.get(own.slot, ()):
                return Fenced("a checkpoint has been changed by another worker")
        return error

    def _pause(self, seconds: float) -> None:
        until = self.scheduler.now() + 1000 * seconds
        while not self.ending and (left := (until - self.scheduler.now()) / 1000) > 0:
            self.scheduler.sleep(min(left, IDLE_WAIT))
            try:
                self.poll()
            except FoldlineError:
                self._leave()

    def _note_problem(self, problem: Stopped | None) -> None:
        text = str(problem) if problem else None
        if text == (self.problem and str(self.problem)) and text == self.build.problem:
            return
        if problem:
            # The text of an unexpected error may quote an event, so it stays out of the log.
            cause = "`foldline status` shows the error" if problem.reason == "error" else text
            self.say(logging.ERROR, f"stopped: {cause}", reason=problem.reason)
        elif self.problem:
            self.say(logging.INFO, "running again")
        self.problem, self.report.stopped = problem, problem.reason if problem else None
        with suppress(Outage):
            with self.services.database.begin() as connection:
                change_build(connection, self.build, problem=text)
            self.build = replace(self.build, problem=text)

    def _release(self, seats: set[Partition], lost: bool) -> None:
        slots = [self._seats[seat] for seat in seats if seat in self._seats]
        if not slots:
            return
        self.releases += 1
        self.report.rebalances["lost" if lost else "revoke"] += 1
        if taken := [slot for slot in slots if slot in self.checkpoints]:
            try:
                self.finish()
                self.feed.stop(taken)
            except Exception as error:
                self._deferred = error
            self.unload(taken)
        for slot in slots:
            for known in (self.checkpoints, self._tokens, self._offsets):
                known.pop(slot, None)
            self.report.partitions.pop(self._where(slot), None)

    def _drop(self) -> None:
        self.unload(list(self.checkpoints))
        self.checkpoints.clear()
        self._ended.clear()
        self.feed.close()
        self.disconnect()
        self._deferred = None

    def _leave(self) -> None:
        member, self.member = self.member, None
        if member:
            member.close()
        self._tokens.clear()
        self._offsets.clear()
        self.report.partitions.clear()

    # Reporting

    def _where(self, slot: Slot) -> tuple[str, int]:
        input = self.feed.inputs[slot[0]]
        return input.topic or input.store or "", slot[1]

    def gauges(self, slot: Slot) -> PartitionReport:
        return self.report.partitions.get(self._where(slot)) or PartitionReport()

    def measure_lag(self) -> None:
        """Runs on another thread, so that lag keeps rising while this one is stuck."""
        ends = self.feed.ends(list(self._offsets))
        offsets: Mapping[Slot, int] = dict(self._offsets)
        for slot in ends.keys() & offsets.keys():
            gauges = self.gauges(slot)
            gauges.lag_events = max(0, ends[slot] - offsets[slot])
            gauges.behind_since = (gauges.behind_since or self.scheduler.now() / 1000) if gauges.lag_events else None

    def _explain_silence(self) -> None:
        """The reader has come to a partition's end, and yet the log goes on."""
        now = self.scheduler.now()
        for slot, (offset, since) in self._ended.items():
            hidden = self.gauges(slot).lag_events
            if not hidden or self.problem or offset != self._offsets.get(slot):
                self._ended[slot] = offset, now
            elif now - since > SILENCE:
                self._ended[slot] = offset, now
                message = (
                    f"an open Kafka transaction on {self._where(slot)[0]} hides {hidden:,} offsets, and timeouts wait"
                )
                self.say(logging.WARNING, message, partition=slot[1], offset=offset)

    def working_on(self, slot: Slot, timestamps: Sequence[int]) -> None:
        if timestamps:
            self.gauges(slot).behind_since = min(timestamps[0], self.scheduler.now()) / 1000

    def caught_up(self, slot: Slot) -> None:
        gauges = self.gauges(slot)
        if not gauges.lag_events:
            gauges.behind_since = None

    @contextmanager
    def spending(self, phase: str, clock: Callable[[], float] = time.perf_counter) -> Iterator[None]:
        """Time in a phase inside this one counts only there."""
        started, beside = clock(), getattr(_nested, "seconds", 0.0)
        _nested.seconds = 0.0
        try:
            yield
        finally:
            seconds = clock() - started
            self.report.spend(phase, max(0.0, seconds - _nested.seconds))
            _nested.seconds = beside + seconds

    def say(self, level: int, message: str, **where: int | str) -> None:
        log.log(level, message, extra={"stage": self.build.name, "version": self.build.version, **where})
