"""serve with several back ends: choosing, forcing, relaying and failing over."""

import json
import re
import threading
from contextlib import closing

from agent_apis import NEW_APIS, Ollama
from harness import LLAMA, byte_tokens
from mock_upstream import Handler, MockUpstream, delta, event, reserve_port
from serving import CHAT, ENDLESS, HELLO, LONG_CONTEXT, ServerTest, merge_chunks, saying, wait_for

ASK = {"messages": HELLO, "max_tokens": 4, "temperature": 0}
BACKEND = "X-Troika-Backend"
ERROR = {"error": {"message": "out of cheese", "type": "server_error"}}


def as_sent(seen):
    """A relayed body, without the defaults that were added to ASK."""
    added = {"top_k", "top_p", "min_p", "repeat_last_n", "repeat_penalty", "presence_penalty", "frequency_penalty"}
    return {key: value for key, value in seen.body.items() if key not in added | {"seed"}}


class RoutingTest(ServerTest):
    def mock(self, *script):
        upstream = MockUpstream(*script)
        self.addCleanup(upstream.stop)
        return upstream

    def router_file(self, **content):
        return self.write("router.json", json.dumps({"format": "troika-router", "version": 1} | content))

    def state(self, server, name):
        return next(backend for backend in server.json("/route")["backends"] if backend["name"] == name)

    def served_by(self, server, body=ASK, headers=None, path=CHAT):
        reply = server.request(path, body, headers)
        self.assertEqual(reply.status, 200, reply.text)
        self.assertEqual(len(reply.headers.get_all(BACKEND)), 1)
        return reply.headers[BACKEND]


