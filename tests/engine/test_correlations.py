from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from foldline.engine.packing import Packing
from foldline.engine.partials import pack
from foldline.engine.views import open_partials, plain_partial
from foldline.testing import Simulation
from tests.engine.projects import at, clock, event, letters, project, sent, values

TOPOLOGY = """
sources:
  shop: {{topic: shop, events: [Order, Pay, Cancel], keyed_by: k}}
repositories:
  paid: {{record: Paid, key: k, on: {{Settle: upsert}}}}
  counts: {{record: Count, key: k}}
outlets:
  out: {{topic: out, format: json}}
projectors:
  p:
    reads: shop
    updates: [paid, counts]
    {extra}
    on:
      Order: {{add: {{orders: 1}}, into: counts}}
    correlations:
      pair:
        by: k
        yields: Settle
        on:
          Order: {{set: {{total: 100 // event.n, day: date(meta.time), counted: "lookup(counts, event.k).orders"}}}}
          Pay: {{set: {{amount: decimal(event.n)}}, when: "{pay_when}"}}
          Cancel: discard
        times_out_after: 10s
        on_timeout: {{tell: Late, to: out, with: {{share: "100 // (coalesce(partial.total, 0) - 50)"}}}}
"""


@pytest.fixture(params=[1, 1000], ids=["one by one", "in one batch"])
def run(request, tmp_path):
    def run(*lines, extra="", pay_when="True"):
        fields = "k total:long day:date counted:long amount:money"
        topology = project(
            tmp_path,
            TOPOLOGY.format(extra=extra, pay_when=pay_when),
            events=dict.fromkeys(["Order", "Pay", "Cancel"], "k n:int=1"),
            commands={"Settle": fields, "Late": "k share:long"},
            records={"Paid": fields, "Count": "k orders:long"},
        )
        simulation = Simulation(topology, batch=request.param)
        request.addfinalizer(simulation.close)
        simulation.feed(lines)
        return simulation

    return run


def test_a_partial_times_out_only_when_the_clock_is_strictly_past_its_deadline(run):
    result = run(event("Order", k="a"), clock(10))
    assert sent(result) == []
    result.advance("1 ms")
    assert (values(sent(result), "k"), result.partials()) == (["a"], [])


def test_timeouts_fire_earliest_first(run):
    lines = [event("Order", k=k, time=time) for k, time in [("a", 3), ("b", 1), ("c", 2)]]
    assert values(sent(run(clock(0), *lines, clock(60))), "k") == ["b", "c", "a"]


@pytest.mark.parametrize("run", [1000], indirect=True)
def test_a_timeout_still_fires_after_many_other_partials_have_come_and_gone(run):
    result = run(clock(0), event("Order", k="waits", time=5))
    for type in ("Order", "Pay"):
        result.feed(event(type, k=str(n)) for n in range(1010))
    result.advance("1 minute")
    assert values(sent(result), "k") == ["waits"]


def test_a_time_in_the_future_counts_as_the_moment_it_was_read(run):
    now = datetime.now(UTC)
    result = run({"type": "Order", "time": now + timedelta(days=365), "data": {"k": "a"}})
    assert abs(result.partials()[0]["deadline"] - now) < timedelta(minutes=5)
    result.send("Pay", {"k": "a"})
    assert values(result.rows("paid"), "k") == ["a"]


def test_on_runs_before_the_correlations(run):
    assert values(run(event("Pay", k="a"), event("Order", k="a")).rows("paid"), "counted") == [1]


def test_when_can_look_at_the_partial(run):
    result = run(event("Pay", k="a", n=1), event("Pay", k="a", n=2), pay_when="partial.amount is None")
    assert values(result.partials(), "fields") == [{"amount": Decimal("1.00")}]


def test_a_discarded_partial_is_listed_until_it_ends_in_silence(run):
    result = run(event("Cancel", k="a"), event("Order", k="a"), event("Pay", k="a"))
    assert values(result.partials(), "discarded", "fields") == [(True, {})]
    result.advance("1 minute")
    assert result.partials() == result.rows("paid") == sent(result) == []


