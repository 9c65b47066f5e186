"""troika's own templates, for files that have none, give the prompts that the models' published ones do."""

from pathlib import Path

import pytest
from test_every_template import CHATS, SPARSE_TOOLS, SYSTEM, TOOLS, USER, calls
from turn_probe import llama_cpp_file, run

FORMATS = Path(__file__).parents[2] / "src/chat/formats"
PUBLISHED = {
    "gemma4": "google-gemma-4-31B-it",
    "harmony": "openai-gpt-oss-120b",
    "lfm": "LFM2.5-Instruct",
    "ministral": "mistralai-Ministral-3-14B-Reasoning-2512",
    "qwen35": "Qwen3.5-4B",
}
PROPERTIES = {
    "unit": {"type": "string", "enum": ["c", "f"], "description": "Which.", "default": "c"},
    "days": {"type": "integer", "description": "How many.", "default": 3},
    "tags": {"type": "array", "description": "Some.", "items": {"type": "string"}},
    "exact": {"type": "boolean", "description": "Whether."},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["tags"]}
MORE_TOOLS = [*TOOLS, {"type": "function", "function": {"name": "plan", "description": "P.", "parameters": PARAMETERS}}]
CALL, RESULT = calls("rome")
# Where a published template refuses or loses a part of a chat, the two are reshaped differently.
USUAL = [CHATS[name] for name in ("one question", "two questions", "a result")]
USUAL.append([SYSTEM, USER, CALL | {"reasoning_content": "Hm."}, RESULT])


def own(name):
    return "{% set is_large = true %}" + (FORMATS / f"{name}.jinja").read_text()


@pytest.mark.parametrize("name", PUBLISHED)
def test_usual_chats_give_the_same_prompt(name):
    published = llama_cpp_file(f"models/templates/{PUBLISHED[name]}.jinja").read_text()
    requests = [{"messages": chat, "tools": tools} for chat in USUAL for tools in (TOOLS, MORE_TOOLS)]
    requests += [{"messages": CHATS["two questions"]} | effort for effort in ({}, {"reasoning_effort": "high"})]
    requests += [{"messages": [SYSTEM, USER], "reasoning_effort": "none", "budget": 0}]
    for ours, theirs in zip(run(requests, own(name)), run(requests, published), strict=True):
        assert ours["prompt"] == theirs["prompt"]
        assert ours["format"] == theirs["format"]


@pytest.mark.parametrize("name", PUBLISHED)
def test_no_text_is_lost(name):
    requests = [{"messages": chat, "tools": TOOLS + SPARSE_TOOLS} for chat in CHATS.values()]
    for request, result in zip(requests, run(requests, own(name)), strict=True):
        texts = [message["content"] for message in request["messages"] if message["content"]]
        assert [result["prompt"].count(text) for text in texts] == [1] * len(texts), result["prompt"]
