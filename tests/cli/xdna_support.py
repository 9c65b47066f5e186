"""Runs the program over the XDNA stand-in, and makes a model for it."""

import json
import random
import shutil
import struct
import sys

from harness import MODELS, ROOT, TROIKA

sys.path.append(str(ROOT / "tests/generate"))
import xdna_kernel as xdna_kernel  # noqa: E402

STAND_IN = TROIKA.parent / "tests/stand_ins/xdna/libxdna_stand_in.so"
KERNEL = ROOT / "tests/fixtures/xdna/kernel.xclbin"
AWQ = MODELS / "qwen2-awq128"
DEVICES = ("--devices", "cpu,npu", "-t", 1)


def with_stand_in(environment):
    """qemu must hand the library to the program that it runs, and not load it itself."""
    preload = {"QEMU_SET_ENV": f"LD_PRELOAD={STAND_IN}"} if TROIKA.name.endswith("qemu") else {"LD_PRELOAD": STAND_IN}
    return environment | preload | {"ASAN_OPTIONS": f"{environment.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0"}


def wide_model(folder):
    """Its feed-forward is padded from 896 to 1024, and gives each column of the array two strips of weights."""
    model = folder / "wide"
    shutil.copytree(AWQ, model, ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((AWQ / "config.json").read_text()) | {"hidden_size": 256, "intermediate_size": 896}
    (model / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    seeded, header, data = random.Random(1), {}, bytearray()

    def add(name, dtype, shape, content):
        header[f"model.{name}"] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [len(data), len(data) + len(content)],
        }
        data.extend(content)

    def add_floats(name, shape, low, high):
        values = [seeded.uniform(low, high) for _ in range(shape[0] * (shape[1:] or [1])[0])]
        add(name, "F16", shape, struct.pack(f"<{len(values)}e", *values))

    add_floats("embed_tokens.weight", [config["vocab_size"], 256], -0.1, 0.1)
    add_floats("norm.weight", [256], 0.5, 1.5)
    shapes = {"self_attn.q": (256, 256), "self_attn.k": (256, 128), "self_attn.v": (256, 128)}
    shapes |= {"self_attn.o": (256, 256), "mlp.gate": (256, 896), "mlp.up": (256, 896), "mlp.down": (896, 256)}
    for layer in "layers.0", "layers.1":
        add_floats(f"{layer}.input_layernorm.weight", [256], 0.5, 1.5)
        add_floats(f"{layer}.post_attention_layernorm.weight", [256], 0.5, 1.5)
        for name, (k, n) in shapes.items():
            add(f"{layer}.{name}_proj.qweight", "I32", [k, n // 8], seeded.randbytes(k * n // 2))
            add(f"{layer}.{name}_proj.qzeros", "I32", [k // 128, n // 8], seeded.randbytes(k * n // 256))
            add_floats(f"{layer}.{name}_proj.scales", [k // 128, n], 0.003, 0.01)
            if name[-2:] in (".q", ".k", ".v"):
                add_floats(f"{layer}.{name}_proj.bias", [n], -0.5, 0.5)
    text = json.dumps(header).encode()
    (model / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    return model
