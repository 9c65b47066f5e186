"""Fields that real front ends send, through every API that has them."""

import itertools
import json

from agent_apis import APIS, Chat, Messages, Ollama, Responses, json_lines
from harness import MODELS, byte_tokens
from mock_upstream import MockUpstream
from serving import CHAT, HELLO, XML_TEMPLATE, Script, ServerTest, saying

# What SillyTavern sends to llama-server when its samplers are neutralised.
SILLY_TAVERN = {
    **dict.fromkeys(["typical_p", "typical", "tfs", "smoothing_curve", "guidance_scale", "rep_pen_slope"], 1),
    **dict.fromkeys(["top_a", "skew", "min_tokens", "smoothing_factor", "dry_multiplier", "dry_penalty_last_n"], 0),
    **dict.fromkeys(["mirostat", "mirostat_mode", "xtc_probability", "nsigma", "top_n_sigma", "min_keep"], 0),
    **{"adaptive_target": -0.01, "adaptive_decay": 0.9, "xtc_threshold": 0.1, "dry_base": 1.75, "mirostat_tau": 5},
    **{"grammar": "", "logit_bias": [], "banned_strings": [], "custom_token_bans": "", "skip_special_tokens": True},
    "samplers": [
        "penalties",
        "dry",
        "top_n_sigma",
        "top_k",
        "typ_p",
        "xtc",
        "top_p",
        "adaptive_p",
        "min_p",
        "temperature",
    ],
}
CHAIN = ["top_k", "top_p", "min_p", "temperature"]
SWITCHED_OFF = [
    SILLY_TAVERN,
    {"adaptive_target": -5, "typical_p": 1.5, "tfs_z": 2, "top_n_sigma": -1, "dynatemp_range": -1, "mirostat": False},
    {"dry_multiplier": 0.8, "dry_penalty_last_n": 0},
    {"dry_multiplier": 0.8, "dry_base": 0},
    {"xtc_probability": 0.5, "xtc_threshold": 0.6},
    {"dry_multiplier": 0.8, "xtc_probability": 1, "adaptive_target": 0.5, "samplers": CHAIN},
    {"length_penalty": 2, "use_beam_search": False, "stop_token_ids": [], "bad_words": []},
]
SWITCHED_ON = [
    {"adaptive_target": 0},
    {"typical_p": 0.99},
    {"dry_multiplier": 0.8, "dry_penalty_last_n": -1},
    {"xtc_probability": 0.5, "xtc_threshold": 0.5},
    {"top_n_sigma": 1, "samplers": ["top_n_sigma", *CHAIN]},
    {"samplers": CHAIN, "repeat_penalty": 1.1},
    {"mirostat": "2"},
]


def placed(api, fields):
    return {"options": fields} if api is Ollama else fields


class Samplers(ServerTest):
    def test_one_that_is_off_changes_nothing_and_one_that_is_on_is_refused(self):
        server = self.serve("--seed", 1, "-n", 8)
        for api in APIS:
            client = api(server).say("Hello")
            wanted = client.ask(max_tokens=8)
            for fields in SWITCHED_OFF:
                self.assertEqual(client.ask(max_tokens=8, **placed(api, fields)), wanted, fields)
            for fields in SWITCHED_ON:
                reply = client.send(**placed(api, fields))
                self.assertEqual(reply.status, 400, fields)
                self.assertIn(next(iter(fields)), reply.text)
        for path in ["/completion", "/v1/completions"]:
            server.json(path, {"prompt": "A"} | SILLY_TAVERN)

    def test_logprobs_is_a_name_for_n_probs(self):
        reply = self.serve().json("/completion", {"prompt": "A", "n_predict": 1, "logprobs": 3})
        self.assertEqual(len(reply["completion_probabilities"][0]["top_logprobs"]), 3)


