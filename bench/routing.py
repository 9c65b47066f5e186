#!/usr/bin/env python3
"""Measure routing.

    bench/routing.py paper CONFIG_FOLDER     the routing paper's protocol on the simulated rk3588-paper
    bench/routing.py live                    two emulated servers whose curves cross, over HTTP
    bench/routing.py llama MODEL.gguf PATH/llama-server    this machine's engine beside a real llama-server
    bench/routing.py overhead MODEL          a decision's time, and what proxying adds to the first token

Calibrations go to --keep FOLDER if it is given, so that an interrupted run goes on from there.
"""

import argparse
import contextlib
import csv
import http.client
import json
import os
import random
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TROIKA = os.environ.get("TROIKA", ROOT / "build/troika")
PROBES = Path(os.environ.get("TROIKA_PROBES", ROOT / "build/tests"))
TINY = ROOT / "tests/fixtures/models/llama.gguf"
TINY_MULTIPLY_ADDS, TINY_BYTES = 18_432, 108_928  # for one token, and of the weights that a decode step reads
# Nominal milliseconds for a prefilled and a decoded token: a 25th of the paper's.
PACES = {"cpu": (24.71 / 25, 58.56 / 25), "npu": (11.27 / 25, 148.53 / 25)}
NOISE = 0.02
CLIENTS, CONVERSATIONS, TURNS = 4, 2, 4
TOKEN_IDS = range(32, 90)  # ordinary tokens in any vocabulary


