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
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
    "qwen3_5_text": gguf.MODEL_ARCH.QWEN35,
    "qwen3_5_moe_text": gguf.MODEL_ARCH.QWEN35MOE,
}


def head_dim(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def interleave_halves(values, size):
    """Reorders each head's outputs so that RoPE's pair (j, j + size/2) becomes (2j, 2j + 1)."""
    order = np.arange(size).reshape(2, -1).T.ravel()
    return values[(np.arange(0, len(values), size)[:, None] + order).ravel()]


def tile_value_heads(name, values, config):
    """A recurrent layer's value heads go from the order AABB, by their key head, to ABAB."""
    heads = np.arange(config.linear_num_value_heads).reshape(config.linear_num_key_heads, -1).T.ravel()
    channels = (heads[:, None] * config.linear_value_head_dim + np.arange(config.linear_value_head_dim)).ravel()
    if "out_proj" in name:
        return values[:, channels]
    order = channels if any(part in name for part in ("in_proj_qkv", "in_proj_z", "conv1d")) else heads
    return np.concatenate([values[: -len(order)], values[-len(order) :][order]])


def converted_weights(model):
    """The language model's tensors, with the converter's changes, under names that gguf can translate."""
    config = model.config.get_text_config()
    for name, parameter in model.named_parameters():
        if ".visual." in name:
            continue
        name, values = name.replace("language_model.", ""), parameter.detach().numpy()
        if "linear_attn" in name and not name.endswith("norm.weight"):
            values = tile_value_heads(name, values, config)
            values = -np.exp(values) if name.endswith("A_log") else values.squeeze()
        elif name.endswith("norm.weight") and "linear_attn" not in name:
            values = values + config.model_type.startswith(("gemma3", "qwen3_5"))
        if config.model_type in ("llama", "mistral") and (".q_proj." in name or ".k_proj." in name):
            values = interleave_halves(values, head_dim(config))

        if name.endswith("experts.gate_up_proj"):
            for part, half in zip(("gate", "up"), np.split(values, 2, axis=1), strict=True):
                yield name.replace("gate_up_proj", f"{part}_proj.weight"), half
        elif name.endswith("experts.down_proj"):
            yield f"{name}.weight", values
        else:
            yield name.replace("dt_bias", "dt_proj.bias"), values


def add_blocks(writer, config, draft_layer):
    """The sizes of experts and of recurrent layers."""
    if hasattr(config, "num_experts"):
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)
    if hasattr(config, "shared_expert_intermediate_size"):
        writer.add_expert_shared_feed_forward_length(config.shared_expert_intermediate_size)
    if not hasattr(config, "linear_key_head_dim"):
        return
    writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
    writer.add_ssm_state_size(config.linear_key_head_dim)
    writer.add_ssm_group_count(config.linear_num_key_heads)
    writer.add_ssm_time_step_rank(config.linear_num_value_heads)
    writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)
    writer.add_rope_dimension_sections([*config.rope_parameters["mrope_section"], 0])
    recurs = [kind == "linear_attention" for kind in config.layer_types]
    if recurs == [i % 4 < 3 for i in range(len(recurs))]:
        writer.add_full_attention_interval(4)
    else:
        writer.add_array(f"{writer.arch}.attention.recurrent_layers", recurs + [False] * draft_layer)
    if draft_layer:
        writer.add_nextn_predict_layers(1)
        writer.add_tensor(f"blk.{len(recurs)}.nextn.enorm.weight", np.ones(config.hidden_size, np.float32))


def add_sizes(writer, config, draft_layer):
    writer.add_block_count(config.num_hidden_layers + draft_layer)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    if hasattr(config, "intermediate_size"):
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
    config = model.config.get_text_config()
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    dims = int(head_dim(config) * rope.get("partial_rotary_factor", 1))
    writer.add_rope_freq_base(rope["rope_theta"])
    if config.model_type == "gemma3_text":
        writer.add_rope_freq_base_swa(config.rope_parameters["sliding_attention"]["rope_theta"])
    elif not config.model_type.startswith("qwen") or dims < head_dim(config):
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


def write(model, path, storage="F32", parts=1, blocks=None, draft_layer=False):
    """`storage` is the matrices' type. `blocks` replaces some of them: transformers' name -> (type, bytes)."""
    config = model.config.get_text_config()
    architecture = ARCHITECTURES[config.model_type]
    weights = dict(converted_weights(model))
    part_tensors = math.ceil(len(weights) / parts) if parts > 1 else 0
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture], split_max_tensors=part_tensors)
    add_sizes(writer, config, draft_layer)
    add_blocks(writer, config, draft_layer)
    add_rope(writer, model)
    model_tokenizer.write_to_gguf(writer)

    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, values in weights.items():
        kind = gguf.GGMLQuantizationType[storage if values.ndim > 1 and "conv1d" not in name else "F32"]
        data = gguf.quants.quantize(values, kind)
        if blocks and name in blocks:
            kind, data = gguf.GGMLQuantizationType[blocks[name][0]], blocks[name][1]
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), data, raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
