"""The ways in which servers are set up in production, and wrong credentials for each."""

from contextlib import ExitStack, closing

import pytest
import redis

from tests.faults.looking import counts, open_partials, redis_partials
from tests.faults.pgbouncer import PgBouncer
from tests.faults.projects import LONG_AGO, once, orders, paid, placed
from tests.faults.shop import runs_the_shop, shop_running
from tests.support.deployment import PATIENCE, Deployment, eventually
from tests.support.services import Kafka, Postgres, Redis, Sentinel, java
from tests.support.services.programs import run
from tests.support.services.sql import execute

RIGHT, WRONG = "right-s3cret", "wrong-s3cret"
IDS = range(12)


def place(deployment):
    orders(deployment, partitions=4)
    deployment.publish(*map(placed, IDS))


def settle(deployment, *also):
    deployment.publish(*map(paid, IDS))
    eventually(lambda: counts(deployment, "matches"), once([*IDS, *also]))
    assert (counts(deployment)["c"], open_partials(deployment)) == (len(IDS), 0)


def folds_and_times_out(deployment):
    place(deployment)
    deployment.publish(placed("unpaid", "d", time=LONG_AGO))
    deployment.drain()
    assert counts(deployment, "late") == {"unpaid": 1}
    worker = deployment.start()
    settle(deployment)
    worker.stop()
    runs_the_shop(deployment)


def refusal(deployment):
    """The last words of a worker that may not log in."""
    worker = deployment.spawn(FOLDLINE_LOG_LEVEL="debug")
    assert worker.process.wait(PATIENCE) == 1
    assert "s3cret" not in worker.log
    assert "Traceback" not in worker.log
    return worker.log.splitlines()[-1]


def write_unconnected(deployment, **connections):
    """Writes the project without touching a server."""
    deployment.connections |= connections
    orders(deployment, partitions=4, source_partitions=None)


def test_a_sentinel_failover_loses_nothing(deployment):
    with ExitStack() as stack:
        primary = stack.enter_context(Redis(["--repl-diskless-sync-delay", "0"]))
        replica = stack.enter_context(Redis(["--replicaof", "127.0.0.1", str(primary.port)]))
        old, new = (stack.enter_context(redis.Redis.from_url(each.url)) for each in (primary, replica))
        eventually(lambda: new.info("replication")["master_link_status"], "up")
        sentinel = stack.enter_context(Sentinel(primary))
        eventually(lambda: "+slave" in sentinel.log.read_text())
        deployment.connections["redis"] = f"redis+sentinel://127.0.0.1:{sentinel.port}/main/0"
        place(deployment)
        worker = deployment.start()
        eventually(lambda: len(redis_partials(old, deployment)), len(IDS))

        with shop_running(deployment):
            primary.kill()
            deployment.publish(placed("during", "d"))

            eventually(lambda: "+switch-master" in sentinel.log.read_text())  # A promotion cuts off all clients.
            eventually(lambda: len(redis_partials(new, deployment)), len(IDS) + 1)
        deployment.publish(paid("during"))
        settle(deployment, "during")
        worker.stop()


def test_partials_spread_over_a_cluster_and_follow_their_slots(deployment):
    with ExitStack() as stack:
        nodes = [stack.enter_context(Redis(["--cluster-enabled", "yes"])) for _ in range(2)]
        clients = [stack.enter_context(redis.Redis.from_url(node.url)) for node in nodes]
        for epoch, (client, slots) in enumerate(zip(clients, [(0, 8191), (8192, 16383)], strict=True), 1):
            client.execute_command("CLUSTER SET-CONFIG-EPOCH", epoch)
            client.execute_command("CLUSTER ADDSLOTSRANGE", *slots)
        clients[0].execute_command("CLUSTER MEET", "127.0.0.1", nodes[1].port)
        eventually(lambda: [each.cluster("info")["cluster_state"] for each in clients], ["ok", "ok"])
        deployment.connections["redis"] = nodes[0].url.replace("redis:", "redis+cluster:")
        place(deployment)
        deployment.publish(placed("unpaid", "d", time=LONG_AGO))
        worker = deployment.start()
        eventually(lambda: counts(deployment, "late"), {"unpaid": 1})
        eventually(lambda: sum(len(redis_partials(each, deployment)) for each in clients), len(IDS))
        assert all(each.dbsize() for each in clients)

        move_keys(clients[0], clients[1], nodes[1].port)
        settle(deployment)

        eventually(lambda: (clients[0].dbsize(), redis_partials(clients[1], deployment)), (0, {}))
        worker.stop()
        runs_the_shop(deployment)


