"""One partition's partials across their three homes: memory, Redis and the journal.

The journal has everything. Redis receives only committed state, lazily and in bulk, so a partial that ends within a few
batches never reaches it. Memory is a bounded cache, in which committed changes stay pinned until Redis has them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterator, Mapping
from functools import partial
from itertools import compress

from foldline.engine.packing import ENDED, Packing
from foldline.engine.partials import Entry, Partials, Timeout, due
from foldline.runtime.services import Services, Task
from foldline.storage import journal
from foldline.storage.builds import Build
from foldline.storage.redis_partials import RedisPartials


class Memory:
    def __init__(
        self, services: Services, build: Build, part: int, packing: Packing, alive: Callable[[], None]
    ) -> None:
        """`alive` is called now and then during long work."""
        self._alive = alive
        self.partials = Partials()
        self._services = services
        self._build = build
        self._part = part
        self.packing = packing
        self._stamp = ""
        """What Redis is at, or is being brought to."""
        self._committed = ""
        """What the journal is at."""
        self._pinned: dict[bytes, bytes] = {}
        self._unheard_of: set[bytes] = set()
        """Pinned keys that Redis lacks, so that their end needs no word to it."""
        self._flushing: Task | None = None
        self.flushed_at = services.scheduler.now()

    @property
    def _redis(self) -> RedisPartials:
        self._finish_flush()
        build = self._build
        return RedisPartials(self._services.redis, build.topology, build.name, build.number, self._part)

    @property
    def unflushed(self) -> int:
        return len(self._pinned) + (self._stamp != self._committed or self._flushing is not None)

    def restore(self, newest_token: str, open_partials: int) -> None:
        """Brings Redis level with the journal, whatever it holds."""
        redis = self._redis
        stamp = redis.stamp()
        if stamp != newest_token:
            replay = journal.Replay(self._services.database, self._build.id, self._part, stamp, newest_token)
            if replay.from_scratch or stamp is None:
                redis.wipe()
                stamp = ""
            for token, changes in replay.pages():
                redis.apply(stamp, token, changes, self._services.scheduler.now())
                stamp = token
                self._alive()
        self._stamp = self._committed = newest_token
        self.partials.complete = not open_partials

    def load(self, keys: Collection[bytes]) -> dict[bytes, bytes]:
        return self._redis.get(self._stamp, keys)

    def load_all(self) -> None:
        """From then on no event needs Redis. No batch may be under way."""
        self.partials.entries = {key: packed for page in self._pages() for key, packed in page.items()}
        self.partials.complete = True

    def pack(self, entries: Mapping[bytes, Entry]) -> dict[bytes, bytes]:
        """Packs what a batch has just left in memory, there too."""
        packed = dict(zip(entries, map(self.packing.pack, entries.values()), strict=True))
        self.partials.entries.update(compress(packed.items(), entries.values()))
        return packed

    def pin(self, packed: Mapping[bytes, bytes], before: Mapping[bytes, Entry], token: str) -> None:
        pinned, unheard_of = self._pinned, self._unheard_of
        for key, entry in packed.items():
            if entry != ENDED:
                if not before[key] and key not in pinned:
                    unheard_of.add(key)
                pinned[key] = entry
            elif key in unheard_of:
                unheard_of.remove(key)
                del pinned[key]
            else:
                pinned[key] = entry
        self._committed = token

    def begin_flush(self) -> None:
        """Redis works on it meanwhile. A failure shows at the next use of Redis."""
        self.flushed_at = self._services.scheduler.now()
        if self._stamp != self._committed:
            apply = partial(self._redis.apply, self._stamp, self._committed, self._pinned, self.flushed_at)
            self._flushing = self._services.scheduler.start("flush", apply)
            self._stamp, self._pinned, self._unheard_of = self._committed, {}, set()

    def flush(self) -> None:
        self.begin_flush()
        self._finish_flush()

    def _finish_flush(self) -> None:
        flushing, self._flushing = self._flushing, None
        if flushing:
            flushing.result()

    def evict(self, uncommitted: Collection[bytes]) -> None:
        self.begin_flush()
        entries = self.partials.entries
        self.partials.entries = {key: entries.get(key, ()) for key in uncommitted}
        self.partials.complete = False

    def timeouts(self, limit: int, held: Container[bytes | None]) -> tuple[list[Timeout], int | None]:
        """The earliest that are due and not held, or else the next deadline. No batch may be under way."""
        self.flush()
        skip, entries = 0, self.partials.entries
        while True:
            page = self._redis.page(self._stamp, skip, max(limit, min(skip, 5000)), before=self.partials.clock)
            entries.update({key: self.packing.unpack(key, packed) for key, packed in page.entries.items()})
            found = due(self.partials, page.entries, held)
            if found or not page.entries:
                return found[:limit], page.next_deadline
            skip += len(page.entries)

    def snapshot(self) -> Iterator[journal.Entry]:
        """The open partials as journal entries, to replace all earlier ones. No batch may be under way."""
        for page in self._pages():
            yield journal.entry(self._part, self._services.scheduler.token(), page)

    def compacted(self, token: str) -> None:
        self._committed = token
        self.flush()

    def _pages(self) -> Iterator[dict[bytes, bytes]]:
        """At least one, which may be empty."""
        self.flush()
        skip = 0
        while (page := self._redis.page(self._stamp, skip).entries) or not skip:
            yield page
            if not page:
                return
            skip += len(page)
            self._alive()
