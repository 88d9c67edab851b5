import json
from datetime import date
from decimal import Decimal

import pytest
import sqlalchemy

from foldline.storage.sql import Database
from foldline.testing import Simulation
from tests.engine.projects import at, letters, project, sent, values

TOPOLOGY = """
functions: {{shout: "functions:shout", spoil: "functions:spoil"}}
sources:
  all: {{topic: all, events: [One, Two, Three, Reply]}}
events:
  One: {{fields: {{twice: event.n * 2}}}}
repositories:
  rows:
    record: Row
    key: id
    {repository}
    on:
      Note: {{upsert: {{city: command.text}}}}
  counts: {{record: Count, key: id}}
outlets:
  out: {{topic: out, format: json, key: id}}
projectors:
  p:
    reads: all
    updates: {updates}
    {projector}
    on: {{{on}}}
"""
FUNCTIONS = """
def shout(text):
    return text.upper() + "!"

def spoil(items):
    items.append(99)
    return len(items)

def tally(row, message, meta):
    if message["n"] < 0:
        return None
    seen = row["n"] if row else 0
    return {"n": seen + message["n"], "city": f"{meta.type} {meta['stream']} {meta.time:%Y}"}

def wrong(row, message, meta):
    return [{"id": "other"}, {"n": "many"}, {"town": "Oslo"}, "text"][message["n"]]
"""
FIELDS = 'id:string="k" n:int=0 city:string? zip:string? amount:money? items:ints=[]'


def line(type, stream=None, time=0, **data):
    return {"type": type, "stream": stream, "time": at(time), "data": data}


@pytest.fixture(params=[1, 1000], ids=["one by one", "in one batch"])
def run(request, tmp_path):
    def run(on, *lines, updates="rows", repository="", projector="", database=None, before=None):
        topology = project(
            tmp_path,
            TOPOLOGY.format(on=on, updates=updates, repository=repository, projector=projector),
            functions=FUNCTIONS,
            events=dict.fromkeys(["One", "Two", "Three"], FIELDS),
            results={"Reply": FIELDS},
            commands={"Note": "id text"},
            records={
                "Row": "id n:int=7 city:string? zip:string? amount:money?",
                "Count": "id total:long day:date? seen:time?",
            },
        )
        simulation = Simulation(topology, batch=request.param, database=database)
        request.addfinalizer(simulation.close)
        if before:
            other = Database(database)
            with other.begin() as connection:
                connection.execute(
                    sqlalchemy.text(before.replace("ROWS", "`rows`" if other.kind == "mysql" else '"rows"'))
                )
            other.close()
        simulation.feed(lines)
        return simulation

    return run


def table(simulation, *names):
    return values(simulation.rows("rows"), *names)


def test_bare_upsert_writes_the_fields_that_message_and_record_share(run):
    result = run("One: upsert", line("One", n=1, city="Oslo"), line("One", n=2, amount="4.5"))
    assert result.rows("rows") == [{"id": "k", "n": 2, "city": None, "zip": None, "amount": Decimal("4.50")}]


def test_upsert_changes_only_the_named_fields_and_can_set_null(run):
    on = "One: upsert, Two: {upsert: {city: event.city}}, Three: {upsert: {zip: None}}"
    lines = [line("One", city="Oslo", zip="0150"), line("Two", city="Rome"), line("Three")]
    assert table(run(on, *lines[:2]), "city", "zip") == [("Rome", "0150")]
    assert table(run(on, *lines), "city", "zip") == [("Rome", None)]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("""\"event['zip'] é😀 \" + event.zip + event.id""", "event['zip'] é😀 0150k"),
        ("f'{event.id} event[0] {event.twice}'", "k event[0] 6"),
        ("str(sum([(event).n * item for item in event.items]))", "9"),
        ("event.zip + (event if event.n else event).id", "0150k"),
    ],
)
def test_only_an_events_fields_are_taken_for_them(run, expression, expected):
    on = f"One: {{upsert: {{city: {json.dumps(expression, ensure_ascii=False)}}}}}"
    assert table(run(on, line("One", n=3, zip="0150", items=[1, 2])), "city") == [expected]


def test_a_new_row_takes_the_records_defaults(run):
    assert table(run("One: {upsert: {city: event.city}}", line("One", city="Oslo")), "n", "zip") == [(7, None)]


def test_update_changes_a_row_and_never_makes_one(run):
    lines = [line("Two", id="a", n=1), line("One", id="b"), line("Two", id="b", n=2)]
    assert table(run("One: upsert, Two: {update: {n: event.n}}", *lines), "id", "n") == [("b", 2)]


def test_add_starts_from_the_default_or_zero_and_keeps_decimals_exact(run):
    on = "One: [{add: {n: event.n, amount: event.amount}, into: rows}, {add: {total: 1}, into: counts}]"
    result = run(on, *[line("One", n=1, amount="0.10")] * 3, updates="[rows, counts]")
    assert table(result, "n", "amount") == [(10, Decimal("0.30"))]
    assert values(result.rows("counts"), "total") == [3]


