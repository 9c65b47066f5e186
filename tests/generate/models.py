"""Writes tests/fixtures/models: tiny seeded random models as folders and GGUFs, and their logits by transformers.

NAME.logits holds little-endian int32s (token count, position count, vocabulary size, the tokens, the positions) and
then each position's float32 logits. It prints, for each model, how far the logits move under an F16 KV cache and
under typical mistakes, and fails if a mistake would stay near the tests' tolerance. Given names, it writes only those
models. Some GGUFs come from llama.cpp's converter, so LLAMA_CPP must name a checkout.
"""

import copy
import json
import shutil
import sys
import zlib
from pathlib import Path

import model_converter
import model_gguf
import model_ollama
import model_tokenizer
import numpy as np
import torch
import transformers
from model_specs import SPECS
from safetensors.torch import load_file, save_file

FOLDER = Path(__file__).resolve().parents[1] / "fixtures" / "models"
DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
TOKENS = np.random.default_rng(0).integers(0, len(model_tokenizer.TOKENS), 80).tolist()
POSITIONS = [0, 1, 8, 9, 23, 24, 39, 40, 63, 64, 65, 79]  # both sides of each window's edge and of the KV page's
LEAST_MISTAKE = 0.02
LOGIT_DEVIATION = 0.113  # what transformers' initial weights, of deviation 0.02, give at width 32
GAINS = {
    ("gemma4_text", "self_attn.q_norm.weight"): 0.25,  # nothing else scales its scores
    ("gpt_oss", "mlp.experts.gate_up_proj"): 6,  # so that some values reach the activation's limit
    ("gpt_oss", "mlp.experts.down_proj"): 0.05,
}


def model_class(config):
    """As a causal model, Qwen3.5 would be saved without its images' half, and under other names."""
    has_images = config.model_type in ("qwen3_5", "qwen3_5_moe")
    return transformers.AutoModelForImageTextToText if has_images else transformers.AutoModelForCausalLM


def create(config):
    config = copy.deepcopy(config)
    config = transformers.AutoConfig.for_model(config.pop("model_type"), **config)
    return model_class(config).from_config(config, attn_implementation="eager").eval()


def randomize(model, rng, dtype=torch.float32):
    """Every matmul keeps its input's scale, so attention is neither flat nor one-hot."""
    less_one = model.config.model_type.startswith(("gemma2", "gemma3", "qwen3_5"))
    for name, value in model.named_parameters():
        noise = torch.from_numpy(rng.standard_normal(tuple(value.shape), np.float32))
        if name.endswith(("norm.weight", "norm_1.weight", "norm_2.weight", "scale")):
            noise = 0.2 * noise + (0 if less_one and "linear_attn" not in name else 1)
        elif name.endswith("A_log"):
            noise -= 3  # some heads remember for a few tokens, and some for all 80
        elif name.endswith("sinks"):
            noise += 1
        elif value.ndim == 1:
            noise *= 0.2
        else:
            noise *= (LOGIT_DEVIATION if "embed_tokens" in name or "lm_head" in name else 1) / value.shape[-1] ** 0.5
        value.data = (noise * GAINS.get((model.config.model_type, name.split(".", 3)[-1]), 1)).to(dtype).float()
    for name, value in model.named_buffers():
        if name.endswith(("layer_scalar", "expert_bias")):
            value.data = (value + torch.from_numpy(0.2 * rng.standard_normal(len(value)))).to(dtype).float()


def pack_awq(codes):
    """Eight outputs to a word, in AutoAWQ's order."""
    nibbles = codes.reshape(len(codes), -1, 8)[:, :, [0, 2, 4, 6, 1, 3, 5, 7]].astype(np.uint32)
    return torch.from_numpy((nibbles << np.arange(0, 32, 4, dtype=np.uint32)).sum(-1, dtype=np.uint32).view(np.int32))


