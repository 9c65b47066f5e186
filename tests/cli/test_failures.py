"""Each failure is one line that names its cause, and exit status 1."""

import json
import os
import resource
import shutil
import struct

from harness import LLAMA, MODELS, TROIKA, CommandTest


class Models(CommandTest):
    def all_refuse(self, pattern, model):
        text = self.write("text", "SOME TEXT")
        for arguments in [["run", "A"], ["bench", "-p", 4, "-n", 1], ["perplexity", "-f", text]]:
            with self.subTest(arguments[0], pattern=pattern):
                self.fails(pattern, *arguments, "-m", model)

    def test_missing_empty_and_foreign_files(self):
        self.all_refuse("absent.gguf", self.folder / "absent.gguf")
        self.all_refuse("empty", self.write("model.gguf", b""))
        self.all_refuse("not a GGUF", self.write("model.gguf", "Dear diary, " * 20))

    def test_truncated_files(self):
        data = LLAMA.read_bytes()
        for size in [10, 1000, len(data) // 2, len(data) - 100]:
            self.all_refuse("truncated|cut short", self.write("model.gguf", data[:size]))

    def test_a_damaged_header(self):
        data = LLAMA.read_bytes()
        self.all_refuse(
            "model.gguf: 18446744073709551615 tensors", self.write("model.gguf", data[:8] + b"\xff" * 8 + data[16:])
        )

    def test_damaged_weights(self):
        path = self.llama_with() / "model.safetensors"
        data = bytearray(path.read_bytes())
        (header_size,) = struct.unpack_from("<Q", data)
        start, _ = json.loads(data[8 : 8 + header_size])["lm_head.weight"]["data_offsets"]
        struct.pack_into("<f", data, 8 + header_size + start, float("nan"))
        path.write_bytes(data)
        self.all_refuse("weights may be damaged", path.parent)

    def test_another_architecture(self):
        model = self.write("model.gguf", LLAMA.read_bytes().replace(b"llama", b"mamba"))
        self.all_refuse("mamba.*qwen3", model)

    def test_a_missing_part(self):
        first, second, third = sorted(MODELS.glob("mistral-split-*"))
        shutil.copy(third, self.folder)
        self.all_refuse(second.name, shutil.copy(first, self.folder))

    def test_a_fault_in_the_model_is_named_before_one_in_its_tokenizer(self):
        model = self.llama_with()
        (model / "tokenizer.json").write_text("{")
        self.fails("tokenizer.json", "run", model, "A")
        config = model / "config.json"
        config.write_text(config.read_text().replace('"llama"', '"mamba"'))
        self.all_refuse("mamba.*qwen3", model)

    def test_no_chat_template(self):
        model = self.llama_with(chat_template=None)
        self.fails("no chat template.*--raw", "run", model, "A")
        self.succeeds("run", model, "A", "--raw", "-n", 1)

    def test_a_template_that_is_broken_or_refuses(self):
        for pattern, source in {"bad.jinja": "{% if %}", "no thanks": "{{ raise_exception('no thanks') }}"}.items():
            self.fails(pattern, "run", LLAMA, "A", "--chat-template-file", self.write("bad.jinja", source))


class Inputs(CommandTest):
    def test_a_prompt_longer_than_the_context(self):
        self.fails("17 tokens.* 16 ", "run", LLAMA, "--raw", "A" * 17, "-c", 16)
        self.fails("3000 tokens.* 2048 .the model's limit", "run", LLAMA, "--raw", "A" * 3000, "--json")

    def test_no_prompt(self):
        self.fails("standard input is empty", "run", LLAMA)
        self.fails("prompt is empty", "run", LLAMA, "--raw", "")

    def test_files_that_are_not_text(self):
        self.fails("absent.txt", "run", LLAMA, "-f", self.folder / "absent.txt")
        self.fails("Is a directory", "run", LLAMA, "-f", self.folder)
        self.fails("not UTF-8 text: line 2", "run", LLAMA, "-f", self.write("text", "A\nÉ".encode("cp1252")))
        self.fails("not UTF-8 text: line 1", "run", LLAMA, "-f", self.write("text", "AB".encode("utf-16-le")))
        self.fails("broken UTF-16 at byte 4", "run", LLAMA, "-f", self.write("text", b"\xff\xfeA\0B"))
        self.fails("broken UTF-16 at byte 2", "run", LLAMA, "-f", self.write("text", b"\xff\xfe\0\xd8A\0"))
        self.fails("prompt is not UTF-8", "run", LLAMA, b"\xc9")
        self.fails("system message is not UTF-8", "run", LLAMA, "A", "--system", b"\xc9")

    def test_a_bias_outside_the_vocabulary(self):
        self.fails("token 275.*0 to 274", "run", LLAMA, "A", "-l", "275+1")

    def test_a_device_that_is_not_here(self):
        self.fails("npu", "run", LLAMA, "A", "--devices", "npu")


class Resources(CommandTest):
    def test_too_small_a_budget(self):
        self.fails("too little memory.*--memory", "run", LLAMA, "A", "--memory", "10K")

    def test_too_little_address_space(self):
        if b"__asan_init" in TROIKA.read_bytes():
            self.skipTest("AddressSanitizer cannot start under an address-space limit")

        def limit():
            resource.setrlimit(resource.RLIMIT_AS, (256 << 20, 256 << 20))

        # A second thread's heap would take 64 MiB of the budget.
        self.fails(
            r"too little memory.*allows (1[5-9]|2\d)\d MiB", "run", LLAMA, "A", "-c", 4_000_000, preexec_fn=limit
        )
        self.succeeds("run", LLAMA, "A", "-n", 1, "-t", 2, preexec_fn=limit)

    def test_a_trace_that_cannot_be_written_fails_before_the_work(self):
        self.fails("trace.json", "run", LLAMA, "A", "--trace", self.folder / "absent/trace.json")

    def test_a_full_disk(self):
        with open("/dev/full", "wb") as full:
            self.fails("standard output: No space left", "tokenize", LLAMA, "A", stdout=full)
            for arguments in [["run", LLAMA, "A"], ["run", LLAMA, "A", "--json"], ["bench", LLAMA, "-p", 4]]:
                done = self.troika(*arguments, "-n", 2, stdout=full)
                self.assertEqual(done.returncode, 1)
                self.assertRegex(done.stderr, r"\ntroika: cannot write to standard output: No space left[^\n]*\n\Z")

    def test_a_closed_pipe_ends_the_work_quietly(self):
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        done = self.succeeds("run", LLAMA, "A", "--ignore-eos", "-c", 100, stdout=writer)
        self.assertEqual(len(done.stderr.splitlines()), 1)  # a reply that ran on would note the full context
