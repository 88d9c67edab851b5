"""Backlogs large enough for bulk decoding and for dense batches, which drop their records."""

import random
from collections import Counter

import pytest

from foldline.runtime.projector import intake
from tests.faults.looking import letters

TOPOLOGY = """
sources:
  views: {{topic: "${{NAME}}.views", events: [Viewed, Unused], keyed_by: visitor}}
streams:
  by_visitor: {{from: views, partition_by: visitor, partitions: 3}}
repositories:
  pages: {{record: Page, key: page}}
projectors:
  counting:
    reads: {reads}
    updates: pages
    on:
      Viewed: {{add: {{share: "1000 // event.n", positions: "{position}"}}}}
"""


@pytest.mark.parametrize("position", ["0", "meta.position"])
@pytest.mark.parametrize("reads", ["views", "by_visitor"])
def test_a_failure_late_in_a_dense_batch_has_it_read_again_and_counted_once(deployment, monkeypatch, reads, position):
    for name, size in {"LARGEST_PART": 700, "LARGEST_BATCH": 1000, "_FIRST_BATCH": 20_000}.items():
        monkeypatch.setattr(intake, name, size)
    again, read_again = [], intake.Intake._read_again
    monkeypatch.setattr(intake.Intake, "_read_again", lambda self: again.append(read_again(self)))
    deployment.write(
        TOPOLOGY.format(reads=reads, position=position),
        events={"Viewed": "visitor page n:int agent", "Unused": "visitor"},
        records={"Page": "page share:long positions:long"},
    )
    deployment.topic("views", 3)
    chance = random.Random(1)
    events = [
        ("Viewed", {"visitor": f"v{number}", "page": f"p{chance.randrange(5)}", "n": number % 9000, "agent": "any"})
        if number % 10 != 1
        else ("Unused", {"visitor": f"v{number}"})
        for number in range(1, 27_001)
    ]
    deployment.publish(*events)
    deployment.drain("by_visitor")

    deployment.drain()

    shares = Counter()
    for _, event in events:
        if event.get("n"):
            shares[event["page"]] += 1000 // event["n"]
    rows = deployment.rows("pages")
    assert {row["page"]: row["share"] for row in rows} == shares
    assert sorted(contents.key for _, contents in letters(deployment, "counting")) == [b"v18000", b"v27000", b"v9000"]
    assert again

    monkeypatch.setattr(intake, "LARGEST_DENSE_BATCH", 1000)
    assert deployment.cli("rebuild", "counting").code == 0
    deployment.drain()
    assert deployment.rows("pages") == rows
