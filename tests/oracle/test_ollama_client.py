"""The official `ollama` client against `troika serve`."""

import ollama
import pytest
from client_cases import CALLS, FRANCE, TOO_LONG, TWO_CALLS, WRITE, Place, both_ways, here_and_upstream, scripted
from harness import LLAMA
from serving import HELLO, KEY, LONG_CONTEXT

ONE_SENTENCE = {"temperature": 0, "stop": ["."], "num_ctx": 8192}


def connect(server, key=KEY):
    return ollama.Client(server.url, headers={"Authorization": f"Bearer {key}"}, trust_env=False)


def chat(client, stream, **fields):
    """The whole reply; of a stream, its last line with the parts of all."""
    reply = client.chat("any", stream=stream, **fields)
    if not stream:
        return reply
    *lines, last = reply
    assert last.done and not any(line.done for line in lines)
    last.message.content = "".join(line.message.content for line in lines)
    last.message.thinking = "".join(line.message.thinking or "" for line in lines)
    last.message.tool_calls = [call for line in lines for call in line.message.tool_calls or []]
    return last


@pytest.fixture
def client(real_server):
    with connect(real_server) as client:
        yield client


def test_list_ps_and_show(client):
    (listed,), (running,) = client.list().models, client.ps().models
    assert (listed.model, listed.details.parameter_size, running.context_length) == ("smollm2:latest", "134.48M", 1024)
    shown = client.show(listed.model)
    assert (shown.capabilities, shown.modelinfo["llama.context_length"]) == (["completion", "tools"], 1024)
    assert client.generate(listed.model).done_reason == "load"


@both_ways
def test_chat_with_a_second_turn(client, stream):
    first = chat(client, stream, messages=FRANCE, options=ONE_SENTENCE, keep_alive="5m")
    assert (first.message.content, first.done_reason) == ("The capital of France is Paris", "stop")
    assert first.total_duration >= first.eval_duration > 0
    history = [*FRANCE, first.message, {"role": "user", "content": "And the capital of Italy?"}]
    assert "Rome" in chat(client, stream, messages=history, options=ONE_SENTENCE).message.content


@both_ways
def test_generate(client, stream):
    def generate(prompt, **fields):
        reply = client.generate("any", prompt, stream=stream, **fields)
        lines = list(reply) if stream else [reply]
        return "".join(line.response for line in lines), lines[-1].done_reason

    assert generate(FRANCE[0]["content"], options=ONE_SENTENCE) == ("The capital of France is Paris", "stop")
    assert generate("One, two, three,", raw=True, options={"temperature": 0, "num_predict": 3}) == (
        " four, five",
        "length",
    )


@both_ways
def test_generate_remembers_through_its_context(client, stream):
    def generate(prompt, context):
        reply = client.generate("any", prompt, context=context, stream=stream, options=ONE_SENTENCE)
        lines = list(reply) if stream else [reply]
        return "".join(line.response for line in lines), lines[-1].context

    _, context = generate(FRANCE[0]["content"], None)
    assert generate("And of Italy?", context)[0] == "The capital of Italy is Rome"


def test_a_chat_that_has_outgrown_the_context(client):
    history = [*TOO_LONG, {"role": "assistant", "content": "Yes."}, *FRANCE]
    assert chat(client, False, messages=history, options=ONE_SENTENCE).message.content.endswith("is Paris")


def test_structured_output_and_logprobs(client):
    fields = {"format": Place.model_json_schema(), "options": {"temperature": 0, "num_predict": 200}}
    reply = client.chat("any", FRANCE, logprobs=True, top_logprobs=2, **fields)
    Place.model_validate_json(reply.message.content)
    assert "".join(entry.token for entry in reply.logprobs) == reply.message.content
    assert {len(entry.top_logprobs) for entry in reply.logprobs} == {2}


@both_ways
@here_and_upstream
def test_thinking_and_a_tool_round_trip(serve, tmp_path, stream, routed):
    server, script = scripted(serve, tmp_path, routed)
    fields = {"tools": [WRITE], "think": True}
    with connect(server) as client:
        first = chat(client, stream, messages=HELLO, options=script.saying(*TWO_CALLS), **fields)
        message = first.message
        assert (message.thinking, message.content) == ("Both.", "Writing.")
        assert [call.function.arguments for call in message.tool_calls] == CALLS
        history = [*HELLO, message, *[{"role": "tool", "tool_name": "write", "content": "OK"}] * 2]
        last = chat(client, stream, messages=history, options=script.saying("</think>", "Done."), **fields)
        assert last.message.content == "Done."
        assert last.prompt_eval_count > first.prompt_eval_count + len(CALLS[1]["text"])


@both_ways
def test_errors_become_the_clients_exceptions(real_server, client, stream):
    with pytest.raises(ollama.ResponseError, match=r"^the prompt has \d+ tokens.*status code: 400"):
        chat(client, stream, messages=TOO_LONG)
    with pytest.raises(ollama.ResponseError, match="does not support embeddings.*status code: 400"):
        client.embed("any", "A")
    with connect(real_server, "wrong") as stranger, pytest.raises(ollama.ResponseError, match="status code: 401"):
        chat(stranger, stream, messages=HELLO)


def test_a_stream_that_fails(serve):
    server = serve(LLAMA, "-c", LONG_CONTEXT, "--drain-timeout", 0)
    with connect(server) as client:
        running = client.chat("any", HELLO, stream=True, options={"ignore_eos": True})
        next(running)
        server.process.terminate()
        with pytest.raises(ollama.ResponseError, match="shut down"):
            list(running)
    assert server.process.wait() == 0
