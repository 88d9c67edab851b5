import signal

import psutil
import pytest
from redis import Redis

from foldline.storage.bookkeeping import CHECKPOINTS
from tests.faults.looking import (
    checkpoints,
    counts,
    letters,
    members,
    metric,
    offsets,
    open_partials,
    redis_partials,
    report,
)
from tests.faults.projects import QUICK_TO_GIVE_UP, counter, flag, once, orders, paid, pairs, placed, put
from tests.support.deployment import PATIENCE, eventually


def wait_until_frozen(worker):
    eventually(psutil.Process(worker.process.pid).status, psutil.STATUS_STOPPED)


def test_each_event_counts_once_wherever_in_its_transaction_the_worker_is_killed(deployment, proxy):
    deployment.connections["kafka"] |= QUICK_TO_GIVE_UP
    counter(deployment, projector="options: {batch: 10}")
    deployment.publish(*[put("needle")] * 100)

    for when, expected in (("during", {}), ("before", {}), ("after", {"needle": 10})):
        worker = deployment.spawn()
        proxy.trap(when, "needle", worker.kill).wait()
        assert counts(deployment) == expected
    deployment.drain()

    assert (counts(deployment), offsets(deployment, "counter")) == ({"needle": 100}, [100])


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_commit_that_goes_unanswered_counts_once(deployment, proxy, when):
    counter(deployment)
    deployment.publish(put("needle", 5), put("needle", 7))
    trap = proxy.trap(when, "needle")

    deployment.drain()

    assert trap.sprung.is_set()
    assert (counts(deployment), letters(deployment, "counter")) == ({"needle": 12}, [])


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_router_that_cannot_copy_its_progress_to_sql_sends_nothing_twice(deployment, proxy, when):
    orders(deployment)
    router = deployment.start("by_order")
    eventually(lambda: [each.reach is not None for each in checkpoints(deployment, "by_order")], [True, True])
    trap = proxy.trap(when, f"UPDATE {CHECKPOINTS.name}")

    deployment.publish(*pairs(range(5)))
    trap.wait()
    deployment.drain("orders")

    assert (counts(deployment), counts(deployment, "matches")) == ({"c": 5}, once(range(5)))
    assert router.error is None


@pytest.mark.parametrize("where", ["folding", "committing"])
def test_a_frozen_worker_that_wakes_after_its_successor_changes_nothing(deployment, proxy, redis_url, where):
    deployment.connections["kafka"] |= QUICK_TO_GIVE_UP
    orders(deployment, projector="options: {batch: 5}")
    deployment.publish(*(placed(f"order{n}") for n in range(20)))
    deployment.drain("by_order")
    sleeper = deployment.spawn(
        "--only", "orders", FREEZE_AT="order10" if where == "folding" else "", FOLDLINE_SQL_TIMEOUT_SECONDS="3"
    )
    if where == "committing":
        proxy.trap("during", "order10", lambda: (sleeper.signal(signal.SIGSTOP), wait_until_frozen(sleeper)), cut=False)
    wait_until_frozen(sleeper)
    assert counts(deployment) == {"c": 10}

    deployment.drain("orders")
    with Redis.from_url(redis_url) as redis:
        left = offsets(deployment, "orders"), redis_partials(redis, deployment)
        sleeper.signal(signal.SIGCONT)
        outcome = "fenced" if where == "folding" else "failed"
        eventually(lambda: metric(sleeper, "foldline_commits_total", outcome=outcome))
        assert (offsets(deployment, "orders"), redis_partials(redis, deployment)) == left

    assert (counts(deployment), len(left[1])) == ({"c": 20}, 20)
    deployment.publish(paid("order12"))
    deployment.drain("by_order")
    eventually(lambda: counts(deployment, "matches"), {"order12": 1})
    assert (counts(deployment), open_partials(deployment)) == ({"c": 20}, 19)


def test_a_frozen_router_that_wakes_after_its_successor_sends_nothing(deployment):
    deployment.connections["kafka"] |= QUICK_TO_GIVE_UP
    stream = 'partitions: 1, partition_by: {call: "functions:key_of", with: id}'
    counter(deployment, stream=stream)
    deployment.publish(put("a"), put("freeze"), put("a"))
    sleeper = deployment.spawn("--only", "by_id", FREEZE_AT="freeze")
    wait_until_frozen(sleeper)
    deployment.drain("by_id")

    sleeper.signal(signal.SIGCONT)
    deployment.publish(put("a"))
    deployment.drain("counter")

    assert counts(deployment) == {"a": 3, "freeze": 1}


