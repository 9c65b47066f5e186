"""`troika serve` with no model: loading on demand, making room, keep_alive, and back ends for each model."""

import json
import random
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from harness import LLAMA, MODELS
from mock_registry import write_model
from mock_upstream import MockUpstream
from serving import CHAT, ENDLESS, HELLO, LONG_CONTEXT, wait_for
from serving_models import ModelsTest, loaded
from soak_models import soak_models

ASK = {"prompt": "Once", "temperature": 0, "n_predict": 8, "n_probs": 2}
NAMES = ["llama", "qwen3", "gemma3"]


class Offering(ModelsTest):
    def test_each_name_gets_its_own_model(self):
        shutil.copytree(MODELS / "qwen2", self.models / "a folder")
        for part in MODELS.glob("mistral-split-*"):
            shutil.copy(part, self.models)
        shutil.copy(LLAMA, self.models / "mmproj-llama.gguf")
        server = self.serve_all(*NAMES)
        listed = {model["id"] for model in server.json("/v1/models")["data"]}
        self.assertEqual(listed, {*NAMES, "a folder", "mistral-split"})
        self.assertEqual(loaded(server), [])
        for name, path in [("llama", "llama.gguf"), ("qwen3", "qwen3.gguf"), ("a folder", "qwen2")]:
            wanted = self.serve(model=MODELS / path).json("/completion", ASK)["completion_probabilities"]
            for spelling in [name, name.upper(), f"{name}:latest"]:
                reply = server.json("/completion", ASK | {"model": spelling})
                self.assertEqual((reply["model"], reply["completion_probabilities"]), (name, wanted))
        self.assertEqual(loaded(server), ["llama", "qwen3", "a folder"])
        self.assertEqual(server.json("/props?model=mistral-split")["model_alias"], "mistral-split")
        self.assertIn('troika_requests_completed_total{model="qwen3"} 3\n', server.request("/metrics").text)

    def test_names_that_differ_only_in_case_are_two_models(self):
        shutil.copy(MODELS / "qwen3.gguf", self.models / "Llama.gguf")
        server = self.serve_all("llama")
        self.assertEqual({model["id"] for model in server.json("/v1/models")["data"]}, {"llama", "Llama"})
        for name, family in {"llama": "llama", "Llama": "qwen3", "llama:latest": "llama", "LLAMA": "qwen3"}.items():
            self.assertEqual(server.json("/api/show", {"model": name})["details"]["family"], family, name)

    def test_an_unknown_name_is_not_found_and_is_never_a_path(self):
        outside = shutil.copy(LLAMA, self.folder / "outside.gguf")
        server = self.serve_all("llama", cwd=self.folder)
        for name in ["nothing", str(outside), "outside.gguf", "../outside", "../outside.gguf", ".", "..", "x" * 5000]:
            self.refused(server.request(CHAT, {"model": name, "messages": HELLO}), 404, "model_not_found")
            for path in ["/api/chat", "/api/generate", "/api/show", "/v1/messages", "/v1/responses", "/tokenize"]:
                self.assertEqual(server.request(path, {"model": name}).status, 404, (name, path))
        self.refused(server.request("/v1/models/nothing"), 404, "model_not_found")
        self.refused(server.request(CHAT, {"messages": HELLO}), 400, "invalid_value", param="model")
        self.assertEqual((loaded(server), server.json("/health")), ([], {"status": "ok"}))

    def test_a_model_that_comes_changes_or_goes_is_noticed(self):
        server = self.serve_all("qwen3")
        self.assertEqual(server.request("/completion", ASK | {"model": "new"}).status, 404)
        shutil.copy(LLAMA, self.models / "new.gguf")
        before = server.json("/completion", ASK | {"model": "new"})["completion_probabilities"]
        wanted = server.json("/completion", ASK | {"model": "qwen3"})["completion_probabilities"]
        shutil.move(shutil.copy(MODELS / "qwen3.gguf", self.folder), self.models / "new.gguf")
        self.assertEqual(server.json("/completion", ASK | {"model": "new"})["completion_probabilities"], wanted)
        self.assertNotEqual(before, wanted)
        (self.models / "new.gguf").unlink()
        self.assertEqual(server.request("/completion", ASK | {"model": "new"}).status, 404)

    def test_a_main_model_answers_to_every_other_name_and_stays(self):
        self.offer("qwen3", "gemma3")
        server = self.serve("--models-dir", self.models, "--models-max", 2)
        for name, answering in [("qwen3", "qwen3"), ("gemma3", "gemma3"), ("gpt-4", "llama.gguf")]:
            self.assertEqual(server.json("/completion", ASK | {"model": name})["model"], answering)
        self.assertEqual(server.json("/api/generate", {"keep_alive": 0})["done_reason"], "load")
        self.assertEqual(loaded(server), ["gemma3", "llama.gguf"])

    def test_options_that_need_a_model(self):
        self.fails("--alias needs a MODEL", "serve", "--port", 0, "-a", "x", status=2)
        self.fails("needs for=NAME", "serve", "--port", 0, "--upstream", "far=http://example.invalid", status=2)
        self.fails("cannot read the --models-dir", "serve", "--port", 0, "--models-dir", self.folder / "none")
        self.fails("neither seconds nor a duration", "serve", "--port", 0, "--keep-alive", "soon", status=2)


