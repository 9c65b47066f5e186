"""What `run` and every API do unasked: the model's own sampling, piped text, and damaged weights."""

import json
import os
import shlex
import struct
import subprocess
import unittest

from harness import LLAMA, PATIENCE_S
from serving import CHAT, HELLO, ServerTest

OURS = ["--temp", 0.8, "--top-k", 40, "--top-p", 0.95, "--min-p", 0.05, "--repeat-penalty", 1]
RUN = ["Hello", "-n", 24, "--seed", 1, "--ignore-eos"]
# A path, its request with a seed and a length, the place of its sampling fields, and its text.
APIS = [
    (CHAT, {"messages": HELLO, "seed": 1, "max_tokens": 24}, None, lambda r: r["choices"][0]["message"]["content"]),
    ("/v1/completions", {"prompt": "Hello", "seed": 1, "max_tokens": 24}, None, lambda r: r["choices"][0]["text"]),
    ("/completion", {"prompt": "Hello", "seed": 1, "n_predict": 24}, None, lambda r: r["content"]),
    ("/v1/messages", {"messages": HELLO, "max_tokens": 24}, None, lambda r: r["content"]),
    ("/v1/responses", {"input": "Hello", "max_output_tokens": 24}, None, lambda r: r["output"][0]["content"]),
    ("/api/chat", {"messages": HELLO, "stream": False}, "options", lambda r: r["message"]["content"]),
    ("/api/generate", {"prompt": "Hello", "stream": False}, "options", lambda r: r["response"]),
]


class ModelSampling(ServerTest):
    def folder_with(self, **settings):
        model = self.llama_with()
        (model / "generation_config.json").write_text(json.dumps(settings))
        return model

    def gguf_with(self, key, value):
        """A padding entry keeps the tensors at their alignment of 32 bytes."""

        def entry(name, kind, data):
            return struct.pack("<Q", len(name)) + name.encode() + struct.pack("<I", kind) + data

        kind, code = (5, "<i") if isinstance(value, int) else (6, "<f")
        added = entry(f"general.sampling.{key}", kind, struct.pack(code, value))
        added += entry("x" * (32 + -(len(added) + 13) % 32), 0, b"\0")
        data = LLAMA.read_bytes()
        (count,) = struct.unpack_from("<Q", data, 16)
        return self.write("sampling.gguf", data[:16] + struct.pack("<Q", count + 2) + added + data[24:])

    def tokens(self, model, *options):
        return self.json("run", model, *RUN, *options)["tokens"]

    def test_each_setting_acts_as_its_flag_and_a_flag_overrides_it(self):
        plain_folder = self.llama_with()
        for flag, gguf_key, json_key, value in [
            ("--temp", "temp", "temperature", 0.125),
            ("--top-k", "top_k", "top_k", 2),
            ("--top-p", "top_p", "top_p", 0.25),
            ("--min-p", "min_p", "min_p", 0.96875),
            ("--repeat-penalty", "penalty_repeat", "repetition_penalty", 0.5),
        ]:
            folder = self.folder_with(**{json_key: value})
            for model, plain in [(self.gguf_with(gguf_key, value), LLAMA), (folder, plain_folder)]:
                with self.subTest(flag=flag, model=model.name):
                    self.assertEqual(self.tokens(model), self.tokens(plain, flag, value))
                    self.assertNotEqual(self.tokens(model), self.tokens(plain))
                    self.assertEqual(self.tokens(model, *OURS), self.tokens(plain))

    def test_no_sampling_is_greedy_and_a_senseless_setting_is_passed_over(self):
        plain = self.llama_with()
        self.assertEqual(self.tokens(self.folder_with(do_sample=False, temperature=1)), self.tokens(plain, "--temp", 0))
        senseless = self.folder_with(temperature=None, top_p=7, top_k="few", repetition_penalty=0)
        self.assertEqual(self.tokens(senseless), self.tokens(plain))

    def test_every_api_takes_them_and_a_field_overrides_them(self):
        options = ["--seed", 1, "-n", 24, "--ignore-eos"]
        own = self.serve(*options, model=self.gguf_with("temp", 0.0))
        plain = self.serve(*options)
        for path, body, place, text in APIS:
            with self.subTest(path=path):
                warm, cold = ({place: fields} if place else fields for fields in ({"temperature": t} for t in (0.8, 0)))
                self.assertEqual(text(own.json(path, body)), text(plain.json(path, body | cold)))
                self.assertEqual(text(own.json(path, body | warm)), text(plain.json(path, body)))
                self.assertNotEqual(text(own.json(path, body)), text(plain.json(path, body)))


