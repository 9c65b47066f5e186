"""Writes tests/fixtures/heads: tiny MTP layers and a Gemma 4 assistant, and what transformers has them guess.

NAME.guesses holds the text's tokens as int32s. Then, for each count of settled tokens past PROMPT, come the first
KEPT float32 logits of two guesses in a row; the second follows the text's own next token. The GGUFs come from
llama.cpp's converter, so LLAMA_CPP must name a checkout.
"""

import copy
import json
import shutil
import tempfile
from pathlib import Path

import model_converter
import model_ollama
import model_specs
import models
import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.modeling_layers import MtpLayer

FOLDER = models.FOLDER.parent / "heads"
PROMPT, KEPT = 70, 8
TOKENS = torch.from_numpy(np.random.default_rng(1).integers(0, 256, (1, 110)))
SETTLED = range(PROMPT + 1, TOKENS.shape[1])
MTP_NAMES = {"eh_proj": "fc", "enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "post_norm": "norm"}


def write_guesses(name, logits):
    values = np.array([[row[:KEPT].numpy() for row in pair] for pair in logits], "<f4")
    (FOLDER / f"{name}.guesses").write_bytes(TOKENS.numpy().astype("<i4").tobytes() + values.tobytes())


def add_mtp_layer(model, folder):
    config = copy.deepcopy(model.config)
    config.layer_types = ["full_attention"]
    layer = MtpLayer(config, type(model.model.layers[0]), type(model.model.norm), 0).eval()
    models.randomize(layer, np.random.default_rng(2), torch.float16)
    tensors = load_file(folder / "model.safetensors")
    for name, value in layer.state_dict().items():
        module, rest = name.split(".", 1)
        tensors[f"mtp.{MTP_NAMES.get(module, 'layers.0')}.{rest}"] = value.half().contiguous()
    save_file(tensors, folder / "model.safetensors")
    settings = json.loads((folder / "config.json").read_text()) | {"mtp_num_hidden_layers": 1}
    (folder / "config.json").write_text(json.dumps(settings, indent=2) + "\n")
    return layer


def mtp_guesses(model, layer):
    def run(hidden):
        count = hidden.shape[1]
        embeddings = model.model.embed_tokens(TOKENS[:, 1 : count + 1])
        positions = torch.arange(1, count + 1)[None]
        rotations = model.model.rotary_emb(embeddings, positions[None].expand(3, -1, -1))
        mask = torch.full((1, 1, count, count), -torch.inf).triu(1)
        return layer(embeddings, hidden, rotations, mask, positions, None)[:, -1:]

    hidden = model.model(input_ids=TOKENS).last_hidden_state
    for count in SETTLED:
        first = run(hidden[:, : count - 1])
        second = run(torch.cat([hidden[:, : count - 1], first], 1))
        yield model.lm_head(first)[0, 0], model.lm_head(second)[0, 0]


def write_own_layer():
    """A dense model that holds its layer, in both containers."""
    kinds = ["linear_attention", "full_attention"]
    config = model_specs.qwen35("qwen3_5_text", layer_types=kinds, full_attention_interval=2, linear_num_value_heads=2)
    model, folder = models.create(config), FOLDER / "qwen35"
    models.randomize(model, np.random.default_rng(3), torch.float16)
    models.write_folder(model, model_specs.Spec(config, storage="F16"), folder, {})
    write_guesses("qwen35", mtp_guesses(model, add_mtp_layer(model, folder)))
    model_converter.convert(folder, FOLDER / "qwen35.gguf")


def write_side_layer():
    """A layer of experts in a file of its own, for the model qwen35moe."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(models.FOLDER / "qwen35moe", Path(scratch) / "model"))
        model = models.load(folder)
        write_guesses("qwen35moe", mtp_guesses(model, add_mtp_layer(model, folder)))
        model_converter.convert(folder, FOLDER / "mtp-qwen35moe.gguf", mtp_only=True)
    changes = model_ollama.mtp_changes(model.config.layer_types, model.config.num_key_value_heads)
    model_ollama.write(FOLDER / "mtp-qwen35moe.gguf", FOLDER / "ollama-qwen35moe.gguf", changes)


def assistant_guesses(model, assistant):
    for count in SETTLED:
        seen = model.model(input_ids=TOKENS[:, : count - 1], return_shared_kv_states=True)
        states, hidden, pair = dict(seen.shared_kv_states), seen.last_hidden_state[:, -1:], []
        # While it decodes, the model's cache holds no more than the window.
        window = model.config.sliding_window
        states["sliding_attention"] = tuple(part[:, :, -window:] for part in states["sliding_attention"])
        for place in count - 1, count:
            embedding = model.get_input_embeddings()(TOKENS[:, place : place + 1])
            inputs = {"inputs_embeds": torch.cat([embedding, hidden], -1), "position_ids": torch.tensor([[count - 1]])}
            output = assistant(**inputs, shared_kv_states=states)
            hidden = output.last_hidden_state
            pair.append(output.logits[0, 0])
        yield pair


def write_assistant():
    """For the model gemma4."""
    sizes = {"hidden_size": 16, "num_key_value_heads": 1, "num_kv_shared_layers": 2, "vocab_size_per_layer_input": 0}
    text = model_specs.gemma4(final_logit_softcapping=None, **sizes)
    config = {"model_type": "gemma4_assistant", "text_config": text, "backbone_hidden_size": 32}
    assistant, folder = models.create(config), FOLDER / "gemma4-assistant"
    models.randomize(assistant, np.random.default_rng(4), torch.float16)
    for name, value in assistant.named_parameters():
        if name.endswith("q_norm.weight"):
            value.data /= 4  # nothing else scales its scores
    models.write_folder(assistant, model_specs.Spec(config, storage="F16"), folder, {})
    write_guesses("gemma4", assistant_guesses(models.load(models.FOLDER / "gemma4"), assistant))
    model_converter.convert(folder, FOLDER / "mtp-gemma4.gguf")


@torch.no_grad()
def main():
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    write_assistant()
    write_own_layer()
    write_side_layer()


if __name__ == "__main__":
    main()
