"""The Ryzen AI NPU from the command line, with a stand-in preloaded in place of its driver."""

import contextlib
import hashlib
import json
import re
import resource
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import LLAMA, ROOT
from serving import ServerTest
from xdna_support import AWQ, DEVICES, KERNEL, wide_model, with_stand_in, xdna_kernel

PROMPT = "THE SAME ANSWER FROM ANY DEVICES " * 2  # a token for each character


class XdnaTest(ServerTest):
    def setUp(self):
        super().setUp()
        self.report = self.folder / "report.json"
        self.environment = with_stand_in(self.environment) | {"TROIKA_HOME": self.home, "XDNA_REPORT": self.report}
        self.environment["TROIKA_XDNA_KERNEL"] = KERNEL

    def counts(self):
        counts = json.loads(self.report.read_text())
        self.assertEqual((counts["left_open"], counts["unfreed"]), (0, 0))
        return counts

    def finding(self):
        (found,) = (one for one in self.json("doctor", *DEVICES)["findings"] if one.get("driver") == "xdna")
        return found

    def reply(self, *arguments, model=AWQ, prompt=PROMPT, **options):
        """Three chosen tokens, so that a near tie cannot change the text, with their log-probabilities."""
        words = ("run", model, "--raw", prompt, "-n", 3, "-l", "40+inf", "--json", *DEVICES, *arguments)
        done = self.succeeds(*words, **options)
        return json.loads(done.stdout) | {"stderr": done.stderr}

    def assert_close(self, reply, **options):
        wanted = self.reply("--policy", "only:cpu", "--devices", "cpu", **options)
        for ours, theirs in zip(reply["logprobs"], wanted["logprobs"], strict=True):
            self.assertAlmostEqual(ours, theirs, delta=0.02)


class Calibrated(XdnaTest):
    calibration = None  # made once

    def setUp(self):
        super().setUp()
        if not Calibrated.calibration:
            result = self.json("calibrate", AWQ, "--budget", 0.1, *DEVICES)
            with open(result["path"]) as file:
                Calibrated.calibration = result | {"stored": json.load(file), "counts": self.counts()}

        self.set_npu_rate(20)

    def set_npu_rate(self, gmac_per_s):
        """The stand-in's speed says nothing, so plans are made for a CPU and an NPU of chosen speeds."""
        cpu, npu = (dict(device) for device in self.calibration["stored"]["devices"])
        cpu |= {"rates": {"any": {"gmac_per_s": 1}}, "attention_gmac_per_s": 10, "row_gvalues_per_s": 10}
        npu |= {"rates": {"any": {"gmac_per_s": gmac_per_s}}, "submit_us": 10, "reconfigure_us": 0}
        npu |= {"convert_in_ns": 0.1, "convert_out_ns": 0.1}
        cpu |= {"submit_us": 1, "op_us": 1, "input_ns": 0, "output_ns": 0, "gb_per_s": 10}
        profile = self.calibration["stored"] | {"devices": [cpu, npu], "sharing_slowdown": 1, "shared_gb_per_s": 100}
        (self.home / "profiles").mkdir(exist_ok=True)
        (self.home / "profiles" / self.calibration["path"].rpartition("/")[2]).write_text(json.dumps(profile))

    def test_calibration_needs_one_context_and_keeps_the_shapes_fixed(self):
        npu = self.calibration["stored"]["devices"][1]
        self.assertEqual((npu["name"], npu["fixed_shapes"], npu["m_step"], npu["weight_bits"]), ("npu", True, 512, 9))
        self.assertNotEqual(npu["rates"]["AWQ128"]["gmac_per_s"], 3000)  # the estimate
        self.assertEqual(self.calibration["counts"]["contexts"], 1)

    def test_splits_are_along_m_only(self):
        model = wide_model(self.folder)
        text = self.write("text", (PROMPT * 11)[:700])
        for policy in "split", "auto":
            with self.subTest(policy):
                words = ("-f", text, "-c", 700, "-ub", 700, *DEVICES, "--policy", policy, "--against", "only:cpu")
                result = self.json("perplexity", model, *words)
                self.assertTrue(0 < result["kl"] < 1e-3, result)
                self.assertGreater(self.counts()["jobs"], 10)
        self.set_npu_rate(2)  # so that neither device is best alone
        explained = self.json("explain", model, "-p", 700, "-ub", 700, *DEVICES, "--policy", "split")
        self.assertEqual({matmul["split"] for matmul in explained["passes"][0]["matmuls"]} - {None}, {"M"})

    def test_the_gate_keeps_replies_on_the_cpu(self):
        reply = self.reply("--policy", "gate:32")
        self.assertEqual(reply["share"]["decode"]["npu"], 0)
        self.assertEqual(self.counts()["jobs"], 4 + 3)  # self-tests, then Q, K and V

    def test_a_gguf_goes_to_it_by_default(self):
        model = ROOT / "tests/fixtures/models/qwen2.gguf"
        self.set_npu_rate(2000)
        reply = self.reply(model=model, prompt=PROMPT * 8)
        self.assertGreater(reply["share"]["prefill"]["npu"], 0.1, reply["stderr"])
        self.assert_close(reply, model=model, prompt=PROMPT * 8)

    def test_explain_gives_it_only_what_a_run_would(self):
        matmuls = self.json("explain", LLAMA, "-n", 0, *DEVICES)["passes"][0]["matmuls"]
        offered = {matmul["name"] for matmul in matmuls if "npu" in matmul["alone_ms"]}
        self.assertEqual(offered, {"ffn_gate", "ffn_up"})  # the others have under 64 outputs

    def test_requests_are_routed_to_it(self):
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

    def test_a_manifest_of_the_earlier_kernels_does_no_harm(self):
        manifest = self.home / "xdna/manifest.json"
        manifest.parent.mkdir()
        self.environment["TROIKA_XDNA_MANIFEST"] = shutil.copy(
            ROOT / "tests/fixtures/stored/xdna-kernels-1.json", manifest
        )
        self.assertGreater(self.reply("--policy", "gate:32")["share"]["prefill"]["npu"], 0)
        del self.environment["TROIKA_XDNA_KERNEL"]
        self.assertIn("troika xdna fetch", self.reply()["stderr"])
        self.assertTrue(manifest.exists())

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
                # Another thread may hold the last descriptor just when the kernel's file is opened.
                self.assertRegex(done.stderr, f"limit of {limit} open files.*needs 2 |xclbin: Too many open files")
            outcomes.add("works" if works else "named" if "npu" in done.stderr else "no model")
        self.assertLessEqual({"works", "named"}, outcomes)


