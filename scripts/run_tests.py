"""Runs ctest and the unittest files, and counts their individual cases in one last line."""

import argparse
import io
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
import unittest
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any, cast
from xml.etree import ElementTree

CMOCKA_LINE = re.compile(r"\[ +(RUN|OK|FAILED|SKIPPED) +\] ")
OUTCOMES = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}
KEPT_OUTPUT_BYTES = str(1 << 24)
PROGRAM_TIMEOUT_S = "600"


def count_cmocka_cases(output: str) -> Counter[str]:
    """Takes the first verdict after each RUN, since cmocka repeats some in its summary. No verdict is a crash."""
    outcomes: list[str] = []
    running = False
    for word in CMOCKA_LINE.findall(output):
        if word == "RUN":
            outcomes.append("failed")
        elif running:
            outcomes[-1] = OUTCOMES[word]
        running = word == "RUN"
    return Counter(outcomes)


def count_program(program: ElementTree.Element) -> Counter[str]:
    """A program without cmocka's lines is one case. One that fails outside its cases, as by a leak, adds a failure."""
    counts = count_cmocka_cases(program.findtext("system-out") or "")
    skipped = program.find("skipped")
    if program.get("status") == "run":
        return counts or Counter(passed=1)
    # ctest also calls a program that it cannot find "skipped".
    if program.get("status") == "disabled" or (skipped is not None and "SKIP_" in skipped.get("message", "")):
        return counts + Counter(skipped=1)
    return counts if counts["failed"] else counts + Counter(failed=1)


def run_ctest(build: Path, jobs: int) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        command = ["ctest", "--output-on-failure", "--no-tests=error", "--parallel", str(jobs)]
        command += ["--timeout", PROGRAM_TIMEOUT_S, "--output-junit", str(report)]
        command += ["--test-output-size-passed", KEPT_OUTPUT_BYTES, "--test-output-size-failed", KEPT_OUTPUT_BYTES]
        status = subprocess.call(command, cwd=build, env={**os.environ, "CMOCKA_MESSAGE_OUTPUT": "STDOUT"})
        if not report.exists():
            print("ctest wrote no report: counting cases needs CMake 3.21 or later")
            return Counter(failed=1)
        counts = sum(map(count_program, ElementTree.parse(report).iter("testcase")), Counter[str]())
    return counts + Counter(failed=1) if status and not counts["failed"] else counts


class CountingResult(unittest.TextTestResult):
    passed = 0

    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        self.passed += 1


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


SUITES: dict[str, unittest.TestSuite] = {}  # by class; the workers inherit it


def run_class(name: str) -> tuple[Counter[str], str]:
    output, start = io.StringIO(), time.monotonic()
    runner = unittest.TextTestRunner(output)
    runner.resultclass = cast(Any, CountingResult)  # the stubs make the base class generic, and Python does not
    result = runner.run(SUITES[name])
    assert isinstance(result, CountingResult)
    report = f"{name}: {result.testsRun} in {time.monotonic() - start:.1f} s\n"
    report += "".join(f"skipped {test.id()}: {reason}\n" for test, reason in result.skipped)

    def cases(tests: list[unittest.TestCase]) -> set[str]:
        return {getattr(test, "test_case", test).id() for test in tests}  # a subtest counts as its case

    failed = cases([test for test, _ in result.failures + result.errors] + result.unexpectedSuccesses)
    skipped = cases([test for test, _ in result.skipped + result.expectedFailures]) - failed
    counts = Counter(passed=result.passed, failed=len(failed), skipped=len(skipped))
    return counts, report + output.getvalue() * bool(failed)


def run_unittest(folder: Path, names: list[str], jobs: int) -> Counter[str]:
    loader = unittest.defaultTestLoader
    sys.path.insert(0, str(folder))
    for test in flatten(loader.loadTestsFromNames(names) if names else loader.discover(str(folder))):
        SUITES.setdefault(f"{type(test).__module__}.{type(test).__name__}", unittest.TestSuite()).addTest(test)
    total = Counter[str]()
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool:
        for done in as_completed([pool.submit(run_class, name) for name in SUITES]):
            counts, report = done.result()
            print(report, end="", flush=True)
            total += counts
    return total


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--unittests", type=Path, default=Path(__file__).resolve().parents[1] / "tests" / "cli")
    parser.add_argument("--only", nargs="+", default=[], metavar="MODULE", help="of the unittest files (default: all)")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    os.environ.update(TROIKA=str(build / "troika"), TROIKA_PROBES=str(build / "tests"))

    counts = run_ctest(build, arguments.jobs) + run_unittest(arguments.unittests, arguments.only, arguments.jobs)
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
