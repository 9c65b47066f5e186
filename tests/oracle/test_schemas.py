"""Under a schema's mask only valid JSON can be written, and valid JSON can be: Python's jsonschema and re judge."""

import ipaddress
import itertools
import json
import random
import re
from datetime import datetime

import jsonschema
import pytest
from pydantic import HttpUrl, TypeAdapter
from serving import XML_TEMPLATE
from turn_probe import PLAIN_TEMPLATE, TINY_MODEL, llama_cpp_file, run

NAMES = ["a", "ab", "b", "é", 'q"', "c\n"]
PATTERNS = [
    "^a*b+$",
    "^(a|b1)?$",
    "ab",
    "^a|b$",
    "(^a|1)b",
    "^[^a]{2,3}$",
    r"^\d\W?$",
    r"^[\w-]{2}$",
    "^(a*)*1$",
    "^(?:a|)(?P<x>b){0}-{1,}?$",
    r"^[a-b\d]\S$",
    r'^["\\é]+$',
    r"^.\x61\u00e9?$",
    "^a{2$",
    r"^[^\s\d😀]$",
    "^((a|b){2}1?){1,2}$",
    "^(?!a)(?=.*1).+$",
    "^(?!^[-a]*$)-?[a1]*$",
    "^((?!ab)[ab1])*$",
    "a(?=b)|1(?!-)",
    "(?<=a)b|(?<![ab])1",
    "^(?=(?!a).b)(?!.*(?<=b)1).*$",
    "^(a(?=[ab])|b){1,3}$",
    "(?=$)^",
]
LETTERS = 'ab1- é😀"\\{2'


def request(schema, **fields):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}, **fields}


def spell(value, **options):
    return json.dumps(value, **{"ensure_ascii": False, **options})


def accepted(schema, texts, model=TINY_MODEL):
    (result,) = run([request(schema, texts=texts)], model=model)
    assert "error" not in result
    return [reply["end"] == "stop" for reply in result["replies"]]


def check_pattern(_validator, pattern, value, _schema):
    """JSON Schema's patterns are ECMAScript's, in which \\d and \\w are ASCII."""
    if isinstance(value, str) and not re.search(pattern, value, re.ASCII):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern}")


Validator = jsonschema.validators.extend(jsonschema.Draft202012Validator, {"pattern": check_pattern})


def validator(schema):
    return Validator(schema, format_checker=jsonschema.FormatChecker())


def some(rng, **keywords):
    return {name: value for name, value in keywords.items() if rng.random() < 0.45}


def random_scalar(rng):
    low = rng.choice([-1000, -2.5, -1, 0, 0.1, 7, 99, 2**53])
    high = low + rng.choice([0, 1, 3, 250, 10**6])
    bounds = some(rng, minimum=low, maximum=high) or some(rng, exclusiveMinimum=low, exclusiveMaximum=high + 1)
    lengths = some(rng, minLength=rng.randint(0, 3), maxLength=rng.randint(2, 8))
    values = [1, 2.5, "a", "ab", "é\n", None, True, 7.0]
    return rng.choice(
        [
            {"type": "integer", **bounds, **some(rng, multipleOf=rng.choice([1, 2, 7, 2.5, 1000, 1024]))},
            {"type": "number", **bounds, **some(rng, multipleOf=rng.choice([0.5, 0.25, 1.5, 750]))},
            {"type": "string", **lengths},
            {
                "type": "string",
                "pattern": rng.choice([p for p in PATTERNS if p.endswith("$") and p[0] == "^"]),
                **lengths,
            },
            {"type": rng.sample(["null", "boolean", "integer", "string"], 2), **bounds, **lengths},
            {"enum": rng.sample(values, 4), **some(rng, type=["string", "integer"]), **bounds, **lengths},
            {"const": rng.choice([*values, [1, {"a": 0.1}]])},
        ]
    )


def random_schema(rng, depth):
    if depth == 0:
        return random_scalar(rng)

    def inner():
        return random_schema(rng, rng.randrange(depth))

    def member():
        return rng.choice([False, True, {"$ref": "#"}, {"$ref": "#/$defs/a~1b"}]) if rng.random() < 0.2 else inner()

    def an_object():
        properties = {name: member() for name in rng.sample(NAMES, rng.randint(0, 3))}
        required = rng.sample([*properties, "b"], rng.randint(0, len(properties)))
        others = some(rng, additionalProperties=member())
        return {"type": "object", "properties": properties, "required": sorted(set(required)), **others}

    def an_array():
        counts = some(rng, minItems=rng.randint(0, 3), maxItems=rng.randint(0, 5))
        if counts.get("minItems", 0) < 2:  # or there may be too few values
            counts |= some(rng, uniqueItems=True)
        return {"type": "array", "items": member(), **some(rng, prefixItems=[member(), member()]), **counts}

    def combined():
        part = rng.choice([inner, an_object])
        return {rng.choice(["anyOf", "oneOf", "allOf"]): [part(), part()], **(part() if rng.random() < 0.2 else {})}

    return rng.choice([an_object, an_object, an_array, combined])()


