"""The GPU, on Mesa's software driver. The stand-in loader makes that look like other GPUs, or fail.

LAVAPIPE may name the manifest of another build of that driver. LAVAPIPE_WITH_MATRICES names one that has cooperative
matrices, as scripts/check-shaders does."""

import json
import os
import re
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

from harness import LLAMA, MODELS, ROOT, TROIKA, CommandTest, capped
from images import VISION, WIDE

BUILT = TROIKA.parent / "tests/stand_ins/vulkan"
VULKAN = Path("/usr/share/vulkan")
DRIVER = os.environ.get("LAVAPIPE") or next(iter(VULKAN.glob(f"icd.d/lvp_icd*{os.uname().machine}.json")), None)
DRIVER = DRIVER or next(iter(VULKAN.glob("icd.d/lvp_icd.json")), None)
WITH_MATRICES = os.environ.get("LAVAPIPE_WITH_MATRICES")
BOTH = ("--devices", "cpu,gpu", "-t", 1)
RUN = ("run", LLAMA, "THE SAME ANSWER FROM ANY DEVICES " * 2, "--raw", "--temp", 0, "-n", 4, "--ignore-eos")
PATIENCE_S = 300  # the driver compiles each shader to machine code


def tasks_in(trace):
    return [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]


@unittest.skipUnless((BUILT / "vulkan_probe").exists(), "troika was built without the GPU")
@unittest.skipUnless(DRIVER, "Mesa's lavapipe is not installed")
class VulkanTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.environment |= {
            "VK_ICD_FILENAMES": DRIVER,
            "MESA_SHADER_CACHE_DIR": TROIKA.parent / "mesa-cache",
            "GALLIVM_PERF": "nopt",  # compiling takes longer than these jobs run
            "LP_NUM_THREADS": "1",
            # The driver is unloaded before the leak check, which then finds its globals' memory unreachable.
            "LSAN_OPTIONS": "detect_leaks=0",
        }

    def validate(self):
        """The layer reports on stdout, so whatever it says spoils the output that a test reads."""
        for name in os.environ.keys() & {"VK_LAYER_PATH", "LD_LIBRARY_PATH"}:  # for a layer outside the system
            self.environment[name] = os.environ[name]
        self.environment["VK_INSTANCE_LAYERS"] = "VK_LAYER_KHRONOS_validation"

    def stand_in(self, **settings):
        self.environment["TROIKA_VULKAN_LOADER"] = BUILT / "libvulkan_loader.so"
        self.environment |= {f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}

    def probe(self, *arguments):
        command = [BUILT / "vulkan_probe", *map(str, arguments)]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=PATIENCE_S)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done

    def check(self, most_rows, *subjects):
        lines = self.probe("check", most_rows, *subjects).stdout.splitlines()
        errors = {subject: float(error) for subject, error in map(str.split, lines)}
        self.assertGreaterEqual(len(errors), len(subjects))
        return errors

    def plans_agree(self, model, rounds=8, tolerance=2e-3):
        done = self.probe("plans", model, rounds)
        self.assertTrue(0 < float(done.stdout) < tolerance, done.stdout)
        return done.stderr

    def runs_alone(self, model, cache_type="f16", tolerance=3e-3):
        """With the CPU's answers, no task left to the CPU, and one submission for a token."""
        self.stand_in()
        error, on_cpu, submissions = self.probe("alone", model, cache_type).stdout.split()
        self.assertEqual((on_cpu, submissions), ("0", "1"))
        self.assertTrue(0 < float(error) < tolerance, error)

    def reply(self, *options, **how):
        done = self.succeeds(*RUN, "--json", *options, timeout=PATIENCE_S, **how)
        return json.loads(done.stdout) | {"notes": done.stderr}

    def agrees(self, *options):
        """Runs on both devices, and expects the CPU's reply."""
        self.probe("profile")
        wanted, found = self.reply("--devices", "cpu"), self.reply(*BOTH, *options)
        self.assertEqual(found["tokens"], wanted["tokens"])
        for ours, theirs in zip(found["logprobs"], wanted["logprobs"], strict=True):
            self.assertAlmostEqual(ours, theirs, delta=0.01)
        return found