def test_a_failing_clause_undoes_the_events_actions_and_holds_the_keys_timeouts(run):
    result = run(event("Pay", k="a"), event("Order", k="a", n=0), event("Pay", k="b"), clock(60))
    assert (result.rows("counts"), letters(result), values(sent(result), "k")) == ([], [(2, False)], ["b"])
    assert values(result.partials(), "key") == [{"k": "a"}]


def test_a_line_that_does_not_fit_holds_the_key_that_its_producer_would_give_it(run):
    result = run(event("Order", k="a", n="many"), event("Pay", k="a"), event("Order", k="b"))
    assert values(result.dead_letters(), "stage", "type", "line", "held") == [
        ("p", "Order", 1, False),
        ("p", "Pay", 2, True),
    ]
    assert values(result.rows("counts"), "k") == ["b"]


def test_a_failed_timeout_is_a_letter_at_its_opening_line_and_holds_its_key(run):
    lines = [event("Pay", k="b"), event("Order", k="a", n=2), event("Order", k="a", time=30), clock(60)]
    result = run(*lines, event("Pay", k="a", time=60))
    assert letters(result) == [(2, False), (5, True)]
    assert result.dead_letters()[0]["reason"].startswith("in the timeout of pair")
    assert (values(sent(result), "k"), values(result.partials(), "deadline")) == (["b"], [at(40)])


def test_dedupe_ignores_an_id_seen_within_its_time(run):
    times = [("e1", 0), ("e1", 5), ("e2", 5), ("e1", 60), ("e1", 61)]
    result = run(*(event("Order", k="a", id=id, time=time) for id, time in times), extra="dedupe: 1 minute")
    assert values(result.rows("counts"), "orders") == [3]
    assert set(values(result.partials(), "correlation")) == {"pair"}


def test_dedupe_forgets_an_id_once_the_clock_has_passed_its_time(run):
    order = event("Order", k="a", id="e1")
    result = run(order, clock(60), order, clock(61), order, extra="dedupe: 1 minute")
    assert values(result.rows("counts"), "orders") == [2]


def test_dedupe_does_not_remember_an_event_that_failed(run):
    lines = [event("Order", k="a", id="e1", n=0), event("Order", k="a", id="e1")]
    result = run(*lines, extra="dedupe: 1 minute\n    dead_letters: {hold: false}")
    assert values(result.rows("counts"), "orders") == [1]


@pytest.mark.parametrize("value", ["4.50", Decimal("4.50"), "2020-01-01", date(2020, 1, 1), at(1.5)])
def test_a_packed_value_stays_in_its_branch_of_a_union(tmp_path, value):
    topology = """
    sources: {shop: {topic: shop, events: [Order, Pay], keyed_by: k}}
    outlets: {out: {topic: out}}
    projectors:
      p:
        reads: shop
        correlations:
          pair:
            by: k
            yields: Both
            to: out
            on: {Order: {set: {v: event.v}}, Pay: {set: {n: 1}}}
            times_out_after: 1h
            on_timeout: {tell: Late, to: out}
    """
    events, commands = {"Order": "k v:either", "Pay": "k"}, {"Both": "k v:either n:int", "Late": "k"}
    packing = Packing(project(tmp_path, topology, events=events, commands=commands).projectors["p"])
    entry = ((1, 0, 0, False, {"k": "a", "v": value}, ("Order", 0, 0, 1, None, "shop", 0, 0, None, None, None), None),)
    assert packing.unpack(pack(("pair", "a")), packing.pack(entry)) == entry


def test_a_packed_partial_comes_back_with_its_types_and_says_what_it_lacks(run):
    projector = run().topology.projectors["p"]
    meta = ("Order", 0, 0, 1, b"a", "shop", 0, 0, b"a", [("h", b"v")], None)
    fields = {"k": "a", "day": date(2020, 1, 1), "amount": Decimal("4.50")}
    key, entry = pack(("pair", "a")), ((10_000, 0, 0, False, fields, meta, None),)
    assert Packing(projector).unpack(key, pack(entry)) == entry
    assert [plain_partial(view) for view in open_partials(projector, {key: entry}, missing=True)] == [
        {
            "projector": "p",
            "correlation": "pair",
            "key": {"k": "a"},
            "fields": {"day": "2020-01-01", "amount": "4.50"},
            "deadline": "1970-01-01T00:00:10Z",
            "missing": ["total", "counted"],
        }
    ]
