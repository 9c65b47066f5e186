"""Policies on simulated and emulated chips, and devices that fail. Simulated times are arithmetic, not timings."""

import json
import os
import unittest

from harness import LLAMA, ROOT, CommandTest

QUICK = ROOT / "tests/fixtures/profiles/quick.json"
QWEN3_1_7B = {
    "model_type": "qwen3",
    "hidden_size": 2048,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "intermediate_size": 6144,
    "vocab_size": 151936,
    "tie_word_embeddings": True,
    "max_position_embeddings": 40960,
    "rope_theta": 1000000.0,
    "rms_norm_eps": 1e-06,
}
PROMPT = "THE SAME ANSWER FROM ANY DEVICES " * 3


class PlacementTest(CommandTest):
    def simulate(self, *options, **shape):
        """Tokens a second on the RK3588, by test."""
        self.write("config.json", json.dumps(QWEN3_1_7B | shape))
        rows = self.json("bench", self.folder, "--quant", "q8_0", "--simulate", "rk3588-paper", "-r", 1, *options)
        self.assertEqual({row["evidence"] for row in rows}, {"simulated"})
        return {row["test"]: row["tokens_per_second"] for row in rows}

    def tasks(self):
        events = json.loads((self.folder / "trace.json").read_text())["traceEvents"]
        return [event for event in events if event["ph"] == "X"]

    def traced(self):
        return "--trace", self.folder / "trace.json"


class Rk3588(PlacementTest):
    def test_the_papers_table(self):
        for policy, published in {
            "only:cpu": (35.49, 9.43),
            "gate:1": (131.42, 5.03),
            "gate:32": (135.28, 9.52),
        }.items():
            for ours, theirs in zip(self.simulate("--policy", policy).values(), published, strict=True):
                self.assertAlmostEqual(ours / theirs, 1, delta=0.1, msg=policy)

    def test_auto_beats_the_gate_and_keeps_the_cpus_decode(self):
        auto, gate = self.simulate(), self.simulate("--policy", "gate:32")
        self.assertGreaterEqual(auto["pp512"], 1.1 * gate["pp512"])
        self.assertGreaterEqual(auto["tg128"], 0.999 * gate["tg128"])

    def test_auto_never_loses_to_one_device(self):
        lengths = ("-n", 0, "-p", ",".join(map(str, [*range(1, 41), *range(47, 512, 29), 512])))
        auto, cpu, npu = (self.simulate("--policy", policy, *lengths) for policy in ("auto", "only:cpu", "gate:1"))
        for test, rate in auto.items():
            self.assertGreaterEqual(rate, 0.99 * max(cpu[test], npu[test]), test)

    def on_npu(self, *options, **shape):
        self.simulate("-n", 0, *self.traced(), *options, **shape)
        return [task for task in self.tasks() if task["args"]["device"] == "npu"]

    def test_the_gate_is_on_rows_alone(self):
        self.assertEqual(self.on_npu("--policy", "gate:32", "-p", 31), [])
        passed = self.on_npu("--policy", "gate:32", "-p", 32)
        self.assertEqual({tuple(task["args"]["split"]["m"]) for task in passed}, {(0, 32)})
        self.assertEqual(len(self.on_npu("--policy", "gate:1", "-p", 1)), 2 * 197)  # the warm-up, and one token

    def test_a_misaligned_matmul_stays_on_the_cpu(self):
        names = {task["name"] for task in self.on_npu("--policy", "gate:1", "-p", 64, intermediate_size=6144 + 32)}
        self.assertIn("ffn_down", names)  # K needs a multiple of 32
        self.assertNotIn("ffn_up", names)  # and N of 64

    def test_ork_variables(self):
        short = ("-p", 40, "-n", 2)
        expected = {policy: self.simulate("--policy", policy, *short) for policy in ("gate:1", "gate:41", "only:cpu")}
        for rows in (1, 41):
            self.environment["ORK_MINM"] = str(rows)
            self.assertEqual(self.simulate(*short), expected[f"gate:{rows}"])
        self.assertEqual(self.simulate("--policy", "gate:1", *short), expected["gate:1"])
        self.environment["ORK_OFF"] = "1"
        self.assertEqual(self.simulate(*short), expected["only:cpu"])
        self.fails("ORK_OFF", "bench", self.folder, "--simulate", "rk3588-paper", "--policy", "only:npu")
        self.environment |= {"ORK_OFF": "0", "ORK_MINM": "many"}
        self.fails("ORK_MINM", "bench", self.folder, "--simulate", "rk3588-paper")

    def test_a_slow_device_is_left_unused(self):
        profile = json.loads((ROOT / "profiles/rk3588-paper.json").read_text())
        profile["devices"][1] |= {"rates": {"any": {"gmac_per_s": 0.5}}, "gb_per_s": 0.1}
        slow = self.write("slow.json", json.dumps(profile))
        self.assertEqual(self.on_npu("--simulate", slow, "-p", "1,64,512"), [])

    def test_a_third_device_is_not_forced_on_the_others(self):
        large = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32}  # worth a search
        for chip in ("ryzen-ai-350-paper", "ryzen-ai-395-paper"):
            three, two = (
                self.simulate("--simulate", chip, "-p", 4096, "-n", 0, "--devices", devices, **large)["pp4096"]
                for devices in ("cpu,gpu,npu", "gpu,npu")
            )
            self.assertGreaterEqual(three, 0.98 * two, chip)

    def test_activations_do_not_grow_with_the_prompt(self):
        self.simulate("-n", 0, "-p", 9000, *self.traced(), num_hidden_layers=2)
        lives = {}
        for task in self.tasks():
            start, end, rows = lives.get(task["args"]["micro_batch"], (task["ts"], 0, 0))
            lives[task["args"]["micro_batch"]] = (
                start,
                task["ts"] + task["dur"],
                max(rows, task["args"]["split"]["m"][1]),
            )
        for now, _, _ in lives.values():
            self.assertLessEqual(sum(rows for start, end, rows in lives.values() if start <= now + 0.01 < end), 2048)


