"""Writes tests/fixtures/blocks.bin: random blocks of each quantised type, and their values by the gguf package.

For each of TYPES in order: the blocks of 512 weights, then 512 little-endian float32 values. It also prints
the checksums that tests/unit/test_blocks.c holds.
"""

from pathlib import Path

import gguf
import numpy as np

CODEBOOK_TYPES = ["IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"]
# Where a block keeps its scale, and then its f16 minimum if it has one.
TYPES = {
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
    "IQ4_NL": [0],
    "IQ4_XS": [0],
    "MXFP4": [0],
    **{name: [0] for name in CODEBOOK_TYPES},
}


def random_blocks(rng, name, n_weights):
    """One row of random bytes for each block. Its scales are not yet numbers: see set_scale."""
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    return rng.integers(0, 256, (n_weights // block_weights, block_bytes), dtype=np.uint8)


def set_scale(blocks, name, offset, values):
    if name == "MXFP4":
        blocks[:, offset] = np.round(np.log2(np.abs(values))) + 128
    elif name == "IQ1_M":  # it has a nibble in each of the last four halves
        nibbles = np.asarray(values, "<f2").reshape(-1, 1).view("<u2") >> [0, 4, 8, 12] & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    else:
        blocks[:, offset : offset + 2] = np.asarray(values, "<f2").reshape(-1, 1).view(np.uint8)


def dequantize(blocks, name):
    return gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType[name])


def checksum(name):
    """Of enough blocks to meet every entry of a codebook. tests/unit/test_blocks.c makes the same bytes."""
    size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]][1]
    states = np.cumprod(np.full(2048 * size, 1664525, np.uint32), dtype=np.uint32)
    blocks = (states >> 24).astype(np.uint8).reshape(-1, size)
    set_scale(blocks, name, 0, np.full(len(blocks), 8))
    weights = dequantize(blocks, name).reshape(-1).astype(np.int64)
    return int(weights @ (np.arange(len(weights)) % 1021 + 1))


def main():
    rng = np.random.default_rng(1)
    with open(Path(__file__).resolve().parents[1] / "fixtures" / "blocks.bin", "wb") as out:
        for name, offsets in TYPES.items():
            blocks = random_blocks(rng, name, 512)
            for offset in offsets:
                signs = rng.permutation([-1, 1] * (len(blocks) // 2))
                set_scale(blocks, name, offset, signs * rng.uniform(0.001, 0.1, len(blocks)))
            out.write(blocks.tobytes() + dequantize(blocks, name).astype("<f4").tobytes())
    print("checksums:", *(checksum(name) for name in CODEBOOK_TYPES))


if __name__ == "__main__":
    main()
