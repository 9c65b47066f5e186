"""Draft models and heads: how they are found, when they are refused, and that they change no reply."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

from harness import LLAMA, MODELS
from serving import CHAT, HELLO, TOOL_TEMPLATE, Script, ServerTest, tool

HEADS = MODELS.parent / "heads"
GEMMA, ASSISTANT = MODELS / "gemma4.gguf", HEADS / "mtp-gemma4.gguf"
EXPERTS, EXPERTS_LAYER = MODELS / "qwen35moe.gguf", HEADS / "mtp-qwen35moe.gguf"

# A tiny model's logits are nearly flat, so chance chooses most tokens, and a draft with the same random numbers agrees.
SAMPLING = ["--temp", 1, "--top-k", 0, "--top-p", 1, "--min-p", 0, "--seed", 5, "--ignore-eos"]


class Drafts(ServerTest):
    def reply(self, model, *options, prompt="ABC"):
        return self.json("run", model, "--raw", prompt, "-n", 80, *SAMPLING, *options)

    def check(self, model, *options, **prompt):
        plain = self.reply(model, *options, "--no-speculation", **prompt)
        guessed = self.reply(model, *options, **prompt)
        for field in "tokens", "logprobs":
            self.assertEqual(guessed[field], plain[field], (model, options))
        self.assertEqual(plain["guessed_tokens"], 0)
        self.assertGreater(guessed["right_guesses"], 0, (model, options))
        return guessed

    def drafter(self, model, *options):
        log = self.succeeds("run", model, "--raw", "A", "-n", 4, "--ignore-eos", *options).stderr
        self.assertEqual("drafted by" in log, "guesses were right" in log)
        return "".join(re.findall(r"drafted by (.*) \(", log))

    def test_a_draft_model_changes_no_token(self):
        for model, draft in ("llama", "gemma3"), ("qwen35", "llama"), ("gemma3", "qwen35"), ("lfm2", "llama"):
            self.check(MODELS / f"{model}.gguf", "-md", MODELS / f"{draft}.gguf")
        self.check(LLAMA, "--model-draft", MODELS / "llama", "--temp", 0, "--repeat-penalty", 1.5, "-c", 40)

    def test_a_text_may_be_longer_than_the_drafts_context(self):
        draft = self.llama_with()
        config = json.loads((draft / "config.json").read_text()) | {"max_position_embeddings": 48}
        (draft / "config.json").write_text(json.dumps(config))
        self.check(LLAMA, "-md", draft, prompt="".join(map(str, range(200))))

    def test_a_head_changes_no_token(self):
        self.check(HEADS / "qwen35.gguf", prompt="".join(map(str, range(150))))
        self.check(HEADS / "qwen35", "--micro-batch", 3, "-c", 40)
        self.check(EXPERTS, "-md", EXPERTS_LAYER)
        self.check(GEMMA, "-md", ASSISTANT, "--cache-type", "q8_0")

    def test_an_image_is_passed_over_by_the_draft(self):
        vision = MODELS.parent / "vision"
        command = ["run", vision / "qwen35", "WHAT", "--image", vision / "wide.png", "-n", 40, *SAMPLING]
        plain, guessed = self.json(*command, "--no-speculation"), self.json(*command, "-md", vision / "qwen35")
        self.assertEqual(guessed["logprobs"], plain["logprobs"])
        self.assertGreater(guessed["right_guesses"], 0)

    def test_a_head_guesses_for_a_model_on_an_accelerator(self):
        for model in [HEADS / "qwen35.gguf"], [GEMMA, "-md", ASSISTANT]:
            reply = self.reply(*model, "--emulate", "ryzen-ai-370", "--policy", "only:gpu", "-n", 12)
            self.assertGreater(reply["right_guesses"], 0)
            self.assertGreater(reply["share"]["decode"]["gpu"], 0.5)

    def test_a_recurrent_model_on_an_accelerator_replays_what_it_cannot_keep(self):
        chip = ["--emulate", "ryzen-ai-370", "--policy", "only:gpu", "-n", 24, "--temp", 0.5]
        reply = self.check(HEADS / "qwen35.gguf", *chip)
        self.assertGreater(reply["guessed_tokens"], reply["right_guesses"])

    def test_the_head_that_fits_is_found_beside_its_model(self):
        self.assertEqual(self.drafter(HEADS / "qwen35.gguf"), "its own MTP layer")
        self.assertEqual(self.drafter(HEADS / "qwen35.gguf", "--no-speculation"), "")
        (self.folder / "Q8_0").mkdir()
        gemma = shutil.copy(GEMMA, self.folder / "Q8_0/gemma4-Q8_0.gguf")
        self.write("mtp-gemma4-Q8_0.gguf", b"GGUF, cut short")
        layer = shutil.copy(EXPERTS_LAYER, self.folder)
        self.assertEqual(self.drafter(gemma), "")
        shutil.copy(ASSISTANT, self.folder / "mtp-another.gguf")
        folder = shutil.copytree(HEADS / "gemma4-assistant", self.folder / "gemma4-assistant")
        self.assertEqual(self.drafter(gemma), str(folder))
        self.assertEqual(self.drafter(shutil.copy(EXPERTS, self.folder)), str(layer))

    def test_a_draft_that_does_not_fit_is_refused(self):
        other = self.llama_with()
        tokenizer = json.loads((other / "tokenizer.json").read_text())
        vocabulary = tokenizer["model"]["vocab"]
        vocabulary["A"], vocabulary["B"] = vocabulary["B"], vocabulary["A"]
        (other / "tokenizer.json").write_text(json.dumps(tokenizer))
        narrow = shutil.copytree(HEADS / "gemma4-assistant", self.folder / "narrow")
        config = json.loads((narrow / "config.json").read_text())
        config["text_config"]["num_key_value_heads"] = 2
        (narrow / "config.json").write_text(json.dumps(config))
        for model, draft, reason in (
            (LLAMA, other, "its vocabulary differs from the model's at token 32"),
            (LLAMA, ASSISTANT, "it is Gemma 4's assistant, and the model is a llama"),
            (GEMMA, EXPERTS_LAYER, "it is Qwen3.5's MTP layer, and the model is a gemma4"),
            (GEMMA, narrow, "its layer 0 reads 2 KV heads of size 16, which the model lacks"),
            (LLAMA, self.write("empty.gguf", b""), "empty"),
        ):
            self.fails(f"cannot be the draft: .*{reason}", "run", model, "--raw", "A", "-md", draft)
        self.fails("cannot be the draft", "serve", LLAMA, "--port", 0, "-md", other)
        self.fails("the draft: .*absent.gguf", "run", LLAMA, "--raw", "A", "-md", self.folder / "absent.gguf")
        self.fails("-md needs a MODEL", "serve", "-md", LLAMA, status=2)
        self.fails("only guesses for a Gemma 4 model", "run", ASSISTANT, "--raw", "A")

    def test_the_draft_counts_against_the_budget(self):
        def size(*options):
            return self.serve("--no-disk-cache", *options).json("/api/ps")["models"][0]["size"]

        self.assertGreater(size("-md", LLAMA), size() + 100_000)
        command = ["run", HEADS / "qwen35.gguf", "--raw", "A", "-n", 1, "-c", 8192, "-t", 1]
        needed = int(re.search(r"needs (?:at least )?(\d+) MiB", self.troika(*command, "--memory", "2M").stderr)[1])
        tight = [*command, "--micro-batch", 32, "--memory", f"{needed}M"]
        self.assertRegex(self.succeeds(*tight).stderr, "head for guessing is not used: .*too little memory")
        self.fails("draft.*too little memory", *tight, "-md", LLAMA)

    def test_requests_at_once_and_schemas_keep_their_replies(self):
        schema = {"type": "array", "items": {"type": "string", "minLength": 20}, "minItems": 3}
        sampling = {"n_predict": 60, "temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "n_probs": 1}
        bodies = [sampling | {"prompt": f"AB{seed}", "seed": seed, "ignore_eos": True} for seed in range(3)]
        bodies.append(sampling | {"prompt": "ABC", "seed": 9, "json_schema": schema})

        def ask(model, *options):
            server = self.serve("--no-disk-cache", *options, model=model)
            with ThreadPoolExecutor(len(bodies)) as pool:
                replies = list(pool.map(lambda body: server.json("/completion", body), bodies * 2))
            return [reply["completion_probabilities"] for reply in replies], [reply["timings"] for reply in replies]

        for model, *options in [LLAMA, "-md", MODELS / "llama"], [HEADS / "qwen35.gguf"], [GEMMA, "-md", ASSISTANT]:
            guessed, timings = ask(model, *options)
            self.assertEqual(guessed, ask(model, "--no-speculation")[0])
            self.assertGreater(sum(timing["draft_n_accepted"] for timing in timings), 0)
            self.assertIn("draft_saved_ms", timings[0])

    def test_a_required_call_is_the_same_with_a_draft(self):
        model = Script(self.folder, [], TOOL_TEMPLATE).model
        tools = [tool("note", text={"type": "string", "minLength": 30, "maxLength": 30})]
        body = {"messages": HELLO, "tools": tools, "tool_choice": "required", "parallel_tool_calls": False, "seed": 3}
        body |= {"reasoning_effort": "none", "max_tokens": 300}
        guessed, plain = (
            self.serve(*how, model=model).json(CHAT, body) for how in (["-md", model], ["--no-speculation"])
        )
        calls = [reply["choices"][0]["message"]["tool_calls"][0]["function"] for reply in (guessed, plain)]
        self.assertEqual(calls[0], calls[1])
        self.assertGreater(guessed["timings"]["draft_n_accepted"], 0)
