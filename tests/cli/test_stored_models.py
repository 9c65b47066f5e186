"""`list`, `show`, `rm`, `ps` and `pull`, Ollama's store and a mock of its registry, and the routes for the same."""

import json
import random
import shutil

from harness import LLAMA, MODELS, ROOT
from mock_hub import REPO, TQ2_0, Hub, gguf
from mock_registry import Registry, sha256, write_model
from serving import CHAT, HELLO, KEY, wait_for
from serving_models import ModelsTest, loaded

WEIGHTS = LLAMA.read_bytes() + random.Random(0).randbytes(1 << 17)
OTHER_WEIGHTS = (MODELS / "qwen3.gguf").read_bytes()
HISTORY = [{"role": "user", "content": "One"}, {"role": "assistant", "content": "Two"}]
PARAMETERS = {"temperature": 0.9, "top_k": 7, "repeat_penalty": 1.5, "seed": 5, "num_predict": 9, "num_ctx": 128}


def snapshot(folder):
    return {path: (info.st_ctime_ns, info.st_nlink) for path in folder.rglob("*") if (info := path.stat())}


class StoreTest(ModelsTest):
    def setUp(self):
        super().setUp()
        self.registry, self.hub = Registry(), Hub(None)
        self.addCleanup(self.registry.stop)
        self.addCleanup(self.hub.stop)
        del self.environment["HF_HUB_OFFLINE"]
        self.environment |= {"TROIKA_OLLAMA_REGISTRY": self.registry.url, "HF_ENDPOINT": self.hub.url}
        self.own = self.environment["TROIKA_HOME"]

    def names(self, *options):
        return sorted(model["name"] for model in self.json("list", *options))

    def blobs(self):
        return {path.name.removeprefix("sha256-") for path in self.own.glob("ollama/blobs/*")}

    def prompt(self, server, name, messages=HELLO):
        return server.json("/apply-template", {"model": name, "messages": messages})["prompt"]

    def delete(self, server, name, **options):
        return server.request("/api/delete", {"model": name}, method="DELETE", **options)


