"""An outage is waited out, shows in the metrics, and makes no dead letter."""

import re
from contextlib import closing, contextmanager, suppress
from functools import partial

import pytest

from foldline.errors import Outage
from foldline.runtime.kafka import Cluster
from tests.faults.looking import counts, letters, members, metric, offsets, report
from tests.faults.projects import LONG_AGO, counter, flag, once, orders, pairs, placed, put
from tests.support.deployment import PATIENCE, Deployment, eventually, stays
from tests.support.proxy import Proxy
from tests.support.services import Kafka
from tests.support.services.sql import execute

DISK_FULL = """
    CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device'; END $$;
    CREATE TRIGGER no_room BEFORE INSERT ON totals EXECUTE FUNCTION no_room()
"""


@contextmanager
def down(proxy, *_):
    proxy.refuse()
    yield "refused|closed the connection"
    proxy.restore()


@contextmanager
def read_only(proxy, url, server):
    switch = f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_read_only = "
    execute(server, switch + "on")
    proxy.cut()
    yield "read-only"
    execute(server, switch + "off")


@contextmanager
def disk_full(_, url, __):
    execute(url, DISK_FULL)
    yield "No space left"
    execute(url, "DROP TRIGGER no_room ON totals")


def pauses(caplog, cause):
    found = (re.search(rf"({cause}).*trying again in ([\d.]+) s", message) for message in list(caplog.messages))
    return [float(each[2]) for each in found if each]


@pytest.mark.parametrize("outage", [down, read_only, disk_full])
def test_a_database_outage_is_retried_with_growing_pauses(
    deployment, proxy, postgres_url, postgres_server, caplog, outage
):
    counter(deployment)
    worker = deployment.start()
    deployment.publish(put("first"))
    eventually(lambda: counts(deployment), {"first": 1})

    with outage(proxy, postgres_url, postgres_server) as cause:
        deployment.publish(*[put("a")] * 10)
        eventually(lambda: max(pauses(caplog, cause), default=0) >= 0.8)
        eventually(lambda: report(worker, "counter").down, {"sql"})
    assert pauses(caplog, cause)[0] < 0.8

    eventually(lambda: counts(deployment), {"first": 1, "a": 10})
    eventually(lambda: report(worker, "counter").down, set())
    assert letters(deployment, "counter") == []


def test_a_worker_stays_in_its_groups_through_a_long_outage_of_redis_and_the_database(deployment, proxy, redis_url):
    deployment.connections["kafka"] |= {"session.timeout.ms": 5000, "max.poll.interval.ms": 5000}
    with Proxy(redis_url) as redis:
        deployment.connections["redis"] = redis.url
        orders(deployment)
        worker = deployment.start()
        deployment.publish(*pairs(["o1"]))
        eventually(lambda: counts(deployment, "matches"), {"o1": 1})
        before = [members(deployment, name) for name in ("by_order", "orders")]

        redis.refuse()
        deployment.publish(placed("o2"))
        eventually(lambda: report(worker, "orders").down, {"redis"})
        proxy.refuse()
        deployment.publish(*pairs(["o2", "o3"])[1:])
        stays(lambda: report(worker, "orders").rebalances["lost"], 0, seconds=6)
        proxy.restore()
        redis.restore()

        eventually(lambda: counts(deployment, "matches"), once(["o1", "o2", "o3"]))
        assert [members(deployment, name) for name in ("by_order", "orders")] == before
        assert (counts(deployment), letters(deployment, "orders")) == ({"c": 3}, [])
        worker.stop()


def test_a_worker_waits_at_start_up_for_the_database_and_redis(deployment, proxy, redis_url, caplog):
    with Proxy(redis_url) as redis:
        deployment.connections["redis"] = redis.url
        orders(deployment)
        deployment.publish(*pairs(["o1"]), placed("o2", time=LONG_AGO))
        proxy.refuse()
        redis.refuse()
        worker = deployment.start()
        eventually(lambda: pauses(caplog, "sql"))
        assert not worker.worker.ready

        proxy.restore()
        eventually(lambda: report(worker, "orders").down, {"redis"})
        redis.restore()

        eventually(lambda: (counts(deployment, "matches"), counts(deployment, "late")), ({"o1": 1}, {"o2": 1}))
        worker.stop()


