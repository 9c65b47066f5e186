"""`troika perplexity`, against the same method worked through one token at a time with `run`."""

import json
import math

from harness import LLAMA, CommandTest, byte_tokens

TEXT = "PACK MY BOX WITH FIVE DOZEN JUGS"  # a token for each character


class Perplexity(CommandTest):
    def score(self, text, *arguments, model=LLAMA):
        return self.json("perplexity", model, "-f", self.write("text", text), *arguments)

    def logprob(self, before, character):
        (token,) = byte_tokens(character)
        return self.json("run", LLAMA, "--raw", before, "-n", 1, "-l", f"{token}+inf")["logprobs"][0]

    def assert_scores(self, result, chunks, start=None):
        """`start` takes the place of each chunk's first token."""
        logprobs = [
            self.logprob((start or chunk[0]) + chunk[1:place], chunk[place])
            for chunk in chunks
            for place in range(len(chunk) // 2 + 1, len(chunk))
        ]
        self.assertEqual((result["tokens"], result["chunks"]), (len(logprobs), len(chunks)))
        self.assertAlmostEqual(result["perplexity"], math.exp(-sum(logprobs) / len(logprobs)), places=8)

    def test_scores_the_second_half_of_each_whole_chunk(self):
        self.assert_scores(self.score(TEXT, "-c", 9), [TEXT[:9], TEXT[9:18], TEXT[18:27]])
        self.assert_scores(self.score(TEXT, "-c", 8, "--chunks", 2), [TEXT[:8], TEXT[8:16]])

    def test_bos_replaces_each_chunks_first_token(self):
        result = self.score(TEXT, "-c", 12, model=self.llama_asking_for_bos())
        self.assert_scores(result, ["?" + TEXT[:11], TEXT[11:23]], start="<|endoftext|>")

    def test_a_chunk_longer_than_one_pass(self):
        text = (TEXT * 5)[:134]
        self.assert_scores(self.score(text, "-c", 134), [text])

    def test_a_short_text_is_one_shorter_chunk(self):
        done = self.succeeds("perplexity", LLAMA, "-f", "-", "--json", stdin=b"SHORT\n")
        self.assertIn("5 tokens, fewer than a chunk of 512", done.stderr)
        self.assert_scores(json.loads(done.stdout), ["SHORT"])
        self.fails("too short", "perplexity", LLAMA, "-f", self.write("text", "AB"))
        self.fails("too short", "perplexity", LLAMA, "-f", self.write("text", ""))

    def test_a_control_tokens_spelling_is_text(self):
        self.assertGreater(self.score("<|im_end|>")["context"], 5)

    def test_a_policy_does_not_diverge_from_one_with_the_same_bits(self):
        alone = self.score(TEXT, "-c", 16)
        self.assertNotIn("kl", alone)
        self.assertEqual(self.score(TEXT, "-c", 16, "--against", "only:cpu"), alone | {"kl": 0})

    def test_plain_output(self):
        done = self.succeeds("perplexity", LLAMA, "-f", self.write("text", TEXT), "-c", 16, "--against", "auto")
        self.assertRegex(
            done.stdout, r"\Aperplexity [\d.]+ \+/- [\d.]+ \(14 tokens .*\nKL divergence from auto: 0.0+\n"
        )
