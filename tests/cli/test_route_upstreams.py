"""Upstreams that fail while they seem to work, that ignore part of a request, or that share a cache between clients."""

import itertools
import socket
import threading
import time

from agent_apis import APIS, Chat, Messages, Ollama, Responses
from mock_ollama import MockOllama
from mock_upstream import Handler, delta, event
from serving import CHAT, HELLO, XML_TEMPLATE, tool, wait_for
from test_route_serve import ASK, BACKEND, RoutingTest

BODIES = {
    CHAT: ASK,
    "/v1/completions": {"prompt": "A", "max_tokens": 4},
    "/completion": {"prompt": "A", "n_predict": 4},
    "/v1/responses": {"input": "A", "max_output_tokens": 16},
    "/v1/messages": ASK,
    "/api/chat": {"messages": HELLO, "options": {"num_predict": 4}},
    "/api/generate": {"prompt": "A", "options": {"num_predict": 4}},
}
EVERY_REQUEST = [(path, body | {"stream": stream}) for path, body in BODIES.items() for stream in [False, True]]
EVERY_CHAT = list(itertools.product(APIS, [False, True]))
USUAL_END = r'"finish_reason": ?"(stop|tool_calls)|\[DONE]|"stop":true|"done":true|message_stop|response\.completed'


def ending_with(reason, **message):
    def script(reply):
        if reply.body.get("stream"):
            first = event({"choices": [{"delta": {"content": "a"} | message}]})
            reply.stream(first, reply.server.pause, delta("", reason), event("[DONE]"))
        else:
            reply.whole(200, {"choices": [{"message": {"content": "a"} | message, "finish_reason": reason}]})

    return script


def calling(arguments, reason="tool_calls", name="add"):
    return ending_with(reason, tool_calls=[{"index": 0, "id": "1", "function": {"name": name, "arguments": arguments}}])


def cut_off(reply):
    if reply.body.get("stream"):
        reply.stream(delta("a"), reply.server.pause, ending="cut")
    else:
        reply.stream('{"choices": [{"message": {"content": "a', ending="cut")


BAD_REPLIES = {
    "error": ending_with("error"),
    "abort": ending_with("abort"),
    "no reason": ending_with(None),
    "an empty reason": ending_with(""),
    "an empty object": lambda reply: reply.whole(200, {}),
    "cut off": cut_off,
    "arguments that are not JSON": calling("{a: 1"),
    "arguments that are no object": calling("5"),
    "a call without a name": calling("{}", name=None),
}


class UpstreamTest(RoutingTest):
    def ollama(self, **options):
        upstream = MockOllama(**options)
        self.addCleanup(upstream.stop)
        return upstream

    def assert_failed(self, reply):
        """With a status, or with an error at the end of a stream that had begun."""
        self.assertNotRegex(reply.text, USUAL_END)
        self.assertIn("back end m failed", reply.text.strip().split("\n")[-1])
        self.assertEqual(reply.status, 502 if reply.headers["Content-Type"] == "application/json" else 200)


def reasoning_then(*pieces):
    """As llama-server does, it ends at a stop string wherever that is."""

    def script(reply):
        parts = [{"reasoning_content": "Say END."}, *({"content": piece} for piece in pieces)]
        if reply.body.get("stop"):
            parts = [{"reasoning_content": "Say "}]
        if reply.body["stream"]:
            reply.stream(*(event({"choices": [{"delta": part}]}) for part in parts), delta("", "stop"), event("[DONE]"))
        else:
            message = parts[0] | {"content": "".join(part["content"] for part in parts[1:])}
            reply.whole(200, {"choices": [{"message": message, "finish_reason": "stop"}]})

    return script