@pytest.mark.parametrize("as_arguments", [None, "json", "tags"])
@pytest.mark.parametrize(("vocabulary", "count"), [(None, 1500), ("qwen2", 24), ("llama-spm", 30)])
def test_random_walks_are_valid(vocabulary, count, as_arguments):
    model = llama_cpp_file(f"models/ggml-vocab-{vocabulary}.gguf") if vocabulary else TINY_MODEL
    rng = random.Random(count)
    schemas = [{**random_schema(rng, 3), "$defs": {"a/b": random_schema(rng, 1)}} for _ in range(count)]

    def as_tool(schema):
        function = {"name": "f", "strict": True, "parameters": schema}
        return {"tools": [{"type": "function", "function": function}], "tool_choice": {"function": function}}

    template, length = (XML_TEMPLATE, 800) if as_arguments == "tags" else (PLAIN_TEMPLATE, 300)
    fields = {"walks": 3, "max_tokens": length, "budget": 0}
    requests = [(as_tool if as_arguments else request)(schema) | fields for schema in schemas]
    n_finished = 0
    for schema, result in zip(schemas, run(requests, template, model), strict=True):
        if "error" in result:
            assert re.search(
                'satisfies the schema|"oneOf" cannot|cannot be enforced (beside|on all)', result["error"]
            ), schema
            continue
        for reply in result["replies"]:
            if reply["end"] == "length":
                continue
            texts = [text for kind, text, *_ in reply["events"] if kind == ("call" if as_arguments else "content")]
            validator(schema).validate(json.loads("".join(texts)))
            n_finished += 1
    assert n_finished >= count / 2


def near_miss(rng, depth):
    """Made of the names and numbers that random schemas mention, which a walk seldom hits."""
    kind = rng.randrange(4) if depth else 0
    if kind == 0:
        return rng.choice([None, True, -1, 0, 0.1, 1, 2.5, 7, 99, "", "a", "ab", "b1", "é\n"])
    items = [near_miss(rng, rng.randrange(depth)) for _ in range(rng.randint(0, 3))]
    return items if kind == 1 else dict(zip(rng.sample(NAMES, 3), items, strict=False))


def test_invalid_instances_are_masked():
    rng = random.Random(3)
    requests = []
    for _ in range(500):
        schema = {**random_schema(rng, 2), "$defs": {"a/b": random_schema(rng, 1)}}
        judge = validator(schema)
        values = [near_miss(rng, 2) for _ in range(60)]
        requests.append(request(schema, texts=[spell(value) for value in values if not judge.is_valid(value)]))
    replies = [
        (sent, reply)
        for sent, result in zip(requests, run(requests), strict=True)
        for reply in result.get("replies", [])
    ]
    assert len(replies) > 10000
    for sent, reply in replies:
        assert reply["end"] == "masked", (reply["text"], sent["response_format"])


@pytest.mark.parametrize("pattern", PATTERNS)
def test_patterns_agree_with_re(pattern):
    strings = ["".join(letters) for size in range(4) for letters in itertools.product(LETTERS, repeat=size)]
    strings += ["aabb", "ab1ba", "ab1ba1", "aaaaa1"]
    for schema, fits in [({}, range(99)), ({"minLength": 2, "maxLength": 3}, (2, 3))]:
        expected = [len(text) in fits and bool(re.search(pattern, text, re.ASCII)) for text in strings]
        if any(expected):
            assert accepted({"type": "string", "pattern": pattern, **schema}, list(map(spell, strings))) == expected


def test_bounds_agree_with_jsonschema():
    rng = random.Random(1)
    edges = [-1e30, -(2**63), -1000, -19.99, -1, -0.001, 0, 1e-7, 0.1, 0.3, 1, 9, 10, 100.5, 2**53 + 1, 2**63 - 1, 1e30]
    texts = {str(int(edge) + step) for edge in edges for step in (-1, 0, 1) if abs(edge) < 1e19}
    fractions = {f"{edge + step:.9f}" for edge in edges for step in (-1e-9, 0, 1e-9) if abs(edge) < 1e6}
    n_schemas = 0
    for _ in range(200):
        low, high = sorted(rng.sample(edges, 2))
        kind = rng.choice(["integer", "number"])
        schema = {"type": kind, rng.choice(["minimum", "exclusiveMinimum"]): low}
        schema[rng.choice(["maximum", "exclusiveMaximum"])] = high
        tried = sorted(texts | fractions if kind == "number" else texts)
        expected = [validator(schema).is_valid(json.loads(text)) for text in tried]
        if any(expected):
            assert accepted(schema, tried) == expected, schema
            n_schemas += 1
    assert n_schemas > 150


