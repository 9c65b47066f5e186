"""Expert and recurrent models beside an NPU back end, which takes the plain matmuls and leaves the rest to the CPU."""

from harness import MODELS
from test_rknn import RknnTest


class Sharing(RknnTest):
    def test_the_cpu_runs_what_the_npu_lacks(self):
        model, chosen = MODELS / "qwen35moe.gguf", ("-l", "40+inf")  # so that a near tie cannot change the text
        wanted = self.reply("--devices", "cpu", *chosen, model=model)
        for policy in "only:npu", "overlap":
            with self.subTest(policy):
                reply = self.reply("--policy", policy, *chosen, model=model)
                self.assert_near(reply, wanted)
                self.assertGreater(min(reply["share"]["prefill"][device] for device in ("cpu", "npu")), 0.1)