class OllamasStore(StoreTest):
    def test_models_go_by_ollamas_names(self):
        for path in ["library/qwen3/4b", "library/tiny/latest", "me/tiny/v1", "hf.co/acme/Tiny-GGUF/Q4_0"]:
            manifest = write_model(self.store, path, WEIGHTS)
        self.assertEqual(self.names(), ["hf.co/acme/Tiny-GGUF:Q4_0", "me/tiny:v1", "qwen3:4b", "tiny:latest"])
        server = self.serve_all()
        listed = server.json("/api/tags")["models"][0]
        described = json.loads(manifest.read_bytes())
        size = sum(layer["size"] for layer in [described["config"], *described["layers"]])
        self.assertEqual((listed["size"], listed["digest"]), (size, sha256(manifest.read_bytes())))
        self.assertEqual((listed["details"]["family"], self.json("list")[0]["size_bytes"]), ("llama", size))
        for name in [
            "tiny",
            "Qwen3:4B",
            "library/qwen3:4b",
            "registry.ollama.ai/me/tiny:v1",
            "hf.co/acme/tiny-gguf:q4_0",
        ]:
            self.assertEqual(server.request("/api/show", {"model": name}).status, 200, name)
            self.succeeds("tokenize", name, "A")
        for name in ["qwen3", "qwen3:4", "tiny:v1", "../manifests/registry.ollama.ai/library/tiny:latest"]:
            self.assertEqual(server.request("/api/show", {"model": name}).status, 404, name)
        self.assertEqual((self.registry.requests, self.hub.requests, loaded(server)), ([], [], []))

    def test_parameters_and_system_text_apply_in_every_api_and_in_run(self):
        write_model(self.store, "library/tiny/v1", WEIGHTS, system="Be brief.", params=PARAMETERS, messages=HISTORY)
        server = self.serve_all("llama")
        messages = [{"role": "system", "content": "Be brief."}, *HISTORY, *HELLO]
        plain = {"model": "llama", "messages": messages, "options": PARAMETERS, "stream": False}
        wanted = server.json("/api/chat", plain)["message"]["content"]
        self.assertNotEqual(wanted, server.json("/api/chat", plain | {"messages": HELLO})["message"]["content"])

        body = {"model": "tiny:v1", "messages": HELLO, "stream": False}
        self.assertEqual(server.json("/api/chat", body)["message"]["content"], wanted)
        self.assertEqual(server.json(CHAT, body)["choices"][0]["message"]["content"], wanted)
        self.assertEqual(server.json("/v1/messages", body | {"max_tokens": 9})["content"][0]["text"], wanted)
        self.assertEqual(server.json("/api/generate", body | {"prompt": "Hello"})["response"], wanted)
        self.assertEqual(self.serve(model="tiny:v1").json("/api/chat", body)["message"]["content"], wanted)
        self.assertEqual(self.json("run", "tiny:v1", "Hello")["text"], wanted)
        self.assertEqual(self.json("run", "tiny:v1", "-cnv", stdin=b"Hello\n")["text"], wanted)
        self.assertEqual(server.json("/api/ps")["models"][-1]["context_length"], 128)

        own = [{"role": "system", "content": "Mine."}]
        self.assertEqual(
            self.prompt(server, "tiny:v1", own + HELLO), self.prompt(server, "llama", own + HISTORY + HELLO)
        )
        self.assertEqual(server.json("/api/chat", body | {"options": {"num_predict": 2}})["eval_count"], 2)

    def test_stop_strings_apply_until_a_request_has_its_own(self):
        write_model(self.store, "library/tiny/v1", WEIGHTS, params={"stop": ["AAA"]})
        server = self.serve_all()
        body = {"model": "tiny:v1", "prompt": "B", "n_predict": 5, "logit_bias": [["A", 100]]}
        self.assertEqual(server.json("/completion", body)["content"], "")
        self.assertEqual(server.json("/completion", body | {"stop": ["Z"]})["content"], "AAAAA")

    def test_a_file_without_jinja_gets_the_format_of_its_go_template(self):
        bare = WEIGHTS.replace(b"tokenizer.chat_template", b"tokenizer.xxxx_template")
        header = "<|start_header_id|>{}<|end_header_id|>\n\n".format
        formats = {
            "gemma": "<start_of_turn>user\nS\n\nOne<end_of_turn>\n<start_of_turn>model\nTwo<end_of_turn>\n"
            "<start_of_turn>user\nHello<end_of_turn>\n<start_of_turn>model\n",
            "llama3": f"{header('system')}S<|eot_id|>{header('user')}One<|eot_id|>{header('assistant')}Two<|eot_id|>"
            f"{header('user')}Hello<|eot_id|>{header('assistant')}",
            "chatml": "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nOne<|im_end|>\n<|im_start|>assistant\n"
            "Two<|im_end|>\n<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n",
        }
        server = self.serve_all()
        for name, wanted in formats.items():
            template = wanted.replace("Hello", "{{ .Prompt }}")
            write_model(self.store, f"library/{name}/latest", bare, system="S", template=template)
            self.assertEqual(self.prompt(server, name, HISTORY + HELLO).removeprefix("<|endoftext|>"), wanted)
            self.succeeds("run", name, "A", "-n", 1)
        write_model(self.store, "library/base/latest", bare)
        self.refused(server.request(CHAT, {"model": "base", "messages": HELLO}), 400, "no_chat_template")

    def test_show(self):
        layers = {"system": "Be brief.", "params": {"stop": ["a", "b"], "top_k": 7}, "license": "Free."}
        write_model(self.store, "library/tiny/v1", WEIGHTS, **layers)
        shown = self.serve_all().json("/api/show", {"name": "tiny:v1"})
        self.assertEqual((shown["system"], shown["license"]), ("Be brief.", "Free."))
        self.assertRegex(shown["parameters"], r'\Anum_ctx \d+\nstop "a"\nstop "b"\ntop_k 7\Z')
        self.assertEqual(self.json("show", "tiny:v1") | shown, self.json("show", "tiny:v1"))
        self.assertRegex(self.succeeds("show", "tiny:v1").stdout, r"architecture +llama\n(.|\n)*system +Be brief.\n")
        self.assertEqual(self.json("show", LLAMA)["details"]["format"], "gguf")
        self.assertRegex(self.succeeds("list").stdout, r"\ANAME +SIZE.*\ntiny:v1 +0\.\d MiB +llama +\w+ +ollama +20")
        self.fails("'absent:v1' not found", "show", "absent:v1")
        self.assertEqual(self.registry.requests, [])

    def test_what_would_answer_differently_is_refused_and_what_is_damaged_is_left_out(self):
        write_model(self.store, "library/tuned/v1", WEIGHTS, adapter=b"GGUF")
        write_model(self.store, "library/odd/v1", WEIGHTS, params="{")
        write_model(self.store, "library/cut/v1", WEIGHTS).write_text('{"schemaVersion": 2, "lay')
        write_model(self.store, "library/gone/v1", b"gone")
        (self.store / "blobs" / f"sha256-{sha256(b'gone')}").unlink()
        leaving = write_model(self.store, "library/leaving/v1", WEIGHTS)
        leaving.write_text(leaving.read_text().replace(sha256(WEIGHTS), f"{sha256(WEIGHTS)[:52]}/../../a.gguf"))
        self.assertEqual(self.names(), ["odd:v1", "tuned:v1"])
        server = self.serve_all()
        self.refused(server.request(CHAT, {"model": "tuned:v1"}), 400, "model_not_supported", "adapter")
        self.refused(server.request(CHAT, {"model": "odd:v1"}), 500, "model_failed", "its parameters")
        self.fails("adapter", "run", "tuned:v1", "A")

    def test_it_is_never_written(self):
        self.registry.publish("library/tiny/v1", WEIGHTS)
        write_model(self.store, "library/tiny/v1", WEIGHTS)
        before = snapshot(self.store)
        server = self.serve_all()
        server.json("/completion", {"model": "tiny:v1", "prompt": "A", "n_predict": 1})
        server.json("/api/pull", {"model": "tiny:v1", "stream": False})
        self.assertEqual(self.blobs(), set())  # it is up to date
        self.assertEqual(server.request("/api/copy", {"source": "tiny:v1", "destination": "twin"}).status, 200)
        self.assertEqual([self.delete(server, name).status for name in ["twin", "tiny:v1"]], [200, 403])
        self.fails("remove it with 'ollama rm'", "rm", "tiny:v1")
        self.registry.publish("library/tiny/v1", OTHER_WEIGHTS)
        self.succeeds("pull", "tiny:v1")
        self.assertEqual(
            [(model["store"], model["architecture"]) for model in self.json("list")], [("troika", "qwen3")]
        )
        self.succeeds("rm", "tiny:v1")
        self.assertEqual(snapshot(self.store), before)


