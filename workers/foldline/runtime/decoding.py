"""Turning what a build's input holds into events."""

from collections.abc import Sequence, Set

from foldline.runtime.kafka import Fetched
from foldline.runtime.services import Services
from foldline.topology.plan import Source, Stream
from foldline.wire.codecs import Codecs
from foldline.wire.columns import Unreadable
from foldline.wire.reading import SourceReader
from foldline.wire.records import Events, Reading
from foldline.wire.streams import StreamReader

Decoder = SourceReader | StreamReader


def decoder_for(services: Services, codecs: Codecs, input: Source | Stream, wanted: Set[str]) -> Decoder:
    if isinstance(input, Source):
        return SourceReader(codecs, input, wanted)
    return StreamReader(codecs, input, wanted, lambda source, links: services.store(source.store or "").resolve(links))


def decode(decoder: Decoder, runs: Sequence[tuple[Fetched, int]], now: int) -> list[Events]:
    """Each run comes with the position of its first record."""
    reading = Reading([(fetched.records, position) for fetched, position in runs], now)
    parts = reading.split(decoder.read(reading))
    for events, (fetched, _) in zip(parts, runs, strict=True):
        for index, reason in fetched.damaged.items():
            events.values[index] = Unreadable(reason)
    return parts