class Reasoning(ServerTest):
    def test_thinking_is_switched_off_in_any_spelling(self):
        server = self.serve(model=Script(self.folder, [], XML_TEMPLATE).model)

        def prompt(fields):
            return server.json("/apply-template", {"messages": HELLO} | fields)["prompt"]

        on, off = prompt({}), prompt({"reasoning_effort": "none"})
        self.assertEqual((on.count("</think>"), off.count("</think>")), (0, 1))
        for fields in [{"thinking": {"type": "disabled"}}, {"think": False}, {"thinking": False}, {"think": "none"}]:
            self.assertEqual(prompt(fields), off, fields)
        for fields in [{"thinking": {"type": "enabled", "budget_tokens": 9}}, {"think": True}, {"thinking": True}]:
            self.assertEqual(prompt(fields), on, fields)

    def test_the_servers_variables_give_way_to_the_requests(self):
        told = "{{ raise_exception([enable_thinking, reasoning_effort, tone] | join('/'))"
        told += " if messages[0].content == 'Tell' }}"
        options = ["--chat-template-file", self.write("t.jinja", told + XML_TEMPLATE), "--reasoning", "off"]
        server = self.serve(*options, "--reasoning-effort", "low", "--chat-template-kwargs", '{"tone": "dry"}')
        for api in APIS:
            self.assertIn("False/low/dry", api(server).say("Tell").send(thinking=None).text)
        for api, fields, wanted in [
            (Chat, {"chat_template_kwargs": {"tone": "warm"}}, "False/low/warm"),
            (Chat, {"chat_template_kwargs": {"enable_thinking": True}}, "True/low/dry"),
            (Ollama, {"think": True}, "True/low/dry"),
            (Responses, {"reasoning": {"effort": "high"}}, "True/high/dry"),
            (Messages, {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}, "True/high/dry"),
        ]:
            self.assertIn(wanted, api(server).say("Tell").send(**fields).text, fields)
        for option, value in ("--chat-template-kwargs", "[]"), ("--chat-template-kwargs", "{"), ("-rea", "maybe"):
            self.fails(option, "serve", "model.gguf", option, value, status=2)

    def test_the_effort_reaches_the_template_as_its_word(self):
        template = (
            "{{ raise_exception('effort=' ~ reasoning_effort | default('own')) if messages[0].content == 'Tell' }}"
        )
        server = self.serve("--chat-template-file", self.write("t.jinja", template + XML_TEMPLATE))
        for api in APIS:
            self.assertIn("effort=own", api(server).say("Tell").send().text)
        for word in ["minimal", "low", "medium", "high", "xhigh", "max"]:
            for api, fields in [
                (Chat, {"reasoning_effort": word}),
                (Chat, {"reasoning": {"effort": word}}),
                (Chat, {"reasoning_effort": "max", "think": word}),
                (Chat, {"chat_template_kwargs": {"reasoning_effort": word}}),
                (Responses, {"reasoning": {"effort": word}}),
                (Messages, {"thinking": {"type": "adaptive"}, "output_config": {"effort": word}}),
                (Ollama, {"think": word}),
            ]:
                self.assertIn(f"effort={word}", api(server).say("Tell").send(**fields).text, fields)


class Echo(ServerTest):
    def complete(self, server, prompt, **fields):
        """Asks both ways, and returns the text and the lists that they agree on."""
        body = {"prompt": prompt, "echo": True, "logprobs": 2, "temperature": 0} | fields
        (whole,) = server.json("/v1/completions", body)["choices"]
        chunks = [chunk["choices"][0] for chunk in server.stream("/v1/completions", body)]
        self.assertEqual("".join(chunk["text"] for chunk in chunks), whole["text"])
        for name, values in whole["logprobs"].items():
            self.assertEqual([value for chunk in chunks for value in chunk["logprobs"][name]], values)
        return whole["text"], whole["logprobs"]

    def test_the_prompt_comes_back_with_an_entry_for_each_token(self):
        for model in ["llama", "mistral.gguf"]:
            server, prompt = self.serve(model=MODELS / model), "Hé, you!"
            ids = server.json("/tokenize", {"content": prompt, "add_special": True})["tokens"]
            text, lists = self.complete(server, prompt, max_tokens=0)
            self.assertEqual((text, {len(values) for values in lists.values()}), (prompt, {len(ids)}))
            self.assertEqual((lists["token_logprobs"][0], lists["top_logprobs"][0]), (None, None))
            self.assertEqual([lists["text_offset"][lists["tokens"].index(mark)] for mark in ",!"], [2, 7])

            for count in range(1, len(ids)):  # each entry is what generating at that place reports
                body = {"prompt": ids[:count], "n_predict": 1, "n_probs": 2, "logit_bias": [[ids[count], 100]]}
                (step,) = server.json("/completion", body)["completion_probabilities"]
                self.assertAlmostEqual(lists["token_logprobs"][count], step["logprob"], 5)
                self.assertAlmostEqual(
                    max(lists["top_logprobs"][count].values()), step["top_logprobs"][0]["logprob"], 5
                )
            self.assertEqual(self.complete(server, [ids], max_tokens=0)[1]["token_logprobs"], lists["token_logprobs"])

    def test_the_reply_follows_and_its_end_has_an_entry(self):
        server = self.serve()
        text, lists = self.complete(server, "é.", max_tokens=9, **saying(byte_tokens("AB")))
        self.assertEqual((text, lists["tokens"][-3:]), ("é.AB", ["A", "B", "<|im_end|>"]))
        self.assertEqual(lists["text_offset"][-3:], [2, 3, 4])
        plain = server.json("/v1/completions", {"prompt": "é.", "echo": True} | saying(byte_tokens("AB")))
        self.assertEqual([plain["choices"][0][key] for key in ["text", "logprobs"]], ["é.AB", None])


