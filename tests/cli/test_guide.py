"""Runs the guide's commands, with tiny models under the names of the real ones.

A `console` block is run, and what it shows is compared with what is printed. An `sh` block needs root, hardware or
another program, so only the options of its troika commands are checked.
"""

import re
import shlex
import shutil
import subprocess

import mock_hub
from harness import LLAMA, MODELS, PATIENCE_S, ROOT, TROIKA, CommandTest
from mock_registry import write_model

GUIDE = ROOT / "docs/guide"
REPOSITORIES = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": MODELS / "llama",
    "HuggingFaceTB/SmolVLM-256M-Instruct": ROOT / "tests/fixtures/vision/smolvlm",
    "sentence-transformers/all-MiniLM-L6-v2": ROOT / "tests/fixtures/embedders/bert",
}
PORTS = r"(?<=127\.0\.0\.1:)(8080|11434)"
ANYTHING = "..."


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (GUIDE / page).read_text(), re.MULTILINE | re.DOTALL)


def steps(page):
    """Each command, with the lines shown after it. A command goes on while its lines are indented by four."""
    for block in blocks(page, "console"):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, *shown = re.split(r"\n(?!    )", step.rstrip("\n"))
            yield command, shown


def pattern(line):
    """Leaves open what depends on the machine or the model: numbers, units, devices and the text of an answer."""
    line = re.sub(r"; cpu: .*", ANYTHING, line)
    line = re.sub(r'("(?:content|text|response)":)"[^"]*"', rf"\1{ANYTHING}", line)
    kinds = {r"\.\.\.": ".*", r" +": " +", r"[KMG]iB": ".iB", r"-?\w*\d(?:[\w:-]|\.\w)*": r"[\w.:+-]+"}
    pieces = re.split(f"({'|'.join(kinds)})", line)
    return "".join(next((kinds[k] for k in kinds if re.fullmatch(k, piece)), re.escape(piece)) for piece in pieces)


class Handler(mock_hub.Handler):
    """Serves each of REPOSITORIES as the mock hub's only one."""

    def do_GET(self):
        for name, folder in REPOSITORIES.items():
            if name in self.path:
                paths = filter(lambda path: path.is_file(), folder.rglob("*"))
                self.server.files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
                self.path = self.path.replace(name, mock_hub.REPO)
        super().do_GET()


class Guide(CommandTest):
    def setUp(self):
        super().setUp()
        hub = mock_hub.Hub()
        hub.RequestHandlerClass = Handler
        self.addCleanup(hub.stop)
        del self.environment["HF_HUB_OFFLINE"]
        self.environment |= {"HF_ENDPOINT": hub.url, "PATH": f"{TROIKA.parent}:/usr/bin:/bin"}
        self.port = None
        shutil.copy(ROOT / "tests/fixtures/vision/wide.png", self.home / "photo.jpg")

    def shell(self, command):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(["bash", "-c", command], env=self.environment, cwd=self.home, text=True, **streams)

    def start_server(self, command):
        """It takes a free port, which later commands are then given in place of the usual one."""
        server = self.shell(f"exec env {command} --port 0")
        self.addCleanup(server.communicate, timeout=PATIENCE_S)
        self.addCleanup(server.terminate)
        printed = ""
        while not (listening := re.search(r"^listening on \S+:(\d+)$", printed, re.MULTILINE)):
            line = server.stdout.readline()
            self.assertTrue(line, printed)
            printed += line
        self.port = listening[1]
        self.environment["OLLAMA_HOST"] = f"127.0.0.1:{self.port}"  # for `troika ps`
        return printed

    def run_command(self, command, status):
        if re.search(PORTS, command):
            self.assertIsNotNone(self.port, "the page has started no server")
        with self.shell(re.sub(PORTS, str(self.port), command)) as process:
            try:
                printed, _ = process.communicate(timeout=PATIENCE_S)
            finally:
                process.kill()
        self.assertEqual(process.returncode, status, printed)
        return printed

    def check(self, command, shown, printed):
        """The lines shown must come in that order."""
        if command == "troika doctor":  # only its topics are the same on every machine
            shown = [line.split()[0] + ANYTHING for line in shown]
        if "troika run" in command and not shown[-1].startswith("troika: "):  # a tiny model's answer is noise
            shown = [*shown[:-1], ANYTHING]
            self.assertGreater(len(printed.strip().split("\n")), 1)
        lines = iter(printed.split("\n"))
        for line in shown:
            if line != ANYTHING:
                self.assertTrue(any(re.fullmatch(pattern(line), real) for real in lines), f"{line}\n{printed}")

    def follow(self, page):
        for command, shown in steps(page):
            with self.subTest(command):
                if "troika serve" in command:
                    printed = self.start_server(command)
                else:
                    printed = self.run_command(command, status=int(shown[-1].startswith("troika: ")))
                self.check(command, shown, printed)

    def test_each_page(self):
        pages = [page.name for page in GUIDE.glob("*.md")]
        self.assertIn("first-answer.md", pages)
        for page in pages:
            with self.subTest(page):
                self.assertTrue(blocks(page, "console"))
                self.setUp()  # a reader may start at any page
                if page == "switching.md":
                    write_model(self.home / ".ollama/models", "library/smollm2/135m", LLAMA.read_bytes())
                self.follow(page)
                self.doCleanups()

    def test_the_other_commands_have_real_options(self):
        texts = [block for page in GUIDE.glob("*.md") for block in blocks(page.name, "sh")]
        commands = [line for text in texts for line in text.splitlines() if line.startswith("troika ")]
        for page in [*GUIDE.glob("*.md"), ROOT / "README.md"]:
            commands += re.findall(r"(?:`|^    build/|^    )(troika [a-z][^`\n]*)", page.read_text(), re.MULTILINE)
        self.assertIn("troika xdna fetch", commands)
        for command in commands:
            with self.subTest(command):
                self.assertIn("Usage: ", self.succeeds(*shlex.split(command, comments=True)[1:], "--help").stdout)

    def test_a_line_that_has_changed_is_noticed(self):
        self.check("troika list", ["a 1.5 MiB, BF16", ANYTHING, "b"], "a  20 KiB, F32\nc\nb\n")
        for printed in ["a 20 KiB; F32\nb\n", "b\na 20 KiB, F32\n", "a 20 KiB, F32 more\nb\n"]:
            with self.assertRaises(AssertionError):
                self.check("troika list", ["a 1.5 MiB, BF16", ANYTHING, "b"], printed)