def test_a_sum_that_does_not_fit_is_a_dead_letter_even_if_a_later_event_would_mend_it(run):
    amounts = ["999999.00", "1.00", "-5.00"]
    result = run("One: {add: {amount: event.amount}}", *(line("One", amount=amount) for amount in amounts))
    assert table(result, "amount") == [Decimal("999994.00")]
    assert letters(result) == [(2, False)]
    assert "the sum in amount does not fit" in result.dead_letters()[0]["reason"]


def test_a_row_set_again_after_its_deletion_is_all_that_remains(run):
    lines = [line("One", id="k1", n=1), line("Two", id="k1"), line("One", id="k1", n=2)]
    lines += [line("One", id="k2", n=1), line("Two", id="k2"), line("Two", id="never")]
    assert table(run("One: upsert, Two: delete", *lines), "id", "n") == [("k1", 2)]


def test_a_row_made_again_after_its_deletion_keeps_nothing_of_the_old_one(run):
    lines = [line("One", city="Oslo", n=1), line("Two"), line("Three", zip="1")]
    result = run("One: upsert, Two: delete, Three: {upsert: {zip: event.zip}}", *lines)
    assert table(result, "n", "city", "zip") == [(7, None, "1")]


def test_delete_where_reaches_the_rows_before_it_and_not_those_after(run):
    lines = [line("One", id="1", city="c"), line("One", id="2", city="c"), line("One", id="other", city="d")]
    lines += [line("Two", city="c"), line("One", id="3", city="c")]
    assert table(run("One: upsert, Two: {delete: true, where: {city: event.city}}", *lines), "id") == ["3", "other"]


def test_update_where_sees_each_row_that_it_reaches(run):
    on = "One: upsert, Two: {update: {n: row.n * 10}, where: {city: event.city}, when: row.n > 1}"
    lines = [line("One", id=str(n), n=n, city=city) for n, city in [(1, "c"), (2, "c"), (3, "c"), (4, "d")]]
    assert table(run(on, *lines, line("Two", city="c")), "n") == [1, 20, 30, 4]


def test_fold_gets_row_message_and_meta_and_deletes_by_returning_none(run):
    lines = [line("One", "s", city="a", n=2), line("One", "s", city="a", n=3)]
    lines += [line("One", city="b", n=1), line("One", city="b", n=-1)]
    result = run("One: {fold: 'functions:tally', key: {id: event.city}}", *lines)
    assert table(result, "id", "n", "city") == [("a", 5, "One s 2020")]


@pytest.mark.parametrize(
    ("n", "reason"), [(0, "changed the row's key"), (1, "does not fit Row: n"), (2, "'town'"), (3, "returned str")]
)
def test_a_fold_that_returns_no_proper_row_makes_a_dead_letter(run, n, reason):
    result = run("One: {fold: 'functions:wrong'}", line("One", n=n))
    assert result.rows("rows") == []
    assert reason in result.dead_letters()[0]["reason"]


def test_tell_reaches_a_repository_and_an_outlet(run):
    result = run("""One: {tell: Note, to: [rows, out], with: {text: "f'n={event.n}'"}}""", line("One", n=3))
    assert table(result, "id", "city") == [("k", "n=3")]
    assert sent(result) == [{"id": "k", "text": "n=3"}]


def test_each_repeats_an_action_and_when_picks_among_the_items(run):
    on = "One: {each: event.items, when: item != 2, add: {id: str(item), n: 1}}"
    result = run(on, line("One", items=[1, 2, 3, 1]), line("One", items=[]))
    assert table(result, "id", "n") == [("1", 9), ("3", 8)]


def test_row_is_false_with_the_defaults_where_there_is_none(run):
    on = """One: {upsert: {n: row.n + 1, city: "'again' if row else 'new'"}}"""
    result = run(on, line("One", id="a"), line("One", id="b"), line("One", id="b"))
    assert table(result, "n", "city") == [(8, "new"), (9, "again")]


def test_each_action_sees_the_effect_of_the_one_before(run):
    on = """One: [{add: {n: 1}, into: rows}, {upsert: {total: "lookup(rows, event.id).n"}, into: counts}]"""
    assert values(run(on, line("One"), line("One"), updates="[rows, counts]").rows("counts"), "total") == [9]


def test_meta_gives_the_events_time(run):
    on = "One: {upsert: {total: 0, day: date(meta.time), seen: meta.time}}"
    result = run(on, line("One", time=86400.25), updates="counts")
    assert values(result.rows("counts"), "day", "seen") == [(date(2020, 1, 2), at(86400.25))]


def test_meta_gives_the_events_id_type_stream_and_headers(run):
    on = """One: {upsert: {city: "f'{meta.id} {meta.type} {meta.stream}'", zip: "meta.headers['by']"}}"""
    result = run(on, line("One", "Order-1") | {"id": "e1", "headers": {"by": "ada"}})
    assert table(result, "city", "zip") == [("e1 One Order-1", "ada")]


def test_a_result_is_handled_like_an_event_and_other_types_are_ignored(run):
    result = run("Reply: upsert", line("Reply", id="a"), line("One", id="b"))
    assert (table(result, "id"), letters(result)) == (["a"], [])


