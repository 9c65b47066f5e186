"""Writes tests/fixtures/passes: right answers for what a pass can do beyond causal text.

NAME.hidden holds each token's row after the last norm, as little-endian float32s, by transformers. layered.gguf is a
model whose layers differ in every size, and layered.logits has its logits by NumPy, laid out as models.py describes.
"""

import json
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from models import FOLDER as MODELS
from models import POSITIONS, TOKENS, write_golden

FOLDER = MODELS.parent / "passes"
PICTURE = slice(30, 70)  # these tokens see each other, and stand four to a position

WIDTH, VOCABULARY, WINDOW, N_SHARING = 32, 275, 24, 2
SLIDES = [True, False, True, False, True, False]
HEADS, KV_HEADS, FEED_FORWARD = [4, 2, 2, 4, 4, 2], [2, 1, 1, 2, 1, 2], [64, 32, 96, 64, 32, 64]
HEAD_SIZE, ROPE_BASE = {True: 16, False: 32}, {True: 100.0, False: 500.0}
EPSILON = 1e-4


@torch.no_grad()
def write_hidden(name: str, folder: str, changes: dict[str, Any], **inputs: torch.Tensor) -> None:
    settings = json.loads((MODELS / folder / "config.json").read_text()) | changes
    config = transformers.AutoConfig.for_model(settings.pop("model_type"), **settings)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        MODELS / folder, config=config, dtype=torch.float32, attn_implementation="eager"
    )
    rows = model.model(input_ids=torch.tensor([TOKENS]), **inputs).last_hidden_state[0]
    (FOLDER / f"{name}.hidden").write_bytes(rows.numpy().astype("<f4").tobytes())


def write_picture() -> None:
    """Text, then a span that attends both ways at positions of its own, then text again."""
    visible = torch.ones(len(TOKENS), len(TOKENS), dtype=torch.bool).tril()
    visible[PICTURE, PICTURE] = True
    positions = [*range(30), *(30 + i // 4 for i in range(40)), *range(40, 50)]
    mask = torch.where(visible, 0.0, -1e30)[None, None]
    write_hidden("llama-picture", "llama", {}, attention_mask=mask, position_ids=torch.tensor([positions]))


def layered_weights() -> dict[str, np.ndarray]:
    rng = np.random.default_rng(5)
    shapes: dict[str, tuple[int, ...]] = {"token_embd": (VOCABULARY, WIDTH), "output_norm": (WIDTH,)}
    for i, slides in enumerate(SLIDES):
        size, wide = HEAD_SIZE[slides], FEED_FORWARD[i]
        own = {"attn_q": (HEADS[i] * size, WIDTH), "attn_output": (WIDTH, HEADS[i] * size), "attn_q_norm": (size,)}
        own |= {"ffn_gate": (wide, WIDTH), "ffn_up": (wide, WIDTH), "ffn_down": (WIDTH, wide)}
        own |= dict.fromkeys(["attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"], (WIDTH,))
        if i < len(SLIDES) - N_SHARING:
            own |= dict.fromkeys(["attn_k", "attn_v"], (KV_HEADS[i] * size, WIDTH)) | {"attn_k_norm": (size,)}
        shapes |= {f"blk.{i}.{name}": shape for name, shape in own.items()}
    weights = {}
    for name, shape in shapes.items():
        noise = rng.standard_normal(shape)
        scale = (0.113 if name == "token_embd" else 1) / shape[-1] ** 0.5
        weights[name] = (1 + 0.2 * noise).astype(np.float32) if len(shape) == 1 else (scale * noise).astype(np.float16)
    return weights


def write_layered_gguf(weights: dict[str, np.ndarray]) -> None:
    writer = gguf.GGUFWriter(FOLDER / "layered.gguf", "gemma3")
    numbers = {"block_count": len(SLIDES), "context_length": 2048, "embedding_length": WIDTH}
    numbers |= {"attention.key_length": HEAD_SIZE[False], "attention.key_length_swa": HEAD_SIZE[True]}
    numbers |= {"attention.sliding_window": WINDOW, "attention.shared_kv_layers": N_SHARING}
    for key, number in numbers.items():
        writer.add_uint32(f"gemma3.{key}", number)
    writer.add_layer_norm_rms_eps(EPSILON)
    writer.add_float32("gemma3.rope.freq_base", ROPE_BASE[False])
    writer.add_float32("gemma3.rope.freq_base_swa", ROPE_BASE[True])
    writer.add_array("gemma3.attention.sliding_window_pattern", SLIDES)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_feed_forward_length(FEED_FORWARD)
    for name, value in weights.items():
        writer.add_tensor(f"{name}.weight", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def norm(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * weight


def rotate(heads: np.ndarray, base: float) -> np.ndarray:
    half = heads.shape[-1] // 2
    angles = np.arange(len(heads))[:, None, None] * base ** (-np.arange(half) / half)
    turned = (heads[..., :half] + 1j * heads[..., half:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], -1)


def layered_logits(weights: dict[str, np.ndarray]) -> np.ndarray:
    embedding = weights["token_embd"].astype(np.float64)
    x = embedding[TOKENS] * WIDTH**0.5
    back = np.subtract.outer(np.arange(len(x)), np.arange(len(x)))
    latest = {}  # the keys and values of the last layer of each kind
    for i, slides in enumerate(SLIDES):
        w = {name.split(".")[2]: value for name, value in weights.items() if name.startswith(f"blk.{i}.")}
        a, heads = norm(x, w["attn_norm"]), (len(x), -1, HEAD_SIZE[slides])
        q = rotate(norm((a @ w["attn_q"].T).reshape(heads), w["attn_q_norm"]), ROPE_BASE[slides])
        if "attn_k" in w:
            k = rotate(norm((a @ w["attn_k"].T).reshape(heads), w["attn_k_norm"]), ROPE_BASE[slides])
            latest[slides] = k, (a @ w["attn_v"].T).reshape(heads)
        k, v = (part.repeat(HEADS[i] // KV_HEADS[i], axis=1) for part in latest[slides])
        scores = np.exp(np.einsum("qhd,khd->hqk", q, k) / HEAD_SIZE[slides] ** 0.5)
        scores *= (back >= 0) & (back < (WINDOW if slides else len(x)))
        attended = np.einsum("hqk,khd->qhd", scores / scores.sum(-1, keepdims=True), v).reshape(len(x), -1)
        x = x + norm(attended @ w["attn_output"].T, w["post_attention_norm"])
        a = norm(x, w["ffn_norm"])
        gate = a @ w["ffn_gate"].T
        gelu = gate / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (gate + 0.044715 * gate**3)))
        x = x + norm(gelu * (a @ w["ffn_up"].T) @ w["ffn_down"].T, w["post_ffw_norm"])
    return norm(x, weights["output_norm"]) @ embedding.T


def main() -> None:
    torch.set_num_threads(1)
    FOLDER.mkdir(exist_ok=True)
    # transformers halves a window that reaches both ways, and adds one: this gives the fixture's 24.
    write_hidden("gemma3-both-ways", "gemma3", {"use_bidirectional_attention": True, "sliding_window": 46})
    write_picture()
    weights = layered_weights()
    write_layered_gguf(weights)
    write_golden(FOLDER / "layered.logits", layered_logits(weights)[POSITIONS])


if __name__ == "__main__":
    main()