class Doctor(XdnaTest):
    def checks(self, findings):
        return {one["name"].removeprefix("xdna/"): one for one in findings if one["topic"] == "check"}

    def test_the_self_test(self):
        lines = self.succeeds("doctor", "--self-test", *DEVICES).stdout
        self.assertRegex(lines, r"xdna \(not run on hardware\): AMD XDNA 2, firmware 1.0.0.63")
        self.assertIn("1024 x 128 x 512: within", lines)
        self.environment["XDNA_FAULT"] = "bf16"
        done = self.troika("doctor", "--self-test", *DEVICES)
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, "failed its self-test at 512 x 128 x 512.*please report")

    def test_each_obstacle_is_a_problem_with_its_advice(self):
        for fault, advice, fix in (
            ("iommu", "turn that on in the BIOS, and remove amd_iommu=off", None),
            ("firmware", "npu.sbin or npu_7.sbin", "sudo dmesg | grep -i amdxdna"),
            ("unloaded", "Linux 6.14", "sudo modprobe amdxdna"),
        ):
            self.environment["XDNA_FAULT"] = fault
            found = self.finding()
            self.assertEqual((found["state"], found.get("fix")), ("problem", fix))
            self.assertIn(advice, found["detail"])

    def test_every_check_passes_but_that_of_the_hash(self):
        done = self.troika("doctor", "--checks", "--json", "--memory", "100M", *DEVICES)
        checks = self.checks(json.loads(done.stdout)["findings"])
        self.assertIn(hashlib.sha256(KERNEL.read_bytes()).hexdigest(), checks.pop("kernel-file")["detail"])
        self.assertEqual(([one["state"] for one in checks.values()], done.returncode), (["ok"] * 11, 1), checks)
        self.assertEqual(checks["memory"]["lines"], ["28 MiB were read back right"])

    def test_a_crash_is_a_finding_and_the_report_goes_on(self):
        self.environment["XDNA_FAULT"] = "crash"
        page = self.folder / "report.html"
        report = self.json("report", LLAMA, "-o", page, "-t", 1, "-p", 32, "-n", 1, "--budget", 0.1, "--memory", "100M")
        checks = self.checks(report["findings"])
        self.assertEqual(checks["context"]["state"], "ok")
        for name in "smallest-job", "idling":
            self.assertRegex(checks[name]["detail"], f"xdna {name} failed .*crashed with signal 9")
            self.assertIn(f"xdna {name} failed", page.read_text())
        self.assertIn("xdna crashed or hung in its test", " ".join(report["notes"]))
        self.assertGreater(report["policies"][0]["run"]["prefill"], 0)

    def test_a_named_file_that_is_no_kernel(self):
        for content, pattern in (
            (b"version https://git-lfs.github.com/spec/v1\n", "it is not an xclbin file"),
            (xdna_kernel.xclbin()[:-1], "cut short"),
            (xdna_kernel.xclbin(columns=4), "for 4 columns"),
            (xdna_kernel.xclbin(pdi=b""), "PDI is empty"),
            (bytes((16 << 20) + 1), "limit"),
        ):
            self.environment["TROIKA_XDNA_KERNEL"] = self.write("kernel.xclbin", content)
            self.fails(f"TROIKA_XDNA_KERNEL: .*{pattern}", "run", AWQ, "HI", *DEVICES, "--policy", "only:npu")
        self.environment["TROIKA_XDNA_KERNEL"] = self.folder / "absent"
        self.assertEqual(self.finding()["state"], "problem")


