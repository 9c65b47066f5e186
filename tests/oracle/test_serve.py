"""The server's long soak, and its metrics and llama-server shapes against those who define them."""

import http.client
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
from harness import LLAMA
from prometheus_client.parser import text_string_to_metric_families
from serving import HELLO, Server, wait_for
from soak import soak
from soak_models import soak_models


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path, LLAMA)
    yield server
    server.stop()


@pytest.fixture
def ask_peer():
    program = Path(os.environ.get("LLAMA_CPP", "")) / "build/bin/llama-server"
    if "LLAMA_CPP" not in os.environ or not program.exists():
        pytest.skip("LLAMA_CPP does not name a llama.cpp checkout with build/bin/llama-server")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def ask(path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        try:
            connection.request("POST" if body else "GET", path, body and json.dumps(body))
            return json.load(connection.getresponse())
        except ConnectionError:
            assert peer.poll() is None, "llama-server ended"
        finally:
            connection.close()

    with subprocess.Popen([program, "-m", LLAMA, "--host", "127.0.0.1", "--port", str(port), "-t", "1"]) as peer:
        try:
            wait_for(lambda: ask("/health") == {"status": "ok"}, "llama-server")
            yield ask
        finally:
            peer.kill()


def test_ten_thousand_mixed_requests(tmp_path):
    print("resident KiB after each round:", soak(tmp_path, {}, 10_000))


def test_ten_thousand_mixed_requests_over_three_models(tmp_path):
    print("resident KiB after each round, and evictions:", soak_models(tmp_path, {}, 10_000))


def test_prometheus_reads_the_metrics(server):
    server.json("/completion", {"prompt": "AB", "n_predict": 3, "ignore_eos": True})
    families = text_string_to_metric_families(server.request("/metrics").text)
    samples = {sample.name: (family.type, sample.value) for family in families for sample in family.samples}
    assert samples["llamacpp:tokens_predicted_total"] == ("counter", 3)
    assert samples["llamacpp:requests_deferred"] == ("gauge", 0)


def test_replies_equal_llama_servers(server, ask_peer):
    for path, body in [
        ("/tokenize", {"content": "the é<|im_end|>", "with_pieces": True}),
        ("/tokenize", {"content": ["A<|im_end|>", 5], "parse_special": False}),
        ("/detokenize", {"tokens": [32, 258, 274]}),
        ("/apply-template", {"messages": HELLO}),
    ]:
        assert server.json(path, body) == ask_peer(path, body)

    fields = {"temperature": 0, "n_predict": 4, "logit_bias": [["Q", 100]], "return_tokens": True}
    keys = ["content", "tokens", "stop", "stop_type", "stopping_word", "tokens_evaluated", "tokens_predicted"]
    for body in [{"prompt": "ABCD"}, {"prompt": "ABCDEF", "stop": ["QQ"]}, {"prompt": "ABCD", "cache_prompt": False}]:
        ours, theirs = server.json("/completion", body | fields), ask_peer("/completion", body | fields)
        assert [ours[key] for key in keys] == [theirs[key] for key in keys]
        assert ours["timings"].keys() >= theirs["timings"].keys()
        for count in ["cache_n", "prompt_n", "predicted_n"]:
            assert ours["timings"][count] == theirs["timings"][count]
