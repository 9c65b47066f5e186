"""The prefix cache, through the server: what is reused, that it changes no bit, and that a bad disk costs only time."""

import os
import random
import resource
import stat
from concurrent.futures import ThreadPoolExecutor

from serving import CHAT, ServerTest, wait_for


def document(seed, size=1500):
    return "".join(random.Random(seed).choices("ABCDEFGHIJ", k=size))


def ask(server, prompt, **fields):
    """Every token with the exact log-probabilities of its step, and the count of cached tokens."""
    body = {"prompt": prompt, "n_predict": 16, "ignore_eos": True, "seed": 7, "n_probs": 3} | fields
    result = server.json("/completion", body)
    return result["completion_probabilities"], result["timings"]["cache_n"]


class Cache(ServerTest):
    def serve(self, *options, **popen_options):
        return super().serve("--disk-cache-floor", "1M", *options, **popen_options)

    def stored(self, pattern="*.kv"):
        return list((self.folder / "troika/prefixes").glob(pattern))

    def test_requests_that_share_a_document_compute_only_their_last_line(self):
        server = self.serve()

        def computed(line):
            messages = [{"role": "user", "content": f"{document(0)}\n{line}"}]
            usage = server.json(CHAT, {"messages": messages, "max_tokens": 1})["usage"]
            return usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]

        ending = len(server.json("/tokenize", {"content": "<|im_end|>\n<|im_start|>assistant\n"})["tokens"])
        self.assertGreater(computed("ONE"), 1500)
        self.assertEqual([computed("TWO"), computed("SEVEN")], [3 + ending, 5 + ending])

    def test_the_same_bits_cold_warm_and_after_a_restart(self):
        server = self.serve()
        cold, cached = ask(server, document(0))
        self.assertEqual(cached, 0)
        self.assertEqual(ask(server, document(0)), (cold, 1499))
        self.assertEqual(ask(server, document(0), cache_prompt=False), (cold, 0))
        server.stop()
        self.assertEqual({stat.S_IMODE(path.stat().st_mode) for path in self.stored()}, {0o600})

        reply, cached = ask(self.serve("-t", 2, "--micro-batch", 50), document(0))
        self.assertEqual(reply, cold)
        self.assertGreater(cached, 0)  # how much is loaded depends on the disk's speed

    def test_the_same_bits_among_concurrent_requests(self):
        prompts = [document(number % 3, 100 + 150 * number) for number in range(8)]
        alone = self.serve("-np", 1, "--cache-ram", 0)
        expected = [ask(alone, prompt, n_predict=100) for prompt in prompts]
        self.assertEqual({cached for _, cached in expected}, {0})
        server = self.serve("-np", 4)
        with ThreadPoolExecutor(len(prompts)) as pool:
            replies = list(pool.map(lambda prompt: ask(server, prompt, n_predict=100), prompts))
        self.assertEqual([reply for reply, _ in replies], [reply for reply, _ in expected])
        self.assertGreater(server.metric("n_busy_slots_per_decode"), 1)

    def test_only_what_was_reused_is_written_and_only_within_the_limits(self):
        limits = [["--disk-cache-size", "1K"], ["--disk-cache-daily", "1K"], ["--disk-cache-floor", "9999T"]]
        for repeats, options in [(1, []), (2, ["--no-disk-cache"]), *((2, limit) for limit in limits)]:
            server = self.serve(*options)
            for _ in range(repeats):
                ask(server, document(0))
            server.stop()
            self.assertEqual(self.stored(), [], options)

    def test_what_a_kill_during_a_write_leaves(self):
        server = self.serve()
        expected = {document(seed): ask(server, document(seed))[0] for seed in range(2)}
        for prompt in expected:
            ask(server, prompt)
        server.stop()
        # A page gets its name only once it is whole, so a kill leaves part of one under its temporary name.
        page = min(self.stored())
        os.truncate(page, page.stat().st_size // 2)
        page.rename(f"{page}.0123456789abcdef.writing")

        server = self.serve()
        for prompt, reply in expected.items():
            self.assertEqual([ask(server, prompt)[0] for _ in range(2)], [reply] * 2)
        self.assertGreater(server.metric("disk_loaded_tokens_total"), 0)
        server.stop()
        self.assertEqual(self.stored("*.writing"), [])

    def test_a_full_disk(self):
        def limit_files():
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))  # room for the log, and less than a page

        expected, _ = ask(self.serve("--no-disk-cache"), document(0))
        for _ in range(2):
            server = self.serve(preexec_fn=limit_files)
            self.assertEqual([ask(server, document(0)) for _ in range(2)], [(expected, 0), (expected, 1499)])
            wait_for(lambda server=server: server.metric("disk_faults_total") > 0, "a write to fail")
            self.assertEqual(ask(server, document(0))[0], expected)
            server.stop()
            self.assertIn("File too large", server.log())
            self.assertEqual(self.stored("*.kv*"), [])

    def test_a_folder_that_cannot_be_made(self):
        server = self.serve("--disk-cache-dir", self.write("file", "") / "prefixes")
        self.assertEqual([ask(server, document(0))[1] for _ in range(2)], [0, 1499])
        self.assertIn("file/prefixes", server.log())
