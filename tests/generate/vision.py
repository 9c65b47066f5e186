"""Makes tiny models that see, in the three containers, and what transformers replies to chats with images.

Usage: PYTHONPATH=LLAMA_CPP:LLAMA_CPP/gguf-py python tests/generate/vision.py [NAME...]
The mmproj files come from llama.cpp's converter. Ollama's are those, respelt as its compatibility layer describes."""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import conversion
import gguf
import model_specs
import model_tokenizer
import numpy as np
import safetensors.torch
import torch
import transformers
from PIL import Image

FOLDER = Path(__file__).resolve().parents[1] / "fixtures/vision"
N_REPLY = 6
ROWS_AND_COLUMNS = [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)]
CONTROL = [
    *("<fake_token_around_image>", "<image>", "<global-img>", "<end_of_utterance>", *ROWS_AND_COLUMNS),
    *("<start_of_image>", "<end_of_image>", "<image_soft_token>"),
    *("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"),
    *("<|image>", "<image|>", "<|image|>", "<|video|>", "<|audio|>"),
]
model_tokenizer.CONTROL += CONTROL
model_tokenizer.TOKENS += CONTROL
ID = model_tokenizer.TOKENS.index


def template(image, text="part.text", opening="'\n'"):
    """Like the published ones, each has its own habits with spaces. SmolVLM's reads only lists of parts."""
    return (
        "{% for turn in messages %}<|im_start|>{{ turn.role }}{{ " + opening + " }}"
        "{% if turn.content is string and " + str("<image>" not in image) + " %}{{ turn.content }}{% else %}"
        "{% for part in turn.content %}{% if part.type == 'image' %}" + image + "{% else %}{{ " + text + " }}"
        "{% endif %}{% endfor %}{% endif %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
    )


def text(config):
    return config | {"vocab_size": len(model_tokenizer.TOKENS), "pad_token_id": 0}


