"""`run`, the library and every API give the same reply to the same chat."""

import json
import os
import subprocess
import unittest
from pathlib import Path

from harness import PATIENCE_S, TROIKA, byte_tokens
from serving import CHAT, FIRST_PIECE, Script, ServerTest, merge_chunks

LIBRARY_CHAT = Path(os.environ.get("TROIKA_PROBES", TROIKA.parent / "tests")).resolve() / "library_chat"

# It has no system role, so the messages must be adapted, and it opens the reasoning itself.
TEMPLATE = """\
{%- for turn in messages %}
{%- if turn.role == 'system' %}{{ raise_exception('System role not supported') }}{% endif -%}
<|im_start|>{{ turn.role }}
{{ turn.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
<think>
"""
PIECES = [f"</think>{'A' * n}" for n in range(5)] + [f"{'B' * n}STOP" for n in range(11)]
SPELLINGS = {token: bytes([byte]) for byte, token in enumerate(byte_tokens(bytes(range(256))))}
SPELLINGS |= {FIRST_PIECE + place: piece.encode() for place, piece in enumerate(PIECES)}
SYSTEM, QUESTION, STOP, LENGTH, SEEDS = "Be brief.", "Why?", "STOP", 150, range(1, 7)
MESSAGES = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
SPACES = " \t\r\n"


class SameReply(ServerTest):
    def setUp(self):
        """The model's own sampling draws tokens evenly, so that the pieces fall anywhere."""
        super().setUp()
        self.model = Script(self.folder, PIECES, TEMPLATE).model
        (self.model / "generation_config.json").write_text('{"temperature": 1000, "top_k": 0, "top_p": 1, "min_p": 0}')

    def run_reply(self, seed):
        options = ["--seed", seed, "-n", LENGTH, "--stop", STOP, "--ignore-eos", "--system", SYSTEM]
        reply = self.json("run", self.model, QUESTION, *options)
        chatted = self.json("run", self.model, "-cnv", *options, stdin=f"{QUESTION}\n".encode())
        self.assertEqual(self.succeeds("run", self.model, QUESTION, *options).stdout, reply["text"] + "\n")
        fields = ["reasoning", "content", "text", "tokens", "finish_reason"]
        self.assertEqual([chatted[field] for field in fields], [reply[field] for field in fields])
        return [reply[field] for field in fields]

    def library_reply(self, seed):
        command = [LIBRARY_CHAT, self.model, str(seed), str(LENGTH), STOP, SYSTEM, QUESTION]
        done = subprocess.run(command, env=self.environment, stdout=subprocess.PIPE, timeout=PATIENCE_S, check=True)
        reasoning, content, text, tokens, finish, _ = (part.decode() for part in done.stdout.split(b"\xff"))
        return [reasoning, content, text, list(map(int, tokens.split())), finish]

    def test_run_and_the_library_agree_and_only_the_answer_ends_at_a_stop_string(self):
        in_both = 0
        for seed in SEEDS:
            reasoning, content, text, tokens, finish = reply = self.run_reply(seed)
            self.assertEqual(self.library_reply(seed), reply)
            spelt = b"".join(SPELLINGS.get(token, b"") for token in tokens).decode(errors="replace")
            thought, tag, answer = spelt.partition("</think>")
            wanted, stop, _ = answer.partition(STOP)
            self.assertEqual((reasoning, content), (thought.strip(SPACES), wanted.lstrip(SPACES)))
            self.assertEqual((text, finish), (thought + tag + wanted, "stop" if stop else "length"))
            self.assertTrue(spelt.endswith(STOP) if stop else len(tokens) == LENGTH)
            in_both += STOP in reasoning and finish == "stop"
        self.assertGreater(in_both, 0)

    def test_every_api_agrees_with_run(self):
        for seed in SEEDS[:3]:
            reasoning, content, _, tokens, finish = self.run_reply(seed)
            server = self.serve("--seed", seed, "-n", LENGTH, "--ignore-eos", "--stop", STOP, model=self.model)
            body = {"messages": MESSAGES, "stop": STOP}
            whole = server.json(CHAT, body)
            self.assertEqual(whole["usage"]["completion_tokens"], len(tokens))
            (choice,) = whole["choices"]
            for message, reason in [
                (choice["message"], choice["finish_reason"]),
                merge_chunks(server.stream(CHAT, body)),
            ]:
                self.assertEqual(
                    (message["reasoning_content"], message["content"], reason), (reasoning, content, finish)
                )

            body = {"messages": MESSAGES, "options": {"stop": [STOP]}, "think": True}
            lines = [json.loads(line)["message"] for line in server.request("/api/chat", body).text.split("\n")[:-1]]
            parts = ["".join(line.get(key, "") for line in lines) for key in ("thinking", "content")]
            self.assertEqual(parts, [reasoning, content])

            body = {"system": SYSTEM, "messages": MESSAGES[1:], "max_tokens": LENGTH, "stop_sequences": [STOP]}
            blocks = server.json("/v1/messages", body | {"thinking": {"type": "adaptive"}})["content"]
            parts = ["".join(block.get(key, "") for block in blocks) for key in ("thinking", "text")]
            self.assertEqual(parts, [reasoning, content])

            items = server.json("/v1/responses", {"instructions": SYSTEM, "input": QUESTION})["output"]
            self.assertEqual([item["content"][0]["text"] for item in items], [reasoning, content][: 1 + bool(content)])


if __name__ == "__main__":
    unittest.main()
