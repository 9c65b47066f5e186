"""Passages a second: troika against llama.cpp, ONNX Runtime and sentence-transformers, taking turns.

    bench/embeddings.py FOLDER --onnx model.onnx model_quantized.onnx --gguf f16.gguf q8_0.gguf --llama-bench PATH

It compares them twice: with float weights, and with 8-bit ones, which sentence-transformers does not run.

FOLDER is a sentence-transformers model that pools by the mean. Every engine has the same threads and is loaded before
it is timed. troika is timed through HTTP, with its tokenizing and its reply. The Python peers tokenize too, and get the
passages sorted by length, in batches of the size that suits each best. llama-bench computes one passage of the mean
length at a time, and does no tokenizing. Each result is checked against sentence-transformers.
"""

import argparse
import base64
import json
import random
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from sentence_transformers import SentenceTransformer

ROOT = Path(__file__).resolve().parents[1]
Embed = Callable[[list[str]], np.ndarray]


def make_passages(count: int, words: int) -> list[str]:
    """English prose, from half to one and a half times `words` long."""
    text, generator = (ROOT / "LICENSE").read_text().split(), random.Random(1)
    starts = [generator.randrange(len(text) - 2 * words) for _ in range(count)]
    return [" ".join(text[start : start + generator.randint(words // 2, words * 3 // 2)]) for start in starts]


def start_troika(options: argparse.Namespace, quant: list[str]) -> tuple[subprocess.Popen[bytes], Embed]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [options.troika, "serve", options.folder, "--port", str(port), "-t", str(options.threads)]
    command += ["--devices", "cpu", *quant]
    server = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def embed(passages: list[str]) -> np.ndarray:
        body = json.dumps({"input": passages, "encoding_format": "base64"}).encode()
        with opener.open(f"http://127.0.0.1:{port}/v1/embeddings", body) as reply:
            return np.array([np.frombuffer(base64.b64decode(x["embedding"]), "<f4") for x in json.load(reply)["data"]])

    while server.poll() is None:
        try:
            opener.open(f"http://127.0.0.1:{port}/health").close()
            return server, embed
        except OSError:
            time.sleep(0.05)
    raise SystemExit(f"this failed: {' '.join(map(str, command))}")


def open_onnx(path: str, threads: int, model: SentenceTransformer) -> Callable[[int], Embed]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])

    def embed(passages: list[str], batch: int) -> np.ndarray:
        order, rows = np.argsort([len(passage) for passage in passages]), []
        for first in range(0, len(order), batch):
            texts = [passages[i] for i in order[first : first + batch]]
            inputs = model.tokenizer(texts, padding=True, return_tensors="np")
            hidden = session.run(None, {wanted.name: inputs[wanted.name] for wanted in session.get_inputs()})[0]
            rows += list(inputs["attention_mask"][:, None, :].astype(np.float32) @ hidden)
        return np.concatenate(rows)[np.argsort(order)]

    return lambda batch: lambda passages: embed(passages, batch)


def rate(embed: Embed, passages: list[str]) -> float:
    time.sleep(0.05)  # the threads of the engine before may still be spinning
    start = time.perf_counter()
    embed(passages)
    return len(passages) / (time.perf_counter() - start)


def best_batch(make: Callable[[int], Embed], passages: list[str]) -> Embed:
    make(8)(passages[:8])
    return max(
        (make(batch) for batch in (1, 8, 32)), key=lambda embed: max(rate(embed, passages[:32]) for _ in range(2))
    )


def llama_rate(options: argparse.Namespace, gguf: str, tokens: float) -> float:
    command = [options.llama_bench, "-m", gguf, "-embd", "1", "-p", str(round(tokens)), "-n", "0", "-r", "12"]
    done = subprocess.run([*command, "-t", str(options.threads), "-o", "json"], capture_output=True, check=True)
    return float(statistics.median(json.loads(done.stdout)[0]["samples_ts"]) / tokens)


def lowest_cosine(found: np.ndarray, wanted: np.ndarray) -> float:
    return float((np.sum(found * wanted, 1) / np.linalg.norm(found, axis=1) / np.linalg.norm(wanted, axis=1)).min())


def compare(options: argparse.Namespace, model: SentenceTransformer, troika: Embed, is_8_bit: bool) -> None:
    passages = make_passages(options.passages, options.words)
    tokens = statistics.mean(map(len, model.tokenizer(passages)["input_ids"]))
    engines = {"troika": troika}
    if options.onnx:
        engines["ONNX Runtime"] = best_batch(open_onnx(options.onnx[is_8_bit], options.threads, model), passages)
    if not is_8_bit:
        engines["sentence-transformers"] = best_batch(lambda n: lambda x: model.encode(x, batch_size=n), passages)
    wanted = model.encode(passages[:16])
    cosines = {name: f"{lowest_cosine(embed(passages[:16]), wanted):.6f}" for name, embed in engines.items()}

    rates: dict[str, list[float]] = {}
    for _ in range(options.rounds):
        for name, embed in engines.items():
            rates.setdefault(name, []).append(rate(embed, passages))
        if options.gguf:
            rates.setdefault("llama.cpp", []).append(llama_rate(options, options.gguf[is_8_bit], tokens))
    print(f"\n{'8-bit' if is_8_bit else 'float'} weights")
    print(f"measured: {len(passages)} passages of {tokens:.0f} tokens on average, {options.threads} threads")
    print(f"{'engine':<22}{'passages/s':>11}{'range':>12}{'troika is':>11}{'lowest cosine':>15}")
    for name, samples in rates.items():
        ratio = statistics.median(ours / theirs for ours, theirs in zip(rates["troika"], samples, strict=True))
        spread = f"{min(samples):.0f}-{max(samples):.0f}"
        print(f"{name:<22}{statistics.median(samples):>11.0f}{spread:>12}{ratio:>10.2f}x{cosines.get(name, '-'):>15}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--troika", default=ROOT / "build/troika")
    parser.add_argument("--onnx", nargs=2, metavar=("FLOAT", "INT8"), help="the same model for ONNX Runtime")
    parser.add_argument("--gguf", nargs=2, metavar=("F16", "Q8_0"), help="the same model for llama.cpp")
    parser.add_argument("--only-8-bit", action="store_true")
    parser.add_argument("--llama-bench", default="llama-bench")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--passages", type=int, default=64)
    parser.add_argument("--words", type=int, default=80, help="in a passage, on average")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    model = SentenceTransformer(options.folder, device="cpu")
    for quant in [[], ["--quant", "q8_0"]][options.only_8_bit :]:
        server, troika = start_troika(options, quant)
        try:
            compare(options, model, troika, bool(quant))
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    main()
