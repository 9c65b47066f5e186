"""The Makefile, the layer rule and the test counter, each on a small made-up project."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class InFolder(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="troika-test-"))
        self.addCleanup(shutil.rmtree, self.folder)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def script(self, name, *arguments):
        command = [sys.executable, ROOT / "scripts" / name, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)


class Layers(InFolder):
    def test_earlier_folders_and_system_headers_are_allowed(self):
        self.write("model/a.c", '#include <sys/stat.h>\n#include "base/x.h"\n#include "model/a.h"\n#include "b.h"\n')
        result = self.script("check_layers.py", self.folder)
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_a_later_folder_fails_however_it_is_spelled(self):
        for line in ('#include "cli/x.h"', " #  include <cli/x.h>", '#include "../../cli/x.h"'):
            with self.subTest(line):
                self.write("kernel/ref/a.h", f"\n{line}\n")
                result = self.script("check_layers.py", self.folder)
                self.assertEqual(result.returncode, 1)
                self.assertIn("a.h:2: kernel may not include", result.stderr)

    def test_an_unlisted_folder_fails(self):
        self.write("misc/a.c", "")
        result = self.script("check_layers.py", self.folder)
        self.assertEqual(result.returncode, 1)
        self.assertIn("misc is not a layer", result.stderr)


class Cycles(InFolder):
    def check(self, **sources):
        commands = []
        for name, text in sources.items():
            self.write(f"src/{name}.c", text)
            file = str(Path(self.folder).resolve() / f"src/{name}.c")
            commands.append({"directory": str(self.folder), "file": file, "command": f"cc -c {file} -o {name}.o"})
            subprocess.run(commands[-1]["command"].split(), cwd=self.folder, check=True)
        self.write("compile_commands.json", json.dumps(commands))
        return self.script("check_cycles.py", Path(self.folder, "src"), self.folder)

    def test_calls_may_go_one_way_but_not_round(self):
        a, b = "void b(void); void a(void) { b(); }", "void c(void); void b(void) { c(); }"
        self.assertEqual(self.check(a=a, b=b, c="void c(void) {}").returncode, 0)
        result = self.check(a=a, b=b, c="void a(void); void c(void) { a(); }")
        self.assertEqual(result.returncode, 1)
        self.assertIn("-> c.c (c)", result.stderr)


class Counting(InFolder):
    PASSING = "import unittest\nclass T(unittest.TestCase):\n def test_a(self): pass\n"

    def count(self, programs, python=PASSING, more=""):
        lines = [more]
        for number, (output, status) in enumerate(programs):
            path = self.write(f"program{number}", f"#!/bin/sh\ncat <<END\n{output}\nEND\nexit {status}\n")
            lines.append(f'add_test(program{number} "{path}")')
        self.write("CTestTestfile.cmake", "\n".join(lines) + "\n")
        self.write("python/test_made_up.py", python)
        result = self.script("run_tests.py", self.folder, "--unittests", self.folder / "python")
        return result.returncode, result.stdout.splitlines()[-1]

    def test_cases_are_counted_one_by_one(self):
        output = "[ RUN      ] a\n[       OK ] a\n" * 300 + "[ RUN      ] b\n[  SKIPPED ] b\n"
        output += "[  PASSED  ] 300 test(s).\n[  SKIPPED ] 1 test(s), listed below:\n[  SKIPPED ] b"
        self.assertEqual(self.count([(output, 0), ("not cmocka", 0)]), (0, "302 passed, 0 failed, 1 skipped"))

    def test_failures_crashes_and_leaks_count_once_each(self):
        programs = [
            ("[ RUN      ] a\n[  FAILED  ] a\n[  FAILED  ] 1 test(s), listed below:\n[  FAILED  ] a", 1),
            ("[ RUN      ] a", 139),
            ("[ RUN      ] a\n[       OK ] a\nLeakSanitizer", 23),
        ]
        self.assertEqual(self.count(programs), (1, "2 passed, 3 failed, 0 skipped"))

    def test_a_missing_program_fails_and_a_skipping_one_does_not(self):
        self.write("skips", "#!/bin/sh\nexit 77\n")
        more = "add_test(absent ./absent)\nadd_test(s ./skips)\nset_tests_properties(s PROPERTIES SKIP_RETURN_CODE 77)"
        self.assertEqual(self.count([], more=more), (1, "1 passed, 1 failed, 1 skipped"))

    def test_no_programs_is_a_failure(self):
        self.assertEqual(self.count([]), (1, "1 passed, 1 failed, 0 skipped"))

    def test_python_failures_and_skips(self):
        python = self.PASSING + " def test_b(self): self.skipTest('why')\n def test_c(self):\n"
        python += "  for i in range(3):\n   with self.subTest(i): self.fail()\n"
        self.assertEqual(self.count([("", 0)], python), (1, "2 passed, 1 failed, 1 skipped"))


class MakeRun(InFolder):
    def arguments(self, *variables):
        """What `make run` hands to troika, which must be all that it prints."""
        shutil.copy(ROOT / "Makefile", self.folder)
        self.write("scripts/install-packages", "#!/bin/sh\necho installing\n")
        self.write("bin/cmake", "#!/bin/sh\necho building\n")
        self.write("build/troika", f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))\n")
        environment = {"PATH": f"{self.folder}/bin:{os.environ['PATH']}"}
        command = ["make", "run", *variables]
        result = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, check=True)
        return json.loads(result.stdout)

    def test_defaults(self):
        self.assertEqual(self.arguments()[:3], ["run", "--", "HuggingFaceTB/SmolLM2-135M-Instruct"])

    def test_the_prompt_stays_text(self):
        prompt = "-It's \"$5\" $(shell touch made) `touch made`; #1 \\ 100%\nnext $HOME $("
        arguments = self.arguments("MODEL=my models/a.gguf", f"PROMPT={prompt}", "ARGS=-n 5")
        self.assertEqual(arguments, ["run", "-n", "5", "--", "my models/a.gguf", prompt])
        self.assertFalse((self.folder / "made").exists())


if __name__ == "__main__":
    unittest.main()