class Shaders(VulkanTest):
    def test_the_validation_layer_loads(self):
        self.validate()
        self.environment["VK_LOADER_DEBUG"] = "layer"
        self.assertRegex(self.probe("profile").stderr, "Insert instance layer .?VK_LAYER_KHRONOS_validation")

    def test_each_check_blames_its_own_shaders(self):
        self.stand_in(fault="subgroups")
        done = self.troika("doctor", "--checks", "--json", *BOTH, timeout=PATIENCE_S)
        states = {one["name"]: one["state"] for one in json.loads(done.stdout)["findings"] if "name" in one}
        self.assertEqual((done.returncode, states.pop("vulkan/subgroups")), (1, "problem"))
        self.assertIn(states.pop("vulkan/matrices"), ("problem", "absent"))  # those shaders use subgroups too
        self.assertEqual((states["vulkan/plain-shaders"], states["vulkan/shared-memory"]), ("ok", "ok"))
        self.assertNotIn("problem", states.values())

    def test_every_type_is_decoded(self):
        errors = self.check(1, "all")
        self.assertGreaterEqual(len(errors), 25)
        self.assertLess(max(errors.values()), 2e-5)

    def test_the_widest_matmul(self):
        self.assertEqual([self.probe("knows", n).stdout for n in (1_048_560, 1_048_561)], ["1\n", "0\n"])

    def test_integer_tiles(self):
        self.validate()
        self.check(100, "Q6_K", "Q8_0")

    def test_the_plain_path_and_the_other_operations(self):
        self.validate()
        self.environment["TROIKA_VULKAN_WITHOUT"] = "integer-dot,subgroups,import"
        self.check(100, "Q4_K", "7x80", "experts:Q4_K", "recurrent:24x40")

    def test_a_real_gpus_tiles(self):
        """A software driver gets only the smallest."""
        self.stand_in(gpu="integrated")
        self.assertLess(self.check(100, "Q4_0")["Q4_0"], 2e-5)

    def test_operations_that_are_cut_into_parts(self):
        lines = self.probe("parts", 100, "Q8_0", "experts:Q8_0", "7x80").stdout.splitlines()
        self.assertEqual([float(line.split()[1]) < 1e-3 for line in lines], [True] * 3, lines)

    def test_deep_attention_is_many_short_submissions(self):
        """Whole, it would outlast the 2 s after which amdgpu resets the GPU."""
        self.stand_in(fault="all", counts=self.folder / "counts")
        self.probe("deep", 2048, 131072)
        multiply_adds = 2048 * 131072 * 2 * 4096
        self.assertTrue(1 <= int((self.folder / "counts").read_text().split()[0]) / (multiply_adds / 2e10) < 1.5)