class Sampling(UpstreamTest):
    def reasoning_server(self, upstream):
        return self.serve(upstream, "--no-local", "--chat-template-file", self.write("template", XML_TEMPLATE))

    def test_a_stop_string_ends_only_the_answer(self):
        upstream = self.mock()
        server = self.reasoning_server(f"--upstream=m={upstream.url}")
        stops = {
            Chat: {"stop": "END"},
            Messages: {"stop_sequences": ["END"], "thinking": {"type": "adaptive"}},
            Ollama: {"options": {"stop": ["END"]}},
        }
        for pieces, text in [(["é E", "ND", " two"], "é "), (["EN", "d E", "N"], "ENd EN")]:
            upstream.script = reasoning_then(*pieces)
            for api, stream in itertools.product(stops, [False, True]):
                client = api(server).say("Q")
                self.assertEqual(client.ask(stream, **stops[api]), ("Say END.", text, [], "stop"))
                if api is Messages:
                    self.assertEqual(client.last["stop_sequence"], "END" if text == "é " else None)
        server.json(CHAT, ASK | {"stop": "END", "reasoning_effort": "none", "stream": False})
        self.assertEqual(upstream.requests[-1].body["stop"], "END")

    def test_ollama_is_not_told_of_stop_strings_either(self):
        upstream = self.ollama()
        upstream.message = {"thinking": "Say END.", "content": "one END two"}
        server = self.reasoning_server(f"--upstream=m={upstream.url},kind=ollama,model=q")
        for stream in [False, True]:
            self.assertEqual(Chat(server).say("Q").ask(stream, stop="END"), ("Say END.", "one ", [], "stop"))
            self.assertNotIn("stop", upstream.requests[-1].body["options"])

    def test_a_seed_is_not_left_to_a_server_that_has_none(self):
        server = self.serve(f"--upstream=m={self.mock().url},kind=fastflowlm,model=q", "--route=only:m")
        for fields, wanted in [({"seed": 1}, "auto"), ({"seed": -1}, "m"), ({"seed": 1, "temperature": 0}, "m")]:
            self.assertEqual(self.served_by(server, ASK | {"temperature": 1} | fields), wanted)
        body = {"messages": HELLO, "options": {"seed": 1, "num_predict": 2}}
        self.assertEqual(self.served_by(server, body, path="/api/chat"), "auto")


class BadReplies(UpstreamTest):
    def test_none_passes_for_a_usual_end(self):
        upstream = self.mock()
        server = self.serve(f"--upstream=m={upstream.url}", "--no-local")
        for (name, upstream.script), (path, body) in itertools.product(BAD_REPLIES.items(), EVERY_REQUEST):
            with self.subTest(name, path=path, stream=body["stream"]):
                begun = threading.Event()
                upstream.pause = begun.wait
                connection = server.send(path, body)
                if body["stream"] and name != "an empty object":
                    connection.sock.recv(1, socket.MSG_PEEK)
                begun.set()
                self.assert_failed(server.receive(connection))

    def test_another_back_end_answers_in_place_of_a_whole_one(self):
        upstream, good = self.mock(), self.mock()
        options = [f"--upstream=m={upstream.url},tier=1", f"--upstream=good={good.url}", "--no-local", "--route=only:m"]
        for name, upstream.script in BAD_REPLIES.items():
            for api in APIS:
                with self.subTest(name, api=api):
                    server, tried = self.serve(*options), len(upstream.requests)
                    reply = api(server).say("Q").send()
                    self.assertEqual((reply.status, reply.headers[BACKEND]), (200, "good"), reply.text)
                    self.assertEqual((reply.text.count('"from mock"') > 0, len(upstream.requests)), (True, tried + 1))
                    # A bad call is the model's fault, so its server stays up.
                    self.assertEqual(self.state(server, "m")["failed"], "call" not in name and "argu" not in name)
                    server.stop()

    def test_a_call_that_the_length_cut_off_is_left_out(self):
        upstream = self.mock(calling('{"a":', "length"))
        upstream.pause = lambda: None
        server = self.serve(f"--upstream=m={upstream.url}", "--no-local")
        for api, stream in itertools.product([Messages, Responses, Ollama], [False, True]):
            self.assertEqual(api(server).say("Q").ask(stream), ("", "a", [], "length"))

    def test_an_ollama_that_gives_no_reason_has_failed(self):
        upstream = self.ollama()
        server = self.serve(f"--upstream=m={upstream.url},kind=ollama,model=q", "--no-local")
        for upstream.ending in [{}, {"done_reason": ""}, {"done": False}, {"error": "the runner has stopped"}]:
            for path, body in EVERY_REQUEST:
                if path != "/completion":
                    with self.subTest(upstream.ending, path=path, stream=body["stream"]):
                        self.assert_failed(server.request(path, body))


