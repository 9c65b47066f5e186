"""What the prefix cache keeps apart: the prompts of different API keys, and those that must not reach the disk."""

from concurrent.futures import ThreadPoolExecutor

from harness import LLAMA, MODELS
from serving import CHAT, ServerTest

KEYS = "first-secret-key", "second-secret-key"
BOTH_KINDS = LLAMA, MODELS / "qwen35.gguf"  # the second keeps state snapshots
TEXT = "THE PIN IS 1234 " * 20


def user(text):
    return [{"role": "user", "content": text}]


def usage_of(details):
    return lambda reply: reply["usage"][details]["cached_tokens"]


# For each route: the body for a text, and how its reply counts cached tokens.
APIS = {
    CHAT: (lambda text: {"messages": user(text), "max_tokens": 2}, usage_of("prompt_tokens_details")),
    "/v1/completions": (lambda text: {"prompt": text, "max_tokens": 2}, usage_of("prompt_tokens_details")),
    "/v1/responses": (lambda text: {"input": text, "max_output_tokens": 2}, usage_of("input_tokens_details")),
    "/v1/messages": (
        lambda text: {"messages": user(text), "max_tokens": 2},
        lambda reply: reply["usage"]["cache_read_input_tokens"],
    ),
    "/api/chat": (
        lambda text: {"messages": user(text), "stream": False, "options": {"num_predict": 2}},
        lambda reply: reply["prompt_eval_cached_count"],
    ),
    "/api/generate": (
        lambda text: {"prompt": text, "stream": False, "options": {"num_predict": 2}},
        lambda reply: reply["prompt_eval_cached_count"],
    ),
    "/completion": (lambda text: {"prompt": text, "n_predict": 2}, lambda reply: reply["timings"]["cache_n"]),
}


def cached(server, text=TEXT, path=CHAT, headers=None, **fields):
    body, count = APIS[path]
    return count(server.json(path, body(text) | fields, headers=headers))


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


class Privacy(ServerTest):
    def serve(self, *options, **more):
        return super().serve("--disk-cache-floor", "1M", "-c", 4096, *options, **more)

    def stored(self):
        return sorted((self.folder / "troika/prefixes").glob("*.kv*"))

    def test_a_key_hits_only_its_own_prefix_in_every_api(self):
        for path in APIS:
            server = self.serve("--api-key", ",".join(KEYS), "--no-disk-cache")
            self.assertEqual([cached(server, path=path, headers=bearer(key)) for key in KEYS], [0, 0], path)
            self.assertGreater(cached(server, path=path, headers={"X-Api-Key": KEYS[0]}), 256, path)
            server.stop()

    def test_a_key_loads_only_its_own_pages_after_a_restart(self):
        text = TEXT[:150]  # so few pages that they are read before the disk can be judged slow
        for model in BOTH_KINDS:
            server = self.serve("--api-key", ",".join(KEYS), model=model)
            for _ in range(2):
                cached(server, text, headers=bearer(KEYS[0]))
            server.stop()
            self.assertTrue(self.stored())
            self.assertFalse(any(KEYS[0].encode() in path.read_bytes() for path in self.stored()))

            self.assertEqual(cached(self.serve(model=model), text), 0)
            server = self.serve("--api-key", ",".join(KEYS), model=model)
            self.assertEqual(cached(server, text, headers=bearer(KEYS[1])), 0)
            server = self.serve("--api-key", ",".join(reversed(KEYS)), model=model)
            self.assertGreater(cached(server, text, headers=bearer(KEYS[0])), 0)

    def test_a_stored_page_cannot_confirm_a_guess_of_its_key(self):
        def names_stored():
            server = self.serve("--api-key", KEYS[0])
            for _ in range(2):
                cached(server, TEXT[:150], headers=bearer(KEYS[0]))
            server.stop()
            return {(path.name, path.unlink())[0] for path in self.stored()}

        secret = self.folder / "troika/cache-secret"
        first = names_stored()
        self.assertTrue(first)
        self.assertEqual(secret.stat().st_mode & 0o777, 0o600)
        self.assertEqual(names_stored(), first)

        secret.write_bytes(secret.read_bytes()[:-1])  # as for one who has the right key, but not the secret
        second = names_stored()
        self.assertEqual((len(second), second & first), (len(first), set()))
        self.assertEqual(names_stored(), second)

    def test_a_secret_of_version_1_is_used(self):
        secret, sample = self.folder / "troika/cache-secret", MODELS.parent / "stored/cache-secret-1"
        secret.parent.mkdir()
        secret.write_bytes(sample.read_bytes())
        self.assertNotIn("restart", self.serve("--api-key", KEYS[0]).log())
        self.assertEqual(secret.read_bytes(), sample.read_bytes())

    def test_keys_stay_apart_where_the_secret_cannot_be_stored(self):
        (self.folder / "troika/cache-secret").mkdir(parents=True)
        server = self.serve("--api-key", ",".join(KEYS))
        self.assertRegex(server.log(), "not be found after a restart.*cache-secret")
        self.assertEqual([cached(server, headers=bearer(key)) > 0 for key in KEYS * 2], [False, False, True, True])

    def test_keys_share_no_work_in_flight(self):
        keys = [f"key-{number}" for number in range(6)]
        for model in BOTH_KINDS:
            server = self.serve("--api-key", ",".join(keys), model=model)
            with ThreadPoolExecutor(len(keys)) as pool:
                counts = pool.map(lambda key, server=server: cached(server, TEXT * 8, headers=bearer(key)), keys)
            self.assertEqual(set(counts), {0})

    def test_store_false_counts_neither_as_the_first_use_nor_as_the_second(self):
        for model in BOTH_KINDS:
            server = self.serve(model=model)
            for letter, path in zip("AB", (CHAT, "/v1/responses"), strict=True):
                for number, uses in enumerate([(False, False, False), (False, False, True), (True, False, False)]):
                    text = f"{letter}{number} {TEXT}"
                    counts = [cached(server, text, path, store=store) for store in uses]
                    self.assertGreater(min(counts[1:]), 256)
            server.stop()
            self.assertEqual(self.stored(), [])

    def test_store_false_adds_nothing_to_what_others_store(self):
        def names_after(*requests):
            server = self.serve()
            for text, store in requests:
                cached(server, text, store=store)
            server.stop()
            return [(path.name, path.unlink())[0] for path in self.stored()]

        others = (TEXT + "ONE", True), (TEXT + "TWO" * 50, True)
        wanted = names_after(*others)
        self.assertTrue(wanted)
        secret = TEXT + "TWO" * 99, False
        found = names_after(secret, others[0], secret, others[1], secret)
        self.assertLessEqual(set(found), set(wanted))
        self.assertGreaterEqual(len(found), len(wanted) - 1)  # the page in which they part may be left out

    def test_the_log_says_where_prompts_are_kept_and_how_to_stop_that(self):
        self.assertRegex(self.serve().log(), rf"prompts .* on disk.* {self.folder}/troika/prefixes.*--no-disk-cache")
        self.assertNotIn("on disk", self.serve("--no-disk-cache").log())