def route(*arguments: object) -> Any:
    command = [TROIKA, "route", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def print_scores(title: str, scores: dict[str, Any]) -> None:
    print(f"\n{title} ({scores['oracle']['evidence']}; the oracle picks {scores['oracle']['picks']})")
    for name, score in scores.items():
        inner = {
            f"  {key}": value
            for key, value in score.items()
            if key.startswith(("leave", "hidden", "without")) and value
        }
        for label, row in ({name: score} | inner).items():
            loss = f"{row['loss_pct']:.3f} +- {row.get('loss_sd_pct', 0):.3f}"
            print(f"  {label:26} accuracy {row['accuracy_pct']:6.2f}%  total {row['total_s']:8.2f} s  loss {loss}%")


def read_rows(path: Path) -> list[list[str]]:
    with path.open() as file:
        return list(csv.reader(file))[1:]


def with_noise(path: Path, seed: int, repetitions: int) -> Path:
    """A simulation gives the same time each run, so each workload is run once and its repetitions are drawn here."""
    draws = random.Random(f"{path.name} {seed}")
    rows = [row for row in read_rows(path) if row[0] != "auto"] * repetitions
    lines = [f"{','.join(cells)},{float(latency) * draws.gauss(1, NOISE):.4f}\n" for *cells, latency in rows]
    noisy = path.with_suffix(f".{seed}.csv")
    noisy.write_text("backend,p,g,p_cache,latency_ms\n" + "".join(lines))
    shutil.copy(f"{path}.about.json", f"{noisy}.about.json")
    return noisy


def mean_seconds(path: Path) -> dict[tuple[str, ...], dict[str, float]]:
    """By shape, then by back end."""
    times: dict[tuple[str, ...], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, *shape, latency in read_rows(path):
        times[tuple(shape)][name].append(float(latency) / 1e3)
    return {shape: {name: statistics.fmean(values) for name, values in on.items()} for shape, on in times.items()}


def loss_of_knowing(exact: Path, noisy: Path) -> float:
    """The oracle also knows the noise, so even a choice by the true times loses to it. No router can expect less."""
    true, seen = mean_seconds(exact), mean_seconds(noisy)
    chosen = sum(on[min(on, key=true[shape].__getitem__)] for shape, on in seen.items())
    return 100 * (chosen / sum(min(on.values()) for on in seen.values()) - 1)


def paper(arguments: argparse.Namespace, folder: Path) -> None:
    exact = {grid: folder / f"{grid}.csv" for grid in ["short", "pcar", "pcar-heldout", "psr", "psr-heldout"]}
    for grid, path in exact.items():
        policies = ["--local=only:cpu", "--local=only:npu"] + ["--local=auto"] * (grid == "pcar-heldout")
        options = ["--simulate=rk3588-paper", "--quant=q4_0", "--grid", grid, "-r", 1]
        route("calibrate", arguments.model, *options, *policies, "-o", path)

    losses: dict[str, list[float]] = defaultdict(list)
    for seed in arguments.seeds:
        files = {grid: with_noise(path, seed, 1 if grid == "short" else 3) for grid, path in exact.items()}
        held_out = files["pcar-heldout"]
        # As in the paper, each rule is fitted to its own set alone.
        scores = route("eval", files["pcar"], held_out) | route("eval", files["psr"], held_out, "--no-pcar")
        scores["adaptive"] = route("eval", files["short"], held_out)["adaptive"]
        uncached = route("eval", files["psr"], files["psr-heldout"], "--no-pcar")
        uncached["adaptive"] = route("eval", files["short"], files["psr-heldout"])["adaptive"]
        if not losses:
            print(f"Seed {seed}. PSR's thresholds:", route("fit", files["psr"], "--no-pcar")["psr"])
            print_scores("PSR's held-out set", uncached)
            print_scores("PCAR's held-out set", scores)
        losses["the true times"].append(loss_of_knowing(exact["pcar-heldout"], held_out))
        for name in ["pcar", "adaptive"]:
            losses[name].append(scores[name]["loss_pct"])
        for name in ["without_learning", "hidden_length"]:
            losses[f"  {name}"].append(scores["adaptive"][name]["loss_pct"])
    print(f"\nLoss on PCAR's held-out set over {len(arguments.seeds)} seeds; adaptive has the short calibration")
    for name, values in losses.items():
        over = sum(value > 0.2 for value in values)
        print(f"  {name:18} mean {statistics.mean(values):.3f}%, most {max(values):.3f}%, {over} over 0.2%")

    table = mean_seconds(exact["pcar-heldout"])
    oracle, auto = sum(min(on["cpu"], on["npu"]) for on in table.values()), sum(on["auto"] for on in table.values())
    gains = [min(on["cpu"], on["npu"]) / on["auto"] for on in table.values()]
    print(f"Without noise, the oracle takes {oracle:.1f} s and auto {auto:.1f} s: {oracle / auto:.2f}x,")
    print(f"and by request from {min(gains):.2f}x to {max(gains):.2f}x")


@contextlib.contextmanager
def running(command: list[object]) -> Iterator[int]:
    """Gives the port of a server, once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not is_ready(port):
                if process.poll() is not None:
                    raise SystemExit(f"this server did not start: {' '.join(words)}")
                time.sleep(0.02)
            yield port
        finally:
            process.kill()


def connect(port: int) -> contextlib.closing[http.client.HTTPConnection]:
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", port))


def is_ready(port: int) -> bool:
    with contextlib.suppress(ConnectionError), connect(port) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def serving(model: object, *options: object) -> contextlib.AbstractContextManager[int]:
    return running([TROIKA, "serve", model, "-t", 1, "-c", 2048, "--no-disk-cache", *options])


def converse(port: int, seed: str, salt: str) -> list[tuple[float, str]]:
    """One client's requests: each one's seconds and back end. The salt changes their tokens but not their lengths."""
    lengths, words = random.Random(seed), random.Random(seed + salt)
    results = []
    with connect(port) as connection:
        for _ in range(CONVERSATIONS):
            prompt = words.choices(TOKEN_IDS, k=lengths.choice([32, 128, 384, 768]))
            for _ in range(TURNS):
                prompt += words.choices(TOKEN_IDS, k=lengths.choice([8, 32, 128]))
                body = {"prompt": prompt, "n_predict": lengths.choice([4, 16, 32, 96]), "ignore_eos": True}
                body |= {"return_tokens": True, "temperature": 0, "logit_bias": [[id, 100] for id in TOKEN_IDS]}
                start = time.perf_counter()
                connection.request("POST", "/completion", json.dumps(body))
                response = connection.getresponse()
                prompt += json.load(response)["tokens"]
                results.append((time.perf_counter() - start, response.headers["X-Troika-Backend"]))
    return results


Router = Callable[..., contextlib.AbstractContextManager[int]]


def compare_strategies(router: Router, names: list[str], rules: Path, seeds: list[int], evidence: str) -> None:
    strategies: dict[str, list[object]] = {f"only:{name}": ["--route", f"only:{name}"] for name in names}
    strategies |= {name: ["--route", name, "--router", rules] for name in ["pcar", "adaptive"]}
    strategies["adaptive, uncalibrated"] = []
    means: dict[str, list[float]] = defaultdict(list)
    print(f"\nMean latency of {CLIENTS} clients' {CONVERSATIONS * TURNS} requests each ({evidence})")
    for seed in seeds:
        for name, options in strategies.items():
            with router(*options) as port, ThreadPoolExecutor(CLIENTS) as pool:
                clients = [pool.submit(converse, port, f"{seed}.{i}", name) for i in range(CLIENTS)]
                results = [result for client in clients for result in client.result()]
            means[name].append(1e3 * statistics.mean(seconds for seconds, _ in results))
            picks = Counter(backend for _, backend in results)
            print(f"  seed {seed}  {name:24} {means[name][-1]:7.1f} ms  {dict(picks)}", flush=True)
    for name, values in means.items():
        print(f"  mean    {name:24} {statistics.mean(values):7.1f} ms")


def write_profile(folder: Path, name: str) -> Path:
    """A chip of one device, on which the tiny model has one of the paces."""
    prefill_ms, decode_ms = PACES[name]
    rate = TINY_MULTIPLY_ADDS / prefill_ms / 1e6
    device = {"name": "cpu", "rates": {"any": {"gmac_per_s": rate}}, "gb_per_s": TINY_BYTES / decode_ms / 1e6}
    device |= {"attention_gmac_per_s": 40 * rate, "row_gvalues_per_s": 1}
    path = folder / f"{name}.json"
    path.write_text(json.dumps({"format": "troika-profile", "version": 1, "name": name, "devices": [device]}))
    return path


def live(arguments: argparse.Namespace, folder: Path) -> None:
    with contextlib.ExitStack() as stack:
        backends = ["--no-local"]
        for name in PACES:
            port = stack.enter_context(serving(TINY, "--emulate", write_profile(folder, name), "--stretch=1", "-np", 1))
            backends.append(f"--upstream={name}=http://127.0.0.1:{port}")

        def calibrate(name: str, *options: object) -> Path:
            route("calibrate", TINY, *backends, "-o", folder / f"{name}.csv", *options)
            return folder / f"{name}.csv"

        fitted = calibrate("live-fit", "-p", "64,256,768", "-n", "8,64", "--reuse", "0,50,100", "-r", 1)
        held_out = calibrate("live-held", "-p", "128,512", "-n", "16,48", "--reuse", "0,25,75", "-r", 1)
        print_scores("A reduced grid", route("eval", fitted, held_out))
        rules = folder / "live.json"
        route("fit", fitted, "-o", rules)
        compare_strategies(lambda *more: serving(TINY, *backends, *more), [*PACES], rules, arguments.seeds, "emulated")


def llama(arguments: argparse.Namespace, folder: Path) -> None:
    """Each engine has a core of its own, as two boards would."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    options = ["-m", arguments.model, "-t", 1, "-np", 4, "-c", 8192]
    options += ["-fa", "off", "-ctk", "f32", "-ctv", "f32"]  # a portable build converts 16-bit floats slowly
    names = ["llama", "llama2" if arguments.twice else "auto"]
    with contextlib.ExitStack() as stack:
        backends = ["--no-local"] * arguments.twice
        for name, core in zip(names, cores, strict=True):
            if name == "auto":
                os.sched_setaffinity(0, {core})
            else:
                port = stack.enter_context(running(["taskset", "-c", core, arguments.llama_server, *options]))
                backends.append(f"--upstream={name}=http://127.0.0.1:{port}")
        route("calibrate", arguments.model, "-t", 1, "-c", 1024, *backends, "-o", folder / "llama.csv")
        rules = folder / "llama.json"
        route("fit", folder / "llama.csv", "-o", rules)

        def router(*more: object) -> contextlib.AbstractContextManager[int]:
            return serving(arguments.model, *backends, *more)

        compare_strategies(router, names, rules, arguments.seeds, "measured")


def first_token_ms(connection: http.client.HTTPConnection, text: str) -> float:
    body = json.dumps({"messages": [{"role": "user", "content": text}], "max_tokens": 1, "stream": True})
    start = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body)
    response = connection.getresponse()
    line = response.readline()
    elapsed = time.perf_counter() - start
    if b'"choices"' not in line:
        raise SystemExit(f"a request failed: {line!r}")
    response.read()
    return 1e3 * elapsed


def overhead(arguments: argparse.Namespace, folder: Path) -> None:
    print("Microseconds at the median and the 99th percentile (measured)")
    for backends, tokens in [(2, 512), (2, 4096), (4, 4096), (16, 4096), (2, 32768), (16, 32768)]:
        done = subprocess.run([PROBES / "route_decision", str(backends), str(tokens)], capture_output=True, check=True)
        print(f"  {backends:2} back ends, {tokens:5} tokens: {done.stdout.decode().strip()}")

    print("What the router adds to the first token, from 300 pairs (measured)")
    prose = (ROOT / "LICENSE").read_text() * 2
    with (
        running([TROIKA, "serve", TINY, "-t", 1, "-c", 32768, "--no-disk-cache"]) as upstream,
        serving(arguments.model, f"--upstream=tiny=http://127.0.0.1:{upstream}", "--no-local") as router,
        connect(upstream) as direct,
        connect(router) as proxied,
    ):
        for size in [200, 2000, 16000]:
            pairs = [(first_token_ms(direct, prose[:size]), first_token_ms(proxied, prose[:size])) for _ in range(310)]
            added = sorted(through - straight for straight, through in pairs[10:])
            print(f"  a message of {size:5} bytes: median {added[150]:.2f} ms, 90th percentile {added[270]:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for run, operands, seeds in [
        (paper, ["model"], range(1000, 1200)),
        (live, [], range(2)),
        (llama, ["model", "llama_server"], range(2)),
        (overhead, ["model"], range(0)),
    ]:
        command = commands.add_parser(run.__name__)
        command.set_defaults(run=run)
        for operand in operands:
            command.add_argument(operand)
        command.add_argument("--keep", type=Path, metavar="FOLDER")
        if run is llama:
            command.add_argument("--twice", action="store_true", help="a second llama-server in place of this engine")
        if seeds:
            command.add_argument("--seeds", type=int, nargs="+", default=list(seeds))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        arguments.run(arguments, folder)


if __name__ == "__main__":
    main()