class Stalling(UpstreamTest):
    def lose_requests(self, server, upstream, path, body):
        """Each client waits longer than the last, until the router has given up too."""
        for lost in range(1, 7):
            seen = len(upstream.requests)
            connection = server.send(path, body, {BACKEND: "m"})
            wait_for(lambda seen=seen: len(upstream.requests) > seen, "the request")
            time.sleep(0.25 * 2 ** max(lost - 2, 0))
            connection.close()
            wait_for(lambda: self.state(server, "m")["in_queue"] == 0, "the router to hang up")
            if self.state(server, "m")["health"] == "down":
                return lost
        return self.fail("it is still used")

    def test_one_that_never_answers_is_left_until_it_does(self):
        for served_first, (path, body) in zip([0, 3, 3, 0], EVERY_REQUEST[:2] + EVERY_REQUEST[8:10], strict=True):
            upstream, works = self.mock(), threading.Event()
            server = self.serve(f"--upstream=m={upstream.url}", "--route=only:m", "--health-interval", 0.01)
            for _ in range(served_first):
                self.assertEqual(self.served_by(server, body, path=path), "m")
            upstream.script = lambda reply, works=works: (works.wait(), reply.answer())
            self.addCleanup(works.set)
            self.assertGreater(self.lose_requests(server, upstream, path, body), 1)
            wait_for(lambda upstream=upstream: upstream.requests[-1].body["max_tokens"] == 1, "a request of its own")
            for each_path, each_body in EVERY_REQUEST:
                self.assertEqual(self.served_by(server, each_body, path=each_path), "auto")
            self.assertIn("m is down: it has left requests unanswered", server.log())
        works.set()
        wait_for(lambda: "m is up" in server.log(), "it to be back")
        self.assertEqual(self.served_by(server), "m")

    def test_one_that_timed_out_is_not_brought_back_by_its_health_check(self):
        upstream = self.mock(Handler.stall)
        options = ["--route=only:m", "--upstream-timeout=0.2", "--health-interval=0.01"]
        server = self.serve(f"--upstream=m={upstream.url}", *options)
        self.assertEqual(self.served_by(server), "auto")
        wait_for(lambda: any(seen.body["max_tokens"] == 1 for seen in upstream.requests), "a request of its own")
        self.assertEqual((self.served_by(server), self.state(server, "m")["failed"]), ("auto", 1))

    def test_health_waits_for_an_upstream_that_has_passed_a_check(self):
        with socket.create_server(("127.0.0.1", 0)) as silent:
            server = self.serve(f"--upstream=m=http://127.0.0.1:{silent.getsockname()[1]}", "--no-local")
            self.refused(server.request("/health"), 503, "no_backend")


