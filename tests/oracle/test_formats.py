"""troika reads the same tensors as the formats' own libraries wrote."""

import json
import os
import subprocess
import zlib
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from huggingface_hub import save_torch_state_dict

PROBES = Path(os.environ.get("TROIKA_PROBES", "build/tests"))
SAFETENSORS_TYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}


def dump(path):
    output = subprocess.run([PROBES / "model_file_dump", path], stdout=subprocess.PIPE, text=True, check=True).stdout
    return {row["name"]: (row["type"], row["dims"], row["adler32"]) for row in map(json.loads, output.splitlines())}


@pytest.mark.parametrize(("tensors_per_part", "alignment"), [(0, None), (0, 256), (7, None)])
def test_every_gguf_type(tmp_path, tensors_per_part, alignment):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama", split_max_tensors=tensors_per_part)
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_array("nested", [[1, 2], [3]])
    random = np.random.default_rng(1)
    expected = {}
    for kind, (block_values, block_bytes) in gguf.GGML_QUANT_SIZES.items():
        # Q8_1 holds activations, never weights, and some releases of the package give it an obsolete size.
        if kind.name == "Q8_1":
            continue
        data = random.integers(0, 256, (2, 3, 5 * block_bytes), dtype=np.uint8)
        writer.add_tensor(f"w.{kind.name}", data, raw_dtype=kind)
        expected[f"w.{kind.name}"] = (kind.name, [5 * block_values, 3, 2], zlib.adler32(data))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    parts = sorted(tmp_path.iterdir())
    assert (len(parts) > 1) == (tensors_per_part > 0)
    assert dump(parts[-1]) == expected


@pytest.mark.parametrize("shard_bytes", [10**9, 300])
def test_every_safetensors_type(tmp_path, shard_bytes):
    torch.manual_seed(1)
    tensors = {name: (torch.rand(2, 3, 5) * 100).to(dtype) for name, dtype in SAFETENSORS_TYPES.items()}
    save_torch_state_dict(tensors, tmp_path, max_shard_size=shard_bytes)

    assert (tmp_path / "model.safetensors.index.json").exists() == (shard_bytes == 300)
    assert dump(tmp_path) == {
        name: (name, [5, 3, 2], zlib.adler32(tensor.view(torch.uint8).numpy())) for name, tensor in tensors.items()
    }
