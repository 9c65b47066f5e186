"""Prompts scored by /v1/completions, as lm-evaluation-harness asks for them."""

import unittest

from harness import LLAMA
from serving import ServerTest

PATH = "/v1/completions"
SCORE = {"echo": True, "logprobs": 1, "temperature": 0, "seed": 1234}


class Scoring(ServerTest):
    def continued(self, server, text, length):
        """A prompt's tokens with `run`'s continuation of it, and the log-probabilities of that."""
        reply = self.json("run", LLAMA, "--raw", text, "-n", length, "--ignore-eos", "--seed", 1, "-t", 1)
        return server.json("/tokenize", {"content": text})["tokens"] + reply["tokens"], reply["logprobs"]

    def test_a_list_of_prompts_gets_the_log_probabilities_that_generating_gave(self):
        server = self.serve("-ub", 32)
        prompts, wanted = zip(
            *(self.continued(server, text, n) for text, n in [("A", 1), ("BC", 100), ("D", 7)]), strict=True
        )
        server.json(PATH, {"prompt": prompts[1], "max_tokens": 1})  # so that it is cached
        for max_tokens in [0, 1]:
            reply = server.json(PATH, SCORE | {"prompt": prompts, "max_tokens": max_tokens})
            self.assertEqual([choice["index"] for choice in reply["choices"]], [0, 1, 2])
            for choice, prompt, logprobs in zip(reply["choices"], prompts, wanted, strict=True):
                found, tops = choice["logprobs"]["token_logprobs"], choice["logprobs"]["top_logprobs"]
                self.assertEqual((found[0], len(found)), (None, len(prompt) + max_tokens))
                self.assertEqual(found[len(prompt) - len(logprobs) : len(prompt)], logprobs)
                self.assertTrue(all(max(top.values()) >= own for top, own in zip(tops[1:], found[1:], strict=True)))
            usage = reply["usage"]
            self.assertEqual(
                (usage["prompt_tokens"], usage["completion_tokens"]), (sum(map(len, prompts)), 3 * max_tokens)
            )

    def test_texts_in_a_list_are_answered_as_they_are_alone(self):
        server, body = self.serve(), {"max_tokens": 5, "seed": 1}
        alone = [server.json(PATH, body | {"prompt": text})["choices"][0]["text"] for text in ["A", "BC"]]
        self.assertEqual(
            [choice["text"] for choice in server.json(PATH, body | {"prompt": ["A", "BC"]})["choices"]], alone
        )

    def test_a_list_that_cannot_be_answered_is_refused_whole(self):
        server = self.serve()
        for fields, code, pattern in [
            ({"prompt": [[1], [1 << 20]]}, "invalid_value", "token id"),
            ({"prompt": ["A"] * 2049}, "invalid_value", "limit is 2048"),
            ({"prompt": ["ABCD" * 1024] * 257, "echo": True}, "invalid_value", "to echo"),
            ({"prompt": ["A", "B"], "stream": True}, "unsupported_parameter", "unstreamed"),
        ]:
            self.refused(server.request(PATH, fields | {"max_tokens": 1}), 400, code, pattern, "prompt")


if __name__ == "__main__":
    unittest.main()
