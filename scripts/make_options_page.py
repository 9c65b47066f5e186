#!/usr/bin/env python3
"""Writes docs/reference/options.md from the program's own tables: its --help, and the ranges that its errors give."""

import argparse
import re
import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OPENING = """\
# Options

`scripts/make_options_page.py` writes this page from the program's tables. A number's range is in square brackets.
[Commands](commands.md) has the rules that all commands share.
"""
COMMON = ("-m, --model", "--json")  # Commands describes these once
OPTION = re.compile(r"^  (-\S+(?: \S+)*)\s{2,}(\S.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Option:
    spelling: str  # "-t, --threads N"
    help: str

    @property
    def name(self) -> str:
        return self.spelling.split()[0].rstrip(",")


class Page:
    def __init__(self, troika: Path) -> None:
        self.troika = troika
        self.shared: dict[str, list[Option]] = {}  # the titled groups so far

    def ask(self, *words: str) -> str:
        done = subprocess.run([self.troika, *words], capture_output=True, text=True, check=False)
        return done.stdout + done.stderr

    def range_of(self, command: str, option: Option) -> str:
        """The program reads options up to --help, so this runs nothing."""
        refusal = self.ask(*command.split(), f"{option.name}=x", "--help")
        ends = re.match(r"troika: .* from (-?\d[\d.e+-]*) to (\d[\d.e+]*);", refusal)
        return f" [{Decimal(ends[1]):f}…{Decimal(ends[2]):f}]" if ends else ""

    def list_of(self, command: str, options: list[Option]) -> str:
        return "".join(f"- `{each.spelling}`: {escape(each.help)}{self.range_of(command, each)}\n" for each in options)

    def reference_to(self, options: list[Option]) -> str:
        """A link to the earlier group that has these options, if there is one."""
        for title, known in self.shared.items():
            if set(options) <= set(known):
                anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                text = title if options == known else ", ".join(f"`{option.name}`" for option in options)
                return f"[{text}](#{anchor})"
        return ""

    def command(self, name: str) -> str:
        usage, details, *groups = self.ask(*name.split(), "--help").split("\n\n")
        usage = usage.removeprefix("Usage: ").removesuffix(" [options]")
        parts = [f"## {name}\n", f"    {usage}\n", escape(details.partition("\nMODEL is a")[0].strip()) + "\n"]
        lists, references, sections = [], [], []
        for text in groups:
            title = text.partition(":\n")[0]
            options = [Option(*row) for row in OPTION.findall(text) if not row[0].startswith(COMMON)]
            if not options:
                continue
            if reference := self.reference_to(options):
                references.append(reference)
            elif title == "Options":
                lists.append(self.list_of(name, options))
            else:
                self.shared[title] = options
                sections.append(f"### {title}\n\n{self.list_of(name, options)}")
        also = [f"It also takes {' and '.join(references)}.\n"] if references else []
        return "\n".join(parts + lists + also + sections)

    def text(self) -> str:
        names = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  ", self.ask("--help"), re.MULTILINE)
        return "\n".join([OPENING, *map(self.command, names)])


def escape(text: str) -> str:
    return re.sub(r"([\\*<$])", r"\\\1", text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("troika", nargs="?", type=Path, default=ROOT / "build/troika")
    parser.add_argument("--print", action="store_true", help="print the page, and leave the file as it is")
    arguments = parser.parse_args()
    text = Page(arguments.troika.resolve()).text()
    if arguments.print:
        sys.stdout.write(text)
    else:
        (ROOT / "docs/reference/options.md").write_text(text)


if __name__ == "__main__":
    main()
