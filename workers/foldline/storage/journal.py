"""The journal: every committed change to a partition's partials, from which Redis can always be filled again.

An entry maps keys to their partials as a commit left them, and is named by that commit's token. Its blob is one byte
for the format, then MessagePack.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, delete, func, select

from foldline.engine.changes import Origin, origin
from foldline.engine.partials import DEDUPE, OPENER, correlation_of, pack
from foldline.errors import Fenced
from foldline.storage.bookkeeping import JOURNAL
from foldline.storage.sql import Database, insert_many

_FORMAT = b"\x01"
_ENTRY_WEIGHT = 2
"""An entry's own row takes about as much room as this many keys."""
_PAGE_ITEMS = 20_000
_PAGE_ENTRIES = 500

_decode = msgspec.msgpack.Decoder(dict[bytes, Any]).decode
_split = msgspec.msgpack.Decoder(dict[bytes, msgspec.Raw]).decode


class Entry(NamedTuple):
    part: int
    token: str
    items: int
    blob: bytes


def entry(part: int, token: str, packed: Mapping[bytes, bytes]) -> Entry:
    changes = dict(zip(packed, map(msgspec.Raw, packed.values()), strict=True))
    return Entry(part, token, len(changes) + _ENTRY_WEIGHT, _FORMAT + pack(changes))


def append(connection: Connection, build: int, entries: Sequence[Entry]) -> None:
    insert_many(connection, JOURNAL, ("build", "part", "token", "items", "entry"), [(build, *row) for row in entries])


def _of(build: int, part: int) -> Any:
    return (JOURNAL.c.build == build) & (JOURNAL.c.part == part)


def clear(connection: Connection, build: int, part: int) -> None:
    connection.execute(delete(JOURNAL).where(_of(build, part)))


def last_tokens(connection: Connection, build: int, parts: Sequence[int]) -> dict[int, str]:
    """The token of each partition's newest entry, which is the stamp of a Redis that is up to date."""
    tokens = {}
    for part in parts:
        newest = select(func.max(JOURNAL.c.id)).where(_of(build, part)).scalar_subquery()
        tokens[part] = connection.scalar(select(JOURNAL.c.token).where(JOURNAL.c.id == newest)) or ""
    return tokens


def openers(connection: Connection, build: int, part: int) -> set[Origin]:
    """The events that opened the partition's open partials. Its checkpoint must be locked."""
    found: dict[bytes, list[Origin]] = {}
    for id in connection.scalars(select(JOURNAL.c.id).where(_of(build, part)).order_by(JOURNAL.c.id)).all():
        blob = connection.execute(select(JOURNAL.c.entry).where(JOURNAL.c.id == id)).scalar_one()
        for key, partials in _decode(memoryview(blob)[len(_FORMAT) :]).items():
            if partials and correlation_of(key) != DEDUPE:
                found[key] = [origin(partial[OPENER]) for partial in partials]
            else:
                found.pop(key, None)
    return {opener for each in found.values() for opener in each}


class Replay:
    """The entries that bring Redis from one stamp to another."""

    def __init__(self, database: Database, build: int, part: int, stamp: str | None, target: str) -> None:
        self._database = database
        query = select(*JOURNAL.c["id", "token", "items"]).where(_of(build, part)).order_by(JOURNAL.c.id)
        with database.read() as connection:
            index = connection.execute(query).all()
        tokens = ["", *(row.token for row in index)]
        if target not in tokens:
            raise Fenced("the journal has been rewritten by another worker")
        end = tokens.index(target)
        self.from_scratch = stamp not in tokens[: end + 1]
        """The journal does not know the stamp, so Redis has to be wiped first."""
        self._index = index[0 if self.from_scratch else tokens.index(stamp or "") : end]

    def pages(self) -> Iterator[tuple[str, dict[bytes, bytes]]]:
        """Merged runs of entries, each with the token of its last."""
        ids: list[int] = []
        items = 0
        for row in self._index:
            ids.append(row.id)
            items += row.items
            if items >= _PAGE_ITEMS or len(ids) >= _PAGE_ENTRIES or row is self._index[-1]:
                yield row.token, self._merged(ids)
                ids, items = [], 0

    def _merged(self, ids: list[int]) -> dict[bytes, bytes]:
        with self._database.read() as connection:
            blobs = connection.scalars(
                select(JOURNAL.c.entry).where(JOURNAL.c.id.in_(ids)).order_by(JOURNAL.c.id)
            ).all()
        if len(blobs) != len(ids):
            raise Fenced("the journal has been rewritten by another worker")
        merged: dict[bytes, Any] = {}
        for blob in blobs:
            merged.update(_split(memoryview(blob)[len(_FORMAT) :]))
        return dict(zip(merged, map(bytes, merged.values()), strict=True))