@pytest.mark.parametrize(
    ("name", "good", "bad", "check"),
    [
        ("date", ["2024-02-29", "2000-02-29", "1999-12-31"], ["2023-02-29", "1900-02-29", "2024-04-31"], None),
        ("date-time", ["2024-01-31T23:59:59.25+01:00"], ["2024-01-31T24:00:00Z"], datetime.fromisoformat),
        ("time", ["08:30:00Z"], ["08:30"], lambda text: datetime.fromisoformat(f"2024-01-01T{text}")),
        ("duration", ["P1Y2M3DT4H5M", "PT30S", "P2W"], ["P", "PT", "P1H"], re.compile(r"P(T?\d+[YMWDHS])+").fullmatch),
        ("email", ["first.last+tag@mail.example.org"], ["a@b", "a..b@example.org"], None),
        ("hostname", ["a-1.example.org"], ["-a.org"], lambda text: text.encode("idna") and len(text) < 254),
        ("ipv4", ["192.0.2.255"], ["192.0.2.256", "01.2.3.4"], None),
        ("ipv6", ["::1", "2001:db8::8a2e:370:7334", "1:2:3:4:5:6:7:8"], ["1::2::3"], None),
        ("uuid", ["123e4567-e89b-12d3-a456-426614174000"], ["123e4567"], None),
        (
            "uri",
            ["https://example.org:8080/a%20b?c=d#e"],
            ["a b", "/path", "a:b"],
            TypeAdapter(HttpUrl).validate_python,
        ),
        ("ipv4network", ["192.168.4.0/22"], ["192.168.2.0/22"], ipaddress.IPv4Network),
        ("ipv6network", ["fc00::/7", "2001:db8:0:10::/60"], ["fd00::/7"], ipaddress.IPv6Network),
        ("ipvanynetwork", ["10.0.0.0/8", "::/0"], ["10.0.0.1/8"], ipaddress.ip_network),
        ("ipvanyinterface", ["10.0.0.1/8", "::1/64"], ["10.0.0.1/33"], ipaddress.ip_interface),
    ],
)
def test_formats(name, good, bad, check):
    schema = {"type": "string", "format": name}
    assert accepted(schema, list(map(spell, good + bad))) == [True] * len(good) + [False] * len(bad)
    (result,) = run([request(schema, walks=30 if "network" in name else 200, max_tokens=2000)])
    for reply in result["replies"]:
        value = json.loads(reply["text"])
        assert check(value) if check else validator(schema).is_valid(value), value


def random_value(rng, depth):
    scalars = [None, True, 0, -12, 1.5, -2.5e-07, 1e22, "", "中文 😀", 'a"\\/\b\x00\x7f', " <think> </tool_call> "]
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(scalars)
    items = [random_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return items if rng.random() < 0.5 else dict(zip(rng.sample(NAMES, 3), items, strict=False))


def schema_of(rng, value):
    """One of the many schemas that the value fits."""
    if isinstance(value, dict):
        properties = {name: schema_of(rng, item) for name, item in value.items()}
        return {"properties": {"unused": {}, **properties}, "required": rng.sample(list(value), len(value) // 2)}
    if isinstance(value, list):
        items = [schema_of(rng, item) for item in value]
        shape = rng.choice([{"prefixItems": items, "items": False}, {"items": {"anyOf": [*items, False]}}])
        return {"type": "array", **shape, **some(rng, minItems=len(value), maxItems=len(value))}
    if isinstance(value, str):
        return {"type": ["null", "string"], **some(rng, minLength=len(value), maxLength=len(value))}
    return rng.choice([True, {"anyOf": [{"type": "array"}, {"type": ["number", "boolean", "null"]}]}])


@pytest.mark.parametrize(("vocabulary", "count"), [(None, 400), ("qwen2", 15), ("llama-spm", 30)])
def test_valid_instances_are_accepted(vocabulary, count):
    model = llama_cpp_file(f"models/ggml-vocab-{vocabulary}.gguf") if vocabulary else TINY_MODEL
    rng = random.Random(2)
    requests = []
    for _ in range(count):
        value = random_value(rng, 3)
        schema = schema_of(rng, value)
        validator(schema).validate(value)
        spellings = [
            spell(value),
            spell(value, indent=4),
            spell(value, indent="\t"),
            spell(value, separators=(",", ":")),
        ]
        requests += [request(schema, texts=spellings), request({}, texts=[*spellings, spell(value, ensure_ascii=True)])]
    for sent, result in zip(requests, run(requests, model=model), strict=True):
        assert [reply["end"] for reply in result["replies"]] == ["stop"] * len(sent["texts"]), sent
