"""Servers for the suites of the official clients."""

import pytest
from huggingface_hub import snapshot_download
from serving import KEY, Server


@pytest.fixture(scope="session")
def real_model():
    patterns = ["*.json", "*.txt", "model.safetensors"]
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns)


@pytest.fixture(scope="session")
def real_server(tmp_path_factory, real_model):
    options = ["--quant", "q8_0", "-c", 1024, "--alias", "smollm2", "--api-key", KEY]
    server = Server(tmp_path_factory.mktemp("real"), real_model, *options)
    yield server
    server.stop()


@pytest.fixture
def serve(tmp_path):
    servers = []

    def start(model, *options):
        servers.append(Server(tmp_path, model, *options, environment={"HOME": tmp_path}))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
