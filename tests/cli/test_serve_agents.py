"""What agents need, through every chat API."""

import itertools
import json
import threading
from contextlib import closing

from agent_apis import APIS, NEW_APIS, Answer, Chat, Messages, Ollama, Responses, json_lines, typed_events
from harness import byte_tokens
from mock_upstream import MockUpstream, delta
from serving import CHAT, HELLO, LONG_CONTEXT, XML_TEMPLATE, Reply, Script, ServerTest, saying, tagged_call, tool

WRITE = tool("write", path={"type": "string"}, mode={"type": "integer"}, force={"type": "boolean"})
SHORT = {"path": "644", "mode": 644, "force": True}
LONG = {"mode": 1, "force": False, "path": 'é "\\\n' * 90}
LONG_TEXT = "\n" + tagged_call("write", **LONG)
LONG_PIECES = [LONG_TEXT[:400], LONG_TEXT[400:500], LONG_TEXT[500:]]
THINKS = ["Hm.", "</think>"]
PIECES = [*THINKS, "Look.", "Done.", tagged_call("write", **SHORT), *LONG_PIECES]
EVERY_WAY = list(itertools.product(APIS, [False, True]))


class AgentTest(ServerTest):
    def setUp(self):
        super().setUp()
        self.script = Script(self.folder, PIECES, XML_TEMPLATE)

    def scripted(self, *options):
        return self.serve("-c", 4096, *options, model=self.script.model)

    def assert_prompt_is(self, client, messages, **fields):
        """That of these messages in OpenAI's chat: once those are cached, only the last token is computed."""
        body = {"messages": messages, "tools": client.tools, "max_tokens": 1}
        size = client.server.json(CHAT, body)["usage"]["prompt_tokens"]
        client.ask(**client.limit(1), **fields)
        self.assertEqual(client.usage[:2], (size, size - 1), type(client))


class RoundTrip(AgentTest):
    def check_round_trip(self, server, ways):
        for api, stream in ways:
            with self.subTest(api=api, stream=stream):
                client = api(server, "Rules.", [WRITE]).say("Go.")
                answer = client.ask(stream, **self.script.saying(*THINKS, "Look.", *PIECES[4:]))
                self.assertEqual(answer, Answer("Hm.", "Look.", [("write", SHORT), ("write", LONG)], "stop"))
                self.assertEqual((client.usage.output, len(set(client.call_ids))), (8, 2))
                client.remember()
                for call_id, text in zip(client.call_ids, ["ONE", "TWO"], strict=True):
                    client.answer_call(call_id, text)
                self.assertEqual(
                    client.ask(stream, **self.script.saying("</think>", "Done.")), ("", "Done.", [], "stop")
                )

                calls = [{"function": {"name": "write", "arguments": json.dumps(each)}} for each in [SHORT, LONG]]
                said = {"role": "assistant", "content": "Look.", "reasoning_content": "Hm.", "tool_calls": calls}
                results = [{"role": "tool", "content": text} for text in ["ONE", "TWO"]]
                self.assert_prompt_is(
                    client, [*Chat(server, "Rules.").say("Go.").request()["messages"], said, *results]
                )

    def test_reasoning_text_and_two_typed_calls_come_back_as_history(self):
        self.check_round_trip(self.scripted(), EVERY_WAY)

    def test_the_same_from_an_upstream(self):
        upstream = self.scripted()
        server = self.scripted("--upstream", f"board={upstream.url}", "--no-local")
        self.check_round_trip(server, EVERY_WAY)
        self.assertEqual(server.metric("prompt_tokens_total"), 0)

    def test_a_call_ends_reasoning_that_was_left_open(self):
        server = self.scripted()
        for api, stream in EVERY_WAY:
            for budget in [-1, 2]:  # the second runs out inside the call, which is not reasoning
                client = api(server, tools=[WRITE]).say("Go.")
                answer = client.ask(stream, reasoning_budget_tokens=budget, **self.script.saying("Hm.", *LONG_PIECES))
                self.assertEqual(answer, Answer("Hm.", "", [("write", LONG)], "stop"), (api, stream, budget))
        fields = self.script.saying("Hm.", PIECES[4])
        self.assertEqual(Chat(server).say("Go.").ask(**fields), ("Hm." + PIECES[4], "", [], "stop"))
        unlisted = Chat(server, tools=[tool("read")]).say("Go.").ask(**fields)
        self.assertEqual(unlisted, ("Hm." + PIECES[4], "", [], "stop"))

    def test_a_long_call_streams_and_a_cut_one_never_ends(self):
        server = self.scripted()
        for api, stream in EVERY_WAY:
            with self.subTest(api=api, stream=stream):
                client = api(server, tools=[WRITE]).say("Go.")
                client.cut = None
                answer = client.ask(stream, **client.limit(3), **self.script.saying("</think>", *LONG_PIECES))
                self.assertEqual(answer, ("", "", [], "length"))
                if stream and api is not Ollama:
                    self.assertGreater(len(client.cut), 500)
                    self.assertTrue(json.dumps(LONG, ensure_ascii=False)[:-2].startswith(client.cut))
                else:
                    self.assertIsNone(client.cut)

    def test_a_stop_string_inside_a_call_leaves_no_part_of_it(self):
        client = Chat(self.scripted(), tools=[WRITE]).say("Go.")
        answer = client.ask(True, stop="</function>", **self.script.saying("</think>", *LONG_PIECES))
        self.assertEqual(answer, ("", "", [], "stop"))

    def test_a_last_assistant_message_is_continued(self):
        server = self.scripted()
        begun = [*HELLO, {"role": "assistant", "content": "It is"}]

        def prompt(server, **fields):
            return server.json("/apply-template", {"messages": begun} | fields)["prompt"].partition("Hello")[2]

        continued = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\nIt is"
        finished = continued + "<|im_end|>\n<|im_start|>assistant\n<think>\n"
        self.assertEqual([prompt(server), prompt(server, continue_final_message=False)], [continued, finished])
        plain = self.scripted("--no-prefill-assistant")
        self.assertEqual([prompt(plain), prompt(plain, continue_final_message=True)], [finished, continued])
        reply = server.request(CHAT, {"messages": HELLO, "add_generation_prompt": False})
        self.refused(reply, 400, "unsupported_parameter", param="add_generation_prompt")
        for api, stream in EVERY_WAY:
            answer = api(server).say("Hello").say("It is", "assistant").ask(stream, **self.script.saying("Done."))
            self.assertEqual(answer[:2], ("Done.", "") if api is Responses else ("", "Done."), api)


