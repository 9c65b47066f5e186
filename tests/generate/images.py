"""Writes small images as cameras, phones and editors save them, and what Pillow makes of each.

The files are also the seeds of the fuzz target. Usage: python tests/generate/images.py"""

import io
import json
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

TESTS = Path(__file__).resolve().parents[1]
SIZE = (21, 13)
RESIZES = [(40, 30), (7, 5), (21, 4), (50, 13), (21, 13), (1, 1)]
FILTERS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def cases():
    """Each is a file's name, an image, and options for saving it."""
    rgba = Image.fromarray(np.random.default_rng(1).integers(0, 256, (SIZE[1], SIZE[0], 4), dtype=np.uint8))
    rgb, grey = rgba.convert("RGB"), rgba.convert("L")
    yield "plain.jpg", rgb, {}
    yield "progressive.jpg", rgb, {"progressive": True, "subsampling": 0}
    yield "grey.jpg", grey, {}
    yield "cmyk.jpg", rgb.convert("CMYK"), {}
    for orientation in range(2, 9):
        yield f"turned-{orientation}.jpg", rgb, {"exif": turned(orientation), "optimize": True, "quality": 30}
    yield "plain.png", rgb, {}
    yield "alpha.png", rgba, {}
    yield "grey-alpha.png", rgba.convert("LA"), {}
    yield "bits.png", grey.convert("1"), {}
    yield "palette.png", rgb.quantize(7), {"transparency": 2}
    yield "deep.png", Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), {}
    yield "turned.png", rgb, {"exif": turned(6)}
    yield "lossy.webp", rgb, {}
    yield "alpha.webp", rgba, {"lossless": True}
    yield "turned.webp", rgb, {"exif": turned(8)}
    yield "animated.webp", rgb, {"save_all": True, "append_images": [grey], "lossless": True}


def as_seen(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode == "I;16":  # which Pillow would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def describe(image):
    return {"width": image.width, "height": image.height, "adler32": zlib.adler32(image.tobytes())}


def main():
    folder = TESTS / "fuzz/inputs/image"
    folder.mkdir(exist_ok=True)
    decoded = {}
    for name, image, options in cases():
        image.save(folder / name, **options)
        decoded[name] = describe(as_seen((folder / name).read_bytes()))
    plain = Image.open(folder / "plain.png")
    resized = [{"filter": i} | describe(plain.resize(size, how)) for i, how in enumerate(FILTERS) for size in RESIZES]
    (TESTS / "fixtures/images.json").write_text(json.dumps({"decoded": decoded, "resized": resized}) + "\n")


if __name__ == "__main__":
    main()
