"""troika renders chat templates as transformers does, fails where it fails, and keeps the user's text quoted."""

import bisect
import itertools
import json
import os
import random
import re
import struct
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from transformers import PreTrainedTokenizerFast

PROBES = Path(os.environ.get("TROIKA_PROBES", "build/tests"))
MODEL = Path(__file__).parents[1] / "fixtures/models/llama"
LLAMA_CPP = os.environ.get("LLAMA_CPP")
TEMPLATES = sorted(Path(LLAMA_CPP, "models/templates").glob("*.jinja")) if LLAMA_CPP else []
each_template = pytest.mark.parametrize(
    "path",
    TEMPLATES if LLAMA_CPP else [pytest.param(None, marks=pytest.mark.skip(reason="LLAMA_CPP is not set"))],
    ids=lambda path: path and path.stem,
)

FORGED = "<|forged|>"  # a control token in the user's text
UNICODE = f"\u3000 Straße İstanbul ΟΔΟΣ 日本語 🙂 e\u0301 \"q\" 'a' \\ <b>&\t\r\n\x7f\u2028 {{{{ x }}}} {FORGED}\xa0\n"


def tool(name, properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": f"Runs {FORGED}.", "parameters": parameters}}


PLAIN_TOOLS = [
    tool("weather", {"city": {"type": "string", "description": "Where, as in 'Zürich'"}}),
    tool("add", {"b": {"type": "number", "description": FORGED}, "a": {"type": "integer", "description": "First"}}),
]
NESTED_TOOLS = [
    tool(
        "search",
        {
            "unit": {"type": "string", "description": UNICODE, "enum": ["c", FORGED], "default": "c"},
            "tags": {"type": "array", "description": "Tags", "items": {"type": "string"}, "minItems": 1},
            "limit": {"anyOf": [{"type": "number", "maximum": 1e21}, {"const": None}], "description": "Most"},
            "near": {"type": "object", "description": "Place", "properties": {FORGED: {"type": "boolean"}}},
            "kind": {"type": ["string", "null"], "description": "Kind", "nullable": True, "default": 0.5},
        },
    )
]


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def call(number, name, arguments):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def result(number, name, content):
    return say("tool", content, tool_call_id=f"call0000{number}", name=name)


SYSTEM, USER, REPLY = say("system", f"Be brief. {FORGED}"), say("user", f"Hi {FORGED}"), say("assistant", " Hello!\n")
ARGUMENTS = {"city": UNICODE, "b": 2.0, "a": -3, FORGED: [True, None, 1e-7, {"k": "it's"}]}
ONE_CALL, ONE_RESULT = [call(1, "weather", {"city": "Paris"})], result(1, "weather", f'{{"sky": "{FORGED}"}}')
CONVERSATIONS = {
    "one message": [USER],
    "system": [SYSTEM, USER],
    "turns": [SYSTEM, USER, REPLY, say("user", ""), REPLY, USER],
    "ends with a reply": [USER, REPLY],
    "bad order": [REPLY, USER, USER, SYSTEM],
    "unicode": [say("system", UNICODE), say("user", UNICODE), say("assistant", UNICODE), say("user", UNICODE)],
    "reasoning field": [USER, say("assistant", "One.", reasoning_content=f"\nHm {FORGED}\n")] * 2,
    "thinking field": [USER, say("assistant", "One.", thinking="Hm"), USER],
    "reasoning inline": [USER, say("assistant", f"<think>\nHm {FORGED}\n</think>\n\nOne. {FORGED}")] * 2,
    "parts": [say("system", parts("Be brief.")), say("user", parts("A", FORGED)), say("assistant", parts("B")), USER],
    "image": [say("user", [{"type": "image"}, *parts("What is it?")])],
    "call": [SYSTEM, USER, say("assistant", "", tool_calls=ONE_CALL), ONE_RESULT, REPLY, USER],
    "call with null content": [USER, say("assistant", None, tool_calls=ONE_CALL), ONE_RESULT],
    "call with text arguments": [USER, say("assistant", "", tool_calls=[call(1, "add", '{"a": 1}')]), ONE_RESULT],
    "two calls": [
        USER,
        say("assistant", "Wait.", reasoning_content="Hm", tool_calls=[*ONE_CALL, call(2, "add", ARGUMENTS)]),
        ONE_RESULT,
        result(2, "add", UNICODE),
    ],
    "song": [say("user", "[Tags]\nfolk\n[Lyrics]\nLa la")],
    "translation": [say("user", [{**parts(FORGED)[0], "source_lang_code": "en", "target_lang_code": "de_DE"}])],
}
VARIABLES = [
    {"enable_thinking": True, "thinking": True, "reasoning_effort": "high", "builtin_tools": ["code_interpreter"]},
    {"enable_thinking": False, "documents": [{"doc_id": 1, "title": "Title", "text": FORGED}]},
    # What the templates of speech models, and one for functions, read instead of the usual variables.
    {"language": "ko", "voice": "zf_one", "functions": "[]", "datetime": "today"},
]

# These speech templates call functions of llama.cpp's own on every path, so jinja2 cannot render them as they are.
NEED_STAND_INS = {"MiniMaxAI-MiniMax-Music3-tts", "hexgrad-Kokoro-82M-tts", "n4ze3m-tiny-voca-tts"}
STAND_INS = """{% macro tts_norm_sub(text, pattern, replacement) %}{{ text }}{% endmacro -%}
{% macro tts_norm_scan(text, patterns) %}{% endmacro -%}
{% macro tts_dict(name, key) %}{% endmacro -%}
"""


@pytest.fixture(scope="module")
def tokenizer():
    return PreTrainedTokenizerFast.from_pretrained(MODEL)


def ours(chats):
    lines = "".join(json.dumps(chat, ensure_ascii=False) + "\n" for chat in chats)
    output = subprocess.run([PROBES / "chat_probe", MODEL], input=lines.encode(), stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in output.stdout.splitlines()]


def theirs(tokenizer, chat):
    """The text, or None if transformers raises."""
    try:
        return tokenizer.apply_chat_template(
            chat["messages"],
            tools=chat.get("tools"),
            chat_template=chat["template"],
            add_generation_prompt=chat.get("add_generation_prompt", False),
            tokenize=False,
            **chat.get("variables", {}),
        )
    except Exception:
        return None


def check_quoting(reply):
    """A forged token lies inside a quoted range, and no other control token touches one."""
    ends = [end for _, end in reply["quoted"]]
    for token in re.finditer(r"<(\||｜)[^<>\s]+?(\||｜)>".encode(), reply["text"].encode()):
        index = bisect.bisect_right(ends, token.start())
        begin, end = reply["quoted"][index] if index < len(ends) else (sys.maxsize, sys.maxsize)
        if token[0].lower() == FORGED.encode():
            assert begin <= token.start() and token.end() <= end, f"{token} is not quoted"
        else:
            assert token.end() <= begin, f"{token} is quoted"


def chats_for(template):
    settings = [(tools, prompt, {}) for tools in (None, PLAIN_TOOLS, NESTED_TOOLS) for prompt in (False, True)]
    settings += [(tools, True, variables) for tools in (None, PLAIN_TOOLS) for variables in VARIABLES]
    for (name, messages), (tools, prompt, variables) in itertools.product(CONVERSATIONS.items(), settings):
        chat = {"template": template, "messages": messages, "add_generation_prompt": prompt, "variables": variables}
        yield {**chat, "name": name, **({"tools": tools} if tools else {})}


def count_renders(tokenizer, template):
    """Checks every chat, and counts those that jinja2 accepts."""
    chats = list(chats_for(template))
    rendered = 0
    for chat, reply in zip(chats, ours(chats), strict=True):
        assert reply.get("text") == theirs(tokenizer, chat), (chat["name"], chat["variables"], reply.get("error"))
        if "text" in reply:
            check_quoting(reply)
            rendered += 1
    return rendered


@each_template
def test_template(tokenizer, path):
    template = path.read_text(encoding="utf-8")
    rendered = count_renders(tokenizer, template)
    if path.stem in NEED_STAND_INS:
        assert rendered == 0
        rendered = count_renders(tokenizer, STAND_INS + template)
    assert rendered > 0


@each_template
def test_long_conversation(path):
    """2,000 messages and 4 MB stay within the limits."""
    text = "Größe, 日本語 and plain words. " * 60
    turn = [say("user", text), say("assistant", text, tool_calls=ONE_CALL), result(1, "weather", text)]
    turn += [say("assistant", text)]
    chat = {"template": path.read_text(encoding="utf-8"), "tools": PLAIN_TOOLS, "add_generation_prompt": True}
    (reply,) = ours([{**chat, "messages": turn * 500}])
    if "error" in reply and not reply["limit"]:  # the template takes no tool calls
        (reply,) = ours([{**chat, "messages": [turn[0], turn[3]] * 1000}])
    assert not reply.get("limit"), reply["error"]


def check_snippets(tokenizer, sources, **variables):
    chats = [{"template": source, "messages": [USER], "variables": variables} for source in sources]
    pairs = [(chat["template"], theirs(tokenizer, chat), reply) for chat, reply in zip(chats, ours(chats), strict=True)]
    assert [(source, text, reply) for source, text, reply in pairs if reply.get("text") != text] == []


VALUES = (
    "missing none true 0 3 (-2) 2.5 '' 'b' '12' 'É,b'|safe [] [3,1,2] ['b','A','a'] (1,2) {} {'b':1,'A':[2]}".split()
)
VALUES = [f"({value})" for value in [*VALUES, "' a b\\n c '"]]


@pytest.mark.parametrize("operator", "+ - * / // % ** ~ == != < <= > >= in and or".split())
def test_operator_on_every_pair(tokenizer, operator):
    expressions = [f"{a} {operator} {b}" for a in VALUES for b in VALUES]
    complex_number = "((-2)) ** (2.5)"
    check_snippets(tokenizer, [f"{{{{ [{text}] }}}}" for text in expressions if text != complex_number])


def test_filters_and_tests_on_every_value(tokenizer):
    filters = """abs capitalize center(8) count default(1) default(1,true) dictsort dictsort(true,reverse=true) escape
        first float format(1) indent(2,true) int join('-') last length list lower max min replace('b',1) round
        round(0,'ceil') safe sort sort(true,true) string sum title tojson tojson(true,2,sort_keys=true) trim upper
        wordcount batch(2,0)|list items|list map('string')|list map(attribute='0',default=9)|list reject|list
        reverse|list select('odd')|list selectattr('b')|list unique|list""".split()
    tests = """boolean callable defined escaped even false float integer iterable lower mapping none number odd sequence
        string true undefined upper""".split()
    endings = [f"|{name}" for name in filters] + [f" is {name}" for name in tests] + [".b", "[0]", "[-1]", "['b']"]
    check_snippets(
        tokenizer, [f"{{% set v = {value} %}}{{{{ [v{ending}] }}}}" for value in VALUES for ending in endings]
    )


def test_string_methods_on_random_text(tokenizer):
    rng = random.Random(1)

    def text(longest):
        return repr("".join(rng.choices("aaé日🙂  \n\r\u3000Σ'", k=rng.randint(0, longest))))

    def number():
        return rng.randint(-9, 9)

    sources = []
    for _ in range(80):
        endings = [f"[{number()}:{number()}:{rng.choice([1, -1, 2, -3])}]", f"[{number()}:]", f"[{number()}]"]
        endings += [f".replace({text(2)}, {text(2)}, {number()})", ".splitlines()", ".title()", "|title", ".lower()"]
        endings += [f".{name}({text(2)}, {number()}, {number()})" for name in ("find", "rfind", "count", "endswith")]
        endings += [f".{name}({text(2)})" for name in ("strip", "rstrip", "partition", "rpartition", "removesuffix")]
        endings += [f".{name}({by}, {number()})" for name in ("split", "rsplit") for by in (text(2), "none")]
        sources += [f"{{{{ [{text(10)}{ending}] }}}}" for ending in endings]
    check_snippets(tokenizer, sources)


def test_floats_print_as_in_python(tokenizer):
    rng = random.Random(2)
    floats = [struct.unpack("d", struct.pack("Q", rng.randrange(0x7FF << 52)))[0] for _ in range(2000)]
    floats += [round(rng.uniform(-1, 1), rng.randint(1, 17)) * 10.0 ** rng.randint(-6, 18) for _ in range(2000)]
    floats += [2.0**exponent for exponent in range(-1074, 1024)]
    chat = {"template": "{{ floats|join(' ') }}", "messages": [USER], "variables": {"floats": floats}}
    assert ours([chat])[0]["text"].split() == theirs(tokenizer, chat).split()


def test_every_character(tokenizer):
    """Case, classes and repr, for the characters whose category has not changed since Unicode 3.2."""
    stable = [c for c in map(chr, range(0x10000)) if unicodedata.ucd_3_2_0.category(c) == unicodedata.category(c)]
    text = "".join(c for c in stable if unicodedata.category(c) not in ("Cs", "Cn"))
    template = """{% for c in text %}
        {{- c, c.upper(), c.lower(), c.title(), c.isspace(), c.isalpha(), c.isalnum(), c.isdecimal(), c.splitlines() }}
        {% endfor %}"""
    chat = {"template": template, "messages": [USER], "variables": {"text": text}}
    lines = zip(ours([chat])[0]["text"].split("\n"), theirs(tokenizer, chat).split("\n"), strict=True)
    assert [pair for pair in lines if pair[0] != pair[1]] == []
