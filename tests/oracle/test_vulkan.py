"""The GPU's long checks, on whichever Vulkan driver is installed: every shader with every type, and the real model."""

import json
import os
import subprocess
from pathlib import Path
from pydoc_data.topics import topics

import pytest
from huggingface_hub import snapshot_download

ROOT = Path(__file__).resolve().parents[2]
TROIKA = Path(os.environ.get("TROIKA", ROOT / "build/troika"))
PROBE = TROIKA.parent / "tests/stand_ins/vulkan/vulkan_probe"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

pytestmark = pytest.mark.skipif(not PROBE.exists(), reason="troika was built without the GPU")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TROIKA_HOME", str(tmp_path))


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("without", ["", "matrices", "matrices,integer-dot,subgroups"])
def test_every_shader_with_every_type(without, monkeypatch):
    monkeypatch.setenv("TROIKA_VULKAN_WITHOUT", without)
    lines = run(
        PROBE,
        "check",
        "100",
        "all",
        "1x64",
        "4x128",
        "3x20",
        "8x256",
        "2x512",
        "4x72:q8_0",
        "experts:all",
        "recurrent:128x128",
    ).stdout.splitlines()
    assert len(lines) >= 57


@pytest.mark.parametrize("without", ["", "sharing"])
@pytest.mark.parametrize("model", ["gemma3.gguf", "phi3.gguf", "llama-bias.gguf", "qwen35moe.gguf", "qwen2-awq128"])
def test_random_plans(model, without, monkeypatch):
    monkeypatch.setenv("TROIKA_VULKAN_WITHOUT", without)
    done = run(PROBE, "plans", ROOT / "tests/fixtures/models" / model, "8")
    assert done.stderr == ""
    assert float(done.stdout) < (0.05 if "awq" in model else 5e-3)  # the CPU rounds activations to 8 bits there


@pytest.mark.parametrize("quant", [[], ["--quant", "q4_0"]])
def test_the_real_model_stays_close_to_the_cpu(quant, tmp_path, capsys):
    folder = snapshot_download(MODEL, allow_patterns=["*.json", "merges.txt", "model.safetensors"])
    text = tmp_path / "text.txt"
    text.write_text(topics["specialnames"], encoding="utf-8")
    run(PROBE, "profile")
    method = ["-f", text, "-c", "128", "--chunks", "1", "--devices", "cpu,gpu", "-t", "1", "--json", *quant]
    done = run(TROIKA, "perplexity", folder, *method, "--policy", "only:gpu", "--against", "only:cpu")
    kl = json.loads(done.stdout)["kl"]
    with capsys.disabled():
        print(f"\n{quant}: KL {kl:.2g}")
    assert 0 < kl < 0.005
