"""The whole API of the official `ollama` client, against a `troika serve` that stands in for Ollama: a real model and a
tiny one from a mock registry, in a server that keeps one loaded."""

import asyncio
import hashlib
from datetime import datetime, timedelta, timezone

import ollama
import pytest
from client_cases import FRANCE
from harness import LLAMA
from mock_registry import Registry
from prometheus_client.parser import text_string_to_metric_families
from serving import HELLO, Server

ONE_SENTENCE = {"temperature": 0, "stop": ["."]}
PARIS = "The capital of France is Paris"


@pytest.fixture
def server(tmp_path, real_model):
    registry = Registry()
    registry.publish("library/tiny/1m", LLAMA.read_bytes(), system="Be brief.", params={"num_predict": 3})
    (tmp_path / "models").mkdir()
    (tmp_path / "models/smollm2").symlink_to(real_model)
    environment = {"HOME": tmp_path, "OLLAMA_MODELS": tmp_path / "none"}
    environment |= {"TROIKA_OLLAMA_REGISTRY": registry.url, "HF_ENDPOINT": registry.url}
    options = ["--models-max", 1, "--quant", "q8_0", "-c", 1024]
    server = Server(tmp_path, f"--models-dir={tmp_path / 'models'}", *options, environment=environment)
    yield server
    server.stop()
    registry.stop()


@pytest.fixture
def client(server):
    with ollama.Client(server.url, trust_env=False) as client:
        yield client


def names(reply):
    return sorted(model.model for model in reply.models)


def test_a_model_from_pull_to_delete(client):
    progress = list(client.pull("tiny:1m", stream=True))
    assert (progress[0].status, progress[-1].status) == ("pulling manifest", "success")
    weights = [line for line in progress if line.digest == f"sha256:{hashlib.sha256(LLAMA.read_bytes()).hexdigest()}"]
    assert (weights[0].completed, weights[-1].completed) == (0, weights[0].total) == (0, LLAMA.stat().st_size)
    assert client.pull("tiny:1m").status == "success"
    assert client.copy("tiny:1m", "twin").status == "success"
    assert names(client.list()) == ["smollm2:latest", "tiny:1m", "twin:latest"]
    assert client.delete("tiny:1m").status == "success"
    assert "num_predict 3" in client.show("twin").parameters
    assert client.chat("twin", HELLO, options={"ignore_eos": True}).eval_count == 3
    assert (names(client.list()), names(client.ps())) == (["smollm2:latest", "twin:latest"], ["twin:latest"])


def test_models_take_turns(server, client):
    client.pull("tiny:1m")
    (listed,) = [model for model in client.list().models if model.model == "smollm2:latest"]
    assert (listed.details.family, listed.details.parameter_size) == ("llama", "134.48M")
    story = [{"role": "system", "content": "You answer questions about geography. " * 30}, *FRANCE]
    first = client.chat("smollm2", story, options=ONE_SENTENCE, keep_alive="1h")
    assert (first.message.content, first.total_duration > first.load_duration > 0) == (PARIS, True)
    (running,) = client.ps().models
    assert running.expires_at - datetime.now(timezone.utc) > timedelta(minutes=30) and running.size > 100e6
    client.generate("tiny:1m", "Hello")
    assert names(client.ps()) == ["tiny:1m"]

    lines = client.chat("smollm2", story, options=ONE_SENTENCE, stream=True)
    assert "".join(line.message.content for line in lines) == PARIS
    families = text_string_to_metric_families(server.request("/metrics").text)
    (cached,) = [sample for family in families for sample in family.samples if "cached_tokens" in sample.name]
    assert cached.labels == {"model": "smollm2"} and cached.value > 0
    assert (client.generate("smollm2", keep_alive=0).done_reason, client.ps().models) == ("unload", [])


def test_create(client):
    history = [*FRANCE, {"role": "assistant", "content": f"{PARIS}."}]
    fields = {"from_": "smollm2", "system": "You are an atlas.", "parameters": ONE_SENTENCE, "messages": history}
    assert [line.status for line in client.create("atlas", license="Free.", stream=True, **fields)] == ["success"]
    assert client.show("atlas").license == "Free."
    assert client.generate("atlas", "And of Italy?").response == "The capital of Italy is Rome"


def test_the_asynchronous_client(server):
    async def converse():
        async with ollama.AsyncClient(server.url, trust_env=False) as client:
            await client.pull("tiny:1m")
            calls = [client.chat(name, FRANCE, options=ONE_SENTENCE) for name in ["smollm2", "tiny:1m"] * 2]
            return await asyncio.gather(*calls)

    replies = asyncio.run(converse())
    assert [(reply.model, reply.message.content == PARIS) for reply in replies] == [
        ("smollm2", True),
        ("tiny:1m", False),
    ] * 2


def test_errors(client, tmp_path):
    (tmp_path / "blob").write_bytes(b"GGUF")
    for status, call in [
        (404, lambda: client.chat("absent", HELLO)),
        (404, lambda: client.show("absent")),
        (404, lambda: client.pull("absent")),
        (404, lambda: client.copy("absent", "twin")),
        (404, lambda: client.delete("absent")),
        (403, lambda: client.delete("smollm2")),
        (501, lambda: client.push("smollm2")),
        (501, lambda: client.create_blob(tmp_path / "blob")),
    ]:
        with pytest.raises(ollama.ResponseError) as caught:
            call()
        assert caught.value.status_code == status, caught.value
    with pytest.raises(ollama.ResponseError, match="not found"):
        list(client.pull("absent", stream=True))
