"""`troika bench`: its names, its statistics, and which passes it runs."""

import json
import statistics

from harness import LLAMA, CommandTest


class Bench(CommandTest):
    def test_lists_give_llama_benchs_tests_in_its_order(self):
        results = self.json("bench", LLAMA, "-p", "8,0", "-p", 16, "-n", 4, "-d", "70,0", "-r", 4)
        names = ["pp8 @ d70", "pp16 @ d70", "tg4 @ d70", "pp8", "pp16", "tg4"]
        self.assertEqual([result["test"] for result in results], names)
        for result in results:
            samples = result["samples"]
            self.assertEqual((len(samples), result["evidence"]), (4, "measured"))
            self.assertAlmostEqual(result["tokens_per_second"] / statistics.mean(samples), 1)
            self.assertAlmostEqual(result["stddev"] / statistics.stdev(samples), 1)

    def test_the_table_has_the_default_tests(self):
        done = self.succeeds("bench", LLAMA, "-r", 1)
        self.assertRegex(done.stdout, r"\Atest .*\npp512 +[\d.]+ +0.00 +measured\ntg128 +[\d.]+ +0.00 +measured\n\Z")
        self.assertIn("context 512 (what the tests need)", done.stderr)
        self.assertIn("context 64 (as asked)", self.succeeds("bench", LLAMA, "-p", 4, "-n", 0, "-c", 64).stderr)

    def test_zero_skips(self):
        self.assertEqual([result["test"] for result in self.json("bench", LLAMA, "-p", 0, "-n", 2)], ["tg2"])
        self.assertEqual(self.json("bench", LLAMA, "-p", 0, "-n", 0), [])

    def passes(self, *arguments):
        trace = self.folder / "trace.json"
        self.succeeds("bench", LLAMA, *arguments, "--trace", trace)
        return sum(event["name"] == "token_embd" for event in json.loads(trace.read_text())["traceEvents"])

    def test_there_is_one_warm_up_and_the_depth_is_computed_once(self):
        self.assertEqual(self.passes("-p", 8, "-n", 0, "-r", 3), 1 + 3)
        self.assertEqual(self.passes("-p", 0, "-n", 5, "-r", 3), 1 + 3 * 5)
        self.assertEqual(self.passes("-p", 8, "-n", 5, "-r", 3, "-d", 100), 1 + (1 + 3) + (1 + 3 * 5))

    def test_needs_no_tokenizer(self):
        model = self.llama_with()
        (model / "tokenizer.json").unlink()
        self.assertEqual(len(self.json("bench", model, "-p", 4, "-n", 2)), 2)

    def test_a_context_too_small_for_the_tests(self):
        self.fails("need 40 tokens.*holds 32", "bench", LLAMA, "-p", 30, "-n", 0, "-d", 10, "-c", 32)
