"""scripts/check_vendor_headers.py, on a made-up vendor's header: it must notice each kind of difference."""

import importlib.util
import shutil
import subprocess
import sys
import unittest

from harness import ROOT, CommandTest

SCRIPT = ROOT / "scripts/check_vendor_headers.py"
OURS = "enum { TK_ONE = 1 }; typedef struct { int a, b[2]; /* c; */ void (*call)(int x, int y); } tk_pair;"
THEIRS = "enum { ONE = 1 }; typedef struct { int A, b[2]; void *call; } pair; int use(pair *p, void (*f)(int, int));"
TABLE = {
    "structs": {"tk_pair": {"type": "pair", "fields": {"a": "A"}}},
    "constants": {"TK_ONE": "ONE"},
    "functions": {"use": 2},
}


class VendorHeaders(CommandTest):
    def differences(self, ours=OURS, theirs=THEIRS):
        spec = importlib.util.spec_from_file_location("check", SCRIPT)
        check = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(check)
        table = TABLE | {"ours": self.write("ours.h", ours)}
        count, found = check.compare(table, [self.write("theirs.h", theirs)])
        self.assertEqual(count, 9)
        return "\n".join(found)

    @unittest.skipUnless(shutil.which("cc"), "needs a C compiler called cc")
    def test_each_kind_of_difference(self):
        self.assertEqual(self.differences(), "")
        theirs = THEIRS.replace("A, b[2]", "b[2], A").replace("ONE = 1", "ONE = 2").replace("pair *p, ", "")
        found = self.differences(OURS + " enum { TK_TWO = 2 };", theirs)
        for words in "offsetof(pair, A) is 8", "TK_ONE is 1, but ONE is 2", "use takes 1, not 2", "TK_TWO has no":
            self.assertIn(words, found)

    def test_a_folder_without_headers_is_no_pass(self):
        done = subprocess.run([sys.executable, SCRIPT, self.folder], capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 1)
        self.assertIn("rknn: not checked", done.stdout)
