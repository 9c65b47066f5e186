"""The official `openai` client against `troika serve`. The client validates every reply against its own types."""

import json

import openai
import pytest
from client_cases import (
    CALLS,
    FRANCE,
    LONG_CALL,
    PARIS,
    TOO_LONG,
    TWO_CALLS,
    WEATHER,
    WRITE,
    Place,
    both_ways,
    here_and_upstream,
    scripted,
)
from harness import LLAMA
from serving import ENDLESS, HELLO, KEY, LONG_CONTEXT, TOOL_TEMPLATE, Script, call_text

TOOLS = [WEATHER | {"function": WEATHER["function"] | {"strict": True}}]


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


@pytest.fixture
def client(real_server):
    with connect(real_server) as client:
        yield client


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


def test_structured_output(client):
    fields = {"messages": FRANCE, "temperature": 0, "max_tokens": 200, "response_format": Place}
    parsed = client.chat.completions.parse(model="any", **fields).choices[0].message.parsed
    assert isinstance(parsed, Place)
    assert chat(client, True, **fields).choices[0].message.parsed == parsed


@both_ways
def test_tool_round_trip_on_a_template_without_tools(client, stream):
    messages = [*PARIS]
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
        chat(client, stream, messages=TOO_LONG)
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "messages")
    with pytest.raises(openai.BadRequestError, match="n is not supported"):
        chat(client, stream, messages=HELLO, n=2)
    with pytest.raises(openai.NotFoundError):
        client.moderations.create(input="A")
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


def test_a_long_call_streams_in_pieces_and_a_cut_one_is_an_error(serve, tmp_path):
    server, script = scripted(serve, tmp_path)
    strict = WRITE | {"function": WRITE["function"] | {"strict": True}}
    fields = {"model": "any", "messages": HELLO, "tools": [strict], "extra_body": script.saying("</think>", *LONG_CALL)}
    with connect(server) as client:
        with client.chat.completions.stream(**fields) as events:
            assert [event.type for event in events].count("tool_calls.function.arguments.delta") == 2
            (call,) = events.get_final_completion().choices[0].message.tool_calls
        assert call.function.parsed_arguments == CALLS[1]
        with (
            pytest.raises(openai.LengthFinishReasonError),
            client.chat.completions.stream(max_tokens=2, **fields) as events,
        ):
            events.until_done()


def respond(client, stream, **fields):
    fields = {"model": "any", "temperature": 0, "store": False} | fields
    if not stream:
        return client.responses.create(**fields)
    with client.responses.stream(**fields) as events:
        return events.get_final_response()


def flat(tool):
    return {"type": "function", **tool["function"]}


@both_ways
def test_responses_text_and_a_cached_second_turn(client, stream):
    fields = {"instructions": "Be brief.", "extra_body": {"stop": "."}, "user": "u", "metadata": {"a": "b"}}
    first = respond(client, stream, input=FRANCE[0]["content"], **fields)
    assert (first.status, first.output_text, first.metadata) == (
        "completed",
        "The capital of France is Paris",
        {"a": "b"},
    )
    count = client.responses.input_tokens.count(model="any", instructions="Be brief.", input=FRANCE).input_tokens
    assert count == first.usage.input_tokens
    second = respond(
        client, stream, input=[*FRANCE, *first.output, {"role": "user", "content": "And of Italy?"}], **fields
    )
    assert "Rome" in second.output_text
    assert second.usage.input_tokens_details.cached_tokens > count


def test_responses_structured_output_and_a_limit(client):
    fields = {"model": "any", "input": FRANCE, "temperature": 0}
    assert isinstance(client.responses.parse(text_format=Place, max_output_tokens=200, **fields).output_parsed, Place)
    *_, last = client.responses.create(stream=True, max_output_tokens=2, **fields)
    assert (last.type, last.response.incomplete_details.reason) == ("response.incomplete", "max_output_tokens")
    assert (last.response.output_text, last.response.output[0].status) == ("The capital", "incomplete")


@both_ways
def test_responses_tool_round_trip(client, stream):
    tools = [flat(WEATHER)]
    (call,) = respond(
        client, stream, input=PARIS, tools=tools, tool_choice={"type": "function", "name": "weather"}
    ).output
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Paris"})
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "It is snowing in Paris."}
    last = respond(
        client, stream, input=[*PARIS, call, result], tools=tools, tool_choice="none", extra_body={"stop": "."}
    )
    assert "snow" in last.output_text


@both_ways
@here_and_upstream
def test_responses_reasoning_and_parallel_calls(serve, tmp_path, stream, routed):
    server, script = scripted(serve, tmp_path, routed)
    fields = {"tools": [flat(WRITE), {"type": "web_search"}], "reasoning": {"effort": "high", "summary": "auto"}}
    with connect(server) as client:
        first = respond(client, stream, input=HELLO, extra_body=script.saying(*TWO_CALLS), **fields)
        thought, _, *calls = first.output
        assert (thought.content[0].text, first.output_text) == ("Both.", "Writing.")
        assert [json.loads(call.arguments) for call in calls] == CALLS
        results = [{"type": "function_call_output", "call_id": call.call_id, "output": "OK"} for call in calls]
        history = [*HELLO, *first.output, *results]
        assert (
            respond(client, stream, input=history, extra_body=script.saying("</think>", "Done."), **fields).output_text
            == "Done."
        )


@both_ways
def test_responses_errors(client, stream):
    with pytest.raises(openai.BadRequestError) as caught:
        respond(client, stream, input=TOO_LONG)
    assert caught.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError, match="stores nothing"):
        respond(client, stream, input="A", previous_response_id="resp_1")
