#!/usr/bin/env python3
"""Run troika and llama-bench programs in turn on the same files, and print troika's speed as a ratio to theirs.

    bench/compare.py qwen.gguf --peer 'llama.cpp=PATH/llama-bench -fa 0' --peer 'llama.cpp=PATH/llama-bench -fa 1'

Machines drift, so each round runs every program once, starting with a different one, and the ratio is the median of
the rounds' own ratios. Peers with the same name are one peer's settings: its best median counts.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MIB = 1 << 20


@dataclass
class Program:
    name: str
    command: list[str]
    is_troika: bool = False
    rates: dict[str, list[float]] = field(default_factory=dict)  # by test, one for each round
    peak_bytes: int = 0

    def median(self, test: str) -> float:
        return statistics.median(self.rates[test])


def run(command: list[str]) -> tuple[Any, int]:
    """The program's JSON output and its peak resident bytes."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(command, stdout=output, stderr=log)
        except OSError as error:
            sys.exit(f"cannot run {command[0]}: {error.strerror}")
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        if process.returncode:
            sys.exit(f"{shlex.join(command)} failed: {log.read().decode(errors='replace')[-2000:]}")
        return json.load(output), usage.ru_maxrss * 1024


def peer_test_name(row: dict[str, Any]) -> str:
    name = f"pp{row['n_prompt']}" if row["n_prompt"] else f"tg{row['n_gen']}"
    return f"{name} @ d{row['n_depth']}" if row.get("n_depth") else name


def measure(program: Program, model: Path, args: argparse.Namespace) -> None:
    options = ["-m", str(model), "-t", str(args.threads), "-p", args.p, "-n", args.n, "-r", "1"]
    options += ["-d", args.d] if args.d else []
    rows, peak_bytes = run(program.command + options + (["--json"] if program.is_troika else ["-o", "json"]))
    program.peak_bytes = max(program.peak_bytes, peak_bytes)
    for row in rows:
        test = row["test"] if program.is_troika else peer_test_name(row)
        program.rates.setdefault(test, []).append(row["tokens_per_second" if program.is_troika else "avg_ts"])


def fastest(settings: list[Program], test: str) -> Program:
    return max(settings, key=lambda peer: peer.median(test))


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def report(model: Path, troika: Program, peers: list[Program]) -> None:
    for name in dict.fromkeys(peer.name for peer in peers):
        settings = [peer for peer in peers if peer.name == name]
        for test, ours in troika.rates.items():
            best = fastest(settings, test)
            ratios = [a / b for a, b in zip(ours, best.rates[test], strict=True)]
            ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            label = shlex.join([name, *best.command[1:]])
            print_row(model.stem, test, f"{troika.median(test):.2f}", label, f"{best.median(test):.2f}", ratio)
        ours_mib, theirs_mib = troika.peak_bytes / MIB, min(peer.peak_bytes for peer in settings) / MIB
        test = f"peak MiB (file: {model.stat().st_size / MIB:.0f})"
        print_row(model.stem, test, f"{ours_mib:.0f}", name, f"{theirs_mib:.0f}", f"{ours_mib / theirs_mib:.2f}")


def parse_peer(text: str) -> tuple[str, list[str]]:
    name, separator, command = text.partition("=")
    words = shlex.split(command if separator else text)
    if not words:
        raise argparse.ArgumentTypeError("want [NAME=]COMMAND")
    return name if separator else words[0], words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, metavar="GGUF")
    parser.add_argument("--peer", action="append", required=True, type=parse_peer, metavar="[NAME=]COMMAND")
    parser.add_argument("--troika", default=str(Path(__file__).resolve().parent.parent / "build/troika"))
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("-p", default="512", help="prompt lengths; 0 skips")
    parser.add_argument("-n", default="128", help="reply lengths; 0 skips")
    parser.add_argument("-d", help="context depths")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    print_row("model", "test", "troika", "peer", "peer's", "ratio, measured")
    print_row(*["---"] * 6)
    for model in args.models:
        programs = [Program("troika", [args.troika, "bench"], is_troika=True), *(Program(*peer) for peer in args.peer)]
        for round_index in range(args.rounds):
            for turn in range(len(programs)):
                measure(programs[(round_index + turn) % len(programs)], model, args)
        report(model, programs[0], programs[1:])


if __name__ == "__main__":
    main()
