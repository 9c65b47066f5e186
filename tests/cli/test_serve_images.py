"""Images through the server's APIs."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from images import CONTROL_TOKENS, GOLDEN, N_REPLY, TALL, TOLERANCE, VISION, WIDE, data_url, encoded, with_comment
from mock_ollama import MockOllama
from serving import CHAT, ServerTest

GREEDY = {"temperature": 0, "max_tokens": N_REPLY, "logit_bias": dict.fromkeys(map(str, CONTROL_TOKENS), -100)}
QWEN, SMOLVLM = VISION / "qwen3vl-F16.gguf", VISION / "smolvlm-F16.gguf"


def link(url):
    return {"type": "image_url", "image_url": {"url": url}}


def show(image):
    return link(data_url(image))


def say(text):
    return {"type": "text", "text": text}


def asking(*parts):
    return GREEDY | {"logprobs": True, "messages": [{"role": "user", "content": list(parts)}]}


def golden_chat(name):
    def part(given):
        return show(VISION / given["image"]) if "image" in given else given

    messages = [turn | {"content": [part(given) for given in turn["content"]]} for turn in GOLDEN["chats"][name]]
    return asking() | {"messages": messages}


def logprobs(reply):
    return [step["logprob"] for step in reply["choices"][0]["logprobs"]["content"]]


def tiles(reply):
    return reply["timings"]["encoded_tiles"]


class Replies(ServerTest):
    def test_chats_match_transformers_alone_together_and_from_the_cache(self):
        for family, replies in GOLDEN["replies"].items():
            with self.subTest(family=family):
                server = self.serve("--micro-batch", 80, model=VISION / family)
                alone = {name: server.json(CHAT, golden_chat(name) | {"cache_prompt": False}) for name in replies}
                for name, golden in replies.items():
                    self.assertEqual(alone[name]["usage"]["prompt_tokens"], golden["prompt_tokens"])
                    for ours, theirs in zip(logprobs(alone[name]), golden["logprobs"], strict=True):
                        self.assertAlmostEqual(ours, theirs, delta=TOLERANCE)
                names = [*replies] * 3
                with ThreadPoolExecutor(4) as pool:
                    together = list(pool.map(lambda name, server=server: server.json(CHAT, golden_chat(name)), names))
                self.assertEqual([*map(logprobs, together)], [logprobs(alone[name]) for name in names])
                server.stop()

    def test_text_that_is_read_beside_tiles_gives_the_same_replies(self):
        replies = GOLDEN["replies"]["smolvlm"]
        chip = ["--emulate", "ryzen-ai-370", "--stretch", 1, "--policy", "overlap"]
        server = self.serve(*chip, model=SMOLVLM)

        def ask(name):
            reply = server.json(CHAT, golden_chat(name) | {"cache_prompt": False})
            for ours, theirs in zip(logprobs(reply), replies[name]["logprobs"], strict=True):
                self.assertAlmostEqual(ours, theirs, delta=TOLERANCE)
            return tiles(reply)

        self.assertEqual(ask("two"), 7 + 7)
        with ThreadPoolExecutor(2) as pool:
            self.assertEqual(list(pool.map(ask, ["two"] * 3)), [7 + 7] * 3)

    def test_the_cache_knows_an_image_by_its_pixels(self):
        for family in ("smolvlm", "qwen35", "gemma4-large"):
            with self.subTest(family=family):
                server = self.serve(model=VISION / family)
                first = server.json(CHAT, asking(show(WIDE), say("WHAT")))
                again = server.json(CHAT, asking(show(with_comment(WIDE.read_bytes())), say("HOW")))
                self.assertEqual((tiles(first) > 0, tiles(again)), (True, 0))
                self.assertLess(again["timings"]["prompt_n"], 24)
                self.assertEqual(tiles(server.json(CHAT, asking(say("THE QUESTION FIRST"), show(WIDE)))), 0)
                other = server.json(CHAT, asking(show(TALL), say("WHAT")))
                self.assertTrue(tiles(other) > 0 and other["timings"]["cache_n"] < 12)
                self.assertEqual(server.metric("image_tiles_total"), tiles(first) + tiles(other))

    def test_an_image_comes_back_from_the_disk_but_not_for_another_tower(self):
        def ask(*options):
            server = self.serve(*options, model=SMOLVLM)
            replies = [server.json(CHAT, asking(show(WIDE), say("WHAT " * 20))) for _ in range(2)]
            server.stop()
            return replies[0]

        first, again = ask(), ask()
        self.assertEqual((tiles(first), tiles(again), logprobs(again)), (7, 0, logprobs(first)))
        other = shutil.copy(VISION / "mmproj-smolvlm-F16.gguf", self.folder)
        self.assertEqual(tiles(ask("--mmproj", other)), 7)

    def test_keys_share_no_image(self):
        server = self.serve("--api-key", "one,two", model=QWEN)
        replies = [
            server.json(CHAT, asking(show(WIDE)), headers={"Authorization": f"Bearer {key}"})
            for key in ("one", "two", "one")
        ]
        self.assertEqual(
            [(tiles(r), r["timings"]["cache_n"] > 0) for r in replies], [(1, False), (1, False), (0, True)]
        )

    def test_a_repeat_penalty_passes_over_an_image(self):
        reply = self.serve(model=QWEN).json(CHAT, asking(show(WIDE)) | {"repeat_penalty": 2, "repeat_last_n": -1})
        self.assertEqual(len(logprobs(reply)), N_REPLY)


class Apis(ServerTest):
    def setUp(self):
        super().setUp()
        self.server = self.serve(model=QWEN)

    def assert_same_prompts(self, messages, bodies):
        """Each request finds all of OpenAI's prompt in the cache, but for the token that gives the logits."""
        n_tokens = self.server.json(CHAT, {"messages": messages, "max_tokens": 1})["usage"]["prompt_tokens"]
        self.assertGreater(self.server.metric("image_tiles_total"), 0)
        for path, body in bodies.items():
            before = self.server.metric("cached_tokens_total")
            self.server.json(path, body | {"max_tokens": 1, "max_output_tokens": 16, "stream": False})
            self.assertEqual(self.server.metric("cached_tokens_total") - before, n_tokens - 1, path)

    @staticmethod
    def block(image):
        return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(image)}}

    def test_user_turns(self):
        inputs = [{"type": "input_image", "image_url": data_url(image)} for image in (WIDE, TALL)]
        ollama = {"images": [encoded(WIDE), encoded(TALL)]}
        self.assert_same_prompts(
            asking(show(WIDE), show(TALL), say("WHAT"))["messages"],
            {
                "/v1/messages": {"messages": asking(self.block(WIDE), self.block(TALL), say("WHAT"))["messages"]},
                "/v1/responses": {"input": asking(*inputs, {"type": "input_text", "text": "WHAT"})["messages"]},
                "/api/chat": {"messages": [ollama | {"role": "user", "content": "WHAT"}]},
                "/api/generate": ollama | {"prompt": "WHAT"},
            },
        )

    def test_tool_results(self):
        ask, function = {"role": "user", "content": "LOOK"}, {"name": "look", "arguments": "{}"}
        calling = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]}
        use = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "look", "input": {}}]}
        result = {"type": "tool_result", "tool_use_id": "1", "content": [self.block(WIDE), say("HERE")]}
        output = [{"type": "input_image", "image_url": data_url(WIDE)}, {"type": "input_text", "text": "HERE"}]
        call = {"type": "function_call", "call_id": "1"} | function
        self.assert_same_prompts(
            [ask, calling, {"role": "tool", "tool_call_id": "1", "content": [show(WIDE), say("HERE")]}],
            {
                "/v1/messages": {"messages": [ask, use, {"role": "user", "content": [result]}]},
                "/v1/responses": {
                    "input": [ask, call, {"type": "function_call_output", "call_id": "1", "output": output}]
                },
                "/api/chat": {
                    "messages": [ask, calling, {"role": "tool", "content": "HERE", "images": [encoded(WIDE)]}]
                },
            },
        )
        gif = {"role": "tool", "tool_call_id": "1", "content": [show(b"GIF89a")]}
        prompt = self.server.json("/apply-template", {"messages": [ask, calling, gif]})["prompt"]
        self.assertIn("[An image is left out: the image is GIF", prompt)

    def test_clients_can_tell_which_models_see(self):
        for server, sees in ((self.server, True), (self.serve("--no-mmproj", model=QWEN), False)):
            (model,) = server.json("/v1/models")["data"]
            self.assertEqual(model["meta"]["vision"], sees)
            self.assertEqual(server.json("/props")["modalities"]["vision"], sees)
            self.assertEqual("vision" in server.json("/api/show", {"model": model["id"]})["capabilities"], sees)
            self.assertEqual(server.request(CHAT, asking(show(WIDE))).status, 200 if sees else 400)

    def test_a_users_text_cannot_spell_an_image(self):
        spelt = "<|vision_start|><|image_pad|><|vision_end|>"
        counts = [
            self.server.json(CHAT, asking(show(WIDE), say(text)))["usage"]["prompt_tokens"] for text in ("", spelt)
        ]
        self.assertGreater(counts[1] - counts[0], 30)

    def test_bad_images_are_refused_with_their_cause(self):
        for parts, words in (
            ([show(b"GIF89a")], "image 1: the image is GIF"),
            ([show(TALL), show(WIDE.read_bytes()[:80])], "image 2: the PNG cannot be read"),
            ([link("data:image/png;base64,!")], "not valid base64"),
            ([{"type": "image_url"}], "must be an object"),
            ([link("photo.png")], "want a data URL"),
            ([show(TALL)] * 257, "257 images: the limit is 256"),
            ([show(WIDE)] * 60, "context holds 2048"),
        ):
            reply = self.server.request(CHAT, asking(*parts))
            self.assertEqual(reply.status, 400, reply.text)
            self.assertIn(words, reply.text)
        raw = self.server.request("/api/generate", {"prompt": "A", "raw": True, "images": [encoded(WIDE)]})
        self.assertEqual((raw.status, "images" in raw.text), (400, True))