class Pulling(StoreTest):
    def test_pull_then_run_without_the_registry(self):
        self.environment["HF_TOKEN"] = "hf_secret"
        self.registry.publish("library/qwen3/4b", WEIGHTS, system="Be brief.")
        path = self.json("pull", "qwen3:4b")["path"]
        self.assertEqual(
            (path, self.blobs()), (f"{self.own}/ollama/blobs/sha256-{sha256(WEIGHTS)}", {*self.registry.blobs})
        )
        self.assertEqual({authorization for *_, authorization in self.registry.requests}, {None})
        self.registry.requests.clear()
        self.assertEqual(self.json("show", "qwen3:4b")["system"], "Be brief.")
        self.succeeds("run", "qwen3:4b", "A", "-n", 1)
        self.assertEqual(self.registry.requests, [])
        self.succeeds("pull", "qwen3:4b")
        self.assertEqual(len(self.registry.requests), 1)  # the manifest

    def test_names(self):
        self.registry.publish("library/tiny/latest", WEIGHTS)
        self.registry.publish("me/tiny/v1", WEIGHTS)
        self.fails("'tiny' does not exist", "run", "tiny", "A")  # it may be a mistyped path
        self.assertEqual(self.registry.requests, [])
        for name in ["tiny", "ollama.com/me/tiny:v1", "me/tiny:v1", f"{self.registry.url}/me/tiny:v1"]:
            self.succeeds("pull", name)
        self.assertEqual(self.names(), [f"{self.registry.url[7:]}/me/tiny:v1", "me/tiny:v1", "tiny:latest"])
        self.fails("absent:v1: not found on 127.0.0.1", "pull", "absent:v1")
        self.fails("absent does not exist.*not found", "pull", "absent")
        self.registry.requests.clear()
        self.environment["HF_HUB_OFFLINE"] = "1"
        self.fails("HF_HUB_OFFLINE", "pull", "absent:v1")
        self.assertEqual((self.registry.requests, self.hub.requests), ([], []))

    def test_a_model_that_will_not_run_is_refused_from_its_header(self):
        for weights, pattern in [(gguf(TQ2_0), "TQ2_0"), (gguf(architecture="mamba9"), "mamba9")]:
            self.registry.publish("library/bad/v1", weights)
            self.fails(pattern, "pull", "bad:v1")
            self.assertEqual(self.registry.ranges(weights), ["bytes=0-65535"])
        self.registry.publish("library/bad/v1", WEIGHTS, adapter=b"GGUF")
        self.fails("adapter", "pull", "bad:v1")
        self.registry.manifests["library/bad/v1"] = b'{"schemaVersion": 2, "layers": []}'
        self.fails("no GGUF file", "pull", "bad:v1")
        self.assertFalse(self.own.exists())

    def test_a_blob_is_resumed_and_checked(self):
        self.registry.publish("library/tiny/v1", WEIGHTS)
        self.registry.blobs[sha256(WEIGHTS)] = WEIGHTS[:-1] + b"?"
        self.fails("checksum", "pull", "tiny:v1")
        self.assertEqual(self.names(), [])
        self.registry.blobs[sha256(WEIGHTS)] = WEIGHTS
        self.registry.faults.append(("drop", 70_000))
        self.succeeds("pull", "tiny:v1")
        self.assertEqual(self.registry.ranges(WEIGHTS)[-1], f"bytes=70000-{len(WEIGHTS) - 1}")

    def test_blobs_are_shared_and_go_with_their_last_model(self):
        self.registry.publish("library/a/latest", WEIGHTS, system="A")
        self.registry.publish("library/b/latest", WEIGHTS, system="B")
        for name in "ab":
            self.succeeds("pull", name)
        self.assertEqual(self.registry.ranges(WEIGHTS).count(None), 1)
        self.succeeds("rm", "A")
        self.assertEqual(self.blobs(), {*self.registry.blobs} - {sha256(b"A")})
        self.registry.publish("library/b/latest", OTHER_WEIGHTS)
        self.succeeds("pull", "b")
        self.assertFalse(self.blobs() & {sha256(WEIGHTS), sha256(b"B")})
        self.assertEqual(self.json("rm", "b"), {"name": "b:latest"})
        self.assertEqual((self.blobs(), self.names()), (set(), []))
        self.fails("'b' not found", "rm", "b")

    def test_downloads_from_hugging_face_are_listed_and_removed(self):
        self.hub.files = {"tiny-Q4_K_M.gguf": WEIGHTS, "tiny-Q8_0.gguf": OTHER_WEIGHTS}
        server = self.serve_all()
        self.succeeds("pull", REPO)
        lines = server.request("/api/pull", {"model": f"hf.co/{REPO}:q8_0"}).text.splitlines()
        self.assertEqual([json.loads(line).get("completed") for line in lines[-2:]], [len(OTHER_WEIGHTS), None])
        self.assertEqual(self.names(), [f"{REPO}:Q4_K_M", f"{REPO}:Q8_0"])
        for name, family in [(REPO, "llama"), (f"hf.co/{REPO}:latest", "llama"), (f"{REPO}:q8_0", "qwen3")]:
            self.assertEqual(server.json("/api/show", {"model": name})["details"]["family"], family)
        self.fails("could mean", "rm", REPO)
        self.succeeds("rm", f"{REPO}:Q4_K_M")
        self.assertEqual(self.names(), [f"{REPO}:Q8_0"])

        shared = self.home / ".cache/huggingface/hub"
        shutil.copytree(self.own / "models", shared)
        self.succeeds("rm", REPO)
        self.assertEqual(list((self.own / "models").iterdir()), [])
        self.assertEqual([model["store"] for model in self.json("list")], ["huggingface"])
        self.fails("only reads", "rm", REPO)

    def test_a_safetensors_download_is_listed_and_removed(self):
        self.hub.files = {path.name: path.read_bytes() for path in (MODELS / "llama").iterdir()}
        self.succeeds("pull", REPO)
        size_bytes = len(self.hub.files["model.safetensors"])
        self.assertEqual([(model["name"], model["size_bytes"]) for model in self.json("list")], [(REPO, size_bytes)])
        server = self.serve_all()
        server.json(CHAT, {"model": REPO, "messages": HELLO, "max_tokens": 1})
        self.assertEqual(self.delete(server, f"{REPO}:latest").status, 200)
        self.assertEqual((list((self.own / "models").iterdir()), loaded(server)), ([], []))


