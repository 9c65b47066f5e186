"""Checks every size, offset and constant that troika declares for a vendor's interface against the vendor's headers.

troika ships no vendor header, so this is run by hand on a folder that holds them, at any depth. Each file in vendors/
is a JSON object that pairs troika's names with one vendor's:

    "ours"       troika's header, under src/
    "theirs"     the vendor's headers, in the order to include them
    "containing" texts that the last of them has, where releases share a file name (optional)
    "language"   of the vendor's headers: "c" (the default) or "c++"
    "flags"      more compiler flags for the vendor's headers (optional)
    "structs"    {our type: their type}, or {our type: {"type": their type, "fields": {our field: their field}}}.
                 Every field of ours is compared, by offset and size, with the field of the same name unless "fields"
                 renames it. null there leaves a field out; an entry such as "a.b" adds one.
    "constants"  {our expression: their expression}
    "functions"  {a symbol that troika looks up: the number of arguments that it passes} (optional)
    "unchecked"  our constants and structures that have no counterpart (optional). Any other that our header declares
                 and the file does not pair is a difference.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parents[1] / "src"
VENDORS = Path(__file__).resolve().parent / "vendors"
Table = dict[str, Any]


class CheckError(Exception):
    pass


def without_comments(path: Path) -> str:
    return re.sub(r"/\*.*?\*/|//[^\n]*", " ", path.read_text(errors="replace"), flags=re.S)


def declared_structs(header: str) -> dict[str, list[str]]:
    """Each structure's own fields. Those of a nested structure or union are for the table to add."""
    structs = {}
    for start in re.finditer(r"\bstruct\s*(\w*)\s*\{", header):
        depth, own, end = 1, "", start.end()
        while depth:
            depth += {"{": 1, "}": -1}.get(header[end], 0)
            own += header[end] if depth == 1 else ""
            end += 1
        before = header[: start.start()]
        alias = re.match(r"\s*(\w+)", header[end:])
        if before.count("{") > before.count("}"):
            continue
        name = alias[1] if alias and before.rstrip().endswith("typedef") else f"struct {start[1]}"
        own = re.sub(r"\(\s*\*\s*(\w+)\s*\)\s*\([^;]*", r" \1", own)  # a pointer to a function
        structs[name] = re.findall(r"(\w+)\s*[,;]", re.sub(r"\[[^\]]*\]", "", own))
    return structs


def declared_constants(header: str) -> list[str]:
    enumerators = re.findall(r"[{,]\s*(TK_\w+)", " ".join(re.findall(r"\benum\s*\w*\s*(\{[^}]*\})", header)))
    return enumerators + re.findall(r"#\s*define[ \t]+(TK_\w+)[ \t]+\S", header)


def pairs(table: Table, structs: dict[str, list[str]]) -> Iterator[tuple[str, str]]:
    """Our expressions, each with the vendor's that must equal it."""
    for ours, entry in table["structs"].items():
        theirs, renamed = (entry, {}) if isinstance(entry, str) else (entry["type"], entry["fields"])
        if ours not in structs:
            raise CheckError(f"{table['ours']} does not declare {ours}")
        yield f"sizeof({ours})", f"sizeof({theirs})"
        for field, their_field in ({name: name for name in structs[ours]} | renamed).items():
            if their_field is not None:
                yield f"offsetof({ours}, {field})", f"offsetof({theirs}, {their_field})"
                yield f"sizeof((({ours} *)0)->{field})", f"sizeof((({theirs} *)0)->{their_field})"
    yield from table["constants"].items()


def evaluate(headers: list[Path], flags: list[str], language: str, expressions: list[str]) -> list[str]:
    lines = [f"#include <{name}.h>" for name in ("stdbool", "stddef", "stdint", "stdio")]
    lines += [f'#include "{header}"' for header in headers]
    lines += ["int main(void) {", *(f'printf("%lld\\n", (long long)({text}));' for text in expressions), "}"]
    compiler = shlex.split(os.environ.get("CXX", "c++") if language == "c++" else os.environ.get("CC", "cc"))
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "values")
        command = [*compiler, "-w", *flags, "-x", language, "-", "-o", str(program)]
        built = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
        if built.returncode:
            errors = [line for line in built.stderr.splitlines() if "error" in line]
            raise CheckError("\n  ".join([f"{headers[-1]} does not compile with the table's names:", *errors]))
        return subprocess.check_output([program], text=True).split()


def argument_count(headers: str, function: str) -> int | None:
    found = re.search(rf"\b{function}\s*\(([^;{{]*)\)\s*;", headers)
    if not found:
        return None
    arguments = re.sub(r"\([^()]*\)", "()", found[1]).strip()
    return 0 if arguments in ("", "void") else arguments.count(",") + 1


def compare(table: Table, theirs: list[Path]) -> tuple[int, list[str]]:
    """The number of facts compared, and the differences."""
    ours = SOURCE / table["ours"]
    header = without_comments(ours)
    structs = declared_structs(header)
    facts = list(pairs(table, structs))
    our_values = evaluate([ours], ["-D_GNU_SOURCE", f"-I{SOURCE}"], "c", [fact[0] for fact in facts])
    flags = [*table.get("flags", []), *(f"-I{path.parent}" for path in theirs)]
    their_values = evaluate(theirs, flags, table.get("language", "c"), [fact[1] for fact in facts])
    differences = [
        f"{fact[0]} is {our_value}, but {fact[1]} is {their_value}"
        for fact, our_value, their_value in zip(facts, our_values, their_values, strict=True)
        if our_value != their_value
    ]
    functions = table.get("functions", {})
    their_text = " ".join(map(without_comments, theirs))
    for function, count in functions.items():
        if (found := argument_count(their_text, function)) != count:
            differences.append(f"{function} " + ("is missing" if found is None else f"takes {found}, not {count}"))
    covered = {*table["structs"], *re.findall(r"\w+", " ".join(table["constants"])), *table.get("unchecked", [])}
    unpaired = [name for name in [*structs, *declared_constants(header)] if name not in covered]
    return len(facts) + len(functions), differences + [f"{name} has no counterpart in the table" for name in unpaired]


def check(vendor: Path, folder: Path) -> bool | None:
    """None if the folder lacks this vendor's headers."""
    table = json.loads(vendor.read_text())
    found = [sorted(folder.resolve().rglob(name)) for name in table["theirs"]]
    marks = table.get("containing", [])
    found[-1] = [path for path in found[-1] if all(mark in without_comments(path) for mark in marks)]
    if not all(found):
        release = " of that release" if marks else ""
        print(f"{vendor.stem}: not checked: {folder} lacks {' or '.join(table['theirs'])}{release}")
        return None
    theirs = [paths[0] for paths in found]
    try:
        count, differences = compare(table, theirs)
    except (CheckError, OSError) as error:
        print(f"{vendor.stem}: {error}")
        return False
    for difference in differences:
        print(f"{vendor.stem}: {difference}")
    print(f"{vendor.stem}: {count} facts compared with {theirs[-1]}, {len(differences)} differences")
    return not differences


def main() -> int:
    vendors = {path.stem: path for path in sorted(VENDORS.glob("*.json"))}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds the vendors' headers")
    parser.add_argument("--vendor", action="append", choices=vendors, help="check only this one, which must be there")
    arguments = parser.parse_args()
    results = [check(vendors[name], arguments.folder) for name in arguments.vendor or vendors]
    return 0 if all(results) or (not arguments.vendor and True in results and False not in results) else 1


if __name__ == "__main__":
    sys.exit(main())
