"""The CPU, a GPU and an NPU in one pass, each through its real back end: Mesa's software driver, and the stand-ins for
RKNN and XDNA. Plans are made for devices that are equally fast."""

import json

from harness import LLAMA
from test_rknn import STAND_INS
from test_vulkan import PATIENCE_S, VulkanTest
from xdna_support import KERNEL, with_stand_in

ALL = ("--devices", "cpu,gpu,npu", "-t", 1)
PROMPT = "THE SAME ANSWER FROM ANY DEVICES "  # a token for each character


class ThreeDevices(VulkanTest):
    def use_rknn(self):
        self.environment |= {"LD_LIBRARY_PATH": STAND_INS / "2.3", "TROIKA_NPU_LOCK": self.folder / "lock"}

    def agreeing_reply(self, *options, repeats=6, npu_speedup=1):
        """Of chosen tokens, so that a near tie cannot change the text."""
        words = ("run", LLAMA, PROMPT * repeats, "--raw", "-n", 2, "-l", "40+inf", "--json")
        self.probe("profile", ALL[1])
        (path,) = self.home.glob("**/profiles/*.json")
        profile = json.loads(path.read_text())
        for rate in profile["devices"][2]["rates"].values():
            rate["gmac_per_s"] *= npu_speedup
        for device in profile["devices"][:2]:  # or attention would be nearly all of so narrow a model
            device |= {"attention_gmac_per_s": 10, "row_gvalues_per_s": 10}
        path.write_text(json.dumps(profile))
        wanted = self.json(*words, "--devices", "cpu")
        done = self.succeeds(*words, *ALL, *options, timeout=PATIENCE_S)
        reply = json.loads(done.stdout)
        for ours, theirs in zip(reply["logprobs"], wanted["logprobs"], strict=True):
            self.assertAlmostEqual(ours, theirs, delta=0.03)
        return reply["share"]["prefill"], done.stderr

    def test_all_three_share_a_prompt_beside_rknn(self):
        self.use_rknn()
        for policy in "auto", "split":
            share, notes = self.agreeing_reply("--policy", policy)
            self.assertGreater(min(share[name] for name in ("cpu", "gpu", "npu")), 0.1, (policy, share, notes))

    def test_all_three_share_a_prompt_beside_xdna(self):
        self.environment = with_stand_in(self.environment) | {"TROIKA_XDNA_KERNEL": KERNEL}
        share, notes = self.agreeing_reply(repeats=32, npu_speedup=64)  # it pads these narrow matrices 32-fold
        self.assertGreater(min(share[name] for name in ("cpu", "gpu", "npu")), 0.1, (share, notes))

    def test_the_gpu_stays_when_the_npu_fails(self):
        self.use_rknn()
        for call, why in (1, "the npu cannot be used"), (31, "the npu failed, and is no longer used"):
            self.environment["RKNN_STAND_IN_FAULT"] = f"matmul_run:error:{call}"
            share, notes = self.agreeing_reply()
            self.assertIn(why, notes)
            self.assertGreater(min(share["cpu"], share["gpu"]), 0.2, share)
