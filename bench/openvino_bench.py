#!/usr/bin/env python3
"""Time OpenVINO GenAI on a GGUF file, with the flags and the JSON rows of llama-bench. It is a peer for compare.py.

    pip install openvino-genai
    bench/openvino_bench.py -m model.gguf -t 2 -p 512 -n 128 -r 3

OpenVINO reads llama, qwen2 and qwen3 files. Loading one takes several times its size in memory.
"""

import argparse
import importlib
import json
import random
import time


class Pipeline:
    def __init__(self, model: str, threads: int) -> None:
        # By name, so that checking this file's types does not need the packages.
        self.numpy, self.openvino, genai = map(importlib.import_module, ("numpy", "openvino", "openvino_genai"))
        self.pipeline = genai.LLMPipeline(model, "CPU", INFERENCE_NUM_THREADS=threads)
        self.random = random.Random(0)

    def seconds(self, prompt_tokens: int, reply_tokens: int) -> tuple[float, float]:
        """For a prompt, and for the reply after it. Each prompt is new, so that no prefix is reused."""
        tokens = self.numpy.array([self.random.choices(range(300, 2000), k=prompt_tokens)], dtype="int64")
        start = time.perf_counter()
        result = self.pipeline.generate(
            self.openvino.Tensor(tokens), max_new_tokens=reply_tokens + 1, ignore_eos=True, do_sample=False
        )
        whole = time.perf_counter() - start
        prompt = min(whole, result.perf_metrics.get_ttft().mean / 1000)
        return prompt, whole - prompt


def lengths(text: str) -> list[int]:
    return [length for length in map(int, text.split(",")) if length]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-m", required=True, metavar="MODEL")
    parser.add_argument("-t", type=int, default=2, metavar="THREADS")
    parser.add_argument("-p", type=lengths, default="512", metavar="LIST", help="prompt lengths; 0 skips")
    parser.add_argument("-n", type=lengths, default="128", metavar="LIST", help="reply lengths; 0 skips")
    parser.add_argument("-d", type=int, default=0, metavar="DEPTH", help="the replies' prompt, which is timed too")
    parser.add_argument("-r", type=int, default=3, metavar="REPETITIONS")
    parser.add_argument("-o", choices=["json"], default="json")
    args = parser.parse_args()

    pipeline = Pipeline(args.m, args.t)
    rows = []
    for length in args.p:
        pipeline.seconds(length, 0)  # The first call of a length compiles kernels and packs weights.
        spent = sum(pipeline.seconds(length, 0)[0] for _ in range(args.r))
        rows.append({"n_prompt": length, "n_gen": 0, "n_depth": 0, "avg_ts": args.r * length / spent})
    for length in args.n:
        pipeline.seconds(min(args.d, 512) or 1, 2)
        filling, replying = map(sum, zip(*(pipeline.seconds(args.d or 1, length) for _ in range(args.r)), strict=True))
        rows.append({"n_prompt": 0, "n_gen": length, "n_depth": args.d, "avg_ts": args.r * length / replying})
        if args.d:
            rows.append({"n_prompt": args.d, "n_gen": 0, "n_depth": 0, "avg_ts": args.r * args.d / filling})
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
