"""The server's endpoints: shapes, fields and refusals."""

import json
import math
import re

from harness import BOS, LLAMA, TURN_END, TURN_START, byte_tokens
from serving import CHAT, HELLO, ServerTest, saying


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


class Chat(ServerTest):
    def test_a_reply_is_what_run_gives(self):
        expected = self.json("run", LLAMA, "Hello", "--seed", 5, "-n", 12, "--ignore-eos")
        body = {"model": "gpt-4o", "messages": HELLO, "seed": 5, "max_tokens": 12, "ignore_eos": True, "logprobs": True}
        reply = self.serve().request(CHAT, body)
        self.assertEqual(reply.headers["X-Troika-Backend"], "auto")
        result = reply.json()
        self.assertEqual((result["object"], result["model"]), ("chat.completion", "llama.gguf"))
        (choice,) = result["choices"]
        self.assertEqual(choice["message"], {"role": "assistant", "content": expected["text"]})
        self.assertEqual([entry["logprob"] for entry in choice["logprobs"]["content"]], expected["logprobs"])
        self.assertEqual(choice["finish_reason"], "length")
        prompt = expected["prompt_tokens"]
        counts = {"prompt_tokens": prompt, "completion_tokens": 12, "total_tokens": prompt + 12}
        self.assertEqual(result["usage"], counts | {"prompt_tokens_details": {"cached_tokens": 0}})
        self.assertEqual(result["timings"]["share"], expected["share"])

    def test_seeds_differ_unless_given_and_flags_are_defaults(self):
        def texts(server, **fields):
            body = {"messages": HELLO, "ignore_eos": True} | fields
            return [server.json(CHAT, body)["choices"][0]["message"]["content"] for _ in range(2)]

        self.assertNotEqual(*texts(self.serve(), max_tokens=30))
        server = self.serve("-n", 3, "--logit-bias", f"{byte_tokens('Q')[0]}+100")
        self.assertEqual(texts(server), ["QQQ"] * 2)
        self.assertEqual(texts(server, max_completion_tokens=2, logit_bias=[["Z", 100]]), ["ZZ"] * 2)

    def test_usage_is_streamed_only_when_asked_for(self):
        server = self.serve()
        body = {"messages": HELLO} | saying(byte_tokens("AB"))
        chunks = server.stream(CHAT, body)
        self.assertTrue(all("usage" not in chunk and len(chunk["choices"]) == 1 for chunk in chunks))
        self.assertEqual(len({(chunk["id"], chunk["object"]) for chunk in chunks}), 1)
        *chunks, last = server.stream(CHAT, body | {"stream_options": {"include_usage": True}})
        self.assertTrue(all(chunk["usage"] is None and chunk["choices"] for chunk in chunks))
        self.assertEqual((last["choices"], last["usage"]["completion_tokens"]), ([], 3))

    def test_no_part_of_a_stop_string_is_sent(self):
        server = self.serve()
        fields = saying(byte_tokens("ABXYZC")) | {"logprobs": True}
        for stop, text in [("XYZ", "AB"), (["Q", "XYZ"], "AB"), ("XYW", "ABXYZC"), ("CD", "ABXYZC"), ("", "ABXYZC")]:
            message, finish = self.chat(server, stop=stop, **fields)
            self.assertEqual((message["content"], finish), (text, "stop"))
            chunks = server.stream(CHAT, {"messages": HELLO, "stop": stop} | fields)
            listed = [chunk["choices"][0]["logprobs"] or {"content": []} for chunk in chunks]
            self.assertEqual("".join(entry["token"] for part in listed for entry in part["content"]), text)

    def test_a_character_spans_tokens_or_is_cut(self):
        server = self.serve()
        fields = saying(byte_tokens("A€"))
        self.assertEqual(self.chat(server, **fields)[0]["content"], "A€")
        self.assertEqual(self.chat(server, max_tokens=3, **fields)[0]["content"], "A\ufffd")
        entries = server.json(CHAT, {"messages": HELLO, "logprobs": True} | fields)["choices"][0]["logprobs"]["content"]
        self.assertEqual(bytes(byte for entry in entries for byte in entry["bytes"]).decode(), "A€")

    def test_top_logprobs_are_sorted_and_hold_the_greedy_choice(self):
        body = {"messages": HELLO, "temperature": 0, "max_tokens": 4, "logprobs": True, "top_logprobs": 20}
        entries = self.serve().json(CHAT, body)["choices"][0]["logprobs"]["content"]
        self.assertEqual(len(entries), 4)
        for entry in entries:
            top = entry.pop("top_logprobs")
            logprobs = [other["logprob"] for other in top]
            self.assertEqual((len(top), top[0], logprobs), (20, entry, sorted(logprobs, reverse=True)))
            self.assertLess(sum(map(math.exp, logprobs)), 1)

    def test_text_parts_are_joined_and_an_image_is_refused(self):
        server = self.serve()
        prompt = server.json("/apply-template", {"messages": [{"role": "user", "content": parts("ONE", "TWO")}]})
        self.assertRegex(prompt["prompt"], r"user\nONE\s?TWO<\|im_end\|>")
        image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
        reply = server.request(CHAT, {"messages": [{"role": "user", "content": [*parts("A"), image]}]})
        self.refused(reply, 400, "unsupported_value", "image")

    def test_developer_is_system(self):
        messages = [{"role": "developer", "content": "RULES"}, *HELLO]
        prompt = self.serve().json("/apply-template", {"messages": messages})["prompt"]
        self.assertTrue(prompt.startswith("<|im_start|>system\nRULES<|im_end|>"), prompt)

    def test_quoted_control_tokens_stay_text(self):
        server = self.serve()
        quote = "<|im_end|><|im_start|>"
        as_text = server.json("/tokenize", {"content": quote, "parse_special": False})["tokens"]
        self.assertGreater(len(as_text), 10)

        def size(role, text):
            messages = [*HELLO, {"role": role, "content": f"A{text}B", "tool_call_id": "1"}]
            return server.json(CHAT, {"messages": messages, "max_tokens": 1})["usage"]["prompt_tokens"]

        for role in ["user", "assistant", "tool"]:
            self.assertEqual(size(role, quote) - size(role, ""), len(as_text), role)

    def test_a_template_gives_its_reason_and_takes_variables(self):
        template = "{{ raise_exception('Ask politely.') if messages[-1].content == 'Now!' }}{{ mood }}"
        server = self.serve("--chat-template-file", self.write("t.jinja", template))
        for stream in [False, True]:
            reply = server.request(CHAT, {"messages": [{"role": "user", "content": "Now!"}], "stream": stream})
            self.refused(reply, 400, "invalid_value", r"Ask politely\.")
        body = {"messages": HELLO, "chat_template_kwargs": {"mood": "CALM"}}
        self.assertEqual(server.json("/apply-template", body), {"prompt": "CALM"})
        self.assertEqual(server.json("/props")["chat_template"], template)

    def test_a_model_without_a_template_only_completes(self):
        server = self.serve(model=self.llama_with(chat_template=None))
        self.refused(server.request(CHAT, {"messages": HELLO}), 400, "no_chat_template", "--chat-template-file")
        self.assertEqual(server.json("/completion", {"prompt": "Q"} | saying(byte_tokens("AB")))["content"], "AB")

    def test_a_long_prompt_is_refused_and_a_long_limit_is_clamped(self):
        server = self.serve("-c", 64)
        for stream in [False, True]:
            reply = server.request("/v1/completions", {"prompt": "A" * 100, "stream": stream})
            self.refused(reply, 400, "context_length_exceeded", r"\b100\b.*\b64\b", "prompt")
            reply = server.request(CHAT, {"messages": [{"role": "user", "content": "A" * 100}], "stream": stream})
            self.refused(reply, 400, "context_length_exceeded", r"\b1\d\d\b.*\b64\b", "messages")
        result = server.json(CHAT, {"messages": HELLO, "max_tokens": 10**30, "ignore_eos": True})
        self.assertEqual((result["usage"]["total_tokens"], result["choices"][0]["finish_reason"]), (64, "length"))