def quantize_awq(model, group):
    """Leaves the dequantised weights in the model, and returns the tensors that take each matrix's place."""
    replacements = {}
    for name, value in model.named_parameters():
        if not name.endswith("proj.weight"):
            continue
        groups = value.detach().numpy().T.reshape(-1, group, len(value))
        scales = (np.ptp(groups, axis=1, keepdims=True) / 15).astype(np.float16)
        zeros = np.round(-groups.min(axis=1, keepdims=True) / scales).clip(0, 15)
        codes = (np.round(groups / scales) + zeros).clip(0, 15)
        value.data = torch.from_numpy(((codes - zeros) * scales).reshape(-1, len(value)).T.copy())
        module = name.removesuffix("weight")
        replacements[name] = {
            module + "qweight": pack_awq(codes.reshape(-1, len(value))),
            module + "qzeros": pack_awq(zeros[:, 0]),
            module + "scales": torch.from_numpy(scales[:, 0].copy()),
        }
    return replacements


def quantize_mxfp4(model):
    """The same for gpt-oss's experts, whose float tensors have a column for each output."""
    levels = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
    levels = np.concatenate([levels, -levels])
    replacements = {}
    for name, value in model.named_parameters():
        if not name.endswith("_proj"):
            continue
        rows = value.detach().numpy().swapaxes(1, 2)
        groups = rows.reshape(*rows.shape[:2], -1, 32)
        powers = np.floor(np.log2(np.abs(groups).max(-1, keepdims=True))) - 2
        codes = np.abs((groups / 2**powers)[..., None] - levels).argmin(-1).astype(np.uint8)
        value.data = torch.from_numpy((levels[codes] * 2**powers).reshape(rows.shape).swapaxes(1, 2).copy())
        replacements[name] = {
            f"{name}_blocks": torch.from_numpy(codes[..., ::2] | codes[..., 1::2] << 4),
            f"{name}_scales": torch.from_numpy((powers[..., 0] + 127).astype(np.uint8)),
        }
    return replacements


def write_folder(model, spec, folder, replacements):
    copy.deepcopy(model).to(DTYPES[spec.storage]).save_pretrained(
        folder, max_shard_size="48KB" if spec.sharded else "1GB", save_original_format=not spec.stacked_experts
    )
    (folder / "generation_config.json").unlink()
    model_tokenizer.write_to_folder(folder)
    if not spec.resave_config:
        config = {"architectures": [type(model).__name__]} | spec.config
        if spec.awq_group:
            awq = {"quant_method": "awq", "bits": 4, "group_size": spec.awq_group, "zero_point": True}
            config["quantization_config"] = awq | {"version": "gemm"}
        if spec.mxfp4:
            config["quantization_config"] = {"quant_method": "mxfp4"}
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    if replacements or spec.repeat_head or spec.draft_layer:
        tensors = {}
        for name, value in load_file(folder / "model.safetensors").items():
            tensors |= replacements.get(name, {name: value.clone()})
        if spec.repeat_head:
            tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
        if spec.draft_layer:
            tensors["mtp.norm.weight"] = torch.ones(model.config.get_text_config().hidden_size)
        save_file({name: value.contiguous() for name, value in tensors.items()}, folder / "model.safetensors")


def load(folder, **options):
    options = {"dtype": torch.float32, "attn_implementation": "eager"} | options
    return model_class(transformers.AutoConfig.from_pretrained(folder)).from_pretrained(folder, **options).eval()


class HalfCache(transformers.DynamicCache):
    """Rounds keys and values as troika's KV cache does."""

    def __init__(self, model):
        kinds = getattr(model.config.get_text_config(), "layer_types", None) or []
        recurs = "linear_attention" in kinds or "conv" in kinds
        super().__init__(config=model.config if recurs else None)

    def update(self, keys, values, *arguments, **options):
        return super().update(keys.half().float(), values.half().float(), *arguments, **options)


@torch.no_grad()
def logits(model, tokens, cache=None):
    return model(input_ids=torch.tensor([tokens]), cache=cache).logits[0].numpy()


def golden(model, padding=0, cache=None):
    """Padding at the end changes nothing but the length, by which transformers picks LongRoPE's factors."""
    return logits(model, TOKENS + [0] * padding, cache)[POSITIONS]