class Routes(StoreTest):
    def test_a_pull_shows_its_progress(self):
        self.registry.publish("me/tiny/v1", WEIGHTS)
        self.registry.faults.append(("pause", 70_000))
        server = self.serve_all()
        connection = server.send("/api/pull", {"model": "me/tiny:v1"})
        self.addCleanup(connection.close)
        lines = []
        for line in connection.getresponse():
            lines.append(json.loads(line))
            if 0 < lines[-1].get("completed", 0) <= 70_000:
                self.registry.released.set()
        layer = {
            "status": f"pulling {sha256(WEIGHTS)[:12]}",
            "digest": f"sha256:{sha256(WEIGHTS)}",
            "total": len(WEIGHTS),
        }
        self.assertEqual(lines[:2], [{"status": "pulling manifest"}, layer | {"completed": 0}])
        self.assertIn(layer | {"completed": len(WEIGHTS)}, lines)
        self.assertEqual(
            [line["status"] for line in lines[-3:]], ["verifying sha256 digest", "writing manifest", "success"]
        )
        server.json(CHAT, {"model": "me/tiny:v1", "messages": HELLO, "max_tokens": 1})

    def test_a_pull_that_fails_or_is_abandoned(self):
        server = self.serve_all()
        self.assertIn(
            "not found", json.loads(server.request("/api/pull", {"model": "a:b"}).text.splitlines()[-1])["error"]
        )
        for name, status in [("a:b", 404), (str(LLAMA), 400), ("../a", 400), ("a b", 400)]:
            self.assertEqual(server.request("/api/pull", {"model": name, "stream": False}).status, status, name)
        self.registry.publish("library/tiny/v1", WEIGHTS)
        self.registry.faults.append(("pause", 70_000))
        connection = server.send("/api/pull", {"model": "tiny:v1", "stream": False})
        partial = self.own / "ollama/partial" / sha256(WEIGHTS)
        wait_for(lambda: partial.exists() and partial.stat().st_size == 70_000, "the download")
        connection.close()
        self.assertEqual(server.json("/api/pull", {"model": "tiny:v1", "stream": False}), {"status": "success"})
        self.assertEqual(self.registry.ranges(WEIGHTS)[-1], f"bytes=70000-{len(WEIGHTS) - 1}")

    def test_a_copy_outlives_its_source(self):
        self.registry.publish("library/tiny/v1", WEIGHTS, system="Be brief.")
        self.succeeds("pull", "tiny:v1")
        server = self.serve_all()
        wanted = self.prompt(server, "tiny:v1")
        for source, destination in [("tiny:v1", "first"), ("first", "me/second:v2"), ("me/second:v2", "ME/second:v2")]:
            reply = server.request("/api/copy", {"source": source, "destination": destination})
            self.assertEqual((reply.status, reply.text), (200, ""))
        self.assertEqual([self.delete(server, name).status for name in ["tiny:v1", "first", "first"]], [200, 200, 404])
        self.assertEqual((self.names(), loaded(server)), (["ME/second:v2"], []))
        self.assertEqual(self.prompt(server, "me/second:v2"), wanted)

    def test_any_kind_of_model_can_be_copied_but_only_to_a_name(self):
        shutil.copytree(MODELS / "qwen2", self.models / "folder")
        for part in MODELS.glob("mistral-split-*"):
            shutil.copy(part, self.models)
        server = self.serve_all("llama")
        before = snapshot(self.models)
        for source in ["folder", "mistral-split", "llama"]:
            self.assertEqual(server.request("/api/copy", {"source": source, "destination": "twin"}).status, 200)
            body = {"prompt": "A", "temperature": 0, "n_predict": 6}
            replies = {server.json("/completion", body | {"model": name})["content"] for name in [source, "twin"]}
            self.assertEqual((len(replies), self.delete(server, source).status), (1, 403))
        for source, destination, status in [(str(LLAMA), "a", 404), ("llama", "../a", 400), ("llama", "a/../b/c", 400)]:
            self.assertEqual(server.request("/api/copy", {"source": source, "destination": destination}).status, status)
        for name, status in [(str(self.models), 404), ("..", 404), ("twin", 200)]:
            self.assertEqual(self.delete(server, name).status, status)
        self.assertEqual((snapshot(self.models), list((self.own / "copies").iterdir())), (before, []))

    def test_create_adds_a_preset(self):
        write_model(self.store, "library/tiny/v1", WEIGHTS, system="Old.", params={"top_k": 7, "seed": 1})
        server = self.serve_all()
        body = {"model": "mine", "from": "tiny:v1", "system": "New.", "parameters": {"seed": 2}, "license": ["A", "B"]}
        self.assertEqual(server.json("/api/create", body), {"status": "success"})
        shown = self.json("show", "mine")
        self.assertEqual((shown["system"], shown["license"]), ("New.", "A\nB"))
        self.assertEqual(shown["parameters"].splitlines()[1:], ["top_k 7", "seed 2"])
        self.assertIn("New.", self.prompt(server, "mine"))
        server.json("/api/create", body | {"system": "Newer."})
        self.assertIn("Newer.", self.prompt(server, "mine"))
        for fields in [{"template": "{{ .Prompt }}"}, {"messages": [5]}, {"parameters": {"stop": [1]}}, {"from": None}]:
            self.assertEqual(server.request("/api/create", body | fields).status, 400, fields)

    def test_a_copy_of_version_1_opens(self):
        copy = self.own / "copies/registry.ollama.ai/library/old/latest"
        copy.mkdir(parents=True)
        shutil.copy(LLAMA, copy / "model.gguf")
        shutil.copy(ROOT / "tests/fixtures/stored/preset-1.json", copy / "troika-preset.json")
        shown = self.json("show", "old")
        self.assertEqual((shown["system"], shown["messages"], shown["license"]), ("Be brief.", HISTORY, "Free."))
        self.assertEqual(shown["parameters"].splitlines()[1:], ["temperature 0.25", 'stop "END"'])

    def test_off_loopback_changing_the_store_needs_a_key(self):
        self.registry.publish("library/tiny/v1", WEIGHTS)
        body = {"model": "tiny:v1", "stream": False, "source": "tiny:v1", "from": "tiny:v1", "destination": "twin"}
        calls = [("/api/pull", "POST"), ("/api/copy", "POST"), ("/api/create", "POST"), ("/api/delete", "DELETE")]

        def statuses(server, **headers):
            return {server.request(path, body, headers, method).status for path, method in calls}

        self.assertEqual(statuses(self.serve_all(options=("--host", "0.0.0.0"))), {403})
        self.assertEqual(statuses(self.serve()), {403})  # it has one model
        guarded = self.serve_all(options=("--host", "0.0.0.0", "--api-key", KEY))
        self.assertEqual((statuses(guarded), self.registry.requests), ({401}, []))
        self.assertEqual(statuses(guarded, Authorization=f"Bearer {KEY}"), {200})

    def test_ps(self):
        self.environment["TROIKA_API_KEY"] = KEY
        server = self.serve_all("llama", options=("-c", 200))
        self.assertEqual(self.json("ps", "--port", server.port), [])
        server.json("/api/generate", {"model": "llama", "keep_alive": -1}, headers={"X-Api-Key": KEY})
        self.environment["OLLAMA_HOST"] = f"0.0.0.0:{server.port}"
        self.assertEqual([(model["name"], model["context"]) for model in self.json("ps")], [("llama:latest", 200)])
        self.assertRegex(self.succeeds("ps").stdout, r"UNTIL\nllama:latest +\d+\.\d MiB +200 +for ever\n")
        del self.environment["TROIKA_API_KEY"]
        self.fails("set TROIKA_API_KEY", "ps")