def test_derived_fields_and_functions_serve_in_expressions(run):
    result = run("One: {upsert: {n: event.twice, city: shout(event.id)}}", line("One", n=4))
    assert table(result, "n", "city") == [(8, "K!")]


def test_a_function_cannot_change_the_event(run):
    on = "One: [{add: {n: spoil(event.items)}}, {add: {n: len(event.items)}}]"
    assert table(run(on, line("One", items=[1])), "n") == [7 + 2 + 1]


def test_a_failing_event_leaves_no_row_and_no_command_and_names_its_line_in_the_topology(run, tmp_path):
    on = "One: [upsert, {tell: Note, to: out, with: {text: event.id}}, {add: {n: 1 // event.n}}]"
    result = run(on, line("One", id="bad", n=0), line("One", id="good", n=1))
    assert (table(result, "id"), values(sent(result), "id")) == (["good"], ["good"])
    (letter,) = result.dead_letters()
    last_line = len((tmp_path / "topology.yaml").read_text().splitlines())
    assert (letter["stage"], letter["type"], letter["line"]) == ("p", "One", 1)
    assert "zero" in letter["reason"].lower()
    assert f"topology.yaml:{last_line}" in letter["reason"]


BEHIND_A_LETTER = [line("One", "a", id="1", city="\0"), line("One", "b", id="2"), line("One", "a", id="3")]


def test_a_dead_letter_holds_later_events_of_its_key_only(run):
    result = run("One: upsert", *BEHIND_A_LETTER, line("Two", "a"))
    assert (table(result, "id"), letters(result)) == (["2"], [(1, False), (3, True)])


def test_nothing_is_held_with_hold_false(run):
    result = run("One: upsert", *BEHIND_A_LETTER, projector="dead_letters: {hold: false}")
    assert (table(result, "id"), letters(result)) == (["2", "3"], [(1, False)])


def test_a_record_without_a_key_holds_nothing(run):
    result = run("One: upsert", line("One", id="1", city="\0"), line("One", id="2"))
    assert (table(result, "id"), letters(result)) == (["2"], [(1, False)])


def test_a_unique_value_is_refused_while_another_row_has_it(run):
    lines = [line("One", id="a", zip="1"), line("One", id="b", zip="1"), line("One", id="a", zip="2")]
    lines += [line("One", id="c", zip="1"), line("One", id="d"), line("One", id="e")]
    result = run("One: upsert", *lines, repository="unique: zip")
    assert table(result, "id", "zip") == [("a", "2"), ("c", "1"), ("d", None), ("e", None)]
    assert letters(result) == [(2, False)]


def test_an_event_that_the_database_refuses_is_found_and_holds_its_key(run, database_url):
    lines = [line("One", f"s{n % 5}", id=str(n), n=1 if n == 3 else n) for n in range(10)]
    on = "One: [upsert, {tell: Note, to: out, with: {text: event.id}}]"
    result = run(on, *lines, database=database_url, before="CREATE UNIQUE INDEX extra ON ROWS (n)")
    assert table(result, "id") == values(sent(result), "id") == list("01245679")
    assert letters(result) == [(4, False), (9, True)]


def test_every_command_has_its_own_id_which_is_the_same_on_every_run(run):
    on = "One: {each: event.items, tell: Note, to: out, with: {text: event.id}}"
    lines = [line("One", items=[1, 1]) | {"id": "e1"}, line("One", items=[1]) | {"id": "e2"}]
    ids = values(run(on, *lines).commands("out"), "id")
    assert len(set(ids)) == 3
    assert values(run(on, line("Two"), lines[1], projector="version: 2").commands("out"), "id") == ids[2:]


@pytest.mark.parametrize("batch", [1, 10])
def test_a_rows_map_has_one_order_whether_it_was_loaded_or_just_written(tmp_path, database_url, batch):
    labels = {"name": "labels", "type": {"type": "map", "values": "int"}}
    for kind, name, more in (
        ("events", "Put", []),
        ("records", "Item", [{"name": "first", "type": ["null", "string"]}]),
    ):
        (tmp_path / "schemas" / kind).mkdir(parents=True)
        fields = [{"name": "id", "type": "string"}, labels, *more]
        (tmp_path / "schemas" / kind / f"{name}.avsc").write_text(
            json.dumps({"type": "record", "name": name, "fields": fields})
        )
    topology = """
        sources: {log: {topic: log, format: json, events: [Put, Look]}}
        repositories: {items: {record: Item, key: id}}
        projectors:
          items:
            reads: log
            updates: items
            on: {Put: upsert, Look: {fold: "functions:look"}}
    """
    functions = "def look(row, event, meta): return row | {'first': next(iter(row['labels']))}"
    plan = project(tmp_path, topology, functions=functions, events={"Look": "id"})
    with Simulation(plan, database=database_url, batch=batch) as simulation:
        simulation.send("Put", {"id": "x", "labels": {"b": 1, "aa": 2}})
        simulation.send("Look", {"id": "x"})

        assert values(simulation.rows("items"), "first") == ["aa"]
