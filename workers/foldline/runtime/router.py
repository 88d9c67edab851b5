"""Fills a stream from topics (the router), from a store (the relay), or from the stream's previous version.

There are two commit points, so the order matters. Dead letters go to SQL first. Records and the cursor then commit in
one Kafka transaction. SQL gets a copy of the cursor last. Whoever takes a partition undoes or completes what a crash
left between those steps.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from foldline.engine.changes import Origin
from foldline.engine.routing import Routing
from foldline.errors import Fenced, Stopped
from foldline.runtime import upstream
from foldline.runtime.decoding import Decoder, decode, decoder_for
from foldline.runtime.feeds import Feed, StoreFeed
from foldline.runtime.kafka import Cursor, Fetched, Routed, Transactions
from foldline.runtime.kafka.producing import too_large
from foldline.runtime.observe.gauges import StageReport
from foldline.runtime.services import Services
from foldline.runtime.stage import Stage
from foldline.runtime.tail import origins_since
from foldline.storage import checkpoints, letters
from foldline.storage.builds import REFILL, Build, Builds
from foldline.storage.checkpoints import Checkpoint, Slot
from foldline.storage.letters import Contents, Letter, Review
from foldline.topology.plan import Source, Stream, Topology
from foldline.wire.columns import grouped
from foldline.wire.records import PARTITION, SOURCE, Events, Reading, Records
from foldline.wire.streams import stream_headers

BATCH = 20_000
LETTER_LIMIT = 10_000
_GROWTH = 10
"""A stream's record is at most this many times its source's, whose fields come again as its key and its id."""


class _Note(msgspec.Struct, array_like=True):
    """The metadata of a cursor in Kafka."""

    format: int = 1
    mark: int = 0
    last_id: str | None = None
    """The UUID of the last message that a relay has passed."""


@dataclass
class _Batch:
    records: list[Routed] = field(default_factory=list)
    letters: list[tuple[Letter, Contents]] = field(default_factory=list)
    moved: dict[Slot, Checkpoint] = field(default_factory=dict)


class Router(Stage):
    def __init__(
        self, services: Services, topology: Topology, build: Build, builds: Callable[[], Builds], feed: Feed, group: str
    ) -> None:
        self._relay = feed if isinstance(feed, StoreFeed) else None
        report = StageReport("relay" if self._relay else "router", build.name, build.version, uses={"kafka", "sql"})
        super().__init__(services, build, builds, feed, group, report)
        self._topology = topology
        self._stream = topology.streams[build.name]
        self._routing = Routing(topology, self._stream)
        self._links = {source.name for source in self._stream.sources if source.store and not self._stream.copy}
        self._id = f"{group}.{self.scheduler.token()}"
        self._decoders: dict[str, Decoder] = {}
        self._transactions: Transactions | None = None
        self._record_limit = 0
        self._held: dict[Slot, set[bytes | None]] = {}
        self._last_ids: dict[Slot, str | None] = {}
        self._verdicts: dict[Origin, str | None] = {}
        self._waiting: list[tuple[Slot, Fetched]] = []

    def may_start(self) -> bool:
        """What the previous version held comes first, so that each key keeps its order."""
        if REFILL in self.feed.inputs or REFILL not in self.build.blueprint.inputs:
            return True
        with self.services.database.read() as connection:
            return upstream.refilled(self.build, checkpoints.read_checkpoints(connection, self.build.id))

    # Taking partitions

    def load(self, taken: Sequence[Checkpoint]) -> None:
        if not self._decoders:
            codecs = self.services.codecs(self._topology)
            inputs: dict[str, Source | Stream] = {**self._topology.sources, REFILL: self._stream}
            self._decoders = {
                name: decoder_for(self.services, codecs, inputs[name], self._stream.carries)
                for name in self.feed.inputs
            }
        self._connect()
        assert self.member
        cursors = self.member.cursors([self.feed.seat(checkpoint.slot) for checkpoint in taken])
        ends = self._stream_ends()
        with self.services.database.read() as connection:
            kept = {checkpoint.slot: letters.read(connection, self.build.id, checkpoint.slot) for checkpoint in taken}
            discarded = letters.discarded(connection, self.build)
        found = {c.slot: cursor for c in taken if (cursor := cursors.get(self.feed.seat(c.slot))) and not c.overrides}
        sending = {old.origin[:3] for slot in kept for old in kept[slot] if old.sending}
        unsure = [each for each in taken if self._is_unsure(each, each.slot in found, kept[each.slot])]
        sent = origins_since(self.services, self._stream.topic, unsure, ends, sending, self.poll)
        if any(checkpoint.slot not in self.checkpoints for checkpoint in taken):
            raise Fenced("a partition was revoked while it was being taken")

        batch, stale = _Batch(), []
        for checkpoint in taken:
            slot = checkpoint.slot
            offset = self._resume_at(checkpoint, found.get(slot), sent.last.get(slot, -1))
            retried_at = self.scheduler.now() if sent.retried else checkpoint.retried_at
            batch.moved[slot] = replace(
                checkpoint, next_offset=offset, reach=ends, overrides=False, retried_at=retried_at
            )
            if self._relay:
                self._last_ids[slot] = self._relay.store.id_at(offset)
            # A letter past the cursor comes from an attempt that did not commit, and will be made again.
            stale += [
                old.id
                for old in kept[slot]
                if (old.record_offset >= offset and not checkpoint.overrides)
                or (old.sending and old.origin[:3] in sent.retried)
            ]
        # This proves the membership. Without it, a former owner would undo what its successor is about to commit.
        self._commit_to_kafka(batch)
        moves = self.moves([(self.checkpoints[slot], new) for slot, new in batch.moved.items()])
        with self.services.database.begin() as connection:
            checkpoints.move(connection, moves)
            letters.remove(connection, stale)
            letters.change(connection, [old.id for slot in kept for old in kept[slot] if old.sending], sending=False)
            self._held |= {slot: letters.holds(connection, self.build.id, slot) for slot in kept}
        self.moved([new for _, new in moves])
        self._verdicts |= {
            origin: None
            for origin in discarded
            if origin[:2] in kept and origin[2] >= batch.moved[origin[:2]].next_offset
        }
        self.start_reading([new for _, new in moves])

    def _connect(self) -> None:
        """The topic's limit is asked anew, since raising it is how a record that was too large gets through."""
        kafka = self.services.kafka
        limit = kafka.record_limit(self._stream.topic)
        if not self._transactions or limit != self._record_limit:
            self.disconnect()
            self._transactions, self._record_limit = kafka.transactions(self._id, limit), limit

    def _is_unsure(self, checkpoint: Checkpoint, has_cursor: bool, kept: Sequence[Letter]) -> bool:
        """Whether the stream may hold records from this partition that neither Kafka's cursor nor SQL accounts for."""
        if checkpoint.overrides:
            return False
        begun = checkpoint.reach is not None or self.build.blueprint.adopted
        if begun and not has_cursor and checkpoint.input == REFILL:
            raise Stopped(
                "history",
                f"the stream {self.build.name} was left half filled for so long that Kafka has forgotten how far it"
                " had got. Raise its `version` to fill it again.",
            )
        return (begun and not has_cursor) or any(letter.sending for letter in kept)

    def _resume_at(self, checkpoint: Checkpoint, cursor: Cursor | None, last_sent: int) -> int:
        """Kafka forgets idle cursors. The stream's own tail then says what was sent after SQL's last copy."""
        if cursor is None:
            return max(checkpoint.next_offset, last_sent + 1)
        try:
            note = msgspec.json.decode(cursor.metadata or "[]", type=_Note)
        except msgspec.DecodeError:
            note = _Note()
        name = self.build.name
        if self._relay and cursor.offset and self._relay.store.id_at(cursor.offset) != note.last_id:
            raise Stopped(
                "restored",
                f"Kafka shows that the stream {name} has been sent {cursor.offset:,} messages, which is ahead of its"
                " store: the database seems to have been restored from an older backup. Restore a newer one, or raise"
                " the `version` of the stream and its projectors, to fill it again from the store as it is.",
            )
        if note.mark > checkpoint.mark:
            raise Stopped(
                "restored",
                f"Kafka shows dead letters of the stream {name} that the database lacks: it seems to have been restored"
                " from an older backup. Raise the `version` of the stream and its projectors to fill it again, or run"
                f" `foldline resume {name} --accept-loss` to go on without those letters.",
            )
        return max(cursor.offset, checkpoint.next_offset)

    def _stream_ends(self) -> dict[int, int]:
        kafka, topic = self.services.kafka, self._stream.topic
        ends = kafka.offsets([(topic, part) for part in range(self._stream.partitions)], "latest")
        return {part: end for (_, part), end in ends.items()}

    def unload(self, slots: Collection[Slot]) -> None:
        self._waiting = [(slot, fetched) for slot, fetched in self._waiting if slot not in slots]
        for slot in slots:
            self._held.pop(slot, None)

    def disconnect(self) -> None:
        transactions, self._transactions = self._transactions, None
        if transactions:
            transactions.close()

    # Routing

    def work(self, wait: float) -> None:
        if requested := sorted(self.census.requested & self.checkpoints.keys()):
            self._review(requested[0])
            return
        # Letters that came over from the previous version cannot be retried until the refill is done.
        others = (count for (name, _), count in self.census.letters.items() if name != REFILL)
        room = self.room_for_letters(LETTER_LIMIT + (sum(others) if REFILL in self.feed.inputs else 0))
        if room <= 0:
            self.scheduler.sleep(wait)
            return
        runs, self._waiting = self._waiting or self.read(BATCH, wait), []
        self.vouch()
        runs = [(slot, fetched) for slot, fetched in runs if fetched.next_offset > self.checkpoints[slot].next_offset]
        batch, now = _Batch(), self.scheduler.now()
        for name, of_input in grouped([name for (name, _), _ in runs], runs).items():
            with self.spending("decode"):
                placed = [(fetched, self.checkpoints[slot].events + 1) for slot, fetched in of_input]
                decoded = decode(self._decoders[name], placed, now)
            for (slot, fetched), events in zip(of_input, decoded, strict=True):
                if len(batch.letters) >= room:
                    self._waiting.append((slot, fetched))
                else:
                    self._route(batch, slot, fetched, events, now, room - len(batch.letters))
        if batch.moved:
            self._commit(batch)

    def _route(self, batch: _Batch, slot: Slot, fetched: Fetched, events: Events, now: int, room: int) -> None:
        records, checkpoint = fetched.records, self.checkpoints[slot]
        self.working_on(slot, records.timestamps)
        if slot[0] == REFILL:
            self._keep_copied(records, events)
        held = set(self._held[slot])
        sent, made = self._place(slot, records, events, held, now)
        if len(made) > room:
            cut = records.offsets.index(made[room][0].record_offset)
            self._waiting.append((slot, fetched.part(cut)))
            self._route(batch, slot, fetched.part(0, cut), events[:cut], now, room)
            return
        self._held[slot] = held
        batch.records += sent
        batch.letters += made
        batch.moved[slot] = replace(
            checkpoint, next_offset=fetched.next_offset, events=checkpoint.events + len(records)
        )
        if self._relay and records:
            self._last_ids[slot] = (dict(records.headers[-1] or ())["id"] or b"").decode()
        self.report.events["applied"] += len(sent)
        self.report.events["ignored"] += len(records) - len(sent) - len(made)

    def _keep_copied(self, records: Records, events: Events) -> None:
        """Anything later, the new version reads from the sources itself."""
        copied = self.build.blueprint.copied
        for index, (offset, meta) in enumerate(zip(records.offsets, events.metas, strict=True)):
            if offset >= copied.get(meta[SOURCE], {}).get(meta[PARTITION], {}).get(records.partition, 0):
                events.values[index] = None

    def _place(
        self, slot: Slot, records: Records, events: Events, held: set[bytes | None], now: int
    ) -> tuple[list[Routed], list[tuple[Letter, Contents]]]:
        values, metas, links = records.values, events.metas, self._links
        with self.spending("fold"):
            routed = self._routing.route(events, held, self._verdicts, self._size_check(records, events))
            sent: list[Routed] = [
                (None, key, part, stream_headers(meta, True))
                if links and meta[SOURCE] in links
                else (values[index], key, part, stream_headers(meta))
                for index, key, part in zip(routed.indexes, routed.keys, routed.partitions, strict=True)
                if (meta := metas[index])
            ]
        made = [
            letters.of_record(
                self.build.id,
                slot,
                records,
                index,
                metas[index],
                now,
                holds=holds,
                awaited=awaited,
                reason=reason,
                held=is_held,
            )
            for index, holds, awaited, reason, is_held in routed.letters
        ]
        return sent, made

    def _size_check(self, records: Records, events: Events) -> Callable[[int, bytes | None], str | None] | None:
        """One record that the broker refuses would fail the whole transaction. Most runs need no close look."""
        headers = list(filter(None, records.headers))
        columns: list[Any] = [
            records.values,
            records.keys,
            [text for pairs in headers for pair in pairs for text in pair],
        ]
        value, key, header = (max(map(len, filter(None, column)), default=0) for column in columns)
        if _GROWTH * (value + key + 2 * max(map(len, headers), default=0) * (header + 10) + 100) < self._record_limit:
            return None

        def check(index: int, key: bytes | None) -> str | None:
            link = events.metas[index][SOURCE] in self._links
            value = None if link else records.values[index]
            return too_large(key, value, stream_headers(events.metas[index], link), self._record_limit)

        return check

    def _commit(self, batch: _Batch) -> None:
        if batch.letters:
            slots = {letter.slot for letter, _ in batch.letters}
            moves = self.moves([(self.checkpoints[slot], _marked(self.checkpoints[slot])) for slot in slots])
            with self.spending("sql"), self.services.database.begin() as connection:
                checkpoints.move(connection, moves)
                letters.add(connection, batch.letters)
            self.moved([new for _, new in moves])
            batch.moved |= {slot: _marked(batch.moved[slot]) for slot in slots}
            self.note_letters([letter for letter, _ in batch.letters])
        self._finish_commit(batch)

    def _finish_commit(self, batch: _Batch, sent_letters: Collection[int] = ()) -> None:
        with self.committing():
            ends, now = self._commit_to_kafka(batch), self.scheduler.now()
            times: dict[str, Any] = {"folded_at": now, "retried_at": now} if sent_letters else {"folded_at": now}
            moves = self.moves(
                [
                    (self.checkpoints[slot], replace(new, reach=(new.reach or {}) | ends, **times))
                    for slot, new in batch.moved.items()
                ]
            )
            with self.spending("sql"), self.services.database.begin() as connection:
                checkpoints.move(connection, moves)
                letters.remove(connection, sent_letters)
        self.moved([new for _, new in moves])
        for slot in batch.moved:
            self.caught_up(slot)
        self.went_well()

    def _commit_to_kafka(self, batch: _Batch) -> dict[int, int]:
        cursors = {
            self.feed.seat(slot): Cursor(
                new.next_offset, msgspec.json.encode(_Note(mark=new.mark, last_id=self._last_ids.get(slot))).decode()
            )
            for slot, new in batch.moved.items()
        }
        assert self._transactions
        with self.spending("produce"):
            return self._transactions.commit(self._stream.topic, batch.records, cursors, self._identity)

    def _identity(self) -> Any:
        """The broker checks a member's identity, but lets a client with none commit anything.

        So the identity is read first, and only then is it made sure that the partitions were still this worker's.
        """
        assert self.member
        releases = self.releases
        identity = self.member.identity()
        self.poll()
        if self.releases != releases:
            raise Fenced("the group rebalanced during a transaction")
        return identity

    # Dead letters

    def _review(self, slot: Slot) -> None:
        """Marks the letters that it is about to send. After a crash, the stream's tail says whether they arrived."""
        self._connect()
        with self.services.database.read() as connection:
            review = Review.of(letters.read(connection, self.build.id, slot), BATCH // 10)
            contents = letters.contents_of(connection, [letter.id for letter in review.replay])
        batch, failed, held = _Batch(), [], set[bytes | None]()
        topic = self.feed.seat(slot)[0]
        for letter in review.replay:
            records = contents[letter.id].as_records(letter, topic)
            events = self._decoders[slot[0]].read(Reading.of(records, letter.created, letter.position))
            sent, made = self._place(slot, records, events, held, letter.created)
            batch.records += sent
            failed += [replace(new, id=letter.id) for new, _ in made]
        before = self.checkpoints[slot]
        moves = self.moves([(before, replace(_marked(before), reach=self._stream_ends()))])
        with self.services.database.begin() as connection:
            checkpoints.move(connection, moves)
            passed = review.record(connection, self.build, failed)
            letters.change(connection, passed, sending=True)
        self.moved([moves[0][1]])
        batch.moved[slot] = moves[0][1]
        self._finish_commit(batch, passed)
        self.report.events["applied"] += len(batch.records)
        with self.services.database.read() as connection:
            self._held[slot] = letters.holds(connection, self.build.id, slot)
        self.count_letters()
        self.say(
            logging.INFO,
            f"dead letters: {len(passed)} sent, {len(failed)} kept, {len(review.discard)} discarded",
            partition=slot[1],
        )


def _marked(checkpoint: Checkpoint) -> Checkpoint:
    return replace(checkpoint, mark=checkpoint.mark + 1)
