"""Estimates the NEON kernels' speed on one Cortex-A76 core, and prints it as a Markdown table. Nothing is timed.

qemu lists every instruction that one call of a kernel executes, and llvm-mca schedules that list. So the figures
include unpacking and loop overhead, but no cache miss or mispredicted branch. Exits with 1 if an inner loop spills.
"""

import argparse
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from itertools import dropwhile, takewhile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MULTIPLIES = ("sdot", "smmla", "smull", "fmla")
MOST_TRACED_ROWS = 48


@dataclass(frozen=True)
class Core:
    qemu: str
    llvm: str
    unit: str  # the prefix of the units in the scheduling model that is wanted
    decode_width: int  # instructions a cycle, which llvm-mca does not model
    may_spill: bool = False  # products without a dot-product instruction take more registers


# LLVM schedules "cortex-a76" as a Cortex-A57. The Neoverse N1 has the A76's pipeline, and a model of its own.
# For the Cortex-A72, the A57's model is the nearest.
CORES = {
    "a76": Core("cortex-a76", "neoverse-n1", "N1Unit", decode_width=4),
    "a55": Core("cortex-a76", "cortex-a55", "CortexA55Unit", decode_width=2),  # qemu 7 has no A55
    "a72": Core("cortex-a72", "cortex-a72", "A57Unit", decode_width=3, may_spill=True),
    "a53": Core("cortex-a53", "cortex-a53", "A53Unit", decode_width=2, may_spill=True),
    "n2": Core("max", "neoverse-n2", "N2Unit", decode_width=5),
}


@dataclass(frozen=True)
class Case:
    work: str
    type: str
    m: int
    k: int
    n: int
    passes: int = 1  # over the M × K × N


TYPES = ("Q4_K", "Q8_0", "Q4_0", "Q6_K")
CASES = (
    *(Case("prefill", name, 256, 512, 32) for name in TYPES),  # the CPU device's tiles have 256 rows
    *(Case("8 tokens", name, 8, 512, 32) for name in TYPES),
    *(Case("decode", name, 1, 1024, 32) for name in TYPES),
    Case("8 tokens", "F16", 8, 256, 32),
    # A page, with heads of 128. In decoding, the rows are the query heads that share a KV head.
    *(Case("prefill", name, 24, 128, 64, 2) for name in ("attention", "floats")),
    *(Case("decode", name, 2, 128, 64, 2) for name in ("attention", "floats")),
    Case("of a layer", "rows", 1, 2048, 1, 10),
    Case("for Q8_0", "quantize", 1, 2048, 1),
    Case("to the NPU", "in", 16, 1024, 1),
    Case("from the NPU", "out", 16, 1024, 1),
)


def run(*words: object, stdin: str = "") -> str:
    try:
        done = subprocess.run(list(map(str, words)), input=stdin, capture_output=True, text=True, check=False)
    except OSError as error:
        raise SystemExit(f"cannot run {words[0]}: {error.strerror}") from error
    if done.returncode:
        raise SystemExit(f"{words[0]} failed: {(done.stderr or done.stdout).strip()[-2000:]}")
    return done.stdout


def mca(program: str, core: Core, instructions: list[str], *options: str) -> str:
    target = ("-mtriple=aarch64", f"-mcpu={core.llvm}")
    return run(program, *target, "-iterations=1", *options, stdin="\n".join(instructions) + "\n")


@cache
def find_mca(core: Core) -> str:
    for name in ("llvm-mca-19", "llvm-mca"):
        if shutil.which(name) and core.unit in mca(name, core, ["nop"]):
            return name
    raise SystemExit(f"found no llvm-mca with a model of {core.llvm}: install Debian's llvm-19")


@cache
def disassemble(program: Path) -> dict[int, str]:
    """By address. Calls become plain branches, since llvm-mca charges each 100 cycles for a body that it cannot see."""
    listing = run("aarch64-linux-gnu-objdump", "--disassemble", "--no-show-raw-insn", program)
    instructions = {}
    for address, text in re.findall(r"^ *([0-9a-f]+):\t([^/\n]*)", listing, re.MULTILINE):
        text = re.sub(r"[0-9a-f]+ <.*>", "target", text) if "<" in text else text
        instructions[int(address, 16)] = re.sub(r"^bl(r?)\t", r"b\1\t", text)
    return instructions


def trace(program: Path, core: Core, case: Case) -> list[int]:
    """The addresses executed from the kernel's entry to its return."""
    logging = ("-singlestep", "-d", "exec,nochain", "-D", "/dev/stdout")
    log = run("qemu-aarch64", "-cpu", core.qemu, *logging, program, case.type, case.m, case.k, case.n)
    steps = re.findall(r"^Trace .*?\[\w+/(\w+)/.*\] ?(.*)$", log, re.MULTILINE)
    call = dropwhile(lambda step: not step[1].startswith("traced_"), steps)
    return [int(address, 16) for address, _ in takewhile(lambda step: step[1] != "main", call)]


def count_spills(addresses: list[int], instructions: dict[int, str]) -> int:
    """Loads and stores at the stack pointer that run at least as often as some multiplying instruction."""
    runs = Counter(addresses)
    inner = min(count for address, count in runs.items() if instructions[address].startswith(MULTIPLIES))
    return sum(count >= inner and "[sp" in instructions[address] for address, count in runs.items())


def count_cycles(core: Core, executed: list[str]) -> int:
    summary = mca(find_mca(core), core, executed, "-all-views=false", "-summary-view")
    (cycles,) = re.findall(r"Total Cycles: +(\d+)", summary)
    return max(int(cycles), len(executed) // core.decode_width)


@cache
def estimate(program: Path, core: Core, case: Case) -> tuple[float, int]:
    """Cycles and spills. llvm-mca is slow, so many rows are extrapolated from 4 and 8: each pair runs the same code."""
    if case.m > MOST_TRACED_ROWS:
        (four, _), (eight, spills) = (estimate(program, core, replace(case, m=m)) for m in (4, 8))
        return four + (eight - four) * (case.m - 4) / 4, spills
    addresses, instructions = trace(program, core, case), disassemble(program)
    spills = count_spills(addresses, instructions) if case.type in TYPES else 0
    return count_cycles(core, [instructions[at] for at in addresses]), spills


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="part of a row's name, such as 'Q4_K prefill'")
    parser.add_argument("--build", type=Path, default=ROOT / "build-arm64", help="made with cmake/aarch64.cmake")
    parser.add_argument("--core", choices=CORES, default="a76", help="n2 is the Neoverse N2, which has i8mm")
    arguments = parser.parse_args()
    cases = [case for case in CASES if arguments.filter in f"{case.type} {case.work}"]
    if not cases:
        parser.error(f"no row's name contains '{arguments.filter}'")
    core = CORES[arguments.core]
    estimator = find_mca(core)
    run("cmake", "--build", arguments.build, "--target", "one_kernel")
    program = arguments.build / "one_kernel"

    print(f"Estimated by {estimator} as {core.llvm}; not measured.\n")
    print("| Kernel | M × K × N | Multiply-adds or values a cycle | Spills |\n|---|---|--:|--:|")
    all_spills = 0
    for case in cases:
        cycles, spills = estimate(program, core, case)
        rate = case.passes * case.m * case.k * case.n / cycles
        print(f"| {case.type} {case.work} | {case.m} × {case.k} × {case.n} | {rate:.3g} | {spills} |", flush=True)
        all_spills += spills
    return 1 if all_spills and not core.may_spill else 0


if __name__ == "__main__":
    sys.exit(main())