class Relaying(RoutingTest):
    def test_another_troika_gives_what_it_gives_directly(self):
        upstream = self.serve()
        server = self.serve("--upstream", f"board={upstream.url}/v1/", "--no-local")
        self.assertEqual(self.chat(server, max_tokens=20), self.chat(upstream, max_tokens=20))
        plain = {"prompt": [5, 6, 7], "n_predict": 9, "temperature": 0, "ignore_eos": True}
        wanted = upstream.json("/completion", plain)["content"]
        self.assertEqual("".join(part["content"] for part in server.stream("/completion", plain)), wanted)
        self.assertEqual(server.json("/v1/completions", plain)["choices"][0]["text"], wanted)
        wait_for(lambda: self.state(server, "board")["slots"] == 8, "the upstream's slots")
        state = self.state(server, "board")
        self.assertEqual((state["served"], state["failed"], state["in_queue"]), (4, 0, 0))

    def test_events_pass_unchanged_however_they_are_cut(self):
        text = ": ping\n\n" + delta("é").replace("\n", "\r\n") + delta("", "stop") + event("[DONE]")
        upstream = self.mock(lambda reply: reply.stream(*text))
        server = self.serve("--upstream", f"m={upstream.url}", "--no-local")
        self.assertEqual(server.request(CHAT, ASK | {"stream": True}).text, text)

    def test_a_streams_calls_are_told_apart_however_they_are_numbered(self):
        def piece(arguments, name=None, **labels):
            call = {"function": {"name": name, "arguments": arguments}} | labels
            return event({"choices": [{"delta": {"tool_calls": [call]}}]})

        upstream = self.mock()
        client = Ollama(self.serve("--upstream", f"m={upstream.url}", "--no-local")).say("A")
        start, end, other = '{"a":', " 100000000000000000000}", '{"b": 2}'
        for name, pieces in {
            "from 1": [piece(start, "f", index=1), piece(other, "g", index=2), piece(end, index=1)],
            "all 0": [piece(start, "f", index=0, id="x"), piece(end, index=0), piece(other, "g", index=0, id="y")],
            "not at all": [piece(start, "f"), piece(end), piece(other, "g")],
            "with the name in each piece": [piece(start, "f", index=0), piece(end, "f", index=0), piece(other, "g")],
        }.items():
            upstream.script = lambda reply, pieces=pieces: reply.stream(
                *pieces, delta("", "tool_calls"), "data: [DONE]\n" * 2 + "\n"
            )
            self.assertEqual(client.ask(True).calls, [("f", {"a": 1e20}), ("g", {"b": 2})], name)

    def test_a_body_reaches_the_upstream_with_the_same_meaning(self):
        upstream = self.mock()
        server = self.serve("--upstream", f"m={upstream.url}", "--no-local")
        text = "".join(map(chr, range(130))) + "é中😀"
        body = ASK | {"messages": [{"role": "user", "content": text}], "z": {text: [], "a": {}, "": [[-1, 0.1, 1e30]]}}
        self.served_by(server, body | {"y": [None, True, 2**62]})
        self.assertEqual(json.dumps(as_sent(upstream.requests[0])), json.dumps(body | {"y": [None, True, 2**62]}))

    def test_what_a_client_leaves_out_is_this_servers_to_say(self):
        flags = ["--temp", 1.5, "--top-k", 7, "--seed", 3, "-n", 12]
        local, server = self.serve(*flags), self.serve(*flags, "--upstream", f"m={self.serve().url}", "--no-local")
        for more in [{}, {"temperature": None}, {"top_k": 2, "max_completion_tokens": 5}]:
            body = {"messages": HELLO} | more
            self.assertEqual(server.json(CHAT, body)["choices"], local.json(CHAT, body)["choices"], more)
        plain = {"prompt": "Once"}
        self.assertEqual(server.json("/completion", plain)["content"], local.json("/completion", plain)["content"])

    def test_the_templates_variables_reach_the_upstream(self):
        upstream = self.mock()
        server = self.serve("--upstream", f"m={upstream.url}", "--no-local", "--chat-template-kwargs", '{"a":1,"b":1}')
        self.served_by(server, ASK | {"chat_template_kwargs": {"b": 2}})
        self.assertEqual(upstream.requests[0].body["chat_template_kwargs"], {"a": 1, "b": 2})

    def test_only_the_upstreams_own_key_and_model_reach_it(self):
        plain, keyed = self.mock(), self.mock()
        self.environment |= {"BOARD_KEY": "board-secret", "http_proxy": plain.url}
        server = self.serve(
            *["--api-key", "client-secret", "--upstream", f"plain={plain.url}"],
            *["--upstream", f"keyed={keyed.url},kind=troika,model=qwen3:1.7b,key-env=BOARD_KEY"],
        )
        headers = {"Authorization": "Bearer client-secret", "X-Api-Key": "client-secret", "Cookie": "client-secret"}
        for name in ["plain", "keyed"]:
            body = ASK | {"model": "other", "troika_backend": name, "troika_min_tier": 0}
            self.assertEqual(self.served_by(server, body, headers), name)
        self.assertNotIn("client-secret", repr(plain.requests + keyed.requests))
        self.assertEqual([as_sent(seen) for seen in plain.requests], [ASK | {"model": "other"}])
        self.assertEqual([as_sent(seen) for seen in keyed.requests], [ASK | {"model": "qwen3:1.7b"}])
        self.assertNotIn("Authorization", plain.requests[0].headers)
        self.assertEqual(keyed.requests[0].headers["Authorization"], "Bearer board-secret")
        self.assertEqual(server.request("/route").status, 401)

    def test_a_client_that_leaves_cancels_the_upstreams_work(self):
        upstream = self.mock(Handler.stall)
        server = self.serve("--upstream", f"m={upstream.url}", "--route", "only:m")
        for count, stream in enumerate([False, True], 1):
            connection = server.send(CHAT, ASK | {"stream": stream})
            wait_for(lambda count=count: len(upstream.requests) == count, "the request")
            connection.close()
            wait_for(lambda count=count: upstream.abandoned == count, "the router to hang up")
        wait_for(lambda: self.state(server, "m")["in_queue"] == 0, "the queue to empty")
        self.assertEqual((self.state(server, "m")["failed"], self.state(server, "auto")["served"]), (0, 0))

    def test_shutting_down_ends_a_relayed_stream_with_an_error(self):
        upstream = self.mock(lambda reply: reply.stream(delta("a"), reply.stall))
        server = self.serve("--upstream", f"m={upstream.url}", "--no-local", "--drain-timeout", 0)
        with closing(server.send(CHAT, ASK | {"stream": True})) as connection:
            response = connection.getresponse()
            server.stop()
            self.assertIn("shutting_down", response.read().decode())


