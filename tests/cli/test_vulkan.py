"""The GPU, on Mesa's software driver. The stand-in loader makes that look like other GPUs, or fail.

LAVAPIPE may name the manifest of another build of that driver."""

import json
import os
import shutil
import subprocess
import unittest
from pathlib import Path

from harness import LLAMA, ROOT, TROIKA, CommandTest, capped

BUILT = TROIKA.parent / "tests/stand_ins/vulkan"
VULKAN = Path("/usr/share/vulkan")
DRIVER = os.environ.get("LAVAPIPE") or next(iter(VULKAN.glob(f"icd.d/lvp_icd*{os.uname().machine}.json")), None)
DRIVER = DRIVER or next(iter(VULKAN.glob("icd.d/lvp_icd.json")), None)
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
            "LSAN_OPTIONS": f"suppressions={self.write('leaks', 'leak:<unknown module>')}:print_suppressions=0",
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
        self.assertGreaterEqual(len(errors), 17)
        self.assertLess(max(errors.values()), 2e-5)

    def test_the_widest_matmul(self):
        self.assertEqual([self.probe("knows", n).stdout for n in (1_048_560, 1_048_561)], ["1\n", "0\n"])

    def test_integer_tiles(self):
        self.validate()
        self.check(100, "Q6_K", "Q8_0")

    def test_the_plain_path_and_the_other_operations(self):
        self.validate()
        self.environment["TROIKA_VULKAN_WITHOUT"] = "integer-dot,subgroups,import"
        self.check(100, "Q4_K", "7x80")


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

    def test_random_plans_with_soft_caps_sinks_and_operations_that_it_declines(self):
        for name in "gemma2", "gemma4", "ministral3", "lfm2", "gpt-oss":
            with self.subTest(name):
                self.assertEqual(self.plans_agree(LLAMA.with_name(f"{name}.gguf"), 6), "")

    def test_random_plans_where_the_layers_differ_and_share_keys(self):
        layered = ROOT / "tests/fixtures/passes/layered.gguf"
        self.assertEqual(self.plans_agree(layered), "")
        self.environment["TROIKA_VULKAN_WITHOUT"] = "coherence"  # so that pages are copied
        self.assertEqual(self.plans_agree(layered), "")

    def test_a_discrete_gpu_takes_the_layers_that_fit(self):
        self.stand_in(gpu="discrete", free=1_480_000)  # about 1 MB of buffers, and 233 kB for each layer
        self.assertRegex(self.plans_agree(LLAMA, 12), "room for 1 of the 2 layers")

    def test_the_cpu_takes_what_the_gpu_does_not_know(self):
        self.probe("profile")
        trace = self.folder / "trace.json"
        self.reply(*BOTH, "--policy", "only:gpu", "--cache-type", "q8_0", "--trace", trace)
        on_cpu = {task["name"] for task in tasks_in(trace) if task["args"]["device"] == "cpu"}
        self.assertEqual(on_cpu, {"kv_write", "attention"})
        operations = self.json("roofline", LLAMA.with_name("qwen3moe.gguf"), *BOTH)["operations"]
        offered = {operation["name"] for operation in operations if "gpu" in operation["alone_ms"]}
        self.assertEqual(offered & {"attn_q", "ffn_up_exps"}, {"attn_q"})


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

    def test_wrong_shaders_cost_speed_and_not_answers(self):
        self.stand_in(fault="subgroups")
        self.assertRegex(self.agrees("--policy", "only:gpu")["notes"], "goes on without subgroups: .* differ")
        self.stand_in(fault="all")
        self.falls_back("differ from the CPU's")


if __name__ == "__main__":
    unittest.main()
