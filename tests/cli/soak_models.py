"""The soak of soak.py over three chat models and an embedding model, in a budget that fits two of the three. One has
full attention, one a sliding window and one recurrent layers. Each reply is checked against a server that has only that
model."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import MODELS, TROIKA
from serving import Server, wait_for
from serving_models import loaded
from soak import CLIENTS, ROUNDS, abandon, answer, good_requests, open_files, resident_kib, send_broken_json

NAMES = ["llama", "gemma3", "qwen35"]
EMBEDDER = MODELS.parent / "embedders/bert.gguf"
TEXTS = [f"{number} " + "a text " * number for number in range(30)]  # the last ones are too long
GROWTH_KIB = 3072  # in the second half, with every model unloaded


def expect(folder, environment, name, requests):
    """The model's answers, and the memory that it reserves."""
    options = ["-np", 1, "--cache-ram", 0, "--no-disk-cache"]
    plain = Server(folder, MODELS / f"{name}.gguf", *options, environment=environment)
    try:
        size_bytes = plain.json("/api/ps")["models"][0]["size"]
        return [answer(plain, path, body, stream=False) for path, body in requests], size_bytes
    finally:
        plain.stop()


def embed(server, texts):
    return server.json("/api/embed", {"model": EMBEDDER.stem, "input": texts})["embeddings"]


def expect_vectors(folder, environment):
    plain = Server(folder, EMBEDDER, environment=environment)
    try:
        return {text: embed(plain, text)[0] for text in TEXTS}
    finally:
        plain.stop()


def set_keep_alive(server, rng, path, body):
    reply = server.json("/api/generate", {"model": body["model"], "keep_alive": rng.choice([0, "5ms", -1, "1h"])})
    assert (reply["model"], reply["done"]) == (body["model"], True), reply


def look_around(server, rng, path, body):
    assert sum(name in NAMES for name in loaded(server)) <= 2
    assert {model["id"] for model in server.json("/v1/models")["data"]} == {*NAMES, EMBEDDER.stem, "cut"}
    server.json("/api/show", {"model": body["model"]})


def name_a_bad_model(server, rng, path, body):
    name, status = rng.choice([("absent", 404), ("cut", 500)])
    assert server.request(path, body | {"model": name}).status == status


def soak_models(folder, environment, count):
    """Returns the resident memory after each round, and how many times a model made way."""
    models = Path(folder) / "soaked"
    models.mkdir()
    requests = list(good_requests(random.Random(0)))[: count // 10]
    expected, sizes = {}, []
    for name in NAMES:
        shutil.copy(MODELS / f"{name}.gguf", models)
        expected[name], size_bytes = expect(folder, environment, name, requests)
        sizes.append(size_bytes)
    (models / "cut.gguf").write_bytes((MODELS / "llama.gguf").read_bytes()[:-999])
    shutil.copy(EMBEDDER, models)
    vectors = expect_vectors(folder, environment)

    def act(number):
        rng = random.Random(number)
        name, index = rng.choice(NAMES), rng.randrange(len(requests))
        path, body = requests[index][0], requests[index][1] | {"model": name}
        mischief = rng.choice([*[None] * 8, send_broken_json, abandon, set_keep_alive, look_around, name_a_bad_model])
        if mischief:
            mischief(server, rng, path, body)
        elif rng.random() < 0.25:
            texts = rng.choices(TEXTS, k=rng.choice([1, 5, 100]))
            assert embed(server, texts) == [vectors[text] for text in texts], number
        else:
            assert answer(server, path, body, stream=rng.random() < 0.5) == expected[name][index], number

    environment = environment | {"HOME": folder, "OLLAMA_MODELS": models / "none", "HF_HUB_OFFLINE": "1"}
    options = ["--memory", sum(sizes) - min(sizes) // 2, "-np", 4, "--disk-cache-floor", 0]
    server = Server(folder, f"--models-dir={models}", *options, environment=environment)

    def unload_all():
        for name in NAMES:
            server.json("/api/generate", {"model": name, "keep_alive": 0})
        server.json("/api/embed", {"model": EMBEDDER.stem, "keep_alive": 0})
        return not server.json("/api/ps")["models"] and open_files(server) <= idle_files

    try:
        idle_files = open_files(server)
        resident = []
        for start in range(0, count, count // ROUNDS):
            with ThreadPoolExecutor(CLIENTS) as pool:
                list(pool.map(act, range(start, start + count // ROUNDS)))
            wait_for(unload_all, "the models to be unloaded and their files closed")
            resident.append(resident_kib(server))
        evictions = server.metric("model_evictions_total")
    finally:
        server.stop()
    assert evictions > 0
    # The sanitizer holds freed memory back, and reports leaks itself when the server stops.
    assert b"__asan_init" in TROIKA.read_bytes() or resident[-1] - resident[ROUNDS // 2 - 1] < GROWTH_KIB, resident
    return resident, evictions
