"""The checks of RKLLM in `doctor` and `report`, against its stand-ins."""

import json

from harness import LLAMA
from test_route_rkllm import RELEASES, RkllmTest

NEED_A_MODEL = ["reply", "token-input", "no-history", "prefix-reuse", "abort"]


def checks_of(result):
    findings = json.loads(result.stdout)["findings"]
    return {f["name"].removeprefix("rkllm/"): f for f in findings if f.get("name", "").startswith("rkllm/")}


def named(checks, state):
    return [name for name, finding in checks.items() if finding["state"] == state]


class Checks(RkllmTest):
    def converted(self, **installation):
        return self.install(**installation).removeprefix("npu=rkllm:")

    def doctor(self, *options, status=0):
        result = self.troika("doctor", "--json", "--devices", "npu", *options)
        self.assertEqual(result.returncode, status, result.stderr)
        return checks_of(result)

    def report(self, converted):
        sizes = "-p", "64", "-n", "1", "--budget", "0.1", "-t", "1"
        return self.succeeds("report", LLAMA, "--json", "--devices", "cpu", *sizes, "--rkllm", converted)

    def test_those_that_need_a_model_are_skipped_without_one_and_say_how_to_run_them(self):
        self.install()
        checks = self.doctor("--checks")
        self.assertEqual((named(checks, "ok"), named(checks, "absent")), (["versions"], [*NEED_A_MODEL, "answer"]))
        for name in named(checks, "absent"):
            self.assertIn("--rkllm FILE", checks[name]["detail"])
        self.assertEqual(self.calls("init"), [])

    def test_each_release_passes_with_the_habits_that_troika_allows_for(self):
        for release in RELEASES:
            for habits in "", "split-text late-abort quiet-abort no-text":
                checks = self.doctor("--rkllm", self.converted(release=release, habits=habits))
                self.assertEqual(named(checks, "ok"), ["versions", *NEED_A_MODEL], checks)
                self.assertEqual(checks["versions"]["lines"], ["release " + release[:3]])
                self.assertEqual(self.calls("REFUSED"), [])

    def test_each_wrong_assumption_fails_its_own_check(self):
        for installation, failures in [
            ({"habits": "odd-defaults"}, ["versions"]),
            ({"habits": "overruns"}, ["reply"]),
            ({"habits": "template"}, ["token-input", "prefix-reuse"]),
            ({"habits": "history"}, ["no-history", "prefix-reuse"]),
            ({"habits": "forgets"}, ["prefix-reuse"]),
            ({"habits": "deaf"}, ["abort"]),
            ({"habits": "old-driver"}, NEED_A_MODEL),
            ({"fault": "3 crash"}, ["reply"]),
        ]:
            with self.subTest(**installation):
                checks = self.doctor("--rkllm", self.converted(**installation) + ",version=1.3", status=1)
                self.assertEqual(named(checks, "problem"), failures, checks)

    def test_a_report_also_judges_the_answer_and_holds_no_path(self):
        self.assertEqual(named(checks_of(self.report(self.converted())), "ok"), ["versions", *NEED_A_MODEL, "answer"])
        self.assertEqual(named(checks_of(self.report(self.converted(answer="9"))), "problem"), ["answer"])
        result = self.report(self.write("my secret.rkllm", "not a model"))
        self.assertEqual(named(checks_of(result), "problem"), [*NEED_A_MODEL, "answer"])
        self.assertNotIn("secret", result.stdout)
