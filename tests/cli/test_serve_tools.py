"""Tools, schemas and reasoning, through the server."""

import json

from harness import TURN_END
from serving import CHAT, HELLO, TOOL_TEMPLATE, Script, ServerTest, call_text, merge_chunks, tool

CITY = {"enum": ["Oslo", "Zürich"]}
TOOLS = [tool("weather", city=CITY), tool("clock", utc={"type": "boolean"})]
WEATHER, CLOCK = call_text("weather", city="Zürich"), call_text("clock", utc=True)
EAGER_TO_END = {"logit_bias": {str(TURN_END): 50}, "reasoning_effort": "none"}


def calls_of(message):
    calls = [call["function"] for call in message.get("tool_calls", [])]
    return [(call["name"], json.loads(call["arguments"])) for call in calls]


class Tools(ServerTest):
    def setUp(self):
        super().setUp()
        self.script = Script(self.folder, ["Let me look.", WEATHER, "\n" + CLOCK, WEATHER[:30]], TOOL_TEMPLATE)

    def test_two_calls_in_one_reply(self):
        server = self.serve(model=self.script.model)
        fields = {"tools": TOOLS} | self.script.saying("Let me look.", WEATHER, "\n" + CLOCK)
        message, finish = self.chat(server, **fields)
        self.assertEqual((message["content"], finish), ("Let me look.", "tool_calls"))
        self.assertEqual(calls_of(message), [("weather", {"city": "Zürich"}), ("clock", {"utc": True})])
        calls = merge_chunks(server.stream(CHAT, {"messages": HELLO} | fields))[0]["tool_calls"]
        self.assertEqual([(call["index"], call["type"]) for call in calls], [(0, "function"), (1, "function")])
        self.assertNotEqual(calls[0]["id"], calls[1]["id"])
        self.assertEqual(len(calls_of(self.chat(server, parallel_tool_calls=False, **fields)[0])), 1)

    def test_what_is_emitted_is_valid_history(self):
        server = self.serve(model=self.script.model)
        message, _ = self.chat(server, tools=TOOLS, **self.script.saying(WEATHER))
        self.assertIsNone(message["content"])
        result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "RAIN"}
        history = [*HELLO, message, result]
        prompt = server.json("/apply-template", {"messages": history, "tools": TOOLS})["prompt"]
        self.assertIn('{"name": "weather", "arguments": {"city": "Zürich"}}', prompt)
        self.assertIn("RAIN", prompt)
        self.assertEqual(self.chat(server, history, tools=TOOLS, **self.script.saying("Let me look."))[1], "stop")

    def test_tool_choice(self):
        for model in [self.script.model, Script(self.folder, []).model]:  # the second's template knows no tools
            server = self.serve(model=model)
            for name, keys in [("weather", ["city"]), ("clock", ["utc"])]:
                choice = {"type": "function", "function": {"name": name}}
                message, finish = self.chat(server, tools=TOOLS, tool_choice=choice, **EAGER_TO_END)
                self.assertEqual([(called, list(given)) for called, given in calls_of(message)], [(name, keys)])
                self.assertEqual(finish, "tool_calls")
            self.assertEqual(self.chat(server, tools=TOOLS, tool_choice="required", **EAGER_TO_END)[1], "tool_calls")
            message, finish = self.chat(server, tools=TOOLS, tool_choice="none", **self.script.saying(WEATHER))
            self.assertEqual((calls_of(message), finish), ([], "stop"))
            choice = {"type": "function", "function": {"name": "absent"}}
            reply = server.request(CHAT, {"messages": HELLO, "tools": TOOLS, "tool_choice": choice})
            self.refused(reply, 400, "invalid_value", "absent")

    def test_tools_are_described_where_the_template_has_none(self):
        prompt = self.serve().json("/apply-template", {"messages": HELLO, "tools": TOOLS})["prompt"]
        system_turn = prompt.partition("<|im_end|>")[0]
        self.assertRegex(system_turn, r"(?s)\A<\|im_start\|>system\n.*weather.*Oslo.*clock")

    def test_a_schema_reaches_the_template_whole_and_in_order(self):
        nested = {"type": "object", "properties": {"z": {"anyOf": [{"const": 1}, {"type": "null"}]}, "a": CITY}}
        tools = [tool("f", zebra=nested, apple={"type": "array", "items": {"const": "x"}})]
        prompt = self.serve(model=self.script.model).json("/apply-template", {"messages": HELLO, "tools": tools})
        self.assertIn(json.dumps(tools[0], ensure_ascii=False), prompt["prompt"])

    def test_a_call_that_is_cut_off_is_no_call(self):
        server = self.serve(model=self.script.model)
        message, finish = self.chat(server, tools=TOOLS, max_tokens=1, **self.script.saying(WEATHER[:30]))
        self.assertEqual((calls_of(message), finish), ([], "length"))


