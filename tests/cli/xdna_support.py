"""Runs the program over the XDNA stand-in, and makes kernels for it."""

import sys

from harness import ROOT, TROIKA

sys.path.append(str(ROOT / "tests/generate"))
import xdna_kernels as xdna_kernels  # noqa: E402

STAND_IN = TROIKA.parent / "tests/stand_ins/xdna/libxdna_stand_in.so"
DEVICES = ("--devices", "cpu,npu", "-t", 1)


def with_stand_in(environment):
    """qemu must hand the library to the program that it runs, and not load it itself."""
    preload = {"QEMU_SET_ENV": f"LD_PRELOAD={STAND_IN}"} if TROIKA.name.endswith("qemu") else {"LD_PRELOAD": STAND_IN}
    return environment | preload | {"ASAN_OPTIONS": f"{environment.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0"}
