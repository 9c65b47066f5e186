"""The tokenizer and chat template that the tiny models share: 256 bytes, a few merges and three control tokens."""

import json

import gguf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

MERGES = [
    "Ġ t",
    "h e",
    "Ġt he",
    "i n",
    "e r",
    "Ġ a",
    "o n",
    "r e",
    "l l",
    "u s",
    "us er",
    "a n",
    "Ġ w",
    "o r",
    "e n",
    "i s",
]
CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
ORDINARY = sorted(pre_tokenizers.ByteLevel.alphabet()) + [merge.replace(" ", "") for merge in MERGES]
TOKENS = ORDINARY + CONTROL
BOS, EOS = TOKENS.index("<|endoftext|>"), TOKENS.index("<|im_end|>")
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_to_folder(folder):
    vocabulary = {token: index for index, token in enumerate(ORDINARY)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [tuple(merge.split()) for merge in MERGES]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROL)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": TOKENS[BOS],
        "eos_token": TOKENS[EOS],
        "chat_template": TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")


def write_to_gguf(writer):
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(TOKENS)
    writer.add_token_types([gguf.TokenType.NORMAL] * len(ORDINARY) + [gguf.TokenType.CONTROL] * len(CONTROL))
    writer.add_token_merges(MERGES)
    writer.add_bos_token_id(BOS)
    writer.add_eos_token_id(EOS)
    writer.add_add_bos_token(False)
    writer.add_chat_template(TEMPLATE)
