"""The real model through the RKNN path against the CPU. The stand-in's sums are exact, as the NPU's are."""

import json
import os
import subprocess
from pathlib import Path
from pydoc_data.topics import topics

from huggingface_hub import snapshot_download

TROIKA = Path(os.environ.get("TROIKA", Path(__file__).resolve().parents[2] / "build/troika")).resolve()
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_prefill_on_the_npu_stays_near_the_cpu(tmp_path, capsys):
    folder = snapshot_download(MODEL, allow_patterns=["*.json", "merges.txt", "model.safetensors"])
    text = tmp_path / "text.txt"
    text.write_text("\n".join(topics[name] for name in sorted(topics)), encoding="utf-8")
    environment = {
        "LD_LIBRARY_PATH": str(TROIKA.parent / "tests/stand_ins/rknn/2.3"),
        "TROIKA_HOME": str(tmp_path),
        "TROIKA_NPU_LOCK": str(tmp_path / "lock"),
        "TROIKA_RKNN_CACHE_MIB": "0",
    }

    def score(*options, **settings):
        command = [TROIKA, "perplexity", folder, "-f", text, "--json", "--quant", "q8_0", "--chunks", "8", *options]
        done = subprocess.run(command, env=os.environ | environment | settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    cpu = score("--devices", "cpu")["perplexity"]
    on_npu = ("--policy", "only:npu", "--against", "only:cpu")
    rotated, plain = (score(*on_npu, TROIKA_RKNN_ROTATE=setting) for setting in "10")
    with capsys.disabled():
        for name, result in ("rotated", rotated), ("not rotated", plain):
            ours = result["perplexity"]
            print(f"\n{name}: KL {result['kl']:.4f}, perplexity {ours:.3f} against {cpu:.3f} ({ours / cpu - 1:+.2%})")
    assert 0 < rotated["kl"] <= 0.01
    assert abs(rotated["perplexity"] / cpu - 1) <= 0.01
    assert plain["kl"] > rotated["kl"]
