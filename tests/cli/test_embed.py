"""`troika embed` and the routes for embeddings and reranking. tests/generate/embedders.py made the right answers."""

import base64
import json
import math
import random
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

from harness import LLAMA, MODELS, TROIKA
from serving import HELLO, ServerTest
from test_vulkan import BOTH, PATIENCE_S, VulkanTest, tasks_in
from xdna_support import KERNEL, with_stand_in

EMBEDDERS = MODELS.parent / "embedders"
ANSWERS = json.loads((EMBEDDERS / "answers.json").read_text())
TEXTS, PAIRS, BERT = ANSWERS["texts"], ANSWERS["pairs"], EMBEDDERS / "bert"
VECTORS, LIMIT = ANSWERS["embeddings"]["bert"], 48


def unit(vector):
    return [value / math.hypot(*vector) for value in vector]


class EmbeddingTest(ServerTest):
    def near(self, found, wanted, tolerance=4e-3):
        """The tolerance is for weights, keys and values in F16."""
        for one, other in zip(found, wanted, strict=True):
            self.assertLess(math.dist(one, other), tolerance * math.hypot(*other), (one, other))

    def changed(self, name, file, change):
        folder = shutil.copytree(EMBEDDERS / name, self.folder / name, dirs_exist_ok=True)
        (folder / file).write_text(json.dumps(change(json.loads((folder / file).read_text()))))
        return folder


class Command(EmbeddingTest):
    def embed(self, model, *arguments, **options):
        return self.json("embed", model, *arguments, **options)["embeddings"]

    def test_every_family_matches_sentence_transformers(self):
        for name, wanted in ANSWERS["embeddings"].items():
            with self.subTest(name):
                self.near(self.embed(EMBEDDERS / name, *TEXTS), wanted)
                self.near(self.embed(EMBEDDERS / f"{name}.gguf", *TEXTS), map(unit, wanted))

    def test_a_text_gets_the_same_bits_in_any_batch(self):
        alone = [self.embed(BERT, text, "--devices", "cpu")[0] for text in TEXTS]
        self.assertEqual(self.embed(BERT, *TEXTS * 70, "--devices", "cpu"), alone * 70)

    def test_lines_of_a_file_as_editors_save_it(self):
        done = self.succeeds("embed", BERT, stdin=f"\ufeff{TEXTS[0]}\r\n\r\n{TEXTS[4]}\r\n".encode())
        self.near(map(json.loads, done.stdout.splitlines()), [VECTORS[0], VECTORS[4]])
        self.assertIn(f"1 of 2 texts were cut to the limit of {LIMIT} tokens", done.stderr)
        self.fails("no text to embed", "embed", BERT, stdin=b"\n")

    def test_an_input_may_be_longer_than_the_usual_micro_batch(self):
        folder = self.changed("nomic-bert", "sentence_bert_config.json", lambda _: {"max_seq_length": 2000})
        self.assertEqual(self.json("embed", folder, "a " * 3000)["tokens"], 2000)

    def test_a_control_token_in_a_text_stays_text(self):
        self.assertEqual(*self.embed(BERT, "a [SEP]", "a [ sep ]"))

    def test_a_dense_layer_has_tanh_by_default(self):
        folder = self.changed("gemma", "3_Dense/config.json", lambda config: config)
        (folder / "modules.json").write_text(json.dumps(json.loads((folder / "modules.json").read_text())[:-1]))
        (plain,) = self.embed(folder, "a")
        (folder / "3_Dense/config.json").write_text('{"out_features": 12}')
        self.near(self.embed(folder, "a"), [[math.tanh(value) for value in plain]], 1e-6)

    def test_a_gguf_that_lost_its_dense_layers_says_so(self):
        whole, words = EMBEDDERS / "gemma.gguf", "lacks EmbeddingGemma's dense layers"
        self.assertNotIn(words, self.succeeds("embed", whole, "a").stderr)
        data = whole.read_bytes()  # the two are its last tensors, and each has 54 bytes of the header
        start, count = data.index(b"dense_2.weight") - 8, struct.unpack_from("<Q", data, 8)[0]
        end = start + 2 * 54
        header = data[:8] + struct.pack("<Q", count - 2) + data[16:start] + bytes(-start % 32)
        (self.folder / "cut.gguf").write_bytes(header + data[end + -end % 32 :])
        self.assertIn(words, self.succeeds("embed", self.folder / "cut.gguf", "a").stderr)

    def test_the_wrong_kind_of_model_is_refused(self):
        self.fails("generates text, and is not an embedding model", "embed", LLAMA, "a")
        self.fails("is a reranker", "embed", EMBEDDERS / "bert-reranker", "a")
        self.fails("cannot generate text", "run", BERT, "a")
        self.fails("lost in conversion", "embed", EMBEDDERS / "bert-reranker.gguf", "a")

    def test_steps_that_troika_lacks_are_refused(self):
        for words, file, change in [
            ("exactly one pooling mode", "1_Pooling/config.json", lambda old: old | {"pooling_mode_max_tokens": True}),
            ("CNN is not supported", "modules.json", lambda old: [*old, {"type": "models.CNN", "path": "2"}]),
            ("inside the folder", "modules.json", lambda old: [old[0], old[1] | {"path": "../bert"}]),
            ("only absolute", "config.json", lambda old: old | {"position_embedding_type": "relative_key"}),
        ]:
            self.fails(words, "embed", self.changed("bert", file, change), "a")


