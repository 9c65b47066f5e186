"""`troika calibrate`: it recovers a known chip's profile, and what it stores is found again."""

import json
from pathlib import Path

from harness import LLAMA, ROOT, CommandTest

PROFILES = ROOT / "tests/fixtures/profiles"
SLOW = PROFILES / "slow.json"
FIGURES = (
    *("submit_us", "op_us", "reconfigure_us", "input_ns", "output_ns", "gb_per_s", "attention_gmac_per_s"),
    *("row_gvalues_per_s", "convert_in_ns", "convert_out_ns", "convert_slowdown", "watts", "weight_bits"),
)


def value(holder, key, default=0):
    number = holder.get(key, default)
    return number["value"] if isinstance(number, dict) else number


class Recovery(CommandTest):
    def assert_near(self, found, true, key, tolerance, default=0):
        wanted = value(true, key, default)
        self.assertAlmostEqual(value(found, key, default), wanted, delta=tolerance * wanted + 1e-4, msg=key)

    def test_every_figure_of_a_simulated_chip(self):
        for path in [SLOW, PROFILES / "quick.json", *sorted((ROOT / "profiles").glob("*.json"))]:
            with self.subTest(path.name):
                chip, result = json.loads(path.read_text()), self.json("calibrate", "--simulate", path)
                self.assertEqual((result["evidence"], result["path"]), ("simulated", None))
                for found, true in zip(result["profile"]["devices"], chip["devices"], strict=True):
                    for key in FIGURES:
                        self.assert_near(found, true, key, 0.001)
                    for name, rate in found["rates"].items():
                        for key in ("gmac_per_s", "half_rate_rows"):
                            self.assert_near(rate, true["rates"].get(name) or true["rates"]["any"], key, 0.001)
                self.assert_near(result["profile"], chip, "idle_watts", 0.001)
                self.assert_near(result["profile"], chip, "sharing_slowdown", 0.02, default=1)
                if path.name != "quick.json":  # whose devices never reach its limit
                    self.assert_near(result["profile"], chip, "shared_gb_per_s", 0.05)
        self.assertEqual(list(self.home.iterdir()), [])

    def test_the_output_is_a_chip(self):
        copy = self.folder / "copy.json"
        self.assertIn("reconfiguring, us", self.succeeds("calibrate", "--simulate", SLOW, "-o", copy).stdout)
        true, found = (self.json("bench", LLAMA, "--simulate", chip, "--policy", "gate:32") for chip in (SLOW, copy))
        for a, b in zip(true, found, strict=True):
            self.assertAlmostEqual(a["tokens_per_second"] / b["tokens_per_second"], 1, places=3)

    def test_a_device_that_fails_or_hangs(self):
        for fault, words in (("cpu:error:3", "the cpu failed"), ("cpu:hang:1", "did not finish")):
            self.environment["TROIKA_EMULATE_FAULT"] = fault
            self.fails(words, "calibrate", LLAMA, "--emulate", PROFILES / "quick.json", "--stretch", 0.01)

    def test_an_accelerator_that_fails_leaves_the_other_measured(self):
        chip = json.loads((PROFILES / "quick.json").read_text())
        chip["devices"][1]["name"] = "gpu"
        options = ("--emulate", self.write("chip.json", json.dumps(chip)), "--stretch", 0.01, "--budget", 0.1)
        for fault, other in (("npu:error:3", "gpu"), ("gpu:hang:1", "npu")):
            self.environment["TROIKA_EMULATE_FAULT"] = fault
            done = self.succeeds("calibrate", LLAMA, "--json", *options)
            self.assertRegex(done.stderr, f"the {fault[:3]} failed.*measured without it")
            result = json.loads(done.stdout)
            self.assertEqual(set(result["misfit"]), {"cpu", other})
            estimates = [device["name"] for device in result["profile"]["devices"] if device.get("is_estimate")]
            self.assertEqual(estimates, [fault[:3]])

    def test_wrong_usage(self):
        self.fails("takes no --policy", "calibrate", "--policy", "split", status=2)
        self.fails("--quant needs a MODEL", "calibrate", "--quant", "q4_0", status=2)
        self.fails("--budget", "calibrate", "--budget", 0, status=2)
        self.fails("cannot write .*Is a directory", "calibrate", "--budget", 3600, "-o", self.folder)


class Stored(CommandTest):
    def planned_by(self, *arguments):
        return self.json("explain", LLAMA, "-p", 8, "-n", 0, *arguments)["profile"]

    def test_a_cpu_alone_waits_for_no_calibration(self):
        self.succeeds("bench", LLAMA, "-p", 4, "-n", 0)
        self.assertEqual(self.planned_by(), "this machine, estimated")
        self.assertEqual(list(self.home.iterdir()), [])

    def test_it_is_found_by_the_same_devices_and_ignored_when_bad(self):
        result = self.json("calibrate", LLAMA, "-t", 1, "--budget", 0.1)
        path = Path(result["path"])
        self.assertEqual((result["evidence"], path.parent), ("measured", self.home / ".cache/troika/profiles"))
        self.assertEqual(self.planned_by("-t", 1), "this machine, calibrated")
        self.assertEqual(self.planned_by("-t", 2), "this machine, estimated")

        stored = json.loads(path.read_text())
        released = json.loads((ROOT / "tests/fixtures/stored/profile-1.json").read_text())
        path.write_text(json.dumps(released | {"fingerprint": stored["fingerprint"], "name": "version 1"}))
        self.assertEqual(self.planned_by("-t", 1), "version 1")

        cpu = stored["devices"][0]
        for text, words in (
            (json.dumps(stored)[:50], "is damaged"),
            (json.dumps(stored | {"fingerprint": "0" * 16}), "another model or machine"),
            (json.dumps(stored | {"version": 99}), "format version 99"),
            (json.dumps(stored | {"devices": [cpu | {"gb_per_s": -1}]}), '"gb_per_s" must be'),
            (json.dumps(stored | {"devices": [cpu, cpu | {"name": "gpu"}]}), "other devices"),
        ):
            path.write_text(text)
            done = self.succeeds("run", LLAMA, "hi", "-n", 1, "-t", 1)
            self.assertRegex(done.stderr, f"{path}.*{words}.*ignored")
            self.assertEqual(self.planned_by("-t", 1), "this machine, estimated")
