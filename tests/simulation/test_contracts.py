"""What the runtime relies on in each service. The real one and its stand-in pass the same tests."""

import functools
from contextlib import ExitStack, closing

import pytest

from foldline.engine.packing import ENDED
from foldline.engine.partials import pack
from foldline.errors import Outage, Refused
from foldline.runtime.kafka import Cursor
from foldline.storage.redis_partials import RedisPartials, Stale
from foldline.wire.records import Outgoing
from tests.simulation.conftest import IDLE_TIMEOUT


def on_its_scheduler(test):
    """The test's first argument is the service."""

    @functools.wraps(test)
    def run(**fixtures):
        service = fixtures[test.__code__.co_varnames[0]]
        service.run(lambda: test(**fixtures))

    return run


def until(service, look):
    began = service.scheduler.now()
    while not (seen := look()):
        assert service.scheduler.now() - began < 60_000
        service.scheduler.sleep(0.02)
    return seen


# Kafka


class Topic(ExitStack):
    """A new topic of two partitions, and a group of the same name. It closes the clients that it makes."""

    def __init__(self, service, name):
        super().__init__()
        self.service, self.cluster, self.name = service, service.client, name
        self.first, self.second = (name, 0), (name, 1)
        self.released = []
        self.cluster.ensure([name], 2)

    def member(self):
        member = self.cluster.member(self.name, [self.name], lambda *release: self.released.append(release))
        return self.enter_context(closing(member))

    def owner(self):
        member = self.member()
        until(self.service, lambda: member.poll(0.02) or len(member.assigned) == 2)
        return member

    def transactions(self, id="one"):
        return self.enter_context(closing(self.cluster.transactions(f"{self.name}.{id}", 100_000)))

    def commit(self, transactions, values, cursor, identity):
        records = [(value, b"key", 0, [("header", b"text")]) for value in values]
        return transactions.commit(self.name, records, {self.first: Cursor(cursor, "note")}, identity)

    def end(self):
        return self.cluster.offsets([self.first], "latest")[self.first]

    def read(self, start, end):
        """Offsets with their values, until the reader says that it has reached `end`."""
        found, reached = [], [start]

        def look():
            for run in reader.read(2, 0.1):
                found.extend(zip(run.records.offsets, run.records.values, strict=True))
                reached.append(run.next_offset)
            return reached[-1] >= end

        with closing(self.cluster.reader(self.name)) as reader:
            reader.start({self.first: start})
            until(self.service, look)
        assert reached == sorted(reached) and reached[-1] == end
        return found


@on_its_scheduler
def test_records_come_back_from_the_partition_of_their_key(any_kafka, name, kafka):
    with Topic(any_kafka, name) as topic, closing(topic.cluster.sender(100_000, 100_000)) as sender:
        assert [(each, info.partitions) for each, info in topic.cluster.describe([name, f"{name}.x"]).items()] == [
            (name, 2)
        ]
        keys = [b"order-1", b"order-6", b"order-1", b"order-1"]
        spans = sender.send([Outgoing(name, key, b"%d" % n, []) for n, key in enumerate(keys)])
        assert spans == {topic.first: (0, 2), topic.second: (0, 0)}
        assert topic.cluster.offsets([topic.first], "earliest") == {topic.first: 0}
        assert topic.read(1, topic.end()) == [(1, b"2"), (2, b"3")]
        with pytest.raises(Outage):
            topic.read(9, 10)


@on_its_scheduler
def test_a_transaction_commits_records_and_cursor_or_neither(any_kafka, name, kafka):
    with Topic(any_kafka, name) as topic:
        member, one, other = topic.owner(), topic.transactions(), topic.transactions("other")
        assert member.cursors([topic.first]) == {}
        assert topic.commit(one, [b"a", b"b"], 7, member.identity) == {0: 2}
        assert topic.read(0, 3) == [(0, b"a"), (1, b"b")]  # The marker takes an offset.

        def stop_halfway():
            until(any_kafka, lambda: topic.end() == 4)
            raise InterruptedError

        with pytest.raises(InterruptedError):
            topic.commit(one, [b"aborted"], 8, stop_halfway)
        assert topic.commit(other, [b"c"], 9, member.identity) == {0: 5}
        until(any_kafka, lambda: topic.end() == 6)
        assert topic.read(0, 3) == [(0, b"a"), (1, b"b")]  # The open transaction hides the later one.
        topic.transactions()  # The same id aborts it.
        assert topic.read(3, 7) == [(4, b"c")]
        assert member.cursors([topic.first, topic.second]) == {topic.first: Cursor(9, "note")}


@on_its_scheduler
def test_a_producer_is_fenced_by_the_next_of_its_id(any_kafka, name, kafka):
    with Topic(any_kafka, name) as topic:
        member, old = topic.owner(), topic.transactions()
        topic.transactions()
        with pytest.raises(Outage):
            topic.commit(old, [b"a"], 1, member.identity)
        assert member.cursors([topic.first]) == {}


