"""troika's log-probabilities against llama.cpp's, on the same GGUFs."""

import os
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from test_logits import model_gguf, model_specs, models, troika

CONTEXT = 256
TEXT = "The lighthouse keeper climbed 214 steps each evening, and three ships passed safely that night. " * 9
NAMES = ["qwen3moe", "qwen35", "qwen35moe"]


def run_tool(name, *arguments):
    if not os.environ.get("LLAMA_CPP"):
        pytest.skip("LLAMA_CPP does not name a built llama.cpp checkout")
    command = [Path(os.environ["LLAMA_CPP"]) / "build/bin" / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stderr


def both_results(path):
    """Ours and theirs. llama-perplexity saves the second half of a chunk, as 16-bit steps above each row's floor."""
    text, saved = path.with_suffix(".txt"), path.with_suffix(".saved")
    text.write_text(TEXT)
    options = ["-c", str(CONTEXT), "-b", str(CONTEXT), "--chunks", "1", "-t", "1", "-fa", "off"]
    run_tool("llama-perplexity", "-m", path, "-f", text, "--kl-divergence-base", saved, *options)
    data = saved.read_bytes()
    n_vocab, *_ = np.frombuffer(data, "<i4", 1, 12)
    tokens = np.frombuffer(data, "<i4", CONTEXT, 20)
    layout = np.dtype([("step", "<f4"), ("floor", "<f4"), ("codes", "<u2", n_vocab + n_vocab % 2)])
    rows = np.frombuffer(data, layout, offset=20 + tokens.nbytes)
    theirs = rows["floor"][:, None] + rows["step"][:, None] * rows["codes"][:, :n_vocab]
    ours = torch.tensor(troika(path, tokens)).log_softmax(-1).numpy()[CONTEXT // 2 : -1]
    assert ours.shape == theirs.shape
    return ours, theirs


@pytest.mark.parametrize("name", NAMES)
def test_float_weights(name, tmp_path):
    model_gguf.write(models.load(models.FOLDER / name), tmp_path / "model.gguf")
    ours, theirs = both_results(tmp_path / "model.gguf")
    error = np.abs(ours - theirs).max()
    print(f"largest error {error:.1e}")
    assert error < 1e-3


@pytest.mark.parametrize("name", [name for name, spec in model_specs.SPECS.items() if spec.converted])
def test_the_converters_file(name, tmp_path):
    """llama.cpp rounds its matmuls' inputs to F16, and so may choose other experts at a near tie."""
    # It also rounds the ramp of gpt-oss's YaRN whatever the file says, so the copy asks for that.
    flag = b"rope.scaling.yarn_truncate\x07\0\0\0"
    data = (models.FOLDER / f"{name}.gguf").read_bytes()
    (tmp_path / "model.gguf").write_bytes(data.replace(flag + b"\0", flag + b"\1"))
    ours, theirs = both_results(tmp_path / "model.gguf")
    errors = np.abs(ours - theirs).max(axis=1)
    print(f"median error {np.median(errors):.1e}, largest {errors.max():.1e}")
    assert np.quantile(errors, 0.9) < (2e-2 if "mxfp4" in name else 2e-3)


@pytest.mark.parametrize("name", NAMES)
def test_q4_k_m(name, tmp_path):
    """With real head sizes and several slabs. Tokens take every expert, since a near tie would fall either way."""
    sizes = {"hidden_size": 512, "intermediate_size": 256, "head_dim": 256, "num_hidden_layers": 2}
    config = model_specs.SPECS[name].config
    config = config.get("text_config", config) | sizes
    if "num_experts" in config:
        config |= {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 512}
    if "linear_key_head_dim" in config:
        config |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
        config["layer_types"] = ["linear_attention", "full_attention"]
    model = models.create(config)
    models.randomize(model, np.random.default_rng(1))
    model_gguf.write(model, tmp_path / "float.gguf")
    run_tool("llama-quantize", tmp_path / "float.gguf", tmp_path / "model.gguf", "Q4_K_M", "1")
    ours, theirs = both_results(tmp_path / "model.gguf")
    unquantised, _ = both_results(tmp_path / "float.gguf")
    error, quantising = (np.std(values - theirs) / np.std(theirs) for values in (ours, unquantised))
    print(f"relative error {error:.2%}; quantising the weights moves the result by {quantising:.2%}")
    assert error < quantising / 4


def random_blocks(kind, like, rng):
    """Any bytes are valid blocks, given a finite scale. This one gives them about the spread of `like`."""
    n_weights, n_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (like.size // n_weights, n_bytes), np.uint8)
    halves, scale = blocks.view("<u2"), 1
    for _ in range(2):
        bits = np.float16(scale).view("<u2")
        if kind.name == "IQ1_M":
            halves[:, -4:] = halves[:, -4:] & 0xFFF | (bits >> np.arange(0, 16, 4) & 15) << 12
        else:
            halves[:, 0] = bits
        scale *= like.std() / gguf.dequantize(blocks, kind).std()
    return blocks.reshape(len(like), -1)


@pytest.mark.parametrize("name", ["IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"])
def test_codebook_types(name, tmp_path):
    """Each side rounds a matmul's input in its own way, so the same weights as floats say which is nearer."""
    kind, rng = gguf.GGMLQuantizationType[name], np.random.default_rng(1)
    sizes = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64, "num_hidden_layers": 1}
    model = models.create(model_specs.SPECS["qwen3"].config | sizes)
    models.randomize(model, rng)
    model_gguf.write(model, tmp_path / "source.gguf")
    source = gguf.GGUFReader(tmp_path / "source.gguf")
    packed, floats = (gguf.GGUFWriter(tmp_path / f"{file}.gguf", "qwen3") for file in ("packed", "floats"))
    for tensor in source.tensors:
        if tensor.name.startswith("blk.") and tensor.data.ndim == 2:
            blocks = random_blocks(kind, gguf.dequantize(tensor.data, tensor.tensor_type), rng)
            packed.add_tensor(tensor.name, blocks, raw_dtype=kind)
            floats.add_tensor(tensor.name, gguf.dequantize(blocks, kind))
        else:
            for writer in packed, floats:
                writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    for writer in packed, floats:
        for key, entry in source.fields.items():
            if not key.startswith(("GGUF.", "general.")):
                writer.add_key_value(key, entry.contents(), *entry.types)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    ours, theirs = both_results(tmp_path / "packed.gguf")
    _, exact = both_results(tmp_path / "floats.gguf")
    apart, our_error, their_error = (
        np.std(gap) / np.std(exact) for gap in (ours - theirs, ours - exact, theirs - exact)
    )
    print(f"{apart:.2%} apart; from the floats' result, ours is {our_error:.2%} and theirs {their_error:.2%}")
    assert apart < 0.05
    assert our_error < 1.2 * their_error
