"""Writes tests/fixtures/embedders: tiny embedding models and rerankers with random weights, and their right answers.

Each is a folder and a GGUF in the layout of llama.cpp's converter. answers.json has what sentence-transformers makes
of each folder. Qwen3's reranker is scored with transformers instead, as its model card does it.
"""

import io
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import gguf
import model_tokenizer
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

FOLDER = Path(__file__).resolve().parents[1] / "fixtures/embedders"
SEEDS = FOLDER.parents[1] / "fuzz/inputs/tokenizer"
WIDTH, LIMIT = 16, 48
SIZES = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
LONG = "the cats sat on the mat, and then the dog ran in the rain. " * 4
TEXTS = ["The cat sat.", "a", " Unthinking\tCafé  naïve 中文 ﬁn? ☃☃ x\u200by", "it's $5+", LONG]
PAIRS = [("the cat?", TEXTS[0]), ("the cat?", TEXTS[2]), ("rain", LONG), (LONG, "in " + LONG)]
QUESTION = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n<Instruct>: Given a web '
    "search query, retrieve relevant passages that answer the query\n<Query>: {query}\n<Document>: {document}"
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
)
YES, NO = 88, 77
LETTERS = "abcdefghijklmnopqrstuvwxyz"
WORDPIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *LETTERS, *".,?'$5中", "the", "cat", "un", "rain", "then"]
WORDPIECES += ["##" + piece for piece in [*LETTERS, "ing", "think", "at"]]
POOLINGS = {"mean_tokens": gguf.PoolingType.MEAN, "cls_token": gguf.PoolingType.CLS, "lasttoken": gguf.PoolingType.LAST}


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False) + "\n")


def wordpiece(writer: gguf.GGUFWriter) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(WORDPIECES)}, unk_token="[UNK]"))
    tokenizer.add_special_tokens(WORDPIECES[:4])
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    writer.add_tokenizer_model("bert")
    writer.add_token_list(WORDPIECES[:4] + [p[2:] if p.startswith("##") else "▁" + p for p in WORDPIECES[4:]])
    writer.add_token_types([gguf.TokenType.CONTROL] * 4 + [gguf.TokenType.NORMAL] * len(WORDPIECES[4:]))
    return tokenizer


def unigram(writer: gguf.GGUFWriter) -> Tokenizer:
    trained, proto = io.BytesIO(), sentencepiece_model_pb2.ModelProto()
    with tempfile.NamedTemporaryFile("w") as rules:
        rules.write("9\t20\n200B\t20\nFB01\t66 69\nE9\t65\n")
        rules.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([LONG, "The thinking cafe is fine, isn't it?"]),
            model_writer=trained,
            vocab_size=48,
            hard_vocab_limit=False,
            normalization_rule_tsv=rules.name,
            minloglevel=2,
            **{"bos_id": 0, "pad_id": 1, "eos_id": 2, "unk_id": 3},
        )
    proto.ParseFromString(trained.getvalue())
    pieces, charsmap = [(p.piece, p.score) for p in proto.pieces], proto.normalizer_spec.precompiled_charsmap
    tokenizer = Tokenizer(models.Unigram(pieces, 3))
    tokenizer.add_special_tokens([piece for piece, _ in pieces[:4]])
    tokenizer.normalizer = normalizers.Sequence([normalizers.Precompiled(charsmap), normalizers.Strip(False, True)])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    writer.add_tokenizer_model("t5")
    writer.add_token_list([piece for piece, _ in pieces])
    writer.add_token_scores([score for _, score in pieces])
    writer.add_token_types([p.type for p in proto.pieces])
    writer.add_remove_extra_whitespaces(True)
    writer.add_precompiled_charsmap(charsmap)
    return tokenizer


def byte_level(template: str) -> Tokenizer:
    with tempfile.TemporaryDirectory() as folder:
        model_tokenizer.write_to_folder(Path(folder))
        tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    marks = [(mark, model_tokenizer.TOKENS.index(mark)) for mark in model_tokenizer.CONTROL]
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=marks)
    return tokenizer


