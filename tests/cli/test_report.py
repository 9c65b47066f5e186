"""troika report: its figures against the other commands', and the page that is drawn from them."""

import html
import json
import math
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

from harness import LLAMA, MODELS, TROIKA, CommandTest

SECTIONS = ["Speed by policy", "Timeline", "Roofline", "Crossover by M", "Split sweeps", "Routing map", "Ablation"]
SHAPE = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_hidden_layers": 4,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
}


class Report(CommandTest):
    def shape(self):
        (self.folder / "shape").mkdir()
        return self.write("shape/config.json", json.dumps(SHAPE)).parent

    def report(self, *arguments):
        """Gives the page and its data, having checked that it is whole and needs nothing else."""
        path = self.folder / "report.html"
        printed = self.json("report", *arguments, "-o", path, "--budget", 0.1)
        page = path.read_text()
        (data,) = re.findall(r"<script[^>]*>(.*?)</script>", page, re.DOTALL)
        self.assertEqual(json.loads(data), printed)
        is_shared = len(printed["devices"]) > 1
        sections = SECTIONS[:] if is_shared else ["Speed", "Roofline"]
        sections[1:1] = ["Machine and self-tests"] * ("findings" in printed)
        self.assertEqual(re.findall(r"<h2>([^<]*)", page), sections)
        opening = html.unescape(page[: page.index("<h2>")])
        self.assertTrue(all(line["text"] in opening for line in printed["verdict"]), opening)
        self.check_bounds(printed)
        auto = next(entry for entry in printed["policies"] if entry["policy"] == "auto")
        ratios = [auto["run"][phase] / auto["predicted"][phase] for phase in ("prefill", "decode") if "run" in auto]
        self.assertEqual("far from its prediction" in opening, any(max(ratio, 1 / ratio) > 1.5 for ratio in ratios))
        self.assertNotRegex(page, r"\b(src|href)=|url\(|\b(nan|inf)\b|\(null\)")
        pictures = re.findall(r"<svg.*?</svg>", page, re.DOTALL)
        self.assertEqual(len(pictures), 3 + len(printed["sweeps"]) if is_shared else 1)
        for picture in pictures:
            ElementTree.fromstring(picture)
        return page, printed

    def check_bounds(self, data):
        for entry in data["policies"]:
            speeds = entry["predicted"] if data["evidence"] == "simulated" else entry.get("run", {})
            may_overlap = len(data["devices"]) > 1 and entry["policy"] in ("overlap", "auto")
            for phase in speeds.keys() - {"kl"}:
                for bound in ["always_busy"] if may_overlap else ["always_busy", "model"]:
                    self.assertGreaterEqual(data["roofline"][phase][bound]["tokens_per_second"], speeds[phase])

    def test_a_simulated_chip_agrees_with_explain_and_roofline(self):
        chip = [self.shape(), "--simulate", "rk3588-paper", "--quant", "q8_0", "-p", 256]
        page, data = self.report(*chip)
        self.assertEqual(set(re.findall(r"<small>([a-z]+)</small></h2>", page)), {"simulated"})
        self.assertNotIn("findings", data)
        self.assertEqual(data["roofline"]["prefill"], self.json("roofline", *chip))

        cell = next(cell for cell in data["routing"][0] if cell["p"] == 256)
        map_ms = {"auto": cell["auto_ms"]} | {f"only:{name}": ms for name, ms in cell["alone_ms"].items()}
        self.assertEqual(len(data["policies"]), 7)
        for entry in data["policies"]:
            explained = self.json("explain", *chip, "-n", 16, "--policy", entry["policy"])
            prefill, decode = explained["passes"]
            self.assertAlmostEqual(entry["predicted"]["prefill"] / prefill["tokens_per_second"], 1, delta=1e-6)
            self.assertAlmostEqual(entry["predicted"]["decode"] / decode["tokens_per_second"], 1, delta=0.01)
            if entry["policy"] in map_ms:
                self.assertAlmostEqual(map_ms[entry["policy"]] / prefill["ms"], 1, delta=1e-6)
        self.assertEqual(data["crossovers"], explained["crossovers"])
        self.assertAlmostEqual(data["timeline"]["ms"] / prefill["ms"], 1, delta=1e-3)

        speeds = {entry["policy"]: entry["predicted"]["prefill"] for entry in data["policies"]}
        self.assertIn(f"prompt at {speeds['auto']:.0f} tokens a second", data["verdict"][0]["text"])
        self.assertIn(f"{speeds['auto'] / speeds['only:cpu']:.2f} times the speed", data["verdict"][1]["text"])

        # This NPU has the faster arithmetic and the slower memory.
        self.assertEqual((data["routing"][0][-1]["best"], data["routing"][-1][0]["best"]), ("npu", "cpu"))
        ablation = {entry["search"]: entry["prefill"] for entry in data["ablation"]}
        self.assertLess(ablation["without overlap"], 0.9 * ablation["everything"])

    def test_it_advises_tuning_where_that_gains(self):
        shape = MODELS.parent / "shapes/smolvlm-256m"
        data = self.json("report", shape, "--simulate", "rk3588", "--quant", "q8_0", "--budget", 3)
        gain = data["ablation"][0]["prefill"] / data["policies"][-1]["predicted"]["prefill"] - 1
        advice = f"'troika tune' may make a prompt of this length {gain:.0%} faster (simulated)."
        self.assertIn(advice, [line["text"] for line in data["verdict"]])

    def test_the_timeline_shows_what_the_trace_holds(self):
        chip = [self.shape(), "--simulate", "ryzen-ai-370-paper", "--quant", "q4_0", "-p", 1024]
        picture, trace = self.folder / "timeline.svg", self.folder / "trace.json"
        timeline = self.report(*chip, "--timeline", picture)[1]["timeline"]
        self.succeeds("explain", *chip, "-n", 0, "--trace", trace)
        events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
        for view in timeline["views"]:
            for lane in view["lanes"]:
                own = [event for event in events if event["args"]["device"] == lane["device"]]
                step_us = 1e3 * (view["to_ms"] - view["from_ms"]) / len(lane["work"])
                times = [1e3 * view["from_ms"] + (column + 0.5) * step_us for column in range(len(lane["work"]))]
                busy = [any(event["ts"] <= at < event["ts"] + event["dur"] for event in own) for at in times]
                self.assertLessEqual(
                    sum((letter != " ") != is_busy for letter, is_busy in zip(lane["work"], busy, strict=True)), 4
                )
            on_path = [column.count("#") for column in zip(*(lane["critical"] for lane in view["lanes"]), strict=True)]
            self.assertEqual(max(on_path), 1)
            self.assertGreater(sum(on_path), 0.9 * len(on_path))
        self.assertIn("simulated", ElementTree.parse(picture).getroot().get("aria-label"))

    def test_this_machine_is_measured_and_no_path_is_given_away(self):
        model = self.folder / "secret folder/secret.gguf"
        model.parent.mkdir()
        shutil.copy(LLAMA, model)
        self.environment["TROIKA_HOME"] = home = self.folder / "secret home"
        page, data = self.report(model, "--devices", "cpu", "-t", 1, "-p", 32)
        self.assertNotRegex(page, "secret|troika-test")
        self.assertFalse(home.exists())
        self.assertEqual((data["evidence"], data["timeline"]["evidence"]), ("measured", "measured"))
        self.assertEqual(data["profile"]["name"], "this machine, calibrated")
        self.assertIn("cpu", [finding["topic"] for finding in data["findings"]])
        self.assertTrue(0 < data["timeline"]["critical_ms"]["cpu"] <= data["timeline"]["ms"] * (1 + 1e-9))
        (only,) = data["policies"]
        self.assertTrue(0 < only["run"]["prefill"] < math.inf and 0 < only["run"]["decode"] < math.inf)
        self.assertIn("Only the cpu is in use", data["verdict"][1]["text"])

    def test_a_device_that_fails_is_part_of_the_report(self):
        self.environment["TROIKA_EMULATE_FAULT"] = "npu:error:3"
        page, data = self.report(LLAMA, "--emulate", "rk3588-paper", "-p", 32, "-n", 1)
        policies = {entry["policy"]: entry for entry in data["policies"]}
        self.assertIn("the npu failed", policies["only:npu"]["failure"])
        self.assertIn(policies["only:npu"]["failure"], page.replace("&#39;", "'"))
        self.assertRegex(data["verdict"][2]["text"], "only:npu did not run: .*the npu failed")
        self.assertAlmostEqual(policies["auto"]["run"]["kl"], 0)
        self.assertEqual((data["evidence"], data["kl_from"]), ("emulated", "only:cpu"))

    def use_rknn(self):
        stand_in = Path(os.environ.get("TROIKA_PROBES", TROIKA.parent / "tests")).resolve() / "stand_ins/rknn/2.3"
        self.environment |= {"LD_LIBRARY_PATH": stand_in, "TROIKA_NPU_LOCK": self.folder / "lock"}
        self.environment["TROIKA_RKNN_DOMAIN_MIB"] = "128"  # or a check fills 3 GiB of the stand-in

    def test_a_message_stays_text(self):
        self.use_rknn()
        self.environment["TROIKA_RKNN_ROTATE"] = "<i>"
        page, _ = self.report(LLAMA, "--devices", "cpu,npu", "-t", 1, "-p", 16, "-n", 1)
        self.assertIn("&#60;i&#62;", page)
        self.assertNotIn("<i>", page)

    def test_an_accelerator_is_tested_and_run(self):
        self.use_rknn()
        page, data = self.report(LLAMA, "--devices", "cpu,npu", "-t", 1, "-p", 32, "-n", 1)
        (test,) = [finding for finding in data["findings"] if finding["topic"] == "self-test"]
        self.assertEqual(test["state"], "ok")
        self.assertIn(test["lines"][0], page)
        self.assertIn("rknn (not run on hardware)", page)
        self.assertNotIn("troika-test", page)
        divergences = {entry["policy"]: entry["run"]["kl"] for entry in data["policies"]}
        self.assertAlmostEqual(divergences["only:cpu"], 0, places=12)
        self.assertTrue(1e-9 < divergences["only:npu"] < 0.1, divergences)

    def test_a_message_loses_its_path(self):
        self.environment["TROIKA_HOME"] = home = self.folder / "secret home"
        chip = [self.shape(), "--simulate", "rk3588-paper", "--quant", "q8_0"]
        self.succeeds("tune", *chip, "--budget", 0.2)
        (plan,) = (home / "plans").iterdir()
        plan.write_text("{")
        page, data = self.report(*chip)
        self.assertRegex(data["notes"][0], "ignoring a tuned plan: PATH is damaged")
        self.assertNotRegex(page, f"secret|troika-test|{plan.stem}")

    def test_failures(self):
        self.fails("needs -o", "report", LLAMA, status=2)
        self.fails("takes no --policy", "report", LLAMA, "--json", "--policy", "auto", status=2)
        self.fails("cannot write .*No such file", "report", "absent.gguf", "-o", self.folder / "no/report.html")
        self.fails("cannot write .*Is a directory", "report", "absent.gguf", "-o", self.folder)
        self.fails("No space left", "report", LLAMA, "--simulate", "rk3588-paper", "--budget", 0.1, "-o", "/dev/full")
        earlier = self.write("earlier.html", "kept")
        self.fails("absent.gguf", "report", "absent.gguf", "-o", earlier, "--timeline", self.folder / "new.svg")
        self.assertEqual((earlier.read_text(), (self.folder / "new.svg").exists()), ("kept", False))
