"""A key's open partials, as last committed. It only reads: Redis at its stamp, then the journal's later entries."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress

from foldline.engine.packing import Packing
from foldline.engine.partials import pack
from foldline.engine.views import open_partials
from foldline.errors import BadData, Fenced, FoldlineError
from foldline.runtime.deploy.commands import current_builds, unknown
from foldline.runtime.deploy.stored import topology_of
from foldline.runtime.services import Services
from foldline.runtime.typed import from_text
from foldline.storage import journal
from foldline.storage.builds import Build
from foldline.storage.checkpoints import read_checkpoints
from foldline.storage.redis_partials import RedisPartials, Stale
from foldline.topology.plan import Projector
from foldline.topology.types import Row
from foldline.topology.values import reader

_ATTEMPTS = 5


def inspect(services: Services, name: str, texts: Sequence[str]) -> list[Row]:
    """The live build's partials, as `open_partials` gives them, in every correlation whose key these values fit."""
    topology, build = services.topology, current_builds(services).live(name)
    if build is None and name in topology.projectors:
        _keys(topology.projectors[name], texts)
        return []
    if build is None or build.is_stream:
        raise unknown("projector", name, list(topology.projectors))
    projector = topology_of(topology, build).projectors[name]
    return partials_of(services, build, projector, _keys(projector, texts))


def partials_of(services: Services, build: Build, projector: Projector, keys: Collection[bytes]) -> list[Row]:
    """Asks every partition, since only the router knows all the ways of picking one."""
    unpack, finder = Packing(projector).unpack, _Finder(services, build)
    with services.database.read() as connection:
        parts = [each.part for each in read_checkpoints(connection, build.id).values() if each.partials]
    found = ({key: unpack(key, packed) for key, packed in finder.find(part, keys).items()} for part in parts)
    return [view for entries in found for view in open_partials(projector, entries, missing=True)]


def _keys(projector: Projector, texts: Sequence[str]) -> list[bytes]:
    keys, objections = [], []
    for correlation in projector.correlations.values():
        if len(correlation.key) != len(texts):
            objections.append(f"the key of {correlation.name} is {' '.join(correlation.key)}, a value for each")
            continue
        values = []
        for (field, type), text in zip(correlation.key.items(), texts, strict=True):
            try:
                values.append(reader(type)(from_text(type, text)))
            except BadData as error:
                objections.append(f"{field} of {correlation.name}: {error}")
                break
        else:
            keys.append(pack((correlation.name, *values)))
    if not keys:
        raise FoldlineError("; ".join(objections) or f"{projector.name} has no correlations, and so no partials")
    return keys


class _Finder:
    def __init__(self, services: Services, build: Build) -> None:
        self._services = services
        self._build = build
        self._redis_is_down = False

    def find(self, part: int, keys: Collection[bytes]) -> dict[bytes, bytes]:
        """The packed entries."""
        for _ in range(_ATTEMPTS):
            with suppress(Stale, Fenced):  # The partition's owner has flushed or compacted meanwhile.
                return self._find(part, keys)
        raise FoldlineError(f"partition {part} kept changing while it was read. Try again.")

    def _find(self, part: int, keys: Collection[bytes]) -> dict[bytes, bytes]:
        database, id = self._services.database, self._build.id
        stamp, found = self._from_redis(part, keys)
        with database.read() as connection:
            newest = journal.last_tokens(connection, id, [part])[part]
        replay = journal.Replay(database, id, part, stamp, newest)
        found = {} if replay.from_scratch else found
        for _, changes in replay.pages():
            found |= {key: changes[key] for key in keys if key in changes}
        return found

    def _from_redis(self, part: int, keys: Collection[bytes]) -> tuple[str | None, dict[bytes, bytes]]:
        build = self._build
        if not self._redis_is_down:
            try:
                redis = RedisPartials(self._services.redis, build.topology, build.name, build.number, part)
                stamp = redis.stamp()
                return stamp, redis.get(stamp, keys) if stamp else {}
            except FoldlineError:
                self._redis_is_down = True
        return None, {}