class OllamaUpstream(UpstreamTest):
    def start(self, *options, **mock_options):
        self.upstream = self.ollama(**mock_options)
        return self.serve(f"--upstream=m={self.upstream.url},kind=ollama,model=q", "--route=only:m", *options)

    def test_a_long_chat_is_never_cut(self):
        alone, beside = self.start("--no-local", context=20), self.upstream
        for api, stream in EVERY_CHAT:
            client = api(alone).say("A" * 15).say("B", "assistant").say("C" * 15)
            reply = client.send(stream, **{"truncate": False} if api is Ollama else {})
            self.assertEqual((reply.status, "context length" in reply.text), (400, True), reply.text)
        self.refused(alone.request("/v1/completions", {"prompt": "A" * 30}), 400, "context_length_exceeded")
        server = self.start(context=20)
        for api, stream in EVERY_CHAT:
            client = api(server).say("A" * 15).say("B", "assistant").say("C" * 15)
            self.assertEqual(client.send(stream, **client.limit(16)).headers[BACKEND], "auto")
        self.assertEqual(beside.seen + self.upstream.seen, [])

    def test_a_version_that_always_cuts_gets_only_short_prompts(self):
        upstream = self.ollama(context=10**6)
        upstream.facts = {"version": "0.12.5"}
        server = self.serve(f"--upstream=m={upstream.url},kind=ollama,model=q", "--no-local")
        wait_for(lambda: server.request("/health").status == 200, "a health check")
        self.assertEqual(self.served_by(server), "m")
        self.refused(server.request("/v1/completions", {"prompt": "A" * 3000}), 400, "upstream_refused", "0.12.6")

    def test_options_take_effect(self):
        server = self.start()
        for stream, (path, fields) in itertools.product(
            [False, True],
            [
                (CHAT, {"messages": HELLO, "max_completion_tokens": 17, "top_k": 3}),
                ("/v1/completions", {"prompt": "A", "max_tokens": 17, "top_k": 3}),
                ("/v1/responses", {"input": "A", "max_output_tokens": 17, "top_k": 3}),
                ("/v1/messages", {"messages": HELLO, "max_tokens": 17, "top_k": 3}),
                ("/api/chat", {"messages": HELLO, "options": {"num_predict": 17, "top_k": 3}}),
                ("/api/generate", {"prompt": "A", "options": {"num_predict": 17, "top_k": 3}}),
            ],
        ):
            self.assertIn("from ollama", server.request(path, fields | {"stream": stream}).text)
            sent = self.upstream.requests[-1].body
            self.assertEqual((sent["model"], sent["options"]["num_predict"], sent["options"]["top_k"]), ("q", 17, 3))
            self.assertEqual(sent.get("raw", False), path == "/v1/completions")

        schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
        fields = {"min_p": 0.25, "stop": "x", "seed": 5, "repeat_penalty": 1.5, "reasoning_effort": "none"}
        fields |= {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}}
        self.served_by(server, ASK | fields)
        sent = self.upstream.requests[-1].body
        wanted = {"min_p": 0.25, "stop": ["x"], "seed": 5, "repeat_penalty": 1.5, "temperature": 0}
        self.assertEqual((sent["options"] | wanted, sent["think"], sent["format"]), (sent["options"], False, schema))
        self.served_by(server, ASK | {"tools": [tool("add")], "tool_choice": "none"})
        self.assertNotIn("tools", self.upstream.requests[-1].body)

    def test_what_it_would_ignore_goes_elsewhere_or_is_refused(self):
        server, tools = self.start("-c", 4096), [tool("add")]
        named = {"type": "function", "function": {"name": "add"}}
        for api, fields in [
            (Chat, {"tool_choice": "required"}),
            (Chat, {"tool_choice": named}),
            (Messages, {"tool_choice": {"type": "any"}}),
            (Responses, {"tool_choice": "required"}),
            (Chat, {"logit_bias": {"5": 1}}),
            (Chat, {"ignore_eos": True}),
            (Chat, {"logprobs": True}),
            (Chat, {"chat_template_kwargs": {"persona": "pirate"}}),
        ]:
            for stream in [False, True]:
                client = api(server, tools=tools).say("Q")
                self.assertEqual(client.send(stream, **client.limit(16), **fields).headers[BACKEND], "auto", fields)
                reply = client.send(stream, {BACKEND: "m"}, **fields)
                self.assertEqual((reply.status, "m has no" in reply.text), (400, True), reply.text)
        self.assertEqual(self.upstream.requests, [])

    def test_calls_and_their_results_go_both_ways(self):
        server = self.start("--no-local")
        call = {"function": {"index": 0, "name": "add", "arguments": {"a": 1}}}
        self.upstream.message = {"thinking": "Hm.", "content": "Wait.", "tool_calls": [call, call]}
        for api, stream in EVERY_CHAT:
            client = api(server, "Be brief.", [tool("add", a={"type": "integer"})]).say("Q")
            self.assertEqual(client.ask(stream), ("Hm.", "Wait.", [("add", {"a": 1})] * 2, "stop"))
            self.assertEqual((client.usage, len(set(client.call_ids))), ((7, 0, 3), 2))
            client.remember()
            for call_id in client.call_ids:
                client.answer_call(call_id, "2")
            client.ask(stream)
            system, _, said, *results = self.upstream.seen[-1]
            self.assertEqual((system["role"], system["content"], said["content"]), ("system", "Be brief.", "Wait."))
            self.assertEqual([each["function"]["arguments"] for each in said["tool_calls"]], [{"a": 1}] * 2)
            self.assertEqual([(each["content"], each["tool_name"]) for each in results], [("2", "add")] * 2)
        self.assertEqual(len(Chat(server, tools=[tool("add")]).say("Q").ask(parallel_tool_calls=False).calls), 1)


