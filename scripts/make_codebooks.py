#!/usr/bin/env python3
"""Writes src/kernel/codebook/entries.h from the grids of the gguf package."""

import textwrap
from pathlib import Path

import gguf

TYPES = {"IQ1": "IQ1_S", **{name: name for name in ("IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")}}
# Which weight each field of an entry holds, from the lowest bit up.
ORDERS = {8: (0, 2, 4, 6, 1, 3, 5, 7), 4: (0, 2, 1, 3)}
OPENING = """\
/* The codebooks of the IQ1, IQ2 and IQ3 types, written by scripts/make_codebooks.py. They are part of the GGUF format,
 * which ggml's authors defined, and are taken from their gguf package (MIT licence). IQ1_S and IQ1_M share one.
 *
 * An entry lists the levels of 8 weights in 2 bits each, or in IQ3 of 4 weights in 4 bits each. TK_LEVELS_OF_8 and
 * TK_LEVELS_OF_4 make it a word with weight j in the low nibble of byte j, and weight 4 + j in the high one. */
#ifndef TK_CODEBOOK_ENTRIES_H
#define TK_CODEBOOK_ENTRIES_H

#define TK_LEVELS_OF_8(entry) (((entry) | (entry) << 14) & 0x33333333)
#define TK_LEVELS_OF_4(entry) (((entry) | (entry) << 12) & 0x0f0f0f0f)

/* clang-format off */
"""


def entries(name: str) -> list[int]:
    quant = getattr(gguf.quants, name)
    quant.init_grid()
    order = ORDERS[quant.grid_shape[1]]
    return [
        sum(quant.grid_map.index(row[weight]) << field * 16 // len(order) for field, weight in enumerate(order))
        for row in quant.grid.reshape(quant.grid_shape).tolist()
    ]


def main() -> None:
    text = OPENING
    for name, source in TYPES.items():
        lines = textwrap.wrap(" ".join(f"X(0x{entry:04x})" for entry in entries(source)), 114)
        text += " \\\n    ".join([f"#define TK_{name}_ENTRIES(X)", *lines]) + "\n\n"
    path = Path(__file__).resolve().parents[1] / "src" / "kernel" / "codebook" / "entries.h"
    path.write_text(text + "/* clang-format on */\n\n#endif\n")


if __name__ == "__main__":
    main()
