"""Calibration through real threads and a real clock recovers the profile that an emulated chip is paced to.

The host has to keep up with the chip, which is slow enough for that unless the host is swamped; then the test skips.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TROIKA = os.environ.get("TROIKA", ROOT / "build/troika")
CHIP = ROOT / "tests/fixtures/profiles/slow.json"
MODEL = ROOT / "tests/fixtures/models/llama.gguf"


def test_an_emulated_chip_is_recovered():
    command = [TROIKA, "calibrate", MODEL, "--quant", "q4_0", "--emulate", CHIP, "--stretch", "2", "--budget", "15"]
    result = json.loads(subprocess.run([*command, "--json"], capture_output=True, check=True).stdout)
    if result["lateness"] > 0.25:
        pytest.skip(f"the host fell {result['lateness']:.0%} behind the chip")
    assert (result["evidence"], result["power_source"]) == ("emulated", "emulated")
    found, true = result["profile"]["devices"], json.loads(CHIP.read_text())["devices"]
    figures = [
        ("gb_per_s", "attention_gmac_per_s", "row_gvalues_per_s", "watts"),
        ("gb_per_s", "submit_us", "reconfigure_us", "convert_in_ns", "convert_out_ns", "watts"),
    ]
    for device, keys in enumerate(figures):
        for key in keys:
            assert found[device][key] == pytest.approx(true[device][key], rel=0.15), key
    for device, name, rate in ((0, "Q8_0", 2), (0, "Q4_0", 3), (1, "Q8_0", 4), (1, "Q4_0", 4)):
        assert found[device]["rates"][name]["gmac_per_s"] == pytest.approx(rate, rel=0.15)
