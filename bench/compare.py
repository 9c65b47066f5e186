#!/usr/bin/env python3
"""Run troika and its peers in turn on the same files, and print troika's speed as a ratio to the fastest.

    bench/compare.py qwen.gguf --peer 'llama.cpp=PATH/llama-bench -fa 1' --peer 'ik=PATH/llama-bench -fa 1 -rtr 1' \\
        --peer 'OpenVINO=bench/openvino_bench.py'

Machines drift, so each round runs every program once, starting with a different one, and the ratio is the median of
the rounds' own ratios. So is the share of the machine's ceiling. Peers with the same name are one peer's settings: its
best median counts.

Two figures compare troika with itself. With 1 among the prompt lengths, each prompt of up to 16 tokens is also given
as a multiple of one token's time. With a depth, each test is also given as a share of its speed with no context.
"""

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

MIB = 1 << 20
FEW_ROWS = 16
BUILD = Path(__file__).resolve().parent.parent / "build"


class Done(NamedTuple):
    output: str
    log_lines: list[tuple[float, str]]  # with the time at which each came
    seconds: float
    peak_bytes: int

    @property
    def log(self) -> str:
        return "".join(line for _, line in self.log_lines)


def run(*words: object) -> Done:
    command = list(map(str, words))
    with tempfile.TemporaryFile("w+") as output:
        start = time.monotonic()
        try:
            process = subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, errors="replace")
        except OSError as error:
            sys.exit(f"cannot run {command[0]}: {error.strerror}")
        log_lines = [(time.monotonic(), line) for line in process.stderr or ()]
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        done = Done(output.read(), log_lines, seconds, usage.ru_maxrss * 1024)
    if process.returncode:
        sys.exit(f"{shlex.join(command)} failed: {done.log[-2000:]}")
    return done


def test_name(kind: str, length: int, depth: int) -> str:
    return f"{kind}{length} @ d{depth}" if depth else f"{kind}{length}"


def rates_in(rows: list[dict[str, Any]]) -> dict[str, float]:
    """By test, from llama-bench's JSON."""
    rates = {}
    for row in rows:
        kind, length = ("pp", row["n_prompt"]) if row["n_prompt"] else ("tg", row["n_gen"])
        rates[test_name(kind, length, row.get("n_depth", 0))] = row["avg_ts"]
    return rates


@dataclass
class Program:
    """llama.cpp's llama-bench. Figures are by test, one for each round."""

    name: str
    command: list[str]
    rates: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    peak_bytes: int = 0

    def median(self, test: str) -> float:
        return statistics.median(self.rates[test] or [0])

    def bench(self, *options: object) -> Done:
        done = run(*self.command, *options)
        self.peak_bytes = max(self.peak_bytes, done.peak_bytes)
        return done

    def measure(self, options: list[object], prompts: str, replies: str, depth: int) -> dict[str, float]:
        at_depth = ["-d", depth, "--progress"] if depth else []
        done = self.bench(*options, "-p", prompts, "-n", replies, *at_depth, "-o", "json")
        rates = rates_in(json.loads(done.output))
        if depth:
            # It reports no time for filling the context, but says when that starts, and when the test does.
            start, end, *_ = (at for at, line in done.log_lines if re.search(r": \w+ run 1/", line))
            rates[f"pp{depth}"] = depth / (end - start)
        return rates

    def first_token_s(self, options: list[object]) -> float:
        return run(*self.command, *options, "-p", 1, "-n", 0, "-r", 1, "--no-warmup").seconds


class Ik(Program):
    """ik_llama.cpp's has no -d. At a depth it times only the prompt that fills the context, and a reply."""

    def measure(self, options: list[object], prompts: str, replies: str, depth: int) -> dict[str, float]:
        if not depth:
            return super().measure(options, prompts, replies, depth)
        if replies == "0" or "," in replies:
            sys.exit(f"{self.name} times exactly one reply length at a depth")
        done = self.bench(*options, "-p", 0, "-n", 0, "-gp", f"{depth},{replies}", "-v", "-o", "json")
        [row] = json.loads(done.output[done.output.index("[\n") :])
        *_, filling = re.findall(r"prompt eval time.* ([\d.]+) tokens per second", done.log)
        return {f"pp{depth}": float(filling), test_name("tg", row["n_gen"], depth): row["avg_ts"]}

    def first_token_s(self, options: list[object]) -> float:
        return run(*self.command, *options, "-p", 1, "-n", 0, "-r", 1, "-w", 0).seconds