class MakingRoom(ModelsTest):
    def use(self, server, *names):
        for name in names:
            server.json("/completion", ASK | {"model": name})

    def test_the_least_recently_used_makes_way(self):
        for options in [("--models-max", 2), ("--memory", self.budget_for_two(*NAMES))]:
            server = self.serve_all(*NAMES, options=options)
            self.use(server, "llama", "qwen3", "llama", "gemma3")
            self.assertEqual(loaded(server), ["llama", "gemma3"], options)
            self.use(server, "qwen3")
            self.assertEqual(loaded(server), ["gemma3", "qwen3"], options)
            self.assertEqual(server.metric("model_evictions_total"), 2)

    def test_an_idle_model_makes_way_before_a_new_one_is_given_less(self):
        sizes = self.sizes("llama", "qwen3")
        server = self.serve_all(options=("--memory", sum(sizes.values()) - 4096))
        self.use(server, "llama", "qwen3")
        self.assertEqual([model["size"] for model in server.json("/api/ps")["models"]], [sizes["qwen3"]])

    def start_endless(self, server, name):
        connection = server.send("/completion", ENDLESS | {"model": name, "stream": True})
        self.addCleanup(connection.close)
        response = connection.getresponse()
        self.addCleanup(response.close)
        self.assertTrue(response.readline().startswith(b"data: "))
        return connection, response

    def test_one_in_mid_reply_is_passed_over(self):
        server = self.serve_all(*NAMES, options=("--models-max", 2, "-c", LONG_CONTEXT))
        self.start_endless(server, "llama")
        self.use(server, "qwen3", "gemma3")
        self.assertEqual(loaded(server), ["llama", "gemma3"])

    def test_a_request_waits_for_the_reply_in_progress(self):
        server = self.serve_all(*NAMES, options=("--models-max", 1, "-c", LONG_CONTEXT))
        connection, response = self.start_endless(server, "llama")
        server.send("/completion", ASK | {"model": "gemma3"}).close()
        waiting = server.send("/completion", ASK | {"model": "qwen3"})
        for _ in range(2000):
            self.assertNotIn(b"error", response.readline() or b"error")
        self.assertEqual(loaded(server), ["llama"])
        response.close()
        connection.close()
        self.assertEqual(server.receive(waiting).json()["model"], "qwen3")

    def test_requests_that_come_together_load_a_model_once(self):
        server = self.serve_all("llama")
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda name: self.use(server, name), ["llama"] * 6))
        self.assertEqual(server.metric("model_loads_total"), 1)

    def test_a_model_that_fails_to_load_harms_no_other(self):
        (self.models / "cut.gguf").write_bytes(LLAMA.read_bytes()[:-5000])
        (self.models / "odd.gguf").write_bytes(LLAMA.read_bytes().replace(b"llama", b"llamo"))
        server = self.serve_all("llama", options=("--models-max", 1))
        self.use(server, "llama")
        self.refused(server.request("/completion", ASK | {"model": "cut"}), 500, "model_failed", "cannot load cut")
        self.refused(server.request("/completion", ASK | {"model": "odd"}), 400, "model_not_supported", "llamo")
        self.assertEqual((loaded(server), server.metric("model_load_failures_total")), (["llama"], 2))
        shutil.copy(LLAMA, self.models / "cut.gguf")
        self.use(server, "cut")

    def test_a_model_that_cannot_fit_unloads_no_other(self):
        sizes = self.sizes(*NAMES, options=("-c", LONG_CONTEXT))
        small, large = min(sizes, key=sizes.get), max(sizes, key=sizes.get)
        server = self.serve_all(options=("-c", LONG_CONTEXT, "--memory", sizes[small] + 4096))
        self.use(server, small)
        self.refused(server.request("/completion", ASK | {"model": large}), 503, "out_of_memory", "too little memory")
        self.assertEqual(loaded(server), [small])

    def test_a_long_prompt_takes_the_room_of_an_idle_model(self):
        shutil.copytree(MODELS / "llama", self.models / "long")
        config = self.models / "long/config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": LONG_CONTEXT}))
        options = ("--memory", sum(self.sizes("qwen3", "long").values()) + 4096)
        alone = self.serve_all(options=options).json("/props?model=long")["default_generation_settings"]["n_ctx"]
        server = self.serve_all(options=options)
        self.use(server, "qwen3", "long")
        self.assertEqual(loaded(server), ["qwen3", "long"])
        self.assertEqual(server.json("/api/ps")["models"][1]["context_length"], alone)
        self.assertEqual(
            server.json("/completion", ASK | {"model": "long", "prompt": "A" * 4400})["tokens_predicted"], 8
        )
        self.assertEqual(loaded(server), ["long"])

    def test_a_soak(self):
        soak_models(self.folder, self.environment, 240)