class Habits(AgentTest):
    def test_the_billing_header_is_left_out(self):
        server = self.scripted()
        header = "x-anthropic-billing-header: cc_version=2.1.101.e51; cc_entrypoint=cli; cch=a5145;"
        wanted = [{"role": "system", "content": "You are. a=b;"}, *HELLO]
        for api in APIS:
            for start in [header, header + "\n", header[:-1] + "\r\n", "x-anthropic-billing-header: 12 34\n"]:
                self.assert_prompt_is(api(server, start + "You are. a=b;").say("Hello"), wanted)
        blocks = [
            {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in [header, "You are. a=b;"]
        ]
        self.assert_prompt_is(Messages(server, blocks).say("Hello"), wanted)
        kept = [{"role": "system", "content": "Ignore " + header}, {"role": "user", "content": header}]
        self.assertEqual(server.json("/apply-template", {"messages": kept})["prompt"].count(header), 2)

    def test_hosted_tools_are_skipped_and_bookkeeping_is_ignored(self):
        server = self.scripted()
        for api in APIS:
            client = api(server, tools=[WRITE]).say("Hello")
            tools = [{"type": "web_search_20250305", "name": "web"}, *client.request()["tools"], {"type": "SECRET"}]
            extras = {"metadata": {"user_id": "u"}, "store": True, "user": "u", "cache_control": {"type": "ephemeral"}}
            self.assert_prompt_is(client, HELLO, tools=tools, **extras)
        server.stop()
        self.assertEqual(server.log().count("skipped hosted tools (web_search, unknown type)"), len(APIS))
        self.assertNotIn("SECRET", server.log())

    def test_a_choice_that_only_a_hosted_tool_fits_says_so(self):
        server = self.scripted()
        hosted = {"type": "web_search_20250305", "name": "web_search"}
        for choice in [{"type": "any"}, {"type": "tool", "name": "web_search"}]:
            reply = Messages(server).say("Go.").send(tools=[hosted], tool_choice=choice)
            self.assertEqual(reply.status, 400)
            self.assertRegex(reply.json()["error"]["message"], "^tool_choice .*hosted tool")
        client = Messages(server, tools=[WRITE]).say("Go.")
        tools = [hosted, *client.request()["tools"]]
        for choice in [{"type": "any"}, {"type": "tool", "name": "write"}]:
            self.assertEqual(client.send(tools=tools, tool_choice=choice, **client.limit(1)).status, 200)

    def test_later_system_messages_stay_where_they_are(self):
        server = self.scripted()
        for api in NEW_APIS:
            client = api(server, "A").say("B", "system").say("C").say("D", "system").say("E", "assistant")
            client.say("F", "system").say("G")
            texts = {"system": "A\n\nB", "user": "C\n\nD", "assistant": "E"}
            wanted = [{"role": role, "content": text} for role, text in [*texts.items(), ("user", "F\n\nG")]]
            self.assert_prompt_is(client, wanted)

    def test_an_image_is_refused_unless_a_tool_returned_it(self):
        server = self.scripted()
        note = "[A part of this result is left out: you can read only text.]"
        for api, asked, returned in [
            (
                Messages,
                {"content": [{"type": "image"}]},
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "image"}]}],
                },
            ),
            (
                Responses,
                {"content": [{"type": "input_image"}]},
                {"type": "function_call_output", "output": [{"type": "input_image"}]},
            ),
            (Ollama, {"images": ["AAAA"]}, {"role": "tool", "images": ["AAAA"]}),
        ]:
            client = api(server)
            client.history = [{"role": "user"} | asked]
            self.assertRegex(client.send().text, r"\[0\]\S+ .*the model reads only text")
            client.history = [*HELLO, returned]
            self.assert_prompt_is(client, [*HELLO, {"role": "tool", "content": note}])


