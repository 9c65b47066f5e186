#!/usr/bin/env python3
"""Time replies with and without speculation, in turn, and check that they are the same.

    bench/speculation.py HuggingFaceTB/SmolLM2-135M-Instruct --quant q8_0

Further options go to `troika run`. The model must be a trained one.
"""

import argparse
import json
import sys
from typing import Any

from compare import BUILD, print_row, run, spread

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
PROMPTS = {
    "Repeating a passage": f"Repeat this text exactly:\n\n{PASSAGE}",
    "Editing code": f"Rename the variable totals to sums in this function:\n\n```python\n{CODE}```",
    "Free text": "Write a short story about a lighthouse keeper.",
}


def decode_rate(reply: dict[str, Any]) -> float:
    return float((len(reply["tokens"]) - 1) * 1e3 / (reply["total_ms"] - reply["first_token_ms"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--troika", default=str(BUILD / "troika"))
    parser.add_argument("--rounds", type=int, default=5)
    args, options = parser.parse_known_args()

    print_row("Prompt", "Tokens", "Guessed right", "Decoding, over no speculation (measured)")
    print_row(*["---"] * 4)
    for name, prompt in PROMPTS.items():
        ratios = []
        for round_index in range(args.rounds):
            replies = {}
            for speculates in (round_index % 2 == 0, round_index % 2 == 1):
                words = [args.model, prompt, "--temp", 0, "-n", 128, "--json", *["--no-speculation"] * (not speculates)]
                replies[speculates] = json.loads(run(args.troika, "run", *words, *options).output)
            if any(replies[True][key] != replies[False][key] for key in ("tokens", "logprobs")):
                sys.exit(f"speculation changed the reply: {name}")
            ratios.append(decode_rate(replies[True]) / decode_rate(replies[False]))
        last = replies[True]
        print_row(name, len(last["tokens"]), f"{last['right_guesses']} of {last['guessed_tokens']}", spread(ratios))


if __name__ == "__main__":
    main()
