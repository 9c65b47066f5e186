"""What the tests of images share: the tiny models that see, and transformers' replies (generate/vision.py)."""

import base64
import json
import struct
import zlib

from harness import ROOT

VISION = ROOT / "tests/fixtures/vision"
WIDE, TALL = VISION / "wide.png", VISION / "tall.png"
GOLDEN = json.loads((VISION / "golden.json").read_text())
N_REPLY = 6
CONTROL_TOKENS = range(272, 300)  # which transformers was not allowed to choose
TOLERANCE = 0.01  # in a log-probability; keys and values are F16 here


def containers(family):
    """Each model with the options that it needs. A GGUF does not say what Gemma 4's budget of tokens is."""
    budget = ["--image-max-tokens", 70] if family.startswith("gemma4") else []
    files = (VISION / f"{family}-F16.gguf", VISION / f"ollama-{family}.gguf")
    return [[VISION / family], *([path, *budget] for path in files if path.exists())]


def encoded(image):
    return base64.b64encode(image if isinstance(image, bytes) else image.read_bytes()).decode()


def data_url(image):
    return "data:image/png;base64," + encoded(image)


def with_comment(png):
    """Another file with the same pixels."""
    chunk = b"tEXtComment\0another"
    return png[:33] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:]
