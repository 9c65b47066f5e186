"""What `cmake --install` leaves, used from another folder: the library, the man page, completion and the unit."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import LLAMA, PATIENCE_S, ROOT, TROIKA, CommandTest

BUILD = TROIKA.parent
QUESTION = "Why?"


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False, **options)
    if done.returncode:
        raise AssertionError(f"{command}: {done.stdout}{done.stderr}")
    return done.stdout


class Installed(CommandTest):
    @classmethod
    def setUpClass(cls):
        folder = Path(tempfile.mkdtemp(prefix="troika-test-"))
        cls.addClassCleanup(shutil.rmtree, folder)
        output("cmake", "--install", BUILD, "--prefix", folder / "first")
        cls.prefix = (folder / "first").rename(folder / "moved")
        cls.library = next(cls.prefix.rglob("libtroika.so.1"))
        sanitizers = re.search(r"^TROIKA_SANITIZE:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]
        cls.flags = [f"-fsanitize={sanitizers}"] if sanitizers else []
        cls.example = cls.prefix / "share/doc/troika/examples/answer.c"

    def commands(self):
        """Each command, with the spellings of its options as its --help gives them."""
        names = re.findall(r"^  ([a-z]+(?: [a-z]+)?) +\w", self.succeeds("--help").stdout, re.MULTILINE)
        self.assertLessEqual({"run", "route fit", "doctor"}, set(names))
        for name in names:
            rows = re.findall(
                r"^  (-[\w-]+(?:, -[\w-]+)*)", self.succeeds(*name.split(), "--help").stdout, re.MULTILINE
            )
            yield name, {spelling for row in rows for spelling in row.split(", ")}

    def assert_answers_as_the_program_does(self, example):
        environment = self.environment | {"LD_LIBRARY_PATH": self.library.parent}
        program = [self.prefix / "bin/troika", "run", LLAMA, QUESTION, "--temp", "0", "-n", "200"]
        expected = output(*program, env=self.environment, cwd=self.folder)
        self.assertGreater(len(expected), 10)
        self.assertEqual(output(example, LLAMA, QUESTION, env=environment, cwd=self.folder), expected)

    def test_the_example_builds_with_pkg_config(self):
        self.assertLess(len(self.example.read_text().splitlines()), 60)
        environment = os.environ | {"PKG_CONFIG_PATH": self.library.parent / "pkgconfig"}
        found = shlex.split(output("pkg-config", "--cflags", "--libs", "troika", env=environment))
        strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
        output("cc", *strict, *self.flags, self.example, *found, "-o", self.folder / "answer")
        self.assert_answers_as_the_program_does(self.folder / "answer")

    def test_the_example_builds_with_cmake(self):
        self.write(
            "CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.21)\nproject(answer C)\nfind_package(troika 0.1 REQUIRED)\n"
            f'add_executable(answer "{self.example}")\ntarget_link_libraries(answer troika::troika)\n',
        )
        settings = [f"-DCMAKE_PREFIX_PATH={self.prefix}", f"-DCMAKE_C_FLAGS={' '.join(self.flags)}"]
        output("cmake", "-S", self.folder, "-B", self.folder / "build", *settings)
        output("cmake", "--build", self.folder / "build")
        self.assert_answers_as_the_program_does(self.folder / "build/answer")

    def test_the_library_exports_its_header_and_nothing_else(self):
        header = re.sub(r"/\*.*?\*/", "", (self.prefix / "include/troika.h").read_text(), flags=re.DOTALL)
        symbols = [line.split()[-1] for line in output("nm", "-D", "--defined-only", self.library).splitlines()]
        exported = {symbol.partition("@")[0] for symbol in symbols if not symbol.startswith("TROIKA_")}
        self.assertEqual(exported, set(re.findall(r"\b(troika_\w+)\(", header)))
        self.assertIn(
            "soname: [libtroika.so.1]", output("readelf", "-d", self.library, env={"PATH": os.environ["PATH"]})
        )

    def test_the_library_cannot_print_exit_or_connect(self):
        used = {line.split()[-1].partition("@")[0] for line in output("nm", "-Du", self.library).splitlines()}
        self.assertIn("pthread_create", used)
        self.assertEqual(
            used & {"stdout", "stderr", "puts", "printf", "exit", "signal", "connect", "curl_easy_init"}, set()
        )

    def complete(self, *lines):
        script = 'source "$1"; shift; for COMP_LINE; do COMP_POINT=${#COMP_LINE}; _troika; echo "${COMPREPLY[*]}"; done'
        completion = self.prefix / "share/bash-completion/completions/troika.bash"
        return [set(line.split()) for line in output("bash", "-c", script, "bash", completion, *lines).splitlines()]

    def test_the_man_page_and_completion_have_every_option(self):
        page = (self.prefix / "share/man/man1/troika.1").read_text().replace("\\-", "-")
        zsh = (self.prefix / "share/zsh/site-functions/_troika").read_text()
        fish = (self.prefix / "share/fish/vendor_completions.d/troika.fish").read_text()
        commands = dict(self.commands())
        completions = self.complete(*(f"troika {name} -" for name in commands))
        for (name, options), offered in zip(commands.items(), completions, strict=True):
            self.assertEqual(offered, options | {"--help"}, name)
            self.assertIn(f"\n.SS troika {name} ", page)
            for option in options:
                self.assertRegex(page, rf"(\\fB|, ){option}[,\\ ]")
                self.assertRegex(zsh, rf"'\*{option}=?\[")
                self.assertRegex(fish, rf'"{name} \*"\' -[lo] {option.lstrip("-")} ')

    def test_bash_completes_commands_and_values(self):
        expected = {
            "troika ro": {"route", "roofline"},
            "troika route ": {"calibrate", "fit", "eval"},
            "troika run m.gguf --quant ": {"q8_0", "q4_0"},
            "troika run m.gguf --quant=q4": {"q4_0"},
            "troika bench --policy only:n": {"npu"},
            "troika bench --simulate ": {path.stem for path in (ROOT / "profiles").glob("*.json")},
            "troika run -n ": set(),
        }
        self.assertEqual(dict(zip(expected, self.complete(*expected), strict=True)), expected)
        for policy in self.complete("troika bench --policy ")[0]:
            self.succeeds("explain", LLAMA, "-p", 1, "-n", 0, "--simulate", "ryzen-ai-370", "--policy", policy)

    def test_wrong_usage(self):
        self.fails("one of: bash, zsh, fish", "completion", status=2)
        self.fails("one of: bash, zsh, fish", "completion", "csh", status=2)
        self.fails('unexpected argument "run"', "manual", "run", status=2)