class Devices(EmbeddingTest):
    def setUp(self):
        """The fixture is too narrow for an NPU, so this is its shape 16 times as wide, with random weights."""
        super().setUp()
        wider = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
        self.model = self.changed("bert", "config.json", lambda config: config | wider)
        stored = (BERT / "model.safetensors").read_bytes()
        tensors = json.loads(stored[8 : 8 + int.from_bytes(stored[:8], "little")])
        seeded, header, data = random.Random(1), {}, bytearray()
        for name in sorted(tensors.keys() - {"__metadata__"}):
            shape = [size * 16 if size in (16, 32) else size for size in tensors[name]["shape"]]
            middle = name.endswith("LayerNorm.weight")
            values = seeded.choices([middle + step / 1000 for step in range(-100, 101)], k=math.prod(shape))
            header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [len(data), len(data) + 2 * len(values)]}
            data += struct.pack(f"<{len(values)}e", *values)
        text = json.dumps(header).encode()
        (self.model / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)

    def check(self, device, *options, copies=1):
        """The device takes matmuls of several texts at once, and the vectors stay the CPU's, to its rounding."""
        trace, command = self.folder / "trace.json", ["embed", self.model, *TEXTS * copies, "-t", 1, "--quant", "q8_0"]
        wanted = self.json(*command, "--devices", "cpu")["embeddings"]
        self.near(self.json(*command, "--trace", trace, *options)["embeddings"], wanted, 0.03)
        tasks = [event["args"] for event in json.loads(trace.read_text())["traceEvents"] if event["name"] == "ffn_up"]
        rows = [task["split"]["m"][1] - task["split"]["m"][0] for task in tasks if task["device"] == device]
        self.assertGreater(max(rows, default=0), LIMIT)

    def test_an_emulated_chip_plans_the_texts_across_its_devices(self):
        self.check("npu", "--emulate", "rk3588", "--policy", "overlap", copies=8)
        self.check("npu", "--emulate", "rk3588", "--policy", "split", copies=8)
        self.check("gpu", "--emulate", "ryzen-ai-370", "--policy", "only:gpu")

    def test_the_rknn_stand_in(self):
        library = TROIKA.parent / "tests/stand_ins/rknn/2.3"
        self.environment |= {"LD_LIBRARY_PATH": library, "TROIKA_NPU_LOCK": self.folder / "lock"}
        self.check("npu", "--devices", "cpu,npu", "--policy", "only:npu")

    def test_the_xdna_stand_in(self):
        self.environment = with_stand_in(self.environment) | {"TROIKA_XDNA_KERNEL": KERNEL}
        self.check("npu", "--devices", "cpu,npu", "--policy", "only:npu")


class SoftwareGpu(EmbeddingTest, VulkanTest):
    def test_several_texts_at_once(self):
        self.probe("profile")
        trace = self.folder / "trace.json"
        found = self.json("embed", BERT, *TEXTS, *BOTH, "--policy", "only:gpu", "--trace", trace, timeout=PATIENCE_S)
        self.near(found["embeddings"], VECTORS)
        tasks = tasks_in(trace)
        self.assertEqual({task["args"]["device"] for task in tasks}, {"gpu"})
        rows = [task["args"]["split"]["m"] for task in tasks if task["name"] == "ffn_up"]
        self.assertGreater(max(end - begin for begin, end in rows), LIMIT)


