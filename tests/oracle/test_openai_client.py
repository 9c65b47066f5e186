"""The official `openai` client against `troika serve`. The client validates every reply against its own types."""

import json
from typing import Literal

import openai
import pydantic
import pytest
from harness import LLAMA
from huggingface_hub import snapshot_download
from serving import ENDLESS, HELLO, LONG_CONTEXT, TOOL_TEMPLATE, Script, Server, call_text, tool

KEY = "a-key"
TOOLS = [tool("weather", city={"enum": ["Oslo", "Paris"]})]
TOOLS[0]["function"]["strict"] = True
FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
both_ways = pytest.mark.parametrize("stream", [False, True])


def connect(server, key=KEY):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=server.url + "/v1", api_key=key, max_retries=0, http_client=direct, _strict_response_validation=True
    )


def chat(client, stream, **fields):
    """The whole reply; of a stream, as the client's own accumulator builds it."""
    if not stream:
        return client.chat.completions.create(model="any", **fields)
    with client.chat.completions.stream(model="any", stream_options={"include_usage": True}, **fields) as events:
        return events.get_final_completion()


@pytest.fixture(scope="module")
def real_server(tmp_path_factory):
    patterns = ["*.json", "*.txt", "model.safetensors"]
    model = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns)
    options = ["--quant", "q8_0", "-c", 1024, "--alias", "smollm2", "--api-key", KEY]
    server = Server(tmp_path_factory.mktemp("real"), model, *options)
    yield server
    server.stop()


@pytest.fixture
def client(real_server):
    with connect(real_server) as client:
        yield client


@pytest.fixture
def serve(tmp_path):
    servers = []

    def start(model, *options):
        servers.append(Server(tmp_path, model, *options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


def test_models(client):
    assert [model.id for model in client.models.list()] == ["smollm2"]
    assert client.models.retrieve("smollm2").owned_by == "troika"


@both_ways
def test_chat_with_logprobs_and_a_cached_second_turn(client, stream):
    first = chat(client, stream, messages=FRANCE, temperature=0, stop=".", logprobs=True, top_logprobs=3)
    (choice,) = first.choices
    assert (first.model, choice.finish_reason) == ("smollm2", "stop")
    assert choice.message.content == "The capital of France is Paris"
    assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content
    assert all(entry.logprob == entry.top_logprobs[0].logprob for entry in choice.logprobs.content)

    history = [*FRANCE, choice.message, {"role": "user", "content": "And the capital of Italy?"}]
    second = chat(client, stream, messages=history, temperature=0, stop=".")
    assert "Rome" in second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.total_tokens - 1


def test_completions(client):
    fields = {"model": "any", "prompt": "One, two, three,", "max_tokens": 3, "temperature": 0, "logprobs": 2}
    (choice,) = client.completions.create(**fields).choices
    assert (choice.text, choice.finish_reason) == (" four, five", "length")
    assert choice.logprobs.text_offset == [0, 5, 6]
    # The client's type wants a finish reason on every chunk, which OpenAI's own streams lack too.
    client._strict_response_validation = False
    *chunks, last = client.completions.create(stream=True, stream_options={"include_usage": True}, **fields)
    assert "".join(chunk.choices[0].text for chunk in chunks) == choice.text
    assert (last.choices, last.usage.completion_tokens) == ([], 3)


class Place(pydantic.BaseModel):
    city: str
    continent: Literal["Europe", "Asia"]
    is_capital: bool


def test_structured_output(client):
    fields = {"messages": FRANCE, "temperature": 0, "max_tokens": 200, "response_format": Place}
    parsed = client.chat.completions.parse(model="any", **fields).choices[0].message.parsed
    assert isinstance(parsed, Place)
    assert chat(client, True, **fields).choices[0].message.parsed == parsed


@both_ways
def test_tool_round_trip_on_a_template_without_tools(client, stream):
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    fields = {"tools": TOOLS, "temperature": 0}
    (choice,) = chat(
        client, stream, messages=messages, tool_choice="required", parallel_tool_calls=False, **fields
    ).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    assert json.loads(call.function.arguments) == {"city": "Paris"}
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "It is snowing in Paris."}]
    (choice,) = chat(client, stream, messages=messages, tool_choice="none", stop=".", **fields).choices
    assert "snow" in choice.message.content


@both_ways
def test_reasoning_and_parallel_calls(serve, tmp_path, stream):
    pieces = ["<think>", "Both.", "</think>", call_text("weather", city="Oslo"), call_text("weather", city="Paris")]
    script = Script(tmp_path, [*pieces, "Rain."], TOOL_TEMPLATE)
    with connect(serve(script.model)) as client:
        message = (
            chat(client, stream, messages=HELLO, tools=TOOLS, extra_body=script.saying(*pieces)).choices[0].message
        )
        assert message.reasoning_content == "Both."
        assert [json.loads(call.function.arguments)["city"] for call in message.tool_calls] == ["Oslo", "Paris"]
        results = [{"role": "tool", "tool_call_id": call.id, "content": "rain"} for call in message.tool_calls]
        last = chat(
            client, stream, messages=[*HELLO, message, *results], tools=TOOLS, extra_body=script.saying("Rain.")
        )
        assert (last.choices[0].message.content, last.choices[0].finish_reason) == ("Rain.", "stop")


@both_ways
def test_errors_become_the_clients_exceptions(real_server, client, stream):
    with pytest.raises(openai.BadRequestError) as caught:
        chat(client, stream, messages=[{"role": "user", "content": "word " * 2000}])
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "messages")
    with pytest.raises(openai.BadRequestError, match="n is not supported"):
        chat(client, stream, messages=HELLO, n=2)
    with pytest.raises(openai.NotFoundError):
        client.embeddings.create(model="any", input="A")
    with connect(real_server, "wrong") as stranger, pytest.raises(openai.AuthenticationError):
        chat(stranger, stream, messages=HELLO)


def test_a_full_queue_and_a_stream_that_fails(serve):
    server = serve(LLAMA, "-c", LONG_CONTEXT, "-np", 1, "--max-queue", 1, "--drain-timeout", 0)
    with connect(server) as client:
        fields = {"model": "any", "messages": HELLO, "stream": True, "extra_body": ENDLESS}
        running = client.chat.completions.create(**fields)
        next(running)
        with client.chat.completions.create(**fields), pytest.raises(openai.RateLimitError):
            client.chat.completions.create(**fields)
        server.process.terminate()
        with pytest.raises(openai.APIError, match="shut down"):
            list(running)
    assert server.process.wait() == 0