def test_a_silent_database_shows_as_lag_and_its_connection_is_dropped(deployment, proxy):
    counter(deployment)
    deployment.publish(put("a"))
    worker = deployment.spawn(FOLDLINE_SQL_TIMEOUT_SECONDS="2")
    eventually(lambda: counts(deployment), {"a": 1})
    gauge = partial(metric, worker)

    proxy.silence()
    deployment.publish(*[put("a")] * 5)

    eventually(lambda: gauge("foldline_lag_events"), 5)
    eventually(lambda: gauge("foldline_lag_seconds") > 1)
    eventually(lambda: 'foldline_dependency_up{dependency="sql"} 0' in worker.get("/metrics")[1])
    assert worker.get("/healthz")[0] == 200
    proxy.restore()
    deployment.use(deployment.path)
    eventually(lambda: counts(deployment), {"a": 6})
    eventually(lambda: (gauge("foldline_lag_events"), gauge("foldline_lag_seconds")), (0, 0))


def test_a_stuck_handler_fails_the_liveness_probe_and_an_idle_worker_does_not(deployment):
    counter(deployment)
    deployment.publish(put("a"))
    worker = deployment.spawn(FOLDLINE_LIVENESS_SECONDS="5")
    eventually(lambda: counts(deployment), {"a": 1})
    stays(lambda: worker.get("/healthz")[0], 200, seconds=5.5)

    deployment.publish(put("gate"), *[put("a")] * 4)

    eventually(lambda: worker.get("/healthz")[0], 503)
    assert "projector counter" in worker.get("/healthz")[1]
    eventually(lambda: metric(worker, "foldline_lag_events"), 5)
    assert metric(worker, "foldline_lag_seconds") > 2
    flag(deployment, "open").touch()
    eventually(lambda: (worker.get("/healthz")[0], counts(deployment)), (200, {"a": 5, "gate": 1}))


def test_offsets_are_found_again_once_a_partitions_leader_has_changed():
    def ends():
        with suppress(Outage):
            return cluster.offsets([("stream", 0)], "latest")
        return None

    with Kafka(heap="384m") as broker:
        cluster = Cluster({"bootstrap.servers": broker.url})
        cluster.ensure(["stream"], 1)
        for _ in range(2):
            broker.kill()
            broker.start()
            eventually(ends, {("stream", 0): 0})


def test_a_worker_goes_on_after_the_broker_has_crashed(tmp_path, name, redis_url, postgres_url):
    with (
        Kafka(heap="384m") as broker,
        closing(Deployment(tmp_path, name, broker.url, redis_url, postgres_url)) as deployment,
    ):
        orders(deployment, partitions=2)
        worker = deployment.start()
        deployment.publish(*pairs(range(10)))
        eventually(lambda: counts(deployment, "matches"), once(range(10)))
        # The projector is kept in its batch. The router finishes first, because a lone broker that dies between
        # preparing a commit and writing its markers can leave the transaction hanging.
        with deployment.services.database.begin(timeout=PATIENCE) as blocking:
            blocking.exec_driver_sql("LOCK matches")
            deployment.publish(*pairs(range(10, 500)))
            eventually(lambda: sum(offsets(deployment, "by_order")), 1000)
            assert len(deployment.consumed("by_order.v1")) == 1000

            broker.kill()
        eventually(lambda: [report(worker, each).down for each in ("by_order", "orders")], [{"kafka"}] * 2)
        broker.start()
        eventually(lambda: [report(worker, each).down for each in ("by_order", "orders")], [set()] * 2)
        deployment.publish(*pairs(range(500, 510)))

        eventually(lambda: counts(deployment, "matches"), once(range(510)))
        assert (counts(deployment), counts(deployment, "late")) == ({"c": 510}, {})
        assert letters(deployment, "by_order") == letters(deployment, "orders") == []
