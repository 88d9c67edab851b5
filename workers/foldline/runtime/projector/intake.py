"""Where a projector's batches come from, and how large they are.

A batch is read, decoded and folded in parts, each of which stays in the processor's cache meanwhile. It takes in more
parts for as long as there is a backlog and it has room. It keeps their records, in case it has to be folded again.

A dense batch, whose events mostly change the same rows again, goes on past that room, since each row then costs less.
It drops the further records. In the rare case that it needs them, it is given up and they are read from Kafka again.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from foldline.engine.changes import Run
from foldline.engine.fold import Progress
from foldline.runtime.projector.batch import Batch, Partition, Piece
from foldline.runtime.stage import Stage
from foldline.storage.checkpoints import Slot

LARGEST_PART = 8000
LARGEST_BATCH = 32_000
LARGEST_DENSE_BATCH = 1_000_000
_DENSITY = 2
"""A dense batch has at least this many events for each thing that it writes."""
_MOST_CHANGES = 32_000
_FIRST_BATCH = 250
_HEAVIEST_BATCH = 48 << 20
_LONGEST_FOLD = 1.0


class RecordsDropped(Exception):
    """A dense batch has to be folded again."""


class Intake:
    def __init__(
        self,
        stage: Stage,
        partitions: dict[Slot, Partition],
        decode: Callable[[Sequence[Piece]], None],
        limit: int | None,
    ) -> None:
        """`limit` is the user's on a batch's events."""
        self._queue: deque[Piece] = deque()
        """Fetched, and not yet folded."""
        self._limit = limit or LARGEST_DENSE_BATCH
        self._size = min(self._limit, _FIRST_BATCH)
        self._stage = stage
        self._partitions = partitions
        self._decode = decode
        self._growth = 8
        self._is_behind = False
        """Whether the last read left records behind."""
        self._folds_twice = False
        """Whether the last batch had to load anything."""
        self._read_twice = 0
        """How many events are still to be folded of those that are read again. No batch is dense meanwhile."""

    @property
    def size(self) -> int:
        """Of a batch that is not dense."""
        return min(self._size, LARGEST_BATCH)

    def next_pieces(self, room: int, wait: float = 0.0) -> list[Piece]:
        if not self._queue:
            self._read(min(room, LARGEST_PART), wait)
        pieces = []
        while self._queue and room:
            piece = self._queue.popleft()
            if piece.size > room:
                self._queue.appendleft(piece.part(room, piece.size))
                piece = piece.part(0, room)
            pieces.append(piece)
            room -= piece.size
        return pieces

    def _read(self, limit: int, wait: float) -> None:
        stage = self._stage
        runs, now = stage.read(limit, wait), stage.scheduler.now()
        for slot, fetched in runs:
            if fetched.records or fetched.next_offset > stage.checkpoints[slot].next_offset:
                stage.working_on(slot, fetched.records.timestamps)
                partition = self._partitions[slot]
                self._queue.append(Piece(partition, fetched=fetched, position=partition.fetched + 1, read_at=now))
                partition.fetched += len(fetched.records)
        self._is_behind = 2 * sum(piece.size for piece in self._queue) > limit

    def runs(self, batch: Batch, progress: Progress) -> Iterator[Run]:
        """For one attempt at folding the batch, which grows during the first."""
        if any(piece.is_dropped for piece in batch.pieces):
            raise RecordsDropped
        batch.attempts += 1
        for pieces, is_past_room in self._parts(batch, progress):
            if encoded := [piece for piece in pieces if piece.is_encoded]:
                self._decode(encoded)
            for piece in pieces:
                yield batch.run(piece)
                if batch.attempts == 1 and not self._folds_twice:
                    piece.let_go(drop=is_past_room and progress() is not None)
        self._stage.vouch()

    def _parts(self, batch: Batch, progress: Progress) -> Iterator[tuple[list[Piece], bool]]:
        grows = batch.attempts == 1 and any(piece.fetched for piece in batch.pieces)
        done, weight, is_full = 0, 0, False
        until = self._stage.scheduler.now() + 1000 * _LONGEST_FOLD
        while rest := batch.pieces[done:]:
            done += len(rest)
            yield from ((list(pieces), is_full) for _, pieces in groupby(rest, attrgetter("read_at")))
            if grows and self._is_behind and (size := batch.size) < self._size and self._stage.scheduler.now() < until:
                weight += sum(piece.weigh() for piece in rest)
                is_full = size >= LARGEST_BATCH or weight >= _HEAVIEST_BATCH
                if not is_full or self._is_dense(size, progress()):
                    batch.pieces += self.next_pieces((self._size if is_full else self.size) - size)

    def _is_dense(self, size: int, changes: int | None) -> bool:
        if changes is None or self._folds_twice or self._read_twice:
            return False
        return _DENSITY * changes < size and changes < _MOST_CHANGES

    def folded(self, batch: Batch, seconds: float) -> None:
        """Batches grow while they are full, and shrink where users' functions make them slow."""
        if any(piece.fetched and piece.size for piece in batch.pieces):
            self._folds_twice = batch.attempts > 1
            self._read_twice = max(0, self._read_twice - batch.size)
        if seconds > _LONGEST_FOLD:
            self._size = max(1, min(self._size, int(batch.size * _LONGEST_FOLD / seconds)))
        elif batch.size >= self._size and seconds < _LONGEST_FOLD / 2:
            self._size = min(self._limit, self._size * (self._growth if seconds < _LONGEST_FOLD / self._growth else 2))

    def shrink(self, size: int) -> None:
        """To find an event. Batches then grow slowly, or the search would keep losing ground."""
        self._size, self._growth = max(1, size), 2

    def forget(self, slots: Collection[Slot]) -> None:
        self._queue = deque(piece for piece in self._queue if piece.partition.slot not in slots)

    def put_back(self, batch: Batch) -> None:
        """Timeouts and letters are not queued: they are found again where they came from."""
        self._queue.extendleft(piece for piece in reversed(batch.pieces) if piece.fetched)
        if any(piece.is_dropped for piece in batch.pieces):
            self._read_again()

    def _read_again(self) -> None:
        offsets = {}
        for piece in reversed(self._queue):
            assert piece.fetched
            offsets[piece.partition.slot] = next(iter(piece.fetched.records.offsets), piece.fetched.next_offset)
            piece.partition.fetched = piece.position - 1
            self._read_twice += piece.size
        self._queue.clear()
        self._stage.feed.stop(offsets)
        self._stage.feed.start(offsets)
