#!/usr/bin/env python3
"""Measure `troika serve`: first-token time from the prefix cache, batched decoding, and /health under load.

    bench/serve.py qwen.gguf -t 2 --llama-server PATH/llama-server

Every time is the client's, over /completion on loopback. Prompts are seeded random token ids, so their lengths are
exact. Machines drift, so the two servers take turns, and a ratio is the median of the rounds' own ratios.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import shlex
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

NEW_TOKENS = 8
START_TIMEOUT_S = 300
TOKEN_IDS = range(32, 90)  # ordinary tokens in any vocabulary
RANDOM = random.Random(0)


@dataclass
class Completion:
    start: float
    first_token: float
    end: float
    timings: dict[str, Any]


@dataclass
class Server:
    port: int

    def connect(self) -> contextlib.closing[http.client.HTTPConnection]:
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port))

    def health_seconds(self) -> float:
        """Includes making the connection."""
        start = time.perf_counter()
        with self.connect() as connection:
            connection.request("GET", "/health")
            if connection.getresponse().status != 200:
                raise ConnectionError("the server is not ready")
        return time.perf_counter() - start

    def complete(self, prompt: list[int], n_predict: int) -> Completion:
        body = {"prompt": prompt, "n_predict": n_predict, "ignore_eos": True, "temperature": 0, "stream": True}
        start = time.perf_counter()
        with self.connect() as connection:
            connection.request("POST", "/completion", json.dumps(body))
            response = connection.getresponse()
            events = [(time.perf_counter(), line[6:]) for line in response if line.startswith(b"data: ")]
        last: Any = json.loads(events[-1][1]) if events else {"status": response.status}
        if last.get("tokens_predicted") != n_predict:
            sys.exit(f"a completion failed: {last}")
        return Completion(start, events[0][0], events[-1][0], last["timings"])


@contextlib.contextmanager
def serving(command: list[str], home: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = Server(free.getsockname()[1])
    command = [*command, "--host", "127.0.0.1", "--port", str(server.port)]
    environment = {**os.environ, "TROIKA_HOME": home}
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process:
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while process.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(ConnectionError):
                    server.health_seconds()
                    break
                time.sleep(0.1)
            else:
                log.seek(0)
                sys.exit(f"{shlex.join(command)} did not start: {log.read().decode(errors='replace')[-2000:]}")
            yield server
        finally:
            process.terminate()


def tokens(count: int) -> list[int]:
    return RANDOM.choices(TOKEN_IDS, k=count)


def troika_command(args: argparse.Namespace) -> list[str]:
    options = ["-t", str(args.threads), "-np", str(args.streams), "-c", str(args.prefix + 512)]
    options.append("--no-speculation")  # replies to random tokens repeat themselves, so guessing would flatter troika
    return [args.troika, "serve", str(args.model), *options]


def spread(values: list[float], digits: int = 1) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def forget_files(folder: str) -> None:
    """Drops them from the system's cache, so that reading them is what it would be after a reboot."""
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure_cache(args: argparse.Namespace, home: str) -> None:
    prefix = tokens(args.prefix)
    openers = iter(TOKEN_IDS)

    def ask(server: Server) -> Completion:
        return server.complete([*prefix, next(openers), *tokens(NEW_TOKENS - 1)], 1)

    with serving(troika_command(args), home) as server:
        server.complete([TOKEN_IDS.stop] * NEW_TOKENS, 1)  # so that the cold figure is not also the first pass's
        cases = {"cold": [ask(server)], "warm": [ask(server) for _ in range(args.rounds)], "after a restart": []}
    for _ in range(args.rounds):
        forget_files(home)
        with serving(troika_command(args), home) as server:
            cases["after a restart"].append(ask(server))

    print(f"\n| First token, {args.prefix} + {NEW_TOKENS} tokens | Cached | ms | Of cold |\n|---|---|---|---|")
    times = {name: [1e3 * (run.first_token - run.start) for run in runs] for name, runs in cases.items()}
    for name, runs in cases.items():
        cached, share = min(run.timings["cache_n"] for run in runs), statistics.median(times[name]) / times["cold"][0]
        print(f"| {name} | {cached} | {spread(times[name], 0)} | {share:.1%} |")


