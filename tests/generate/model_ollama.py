"""Respells a GGUF of llama.cpp's as Ollama's converter writes that model.

The differences are those that Ollama's own loader undoes, in its llama/compat/llama-ollama-compat.cpp.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import gguf
import numpy as np


@dataclass
class Changes:
    keys: dict = field(default_factory=dict)  # a key's new name, or None to drop it
    values: dict = field(default_factory=dict)
    tensors: dict = field(default_factory=dict)  # the new spelling of a part of a name
    extra_tensors: tuple = ()
    architecture: str = ""
    recast: Callable = lambda name, data: [(name, data)]  # the tensors that one becomes


def recast_mtp_tensor(name, data):
    if not name.startswith("mtp."):
        return [(name, data)]
    if found := re.fullmatch(r"(.*)ffn_(\w+)_exps.weight", name):
        return [(f"{found[1]}mlp.experts.{i}.{found[2]}_proj.weight", expert) for i, expert in enumerate(data)]
    return [(name, data - 1 if "norm" in name else data)]


def mtp_changes(layer_types, n_kv_heads):
    n_layers, heads = len(layer_types), [n_kv_heads * (kind == "full_attention") for kind in layer_types]
    own = {
        "eh_proj": "fc",
        "enorm": "pre_fc_norm_embedding",
        "hnorm": "pre_fc_norm_hidden",
        "shared_head_norm": "norm",
    }
    names = {f"blk.{n_layers}.nextn.{old}": f"mtp.{new}" for old, new in own.items()}
    return Changes(
        keys={"nextn_predict_layers": None, "attention.recurrent_layers": None},
        values={"block_count": n_layers, "attention.head_count_kv": heads},
        tensors=names | {f"blk.{n_layers}.": "mtp.layers.0."},
        recast=recast_mtp_tensor,
    )


CHANGES = {
    "gemma3": Changes(
        keys={
            "rope.freq_base": "rope.global.freq_base",
            "rope.freq_base_swa": "rope.local.freq_base",
            "rope.scaling.type": None,
            "rope.scaling.factor": None,
        },
        values={"context_length": 131072},
        extra_tensors=("v.post_layernorm.weight", "mm.mm_soft_emb_norm.weight"),
    ),
    "qwen35": Changes(
        keys={"nextn_predict_layers": None, "full_attention_interval": None},
        values={
            "block_count": 4,
            "attention.head_count_kv": [0, 0, 0, 2],
            "rope.dimension_sections": [2, 1, 1],
            "ssm.v_head_reordered": True,
        },
        tensors={"ssm_dt.bias": "ssm_dt", "blk.4.nextn.enorm": "mtp.pre_fc_norm_embedding"},
    ),
    "gemma4-experts": Changes(
        tensors={"ffn_down_exps.scale": "ffn_gate_inp.per_expert_scale"},
        extra_tensors=("a.blk.0.ln1.weight", "model.vision_tower.std_bias"),
    ),
    "ministral3": Changes(
        keys={
            "rope.scaling.yarn_beta_fast": "rope.scaling.beta_fast",
            "rope.scaling.yarn_beta_slow": "rope.scaling.beta_slow",
            "rope.scaling.yarn_log_multiplier": "rope.scaling.mscale_all_dim",
            "attention.temperature_scale": "rope.scaling_beta",
        }
    ),
    "lfm2": Changes(values={"feed_forward_length": 80}, tensors={"token_embd_norm": "output_norm"}),
    "gpt-oss-mxfp4": Changes(
        keys={"expert_feed_forward_length": None, "rope.scaling.type": None, "rope.scaling.yarn_truncate": None},
        tensors={"attn_output": "attn_out", "attn_sinks.weight": "attn_sinks", "post_attention_norm": "ffn_norm"},
        architecture="gptoss",
    ),
}


def write(source, path, changes):
    reader = gguf.GGUFReader(source)
    prefix = reader.fields["general.architecture"].contents() + "."
    writer = gguf.GGUFWriter(path, changes.architecture or prefix[:-1])
    for name, entry in reader.fields.items():
        key = name.removeprefix(prefix)
        key = changes.keys.get(key, key)
        if key and key not in changes.values and not name.startswith(("GGUF.", "general.")):
            name = f"{writer.arch}.{key}" if name.startswith(prefix) else name
            writer.add_key_value(name, entry.contents(), *entry.types)
    for key, value in changes.values.items():
        writer.add_key_value(f"{writer.arch}.{key}", value, gguf.GGUFValueType.get_type(value))

    for tensor in reader.tensors:
        name = tensor.name
        for old, new in changes.tensors.items():
            name = name.replace(old, new)
        for part in changes.recast(name, tensor.data):
            writer.add_tensor(*part, raw_dtype=tensor.tensor_type)
    for name in changes.extra_tensors:
        writer.add_tensor(name, np.ones(8, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
