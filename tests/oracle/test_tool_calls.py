"""Real chat templates: the prompt is what transformers renders, and the calls that a template writes are read back."""

import json
import re

import jsonschema
import pytest
from transformers.utils.chat_template_utils import render_jinja_template
from turn_probe import llama_cpp_file, run

# A template, its format, and the pattern of the assistant's calls in what it renders.
NATIVE = [
    ("Qwen-Qwen2.5-7B-Instruct", "hermes", r"assistant\n(<tool_call>.*</tool_call>)"),
    ("Qwen-Qwen3-0.6B", "hermes", r"assistant\n(<tool_call>.*</tool_call>)"),
    ("Qwen-QwQ-32B", "hermes", r"assistant\n(<tool_call>.*</tool_call>)"),
    ("NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "hermes", r"assistant\n(<tool_call>.*</tool_call>)"),
    ("Qwen3-Coder", "xml", r"(<tool_call>\n<function=weather.*</tool_call>)"),
    ("Qwen3.5-4B", "xml", r"(<tool_call>\n<function=weather.*</tool_call>)"),
    ("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "xml", r"(<tool_call>\n<function=weather.*</tool_call>)"),
    ("meta-llama-Llama-3.1-8B-Instruct", "llama3", r'\n\n(\{"name": "weather".*?)<\|eot_id'),
    ("meta-llama-Llama-3.3-70B-Instruct", "llama3", r'\n\n(\{"name": "weather".*?)<\|eot_id'),
    ("mistralai-Mistral-Nemo-Instruct-2407", "mistral", r"(\[TOOL_CALLS\].*?)<\|im_end"),
    ("Mistral-Small-3.2-24B-Instruct-2506", "mistral-args", r"(\[TOOL_CALLS\].*?)<\|im_end"),
    ("mistralai-Ministral-3-14B-Reasoning-2512", "mistral-args", r"(\[TOOL_CALLS\].*?)<\|im_end"),
    ("ibm-granite-granite-4.0", "hermes", r"assistant<\|end_of_role\|>(<tool_call>.*</tool_call>)"),
    ("google-gemma-4-31B-it", "gemma4", r"(<\|tool_call>.*<tool_call\|>)"),
    ("openai-gpt-oss-120b", "harmony", r"assistant( to=functions.*?)<\|call\|>"),
    ("LFM2.5-8B-A1B", "lfm", r"(<\|tool_call_start\|>.*<\|tool_call_end\|>)"),
]
# These list the tools and leave calls out, so we write them.
WRITTEN_FOR = [
    ("LFM2-8B-A1B", "lfm", '<|tool_call_start|>[weather(city="東京")]<|tool_call_end|>'),
    ("LFM2.5-Instruct", "lfm", '<|tool_call_start|>[weather(city="東京")]<|tool_call_end|>'),
    (
        "ibm-granite-granite-3.3-2B-Instruct",
        "granite",
        '<|tool_call|>[{"name": "weather", "arguments": {"city": "東京"}}]',
    ),
]
DESCRIBED = [
    "google-gemma-2-2b-it",
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "microsoft-Phi-3.5-mini-instruct",
    "HuggingFaceTB-SmolLM3-3B",  # this copy of it has no tools
]
PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 9, "description": "Where."},
        "days": {"type": "integer", "minimum": 1, "maximum": 14, "description": "How long."},
    },
    "required": ["city"],
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "The forecast.", "parameters": PARAMETERS}}
]
ARGUMENTS = [{"days": 3, "city": 'Zürich}"'}, {"city": "東京"}]
START = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Will it rain?"}]


def template_named(name):
    return llama_cpp_file(f"models/templates/{name}.jinja").read_text()


def calls_of(reply):
    return [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}
        for kind, text, name, call_id in reply["events"]
        if kind == "call"
    ]


def history(calls, content=None):
    results = [{"role": "tool", "tool_call_id": call["id"], "content": f"result {call['id']}"} for call in calls]
    return [*START, {"role": "assistant", "content": content, "tool_calls": calls}, *results]


