#!/usr/bin/env python3
"""Measure overlap on two cores: its gain over one, what its trace shows, and how well the simulator predicts it.

    bench/overlap.py model.gguf

Machines drift, so each round calibrates afresh and runs both ways in turn. Figures are medians over the rounds.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

from placement import Troika

Event = dict[str, Any]


def end(event: Event) -> float:
    return float(event["ts"] + event["dur"])


def last_pass(trace: Path) -> list[Event]:
    """The timed one, after a warm-up with as many micro-batches."""
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    count = 1 + max(event["args"]["micro_batch"] for event in events)
    return [event for event in events if event["args"]["micro_batch"] >= count // 2]


def overlapped_us(events: list[Event]) -> float:
    """The time in which the devices work on different micro-batches."""
    first = [event for event in events if event["tid"] == events[0]["tid"]]
    second = [event for event in events if event["tid"] != events[0]["tid"]]
    spans = {
        (max(a["ts"], b["ts"]), min(end(a), end(b)))
        for a in first
        for b in second
        if a["args"]["micro_batch"] != b["args"]["micro_batch"] and a["ts"] < end(b) and b["ts"] < end(a)
    }
    return float(sum(stop - start for start, stop in spans))


def critical_us(events: list[Event]) -> float:
    """The tasks' own time along the path back from the last, each to the one that ended last before it."""
    total, now = 0.0, float("inf")
    for event in sorted(events, key=end, reverse=True):
        if end(event) <= now + 0.01 and event["dur"] > 0:
            total += event["dur"]
            now = event["ts"]
    return total


def measure(one: Troika, two: Troika, model: str, prompt: int, budget_s: float) -> dict[str, float]:
    trace = Path(two.home) / "trace.json"
    test = (model, "-p", prompt, "-n", 0)
    two.json("calibrate", model, "--budget", budget_s)
    [predicted] = two.json("explain", *test, "--policy", "overlap")["passes"]
    [both] = two.json("bench", *test, "-r", 1, "--policy", "overlap", "--trace", trace)
    [alone] = one.json("bench", *test, "-r", 1)
    rate, events = both["tokens_per_second"], last_pass(trace)
    pass_us = 1e6 * prompt / rate
    return {
        "overlap over one core": rate / alone["tokens_per_second"],
        "share of the pass with two micro-batches at once": overlapped_us(events) / pass_us,
        "share of the pass spent scheduling": 1 - critical_us(events) / pass_us,
        "simulated over measured first-token time": rate / predicted["tokens_per_second"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--troika", type=Path, default=Path(__file__).resolve().parents[1] / "build/troika")
    parser.add_argument("--cores", type=int, nargs=2, default=[0, 1])
    parser.add_argument("-p", "--prompt", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--budget", type=float, default=5, help="seconds for each calibration")
    args = parser.parse_args()

    names = [f"cpu:{core}" for core in args.cores]
    with tempfile.TemporaryDirectory() as home:
        two = Troika(args.troika, home, ",".join(names))
        rounds = [
            measure(Troika(args.troika, home, names[i % 2]), two, args.model, args.prompt, args.budget)
            for i in range(args.rounds)
        ]
    print("| Measured | Median | Least | Most |\n|---|---|---|---|")
    for name in rounds[0]:
        values = [figures[name] for figures in rounds]
        print(f"| {name} | {statistics.median(values):.3f} | {min(values):.3f} | {max(values):.3f} |")


if __name__ == "__main__":
    main()
