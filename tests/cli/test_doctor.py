"""troika doctor, and that the commands it gives mend what it finds."""

import os
import resource
import subprocess

from harness import TROIKA, CommandTest


class Doctor(CommandTest):
    def findings(self, topic, *arguments, **options):
        return [one for one in self.json("doctor", *arguments, **options)["findings"] if one["topic"] == topic]

    def obey(self, fix):
        environment = self.environment | {"PATH": f"{TROIKA.parent}:{os.defpath}"}
        subprocess.run(["sh", "-c", fix], env=environment, capture_output=True, check=True)

    def test_it_covers_the_machine_and_changes_nothing(self):
        text = self.succeeds("doctor").stdout
        for topic in ["system", "cpu", "governor", "memory", "limits", "storage", "profile"]:
            self.assertRegex(text, rf"(?m)^{topic} +(ok|absent|advice) ")
        self.assertIn("troika report MODEL -o report.html", text)
        self.assertEqual(list(self.home.iterdir()), [])

    def test_it_sees_the_cores_and_limits_that_it_is_given(self):
        core = max(os.sched_getaffinity(0))

        def confine():
            os.sched_setaffinity(0, {core})
            resource.setrlimit(resource.RLIMIT_NOFILE, (77, 77))

        self.assertRegex(self.findings("cpu", preexec_fn=confine)[0]["detail"], rf"^1 thread .* on cpus {core};")
        (limits,) = self.findings("limits", preexec_fn=confine)
        self.assertIn("open files 77,", limits["detail"])
        self.assertEqual((limits["state"], limits["fix"]), ("advice", "sudo prlimit --pid $$ --nofile=65536"))

    def test_forced_kernels(self):
        for name, state in {"ref": "advice", "nonsense": "problem"}.items():
            self.environment["TROIKA_KERNELS"] = name
            (cpu,) = self.findings("cpu")
            self.assertEqual((cpu["state"], cpu["fix"]), (state, "unset TROIKA_KERNELS"))

    def test_a_home_that_cannot_be_written(self):
        for home in [self.write("file", ""), self.folder / "file/below"]:
            self.environment["TROIKA_HOME"] = home
            (storage,) = self.findings("storage")
            self.assertEqual(storage["state"], "problem")
            self.assertIn("Not a directory", storage["detail"])
        self.environment["TROIKA_HOME"] = "not/made/yet"
        self.assertEqual(self.findings("storage", cwd=self.folder)[0]["state"], "ok")

    def test_a_damaged_profile_is_removed_by_its_fix(self):
        self.environment["TROIKA_HOME"] = home = self.folder / "it's $here"
        (home / "profiles").mkdir(parents=True)
        (home / "profiles/a.json").write_text("{")
        damaged = self.findings("profile", "--devices", "cpu")[0]
        self.assertEqual(damaged["state"], "problem")
        self.obey(damaged["fix"])
        self.assertEqual(list((home / "profiles").iterdir()), [])

    def test_devices_that_have_not_been_measured(self):
        cores = sorted(os.sched_getaffinity(0))[:2]
        if len(cores) < 2:
            self.skipTest("needs two cores")
        devices = ",".join(f"cpu:{core}" for core in cores)
        (profile,) = self.findings("profile", "--devices", devices)
        self.assertEqual((profile["state"], profile["fix"]), ("advice", f"troika calibrate --devices '{devices}'"))

    def test_wrong_usage(self):
        self.fails('unexpected argument "model.gguf"', "doctor", "model.gguf", status=2)
        self.fails("tpu", "doctor", "--devices", "tpu", status=2)
