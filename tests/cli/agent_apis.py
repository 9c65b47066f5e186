"""One small client for each chat API, behind one interface. Each keeps a history as an agent would, by sending back
what it was given, and checks the order of a stream's events while it adds them up."""

import json
from typing import NamedTuple

from serving import CHAT, merge_chunks


class Answer(NamedTuple):
    reasoning: str
    text: str
    calls: list  # of (name, arguments)
    finish: str  # "stop" or "length"


class Usage(NamedTuple):
    prompt: int
    cached: int
    output: int


def typed_events(reply):
    assert reply.headers["Content-Type"] == "text/event-stream", reply.text
    events = []
    for block in reply.text.removesuffix("\n\n").split("\n\n"):
        name, data = block.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == "event: " + events[-1]["type"]
    return events


def json_lines(reply):
    assert (reply.headers["Content-Type"], reply.text[-1]) == ("application/x-ndjson", "\n"), reply.text
    return [json.loads(line) for line in reply.text[:-1].split("\n")]


class Client:
    """Subclasses give `path`, `limit`, `request`, `merge`, `read`, `remember` and `answer_call`."""

    def __init__(self, server, system="", tools=()):
        self.server, self.system, self.tools = server, system, list(tools)
        self.history, self.call_ids = [], []

    def say(self, text, role="user"):
        self.history.append({"role": role, "content": text})
        return self

    def send(self, stream=False, headers=None, **fields):
        return self.server.request(self.path, self.request() | {"model": "any", "stream": stream} | fields, headers)

    def ask(self, stream=False, **fields):
        """Sets `raw`, `last` (the reply as a whole one), `usage` and `call_ids`."""
        self.raw = self.send(stream, **fields)
        assert self.raw.status == 200, self.raw.text
        self.last = self.merge(self.raw) if stream else self.raw.json()
        answer, self.usage, self.call_ids = self.read(self.last)
        return answer


