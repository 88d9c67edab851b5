"""What `foldline.runtime.kafka` offers, on the broker in memory."""

from confluent_kafka import murmur2

from foldline.errors import Outage
from foldline.runtime.kafka import Cursor, Fetched, TopicInfo
from foldline.wire.records import Records
from tests.simulation.broker import NOBODY


class _Client:
    def __init__(self, broker, process):
        self._broker = broker
        self._process = process

    def _call(self, name, action=lambda: None, weight=1):
        return self._process.call("kafka", name, action, weight)


class Cluster(_Client):
    def member(self, group, topics, release):
        return Member(self._broker, self._process, group, topics, release)

    def reader(self, group, in_step=False):
        return Reader(self._broker, self._process)

    def sender(self, record_limit, batch_limit, partitioner="murmur2"):
        return Sender(self._broker, self._process)

    def transactions(self, id, record_limit):
        return Transactions(self._broker, self._process, id)

    def describe(self, topics):
        def describe():
            known = self._broker.topics
            return {name: TopicInfo(known[name].id, len(known[name].logs)) for name in topics if name in known}

        return self._call("describe", describe)

    def offsets(self, partitions, at):
        partitions = list(partitions)
        end = {"earliest": lambda log: 0, "latest": len}[at]
        return self._call("offsets", lambda: {where: end(self._broker.log(*where)) for where in partitions})

    def ensure(self, topics, partitions=2, config=None):
        self._call("create", lambda: [self._broker.create(topic, partitions) for topic in topics])
        return self.describe(topics)

    def delete(self, topic):
        self._call("delete", lambda: self._broker.topics.pop(topic, None))

    def record_limit(self, topic):
        return self._call("record limit", lambda: self._broker.record_limit(topic))

    def show_offsets(self, group, offsets):
        self._process.check_alive()
        self._broker.group(group).cursors |= {where: Cursor(offset, "") for where, offset in offsets.items()}


class Member(_Client):
    """Its heartbeats go on for as long as its process runs. That it was thrown out, it learns only from the next."""

    def __init__(self, broker, process, group, topics, release):
        super().__init__(broker, process)
        self.assigned = set()
        self.has_joined = False
        self._name = group
        self._group = broker.group(group)
        self._topics = list(topics)
        self._release = release
        self._id = None
        self._learns_at = None
        process.on_silence.append(self._fall_silent)

    def _fall_silent(self):
        process, id, thaws = self._process, self._id, self._process.thaws

        def expire():
            if id and (process.thaws == thaws or not process.alive):
                process.loop.note(f"{process.name} is thrown out of {self._name}")
                process.overdue = True
                self._group.leave(id)

        process.loop.later(self._broker.session_timeout, expire)

    def _knows_it_is_out(self):
        if self._id in self._group.members:
            return False
        loop = self._process.loop
        self._learns_at = self._learns_at or loop.time + loop.random.choice([0, 0.05, 0.5]) * loop.random.random()
        return loop.time >= self._learns_at

    def poll(self, seconds=0.0):
        self._process.sleep(seconds + 0.0001)
        group = self._group
        if self._id and self._knows_it_is_out():
            self._give_up(set(self.assigned), lost=True)
            self._id = self._learns_at = None
        if self._id is None:
            self._id = group.join(self._topics)
        elif self._id in group.members:
            if revoked := {where for where in self.assigned if group.targets.get(where) != self._id}:
                self._give_up(revoked, lost=False)
            elif claimed := group.claim(self._id):
                self._process.loop.note(f"is assigned {sorted(claimed)}")
                self.assigned |= claimed
                if self._process.weather:
                    self._process.weather.on_assignment()
            self.has_joined = True

    def _give_up(self, partitions, lost):
        self._process.loop.note(f"{'has lost' if lost else 'gives up'} {sorted(partitions)}")
        self._release(partitions, lost)
        self.assigned -= partitions
        if not lost:
            self._group.let_go(self._id, partitions)

    def identity(self):
        return self._group, NOBODY if not self._id or self._knows_it_is_out() else (self._id, self._group.generation)

    def cursors(self, partitions):
        def stable():
            while self._broker.is_pending(self._group, partitions):
                self._process.sleep(0.1)
            return {where: self._group.cursors[where] for where in partitions if where in self._group.cursors}

        return self._call("cursors", stable, 4)

    def show_offsets(self, offsets):
        if self._id in self._group.members:
            self._group.cursors |= {where: Cursor(offset, "") for where, offset in offsets.items()}

    def close(self):
        self._process.check_alive()
        if self.assigned:
            self._give_up(set(self.assigned), lost=self._id not in self._group.members)
        self._group.leave(self._id)
        self._process.on_silence.remove(self._fall_silent)