class Fixture:
    def __init__(self, name: str, architecture: gguf.MODEL_ARCH) -> None:
        torch.manual_seed(len(name))
        self.folder, self.architecture = FOLDER / name, architecture
        self.folder.mkdir()
        self.writer = gguf.GGUFWriter(FOLDER / f"{name}.gguf", gguf.MODEL_ARCH_NAMES[architecture])

    def save(self, model_class: Any, config: Any, tokenizer: Tokenizer, limit: int = LIMIT) -> Any:
        model = model_class(config).eval()
        for name, parameter in model.named_parameters():
            is_gain = "norm.weight" in name.lower() and "gemma" not in config.model_type
            parameter.data = torch.randn_like(parameter) * 0.3 + is_gain
        model.save_pretrained(self.folder)
        (self.folder / "generation_config.json").unlink(missing_ok=True)
        tokenizer.save(str(self.folder / "tokenizer.json"), pretty=False)
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": limit}
        settings["pad_token"] = tokenizer.id_to_token(config.pad_token_id)
        if config.model_type == "bert":
            settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
        write_json(self.folder / "tokenizer_config.json", settings)

        writer = self.writer
        writer.add_context_length(limit)
        writer.add_block_count(config.num_hidden_layers)
        writer.add_embedding_length(config.hidden_size)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count(config.num_attention_heads)
        if hasattr(config, "layer_norm_eps"):
            writer.add_layer_norm_eps(config.layer_norm_eps)
            writer.add_causal_attention(False)
        else:
            writer.add_layer_norm_rms_eps(config.rms_norm_eps)
            writer.add_head_count_kv(config.num_key_value_heads)
            writer.add_key_length(config.head_dim)
        names = gguf.TensorNameMap(self.architecture, config.num_hidden_layers)
        for name, values in load_file(self.folder / "model.safetensors").items():
            name = name.removeprefix("bert.").removeprefix("roberta.")
            if "position_embeddings" in name:
                values = values[2 * (config.model_type == "xlm-roberta") :][:limit]
            if "gemma" in config.model_type and name.endswith("norm.weight"):
                values = values + 1
            if not name.startswith("pooler."):
                name = name.replace("classifier.weight", "classifier.out_proj.weight")
                name = name.replace("classifier.bias", "classifier.out_proj.bias")
                suffixes = (".weight", ".bias")
                writer.add_tensor(
                    names.get_name(name, suffixes) or names.get_name(f"model.{name}", suffixes), values.numpy()
                )
        return model

    def finish(self) -> None:
        self.writer.write_header_to_file()
        self.writer.write_kv_data_to_file()
        self.writer.write_tensors_to_file()
        self.writer.close()

    def embed(self, pooling: str, dense: tuple[tuple[int, int], ...] = (), normalizes: bool = True) -> Any:
        steps = ["Transformer", "Pooling", *["Dense"] * len(dense), *["Normalize"] * normalizes]
        modules = [
            {
                "idx": i,
                "name": str(i),
                "path": f"{i}_{step}" if i else "",
                "type": f"sentence_transformers.models.{step}",
            }
            for i, step in enumerate(steps)
        ]
        write_json(self.folder / "modules.json", modules)
        write_json(self.folder / "sentence_bert_config.json", {"max_seq_length": LIMIT})
        flags = {f"pooling_mode_{mode}": mode == pooling for mode in POOLINGS}
        write_json(self.folder / "1_Pooling/config.json", {"word_embedding_dimension": WIDTH} | flags)
        for i, (n_inputs, n_outputs) in enumerate(dense, 2):
            settings = {"in_features": n_inputs, "out_features": n_outputs, "bias": False}
            settings |= {"activation_function": "torch.nn.modules.linear.Identity"}
            write_json(self.folder / f"{i}_Dense/config.json", settings)
            weights = torch.randn(n_outputs, n_inputs) * 0.3
            save_file({"linear.weight": weights}, self.folder / f"{i}_Dense/model.safetensors")
            self.writer.add_tensor(f"dense_{i}.weight", weights.numpy())
        self.writer.add_pooling_type(POOLINGS[pooling])
        self.finish()
        return SentenceTransformer(str(self.folder), device="cpu").encode(TEXTS, batch_size=1).tolist()

    def rerank(self) -> Any:
        self.finish()
        model = CrossEncoder(str(self.folder), device="cpu", activation_fn=torch.nn.Identity())
        return model.predict(PAIRS, batch_size=1).tolist()