class Chat(Client):
    path = CHAT

    def limit(self, count):
        return {"max_tokens": count}

    def request(self):
        system = [{"role": "system", "content": self.system}] if self.system else []
        return {"messages": system + self.history, "tools": self.tools, "stream_options": {"include_usage": True}}

    def merge(self, reply):
        *chunks, done = reply.events()
        assert done == "[DONE]"
        message, finish = merge_chunks(chunks)
        calls = {}
        for piece in message.pop("tool_calls", []):
            if calls.setdefault(piece["index"], piece) is not piece:
                assert (set(piece), set(piece["function"])) == ({"index", "function"}, {"arguments"})
                calls[piece["index"]]["function"]["arguments"] += piece["function"]["arguments"]
        if finish == "length" and calls:
            self.cut = calls.popitem()[1]["function"]["arguments"]
        message["tool_calls"] = list(calls.values())
        return {"choices": [{"message": message, "finish_reason": finish}], "usage": chunks[-1]["usage"]}

    def read(self, reply):
        (choice,), usage = reply["choices"], reply["usage"]
        message, calls = choice["message"], choice["message"].get("tool_calls", [])
        parsed = [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls]
        finish = {"tool_calls" if calls else "stop": "stop", "length": "length"}[choice["finish_reason"]]
        return (
            Answer(message.get("reasoning_content", ""), message["content"] or "", parsed, finish),
            Usage(usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"], usage["completion_tokens"]),
            [call["id"] for call in calls],
        )

    def remember(self):
        self.history.append(self.last["choices"][0]["message"])

    def answer_call(self, call_id, text):
        self.history.append({"role": "tool", "tool_call_id": call_id, "content": text})


class Messages(Client):
    path = "/v1/messages"

    def limit(self, count):
        return {"max_tokens": count}

    def request(self):
        tools = [
            {"name": tool["function"]["name"], "input_schema": tool["function"]["parameters"]} for tool in self.tools
        ]
        body = {"system": self.system, "messages": self.history, "tools": tools}
        return body | {"max_tokens": 32000, "thinking": {"type": "adaptive"}}

    def merge(self, reply):
        start, *events, ending, stop = [event for event in typed_events(reply) if event["type"] != "ping"]
        assert [start["type"], ending["type"], stop["type"]] == ["message_start", "message_delta", "message_stop"]
        message, block = start["message"], None
        for event in events:
            assert event["index"] == len(message["content"])
            assert (event["type"] == "content_block_start") == (block is None)
            if event["type"] == "content_block_start":
                block = event["content_block"]
            elif event["type"] == "content_block_delta":
                (key,) = set(event["delta"]) - {"type"}
                assert event["delta"]["type"] == key.replace("partial", "input") + "_delta"
                block[key] = block.get(key, "") + event["delta"][key]
            else:
                if block["type"] == "tool_use":
                    block["input"] = json.loads(block.pop("partial_json"))
                message["content"].append(block)
                block = None
        if block:
            self.cut = block["partial_json"]
        return message | ending["delta"] | {"usage": ending["usage"]}

    def read(self, reply):
        blocks, usage = reply["content"], reply["usage"]
        calls = [block for block in blocks if block["type"] == "tool_use"]
        texts = ["".join(block.get(key, "") for block in blocks) for key in ["thinking", "text"]]
        finish = {"tool_use" if calls else "end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length"}
        cached = usage["cache_read_input_tokens"]
        return (
            Answer(*texts, [(call["name"], call["input"]) for call in calls], finish[reply["stop_reason"]]),
            Usage(usage["input_tokens"] + cached, cached, usage["output_tokens"]),
            [call["id"] for call in calls],
        )

    def remember(self):
        self.say(self.last["content"], "assistant")

    def answer_call(self, call_id, text):
        self.say([{"type": "tool_result", "tool_use_id": call_id, "content": [{"type": "text", "text": text}]}])


class Responses(Client):
    path = "/v1/responses"

    def limit(self, count):
        return {"max_output_tokens": count}

    def request(self):
        tools = [{"type": "function", **tool["function"]} for tool in self.tools]
        return {"instructions": self.system, "input": self.history, "tools": tools, "store": False}

    def merge(self, reply):
        events = typed_events(reply)
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        first, *events, last = [event for event in events if event["type"] != "response.in_progress"]
        assert (first["type"], last["type"]) == ("response.created", "response." + last["response"]["status"])
        done, item, text = [], None, ""
        for event in events:
            assert event["output_index"] == len(done)
            assert (event["type"] == "response.output_item.added") == (item is None)
            item = event.get("item", item)
            assert event.get("item_id", item["id"]) == item["id"]
            text += event.get("delta", "")
            if event["type"] == "response.output_item.done":
                assert text == (
                    item["content"][0]["text"] if "content" in item else item.get("arguments", item.get("input"))
                )
                done.append(item)
                item, text = None, ""
        if item:
            self.cut = text
            assert last["response"]["output"].pop()["status"] == "incomplete"
        assert last["response"]["output"] == done
        return last["response"]

    def read(self, reply):
        items, usage = reply["output"], reply["usage"]
        calls = [item for item in items if item["type"] == "function_call"]
        texts = [
            "".join(item["content"][0]["text"] for item in items if item["type"] == kind)
            for kind in ["reasoning", "message"]
        ]
        finish = {"completed": "stop", "incomplete": "length"}[reply["status"]]
        return (
            Answer(*texts, [(call["name"], json.loads(call["arguments"])) for call in calls], finish),
            Usage(usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"], usage["output_tokens"]),
            [call["call_id"] for call in calls],
        )

    def remember(self):
        self.history += self.last["output"]

    def answer_call(self, call_id, text):
        self.history.append({"type": "function_call_output", "call_id": call_id, "output": text})


class Ollama(Chat):
    path = "/api/chat"

    def limit(self, count):
        return {"options": {"num_predict": count}}

    def merge(self, reply):
        lines = json_lines(reply)
        assert [line["done"] for line in lines] == [False] * (len(lines) - 1) + [True]
        message = {}
        for line in lines:
            for key, value in line["message"].items():
                message[key] = message[key] + value if key in message and key != "role" else value
        return lines[-1] | {"message": message}

    def read(self, reply):
        message, calls = reply["message"], reply["message"].get("tool_calls", [])
        parsed = [(call["function"]["name"], call["function"]["arguments"]) for call in calls]
        return (
            Answer(message.get("thinking", ""), message["content"], parsed, reply["done_reason"]),
            Usage(reply["prompt_eval_count"], reply["prompt_eval_cached_count"], reply["eval_count"]),
            [call["id"] for call in calls],
        )

    def remember(self):
        """Without the calls' ids, as Ollama's own client keeps them."""
        calls = [{"function": call["function"]} for call in self.last["message"].get("tool_calls", [])]
        self.history.append(self.last["message"] | {"tool_calls": calls})

    def answer_call(self, call_id, text):
        self.say(text, "tool")


NEW_APIS = [Messages, Responses, Ollama]
APIS = [Chat, *NEW_APIS]