class Schemas(ServerTest):
    SCHEMA = tool("", city=CITY, sure={"type": "boolean"})["function"]["parameters"]

    def check(self, text):
        value = json.loads(text)
        self.assertEqual((list(value), type(value["sure"])), (["city", "sure"], bool))
        self.assertIn(value["city"], CITY["enum"])

    def test_random_weights_follow_a_schema(self):
        server = self.serve()
        wanted = {"type": "json_schema", "json_schema": {"name": "place", "schema": self.SCHEMA}}
        for seed in range(5):
            message, finish = self.chat(server, response_format=wanted, seed=seed)
            self.assertEqual(finish, "stop")
            self.check(message["content"])
            self.check(server.json("/completion", {"prompt": "A", "json_schema": self.SCHEMA, "seed": seed})["content"])

    def test_a_bad_schema_is_refused_before_the_stream(self):
        wanted = {"type": "json_schema", "json_schema": {"schema": {"type": "colour"}}}
        reply = self.serve().request(CHAT, {"messages": HELLO, "response_format": wanted, "stream": True})
        self.assertEqual(reply.status, 400)
        self.assertIn("response_format", reply.json()["error"]["message"])


class Reasoning(ServerTest):
    PIECES = ["<think>", "Hm.", " Well.", " So.", "</think>", "Yes."]
    OPENING = (
        "{% for turn in messages %}{{ turn.content }}{% endfor %}{% if add_generation_prompt %}<think>\n{% endif %}"
    )

    def test_reasoning_is_split_off_whoever_opens_it(self):
        for template, pieces in [(TOOL_TEMPLATE, self.PIECES), (self.OPENING, self.PIECES[1:])]:
            script = Script(self.folder, self.PIECES, template)
            message, _ = self.chat(self.serve(model=script.model), **script.saying(*pieces))
            self.assertEqual((message["reasoning_content"], message["content"]), ("Hm. Well. So.", "Yes."))

    def test_thinking_is_limited_by_the_lower_of_flag_and_request(self):
        script = Script(self.folder, self.PIECES, self.OPENING)
        fields = script.saying(*self.PIECES[1:])
        server = self.serve("--reasoning-budget", 2, model=script.model)
        for asked, thought in [
            ({}, "Hm. Well."),
            ({"reasoning_effort": "high"}, "Hm. Well."),
            ({"reasoning_budget_tokens": 1}, "Hm."),
            ({"reasoning_effort": "none"}, None),
        ]:
            self.assertEqual(self.chat(server, **fields, **asked)[0].get("reasoning_content"), thought, asked)

    def test_thinking_is_turned_off_in_the_template(self):
        server = self.serve(model=Script(self.folder, [], TOOL_TEMPLATE).model)
        off = [{"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}]
        off += [{"enable_thinking": False}, {"reasoning": {"effort": "none"}}, {"reasoning": {"enabled": False}}]
        off += [{"reasoning": {"max_tokens": 0}, "reasoning_budget_tokens": 9}]
        prompts = [server.json("/apply-template", {"messages": HELLO} | fields)["prompt"] for fields in [{}, *off]]
        self.assertEqual([prompt.endswith("<think></think>") for prompt in prompts], [False] + [True] * len(off))
        reply = server.request(CHAT, {"messages": HELLO, "chat_template_kwargs": {"enable_thinking": "false"}})
        self.refused(reply, 400, "invalid_type", param="chat_template_kwargs.enable_thinking")

    def test_thinking_is_turned_off_where_the_template_has_no_switch(self):
        script = Script(self.folder, self.PIECES)
        fields = script.saying(*self.PIECES) | {"chat_template_kwargs": {"enable_thinking": False}}
        message, _ = self.chat(self.serve(model=script.model), **fields)
        self.assertNotIn("reasoning_content", message)

    def test_a_turn_without_its_reasoning_reuses_all_before_it(self):
        script = Script(self.folder, self.PIECES, TOOL_TEMPLATE)
        server = self.serve(model=script.model)
        first = server.json(CHAT, {"messages": HELLO} | script.saying(*self.PIECES))
        history = [*HELLO, {"role": "assistant", "content": first["choices"][0]["message"]["content"]}, *HELLO]
        usage = server.json(CHAT, {"messages": history, "max_tokens": 1})["usage"]
        self.assertEqual(usage["prompt_tokens_details"]["cached_tokens"], first["usage"]["prompt_tokens"])