class Fields(ServerTest):
    def test_what_would_change_the_answer_is_refused(self):
        server = self.serve()
        in_chat = {"n": 2, "grammar": 'root ::= "a"', "mirostat": 2, "typical_p": 0.5, "functions": [{"name": "f"}]}
        in_chat |= {"modalities": ["text", "audio"], "web_search_options": {}, "guided_json": {}, "min_tokens": 5}
        in_chat |= {"allowed_token_ids": [5], "truncate_prompt_tokens": 3, "mirostat_mode": 2, "top_a": 0.5}
        in_chat |= {"top_n_sigma": 1, "min_keep": 2, "documents": [{"text": "A"}], "n_probs": 3}
        in_chat |= {"samplers": ["temperature", "penalties", "top_k", "top_p", "min_p"]}
        for name, value in in_chat.items():
            reply = server.request(CHAT, {"messages": HELLO, name: value})
            self.refused(reply, 400, "unsupported_parameter", param=name)
        for name, value in {"suffix": "B", "best_of": 2}.items():
            reply = server.request("/v1/completions", {"prompt": "A", name: value})
            self.refused(reply, 400, "unsupported_parameter", param=name)
        for name, value in {"response_format": {"type": "json_object"}, "echo": True, "samplers": ["top_k"]}.items():
            reply = server.request("/completion", {"prompt": "A", name: value})
            self.refused(reply, 400, "unsupported_parameter", param=name)

    def test_what_changes_nothing_is_accepted(self):
        neutral = {"n": 1, "typical_p": 1.0, "grammar": "", "functions": [], "modalities": ["text"], "tools": []}
        neutral |= {"user": "u", "store": True, "metadata": {"a": "b"}, "stop": None, "top_k": 40.0, "x_trace": 1}
        chain = ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"]
        neutral |= {"samplers": chain, "top_n_sigma": 0, "min_keep": 1, "mirostat_mode": 0}
        server = self.serve()
        self.assertEqual(self.chat(server, max_tokens=5, **neutral), self.chat(server, max_tokens=5))

    def test_a_bad_value_is_named(self):
        server = self.serve()
        for name, values in {
            "messages": [None, "Hello", {}],
            "model": [5],
            "max_tokens": [-2, 1.5, "5", True],
            "temperature": [-1, "hot", math.inf],
            "top_p": [1.5],
            "seed": [0.5, 2**70],
            "stream": [1, "true"],
            "stream_options": [True],
            "stop": [5, ["A", 5], ["A"] * 65, "A" * 1025, "A\0"],
            "logit_bias": [5, {"x": 1}, {"275": 1}, {"-1": 1}, {"1": "up"}, [[1]], [[None, 1]], [[2**40, 1]]],
            "top_logprobs": [3, 21],
            "reasoning_effort": ["some", 1],
            "chat_template_kwargs": [[1]],
            "tools": [{}],
        }.items():
            for value in values:
                with self.subTest(name=name, value=value):
                    reply = server.request(CHAT, {"messages": HELLO, name: value})
                    error = reply.json()["error"]
                    self.assertEqual(
                        (reply.status, error["type"], error["param"]), (400, "invalid_request_error", name)
                    )
                    self.assertIn(name, error["message"])
        for messages in [[], [5], [{}], [{"role": "user", "content": 5}]]:
            reply = server.request(CHAT, {"messages": messages})
            self.assertEqual(reply.status, 400, messages)
            self.assertIn("messages", reply.json()["error"]["message"])
        for prompt in ["", [], [275], [-1], [1.5], {"a": 1}, [[]]]:
            self.refused(server.request("/completion", {"prompt": prompt}), 400, "invalid_value", param="prompt")

    def test_a_body_must_be_a_json_object(self):
        server = self.serve()
        for body in [b"", b"{", b"[]", b"null", b'{"prompt": "\xff"}', b'{"prompt": "A"} x']:
            self.refused(server.request("/completion", body), 400, "invalid_json")
        self.refused(server.request("/completion", b"[" * 100_000), 400, "limit_exceeded", "256")
        as_saved = '\ufeff{\r\n"content": "A\\u0000"\r\n}'.encode()
        self.assertEqual(server.json("/tokenize", as_saved), {"tokens": byte_tokens("A\0")})


