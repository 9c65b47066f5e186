"""What --npu-requantize costs the real model, through the XDNA stand-in, beside the CPU's own 4-bit type."""

import json
import os
import subprocess
from pydoc_data.topics import topics

from harness import TROIKA
from huggingface_hub import snapshot_download
from xdna_support import DEVICES, with_stand_in, xdna_kernels

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPES = [
    (640, 512),
    (640, 1024),
    (640, 1536),
    (1536, 1024),
]  # its matrices in whole tiles; the paper has no such kernels


def test_requantising_costs_about_what_q4_0_does(tmp_path, capsys):
    model = snapshot_download(MODEL, allow_patterns=["*.json", "merges.txt", "model.safetensors"])
    text = tmp_path / "text.txt"
    text.write_text("\n".join(topics[name] for name in sorted(topics)), encoding="utf-8")
    xdna_kernels.write(tmp_path, [(256, k, n) for k, n in SHAPES])
    environment = with_stand_in(dict(os.environ))
    environment |= {"TROIKA_HOME": tmp_path, "TROIKA_XDNA_MANIFEST": tmp_path / "manifest.json"}

    def score(*options):
        command = [TROIKA, "perplexity", model, "-f", text, "-c", 512, "--chunks", 4, "--json", *options]
        return json.loads(subprocess.check_output([str(word) for word in command], env=environment))

    npu = score("--quant", "q8_0", *DEVICES, "--npu-requantize", "--policy", "gate:32", "--against", "only:cpu")
    q8_0, q4_0 = (score("--quant", quant, "--devices", "cpu")["perplexity"] for quant in ("q8_0", "q4_0"))
    with capsys.disabled():
        print(f"\nKL {npu['kl']:.3f}; perplexity {npu['perplexity']:.2f}, Q8_0 {q8_0:.2f}, Q4_0 {q4_0:.2f}")
    assert 0.01 < npu["kl"] < 0.5
    assert npu["perplexity"] < 1.25 * q4_0
