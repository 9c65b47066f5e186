"""Perplexity on quantised GGUFs of the real model, against llama-perplexity on the same file and text."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import pytest
from huggingface_hub import snapshot_download

TROIKA = os.environ.get("TROIKA", Path(__file__).resolve().parents[2] / "build/troika")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
METHOD = ["-c", "512", "--chunks", "8"]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def llama_cpp():
    if not os.environ.get("LLAMA_CPP"):
        pytest.skip("LLAMA_CPP does not name a built llama.cpp checkout")
    return Path(os.environ["LLAMA_CPP"])


@pytest.fixture(scope="module")
def unquantised(llama_cpp, tmp_path_factory):
    folder = snapshot_download(MODEL, allow_patterns=["*.json", "merges.txt", "model.safetensors"])
    path = tmp_path_factory.mktemp("perplexity") / "f16.gguf"
    run(sys.executable, llama_cpp / "convert_hf_to_gguf.py", folder, "--outtype", "f16", "--outfile", path)
    yield path
    path.unlink()


@pytest.mark.parametrize("quant", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_perplexity_is_within_half_a_percent_of_llama_cpp(quant, llama_cpp, unquantised, tmp_path, capsys):
    model, text = tmp_path / f"{quant}.gguf", tmp_path / "text.txt"
    text.write_text("\n".join(topics[name] for name in sorted(topics)), encoding="utf-8")
    run(llama_cpp / "build/bin/llama-quantize", unquantised, model, quant)

    threads = str(len(os.sched_getaffinity(0)))
    peer = run(llama_cpp / "build/bin/llama-perplexity", "-m", model, "-f", text, "-t", threads, *METHOD)
    theirs = float(re.search(r"Final estimate: PPL = ([\d.]+)", peer.stdout + peer.stderr)[1])
    result = json.loads(run(TROIKA, "perplexity", model, "-f", text, "--json", *METHOD).stdout)
    model.unlink()

    ours = result["perplexity"]
    with capsys.disabled():
        print(f"\n{quant}: troika {ours:.4f}, llama.cpp {theirs:.4f} ({ours / theirs - 1:+.3%})")
    assert result["tokens"] == 8 * 255
    assert ours == pytest.approx(theirs, rel=0.005)
