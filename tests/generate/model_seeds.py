"""Writes the seeds of the fuzz targets gguf and safetensors: the tiny models' headers, with fewer layers and tokens."""

import itertools
import json
import math
import re
import struct
import tempfile
from pathlib import Path

import gguf

TESTS = Path(__file__).resolve().parents[1]
MODELS, INPUTS = TESTS / "fixtures/models", TESTS / "fuzz/inputs"
OLD_VOCABULARY, VOCABULARY = 275, 5
OLD_EXPERTS, EXPERTS = 8, 3
TYPES = ["Q4_0", "Q8_0", "F16", "Q4_1", "Q5_0", "BF16", "Q5_1", "IQ4_NL"]


def is_kept(name, layers):
    layer, expert = re.search(r"(?:blk|layers)\.(\d+)", name), re.search(r"experts\.(\d+)", name)
    return not (layer and int(layer[1]) >= layers or expert and int(expert[1]) >= EXPERTS or "vision" in name)


def shrink(name, shape):
    """The outermost dimension comes first, and is the one that counts tokens or experts."""
    counts_experts = shape[0] == OLD_EXPERTS and re.search(r"_exps|gate_inp\.|mlp\.gate\.|experts\.[a-z]", name)
    return [VOCABULARY if shape[0] == OLD_VOCABULARY else EXPERTS if counts_experts else shape[0], *shape[1:]]


def gguf_header(model, layers, part=None, has_weights=True):
    reader = gguf.GGUFReader(MODELS / f"{model}.gguf")
    tensors = [tensor for tensor in reader.tensors if has_weights and is_kept(tensor.name, layers)]
    with tempfile.NamedTemporaryFile() as file:
        writer = gguf.GGUFWriter(file.name, reader.fields["general.architecture"].contents())
        for key, field in reader.fields.items():
            if part == 1 or not key.startswith(writer.arch):
                continue
            value = {"block_count": layers, "expert_count": EXPERTS}.get(key.partition(".")[2], field.contents())
            if key.endswith(("recurrent_layers", "sliding_window_pattern")):
                value = value[:layers]
            writer.add_key_value(key, value, *field.types)
        writer.add_token_list(list("abcde"))
        if part is not None:
            writer.add_uint16("split.no", part)
            writer.add_uint16("split.count", 2)
            writer.add_int32("split.tensors.count", len(tensors))
            tensors = tensors[part::2]
        for tensor, kind in zip(tensors, itertools.cycle(TYPES), strict=False):
            shape = shrink(tensor.name, [int(size) for size in reversed(tensor.shape)])
            is_matrix = len(shape) > 1 and shape[-1] % 32 == 0
            # Room to spare, so that a changed type or size need not overlap the next tensor.
            room = math.prod(shape) * (2 if is_matrix else 4) + 128
            writer.add_tensor_info(
                tensor.name, shape, None, room, gguf.GGMLQuantizationType[kind if is_matrix else "F32"]
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        return Path(file.name).read_bytes()


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def config_of(model, layers):
    config = json.loads((MODELS / model / "config.json").read_text())
    text = config.get("text_config", config)
    text.update(num_hidden_layers=layers, vocab_size=VOCABULARY)
    if "layer_types" in text:
        text["layer_types"] = text["layer_types"][:layers]
    if "num_experts" in text:
        text["num_experts"] = EXPERTS
    for part in (config, text):
        for key in [key for key in part if re.search("token|^architectures|vision|version|dropout|cache|init", key)]:
            del part[key]
    return compact(config)


def header_of(model, layers):
    data = (MODELS / model / "model.safetensors").read_bytes()
    header, end = {}, 0
    for name, entry in json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]]).items():
        if name != "__metadata__" and is_kept(name, layers):
            shape, dtype = shrink(name, entry["shape"]), entry["dtype"]
            start, end = end, end + math.prod(shape) * (2 if dtype.endswith("16") else 4)
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    return header


def sharded(model):
    entries = list(header_of(model, 1).items())
    shards = {"a": dict(entries[::2]), "b": dict(entries[1::2])}
    index = {"weight_map": {name: shard for shard, header in shards.items() for name in header}}
    return b"\f".join([config_of(model, 1), compact(index), *map(compact, shards.values())])


def main():
    layers = {"llama-bias": 1, "phi3": 1, "qwen2-yarn": 2, "qwen3moe": 1, "qwen35moe": 2}
    ggufs = {model: gguf_header(model, count) for model, count in (layers | {"llama": 1, "gemma3": 1}).items()}
    ggufs["split"] = gguf_header("qwen3", 1, part=0) + gguf_header("qwen3", 1, part=1)
    ggufs["no-weights"] = gguf_header("qwen35", 5, has_weights=False)

    layers |= {"gemma3-multimodal": 1, "phi3-awq32": 1, "qwen2-awq128": 1}
    folders = {model: config_of(model, n) + b"\f" + compact(header_of(model, n)) for model, n in layers.items()}
    folders |= {f"{model}-no-weights": config_of(model, 4) for model in ("gemma3", "qwen35", "mistral")}
    folders["shards"] = sharded("llama")
    folders["raw"] = config_of("qwen3", 2) + b"\f" + struct.pack("<Q", 2) + b"{}"

    for target, seeds in {"gguf": ggufs, "safetensors": folders}.items():
        (INPUTS / target).mkdir(parents=True, exist_ok=True)
        for name, data in seeds.items():
            (INPUTS / target / name).write_bytes(data)


if __name__ == "__main__":
    main()