class Architectures(VulkanTest):
    def test_every_one_runs_alone(self):
        models = [*MODELS.glob("*.gguf"), *MODELS.with_name("embedders").glob("*.gguf")]
        unneeded = ("-ollama", "-split", "bert-reranker")  # twins of others, and a file that troika refuses
        models = [model for model in models if not any(word in model.name for word in unneeded)]
        self.assertGreaterEqual(len(models), 25)
        for model in sorted(models):
            with self.subTest(model.name):
                # The CPU rounds the activations of quantised weights to 8 bits.
                self.runs_alone(model, tolerance=0.05 if "mxfp4" in model.name else 3e-3)

    def test_image_towers(self):
        self.probe("profile")
        for name, without in ("gemma3", ""), ("qwen3vl", "sharing"), ("gemma4", "sharing"):
            with self.subTest(name):
                self.environment["TROIKA_VULKAN_WITHOUT"] = without
                asked = ("run", VISION / name, "WHAT", "--image", WIDE, "--temp", 0, "-n", 2, "--ignore-eos")
                trace = self.folder / "trace.json"
                wanted = self.json(*asked, "--devices", "cpu")
                found = self.json(*asked, *BOTH, "--policy", "only:gpu", "--trace", trace, timeout=PATIENCE_S)
                # These towers' patches have an odd side, so their pixels are no multiple of 4, as published ones' are.
                on_cpu = {task["name"] for task in tasks_in(trace) if task["args"]["device"] == "cpu"}
                self.assertEqual(on_cpu, {"tower patch_embd"})
                self.assertEqual(found["tokens"], wanted["tokens"])
                for ours, theirs in zip(found["logprobs"], wanted["logprobs"], strict=True):
                    self.assertAlmostEqual(ours, theirs, delta=0.01)

    def test_draft_heads(self):
        """Guessing pays only where memory limits a pass. A tiny model's flat logits leave most tokens to the seed."""
        self.probe("slow-memory")
        heads = MODELS.with_name("heads")
        sampling = ("--temp", 1, "--top-k", 0, "--top-p", 1, "--min-p", 0, "--seed", 5, "--ignore-eos")
        for model in [heads / "qwen35.gguf"], [MODELS / "gemma4.gguf", "-md", heads / "mtp-gemma4.gguf"]:
            with self.subTest(model[0].name):
                asked = ("run", *model, "--raw", "ABC", "-n", 12, *sampling)
                found = self.json(*asked, *BOTH, "--policy", "only:gpu", timeout=PATIENCE_S)
                self.assertEqual(found["tokens"], self.json(*asked, "--devices", "cpu")["tokens"])
                self.assertGreater(found["right_guesses"], 0)

    def test_draft_heads_leave_nothing_to_the_cpu(self):
        heads = MODELS.with_name("heads")
        mtp = MODELS / "qwen35moe.gguf", heads / "mtp-qwen35moe.gguf"
        assistant = MODELS / "gemma4.gguf", heads / "mtp-gemma4.gguf"
        for pair, without, memory_bytes in (mtp, "", 2**26), (assistant, "", 2**26), (assistant, "sharing", 0):
            with self.subTest(pair[1].name, without=without):
                self.environment["TROIKA_VULKAN_WITHOUT"] = without
                error, on_cpu = self.probe("head", *pair, memory_bytes).stdout.split()
                self.assertEqual(on_cpu, "0")
                self.assertTrue(0 < float(error) < 3e-3, error)

    def test_a_q8_0_cache(self):
        self.validate()
        self.runs_alone(LLAMA, "q8_0", 0.02)

    def test_on_copies(self):
        self.validate()
        self.environment["TROIKA_VULKAN_WITHOUT"] = "sharing"
        for name in "qwen35moe", "gemma4":
            with self.subTest(name):
                self.runs_alone(MODELS / f"{name}.gguf")


@unittest.skipUnless(WITH_MATRICES, "it needs a newer lavapipe, which scripts/check-shaders installs")
class Matrices(VulkanTest):
    def setUp(self):
        super().setUp()
        self.environment["VK_ICD_FILENAMES"] = WITH_MATRICES

    def arithmetic(self):
        [gpu] = (one for one in self.json("doctor", *BOTH)["findings"] if one["topic"] == "gpu")
        return gpu["detail"].split(", ")[-2]

    def test_they_are_used_only_where_they_are_fast(self):
        self.assertEqual(self.arithmetic(), "cooperative matrices")
        for make, is_fast in ("alchemist", False), ("xe2", True), ("rdna2", False), ("rdna3", True):
            self.stand_in(make=make)
            self.assertEqual(self.arithmetic() == "cooperative matrices", is_fast, make)

    def test_every_tile(self):
        self.stand_in(gpu="integrated")
        self.environment["TROIKA_VULKAN_WITHOUT"] = "integer-dot"  # those shaders have their own test
        self.assertTrue(1e-4 < self.check(100, "Q4_0")["Q4_0"] < 1e-2)  # as halves round

    def test_experts(self):
        self.assertTrue(1e-4 < self.check(100, "experts:Q4_0")["experts:Q4_0"] < 1e-2)

    def test_attention_with_heads_that_end_within_a_fragment(self):
        errors = self.check(100, "7x40", "4x20:q8_0")
        self.assertTrue(all(1e-4 < error < 1e-2 for error in errors.values()), errors)


