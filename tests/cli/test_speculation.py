"""Guesses that are checked in one pass change no token and no bit."""

from harness import LLAMA, MODELS, byte_tokens
from serving import ServerTest

# Three tokens in uneven shares: the reply often repeats itself, and often then does not.
BIASES = dict(zip(byte_tokens("ABC"), (102, 100, 100), strict=True))


class Speculation(ServerTest):
    def reply(self, *options, model=LLAMA):
        biases = [f"--logit-bias={token}+{bias}" for token, bias in BIASES.items()]
        return self.json(
            "run", model, "--raw", "ABC", "-n", 150, "--seed", 1, "--temp", 1, "--min-p", 0, *biases, *options
        )

    def check(self, *options, **model):
        plain, guessed = self.reply("--no-speculation", *options, **model), self.reply(*options, **model)
        for field in ("tokens", "logprobs", "text", "finish_reason"):
            self.assertEqual(guessed[field], plain[field], (field, options))
        self.assertEqual(plain["guessed_tokens"], 0)
        return guessed

    def test_right_and_wrong_guesses_change_nothing(self):
        replies = [self.check(), self.check(model=MODELS / "gemma3.gguf"), self.check("--cache-type", "q8_0")]
        self.assertGreater(sum(reply["right_guesses"] for reply in replies), 0)
        self.assertGreater(sum(reply["guessed_tokens"] - reply["right_guesses"] for reply in replies), 0)

    def test_limits_fall_inside_a_run_of_guesses(self):
        self.assertEqual(self.check("--temp", 0, "-c", 41)["finish_reason"], "length")
        self.assertEqual(self.check("--temp", 0, "--stop", "A" * 37)["text"], "")
        self.assertGreater(self.check("--temp", 0, "--micro-batch", 3)["right_guesses"], 0)

    def test_a_recurrent_model_replays_the_right_guesses(self):
        replies = [self.check("--seed", seed, model=MODELS / "qwen35.gguf") for seed in (1, 2, 3)]
        self.assertGreater(sum(reply["right_guesses"] for reply in replies), 0)
        self.assertGreater(sum(reply["guessed_tokens"] - reply["right_guesses"] for reply in replies), 0)

    def test_guesses_are_checked_where_the_policy_decodes(self):
        chip = ["--emulate", "rk3588-paper", "--temp", 0, "-n", 30]
        gated = self.check(*chip, "--policy", "gate:2")
        self.assertGreater(gated["right_guesses"], 0)
        self.assertEqual(gated["share"]["decode"]["npu"], 0)
        on_npu = self.reply(*chip, "--policy", "only:npu")
        self.assertGreater(on_npu["right_guesses"], 0)
        self.assertGreater(on_npu["share"]["decode"]["npu"], 0)

    def test_a_server_gives_the_same_reply_in_fewer_passes(self):
        body = {"prompt": "ABC", "n_predict": 150, "seed": 1, "temperature": 0.7, "n_probs": 2}
        body["logit_bias"] = list(BIASES.items())
        results = []
        for options in [], ["--no-speculation"]:
            server = self.serve("--no-disk-cache", *options)
            replies = [server.json("/completion", body)["completion_probabilities"] for _ in range(2)]
            results.append((replies, server.metric("n_decode_total")))
        self.assertEqual(results[0][0], results[1][0])
        self.assertLess(results[0][1], results[1][1])
