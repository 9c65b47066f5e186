"""Writes tests/fixtures/xdna: instruction streams for the XDNA stand-in, named as the HeteroMosaic paper's are.

They program the same DMA transfers as the paper's. The PDI files beside them only name their K, so no NPU runs them.
"""

import json
import struct
from pathlib import Path

BUILD = "64x128x64_8c_bf16_int4AWQ_bf16"
TILE_WORDS = 1088
PDI_START = bytes.fromhex("dd000000 44332211 88776655 ccbbaa99")
SIZES = [(256, 128, 512), (512, 128, 512), (256, 256, 512), (256, 256, 1024), (512, 256, 1024), (256, 1024, 512)]
CALIBRATION_SIZES = [(256, 1536, 2048), (256, 2048, 2048)]


def transfer(column, channel, operand, offset_words, length_words, dimensions, repeats=1, repeat_stride=0):
    """Fills a descriptor, patches an operand's address into it, and queues it. `dimensions` are (size, stride)."""
    descriptor = column << 25 | 0x1D000 + 32 * channel
    steps = [size << 20 | stride - 1 for size, stride in dimensions]
    iteration = (repeats - 1) << 20 | repeat_stride - 1 if repeat_stride else 0
    return [
        [0x01, 0, descriptor, 48, length_words, 0, 0, *steps, iteration, 1 << 25],
        [0x81, 48, 0, 0, 0, 0, descriptor + 4, 0, operand, 0, 4 * offset_words, 0],
        [0x00, 0, column << 25 | 0x1D204 + 8 * channel, 0, (repeats - 1) << 16 | channel, 24],
    ]


def stream(m, k, n, run):
    strips, strip_words = n // 512, k // 128 * TILE_WORDS  # of each column
    operations = []
    for top in range(0, m, 256):
        for column in range(8):
            blocks = [(32, 1), (256, n // 2), (0, 256)]
            operations += transfer(column, 0, 2, top * n // 2 + 32 * column, strips * 256 * 32, blocks)
            if column % 2 == 0:
                tiles = [(run // 2, 1), (64, k // 2), (0, run // 2)]
                operations += transfer(column, 2, 0, (top + 32 * column) * k // 2, 32 * k, tiles, strips)
            tiles = [(32, 1), (34, 32), (0, TILE_WORDS)]
            first = column * strips * strip_words
            operations += transfer(column, 3 - column % 2, 1, first, strip_words, tiles, strips, strip_words)
        operations += [[0x80, 16, column << 16, 0x10100] for column in range(8)]
    words = [word for operation in operations for word in operation]
    return struct.pack(f"<{4 + len(words)}I", 0x06040100, 0x108, len(operations), 16 + 4 * len(words), *words)


def write(folder, sizes, run=128):
    """The files, and a manifest of them that is written apart from `troika xdna index`.

    `run` is how many inputs of a row are sent at a time: the paper has builds with 128 and 512."""
    folder.mkdir(parents=True, exist_ok=True)
    arrays, kernels = {}, []
    for m, k, n in sizes:
        array = arrays.setdefault(k, f"final_{m}x{k}x{n}_{BUILD}.pdi")
        instructions = f"insts_{m}x{k}x{n}_{BUILD}.txt"
        (folder / array).write_bytes(PDI_START + f"test K={k} run={run}\n".encode())
        (folder / instructions).write_bytes(stream(m, k, n, run))
        kernels.append({"m": m, "k": k, "n": n, "array": array, "instructions": instructions})
    manifest = {"format": "troika-xdna-kernels", "version": 1, "layout": "bf16-awq4-128x64-8c", "folder": "."}
    (folder / "manifest.json").write_text(json.dumps(manifest | {"kernels": kernels}, indent=1) + "\n")


if __name__ == "__main__":
    write(Path(__file__).resolve().parents[1] / "fixtures/xdna", SIZES + CALIBRATION_SIZES)
