"""Runs tests/probes/turn_probe.c."""

import json
import os
import subprocess
from pathlib import Path

import pytest

PROBE = Path(os.environ.get("TROIKA_PROBES", "build/tests")) / "turn_probe"
TINY_MODEL = Path(__file__).parents[1] / "fixtures/models/llama.gguf"
PLAIN_TEMPLATE = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}assistant: "


def llama_cpp_file(name):
    if "LLAMA_CPP" not in os.environ:
        pytest.skip("LLAMA_CPP does not name a llama.cpp checkout")
    return Path(os.environ["LLAMA_CPP"]) / name


def run(requests, template=PLAIN_TEMPLATE, model=TINY_MODEL):
    lines = [{"messages": [{"role": "user", "content": "Hi"}], **request} for request in requests]
    lines[0]["template"] = template
    text = "".join(json.dumps(line) + "\n" for line in lines)
    output = subprocess.run([PROBE, model], input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
    results = [json.loads(line) for line in output.splitlines()]
    assert len(results) == len(requests)
    return results