SIZES = {"hidden_size": 16, "intermediate_size": 24, "patch_size": 3}
SIGLIP = SIZES | {"num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 24, "layer_norm_eps": 1e-6}


def smolvlm(tokenizer):
    config = {
        "text_config": text(model_specs.text("llama", architectures=["VLlama3ForCausalLM"])),
        "vision_config": SIGLIP,
        "scale_factor": 2,
    }
    images = transformers.Idefics3ImageProcessorPil(size={"longest_edge": 60}, max_image_size={"longest_edge": 24})
    chat = template("<image>", opening="':' if turn.content[0].type == 'image' else ': '")
    processor = transformers.Idefics3Processor(images, tokenizer(), image_seq_len=16, chat_template=chat)
    return transformers.Idefics3Config(**config, image_token_id=ID("<image>"), pad_token_id=0), processor


def gemma3(tokenizer):
    marks = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    language = text(model_specs.gemma(num_hidden_layers=6, rope_local_base_freq=1e4))
    config = transformers.Gemma3Config(
        text_config=language,
        vision_config=SIGLIP | {"vision_use_head": False},
        mm_tokens_per_image=16,
        **{f"{name}_index": ID(token) for name, token in marks.items()},
    )
    images = transformers.Gemma3ImageProcessorPil(size={"height": 24, "width": 24}, image_seq_length=16)
    chat = template("<start_of_image>", "part.text | trim")
    return config, transformers.Gemma3Processor(images, tokenizer(marks), chat, image_seq_length=16)


def qwen(tokenizer, kind, language, **tower):
    tower |= SIZES | {"num_heads": 2, "out_hidden_size": 32, "num_position_embeddings": 25}
    marks = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
    ids = {f"{name}_token_id": ID(f"<|{token}|>") for name, token in marks.items()}
    half = [0.5] * 3
    images = transformers.Qwen2VLImageProcessorPil(
        size={"shortest_edge": 36 * 8, "longest_edge": 36 * 40}, patch_size=3, image_mean=half, image_std=half
    )
    chat = template("<|vision_start|><|image_pad|><|vision_end|>")
    processor = transformers.Qwen3VLProcessor(images, tokenizer(), transformers.Qwen3VLVideoProcessor(), chat)
    return kind(text_config=text(language), vision_config=tower, **ids), processor


def qwen3vl(tokenizer, kind=transformers.Qwen3VLConfig, name="qwen3_vl_text", **experts):
    rope = {"rope_type": "default", "rope_theta": 50.0, "mrope_section": [4, 2, 2], "mrope_interleaved": True}
    language = model_specs.text(name, head_dim=16, num_hidden_layers=3, rope_parameters=rope, **experts)
    del language["rope_theta"]
    return qwen(tokenizer, kind, language, depth=3, deepstack_visual_indexes=[0, 2])


def qwen35(tokenizer):
    layers = {"layer_types": ["linear_attention", "full_attention"], "linear_num_value_heads": 2}
    return qwen(tokenizer, transformers.Qwen3_5Config, model_specs.qwen35("qwen3_5_text", **layers), depth=2)


def gemma4(tokenizer, is_small=True):
    marks = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>", "audio_token": "<|audio|>"}
    small = {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": len(model_tokenizer.TOKENS)}
    language = model_specs.gemma4(
        final_logit_softcapping=None, **(small if is_small else {"use_bidirectional_attention": "vision"})
    )
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 256}
    tower = SIZES | heads | {"num_hidden_layers": 2, "use_clipped_linears": is_small, "standardize": not is_small}
    ids = {f"{name}_id": ID(token) for name, token in marks.items()} | {"video_token_id": ID("<|video|>")}
    config = transformers.Gemma4Config(text_config=text(language), vision_config=tower, **ids)
    images = transformers.Gemma4ImageProcessorPil(patch_size=3, max_soft_tokens=70)
    sound, video = transformers.Gemma4AudioFeatureExtractor(), transformers.Gemma4VideoProcessor()
    marks |= {"boa_token": "<|audio|>", "eoa_token": "<|audio|>"}
    chat = template("<|image|>", "part.text | trim")
    return config, transformers.Gemma4Processor(sound, images, tokenizer(marks), video, chat)


FAMILIES = {
    "smolvlm": smolvlm,
    "gemma3": gemma3,
    "qwen3vl": qwen3vl,
    "qwen3vlmoe": lambda tokenizer: qwen3vl(
        tokenizer,
        transformers.Qwen3VLMoeConfig,
        "qwen3_vl_moe_text",
        num_experts=3,
        num_experts_per_tok=2,
        moe_intermediate_size=8,
    ),
    "qwen35": qwen35,
    "gemma4": gemma4,
    "gemma4-large": lambda tokenizer: gemma4(tokenizer, is_small=False),
}


def say(words):
    return {"type": "text", "text": words}


def show(name):
    return {"type": "image", "image": name}


CHATS = {
    "two": [{"role": "user", "content": [show("wide.png"), show("tall.png"), say("WHAT")]}],
    "mixed": [
        {"role": "user", "content": [say("SEE "), show("tall.png"), say(" THIS")]},
        {"role": "assistant", "content": [say("YES")]},
        {"role": "user", "content": [show("wide.png")]},
    ],
}


def write_images():
    """Blotches, so that the parts of an image differ however far it is shrunk."""
    random = np.random.default_rng(0)
    for name, size in {"wide.png": (61, 35), "tall.png": (10, 22)}.items():
        blotches = Image.fromarray(random.integers(0, 256, (5, 6, 3), dtype=np.uint8))
        blotches.resize(size, Image.Resampling.NEAREST).save(FOLDER / name)


def randomize(model):
    """Every weight counts, and all are exact in F16."""
    generator = torch.Generator().manual_seed(1)
    for name, values in model.state_dict().items():
        noise = torch.randn(values.shape, generator=generator)
        if name.endswith(("_min", "_max")):
            noise = (1.2 + noise.abs() / 2) * (-1 if name.endswith("_min") else 1)
        elif values.ndim > 1:
            noise *= 0.5 if "pos" in name and "embed" in name else values[0].numel() ** -0.5
        else:
            noise = noise * 0.2 + (values.float().mean() > 0.5 or name.endswith("std_scale"))
        values.copy_(noise.half())


def reply(model, processor, chat):
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    images = [Image.open(FOLDER / part["image"]) for turn in chat for part in turn["content"] if "image" in part]
    inputs = processor(text=[prompt], images=[images], return_tensors="pt")
    n_prompt = inputs["input_ids"].shape[1]
    options = {
        "max_new_tokens": N_REPLY,
        "do_sample": False,
        "eos_token_id": None,
        "suppress_tokens": list(range(272, ID(CONTROL[-1]) + 1)),
    }
    done = model.generate(**inputs, **options, output_logits=True, return_dict_in_generate=True)
    tokens = done.sequences[0, n_prompt:].tolist()
    logprobs = [round(row[0].log_softmax(0)[token].item(), 5) for row, token in zip(done.logits, tokens, strict=True)]
    return {"prompt_tokens": n_prompt, "tokens": tokens, "logprobs": logprobs}


def convert(folder, path, is_tower):
    settings = conversion.ModelBase.load_hparams(folder, False)
    kind = conversion.ModelType.MMPROJ if is_tower else conversion.ModelType.TEXT
    converter_class = conversion.get_model_class(conversion.get_model_architecture(settings, kind), mmproj=is_tower)
    converter_class.no_mtp = True
    converter = converter_class(folder, gguf.LlamaFileType.MOSTLY_F16, path)
    if is_tower and "qwen" in folder.name:  # optional keys, without which these images would be enlarged
        converter.gguf_writer.add_vision_min_pixels(QWEN_KEYS["vision.shortest_edge"])
        converter.gguf_writer.add_vision_max_pixels(QWEN_KEYS["vision.longest_edge"])
    converter.set_vocab = lambda: model_tokenizer.write_to_gguf(converter.gguf_writer)
    if is_tower and folder.name == "smolvlm":  # as the converter used to name them
        swaps = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
        name_of = converter.map_tensor_name
        converter.map_tensor_name = lambda *given: re.sub("ffn_up|ffn_down", lambda m: swaps[m[0]], name_of(*given))
    converter.write()


QWEN_IN_OLLAMA = {
    "v.position_embd": "v.pos_embed",
    "v.patch_embd": "v.patch_embed",
    "v.post_ln": "v.merger.norm",
    "mm.0": "v.merger.linear_fc1",
    "mm.2": "v.merger.linear_fc2",
    "ffn_up": "mlp.linear_fc1",
    "ffn_down": "mlp.linear_fc2",
    ".ln": ".norm",
    "deepstack.0": "deepstack_merger.0",
    "deepstack.2": "deepstack_merger.1",
    ".fc": ".linear_fc",
}
GEMMA3_IN_OLLAMA = {
    "_embd": "_embedding",
    "post_ln": "post_layernorm",
    ".ln": ".layer_norm",
    "attn_out": "attn_output",
    "ffn_up": "mlp.fc1",
    "ffn_down": "mlp.fc2",
    "mm.": "mm.mm_",
}
QWEN_KEYS = {"vision.spatial_merge_size": 2, "vision.shortest_edge": 36 * 8, "vision.longest_edge": 36 * 40}
OLLAMA = {
    "gemma3": (GEMMA3_IN_OLLAMA, {"vision.image_size": 24, "mm.tokens_per_image": 16}),
    "qwen3vl": (QWEN_IN_OLLAMA, QWEN_KEYS | {"vision.deepstack_visual_indexes": [0, 2]}),
    "qwen35": (QWEN_IN_OLLAMA, QWEN_KEYS),
    "gemma4": ({}, {}),
}


def ollama_tensors(tower, renames):
    tensors = {tensor.name: np.array(tensor.data) for tensor in tower.tensors}
    if "v.patch_embd.weight.1" in tensors:
        frames = np.stack([tensors["v.patch_embd.weight"], tensors.pop("v.patch_embd.weight.1")], axis=2)
        tensors["v.patch_embd.weight"] = frames.reshape(-1, *frames.shape[2:])
    for name, values in tensors.items():
        for old, new in renames.items():
            name = name.replace(old, new)
        if "attn_qkv" in name:
            yield from zip((name.replace("qkv", part) for part in "qkv"), np.split(values, 3), strict=True)
        else:
            yield name, values


def write_as_ollama(text_path, tower_path, path, renames, keys):
    language, tower = gguf.GGUFReader(text_path), gguf.GGUFReader(tower_path)
    writer = gguf.GGUFWriter(path, language.fields["general.architecture"].contents())
    for name, entry in language.fields.items():
        if not name.startswith(("GGUF.", "general.")) and "deepstack" not in name:
            writer.add_key_value(name, entry.contents(), *entry.types)
    for key in ("block_count", "embedding_length", "attention.head_count", "patch_size"):
        keys = keys | {f"vision.{key}": tower.fields[f"clip.vision.{key}"].contents()}
    for key, value in keys.items():
        writer.add_key_value(f"{writer.arch}.{key}", value, gguf.GGUFValueType.get_type(value))
    for name, values in [*((t.name, t.data) for t in language.tensors), *ollama_tensors(tower, renames)]:
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def with_experts_transposed(folder, scratch):
    """The converter knows only the layout in which Qwen3-VL's experts were first published."""
    copy = Path(shutil.copytree(folder, scratch / folder.name))
    weights = safetensors.torch.load_file(copy / "model.safetensors")
    weights |= {key: value.mT.contiguous() for key, value in weights.items() if ".experts." in key}
    safetensors.torch.save_file(weights, copy / "model.safetensors")
    return copy


def make(name, scratch):
    def tokenizer(marks=None):
        return transformers.AutoTokenizer.from_pretrained(
            scratch, extra_special_tokens=marks or {}, pad_token="<|endoftext|>"
        )

    model_tokenizer.write_to_folder(scratch)
    config, processor = FAMILIES[name](tokenizer)
    model = transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval()
    randomize(model)
    golden = {chat: reply(model, processor, messages) for chat, messages in CHATS.items()}

    folder = FOLDER / name
    shutil.rmtree(folder, ignore_errors=True)
    model.half().save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    if name == "gemma3":  # as it is published
        weights = safetensors.torch.load_file(folder / "model.safetensors")
        weights = {key.replace("vision_tower.", "vision_tower.vision_model."): value for key, value in weights.items()}
        safetensors.torch.save_file(weights, folder / "model.safetensors")
    processor.image_processor.save_pretrained(folder)
    model_tokenizer.TEMPLATE = processor.chat_template
    model_tokenizer.write_to_folder(folder)
    paths = FOLDER / f"{name}-F16.gguf", FOLDER / f"mmproj-{name}-F16.gguf"
    convert(with_experts_transposed(folder, scratch), paths[0], is_tower=False)
    convert(folder, paths[1], is_tower=True)
    if name in ("smolvlm", "gemma3", "qwen3vl", "gemma4"):  # the header alone seeds the fuzz target
        header = paths[1].read_bytes()[: gguf.GGUFReader(paths[1]).data_offset]
        (FOLDER.parents[1] / f"fuzz/inputs/gguf/mmproj-{name}").write_bytes(header)
    if name in OLLAMA:
        write_as_ollama(*paths, FOLDER / f"ollama-{name}.gguf", *OLLAMA[name])
    return golden


def main(*names):
    FOLDER.mkdir(exist_ok=True)
    write_images()
    path = FOLDER / "golden.json"
    replies = json.loads(path.read_text())["replies"] if names else {}
    for name in names or FAMILIES:
        with tempfile.TemporaryDirectory() as scratch:
            replies[name] = make(name, Path(scratch))
        path.write_text(json.dumps({"chats": CHATS, "replies": replies}) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