class Reader(_Client):
    def __init__(self, broker, process):
        super().__init__(broker, process)
        self._offsets = {}
        self._ends_told = {}

    def start(self, offsets):
        if offsets.keys() & self._offsets.keys():
            raise Outage("kafka", "the partition is being read already")
        self._offsets |= offsets

    def stop(self, partitions):
        if set(partitions) - self._offsets.keys():
            raise Outage("kafka", "the partition is not being read")
        for where in partitions:
            del self._offsets[where]
            self._ends_told.pop(where, None)

    def _news(self):
        stable = self._broker.stable_offset
        if any(offset > len(self._broker.log(*where)) for where, offset in self._offsets.items()):
            raise Outage("kafka", "the offset is out of range")
        return [
            where
            for where, offset in sorted(self._offsets.items())
            if offset <= stable(*where) != self._ends_told.get(where) and where not in self._broker.stalled
        ]

    def read(self, limit, seconds):
        if seconds and not self._news():
            topics = [self._broker.topics[topic] for topic, _ in self._offsets]
            self._process.loop.wait(seconds, *[topic.readers for topic in topics])
        return self._call("read", lambda: self._fetch(limit)) if self._news() else []

    def _fetch(self, limit):
        """A fetch may leave out a partition, stop short, or come without word of the partition's end."""
        runs, chance, news = [], self._process.loop.random, self._news()
        chance.shuffle(news)
        for where in news:
            if not limit or (runs and chance.random() < 0.2):
                break
            found = self._broker.committed(*where, self._offsets[where])
            taken = found[: limit if chance.random() < 0.8 else chance.randint(1, limit)]
            limit -= len(taken)
            if len(taken) < len(found) or (taken and (not limit or chance.random() < 0.2)):
                self._offsets[where] = taken[-1][0] + 1
            else:
                self._offsets[where] = self._ends_told[where] = self._broker.stable_offset(*where)
            columns = [[record[field] for _, record in taken] for field in range(4)]
            runs.append(Fetched(Records(*where, [offset for offset, _ in taken], *columns), self._offsets[where]))
        return runs

    def close(self):
        self._offsets = {}


class Sender(_Client):
    def send(self, records):
        spans = {}

        def append(record):
            self._broker.log(record.topic, 0)
            where = record.topic, murmur2(record.key, len(self._broker.topics[record.topic].logs))
            offset = self._broker.append(*where, record.key, record.value, record.headers)
            spans[where] = spans.get(where, [offset])[0], offset

        for record in records:
            self._call("send", lambda record=record: append(record), 3)
        return spans

    def close(self):
        pass


class Transactions(_Client):
    def __init__(self, broker, process, id):
        super().__init__(broker, process)
        self._id = id
        self._open = None
        self._call("start transactions", self._fence)

    def _fence(self):
        if earlier := self._broker.producers.get(self._id):
            earlier.abort()
        self._broker.producers[self._id] = self

    def abort(self):
        if self._open:
            self._broker.end(self._open, "aborted")

    def commit(self, topic, records, cursors, identity):
        broker, ends = self._broker, {}
        if broker.producers[self._id] is not self:
            raise Outage("kafka", "a newer producer has the same id")
        self._open = transaction = broker.begin()

        def produce():
            for value, key, partition, headers in records:
                ends[partition] = broker.append(topic, partition, key, value, headers, transaction) + 1

        def add_cursors():
            broker.check_open(transaction)
            group.check(member)
            transaction.group, transaction.cursors = group, dict(cursors)

        def commit():
            broker.check_open(transaction)
            broker.end(transaction, "committed")

        self._call(f"produce {len(records)}", produce, 3)
        group, member = identity()
        self._call(f"add cursors {cursors}", add_cursors, 3)
        self._call("commit", commit, 6)
        return ends

    def close(self):
        """The abort may not get through."""
        self._process.check_alive()
        if not self._process.weather or self._process.random() < 0.7:
            self.abort()
