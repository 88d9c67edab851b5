"""Runs a worker as a process, or several: signals, metrics and probes."""

from __future__ import annotations

import hashlib
import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from foldline.runtime.observe.server import serve
from foldline.runtime.processes import Processes
from foldline.runtime.worker import Worker
from foldline.topology import Topology
from foldline.topology.definitions import describe

log = logging.getLogger("foldline")


def topology_hash(topology: Topology) -> str:
    parts = [describe(topology, stream).to_json() for stream in topology.streams.values()]
    parts += [describe(topology, projector).to_json() for projector in topology.projectors.values()]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:12]


@contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """The first signal finishes the batch and leaves the group. A second one ends the process at once."""

    def handle(number: int, _: Any) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop()

    before = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def run_serving(topology: Topology, work: Worker | Processes, listen: str | None) -> None:
    server = serve(
        listen,
        work.reports,
        topology_name=topology.name,
        topology_hash=topology_hash(topology),
        ready=lambda: work.ready,
    )
    log.info(f"metrics and probes are at http://{server.address}/metrics")
    try:
        with stopping_on_signals(work.stop):
            work.run()
    finally:
        server.close()