class Fields(UpstreamTest):
    def test_a_penalty_window_of_everything_is_sent_as_a_size(self):
        upstream = self.mock()
        server = self.serve(f"--upstream=m={upstream.url}", "--no-local")
        self.served_by(server, ASK | {"repeat_last_n": -1})
        self.served_by(server, {"messages": HELLO, "options": {"repeat_last_n": -1}}, path="/api/chat")
        self.assertEqual([seen.body["repeat_last_n"] for seen in upstream.requests], [2**18] * 2)

    def test_store_false_and_the_effort_are_passed_on(self):
        upstream = self.mock()
        client = Responses(self.serve(f"--upstream=m={upstream.url}", "--no-local")).say("Q")
        client.ask(reasoning={"effort": "low"})
        self.assertEqual([upstream.requests[0].body[key] for key in ["store", "reasoning_effort"]], [False, "low"])

    def test_echo_is_not_left_to_a_server_that_ignores_it(self):
        upstream = self.mock(lambda reply: reply.whole(200, {"choices": [{"text": "B", "finish_reason": "stop"}]}))
        server, body = self.serve(f"--upstream=m={upstream.url}", "--no-local"), {"prompt": "A", "echo": True}
        self.assertEqual(server.json("/v1/completions", body)["choices"][0]["text"], "AB")
        self.refused(server.request("/v1/completions", body | {"logprobs": 1}), 400, "no_backend", "log-probabilities")

    def test_a_password_in_a_url_leaves_the_command_line(self):
        upstream = self.mock()
        server = self.serve(f"--upstream=m={upstream.url.replace('//', '//me:secret@')}", "--no-local")
        self.served_by(server)
        self.assertEqual(upstream.requests[0].headers["Authorization"], "Basic bWU6c2VjcmV0")
        with open(f"/proc/{server.process.pid}/cmdline") as command:
            self.assertNotIn("secret", command.read())


class Keys(UpstreamTest):
    def usage(self, api, server, key, text, stream=False):
        client = api(server).say(text)
        reply = client.send(stream, {"Authorization": f"Bearer {key}"}, **client.limit(16))
        self.assertEqual(reply.status, 200, reply.text)
        return client.read(client.merge(reply) if stream else reply.json())[1]

    def test_another_troika_keeps_a_cache_for_each(self):
        upstream = self.serve()
        server = self.serve("--api-key=a,b", f"--upstream=m={upstream.url}", "--no-local")
        for letter, (api, stream) in zip("ABCDEFGH", EVERY_CHAT, strict=True):
            cached = [self.usage(api, server, key, letter * 200, stream).cached >= 128 for key in "abab"]
            self.assertEqual(cached, [False, False, True, True], (api, stream))
        body = {"prompt": "Z" * 200, "n_predict": 1, "troika_cache_salt": "chosen"}
        replies = [server.json("/completion", body, headers={"X-Api-Key": key}) for key in "ab"]
        self.assertEqual([reply["timings"]["cache_n"] for reply in replies], [0, 0])

    def test_llama_server_is_told_to_reuse_nothing_unless_the_cache_is_shared(self):
        upstream = self.mock()
        for keys, setting, reuses in [("a,b", "", False), ("a,b", ",share-cache=yes", True), ("a", "", True)]:
            server = self.serve("--api-key", keys, f"--upstream=m={upstream.url}{setting}", "--no-local")
            for path, body in EVERY_REQUEST:
                self.served_by(server, body | {"cache_prompt": True}, {"X-Api-Key": "a"}, path)
                self.assertEqual(upstream.requests[-1].body["cache_prompt"], reuses, path)

    def test_the_counts_of_a_server_that_cannot_be_told_are_withheld(self):
        usage = {"prompt_tokens": 90, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 80}}
        upstream = self.mock(lambda reply: Handler.answer(reply, usage=usage))
        for keys, cached in [("a", 80), ("a,b", 0)]:
            server = self.serve("--api-key", keys, f"--upstream=m={upstream.url},kind=fastflowlm,model=q", "--no-local")
            for api, stream in EVERY_CHAT:
                self.assertEqual(self.usage(api, server, "a", "A" * 200, stream).cached, cached, (api, stream))

    def test_the_choice_of_back_end_tells_nothing_of_anothers_prompt(self):
        options = [f"--upstream={name}={self.mock().url}" for name in ["cold", "warm"]]
        rules = self.router_file(pcar={"cold": [500, 0, 0, 0, 0, 0], "warm": [0, 1, 0, 0, 0, 0]})
        server = self.serve("--api-key=a,b", *options, "--no-local", "--router", rules, "--route=pcar")
        body = {"prompt": "A" * 1000, "max_tokens": 1}
        chosen = [self.served_by(server, body, {"X-Api-Key": key}, "/v1/completions") for key in "aabb"]
        self.assertEqual(chosen, ["cold", "warm", "cold", "warm"])
