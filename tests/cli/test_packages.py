"""scripts/install-packages on made-up machines, whose PATH holds nothing but stand-ins."""

import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MANAGERS = ("apt-get", "dnf", "pacman")

# What each package provides, by manager.
PACKAGES = {
    "cc": ("gcc libc6-dev", "gcc", "gcc"),
    "make": ("make", "make", "make"),
    "cmake": ("cmake", "cmake", "cmake"),
    "pkg-config": ("pkg-config", "pkgconf-pkg-config", "pkgconf"),
    "certificates": ("ca-certificates", "ca-certificates", "ca-certificates"),
    "jansson": ("libjansson-dev", "jansson-devel", "jansson"),
    "libpcre2-8": ("libpcre2-dev", "pcre2-devel", "pcre2"),
    "libutf8proc": ("libutf8proc-dev", "utf8proc-devel", "libutf8proc"),
    "hwloc": ("libhwloc-dev", "hwloc-devel", "hwloc"),
    "libxxhash": ("libxxhash-dev", "xxhash-devel", "xxhash"),
    "libcurl": ("libcurl4-openssl-dev", "libcurl-devel", "curl"),
    "nettle": ("nettle-dev", "nettle-devel", "nettle"),
    "libmicrohttpd": ("libmicrohttpd-dev", "libmicrohttpd-devel", "libmicrohttpd"),
    "libjpeg": ("libjpeg-dev", "libjpeg-turbo-devel", "libjpeg-turbo"),
    "libpng": ("libpng-dev", "libpng-devel", "libpng"),
    "libwebp": ("libwebp-dev", "libwebp-devel", "libwebp"),
    "libexif": ("libexif-dev", "libexif-devel", "libexif"),
    "md4c-html": ("libmd4c-dev libmd4c-html0-dev", "md4c-devel", "md4c"),
    "package.json": ("node-prismjs", "", ""),
    "libedit": ("libedit-dev", "libedit-devel", "libedit"),
    "csv": ("libcsv-dev", "libcsv-devel", ""),
    "cmocka": ("libcmocka-dev", "libcmocka-devel", "cmocka"),
    "simde": ("libsimde-dev", "simde-devel", "simde"),
    "python3": ("python3", "python3", "python"),
    "curl": ("curl", "curl", "curl"),
}
FOR_TESTS = {"cmocka", "simde", "python3", "curl"}
FOR_BUILD = set(PACKAGES) - FOR_TESTS

# A thing is installed when bin/ has a file of its name.
PROGRAMS = {
    "cc": 'read -r line; case $line in *simde*) test -e "$PATH/simde";; *csv*) test -e "$PATH/csv";; esac',
    "pkg-config": 'test -e "$PATH/$2"',
    "id": 'echo "$USER_ID"',
    "sudo": 'echo sudo >>"$HOME/log"; exec "$@"',
}
MANAGER = f"""
echo "${{0##*/}} $*" >>"$HOME/log"
test -z "$BROKEN" || exit 1
for word; do
    if test -d "$HOME/packages/$word"; then {shutil.which("cp")} "$HOME/packages/$word"/* "$PATH"; fi
done
"""


def names(things, manager):
    return {name for thing in things for name in PACKAGES[thing][MANAGERS.index(manager)].split()}


class Machine:
    def __init__(self, test, manager, lacks, user_id=0, sudo=False):
        self.home = Path(tempfile.mkdtemp(prefix="troika-test-"))
        test.addCleanup(shutil.rmtree, self.home)
        self.user_id = user_id
        for thing in (set(PACKAGES) - set(lacks)) | {"id"} | ({"sudo"} if sudo else set()):
            self.program(f"bin/{thing}", PROGRAMS.get(thing, ""))
        (self.home / "bin/env").symlink_to(shutil.which("env"))
        (self.home / "log").touch()
        if manager:
            self.program(f"bin/{manager}", MANAGER)
            for thing in lacks:
                for package in names([thing], manager):
                    self.program(f"packages/{package}/{thing}", PROGRAMS.get(thing, ""))

    def program(self, name, body):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def install(self, *groups, **variables):
        variables.update(HOME=str(self.home), PATH=f"{self.home}/bin", USER_ID=str(self.user_id))
        variables.update(SSL_CERT_FILE=f"{self.home}/bin/certificates", TROIKA_PRISM=f"{self.home}/bin")
        command = [shutil.which("bash"), ROOT / "scripts/install-packages", *groups]
        return subprocess.run(
            command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )

    def log(self):
        return (self.home / "log").read_text()

    def asked_for(self):
        return set(" ".join(re.findall(r"(?: install| --noconfirm) (.*)", self.log())).split())


