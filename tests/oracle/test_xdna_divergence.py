"""What the Ryzen AI NPU's block floats cost a real model, through the stand-in that rounds as its cores do.

XDNA_MODELS may list other models to measure, such as GGUF files, with colons between them."""

import json
import os
import subprocess
from pydoc_data.topics import topics

import pytest
from harness import TROIKA
from huggingface_hub import snapshot_download
from xdna_support import DEVICES, KERNEL, with_stand_in

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize("model", os.environ.get("XDNA_MODELS", MODEL).split(":"))
def test_the_divergence_from_the_cpu_is_at_most_a_hundredth(model, tmp_path, capsys):
    if model == MODEL:
        model = snapshot_download(MODEL, allow_patterns=["*.json", "merges.txt", "model.safetensors"])
    text, counts = tmp_path / "text.txt", tmp_path / "counts.json"
    text.write_text("\n".join(topics[name] for name in sorted(topics)), encoding="utf-8")
    environment = with_stand_in(dict(os.environ))
    environment |= {"TROIKA_HOME": tmp_path, "TROIKA_XDNA_KERNEL": KERNEL, "XDNA_REPORT": counts}
    command = [TROIKA, "perplexity", model, "-f", text, "-c", 512, "--chunks", 4, "--json", *DEVICES]
    command += ["--policy", "gate:32", "--against", "only:cpu"]
    result = json.loads(subprocess.check_output([str(word) for word in command], env=environment))
    with capsys.disabled():
        print(f"\n{model}: {result}")
    assert json.loads(counts.read_text())["jobs"] >= 4 * 7 * 29  # every matmul of the layers
    assert 0 < result["kl"] <= 0.01
