"""The server on an emulated chip: what a failed device costs, and whose state the CPU reuses."""

from concurrent.futures import ThreadPoolExecutor

from harness import ROOT
from serving import ServerTest

CHIP = ("--emulate", ROOT / "tests/fixtures/profiles/quick.json")
PROMPT = {"prompt": list(range(130)), "n_predict": 8, "temperature": 0, "ignore_eos": True, "return_tokens": True}


class Devices(ServerTest):
    def test_streams_outlive_a_device_that_can_be_spared(self):
        bodies = [PROMPT | {"prompt": list(range(first, 100))} for first in range(4)]
        plain = self.serve()
        wanted = [plain.json("/completion", body)["tokens"] for body in bodies]
        self.environment["TROIKA_EMULATE_FAULT"] = "npu:error:20"
        server = self.serve(*CHIP, "--policy", "gate:1")
        with ThreadPoolExecutor(len(bodies)) as pool:
            found = list(pool.map(lambda body: server.json("/completion", body)["tokens"], bodies))
        self.assertEqual(found, wanted)
        self.assertIn("the npu failed, and is no longer used", server.log())
        self.assertEqual(server.json("/health"), {"status": "ok"})

    def test_health_and_the_log_tell_of_a_device_that_cannot(self):
        self.environment["TROIKA_EMULATE_FAULT"] = "npu:error:3"
        server = self.serve(*CHIP, "--policy", "only:npu")
        self.assertEqual(server.json("/health"), {"status": "ok"})
        self.refused(server.request("/completion", PROMPT), 500, "internal_error", "the npu failed")
        self.refused(server.request("/health"), 503, "device_failed")
        server.stop()
        self.assertIn("the npu failed", server.log())

    def test_the_cpu_alone_does_not_load_what_an_accelerator_stored(self):
        def cached(*options):
            server = self.serve("--disk-cache-floor", "1M", *options)
            counts = [server.json("/completion", PROMPT)["timings"]["cache_n"] for _ in range(2)]
            server.stop()
            return counts

        self.assertEqual(cached(*CHIP, "--policy", "only:npu"), [0, 129])
        self.assertTrue(list((self.folder / "troika/prefixes").glob("*.kv")))
        self.assertEqual(cached(), [0, 129])
