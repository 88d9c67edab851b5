"""Totals must give the rows and the letters that adding event by event gives."""

import random

import pytest
import sqlalchemy

from foldline.engine.program import Program
from foldline.storage.sql import Database
from foldline.testing import Simulation
from tests.engine.projects import letters, project, values

MOST = 2**31 - 1
TOPOLOGY = """
sources:
  all: {{topic: all, events: [Move, Other]}}
repositories:
  counts: {{record: Count, key: {key}}}
projectors:
  p:
    reads: all
    updates: counts
    on:
      Move:
        - {{add: {{n: event.n, moves: 1}}}}
        - {{add: {{id: "'all'", side: 0, moves: 6 // event.by}}}}
      Other: {other}
"""


def counting(folder, key="id", other="{add: {moves: -1}}", n="n:int"):
    events = {"Move": "id side:int n:int by:int", "Other": "id side:int"}
    topology = TOPOLOGY.format(key=key, other=other)
    return project(folder, topology, events=events, records={"Count": f"id side:int=0 {n} moves:long=100 spare:long"})


def move(id, n, by=1):
    return {"type": "Move", "data": {"id": id, "side": 0, "n": n, "by": by}}


@pytest.mark.parametrize("seed", range(30))
def test_totals_give_what_events_give_one_by_one(tmp_path, seed):
    rng = random.Random(seed)
    amounts = [1, -7, 0, 500, *rng.sample([MOST, -MOST, MOST // 2, -MOST // 2], rng.randrange(3))]
    lines, rows, failed = [], {}, []
    for number in range(1, 61):
        id, n, by = rng.choice("abc"), rng.choice(amounts), 0 if seed % 3 == 0 and rng.random() < 0.05 else 1
        lines.append(move(id, n, by))
        total, moves = rows.get(id, (0, 100))
        if by and -MOST - 1 <= total + n <= MOST:
            rows[id] = total + n, moves + 1
            rows["all"] = 0, rows.get("all", (0, 100))[1] + 6
        else:
            failed.append((number, False))
    topology = counting(tmp_path, rng.choice(["id", "[id, side]"]))
    assert list(Program(topology, topology.projectors["p"]).summed) == ["counts"]
    with Simulation(topology, batch=rng.choice([1, 7, 1000])) as simulation:
        simulation.feed(lines)
        assert values(simulation.rows("counts"), "id", "n", "moves", "spare") == [
            (id, *rows[id], 0) for id in sorted(rows)
        ]
        assert letters(simulation) == failed


@pytest.mark.parametrize(
    "change",
    [
        {"other": "delete"},
        {"other": "{add: {moves: row.n}}"},
        {"other": "{add: {moves: 1}, when: row.n > 0}"},
        {"other": '{add: {moves: "lookup(counts, event.id).n or 0"}}'},
        {"n": "n:double"},
        {"n": "n:int?"},
    ],
)
def test_rows_that_are_looked_at_or_whose_sums_depend_on_the_order_have_no_totals(tmp_path, change):
    topology = counting(tmp_path, **change)
    assert not Program(topology, topology.projectors["p"]).summed


def test_a_table_with_a_check_sees_every_step(tmp_path):
    url = f"sqlite:///{tmp_path}/rows.db"
    database = Database(url)
    with database.begin() as connection:
        columns = "id TEXT PRIMARY KEY, side INTEGER, n INTEGER CHECK (n >= 0), moves INTEGER, spare INTEGER"
        connection.execute(sqlalchemy.text(f"CREATE TABLE counts ({columns})"))
    database.close()
    with Simulation(counting(tmp_path), database=url) as simulation:
        simulation.feed([move("a", 5), move("a", -8), move("a", 10)])
        assert values(simulation.rows("counts"), "id", "n") == [("a", 15), ("all", 0)]
        assert letters(simulation) == [(2, False)]
