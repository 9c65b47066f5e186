"""troika gives the ids of Hugging Face's `tokenizers` on seeded Unicode text, from tokenizer.json and from GGUF."""

import functools
import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers

sys.path.insert(0, str(Path(__file__).parent.parent / "generate"))
import tokenizer_families as families  # noqa: E402

PROBE = Path(os.environ.get("TROIKA_PROBES", "build/tests")) / "tokenizer_probe"
train = functools.cache(families.train)


def encode(path, texts):
    """For each text, its ids and their pieces joined."""
    stdin = b"".join(b"%d\n%s" % (len(data), data) for data in (text.encode() for text in texts))
    result = subprocess.run([PROBE, path], input=stdin, capture_output=True)
    assert result.returncode == 0, result.stderr
    lines = [line.split(";") for line in result.stdout.decode().splitlines()]
    return [([int(i) for i in ids.split()], bytes.fromhex(pieces)) for ids, pieces in lines]


def check(path, tokenizer, count=1500):
    texts = families.seeded_texts(2, count, families.added_spellings(tokenizer))
    for text, (ids, _) in zip(texts, encode(path, texts), strict=True):
        assert ids == families.expected_ids(tokenizer, text), ascii(text)


def check_json(folder, tokenizer, count=1500):
    tokenizer.save(str(folder / "tokenizer.json"))
    check(folder, Tokenizer.from_file(str(folder / "tokenizer.json")), count)


def copy_of(name):
    return Tokenizer.from_str(train(name, 3000)[0].to_str())


@pytest.mark.parametrize("name", families.FAMILIES)
def test_trained_vocabulary(name, tmp_path):
    tokenizer, scores = train(name, 3000)
    check_json(tmp_path, tokenizer)
    families.write_gguf(tmp_path / "vocab.gguf", name, tokenizer, scores)
    check(tmp_path / "vocab.gguf", tokenizer)


def test_real_smollm(tmp_path):
    folder = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json"]))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    check(folder, tokenizer)
    families.write_gguf(tmp_path / "vocab.gguf", "smollm", tokenizer)
    check(tmp_path / "vocab.gguf", tokenizer)


def peer_vocabulary(name):
    if "LLAMA_CPP" not in os.environ:
        pytest.skip("set LLAMA_CPP to a llama.cpp checkout, which has real vocabularies")
    path = Path(os.environ["LLAMA_CPP"]) / "models" / f"ggml-vocab-{name}.gguf"
    if not path.exists():
        pytest.skip(f"{path} is absent")
    return path


def read_strings(data, key):
    """One list of strings from a GGUF header. The gguf package's reader takes a minute over a large vocabulary."""
    at = data.index(key) + len(key) + 16
    for _ in range(int.from_bytes(data[at - 8 : at], "little")):
        size = int.from_bytes(data[at : at + 8], "little")
        at += 8 + size
        yield data[at - size : at].decode()


def read_bpe(path):
    data = path.read_bytes()
    vocab = {token: i for i, token in enumerate(read_strings(data, b"tokenizer.ggml.tokens"))}
    return vocab, [tuple(merge.split(" ")) for merge in read_strings(data, b"tokenizer.ggml.merges")]


@pytest.mark.parametrize("name", ["qwen2", "qwen35", "llama-bpe"])
def test_real_vocabulary(name, tmp_path):
    path = peer_vocabulary(name)
    tokenizer = families.byte_level(name, *read_bpe(path))
    check(path, tokenizer)
    check_json(tmp_path, tokenizer)


def test_real_gemma_vocabulary(tmp_path):
    path = peer_vocabulary("gemma-4")
    tokenizer = families.gemma(*read_bpe(path))
    check_json(tmp_path, tokenizer)
    check(path, tokenizer)


@pytest.mark.parametrize("name", ["qwen2", "qwen35", "llama-bpe", "deepseek-coder", "gemma-4", "refact"])
def test_peer_vectors(name):
    path = peer_vocabulary(name)
    separator = "\n__ggml_vocab_test__\n"
    texts = Path(f"{path}.inp").read_bytes().decode().removesuffix(separator).split(separator)
    expected = [[int(i) for i in line.split()] for line in Path(f"{path}.out").read_text().splitlines()]
    (bos, _), *results = encode(path, ["", *texts])
    assert len(expected) > 40
    for text, (ids, _), wanted in zip(texts, results, expected, strict=True):
        if unicodedata.is_normalized("NFC", text):  # llama.cpp leaves out the NFC step of Qwen's tokenizers
            assert ids == bos + wanted, ascii(text)


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_normal_forms_match_python(form, tmp_path):
    tokenizer = copy_of("gpt-2")
    tokenizer.normalizer = getattr(normalizers, form)()
    check_json(tmp_path, tokenizer, 300)
    known = [chr(c) for c in range(0x30000) if unicodedata.ucd_3_2_0.category(chr(c)) not in ("Cn", "Cs")]
    texts = ["".join(known), unicodedata.normalize("NFD", "".join(known)), "\u0323\u0301".join(known)]
    for text, (_, pieces) in zip(texts, encode(tmp_path, texts), strict=True):
        same = pieces.decode() == unicodedata.normalize(form, text)  # too long for pytest to diff
        assert same


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"])
def test_split_behaviors(behavior, invert, tmp_path):
    tokenizer = copy_of("gpt-2")
    split = pre_tokenizers.Split(Regex(r"\s|\d{2}|^[^\S\n]|[\p{Lu}.]$"), behavior, invert)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
    check_json(tmp_path, tokenizer, 300)


def test_digit_runs_and_prefix_space(tmp_path):
    tokenizer = copy_of("gpt-2")
    tokenizer.normalizer = normalizers.Replace(Regex(r" {2,}"), "\t")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(), pre_tokenizers.ByteLevel(True)])
    check_json(tmp_path, tokenizer, 500)


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_metaspace(scheme, split, tmp_path):
    tokenizer = copy_of("mistral")
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)
    check_json(tmp_path, tokenizer, 300)


@pytest.mark.parametrize(("unknown", "fuse"), [("<unk>", True), ("<unk>", False), (None, False)])
def test_characters_outside_the_vocabulary(unknown, fuse, tmp_path):
    tokenizer = copy_of("mistral")
    tokenizer.model.byte_fallback, tokenizer.model.unk_token, tokenizer.model.fuse_unk = False, unknown, fuse
    check_json(tmp_path, tokenizer, 300)


@pytest.mark.parametrize("name", ["qwen2", "phi3", "mistral"])
def test_added_token_options(name, tmp_path):
    tokenizer = copy_of(name)
    for i in range(16):
        lstrip, rstrip, normalized, special = (bool(i >> bit & 1) for bit in range(4))
        token = AddedToken("[e\u0301" + "x" * i, lstrip=lstrip, rstrip=rstrip, normalized=normalized, special=special)
        tokenizer.add_tokens([token])
    check_json(tmp_path, tokenizer)
