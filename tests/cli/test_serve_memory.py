"""The server beside other programs, on a made-up machine whose free memory the test decides."""

import fcntl
import os
import random
import re
import resource
from pathlib import Path

from harness import ROOT
from serving import ENDLESS, LONG_CONTEXT, ServerTest, wait_for

MIB = 1 << 20
TOKEN_BYTES = 192  # of the tiny model's keys and values
V2_MOUNT = "30 24 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"


def ask(server, seed):
    prompt = random.Random(seed).choices(range(256), k=510)
    return server.json("/completion", {"prompt": prompt, "n_predict": 2, "temperature": 0, "return_tokens": True})


def cached_bytes(server):
    return server.metric("cache_tokens") * TOKEN_BYTES


def resident_bytes(server):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) * 1024


def wait_for_threads(server, most):
    wait_for(lambda: len(os.listdir(f"/proc/{server.process.pid}/task")) <= most, "the connection's thread to end")


class Memory(ServerTest):
    def setUp(self):
        super().setUp()
        self.environment["TROIKA_SYSTEM_ROOT"] = self.folder / "machine"
        self.set_free(1024 * MIB)

    def put(self, name, text):
        path = self.folder / "machine" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".new").write_text(text)
        path.with_suffix(".new").replace(path)

    def set_free(self, size):
        self.put("proc/meminfo", f"MemAvailable: {int(size) // 1024} kB\n")

    def fill_cgroup(self):
        self.put("sys/fs/cgroup/memory.max", f"{512 * MIB}\n")
        self.put("sys/fs/cgroup/memory.current", f"{511 * MIB}\n")
        self.put("proc/self/mountinfo", V2_MOUNT)
        self.put("proc/self/cgroup", "0::/\n")

    def filled_server(self):
        server = self.serve("--no-disk-cache", "-c", LONG_CONTEXT)
        answers = [ask(server, seed)["tokens"] for seed in range(64)]
        self.assertGreater(cached_bytes(server), 3 * MIB)
        return server, answers[0]

    def test_an_idle_server_gives_memory_back_and_goes_on_answering(self):
        server, wanted = self.filled_server()
        before = resident_bytes(server)
        self.set_free(MIB)
        wait_for(lambda: cached_bytes(server) == 0 and resident_bytes(server) < before - 2 * MIB, "memory given back")
        self.assertEqual(ask(server, 0)["tokens"], wanted)

        self.set_free(1024 * MIB)
        ask(server, 1)
        self.assertEqual(ask(server, 1)["timings"]["cache_n"], 509)

    def test_a_busy_server_does_so_when_its_cgroup_fills(self):
        server, _ = self.filled_server()
        stream = server.send("/completion", ENDLESS | {"stream": True})
        self.addCleanup(stream.close)
        server.wait_until(requests_processing=1)
        self.fill_cgroup()
        wait_for(lambda: server.metric("evicted_tokens_total") >= 60 * 510, "the cache to be evicted")
        self.assertEqual(server.metric("requests_processing"), 1)

    def test_a_limit_on_address_space_that_is_lowered_after_the_start_refuses_no_request(self):
        del self.environment["TROIKA_SYSTEM_ROOT"]
        for left in (8 * MIB, 16 * MIB):
            server = self.serve("--no-disk-cache", "-c", LONG_CONTEXT)
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            mapped = int(re.search(r"VmSize:\s*(\d+)", status)[1]) * 1024
            if mapped > 1 << 40:
                self.skipTest("a sanitizer cannot run under a limit on address space")
            resource.prlimit(server.process.pid, resource.RLIMIT_AS, (mapped + left, resource.RLIM_INFINITY))
            threads = int(re.search(r"Threads:\s*(\d+)", status)[1])
            for seed in range(60):
                self.assertEqual(len(ask(server, seed)["tokens"]), 2)
                wait_for_threads(server, threads)  # On a busy machine they linger, and their stacks would fill `left`.
            self.assertGreater(server.metric("evicted_tokens_total"), 0)

    def test_two_servers_stay_within_the_machine_and_leave_room(self):
        servers = [self.serve("--no-disk-cache") for _ in range(2)]
        headroom, spare = 17.25 * MIB, 3 * MIB

        def held():
            size = sum(map(cached_bytes, servers))
            self.set_free(headroom + spare - size)
            return size

        for seed in range(100):  # three times what is spare
            ask(servers[seed % 2], seed)
            self.assertLess(held(), spare + MIB / 4)
        wait_for(lambda: held() <= spare * 0.75, "the caches to leave room")

    def test_a_device_fails_while_the_log_is_a_full_pipe(self):
        reader, writer = os.pipe()
        self.addCleanup(os.close, reader)
        self.addCleanup(os.close, writer)
        self.environment["TROIKA_EMULATE_FAULT"] = "npu:error:3"
        chip = ROOT / "tests/fixtures/profiles/quick.json"
        server = self.serve("--emulate", chip, "--policy", "gate:1", stderr=writer)
        server.json("/health")
        other_end = os.open(f"/proc/self/fd/{writer}", os.O_WRONLY | os.O_NONBLOCK)
        self.addCleanup(os.close, other_end)
        with self.assertRaises(BlockingIOError):
            for _ in range(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ) + 1):
                os.write(other_end, b".")
        self.assertEqual(len(ask(server, 0)["tokens"]), 2)
