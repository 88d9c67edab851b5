"""Where a projector's batches come from, and how large they are.

A batch is read, decoded and folded in parts, each of which stays in the processor's cache meanwhile. It takes in more
parts for as long as there is a backlog and it has room.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from foldline.engine.changes import Run
from foldline.runtime.projector.batch import Batch, Partition, Piece
from foldline.runtime.stage import Stage
from foldline.storage.checkpoints import Slot

LARGEST_PART = 8000
LARGEST_BATCH = 32_000
LARGEST_DENSE_BATCH = 240_000
"""Where events mostly change the same rows again, a batch keeps little but its records, and each row costs less."""
_FIRST_BATCH = 250
_HEAVIEST_BATCH = 48 << 20
_LONGEST_FOLD = 1.0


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
        self.size = min(self._limit, _FIRST_BATCH)
        self._stage = stage
        self._partitions = partitions
        self._decode = decode
        self._growth = 8
        self._is_behind = False
        """Whether the last read left records behind."""
        self._folds_twice = False
        """Whether the last batch had to load anything."""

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

    def runs(self, batch: Batch) -> Iterator[Run]:
        """For one attempt at folding the batch, which grows during the first."""
        batch.attempts += 1
        for pieces in self._parts(batch):
            if encoded := [piece for piece in pieces if piece.is_encoded]:
                self._decode(encoded)
            for piece in pieces:
                yield batch.run(piece)
                if batch.attempts == 1 and not self._folds_twice:
                    piece.let_go(pack=self.size > LARGEST_BATCH)
        self._stage.vouch()

    def _parts(self, batch: Batch) -> Iterator[list[Piece]]:
        done, weight, grows = 0, 0, batch.attempts == 1 and any(piece.fetched for piece in batch.pieces)
        while rest := batch.pieces[done:]:
            done += len(rest)
            weight += sum(piece.weigh() for piece in rest) if grows else 0
            yield from (list(pieces) for _, pieces in groupby(rest, attrgetter("read_at")))
            if grows and self._is_behind and batch.size < self.size and weight < _HEAVIEST_BATCH:
                batch.pieces += self.next_pieces(self.size - batch.size)

    def folded(self, batch: Batch, seconds: float) -> None:
        """Batches grow while they are full, and shrink where users' functions make them slow."""
        if any(piece.fetched and piece.size for piece in batch.pieces):
            self._folds_twice = batch.attempts > 1
        if seconds > _LONGEST_FOLD:
            self.size = max(1, min(self.size, int(batch.size * _LONGEST_FOLD / seconds)))
        elif batch.size >= self.size and seconds < _LONGEST_FOLD / 2:
            self.size *= self._growth if seconds < _LONGEST_FOLD / self._growth else 2
        is_dense = not self._folds_twice and 2 * batch.changes.size < batch.size
        self.size = min(self.size, self._limit, LARGEST_DENSE_BATCH if is_dense else LARGEST_BATCH)

    def shrink(self, size: int) -> None:
        """To find an event. Batches then grow slowly, or the search would keep losing ground."""
        self.size, self._growth = max(1, size), 2

    def forget(self, slots: Collection[Slot]) -> None:
        self._queue = deque(piece for piece in self._queue if piece.partition.slot not in slots)

    def put_back(self, batch: Batch) -> None:
        """Timeouts and letters are not queued: they are found again where they came from."""
        self._queue.extendleft(piece for piece in reversed(batch.pieces) if piece.fetched)
