"""Small tokenizers with each model family's settings, their GGUF form, and seeded text to try them on."""

import io
import json
import random
import unicodedata

import gguf
import sentencepiece
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

MARK = "\u2581"
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
QWEN = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN35 = QWEN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
LLAMA = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LOWER_WORD = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
UPPER_WORD = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
CASED_REST = r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
TEKKEN = "|".join([LOWER_WORD, UPPER_WORD, r"\p{N}", CASED_REST])
GPT4O = "|".join([LOWER_WORD + CONTRACTION + "?", UPPER_WORD + CONTRACTION + "?", r"\p{N}{1,3}", CASED_REST])

# By GGUF's name for the pre-tokenizer. Without a pattern, ByteLevel uses its own.
CHATML = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
BYTE_LEVEL = {
    "qwen2": dict(pattern=QWEN, nfc=True, control=CHATML),
    "qwen35": dict(pattern=QWEN35, nfc=True, control=CHATML),
    "deepseek-r1-qwen": dict(
        pattern=QWEN, nfc=True, bos=True, control=["<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"]
    ),
    "llama-bpe": dict(
        pattern=LLAMA, whole_words=True, bos=True, control=["<|begin_of_text|>", "<|eot_id|>", "<|end_of_text|>"]
    ),
    "tekken": dict(pattern=TEKKEN, whole_words=True, bos=True, control=["<s>", "[INST]", "</s>"]),
    "dbrx": dict(pattern=LLAMA, inverted=True, control=CHATML),
    "gpt-4o": dict(pattern=GPT4O, inverted=True, control=["<|end|>", "<|endoftext|>"]),
    "smollm": dict(digits=True, control=CHATML),
    "gpt-2": dict(control=["<|endoftext|>"]),
}
SENTENCEPIECE = ["gemma", "phi3", "mistral"]
FAMILIES = [*BYTE_LEVEL, *SENTENCEPIECE]

WORDS = (
    "the The THE quick camelCase HTTPServer it's IT'S we'Ll don't 'ſ I'd 1 12 123 12345 3.14 ٣٤ ½ Ⅷ ... ?! // /\n a/b "
    "é e\u0301 Å \u212b a\u0323\u0307 a\u0307\u0323 \u0958 \u0344 ﬁ ǅ ʰ 中文 日本語 한글 "
    "\u1112\u1161\u11ab \uac00\u11a7 "
    "привет Привет नमस्ते ไทย 🦙 👩\u200d🔬 \0 \x04 \x1f \x7f \xad \ufeff \ufffd < > <| |> <think> </think> <b> </s> ▁ ▁▁"
).split(" ")
SPACES = [" "] * 12 + ["  ", "    ", " " * 40, "\n", "\n\n", "\r\n", " \n", "\n  ", "\t"]
SPACES += list("\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u3000")
# The libraries compared follow different versions of Unicode, so take characters that all of them know.
CHARACTERS = [chr(c) for c in range(0x20000) if unicodedata.ucd_3_2_0.category(chr(c)) not in ("Cn", "Cs", "Co")]
ALPHABETIC = [c for c in CHARACTERS if not "\u3400" <= c <= "\ud7a3"]


def seeded_texts(seed, count, extra=(), length=30):
    rng = random.Random(seed)
    pools = [WORDS] * 8 + [SPACES] * 6 + [ALPHABETIC] * 2 + [CHARACTERS, CHARACTERS[:128], list(extra) or WORDS]
    return [
        "".join(rng.choice(rng.choice(pools)) * rng.choice([1] * 9 + [3]) for _ in range(rng.randint(1, length)))
        for _ in range(count)
    ]


def added_spellings(tokenizer):
    return [token.content for _, token in sorted(tokenizer.get_added_tokens_decoder().items())]


def put_bos_first(tokenizer, bos):
    special_tokens = [(bos, tokenizer.token_to_id(bos))]
    tokenizer.post_processor = processors.TemplateProcessing(single=f"{bos} $A", special_tokens=special_tokens)


def byte_level(name, vocab, merges):
    settings = BYTE_LEVEL[name]
    tokenizer = Tokenizer(models.BPE(vocab, merges, ignore_merges=settings.get("whole_words", False)))
    if settings.get("nfc"):
        tokenizer.normalizer = normalizers.NFC()
    steps = [pre_tokenizers.Digits(individual_digits=True)] if settings.get("digits") else []
    if "pattern" in settings:
        inverted = settings.get("inverted", False)
        steps.append(pre_tokenizers.Split(Regex(settings["pattern"]), "removed" if inverted else "isolated", inverted))
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex="pattern" not in settings))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.add_special_tokens(settings["control"])
    if settings.get("bos"):
        put_bos_first(tokenizer, settings["control"][0])
    return tokenizer


