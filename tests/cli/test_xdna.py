"""The Ryzen AI NPU from the command line, with a stand-in preloaded in place of its driver."""

import json
import re
import resource
import struct

from harness import LLAMA
from serving import ServerTest
from xdna_support import AWQ, DEVICES, KERNELS, wide_model, with_stand_in, xdna_kernels

PROMPT = "THE SAME ANSWER FROM ANY DEVICES " * 2  # a token for each character


class XdnaTest(ServerTest):
    def setUp(self):
        super().setUp()
        self.report = self.folder / "report.json"
        self.environment = with_stand_in(self.environment) | {"TROIKA_HOME": self.home, "XDNA_REPORT": self.report}

    def counts(self):
        counts = json.loads(self.report.read_text())
        self.assertEqual((counts["left_open"], counts["unfreed"]), (0, 0))
        return counts

    def reply(self, *arguments, model=AWQ, prompt=PROMPT, **options):
        """Three chosen tokens, so that a near tie cannot change the text, with their log-probabilities."""
        words = ("run", model, "--raw", prompt, "-n", 3, "-l", "40+inf", "--json", *DEVICES, *arguments)
        done = self.succeeds(*words, **options)
        return json.loads(done.stdout) | {"stderr": done.stderr}

    def assert_close(self, reply, **options):
        wanted = self.reply("--policy", "only:cpu", "--devices", "cpu", **options)
        for ours, theirs in zip(reply["logprobs"], wanted["logprobs"], strict=True):
            self.assertAlmostEqual(ours, theirs, delta=0.02)


class Quick(XdnaTest):
    """Cheap enough for qemu. Without kernels for calibration, it plans by estimates, which rate the plain C CPU low."""

    def test_policies_on_indexed_kernels_also_on_arm64(self):
        xdna_kernels.write(self.folder / "kernels", [(256, 128, 512), (256, 256, 512)])
        self.succeeds("xdna", "index", self.folder / "kernels")
        self.environment["TROIKA_KERNELS"] = "ref"
        for policy in "gate:32", "split", "auto":
            with self.subTest(policy):
                reply = self.reply("--policy", policy)
                self.assertGreater(reply["share"]["prefill"]["npu"], 0.1, reply["stderr"])
                self.assertGreater(self.counts()["jobs"], 2)
                self.assert_close(reply)

    def test_requests_are_routed_to_it_also_on_arm64(self):
        self.environment["TROIKA_XDNA_MANIFEST"] = self.folder / "manifest.json"  # the server has a home of its own
        xdna_kernels.write(self.folder / "kernels", [(256, 128, 512), (256, 256, 512)])
        self.succeeds("xdna", "index", self.folder / "kernels")
        local = (*DEVICES[:2], "-c", 256, "--local", "only:cpu", "--local", "only:npu")
        observed, router = self.folder / "obs.csv", self.folder / "router.json"
        self.succeeds("route", "calibrate", AWQ, *local, "-t", 1, "-p", "8,24,40", "-n", "1,2", "-r", 1, "-o", observed)
        fitted = json.loads(self.succeeds("route", "fit", observed, "-o", router, "--json").stdout)
        self.assertEqual(set(fitted["pcar"]), {"cpu", "npu"})
        server = self.serve(*local, "--router", router, "--route", "only:npu", model=AWQ)
        for choice, wanted in ({}, "only:npu"), ({"troika_backend": "cpu"}, "only:cpu"):
            reply = server.request("/completion", {"prompt": PROMPT, "n_predict": 2} | choice)
            self.assertEqual(reply.headers["X-Troika-Backend"], wanted)
            self.assertEqual(reply.json()["timings"]["share"]["prefill"]["npu"] > 0, wanted == "only:npu")
        server.stop()
        self.assertGreater(self.counts()["jobs"], 3 + 3)