class Packages(unittest.TestCase):
    def test_a_bare_machine_gets_what_the_build_needs_and_no_more(self):
        for manager in MANAGERS:
            with self.subTest(manager):
                machine = Machine(self, manager, lacks=[thing for thing in PACKAGES if names([thing], manager)])
                result = machine.install("build")
                self.assertEqual(result.returncode, 0, result.stderr)
                self.assertEqual(machine.asked_for(), names(FOR_BUILD, manager))

    def test_the_build_goes_on_without_a_library_that_the_manager_lacks(self):
        result = Machine(self, "pacman", lacks=["csv"]).install("build")
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_only_what_is_missing_is_installed(self):
        for manager in MANAGERS:
            for lacks in (FOR_TESTS, {"pkg-config", "hwloc"}):
                with self.subTest(manager=manager, lacks=lacks):
                    machine = Machine(self, manager, lacks)
                    self.assertEqual(machine.install("build", "test").returncode, 0)
                    self.assertEqual(machine.asked_for(), names(lacks, manager))

    def test_a_complete_machine_is_left_alone(self):
        machine = Machine(self, "apt-get", lacks=[], user_id=1000, sudo=True)
        result = machine.install("build", "test")
        self.assertEqual((result.returncode, result.stdout, machine.log()), (0, "", ""))

    def test_sudo_is_used_only_when_not_root(self):
        for user_id in (0, 1000):
            machine = Machine(self, "dnf", lacks=["cmake"], user_id=user_id, sudo=True)
            self.assertEqual(machine.install("build").returncode, 0)
            self.assertEqual(machine.log(), ("sudo\n" if user_id else "") + "dnf -y install cmake\n")

    def test_without_sudo_it_prints_the_command(self):
        machine = Machine(self, "apt-get", lacks=["cmake", "nettle"], user_id=1000)
        result = machine.install("build")
        self.assertEqual((result.returncode, machine.log()), (1, ""))
        self.assertIn("As root, run: apt-get install cmake nettle-dev\n", result.stderr)

    def test_without_a_manager_it_lists_what_is_missing(self):
        result = Machine(self, None, lacks=["cmake", "nettle"]).install("build")
        self.assertEqual(result.returncode, 1)
        self.assertIn("Missing:\n  program cmake\n  library nettle\n", result.stderr)

    def test_a_failing_manager_is_reported(self):
        for manager in MANAGERS:
            result = Machine(self, manager, lacks=["hwloc"]).install("build", BROKEN="1")
            self.assertEqual(result.returncode, 1)
            self.assertIn(f"{manager} failed. Missing:\n  library hwloc\n", result.stderr)

    def test_a_package_that_does_not_help_is_reported(self):
        machine = Machine(self, "dnf", lacks=["hwloc"])
        shutil.rmtree(machine.home / "packages")
        result = machine.install("build")
        self.assertEqual(result.returncode, 1)
        self.assertIn("library hwloc", result.stderr)

    def test_every_library_that_cmake_wants_has_a_package(self):
        cmake = "".join((ROOT / name).read_text() for name in ("CMakeLists.txt", "tests/CMakeLists.txt"))
        lists = re.findall(r"pkg_check_modules\(\w+ REQUIRED(?: IMPORTED_TARGET)?\s([^)]*)\)", cmake)
        wanted = set(" ".join(lists).split()) - {"libwebpdemux"}  # which comes with libwebp
        known = set(re.findall(r"\| library (\S+)", (ROOT / "scripts/install-packages").read_text()))
        self.assertEqual(wanted, known)


if __name__ == "__main__":
    unittest.main()
