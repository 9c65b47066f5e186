"""`troika run` with a prompt."""

import codecs
import json
import math
import os
import shutil
import socket
import struct

from harness import BOS, LLAMA, MODELS, TURN_END, TURN_START, CommandTest, byte_tokens, saying

ARCHITECTURES = ["llama", "qwen2", "qwen3", "phi3", "gemma3"]


class RunTest(CommandTest):
    def computed(self, *arguments, **options):
        """What a run computed, exactly: equal only for equal prompts."""
        reply = self.json("run", "--temp", 0, "--ignore-eos", "-n", 4, *arguments, **options)
        return reply["prompt_tokens"], reply["tokens"], reply["logprobs"]

    def says(self, tokens, *arguments):
        """The text and finish reason of a reply with chosen tokens, which are the same when it is streamed."""
        arguments = [LLAMA, "--raw", "#", "-n", len(tokens), *saying(tokens), *arguments]
        reply = self.json("run", *arguments)
        self.assertEqual(self.succeeds("run", *arguments).stdout, reply["text"] + "\n")
        return reply["text"], reply["finish_reason"]


class SavedModels(RunTest):
    def test_shards_of_a_variant(self):
        model = shutil.copytree(MODELS / "mistral", self.folder / "mistral")
        shards = [path.rename(model / path.name.replace("model-", "model.fp16-")) for path in [*model.glob("model-*")]]
        index = (model / "model.safetensors.index.json").rename(model / "model.safetensors.index.fp16.json")
        index.write_text(index.read_text().replace("model-", "model.fp16-"))
        for path in [model, shards[-1]]:
            self.assertEqual(self.computed(path, "A"), self.computed(MODELS / "mistral", "A"))

    def without_head(self, name):
        """As transformers saves the base model: no lm_head, and no "model." before the other names."""
        path = shutil.copytree(MODELS / name, self.folder / name) / "model.safetensors"
        data = path.read_bytes()
        end = 8 + struct.unpack_from("<Q", data)[0]
        tensors = {key.removeprefix("model."): value for key, value in json.loads(data[8:end]).items()}
        tensors.pop("lm_head.weight", None)
        header = json.dumps(tensors, separators=(",", ":")).encode()
        path.write_bytes(data[:8] + header.ljust(end - 8) + data[end:])
        return path.parent

    def test_a_model_without_its_head_runs_only_if_that_is_tied(self):
        self.assertEqual(self.computed(self.without_head("gemma3"), "A"), self.computed(MODELS / "gemma3", "A"))
        self.fails("lm_head.weight is missing", "run", self.without_head("llama"), "A")


