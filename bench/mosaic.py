"""Repeats HeteroMosaic's evaluation in simulation, and prints it as Markdown tables. Every run gives the same figures.
It fails if a prefill beats its profile's roofline, or if untuned `auto` loses to `split`.

SHAPES is a folder with one folder for each model, holding its config.json.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
CHIPS = ("ryzen-ai-350-paper", "ryzen-ai-370-paper", "ryzen-ai-395-paper")
MODELS = ("phi3.5-mini", "llama3-8b", "qwen2.5-14b", "llama3-70b")
PROMPTS = (1024, 2048, 4096, 8192, 16384)
POLICIES = ("only:gpu", "only:npu", "npu-first", "split", "auto", "tuned")
MECHANISMS = ("splits", "overlap", "asymmetry", "pace", "queue")
ROUNDING = 1e-6  # of the simulated clock to nanoseconds


@dataclass(frozen=True)
class Study:
    troika: Path
    shapes: Path
    scratch: Path
    budget_s: float

    def run(self, command: str, model: str, chip: str | Path, *options: object, home: str = "untuned") -> Any:
        words = [self.troika, command, self.shapes / model, "--json", "--simulate", chip, *options]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("ORK_")}
        environment["TROIKA_HOME"] = str(self.scratch / home)
        done = subprocess.run(list(map(str, words)), env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(done.stderr.strip())
        return json.loads(done.stdout)

    def write_profile(self, profile: dict[str, Any]) -> Path:
        path = self.scratch / "profile.json"
        path.write_text(json.dumps(profile))
        return path


def tune(study: Study, model: str, chip: str, prompt: int, *options: str, home: str = "tuned") -> Any:
    options = ("--devices", "gpu,npu", "-p", str(prompt), "--budget", str(study.budget_s), *options)
    return study.run("tune", model, chip, *options, home=home)[0]


@cache
def roofline(study: Study, model: str, chip: str | Path, prompt: int) -> float:
    return float(
        study.run("roofline", model, chip, "--devices", "gpu,npu", "-p", prompt)["always_busy"]["tokens_per_second"]
    )


@cache
def prefill(study: Study, model: str, chip: str | Path, prompt: int, policy: str) -> Any:
    """A process for each figure, so that each finds the chip as one warm-up leaves it. The mean of three."""
    home = "untuned"
    if policy in ("tuned", "energy"):
        home, policy = policy, "auto"
        tune(study, model, str(chip), prompt, "--objective", "energy" if home == "energy" else "latency", home=home)
    options = ("--devices", "gpu,npu", "--policy", policy, "-p", prompt, "-n", 0)
    result = study.run("bench", model, chip, *options, home=home)[0]
    if max(result["samples"]) > roofline(study, model, chip, prompt):
        raise SystemExit(f"{policy} beats the roofline: {model}, {chip}, {prompt} tokens")
    return result


def speedups(study: Study, chip: str, policy: str, over: str) -> list[float]:
    return [
        prefill(study, model, chip, prompt, policy)["tokens_per_second"]
        / prefill(study, model, chip, prompt, over)["tokens_per_second"]
        for model in MODELS
        for prompt in PROMPTS
    ]


def table(title: str, heads: Sequence[str], rows: Mapping[str, Sequence[float]], form: str = "{:.2f}") -> None:
    print(f"\n| {title} | {' | '.join(heads)} |\n|{'---|' * (len(heads) + 1)}")
    for name, values in rows.items():
        print(f"| {name} | {' | '.join(form.format(value) for value in values)} |", flush=True)


def show_prefill(study: Study) -> None:
    pairs = [(policy, "only:gpu") for policy in POLICIES[1:]] + [("tuned", "only:npu"), ("tuned", "npu-first")]
    means = {f"{a} over {b}": [fmean(speedups(study, chip, a, b)) for chip in CHIPS] for a, b in pairs}
    table("Mean prefill speedup", CHIPS, means)
    pairs = [("auto", "split"), ("tuned", "auto")]
    least = {f"{a} over {b}": [min(speedups(study, chip, a, b)) for chip in CHIPS] for a, b in pairs}
    table("Least prefill speedup", CHIPS, least, "{:.3f}")
    if min(least["auto over split"]) < 1 - ROUNDING:
        raise SystemExit("untuned auto loses to split")
    shares = [
        max(
            prefill(study, model, chip, prompt, "tuned")["tokens_per_second"] / roofline(study, model, chip, prompt)
            for model in MODELS
            for prompt in PROMPTS
        )
        for chip in CHIPS
    ]
    table("Largest share of the roofline", CHIPS, {"tuned": shares}, "{:.0%}")


def show_ablation(study: Study) -> None:
    prompt = 4096
    base_s = [prompt / prefill(study, "llama3-8b", chip, prompt, "only:gpu")["tokens_per_second"] for chip in CHIPS]
    rows: dict[str, Sequence[float]] = {}
    for name, options in {"everything": (), **{f"without {it}": ("--without", it) for it in MECHANISMS}}.items():
        tunings = [tune(study, "llama3-8b", chip, prompt, *options, home="ablation") for chip in CHIPS]
        rows[name] = [base / tuning["best"]["seconds"] for base, tuning in zip(base_s, tunings, strict=True)]
    table(f"Llama3-8B at {prompt}, tuned, over only:gpu", CHIPS, rows)


def show_decode(study: Study) -> None:
    def rate(model: str, chip: str, policy: str) -> float:
        options = ("--devices", "gpu,npu", "--policy", policy, "-p", 0, "-n", 16, "-d", 1024, "-r", 1)
        return float(study.run("bench", model, chip, *options)[0]["tokens_per_second"])

    rows = {model: [rate(model, chip, "auto") / rate(model, chip, "only:gpu") for chip in CHIPS] for model in MODELS}
    table("Decode, auto over only:gpu", CHIPS, dict(rows))


def show_energy(study: Study) -> None:
    def saved(chip: str, policy: str) -> float:
        joules = [prefill(study, "llama3-8b", chip, 4096, it)["joules_per_token"] for it in (policy, "only:gpu")]
        return float(1 - joules[0] / joules[1])

    names = {"tuned for latency": "tuned", "tuned for energy": "energy"}
    rows = {name: [saved(chip, policy) for chip in CHIPS] for name, policy in names.items()}
    table("Energy saved, Llama3-8B at 4096", CHIPS, dict(rows), "{:.0%}")


def read_profile(chip: str) -> Any:
    return json.loads((ROOT / "profiles" / f"{chip}.json").read_text())


def show_footnote(study: Study) -> None:
    """The paper checks its baseline by holding the iGPU back to a tenth of the NPU. Its bubbles delay all iGPU work."""
    rows: dict[str, Sequence[float]] = {}
    for name, slows_all in (("matmuls slowed", False), ("all iGPU work slowed", True)):
        profile = read_profile(CHIPS[0])
        gpu, npu = profile["devices"][1:]
        rates = [gpu["rates"]["any"]["gmac_per_s"]]
        factor = npu["rates"]["any"]["gmac_per_s"]["value"] / 10 / rates[0]["value"]
        for rate in rates + [gpu["attention_gmac_per_s"], gpu["row_gvalues_per_s"]] * slows_all:
            rate["value"] *= factor
        options = ("--devices", "gpu,npu", "-p", 256, "-n", 0, "-r", 1, "--policy")
        path = study.write_profile(profile)
        first, alone = (study.run("bench", "llama3-8b", path, *options, it)[0] for it in ("npu-first", "only:gpu"))
        rows[name] = [first["tokens_per_second"] / alone["tokens_per_second"]]
    table("Footnote 4", ["npu-first over only:gpu"], rows)


def show_host_share(study: Study) -> None:
    """Moves time between the host and the NPU, keeping the all-NPU row's total and the CPU's matmul rate."""
    host_ms, total_ms, fixed_ms = 2.76, 7.61, 0.19  # for each token, as in the profile's notes
    shares = (0.001, 0.1, 0.2, 0.3, host_ms / total_ms, 0.4, 0.5)
    gains = []
    for share in shares:
        profile = read_profile("rk3588-paper")
        cpu, npu = profile["devices"]
        factor = share * total_ms / host_ms
        for key in ("attention_gmac_per_s", "row_gvalues_per_s"):
            cpu[key]["value"] /= factor
        for key in ("convert_in_ns", "convert_out_ns"):
            npu[key]["value"] *= factor
        npu_ms = total_ms - fixed_ms
        npu["rates"]["any"]["gmac_per_s"]["value"] *= (npu_ms - host_ms) / (npu_ms - share * total_ms)
        options = ("--quant", "q8_0", "-p", 512, "-n", 0, "-r", 1, "--policy")
        path = study.write_profile(profile)
        auto, gate = (study.run("bench", "qwen3-1.7b", path, *options, it)[0] for it in ("auto", "gate:32"))
        gains.append(auto["tokens_per_second"] / gate["tokens_per_second"])
    table("rk3588, host's share", [f"{share:.0%}" for share in shares], {"auto over gate:32": gains})


def main() -> None:
    parts = (show_prefill, show_ablation, show_decode, show_energy, show_footnote, show_host_share)
    by_name = {part.__name__.removeprefix("show_"): part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", type=Path, metavar="SHAPES")
    parser.add_argument("--troika", type=Path, default=ROOT / "build/troika")
    parser.add_argument("--budget", type=float, default=1, help="seconds for each tuning (default: 1)")
    parser.add_argument("--only", choices=by_name, action="append", help="a part to run (default: all)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        study = Study(arguments.troika, arguments.shapes, Path(scratch), arguments.budget)
        for name in arguments.only or by_name:
            by_name[name](study)


if __name__ == "__main__":
    main()
