"""RKLLM and the version of the kernel's driver."""

from test_route_rkllm import RkllmTest


class Driver(RkllmTest):
    def test_an_old_kernel_driver_is_refused_before_the_load_and_a_doubtful_one_is_named(self):
        self.environment["TROIKA_SYSTEM_ROOT"] = self.folder / "machine"
        version = self.folder / "machine/sys/module/rknpu/version"
        version.parent.mkdir(parents=True)
        version.write_text("0.9.6\n")
        server = self.start(habits="old-driver")
        self.assertRegex(server.log(), "npu is down: .*it is 0.9.6, and RKLLM needs 0.9.7")
        self.assertFalse(self.calls("loaded"))
        self.finish(server)
        for text, warns in ("0.9.7", True), ("0.9.10", False):
            version.write_text(text + "\n")
            server = self.start()
            self.assert_answers(server, [5])
            self.assertEqual("asks for 0.9.8" in server.log(), warns)
            self.finish(server)
