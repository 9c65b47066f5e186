"""RKLLM as a back end, against the stand-ins of tests/stand_ins/rkllm, found as the real library is."""

import csv
import ctypes.util
import json
import os
import resource
import signal
import unittest
from contextlib import closing
from pathlib import Path

from harness import LLAMA, MODELS, ROOT, TURN_END, byte_tokens, capped
from serving import CHAT, FIRST_PIECE, HELLO, TOOL_TEMPLATE, Script, call_text, tool, wait_for
from test_route_serve import BACKEND, RoutingTest

STAND_INS = Path(os.environ.get("TROIKA_PROBES", ROOT / "build/tests")).resolve() / "stand_ins/rkllm"
RELEASES = ["1.2.3", "1.3.0"]
BYTES = {token: byte for byte, token in enumerate(byte_tokens(bytes(range(256))))}
LETTERS = "ABCDEFGH"
DRAWN = sorted(byte_tokens(LETTERS.encode() + b"\xe4"))
SUCCESSORS = dict(zip(byte_tokens(b"\xe4\xb8"), byte_tokens(b"\xb8\xad"), strict=True))  # the bytes of one character
REPLY_TOKENS = 24
ON_NPU = {BACKEND: "npu"}


def spellings(model):
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    printable = {token: spelling for spelling, token in tokenizer["model"]["vocab"].items()}
    as_byte = {printable[token]: byte for token, byte in BYTES.items()}
    pieces = {token: bytes(as_byte[letter] for letter in text) for token, text in printable.items() if token < 272}
    pieces |= {added["id"]: added["content"].encode() for added in tokenizer["added_tokens"]}
    return [pieces.get(token, b"?") for token in range(json.loads((model / "config.json").read_text())["vocab_size"])]


def expected_reply(prompt, max_tokens=10**6, reply_tokens=REPLY_TOKENS):
    """What tests/stand_ins/rkllm/model.h says of exactly this context."""
    held = list(prompt)
    while (made := len(held) - len(prompt)) < max_tokens and (made < reply_tokens or held[-1] in SUCCESSORS):
        hashed = 2166136261
        for token in held:
            hashed = (hashed ^ token) * 16777619 % 2**32
        held.append(SUCCESSORS.get(held[-1], DRAWN[(hashed >> 8) % len(DRAWN)]))
    return bytes(BYTES[token] for token in held[len(prompt) :]).decode(errors="replace")


