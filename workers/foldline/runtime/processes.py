"""Spreads a worker over several processes, since one interpreter uses one core."""

from __future__ import annotations

import ctypes
import gc
import multiprocessing
import os
import platform
import signal
import sys
import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from foldline.errors import FoldlineError
from foldline.runtime.observe.gauges import StageReport
from foldline.runtime.observe.logs import configure_logging
from foldline.runtime.services import Services
from foldline.runtime.worker import Worker
from foldline.topology import Topology, load

_REPORT_EVERY = 1.0
_ROUTERS_NICENESS = 10
"""Where cores are short, projectors come first: what a router gets ahead by only waits for them."""
_MALLOC = {-8: 2, -3: 32 << 20, -1: 64 << 20}
"""M_ARENA_MAX, or each thread keeps a heap as large as its largest batch. Then M_MMAP_THRESHOLD and M_TRIM_THRESHOLD,
so that the next batch finds the last one's pages still there."""


def tune_interpreter() -> None:
    """Batches make millions of short-lived tuples and no cycles, so the collector's usual pace would be wasted.

    The commit thread needs the interpreter briefly after each round trip, so it must not wait long for its turn.
    """
    gc.freeze()
    gc.set_threshold(500_000, 20, 20)
    sys.setswitchinterval(0.001)
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC.items():
            ctypes.CDLL(None).mallopt(option, value)


def routers_apart(topology: Topology, names: Collection[str]) -> list[Collection[str]]:
    """The projectors and the streams as two shares, if there are both."""
    shares: list[Collection[str]] = [
        [name for name in names if name in kind] for kind in (topology.projectors, topology.streams)
    ]
    return shares if all(shares) else [names]


class Processes:
    """Several workers, the first in this process. If one fails, the others are stopped and the whole fails."""

    def __init__(
        self, services: Services, path: Path, shares: Sequence[Collection[str]], drain_from: int | None
    ) -> None:
        """Each share names one worker's streams and projectors. They are all alike, or from `routers_apart`."""
        self._scheduler = services.scheduler
        self._own = Worker(services, shares[0], drain_from)
        self._others = [
            (path, list(names), drain_from, 0 if names == shares[0] else _ROUTERS_NICENESS) for names in shares[1:]
        ]
        self._latest: dict[Connection, tuple[bool, list[StageReport]]] = {}
        self._stopping = False

    @property
    def ready(self) -> bool:
        latest = list(self._latest.values())
        return self._own.ready and len(latest) == len(self._others) and all(ready for ready, _ in latest)

    def reports(self) -> list[StageReport]:
        return self._own.reports() + [report for _, reports in list(self._latest.values()) for report in reports]

    def stop(self) -> None:
        self._stopping = True
        self._own.stop()

    def run(self) -> None:
        context, children = multiprocessing.get_context("spawn"), {}
        for arguments in self._others:
            ours, theirs = context.Pipe()
            children[ours] = context.Process(target=_child, args=(theirs, *arguments))
            children[ours].start()
            theirs.close()
        watch = self._scheduler.start("processes", lambda: self._watch(children))
        try:
            self._own.run()
        except BaseException:
            self.stop()
            raise
        finally:
            failure = watch.result()
        if failure:
            raise FoldlineError(failure)

    def _watch(self, children: dict[Connection, Any]) -> str | None:
        """Returns once all have ended, with the first failure."""
        failure = None
        while children:
            for pipe in children if self._stopping else ():
                with suppress(OSError):
                    pipe.send("stop")
            for ready in wait(list(children), timeout=0.25):
                pipe = next(each for each in children if each is ready)
                try:
                    message = pipe.recv()
                except (EOFError, OSError):
                    child = children.pop(pipe)
                    child.join()
                    message = f"a worker process ended with the code {child.exitcode}" if child.exitcode else None
                if isinstance(message, str):
                    failure = failure or message
                    self.stop()
                elif message:
                    self._latest[pipe] = message
        return failure


def _child(parent: Connection, path: Path, names: list[str], drain_from: int | None, niceness: int) -> None:
    """It takes its orders from the pipe, and stops too if the parent dies."""
    os.nice(niceness)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    configure_logging()
    sending = threading.Lock()
    try:
        worker = Worker(Services(load(path)), names, drain_from)

        def report() -> None:
            with suppress(OSError):
                while not parent.poll(_REPORT_EVERY):
                    with sending:
                        parent.send((worker.ready, [each.snapshot() for each in worker.reports()]))
            worker.stop()

        threading.Thread(target=report, daemon=True).start()
        tune_interpreter()
        worker.run()
    except FoldlineError as error:
        with sending:
            parent.send(str(error))
