"""Which schema wrote an Avro message, and how to frame one so that others can tell."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING, Any
from uuid import UUID

from fastavro.schema import fingerprint, to_parsing_canonical_form

from foldline.errors import BadData
from foldline.topology.plan import Schema, Topology
from foldline.topology.values import describe_type
from foldline.wire.avro.decoder import Decoder
from foldline.wire.avro.layout import Node, annotate, layout, short
from foldline.wire.envelopes import carrier

if TYPE_CHECKING:
    from foldline.wire.registry import Registry

Avro = Mapping[str, Any]

_SINGLE_OBJECT = b"\xc3\x01"
_RECHECK_SECONDS = 5.0
_MAX_MISSES = 10_000


class Codecs:
    """The writers' schemas of one topology. Threads may share it.

    A *frame* is what names a message's schema: its first 10 bytes in single-object encoding, its first 5 in
    Confluent's framing, or the value of its schema id header.
    """

    def __init__(
        self,
        topology: Topology,
        *,
        known: Iterable[Avro] = (),
        offline: bool = False,
        refresh: Callable[[], Iterable[Avro]] | None = None,
    ) -> None:
        self.topology = topology
        self._settings = None if offline else topology.connections.registry
        self._refresh = refresh
        self._lock = threading.Lock()
        self._decoders: dict[bytes, Decoder] = {}
        self._conflicts: dict[bytes, str] = {}
        self._misses: dict[bytes, float] = {}
        self._targets: dict[Schema, Node] = {}
        self._learned: set[str] = set()
        self._commands = {schema.full_name for schema in topology.schemas.values() if schema.kind == "command"}
        """These are only ever written, so an earlier version does not stand in their way."""
        self._learn([*(schema.avro for schema in (*topology.schemas.values(), *topology.history)), *known])

    def conflicts(self) -> list[str]:
        """Why some of the topology's events cannot be read: an earlier schema gives their bytes another meaning.

        Refusing to start on this, before the new schema is recorded, leaves the way open to undo the edit.
        """
        frames = (_single_object(event.schema.avro) for event in self.topology.events.values())
        return [self._conflicts[frame] for frame in frames if frame in self._conflicts]

    def target(self, schema: Schema) -> Node:
        if schema not in self._targets:
            self._targets[schema] = annotate(layout(schema.avro), schema.type)
        return self._targets[schema]

    def frames(self, messages: list[bytes | None]) -> list[bytes | None]:
        with suppress(TypeError):  # A tombstone has no order.
            if len(set(self._frames(messages[:: 1 + len(messages) // 16]))) == 1:
                # What sorts between two messages with one frame has that frame too.
                least, greatest = self._frames([min(messages), max(messages)])  # type: ignore[type-var]
                if least == greatest:
                    return [least] * len(messages)
        return self._frames(messages)

    def _frames(self, messages: list[bytes | None]) -> list[bytes | None]:
        if self._settings is None:
            return [message and message[:10] for message in messages]
        return [message and message[: 10 if message[0] else 5] for message in messages]

    def expect(self, frames: Iterable[bytes | None]) -> None:
        """Looks for schemas that newer workers have recorded, if one of these fingerprints is unknown.

        A fingerprint seen for the first time always gets its look, since a limit on that would make dead letters of
        good messages. One that was already missed waits.
        """
        if self._refresh is None:
            return
        unknown = [f for f in frames if f not in self._decoders and f is not None and f.startswith(_SINGLE_OBJECT)]
        now = monotonic()
        if any(self._misses.get(frame, now) <= now for frame in unknown):
            self._learn(self._refresh())
            if len(self._misses) > _MAX_MISSES:
                self._misses.clear()
            self._misses.update(dict.fromkeys(unknown, now + _RECHECK_SECONDS))

    def decoder(self, frame: bytes, *, in_header: bool = False) -> Decoder:
        key = b"header" + frame if in_header else frame
        if key in self._conflicts:
            raise BadData(self._conflicts[key])
        if key not in self._decoders:
            self._decoders[key] = Decoder(self._fetch(frame, in_header), 0 if in_header else len(frame))
        return self._decoders[key]

    def frame(self, avro: Avro, subject: str) -> bytes:
        """What to put before a body of this schema. With a registry, this registers it under the subject."""
        if self._settings is not None:
            return b"\0" + self._registry.register(subject, avro).to_bytes(4)
        frame = _single_object(avro)
        if frame in self._conflicts:
            raise BadData(self._conflicts[frame])
        return frame

    def _fetch(self, frame: bytes, in_header: bool) -> Node:
        if not in_header and len(frame) == 10 and frame.startswith(_SINGLE_OBJECT):
            raise BadData(f"no schema has the fingerprint {frame[2:].hex()}; add the writer's to schemas/history/")
        by_guid = in_header and len(frame) == 17 and frame[0] == 1
        if not by_guid and not (len(frame) >= 5 and frame[0] == 0):
            if in_header:
                raise BadData("the schema id header holds neither an id nor a GUID")
            raise BadData("the message is in neither Avro's single-object encoding nor Confluent's framing")
        if self._settings is None:
            raise BadData("the message is in Confluent's framing, which needs a `registry`")
        return self._registry.fetch(UUID(bytes=frame[1:]) if by_guid else int.from_bytes(frame[1:5], signed=True))

    @cached_property
    def _registry(self) -> Registry:
        from foldline.wire.registry import Registry  # Its imports take longer than all of `foldline check`.

        return Registry(self._settings or {})

    def _learn(self, schemas: Iterable[Avro]) -> None:
        with self._lock:
            for avro in schemas:
                spelling = repr(avro)
                if spelling not in self._learned:
                    for form in (avro, *self._carriers(avro)):
                        self._add(_single_object(form), layout(form))
                    self._learned.add(spelling)

    def _add(self, frame: bytes, root: Node) -> None:
        earlier = self._decoders.get(frame)
        if earlier is not None and (conflict := _reconcile(root, earlier.root)) and root.name not in self._commands:
            self._conflicts[frame] = conflict
        self._decoders[frame] = Decoder(root, len(frame))

    def _carriers(self, avro: Avro) -> list[Avro]:
        if avro.get("type") != "record":
            return []
        events = self.topology.events
        carriers = [
            carrier(source, avro)
            for source in self.topology.sources.values()
            for schema in (events[name].schema for name in source.carries)
            if source.format == "avro"
            and short(avro["name"]) in map(short, (schema.full_name, *schema.avro.get("aliases", ())))
        ]
        return [form for form in carriers if form is not avro]


def _single_object(avro: Avro) -> bytes:
    return _SINGLE_OBJECT + bytes.fromhex(fingerprint(to_parsing_canonical_form(dict(avro)), "CRC-64-AVRO"))


def _reconcile(root: Node, earlier: Node) -> str | None:
    """Lets `root` read the messages of an earlier schema with its fingerprint too, or says why nothing can.

    Fingerprints leave out logical types. Gaining or losing one, or a change of precision, leaves numbers as they were.
    """
    for one, other in zip(root.walk(), earlier.walk(), strict=False):
        if one.logical and other.logical and _meaning(one) != _meaning(other):
            return (
                f"two versions of {root.name} have one fingerprint, but one has {_meaning(one)} where the other has "
                f"{_meaning(other)}, so their messages cannot be told apart; undo that edit, or make it in a field "
                "with a new name and the old one as its alias"
            )
        if other.logical and (not one.logical or (other.type.precision or 0) > (one.type.precision or 0)):
            one.type = other.type
    return None


def _meaning(node: Node) -> str:
    type = node.type
    if type.kind == "decimal":
        return f"a decimal of scale {type.scale}"
    return f"a {describe_type(type)}"