class Calibrated(XdnaTest):
    calibration = None  # made once

    def setUp(self):
        super().setUp()
        self.environment["TROIKA_XDNA_MANIFEST"] = KERNELS / "manifest.json"
        if not Calibrated.calibration:
            result = self.json("calibrate", AWQ, "--budget", 0.1, *DEVICES, timeout=600)  # qemu is slow
            with open(result["path"]) as file:
                Calibrated.calibration = result | {"stored": json.load(file), "counts": self.counts()}

        # The stand-in's speed says nothing, so plans are made for a CPU and an NPU of chosen speeds.
        cpu, npu = (dict(device) for device in self.calibration["stored"]["devices"])
        cpu |= {"rates": {"any": {"gmac_per_s": 1}}, "attention_gmac_per_s": 10, "row_gvalues_per_s": 10}
        npu |= {"rates": {"any": {"gmac_per_s": 2}}, "submit_us": 10, "reconfigure_us": 100}
        npu |= {"convert_in_ns": 0.1, "convert_out_ns": 0.1}
        cpu |= {"submit_us": 1, "op_us": 1, "input_ns": 0, "output_ns": 0, "gb_per_s": 10}
        profile = self.calibration["stored"] | {"devices": [cpu, npu], "sharing_slowdown": 1, "shared_gb_per_s": 100}
        (self.home / "profiles").mkdir(exist_ok=True)
        (self.home / "profiles" / self.calibration["path"].rpartition("/")[2]).write_text(json.dumps(profile))

    def test_calibration_switches_kernels_and_keeps_the_shapes_fixed_also_on_arm64(self):
        npu = self.calibration["stored"]["devices"][1]
        self.assertEqual((npu["name"], npu["fixed_shapes"], npu["m_step"]), ("npu", True, 256))
        self.assertNotEqual(npu["rates"]["AWQ128"]["gmac_per_s"], 2500)  # the estimate
        self.assertNotEqual(npu.get("reconfigure_us"), 2400)
        self.assertGreater(self.calibration["counts"]["switches"], 8)

    def test_splits_are_along_m_only(self):
        model = wide_model(self.folder)
        text = self.write("text", (PROMPT * 6)[:384])
        for policy in "split", "auto":
            with self.subTest(policy):
                result = self.json(
                    "perplexity", model, "-f", text, "-c", 384, *DEVICES, "--policy", policy, "--against", "only:cpu"
                )
                self.assertTrue(0 < result["kl"] < 1e-3, result)
                self.assertGreater(self.counts()["jobs"], 10)
        matmuls = self.json("explain", model, "-p", 384, *DEVICES, "--policy", "split")["passes"][0]["matmuls"]
        self.assertEqual({matmul["split"] for matmul in matmuls} - {None}, {"M"})

    def test_the_gate_keeps_replies_on_the_cpu(self):
        reply = self.reply("--policy", "gate:32")
        self.assertEqual(reply["share"]["decode"]["npu"], 0)
        self.assertEqual((self.counts()["jobs"], self.counts()["switches"]), (3 + 3, 2))  # self-tests, then Q, K and V

    def test_gguf_weights_go_only_on_request(self):
        reply = self.reply("--policy", "gate:32", model=LLAMA)
        self.assertIn("--npu-requantize gives it a 4-bit copy", reply["stderr"])
        self.assertEqual(self.counts()["jobs"], 0)
        self.fails("--npu-requantize", "run", LLAMA, "HI", *DEVICES, "--policy", "only:npu")

        words = ("-f", self.write("text", PROMPT), *DEVICES, "--policy", "gate:32", "--against", "only:cpu")
        done = self.succeeds("perplexity", LLAMA, "--npu-requantize", "--json", *words)
        self.assertRegex(done.stderr, r"4-bit copies of \d+ matrices.*KL divergence")
        self.assertTrue(1e-5 < json.loads(done.stdout)["kl"] < 0.1, done.stdout)

    def test_explain_gives_it_only_what_a_run_would(self):
        def offered(*options):
            matmuls = self.json("explain", LLAMA, "-n", 0, *DEVICES, *options)["passes"][0]["matmuls"]
            return {matmul["name"] for matmul in matmuls if "npu" in matmul["alone_ms"]}

        self.assertEqual(offered(), set())
        self.assertEqual(offered("--npu-requantize") & {"attn_q", "output"}, {"attn_q"})

    def test_a_driver_that_is_too_old_is_named_and_left(self):
        self.environment["XDNA_FAULT"] = "old"
        reply = self.reply()
        self.assertRegex(reply["stderr"], "npu cannot be used: the amdxdna driver is too old.*Linux 6.14")
        self.assertEqual(reply["logprobs"], self.reply("--devices", "cpu")["logprobs"])

    def test_a_job_that_fails_or_hangs_mid_reply_costs_only_the_npu(self):
        for fault, reason in ("watchdog:12", "watchdog timed out"), ("hang:12", "did not finish"):
            with self.subTest(fault):
                self.environment["XDNA_FAULT"] = fault
                reply = self.reply("--policy", "gate:1")
                self.assertIn(reason, reply["stderr"])
                self.assertEqual(self.counts()["faults"], 1)
                self.assertGreater(reply["share"]["prefill"]["npu"], 0)
                self.assert_close(reply)

    def test_no_locked_memory_is_needed(self):
        reply = self.reply(
            "--policy", "gate:32", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
        )
        self.assertGreater(reply["share"]["prefill"]["npu"], 0)

    def test_a_driver_that_counts_locked_memory_gets_the_limit_and_the_amount_named(self):
        def reply_within(kib):
            self.environment["XDNA_FAULT"] = f"memlock:{kib}"  # a test may not raise the real limit
            return self.reply(
                "--policy",
                "gate:32",
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, (64 << 10, 64 << 10)),
            )

        refused = reply_within(64)
        named = re.search(
            r"needs (\d+) MiB, and the limit on locked memory is 64 KiB.*ulimit -l (\d+)", refused["stderr"]
        )
        self.assertTrue(named, refused["stderr"])
        self.assert_close(refused)
        self.assertEqual(int(named[2]), 1024 * int(named[1]))
        self.assertGreater(reply_within(named[2])["share"]["prefill"]["npu"], 0)
        self.assertIn("ulimit -l", reply_within(int(named[2]) - 1024)["stderr"])

    def test_any_limit_on_open_files_works_or_is_named(self):
        outcomes = set()
        for limit in range(4, 10):
            done = self.troika(
                "run",
                AWQ,
                "--raw",
                PROMPT,
                "-n",
                1,
                "--json",
                *DEVICES,
                "--policy",
                "gate:32",
                preexec_fn=lambda n=limit: resource.setrlimit(resource.RLIMIT_NOFILE, (n, n)),
            )
            works = done.returncode == 0 and json.loads(done.stdout)["share"]["prefill"].get("npu", 0) > 0
            if not works and "npu" in done.stderr:
                self.assertRegex(done.stderr, f"limit of {limit} open files.*needs 2 ")
            outcomes.add("works" if works else "named" if "npu" in done.stderr else "no model")
        self.assertLessEqual({"works", "named"}, outcomes)

    def test_doctor(self):
        lines = self.succeeds("doctor", "--self-test", *DEVICES).stdout
        self.assertRegex(lines, r"xdna \(not run on hardware\): AMD XDNA 2, firmware 1.0.0.63")
        self.assertIn("256 x 128 x 512 agrees with the CPU", lines)
        self.environment["XDNA_FAULT"] = "nibbles"
        done = self.troika("doctor", "--self-test", *DEVICES)
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, "256 x 128 x 512 failed its self-test.*please report")

    def test_doctor_gives_the_command_that_mends_it(self):
        self.environment["TROIKA_XDNA_MANIFEST"] = self.folder / "absent.json"
        (found,) = (one for one in self.json("doctor", *DEVICES)["findings"] if one.get("driver") == "xdna")
        self.assertEqual((found["state"], found["fix"]), ("problem", "troika xdna index --help"))