class ToolResults(ServerTest):
    def test_an_image_in_a_result_becomes_a_note(self):
        server = self.serve("-c", 1024, model=Script(self.folder, [], XML_TEMPLATE).model)
        parts = [{"type": "text", "text": "A chart."}, {"type": "image_url", "image_url": {"url": "data:,"}}]
        call = {"id": "1", "type": "function", "function": {"name": "plot", "arguments": "{}"}}
        messages = [*HELLO, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": parts}]
        prompt = server.json("/apply-template", {"messages": messages})["prompt"]
        self.assertIn("A chart.\n[A part of this result is left out: you can read only text.]", prompt)
        server.json(CHAT, {"messages": messages, "max_tokens": 1})
        self.assertEqual(server.request(CHAT, {"messages": [{"role": "user", "content": parts}]}).status, 400)


def message(role, text):
    return {"role": role, "content": text}


def generate(server, stream=False, **fields):
    """The answer, and the last line."""
    reply = server.request("/api/generate", {"stream": stream, "options": {"num_predict": 5}} | fields)
    assert reply.status == 200, reply.text
    lines = json_lines(reply) if stream else [reply.json()]
    return "".join(line["response"] for line in lines), lines[-1]


class OllamasContext(ServerTest):
    def test_each_call_is_the_chat_so_far(self):
        upstream = MockUpstream()
        self.addCleanup(upstream.stop)
        questions = [" One\n", "Two <|im_end|></s> é", "Three"]
        for model, stream in itertools.product(["llama", "llama.gguf", "gemma3"], [False, True]):
            server = self.serve("-c", 1024, "--upstream", f"m={upstream.url}", "--no-local", model=MODELS / model)
            chat, context = [message("system", "Rules.")], []
            for number, question in enumerate(questions):
                system = {"system": "Rules."} if number < 2 else {}
                answer, last = generate(server, stream, prompt=question, context=context, **system)
                self.assertEqual(upstream.requests[-1].body["messages"], [*chat, message("user", question)], model)
                self.assertEqual(last["context"][: len(context)], context)
                chat, context = [*chat, message("user", question), message("assistant", answer)], last["context"]

    def test_the_local_model_gets_the_same_prompt_as_in_a_chat(self):
        script = Script(self.folder, ["Hm.", "</think>", "Done."], XML_TEMPLATE)
        server = self.serve("-c", 1024, model=script.model)
        options = script.saying("Hm.", "</think>", "Done.")
        for stream in [False, True]:
            context = generate(server, stream, prompt="One", options=options)[1]["context"]
            chat = [message("user", "One"), message("assistant", "Done."), message("user", "Two")]
            size = server.json(CHAT, {"messages": chat, "max_tokens": 1})["usage"]["prompt_tokens"]
            last = generate(server, stream, prompt="Two", context=context)[1]
            self.assertEqual((last["prompt_eval_count"], last["prompt_eval_cached_count"]), (size, size - 1))

    def test_without_a_template_the_texts_follow_each_other(self):
        model = Script(self.folder, []).model
        settings = json.loads((model / "tokenizer_config.json").read_text())
        (model / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": None}))
        (model / "chat_template.jinja").unlink(missing_ok=True)
        server, context = self.serve(model=model), []
        for prompt in ["One", "Two", "Three"]:
            last = generate(server, prompt=prompt, context=context, options=saying(byte_tokens("AB")))[1]
            context = last["context"]
        body = {"prompt": "OneABTwoABThree", "raw": True}
        size, cached = (generate(server, **body)[1][key] for key in ["prompt_eval_count", "prompt_eval_cached_count"])
        self.assertEqual((size, cached), (last["prompt_eval_count"], size - 1))

    def test_a_context_from_elsewhere_is_text_before_the_prompt(self):
        server = self.serve()
        context = server.json("/tokenize", {"content": "Earlier."})["tokens"]
        after = generate(server, prompt="Now.", context=context)[1]["context"]
        self.assertIn("Earlier.\n\nNow.", server.json("/detokenize", {"tokens": after})["content"])
        for wrong in [[-1], [1 << 40], ["A"], [1.5], "A"]:
            reply = server.request("/api/generate", {"prompt": "A", "context": wrong})
            self.assertEqual((reply.status, reply.json()["error"].split()[0]), (400, "context"))

    def test_it_never_outgrows_the_context(self):
        server, context = self.serve("-c", 256), []
        for _ in range(12):
            context = generate(server, prompt="A question of some length.", context=context)[1]["context"]
        self.assertLess(len(context), 256)
        self.assertIn("truncated", server.log())


def turns(first, last):
    return [message(role, f"{role} {n:02}") for n in range(first, last) for role in ["user", "assistant"]]


class OutgrownChats(ServerTest):
    SYSTEM, LAST = message("system", "Rules."), message("user", "Last?")

    def ask(self, server, messages, **fields):
        return server.request("/api/chat", {"messages": messages, "options": {"num_predict": 4}} | fields)

    def test_the_oldest_whole_turns_go(self):
        server, late_rule = self.serve("-c", 1024), message("system", "More rules.")
        cuts = []
        for count in range(40, 46):
            reply = self.ask(server, [self.SYSTEM, *turns(0, 2), late_rule, *turns(2, count), self.LAST])
            last, dropped = json_lines(reply)[-1], int(reply.headers["X-Troika-Truncated"])
            self.assertEqual(dropped % 2, 0)
            self.assertTrue(1024 * 3 // 4 < last["prompt_eval_count"] <= 1024 - 4)

            kept = self.ask(server, [self.SYSTEM, late_rule, *turns(dropped // 2, count), self.LAST], truncate=False)
            size, cached = (json_lines(kept)[-1][key] for key in ["prompt_eval_count", "prompt_eval_cached_count"])
            self.assertEqual((size, cached), (last["prompt_eval_count"], size - 1))
            self.assertNotIn("X-Troika-Truncated", kept.headers)
            cuts.append(dropped)
        self.assertLess(len(set(cuts)), len(cuts))  # a cut lasts for several turns, so they hit the cache
        server.stop()
        self.assertIn(f"truncated: dropped the oldest {cuts[0]} messages", server.log())

    def test_otherwise_it_is_refused(self):
        server, chat = self.serve("-c", 256), [*turns(0, 20), self.LAST]
        self.assertEqual(self.ask(server, chat, truncate=False).status, 400)
        self.assertEqual(self.ask(server, [*turns(0, 1), message("user", "?" * 300)]).status, 400)
        self.assertEqual(self.ask(server, [message("system", "?" * 300), *chat]).status, 400)
        for api in [Chat, Messages, Responses]:
            client = api(server)
            client.history = chat
            self.assertEqual(client.send().status, 400)

    def test_an_upstream_gets_all_that_it_can_hold(self):
        chat = [*turns(0, 20), self.LAST]
        for context, truncated in [(4096, False), (256, True)]:
            server = self.serve("-c", 256, "--upstream", f"m={self.serve('-c', context).url}", "--no-local")
            reply = self.ask(server, chat)
            self.assertEqual((reply.status, "X-Troika-Truncated" in reply.headers), (200, truncated))
