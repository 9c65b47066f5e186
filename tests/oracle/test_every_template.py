"""Every general chat model's template in llama.cpp's collection serves the chats that clients send."""

import json
import os
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import render_jinja_template
from turn_probe import run

# These take speech or a text to translate, not a chat.
SPECIAL = ("-tts", "Qwen3-ASR", "translategemma")
TEMPLATES = [
    path
    for path in sorted(Path(os.environ.get("LLAMA_CPP", "/none"), "models/templates").glob("*.jinja"))
    if not any(word in path.name for word in SPECIAL)
] or [pytest.param(None, marks=pytest.mark.skip(reason="LLAMA_CPP does not name a llama.cpp checkout"))]
each_template = pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: getattr(path, "stem", ""))

CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Text_tool.", "parameters": CITY}}]
SPARSE = {
    "properties": {
        "any": {},
        "level": {"enum": [1, 2], "default": 1},
        "tags": {"type": "array", "items": {"type": "object", "properties": {"key": {"type": ["string", "null"]}}}},
        "extra": {"type": "object"},
    }
}
SPARSE_TOOLS = [{"function": {"name": "text_now"}}, {"function": {"name": "text_sparse", "parameters": SPARSE}}]
VARIABLES = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>", "enable_thinking": True}


def says(role, word):
    return {"role": role, "content": f"Text_{word}."}


def calls(*words, content=None, convert=json.dumps):
    made = [
        {
            "id": f"abcDEF00{index}",
            "type": "function",
            "function": {"name": "weather", "arguments": convert({"city": f"Text_{word}."})},
        }
        for index, word in enumerate(words)
    ]
    results = [{**says("tool", f"result_{word}"), "tool_call_id": made[i]["id"]} for i, word in enumerate(words)]
    return [{"role": "assistant", "content": content, "tool_calls": made}, *results]


SYSTEM, USER = says("system", "rules"), says("user", "ask")
ANSWER, AGAIN = says("assistant", "say"), says("user", "more")
CHATS = {
    "one question": [SYSTEM, USER],
    "two questions": [SYSTEM, USER, ANSWER, AGAIN],
    "two user messages in a row": [SYSTEM, USER, AGAIN],
    "a greeting first": [SYSTEM, ANSWER, USER],
    "a later system message": [SYSTEM, USER, ANSWER, says("system", "late"), AGAIN],
    "a result": [SYSTEM, USER, *calls("rome")],
    "two results": [SYSTEM, USER, *calls("rome", "oslo")],
    "a result and a question": [SYSTEM, USER, *calls("rome"), AGAIN],
    "an earlier result": [SYSTEM, USER, *calls("rome"), ANSWER, AGAIN],
}


def words_of(*values):
    return {word.split(".")[0] for word in json.dumps(values).split("Text_")[1:]}


@each_template
def test_each_text_reaches_the_prompt_once(path):
    cases = [(name, tools) for name in CHATS for tools in (None, TOOLS)]
    results = run([{"messages": CHATS[name], "tools": tools} for name, tools in cases], path.read_text())
    faults = []
    for (name, tools), result in zip(cases, results, strict=True):
        counts = {word: result.get("prompt", "").count(f"Text_{word}.") for word in words_of(CHATS[name], tools)}
        if wrong := {word: count for word, count in counts.items() if count != 1}:
            faults.append((name, bool(tools), result.get("error", wrong)))
    assert not faults


@each_template
def test_tools_that_leave_out_optional_fields_are_listed(path):
    repeated = [USER, ANSWER, USER]
    sparse, twice = run([{"tools": SPARSE_TOOLS}, {"messages": repeated, "tools": TOOLS}], path.read_text())
    assert "error" not in sparse
    assert "text_now" in sparse["prompt"]
    assert "text_sparse" in sparse["prompt"]
    assert twice["prompt"].count("Text_tool.") == 1


@each_template
def test_every_reasoning_effort_is_served(path):
    efforts = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]
    requests = [{"reasoning_effort": word, "budget": 0 if word == "none" else -1} for word in efforts]
    assert [result.get("error") for result in run(requests, path.read_text())] == [None] * len(efforts)


@each_template
def test_a_chat_that_needs_no_change_is_rendered_as_jinja2_does(path):
    template = path.read_text()
    chats = [
        ([USER], None),
        (CHATS["two questions"], None),
        (CHATS["two questions"], TOOLS),
        ([USER, *calls("rome", content="", convert=dict)], TOOLS),
    ]
    results = run([{"messages": messages, "tools": tools} for messages, tools in chats], template)
    for (messages, tools), result in zip(chats, results, strict=True):
        if tools and result["format"] == "described":
            continue
        try:
            ((expected,), _) = render_jinja_template(
                [messages], tools=tools, chat_template=template, add_generation_prompt=True, **VARIABLES
            )
        except Exception:  # the first test covers what jinja2 refuses
            continue
        if all(f"Text_{word}." in expected for word in words_of(messages, tools)):
            assert result["prompt"] == expected
