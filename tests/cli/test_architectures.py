"""Each newer family from end to end: its own architecture, chat format, markers and calls, through every chat API.

The files are tiny models without a template, as Ollama's are, in which some tokens have been respelled."""

import json
import struct
import unittest
from typing import NamedTuple

from agent_apis import APIS, Answer
from harness import MODELS, TURN_END, byte_tokens
from serving import CHAT, FIRST_PIECE, HELLO, ServerTest, saying, tagged_call, tool
from test_placement import QUICK

SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
INTEGER, STRING, ARRAY = 5, 8, 9
NORMAL, CONTROL = 1, 3


class Header:
    """A GGUF whose metadata can be changed. Values stay encoded, with their type."""

    def __init__(self, path):
        self.data, self.at = path.read_bytes(), 8
        self.n_tensors, n_keys = self.read(10), self.read(10)
        self.encoded, self.values = {}, {}
        for _ in range(n_keys):
            key, start = self.read(STRING), self.at
            self.values[key] = self.read(self.read(4))
            self.encoded[key] = self.data[start : self.at]
        start = self.at
        for _ in range(self.n_tensors):
            self.read(STRING)
            n_dims = self.read(4)
            self.at += 8 * n_dims + 12
        self.table, self.weights = self.data[start : self.at], self.data[self.at + -self.at % 32 :]

    def read(self, kind):
        if kind == ARRAY:
            kind = self.read(4)
            return [self.read(kind) for _ in range(self.read(10))]
        layout = f"{self.read(10)}s" if kind == STRING else "<" + SCALARS[kind]
        (value,) = struct.unpack_from(layout, self.data, self.at)
        self.at += struct.calcsize(layout)
        return value.decode() if kind == STRING else value

    @staticmethod
    def text(value):
        return struct.pack("<Q", len(value.encode())) + value.encode()

    def set_list(self, key, kind, items):
        encode = self.text if kind == STRING else struct.Struct("<i").pack
        self.encoded[key] = struct.pack("<IIQ", ARRAY, kind, len(items)) + b"".join(map(encode, items))

    def bytes(self):
        head = self.data[:8] + struct.pack("<QQ", self.n_tensors, len(self.encoded))
        head += b"".join(self.text(key) + value for key, value in self.encoded.items()) + self.table
        return head + bytes(-len(head) % 32) + self.weights


class Family(NamedTuple):
    files: list
    markers: list  # the control tokens
    calling: list  # a reply that reasons, if the family does, and then calls
    answering: list
    reasoning: str
    last_turns: str  # what the prompt ends in once the call has its result