class Placement(VulkanTest):
    def setUp(self):
        super().setUp()
        self.validate()

    def test_only_gpu_with_a_trace_and_a_cache(self):
        # The sample is of another driver's version, and so is replaced without a word.
        sample = ROOT / "tests/fixtures/stored/pipelines-1.pipelines"
        cache = self.home / ".cache/troika/vulkan/10005-0000.pipelines"
        cache.parent.mkdir(parents=True)
        shutil.copy(sample, cache)
        trace = self.folder / "trace.json"
        found = self.agrees("--policy", "only:gpu", "--trace", trace)
        self.assertNotIn("pipelines", found["notes"])
        self.assertNotEqual(cache.read_bytes(), sample.read_bytes())
        self.assertEqual((found["share"]["prefill"]["gpu"], found["share"]["decode"]["gpu"]), (1, 1))
        tasks = tasks_in(trace)
        self.assertEqual({task["args"]["device"] for task in tasks}, {"gpu"})
        # Times made up from predictions would be the same for one operation in every layer.
        self.assertGreater(len({task["dur"] for task in tasks if task["name"] == "attn_norm"}), 4)

        cache.write_bytes(cache.read_bytes()[:-1] + b"?")
        self.assertRegex(self.reply(*BOTH, "--policy", "only:gpu")["notes"], "pipelines.* damaged")

        # One past the limit is not read, or its checksum would fail.
        self.probe("resize", cache, 2**28 + 1)
        self.assertNotIn("pipelines", self.reply(*BOTH, "--policy", "only:gpu", watch=capped)["notes"])
        self.assertLess(cache.stat().st_size, 2**28)

    def test_splits_and_overlap(self):
        for policy in ("split", "overlap"):
            share = self.agrees("--policy", policy)["share"]["prefill"]
            self.assertGreater(min(share["cpu"], share["gpu"]), 0.1, policy)

    def test_random_plans_on_shared_memory(self):
        self.assertEqual(self.plans_agree(LLAMA), "")

    def test_random_plans_where_only_the_weights_are_shared(self):
        """So short a trained context leaves room for few copies of pages: they are evicted, and then spill."""
        self.environment["TROIKA_VULKAN_WITHOUT"] = "coherence"
        config = self.llama_with() / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 128}))
        self.assertRegex(self.plans_agree(config.parent, 12), r"\A(the model was trained for 128 tokens.*\n)+\Z")

    def test_random_plans_with_soft_caps_sinks_experts_and_recurrent_layers(self):
        for without in "", "coherence":
            self.environment["TROIKA_VULKAN_WITHOUT"] = without
            for name in "gemma4", "lfm2moe", "gpt-oss", "qwen35moe":
                with self.subTest(name, without=without):
                    self.assertEqual(self.plans_agree(MODELS / f"{name}.gguf", 5), "")

    def test_random_plans_where_the_layers_differ_and_share_keys(self):
        layered = ROOT / "tests/fixtures/passes/layered.gguf"
        self.assertEqual(self.plans_agree(layered), "")
        self.environment["TROIKA_VULKAN_WITHOUT"] = "coherence"  # so that pages are copied
        self.assertEqual(self.plans_agree(layered), "")

    def test_a_discrete_gpu_takes_the_layers_that_fit(self):
        self.stand_in(gpu="discrete", free=1_480_000)  # about 1 MB of buffers, and 233 kB for each layer
        self.assertRegex(self.plans_agree(LLAMA, 12), "room for 1 of the 2 layers")

    def test_an_integrated_gpu_shares_no_more_than_its_budget(self):
        model = self.folder / "tiny.gguf"
        subprocess.run([sys.executable, ROOT / "bench/make_shape_model.py", "tiny", "f16", model], check=True)
        self.stand_in(gpu="integrated", free=27 * 2**20)
        self.probe("profile")
        self.assertIn("it can share 27 MiB", self.succeeds("doctor", *BOTH).stdout)
        options = ("-c", 4096, "--ubatch-size", 32, "-n", 2, "--policy", "only:gpu")
        done = self.succeeds("run", model, "--raw", "a b", *BOTH, *options, timeout=PATIENCE_S)
        self.assertRegex(done.stderr, "room for [1-3] of the 4 layers")

    def test_amdgpus_limit_bounds_the_budget(self):
        self.assertEqual(self.probe("budget", 9000, self.folder).stdout, "9000\n")
        self.write("mem_info_gtt_total", "8000\n")
        self.write("mem_info_gtt_used", "500\n")
        self.assertEqual([self.probe("budget", heaps, self.folder).stdout for heaps in (9000, 70)], ["7500\n", "70\n"])


