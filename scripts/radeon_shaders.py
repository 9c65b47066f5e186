#!/usr/bin/env python3
"""Compile every variant of every shader for a Radeon 890M, with AMD's real compiler and no GPU.

    scripts/radeon_shaders.py build

It fails if one uses scratch memory, spills, or takes the whole register file. It prints the table of registers and
waves that docs/reference/gpu.md has, where each row is the range over a shader's variants.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
REGISTER_FILE = 256
# Heads of each size, in narrow and wide groups, with both kinds of cache.
HEADS = [
    f"{group}x{size}{cache}" for size in (64, 72, 96, 128, 256, 512) for group in (4, 8) for cache in ("", ":q8_0")
]
SUBJECTS = ["all", "experts:Q4_K", *HEADS, "recurrent:128x128", "recurrent:0x128"]


class Variant(NamedTuple):
    shader: str
    type: str
    rows: int
    head_dim: int
    figures: dict[str, int]


def compile_all(probe: Path) -> list[Variant]:
    with tempfile.TemporaryDirectory() as home:
        command = [str(ROOT / "scripts/on-radeon"), str(probe), "compile", "128", *SUBJECTS]
        done = subprocess.run(
            command, env=os.environ | {"TROIKA_HOME": home}, capture_output=True, text=True, check=False
        )
    if done.returncode:
        sys.exit(f"the shaders could not be compiled: {done.stderr[-1000:]}")
    # The driver does not name its blocks of statistics, but prints them in the order of the probe's lines.
    blocks = done.stderr.split("*** SHADER STATS ***")[1:]
    variants = []
    for line, block in zip(done.stdout.splitlines(), blocks, strict=True):
        shader, type_name, rows, head_dim = line.split()
        figures = {name: int(value) for name, value in re.findall(r"^([\w -]+): (\d+)$", block, re.MULTILINE)}
        variants.append(Variant(shader, type_name, int(rows), int(head_dim), figures))
    return variants


def find_faults(variants: list[Variant]) -> list[str]:
    listed = re.findall(r"X\([A-Z0-9_]+, (\w+), (?:true|false)\)", (ROOT / "src/device/vulkan/pipelines.h").read_text())
    faults = [f"{name} was not compiled" for name in listed if all(one.shader != name for one in variants)]
    for one in variants:
        bad = [name for name in ("Scratch size", "Spilled VGPRs", "Spilled SGPRs") if one.figures[name]]
        bad += ["VGPRs"] * (one.figures["VGPRs"] >= REGISTER_FILE)
        faults += [f"{' '.join(map(str, one[:4]))}: {name} is {one.figures[name]}" for name in bad]
    return faults


def print_table(variants: list[Variant]) -> None:
    groups = defaultdict(list)
    for one in variants:
        groups[f"`{one.shader}`" if one.rows or one.shader.startswith("delta") else "The others"].append(one)
    print("| Shader | Rows | Registers | Waves |\n|---|---|---|---|")
    for shader, group in sorted(groups.items(), key=lambda item: item[0].lower()):
        columns = [[one.rows for one in group]]
        columns += [[one.figures[name] for one in group] for name in ("VGPRs", "Subgroups per SIMD")]
        ranges = (" to ".join(str(end or "") for end in sorted({min(each), max(each)})) for each in columns)
        print(f"| {shader} | {' | '.join(ranges)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path, help="a build folder with the tests")
    variants = compile_all(parser.parse_args().build / "tests/stand_ins/vulkan/vulkan_probe")
    print_table(variants)
    faults = find_faults(variants)
    print(f"{len(variants)} variants, {len(faults)} faults", *faults, sep="\n", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