def move_keys(source, target, port):
    source_id, target_id = (client.execute_command("CLUSTER MYID") for client in (source, target))
    for slot in {source.execute_command("CLUSTER KEYSLOT", key) for key in source.keys()}:  # noqa: SIM118
        target.execute_command("CLUSTER SETSLOT", slot, "IMPORTING", source_id)
        source.execute_command("CLUSTER SETSLOT", slot, "MIGRATING", target_id)
        source.migrate("127.0.0.1", port, source.execute_command("CLUSTER GETKEYSINSLOT", slot, 100), 0, 10_000)
        for client in (target, source):
            client.execute_command("CLUSTER SETSLOT", slot, "NODE", target_id)


def test_it_runs_behind_pgbouncer_in_transaction_mode(deployment, postgres_url):
    with PgBouncer(postgres_url, RIGHT) as bouncer:
        deployment.connections["database"] = bouncer.url
        folds_and_times_out(deployment)
        deployment.publish(*(placed(f"bulk{n}", f"c{n}") for n in range(3000)))
        deployment.drain()
        assert len(counts(deployment)) == 3002

        write_unconnected(deployment, database=bouncer.url.replace(RIGHT, WRONG))
        assert "authentication failed" in refusal(deployment)


def test_a_wrong_database_password_ends_the_start_up(deployment):
    with Postgres() as server:
        (server.data / "pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256\n")
        execute(server.url, f"ALTER USER postgres PASSWORD '{RIGHT}'; SELECT pg_reload_conf()")
        eventually(server.ready, False)

        write_unconnected(deployment, database=server.url.replace("@", f":{WRONG}@"))

        assert "password authentication failed" in refusal(deployment)


@pytest.mark.parametrize("login", [f":{WRONG}@", ""], ids=["wrong", "missing"])
def test_a_wrong_redis_password_ends_the_start_up(deployment, login):
    with Redis(["--requirepass", RIGHT]) as server:
        write_unconnected(deployment, redis=server.url.replace("//", f"//{login}"))

        assert "redis: the server rejected the user name or password" in refusal(deployment)


def test_kafka_with_sasl_over_tls(tmp_path, name, redis_url, postgres_url):
    store, certificate = tmp_path / "broker.p12", tmp_path / "broker.pem"
    keytool = [java().with_name("keytool"), "-keystore", store, "-storepass", RIGHT, "-alias", "broker"]
    run([*keytool, "-genkeypair", "-keyalg", "EC", "-dname", "CN=broker", "-ext", "SAN=ip:127.0.0.1"])
    run([*keytool, "-exportcert", "-rfc", "-file", certificate])
    module = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    settings = {
        "ssl.keystore.location": store,
        "ssl.keystore.password": RIGHT,
        "sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": module,
    }
    user = ["--add-scram", f"SCRAM-SHA-256=[name=shop,password={RIGHT}]"]
    with (
        Kafka(settings, listeners=["SASL_SSL"], format_arguments=user, heap="384m") as broker,
        closing(Deployment(tmp_path, name, broker.addresses["SASL_SSL"], redis_url, postgres_url)) as deployment,
    ):
        deployment.connections["kafka"] |= {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(certificate),
            "sasl.mechanism": "SCRAM-SHA-256",
            "sasl.username": "shop",
            "sasl.password": RIGHT,
        }
        folds_and_times_out(deployment)

        write_unconnected(deployment, kafka=deployment.connections["kafka"] | {"sasl.password": WRONG})
        assert "Authentication failed" in refusal(deployment)
