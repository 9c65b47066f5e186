"""What the VNNI tables' lower precision costs on a real model, deep in a context."""

import json
import os
import subprocess
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
from harness import TROIKA

PROBES = Path(os.environ.get("TROIKA_PROBES", Path(TROIKA).parent / "tests"))
DEPTH, SCORED = 4096, 256


def log_probabilities(model, tokens, kernels):
    command = [PROBES / "logits", model, str(len(tokens)), *map(str, tokens)]
    environment = os.environ | {"TROIKA_KERNELS": kernels}
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment).stdout
    logits = np.frombuffer(output, np.float32).reshape(len(tokens), -1)[DEPTH:].astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def divergence(true, found):
    return (np.exp(true) * (true - found)).sum(-1).mean()


def read_tokens(model):
    text = "\n".join(topics[name] for name in sorted(topics))[:30000]
    done = subprocess.run([TROIKA, "tokenize", model, text, "--json"], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)[: DEPTH + SCORED]


@pytest.mark.parametrize(
    ("flag", "kernels"), [("avx_vnni", "avx-vnni"), ("avx512_vnni", "avx512-vnni"), ("avx512_vnni", "avx512-zen")]
)
def test_16_bit_products_add_little_divergence(real_model, flag, kernels):
    if flag not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this CPU has no {flag}")
    tokens = read_tokens(real_model)
    added = divergence(log_probabilities(real_model, tokens, "avx2"), log_probabilities(real_model, tokens, kernels))
    print(f"mean KL divergence from float products {added:.1e}")
    assert 0 < added < 1e-4
