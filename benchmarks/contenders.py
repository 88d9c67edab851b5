"""How each contender is installed and started. A contender takes a run and a feed, and returns its command."""

import hashlib
import shutil
import sys
from pathlib import Path

from ruamel.yaml import YAML

from tests.support.services import java, maven
from tests.support.services.programs import COPY_DEPENDENCIES, cached
from tests.support.services.programs import run as set_up

ROOT = Path(__file__).parents[1]
PEERS = ROOT / "benchmarks" / "peers"
PROJECTS = ROOT / "benchmarks" / "projects"
FOLDLINE = Path(sys.executable).with_name("foldline")


def copy_project(run, topology, topics):
    """Puts a project into the run's folder, under the run's name and reading these topics."""
    shutil.copytree(topology.parent / "schemas", run.folder / "schemas")
    for module in topology.parent.glob("*.py"):
        shutil.copy(module, run.folder)
    yaml = YAML()
    settings = yaml.load(topology)
    settings["name"] = run.name
    for source, topic in topics.items():
        settings["sources"][source]["topic"] = topic
    yaml.dump(settings, run.folder / "topology.yaml")


def foldline(run, feed, *arguments):
    copy_project(run, feed.topology, feed.topics)
    return [FOLDLINE, "run", *arguments]


def _digest(*paths):
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def python_peer(name, *arguments):
    """The command of a peer with pins of its own, in an environment of its own."""
    pins = PEERS / f"{name}.txt"
    # Foldline's own Python, as far as Bytewax has wheels for it.
    python = sys.executable if sys.version_info < (3, 13) else "3.12"

    def install(folder):
        set_up(["uv", "venv", "--no-config", "--python", python, folder])
        set_up(
            ["uv", "pip", "install", "--no-config", "--compile-bytecode", "--python", folder, "--requirements", pins]
        )

    environment = cached(f"{name}-{_digest(pins, Path(sys.executable))}", install)  # Builds differ in speed.
    return [environment / "bin" / "python", PEERS / f"{name}.py", *arguments]


def kafka_streams(run, feed):
    source = PEERS / "kafka-streams"

    def build(folder):
        shutil.copytree(source, folder, dirs_exist_ok=True)
        maven("--file", folder / "pom.xml", "compile", COPY_DEPENDENCIES)

    target = cached(f"kafka-streams-{_digest(source / 'pom.xml', *sorted(source.rglob('*.java')))}", build) / "target"
    classpath = f"{target}/classes:{target}/dependency/*"
    # The parallel collector is the JDK's choice for throughput.
    return [java(), "-XX:+UseParallelGC", "-cp", classpath, "Peer", feed.topology.parent / "schemas" / "events"]


CONTENDERS = {
    "foldline": foldline,
    "foldline-1-process": lambda run, feed: foldline(run, feed, "--processes", "1"),
    "foldline-2-processes": lambda run, feed: foldline(run, feed, "--processes", "2"),
    "loop": lambda run, feed: [sys.executable, PEERS / "loop.py"],
    "quix": lambda run, feed: python_peer("quix_app"),
    "bytewax": lambda run, feed: python_peer("bytewax_flow"),
    "kafka-streams": kafka_streams,
}


def start(run, feed, contender):
    """Creates the feed's table, which is the same for every contender, and starts one."""
    if feed.table:
        run.sql.execute(feed.table)
    run.environment |= feed.environment
    return run.start(contender(run, feed))
