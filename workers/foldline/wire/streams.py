"""The record of a stream's topic, which is a stored format.

Its value and headers are the producer's, followed by the header `foldline-origin`. That holds a MessagePack array:

    [format, type, time, at, source, partition, offset, stream, id, link]

`link` is false, or else the record stands for a store's message and has neither value nor producer's headers. It is
then the message's UUID, or true where that is the `id`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from itertools import count
from operator import itemgetter
from types import GenericAlias
from typing import Annotated, Any, Final, Literal, get_args

import msgspec

from foldline.errors import BadData, Stopped
from foldline.topology.plan import Source, Stream
from foldline.wire.additions import Additions
from foldline.wire.codecs import Codecs
from foldline.wire.columns import Group, Unreadable, as_rows, grouped, merged
from foldline.wire.formats import Formats, Frame
from foldline.wire.locators import EARLIEST, LATEST
from foldline.wire.meta import text
from foldline.wire.records import HEADERS, SOURCE, STREAM, TYPE, Events, Headers, Meta, Reading, looking_at
from foldline.wire.tombstones import Tombstones

ORIGIN: Final = "foldline-origin"
FORMAT: Final = 1

Resolve = Callable[[Source, list[tuple[int, str]]], list[tuple[bytes | None, Headers] | None]]
"""From links, as offsets and UUIDs, to their messages' values and headers. None for a message that was deleted."""

_Origin = tuple[int, str | None, int, int, str, int, int, bytes | None, str | None, bool | str]
_type_of, _source_of, _link_of = itemgetter(1), itemgetter(4), itemgetter(9)
_FOREIGN = Unreadable(f"the record has no readable {ORIGIN} header, so the router did not write it")
_encode = msgspec.msgpack.Encoder().encode
_decode: Callable[[Any], _Origin] = msgspec.msgpack.Decoder(_Origin).decode


def _decoder_of(types: Iterable[str], sources: Iterable[str]) -> Callable[[Any], _Origin]:
    """Takes only this format and these names, and gives one text object for each name, and not one for each record."""
    one_of: Any = Literal
    items = list(get_args(_Origin))
    items[0], items[1], items[4] = one_of[FORMAT], one_of[None, *types], one_of[*sources]
    items[2] = items[3] = Annotated[int, msgspec.Meta(ge=EARLIEST, le=LATEST)]
    return msgspec.msgpack.Decoder(GenericAlias(tuple, tuple(items))).decode


def stream_headers(meta: Meta, link: bool = False) -> list[tuple[str, bytes | None]]:
    type, time, at, _, _, source, partition, offset, stream, headers, id = meta
    if link:
        # The source's settings may have given the event another id than its message's.
        uuid = dict(headers or ()).get("id")
        target = True if uuid is None or text(uuid) == id else text(uuid)
        return [(ORIGIN, _encode((FORMAT, type, time, at, source, partition, offset, stream, id, target)))]
    origin = ORIGIN, _encode((FORMAT, type, time, at, source, partition, offset, stream, id, False))
    return [*headers, origin] if headers else [origin]


def origin_of(headers: Headers | None) -> tuple[str, int, int] | None:
    """The source, partition and offset that a stream's record came from."""
    origin, _ = _split(headers)
    return None if origin is None else origin[4:7]


def _split(headers: Headers | None) -> tuple[_Origin | None, Headers | None]:
    """The origin and the other headers. The last origin counts, because the source may itself be a stream's topic."""
    pairs = list(headers or ())
    for index in reversed(range(len(pairs))):
        if pairs[index][0] == ORIGIN:
            return _origin(pairs.pop(index)[1] or b""), pairs or None
    return None, headers


def _origin(header: bytes) -> _Origin | None:
    try:
        version = msgspec.msgpack.decode(header, type=list[msgspec.Raw])[:1]
        if version and msgspec.msgpack.decode(version[0], type=int) > FORMAT:
            raise Stopped("outdated", "a newer foldline wrote this stream, in a format that this one cannot read")
        origin = _decode(header)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    return origin if origin[0] == FORMAT and EARLIEST <= origin[3] <= origin[2] <= LATEST else None