class Failures(ServerTest):
    def message_of(self, api, reply, status, anthropic_type):
        body = reply.json()
        self.assertEqual(reply.status, status, reply.text)
        if api is Ollama:
            self.assertEqual((set(body), type(body["error"])), ({"error"}, str))
            return body["error"]
        if api is Messages:
            self.assertEqual((body["type"], body["error"]["type"]), ("error", anthropic_type))
        else:
            self.assertEqual(set(body["error"]), {"message", "type", "param", "code"})
        return body["error"]["message"]

    def test_each_api_has_its_own_errors_and_keys(self):
        server = self.serve("--api-key", "k", "-c", 64, "--max-body", "4K")
        for api in NEW_APIS:
            key = {"X-Api-Key": "k"} if api is Messages else {"Authorization": "Bearer k"}
            client = api(server).say("A")
            self.assertEqual(client.send(headers=key, **client.limit(1)).status, 200)
            for reply, status, kind, pattern in [
                (client.send(), 401, "authentication_error", "key"),
                (server.request(api.path, b"{", key), 400, "invalid_request_error", "line 1"),
                (server.request(api.path + "/x", {}, key), 404, "not_found_error", "no endpoint"),
                (client.send(headers=key, tools=[1]), 400, "invalid_request_error", r"^tools\[0\] must be an object"),
                (api(server).say("A" * 100).send(True, key), 400, "invalid_request_error", r"tokens.* 64\b"),
                (api(server).say("A" * 5000).send(True, key), 413, "request_too_large", "--max-body"),
            ]:
                self.assertRegex(self.message_of(api, reply, status, kind), pattern)

    def test_any_value_anywhere_gets_a_reply_or_a_400(self):
        script = Script(self.folder, PIECES, XML_TEMPLATE)
        server = self.serve(model=script.model)

        def changed(value):
            yield from [None, -1, "\0", [{}], {"type": 1}]
            for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []:
                for other in changed(value[key]) if key not in ["parameters", "input_schema"] else [1]:
                    copy = value.copy()
                    copy[key] = other
                    yield copy

        for api in NEW_APIS:
            client = api(server, "Rules.", [WRITE]).say("Go.")
            client.ask(**script.saying(*THINKS, "Look.", PIECES[4]))
            client.remember()
            client.answer_call(client.call_ids[0], "ONE")
            for body in changed(client.request()):
                reply = server.request(api.path, body | client.limit(1) if isinstance(body, dict) else b"1")
                self.assertIn(reply.status, [200, 400], body)

    def test_a_silent_stream_is_kept_alive_and_a_broken_one_says_why(self):
        heard = threading.Semaphore(0)
        upstream = MockUpstream(lambda reply: reply.stream(delta("A"), heard.acquire, ending="broken"))
        self.addCleanup(upstream.stop)
        server = self.serve("--upstream", f"m={upstream.url}", "--no-local", "--sse-ping-interval", 0.01)

        def break_after(api, keep_alive):
            with closing(server.send(api.path, api(server).say("A").request() | {"stream": True})) as connection:
                response, text = connection.getresponse(), b""
                while keep_alive not in text.partition(b'"A"')[2]:
                    self.assertTrue(line := response.readline(), text)
                    text += line
                heard.release()
                return Reply(response.status, response.headers, (text + response.read()).decode())

        *_, alive, last = typed_events(break_after(Messages, b"ping"))
        self.assertEqual((alive["type"], last["type"], last["error"]["type"]), ("ping", "error", "api_error"))
        *_, alive, last = typed_events(break_after(Responses, b"response.in_progress"))
        self.assertEqual((alive["type"], last["type"]), ("response.in_progress", "response.failed"))
        self.assertRegex(last["response"]["error"]["message"], "back end m failed")
        *_, alive, last = json_lines(break_after(Ollama, b'"content":""'))
        self.assertEqual((alive["message"]["content"], alive["done"], list(last)), ("", False, ["error"]))

    def test_a_stream_that_is_still_queued_starts_before_its_first_keep_alive(self):
        server = self.serve("-c", LONG_CONTEXT, "-np", 1, "--sse-ping-interval", 0.01)
        running = server.send("/completion", {"prompt": "A", "ignore_eos": True})
        self.addCleanup(running.close)
        server.wait_until(requests_processing=1)
        for api, first in [(Messages, b"event: message_start\n"), (Responses, b"event: response.created\n")]:
            waiting = server.send(api.path, api(server).say("A").request() | {"stream": True})
            self.addCleanup(waiting.close)
            self.assertEqual(waiting.getresponse().readline(), first)