class Fetch(XdnaTest):
    """Every fetch is from a server of the test's own."""

    def setUp(self):
        super().setUp()
        del self.environment["TROIKA_XDNA_KERNEL"]
        self.stored = self.home / "xdna/bfp16_gemm.xclbin"
        self.sha256 = hashlib.sha256(KERNEL.read_bytes()).hexdigest()
        self.heard = heard = []
        files = {"/kernel": KERNEL.read_bytes(), "/other": xdna_kernel.xclbin(pdi=b"other"), "/page": b"<html>"}

        class Handler(BaseHTTPRequestHandler):
            def log_message(self, *arguments):
                pass

            def do_GET(self):
                heard.append(str(self.headers))
                body = bytes(17 << 20) if self.path == "/huge" else files.get(self.path, b"")
                self.send_response(302 if self.path == "/moved" else 200 if body else 404)
                self.send_header("Location", "/kernel")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                with contextlib.suppress(OSError):
                    self.wfile.write(body)

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.url = f"http://127.0.0.1:{server.server_port}"

    def fetch(self, path, *options):
        return "xdna", "fetch", "--url", self.url + path, *options

    def test_doctor_says_how_and_then_finds_it(self):
        self.environment["HF_TOKEN"] = "hf_secret"
        self.assertEqual((self.finding()["state"], self.finding()["fix"]), ("problem", "troika xdna fetch"))
        self.assertEqual(self.heard, [])
        result = json.loads(self.succeeds(*self.fetch("/moved", "--sha256", self.sha256.upper(), "--json")).stdout)
        self.assertEqual(result, {"path": str(self.stored), "sha256": self.sha256})
        self.assertNotIn("hf_secret", "".join(self.heard))
        self.assertRegex(self.finding()["detail"], f"kernel {self.sha256[:8]}$")
        self.stored.write_bytes(b"")
        self.assertEqual(self.finding()["fix"], "troika xdna fetch")

    def test_a_bad_download_leaves_what_was_there(self):
        self.fails(f"SHA-256 is {self.sha256}, and should be 365d62e6ba52c26d", *self.fetch("/kernel"))
        self.assertFalse(self.stored.parent.exists())
        self.assertEqual(self.succeeds(*self.fetch("/kernel", "--sha256", self.sha256)).stdout, f"{self.stored}\n")
        for path, pattern in (
            ("/other", "discarded: its SHA-256 is"),
            ("/page", "discarded: it is not an xclbin"),
            ("/absent", "cannot download the kernel: .*404"),
            ("/huge", "over the limit of 16777216 bytes"),
        ):
            self.fails(pattern, *self.fetch(path, "--sha256", self.sha256))
        self.assertEqual(self.stored.read_bytes(), KERNEL.read_bytes())

    def test_wrong_usage(self):
        self.fails("64 hexadecimal digits", *self.fetch("/kernel", "--sha256", self.sha256[1:]), status=2)
        self.fails("TROIKA_XDNA_KERNEL names a file", "xdna", "fetch", "--url", KERNEL, status=2)
        self.assertEqual(self.heard, [])
