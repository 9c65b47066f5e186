"""troika's logits against transformers': the real model, every tensor type, rare options, and converted GGUFs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "generate"))

import blocks
import model_gguf
import model_specs
import models

PROBES = Path(os.environ.get("TROIKA_PROBES", "build/tests"))
TOLERANCE = 1e-3
PROMPT = (
    "The lighthouse keeper climbed 214 steps each evening. In 1893 a storm broke the lamp, so she kept a fire "
    "burning on the gallery until dawn. Three ships passed safely that night. Write a short poem about her, then "
    "a Python function that counts the steps she climbed in a leap year."
)
# The converter knows tokenizers by a list of hashes, which lacks the tiny one. The logits do not need it.
CONVERT_WITHOUT_VOCABULARY = """
import json, pathlib, runpy, sys
import conversion
output, *folders = map(pathlib.Path, sys.argv[1:])
for folder in folders:
    architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
    conversion.get_model_class(architecture).set_vocab = lambda self: None
    sys.argv[1:] = [str(folder), "--outtype", "f32", "--outfile", f"{output / folder.name}.gguf"]
    if architecture.startswith("Qwen3_5"):  # the fixtures have no whole layer for multi-token prediction
        sys.argv.append("--no-mtp")
    runpy.run_path("convert_hf_to_gguf.py", run_name="__main__")
"""
CONVERTIBLE = [name for name, spec in model_specs.SPECS.items() if spec.gguf and not spec.converted]


def troika(path, tokens, context=0):
    command = [PROBES / "logits", path, str(context), *map(str, tokens)]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return np.frombuffer(output, np.float32).reshape(len(tokens), -1)


def assert_close(found, expected, tolerance):
    assert found.shape == expected.shape
    error = np.abs(found - expected).max()
    print(f"largest error {error:.1e}")
    assert error <= tolerance


def divergence(found, expected):
    ours, theirs = (torch.tensor(values, dtype=torch.float64).log_softmax(-1) for values in (found, expected))
    mean = (theirs.exp() * (theirs - ours)).sum(-1).mean().item()
    print(f"mean KL divergence {mean:.1e}")
    return mean


def assert_matches_transformers(path, folder, tokens, tolerance=TOLERANCE):
    """With the KV cache rounded on both sides, so that the tolerance is left for faults."""
    model = models.load(folder)
    expected = models.logits(model, tokens, models.HalfCache(model))
    assert_close(troika(path, tokens, len(tokens)), expected, tolerance)


def run_in_llama_cpp(*arguments):
    if not os.environ.get("LLAMA_CPP"):
        pytest.skip("LLAMA_CPP does not name a llama.cpp checkout")
    subprocess.run([sys.executable, "-B", *arguments], cwd=os.environ["LLAMA_CPP"], check=True)


@pytest.fixture(scope="module")
def converted_fixtures(tmp_path_factory):
    output = tmp_path_factory.mktemp("converted")
    run_in_llama_cpp("-c", CONVERT_WITHOUT_VOCABULARY, output, *(models.FOLDER / name for name in CONVERTIBLE))
    return output


@pytest.fixture(scope="module")
def real():
    """The real model's folder, and the tokens of a chat."""
    patterns = ["*.json", "*.txt", "model.safetensors"]
    folder = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    chat = tokenizer.apply_chat_template([{"role": "user", "content": PROMPT}], add_generation_prompt=True)
    return folder, chat["input_ids"]


def test_real_model(real):
    folder, tokens = real
    model = models.load(folder)
    found, expected = troika(folder, tokens), models.logits(model, tokens)
    # Rounding the KV cache to F16 moves a trained model's logits past 1e-3 in transformers too: allow twice that much.
    rounding = np.abs(models.logits(model, tokens, models.HalfCache(model)) - expected).max()
    print(f"an F16 cache moves transformers by {rounding:.1e}")
    assert_close(found, expected, 2 * rounding)
    assert divergence(found, expected) < 1e-5
    assert (found.argmax(-1) == expected.argmax(-1)).all()


def test_real_model_converted(real, tmp_path):
    folder, tokens = real
    converted = tmp_path / "model.gguf"
    run_in_llama_cpp("convert_hf_to_gguf.py", folder, "--outtype", "f32", "--outfile", converted)
    found, expected = troika(converted, tokens), troika(folder, tokens)
    converted.unlink()
    # Reordered heads sum in another order, which flips a few roundings in the KV cache.
    assert_close(found, expected, 0.05)


@pytest.mark.parametrize("name", CONVERTIBLE)
def test_fixture_converted(name, converted_fixtures):
    folder, config = models.FOLDER / name, model_specs.SPECS[name].config
    # The converter drops these two windows, so the sequence must fit in them.
    tokens = models.TOKENS[: config["sliding_window"]] if name in ("mistral", "qwen2-yarn") else models.TOKENS
    # From an F16 folder, it adds 1 to the norms and takes the decay rates' exponentials in F16.
    tolerance = 3 * TOLERANCE if name == "qwen35moe" else TOLERANCE
    assert_matches_transformers(converted_fixtures / f"{name}.gguf", folder, tokens, tolerance)


