"""The limits on a request's fields, on an upstream's reply and on declarations: at its value, and just past it."""

from harness import LLAMA, usage
from mock_upstream import MockUpstream
from serving import CHAT, HELLO, ServerTest

MANY = 2**20


class Requests(ServerTest):
    def test_fields(self):
        server = self.serve_capped()
        chat = {"messages": HELLO, "max_tokens": 1}

        def in_namespace(size):
            tools = [{"type": "namespace", "name": "n" * size, "tools": [{"type": "function", "name": "f"}]}]
            return {"input": "A", "tools": tools}

        for pattern, path, limit, make in [
            ("limit is 64", CHAT, 64, lambda n: chat | {"stop": [f"stop {i}" for i in range(n)]}),
            ("at most 1024 bytes", CHAT, 1024, lambda n: chat | {"stop": "A" * n}),
            ("at most 20", CHAT, 20, lambda n: chat | {"logprobs": True, "top_logprobs": n}),
            ("up to 1e.06", CHAT, 10**6, lambda n: chat | {"logit_bias": {"5": n}}),
            ("125 bytes", "/v1/responses/input_tokens", 125, in_namespace),
            (f"over {MANY} tokens", "/apply-template", MANY, lambda n: chat | {"logit_bias": [["A" * n, 1]]}),
            (f"limit is {MANY}", "/tokenize", MANY, lambda n: {"content": "A" * n}),
            (f"limit is {MANY}", "/detokenize", MANY, lambda n: b'{"tokens": [5' + b",5" * (n - 1) + b"]}"),
        ]:
            with self.subTest(pattern, path=path):
                if limit != MANY:  # too slow to answer
                    self.assertEqual(server.request(path, make(limit)).status, 200)
                self.refused(server.request(path, make(limit + 1)), 400, "invalid_value", pattern)

    def test_pieces_cost_memory_by_the_vocabulary_and_not_by_the_text(self):
        server = self.serve_capped()
        _, before_mib = usage(server.process)
        self.assertEqual(server.request("/tokenize", {"content": "AB" * 100_000, "with_pieces": True}).status, 200)
        self.assertLess(usage(server.process)[1] - before_mib, 60)  # an entry for each token would take 100

    def test_nesting_and_the_default_size(self):
        server = self.serve_capped()

        def nested(depth):
            return b'{"content": "A", "x": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"

        self.assertEqual(server.request("/tokenize", nested(256).ljust(16 << 20)).status, 200)
        self.refused(server.request("/tokenize", nested(257)), 400, "limit_exceeded", "256")
        self.refused(server.request("/tokenize", b" " * ((16 << 20) + 1)), 413, "request_too_large")


class Upstreams(ServerTest):
    def setUp(self):
        super().setUp()
        self.upstream = MockUpstream()
        self.addCleanup(self.upstream.stop)
        self.server = self.serve_capped("--upstream", f"m={self.upstream.url}", "--no-local")

    def ask(self, reply):
        self.upstream.script = lambda handler: handler.whole(200, reply)
        return self.server.request("/v1/responses", {"input": "A"})

    def test_tool_calls_in_a_translated_reply(self):
        def with_calls(count):
            message = {"tool_calls": [{"function": {"name": "f"}}] * count}
            return {"choices": [{"message": message, "finish_reason": "tool_calls"}]}

        self.assertEqual(len(self.ask(with_calls(1024)).json()["output"]), 1024)
        self.refused(self.ask(with_calls(1025)), 502, "upstream_failed", "limit of 1024 tool calls")

    def test_the_size_of_a_reply(self):
        self.refused(self.ask(" " * ((64 << 20) + 1)), 502, "upstream_failed", "limit of 64 MiB")


class Declarations(ServerTest):
    def test_options(self):
        def upstream(settings="", name="a", url="http://localhost"):
            return ["--upstream", f"{name}={url}{settings}"]

        for pattern, limit, make in [
            ("16 back ends", 16, lambda n: ["--no-local", *(w for i in range(n) for w in upstream(name=f"b{i}"))]),
            ("1 to 63 bytes", 63, lambda n: upstream(name="a" * n)),
            ("1 to 511 bytes", 511, lambda n: upstream(url="http://localhost/".ljust(n, "a"))),
            ("1 to 255 bytes", 255, lambda n: upstream(",model=" + "a" * n)),
            ("1 to 127 bytes", 127, lambda n: upstream(",key-env=" + "A" * n)),
            ("tier .* 1000", 1000, lambda n: upstream(f",tier={n}")),
            ("slots .* 1024", 1024, lambda n: upstream(f",slots={n}")),
            ("conversations .* 32", 32, lambda n: upstream(f",conversations={n}")),
            ("limit of 4096 bytes", 4096, lambda n: ["--api-key", "a" * 2000, "--api-key", "b" * (n - 2001)]),
            ("--max-connections", 10000, lambda n: ["--max-connections", n]),
            ("--max-queue", 10000, lambda n: ["--max-queue", n]),
            ("--parallel", 256, lambda n: ["--parallel", n]),
        ]:
            with self.subTest(pattern):  # without a model, no upstream is ever called
                self.fails("absent.gguf", "serve", "absent.gguf", "--port", 0, *make(limit))
                self.fails(pattern, "serve", "absent.gguf", "--port", 0, *make(limit + 1), status=2)

    def test_the_disk_cache_may_leave_no_free_space(self):
        self.fails("not a size", "serve", LLAMA, "--disk-cache-floor", "0x", status=2)
        server = self.serve("--disk-cache-floor", 0)
        for _ in range(2):
            server.json("/completion", {"prompt": "A" * 200, "n_predict": 1})
        server.stop()
        self.assertTrue(list((self.folder / "troika/prefixes").glob("*.kv")))
