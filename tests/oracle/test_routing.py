"""route fit against NumPy, and routing to a real llama-server."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import LLAMA, TROIKA
from mock_upstream import reserve_port
from serving import CHAT, HELLO, Server, wait_for
from test_route_fit import PAPER, as_text, terms


def route(*arguments):
    done = subprocess.run([TROIKA, "route", *arguments, "--json"], capture_output=True, text=True, check=True)
    assert "warning" not in done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("seed", range(5))
def test_pcar_agrees_with_numpy_on_noisy_data(tmp_path, seed):
    rng = np.random.default_rng(seed)
    prompts = rng.choice(np.arange(500, 100_000), 200, replace=False)
    shapes = [(int(p), int(rng.integers(1, 4000)), int(p * rng.random()) * (i % 2)) for i, p in enumerate(prompts)]
    matrix = np.array([terms(*shape) for shape in shapes], dtype=float)
    times = {name: matrix @ beta * rng.lognormal(0, 0.1, len(shapes)) for name, beta in PAPER.items()}
    rows = [[name, *shape, float(time)] for name in PAPER for shape, time in zip(shapes, times[name], strict=True)]
    (tmp_path / "obs.csv").write_text(as_text(rows))
    found = route("fit", tmp_path / "obs.csv")
    scales = np.linalg.norm(matrix, axis=0)
    for name, observed in times.items():
        beta = np.linalg.lstsq(matrix / scales, observed, rcond=None)[0] / scales
        np.testing.assert_allclose(found["pcar"][name], beta, rtol=1e-9)
        np.testing.assert_allclose(found["pcar_fit"][name]["rmse_ms"], np.std(observed - matrix @ beta), rtol=1e-9)


def test_llama_server_is_calibrated_relayed_and_replaced(tmp_path):
    program = Path(os.environ.get("LLAMA_CPP", "")) / "build/bin/llama-server"
    if "LLAMA_CPP" not in os.environ or not program.exists():
        pytest.skip("LLAMA_CPP does not name a llama.cpp checkout with build/bin/llama-server")
    reserved, port = reserve_port()
    upstream = f"--upstream=llama=http://127.0.0.1:{port}"
    server = Server(tmp_path, LLAMA, upstream, "--route=only:llama", "--health-interval=0.05")
    wait_for(lambda: "llama is down" in server.log(), "the first health check")
    reserved.close()
    peer = subprocess.Popen([program, "-m", LLAMA, "--host", "127.0.0.1", "--port", str(port), "-t", "1", "-np", "2"])
    try:
        wait_for(lambda: server.json("/route")["backends"][0]["slots"] == 2, "llama-server")
        letters = {str(token): 100 for token in range(32, 58)}  # so that the reply is plain text
        body = {"messages": HELLO, "max_tokens": 8, "temperature": 0, "logit_bias": letters}
        whole = server.json(CHAT, body)["choices"][0]["message"]["content"]
        deltas = [choice["delta"] for chunk in server.stream(CHAT, body) for choice in chunk["choices"]]
        assert "".join(delta.get("content") or "" for delta in deltas) == whole
        assert server.stream("/completion", {"prompt": "A", "n_predict": 3, "logit_bias": letters})[-1]["stop"]
        state = server.json("/route")["backends"][0]
        assert (state["served"], state["failed"]) == (3, 0)
        penalised = server.request(CHAT, body | {"repeat_penalty": 1.1, "repeat_last_n": -1})
        assert (penalised.status, penalised.headers["X-Troika-Backend"]) == (200, "llama")

        assert route("calibrate", LLAMA, "-c", "512", upstream, "-o", tmp_path / "obs.csv")["requests"]["llama"] == 12
        peer.kill()
        reply = server.request(CHAT, body)
        assert (reply.headers["X-Troika-Backend"], reply.json()["choices"][0]["message"]["content"]) == ("auto", whole)
    finally:
        peer.kill()
        peer.wait()
        server.stop()