@pytest.mark.parametrize(("name", "call_format", "pattern"), NATIVE)
def test_native_formats(name, call_format, pattern):
    template = template_named(name)
    arguments = ARGUMENTS[:1] if call_format in ("llama3", "harmony") else ARGUMENTS

    def calls(convert):
        return [
            {"id": f"abcDEF00{index}", "type": "function", "function": {"name": "weather", "arguments": convert(value)}}
            for index, value in enumerate(arguments)
        ]

    variables = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>", "enable_thinking": True}
    ((expected,), _) = render_jinja_template(
        [history(calls(dict), "")], tools=TOOLS, chat_template=template, add_generation_prompt=True, **variables
    )
    if "Be brief." not in expected:  # Mistral Nemo's loses it, unless the user has the last word
        expected = expected.replace("[INST]", "[INST]Be brief.\n\n")
    written = re.search(pattern, expected, re.DOTALL)[1]
    if expected.endswith("<think>\n"):
        written = "Let me look.\n</think>\n\n" + written
    requests = [
        {"messages": history(calls(json.dumps)), "tools": TOOLS, "tool_choice": choice, "texts": [written]}
        for choice in ("auto", "required")
    ]
    for result in run(requests, template):
        assert (result["format"], result["prompt"]) == (call_format, expected)
        (reply,) = result["replies"]
        assert reply["end"] == "stop"
        assert [json.loads(call["function"]["arguments"]) for call in calls_of(reply)] == arguments
        assert "content" not in [kind for kind, *_ in reply["events"]]


@pytest.mark.parametrize(("name", "call_format", "written"), WRITTEN_FOR)
def test_a_call_comes_back_as_the_model_wrote_it(name, call_format, written):
    (first,) = run([{"messages": START, "tools": TOOLS, "texts": [written]}], template_named(name))
    calls = calls_of(first["replies"][0])
    assert first["format"] == call_format
    assert [json.loads(call["function"]["arguments"]) for call in calls] == ARGUMENTS[1:]
    (second,) = run([{"messages": history(calls), "tools": TOOLS}], template_named(name))
    assert second["prompt"].startswith(first["prompt"] + written)


GEMMA_4_THOUGHT = "<|channel>thought\nHm, so.\n<channel|>"
HARMONY_THOUGHT = "<|channel|>analysis<|message|>Hm, so.<|end|><|start|>assistant"


