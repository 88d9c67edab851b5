"""Traffic that warms a new broker up.

For its first minutes the broker's JIT compiler takes up to a third of a core, from whichever contender runs first.
"""

import time

from confluent_kafka import Consumer, Producer

_SECONDS = 40


def warm_up(url, topic):
    """Plain and transactional, compressed and not, in batches small and large, as the contenders' is."""
    common = {"bootstrap.servers": url, "log_level": 3, "retry.backoff.ms": 10}
    plain = Producer(common | {"enable.idempotence": True, "linger.ms": 0, "batch.num.messages": 20})
    packing = Producer(common | {"transactional.id": topic, "compression.type": "lz4", "batch.num.messages": 200})
    reading = {"group.id": topic, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 5}
    consumer = Consumer(common | reading | {"fetch.queue.backoff.ms": 5})
    consumer.subscribe([topic])
    packing.init_transactions()
    until, number = time.monotonic() + _SECONDS, 0
    while time.monotonic() < until:
        packing.begin_transaction()
        for _ in range(50 if number % 7 else 3000):
            number += 1
            key, value = b"k%d" % number, b"%060d" % number
            packing.produce(topic, value, key, headers=[("origin", value)] if number % 5 else None)
            if number % 4 == 0:
                plain.produce(topic, value, key)
        consumer.consume(10_000, 0)
        if positions := [each for each in consumer.position(consumer.assignment()) if each.offset >= 0]:
            packing.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
        packing.commit_transaction()
        plain.flush()
    consumer.close()
