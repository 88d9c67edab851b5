"""`run`: routers, relays and projectors."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from foldline.cli.common import DEFAULT_TOPOLOGY, TopologyPath, progress

if TYPE_CHECKING:
    from foldline.runtime.observe.gauges import Reports

app = typer.Typer()

Names = list[str] | None


@app.command()
def run(
    more: Annotated[Names, typer.Argument(hidden=True, metavar="NAME")] = None,
    topology: TopologyPath = DEFAULT_TOPOLOGY,
    only: Annotated[
        Names, typer.Option(metavar="NAME…", help="Run only these projectors, and these streams' routers.")
    ] = None,
    without: Annotated[Names, typer.Option("--except", metavar="NAME…", help="Run all but these.")] = None,
    processes: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=256,
            metavar="N",
            help="Run this many whole workers, and not one for projectors and one for routers.",
        ),
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve metrics and probes here, not on loopback.")
    ] = None,
    embedded: Annotated[
        bool, typer.Option("--embedded", help="Use services inside the process. Nothing is kept.")
    ] = False,
    drain: Annotated[bool, typer.Option("--drain", help="Exit once all that the sources hold now is folded.")] = False,
) -> None:
    """Fold events into SQL until stopped."""
    if more and bool(only) == bool(without):
        raise typer.BadParameter("names follow either --only or --except")
    if embedded and (processes or 1) > 1:
        raise typer.BadParameter("--embedded services live in one process, so it cannot go with --processes")

    from foldline.runtime.observe.logs import configure_logging
    from foldline.runtime.processes import Processes, routers_apart, tune_interpreter
    from foldline.runtime.services import Services
    from foldline.runtime.serving import log, run_serving
    from foldline.runtime.worker import Worker, select
    from foldline.topology import load

    plan = load(topology, connect=not embedded)
    names = select(plan, (only and only + (more or [])) or (), (without and without + (more or [])) or ())
    configure_logging()
    with ExitStack() as stack:
        if embedded:
            from foldline.runtime.embedded import VARIABLE
            from foldline.runtime.embedded import embedded as start_embedded

            inside = stack.enter_context(start_embedded(plan))
            services = inside.services
            log.warning(
                f"embedded services: nothing is kept after this run. Kafka is at {inside.brokers}. To reach them with"
                f" `foldline publish`, `query` and the like, first run: export {VARIABLE}={shlex.quote(inside.folder)}"
            )
        else:
            services = Services(plan)
            stack.callback(services.close)
        drain_from = services.scheduler.now() if drain else None
        # A drain ends by what all its stages have done, so each of its workers has them all.
        shares = [names] * (processes or 1) if processes or drain or embedded else routers_apart(plan, names)
        work = Processes(services, topology, shares, drain_from) if shares[1:] else Worker(services, names, drain_from)
        if drain and sys.stderr.isatty():
            stack.callback(_show_progress(work.reports, stack.enter_context(progress("Folding"))))
        tune_interpreter()
        run_serving(services.topology, work, listen)


def _show_progress(reports: Reports, update: Callable[..., None]) -> Callable[[], None]:
    """Gives the function that ends it."""
    import threading

    ended = threading.Event()

    def follow() -> None:
        while not ended.wait(0.5):
            stages = [report.snapshot() for report in reports()]
            done = sum(stage.events.total() for stage in stages)
            left = sum(partition.lag_events for stage in stages for partition in stage.partitions.values())
            update(done, done + left or None, f"{left:,} to go")

    threading.Thread(target=follow, daemon=True).start()
    return ended.set