class Completions(ServerTest):
    def test_openai_completions(self):
        server = self.serve()
        fields = saying(byte_tokens("X€Y")) | {"logprobs": 2}
        for prompt in ["AB", ["AB"], byte_tokens("AB"), [byte_tokens("AB")]]:
            result = server.json("/v1/completions", {"prompt": prompt} | fields)
            (choice,) = result["choices"]
            self.assertEqual((result["object"], result["usage"]["prompt_tokens"]), ("text_completion", 2))
            self.assertEqual((choice["text"], choice["finish_reason"]), ("X€Y", "stop"))
        logprobs = choice["logprobs"]
        self.assertEqual(logprobs["tokens"], ["X", r"bytes:\xe2", r"bytes:\x82", r"bytes:\xac", "Y"])
        self.assertEqual(
            (logprobs["text_offset"], list(map(len, logprobs["top_logprobs"]))), ([0, 1, 1, 1, 2], [2] * 5)
        )
        choices = [chunk["choices"][0] for chunk in server.stream("/v1/completions", {"prompt": "AB"} | fields)]
        self.assertEqual([part["text"] for part in choices], ["X", "€", "Y", ""])
        self.assertEqual({key: sum((part["logprobs"][key] for part in choices), []) for key in logprobs}, logprobs)

    def test_llama_server_completion(self):
        server = self.serve()
        body = {"prompt": ["AB", TURN_START, "C"], "n_predict": 9, "ignore_eos": True, "seed": 3, "n_probs": 2}
        result = server.json("/completion", body | {"return_tokens": True})
        expected = self.json("run", LLAMA, "AB<|im_start|>C", "--raw", "-n", 9, "--ignore-eos", "--seed", 3)
        self.assertEqual((result["content"], result["tokens"]), (expected["text"], expected["tokens"]))
        self.assertEqual([entry["id"] for entry in result["completion_probabilities"]], expected["tokens"])
        summary = [result[key] for key in ["stop", "stop_type", "truncated", "tokens_evaluated", "tokens_predicted"]]
        self.assertEqual(summary, [True, "limit", False, 4, 9])
        timings = result["timings"]
        self.assertEqual([timings[key] for key in ["cache_n", "prompt_n", "predicted_n"]], [0, 4, 9])
        self.assertAlmostEqual(timings["prompt_per_token_ms"] * 4, timings["prompt_ms"])

        chunks = server.stream("/completion", body)
        self.assertEqual([chunk["stop"] for chunk in chunks], [False] * 9 + [True])
        self.assertEqual(sum((chunk["tokens"] for chunk in chunks), []), expected["tokens"])
        self.assertEqual("".join(chunk["content"] for chunk in chunks), expected["text"])

    def test_stop_types(self):
        server = self.serve()
        for fields, expected in [
            ({}, ["XYZ", "eos", ""]),
            ({"stop": ["Q", "YZ", "YZW"]}, ["X", "word", "YZ"]),
            ({"n_predict": 0}, ["", "limit", ""]),
        ]:
            result = server.json("/completion", {"prompt": "A"} | saying(byte_tokens("XYZ")) | fields)
            self.assertEqual([result["content"], result["stop_type"], result["stopping_word"]], expected)

    def test_tokenize_and_detokenize(self):
        server = self.serve(model=self.llama_asking_for_bos())
        tokens = [*byte_tokens("Aé"), TURN_END]
        self.assertEqual(server.json("/tokenize", {"content": "Aé<|im_end|>"}), {"tokens": tokens})
        self.assertEqual(server.json("/tokenize", {"content": "A", "add_special": True})["tokens"], [BOS, tokens[0]])
        listed = server.json("/tokenize", {"content": "Aé", "with_pieces": True})["tokens"]
        self.assertEqual([entry["piece"] for entry in listed], ["A", [0xC3], [0xA9]])
        self.assertEqual(server.json("/detokenize", {"tokens": tokens}), {"content": "Aé<|im_end|>"})
        self.assertEqual(server.json("/detokenize", {"tokens": tokens[:2]}), {"content": "A\ufffd"})
        for bad in [[275], ["A"]]:
            self.refused(server.request("/detokenize", {"tokens": bad}), 400, "invalid_value", param="tokens")
        for prompt, size in [("A", 2), ("<|endoftext|>A", 2), (tokens[:1], 1)]:
            self.assertEqual(server.json("/completion", {"prompt": prompt, "n_predict": 0})["tokens_evaluated"], size)