FAMILIES = [
    Family(
        ["gemma4", "gemma4-experts-ollama"],
        ["<|turn>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", '<|"|>'],
        ["<|channel>", "thought\nHm.", "<channel|>", "<|tool_call>", "call:count{n:3}", "<tool_call|>"],
        ["Done."],
        "Hm.",
        "<|turn>model\n<|channel>thought\nHm.\n<channel|><|tool_call>call:count{n:3}<tool_call|>"
        '<|tool_response>response:count{value:<|"|>ONE<|"|>}<tool_response|>',
    ),
    Family(
        ["gpt-oss-mxfp4-ollama"],
        ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>", "<|call|>"],
        [
            *["<|channel|>", "analysis", "<|message|>", "Hm.", "<|end|>", "<|start|>"],
            *['assistant<|channel|>commentary to=functions.count<|message|>{"n":3}', "<|call|>"],
        ],
        ["<|channel|>", "final", "<|message|>", "Done.", "<|return|>"],
        "Hm.",
        "<|start|>assistant<|channel|>analysis<|message|>Hm.<|end|>"
        '<|start|>assistant to=functions.count<|channel|>commentary json<|message|>{"n": 3}<|call|>'
        '<|start|>functions.count to=assistant<|channel|>commentary<|message|>"ONE"<|end|><|start|>assistant',
    ),
    Family(
        ["lfm2-ollama", "lfm2moe"],
        ["<|tool_call_start|>", "<|tool_call_end|>"],
        ["<|tool_call_start|>", "[count(n=3)]", "<|tool_call_end|>"],
        ["Done."],
        "",
        "<|im_start|>assistant\n<|tool_call_start|>[count(n=3)]<|tool_call_end|><|im_end|>\n"
        "<|im_start|>tool\nONE<|im_end|>\n<|im_start|>assistant\n",
    ),
    Family(
        ["ministral3-ollama"],
        ["[INST]", "[/INST]", "[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]"],
        ["[THINK]", "Hm.", "[/THINK]", "[TOOL_CALLS]", "count", "[ARGS]", '{"n": 3}'],
        ["Done."],
        "Hm.",
        '[/INST][THINK]Hm.[/THINK][TOOL_CALLS]count[ARGS]{"n": 3}<|im_end|>[TOOL_RESULTS]ONE[/TOOL_RESULTS]',
    ),
    Family(
        ["qwen35-ollama"],
        [],
        ["Hm.", "</think>", tagged_call("count", n=3)],
        ["</think>", "Done."],
        "Hm.",
        f"<|im_start|>assistant\n<think>\nHm.\n</think>\n\n{tagged_call('count', n=3)}<|im_end|>\n"
        "<|im_start|>user\n<tool_response>\nONE\n</tool_response><|im_end|>\n<|im_start|>assistant\n<think>\n",
    ),
]
COUNT = tool("count", n={"type": "integer"})
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}


