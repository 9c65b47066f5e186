"""Sets the simulator beside published speeds that no profile was fitted to, and prints a Markdown table.

The published figures are of other engines, so each row simulates the policy that is nearest to what that engine does.
"""

import argparse
import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# The type, layers, width, feed-forward width, heads and KV heads. Each has heads of 128 and Qwen's vocabulary.
SHAPES = {
    "Qwen3-0.6B": ("qwen3", 28, 1024, 3072, 16, 8),
    "Qwen2.5-1.5B": ("qwen2", 28, 1536, 8960, 12, 2),
    "Qwen3-1.7B": ("qwen3", 28, 2048, 6144, 16, 8),
    "Qwen3-4B": ("qwen3", 36, 2560, 9728, 32, 8),
}


@dataclass(frozen=True)
class Figure:
    engine: str
    chip: str
    model: str
    test: str
    policy: str
    published: float
    over: str = ""  # a policy, if the figure is a ratio to that


FIGURES = (
    # airockchip/rknn-llm, benchmark.md, w8a8. A prompt's speed is 128 tokens over the time to the first token.
    Figure("RKLLM", "rk3588", "Qwen3-0.6B", "pp128", "gate:32", 643),
    Figure("RKLLM", "rk3588", "Qwen2.5-1.5B", "pp128", "gate:32", 338),
    Figure("RKLLM", "rk3576", "Qwen3-0.6B", "pp128", "gate:32", 277),
    Figure("RKLLM", "rk3588", "Qwen3-0.6B", "tg64", "gate:32", 32.9),
    Figure("RKLLM", "rk3588", "Qwen2.5-1.5B", "tg64", "gate:32", 16.7),
    Figure("RKLLM", "rk3576", "Qwen3-0.6B", "tg64", "gate:32", 17.2),
    # The M-gate paper's timing of RKLLM.
    Figure("RKLLM", "rk3588", "Qwen3-1.7B", "pp512", "gate:32", 183.9),
    # unimatrix099/rk-llama.cpp, docs/backend/RKNPU2-optimization-notes.md: Q8_0, with only prompts on the NPU.
    Figure("rk-llama.cpp", "rk3588", "Qwen2.5-1.5B", "pp128", "gate:32", 280.8),
    Figure("rk-llama.cpp", "rk3588", "Qwen2.5-1.5B", "tg64", "gate:32", 13.52),
    # Cyronius/ggml-xdna, docs/technical-guide.md: 4-bit weights, in chunks of 2,048 tokens, under Windows.
    Figure("ggml-xdna", "ryzen-ai-370", "Qwen3-4B", "pp2048", "only:gpu", 492),
    Figure("ggml-xdna", "ryzen-ai-370", "Qwen3-1.7B", "pp2048", "only:gpu", 1599),
    Figure("ggml-xdna", "ryzen-ai-370", "Qwen2.5-1.5B", "pp2048", "only:gpu", 1793),
    Figure("ggml-xdna", "ryzen-ai-370", "Qwen3-4B", "pp2048", "only:npu", 1.33, "only:gpu"),
    Figure("ggml-xdna", "ryzen-ai-370", "Qwen3-1.7B", "pp2048", "only:npu", 0.97, "only:gpu"),
    Figure("ggml-xdna", "ryzen-ai-370", "Qwen2.5-1.5B", "pp2048", "only:npu", 0.77, "only:gpu"),
)


def simulate(troika: Path, folder: Path, figure: Figure, policy: str) -> float:
    keys = ("model_type", "num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads")
    config = dict(zip((*keys, "num_key_value_heads"), SHAPES[figure.model], strict=True))
    config |= {"head_dim": 128, "vocab_size": 151936, "max_position_embeddings": 32768, "tie_word_embeddings": True}
    (folder / "config.json").write_text(json.dumps(config))
    count = figure.test[2:]
    words = [str(troika), "bench", str(folder), "--json", "--simulate", figure.chip, "--policy", policy, "-r", "1"]
    words += ["--quant", "q8_0" if figure.chip.startswith("rk") else "q4_0"]
    words += ["-p", count, "-n", "0"] if figure.test.startswith("pp") else ["-p", "0", "-n", count, "-d", "128"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ORK_")}
    environment["TROIKA_HOME"] = str(folder / "home")
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr.strip())
    return float(json.loads(done.stdout)[0]["tokens_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troika", type=Path, default=ROOT / "build/troika")
    troika = parser.parse_args().troika
    print("| Engine | Chip | Model | Test | Simulated as | Published | Simulated | Error |")
    print("|---|---|---|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for figure in FIGURES:
            ours, policy = simulate(troika, Path(scratch), figure, figure.policy), f"`{figure.policy}`"
            if figure.over:
                ours /= simulate(troika, Path(scratch), figure, figure.over)
                policy += f" over `{figure.over}`"
            numbers = f"{figure.published:g} | {float(f'{ours:.3g}'):g} | {ours / figure.published - 1:+.0%}"
            print(f"| {figure.engine} | `{figure.chip}` | {figure.model} | {figure.test} | {policy} | {numbers} |")


if __name__ == "__main__":
    main()
