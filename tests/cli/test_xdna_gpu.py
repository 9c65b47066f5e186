"""The GPU reading the NPU's weights by dma-buf: Mesa's software driver, and stand-ins for the rest."""

import subprocess

import test_vulkan
from xdna_support import KERNELS, STAND_IN, wide_model


class Loans(test_vulkan.VulkanTest):
    def notes(self, without="import,sharing", **variables):
        """Whatever the GPU reads, its logits must be the CPU's."""
        self.environment |= variables | {
            "TROIKA_VULKAN_LOADER": STAND_IN.with_name("libxdna_vulkan_loader.so"),
            "TROIKA_VULKAN_WITHOUT": f"integer-dot,subgroups,{without}",
            "TROIKA_XDNA_MANIFEST": KERNELS / "manifest.json",
        }
        command = [STAND_IN.with_name("xdna_gpu_probe"), wide_model(self.folder)]
        done = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=test_vulkan.PATIENCE_S
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertTrue(0 < float(done.stdout) < 0.04, done.stdout)
        return done.stderr

    def test_a_gpu_that_would_copy_the_weights_reads_the_npus(self):
        self.assertEqual(self.notes(), "note: the gpu reads 14 matrices where the npu holds them\n")

    def test_a_loan_that_reads_wrongly_is_given_up(self):
        self.assertIn("goes on without the npu's weights: its results for attn_q differ", self.notes(XDNA_LOAN="blank"))

    def test_a_refused_loan_is_copied(self):
        self.assertEqual(self.notes(XDNA_LOAN="refused"), "")
