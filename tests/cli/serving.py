"""What the server's tests share: a `troika serve` on a free loopback port, and tiny models that follow a script."""

import contextlib
import http.client
import json
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from harness import LLAMA, MODELS, PATIENCE_S, TROIKA, TURN_END, CommandTest, byte_tokens, capped

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
KEY = "a-key"
LONG_CONTEXT = 200_000
ENDLESS = {"prompt": "A", "ignore_eos": True}  # for minutes, in the long context
FIRST_PIECE = 256  # the tiny vocabulary's 16 merged tokens start here

# Writes tools and calls in the format that Qwen's models use, and drops the reasoning of earlier turns as they do.
TOOL_TEMPLATE = """\
{%- if tools %}<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}Call one as <tool_call>
{"name": NAME, "arguments": ARGUMENTS}
</tool_call><|im_end|>
{% endif %}
{%- for turn in messages %}<|im_start|>{{ turn.role }}
{{ (turn.content or '').split('</think>')[-1] }}
{%- for call in turn.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
{%- endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}
{%- endif %}"""

# In the manner of Qwen3.5's: calls in tags, one system message, and reasoning kept only since the last question.
XML_TEMPLATE = """\
{%- set found = namespace(question=0) %}
{%- for turn in messages if turn.role == 'system' and turn is not sameas messages[0] %}
{{- raise_exception('Only the first message may be a system message.') }}
{%- endfor %}
{%- for turn in messages %}{% if turn.role == 'user' %}{% set found.question = loop.index0 %}{% endif %}{% endfor %}
{%- if tools %}<|im_start|>tools
{{ tools | tojson }}<|im_end|>
{% endif %}
{%- for turn in messages %}<|im_start|>{{ turn.role }}
{% if turn.role == 'assistant' and loop.index0 > found.question %}<think>
{{ turn.reasoning_content }}
</think>

{% endif %}{{ turn.content }}
{%- for call in turn.tool_calls %}<tool_call>
<function={{ call.function.name }}>
{% for key, value in call.function.arguments | items %}<parameter={{ key }}>
{{ value }}
</parameter>
{% endfor %}</function>
</tool_call>
{%- endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant
<think>
{% if enable_thinking is false %}

</think>

{% endif %}"""


def tool(name, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def call_text(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def tagged_call(name, /, **arguments):
    tags = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{tags}</function>\n</tool_call>"


def saying(tokens):
    """Fields that make a model say these tokens in order and end its turn. None may repeat, or end the prompt."""
    tokens = [*tokens, TURN_END]
    biases = {str(token): 100 * (len(tokens) - place) for place, token in enumerate(tokens)}
    biases[str(TURN_END)] = 50
    return {"temperature": 0, "presence_penalty": 1e4, "repeat_last_n": len(tokens) - 1, "logit_bias": biases}


class Script:
    """A copy of the tiny llama in which each of up to 16 pieces of text is one token that no prompt produces."""

    def __init__(self, folder, pieces, template=None):
        self.pieces = list(pieces)
        self.model = Path(tempfile.mkdtemp(dir=folder)) / "scripted"
        shutil.copytree(MODELS / "llama", self.model)
        tokenizer = json.loads((self.model / "tokenizer.json").read_text())
        vocabulary = tokenizer["model"]["vocab"]
        spellings = sorted(vocabulary, key=vocabulary.get)
        for place, piece in enumerate(self.pieces):
            spellings[FIRST_PIECE + place] = "".join(spellings[token] for token in byte_tokens(piece))
        tokenizer["model"] |= {"vocab": {spelling: token for token, spelling in enumerate(spellings)}, "merges": []}
        (self.model / "tokenizer.json").write_text(json.dumps(tokenizer))
        if template:
            (self.model / "chat_template.jinja").write_text(template)

    def saying(self, *pieces):
        return saying(FIRST_PIECE + self.pieces.index(piece) for piece in pieces)


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.002)


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self):
        return json.loads(self.text)

    def events(self):
        assert self.text.endswith("\n\n"), self.text[-200:]
        blocks = [block for block in self.text[:-2].split("\n\n") if not block.startswith(":")]
        assert all(block.startswith("data: ") for block in blocks), self.text
        return [block[6:] if block == "data: [DONE]" else json.loads(block[6:]) for block in blocks]


