"""Events as records of their source, and commands as records of an outlet."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from foldline.errors import BadData
from foldline.topology.avro import parse_type
from foldline.topology.findings import suggestion
from foldline.topology.plan import EventType, Format, Outlet, Schema, Source
from foldline.topology.types import Row
from foldline.topology.values import format_time, from_millis, plain, reader, show
from foldline.wire.additions import Additions
from foldline.wire.avro.encoder import encoder
from foldline.wire.avro.layout import annotate, layout
from foldline.wire.codecs import Codecs
from foldline.wire.columns import Unreadable
from foldline.wire.envelopes import carrier, extras, located, put, within
from foldline.wire.formats import field_at
from foldline.wire.keys import key_bytes, key_encoder
from foldline.wire.limits import check_size
from foldline.wire.locators import header_name, name_of
from foldline.wire.records import Events, Headers, Outgoing
from foldline.wire.tombstones import key_fields

GivenHeaders = Mapping[str, str | bytes | None] | Headers | None

_encode_json = msgspec.json.Encoder().encode


def _encoder(codecs: Codecs, format: Format, topic: str, schema: Schema, avro: Any = None) -> Callable[[Row], bytes]:
    """Writes a checked record of the schema, or of `avro`, which wraps it. A registry is called here and not later."""
    if format == "json":
        as_plain = plain(schema.type)
        return lambda row: _encode_json(as_plain(row))
    avro = avro or schema.avro
    encode = encoder(codecs.target(schema) if avro is schema.avro else annotate(layout(avro), parse_type(avro)))
    if format == "avro-bare":
        return encode
    # Confluent's TopicRecordNameStrategy, under which each type on a topic evolves on its own.
    frame = codecs.frame(avro, f"{topic}-{schema.full_name}")
    return lambda row: frame + encode(row)


class SourceWriter:
    """Makes the records that a `SourceReader` of the same source reads back as the events given."""

    def __init__(self, codecs: Codecs, source: Source) -> None:
        self._codecs = codecs
        self._source = source
        self._topic = source.topic or source.store or ""
        self._types: dict[str, _EventWriter] = {}

    def write(
        self,
        type: str,
        data: Any,
        *,
        time: int | None = None,
        stream: str | None = None,
        id: str | None = None,
        headers: GivenHeaders = None,
    ) -> Outgoing:
        """`type` may also be a name on the wire. Where the source finds a time or id in the event, `data` decides."""
        writer = self._types.get(type)
        if writer is None:
            writer = self._types[type] = _EventWriter(self._codecs, self._source, self._topic, type)
        row = writer.check(data)
        value = writer.value(row, time, id)
        pairs = self._headers(writer.type_headers, time, id, headers, value is None)
        key = None if stream is None else key_bytes(stream)
        if writer.key is not None:
            key = writer.key(writer.derive(row, time, key, pairs, id) if writer.derives else row)
        return Outgoing(self._topic, key, value and check_size(value), pairs)

    def write_raw(
        self,
        value: bytes | None,
        *,
        time: int | None = None,
        stream: str | None = None,
        id: str | None = None,
        headers: GivenHeaders = None,
    ) -> Outgoing:
        """A record whose value is exactly this, unchecked, and whose key is the stream's name."""
        key = None if stream is None else key_bytes(stream)
        return Outgoing(self._topic, key, value, self._headers([], time, id, headers, value is None))

    def _headers(self, fixed: Headers, time: int | None, id: str | None, given: GivenHeaders, null: bool) -> Headers:
        pairs = [*fixed]
        for what, locator, value in (("time", self._source.time, time), ("id", self._source.id, id)):
            if locator is None or (null and locator.header is None):
                if value is not None:
                    pairs.append((what, _header_value(what, value)))
            elif locator.header is not None and (value is not None or locator.header not in dict(given or ())):
                # A header that the source names must be there. Null asks for the default.
                pairs.append((locator.header, None if value is None else _header_value(what, value)))
        if not given:
            return pairs
        ours = dict(pairs)
        theirs = given.items() if isinstance(given, Mapping) else given
        return [(name, _header_value(name, value)) for name, value in theirs if name not in ours] + pairs


def _header_value(name: str, value: object) -> bytes | None:
    if value.__class__ is int:
        return b"%d" % value
    if not isinstance(name, str) or "\0" in name:
        raise BadData(f"{show(name)} cannot be a header's name")
    if value is None or isinstance(value, bytes):
        return value
    try:
        name.encode()
        return str.encode(value)  # type: ignore[arg-type]
    except (TypeError, UnicodeEncodeError):
        raise BadData(f"header {show(name)}: expected text or bytes, got {show(value)}") from None


