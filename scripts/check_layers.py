"""Checks that each folder of src/ includes only itself and the folders before it in LAYERS."""

import argparse
import posixpath
import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = (
    "base",
    "file",
    "hub",
    "text",
    "image",
    "chat",
    "kernel",
    "model",
    "plan",
    "device",
    "runtime",
    "engine",
    "reply",
    "service",
    "server",
    "cli",
    "library",
)
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def included_layer(including: Path, header: str) -> str:
    """`including` is relative to src/."""
    start = including.parent.as_posix() if header.startswith(".") else ""
    return posixpath.normpath(posixpath.join(start, header)).split("/")[0]


def violations(source: Path) -> Iterator[str]:
    for path in sorted(path for path in source.rglob("*") if path.is_file()):
        relative = path.relative_to(source)
        layer = relative.parts[0]
        if layer not in LAYERS:
            yield f"{path}: {layer} is not a layer; add it to {Path(__file__).name}"
            continue
        forbidden = LAYERS[LAYERS.index(layer) + 1 :]
        for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
            if (match := INCLUDE.match(line)) and included_layer(relative, match[1]) in forbidden:
                yield f"{path}:{number}: {layer} may not include {match[1]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the src folder")
    source = parser.parse_args().source
    if not source.is_dir():
        parser.error(f"{source} is not a folder")
    found = list(violations(source))
    for line in found:
        print(line, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
