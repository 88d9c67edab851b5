"""Dead letters as people handle them: finding, reading, and asking their partition's owner to retry or discard them."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection

from foldline.engine.packing import Packing
from foldline.engine.views import open_partials, plain_partial
from foldline.errors import BadData, FoldlineError
from foldline.runtime.decoding import Decoder, decoder_for
from foldline.runtime.deploy.commands import unknown
from foldline.runtime.deploy.stored import topology_of
from foldline.runtime.services import Services
from foldline.storage import letters
from foldline.storage.builds import REFILL, Build, read_builds_if_any
from foldline.storage.letters import Contents, Letter, Request
from foldline.topology.values import format_time, from_millis
from foldline.topology.values.writing import plain_any
from foldline.wire.columns import Unreadable
from foldline.wire.formats import parse_json
from foldline.wire.keys import key_bytes
from foldline.wire.meta import event_id, header_map, stream_name, text
from foldline.wire.records import Reading

Outcome = Literal["applied", "discarded", "failed", "held", "requested"]

_POLL = 0.1


@dataclass(frozen=True)
class Kept:
    build: Build
    letter: Letter
    key: bytes | None

    @property
    def event(self) -> tuple[Any, ...]:
        """The same in every build of the stage."""
        return self.build.name, self.letter.origin

    @property
    def queue(self) -> tuple[Any, ...]:
        """The same for letters that wait for one another."""
        letter = self.letter
        return (letter.id,) if letter.holds is None else (letter.build, letter.slot, letter.holds)

    def summary(self) -> dict[str, Any]:
        build, letter = self.build, self.letter
        return {
            "id": letter.id,
            "stage": build.name,
            "version": build.version,
            "build": build.number,
            "state": build.state,
            "type": letter.type,
            "timeout": letter.correlation or None,
            "key": None if self.key is None else text(self.key),
            "held": letter.held,
            "reason": letter.reason,
            "place": letter.place,
            "origin": {"source": letter.source, "partition": letter.source_part, "offset": letter.source_offset},
            "created": format_time(from_millis(letter.created)),
            "request": letter.request,
        }


class DeadLetters:
    """The letters of every build of a topology, or of one stage, as they were when this was made."""

    def __init__(self, services: Services, stage: str | None = None) -> None:
        self._services = services
        topology = services.topology
        with services.database.read(snapshot=True) as connection:
            builds = read_builds_if_any(connection, topology.name).all
            self.all = sorted(
                (each for build in builds if stage in (None, build.name) for each in _read(connection, build)),
                key=lambda each: each.letter.id,
            )
        stages = list(dict.fromkeys([*topology.streams, *topology.projectors, *(build.name for build in builds)]))
        if stage is not None and stage not in stages:
            raise unknown("projector or stream", stage, stages)
        self._of_stage = f" of {stage}" if stage else ""
        self._decoders: dict[tuple[int, str], Decoder] = {}

    def by_id(self, ids: Iterable[int]) -> list[Kept]:
        known = {each.letter.id: each for each in self.all}
        for id in ids:
            if id not in known:
                raise FoldlineError(
                    f"no dead letter{self._of_stage} has the id {id}. See `foldline dead-letters list`."
                )
        return [known[id] for id in sorted(set(ids))]

    def by_key(self, key: str) -> list[Kept]:
        """A key of several fields is a JSON array, however it is spaced."""
        spellings = {key}
        with suppress(BadData, UnicodeEncodeError):
            if isinstance(values := parse_json(key.encode()), list):
                spellings.add(text(key_bytes(values)))
        return [each for each in self.all if each.key is not None and text(each.key) in spellings]

    def no_such_key(self, key: str) -> FoldlineError:
        similar = (whole for each in self.all if each.key and key in (whole := text(each.key)))
        hint = (
            f"Did you mean --key '{found}'?" if (found := next(similar, None)) else "See `foldline dead-letters list`."
        )
        return FoldlineError(f"no dead letter{self._of_stage} has the key {key!r}. {hint}")

    # Reading one

    def details(self, chosen: Iterable[Kept]) -> Iterator[dict[str, Any]]:
        """Each summary with the record's exact bytes, and with its `event` or `partial` where that can be read."""
        for kept in chosen:
            with self._services.database.read() as connection:
                contents = letters.contents_of(connection, [kept.letter.id]).get(kept.letter.id)
            if contents is None:
                continue
            try:
                decoded = self._partial(kept, contents) if kept.letter.correlation else self._event(kept, contents)
            except FoldlineError as error:
                decoded = {"unreadable": str(error)}
            record = {
                "key": _base64(contents.key),
                "value": _base64(contents.value),
                "headers": [[name, _base64(value)] for name, value in contents.headers or ()],
            }
            yield (
                kept.summary()
                | dict.fromkeys(("event", "meta", "partial", "unreadable"))
                | decoded
                | {"record": record}
            )

    def _partial(self, kept: Kept, contents: Contents) -> dict[str, Any]:
        projector, key = (
            topology_of(self._services.topology, kept.build).projectors[kept.build.name],
            contents.key or b"",
        )
        views = open_partials(projector, {key: Packing(projector).unpack(key, contents.value or b"")}, missing=True)
        return {"partial": plain_partial(views[0])} if views else {"unreadable": "its correlation no longer exists"}

    def _event(self, kept: Kept, contents: Contents) -> dict[str, Any]:
        letter = kept.letter
        if (letter.build, letter.input) not in self._decoders:
            self._decoders[letter.build, letter.input] = self._decoder(kept.build, letter.input)
        input = kept.build.blueprint.inputs.get(letter.input)
        records = contents.as_records(letter, (input and (input.topic or input.store)) or "")
        events = self._decoders[letter.build, letter.input].read(Reading.of(records, letter.created, letter.position))
        (value,), (meta,) = events.values, events.metas
        found: dict[str, Any] = {
            "meta": {"id": event_id(meta), "stream": stream_name(meta), "headers": header_map(meta)}
        }
        if isinstance(value, Unreadable):
            return found | {"unreadable": value.reason}
        if value is None:
            return found | {"unreadable": "it has been deleted from its store, or its type is no longer read"}
        return found | {"event": plain_any(value)}

    def _decoder(self, build: Build, input: str) -> Decoder:
        topology = topology_of(self._services.topology, build)
        if not build.is_stream:
            reads = topology.projectors[build.name].reads
        else:
            reads = topology.streams[build.name] if input == REFILL else topology.sources[input]
        return decoder_for(self._services, self._services.codecs(topology), reads, reads.carries)

    # Requests

    def retry(self, chosen: Sequence[Kept], by_id: bool) -> list[Kept]:
        """Covers the chosen letters' whole keys. Only its id takes back a request to discard a letter."""
        named = self._in_every_build(chosen)
        overruled = {each.letter.id for each in named} if by_id else set()
        queued = self._queued_with(named)
        asked = [each for each in queued if each.letter.request != "discard" or each.letter.id in overruled]
        self._request(asked, "retry")
        return asked

    def discard(self, chosen: Sequence[Kept]) -> list[Kept]:
        """Gives the letters to be discarded, and those that are held behind nothing else."""
        asked = self._in_every_build(chosen)
        self._request(asked, "discard")
        ids = {each.letter.id for each in asked}
        stuck: set[tuple[Any, ...]] = set()
        concerned = []
        for each in self._queued_with(asked):
            if each.letter.id in ids or (each.letter.held and each.queue not in stuck):
                concerned.append(each)
            else:
                stuck.add(each.queue)
        return concerned

    def _in_every_build(self, chosen: Sequence[Kept]) -> list[Kept]:
        events = {each.event for each in chosen}
        return [each for each in self.all if each.event in events]

    def _queued_with(self, chosen: Sequence[Kept]) -> list[Kept]:
        queues = {each.queue for each in chosen}
        return [each for each in self.all if each.queue in queues]

    def _request(self, asked: Sequence[Kept], request: Request) -> None:
        if asked:
            with self._services.database.begin() as connection:
                letters.change(connection, [each.letter.id for each in asked], request=request)

    def outcomes(
        self, concerned: Sequence[Kept], patience: float, on_progress: Callable[[int], None]
    ) -> list[tuple[Kept, Outcome]]:
        """Waits until all is carried out, or nothing has been for that many seconds. Letters that stay are read anew.

        A previous version is not waited for, since as a rule no worker runs it.
        """
        scheduler, fewest, moved_at = self._services.scheduler, len(concerned) + 1, 0
        builds = {each.build.id: each.build for each in concerned}
        while True:
            with self._services.database.read(snapshot=True) as connection:
                found = _outcomes(connection, builds.values(), concerned)
            left = sum(outcome == "requested" and each.build.state != "previous" for each, outcome in found)
            if left < fewest:
                fewest, moved_at = left, scheduler.now()
                on_progress(len(concerned) - left)
            if not left or scheduler.now() - moved_at >= 1000 * patience:
                return found
            scheduler.sleep(min(1.0, _POLL + left / 10_000))


def _read(connection: Connection, build: Build) -> list[Kept]:
    keys = letters.record_keys(connection, build.id)
    return [Kept(build, each, keys.get(each.id, each.holds)) for each in letters.read(connection, build.id)]


def _outcomes(connection: Connection, builds: Collection[Build], asked: Sequence[Kept]) -> list[tuple[Kept, Outcome]]:
    current = {each.letter.id: each for build in builds for each in _read(connection, build)}
    discarded = {build.id: letters.discarded(connection, build) for build in builds}
    busy = {each.queue for each in current.values() if each.letter.request}
    found: list[tuple[Kept, Outcome]] = []
    for each in asked:
        now = current.get(each.letter.id)
        if now is None:
            found.append((each, "discarded" if each.letter.origin in discarded[each.build.id] else "applied"))
        else:
            found.append((now, "requested" if now.queue in busy else "held" if now.letter.held else "failed"))
    return found


def _base64(raw: bytes | None) -> str | None:
    return None if raw is None else b64encode(raw).decode()
