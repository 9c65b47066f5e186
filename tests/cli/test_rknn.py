"""The RK3588's NPU from end to end, on the stand-in library. That ends the program with status 70 after a wrong call or
a leak, so every test also checks for those."""

import json
import os
import resource
import shutil
import unittest
from pathlib import Path

from harness import LLAMA, MODELS, TROIKA
from serving import ServerTest

STAND_INS = Path(os.environ.get("TROIKA_PROBES", TROIKA.parent / "tests")).resolve() / "stand_ins/rknn"
PROMPT = "THE NPU TAKES THIS PROMPT SINCE IT HAS OVER 32 TOKENS"
NPU = ("--devices", "cpu,npu", "-t", 1, "-c", 256)
GREEDY = ("--raw", "--temp", 0, "--ignore-eos")


def limit(name, soft, hard):
    return {"preexec_fn": lambda: resource.setrlimit(name, (soft, hard))}


class RknnTest(ServerTest):
    calibration = None

    def setUp(self):
        super().setUp()
        self.stored = self.folder / "troika"
        self.environment |= {
            "LD_LIBRARY_PATH": STAND_INS / "2.3",
            "TROIKA_HOME": self.stored,
            "TROIKA_NPU_LOCK": self.folder / "lock",
        }
        if not RknnTest.calibration:
            RknnTest.calibration = self.json("calibrate", LLAMA, *NPU[:4], "--budget", 0.1)
            RknnTest.calibration["file"] = Path(RknnTest.calibration["path"]).read_text()
        self.store_profile()

    def store_profile(self, convert_ns=1):
        """The stand-in is slow, so plans are made for a CPU and an NPU that are about as fast as each other."""
        profile = json.loads(self.calibration["file"]) | {"shared_gb_per_s": 100, "sharing_slowdown": 1}
        cpu, npu = profile["devices"][:2]
        for device in cpu, npu:
            device |= {"rates": {"any": {"gmac_per_s": 0.01}}, "gb_per_s": 10, "submit_us": 10, "op_us": 0}
            device |= {"input_ns": 0, "output_ns": 0, "reconfigure_us": 0}
        cpu |= {"attention_gmac_per_s": 0.03, "row_gvalues_per_s": 1}
        npu |= {"convert_in_ns": convert_ns, "convert_out_ns": convert_ns}
        self.profile_path().parent.mkdir(parents=True, exist_ok=True)
        self.profile_path().write_text(json.dumps(profile))

    def profile_path(self):
        return self.stored / "profiles" / Path(self.calibration["path"]).name

    def reply(self, *options, model=LLAMA, prompt=PROMPT, n=4, **popen_options):
        done = self.succeeds("run", model, prompt, "--json", "-n", n, *GREEDY, *NPU, *options, **popen_options)
        return json.loads(done.stdout) | {"log": done.stderr}

    def cpu_reply(self, **options):
        return self.reply("--devices", "cpu", **options)

    def assert_falls_back(self, pattern, *options, **popen_options):
        reply = self.reply(*options, **popen_options)
        self.assertRegex(reply["log"], pattern)
        self.assertEqual(reply["share"]["prefill"]["cpu"], 1)
        self.assertEqual(reply["logprobs"], self.cpu_reply()["logprobs"])

    def assert_near(self, reply, wanted):
        self.assertNotIn("cannot be used", reply["log"])
        self.assertNotIn("failed", reply["log"])
        self.assertEqual(reply["tokens"], wanted["tokens"])
        self.assertNotEqual(reply["logprobs"], wanted["logprobs"])
        for found, true in zip(reply["logprobs"], wanted["logprobs"], strict=True):
            self.assertAlmostEqual(found, true, delta=0.02)


