"""What the suites of the official clients share."""

from typing import Literal

import pydantic
import pytest
from serving import XML_TEMPLATE, Script, tagged_call, tool

both_ways = pytest.mark.parametrize("stream", [False, True])
here_and_upstream = pytest.mark.parametrize("routed", [False, True])

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
PARIS = [{"role": "user", "content": "What is the weather in Paris?"}]
TOO_LONG = [{"role": "user", "content": "word " * 2000}]
WEATHER = tool("weather", city={"enum": ["Oslo", "Paris"]})

WRITE = tool("write", text={"type": "string"}, mode={"type": "integer"})
CALLS = [{"text": "644", "mode": 644}, {"mode": 1, "text": 'é "\\\n' * 90}]
_LONG = tagged_call("write", **CALLS[1])
LONG_CALL = [_LONG[:400], _LONG[400:]]
TWO_CALLS = ["Both.", "</think>", "Writing.", tagged_call("write", **CALLS[0]), *LONG_CALL]


class Place(pydantic.BaseModel):
    city: str
    continent: Literal["Europe", "Asia"]
    is_capital: bool


def scripted(serve, folder, routed=False):
    """A server whose model writes calls in tags, and its script."""
    script = Script(folder, [*TWO_CALLS, "Done."], XML_TEMPLATE)
    server = serve(script.model)
    return serve(script.model, "--upstream", f"board={server.url}", "--no-local") if routed else server, script
