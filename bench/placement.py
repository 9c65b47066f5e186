#!/usr/bin/env python3
"""Calibrate, then set the speeds that troika predicts for a model beside those that it measures.

    bench/placement.py qwen.gguf --devices cpu --devices cpu:0,cpu:1

Calibration is not told the model, and stores its profiles in a temporary folder. The exit status is 1 if a
prediction is off by more than the tolerance.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple


class Troika(NamedTuple):
    program: Path
    home: str
    devices: str

    def json(self, *arguments: object) -> Any:
        command = [str(word) for word in (self.program, *arguments, "--devices", self.devices, "--json")]
        environment = os.environ | {"TROIKA_HOME": self.home}
        try:
            done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        except OSError as error:
            sys.exit(f"cannot run {self.program}: {error.strerror}")
        if done.returncode:
            sys.exit(f"{shlex.join(command)} failed: {done.stderr.strip()}")
        return json.loads(done.stdout)


class Row(NamedTuple):
    test: str
    plan: str
    predicted: float
    measured: float

    @property
    def error(self) -> float:
        return self.predicted / self.measured - 1


def compare(troika: Troika, model: str, tests: list[tuple[int, int]], repetitions: int) -> Iterator[Row]:
    for prompt, reply in tests:
        [predicted] = troika.json("explain", model, "-p", prompt, "-n", reply)["passes"]
        [measured] = troika.json("bench", model, "-p", prompt, "-n", reply, "-r", repetitions)
        median = statistics.median(measured["samples"])
        yield Row(measured["test"], predicted["plan"], predicted["tokens_per_second"], median)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--troika", type=Path, default=Path(__file__).resolve().parents[1] / "build/troika")
    parser.add_argument("--devices", action="append", help="a list for each comparison (default: cpu, and cpu:0,cpu:1)")
    parser.add_argument("-p", "--prompts", type=int, nargs="*", default=[512, 2048])
    parser.add_argument("-n", "--replies", type=int, nargs="*", default=[128])
    parser.add_argument("-r", "--repetitions", type=int, default=3)
    parser.add_argument("--budget", type=float, default=30, help="seconds for each calibration")
    parser.add_argument("--tolerance", type=float, default=15, help="per cent")
    parser.add_argument("--home", help="keep the profiles in this folder")
    args = parser.parse_args()
    tests = [(prompt, 0) for prompt in args.prompts] + [(0, reply) for reply in args.replies]

    worst = 0.0
    print("| Devices | Test | Plan | Predicted | Measured | Error |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as home:
        for devices in args.devices or ["cpu", "cpu:0,cpu:1"]:
            troika = Troika(args.troika, args.home or home, devices)
            calibration = troika.json("calibrate", "--budget", args.budget)
            print(f"{devices}: {calibration['rounds']} rounds in {calibration['seconds']:.1f} s", file=sys.stderr)
            for row in compare(troika, args.model, tests, args.repetitions):
                figures = f"{row.predicted:.1f} | {row.measured:.1f} | {row.error:+.1%}"
                print(f"| `{devices}` | {row.test} | {row.plan} | {figures} |", flush=True)
                worst = max(worst, abs(row.error))
    if 100 * worst > args.tolerance:
        sys.exit(f"a prediction is off by {worst:.1%}")


if __name__ == "__main__":
    main()
