"""Several models on one chip: an emulated one, and one whose NPU RKLLM has."""

from concurrent.futures import ThreadPoolExecutor

import test_route_rkllm
from serving import CHAT, HELLO
from serving_models import ModelsTest, loaded
from test_serve_devices import CHIP, PROMPT


class Devices(ModelsTest, test_route_rkllm.RkllmTest):
    def test_models_share_an_accelerator_as_they_come_and_go(self):
        names = ["llama", "qwen3", "gemma3"] * 3
        plain = self.serve_all(*names)
        wanted = [plain.json("/completion", PROMPT | {"model": name})["tokens"] for name in names]
        server = self.serve_all(options=(*CHIP, "--policy", "gate:1", "--models-max", 2))
        with ThreadPoolExecutor(3) as pool:
            replies = list(pool.map(lambda name: server.json("/completion", PROMPT | {"model": name}), names))
        self.assertEqual([reply["tokens"] for reply in replies], wanted)
        self.assertEqual({reply["timings"]["evidence"] for reply in replies}, {"emulated"})

    def test_the_model_that_rkllm_is_for_is_loaded_first_and_stays(self):
        options = ["--upstream", self.install() + ",for=llama", "--route", "only:npu", "--models-max", 2]
        server = self.serve_all("llama", "qwen3", "gemma3", options=options)
        self.assertEqual(loaded(server), ["llama"])
        for name, backend in [("qwen3", "auto"), ("gemma3", "auto"), ("llama", "npu")]:
            reply = server.request(CHAT, {"model": name, "messages": HELLO, "max_tokens": 3})
            self.assertEqual((reply.status, reply.headers["X-Troika-Backend"]), (200, backend), reply.text)
        self.assertEqual(loaded(server), ["gemma3", "llama"])