def train_byte_level(name, size):
    # Trained on uncut text, so merges cross every boundary and a wrong cut changes the ids.
    uncut = Tokenizer(models.BPE())
    uncut.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    uncut.train_from_iterator(seeded_texts(0, 2000), trainer)
    model = json.loads(uncut.to_str())["model"]
    vocab = model["vocab"]
    for word in ["quick", "Ġquick", "123"]:  # no merge need lead to these: only ignore_merges finds them
        vocab.setdefault(word, len(vocab))
    tokenizer = byte_level(name, vocab, [tuple(merge) for merge in model["merges"]])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ["<think>", "</think>"]])
    return tokenizer, None


def gemma(vocab, merges):
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.normalizer = normalizers.Replace(" ", MARK)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.add_special_tokens(["<unk>", "<bos>", "<eos>"])
    put_bos_first(tokenizer, "<bos>")
    return tokenizer


def train_sentencepiece(name, size):
    """Trains with SentencePiece itself, then derives merges from the scores as transformers does."""
    is_gemma = name == "gemma"
    whole = ["<b>", "</s>", "\n", "\n\n", *(MARK * n for n in range(2, 9))] if is_gemma else []
    rng, model = random.Random(0), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=("".join(rng.choices(WORDS + [" "] * 20, k=20)) for _ in range(2000)),
        model_writer=model,
        model_type="bpe",
        vocab_size=size + 60,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        user_defined_symbols=whole,
        bos_piece="<bos>" if is_gemma else "<s>",
        eos_piece="<eos>" if is_gemma else "</s>",
        num_threads=1,
        minloglevel=2,
    )
    trained = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    vocab = {trained.id_to_piece(i): i for i in range(trained.vocab_size())}
    scores = [trained.get_score(i) for i in range(trained.vocab_size())]
    merges = [(p[:i], p[i:]) for p in vocab for i in range(1, len(p)) if p[:i] in vocab and p[i:] in vocab]
    merges.sort(key=lambda m: (scores[vocab[m[0] + m[1]]], len(m[0]), len(m[1])), reverse=True)
    if is_gemma:
        tokenizer = gemma(vocab, merges)
        tokenizer.add_tokens([AddedToken(text, normalized=False) for text in whole])
        tokenizer.add_special_tokens(["<start_of_turn>", "<end_of_turn>"])
        return tokenizer, scores

    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    if name == "phi3":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)])
        tokenizer.add_special_tokens(["<unk>", "<s>", "<|endoftext|>"])
        tokenizer.add_special_tokens([AddedToken(t, rstrip=True, normalized=False) for t in ["</s>", "<|end|>"]])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", "[INST]"])
    put_bos_first(tokenizer, "<s>")
    return tokenizer, scores


def train(name, size):
    """A tokenizer of about `size` tokens, and their scores if it is a SentencePiece one."""
    return train_sentencepiece(name, size) if name in SENTENCEPIECE else train_byte_level(name, size)


def bos_of(tokenizer):
    """As a list of one id, or of none."""
    return tokenizer.encode("").ids


def expected_ids(tokenizer, text):
    """What `tokenizers` gives, but with one BOS where the text brings its own."""
    bos, ids = bos_of(tokenizer), tokenizer.encode(text, add_special_tokens=False).ids
    while bos and ids[:1] == bos:
        ids = ids[1:]
    return bos + ids


def write_gguf(path, name, tokenizer, scores=None):
    """A vocabulary-only GGUF, with the types and spellings that llama.cpp's converter gives."""
    tokens = [tokenizer.id_to_token(i) for i in range(tokenizer.get_vocab_size())]
    types = [gguf.TokenType.BYTE if scores and t.startswith("<0x") else gguf.TokenType.NORMAL for t in tokens]
    for i, token in tokenizer.get_added_tokens_decoder().items():
        types[i] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
        if not token.special:
            tokens[i] = tokens[i].replace(MARK, " ")

    writer = gguf.GGUFWriter(path, "phi3" if name == "phi3" else "llama")
    writer.add_tokenizer_model("llama" if scores else "gpt2")
    writer.add_tokenizer_pre("default" if scores else name)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    if scores:
        added = tokenizer.get_added_tokens_decoder()
        writer.add_token_scores([-1000.0 if i in added else scores[i] for i in range(len(tokens))])
        writer.add_add_space_prefix(name != "gemma")
    else:
        writer.add_token_merges([" ".join(merge) for merge in json.loads(tokenizer.to_str())["model"]["merges"]])
    if name == "mistral":
        writer.add_string("tokenizer.ggml.metaspace.prepend_scheme", "first")
    writer.add_add_bos_token(bool(bos_of(tokenizer)))
    for bos in bos_of(tokenizer):
        writer.add_bos_token_id(bos)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