def is_alive(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


class RkllmTest(RoutingTest):
    def install(
        self, release="1.3.0", habits="", fault="", model=MODELS / "llama", pieces=None, answer="8", **behaviour
    ):
        """Returns the value of --upstream. `answer` is how the model goes on from the self-test's "6, 7,"."""
        behaviour = {"successors": SUCCESSORS, "reply_tokens": REPLY_TOKENS, "token_us": 0} | behaviour
        behaviour["successors"] = dict([byte_tokens("," + answer)]) | behaviour["successors"]
        pieces = pieces or spellings(model)
        lines = [f"{len(pieces)} {TURN_END} 4096 {behaviour['reply_tokens']} {behaviour['token_us']}"]
        lines += [f"{p.hex()} {behaviour['successors'].get(i, -1)} {int(i in DRAWN)}" for i, p in enumerate(pieces)]
        self.assertTrue((STAND_INS / release).is_dir(), "the stand-ins have not been built")
        self.call_log = self.write("calls", "")
        self.environment |= {
            "LD_LIBRARY_PATH": STAND_INS / release,
            "TROIKA_NPU_LOCK": self.folder / "lock",
            "RKLLM_STAND_IN_LOG": self.call_log,
            "RKLLM_STAND_IN_HABITS": habits,
            "RKLLM_STAND_IN_FAULT": fault,
        }
        return "npu=rkllm:" + str(self.write("model.rkllm", "\n".join(lines)))

    def start(self, *options, keys="", model=LLAMA, **installation):
        upstream = self.install(**installation) + keys
        return self.serve("--upstream", upstream, "--route", "only:npu", *options, model=model)

    def calls(self, name=""):
        """Each one's process and text."""
        lines = [line.split(" ", 1) for line in self.call_log.read_text().splitlines()]
        return [(int(pid), call) for pid, call in lines if call.startswith(name)]

    def finish(self, server, killed=0):
        server.stop()
        self.assertEqual(self.calls("REFUSED"), [])
        self.assertLessEqual(len(self.calls("loaded")) - len(self.calls("destroy")), killed)
        self.assertEqual([pid for pid, _ in self.calls("defaults") if is_alive(pid)], [])

    def complete(self, server, prompt, **fields):
        reply = server.request("/completion", {"prompt": prompt} | fields, ON_NPU)
        self.assertEqual(reply.status, 200, reply.text)
        return reply.json()

    def assert_answers(self, server, prompt):
        self.assertEqual(self.complete(server, prompt)["content"], expected_reply(prompt))


class Serving(RkllmTest):
    def test_each_release_answers_reuses_and_outlives_a_crash_also_on_arm64(self):
        for release in RELEASES:
            server = self.start(release=release)
            rendered = server.json("/apply-template", {"messages": HELLO})["prompt"]
            prompt = server.json("/tokenize", {"content": rendered, "add_special": True})["tokens"]
            message, finish = self.chat(server, seed=-1)
            self.assertEqual((message["content"], finish), (expected_reply(prompt), "stop"))
            reply = self.complete(server, prompt + [5, 6, 7])
            self.assertEqual(
                (reply["content"], reply["tokens_cached"]), (expected_reply(prompt + [5, 6, 7]), len(prompt))
            )
            os.kill(self.calls("loaded")[0][0], signal.SIGKILL)
            wait_for(lambda: len(self.calls("loaded")) == 2, "another worker")
            self.assert_answers(server, prompt)
            self.assertIn(f"version: {release}", server.log())
            self.finish(server, killed=1)

    def test_whatever_the_runtime_may_do_gives_the_same_replies(self):
        long = list(range(40, 90)) * 14
        for release in RELEASES:
            for habits in ["", "split-text says-end late-abort", "no-text quiet-abort counts-all"]:
                with self.subTest(release=release, habits=habits):
                    server = self.start(release=release, habits=habits, token_us=100)
                    whole = expected_reply(long)
                    self.assertIn("中", whole)
                    self.assert_answers(server, long)
                    cut = len(whole[: whole.index("中")]) + 1
                    reply = self.complete(server, long, n_predict=cut)
                    self.assertEqual((reply["content"], reply["stop_type"]), (expected_reply(long, cut), "limit"))
                    stop = whole[4:7]
                    parts = server.stream("/completion", {"prompt": long, "stop": stop})
                    self.assertEqual("".join(part["content"] for part in parts), whole.partition(stop)[0])
                    self.assertEqual(parts[-1]["stopping_word"], stop)
                    self.assert_answers(server, long[:-1])
                    self.complete(server, long, cache_prompt=False)
                    self.assertEqual(self.calls("prefilled")[-1][1], f"prefilled {len(long)}")
                    self.assertEqual(self.state(server, "npu")["failed"], 0)
                    self.finish(server)

    def test_tool_calls_are_parsed(self):
        script = Script(self.folder, [call_text("add", a=1)], TOOL_TEMPLATE)
        successors = {byte_tokens("\n")[0]: FIRST_PIECE, FIRST_PIECE: TURN_END}
        server = self.serve(
            "--upstream", self.install(model=script.model, successors=successors), "--no-local", model=script.model
        )
        message, finish = self.chat(server, seed=-1, tools=[tool("add", a={"type": "integer"})])
        self.assertEqual(
            (json.loads(message["tool_calls"][0]["function"]["arguments"]), finish), ({"a": 1}, "tool_calls")
        )

    def test_one_key_never_reuses_anothers_prompt(self):
        server, prompt = self.start("--api-key", "a,b"), list(range(40, 90))
        for key, cached in [("a", 0), ("b", 0), ("b", 50), ("a", 0)]:
            body = {"prompt": [*prompt, 5, 6, 7] if cached else prompt}
            self.assertEqual(server.json("/completion", body, headers={"X-Api-Key": key})["tokens_cached"], cached)
            self.assertEqual(self.calls("prefilled")[-1][1], f"prefilled {len(body['prompt']) - cached}")

    def test_another_api_reaches_it(self):
        server = self.start("--no-local")
        wanted = self.chat(server, seed=-1)[0]["content"]
        self.assertEqual(
            server.json("/v1/messages", {"messages": HELLO, "max_tokens": 99})["content"][0]["text"], wanted
        )

    def test_it_is_given_only_what_it_can_do(self):
        tools = [tool("add")]
        never = [{"logprobs": True}, {"logit_bias": {"5": 1}}, {"ignore_eos": True}, {"max_tokens": 0}]
        never += [{"response_format": {"type": "json_object"}}, {"tools": tools, "tool_choice": "required"}]
        never += [{"seed": 1}, {"min_p": 0.3}, {"repeat_penalty": 1.1, "repeat_last_n": 8}]
        never += [{"messages": [{"role": "user", "content": "A" * 200}]}]
        for release in RELEASES:
            server = self.start("--temp", 0.5, release=release, keys=",context=128")
            ask = {"messages": HELLO, "max_tokens": 3}
            for fields in never:
                self.assertEqual(self.served_by(server, ask | fields), "auto", fields)
            self.refused(server.request(CHAT, ask | never[0], ON_NPU), 400, "no_backend", "npu has no log-probab")
            self.refused(server.request(CHAT, ask | never[-1], ON_NPU), 400, "context_length_exceeded", "holds 127")
            self.assertEqual(self.served_by(server, ask), "npu")
            self.assertRegex(self.calls("run")[-1][1], "top_k=40 temperature=0.5$")
            greedy = self.served_by(server, ask | {"temperature": 0})
            self.assertEqual(greedy, "npu" if release == "1.3.0" else "auto")
            self.assertEqual("limit=3 top_k=1 " in self.calls("run")[-1][1], release == "1.3.0")
            reply = self.complete(server, [5] * 120)
            self.assertEqual((reply["content"], reply["truncated"]), (expected_reply([5] * 120, 8), True))
            self.finish(server)

    def test_a_client_that_leaves_aborts_its_run_and_so_does_shutting_down(self):
        server = self.start("--drain-timeout", 0, reply_tokens=4000, token_us=20_000)
        for runs, prompt in enumerate([[5] * 100, [6]], 1):  # in prefill, and in decode
            connection = server.send("/completion", {"prompt": prompt})
            wait_for(lambda runs=runs: len(self.calls("run")) == 1 + runs, "the run")
            connection.close()
            wait_for(lambda runs=runs: len(self.calls("clear")) == runs, "the abort")
        self.assertEqual(self.complete(server, [6], n_predict=2)["content"], expected_reply([6], 2))
        with closing(server.send("/completion", {"prompt": [7], "stream": True})) as connection:
            response = connection.getresponse()
            self.finish(server)
            self.assertIn("shutting_down", response.read().decode())

    def test_calibration_has_exact_counts_and_feeds_the_router(self):
        for release in RELEASES:
            upstream, rows = (
                self.install(release, reply_tokens=4000 if release == "1.2.3" else 1),
                self.folder / release,
            )
            backends = ["--upstream", upstream + ",context=512", "--policy", "only:cpu", "-t", 1]
            self.assertNotIn("warning", self.succeeds("route", "calibrate", LLAMA, *backends, "-o", rows).stderr)
            timed = [row for row in csv.DictReader(rows.read_text().splitlines()) if row["backend"] == "npu"]
            calls = [call for _, call in self.calls() if call.startswith(("run", "prefilled"))]
            runs = [f"{run.split(' top_k')[0]} {prefill}" for run, prefill in zip(calls[::2], calls[1::2], strict=True)]
            self.assertEqual(len(timed), 11)
            for row in timed:
                fresh = max(int(row["p"]) - int(row["p_cache"]), 1)
                wanted = [f"run prompt={row['p']} limit={row['g']} prefilled {n}" for n in [fresh, fresh - 1]]
                self.assertTrue(set(wanted) & set(runs), (wanted, runs))  # a reply may start as the next prompt goes on
            self.assertEqual((self.calls("REFUSED"), self.calls("abort")[1:] * (release == "1.3.0")), ([], []))
        self.succeeds("route", "fit", rows, "-o", self.folder / "router.json")
        server = self.serve(*backends, "--router", self.folder / "router.json", "--route", "pcar")
        self.assertIn(self.served_by(server), ["npu", "only:cpu"])
        self.assertGreater(self.state(server, "npu")["typical_ms"], 0)


class Failing(RkllmTest):
    def test_failing_each_call_in_turn_costs_speed_and_nothing_else(self):
        bodies = [{"prompt": [5, 6], "n_predict": 2, "cache_prompt": False}, {"prompt": [7], "n_predict": 1}]
        local = self.serve("--temp", 0)
        right = [
            {
                "auto": local.json("/completion", body)["content"],
                "npu": expected_reply(body["prompt"], body["n_predict"]),
            }
            for body in bodies
        ]

        def backends_with(release, fault):
            server = self.start("--temp", 0, release=release, fault=fault, reply_tokens=4, token_us=500)
            replies = [server.request("/completion", body) for body in bodies]
            for answers, reply in zip(right, replies, strict=True):
                self.assertEqual(reply.json().get("content"), answers[reply.headers[BACKEND]], reply.text)
            self.finish(server, killed="crash" in fault)
            return {reply.headers[BACKEND] for reply in replies}

        for release, fault in [("1.3.0", "error"), ("1.3.0", "crash"), ("1.2.3", "error")]:
            self.assertEqual(backends_with(release, ""), {"npu"})
            steps, fallbacks = len(self.calls()), 0
            for number in range(1, steps + 1):
                with self.subTest(release=release, fault=fault, step=number):
                    fallbacks += "auto" in backends_with(release, f"{number} {fault}")
            self.assertGreater(fallbacks, 5)

    def test_a_crash_costs_one_request(self):
        server = self.start("--no-local", reply_tokens=4000, token_us=20_000)
        with closing(server.send(CHAT, {"messages": HELLO, "stream": True})) as connection:
            response = connection.getresponse()
            response.readline()
            waiting = [server.send("/completion", {"prompt": [token], "n_predict": 2}) for token in [5, 6]]
            wait_for(lambda: self.state(server, "npu")["in_queue"] == 3, "the queue")
            os.kill(self.calls("loaded")[0][0], signal.SIGKILL)
            self.assertRegex(response.read().decode(), r'"error".*npu failed: .*signal 9.*\n\n\Z')
        for token, connection in zip([5, 6], waiting, strict=True):
            self.assertEqual(server.receive(connection).json()["content"], expected_reply([token], 2))
        self.finish(server, killed=1)

    def test_a_runtime_that_hangs_is_killed(self):
        server = self.start("--upstream-timeout", 1, fault="12 hang")
        self.assertEqual(self.served_by(server, {"messages": HELLO, "max_tokens": 9}), "auto")
        self.assertIn("silent for 1 s", server.log())
        wait_for(lambda: server.request("/completion", {"prompt": [5]}, ON_NPU).status == 200, "another worker")
        self.finish(server, killed=1)

    def test_one_that_cannot_be_used_or_trusted_is_left_out_with_the_reason(self):
        other_vocabulary = [piece.swapcase() for piece in spellings(MODELS / "llama")]
        for pattern, installation in {
            "older than 1.2.1": {"release": "1.2.0"},
            "add version=1.2 or version=1.3": {"habits": "odd-defaults"},
            "rkllm_init gave -1 .* context=8000": {"keys": ",context=8000"},
            "self-test: RKLLM spells token .* same model": {"pieces": other_vocabulary},
            'self-test: RKLLM continues .* with "9.*check-answer=no': {"answer": "9"},
            "self-test: RKLLM continues": {"answer": "9", "release": "1.2.3"},
            "self-test: .* adds text of its own": {"habits": "template"},
        }.items():
            with self.subTest(pattern):
                server = self.start(**installation)
                self.assertRegex(server.log(), f"back end npu is down: .*{pattern}")
                self.assertEqual(self.served_by(server), "auto")
                self.refused(server.request("/completion", {"prompt": [5]}, ON_NPU), 502, "upstream_failed", pattern)
                self.finish(server)
        server = self.start(habits="history")
        self.assertEqual(self.served_by(server), "auto")
        self.assertIn("adds text of its own", server.log())
        server.stop()
        self.assert_answers(self.start(habits="odd-defaults", keys=",version=1.3"), [5])

    def test_a_wrong_answer_is_let_pass_on_request_or_where_sampling_may_be_the_cause(self):
        for options, installation in [([], {"keys": ",check-answer=no"}), (["--temp", 2], {"release": "1.2.3"})]:
            server = self.start(*options, answer="9", **installation)
            self.assert_answers(server, [5])
            self.finish(server)

    def test_the_queue_is_bounded(self):
        server = self.start("--no-local", "--drain-timeout", 0, reply_tokens=4000, token_us=20_000)
        for _ in range(65):
            self.addCleanup(server.send("/completion", {"prompt": [5]}).close)
            wait_for(lambda: len(self.calls("run")) == 2, "the first to run")
        wait_for(lambda: self.state(server, "npu")["in_queue"] == 65, "the queue")
        with capped(server.process):
            self.refused(server.request("/completion", {"prompt": [5]}), 429, "queue_full", "64 requests")
        self.finish(server)

    @unittest.skipIf(ctypes.util.find_library("rkllmrt"), "this machine has the real library")
    def test_without_the_library_the_server_says_so_and_is_unhealthy(self):
        upstream = self.install()
        del self.environment["LD_LIBRARY_PATH"]
        server = self.serve("--upstream", upstream, "--no-local")
        self.assertIn("install Rockchip's RKLLM runtime", server.log())
        self.refused(server.request("/health"), 503, "no_backend")

    def test_a_low_limit_on_open_files_is_raised_or_named(self):
        upstream = self.install()
        for limits, works in [((256, 4096), True), ((256, 256), False)]:
            options = {"preexec_fn": lambda limits=limits: resource.setrlimit(resource.RLIMIT_NOFILE, limits)}
            server = self.serve("--upstream", upstream, "--max-connections", 8, **options)
            self.assertEqual(self.state(server, "npu")["health"], "up" if works else "down")
            self.assertEqual("limited to 256, and it may need 65536" in server.log(), not works)
            server.stop()

    def test_a_second_server_names_the_holder_and_takes_over_when_that_is_killed(self):
        first = self.start()
        worker = self.calls("loaded")[0][0]
        second = self.serve("--upstream", f"npu=rkllm:{self.folder}/model.rkllm", "--route", "only:npu")
        self.assertRegex(second.log(), f"npu is down: the NPU is in use by process {worker} .*RKLLM")
        self.assertEqual(self.served_by(second), "auto")
        first.kill()
        wait_for(lambda: "back end npu is up" in second.log(), "the second server's turn")
        self.assert_answers(second, [5])
        self.finish(second)

    def test_the_engine_of_the_same_server_leaves_the_npu_to_it(self):
        upstream = self.install()
        self.environment["LD_LIBRARY_PATH"] = f"{STAND_INS}/1.3.0:{STAND_INS.parent}/rknn/2.3"
        server = self.serve("--upstream", upstream, "--devices", "cpu,npu", "-c", 256)
        self.assertRegex(server.log(), r"the NPU is in use by process \d+ .*through RKLLM")
        self.assert_answers(server, [5])
        local = server.json("/completion", {"prompt": "A" * 100, "n_predict": 1, "troika_backend": "auto"})
        self.assertEqual(local["timings"]["share"]["prefill"]["cpu"], 1)
        self.finish(server)

    def test_wrong_declarations_are_refused_at_once(self):
        for pattern, upstreams in {
            "path must have": ["a=rkllm:"],
            "context must be .* 64 to": ["a=rkllm:f,context=63"],
            "context must be .* to 1048576": [f"a=rkllm:f,context={2**20 + 1}"],
            "1 to 1023 bytes": ["a=rkllm:" + "f" * 1024],
            "check-answer must be": ["a=rkllm:f,check-answer=0"],
            "version must be": ["a=rkllm:f,version=2"],
            'unknown setting "kind": want context': ["a=rkllm:f,kind=ollama"],
            "only one back end may be RKLLM": ["a=rkllm:f", "b=rkllm:g"],
        }.items():
            self.fails(pattern, "serve", LLAMA, *(f"--upstream={text}" for text in upstreams), status=2)
        self.fails("cannot read absent.rkllm", "serve", LLAMA, "--port", 0, "--upstream=a=rkllm:absent.rkllm")
