"""A model whose reasoning and answer are set off by control tokens and headers, as gpt-oss's are."""

import json
import unittest

from serving import CHAT, FIRST_PIECE, Script, ServerTest, merge_chunks

TEMPLATE = """\
{{- tools | tojson if tools }}
{%- for turn in messages %}{{ turn.role }}
{%- for call in turn.tool_calls %} to=functions.{{ call.function.name }}<|channel|>commentary<|message|>
{{- call.function.arguments | tojson }}{% endfor %}: {{ turn.content }}
{% endfor %}assistant"""
CONTROL = ["<|channel|>", "<|message|>", "<|end|>", "<|start|>", "<|return|>", "<|call|>"]
THOUGHT = ["<|channel|>", "analysis", "<|message|>", "Hm STOP.", "<|end|>", "<|start|>"]
ANSWER = ["assistant<|channel|>final<|message|>", "Yes", " STOP no."]
CALL = "assistant<|channel|>commentary to=functions.now<|message|>{}"
PIECES = list(dict.fromkeys([*CONTROL, *THOUGHT, *ANSWER, CALL]))
HELLO = [{"role": "user", "content": "Hi"}]


class Harmony(ServerTest):
    def setUp(self):
        super().setUp()
        self.script = Script(self.folder, PIECES, TEMPLATE)
        path = self.script.model / "tokenizer.json"
        tokenizer = json.loads(path.read_text())
        for place, spelling in enumerate(CONTROL):
            tokenizer["added_tokens"].append({"id": FIRST_PIECE + place, "content": spelling, "special": True})
        path.write_text(json.dumps(tokenizer))

    def test_run_prints_the_reasoning_in_think_tags(self):
        fields = self.script.saying(*THOUGHT, *ANSWER)
        options = [
            "--temp",
            0,
            "--presence-penalty",
            1e4,
            "--repeat-last-n",
            fields["repeat_last_n"],
            "--stop",
            " STOP",
        ]
        for token, bias in fields["logit_bias"].items():
            options += ["--logit-bias", f"{token}+{bias}"]
        printed = self.succeeds("run", self.script.model, "Hi", *options).stdout
        self.assertEqual(printed, "<think>\nHm STOP.\n</think>\n\nYes\n")

    def test_the_server_gives_the_parts(self):
        server = self.serve(model=self.script.model)
        body = {"messages": HELLO, **self.script.saying(*THOUGHT, *ANSWER)}
        message = {"role": "assistant", "reasoning_content": "Hm STOP.", "content": "Yes STOP no."}
        self.assertEqual(server.json(CHAT, body)["choices"][0]["message"], message)
        self.assertEqual(merge_chunks(server.request(CHAT, body | {"stream": True}).events()[:-1]), (message, "stop"))

        tools = [{"type": "function", "function": {"name": "now"}}]
        body = {"messages": HELLO, "tools": tools, **self.script.saying(*THOUGHT, CALL, "<|call|>")}
        (choice,) = server.json(CHAT, body)["choices"]
        self.assertEqual(choice["finish_reason"], "tool_calls")
        self.assertEqual(choice["message"]["tool_calls"][0]["function"], {"name": "now", "arguments": "{}"})


if __name__ == "__main__":
    unittest.main()