@pytest.mark.parametrize(
    ("name", "thought", "header"),
    [
        ("google-gemma-4-31B-it", GEMMA_4_THOUGHT, ""),
        ("openai-gpt-oss-120b", HARMONY_THOUGHT, "<|channel|>final<|message|>"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "[THINK]Hm, so.[/THINK]", ""),
        ("HuggingFaceTB-SmolLM3-3B", "<think>\nHm, so.\n</think>\n", ""),
        ("LFM2.5-8B-A1B", "<think>Hm, so.</think>", ""),
    ],
)
def test_reasoning_comes_before_a_schema_and_a_forced_call(name, thought, header):
    model = llama_cpp_file(f"models/ggml-vocab-{'gemma-4' if 'gemma' in name else 'qwen2'}.gguf")
    schema = {"type": "json_schema", "json_schema": {"schema": PARAMETERS}}
    texts = [thought + header + text for text in ('{"city": "Rome"}', '{"town": "Rome"}')]
    made = [{"id": "abcDEF000", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Rome"}'}}]
    earlier = history(made, "One moment.")
    earlier[2]["reasoning_content"] = "Hm, so."
    requests = [
        {"response_format": schema, "texts": texts},
        {"response_format": schema, "budget": 1, "texts": texts[:1]},
        {"tools": TOOLS, "tool_choice": "required", "texts": [thought + header + "No."]},
        {"tools": TOOLS, "messages": earlier},
    ]
    free, limited, forced, again = run(requests, template_named(name), model)
    events = free["replies"][0]["events"]
    assert "".join(text for kind, text, *_ in events if kind == "reasoning") == "Hm, so."
    assert "".join(text for kind, text, *_ in events if kind == "content") == '{"city": "Rome"}'
    assert [reply["end"] for result in (free, limited, forced) for reply in result["replies"]] == [
        "stop",
        *["masked"] * 3,
    ]
    assert again["prompt"].count("One moment.") == 1
    assert ("Hm, so." in again["prompt"]) == ("SmolLM3" not in name)  # whose template keeps no reasoning
    assert not again["prompt"].endswith("<turn|>\n")


@pytest.mark.parametrize("name", [row[0] for row in NATIVE + WRITTEN_FOR] + DESCRIBED)
def test_whatever_we_emit_is_valid_history(name):
    template = template_named(name)
    forced = {"tools": TOOLS, "tool_choice": "required", "budget": 4, "walks": 20, "max_tokens": 2000}
    (result,) = run([{"messages": START, **forced}], template)
    assert (result["format"] == "described") == (name in DESCRIBED)
    assert "The forecast." in result["prompt"]
    assert "Be brief." in result["prompt"]
    replies = [calls_of(reply) for reply in result["replies"]]
    replies.append([{**replies[0][0], "id": f"call_from_elsewhere_{index}"} for index in range(2)])
    again = run([{"messages": history(calls), "tools": TOOLS} for calls in replies], template)
    for calls, second in zip(replies, again, strict=True):
        assert calls
        for call in calls:
            jsonschema.validate(json.loads(call["function"]["arguments"]), PARAMETERS)
            assert f"result {call['id']}" in second["prompt"]


@pytest.mark.parametrize("name", [row[0] for row in NATIVE + WRITTEN_FOR] + DESCRIBED)
def test_every_instruction_reaches_the_prompt(name):
    roles = ["system", "developer", "user", "assistant", "developer", "user"]
    messages = [{"role": role, "content": f"Message {index}."} for index, role in enumerate(roles)]
    (result,) = run([{"messages": messages, "tools": TOOLS}], template_named(name))
    assert [result["prompt"].count(message["content"]) for message in messages] == [1] * len(roles)


@pytest.mark.parametrize("name", ["Qwen-Qwen3-0.6B", "Qwen-QwQ-32B", *DESCRIBED[1:3]])
def test_reasoning_on_a_real_vocabulary(name):
    model = llama_cpp_file("models/ggml-vocab-qwen2.gguf")
    opening = "<think>\n" if name == "Qwen-Qwen3-0.6B" else ""
    as_json = {"response_format": {"type": "json_object"}}
    requests = [
        {**as_json, "texts": [opening + 'Not JSON yet.\n</think>\n\n{"a": 1}']},
        {**as_json, "budget": 2, "texts": [opening + "One two three four\n</think>\n\n{}"]},
        {**as_json, "budget": 0, "texts": ["{}"]},
    ]
    free, limited, off = run(requests, template_named(name), model)
    events = free["replies"][0]["events"]
    assert "".join(text for kind, text, *_ in events if kind == "reasoning") == "Not JSON yet."
    assert "".join(text for kind, text, *_ in events if kind == "content") == '{"a": 1}'
    assert limited["replies"][0]["end"] == "masked"
    assert off["prompt"].rstrip().endswith("</think>")
    assert off["replies"][0]["end"] == "stop"


@pytest.mark.parametrize("name", ["Qwen3-Coder", "Qwen3.5-4B", "Qwen-Qwen3-0.6B", "Qwen-Qwen2.5-7B-Instruct"])
@pytest.mark.parametrize("reasoning", [{}, {"reasoning_content": "Hm."}])
def test_a_continued_message_is_rendered_as_transformers_does(name, reasoning):
    template, messages = template_named(name), [*START, {"role": "assistant", "content": "It will", **reasoning}]
    ((expected,), _) = render_jinja_template([messages], chat_template=template, continue_final_message=True)
    (result,) = run([{"messages": messages, "continue_final_message": True}], template)
    assert result["prompt"] == expected