class Families(ServerTest):
    def respelled(self, name, pieces=(), markers=(), leave_out=("tokenizer.chat_template", "general.type")):
        header = Header(MODELS / f"{name}.gguf")
        tokens, types = header.values["tokenizer.ggml.tokens"], header.values["tokenizer.ggml.token_type"]
        for token, piece in enumerate(pieces, FIRST_PIECE):
            tokens[token] = piece if piece in markers else "".join(tokens[byte] for byte in byte_tokens(piece))
            types[token] = CONTROL if piece in markers else NORMAL
        header.set_list("tokenizer.ggml.tokens", STRING, tokens)
        header.set_list("tokenizer.ggml.token_type", INTEGER, types)
        header.set_list("tokenizer.ggml.merges", STRING, [])
        for key in leave_out:
            header.encoded.pop(key, None)
        return self.write(f"{name}.gguf", header.bytes())

    def check_round_trip(self, name, family):
        pieces = list(dict.fromkeys(family.markers + family.calling + family.answering))
        calling, answering = (
            saying(FIRST_PIECE + pieces.index(piece) for piece in reply) for reply in (family.calling, family.answering)
        )
        server = self.serve("-t", 1, "-c", 2048, model=self.respelled(name, pieces, family.markers))
        for number, api in enumerate(APIS):
            with self.subTest(name, api=api):
                client = api(server, f"Rule {number}.", [COUNT]).say("Go.")
                answer = client.ask(number % 2 == 0, **calling, **THINKING)
                self.assertEqual(answer, Answer(family.reasoning, "", [("count", {"n": 3})], "stop"))
                first_prompt = client.usage.prompt
                client.remember()
                client.answer_call(client.call_ids[0], "ONE")
                self.assertEqual(client.ask(number % 2 == 1, **answering, **THINKING), ("", "Done.", [], "stop"))
                self.assertGreaterEqual(client.usage.cached, first_prompt - 1)

        call = {"id": "abcDEF123", "function": {"name": "count", "arguments": json.dumps({"n": 3})}}
        said = {"role": "assistant", "reasoning_content": family.reasoning, "tool_calls": [call]}
        messages = [*HELLO, said, {"role": "tool", "tool_call_id": call["id"], "content": "ONE"}]
        prompt = server.json("/apply-template", {"messages": messages, "tools": [COUNT], **THINKING})["prompt"]
        self.assertEqual(prompt[-len(family.last_turns) :], family.last_turns)
        server.stop()

    def test_a_call_and_its_result_through_every_api_reuse_the_prompt(self):
        for family in FAMILIES:
            for name in family.files:
                with self.subTest(name):
                    self.check_round_trip(name, family)

    def test_a_base_model_from_llama_cpps_converter_gets_no_template(self):
        model = self.respelled("gemma4", ["<|turn>"], ["<|turn>"], leave_out=["tokenizer.chat_template"])
        self.fails("no chat template", "run", model, "A")

    def test_the_large_gemma_4s_start_with_an_empty_thought(self):
        for name, ending in [("gemma4", "<|turn>model\n"), ("gemma4-dense", "<|channel>thought\n<channel|>")]:
            server = self.serve(model=self.respelled(name, ["<|turn>"], ["<|turn>"]))
            body = {"messages": HELLO, "chat_template_kwargs": {"enable_thinking": False}}
            self.assertEqual(server.json("/apply-template", body)["prompt"][-len(ending) :], ending)

    def test_suppressed_tokens_are_never_sampled(self):
        first, second = byte_tokens("XY")
        header = Header(MODELS / "gemma4-dense.gguf")
        header.set_list("tokenizer.ggml.suppress_tokens", INTEGER, [first, TURN_END + 1])
        folder = self.llama_with()
        (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": [first]}))
        options = ["--raw", "A", "-n", 1, "--temp", 0, f"--logit-bias={first}+200", f"--logit-bias={second}+100"]
        for model, said in [
            (MODELS / "gemma4-dense.gguf", "X"),
            (self.write("some.gguf", header.bytes()), "Y"),
            (folder, "Y"),
        ]:
            self.assertEqual(self.succeeds("run", model, *options).stdout.strip(), said)


class Layers(ServerTest):
    def test_gemma_4s_sharing_layers_run_only_for_the_last_token(self):
        trace = self.folder / "trace.json"
        options = ["-p", 40, "-n", 0, "-r", 1, "-t", 1, "--devices", "cpu", "--trace", trace]
        self.succeeds("bench", MODELS / "gemma4.gguf", *options)
        events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["name"] == "attn_q"]
        rows = {event["args"]["layer"]: event["args"]["split"]["m"][1] for event in events}
        self.assertEqual(rows, {0: 40, 1: 40, 2: 1, 3: 1})

    def test_gemma_4s_per_layer_embeddings_stay_in_the_file(self):
        """Both have a tied embedding, which is in memory, so only the one with that table misses its file."""
        for name, status in [("gemma4-dense", 200), ("gemma4", 500)]:
            path = self.write(f"{name}.gguf", (MODELS / f"{name}.gguf").read_bytes())
            server = self.serve("-t", 1, model=path)
            self.assertEqual(server.request(CHAT, {"messages": HELLO, "max_tokens": 1}).status, 200)
            path.write_bytes(b"")
            self.assertEqual(server.request(CHAT, {"messages": HELLO, "max_tokens": 1}).status, status)

    def test_each_architecture_shares_a_prompt_with_an_npu(self):
        names = ["gemma2", "gemma4", "gemma4-experts", "gpt-oss", "lfm2moe", "ministral3", "smollm3", "granite4"]
        for name in names:
            with self.subTest(name):
                command = ["run", MODELS / f"{name}.gguf", "--raw", "ABCDEFG" * 10, "-n", 3, "--temp", 0, "-t", 1]
                alone = self.json(*command, "--devices", "cpu")
                shared = self.json(*command, "--emulate", QUICK, "--policy", "gate:8")
                self.assertEqual(shared["text"], alone["text"])
                self.assertGreater(shared["share"]["prefill"]["npu"], 0.1)


if __name__ == "__main__":
    unittest.main()