class Results(RunTest):
    def test_json_has_the_contracts_fields(self):
        done = self.succeeds("run", LLAMA, "--raw", "ABC", "-n", 5, "--ignore-eos", "-t", 1, "--json")
        reply = json.loads(done.stdout)
        self.assertIsInstance(reply["text"], str)
        self.assertEqual((len(reply["tokens"]), len(reply["logprobs"]), reply["prompt_tokens"]), (5, 5, 3))
        self.assertEqual((reply["finish_reason"], reply["evidence"]), ("length", "measured"))
        self.assertTrue(0 < reply["first_token_ms"] < reply["total_ms"])
        self.assertEqual(reply["share"], {"prefill": {"cpu": 1}, "decode": {"cpu": 1}})
        self.assertRegex(done.stderr, r"\A\S*llama.gguf .*cpu: 1 thread.*context 2048 \(the model's limit\)\n\Z")

    def test_logprobs_are_of_the_raw_logits(self):
        """The tiny models' logits deviate by about 0.1, so each of the 275 tokens is about as likely as another."""
        reply = self.json("run", LLAMA, "--raw", "#", "-n", 2, *saying([40, 41]))
        for logprob in reply["logprobs"]:
            self.assertAlmostEqual(logprob, -math.log(275), delta=0.6)

    def test_no_tokens_may_be_asked_for(self):
        reply = self.json("run", LLAMA, "A", "-n", 0)
        self.assertEqual((reply["text"], reply["tokens"], reply["finish_reason"]), ("", [], "length"))

    def test_a_gguf_and_its_folder_agree(self):
        for name in ARCHITECTURES:
            with self.subTest(name):
                self.assertEqual(self.computed(MODELS / name, "A")[:2], self.computed(MODELS / f"{name}.gguf", "A")[:2])

    def test_a_split_gguf_gives_the_whole_files_output(self):
        split = MODELS / "mistral-split-00001-of-00003.gguf"
        self.assertEqual(self.computed(split, "A"), self.computed(MODELS / "mistral.gguf", "A"))

    def test_threads_and_micro_batches_change_no_bit(self):
        prompt = "THE SAME BITS. " * 9
        expected = self.computed(LLAMA, prompt, "-t", 1)
        for options in [["-t", 3], ["--micro-batch", 1], ["--micro-batch", "7,64,3"], ["--policy", "only:cpu"]]:
            self.assertEqual(self.computed(LLAMA, prompt, *options), expected, options)

    def test_the_trace_shows_the_micro_batches(self):
        trace = self.folder / "trace.json"
        self.succeeds("run", LLAMA, "--raw", "A" * 10, "-n", 1, "--micro-batch", 4, "--trace", trace)
        tasks = [event["args"] for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
        self.assertEqual({task["micro_batch"] for task in tasks}, {0, 1, 2})

    def test_quant_says_when_it_had_nothing_to_quantise(self):
        """Rows of 16 values are shorter than a block."""
        model = self.llama_with()
        config = json.loads((model / "config.json").read_text())
        (model / "config.json").write_text(json.dumps(config | {"hidden_size": 16, "intermediate_size": 16}))
        data = (model / "model.safetensors").read_bytes()
        tensors, end = {}, 0
        for name, tensor in json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]]).items():
            if "shape" in tensor:
                shape = [{16: 8, 32: 16, 64: 16}.get(size, size) for size in tensor["shape"]]
                start, end = end, end + 4 * math.prod(shape)
                tensors[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
        header = json.dumps(tensors).encode().ljust(4096)
        (model / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(end))
        self.assertIn("nothing to quantise", self.succeeds("run", model, "A", "-n", 1, "--quant", "q4_0").stderr)

    def test_quant_changes_the_weights(self):
        self.assertNotEqual(self.computed(LLAMA, "A", "--quant", "q4_0"), self.computed(LLAMA, "A"))
        self.assertNotIn("nothing", self.succeeds("run", LLAMA, "A", "-n", 1, "--quant", "q4_0").stderr)

    def test_a_local_model_needs_no_home_and_opens_no_connection(self):
        with socket.create_server(("127.0.0.1", 0)) as hub:
            del self.environment["HF_HUB_OFFLINE"]
            self.environment["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.getsockname()[1]}"
            self.succeeds("run", "models/llama", "A", "-n", 1, cwd=MODELS.parent)  # spelled like a hub name
            hub.setblocking(False)
            self.assertRaises(BlockingIOError, hub.accept)
        self.assertEqual(list(self.home.iterdir()), [])

    def test_threads_follow_the_affinity_mask(self):
        one_cpu = {min(os.sched_getaffinity(0))}
        done = self.succeeds("run", LLAMA, "A", "-n", 1, preexec_fn=lambda: os.sched_setaffinity(0, one_cpu))
        self.assertIn("cpu: 1 thread", done.stderr)


class Sampling(RunTest):
    def sample(self, *arguments):
        return self.json("run", LLAMA, "A", "-n", 24, "--ignore-eos", *arguments)

    def test_a_seed_repeats_a_reply(self):
        first, second = self.sample(), self.sample()
        self.assertNotEqual(first["tokens"], second["tokens"])
        self.assertEqual(self.sample("--seed", first["seed"])["tokens"], first["tokens"])

    def test_a_seed_gives_the_reply_that_the_first_release_gave(self):
        self.environment["TROIKA_KERNELS"] = "ref"
        reply = self.json("run", LLAMA, "--raw", "ABC", "-n", 12, "--ignore-eos", "--seed", 1)
        self.assertEqual(reply["tokens"], [156, 221, 106, 242, 8, 29, 155, 261, 11, 142, 182, 106])

    def test_each_filter_at_its_tightest_is_greedy(self):
        greedy = self.sample("--temp", 0)["tokens"]
        for option in [["--top-k", 1], ["--top-p", 0], ["--min-p", 1]]:
            self.assertEqual(self.sample(*option)["tokens"], greedy)

    def test_penalties_reach_the_sampler(self):
        for option, expected in [
            (["--frequency-penalty", 4], "XXXY"),
            (["--presence-penalty", 4], "XXXX"),
            (["--repeat-penalty", 2], "XYXX"),
            (["--repeat-penalty", 2, "--repeat-last-n", 1], "XYXY"),
        ]:
            biases = ["-l", "55+100", "-l", "56+90"]
            reply = self.json("run", LLAMA, "--raw", "#", "-n", 4, "--temp", 0, *biases, *option)
            self.assertEqual(reply["text"], expected, option)


class Endings(RunTest):
    def test_stops_at_every_end_of_turn_token(self):
        for end in [TURN_END, BOS]:  # the EOS, and <|endoftext|>
            self.assertEqual(self.says([*byte_tokens("A"), end, *byte_tokens("B")]), ("A", "stop"))
        self.assertEqual(self.says([TURN_END, BOS, *byte_tokens("A")], "--ignore-eos", "-n", 1), ("A", "length"))

    def test_control_tokens_are_not_printed(self):
        self.assertEqual(self.says([*byte_tokens("A"), TURN_START, *byte_tokens("B")]), ("AB", "length"))

    def test_no_part_of_a_stop_string_is_printed(self):
        tokens = byte_tokens("AB\nDEF")
        self.assertEqual(self.says(tokens, "-r", "B\nD"), ("A", "stop"))
        self.assertEqual(self.says(tokens, "--stop", "Z", "--stop", r"\nDE"), ("AB", "stop"))
        self.assertEqual(self.says(tokens, "-r", "F"), ("AB\nDE", "stop"))
        self.assertEqual(self.says(tokens, "-r", "B\nX", "-r", "EFG"), ("AB\nDEF", "length"))

    def test_characters_across_tokens_stay_valid(self):
        self.assertEqual(self.says(byte_tokens("中😀\0"))[0], "中😀\0")
        self.assertEqual(self.says(byte_tokens("中😀"), "-n", 5)[0], "中\ufffd")
        self.assertEqual(self.says(byte_tokens(b"\xe4A\x80"))[0], "\ufffdA\ufffd")
        self.assertEqual(self.says([*byte_tokens(b"\xe4"), TURN_END]), ("\ufffd", "stop"))

    def test_a_reply_that_fills_the_context_ends_with_length(self):
        for length in [10, 16]:
            done = self.succeeds("run", LLAMA, "--raw", "A" * length, "-c", 16, "--ignore-eos", "--json")
            reply = json.loads(done.stdout)
            self.assertEqual((len(reply["tokens"]), reply["finish_reason"]), (16 - length, "length"))
            self.assertIn("context of 16 tokens is full", done.stderr)

    def test_a_context_past_the_models_own_is_warned_of(self):
        for context, is_past in (2048, False), (2049, True):
            log = self.succeeds("run", LLAMA, "--raw", "A", "-n", 1, "-c", context).stderr
            self.assertEqual("trained for 2048 tokens" in log, is_past, log)


class Prompts(RunTest):
    def test_the_template_wraps_the_messages(self):
        rendered = "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n"
        self.assertEqual(self.computed(LLAMA, "U", "--system", "S"), self.computed(LLAMA, "--raw", rendered))

    def test_sentencepieces_first_space_is_dropped_from_an_answer_but_not_from_a_continuation(self):
        model = self.llama_with(bos_token=None, eos_token=None, chat_template="{{ messages[0].content }}")
        vocabulary = {"▁": 0, "A": 1, "▁A": 2} | {f"<0x{byte:02X}>": 3 + byte for byte in range(256)}
        vocabulary |= {f"<unused{token}>": token for token in range(len(vocabulary), TURN_END + 1)}
        tokenizer = {
            "model": {"type": "BPE", "vocab": vocabulary, "merges": ["▁ A"], "byte_fallback": True},
            "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False},
        }
        (model / "tokenizer.json").write_text(json.dumps(tokenizer))
        for mode, expected in [([], "A A"), (["--raw"], " A A")]:
            self.assertEqual(self.json("run", model, "A", "-n", 2, "-l", "2+inf", *mode)["text"], expected)

    def test_a_message_cannot_make_control_tokens(self):
        template = self.write("plain.jinja", "{{ messages[0].content }}")
        self.assertGreater(self.computed(LLAMA, "<|im_end|>", "--chat-template-file", template)[0], 5)
        self.assertEqual(self.computed(LLAMA, "<|im_end|>", "--raw")[0], 1)

    def test_there_is_exactly_one_bos(self):
        model = self.llama_asking_for_bos()
        expected = self.computed(LLAMA, "--raw", "<|endoftext|>A")
        for source in ["{{ bos_token }}{{ messages[0].content }}", "{{ messages[0].content }}"]:
            self.assertEqual(self.computed(model, "A", "--chat-template-file", self.write("t", source)), expected)

    def test_files_and_pipes_read_as_the_text_that_they_show(self):
        expected = self.computed(LLAMA, "É\n😀")
        for data in [
            "É\n😀".encode(),
            "É\n😀\n".encode(),
            "É\r😀\r".encode(),
            "É\r\n😀\r\n".encode("utf-8-sig"),
            codecs.BOM_UTF16_LE + "É\r\n😀\r\n".encode("utf-16-le"),
        ]:
            self.assertEqual(self.computed(LLAMA, "-f", self.write("prompt", data)), expected)
            self.assertEqual(self.computed(LLAMA, stdin=data), expected)
