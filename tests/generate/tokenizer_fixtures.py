"""Writes tests/fixtures/tokenizers: each family as tokenizer.json and GGUF, with the ids that `tokenizers` gives."""

import json
from pathlib import Path

import tokenizer_families as families

FIXTURES = Path(__file__).parent.parent / "fixtures" / "tokenizers"
NAMES = ["qwen2", "llama-bpe", "tekken", "gpt-4o", "smollm", "gemma", "phi3", "mistral"]

for name in NAMES:
    tokenizer, scores = families.train(name, 400)
    folder = FIXTURES / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(tokenizer.to_str() + "\n", encoding="utf-8")
    families.write_gguf(folder / "vocab.gguf", name, tokenizer, scores)

    added = families.added_spellings(tokenizer)
    texts = ["", " ".join(families.WORDS), "a".join(families.SPACES), " \n x".join(added)]
    texts += families.seeded_texts(1, 16, added, length=12)
    cases = [json.dumps([text, families.expected_ids(tokenizer, text)], separators=(",", ":")) for text in texts]
    (folder / "golden.json").write_text("[" + ",\n".join(cases) + "]\n", encoding="utf-8")
