#!/usr/bin/env python3
"""Check and profile a real GPU: its answers, its speed beside llama.cpp's Vulkan back end, and what `auto` makes of it.

    bench/gpu.py --peer PATH/llama-bench --real HuggingFaceTB/SmolLM2-135M-Instruct

Without models, it makes a dense, an expert and a recurrent one of published shapes, which take 11 GB. Each is run with
no context and at a depth of 8,192. Without a peer, give the GPU's datasheet limits instead. Each round runs every
program once, and a ratio is the median of the rounds' own. The status is 1 if a check or a goal is missed.
Resident memory leaves out what the GPU's driver allocates, which on a Radeon includes the weights.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from pydoc_data.topics import topics

from compare import MIB, Program, Troika, print_row, run, take_turn

ROOT = Path(__file__).resolve().parent.parent
DEVICES = ["--devices", "cpu,gpu"]
SHAPES = ["llama3-8b", "lfm2-8b-a1b", "qwen3.5-0.8b"]
SUBJECTS = "all,experts:Q4_K,4x128,1x64,8x256,4x128:q8_0,recurrent:128x128,recurrent:0x128"
GOALS = {"pp": 1.1, "tg": 1.0}  # over llama.cpp
missed: list[str] = []


def judge(what: str, value: float, least: float = 0, most: float = float("inf")) -> None:
    holds = least <= value <= most
    print_row(what, f"{value:.3g}", f"at least {least:g}" if least else f"at most {most:g}", "yes" if holds else "NO")
    if not holds:
        missed.append(what)


def print_heading(subject: str) -> None:
    print()
    print_row(subject, "measured", "goal", "holds")
    print_row(*["---"] * 4)


def check_answers(args: argparse.Namespace, scratch: Path) -> None:
    def probe(*words: str) -> list[str]:
        command = [str(args.build / "tests/stand_ins/vulkan/vulkan_probe"), *words]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        if done.returncode:
            sys.exit(f"{shlex.join(command)} failed")
        return done.stdout.splitlines()

    errors = [float(line.split()[1]) for line in probe("check", "100", *args.subjects.split(","))]
    judge("shaders against the reference kernels", max(errors), most=0.01)
    [difference] = probe("plans", str(ROOT / "tests/fixtures/models/llama.gguf"), "16")
    judge("random plans against the CPU", float(difference), most=5e-3)
    if args.real:
        text = scratch / "text.txt"
        text.write_text(topics["specialnames"], encoding="utf-8")
        method = ["-f", str(text), "--chunks", "2", "--policy", "only:gpu", "--against", "only:cpu", "--json"]
        result = json.loads(run(args.build / "troika", "perplexity", args.real, *DEVICES, *method).output)
        judge("KL divergence of only:gpu", result["kl"], most=0.005)


def ratio(ours: Program, theirs: Program, test: str) -> float:
    return statistics.median(a / b for a, b in zip(ours.rates[test], theirs.rates[test], strict=True))


def make_models(folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    models = [folder / f"{shape}-q4_k_m.gguf" for shape in SHAPES]
    for shape, model in zip(SHAPES, models, strict=True):
        if not model.exists():
            run(sys.executable, ROOT / "bench/make_shape_model.py", shape, "q4_k_m", model.with_suffix(".part"))
            model.with_suffix(".part").rename(model)
    return models


def name_peers_gpu(command: str, model: Path) -> str:
    """One that was built without Vulkan ignores -ngl, and one that also has ROCm or CUDA prefers those."""
    [row] = json.loads(run(*shlex.split(command), "-m", model, "-p", 1, "-n", 0, "-r", 1, "-o", "json").output)
    if set(row["backends"].split(",")) - {"BLAS"} != {"Vulkan"}:
        sys.exit(f"{command} has the back ends {row['backends']}: want Vulkan alone")
    if not row["gpu_info"]:
        sys.exit(f"{command} finds no GPU")
    return str(row["gpu_info"])


def name_own_gpu(build: Path) -> str:
    findings = json.loads(run(build / "troika", "doctor", *DEVICES, "--json").output)["findings"]
    return "; ".join(one["detail"] for one in findings if one["topic"] == "gpu")


def compare_speeds(model: Path, args: argparse.Namespace) -> list[Program]:
    troika = [str(args.build / "troika"), "bench"]
    cpu, gpu, auto = (
        Troika(policy, [*troika, *DEVICES, "--policy", policy]) for policy in ("only:cpu", "only:gpu", "auto")
    )
    cpu.command = [*troika, "--devices", "cpu"]  # starts no GPU, whose memory would count
    peers = [Program("llama.cpp", [*shlex.split(args.peer), "-ngl", "999"])] if args.peer else []
    programs: list[Program] = [cpu, gpu, auto, *peers]

    def run_rounds(rivals: list[Program], depth: int) -> None:
        for round_index in range(args.rounds):
            for turn in range(len(rivals)):
                take_turn(rivals[(round_index + turn) % len(rivals)], model, argparse.Namespace(**vars(args), d=depth))

    run_rounds(programs, 0)
    shallow_tests = list(gpu.rates)
    for test in shallow_tests:
        better = max(cpu, gpu, key=lambda program: program.median(test))
        judge(f"{test}: auto over {better.name}", ratio(auto, better, test), least=0.98)
    if args.unified:
        judge("peak resident memory: auto over only:cpu", auto.peak_bytes / cpu.peak_bytes, most=1.25)
    if args.depth:
        run_rounds([gpu, *peers], args.depth)  # the CPU would take minutes to get there
    for peer in peers:
        # Its time for filling the context includes saving a copy of it, which would flatter troika.
        for test in (test for test in gpu.rates if " @ " in test or test in shallow_tests):
            judge(f"{test}: only:gpu over llama.cpp", ratio(gpu, peer, test), least=GOALS[test[:2]])
    return programs


def print_speeds(model: Path, programs: list[Program], args: argparse.Namespace) -> None:
    tests = list(dict.fromkeys(test for program in programs for test in program.rates))
    print()
    print_row("tokens/s, measured", *tests, "peak resident MiB")
    print_row(*["---"] * (len(tests) + 2))
    for program in programs:
        rates = (f"{program.median(test):.2f}" if test in program.rates else "" for test in tests)
        print_row(program.name, *rates, f"{program.peak_bytes / MIB:.0f}")
    # Near enough, a token of a dense model multiplies by each weight once, and a step of decoding reads them all.
    size_bytes = model.stat().st_size
    limits = {"pp": args.tflops * 1e12 / (2 * size_bytes * 8 / args.bits), "tg": args.gb_per_s * 1e9 / size_bytes}
    if any(limits.values()):
        print_row("the GPU's limit", *(f"{limits[test[:2]]:.2f}" if limits[test[:2]] else "" for test in tests), "")


def print_profile(model: Path, args: argparse.Namespace, scratch: Path) -> None:
    """By the GPU's own timestamps. Fused operations share an interval, which counts for the first."""
    trace = scratch / "trace.json"
    for name, lengths in ((f"pp{args.p}", ["-p", args.p, "-n", "0"]), (f"tg{args.n}", ["-p", "0", "-n", args.n])):
        options = [*DEVICES, "-t", str(args.threads), "--policy", "only:gpu", "-r", "1", "--trace", str(trace)]
        run(args.build / "troika", "bench", model, *options, *lengths, "--json")
        times: Counter[str] = Counter()
        seen = set()
        for event in json.loads(trace.read_text())["traceEvents"]:
            if event["ph"] == "X" and (event["ts"], event["dur"]) not in seen:
                seen.add((event["ts"], event["dur"]))
                times[event["name"]] += event["dur"]
        print(f"\n{name}:", ", ".join(f"{op} {time / times.total():.0%}" for op, time in times.most_common(8)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="*", metavar="GGUF")
    parser.add_argument("--peer", metavar="COMMAND", help="a llama-bench that was built with Vulkan")
    parser.add_argument("--real", metavar="MODEL", help="a trained model, for the KL divergence")
    parser.add_argument("--unified", action="store_true", help="the GPU shares memory: judge the peak use")
    parser.add_argument("--gb-per-s", type=float, default=0, help="the GPU's bandwidth")
    parser.add_argument("--tflops", type=float, default=0, help="its peak in matrix arithmetic")
    parser.add_argument("--bits", type=float, default=4.5, help="for each of the model's weights")
    parser.add_argument("--subjects", default=SUBJECTS, help="what vulkan_probe is to check")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("-t", "--threads", type=int, default=4)
    parser.add_argument("-p", default="512", help="the prompt's length")
    parser.add_argument("-n", default="128", help="the reply's length")
    parser.add_argument("-d", "--depth", type=int, default=8192, help="of the second comparison; 0 for none")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("-r", type=int, default=3, help="repetitions in each turn")
    parser.set_defaults(start=False)
    args = parser.parse_args()
    if min(args.rounds, args.r) < 1:
        parser.error("--rounds and -r must be at least 1")

    models = args.models or make_models(args.build / "shape-models")
    print("troika's GPU:", name_own_gpu(args.build))
    if args.peer:
        print("llama.cpp's:", name_peers_gpu(args.peer, models[-1]))
    with tempfile.TemporaryDirectory() as scratch:
        print_heading("answers")
        check_answers(args, Path(scratch))
        for model in models:
            print_heading(model.name)
            run(args.build / "troika", "calibrate", model, *DEVICES, "-t", args.threads, "--json")
            print_speeds(model, compare_speeds(model, args), args)
            print_profile(model, args, Path(scratch))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