def decode_rate(server: Server, streams: int, n_predict: int) -> float:
    """Tokens after each stream's first, over the time from the first token of any to the last of all."""
    with ThreadPoolExecutor(streams) as pool:
        runs = list(pool.map(server.complete, [tokens(NEW_TOKENS) for _ in range(streams)], [n_predict] * streams))
    return streams * (n_predict - 1) / (max(run.end for run in runs) - min(run.first_token for run in runs))


def ratios(tops: list[float], bottoms: list[float]) -> str:
    return spread([top / bottom for top, bottom in zip(tops, bottoms, strict=True)], 2)


def measure_streams(args: argparse.Namespace, home: str) -> None:
    commands = {"troika": troika_command(args)}
    if args.llama_server:
        options = ["-m", str(args.model), "-t", str(args.threads), "-np", str(args.streams), "-c", "4096"]
        commands["llama-server"] = [*shlex.split(args.llama_server), *options]
    alone: dict[str, list[float]] = {name: [] for name in commands}
    together: dict[str, list[float]] = {name: [] for name in commands}
    with contextlib.ExitStack() as stack:
        servers = [(name, stack.enter_context(serving(command, home))) for name, command in commands.items()]
        for _, server in servers:
            decode_rate(server, args.streams, 2)
        for _ in range(args.rounds):
            for name, server in servers:
                alone[name].append(decode_rate(server, 1, args.n))
                together[name].append(decode_rate(server, args.streams, args.n))
            servers.reverse()

    print(f"\n| Decode, tokens/s in all | 1 stream | {args.streams} streams | Gain |\n|---|---|---|---|")
    for name in commands:
        print(f"| {name} | {spread(alone[name])} | {spread(together[name])} | {ratios(together[name], alone[name])} |")
    if args.llama_server:
        print(f"| troika / llama-server | {ratios(*alone.values())} | {ratios(*together.values())} | |")


def measure_health(args: argparse.Namespace, home: str) -> None:
    with serving(troika_command(args), home) as server, ThreadPoolExecutor(2 * args.streams) as pool:
        load = [pool.submit(server.complete, tokens(64), args.n // 2) for _ in range(2 * args.streams)]
        times = []
        while not all(request.done() for request in load):
            times.append(1e3 * server.health_seconds())
            time.sleep(0.02)
        for request in load:
            request.result()
    times.sort()
    print("\n| /health under load | Calls | Median ms | 99th percentile | Slowest |\n|---|---|---|---|---|")
    figures = " | ".join(f"{times[int(part * (len(times) - 1))]:.1f}" for part in [0.5, 0.99, 1])
    print(f"| {args.streams} requests running, {args.streams} queued | {len(times)} | {figures} |")


def main() -> None:
    parts = {"cache": measure_cache, "streams": measure_streams, "health": measure_health}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--troika", default=str(Path(__file__).resolve().parents[1] / "build/troika"))
    parser.add_argument("--llama-server", metavar="COMMAND", help="the program, with any options of its own")
    parser.add_argument("--only", choices=parts, action="append", help="measure only this; repeatable")
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("-r", "--rounds", type=int, choices=range(1, 26), metavar="N", default=3)
    parser.add_argument("-n", type=int, default=64, help="tokens that each stream generates")
    parser.add_argument("--prefix", type=int, default=2048, help="tokens to cache")
    parser.add_argument("--streams", type=int, default=4)
    args = parser.parse_args()
    print(f"{args.model.name}, {args.threads} threads, measured. Medians of {args.rounds} rounds, with their ranges.")
    for name in args.only or parts:
        # Not in /tmp, which is often memory.
        with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
            parts[name](args, home)


if __name__ == "__main__":
    main()