class Prefixes(ModelsTest):
    def turn(self, server, name, messages, **fields):
        body = {"model": name, "messages": messages, "temperature": 0, "max_tokens": 4, "logprobs": True} | fields
        reply = server.json(CHAT, body)
        return reply["choices"][0]["logprobs"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    def test_a_reloaded_model_finds_its_prefixes_again(self):
        names = ["llama", "gemma3", "qwen35"]
        server = self.serve_all(*names, options=("--models-max", 1, "-c", 4096, "--disk-cache-floor", 0))
        first = [{"role": "user", "content": "".join(random.Random(0).choices("ABCDEFGH", k=3000))}]
        second = [*first, {"role": "assistant", "content": "YES"}, *HELLO]
        for name in names:
            self.assertEqual(self.turn(server, name, first)[1], 0)
        for name in names:
            reply, cached = self.turn(server, name, second)
            self.assertGreater(cached, 0, name)  # how much is loaded depends on the disk's speed
            self.assertEqual(self.turn(server, name, second, cache_prompt=False), (reply, 0), name)

    def test_what_may_not_be_stored_is_not(self):
        server = self.serve_all("llama", "qwen35", options=("-c", 4096, "--disk-cache-floor", 0))
        for name in ["llama", "qwen35"]:
            self.turn(server, name, [{"role": "user", "content": "A" * 3000}], store=False)
            server.json("/api/chat", {"model": name, "keep_alive": 0})
        self.assertEqual((loaded(server), list(self.folder.glob("troika/prefixes/*.kv"))), ([], []))


class KeepAlive(ModelsTest):
    def lasts_s(self, server, **fields):
        reply = server.json("/api/generate", {"model": "llama"} | fields)
        self.assertEqual(reply["done_reason"], "load")
        (model,) = server.json("/api/ps")["models"]
        end, start = (datetime.fromisoformat(text.rstrip("Z")) for text in [model["expires_at"], reply["created_at"]])
        return (end - start).total_seconds()

    def test_durations(self):
        server = self.serve_all("llama")
        self.assertAlmostEqual(self.lasts_s(server), 300, delta=100)
        for value, seconds in [(1000, 1000), ("1h30m", 5400), ("0.5h", 1800), ("7200000ms", 7200), ("900", 900)]:
            self.assertAlmostEqual(self.lasts_s(server, keep_alive=value), seconds, delta=100)
        self.assertAlmostEqual(self.lasts_s(server), 900, delta=100)  # the last one that was asked for stays
        for value in [-1, "-1m", 1e300]:
            self.assertGreater(self.lasts_s(server, keep_alive=value), 1e9)
        for value in ["", "5 m", "1d", "m", "1e3s", "1h30", True, []]:
            reply = server.request("/api/generate", {"model": "llama", "keep_alive": value})
            self.assertEqual((reply.status, "keep_alive" in reply.text), (400, True), value)

    def test_the_default_comes_from_the_option_or_from_ollamas_variable(self):
        self.environment["OLLAMA_KEEP_ALIVE"] = "2h"
        self.assertAlmostEqual(self.lasts_s(self.serve_all("llama")), 7200, delta=100)
        self.assertAlmostEqual(self.lasts_s(self.serve_all(options=("--keep-alive", "1h"))), 3600, delta=100)

    def test_unloading(self):
        server = self.serve_all("llama", "qwen3")
        server.json("/api/chat", {"model": "qwen3"})
        for value in [0, "20ms"]:
            body = {"model": "llama", "messages": HELLO, "stream": False, "options": {"num_predict": 3}}
            self.assertEqual(server.json("/api/chat", body | {"keep_alive": value})["eval_count"], 3)
            wait_for(lambda: loaded(server) == ["qwen3"], "the model to expire")
        loads = server.metric("model_loads_total")
        for name in ["qwen3", "llama"]:
            self.assertEqual(server.json("/api/chat", {"model": name, "keep_alive": 0})["done_reason"], "unload")
        self.assertEqual((loaded(server), server.metric("model_loads_total")), ([], loads))


class BackEnds(ModelsTest):
    def test_an_upstream_serves_only_the_models_that_it_is_for(self):
        far = self.serve_all(*NAMES)
        upstreams = ["--upstream", f"far={far.url},for=qwen3,model=gemma3", "--route", "only:far"]
        server = self.serve_all(options=upstreams)
        body = {"messages": HELLO, "max_tokens": 2}
        for name, backend in [("llama", "auto"), ("qwen3", "far")]:
            reply = server.request(CHAT, body | {"model": name})
            self.assertEqual((reply.status, reply.headers["X-Troika-Backend"]), (200, backend), reply.text)
        self.assertEqual(loaded(far), ["gemma3"])
        self.assertEqual([item["name"] for item in server.json("/route?model=llama")["backends"]], ["auto"])

    def test_an_upstream_for_all_is_asked_for_each_by_its_name(self):
        far = self.serve_all(*NAMES)
        server = self.serve_all(options=("--upstream", f"far={far.url},for=*,kind=ollama", "--no-local"))
        for name in ["QWEN3", "llama"]:
            server.json(CHAT, {"model": name, "messages": HELLO, "max_tokens": 2})
        self.assertEqual(loaded(far), ["qwen3", "llama"])


class OllamaHost(ModelsTest):
    def listening(self, value, *options):
        self.environment["OLLAMA_HOST"] = value
        command = self.command("serve", "--json", *options)
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            line = run.stdout.readline()
            run.terminate()
        return json.loads(line)["url"]

    def test_the_server_listens_there(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.assertEqual(self.listening(f"'http://localhost:{port}/'"), f"http://127.0.0.1:{port}")
        self.assertRegex(self.listening("127.0.0.2", "--port", 0), r"http://127\.0\.0\.2:\d+")

    def test_a_server_of_one_model_stays_on_loopback(self):
        self.assertRegex(self.listening("0.0.0.0", LLAMA, "--port", 0), r"http://127\.0\.0\.1:\d+")

    def test_a_bad_value_is_refused(self):
        for value in ["localhost:http", "localhost:70000", "https://localhost:1"]:
            self.environment["OLLAMA_HOST"] = value
            self.fails("OLLAMA_HOST", "serve", status=2)


class EditedFolder(ModelsTest):
    def test_a_file_that_is_edited_in_place_takes_effect(self):
        folder = shutil.copytree(MODELS / "llama", self.models / "edited")
        template, settings = folder / "chat_template.jinja", folder / "generation_config.json"
        server = self.serve_all()
        for number in range(1, 4):
            template.write_text(f"{number} {{{{ messages[0].content }}}}")
            settings.write_text(json.dumps({"top_k": number}))
            prompt = server.json("/apply-template", {"model": "edited", "messages": HELLO})["prompt"]
            defaults = server.json("/props?model=edited")["default_generation_settings"]["params"]
            self.assertEqual((prompt, defaults["top_k"]), (f"{number} Hello", number))


class Context(ModelsTest):
    def test_a_request_lifts_the_stored_models_num_ctx(self):
        write_model(self.store, "library/short/latest", LLAMA.read_bytes(), params={"num_ctx": 128})
        chat = [{"role": role, "content": "A" * 80} for role in ("user", "assistant", "user")]

        def ask(server, context):
            options = {"num_ctx": context, "num_predict": 1}
            reply = server.request("/api/chat", {"model": "short", "messages": chat, "options": options})
            self.assertEqual(reply.status, 200, reply.text)
            wait_for(lambda: loaded(server) == ["short"], "one copy of the model")
            return reply.headers["X-Troika-Truncated"], server.json("/api/ps")["models"][0]["context_length"]

        cut, whole, server = ("2", 128), (None, 2048), self.serve_all()
        self.assertEqual([ask(server, context) for context in (None, 128, 512, None)], [cut, cut, whole, whole])
        self.assertEqual(ask(self.serve_all(), 10**9), whole)
        self.assertEqual(ask(self.serve_all(options=["-c", 128]), 512), cut)


class LlamaServerFlags(ModelsTest):
    def test_those_that_only_tune_it_get_a_note(self):
        flags = "-ngl 99 -fa on --no-mmap -b 2048 --mlock --cache_reuse=256 --n-gpu-layers -1 --no-webui --prio 2"
        flags += " -ot exps=CPU --log-colors off --spec-draft-cpu-moe --draft-max 16 --swa-full -dev CUDA0,CUDA1"
        flags += " --mirostat 0 --typical=1.0 --dry-multiplier 0.0 --dry-base 1.75 --top-nsigma -1 --prio-draft 1"
        words = flags.split()
        server = self.serve(*words, "--flash-attn", "--jinja", "-np", -1, "-ctk", "q4_0", "-c", 300)
        self.assertEqual(server.json("/props")["default_generation_settings"]["n_ctx"], 300)
        for name in [word.partition("=")[0] for word in words if word[0] == "-" and word != "-1"]:
            self.assertIn(f"note: llama-server's {name} is ignored: ", server.log())
        self.assertIn("no cache of type q4_0, so it is q8_0", server.log())

    def test_a_micro_batch_past_the_limit_is_cut(self):
        self.assertIn("at most 8192 tokens, not 16384", self.serve("-ub", 16384).log())

    def test_offline_downloads_nothing(self):
        del self.environment["HF_HUB_OFFLINE"]
        hub = MockUpstream()
        self.addCleanup(hub.stop)
        self.environment["HF_ENDPOINT"] = hub.url
        self.fails("HF_HUB_OFFLINE", "serve", "-hf", "some/model", "--port", 0, "--offline")

    def test_only_a_models_own_pooling_is_taken(self):
        for name, own, other in [
            ("qwen3.gguf", "last", "mean"),
            ("gemma.gguf", "mean", "none"),
            ("bert-reranker", "rank", "cls"),
        ]:
            model = MODELS.parent / "embedders" / name
            self.serve("--embeddings", "--pooling", own, model=model).stop()
            self.fails(f"pools by {own}", "serve", model, "--port", 0, "--pooling", other)

    def test_the_old_flash_attention_flag_leaves_the_model_alone(self):
        server = self.serve("-fa", LLAMA, model="--no-mmap")
        self.assertEqual(server.json("/props")["model_alias"], "llama.gguf")

    def test_a_sampler_that_is_on_is_refused(self):
        for name in ["--typical", "--dry-multiplier", "--xtc-probability", "--top-n-sigma", "--adaptive-target"]:
            self.fails(f"leave out llama.cpp's {name}", "serve", LLAMA, "--port", 0, name, 0.5, status=2)

    def test_those_that_change_answers_or_access_are_refused(self):
        for name in ["--lora", "--rope-scale", "--mirostat", "--grammar", "--api-key-file", "--ssl-key-file"]:
            self.fails(f"leave out llama.cpp's {name}", "serve", LLAMA, "--port", 0, name, 1, status=2)