class Routes(EmbeddingTest):
    def setUp(self):
        super().setUp()
        shutil.copytree(EMBEDDERS, self.folder / "models")
        shutil.copy(LLAMA, self.folder / "models")
        shutil.copy(EMBEDDERS / "causal-reranker.gguf", self.folder / "models/causal-gguf.gguf")
        shutil.copy(EMBEDDERS / "xlm-roberta-reranker.gguf", self.folder / "models/xlm-gguf.gguf")
        for name in [*ANSWERS["embeddings"], *ANSWERS["scores"]]:
            (self.folder / f"models/{name}.gguf").unlink()
        self.server = self.serve(model=f"--models-dir={self.folder / 'models'}")

    def post(self, path, model="bert", **fields):
        return self.server.request(path, {"model": model} | fields)

    def openai(self, **fields):
        data = self.post("/v1/embeddings", **fields).json()["data"]
        self.assertEqual(
            [(item["object"], item["index"]) for item in data], [("embedding", i) for i in range(len(data))]
        )
        return [item["embedding"] for item in data]

    def test_openai(self):
        floats = self.openai(input=TEXTS[:4])
        self.near(floats, map(unit, VECTORS[:4]))
        packed = self.openai(input=TEXTS[:4], encoding_format="base64")
        self.assertEqual([base64.b64decode(text) for text in packed], [struct.pack("<16f", *row) for row in floats])
        self.near(self.openai(input=TEXTS[0], dimensions=5), [unit(VECTORS[0][:5])])
        self.assertEqual(self.openai(input=[2, 4, 3]) + self.openai(input=[[2, 4, 3]]), [floats[1]] * 2)
        self.assertEqual(
            self.post("/v1/embeddings", input="a").json()["usage"], {"prompt_tokens": 3, "total_tokens": 3}
        )

    def test_openai_refuses_what_it_documents(self):
        reply = self.post("/v1/embeddings", input=TEXTS)
        self.refused(reply, 400, "context_length_exceeded", rf"input 4 has \d+ tokens.* {LIMIT}$", "input")
        for fields in [{"input": []}, {"input": [[]]}, {"input": [None]}, {"input": [999]}, {"input": [1, "a"]}]:
            self.refused(self.post("/v1/embeddings", **fields), 400, "invalid_value", param="input")
        for name, value in {"dimensions": 17, "encoding_format": "int8"}.items():
            self.assertEqual(self.post("/v1/embeddings", input="a", **{name: value}).json()["error"]["param"], name)

    def test_another_tokenizers_ids_from_openais_client_are_refused(self):
        def send(ids):
            return self.server.request("/v1/embeddings", {"model": "bert", "input": [ids]}, {"X-Stainless-Lang": "js"})

        self.refused(send([9, 10]), 400, "invalid_value", "check_embedding_ctx_length=False", "input")
        self.assertEqual((send([2, 9, 3]).status, len(self.openai(input=[9, 10]))), (200, 1))

    def test_ollama(self):
        reply = self.post("/api/embed", input=TEXTS)
        self.near(reply.json()["embeddings"], map(unit, VECTORS))
        self.assertEqual(reply.headers["X-Troika-Truncated"], "1")
        self.assertEqual(self.post("/api/embed", input=TEXTS[4]).json()["prompt_eval_count"], LIMIT)
        reply = self.post("/api/embed", input=TEXTS, truncate=False)
        self.assertEqual((reply.status, "exceeds the context length" in reply.json()["error"]), (400, True))
        self.near(self.post("/api/embed", input="a", dimensions=3).json()["embeddings"], [unit(VECTORS[1][:3])])
        self.assertEqual(self.post("/api/embed").json()["embeddings"], [])
        self.near([self.post("/api/embeddings", prompt="a").json()["embedding"]], [VECTORS[1]])
        self.assertEqual(self.post("/api/show").json()["capabilities"], ["embedding"])
        self.assertEqual([self.server.request(path).status for path in ("/metrics", "/health")], [200, 200])

    def test_every_reranker_matches(self):
        ggufs = {"causal-gguf": "causal-reranker", "xlm-gguf": "xlm-roberta-reranker"}
        for name in [*ANSWERS["scores"], *ggufs]:
            for (query, document), wanted in zip(PAIRS, ANSWERS["scores"][ggufs.get(name, name)], strict=True):
                (result,) = self.post("/v1/rerank", name, query=query, documents=[document]).json()["results"]
                self.assertAlmostEqual(result["relevance_score"], wanted, delta=4e-3, msg=(name, query))

    def test_rerank_sorts_and_has_the_shapes_of_its_clients(self):
        documents, scores = [PAIRS[0][1], PAIRS[1][1]], ANSWERS["scores"]["bert-reranker"][:2]
        best, ask = scores.index(max(scores)), {"model": "bert-reranker", "query": PAIRS[0][0]}
        wrapped = [{"text": text} for text in documents]
        (result,) = self.post("/rerank", documents=wrapped, top_n=1, return_documents=True, **ask).json()["results"]
        self.assertEqual((result["index"], result["document"]), (best, wrapped[best]))
        results = self.post("/rerank", texts=documents, **ask).json()
        self.assertEqual(
            [(one["index"], set(one)) for one in results], [(i, {"index", "score"}) for i in (best, 1 - best)]
        )
        self.refused(self.post("/rerank", documents=[TEXTS[4]], truncate=False, **ask), 400, "context_length_exceeded")
        self.refused(self.post("/rerank", documents=[1], **ask), 400, "invalid_value", param="documents")

    def test_the_wrong_kind_of_model_is_refused(self):
        for words, reply in [
            ("does not generate text", self.post("/v1/chat/completions", messages=HELLO)),
            ("does not support embeddings", self.post("/v1/embeddings", "llama", input="a")),
            ("is a reranker", self.post("/v1/embeddings", "bert-reranker", input="a")),
            ("is no reranker", self.post("/v1/rerank", query="a", documents=["a"])),
        ]:
            self.refused(reply, 400, "model_not_supported", words, "model")

    def test_clients_at_once_get_their_own_answers(self):
        with ThreadPoolExecutor(4) as pool:
            replies = pool.map(lambda text: self.openai(input=[text] * 150), TEXTS[:4])
        for found, wanted in zip(replies, VECTORS, strict=False):
            self.near(found, [unit(wanted)] * 150)


class OneModel(EmbeddingTest):
    def test_llama_servers_flag_is_accepted(self):
        server = self.serve("--embeddings", model=BERT)
        self.near(server.json("/api/embed", {"input": "a"})["embeddings"], [unit(VECTORS[1])])
