"""Writes a transformers model as GGUF, in the layout that llama.cpp's converter gives."""

import math

import gguf
import model_tokenizer
import numpy as np

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "phi3": gguf.MODEL_ARCH.PHI3,
    "gemma3_text": gguf.MODEL_ARCH.GEMMA3,
}


def head_dim(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def interleave_halves(values, size):
    """Reorders each head's outputs so that RoPE's pair (j, j + size/2) becomes (2j, 2j + 1)."""
    order = np.arange(size).reshape(2, -1).T.ravel()
    return values[(np.arange(0, len(values), size)[:, None] + order).ravel()]


def add_sizes(writer, config):
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if getattr(config, "head_dim", None):
        writer.add_key_length(config.head_dim)
        writer.add_value_length(config.head_dim)
    # The converter keeps the window only for Phi-3 and Gemma 3; without it the others could not match transformers.
    if getattr(config, "sliding_window", None):
        writer.add_sliding_window(config.sliding_window)
        if config.model_type.startswith("qwen"):
            writer.add_sliding_window_pattern([kind == "sliding_attention" for kind in config.layer_types])


def add_rope(writer, model):
    config = model.config
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    dims = int(head_dim(config) * rope.get("partial_rotary_factor", 1))
    writer.add_rope_freq_base(rope["rope_theta"])
    if config.model_type == "gemma3_text":
        writer.add_rope_freq_base_swa(config.rope_parameters["sliding_attention"]["rope_theta"])
    elif not config.model_type.startswith("qwen"):
        writer.add_rope_dimension_count(dims)

    kind, original = rope["rope_type"], rope.get("original_max_position_embeddings")
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
    if kind in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(original)
    if kind == "llama3":
        plain = rope["rope_theta"] ** (-np.arange(0, dims, 2) / dims)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq.numpy()).astype(np.float32))
    if kind == "longrope":
        stretch = config.max_position_embeddings / original
        writer.add_rope_scaling_attn_factors(math.sqrt(1 + math.log(stretch, original)))
        for length in ("long", "short"):
            writer.add_tensor(f"rope_factors_{length}.weight", np.array(rope[f"{length}_factor"], np.float32))


def write(model, path, storage="F32", parts=1, blocks=None):
    """`storage` is the matrices' type. `blocks` replaces some of them: transformers' name -> (type, bytes)."""
    config = model.config
    architecture = ARCHITECTURES[config.model_type]
    weights = {name: value.detach().numpy() for name, value in model.named_parameters()}
    part_tensors = math.ceil(len(weights) / parts) if parts > 1 else 0
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture], split_max_tensors=part_tensors)
    add_sizes(writer, config)
    add_rope(writer, model)
    model_tokenizer.write_to_gguf(writer)

    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, values in weights.items():
        if architecture == gguf.MODEL_ARCH.GEMMA3 and name.endswith("norm.weight"):
            values = values + 1
        if architecture == gguf.MODEL_ARCH.LLAMA and (".q_proj." in name or ".k_proj." in name):
            values = interleave_halves(values, head_dim(config))
        kind = gguf.GGMLQuantizationType[storage if values.ndim == 2 else "F32"]
        data = gguf.quants.quantize(values, kind)
        if blocks and name in blocks:
            kind, data = gguf.GGMLQuantizationType[blocks[name][0]], blocks[name][1]
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), data, raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
