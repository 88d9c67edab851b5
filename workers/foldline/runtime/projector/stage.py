"""What a projector does in each turn of the loop: requests, timeouts, events, and the upkeep of its partials."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from foldline.engine.packing import Packing
from foldline.engine.partials import Timeout, timeout_events
from foldline.engine.program import Program
from foldline.engine.routing import KeyedBy
from foldline.errors import Stopped
from foldline.runtime.decoding import Decoder, decode, decoder_for
from foldline.runtime.feeds import TopicFeed
from foldline.runtime.observe.gauges import StageReport
from foldline.runtime.projector.batch import Batch, Partition, Piece
from foldline.runtime.projector.clock import GRACE, Clock
from foldline.runtime.projector.committer import Committer
from foldline.runtime.projector.intake import Intake
from foldline.runtime.projector.memory import Memory
from foldline.runtime.projector.outlets import Outlets
from foldline.runtime.projector.tables import Tables
from foldline.runtime.services import Services
from foldline.runtime.stage import Stage
from foldline.storage import checkpoints, journal, letters
from foldline.storage.builds import Build, Builds
from foldline.storage.checkpoints import Checkpoint, Slot
from foldline.storage.letters import Review
from foldline.storage.sql.swap import finish_swaps
from foldline.topology.plan import Source, Topology
from foldline.wire.records import Events, Reading

CACHED_PARTIALS = 120_000
"""Across all of a projector's partitions in one process."""
PINNED_PARTIALS = 20_000
FLUSH_EVERY = 5000
COMPACT_EVERY = 30_000
JOURNAL_SLACK = 100
_TIMEOUTS_AT_ONCE = 10_000