def write_golden(path, values):
    header = [len(TOKENS), len(POSITIONS), values.shape[1], *TOKENS, *POSITIONS]
    path.write_bytes(np.array(header, "<i4").tobytes() + values.astype("<f4").tobytes())


def mistakes(model, spec):
    """Models that an engine with a typical fault would compute."""
    text = spec.config.get("text_config", spec.config)

    def changed(**options):
        other = create(spec.config | ({"text_config": text | options} if text is not spec.config else options))
        other.load_state_dict(model.state_dict())
        return other

    for options in spec.mistakes:
        yield f"other {next(iter(options))}", changed(**options)
    if text.get("rope_scaling"):
        yield "no RoPE scaling", changed(rope_scaling=None)
    if text.get("sliding_window") and text.get("use_sliding_window", True):
        yield "window + 1", changed(sliding_window=text["sliding_window"] + 1)

    if text.get("num_experts_per_tok"):
        yield "one expert fewer", changed(num_experts_per_tok=text["num_experts_per_tok"] - 1)
    if "linear_key_head_dim" in text:
        for part in ("A_log", "dt_bias", "conv1d.weight"):
            wrong = changed()
            for name, value in wrong.named_parameters():
                if name.endswith(part):
                    value.data = value.data.flip(-1)
            yield f"{part} reversed", wrong

    size = text.get("head_dim") or model_gguf.head_dim(model.config.get_text_config())
    paired, flat = changed(), changed()
    for name, value in paired.named_parameters():
        if "vision" not in name and any(part in name for part in (".q_", ".k_", ".qkv_")):
            rows = len(value) - (text["num_key_value_heads"] * size if ".qkv_" in name else 0)
            value.data[:rows] = torch.from_numpy(model_gguf.interleave_halves(value.data[:rows].numpy(), size))
    yield "other RoPE pairing", paired
    for name, value in flat.named_parameters():
        if name.endswith(("layers.0.input_layernorm.weight", "layers.0.operator_norm.weight")):
            value.data.fill_(value.mean().item())
    yield "one flat norm", flat


def write_model(name, spec):
    model = create(spec.config)
    randomize(model, np.random.default_rng(zlib.crc32(name.encode())), DTYPES[spec.storage])
    replacements = quantize_awq(model, spec.awq_group) if spec.awq_group else {}
    if spec.mxfp4:
        replacements = quantize_mxfp4(model)
    write_folder(model, spec, FOLDER / name, replacements)
    if not replacements:
        model = load(FOLDER / name)
    if spec.converted:
        model_converter.convert(FOLDER / name, FOLDER / f"{name}.gguf")
    elif spec.gguf:
        model_gguf.write(model, FOLDER / f"{name}.gguf", spec.storage, draft_layer=spec.draft_layer)
    if spec.sharded:
        model_gguf.write(model, FOLDER / f"{name}-split.gguf", spec.storage, parts=3)
    if name in model_ollama.CHANGES:
        model_ollama.write(FOLDER / f"{name}.gguf", FOLDER / f"{name}-ollama.gguf", model_ollama.CHANGES[name])

    padding = spec.config.get("original_max_position_embeddings", 0)
    if padding:
        write_golden(FOLDER / f"{name}-short.logits", golden(model))
    expected = golden(model, padding)
    write_golden(FOLDER / f"{name}.logits", expected)

    moves = {label: np.abs(golden(wrong, padding) - expected).max() for label, wrong in mistakes(model, spec)}
    rounding = np.abs(golden(model, padding, HalfCache(model)) - expected).max()
    print(f"{name}: F16 KV {rounding:.1e};", ", ".join(f"{label} {move:.3f}" for label, move in moves.items()))
    assert min(moves.values()) > LEAST_MISTAKE, f"{name} would hide a mistake"


def main():
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    if not sys.argv[1:]:
        shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or SPECS:
        write_model(name, SPECS[name])


if __name__ == "__main__":
    main()
