"""Replays an agent's conversation of 20 turns, after a system prompt of 10,000 tokens, and counts what is computed."""

import json
from typing import NamedTuple

from agent_apis import Chat, Messages, Ollama, Responses
from harness import MODELS
from serving import tool

FIXTURES = [MODELS / "llama.gguf", MODELS / "qwen35.gguf"]  # the second has recurrent layers
CONTEXT = 20_000
ALLOWED_EXCESS = 32  # the opening of the assistant's turn, in a vocabulary of single bytes
TOOLS = [tool("read", path={"type": "string"}), tool("run", command={"type": "string"})]
QUESTIONS = [0, 7, 14]  # the turns that a user starts; a tool's result starts the others


class Turn(NamedTuple):
    prompt: int
    computed: int  # by the server's own count


def system_prompt(server):
    text = ""
    while len(server.json("/tokenize", {"content": text})["tokens"]) < 10_000:
        text += "".join(f"Rule {len(text) + number}: read a file before you change it.\n" for number in range(10))
    return text


def recorded_reply(api, number, thought, text, call):
    """As that API gives it. `call` is a name and arguments, or None."""
    ids = [f"call_{number}"] if call else []
    name, arguments = call or (None, None)
    if api is Messages:
        blocks = [{"type": "thinking", "thinking": thought, "signature": "s"}, {"type": "text", "text": text}]
        return {"content": blocks + [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id in ids]}
    if api is Responses:
        items = [
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": thought}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]},
        ]
        function = {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}
        return {"output": items + [function | {"call_id": id} for id in ids]}
    function = {"name": name, "arguments": json.dumps(arguments) if api is Chat else arguments}
    message = {"role": "assistant", "content": text, "tool_calls": [{"id": id, "function": function} for id in ids]}
    if api is Ollama:
        return {"message": message | {"thinking": thought}}
    return {"choices": [{"message": message | {"reasoning_content": thought}}]}


def take_turn(client, number, system):
    api, server = type(client), client.server
    if number in QUESTIONS:
        client.say(f"Mend fault {number}.")
    else:
        client.answer_call(f"call_{number - 1}", f"line {number} of the file")
    client.system = f"x-anthropic-billing-header: cc_version=2.1; cch={api.__name__}{number:05x};\n{system}"
    before = server.metric("prompt_tokens_total")
    client.ask(stream=number % 3 > 0, temperature=0, **client.limit(2))
    computed = int(server.metric("prompt_tokens_total") - before)
    assert computed == client.usage.prompt - client.usage.cached
    call = None if number + 1 in QUESTIONS else ("read", {"path": f"{number}.c"})
    client.last = recorded_reply(api, number, f"Step {number}.", "So.", call)
    client.remember()
    return Turn(client.usage.prompt, computed)


def replay(server, apis):
    """For each turn, what it cost through each API, in the order asked. The APIs take it in turns to ask first."""
    system = system_prompt(server)
    clients = [api(server, tools=TOOLS) for api in apis]
    return [
        [take_turn(clients[(number + place) % len(apis)], number, system) for place in range(len(apis))]
        for number in range(20)
    ]


def excess(turns, drops_reasoning):
    """For each turn after the first, the tokens that it computed beyond its new ones.

    A template that drops the reasoning before a new question rewrites all since the question before, so that is new."""
    since = {now: then for then, now in zip(QUESTIONS, QUESTIONS[1:], strict=False) if drops_reasoning}
    return [
        turn.computed - (turn.prompt - turns[since.get(number, number - 1)].prompt)
        for number, turn in enumerate(turns)
        if number > 0
    ]
