"""The replayed agent conversation with Qwen's own templates, through each API alone, on a server of its own."""

import pytest
from agent_apis import APIS
from agent_replay import ALLOWED_EXCESS, CONTEXT, FIXTURES, excess, replay
from turn_probe import llama_cpp_file


@pytest.mark.parametrize("model", FIXTURES, ids=lambda path: path.stem)
@pytest.mark.parametrize("name", ["Qwen3-Coder", "Qwen3.5-4B"])
@pytest.mark.parametrize("api", APIS)
def test_each_turn_computes_little_more_than_its_new_tokens(serve, model, name, api):
    template = llama_cpp_file(f"models/templates/{name}.jinja")
    server = serve(model, "-c", CONTEXT, "--chat-template-file", template, "--no-disk-cache")
    turns = [only for (only,) in replay(server, [api])]
    assert turns[0].computed > 10_000
    assert max(excess(turns, drops_reasoning=name != "Qwen3-Coder")) <= ALLOWED_EXCESS, turns