class Manifest(XdnaTest):
    def kernels(self):
        manifest = json.loads((self.home / "xdna/manifest.json").read_text())
        return {(k["m"], k["k"], k["n"]): k["array"].rpartition("_64x")[0] for k in manifest["kernels"]}

    def no_npu(self, pattern):
        self.fails(pattern, "run", AWQ, "HI", *DEVICES, "--policy", "only:npu")

    def test_one_array_serves_each_k_of_each_build(self):
        copy = self.folder / "a [copy]*"
        xdna_kernels.write(copy / "hw_bins/npu2/1/M", [(256, 512, 512), (256, 1024, 512), (2048, 512, 512)])
        xdna_kernels.write(copy / "hw_bins/npu2/2/M", [(256, 512, 1024), (512, 512, 1024), (512, 256, 512)])
        xdna_kernels.write(copy / "hw_bins/npu2/3/K", [(256, 512, 1536), (256, 512, 512), (512, 512, 512)], run=512)
        result = json.loads(self.succeeds("xdna", "index", "--json", copy).stdout)
        self.assertEqual((result["kernels"], result["shapes"], result["refused"]), (5, 4, 0))
        first = "hw_bins/npu2/1/M/final_256x512x512"
        wanted = {(256, 512, 512): first, (256, 512, 1024): first, (512, 512, 1024): first}
        wanted[256, 512, 1536] = "hw_bins/npu2/3/K/final_256x512x1536"
        wanted[256, 1024, 512] = "hw_bins/npu2/1/M/final_256x1024x512"
        self.assertEqual(self.kernels(), wanted)

    def test_bad_files_are_left_out(self):
        copy = self.folder / "copy"
        xdna_kernels.write(copy, [(256, k, 512) for k in (128, 256, 384, 512, 640)])
        streams, arrays = sorted(copy.glob("insts_*")), sorted(copy.glob("final_*"))
        streams[1].write_bytes(struct.pack("<4I", 0x06040100, 0x108, 0, 16))  # as thousands of the paper's are
        streams[2].write_bytes(streams[0].read_bytes())
        arrays[3].write_text("version https://git-lfs.github.com/spec/v1\n")
        arrays[4].unlink()
        self.assertRegex(self.succeeds("xdna", "index", copy).stderr, "4 files are left out.*x256x512.*no instructions")
        self.assertEqual(list(self.kernels()), [(256, 128, 512)])
        streams[0].write_bytes(b"")
        self.fails("no kernel is usable: .*cut short", "xdna", "index", copy)
        self.assertEqual(list(self.kernels()), [(256, 128, 512)])

    def test_a_wrong_folder(self):
        self.fails("needs a FOLDER", "xdna", "index", status=2)
        self.fails("cannot open .*absent", "xdna", "index", self.folder / "absent")
        xdna_kernels.write(self.folder / "copy/1/2/3/4/5", [(256, 128, 512)])
        self.fails("holds no kernel named like .*, within 4 folders", "xdna", "index", self.folder / "copy")
        self.succeeds("xdna", "index", self.folder / "copy/1")

    def test_a_missing_or_wrong_manifest_is_named(self):
        self.no_npu("it has no kernels.*troika xdna index")
        good = json.loads((KERNELS / "manifest.json").read_text())
        kernel = good["kernels"][0]
        for change, pattern in (
            ({"layout": "int8"}, '"layout" must be'),
            ({"kernels": []}, 'a list of "kernels"'),
            ({"kernels": [kernel | {"k": 100}]}, "kernel 1: it is 256 x 100 x 512"),
            ({"kernels": [kernel | {"n": 2**32 + 512}]}, "kernel 1: it is 256 x 128 x 4294967808"),
            ({"kernels": [kernel | {"array": 1}]}, "kernel 1: Expected string"),
            ({"kernels": [kernel | {"m": 512}]}, "needs a kernel with an M of 256"),
        ):
            self.environment["TROIKA_XDNA_MANIFEST"] = self.write("manifest.json", json.dumps(good | change))
            self.no_npu(pattern)
