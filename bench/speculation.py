#!/usr/bin/env python3
"""Time replies with and without guessing, in turn with llama.cpp's, and check that troika's are the same.

    bench/speculation.py 1.7b.gguf -md 135m.gguf --llama-server PATH/llama-server --peer-flags='--spec-draft-n-max 5'

The model must be a trained one. A reply without guesses has an even speed, so only its start is timed. --record writes
the replies for build/tests/guess_gain, which simulates the same guesses on other chips.
"""

import argparse
import contextlib
import json
import shlex
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from compare import BUILD, print_row

PLAIN_TOKENS = 32
PASSAGE = (
    "The ferry leaves the north pier at seven each morning and reaches the island an hour later. Passengers who bring "
    "bicycles should board first, and leave them in the racks on the lower deck. The small cafe sells tea, soup and "
    "sandwiches, but it closes whenever the sea is rough. In winter there is only one crossing a day, and the harbour "
    "office decides by six whether it will sail. Tickets cost a little more on board than they do ashore."
)
CODE = """def summarize(orders):
    totals = {}
    for order in orders:
        if order.cancelled or not order.items:
            continue
        amount = sum(item.price * item.count for item in order.items)
        totals[order.customer] = totals.get(order.customer, 0) + amount
    ranked = sorted(totals.items(), key=lambda pair: pair[1], reverse=True)
    return [f"{customer}: {amount:.2f}" for customer, amount in ranked]
"""
ORDINARY = {
    "Python": "Write a Python function that merges two sorted lists, with a docstring.",
    "SQL": "Write an SQL query for the five customers who spent the most last year, and explain it.",
    "A story": "Write a short story about a lighthouse keeper.",
    "An explanation": "Explain why the sky is blue, and why sunsets are red.",
    "A letter": "Write a polite email that asks a landlord to mend the heating.",
    "Arithmetic": "A train goes 180 km in 2.5 hours, then 90 km in 1.5 hours. Find its average speed, step by step.",
    "Countries": "List twelve European countries with their capitals and currencies.",
    "Tips": "Give a numbered list of eight tips for sleeping well.",
}
COPYING = {
    "Repeating a passage": f"Repeat this text exactly:\n\n{PASSAGE}",
    "Editing code": f"Rename the variable totals to sums in this function:\n\n```python\n{CODE}```",
}


def post(url: str, body: dict[str, Any]) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


@contextlib.contextmanager
def serving(*words: object) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*map(str, words), "--host", "127.0.0.1", "--port", str(port), "-c", "2048"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    post(f"http://127.0.0.1:{port}/completion", {"prompt": "Once upon a time", "n_predict": 2})
                    break
                time.sleep(0.2)
            else:
                sys.exit(f"{shlex.join(command)} failed")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def prompt_tokens(url: str, question: str) -> list[int]:
    text = post(f"{url}/apply-template", {"messages": [{"role": "user", "content": question}]})["prompt"]
    return list(post(f"{url}/tokenize", {"content": text, "parse_special": True})["tokens"])


def decode_rate(reply: dict[str, Any]) -> float:
    """The first token comes with the prompt, and both programs start this clock after it."""
    return float((reply["timings"]["predicted_n"] - 1) * 1e3 / reply["timings"]["predicted_ms"])


def ask(url: str, body: dict[str, Any], at_once: int) -> list[dict[str, Any]]:
    """Each copy has a seed of its own."""
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(lambda seed: post(f"{url}/completion", body | {"seed": seed}), range(1, at_once + 1)))


def commands(args: argparse.Namespace) -> dict[str, list[object]]:
    common = ["-m", args.model, "-t", args.threads, "-np", args.at_once]
    draft = ["-md", args.draft] if args.draft else []
    own = [args.troika, "serve", *common, "--no-disk-cache"]
    found = {"troika, plain": [*own, "--no-speculation"], "troika": [*own, *draft]}
    if args.llama_server:
        draft += ["--spec-type", "draft-simple"] if args.draft else []
        found["llama.cpp, plain"] = [args.llama_server, *common]
        for flags in args.peer_flags or [""]:
            found[f"llama.cpp {flags}".strip()] = [args.llama_server, *common, *draft, *shlex.split(flags)]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("-md", dest="draft")
    parser.add_argument("--troika", default=str(BUILD / "troika"))
    parser.add_argument("--llama-server")
    parser.add_argument("--peer-flags", action="append", help="one setting of llama.cpp's drafting; repeatable")
    parser.add_argument("-t", dest="threads", type=int, default=2)
    parser.add_argument("-n", dest="length", type=int, default=96)
    parser.add_argument("--temp", type=float, default=0)
    parser.add_argument("--copying", action="store_true", help="prompts whose replies repeat them, not ordinary ones")
    parser.add_argument("--at-once", type=int, default=1, help="requests for each prompt; their speeds are added")
    parser.add_argument("--record", type=Path)
    args = parser.parse_args()

    with contextlib.ExitStack() as stack:
        urls = {name: stack.enter_context(serving(*words)) for name, words in commands(args).items()}
        names, lines = list(urls), []
        rates: dict[str, list[float]] = {name: [] for name in names}
        print_row("Tokens/s (measured)", *names, "troika's right guesses", "troika's gain")
        print_row(*["---"] * (len(names) + 3))
        for index, (title, question) in enumerate((COPYING if args.copying else ORDINARY).items()):
            prompt = prompt_tokens(urls["troika"], question)
            body = {"prompt": prompt, "temperature": args.temp, "return_tokens": True}
            replies = {}
            for name in names[index % len(names) :] + names[: index % len(names)]:
                length = PLAIN_TOKENS if name.endswith("plain") else args.length
                copies = ask(urls[name], body | {"n_predict": length}, args.at_once)
                replies[name] = copies[0]
                rates[name].append(sum(map(decode_rate, copies)))
            tokens, timings = replies["troika"]["tokens"], replies["troika"]["timings"]
            if tokens[:PLAIN_TOKENS] != replies["troika, plain"]["tokens"][: len(tokens)]:
                sys.exit(f"guessing changed the reply: {title}")
            lines.append(" ".join(map(str, [len(prompt), len(prompt + tokens), *prompt, *tokens])) + "\n")
            right = f"{timings['draft_n_accepted']} of {timings['draft_n']}"
            gain = rates["troika"][-1] / rates["troika, plain"][-1]
            print_row(title, *(f"{rates[name][-1]:.1f}" for name in names), right, f"{gain:.2f}")
    means = {name: statistics.geometric_mean(rates[name]) for name in names}
    gain = means["troika"] / means["troika, plain"]
    print_row("Geometric mean", *(f"{mean:.1f}" for mean in means.values()), "", f"{gain:.2f}")
    if args.record:
        args.record.write_text("".join(lines))


if __name__ == "__main__":
    main()
