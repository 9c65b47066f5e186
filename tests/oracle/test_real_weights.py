"""Published weights against transformers. They are large, so TROIKA_REAL_MODELS lists the folders to try."""

import os
from pathlib import Path

import pytest
import torch
import transformers
from test_logits import PROMPT, models, troika

FOLDERS = [Path(name) for name in os.environ.get("TROIKA_REAL_MODELS", "").split(os.pathsep) if name] or [
    pytest.param(None, marks=pytest.mark.skip(reason="TROIKA_REAL_MODELS names no folder"))
]


def logits_in_float32(folder, tokens):
    """One layer is widened at a time, which halves the memory."""
    model = models.load(folder, dtype="auto")
    stored = model.dtype
    for module in model.modules():
        if not list(module.children()) and list(module.parameters()):
            module.register_forward_pre_hook(lambda module, _: module.float() and None)
            module.register_forward_hook(lambda module, *_: module.to(stored) and None)
    return models.logits(model, tokens)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: getattr(folder, "name", ""))
def test_a_chat(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "system", "content": "Be brief. /system_override"}, {"role": "user", "content": PROMPT}]
    tokens = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    found = troika(folder, tokens, len(tokens))
    expected = logits_in_float32(folder, tokens)
    ours, theirs = (torch.tensor(values, dtype=torch.float64).log_softmax(-1) for values in (found, expected))
    divergence = (theirs.exp() * (theirs - ours)).sum(-1).mean().item()
    print(f"{len(tokens)} tokens; mean KL divergence {divergence:.1e}")
    assert divergence < 1e-5
    shortfall = (theirs.amax(-1) - theirs.gather(-1, ours.argmax(-1, keepdim=True))[:, 0]).max().item()
    print(f"our likeliest token falls short of theirs by at most {shortfall:.1e}")
    assert shortfall < 0.02  # an F16 cache can decide a near tie
