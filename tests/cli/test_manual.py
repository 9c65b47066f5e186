"""The manual's links lead somewhere, and its page of options is the program's."""

import re
import subprocess
import sys
import unittest

from harness import ROOT, TROIKA

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings, and those that are written out."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    made = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    return made | set(re.findall(r'<a id="([^"]+)">', prose(page)))


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


class Manual(unittest.TestCase):
    def test_every_link_and_anchor_resolves(self):
        broken = [
            f"{page.relative_to(ROOT)} -> {path.name}#{anchor}"
            for page in PAGES
            for path, anchor in links(page)
            if not path.exists() or (anchor and anchor not in anchors(path))
        ]
        self.assertEqual(broken, [])

    def test_the_readme_leads_to_every_page_and_each_picture_is_shown(self):
        self.assertEqual(set(PAGES[2:]) - {path for path, _ in links(ROOT / "README.md")}, set())
        shown = {path for page in PAGES for path, _ in links(page)}
        self.assertEqual(set((ROOT / "docs/images").iterdir()) - shown, set())

    def test_the_pages_that_the_code_names_exist(self):
        sources = [path for folder in ("src", "include", "bench", "scripts") for path in (ROOT / folder).rglob("*")]
        texts = (path.read_text(errors="replace") for path in sources if path.is_file())
        named = {
            name for text in texts for name in re.findall(r"docs/(?:guide|reference|design|images)/[\w-]+\.\w+", text)
        }
        self.assertTrue(named)
        self.assertEqual([name for name in named if not (ROOT / name).exists()], [])

    def test_the_page_of_options_is_current(self):
        command = [sys.executable, ROOT / "scripts/make_options_page.py", TROIKA, "--print"]
        current = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        self.assertEqual((ROOT / "docs/reference/options.md").read_text(), current, "run scripts/make_options_page.py")
