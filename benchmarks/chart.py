"""Draws the rates in `results.json` files as one SVG of bars: `python -m benchmarks.chart FILE… > docs/speed.svg`."""

import json
import sys
from pathlib import Path

WORKLOADS = ("join", "join-routed", "counters", "fold")
ROW, LEFT, BARS = 22, 140, 440


def bars(workload, results, top, longest):
    yield f'<text x="12" y="{top + 15}" font-weight="bold">{workload}</text>'
    for row, (name, rate) in enumerate(sorted(results.items(), key=lambda pair: -pair[1]), 1):
        y, width = top + row * ROW, round(BARS * rate / longest)
        colour = "#1a7f64" if name == "foldline" else "#9aa5b1"
        yield f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{name}</text>'
        yield f'<rect x="{LEFT}" y="{y}" width="{width}" height="{ROW - 5}" fill="{colour}"/>'
        yield f'<text x="{LEFT + width + 6}" y="{y + 13}">{round(rate, -3):,.0f}</text>'


def chart(found):
    """Each workload has its own scale, since only ratios within one carry over to other machines."""
    parts, top = ['<text x="12" y="20">Events a second, with rows verified in PostgreSQL</text>'], 30
    for workload in filter(found.__contains__, WORKLOADS):
        results = found[workload].items()
        rates = {name: each["median"]["events_per_s"] for name, each in results if not name.startswith("floor")}
        parts += bars(workload, rates, top, max(rates.values()))
        top += (len(rates) + 1) * ROW + 8
    size = f'width="{LEFT + BARS + 80}" height="{top}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2933">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>"])


if __name__ == "__main__":
    files = [json.loads(Path(path).read_text())["workloads"] for path in sys.argv[1:]]
    print(chart({workload: results for file in files for workload, results in file.items()}))