class PipedText(ServerTest):
    OPTIONS = ("-n", 3, "--temp", 0)

    def essence(self, reply):
        return reply["prompt_tokens"], reply["logprobs"]

    def answer(self, *arguments, **options):
        return self.essence(self.json("run", LLAMA, *arguments, *self.OPTIONS, **options))

    def shell(self, script, **options):
        command = shlex.join(map(str, self.command("run", LLAMA, "Why?", "--json", *self.OPTIONS)))
        done = subprocess.run(
            ["/bin/sh", "-c", script.format(command)], stdout=subprocess.PIPE, timeout=PATIENCE_S, check=True, **options
        )
        return self.essence(json.loads(done.stdout))

    def test_it_goes_before_the_prompt(self):
        both = self.answer("ONE\nTWO\n\nWhy?")
        self.assertEqual(self.shell("printf 'ONE\\nTWO\\n' | {}", env=self.environment), both)
        with self.write("text", "\ufeffONE\r\nTWO\r\n".encode("utf-16-le")).open("rb") as saved:
            self.assertEqual(self.shell("{}", stdin=saved, env=self.environment), both)
        with self.write("text", "ONE\n").open("rb") as saved:
            raw = self.shell("{} --raw", stdin=saved, env=self.environment)
        self.assertEqual(raw, self.answer("--raw", "ONE\nWhy?"))

    def test_a_slow_command_is_waited_for(self):
        self.assertEqual(self.shell("(sleep 1; echo ONE) | {}", env=self.environment), self.answer("ONE\n\nWhy?"))

    def test_a_calling_program_that_writes_late_gets_an_error_or_asks_for_the_wait(self):
        def writing_late(*options):
            """The template is a named pipe, which `run` opens only once it has its prompt."""
            template = self.folder / "template"
            os.mkfifo(template)
            command = self.command("run", LLAMA, "Why?", "--json", "--chat-template-file", template, *options)
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            with subprocess.Popen(command, env=self.environment, **streams) as process:
                with template.open("w") as opened:
                    process.stdin.write(b"ONE")
                    process.stdin.flush()
                    opened.write("{{ messages[0].content }}")
                return process.communicate(timeout=PATIENCE_S)[1].decode(), process.returncode

        log, status = writing_late(*self.OPTIONS)
        self.assertEqual((status, "add -f -" in log), (1, True), log)
        self.assertEqual(self.answer("Why?", "-f", "-", stdin=b"ONE"), self.answer("ONE\n\nWhy?"))

    def test_an_empty_pipe_adds_nothing_even_if_it_stays_open(self):
        alone = self.shell("{} < /dev/null", env=self.environment)
        self.assertEqual(self.shell("true | {}", env=self.environment), alone)
        reading, writing = os.pipe()
        self.addCleanup(os.close, reading)
        self.addCleanup(os.close, writing)
        self.assertEqual(self.shell("{}", stdin=reading, env=self.environment), alone)


class DamagedWeights(ServerTest):
    def with_nan(self, name):
        model = self.llama_with()
        data = bytearray((model / "model.safetensors").read_bytes())
        (size,) = struct.unpack_from("<Q", data)
        start, _ = json.loads(data[8 : 8 + size])[name]["data_offsets"]
        struct.pack_into("<f", data, 8 + size + start + 20, float("nan"))
        (model / "model.safetensors").write_bytes(data)
        return model

    def test_run_says_why_whichever_matrix_has_the_nan(self):
        layer = [f"self_attn.{part}_proj" for part in "qkvo"] + [f"mlp.{part}_proj" for part in ("gate", "up", "down")]
        for name in ["lm_head", *(f"model.layers.0.{part}" for part in layer)]:
            model = self.with_nan(f"{name}.weight")
            for options in [[], ["--quant", "q8_0"], ["--quant", "q4_0"], ["--cache-type", "q8_0"]]:
                with self.subTest(name=name, options=options):
                    self.fails("NaN|not finite", "run", model, "Hello", "-n", 2, *options)

    def test_a_file_that_is_overwritten_while_it_is_served_gives_an_error_and_one_that_is_replaced_does_not(self):
        def with_other_embedding(data):
            (size,) = struct.unpack_from("<Q", data)
            span = json.loads(data[8 : 8 + size])["model.embed_tokens.weight"]["data_offsets"]
            start, end = (8 + size + offset for offset in span)
            return data[:start] + data[start + 4 : end] + data[start : start + 4] + data[end:]

        ask = {"prompt": "Hello", "n_predict": 8, "temperature": 0, "cache_prompt": False}
        overwritten, replaced = (self.llama_with() / "model.safetensors" for _ in range(2))
        other = with_other_embedding(replaced.read_bytes())
        first, second = (self.serve(model=path.parent) for path in (overwritten, replaced))
        wanted = first.json("/completion", ask)["content"]
        overwritten.write_bytes(other)
        self.write("other", other).replace(replaced)
        reply = first.request("/completion", ask)
        self.assertEqual((reply.status, "has been written to" in reply.text), (500, True), reply.text)
        self.assertEqual(second.json("/completion", ask)["content"], wanted)

    def test_every_api_gives_a_500(self):
        server = self.serve(model=self.with_nan("model.layers.0.mlp.up_proj.weight"))
        for path, body, _, _ in APIS:
            with self.subTest(path=path):
                reply = server.request(path, body)
                self.assertEqual(reply.status, 500, reply.text)
                self.assertIn("weights may be damaged", reply.text)


if __name__ == "__main__":
    unittest.main()