class Choosing(RoutingTest):
    def test_forcing_and_tiers(self):
        good, small = self.mock(), self.mock()
        server = self.serve(
            *["--local", "only:cpu,tier=1", "--upstream", f"good={good.url},tier=2", "--route", "only:small"],
            *["--upstream", f"small={small.url},kind=rkllama,model=m"],
        )
        self.assertEqual(self.served_by(server), "small")
        self.assertEqual(self.served_by(server, headers={BACKEND: "good"}), "good")
        self.assertEqual(self.served_by(server, ASK | {"troika_backend": "cpu"}), "only:cpu")
        for _ in range(3):
            self.assertEqual(self.served_by(server, headers={"X-Troika-Min-Tier": "2"}), "good")
            self.assertNotEqual(self.served_by(server, ASK | {"troika_min_tier": 1}), "small")
        self.assertNotEqual(self.served_by(server, {"prompt": "A", "n_predict": 1}, path="/completion"), "small")
        self.refused(server.request(CHAT, ASK, {BACKEND: "nobody"}), 400, "unknown_backend", "nobody")
        self.refused(server.request(CHAT, ASK | {"troika_min_tier": 3}), 400, "no_backend", "tier 3")
        self.refused(server.request(CHAT, ASK | {"troika_min_tier": 1}, {BACKEND: "small"}), 400, "no_backend", "tier")
        self.refused(server.request(CHAT, ASK, {"X-Troika-Min-Tier": "high"}), 400, "invalid_value", "Min-Tier")
        self.refused(server.request("/completion", {"prompt": "A"}, {BACKEND: "small"}), 400, "no_backend")

    def test_the_papers_strategies_follow_the_router_file(self):
        rules = self.router_file(psr={"4": 100, "64": None}, pcar={"cpu": [0, 2, 0, 0, 0, 0], "npu": [50, 1] + [0] * 4})
        npu = self.mock()
        for strategy, kind, wanted in [
            ("psr", "troika", ["only:cpu", "npu", "npu", "only:cpu"]),
            ("psr-eff", "troika", ["only:cpu", "npu", "only:cpu", "only:cpu"]),
            ("pcar", "troika", ["npu", "npu", "only:cpu", "npu"]),
            ("pcar", "rkllama", ["only:cpu", "npu", "npu", "only:cpu"]),  # which hides its cache, so PSR decides
        ]:
            upstream = f"npu={npu.url},kind={kind},model=m"
            server = self.serve("--policy", "only:cpu", "--upstream", upstream, "--router", rules, "--route", strategy)
            asked = [("A" * 70, 4), ("B" * 110, 4), ("B" * 120, 4), ("C" * 110, 50)]
            found = [self.served_by(server, {"prompt": p, "max_tokens": g}, path="/v1/completions") for p, g in asked]
            self.assertEqual(found, wanted, strategy)

    def test_a_long_text_is_routed_on_an_estimate_and_answered_here_in_full(self):
        upstream = self.mock()
        server = self.serve("-c", 8192, "--upstream", f"m={upstream.url}")
        for text in [
            "the rain in Spain, 1984. " * 200,
            "中文" * 700,
            "A" * 1281,
            " " * 3000,
            "é1 " * 200 + "the " * 900,
        ]:
            count = len(server.json("/tokenize", {"content": text})["tokens"])
            body = {"prompt": text, "max_tokens": 1}
            self.assertEqual(
                server.json("/v1/completions", body, headers={BACKEND: "auto"})["usage"]["prompt_tokens"], count
            )
            self.assertEqual(self.served_by(server, body, {BACKEND: "m"}, "/v1/completions"), "m")
            wait_for(lambda: server.log().count("from m") == len(upstream.requests), "the log")
            estimate = int(re.findall(r"from m, prompt (\d+)", server.log())[-1])
            self.assertAlmostEqual(estimate, count, delta=count / 20)

    def test_concurrent_requests_spread_out(self):
        release = threading.Event()
        upstreams = [self.mock(lambda reply: (release.wait(), reply.answer())) for _ in range(2)]
        rules = self.router_file(adaptive={"a": [1e9] + [0] * 6, "b": [1.1e9] + [0] * 6})
        options = [f"--upstream={name}={upstream.url}" for name, upstream in zip("ab", upstreams, strict=True)]
        server = self.serve(*options, "--no-local", "--router", rules)
        connections = [server.send(CHAT, ASK) for _ in range(4)]
        wait_for(lambda: sum(len(upstream.requests) for upstream in upstreams) == 4, "the requests")
        release.set()
        self.assertEqual(sorted(server.receive(connection).headers[BACKEND] for connection in connections), [*"aabb"])

    def test_local_policies_share_the_engine_and_its_cache(self):
        server = self.serve("--emulate", "rk3588", "--local", "only:cpu", "--local", "only:npu", "--quant", "q8_0")
        for name, letter, cached in [("cpu", "A", 0), ("npu", "B", 0), ("cpu", "B", 0), ("cpu", "B", 128)]:
            timings = server.json("/completion", {"prompt": letter * 129, "n_predict": 2, "troika_backend": name})
            self.assertEqual(timings["timings"]["cache_n"], cached)
            self.assertEqual(timings["timings"]["share"]["prefill"]["npu"] > 0, name == "npu")
        again = server.json("/completion", {"prompt": "A" * 129, "n_predict": 2, "troika_backend": "npu"})
        self.assertEqual(again["timings"]["cache_n"], 128)
        bodies = [{"prompt": str(i) * 50, "n_predict": 20, "troika_backend": ["cpu", "npu"][i % 2]} for i in range(6)]
        for body, connection in [(body, server.send("/completion", body)) for body in bodies]:
            share = server.receive(connection).json()["timings"]["share"]["prefill"]
            self.assertEqual(share["npu"] > 0, body["troika_backend"] == "npu")

    def test_wrong_declarations_are_refused_at_once(self):
        url = self.mock().url
        for pattern, options in {
            "want NAME=URL": ["--upstream", url],
            "must be like http://": ["--upstream", "a=file:///models"],
            "only letters": ["--upstream", f"a b={url}"],
            "already a back end called": ["--upstream", f"auto={url}"],
            'unknown setting "colour"': ["--upstream", f"a={url},colour=red"],
            "tier must be": ["--upstream", f"a={url},tier="],
            "kind=fastflowlm needs model=": ["--upstream", f"a={url},kind=fastflowlm"],
            "--local: .*fastest": ["--local", "fastest"],
            "--no-local needs": ["--no-local"],
            "no such back end": ["--route", "only:b"],
            "want adaptive": ["--route", "best"],
            "needs --router": ["--route", "pcar"],
            "watts=N .* auto has none": ["--objective", "energy"],
        }.items():
            with self.subTest(pattern):
                self.fails(pattern, "serve", "absent.gguf", "--port", 0, *options, status=2)
        serve = ["serve", LLAMA, "--port", 0]
        self.fails(r"\$NO_KEY", *serve, "--upstream", f"a={url},key-env=NO_KEY")
        self.fails("no PCAR for auto", *serve, "--route", "pcar", "--router", self.router_file(pcar={"a": [1] * 6}))
        self.fails("adaptive.a must be 7 .* negative", *serve, "--router", self.router_file(adaptive={"a": [-1] * 7}))
        self.fails("psr.x must", *serve, "--router", self.router_file(psr={"x": 1}))


