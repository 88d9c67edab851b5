"""Decides which of a source's events enter a stream, under which key and on which partition."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import localcontext
from itertools import repeat
from operator import countOf
from typing import NamedTuple

from foldline.engine.changes import origin
from foldline.engine.fold import HELD_REASON, Verdicts, describe_failure
from foldline.errors import BadData
from foldline.topology.plan import Source, Stream, Topology
from foldline.topology.types import DECIMALS, Row
from foldline.topology.values import copier
from foldline.wire.columns import Unreadable
from foldline.wire.keys import key_bytes, key_encoder, keys_of, partitioner, stream_matcher
from foldline.wire.meta import stream_name
from foldline.wire.records import KEY, STREAM, TYPE, Events, Meta, View

Place = tuple[bytes | None, int]
"""A record's key in the stream, and its partition."""


class Unrouted(NamedTuple):
    """A router's dead letter. It holds its origin stream."""

    index_in_run: int
    holds: bytes | None
    awaited: bytes | None
    """The key that it will have in the stream, where that can be read. Timeouts of that key wait for it."""
    reason: str
    held: bool


@dataclass(slots=True)
class Routed:
    """The events to send, by their indexes in the run, with where they go. And those that became letters."""

    indexes: Sequence[int]
    keys: Sequence[bytes | None]
    partitions: Sequence[int]
    letters: list[Unrouted]


def _keys_of(topology: Topology, fields: Sequence[str], types: Iterable[str]) -> View:
    return keys_of(fields, {name: topology.events[name].type for name in types})


class Routing:
    def __init__(self, topology: Topology, stream: Stream) -> None:
        self._stream = stream
        self._murmur2 = partitioner("murmur2")
        self._matches = stream_matcher(stream.match) if stream.match else None
        self._placers: dict[str | None, Callable[[Row, Meta], Place]] = {
            name: self._placer(topology, name) for name in stream.carries
        }
        by = stream.partition_by
        by_fields = by.fields and by.call is None and not stream.match
        self._keys = _keys_of(topology, by.fields, stream.carries) if by_fields else None

    def route(
        self,
        events: Events,
        held: set[bytes | None],
        verdicts: Verdicts,
        objection: Callable[[int, bytes | None], str | None] | None = None,
    ) -> Routed:
        """Adds to `held` the origin streams of the letters that it makes.

        `objection` gets an event's index and its key in the stream, and may give a reason not to send it.
        """
        if self._keys and not (held or verdicts or objection):
            keys = events.seen(self._keys)
            if countOf(map(type, keys), bytes) == len(keys):
                return Routed(range(len(keys)), keys, [*map(self._murmur2, keys, repeat(self._stream.partitions))], [])
        placers, matches = self._placers, self._matches
        sent: dict[int, Place] = {}
        letters = []
        with localcontext(DECIMALS):
            for index, (value, meta) in enumerate(zip(events.values, events.metas, strict=True)):
                if value is None or (matches and not matches(stream_name(meta))):
                    continue
                reason = verdicts.get(origin(meta), "") if verdicts else ""
                if reason is None:
                    continue
                awaited = None
                try:
                    if isinstance(value, Unreadable):
                        raise BadData(value.reason)
                    place = placers[meta[TYPE]](value, meta)
                    if objection and not reason:
                        reason = objection(index, place[0])
                    if not reason and meta[KEY] not in held:
                        sent[index] = place
                        continue
                    awaited = place[0]
                except Exception as error:
                    reason = describe_failure(error)
                letters.append(Unrouted(index, meta[KEY], awaited, reason or HELD_REASON, not reason))
                if meta[KEY] is not None:
                    held.add(meta[KEY])
        return Routed(list(sent), [key for key, _ in sent.values()], [part for _, part in sent.values()], letters)

    def _placer(self, topology: Topology, event_type: str) -> Callable[[Row, Meta], Place]:
        by, count = self._stream.partition_by, self._stream.partitions
        record, murmur2 = topology.events[event_type].type, self._murmur2

        def by_stream(_: Row, meta: Meta) -> Place:
            # Records without a key have no order to keep but their partition's.
            name = meta[STREAM]
            return name, origin(meta)[1] % count if name is None else murmur2(name, count)

        if by.call is None and not by.fields:
            return by_stream
        if by.call is None:
            encode = key_encoder(by.fields, record)
            return lambda event, _: (key := encode(event), murmur2(key, count))

        call = by.call
        copiers = [(name, copier(record.fields[name].type)) for name in by.fields]
        if by.picks == "key":
            return lambda event, _: (
                key := key_bytes(call(*[copy(event[name]) for name, copy in copiers])),
                murmur2(key, count),
            )
        encode_arguments = key_encoder(by.fields, record)

        def by_number(event: Row, _: Meta) -> Place:
            number = call(*[copy(event[name]) for name, copy in copiers])
            if type(number) is not int or not 0 <= number < count:
                raise BadData(f"the key function must pick a partition from 0 to {count - 1}, not {number!r:.40}")
            return encode_arguments(event), number

        return by_number


class KeyedBy:
    """Verifies a source's claim that its producer partitions it by certain fields."""

    def __init__(self, topology: Topology, source: Source) -> None:
        self._partition_of = partitioner(source.partitioner)
        self._keys = _keys_of(topology, source.keyed_by, source.carries)

    def first_stray(self, events: Events, partition: int, count: int) -> tuple[int, int] | None:
        """The index of the first event that belongs on another partition, and that partition.

        An event whose key cannot be read is made unreadable, since no partition is right for it.
        """
        keys = events.seen(self._keys)
        with suppress(TypeError):  # Only events have keys.
            if countOf(map(self._partition_of, keys, repeat(count)), partition) == len(keys):
                return None
        for index, key in enumerate(keys):
            if type(key) is Unreadable:
                events.values[index] = key
            elif key is not None and (belongs := self._partition_of(key, count)) != partition:
                return index, belongs
        return None