class OpenVino(Program):
    """openvino_bench.py. At a depth it times the same two things as ik_llama.cpp's."""

    def measure(self, options: list[object], prompts: str, replies: str, depth: int) -> dict[str, float]:
        done = self.bench(*options, "-p", 0 if depth else prompts, "-n", replies, "-d", depth)
        return rates_in(json.loads(done.output))

    def first_token_s(self, options: list[object]) -> float:
        return run(*self.command, *options, "-p", 1, "-n", 0, "-r", 1).seconds


class Troika(Program):
    """Its command is the program, `bench`, and any options for that."""

    def measure(self, options: list[object], prompts: str, replies: str, depth: int) -> dict[str, float]:
        rows = json.loads(self.bench(*options, "-p", prompts, "-n", replies, "-d", depth, "--json").output)
        filling = {f"pp{depth}": rows[0]["depth_tokens_per_second"]} if depth else {}
        return filling | {row["test"]: row["tokens_per_second"] for row in rows}

    def first_token_s(self, options: list[object]) -> float:
        return run(self.command[0], "run", *options, "--raw", "a", "-n", 1).seconds

    def ceilings(self, model: Path, test: str, limits: list[dict[str, Any]]) -> list[float]:
        """Tokens a second in each round, if the machine read and multiplied at its limits and did nothing else."""
        length, depth = map(int, [*re.findall(r"\d+", test), 0][:2])
        rows, depth = (length, depth) if test.startswith("pp") else (1, depth + length // 2)
        operations = json.loads(run(self.command[0], "roofline", model, "-p", rows, "-d", depth, "--json").output)
        products = [op for op in operations["operations"] if op["multiply_adds"]]
        gmacs = sum(op["multiply_adds"] for op in products) / 1e9
        gigabytes = sum(op["multiply_adds"] / op["multiply_adds_per_byte"] for op in products) / 1e9
        return [rows / max(gmacs / each["gmac_per_s"], gigabytes / each["read_gb_per_s"]) for each in limits]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def spread(values: list[float]) -> str:
    median = f"{statistics.median(values):.2f}"
    return f"{median} ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else median


def own_ratios(troika: Troika) -> Iterator[tuple[str, list[float]]]:
    for test, rates in troika.rates.items():
        shallow, _, depth = test.partition(" @ ")
        rows = int(test[2:]) if re.fullmatch(r"pp\d+", test) else 0
        if depth and shallow in troika.rates:
            yield f"{test}, speed over {shallow}'s", [a / b for a, b in zip(rates, troika.rates[shallow], strict=True)]
        if 1 < rows <= FEW_ROWS and "pp1" in troika.rates:
            yield f"{test}, time over pp1's", [rows * b / a for a, b in zip(rates, troika.rates["pp1"], strict=True)]


def report(
    model: Path, label: str, troika: Troika, peers: list[Program], limits: list[dict[str, Any]]
) -> list[dict[str, object]]:
    """Prints a model's rows, and returns each test's figures."""
    names = list(dict.fromkeys(peer.name for peer in peers))
    medians = {
        key: statistics.median(each[key] for each in limits) for key in ("read_gb_per_s", "gmac_per_s") if limits
    }
    figures: list[dict[str, object]] = []
    for test, ours in troika.rates.items():
        best = [max((peer for peer in peers if peer.name == name), key=lambda it: it.median(test)) for name in names]
        fastest = max((peer for peer in best if peer.median(test)), key=lambda peer: peer.median(test), default=None)
        ratios = [a / b for a, b in zip(ours, fastest.rates[test], strict=True)] if fastest else []
        is_start = test.startswith("start")
        ceilings = troika.ceilings(model, test, limits) if limits and not is_start else []
        shares = [a / b for a, b in zip(ours, ceilings, strict=False)]
        share = f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})" if shares else ""
        speeds = {program.name: program.median(test) for program in (troika, *best)}
        cells = ("" if not it else f"{1 / it:.2f} s" if is_start else f"{it:.2f}" for it in speeds.values())
        print_row(label, test, *cells, spread(ratios) if ratios else "", share)
        peer, ratio = (fastest.name, statistics.median(ratios)) if fastest else (None, None)
        figures.append({"model": label, "test": test, "speeds": speeds, "peer": peer, "ratio": ratio})
    for name, ratios in own_ratios(troika):
        print_row(label, name, *[""] * (1 + len(names)), spread(ratios), "")
    peaks = [troika.peak_bytes, *(min(peer.peak_bytes for peer in peers if peer.name == name) for name in names)]
    if troika.peak_bytes:
        least = f"{peaks[0] / min(peaks[1:]):.2f}" if peers else ""
        print_row(label, "peak MiB", *(size // MIB for size in peaks), least, "")
    if limits:
        print(f"limits: {medians['read_gb_per_s']:.1f} GB/s, {medians['gmac_per_s']:.0f} GMAC/s", file=sys.stderr)
    return figures


def take_turn(program: Program, model: Path, args: argparse.Namespace) -> None:
    options: list[object] = ["-m", model, "-t", args.threads]
    if args.start:
        with model.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        rates = {name: 1 / program.first_token_s(options) for name in ("start, cold file", "start")}
    else:
        rates = program.measure([*options, "-r", args.r], args.p, args.n, args.d)
    for test, rate in rates.items():
        program.rates[test].append(rate)


def run_rounds(model: Path, troika: Troika, peers: list[Program], args: argparse.Namespace) -> list[dict[str, Any]]:
    """Returns the machine's limits in each round."""
    programs, limits = [troika, *peers], []
    for round_index in range(args.rounds):
        first = round_index % len(programs)
        for program in programs[first:] + programs[:first]:
            take_turn(program, model, args)
            if program is troika and args.d:
                take_turn(troika, model, argparse.Namespace(**vars(args) | {"d": 0}))
            # Straight after troika's last test, since the machine's bandwidth drifts too.
            if program is troika and args.limits:
                limits.append(json.loads(run(args.limits, args.threads).output))
    return limits


def kind_of(command: list[str]) -> type[Program]:
    usage = run(*command, "--help").output
    return OpenVino if "OpenVINO GenAI" in usage else Ik if " -gp " in usage else Program


def parse_peer(text: str) -> tuple[str, list[str]]:
    name, separator, command = text.partition("=")
    words = shlex.split(command if separator else text)
    if not words:
        raise argparse.ArgumentTypeError("want [NAME=]COMMAND")
    return name if separator else words[0], words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, metavar="GGUF")
    parser.add_argument("--peer", action="append", default=[], type=parse_peer, metavar="[NAME=]COMMAND")
    parser.add_argument("--troika", default=str(BUILD / "troika"))
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("-p", default="512", help="prompt lengths; 0 skips")
    parser.add_argument("-n", default="128", help="reply lengths; 0 skips")
    parser.add_argument("-d", type=int, default=0, help="a depth of context, whose filling is timed too")
    parser.add_argument("-r", type=int, default=1, help="repetitions in each turn")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cache-type", metavar="TYPE", help="of keys and values, such as q8_0")
    parser.add_argument("--save", type=Path, metavar="FILE", help="add the figures to this file, for chart.py")
    parser.add_argument("--start", action="store_true", help="time a whole process of one token instead")
    parser.add_argument("--limits", metavar="PROGRAM", help="build/limits, to give shares of the machine's ceiling")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    # OpenVINO keeps its own default, which is an 8-bit cache.
    cache = ["-ctk", args.cache_type, "-ctv", args.cache_type] if args.cache_type else []
    kinds = [kind_of(command) for _, command in args.peer]
    heads = ["model", "test", "troika", *dict(args.peer), "ratio, measured", "of the ceiling"]
    print_row(*heads)
    print_row(*["---"] * len(heads))
    for model in args.models:
        troika = Troika("troika", [args.troika, "bench", *cache])
        peers = [
            kind(name, command if kind is OpenVino else command + cache)
            for kind, (name, command) in zip(kinds, args.peer, strict=True)
        ]
        limits = run_rounds(model, troika, peers, args)
        label = f"{model.stem}, {args.cache_type} cache" if args.cache_type else model.stem
        figures = report(model, label, troika, peers, limits)
        if args.save:
            with args.save.open("a") as file:
                file.writelines(json.dumps(figure) + "\n" for figure in figures)


if __name__ == "__main__":
    main()