@on_its_scheduler
def test_a_rebalance_hands_over_in_turn_and_outdates_identities(any_kafka, name, kafka):
    with Topic(any_kafka, name) as topic:
        first = topic.owner()
        outdated, second = first.identity(), topic.member()

        def shared():
            for member in (first, second):
                member.poll(0.02)
            assert not first.assigned & second.assigned
            return len(first.assigned) == len(second.assigned) == 1

        until(any_kafka, shared)
        assert (second.assigned, False) in topic.released
        with pytest.raises(Outage):
            topic.commit(topic.transactions(), [b"a"], 1, lambda: outdated)
        topic.commit(topic.transactions(), [b"b"], 2, first.identity)
        assert second.cursors([topic.first])[topic.first].offset == 2


@on_its_scheduler
def test_a_client_that_has_joined_no_group_may_commit_anything(any_kafka, name, kafka):
    with Topic(any_kafka, name) as topic:
        owner = topic.owner()
        with closing(topic.cluster.member(name, [f"{name}.absent"], lambda *_: None)) as stranger:
            nobody = stranger.identity()
        until(any_kafka, lambda: owner.poll(0.02) or len(owner.assigned) == 2)
        topic.commit(topic.transactions(), [], 5, lambda: nobody)
        assert owner.cursors([topic.first])[topic.first].offset == 5


# Redis


def entry(deadline):
    return pack(((deadline, "fields"),))


@on_its_scheduler
def test_partials_are_read_by_key_and_by_deadline(any_redis, name, redis_url):
    partials, soon = RedisPartials(any_redis.client, name, "p", 1, 0), 1_700_000_000_001
    assert partials.stamp() == ""
    partials.apply("", "one", {b"c": entry(soon), b"a": entry(soon + 1), b"b": entry(soon), b"d": entry(1)}, soon)
    partials.apply("one", "two", {b"d": ENDED, b"e": entry(soon + 2), b"never": ENDED}, soon)
    assert partials.stamp() == "two"
    assert partials.get("two", [b"d", b"a"]) == {b"a": entry(soon + 1)}
    page = partials.page("two", 0, before=soon + 1)
    assert (list(page.entries), page.next_deadline) == ([b"b", b"c"], soon + 1)
    page = partials.page("two", 1, 2)
    assert (list(page.entries), page.next_deadline) == ([b"c", b"a"], None)


@pytest.mark.parametrize("evicted", ["partials", "deadlines"])
@on_its_scheduler
def test_a_wrong_stamp_and_an_evicted_key_are_noticed(any_redis, name, redis_url, evicted):
    partials = RedisPartials(any_redis.client, name, "p", 1, 0)
    partials.apply("", "one", {b"a": entry(1)}, 0)
    with pytest.raises(Stale):
        partials.apply("", "two", {b"a": ENDED}, 0)
    assert any_redis.client.unlink(next(key for key in partials._keys if key.endswith(evicted))) == 1
    assert partials.stamp() is None
    with pytest.raises(Stale):
        partials.get("one", [b"a"])
    partials.wipe()
    assert partials.stamp() == ""


# SQL


def counter(database):
    with database.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE counter (n INTEGER CHECK (n < 100))")
        connection.exec_driver_sql("INSERT INTO counter VALUES (0)")


def add(connection, n):
    connection.exec_driver_sql(f"UPDATE counter SET n = n + {n}")


def value(connection):
    return connection.exec_driver_sql("SELECT n FROM counter").scalar()


@on_its_scheduler
def test_a_read_sees_each_commit_and_a_snapshot_none(any_database):
    database = any_database.client
    counter(database)
    with database.read() as plain, database.read(snapshot=True) as snapshot:
        with database.begin() as connection:
            add(connection, 1)
            assert (value(plain), value(snapshot)) == (0, 0)
        assert (value(plain), value(snapshot)) == (1, 0)


@on_its_scheduler
def test_refused_data_undoes_the_transaction(any_database):
    database = any_database.client
    counter(database)
    with pytest.raises(Refused), database.begin() as connection:
        add(connection, 1)
        add(connection, 100)
    with database.read() as connection:
        assert value(connection) == 0


@on_its_scheduler
def test_an_idle_transaction_holds_its_lock_until_the_server_ends_it(any_database):
    database, scheduler = any_database.client, any_database.scheduler
    counter(database)

    def next_writer():
        scheduler.sleep(IDLE_TIMEOUT / 2)
        with database.begin() as connection:
            add(connection, 10)
        return scheduler.now()

    with pytest.raises(Outage), database.begin() as connection:
        began = scheduler.now()
        add(connection, 1)
        assert scheduler.start("writer", next_writer).result() - began >= 990 * IDLE_TIMEOUT
    with database.read() as connection:
        assert value(connection) == 10