class Failing(RoutingTest):
    def test_a_failure_before_the_first_byte_is_unseen(self):
        elsewhere = self.mock()
        scripts = {
            "hangs up": Handler.hang_up,
            "silent": Handler.stall,
            "500": lambda reply: reply.whole(500, ERROR),
            "busy": lambda reply: reply.whole(503, {"error": "queue full"}),
            "refuses": lambda reply: reply.whole(400, ERROR),
            "error with 200": lambda reply: reply.whole(200, {"error": "no"}),
            "an empty object": lambda reply: reply.whole(200, {}),
            "a stream of no completion": lambda reply: reply.stream(event({"choices": []}), event("[DONE]")),
            "a web page": lambda reply: reply.whole(200, "<html>\n\n</html>"),
            "redirects": lambda reply: reply.whole(307, "", Location=elsewhere.url + CHAT),
            "headers only": lambda reply: reply.stream(ending="cut"),
            "half an event": lambda reply: reply.stream('data: {"cho', ending="cut"),
            "an error event": lambda reply: reply.stream(event(ERROR)),
        }
        wanted = self.chat(self.serve(), **ASK)
        upstream = self.mock()
        for name, upstream.script in scripts.items():
            for stream in [False, True]:
                with self.subTest(name, stream=stream):
                    upstream.requests.clear()
                    timeout = ["--upstream-timeout=0.2"] * (name == "silent")
                    server = self.serve(f"--upstream=m={upstream.url}", "--route=only:m", *timeout)
                    reply = server.request(CHAT, ASK | {"stream": stream})
                    self.assertEqual((reply.status, reply.headers[BACKEND]), (200, "auto"), reply.text)
                    message = merge_chunks(reply.events()[:-1])[0] if stream else reply.json()["choices"][0]["message"]
                    self.assertEqual(message["content"], wanted[0]["content"])
                    if name != "silent":  # the router may give up on that one before it has been sent anything
                        wait_for(lambda: upstream.requests, "the upstream to have been tried")
                    self.assertEqual(self.state(server, "m")["failed"], name not in ["busy", "refuses"])
                    self.assertNotIn("cheese", server.log())
                    server.stop()
        self.assertEqual(elsewhere.requests, [])

    def test_a_failure_after_it_ends_the_stream_with_an_error(self):
        upstream, read = self.mock(), threading.Event()
        server = self.serve("--upstream", f"m={upstream.url}")
        for pattern, upstream.script in {
            "closed the connection in the middle": lambda reply: reply.stream(
                delta("a"), read.wait, 'data: {"cho', ending="cut"
            ),
            "ended early": lambda reply: reply.stream(delta("a"), read.wait),
            "out of cheese": lambda reply: reply.stream(delta("a"), read.wait, event(ERROR), event("[DONE]")),
            "silent for 1 s": lambda reply: reply.stream(delta("a"), reply.stall),
        }.items():
            read.clear()
            if "silent" in pattern:
                server = self.serve("--upstream", f"m={upstream.url}", "--upstream-timeout", 1)
            with closing(server.send(CHAT, ASK | {"stream": True}, {BACKEND: "m"})) as connection:
                response = connection.getresponse()
                read.set()
                first, last, rest = response.read().decode().split("\n\n")
            self.assertEqual((first + "\n\n", rest), (delta("a"), ""))
            self.assertRegex(json.loads(last.removeprefix("data: "))["error"]["message"], pattern)

    def test_what_a_back_end_said_before_it_failed_is_forgotten(self):
        broken = self.mock(lambda reply: reply.stream(delta("lost") + event(ERROR)))
        for api in NEW_APIS:
            server = self.serve("--upstream", f"m={broken.url}", "--route", "only:m")
            client = api(server).say("Q")
            self.assertEqual(client.ask(True, **saying(byte_tokens("AB"))).text, "AB")
            self.assertEqual((client.raw.headers[BACKEND], client.usage.output), ("auto", 3))
            self.assertEqual((self.state(server, "m")["failed"], client.send(True, {BACKEND: "m"}).status), (1, 502))

    def test_the_client_hears_why_when_nothing_is_left(self):
        too_long = {"error": {"message": "9 > 8", "type": "exceed_context_size_error"}}
        upstream = self.mock(lambda reply: reply.whole(400, too_long))
        reserved, port = reserve_port()
        self.addCleanup(reserved.close)
        server = self.serve(f"--upstream=m={upstream.url}", f"--upstream=off=http://127.0.0.1:{port}", "--no-local")
        self.refused(server.request(CHAT, ASK), 400, "context_length_exceeded", "m refused the request: 9 > 8")
        self.refused(server.request(CHAT, ASK, {BACKEND: "off"}), 502, "upstream_failed", "off failed: nothing listens")

    def test_a_prompt_too_long_for_this_machine_goes_upstream(self):
        server = self.serve("-c", 32, "--upstream", f"m={self.mock().url}", "--route", "only:auto")
        self.assertEqual(self.served_by(server, {"prompt": "A" * 8, "max_tokens": 1}, path="/v1/completions"), "auto")
        self.assertEqual(self.served_by(server, {"prompt": "A" * 80, "max_tokens": 1}, path="/v1/completions"), "m")

    def test_health_checks_take_a_back_end_out_and_bring_it_back(self):
        upstream = self.mock()
        server = self.serve("--upstream", f"m={upstream.url}", "--route", "only:m", "--health-interval", 0.01)
        for upstream.health, health, wanted in [(503, "down", "auto"), (404, "up", "m")]:
            wait_for(lambda health=health: f"back end m is {health}" in server.log(), health)
            self.assertEqual((self.state(server, "m")["health"], self.served_by(server)), (health, wanted))
        self.assertEqual(len(upstream.requests), 1)

    def test_without_a_local_back_end_health_is_the_upstreams(self):
        upstream = self.mock()
        server = self.serve("--upstream", f"m={upstream.url}", "--no-local", "--health-interval", 0.01)
        for upstream.health, health, status in [(500, "down", 503), (200, "up", 200)]:
            wait_for(lambda health=health: f"back end m is {health}" in server.log(), health)
            reply = server.request("/health")
            self.assertEqual((reply.status, reply.headers[BACKEND]), (status, "none"), reply.text)

    def test_a_killed_upstream_is_described_in_plain_words(self):
        upstream = self.serve("-c", LONG_CONTEXT)
        server = self.serve("--upstream", f"board={upstream.url}", "--no-local")
        connection = server.send("/completion", ENDLESS)
        upstream.wait_until(requests_processing=1)
        upstream.kill()
        self.refused(
            server.receive(connection), 502, "upstream_failed", "board failed: it closed the connection without"
        )
        self.refused(server.request(CHAT, ASK), 502, "upstream_failed", "nothing listens at its port")

    def test_a_router_never_forwards_to_itself(self):
        reserved, port = reserve_port()
        reserved.close()
        server = self.serve("--port", port, "--upstream", f"me=http://127.0.0.1:{port}", "--route", "only:me")
        self.assertEqual(self.served_by(server), "auto")
        wait_for(lambda: "back end me is this server itself" in server.log(), "the health check")
        self.refused(server.request(CHAT, ASK, {BACKEND: "me"}), 502, "no_backend", "itself")

    def test_two_routers_that_prefer_each_other_answer_once(self):
        reserved, port = reserve_port()
        options = ["--route", "only:other", "--health-interval", 0.01]
        second = self.serve("--upstream", f"other=http://127.0.0.1:{port}", *options)
        wait_for(lambda: "other is down" in second.log(), "the first check")
        reserved.close()
        first = self.serve("--port", port, "--upstream", f"other={second.url}", *options)
        wait_for(lambda: "other is up" in second.log(), "the loop to close")
        self.assertEqual(self.served_by(first), "other")
        self.assertIn("status 508", second.log())
        self.assertEqual([self.state(server, "auto")["served"] for server in [first, second]], [0, 1])
