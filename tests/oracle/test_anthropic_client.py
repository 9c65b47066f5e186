"""The official `anthropic` client against `troika serve`. The client validates every reply against its own types."""

import anthropic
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
from serving import HELLO, KEY, LONG_CONTEXT

GREEDY = {"temperature": 0}
THINKING = {"type": "enabled", "budget_tokens": 1024}


def connect(server, **key):
    direct = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(
        base_url=server.url,
        max_retries=0,
        http_client=direct,
        _strict_response_validation=True,
        **key or {"api_key": KEY},
    )


def as_tool(tool):
    return {"name": tool["function"]["name"], "input_schema": tool["function"]["parameters"]}


def create(client, stream, **fields):
    """The whole reply; of a stream, as the client's own accumulator builds it."""
    fields = {"model": "any", "max_tokens": 200, "extra_body": GREEDY} | fields
    if not stream:
        return client.messages.create(**fields)
    with client.messages.stream(**fields) as events:
        return events.get_final_message()


@pytest.fixture
def client(real_server):
    with connect(real_server) as client:
        yield client


def test_models_and_a_bearer_token(real_server):
    with connect(real_server, auth_token=KEY) as client:
        assert [(model.id, model.max_input_tokens) for model in client.models.list()] == [("smollm2", 1024)]


@both_ways
def test_a_message_its_count_and_a_cached_second_turn(client, stream):
    system = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    fields = {"system": system, "stop_sequences": ["."], "metadata": {"user_id": "u"}}
    first = create(client, stream, messages=FRANCE, **fields)
    assert (first.model, first.stop_reason, first.stop_sequence) == ("smollm2", "stop_sequence", ".")
    assert [block.text for block in first.content] == ["The capital of France is Paris"]
    count = client.messages.count_tokens(model="any", system=system, messages=FRANCE).input_tokens
    assert count == first.usage.input_tokens + first.usage.cache_read_input_tokens

    history = [*FRANCE, {"role": "assistant", "content": first.content}, {"role": "user", "content": "And of Italy?"}]
    second = create(client, stream, messages=history, **fields)
    assert "Rome" in second.content[0].text
    assert second.usage.cache_read_input_tokens > count


@both_ways
def test_prefill(client, stream):
    begun = [*FRANCE, {"role": "assistant", "content": "The capital of France is"}]
    reply = create(client, stream, messages=begun, max_tokens=1)
    assert (reply.content[0].text, reply.stop_reason) == (" Paris", "max_tokens")


def test_structured_output(client):
    reply = client.messages.parse(model="any", max_tokens=200, messages=FRANCE, output_format=Place, extra_body=GREEDY)
    assert isinstance(reply.parsed_output, Place)


@both_ways
def test_tool_round_trip(client, stream):
    tools, choice = [as_tool(WEATHER)], {"type": "any", "disable_parallel_tool_use": True}
    reply = create(client, stream, messages=PARIS, tools=tools, tool_choice=choice)
    (call,) = reply.content
    assert (reply.stop_reason, call.name, call.input) == ("tool_use", "weather", {"city": "Paris"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "It is snowing in Paris."}
    history = [*PARIS, {"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
    reply = create(client, stream, messages=history, tools=tools, tool_choice={"type": "none"}, stop_sequences=["."])
    assert "snow" in reply.content[0].text


@both_ways
@here_and_upstream
def test_thinking_and_parallel_calls(serve, tmp_path, stream, routed):
    server, script = scripted(serve, tmp_path, routed)
    fields = {"tools": [as_tool(WRITE), {"type": "web_search_20250305", "name": "web_search"}], "thinking": THINKING}
    with connect(server) as client:
        reply = create(client, stream, messages=HELLO, extra_body=script.saying(*TWO_CALLS), **fields)
        thought, text, *calls = reply.content
        assert (thought.thinking, text.text, [call.input for call in calls]) == ("Both.", "Writing.", CALLS)
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "OK"} for call in calls]
        history = [*HELLO, {"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
        last = create(client, stream, messages=history, extra_body=script.saying("</think>", "Done."), **fields)
        assert ([block.text for block in last.content], last.stop_reason) == (["Done."], "end_turn")


def test_a_cut_call_is_never_closed(serve, tmp_path):
    server, script = scripted(serve, tmp_path)
    fields = {"messages": HELLO, "tools": [as_tool(WRITE)], "max_tokens": 1, "extra_body": script.saying(*LONG_CALL)}
    with connect(server) as client, client.messages.stream(model="any", **fields) as events:
        kinds = {event.type for event in events}
        assert ("input_json" in kinds, "content_block_stop" in kinds) == (True, False)
        assert events.get_final_message().stop_reason == "max_tokens"


@both_ways
def test_errors_become_the_clients_exceptions(real_server, client, stream):
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long") as caught:
        create(client, stream, messages=TOO_LONG)
    assert anthropic.types.ErrorResponse.model_validate(caught.value.body).error.type == "invalid_request_error"
    with pytest.raises(anthropic.NotFoundError):
        client.messages.batches.list()
    with connect(real_server, api_key="wrong") as stranger, pytest.raises(anthropic.AuthenticationError):
        create(stranger, stream, messages=HELLO)


def test_a_stream_that_fails(serve):
    server = serve(LLAMA, "-c", LONG_CONTEXT, "--drain-timeout", 0)
    with connect(server) as client:
        fields = {"messages": HELLO, "max_tokens": LONG_CONTEXT, "extra_body": {"ignore_eos": True}}
        running = client.messages.create(model="any", stream=True, **fields)
        next(running)
        server.process.terminate()
        with pytest.raises(anthropic.APIStatusError, match="shut down.*overloaded_error"):
            list(running)
    assert server.process.wait() == 0