class AnthropicsOwn(AgentTest):
    def test_thinking_is_off_unless_asked_for(self):
        client = Messages(self.scripted()).say("Go.")
        for thinking, thought in [
            (None, ""),
            ({"type": "disabled"}, ""),
            ({"type": "enabled", "budget_tokens": 1}, "Hm."),
        ]:
            answer = client.ask(thinking=thinking, **self.script.saying("Hm.", "Look."))
            self.assertEqual((answer.reasoning, answer.text[-5:]), (thought, "Look."))

    def test_stop_sequences_and_a_full_context(self):
        client = Messages(self.serve("-c", 64)).say("Q")
        for stream in [False, True]:
            self.assertEqual(client.ask(stream, stop_sequences=["X", "BC"], **saying(byte_tokens("ABCD"))).text, "A")
            self.assertEqual((client.last["stop_reason"], client.last["stop_sequence"]), ("stop_sequence", "BC"))
        self.assertEqual(client.send(ignore_eos=True).json()["stop_reason"], "model_context_window_exceeded")
        self.assertRegex(client.say("A" * 64).send().json()["error"]["message"], "^prompt is too long")

    def test_tokens_are_counted_without_running_the_model(self):
        server = self.scripted()
        for api, path in [(Messages, "/v1/messages/count_tokens?beta=true"), (Responses, "/v1/responses/input_tokens")]:
            client = api(server, "Rules.", [WRITE]).say("Go.")
            count = server.json(path, client.request())["input_tokens"]
            client.ask(**client.limit(1))
            self.assertEqual(count, client.usage.prompt)
            self.assertEqual(server.json(path, client.say("A" * 9000).request())["input_tokens"], count + 9002)

    def test_documents_errors_and_hosted_work_in_the_history(self):
        client = Messages(self.scripted())
        client.say(
            [{"type": "document", "title": "T", "source": {"type": "text", "data": "D"}}, {"type": "text", "text": "Q"}]
        )
        hosted = [{"type": kind} for kind in ["redacted_thinking", "server_tool_use", "web_search_tool_result"]]
        client.say([*hosted, {"type": "text", "text": "A"}], "assistant")
        client.say(
            [
                {"type": "tool_result", "tool_use_id": "1", "is_error": True, "content": "E"},
                {"type": "text", "text": "U"},
            ]
        )
        texts = [("user", "T\nD\nQ"), ("assistant", "A"), ("tool", "Error:\nE"), ("user", "U")]
        self.assert_prompt_is(client, [{"role": role, "content": text} for role, text in texts])