class Failures(VulkanTest):
    def counts(self, *options):
        """The submissions and allocations of a run."""
        self.stand_in(counts=self.folder / "counts")
        self.reply(*BOTH, *options)
        return [int(word) for word in (self.folder / "counts").read_text().split()]

    def falls_back(self, pattern):
        self.assertRegex(self.agrees()["notes"], pattern)
        done = self.troika(*RUN, *BOTH, "--policy", "only:gpu", timeout=PATIENCE_S)
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, pattern)

    def test_a_software_driver_must_be_named(self):
        found = self.reply()
        self.assertEqual(found["share"]["prefill"], {"cpu": 1})
        self.assertRegex(found["notes"], r"\A[^\n]*no gpu or npu to use[^\n]*\n\Z")
        self.fails("is a software driver", *RUN, "--policy", "only:gpu")

    def test_no_usable_driver(self):
        for settings, pattern in (
            ({"TROIKA_VULKAN_LOADER": self.folder / "absent.so"}, "no Vulkan loader"),
            ({"VK_ICD_FILENAMES": self.folder / "absent.json"}, "no Vulkan driver"),
            ({"TROIKA_VULKAN_LOADER": BUILT / "libvulkan_loader.so", "STAND_IN_FAULT": "old"}, "has Vulkan 1.1"),
            ({"TROIKA_GPU": "Voodoo"}, "in no GPU's name"),
            ({"TROIKA_VULKAN_WITHOUT": "import,sub"}, 'has "sub": want'),
        ):
            with self.subTest(pattern):
                before, self.environment = self.environment, self.environment | settings
                self.assertRegex(self.reply(*BOTH)["notes"], f"the gpu cannot be used: .*{pattern}")
                self.fails(pattern, *RUN, *BOTH, "--policy", "only:gpu")
                self.environment = before

    def test_out_of_memory(self):
        self.stand_in(fault="memory:3")
        self.falls_back("out of GPU memory")

    def test_a_step_is_one_submission_and_may_be_lost_or_late(self):
        self.probe("profile")
        options = ("--policy", "only:gpu", "--no-speculation")
        submissions = self.counts(*options)[0]
        self.assertEqual(self.counts(*options, "-n", 7)[0], submissions + 3)
        self.stand_in(fault=f"lost:{submissions - 2}")
        self.falls_back("device was lost")
        self.stand_in(fault=f"slow:{submissions - 2}")
        self.assertRegex(self.agrees()["notes"], "did not finish a job in time")

    def test_a_job_that_never_ends(self):
        self.probe("profile")
        self.stand_in(fault=f"hang:{self.counts('--policy', 'only:gpu', '--no-speculation')[0] - 2}")
        self.assertRegex(self.agrees()["notes"], "the gpu failed, and is no longer used")
        self.environment["TROIKA_VULKAN_WITHOUT"] = "coherence"
        self.assertRegex(self.agrees()["notes"], "no longer used: it did not finish a job in time")

    def test_a_first_check_shows_progress_and_is_not_awaited_for_ever(self):
        self.stand_in(fault="hang:1")
        terminal = self.terminal(*RUN, *BOTH)
        terminal.read_until("waiting for the GPU's shaders")
        terminal.read_until("planning by estimates")
        terminal.read_until("the gpu cannot be used: the time ran out")

    def test_a_driver_that_flushes_subnormal_scales(self):
        self.stand_in(fault="flush")
        self.probe("profile")
        quantised = ("--quant", "q8_0", "--policy", "only:gpu")
        notes = self.reply(*BOTH, *quantised)["notes"]
        self.assertEqual(
            re.findall("goes on without (.*?): its results for (.*?) differ", notes),
            [("subnormals", "subnormal scales")],
        )

    def test_wrong_shaders_cost_speed_and_not_answers(self):
        self.stand_in(fault="subgroups")
        self.assertRegex(self.agrees("--policy", "only:gpu")["notes"], "goes on without subgroups: .* differ")
        self.stand_in(fault="all")
        self.falls_back("differ from the CPU's")


if __name__ == "__main__":
    unittest.main()
