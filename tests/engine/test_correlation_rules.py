"""The engine against a plain model of the eight rules of correlations, on seeded random histories."""

import random
from collections import Counter
from dataclasses import dataclass
from itertools import groupby

import pytest

from foldline.engine.changes import Changes, Run
from foldline.engine.fold import fold
from foldline.engine.packing import Packing, first_deadline
from foldline.engine.partials import Partials, due, pack, timeout_events
from foldline.engine.program import Program
from foldline.engine.views import open_partials
from foldline.testing import Simulation
from foldline.topology.values import to_millis
from foldline.wire.records import Events
from tests.engine.projects import START, at, clock, event, letters, project, sent

WINDOW = 10
TOPOLOGY = """
sources:
  one: {topic: one, events: [A, X]}
  two: {topic: two, format: json, events: [B, C]}
streams:
  joined: {from: [one, two], partition_by: shop, partitions: 3}
repositories:
  relay:
    record: Nothing
    key: shop
    on:
      Done: {tell: Report, to: out, with: {how: "'done'", at: meta.time, opener: "''"}}
outlets:
  out: {topic: out, format: json}
projectors:
  p:
    reads: joined
    updates: relay
    correlations:
      abc:
        by: [shop, order]
        yields: Done
        on:
          A: {set: {a: "coalesce(partial.a, 0) + event.n"}}
          B: {set: {b: event.n}, when: event.n != 3}
          C: {set: {c: event.n}}
          X: discard
        times_out_after: 10s
        on_timeout: {tell: Report, to: out, with: {how: "'late'", at: meta.time, opener: meta.id}}
"""


@pytest.fixture(scope="module")
def topology(tmp_path_factory):
    return project(
        tmp_path_factory.mktemp("rules"),
        TOPOLOGY,
        events=dict.fromkeys("ABCX", "shop order:string? n:int"),
        commands={
            "Done": "shop order a:long b:int c:int=-1",
            "Report": "shop order a:long? b:int? c:int? how at:time opener",
        },
        records={"Nothing": "shop"},
    )


def history(seed):
    """Times wander both ways, so that partials of one key overlap and events arrive behind the clock."""
    chance, now, lines = random.Random(seed), 0, []
    for number in range(1, 81):
        now += chance.choice([0, 0, 1, 2])
        if chance.random() < 0.15:
            lines.append(clock(now + chance.randint(-12, 6)))
            continue
        # These two keys would be the same if their parts were run together.
        shop, order = chance.choice([("s", "tu"), ("st", "u"), ("s", "v")])
        lines.append(
            event(
                chance.choices("ABCX", [6, 4, 2, 1])[0],
                time=now + chance.randint(-12, 12),
                id=f"e{number}",
                shop=shop,
                order=None if chance.random() < 0.006 else order,
                n=chance.randint(0, 5),
            )
        )
    return lines


@dataclass(eq=False)
class Open:
    key: tuple
    events: list
    deadline: float
    fields: dict
    discarded: bool = False

    @property
    def times(self):
        return [seconds(line["time"]) for line in self.events]


def seconds(moment):
    return (moment - START).total_seconds()


class Model:
    def __init__(self, lines):
        self.open, self.sent, self.letters, self.held, self.clock = [], [], [], set(), float("-inf")
        for number, line in enumerate(lines, 1):
            if "clock" in line:
                self.move(seconds(line["clock"]))
            else:
                self.take(number, line)

    def take(self, number, line):
        type, data, time = line["type"], line["data"], seconds(line["time"])
        key = data["shop"], data["order"]
        if data["shop"] in self.held:
            self.letters.append((number, True))
            return
        if type == "B" and data["n"] == 3:
            return
        if None in key:
            self.letters.append((number, False))
            self.held.add(data["shop"])
            return
        fitting = [p for p in self.open if p.key == key and max(*p.times, time) - min(*p.times, time) <= WINDOW]
        if fitting:
            partial = min(fitting, key=lambda p: min(p.times))
            partial.events.append(line)
        else:
            partial = Open(key, [line], max(time, self.clock) + WINDOW, {})
            self.open.append(partial)
        partial.discarded |= type == "X"
        if partial.discarded:
            return
        partial.fields[type.lower()] = data["n"] + (partial.fields.get("a", 0) if type == "A" else 0)
        if "a" in partial.fields and "b" in partial.fields:
            self.open.remove(partial)
            self.report(partial, {"c": -1}, "done", max(partial.times), "")

    def move(self, time):
        self.clock = max(self.clock, time)
        for partial in sorted(self.open, key=lambda p: (p.deadline, min(p.times))):
            if partial.deadline < self.clock and partial.key[0] not in self.held:
                self.open.remove(partial)
                if not partial.discarded:
                    self.report(partial, {}, "late", partial.times[0] + WINDOW, partial.events[0]["id"])

    def report(self, partial, defaults, how, time, opener):
        fields = dict.fromkeys("abc") | defaults | partial.fields
        shop, order = partial.key
        self.sent.append({"shop": shop, "order": order, **fields, "how": how, "at": at(time), "opener": opener})

    def check(self, reports, partials, dead_letters):
        for key in {(report["shop"], report["order"]) for report in self.sent + reports}:
            assert [r for r in reports if (r["shop"], r["order"]) == key] == [
                r for r in self.sent if (r["shop"], r["order"]) == key
            ]
        assert Counter(
            (tuple(p["key"].values()), frozenset(p["fields"].items()), p["deadline"], "discarded" in p)
            for p in partials
        ) == Counter((p.key, frozenset(p.fields.items()), at(p.deadline), p.discarded) for p in self.open)
        assert dead_letters == self.letters