def test_sigterm_finishes_the_batch_and_leaves_the_group(deployment):
    deployment.connections["kafka"] |= {"session.timeout.ms": 120_000}
    counter(deployment)
    deployment.publish(put("gate", 3))
    worker = deployment.spawn()
    eventually(flag(deployment, "at-gate").exists)
    assert len(members(deployment, "counter")) == 1

    worker.signal(signal.SIGTERM)
    eventually(lambda: worker.get("/readyz")[0], 503)
    flag(deployment, "open").touch()

    assert worker.process.wait(PATIENCE) == 0
    assert (counts(deployment), members(deployment, "counter")) == ({"gate": 3}, set())


def test_sigterm_ends_a_worker_that_is_waiting_out_an_outage(deployment, proxy):
    counter(deployment)
    deployment.publish(put("a"))
    worker = deployment.spawn()
    eventually(lambda: counts(deployment), {"a": 1})
    proxy.refuse()
    eventually(lambda: "trying again" in worker.log)

    assert worker.stop() == 0
    assert "stuck" not in worker.log


@pytest.mark.parametrize("victim", ["routers", "projectors"])
def test_the_routers_have_a_process_of_their_own_that_ends_with_the_other(deployment, victim):
    orders(deployment)
    worker = deployment.spawn()
    deployment.publish(*pairs(range(20)))
    eventually(lambda: counts(deployment, "matches"), once(range(20)))
    eventually(lambda: metric(worker, "foldline_events_total", kind="router", outcome="applied"), 40)
    (routers,) = [each for each in psutil.Process(worker.process.pid).children() if "spawn_main" in str(each.cmdline())]
    assert routers.nice() > psutil.Process(worker.process.pid).nice()

    (routers if victim == "routers" else worker.process).kill()

    assert worker.process.wait(PATIENCE) == (1 if victim == "routers" else -signal.SIGKILL)
    assert ("a worker process ended with the code -9" in worker.log) == (victim == "routers")
    eventually(lambda: routers.is_running() and routers.status() != "zombie", False)


def test_two_processes_share_the_partitions_and_stop_together(deployment):
    orders(deployment, partitions=2)
    worker = deployment.spawn("--processes", "2")
    eventually(lambda: worker.get("/readyz")[0], 200)
    eventually(lambda: len(members(deployment, "orders")), 2)
    children = psutil.Process(worker.process.pid).children()

    deployment.publish(*pairs(range(20)))

    eventually(lambda: counts(deployment, "matches"), once(range(20)))
    eventually(lambda: metric(worker, "foldline_correlations_total", outcome="completed"), 20)
    assert worker.stop() == 0
    assert (counts(deployment), members(deployment, "orders")) == ({"c": 20}, set())
    eventually(lambda: [child for child in children if child.is_running() and child.status() != "zombie"], [])


@pytest.mark.parametrize(
    "settings",
    [{}, {"partition.assignment.strategy": "range"}, {"group.protocol": "consumer"}],
    ids=["classic", "classic-eager", "consumer"],
)
def test_partials_follow_their_partitions_through_rebalances(deployment, settings):
    deployment.connections["kafka"] |= settings
    orders(deployment, partitions=2, source_partitions=2)
    first = deployment.start()
    deployment.publish(*map(placed, range(30)))
    eventually(lambda: open_partials(deployment), 30)

    second = deployment.start()
    deployment.publish(*map(paid, range(10)))
    eventually(lambda: [len(report(each, "orders").partitions) for each in (first, second)], [1, 1])
    eventually(lambda: [len(report(each, "by_order").partitions) for each in (first, second)], [2, 2])
    deployment.publish(*map(paid, range(10, 20)))
    eventually(lambda: counts(deployment, "matches"), once(range(20)))
    deployment.publish(*map(paid, range(20, 30)))
    first.stop()

    eventually(lambda: counts(deployment, "matches"), once(range(30)))
    assert (counts(deployment), open_partials(deployment)) == ({"c": 30}, 0)
