#!/usr/bin/env python3
"""Draw the figures that compare.py saved as a small SVG chart: troika's speed over the fastest peer's.

    bench/compare.py ... --save figures.jsonl
    bench/chart.py figures.jsonl --title 'Two cores of a Zen 4' --tests 'pp512|tg.*' > speed.svg
"""

import argparse
import json
import re
import sys
from html import escape
from pathlib import Path
from typing import NamedTuple

WIDTH, LABEL_WIDTH, NOTE_WIDTH, TOP, ROW = 760, 330, 150, 34, 22


class Bar(NamedTuple):
    label: str
    ratio: float
    peer: str


def in_words(test: str) -> str:
    kind, length, depth = re.findall(r"(pp|tg)(\d+)(?: @ d(\d+))?", test)[0]
    words = f"prompt of {int(length):,}" if kind == "pp" else "reply"
    return f"{words} after {int(depth):,}" if depth else words


def read_bars(path: Path, tests: str) -> list[Bar]:
    """A test that was saved twice counts as it was last."""
    rows = [json.loads(line) for line in path.read_text().splitlines() if line.strip()]
    latest = {(row["model"], row["test"]): row for row in rows if row["peer"] and re.fullmatch(tests, row["test"])}
    return [Bar(f"{model}: {in_words(test)}", row["ratio"], row["peer"]) for (model, test), row in latest.items()]


def draw(title: str, bars: list[Bar]) -> str:
    unit = (WIDTH - LABEL_WIDTH - NOTE_WIDTH) / max(1, *(bar.ratio for bar in bars))
    bottom, even = TOP + ROW * len(bars), LABEL_WIDTH + unit
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + ROW}" width="{WIDTH}" role="img"'
        ' font-family="sans-serif" font-size="12" fill="#1f2328">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        f'<text x="12" y="20" font-size="13" font-weight="bold">{escape(title)}</text>',
    ]
    for index, bar in enumerate(bars):
        y, end = TOP + ROW * index, LABEL_WIDTH + bar.ratio * unit
        colour = "#0969da" if bar.ratio >= 1 else "#bc4c00"
        lines += [
            f'<text x="{LABEL_WIDTH - 8}" y="{y + 12}" text-anchor="end">{escape(bar.label)}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{bar.ratio * unit:.1f}" height="16" fill="{colour}"/>',
            f'<text x="{max(end, even) + 6:.1f}" y="{y + 12}">{bar.ratio:.2f}× {escape(bar.peer)}</text>',
        ]
    lines += [
        f'<path d="M{even:.1f} {TOP - 4}V{bottom}" stroke="#1f2328" stroke-dasharray="3"/>',
        f'<text x="{even:.1f}" y="{bottom + 14}" text-anchor="middle">the fastest peer</text>',
        "</svg>",
    ]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("figures", type=Path)
    parser.add_argument("--title", default="troika's speed over the fastest peer's, measured")
    parser.add_argument("--tests", default=r"(pp|tg)\d.*", metavar="REGEX", help="which tests to draw")
    args = parser.parse_args()
    bars = read_bars(args.figures, args.tests)
    if not bars:
        sys.exit(f"{args.figures} has no test that matches {args.tests} and has a peer")
    print(draw(args.title, bars))


if __name__ == "__main__":
    main()