class Projector(Stage):
    def __init__(self, services: Services, topology: Topology, build: Build, builds: Callable[[], Builds]) -> None:
        self._topology = topology
        self._projector = projector = topology.projectors[build.name]
        self._program = Program(topology, projector)
        self._has_partials = bool(projector.correlations or projector.dedupe)
        uses = {"kafka", "sql", *(["redis"] if self._has_partials else [])}
        report = StageReport("projector", build.name, build.version, live=build.state == "live", uses=uses)
        feed = TopicFeed(services, build.group, build.blueprint.inputs)
        super().__init__(services, build, builds, feed, build.group, report)
        reads = projector.reads
        self._keyed_by = KeyedBy(topology, reads) if isinstance(reads, Source) and reads.keyed_by else None
        self.relies_on_keys = bool(self._keyed_by) or not isinstance(reads, Source)
        self._packing = Packing(projector)
        self._partitions: dict[Slot, Partition] = {}
        self._intake = Intake(self, self._partitions, self._decode, projector.batch)
        self._clock = Clock(self)
        self._decoder: Decoder | None = None
        self._shown: dict[Slot, int] = {}
        self._events_at_tick = 0

    # Taking and releasing partitions

    def load(self, taken: Sequence[Checkpoint]) -> None:
        services = self.services
        finish_swaps(services.database)
        if self._decoder is None:
            codecs = services.codecs(self._topology)
            self._outlets = Outlets(services, codecs, self._program.outlets)
            self._committer = Committer(self, self._program, self._partitions, self._outlets, self._intake)
            self._decoder = decoder_for(services, codecs, self._projector.reads, self._program.handles)
        committer = self._committer
        committer.tables = Tables(services.database, self._program, self.build)
        committer.has_commands = True
        self.start_reading(taken)
        with services.database.read() as connection:
            parts = [checkpoint.part for checkpoint in taken if checkpoint.journal]
            tokens = journal.last_tokens(connection, self.build.id, parts)
            held = {checkpoint.slot: letters.holds(connection, self.build.id, checkpoint.slot) for checkpoint in taken}
        for checkpoint in taken:
            memory = Memory(services, self.build, checkpoint.part, self._packing, self.show_life)
            if self._has_partials:
                with self.spending("redis"):
                    memory.restore(tokens.get(checkpoint.part, ""), checkpoint.partials)
            if checkpoint.through is not None:
                memory.partials.clock = checkpoint.through - GRACE
            slot = checkpoint.slot
            self._partitions[slot] = Partition(
                slot, memory, held[slot], checkpoint.events, checkpoint.soonest, checkpoint.partials > 0
            )
            self._partitions[slot].compacted_at = self.scheduler.now()
        self._shown.clear()

    def finish(self) -> None:
        if self._partitions:
            self._committer.settle()

    def close(self) -> None:
        if self._partitions and self._committer.settle():
            self._tidy(idle=True)
            self._show_offsets()

    def unload(self, slots: Collection[Slot]) -> None:
        for slot in slots:
            self._partitions.pop(slot, None)
        if self._decoder:
            committer = self._committer
            committer.abandon()
            committer.tables.forget()
            self._intake.forget(slots)

    def disconnect(self) -> None:
        self._clock.forget()
        if self._decoder:
            self._outlets.close()
            self._committer.verdicts.clear()

    # Working

    def tick(self) -> None:
        if self.build.state != "live":
            with self.services.database.read() as connection:
                self._committer.verdicts |= dict.fromkeys(letters.discarded(connection, self.build))
        self._clock.start(self.ticked_at, list(self.checkpoints))
        events = sum(checkpoint.events for checkpoint in self.checkpoints.values())
        self._tidy(idle=events == self._events_at_tick and not self._committer.busy)
        self._events_at_tick = events
        self._show_offsets()

    def work(self, wait: float) -> None:
        committer = self._committer
        if committer.has_commands:
            with self.spending("produce"):
                self.report.outbox_pending = self._outlets.send(self.build, [part for _, part in self.checkpoints])
            committer.has_commands = bool(self.report.outbox_pending)
        current = self.builds().by_id(self.build.id)
        if current and current.revision > self.build.revision:
            self.retake()
        if requested := sorted(self.census.requested & self.checkpoints.keys()):
            self._review(self._partitions[requested[0]])
        elif (current and current.paused_until > self.scheduler.now()) or self.room_for_letters(
            self._projector.letter_limit
        ) <= 0:
            committer.settle()
            self.scheduler.sleep(min(wait, 0.05))
        else:
            self._note_mark()
            busy = self._time_out() or committer.busy or committer.has_commands
            next_look = self._clock.next_look
            wait = wait if next_look is None else max(0.0, min(wait, (next_look - self.scheduler.now()) / 1000))
            self._fold_events(0.0 if busy else wait)
            self._bound_memory()

    def _note_mark(self) -> None:
        if mark := self._clock.mark():
            for partition in self._partitions.values():
                # In place, a mark knows only the partitions that were this worker's when it was made.
                if self.build.blueprint.upstream or partition.slot[1] in mark.ends:
                    partition.mark = partition.mark or mark

    def _fold_events(self, wait: float) -> None:
        committer = self._committer
        news = not committer.busy and any(map(committer.has_news, self._partitions.values()))
        pieces = self._intake.next_pieces(self._intake.size, 0.0 if news else wait)
        if pieces or news:
            committer.apply(Batch(pieces))
        else:
            committer.settle()

    def _decode(self, pieces: Sequence[Piece]) -> None:
        assert self._decoder
        with self.spending("decode"):
            runs = [(piece.fetched, piece.position) for piece in pieces if piece.fetched]
            for piece, events in zip(pieces, decode(self._decoder, runs, pieces[0].read_at), strict=True):
                piece.events = events
                self._check_keys(piece)

    def _check_keys(self, piece: Piece) -> None:
        assert self.layout and piece.fetched
        slot, records = piece.partition.slot, piece.fetched.records
        if self._keyed_by and (
            stray := self._keyed_by.first_stray(piece.events, slot[1], self.layout[slot[0]].partitions)
        ):
            self.survey()
            raise Stopped(
                "keyed_by",
                f"{self._projector.reads.place}: the source {slot[0]} is not partitioned as its `keyed_by` says. The"
                f" record at offset {records.offsets[stray[0]]} of {records.topic} partition {slot[1]} belongs on"
                f" partition {stray[1]}. Mend `keyed_by` or `partitioner`, or have {self.build.name} read a stream;"
                " either needs a higher `version`.",
            )

    def _time_out(self) -> bool:
        """Fires one batch of what is due, and says whether there was any."""
        committer = self._committer

        def is_due(partition: Partition) -> bool:
            soonest = partition.soonest
            return soonest is not None and soonest < partition.memory.partials.clock and partition.awaited is not None

        if not any(map(is_due, self._partitions.values())) or not committer.settle():
            return False
        pieces, room = [], min(self._intake.size, _TIMEOUTS_AT_ONCE)
        for partition in sorted(filter(is_due, self._partitions.values()), key=lambda each: each.soonest or 0):
            if not room:
                break
            with self.spending("redis"):
                timeouts, following = partition.memory.timeouts(room, partition.held | (partition.awaited or set()))
            if timeouts:
                pieces.append(Piece(partition, timeout_events(self._projector, timeouts)))
                room -= len(timeouts)
            else:
                partition.soonest = following
        if pieces:
            committer.apply(Batch(pieces))
        return bool(pieces)

    def _review(self, partition: Partition) -> None:
        committer, slot = self._committer, partition.slot
        if not committer.settle():
            return
        self._outlets.close()  # The cure for a command that was too large is a new limit on its topic.
        with self.services.database.read() as connection:
            review = Review.of(letters.read(connection, self.build.id, slot), self._intake.size)
            contents = letters.contents_of(connection, [letter.id for letter in review.replay])
        replayed = [self._replay(letter, contents[letter.id]) for letter in review.replay]
        events = Events.of([one.values[0] for one in replayed], [one.metas[0] for one in replayed])
        committer.apply(Batch([Piece(partition, events)], review))
        with self.services.database.read() as connection:
            partition.held = letters.holds(connection, self.build.id, slot)
        self.count_letters()

    def _replay(self, letter: letters.Letter, contents: letters.Contents) -> Events:
        if letter.correlation:
            key = contents.key or b""
            timeout = Timeout(
                key, letter.correlation, self._packing.unpack(key, contents.value or b"")[0], is_open=False
            )
            return timeout_events(self._projector, [timeout])
        assert self._decoder
        records = contents.as_records(letter, self.feed.seat(letter.slot)[0])
        return self._decoder.read(Reading.of(records, letter.created, letter.position))

    # Upkeep

    def _bound_memory(self) -> None:
        memories = [partition.memory for partition in self._partitions.values()]
        with self.spending("redis"):
            for memory in memories:
                if memory.unflushed > PINNED_PARTIALS:
                    memory.begin_flush()
            while sum(len(memory.partials.entries) for memory in memories) > CACHED_PARTIALS:
                largest = max(memories, key=lambda memory: len(memory.partials.entries))
                largest.evict(self._committer.uncommitted_keys(largest.partials))
                memories.remove(largest)

    def _tidy(self, idle: bool) -> None:
        now = self.scheduler.now()
        for slot, partition in self._partitions.items():
            memory, checkpoint = partition.memory, self.checkpoints[slot]
            overgrown = checkpoint.journal > 3 * checkpoint.partials + JOURNAL_SLACK
            if overgrown and (idle or now - partition.compacted_at > COMPACT_EVERY) and self._committer.settle():
                self._compact(partition)
            with self.spending("redis"):
                if memory.unflushed and (idle or now - memory.flushed_at > FLUSH_EVERY):
                    memory.flush()
                fits = checkpoint.partials * len(self._partitions) < CACHED_PARTIALS // 2
                if fits and not memory.partials.complete and not self.ending and self._committer.settle():
                    memory.load_all()

    def _compact(self, partition: Partition) -> None:
        """Writes the open partials forward and drops the older entries, under the fence."""
        old, items = self.checkpoints[partition.slot], 0
        first = self.moves([(old, old)])
        with self.spending("sql"), self.services.database.begin() as connection:
            checkpoints.move(connection, first)
            journal.clear(connection, self.build.id, old.part)
            for entry in partition.memory.snapshot():
                journal.append(connection, self.build.id, [entry])
                items += entry.items
            new = replace(first[0][1], journal=items)
            checkpoints.move(connection, [(first[0][1], new)])
        self.moved([new])
        partition.memory.compacted(entry.token)
        partition.compacted_at = self.scheduler.now()
        self.say(logging.DEBUG, f"compacted the journal from {old.journal} keys to {items}", partition=old.part)

    def _show_offsets(self) -> None:
        """Kafka gets a copy of the offsets for KEDA and lag tools. Nothing reads it back."""
        offsets = {slot: checkpoint.next_offset for slot, checkpoint in self.checkpoints.items()}
        if offsets != self._shown and self.member:
            self._shown = offsets
            seats = {self.feed.seat(slot): offset for slot, offset in offsets.items()}
            self.member.show_offsets(seats)
            if self.build.state == "live":
                self.services.kafka.show_offsets(f"{self.build.topology}.{self.build.name}", seats)