class Placing(RknnTest):
    def test_calibration_measures_it_also_on_arm64(self):
        npu = self.calibration["profile"]["devices"][1]
        self.assertEqual((self.calibration["evidence"], npu["name"], npu["whole_k"]), ("measured", "npu", True))
        self.assertNotEqual(npu["rates"]["Q8_0"]["gmac_per_s"], 876)  # the estimate

    def test_the_gate_prefills_on_the_npu_and_decodes_on_the_cpu_also_on_arm64(self):
        reply = self.reply("--policy", "gate:32")
        self.assertGreater(reply["share"]["prefill"]["npu"], 0.7)
        self.assertEqual(reply["share"]["decode"]["npu"], 0)
        self.assert_near(reply, self.cpu_reply())
        self.assertEqual(self.reply("--policy", "gate:32", prompt=PROMPT[:31])["share"]["prefill"]["npu"], 0)

    def test_split_and_auto_use_both_also_on_arm64(self):
        wanted = self.cpu_reply(prompt=PROMPT * 4)
        for policy in "split", "auto":
            with self.subTest(policy):
                reply = self.reply("--policy", policy, prompt=PROMPT * 4)
                self.assertTrue(0.2 < reply["share"]["prefill"]["npu"] < 0.8, reply["share"])
                self.assert_near(reply, wanted)

    def test_roofline_leaves_the_output_head_to_the_cpu(self):
        config = json.loads((LLAMA.parent / "llama/config.json").read_text()) | {"vocab_size": 320}
        operations = self.json("roofline", self.write("config.json", json.dumps(config)).parent, *NPU[:4])["operations"]
        offered = {operation["name"] for operation in operations if "npu" in operation["alone_ms"]}
        self.assertEqual(offered & {"attn_q", "output"}, {"attn_q"})

    def test_conversions_are_made_even_if_calibration_finds_them_free(self):
        wanted = self.reply("--policy", "gate:32")["logprobs"]
        self.store_profile(convert_ns=0)
        self.assertEqual(self.reply("--policy", "gate:32")["logprobs"], wanted)

    def test_conversions_are_fused_and_other_micro_batches_fill_the_wait(self):
        def tasks(*options):
            path = self.folder / "trace.json"
            self.reply("--trace", path, *options, prompt=PROMPT * 4, n=1)
            events = json.loads(path.read_text())["traceEvents"]
            return [event | event["args"] for event in events if event["ph"] == "X" and event["args"]["layer"] == 0]

        times = {task["name"]: (task["ts"], task["dur"]) for task in tasks("--policy", "gate:32")}
        step = {name for name, time in times.items() if time == times["ffn_glu"]}
        self.assertEqual(step, {"ffn_gate convert out", "ffn_up convert out", "ffn_glu", "ffn_down convert in"})

        # The second micro-batch is converted before the first one's results come back.
        starts = {(task["micro_batch"], task["name"]): task["ts"] for task in tasks("--policy", "overlap")}
        self.assertLess(starts[1, "attn_q convert in"], starts[0, "ffn_down convert out"])

    def test_perplexity_compares_any_two_policies_on_the_one_npu(self):
        words = ("perplexity", LLAMA, "-f", self.write("text", PROMPT * 4), *NPU[:4], "-c", 192)

        def divergence(policy, against):
            done = self.succeeds(*words, "--json", "--policy", policy, "--against", against)
            self.assertNotIn("cannot be used", done.stderr)
            return json.loads(done.stdout)["kl"]

        self.assertEqual(divergence("only:npu", "gate:1"), 0)
        self.assertTrue(0 < divergence("only:cpu", "only:npu") < 1e-4)
        for call, why in (1, "cannot be used"), (31, "failed, and is no longer used"):
            self.environment["RKNN_STAND_IN_FAULT"] = f"matmul_run:error:{call}"
            for policy, against in ("gate:32", "only:cpu"), ("only:cpu", "gate:32"):
                done = self.troika(*words, "--policy", policy, "--against", against)
                self.assertEqual((done.returncode, done.stdout), (1, ""))
                self.assertRegex(done.stderr, f"(?s)the npu {why}.*gate:32 needs the npu")

    def test_doctor_says_that_it_has_not_run_on_hardware_and_tests_it(self):
        report = self.succeeds("doctor", "--self-test", *NPU[:4]).stdout
        self.assertRegex(report, r"(?s)rknn \(not run on hardware\).*every M from 32 to 512: the same sums")
        self.environment["RKNN_STAND_IN_FAULT"] = "matmul_run:slip:1"
        done = self.troika("doctor", "--self-test", *NPU[:4])
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stdout, r"M=32 K=64 N=32: a wrong result: C\[\d+\]\[\d+\] is")

    def test_each_assumption_is_a_finding(self):
        self.environment["RKNN_STAND_IN_FAULT"] = "matmul_create_dynamic_shape:refused:1"
        done = self.troika("doctor", "--checks", "--json", "--memory", "1M", *NPU[:4])
        states = {one["name"]: one["state"] for one in json.loads(done.stdout)["findings"] if "name" in one}
        self.assertEqual((done.returncode, states.pop("rknn/dynamic-shapes")), (1, "problem"))
        self.assertEqual((states.pop("rknn/full-domain"), set(states.values())), ("absent", {"ok"}))

    def test_calibration_says_when_its_matrices_do_not_fit(self):
        self.environment["TROIKA_RKNN_DOMAIN_MIB"] = "32"
        done = self.troika("calibrate", LLAMA, *NPU[:4], "--budget", 0.1)
        self.assertEqual(done.returncode, 1)
        self.assertIn("the npu has no room for calibration's matrices", done.stderr)

    def test_requests_are_routed_to_it_also_on_arm64(self):
        local = (*NPU[:2], *NPU[4:], "--local", "only:cpu", "--local", "only:npu")
        observed, router = self.folder / "obs.csv", self.folder / "router.json"
        grid = ("-p", "8,24,40", "-n", "1,2,3", "-r", 1)
        self.succeeds("route", "calibrate", LLAMA, *local, "-t", 1, *grid, "-o", observed)
        fitted = json.loads(self.succeeds("route", "fit", observed, "-o", router, "--json").stdout)
        self.assertEqual(set(fitted["pcar"]), {"cpu", "npu"})
        server = self.serve(*local, "--router", router, "--route", "only:npu")
        for choice, wanted in ({}, "only:npu"), ({"troika_backend": "cpu"}, "only:cpu"):
            reply = server.request("/completion", {"prompt": PROMPT, "n_predict": 2} | choice)
            self.assertEqual(reply.headers["X-Troika-Backend"], wanted)
            self.assertEqual(reply.json()["timings"]["share"]["prefill"]["npu"] > 0, wanted == "only:npu")


@unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "needs two cores")
class LittleCores(RknnTest):
    def test_they_are_measured_and_convert_with_the_same_bits(self):
        cpus = sorted(os.sched_getaffinity(0))[:2]
        folder = self.folder / "machine/sys/devices/system/cpu"
        for cpu, capacity in zip(cpus, (414, 1024), strict=True):
            (folder / f"cpu{cpu}/topology").mkdir(parents=True)
            (folder / f"cpu{cpu}/cpu_capacity").write_text(f"{capacity}\n")
            mask = ",".join(f"{1 << cpu >> 32 * word & 0xFFFFFFFF:08x}" for word in range(cpu // 32, -1, -1))
            (folder / f"cpu{cpu}/topology/core_cpus").write_text(mask + "\n")
        (folder / "online").write_text("{},{}\n".format(*cpus))
        (self.folder / "machine/proc").mkdir()
        self.environment["HWLOC_FSROOT"] = self.folder / "machine"
        measured = self.json("calibrate", LLAMA, *NPU[:4], "--budget", 0.1)
        little = measured["profile"]["devices"][2]
        self.assertEqual((little["name"], measured["path"]), ("cpu:little", str(self.profile_path())))
        self.assertNotEqual(little["convert_slowdown"], 4)  # the estimate

        # An NPU that takes everything leaves only the conversions' place to choose.
        self.store_profile(convert_ns=300)
        profile = json.loads(self.profile_path().read_text())
        profile["devices"][0]["rates"]["any"]["gmac_per_s"] = 0.001
        profile["devices"][1]["rates"]["any"]["gmac_per_s"] = 100
        replies, trace = [], self.folder / "trace.json"
        for slowdown in 1, 10000:
            devices = [*profile["devices"], little | {"convert_slowdown": slowdown}]
            self.profile_path().write_text(json.dumps(profile | {"devices": devices}))
            replies.append(self.reply("--trace", trace, prompt=PROMPT * 4, n=1))
            events = json.loads(trace.read_text())["traceEvents"]
            names = {one["name"] for one in events if one["ph"] == "X" and one["args"]["device"] == "cpu:little"}
            self.assertEqual(bool(names), slowdown == 1)
            self.assertTrue(all("convert" in name for name in names), names)
        self.assertEqual(set(replies[0]["share"]["prefill"]), {"cpu", "npu"})
        self.assertEqual(replies[0]["logprobs"], replies[1]["logprobs"])
        self.assert_near(replies[0], self.cpu_reply(prompt=PROMPT * 4, n=1))


class Failing(RknnTest):
    def test_a_library_or_driver_that_is_too_old(self):
        self.environment["RKNN_STAND_IN_FAULT"] = "matmul_create_dynamic_shape:mismatch:1"
        self.assert_falls_back("the npu cannot be used: .* the rknpu driver is too old")
        self.environment["LD_LIBRARY_PATH"] = STAND_INS / "2.0"
        self.assert_falls_back("librknnrt.so is too old: it lacks rknn_matmul_create_dynamic_shape")
        self.fails("too old", "run", LLAMA, "A", *NPU, "--policy", "only:npu")

    def test_a_job_that_fails_in_the_middle_of_a_reply(self):
        wanted = self.cpu_reply(n=12)
        for kind, why in {"timeout": "the job timed out", "garbage": "a wrong result", "hang": "in time"}.items():
            with self.subTest(kind):
                self.environment["RKNN_STAND_IN_FAULT"] = f"matmul_run:{kind}:105"
                reply = self.reply("--policy", "gate:1", n=12)
                self.assertRegex(reply["log"], f"the npu failed, and is no longer used: .*{why}")
                self.assertGreater(reply["share"]["decode"]["npu"], 0)
                self.assertEqual(reply["tokens"], wanted["tokens"])

    def test_auto_falls_back_from_a_job_that_fails(self):
        self.environment["RKNN_STAND_IN_FAULT"] = "matmul_run:error:31"
        self.assert_falls_back("the npu failed, and is no longer used: RKNN core .*rknn_matmul_run gave -1")

    def test_low_limits_on_open_files_and_locked_memory(self):
        gate = ("--policy", "gate:32")
        wanted = self.reply(*gate)["logprobs"]
        for low in limit(resource.RLIMIT_NOFILE, 32, 243), limit(resource.RLIMIT_MEMLOCK, 0, 0):
            self.assertEqual(self.reply(*gate, **low)["logprobs"], wanted)
        self.assert_falls_back("open files is 64, and RKNN needs 243", *gate, **limit(resource.RLIMIT_NOFILE, 64, 64))

    def test_a_second_troika_uses_the_cpu_and_names_the_first(self):
        server = self.serve(*NPU[:2])
        self.assert_falls_back(rf"in use by process {server.process.pid} \(.*through RKNN\)")
        shutil.rmtree(self.stored / "profiles")  # calibration meets the lock too
        self.assertEqual(self.reply()["log"].count("in use by"), 1)
        self.store_profile()
        server.stop()
        self.assertGreater(self.reply("--policy", "gate:32")["share"]["prefill"]["npu"], 0)

    def test_a_setting_that_is_no_number(self):
        self.environment["TROIKA_RKNN_CACHE_MIB"] = "lots"
        self.assert_falls_back('TROIKA_RKNN_CACHE_MIB is "lots": want a number')

    def test_settings_at_their_limits_and_past_them(self):
        for name, most in {"ROTATE": 1, "COPY": 1, "DOMAIN_MIB": 4095, "CACHE_MIB": 2**30}.items():
            self.environment[f"TROIKA_RKNN_{name}"] = str(most + 1)
            self.fails(f"want a number from 0 to {most}", "run", LLAMA, "A", *NPU, "--policy", "only:npu")
            self.environment[f"TROIKA_RKNN_{name}"] = str(most)
        self.assertGreater(self.reply("--policy", "gate:32")["share"]["prefill"]["npu"], 0)


class Storing(RknnTest):
    def setUp(self):
        super().setUp()
        if shutil.disk_usage(self.folder).free < 2 << 30:
            self.skipTest("weights are not stored on a disk that is nearly full")

    def files(self):
        return {path: path.stat().st_ino for path in sorted((self.stored / "rknn").iterdir())}

    def logprobs(self, model=LLAMA):
        reply = self.reply("--policy", "gate:32", model=model)
        self.log = reply["log"]
        return reply["logprobs"]

    def test_weights_are_made_once_and_again_if_damaged(self):
        wanted, files = self.logprobs(), self.files()
        self.assertEqual(len(files), 10)
        self.assertEqual((self.logprobs(), self.files()), (wanted, files))

        flipped, cut, *_ = files
        data = flipped.read_bytes()
        flipped.write_bytes(data[:100] + bytes([data[100] ^ 64]) + data[101:])
        cut.write_bytes(cut.read_bytes()[:-1])
        self.assertEqual(self.logprobs(), wanted)
        self.assertEqual(self.log.count("ignoring stored weights"), 1)
        self.assertEqual(flipped.read_bytes(), data)

        self.environment["TROIKA_RKNN_ROTATE"] = "0"
        self.assertNotEqual(self.logprobs(), wanted)
        self.assertEqual(len(self.files()), 20)

    def test_a_model_repaired_in_place_gets_new_weights_and_a_copy_does_not(self):
        wanted, files = self.logprobs(), self.files()
        copy = self.write("copy.gguf", LLAMA.read_bytes())
        self.assertEqual((self.logprobs(copy), self.files()), (wanted, files))

        before, data = copy.stat(), bytearray(copy.read_bytes())
        for at in range(len(data) // 2 // 4 * 4, len(data) * 3 // 4, 4096):
            data[at] ^= 1
        copy.write_bytes(data)
        os.utime(copy, ns=(before.st_atime_ns, before.st_mtime_ns))
        found = self.logprobs(copy)
        self.assertGreater(len(self.files()), len(files))
        shutil.rmtree(self.stored / "rknn")
        self.assertEqual(found, self.logprobs(copy))

    def test_weights_that_were_keyed_on_samples_are_removed(self):
        old = self.stored / "rknn/0123456789abcdef.weights"
        old.parent.mkdir()
        shutil.copy(MODELS.parent / "stored/rknn-weights-1.weights", old)
        self.logprobs()
        self.assertEqual((old.exists(), len(self.files()), "ignoring" in self.log), (False, 10, False))

    def test_the_oldest_make_way_and_a_model_beyond_the_budget_still_runs(self):
        wanted, first = self.logprobs(), self.files()
        budget = sum(path.stat().st_size for path in first)
        for path in first:
            os.utime(path, (0, 0))
        self.environment["TROIKA_RKNN_CACHE_MIB"] = str(budget / 2**20)
        self.environment["TROIKA_RKNN_ROTATE"] = "0"  # other weights of the same sizes
        self.logprobs()
        del self.environment["TROIKA_RKNN_ROTATE"]
        self.assertEqual(len(self.files()), 10)
        self.assertFalse(first.keys() & self.files().keys())

        self.environment["TROIKA_RKNN_CACHE_MIB"] = str(budget / 2**21)
        self.assertEqual(self.logprobs(), wanted)
        self.assertIn("more than TROIKA_RKNN_CACHE_MIB allows", self.log)
        self.assertLessEqual(sum(path.stat().st_size for path in self.files()), budget / 2)
