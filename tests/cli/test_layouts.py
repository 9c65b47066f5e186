"""The other ways in which converters lay out a model. Each must answer as the usual file does, to the bit."""

import json
import math
import shutil
import struct
from typing import NamedTuple

from harness import MODELS
from serving import ServerTest
from test_architectures import CONTROL, INTEGER, NORMAL, STRING, Header

F32, F16, PAIRED_MXFP4, Q8_0, BF16, MXFP4 = 0, 1, 4, 8, 30, 39
BYTES_OF_32 = {F32: 128, F16: 64, BF16: 64, Q8_0: 34, MXFP4: 17}


class Tensor(NamedTuple):
    dims: list
    kind: int
    data: bytes


class File(Header):
    """A GGUF whose tensors can be changed too."""

    def __init__(self, name):
        super().__init__(MODELS / f"{name}.gguf")
        self.at -= len(self.table)
        self.tensors = {}
        for _ in range(self.n_tensors):
            key, dims = self.read(STRING), [self.read(10) for _ in range(self.read(4))]
            kind, start = self.read(4), self.read(10)
            size = math.prod(dims) * BYTES_OF_32[kind] // 32
            self.tensors[key] = Tensor(dims, kind, self.weights[start : start + size])

    def layers_with(self, ending):
        layers = [name.removesuffix(ending) for name in self.tensors if name.endswith(ending)]
        assert layers
        return layers

    def join_qkv(self, layer, ending):
        parts = [self.tensors.pop(f"{layer}attn_{part}.{ending}") for part in "qkv"]
        dims = [*parts[0].dims[:-1], sum(part.dims[-1] for part in parts)]
        self.tensors[f"{layer}attn_qkv.{ending}"] = Tensor(dims, parts[0].kind, b"".join(part.data for part in parts))

    def interleave_gate_and_up(self, layer, ending):
        gate, up = (self.tensors.pop(f"{layer}ffn_{part}_exps.{ending}") for part in ("gate", "up"))
        *row, n_rows, n_experts = gate.dims
        rows = (pieces(part.data, len(part.data) // n_rows // n_experts) for part in (gate, up))
        data = b"".join(map(bytes.__add__, *rows))
        self.tensors[f"{layer}ffn_gate_up_exps.{ending}"] = Tensor([*row, 2 * n_rows, n_experts], gate.kind, data)

    def bytes(self):
        self.n_tensors, self.table, self.weights = len(self.tensors), b"", b""
        for name, (dims, kind, data) in self.tensors.items():
            self.table += self.text(name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, kind, len(self.weights))
            self.weights += data + bytes(-len(data) % 32)
        return super().bytes()


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def paired(block):
    codes = [byte & 15 for byte in block[1:]] + [byte >> 4 for byte in block[1:]]
    return block[:1] + bytes(low | high << 4 for low, high in pieces(codes, 2))


class Layouts(ServerTest):
    def check(self, name, changed):
        self.compare(MODELS / f"{name}.gguf", self.write("changed.gguf", changed.bytes()))

    def compare(self, *paths):
        options = ["--raw", "THE LIGHTHOUSE KEEPER CLIMBED 214 STEPS", "-n", 8, "--temp", 0, "--ignore-eos", "-t", 1]
        usual, other = (self.json("run", path, *options, "-c", 128)["logprobs"] for path in paths)
        self.assertEqual(len(usual), 8)
        self.assertEqual(other, usual)

    def test_ollamas_first_gpt_oss_joins_projections_and_has_its_own_mxfp4(self):
        file = File("gpt-oss-mxfp4-ollama")
        for layer in file.layers_with("attn_q.weight"):
            for ending in "weight", "bias":
                file.join_qkv(layer, ending)
                file.interleave_gate_and_up(layer, ending)
        self.check("gpt-oss-mxfp4", file)
        for layer in file.layers_with("ffn_down_exps.weight"):
            for name in f"{layer}ffn_gate_up_exps.weight", f"{layer}ffn_down_exps.weight":
                dims, kind, data = file.tensors[name]
                self.assertEqual(kind, MXFP4)
                file.tensors[name] = Tensor(dims, PAIRED_MXFP4, b"".join(map(paired, pieces(data, 17))))
        self.check("gpt-oss-mxfp4", file)

    def test_ollamas_converter_does_not_state_the_width_of_qwens_experts(self):
        file = File("qwen3moe")
        del file.encoded["qwen3moe.expert_feed_forward_length"]
        self.check("qwen3moe", file)

    def test_ollamas_gemma_3_has_more_tokens_than_embeddings(self):
        file = File("gemma3-ollama")
        n_rows = file.tensors["token_embd.weight"].dims[1]
        for key, kind, item in ("tokens", STRING, "<image_soft_token>"), ("token_type", INTEGER, CONTROL):
            items = file.values[f"tokenizer.ggml.{key}"]
            self.assertEqual(len(items), n_rows)
            file.set_list(f"tokenizer.ggml.{key}", kind, [*items, item])
        file.encoded.pop("gemma3.vocab_size", None)
        self.check("gemma3", file)

    def test_gemma_4_with_q_k_and_v_joined(self):
        """Published weights hold the unused K and V of layers that share them, so those are joined too."""
        file = File("gemma4")
        for sharing, source in (2, 0), (3, 1):
            for part in "kv":
                file.tensors[f"blk.{sharing}.attn_{part}.weight"] = file.tensors[f"blk.{source}.attn_{part}.weight"]
        for layer in file.layers_with("attn_v.weight"):
            file.join_qkv(layer, "weight")
        self.check("gemma4", file)

    def test_qwen3_vls_published_experts_are_transposed(self):
        folder = shutil.copytree(MODELS / "qwen3moe", self.folder / "published")
        config = json.loads((folder / "config.json").read_text()) | {"model_type": "qwen3_vl_moe_text"}
        config["rope_scaling"] = {"rope_type": "default", "mrope_section": [4, 2, 2], "mrope_interleaved": True}
        (folder / "config.json").write_text(json.dumps(config))
        stored = (folder / "model.safetensors").read_bytes()
        start = 8 + int.from_bytes(stored[:8], "little")
        table, tensors = json.loads(stored[8:start]), {}
        for name, entry in table.items():
            if "shape" in entry:
                tensors[name] = entry, stored[start:][slice(*entry["data_offsets"])]
        for layer in range(2):
            prefix = f"model.layers.{layer}.mlp.experts."
            for parts in ["gate", "up"], ["down"]:
                data = b""
                for expert in range(8):
                    values = pieces(b"".join(tensors.pop(f"{prefix}{expert}.{p}_proj.weight")[1] for p in parts), 2)
                    data += b"".join(b"".join(values[column::32]) for column in range(32))
                tensors[f"{prefix}{'_'.join(parts)}_proj"] = {"dtype": "F16", "shape": [8, 32, 32 * len(parts)]}, data
        table, weights = {}, b""
        for name, (entry, data) in tensors.items():
            table[name] = entry | {"data_offsets": [len(weights), len(weights) + len(data)]}
            weights += data
        (folder / "model.safetensors").write_bytes(File.text(json.dumps(table)) + weights)
        self.compare(MODELS / "qwen3moe", folder)

    def test_an_mmproj_file_is_no_model(self):
        self.fails("it is an image tower", "run", MODELS.parent / "vision/mmproj-gemma3-F16.gguf", "A")

    def test_llama_3s_vocabulary_tells_its_pre_tokenizer(self):
        file = File("llama")
        tokens = [*"01234", "12", "123", "34", "1234"]
        tokens += [f"x{number}" for number in range(len(tokens), 128009)] + ["<|eot_id|>"]
        file.set_list("tokenizer.ggml.tokens", STRING, tokens)
        file.set_list("tokenizer.ggml.token_type", INTEGER, [NORMAL] * 128009 + [CONTROL])
        file.set_list("tokenizer.ggml.merges", STRING, ["3 4", "1 2", "12 34"])
        del file.encoded["tokenizer.ggml.pre"]
        found = self.json("tokenize", self.write("llama3.gguf", file.bytes()), "1234")
        self.assertEqual(found[-2:], [tokens.index("123"), tokens.index("4")])
