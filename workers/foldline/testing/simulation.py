from __future__ import annotations

import os
import time as wall
import weakref
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, Self, TypeVar

from foldline.engine.changes import Command, origin
from foldline.engine.partials import NO_CLOCK
from foldline.engine.views import open_partials, plain_partial
from foldline.errors import FoldlineError
from foldline.storage.queries import Queries
from foldline.storage.sql import Database, Table
from foldline.testing.projection import Projection
from foldline.testing.topics import SourceTopics, StreamTopic, only
from foldline.topology import load, parse_duration
from foldline.topology.findings import suggestion
from foldline.topology.plan import Source, Topology
from foldline.topology.types import MILLISECOND, Row
from foldline.topology.values import plain
from foldline.wire.codecs import Codecs
from foldline.wire.columns import picker
from foldline.wire.eventfile import ClockLine, EventLine, parse_line, read_lines
from foldline.wire.records import AT
from foldline.wire.writing import OutletWriter

T = TypeVar("T")

DEFAULT_BATCH = 5000


class Simulation:
    """A topology's routers and projectors in this process, with a clock that moves only when it is told to.

    `database` is the URL of a database to write the tables to, in place of SQLite in memory; the topology's own
    connections are never used. `batch` is how many events are folded together, which changes no result.
    """

    def __init__(
        self,
        topology: str | os.PathLike[str] | Topology = "topology.yaml",
        *,
        database: str | None = None,
        batch: int = DEFAULT_BATCH,
    ) -> None:
        if batch < 1:
            raise ValueError(f"batch must be at least 1, not {batch}")
        self.topology = topology = topology if isinstance(topology, Topology) else load(topology, connect=False)
        self._batch = batch
        self._pending: list[EventLine] = []
        self._last_line = 0
        self._clock = self._latest_event = NO_CLOCK
        self._commands: dict[str, list[Row]] = {name: [] for name in topology.outlets}

        self._database = Database(database or "sqlite://")
        self._close = weakref.finalize(self, self._database.close)
        self._tables = {name: Table(self._database, spec) for name, spec in topology.repositories.items()}
        with self._database.begin() as connection:
            for table in self._tables.values():
                table.prepare(connection)

        codecs = Codecs(topology, offline=True)
        outlets = {name: OutletWriter(codecs, outlet) for name, outlet in topology.outlets.items()}
        self._streams = {name: StreamTopic(topology, stream) for name, stream in topology.streams.items()}
        self._projections = [
            Projection(topology, projector, self._database, self._tables, outlets, batch)
            for projector in topology.projectors.values()
        ]
        carried = [stream.carries for stream in topology.streams.values()]
        self._sources = SourceTopics(codecs, set().union(*carried, *(one.program.handles for one in self._projections)))

    def close(self) -> None:
        """Lets go of the database. Garbage collection does that too."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Input

    def send(self, type: str, data: Any, **line: Any) -> None:
        """Sends one event. `time`, `stream`, `id`, `headers` and `source` are those of a line in an events file."""
        self.feed([{"type": type, "data": data, **line}])

    def feed(self, events: str | os.PathLike[str] | Iterable[Mapping[str, Any]]) -> None:
        """Plays an events file, or lines of one as dicts, which are numbered on from the last."""
        if isinstance(events, str | os.PathLike):
            with Path(events).open("rb") as file:
                self.play(read_lines(file, str(events), self.topology))
        else:
            numbered = enumerate(events, self._last_line + 1)
            self.play(parse_line(entry, "event", number, self.topology) for number, entry in numbered)

    def play(self, lines: Iterable[EventLine | ClockLine]) -> None:
        """Plays lines that are already parsed."""
        for line in lines:
            self._last_line = line.line
            if isinstance(line, ClockLine):
                self._advance(line.time)
            else:
                self._pending.append(line)
                if len(self._pending) >= self._batch:
                    self._settle()
        # Callers may change their dicts once this returns.
        self._settle()

    def advance_to(self, time: datetime | str) -> None:
        """Moves the clock, and fires the timeouts that it is then past. An earlier time is ignored."""
        self.play([parse_line({"clock": time}, "clock", self._last_line, self.topology)])

    def advance(self, by: timedelta | str) -> None:
        """Moves the clock so far past the later of where it stands and the latest event, as in `advance("31 days")`."""
        start = max(self._clock, self._latest_event)
        step = parse_duration(by) if isinstance(by, str) else by // MILLISECOND
        self._advance((now() if start == NO_CLOCK else start) + step)

    def _settle(self) -> None:
        if not self._pending:
            return
        lines, self._pending = self._pending, []
        events = self._sources.publish(lines, now())
        self._latest_event = max(self._latest_event, max(map(itemgetter(AT), events.metas)))
        routed = {name: stream.route(events) for name, stream in self._streams.items()}
        commands = []
        for projection in self._projections:
            reads, handles = projection.projector.reads, projection.program.handles
            if isinstance(reads, Source):
                commands += projection.fold(only(events, {reads.name}, handles))
            else:
                commands += projection.fold(only(routed[reads.name], None, handles))
        if commands and len(self._projections) > 1:
            arrival = {origin(meta): index for index, meta in enumerate(events.metas)}
            commands.sort(key=lambda command: arrival[origin(command.cause)])
        self._send(commands)

    def _advance(self, clock: int) -> None:
        if clock <= self._clock:
            return
        self._settle()
        self._clock = clock
        commands = []
        for projection in self._projections:
            reads = projection.projector.reads
            commands += projection.advance(
                clock, set() if isinstance(reads, Source) else self._streams[reads.name].awaited
            )
        self._send(sorted(commands, key=attrgetter("deadline")))

    def _send(self, commands: list[Command]) -> None:
        for command in commands:
            self._commands[command.outlet].append({"type": command.type, "id": command.id, "data": command.data})

    # Results

    def rows(self, repository: str) -> list[Row]:
        """A table's rows in key order, with Python values such as `Decimal` and `datetime`."""
        table = _named(self._tables, repository, "repository")
        with self._database.read() as connection:
            return sorted(table.select(connection, {}), key=picker(self.topology.repositories[repository].key))

    def query(self, name: str, /, **arguments: Any) -> list[Row]:
        return list(Queries(self._database, self.topology).run(name, arguments))

    def commands(self, outlet: str) -> list[Row]:
        """What was sent to an outlet, in order, as `{"type", "id", "data"}`."""
        return list(_named(self._commands, outlet, "outlet"))

    def partials(self) -> list[Row]:
        """The open partials, as `{"projector", "correlation", "key", "fields", "deadline"}`."""
        return [view for one in self._projections for view in open_partials(one.projector, one.partials.entries)]

    def dead_letters(self) -> list[Row]:
        """In the order of their lines, as `{"stage", "type", "line", "held", "reason"}`."""
        stages: list[StreamTopic | Projection] = [*self._streams.values(), *self._projections]
        letters = sorted((letter for stage in stages for letter in stage.letters), key=attrgetter("line"))
        return [letter._asdict() for letter in letters]

    def report(self) -> dict[str, Any]:
        """All results as plain JSON values, which is what `foldline simulate --json` prints."""
        schemas = self.topology.schemas
        return {
            "tables": {
                name: list(map(plain(repository.record.type), self.rows(name)))
                for name, repository in self.topology.repositories.items()
            },
            "outlets": {
                name: [command | {"data": plain(schemas[command["type"]].type)(command["data"])} for command in sent]
                for name, sent in self._commands.items()
            },
            "partials": list(map(plain_partial, self.partials())),
            "dead_letters": self.dead_letters(),
        }


def now() -> int:
    return wall.time_ns() // 1_000_000


def _named(things: Mapping[str, T], name: str, kind: str) -> T:
    if name not in things:
        raise FoldlineError(f"The topology has no {kind} `{name}`. {suggestion(name, things)}".strip())
    return things[name]
