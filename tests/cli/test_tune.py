"""troika tune, its stored plans, and what auto does without them, on simulated chips."""

import json
import shutil

from harness import LLAMA, ROOT, CommandTest

# Written by `tune` for SHAPE, with CHIP and -p 1024 --budget 0.2. It stays as it is, so that a
# change which loses users' plans fails here.
STORED = ROOT / "tests/fixtures/stored/plans"
SHAPE = ROOT / "tests/fixtures/shapes/llama-8b-2-layers"
CHIP = ("--simulate", "ryzen-ai-370-paper", "--devices", "gpu,npu", "--quant", "q4_0")


class TuneTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.environment["TROIKA_HOME"] = self.home
        self.model = SHAPE

    def shape(self, kind, layers, width, inner, heads, vocabulary):
        (self.folder / f"{kind}{layers}").mkdir()
        config = {"model_type": kind, "num_hidden_layers": layers, "hidden_size": width, "intermediate_size": inner}
        config |= {"num_attention_heads": heads, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": vocabulary}
        config |= {"max_position_embeddings": 32768, "rms_norm_eps": 1e-5}
        return self.write(f"{kind}{layers}/config.json", json.dumps(config)).parent

    def bench(self, *options, prompt=1024, model=None):
        return self.json("bench", model or self.model, *(options or CHIP), "-p", prompt, "-n", 0, "-r", 1)[0]

    def rate(self, *options, **named):
        return self.bench(*options, **named)["tokens_per_second"]

    def tune(self, *options):
        return self.json("tune", self.model, *CHIP, "-p", 1024, "--budget", 0.2, *options)[0]

    def test_auto_finds_the_plan_for_its_range_and_chip(self):
        def elsewhere():
            return self.rate(prompt=512), self.rate(prompt=1025), self.rate(*CHIP, "--simulate", "ryzen-ai-350-paper")

        before, near, others = self.rate(), self.rate(prompt=1000), elsewhere()
        tuning = self.tune()
        self.assertAlmostEqual(self.rate() * tuning["best"]["seconds"], 1024, delta=0.1)
        self.assertGreater(self.rate(), before)
        self.assertGreater(self.rate(prompt=1000), near)
        self.assertEqual(elsewhere(), others)
        self.assertLessEqual(self.tune("--budget", 0.01)["best"]["seconds"], tuning["best"]["seconds"] * 1.000001)

    def test_a_stored_plan_still_loads_and_a_damaged_one_is_named_and_ignored(self):
        # The plan is of the paper's back end, under the name that its profile had then.
        profile = json.loads((ROOT / "profiles/ryzen-ai-370-paper.json").read_text()) | {"name": "ryzen-ai-370"}
        chip = (*CHIP, "--simulate", self.write("chip.json", json.dumps(profile)))
        untuned = self.rate(*chip, "--policy", "split")
        shutil.copytree(STORED, self.home / "plans")
        for options in (chip, (*CHIP, "--simulate", "ryzen-ai-370")):
            [prefill] = self.json("explain", self.model, *options, "-p", 1024, "-n", 0)["passes"]
            self.assertEqual(prefill["plan"], "tuned for latency at 1024 tokens")
        self.assertGreater(self.rate(*chip), untuned)
        (path,) = (self.home / "plans").iterdir()
        sound = json.loads(path.read_text())
        on_npu = [{"shares": [0, 0, 1, 0], "along": "m", "bubble_us": 0}] * len(sound["placements"])
        path.rename(self.folder / "plan.json")
        untuned = self.rate(*chip)
        changes = [{"in_flight": 0}, {"placements": []}, {"placements": on_npu}, {"micro_batches": [{"tokens": 1024}]}]
        for text in ["", json.dumps(sound)[:200], *(json.dumps(sound | change) for change in changes)]:
            path.write_text(text)
            done = self.succeeds("bench", self.model, *chip, "-p", 1024, "-n", 0, "-r", 1, "--json")
            self.assertEqual(done.stderr.count(str(path)), 1, done.stderr)
            self.assertEqual(json.loads(done.stdout)[0]["tokens_per_second"], untuned)

    def test_a_search_that_finds_nothing_leaves_a_plan_for_another_objective(self):
        short = ("tune", self.model, *CHIP, "-p", 32, "--budget")
        path = self.json(*short, 0.2, "--objective", "energy")[0]["path"]
        self.assertIsNone(self.json(*short, 0.01)[0]["path"])
        self.assertEqual([str(each) for each in (self.home / "plans").iterdir()], [path])

    def test_a_gpu_attends_over_a_q8_0_cache(self):
        trace = self.folder / "trace.json"
        self.bench(*CHIP, "--policy", "only:gpu", "--cache-type", "q8_0", "--trace", trace)
        events = [event["args"] for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
        self.assertEqual({event["device"] for event in events if event["stage"] == "attention"}, {"gpu"})

    def test_energy(self):
        self.tune()
        fastest = self.bench()
        self.tune("--objective", "energy")
        self.assertLess(self.bench()["joules_per_token"], fastest["joules_per_token"])
        alone = self.bench(*CHIP, "--policy", "only:gpu")
        self.assertAlmostEqual(alone["joules_per_token"] * alone["tokens_per_second"], 5 + 26, delta=0.01)
        self.assertIsNone(self.bench("--simulate", "rk3588-paper")["joules_per_token"])
        self.fails("no watts", "tune", self.model, "--simulate", "rk3588-paper", "--objective", "energy")

    def test_an_ablation_does_without_and_stores_nothing(self):
        self.assertEqual(self.tune("--without", "overlap")["in_flight"], 1)
        self.assertFalse((self.home / "plans").exists())

    def test_refusals(self):
        self.fails("nothing to tune", "tune", LLAMA, "-p", 16)
        self.fails("latency or energy", "tune", LLAMA, "--objective", "speed", status=2)
        self.fails("share one stored plan", "tune", LLAMA, "-p", "600,1000", status=2)
        self.fails("neither option", "tune", LLAMA, "--policy", "split", status=2)

    def test_untuned_auto_never_loses_to_split(self):
        model = self.shape("llama", 32, 4096, 14336, 32, 128256)
        for chip in (350, 370, 395):
            for prompt in (1024, 4096):
                options = (*CHIP, "--simulate", f"ryzen-ai-{chip}-paper", "--policy")
                auto, split = (self.rate(*options, it, prompt=prompt, model=model) for it in ("auto", "split"))
                self.assertGreaterEqual(auto, split, (chip, prompt))

    def test_untuned_auto_keeps_the_rk3588_busy(self):
        # By the profile's notes, a token takes the NPU 4.66 ms and the host 2.76, and the CPU would need 25.7 for the
        # matmuls: both are busy for 4.37 ms, less a little for conversions saved. That is 230 tokens/s.
        model = self.shape("qwen3", 28, 2048, 6144, 16, 151936)
        rate = self.rate("--simulate", "rk3588-paper", "--quant", "q8_0", prompt=512, model=model)
        self.assertTrue(0.9 * 230 < rate < 230)