def test_the_histories_reach_every_outcome():
    models = [Model(history(seed)) for seed in range(25)]
    assert {report["how"] for model in models for report in model.sent} == {"done", "late"}
    assert {held for model in models for _, held in model.letters} == {True, False}
    assert any(partial.discarded for model in models for partial in model.open)
    assert any(len({partial.key for partial in model.open}) < len(model.open) for model in models)


@pytest.mark.parametrize("seed", range(25))
def test_a_simulation_keeps_the_rules_at_any_batch_size(topology, seed):
    lines, commands = history(seed), []
    for batch in (1, 2 + seed % 7, 1000):
        with Simulation(topology, batch=batch) as simulation:
            simulation.feed(lines)
            Model(lines).check(sent(simulation), simulation.partials(), letters(simulation))
            commands.append(simulation.commands("out"))
    assert commands[0] == commands[1] == commands[2]


class Forgetful:
    """Keeps partials packed in a dict, as a worker keeps them in Redis, and drops them from memory at random."""

    def __init__(self, topology, chance):
        self.projector = topology.projectors["p"]
        self.program, self.unpack = Program(topology, self.projector), Packing(self.projector).unpack
        self.chance, self.partials, self.stored, self.held = chance, Partials(complete=False), {}, set()
        self.sent, self.letters = [], []

    def load_partials(self, partials, keys):
        return {key: self.stored[key] for key in keys if key in self.stored}

    def encode(self, outlet, command, data, id):
        return None

    def fold(self, events):
        changes = Changes()
        if self.chance.random() < 0.2:
            fold(self.program, lambda _: [Run(events, self.partials, self.held)], self, {}, changes)
            changes.undo()
        fold(self.program, lambda _: [Run(events, self.partials, self.held)], self, {}, changes)
        self.sent += [command.data for command in changes.commands]
        self.letters += [(letter.origin[2], letter.held) for letter in changes.letters]
        for key, entry in changes.partials[self.partials].after.items():
            self.stored[key] = pack(entry)
            if not entry:
                del self.stored[key]
        for key in sorted(self.partials.entries):
            if self.chance.random() < 0.5:
                del self.partials.entries[key]

    def take(self, numbered):
        values, metas = [], []
        for number, line in numbered:
            time, key = to_millis(line["time"]), line["data"]["shop"].encode()
            values.append(line["data"])
            metas.append((line["type"], time, time, number, key, "one", 0, number, None, None, line["id"]))
        start = 0
        while start < len(values):
            end = start + self.chance.choice([1, 2, 5, 50])
            self.fold(Events.of(values[start:end], metas[start:end]))
            start = end

    def move(self, time):
        self.partials.clock = max(self.partials.clock, to_millis(time))
        entries = self.load_partials(self.partials, self.stored)
        ripe = {
            key: self.unpack(key, entry)
            for key, entry in entries.items()
            if first_deadline(entry) < self.partials.clock
        }
        self.partials.entries.update(ripe)
        self.fold(timeout_events(self.projector, due(self.partials, ripe, self.held)))


@pytest.mark.parametrize("seed", range(150))
def test_the_rules_hold_when_partials_have_to_be_loaded(topology, seed):
    lines, worker = history(seed), Forgetful(topology, random.Random(seed))
    for is_clock, numbered in groupby(enumerate(lines, 1), lambda pair: "clock" in pair[1]):
        if is_clock:
            for _, line in numbered:
                worker.move(line["clock"])
        else:
            worker.take(numbered)
    partials = open_partials(
        worker.projector, {key: worker.unpack(key, packed) for key, packed in worker.stored.items()}
    )
    Model(lines).check(worker.sent, partials, worker.letters)
