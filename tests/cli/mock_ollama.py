"""Ollama 0.12.6 and later, as a router sees it. Its OpenAI-style API always cuts a long chat."""

import json

from mock_upstream import MockUpstream

TOO_LONG = "the prompt is longer than the context length currently available to the model"


def lines(reply, *values):
    reply.stream(*(json.dumps(value) + "\n" for value in values))


class MockOllama(MockUpstream):
    """Counts a byte of content as a token. `seen` has the messages that each request left its model to read."""

    def __init__(self, context=2048):
        super().__init__(self.answer)
        self.facts = {"version": "0.12.6"}
        self.context, self.seen = context, []
        self.message, self.ending = {"content": "from ollama"}, {"done_reason": "stop"}

    def answer(self, reply):
        body, is_native = reply.body, reply.path.startswith("/api/")
        messages = list(body.get("messages") or [{"content": body["prompt"]}])
        if is_native and not all(isinstance(message["content"], str) for message in messages):
            return reply.whole(400, {"error": "cannot unmarshal array into Go struct field"})
        while sum(len(message["content"]) for message in messages) > self.context:
            if is_native and body.get("truncate") is False:
                return reply.whole(400, {"error": TOO_LONG})
            del messages[0]
        self.seen.append(messages)
        if not is_native:
            return reply.answer()

        def part(message):
            return {"message": message} if reply.path == "/api/chat" else {"response": message["content"]}

        end = {"done": True, "prompt_eval_count": 7, "eval_count": 3} | self.ending
        if body.get("stream", True):
            return lines(reply, part(self.message) | {"done": False}, part({"content": ""}) | end)
        return reply.whole(200, part(self.message) | end)