class OwnBackEnds(PlacementTest):
    def rate(self, change, *options):
        """Of a long prompt on the RK3588, with its devices changed."""
        profile = json.loads((ROOT / "profiles/rk3588.json").read_text())
        profile["devices"] = change(*profile["devices"])
        chip = self.write("chip.json", json.dumps(profile))
        return self.simulate("--simulate", chip, "-p", 2048, "-n", 0, *options, num_hidden_layers=6)["pp2048"]

    def test_little_cores_convert_only_where_that_pays(self):
        without = self.rate(lambda cpu, npu, little: [cpu, npu])
        self.assertGreater(self.rate(lambda *same: same, *self.traced()), 1.04 * without)
        on_little = {task["name"] for task in self.tasks() if task["args"]["device"] == "cpu:little"}
        self.assertTrue(on_little and all("convert" in name for name in on_little), on_little)
        self.assertEqual(self.rate(lambda cpu, npu, little: [cpu, npu, little | {"convert_slowdown": 50}]), without)

    def test_a_slow_gpu_is_not_made_home(self):
        rates = {"rates": {"any": {"gmac_per_s": 20}}, "attention_gmac_per_s": 5, "row_gvalues_per_s": 0.5}
        gpu = {"name": "gpu", "gb_per_s": 8, "submit_us": 300, "op_us": 50, **rates}
        for policy, least in (("auto", 0.995), ("gate:32", 1)):
            beside = self.rate(lambda cpu, npu, little: [cpu, gpu, npu, little], "--policy", policy)
            self.assertGreaterEqual(beside, least * self.rate(lambda *same: same, "--policy", policy), policy)

    def test_the_ryzen_npu_has_room_for_only_the_first_layers_of_a_huge_model(self):
        huge = {"hidden_size": 8192, "intermediate_size": 28672, "num_attention_heads": 64, "num_hidden_layers": 30}
        self.simulate("--simulate", "ryzen-ai-370", "--policy", "only:npu", "-n", 0, *self.traced(), **huge)
        # A layer's 856 M weights take 0.963 GB at 9 bits, so 20 GB hold 20 layers and most of the next.
        self.assertEqual(max(task["args"]["layer"] for task in self.tasks() if task["args"]["device"] == "npu"), 20)


