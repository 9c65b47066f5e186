"""Fill-in-the-middle. A prompt is right if it gives the very probabilities that the wanted tokens do."""

import json
import shutil

from harness import MODELS, byte_tokens
from serving import ServerTest

MARKS = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"]
PRE, SUF, MID, REPO, FILE = range(256, 261)
ONE_STEP = {"n_predict": 1, "temperature": 0, "n_probs": 3}


class Infill(ServerTest):
    def coder(self, *options, n_marks=5):
        folder = shutil.copytree(MODELS / "llama", self.folder / f"coder{n_marks}")
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        vocabulary = {spelling: token for spelling, token in tokenizer["model"]["vocab"].items() if token < 256}
        tokenizer["model"] |= {"vocab": vocabulary, "merges": []}
        for token, mark in enumerate(MARKS[:n_marks], PRE):
            tokenizer["added_tokens"].append({"id": token, "content": mark, "special": False})
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        return self.serve("--devices", "cpu", *options, model=folder)

    def assert_prompt(self, server, fields, *parts):
        tokens = [token for part in parts for token in (byte_tokens(part) if isinstance(part, str) else [part])]
        found = server.json("/infill", fields | ONE_STEP)
        wanted = server.json("/completion", {"prompt": tokens} | ONE_STEP)
        self.assertEqual(found["tokens_evaluated"], len(tokens))
        self.assertEqual(found["completion_probabilities"], wanted["completion_probabilities"])

    def test_the_prompt_is_llama_servers(self):
        fields = {"input_prefix": "a<|file_sep|>", "prompt": "b", "input_suffix": "c"}
        fields |= {"input_extra": [{"filename": "x.c", "text": "d"}, {"text": "e"}]}
        near = [PRE, "a<|file_sep|>b", SUF, "c", MID]
        files = [REPO, "myproject\n", FILE, "x.c\nd", FILE, "tmp\ne", FILE, "filename\n"]
        self.assert_prompt(self.coder("-c", 1024), fields, *files, *near)
        snippet = "\n\n--- snippet ---\n\n"
        self.assert_prompt(self.coder("-c", 1024, n_marks=3), fields, snippet, "d", snippet, "e", *near)

    def test_long_texts_keep_what_is_near_the_cursor(self):
        text = "".join(map(str, range(2000)))
        fields = {"input_prefix": text[:2000], "input_suffix": text}
        self.assert_prompt(self.coder("-c", 4096, n_marks=3), fields, PRE, text[512:2000], SUF, text[:510], MID)

    def test_the_cache_serves_each_keystroke(self):
        server, text = self.coder("-c", 4096), "".join(map(str, range(2000)))
        for length in range(2000, 2005):
            reply = server.json("/infill", {"input_prefix": text[:length], "input_suffix": "end"} | ONE_STEP)
            if length > 2000:
                self.assertEqual(reply["tokens_evaluated"] - reply["tokens_cached"], len("0") + len("end") + 2)

    def test_suffix(self):
        server = self.coder()
        greedy = {"max_tokens": 8, "temperature": 0, "ignore_eos": True, "logprobs": 1}
        wanted = server.json(
            "/v1/completions", {"prompt": [PRE, *byte_tokens("a"), SUF, *byte_tokens("b"), MID]} | greedy
        )
        fields = {"prompt": "a", "suffix": "b"}
        self.assertEqual(server.json("/v1/completions", fields | greedy)["choices"], wanted["choices"])
        options = {"num_predict": 8, "temperature": 0, "ignore_eos": True}
        reply = server.json("/api/generate", fields | {"stream": False, "options": options})
        self.assertEqual((reply["response"], reply["prompt_eval_count"]), (wanted["choices"][0]["text"], 5))
        reply = server.json("/api/generate", {"prompt": "", "suffix": "b", "stream": False, "options": options})
        self.assertEqual(reply["prompt_eval_count"], 4)
        self.assertIn("insert", server.json("/api/show", {"model": "any"})["capabilities"])
        reply = server.request("/v1/chat/completions", {"messages": [{"role": "user", "content": "a"}], "suffix": "b"})
        self.refused(reply, 400, "unsupported_parameter", param="suffix")

    def test_other_models_are_refused(self):
        server = self.serve()
        reply = server.request("/infill", {"input_prefix": "a", "input_suffix": "b"})
        self.refused(reply, 400, "unsupported_parameter", "does not support insert")
        self.assertNotIn("insert", server.json("/api/show", {"model": "any"})["capabilities"])