def bert(name: str) -> Any:
    fixture = Fixture(name, gguf.MODEL_ARCH.BERT)
    is_roberta, reranks = name.startswith("xlm"), name.endswith("reranker")
    tokenizer = (unigram if is_roberta else wordpiece)(fixture.writer)
    settings = SIZES | {"vocab_size": tokenizer.get_vocab_size(), "max_position_embeddings": 64, "num_labels": 1}
    if is_roberta:
        config = transformers.XLMRobertaConfig(type_vocab_size=1, layer_norm_eps=1e-5, **settings)
    else:
        config = transformers.BertConfig(**settings)
    auto = transformers.AutoModelForSequenceClassification if reranks else transformers.AutoModel
    fixture.save(auto.from_config, config, tokenizer)
    if reranks:
        return fixture.rerank()
    return fixture.embed("cls_token") if is_roberta else fixture.embed("mean_tokens", normalizes=False)


def nomic(name: str) -> Any:
    fixture = Fixture(name, gguf.MODEL_ARCH.NOMIC_BERT)
    config = transformers.NomicBertConfig(vocab_size=len(WORDPIECES), **SIZES)
    fixture.writer.add_rope_freq_base(1000)
    fixture.save(transformers.NomicBertModel, config, wordpiece(fixture.writer))
    return fixture.embed("mean_tokens")


DECODER = SIZES | {"vocab_size": len(model_tokenizer.TOKENS), "num_key_value_heads": 1, "head_dim": 8}
DECODER |= {"pad_token_id": model_tokenizer.BOS, "tie_word_embeddings": True}


def gemma(name: str) -> Any:
    fixture = Fixture(name, gguf.MODEL_ARCH.GEMMA_EMBEDDING)
    config = transformers.Gemma3TextConfig(
        use_bidirectional_attention=True,
        sliding_window=12,
        query_pre_attn_scalar=8,
        layer_types=["sliding_attention", "full_attention"],
        **DECODER,
    )
    model_tokenizer.write_to_gguf(fixture.writer)
    fixture.writer.add_add_eos_token(True)
    fixture.writer.add_sliding_window(12)
    fixture.writer.add_sliding_window_pattern(2)
    fixture.save(transformers.Gemma3TextModel, config, byte_level("$A <|im_end|>"))
    return fixture.embed("mean_tokens", ((WIDTH, 40), (40, 12)))


def qwen3(name: str) -> Any:
    fixture = Fixture(name, gguf.MODEL_ARCH.QWEN3)
    config = transformers.Qwen3Config(**DECODER)
    model_tokenizer.write_to_gguf(fixture.writer)
    if not name.endswith("reranker"):
        fixture.save(transformers.Qwen3Model, config, byte_level("$A <|endoftext|>"))
        return fixture.embed("lasttoken")

    tokenizer = byte_level("$A")
    model = fixture.save(transformers.Qwen3ForCausalLM, config, tokenizer, 1024)
    steps = [("", "Transformer"), ("1_LogitScore", "LogitScore")]
    write_json(fixture.folder / "modules.json", [{"path": path, "type": kind} for path, kind in steps])
    write_json(fixture.folder / "1_LogitScore/config.json", {"true_token_id": YES, "false_token_id": NO})
    fixture.writer.add_pooling_type(gguf.PoolingType.RANK)
    fixture.writer.add_string("tokenizer.chat_template.rerank", QUESTION)
    fixture.writer.add_tensor("cls.output.weight", model.lm_head.weight[[YES, NO]].detach().numpy())
    fixture.finish()
    prompts = [tokenizer.encode(QUESTION.format(query=query, document=document)).ids for query, document in PAIRS]
    return [model(torch.tensor([ids])).logits[0, -1, [YES, NO]].softmax(0)[0].item() for ids in prompts]


def write_fuzz_seeds() -> None:
    for name, seed, tokenize in [("bert", "wordpiece", wordpiece), ("xlm-roberta", "unigram", unigram)]:
        (SEEDS / seed).write_text((FOLDER / name / "tokenizer.json").read_text() + "\f{}\f" + TEXTS[2])
        writer = gguf.GGUFWriter(SEEDS / f"{seed}.gguf", "bert")
        tokenize(writer)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    embedders = {"bert": bert, "xlm-roberta": bert, "nomic-bert": nomic, "gemma": gemma, "qwen3": qwen3}
    rerankers = {"bert-reranker": bert, "xlm-roberta-reranker": bert, "causal-reranker": qwen3}
    answers = {"texts": TEXTS, "pairs": PAIRS, "embeddings": {name: make(name) for name, make in embedders.items()}}
    write_json(FOLDER / "answers.json", answers | {"scores": {name: make(name) for name, make in rerankers.items()}})
    write_fuzz_seeds()


if __name__ == "__main__":
    main()