class StreamReader:
    def __init__(self, codecs: Codecs, stream: Stream, wanted: Set[str], resolve: Resolve | None = None) -> None:
        self._topology = topology = codecs.topology
        self._stream = stream
        self._wanted = frozenset(wanted)
        self._resolve = resolve
        self._decode_usual = _decoder_of(stream.carries, topology.sources)
        self._additions = Additions(topology, wanted)
        self._formats = {name: Formats(codecs, source) for name, source in topology.sources.items()}
        self._tombstones = {
            name: Tombstones(self._formats[name], source, topology.events[source.tombstone].schema)
            for name, source in topology.sources.items()
            if source.tombstone is not None and source.tombstone in wanted
        }

    def read(self, reading: Reading) -> Events:
        """One entry for each record. The reading's time only dates a record that the router did not write."""
        if not reading.values:
            return Events.of([], [])
        origins, headers, is_usual = self._origins(reading)
        types, messages, absent = list(map(_type_of, origins)), reading.values, []
        if any(map(_link_of, origins)):
            messages = messages.copy()
            absent = self._follow(origins, messages, headers)

        # Records are read together if they have one source, one type and one frame.
        numbers: dict[tuple[str, str | None], int] = defaultdict(count().__next__)
        labels = list(map(numbers.__getitem__, zip(map(_source_of, origins), types, strict=True)))
        groups, extra = grouped(labels, messages), grouped(labels, headers) if any(headers) else {}
        read = {
            label: (type, self._read(source, type, groups[label], extra.get(label, [])))
            for (source, type), label in numbers.items()
        }

        def metas() -> list[Meta]:
            return [
                (type, time, at, position, key, source, partition, offset, stream, own, id)
                for (_, type, time, at, source, partition, offset, stream, id, _), position, key, own in zip(
                    origins, reading.positions(), reading.keys, headers, strict=True
                )
            ]

        events = Events(looking_at(labels, read), types, metas)
        if not all(messages):
            for index in set(range(len(messages))).difference(absent):
                if messages[index] is None and types[index] in self._wanted:
                    events.values[index] = self._tombstone(events.metas[index])
        for index, origin in enumerate(() if is_usual else origins):
            if origin[0] != FORMAT:
                events.values[index] = _FOREIGN
        return self._additions.apply(events, None)

    def _origins(self, reading: Reading) -> tuple[list[_Origin], list[Headers | None], bool]:
        """With the producers' headers, and whether all were as usual. A record without an origin has format 0."""
        all_headers: list[Any] = reading.headers
        decode = self._decode_usual
        with suppress(msgspec.DecodeError, TypeError, IndexError, ValueError):
            origins = [decode(text) for name, text in map(itemgetter(-1), all_headers) if name == ORIGIN]
            if len(origins) == len(all_headers):
                alone = sum(map(len, all_headers)) == len(origins)
                return origins, [None] * len(origins) if alone else [pairs[:-1] or None for pairs in all_headers], True

        found, headers = zip(*map(_split, all_headers), strict=True)
        now, places = reading.now, zip(reading.partitions(), reading.offsets(), reading.keys, strict=True)
        origins = [
            origin or (0, None, now, now, self._stream.name, *place, None, False)
            for origin, place in zip(found, places, strict=True)
        ]
        return origins, list(headers), False

    def _follow(self, origins: list[_Origin], messages: list[bytes | None], headers: list[Headers | None]) -> list[int]:
        """Fills in the linked messages that are wanted, and gives the places of those that were deleted."""
        links: dict[str, dict[int, tuple[int, str]]] = {}
        for index, (_, type, _, _, source, _, offset, _, id, link) in enumerate(origins):
            if link and type in self._wanted:
                links.setdefault(source, {})[index] = offset, str(id if link is True else link)
        deleted = []
        for name, wanted in links.items():
            store = self._source(name, _type_of(origins[next(iter(wanted))]))
            if self._resolve is None or store.store is None:
                raise Stopped("outdated", f"stream {self._stream.name} has links to {name}, which is no store here")
            for index, message in zip(wanted, self._resolve(store, list(wanted.values())), strict=True):
                if message is None:
                    deleted.append(index)
                else:
                    messages[index], headers[index] = message[0], message[1] or None
        return deleted

    def _source(self, name: str, type: str | None) -> Source:
        if name not in self._topology.sources:
            raise Stopped(
                "outdated",
                f"stream {self._stream.name} has {type} events from the source {name}, which this topology lacks; "
                "deploy one that has it",
            )
        return self._topology.sources[name]

    def _read(self, source: str, type: str | None, messages: list[Any], headers: list[Headers | None]) -> Group:
        if type is None or type not in self._wanted:
            return [None] * len(messages)
        formats = self._formats[self._source(source, type).name]
        schema = self._topology.events[type].schema
        frames = formats.frames(messages, headers)
        groups = grouped(frames, messages)
        formats.expect(list(groups))

        def rows(frame: Frame, group: list[bytes]) -> Group:
            try:
                return [None] * len(group) if frame is None else formats.get(frame, schema).rows(group, schema)
            except BadData as error:
                return [Unreadable(str(error))] * len(group)

        if len(groups) == 1:
            return rows(frames[0], messages)
        return merged(frames, {frame: as_rows(rows(frame, group)) for frame, group in groups.items()})

    def _tombstone(self, meta: Meta) -> Any:
        source, type = meta[SOURCE], meta[TYPE]
        if self._topology.sources[source].tombstone != type:
            raise Stopped(
                "outdated",
                f"stream {self._stream.name} has tombstones of {source} as {type} events, which this topology does "
                "not make of them; deploy one that does",
            )
        return self._tombstones[source].read(meta[STREAM], meta[HEADERS])