class _EventWriter:
    """What is worked out once for one event type of one source."""

    def __init__(self, codecs: Codecs, source: Source, topic: str, name: str) -> None:
        type = name if name in source.carries else source.events.get(name)
        if type is None:
            raise BadData(f"source {source.name} does not carry {show(name)}. {suggestion(name, source.carries)}")
        event = codecs.topology.events[type]
        self._source, self._type, self._schema = source, type, event.schema
        self.check: Callable[[Any], Row] = reader(event.schema.type, zone=source.timezone)
        self.key: Callable[[Row], bytes] | None = None
        self.derives = False
        self.type_headers: Headers = []
        self.value: Callable[[Row, int | None, str | None], bytes | None]

        wire_names = [wire for wire, listed in source.events.items() if listed == type]
        if wire_names:
            self._wire_name = name if name in wire_names else wire_names[0]
            self._as_value(codecs, topic, event)
        else:
            fields = key_fields(source, event.schema)
            self.value = lambda row, time, id: None
            if fields:
                self.key = key_encoder(fields, event.type)
            else:
                self.key = _encoder(codecs, source.format, topic, event.schema)

    def _as_value(self, codecs: Codecs, topic: str, event: EventType) -> None:
        source, schema = self._source, event.schema
        names = {header_name(source.type, "type") if source.type or source.format != "avro" else None}
        names |= {"type"} if source.store else set()
        self.type_headers = [(name, self._wire_name.encode()) for name in sorted(filter(None, names))]
        if source.keyed_by:
            self.key = key_encoder(source.keyed_by, event.type)
            self.derives = any(field in event.fields for field in source.keyed_by)
            self._additions = Additions(codecs.topology, [self._type] if self.derives else [])

        self._extras = extras(source, schema.avro)
        if source.format == "avro-bare" and (source.data or self._extras):
            raise BadData(f"source {source.name} is avro-bare, which has no room for an envelope")
        if source.format == "json":
            self._inner, self._encode = plain(schema.type), _encode_json
        else:
            self._inner = dict
            self._encode = _encoder(codecs, source.format, topic, schema, carrier(source, schema.avro))
        if source.data or located(source):
            self.value = self._enveloped
        else:
            encode = _encoder(codecs, source.format, topic, schema) if source.format == "json" else self._encode
            self.value = lambda row, time, id: encode(row)

    def _enveloped(self, row: Row, time: int | None, id: str | None) -> bytes:
        source = self._source
        data = source.data[0] if source.data else ()
        if source.type is not None and source.type.path and "type" not in self._extras:
            own, _ = field_at(row, self._schema.type, within(source.type.path, data)) or (None, None)
            if own is None or source.events.get(name_of(own)) != self._type:
                field = ".".join(source.type.path)
                raise BadData(f"{field}: names the type, so it must be {show(self._wire_name)}, not {show(own)}")
        document = self._inner(row)
        for step in reversed(data):
            document = {step: document}
        stamp = format_time(from_millis(time)) if time is not None and source.format == "json" else time
        values = {"type": self._wire_name, "time": stamp, "id": id}
        for what, path in self._extras.items():
            put(document, path, values[what])
        return self._encode(document)

    def derive(self, row: Row, time: int | None, stream: bytes | None, headers: Headers, id: str | None) -> Row:
        """The event with its derived fields, for a key that uses them."""
        meta = (self._type, time or 0, 0, 0, stream, self._source.name, 0, 0, stream, headers, id)
        (event,) = self._additions.apply(Events.of([dict(row)], [meta]), 0).values
        if isinstance(event, Unreadable):
            raise BadData(event.reason)
        assert event is not None
        return event


class OutletWriter:
    def __init__(self, codecs: Codecs, outlet: Outlet) -> None:
        self._codecs = codecs
        self._outlet = outlet
        self._commands: dict[Schema, tuple[Callable[[Row], bytes], Callable[[Row], bytes] | None]] = {}

    def write(self, command: Schema, data: Row, id: str) -> Outgoing:
        """`data` must already fit the command. Raises `Outage` while a registry cannot register its schema."""
        outlet = self._outlet
        if command not in self._commands:
            self._commands[command] = (
                _encoder(self._codecs, outlet.format, outlet.topic, command),
                key_encoder(outlet.key, command.type) if outlet.key else None,
            )
        encode, key = self._commands[command]
        try:
            value = check_size(encode(data))
        except UnicodeEncodeError:
            raise BadData(f"{command.name} holds text that is not valid Unicode") from None
        headers = [("id", id.encode()), ("type", command.name.encode())]
        return Outgoing(outlet.topic, key(data) if key else None, value, headers)