class Answers(PlacementTest):
    def answer(self, *options):
        return self.json("run", LLAMA, "--raw", PROMPT, "--temp", 0, "-n", 6, "--ignore-eos", *options)

    def assert_right(self, reply):
        plain = self.answer()
        self.assertEqual(reply["tokens"], plain["tokens"])
        for found, wanted in zip(reply["logprobs"], plain["logprobs"], strict=True):
            self.assertAlmostEqual(found, wanted, delta=1e-4)

    def test_every_policy_when_emulated(self):
        for policy in ("auto", "only:npu", "only:cpu:little", "gate:32", "npu-first", "split", "overlap"):
            reply = self.answer("--emulate", QUICK, "--policy", policy)
            self.assert_right(reply)
            self.assertEqual(reply["evidence"], "emulated")
            self.assertAlmostEqual(sum(reply["share"]["prefill"].values()), 1)
        gated = self.answer("--emulate", QUICK, "--policy", "gate:32")["share"]
        self.assertGreater(gated["prefill"]["npu"], 0.5)
        self.assertEqual(gated["decode"]["cpu"], 1)

    def test_little_cores_convert_when_emulated_and_may_fail(self):
        chip = json.loads(QUICK.read_text())
        cpu, _, npu = chip["devices"]
        npu |= {"rates": {"any": {"gmac_per_s": 300}}, "gb_per_s": 50, "convert_in_ns": 1, "convert_out_ns": 1}
        chip["devices"] = [cpu, npu, {"name": "cpu:little", "converts_only": True, "convert_slowdown": 0.5}]
        options = ("--emulate", self.write("chip.json", json.dumps(chip)), *self.traced())
        for fault, used in (("", True), ("cpu:little:error:1", False)):
            self.environment["TROIKA_EMULATE_FAULT"] = fault
            self.assert_right(self.answer(*options))
            self.assertEqual(sum(task["args"]["device"] == "cpu:little" for task in self.tasks()) > 1, used)

    @unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "needs two cores")
    def test_two_groups_of_cores_overlap(self):
        names = [f"cpu:{core}" for core in sorted(os.sched_getaffinity(0))[:2]]
        reply = self.answer("--devices", ",".join(names), "--policy", "overlap", *self.traced())
        self.assert_right(reply)
        self.assertEqual(set(reply["share"]["prefill"]), set(names))
        self.assertGreater(min(reply["share"]["prefill"].values()), 0.2)
        self.assertEqual({task["args"]["stage"] for task in self.tasks()}, {"g1", "attention", "g2"})

    def test_a_device_that_fails_is_dropped(self):
        for fault in ("npu:error:1", "npu:error:9", "npu:error:20", "npu:hang:20"):
            self.environment["TROIKA_EMULATE_FAULT"] = fault
            done = self.succeeds(
                "run",
                LLAMA,
                "--raw",
                PROMPT,
                "--temp",
                0,
                "-n",
                6,
                "--ignore-eos",
                "--json",
                "--emulate",
                QUICK,
                "--policy",
                "gate:1",
            )
            self.assertEqual(done.stderr.count("the npu failed, and is no longer used"), 1, done.stderr)
            self.assert_right(json.loads(done.stdout))

    def test_under_only_a_failure_is_an_error(self):
        for fault, cause in {"npu:error:3": "the job failed", "npu:hang:3": "did not finish"}.items():
            self.environment["TROIKA_EMULATE_FAULT"] = fault
            self.fails(f"the npu failed: .*{cause}", "run", LLAMA, "hi", "--emulate", QUICK, "--policy", "only:npu")


class Reconfiguring(PlacementTest):
    def test_a_reply_pays_once_for_configuring_the_npu(self):
        shape = {"hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32, "vocab_size": 32064}
        heads = {"num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 96}
        awq = {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm"}}
        self.write("config.json", json.dumps(QWEN3_1_7B | shape | heads | awq))
        options = ("--quant", "q4_0", "--simulate", "ryzen-ai-350-paper", "-p", 0, "-n", 32, "-r", 1)
        auto, split = (
            self.json("bench", self.folder, *options, "--policy", policy)[0]["tokens_per_second"]
            for policy in ("auto", "split")
        )
        self.assertGreaterEqual(auto, 0.999 * split)


class Mistakes(PlacementTest):
    def test_a_fault_that_could_never_happen_is_refused(self):
        for fault in ("npu", "npu:crash:1", "npu:error:", "npu:error:0", "npu:hang:-1", "npu:error:2x", "tpu:error:1"):
            self.environment["TROIKA_EMULATE_FAULT"] = fault
            self.fails("want DEVICE:error:N", "run", LLAMA, "hi", "--emulate", QUICK)

    def test_wrong_usage(self):
        for cause, *options in (
            ("not both", "--emulate", "rk3588-paper", "--simulate", "rk3588-paper"),
            ("needs --emulate", "--stretch", 2),
            ("overlap", "--devices", "cpu:0-1,cpu:1"),
            ("groups of cores", "--devices", "cpu:1-0"),
            ("leaves out", "--simulate", "rk3588-paper", "--devices", "cpu", "--policy", "gate:32"),
            ("gate:ROWS", "--policy", "gate:0"),
        ):
            self.fails(cause, "bench", LLAMA, *options, status=2)
        self.fails("use --emulate", "run", LLAMA, "hi", "--simulate", "rk3588-paper", status=2)

    def test_what_is_not_there(self):
        self.fails("unknown chip .*rk3588-paper", "bench", LLAMA, "--simulate", "rk9999")
        self.fails("no gpu device", "bench", LLAMA, "--simulate", "rk3588-paper", "--devices", "gpu")
        self.fails("core 1000 is not among", "bench", LLAMA, "--devices", "cpu:1000")

    def test_a_bad_profile_is_named(self):
        for cause, change in {
            'device 3: unknown field "submit_ms"': {"submit_ms": 1},
            '"k_step" must be a power of two': {"k_step": 48},
            '"gb_per_s" must be a number': {"gb_per_s": -1},
            "unknown type": {"rates": {"Q9": {"gmac_per_s": 1}}},
            '"name" must be': {"name": 'npu"'},
        }.items():
            profile = json.loads(QUICK.read_text())
            profile["devices"][2] |= change
            self.fails(
                f"bad.json: .*{cause}", "bench", LLAMA, "--simulate", self.write("bad.json", json.dumps(profile))
            )
        self.fails("cut.json", "bench", LLAMA, "--simulate", self.write("cut.json", QUICK.read_text()[:200]))