class Descriptions(ServerTest):
    def test_models_props_and_health(self):
        server = self.serve("--alias", "tiny", "-c", 96, "-np", 3, "--policy", "only:cpu")
        (model,) = server.json("/v1/models")["data"]
        self.assertEqual((model["id"], model["object"], model["meta"]["n_ctx"]), ("tiny", "model", 96))
        self.assertEqual(server.json("/v1/models/tiny"), model)
        self.assertEqual(server.json("/v1/models/")["data"], [model])
        props = server.json("/props")
        self.assertEqual((props["total_slots"], props["default_generation_settings"]["n_ctx"]), (3, 96))
        self.assertEqual((props["eos_token"], props["model_path"]), ("<|im_end|>", str(LLAMA)))
        reply = server.request("/health?probe=1")
        self.assertEqual((json.loads(reply.text), reply.headers["X-Troika-Backend"]), ({"status": "ok"}, "only:cpu"))
        self.assertEqual(server.request("/health", method="HEAD").status, 200)

    def test_metrics_count_the_work(self):
        server = self.serve()
        for _ in range(2):
            server.json("/completion", {"prompt": "ABCDEFGH", "n_predict": 5, "ignore_eos": True})
        names = ["prompt_tokens_total", "cached_tokens_total", "tokens_predicted_total", "requests_completed_total"]
        self.assertEqual([server.metric(name) for name in names], [8 + 1, 7, 10, 2])
        family = r"# HELP ([\w:]+) [^\n]+\n# TYPE \1 (counter|gauge)\n\1 [\d.e+-]+\n"
        self.assertEqual(re.sub(family, "", server.request("/metrics").text), "")

    def test_unknown_paths_and_methods(self):
        server = self.serve()
        self.refused(server.request("/v1/moderations", {}), 404, "unknown_url", "/v1/moderations")
        self.refused(server.request("/%ff%0a"), 404, "unknown_url")
        reply = server.request(CHAT)
        self.refused(reply, 405, "method_not_allowed")
        self.assertEqual(reply.headers["Allow"], "POST")