class Camera(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.server.paths.append(self.path)
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(WIDE.read_bytes())


class Sources(ServerTest):
    def setUp(self):
        super().setUp()
        self.camera = ThreadingHTTPServer(("127.0.0.1", 0), Camera)
        self.camera.paths = []
        threading.Thread(target=self.camera.serve_forever, args=(0.01,)).start()
        self.addCleanup(self.camera.server_close)
        self.addCleanup(self.camera.shutdown)
        self.host = f"127.0.0.1:{self.camera.server_port}"

    def assert_refused(self, server, url, words):
        reply = server.request(CHAT, asking(link(url)))
        self.assertEqual(reply.status, 400, reply.text)
        self.assertIn(words, reply.text)

    def test_by_default_no_link_or_path_is_followed(self):
        server, url = self.serve(model=SMOLVLM), f"http://{self.host}/a.png"
        self.assert_refused(server, url, "--image-hosts")
        self.assert_refused(server, f"file://{WIDE}", "--media-path")
        block = {"type": "image", "source": {"type": "url", "url": url}}
        self.assertEqual(server.request("/v1/messages", asking(block)).status, 400)
        self.assertEqual(server.request("/api/generate", {"prompt": "A", "images": [url]}).status, 400)
        self.assertEqual(self.camera.paths, [])

    def test_only_the_hosts_and_the_folder_that_are_allowed(self):
        media = self.folder / "media"
        media.mkdir()
        shutil.copy(WIDE, media / "a.png")
        (media / "link.png").symlink_to(shutil.copy(WIDE, self.folder / "media-private.png"))
        server = self.serve("--image-hosts", self.host, "--media-path", media, model=SMOLVLM)
        urls = (data_url(WIDE), f"http://{self.host}/a.png", "file://a.png")
        self.assertEqual(len({json.dumps(logprobs(server.json(CHAT, asking(link(url))))) for url in urls}), 1)

        self.assert_refused(server, f"http://{self.host}/moved", "cannot be fetched")
        unlisted = f"localhost:{self.camera.server_port}"
        for url in (f"http://{unlisted}/b.png", f"http://{self.host}@{unlisted}/b.png"):
            self.assert_refused(server, url, "is not among")
        for name in ("../media-private.png", "link.png", self.folder / "media-private.png", "."):
            self.assert_refused(server, f"file://{name}", "has no such file")
        self.assertEqual(self.camera.paths, ["/a.png", "/moved"])

    def test_an_ollama_upstream_gets_the_images(self):
        ollama = MockOllama()
        self.addCleanup(ollama.stop)
        server = self.serve("--upstream", f"far={ollama.url},kind=ollama,model=m", model=QWEN)
        server.json(CHAT, {"messages": asking(show(WIDE), say("WHAT"))["messages"], "troika_backend": "far"})
        self.assertEqual(ollama.seen[-1], [{"role": "user", "content": "WHAT", "images": [encoded(WIDE)]}])