class ResponsesOwn(ServerTest):
    def test_custom_tools_and_namespaces(self):
        calls = [tagged_call("patch", input="+1\n"), "\n" + tagged_call("mcp__files__stat", depth=2)]
        script = Script(self.folder, ["</think>", *calls], XML_TEMPLATE)
        server = self.serve(model=script.model)
        stat = {"type": "function", **tool("stat", depth={"type": "integer"})["function"]}
        tools = [{"type": "custom", "name": "patch"}, {"type": "namespace", "name": "mcp__files", "tools": [stat]}]
        for stream in [False, True]:
            client = Responses(server).say("Go.")
            client.ask(stream, tools=tools, **script.saying("</think>", *calls))
            custom, function = client.last["output"]
            self.assertEqual([custom[key] for key in ["type", "name", "input"]], ["custom_tool_call", "patch", "+1\n"])
            self.assertEqual(
                [function[key] for key in ["namespace", "name", "arguments"]], ["mcp__files", "stat", '{"depth": 2}']
            )

        upstream = MockUpstream()
        self.addCleanup(upstream.stop)
        client.server = self.serve("--upstream", f"m={upstream.url}", "--no-local")
        client.remember()
        client.history.append({"type": "custom_tool_call_output", "call_id": custom["call_id"], "output": "OK"})
        allowed = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "custom", "name": "patch"}]}
        client.ask(tools=tools, tool_choice=allowed)
        sent = upstream.requests[0].body
        self.assertEqual(
            ([each["function"]["name"] for each in sent["tools"]], sent["tool_choice"]), (["patch"], "required")
        )
        self.assertEqual(
            [tuple(call["function"].values()) for call in sent["messages"][1]["tool_calls"]],
            [("patch", '{"input": "+1\\n"}'), ("mcp__files__stat", '{"depth": 2}')],
        )
        self.assertEqual(sent["messages"][2], {"role": "tool", "tool_call_id": custom["call_id"], "content": "OK"})

    def test_nothing_is_stored(self):
        server = self.serve()
        for fields, param in [
            ({"previous_response_id": "resp_1"}, "previous_response_id"),
            ({"conversation": {"id": "1"}}, "conversation"),
            ({"background": True}, "background"),
            ({"input": [{"id": "msg_1"}]}, "input[0].id"),
        ]:
            self.refused(
                server.request(Responses.path, {"input": "A"} | fields), 400, "unsupported_parameter", param=param
            )


class OllamasOwn(AgentTest):
    def test_generate_streams_unless_told_not_to(self):
        server = self.scripted()
        body = {"prompt": "Hello", "system": "S", "options": self.script.saying(*THINKS, "Done.")}
        lines = json_lines(server.request("/api/generate", body))
        self.assertEqual(
            [(line.get("thinking"), line["response"]) for line in lines], [("Hm.", ""), (None, "Done."), (None, "")]
        )
        whole = server.json(
            "/api/generate", body | {"stream": False, "think": False, "options": self.script.saying("Done.")}
        )
        self.assertEqual((whole["response"], whole["done_reason"], whole["eval_count"]), ("Done.", "stop", 2))
        self.assert_prompt_is(Ollama(server, "S").say("Hello"), [{"role": "system", "content": "S"}, *HELLO])

        raw = {"prompt": "ABC", "raw": True, "stream": False, "format": {"enum": ["yes"]}, "logprobs": True}
        whole = server.json("/api/generate", raw)
        self.assertEqual(
            (json.loads(whole["response"]), whole["prompt_eval_count"]),
            ("yes", len(server.json("/tokenize", {"content": "ABC", "add_special": True})["tokens"])),
        )
        self.assertEqual("".join(entry["token"] for entry in whole["logprobs"]), whole["response"])
        for fields in [{"suffix": "A"}, {"context": [1]}, {"template": "A"}, {"options": {"mirostat": 2}}]:
            self.assertRegex(server.request("/api/generate", raw | fields).json()["error"], "is not supported")

    def test_the_model_is_listed_and_always_loaded(self):
        server = self.scripted("--alias", "tiny")
        for path in ["/api/tags", "/api/ps"]:
            (model,) = server.json(path)["models"]
            self.assertEqual((model["model"], model["details"]["family"]), ("tiny:latest", "llama"))
        shown = server.json("/api/show", {"name": "any"})
        self.assertEqual(shown["capabilities"], ["completion", "tools", "thinking"])
        self.assertEqual((shown["model_info"]["llama.context_length"], shown["parameters"]), (4096, "num_ctx 4096"))
        self.assertRegex(server.json("/api/version")["version"], r"^\d+\.\d+\.\d+$")
        self.assertEqual(server.json("/api/generate", {"model": "tiny"})["done_reason"], "load")
        for path, keep_alive in itertools.product(["/api/chat", "/api/generate"], [0, "0s", "0m"]):
            self.assertEqual(server.json(path, {"keep_alive": keep_alive})["done_reason"], "load")
            self.assertEqual(len(server.json("/api/ps")["models"]), 1)
        self.assertEqual(server.metric("prompt_tokens_total"), 0)