def merge_chunks(chunks):
    """The message and the finish reason that a chat stream adds up to."""
    message = {}
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    for choice in choices:
        for key, value in choice["delta"].items():
            message[key] = message[key] + value if key in message else value
    assert all(choice["finish_reason"] is None for choice in choices[:-1])
    return message, choices[-1]["finish_reason"]


class Server:
    def __init__(self, folder, model, *options, environment=None, stderr=None, **popen_options):
        self.log_path = Path(tempfile.mkdtemp(dir=folder)) / "log"
        command = [TROIKA, "serve", model, "--json", "--port", 0, "-t", 1, *options]
        environment = (environment or {}) | {"TROIKA_HOME": Path(folder) / "troika"}
        with self.log_path.open("wb") as log:
            streams = {"stdout": subprocess.PIPE, "stderr": stderr or log}
            self.process = subprocess.Popen(list(map(str, command)), env=environment, **streams, **popen_options)
        with self.process.stdout:
            line = self.process.stdout.readline()
        assert line, f"the server ended with status {self.process.wait()}: {self.log()}"
        self.url = json.loads(line)["url"]
        self.port = int(self.url.rpartition(":")[2])

    def log(self):
        return self.log_path.read_text()

    def stop(self):
        """Ends it as a service manager would. Under the sanitizers, a leak fails this."""
        if self.process.returncode is not None:
            return
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE_S) == 0, self.log()[-4000:]
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE_S)

    def send(self, path, body=None, headers=None, method=None):
        """Returns the connection, with the reply unread."""
        connection = self.connect()
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    @staticmethod
    def receive(connection):
        try:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def request(self, *arguments, **options):
        return self.receive(self.send(*arguments, **options))

    def json(self, path, body=None, **options):
        reply = self.request(path, body, **options)
        assert reply.status == 200, reply.text
        return reply.json()

    def stream(self, path, body):
        reply = self.request(path, body | {"stream": True})
        assert (reply.status, reply.headers["Content-Type"]) == (200, "text/event-stream"), reply.text
        events = reply.events()
        if path.startswith("/v1/"):
            assert events.pop() == "[DONE]", reply.text
        return events

    def metric(self, name):
        return float(re.search(rf"^\w+[:_]{name} (\S+)$", self.request("/metrics").text, re.MULTILINE)[1])

    def wait_until(self, **metrics):
        wait_for(lambda: all(self.metric(name) == value for name, value in metrics.items()), metrics)


class ServerTest(CommandTest):
    def serve(self, *options, model=LLAMA, **popen_options):
        server = Server(self.folder, model, *options, environment=self.environment, **popen_options)
        self.addCleanup(server.stop)
        return server

    def serve_capped(self, *options, **popen_options):
        """For a test of a limit: whatever the server does until the test ends is under the cap."""
        server, stack = ServerTest.serve(self, *options, **popen_options), contextlib.ExitStack()
        self.addCleanup(stack.close)
        stack.enter_context(capped(server.process))
        return server

    def refused(self, reply, status, code, pattern="", param=None):
        self.assertEqual((reply.status, reply.headers["Content-Type"]), (status, "application/json"), reply.text)
        error = reply.json()["error"]
        self.assertEqual((set(error), error["code"]), ({"message", "type", "param", "code"}, code), reply.text)
        self.assertRegex(error["message"], pattern or ".")
        if param:
            self.assertEqual(error["param"], param)

    def chat(self, server, messages=HELLO, **fields):
        """Asks both ways, checks that they agree, and returns the message and the finish reason."""
        body = {"messages": messages, "seed": 1, "max_tokens": 200} | fields
        (choice,) = server.json(CHAT, body)["choices"]
        streamed, finish = merge_chunks(server.stream(CHAT, body))

        def essence(message):
            calls = [call["function"] for call in message.get("tool_calls", [])]
            return message["role"], message["content"] or "", message.get("reasoning_content"), calls

        self.assertEqual((essence(streamed), finish), (essence(choice["message"]), choice["finish_reason"]))
        return choice["message"], finish