def steps(inputs, kind):
    """The step of each 8-bit input, in the formats of src/kernel/layout.h."""
    size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][0]

    def largest(values, size):
        return values.unflatten(-1, (-1, size)).abs().amax(-1).repeat_interleave(size, -1) / 127

    def sums(values, size):
        return values.unflatten(-1, (-1, size)).sum(-1).repeat_interleave(size, -1)

    cpu = Path("/proc/cpuinfo").read_text()
    kernels = os.environ.get("TROIKA_KERNELS", "avx512-zen" if "avx512_vnni" in cpu and "AuthenticAMD" in cpu else cpu)
    if kernels == "avx512-zen" and kind in ("Q4_0", "Q4_1", "Q4_K"):
        reach = torch.where(torch.arange(inputs.shape[-1]) % 32 < 16, inputs * (127 / 120), inputs)
    else:
        reach = inputs
    if "vnni" not in kernels and kernels != "avx512-zen":
        is_paired = kind in ("Q8_0", "IQ4_NL", "IQ4_XS", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS")
        return largest(inputs, size).maximum(largest(sums(inputs, 2), size) * is_paired)
    if bound := 762 if kind in ("IQ2_XS", "IQ2_S") else 1023 if kind.endswith("_K") or kind == "IQ1_M" else 0:
        return largest(reach, 256).maximum(largest(sums(inputs.abs(), 16), 256) * 127 / (bound - 8))
    return largest(reach, 256) / 2 ** (largest(reach, 256) / largest(reach, 32)).log2().floor().clamp(max=24)


def round_inputs(module, kind):
    """Makes a matmul round its input to 8 bits, as troika does for the weights' type."""

    def hook(_, inputs):
        return (inputs[0] / steps(inputs[0], kind)).round() * steps(inputs[0], kind)

    module.register_forward_pre_hook(hook)


def random_matrix(rng, kind, like):
    """Blocks of random codes, scaled to weights with no mean and the deviation of those in `like`."""
    data = blocks.random_blocks(rng, kind, like.numel())
    offsets = blocks.TYPES[kind]

    def values(*scales):
        for offset, scale in zip(offsets, scales, strict=False):
            blocks.set_scale(data, kind, offset, np.broadcast_to(scale, len(data)))
        return blocks.dequantize(data, kind)

    minimum = -values(1, 0).mean() / values(0, 1).mean() if len(offsets) == 2 else 0
    scales = rng.choice([-1.2, -0.8, 0.8, 1.2], len(data)) * like.std().item() / values(1, minimum).std()
    weights = values(scales, scales * minimum).reshape(like.shape)
    return data.reshape(len(like), -1), torch.from_numpy(weights)


@pytest.mark.parametrize("kinds", [[kind] for kind in blocks.TYPES] + [list(blocks.TYPES)], ids="+".join)
def test_quantized_types(kinds, tmp_path):
    rng = np.random.default_rng(2)
    model = models.create(model_specs.text("qwen3", hidden_size=256, intermediate_size=512, head_dim=64))
    models.randomize(model, rng)
    stored = {}
    for name, value in model.named_parameters():
        if value.ndim == 2:
            kind = kinds[len(stored) % len(kinds)]
            data, value.data = random_matrix(rng, kind, value.data)
            stored[name] = kind, data
    model_gguf.write(model, tmp_path / "model.gguf", blocks=stored)
    found, expected = troika(tmp_path / "model.gguf", models.TOKENS), models.logits(model, models.TOKENS)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            round_inputs(module, stored[f"{name}.weight"][0])
    rounded = models.logits(model, models.TOKENS)
    error, rounding = (np.linalg.norm(values - expected) / np.linalg.norm(expected) for values in (found, rounded))
    print(f"relative error {error:.2%}; 8-bit activations move transformers by {rounding:.2%}")
    assert error < 1.25 * rounding


@pytest.mark.parametrize("kind", ["MXFP4", *blocks.CODEBOOK_TYPES])
def test_quantized_experts(kind, tmp_path):
    """Against the gguf package's values in a file of floats. Tokens take every expert, as in test_awq_experts."""
    rng = np.random.default_rng(4)
    sizes = {"hidden_size": 256, "moe_intermediate_size": 256, "num_experts": 4, "num_experts_per_tok": 4}
    model = models.create(model_specs.text("qwen3_moe", **sizes))
    models.randomize(model, rng)
    stored, plain = {}, {}
    for name, values in model_gguf.converted_weights(model):
        if values.ndim == 3:
            data, weights = random_matrix(rng, kind, torch.tensor(values))
            stored[name], plain[name] = (kind, data.reshape(*values.shape[:2], -1)), ("F32", weights.numpy())
    assert stored
    model_gguf.write(model, tmp_path / "stored.gguf", blocks=stored)
    model_gguf.write(model, tmp_path / "plain.gguf", blocks=plain)
    found, expected = (troika(tmp_path / name, models.TOKENS) for name in ("stored.gguf", "plain.gguf"))
    assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize(("key_size", "value_size", "taps"), [(6, 40, 2), (40, 7, 5)])
def test_recurrent_heads_of_other_sizes(key_size, value_size, taps, tmp_path):
    sizes = {"linear_key_head_dim": key_size, "linear_value_head_dim": value_size, "linear_conv_kernel_dim": taps}
    model = models.create(model_specs.qwen35("qwen3_5_text", num_hidden_layers=4, attention_bias=True, **sizes))
    models.randomize(model, np.random.default_rng(3))
    model.save_pretrained(tmp_path)
    model_gguf.write(model, tmp_path / "model.gguf")
    for path in (tmp_path, tmp_path / "model.gguf"):
        assert_matches_transformers(path, tmp_path, models.TOKENS)


def test_awq_experts(tmp_path):
    """Tokens take every expert, since rounded inputs would make a near tie fall either way."""
    plain, awq = (shutil.copytree(models.FOLDER / "qwen3moe", tmp_path / name) for name in ("plain", "awq"))
    tensors = {name: value.float() for name, value in load_file(plain / "model.safetensors").items()}
    replacements = models.quantize_awq(SimpleNamespace(named_parameters=tensors.items), 32)
    packed = {
        key: part for name, value in tensors.items() for key, part in replacements.get(name, {name: value}).items()
    }
    config = json.loads((plain / "config.json").read_text()) | {"num_experts_per_tok": 8}
    quantization = {"quantization_config": {"quant_method": "awq", "group_size": 32}}
    for folder, stored, settings in ((plain, tensors, config), (awq, packed, config | quantization)):
        save_file({name: value.contiguous() for name, value in stored.items()}, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(settings))
    assert_close(troika(awq, models.TOKENS), models.logits(models.load(plain), models.TOKENS), 2e-2)


YARN, LONGROPE = model_specs.YARN, model_specs.LONGROPE


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("llama", {"rope_scaling": None, "rope_theta": "-", "rms_norm_eps": "-"}),
        ("llama", {"rope_scaling": "-", "rope_theta": "-", "rope_parameters": model_specs.LLAMA3 | {"rope_theta": 90}}),
        ("llama", {"rope_scaling": YARN | {"beta_fast": 8, "beta_slow": 2, "truncate": False}}),
        ("llama", {"rope_scaling": YARN | {"attention_factor": 0.9}}),
        ("llama", {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 0.5}}),
        ("llama", {"rope_scaling": {"type": "yarn", "factor": 2.0}}),
        ("llama", {"tie_word_embeddings": True}),
        ("mistral", {"sliding_window": None}),
        ("mistral", {"layer_types": ["sliding_attention", "full_attention"]}),
        ("phi3", {"rope_scaling": LONGROPE | {"type": "su"}}),
        ("phi3", {"rope_scaling": LONGROPE | {"type": "yarn", "factor": 4.0}}),
        ("phi3", {"rope_scaling": LONGROPE | {"attention_factor": 1.1}}),
        ("phi3", {"original_max_position_embeddings": 64}),
        ("qwen3moe", {"norm_topk_prob": "-"}),
        ("qwen3moe", {"num_experts": "-", "num_local_experts": 8, "num_experts_per_tok": 1}),
        ("qwen3moe", {"use_sliding_window": True, "sliding_window": 9}),
        ("qwen35moe", {"rope_parameters": "-"}),
        ("qwen35moe", {"rope_parameters": YARN | {"rope_theta": 500.0, "partial_rotary_factor": 0.5}}),
        ("gemma4-dense", {"model_type": "gemma4_unified_text", "hidden_size_per_layer_input": "-"}),
        ("granite4", {"position_embedding_type": "nope"}),
        ("smollm3", {"no_rope_layers": [0, 1, 0, 1]}),
        ("gemma3", {"rope_parameters": "-", "layer_types": "-", "query_pre_attn_scalar": "-"}),
        ("gemma3", {"rope_parameters": {"full_attention": YARN, "sliding_attention": {"type": "linear", "factor": 2}}}),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_options(name, changes, tmp_path):
    """A fixture's weights under another config.json; "-" removes a key."""
    folder = shutil.copytree(models.FOLDER / name, tmp_path / name)
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({key: value for key, value in config.items() if value != "-"}))
    assert_matches_transformers(folder, folder, models.TOKENS)
