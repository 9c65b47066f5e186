"""The GPU reading the NPU's weights by dma-buf: Mesa's software driver, and stand-ins for the rest."""

import json
import subprocess

import test_vulkan
from xdna_support import KERNELS, STAND_IN, wide_model

LAYER_BYTES = 256 * (2 * 256 + 2 * 128 + 3 * 896) // 2  # of the codes alone
BORROWS = "note: the gpu reads 14 matrices where the npu holds them"
RELOADS = "note: the cpu needs its own copy of the weights, and loads it again"


class Loans(test_vulkan.VulkanTest):
    def setUp(self):
        super().setUp()
        self.model = wide_model(self.folder)

    def start(self, *steps, without="import,sharing", **variables):
        """Gives a line for each policy among the steps."""
        self.environment |= variables | {
            "TROIKA_VULKAN_LOADER": STAND_IN.with_name("libxdna_vulkan_loader.so"),
            "TROIKA_VULKAN_WITHOUT": f"integer-dot,subgroups,{without}",
            "TROIKA_XDNA_MANIFEST": KERNELS / "manifest.json",
        }
        command = [STAND_IN.with_name("xdna_gpu_probe"), self.model, *steps]
        done = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=test_vulkan.PATIENCE_S
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        freed, *runs = done.stdout.splitlines()
        self.freed_bytes, self.notes = int(freed), done.stderr.splitlines()
        return runs

    def workers(self, run):
        """Whichever devices multiply, the logits must be the CPU's."""
        difference, *work = map(float, run.split())
        names = [name for name, amount in zip(("cpu", "gpu", "npu"), work, strict=True) if amount]
        self.assertTrue(difference == 0 if names == ["cpu"] else 0 < difference < 0.04, run)
        return names

    def test_weights_are_held_once(self):
        runs = self.start("only:gpu", "gate:8", "gate:32", "auto", "split", "overlap", "npu-first", without="matrices")
        self.assertEqual(self.notes, [BORROWS])
        self.assertGreater(self.freed_bytes, 1.8 * LAYER_BYTES)
        self.assertEqual([self.workers(run) for run in runs][:3], [["gpu"], ["gpu", "npu"], ["gpu"]])

    def test_a_policy_that_asks_for_the_cpu_gets_the_weights_back(self):
        runs = self.start("only:gpu", "only:cpu", "gate:8", "only:cpu")
        self.assertEqual(self.notes, [BORROWS, RELOADS])
        self.assertGreater(self.freed_bytes, 1.8 * LAYER_BYTES)
        self.assertEqual([self.workers(run) for run in runs], [["gpu"], ["cpu"], ["gpu", "npu"], ["cpu"]])

    def test_the_cpu_takes_over_from_a_lost_gpu(self):
        runs = self.start("gate:32", "lose-gpu", "gate:32", "gate:8", without="matrices")
        self.assertEqual([self.workers(run) for run in runs], [["gpu"], ["cpu"], ["cpu", "npu"]])
        self.assertEqual(self.notes[2:], [RELOADS])

    def test_the_gpu_goes_on_reading_the_weights_of_a_failed_npu(self):
        report = self.folder / "report.json"
        self.start("gate:8", XDNA_REPORT=report)
        (run,) = self.start("gate:8", XDNA_FAULT=f"error:{json.loads(report.read_text())['jobs']}")
        self.assertIn("the npu failed", self.notes[-1])
        self.assertIn("gpu", self.workers(run))

    def test_a_changed_file_is_not_loaded_again(self):
        runs = self.start("only:gpu", "change-file", "only:cpu", "only:gpu", "change-file", "only:cpu")
        self.assertEqual(
            runs.pop(1), "the cpu cannot load its weights again: the model's file has changed since it was loaded"
        )
        self.assertEqual([self.workers(run) for run in runs], [["gpu"], ["gpu"], ["cpu"]])

    def test_a_loan_that_reads_wrongly_is_given_up(self):
        runs = self.start("only:gpu", "only:cpu", without="matrices", XDNA_LOAN="blank")
        self.assertEqual([self.workers(run) for run in runs], [["gpu"], ["cpu"]])
        (note,) = self.notes
        self.assertIn("goes on without the npu's weights: its results for attn_q differ", note)

    def test_a_refused_loan_is_copied(self):
        runs = self.start("only:gpu", "only:cpu", XDNA_LOAN="refused")
        self.assertEqual(([self.workers(run) for run in runs], self.notes), ([["gpu"], ["cpu"]], []))
