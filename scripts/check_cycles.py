"""Checks that no source files call each other in a circle, from the symbols of their object files."""

import argparse
import json
import re
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

# Files that are one job, and recurse because their subject does. Each group counts as one file.
RECURSIVE_GROUPS = {
    "the Jinja parser": re.compile(r"text/jinja/(parser|parse_expression)\.c"),
    "the Jinja evaluator": re.compile(r"text/jinja/(eval|operators|format|tests|\w*methods|\w*filters)\.c"),
}


def objects(build: Path, source: Path) -> dict[str, Path]:
    """The object file of each source file that the build has compiled, by its path under `source`."""
    found: dict[str, Path] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = entry["command"].split()
        file, output = Path(entry["file"]), Path(entry["directory"], words[words.index("-o") + 1])
        if file.is_relative_to(source) and output.exists():
            found.setdefault(file.relative_to(source).as_posix(), output)
    return found


def group_of(file: str) -> str:
    return next((name for name, files in RECURSIVE_GROUPS.items() if files.fullmatch(file)), file)


def calls(files: dict[str, Path]) -> dict[str, dict[str, str]]:
    """For each file, the files whose functions it uses, with one such function."""
    defined: dict[str, str] = {}
    used: list[tuple[str, str]] = []
    for file, path in files.items():
        for line in subprocess.check_output(["nm", "-gP", path], text=True).splitlines():
            symbol, kind = line.split()[:2]
            if kind == "T":
                defined[symbol] = group_of(file)
            elif kind == "U":
                used.append((group_of(file), symbol))
    graph: dict[str, dict[str, str]] = {}
    for caller, symbol in used:
        if defined.get(symbol, caller) != caller:
            graph.setdefault(caller, {})[defined[symbol]] = symbol
    return graph


def circles(graph: dict[str, dict[str, str]]) -> list[str]:
    found: list[str] = []
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return found
        except CycleError as error:
            circle = error.args[1][::-1]
            steps = zip(circle, circle[1:], strict=False)
            found.append(circle[0] + "".join(f" -> {to} ({graph[at].pop(to)})" for at, to in steps))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the src folder")
    parser.add_argument("build", type=Path, help="a folder in which it has been built")
    arguments = parser.parse_args()
    files = objects(arguments.build, arguments.source.resolve())
    if not files:
        parser.error(f"nothing of {arguments.source} has been built in {arguments.build}")
    found = circles(calls(files))
    for line in found:
        print(line, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
