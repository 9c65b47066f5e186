"""route calibrate: its protocol against a mock that counts, simulated chips, and resuming."""

import csv
import json
import statistics
import subprocess

from harness import LLAMA, CommandTest
from mock_upstream import Handler, MockUpstream
from serving import Server, wait_for

SIMULATED = ["--simulate", "rk3588-paper", "--quant", "q8_0"]
GRID = ["-p", "40,80", "-n", "2,6", "--reuse", "0,25,100"]


def shared_tokens(a, b):
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def complete(reply):
    """As a server that keeps its last prompt."""
    prompt, earlier = reply.body["prompt"], reply.server.requests[-2:-1]
    cached = shared_tokens(prompt, earlier[0].body["prompt"]) if earlier else 0
    timings = {"cache_n": cached, "prompt_n": len(prompt) - cached, "predicted_n": reply.body["n_predict"]}
    reply.whole(200, {"content": "", "timings": timings})


class Calibrate(CommandTest):
    def setUp(self):
        super().setUp()
        self.path = self.folder / "obs.csv"
        self.upstream = MockUpstream(complete)
        self.addCleanup(self.upstream.stop)
        self.remote = ["--no-local", "--upstream", f"board={self.upstream.url}"]

    def arguments(self, *options):
        return ["route", "calibrate", LLAMA, "-o", self.path, "--json", *options]

    def calibrate(self, *options):
        return json.loads(self.succeeds(*self.arguments(*options)).stdout)

    def rows(self):
        with self.path.open() as file:
            header, *rows = csv.reader(file)
        self.assertEqual(header, ["backend", "p", "g", "p_cache", "latency_ms"])
        return [(name, int(p), int(g), int(cached), float(time)) for name, p, g, cached, time in rows]

    def sent(self):
        """The shape of each request, as the upstream saw it."""
        prompts = [[], *(seen.body["prompt"] for seen in self.upstream.requests)]
        self.assertTrue(all(seen.body["ignore_eos"] for seen in self.upstream.requests))
        return [
            (len(prompt), seen.body["n_predict"], shared_tokens(prompt, before))
            for before, prompt, seen in zip(prompts[:-1], prompts[1:], self.upstream.requests, strict=True)
        ]

    def test_the_protocol_has_exact_counts_and_controlled_reuse(self):
        self.calibrate(*self.remote, *GRID, "-r", 2)
        wanted = [(p, g, p * r // 100) for p in [40, 80] for g in [2, 6] for r in [0, 25, 100]] * 2
        self.assertEqual([row[1:4] for row in self.rows()], wanted)
        self.assertEqual(self.sent()[1:], wanted)

    def test_a_prefix_that_is_not_there_is_sent_first(self):
        self.calibrate(*self.remote, "-p", "40,100", "-n", 3, "--reuse", 50, "-r", 1)
        self.assertEqual(self.sent()[1:], [(20, 1, 0), (40, 3, 20), (50, 1, 0), (100, 3, 50)])

    def test_the_short_calibration_is_12_requests_and_determines_every_fit(self):
        self.assertEqual(self.calibrate(*self.remote)["requests"], {"board": 12})
        self.assertEqual(len(self.upstream.requests), 12)
        for context in [128, 4096]:
            result = self.calibrate(*SIMULATED, "-c", context, "--restart")
            self.assertEqual((result["requests"], result["evidence"]), ({"cpu": 12, "npu": 12}, "simulated"))
            fit = json.loads(self.succeeds("route", "fit", self.path, "--json").stdout)
            self.assertEqual((list(fit["pcar"]), fit["evidence"]), (["cpu", "npu"], "simulated"))

    def test_it_says_when_there_is_only_the_cpu_to_time(self):
        for options, alone in [(["--devices", "cpu"], True), (SIMULATED, False)]:
            log = self.succeeds(*self.arguments(*options, "-t", 1, "-p", 4, "-n", 1, "-r", 1, "--restart")).stderr
            self.assertEqual(("only the CPU is timed" in log, len({row[0] for row in self.rows()})), (alone, 2 - alone))

    def test_the_largest_grid(self):
        options = [*SIMULATED, "--local", "only:cpu", "-n", 1, "--reuse", 0]
        self.assertEqual(self.calibrate(*options, "-p", ",".join(["2"] * 10), "-r", 625)["rows"], 6250)
        self.fails("6251 requests .* limit is 6250", *self.arguments(*options, "-p", ",".join(["2"] * 7), "-r", 893))

    def test_noise_has_its_size_and_follows_the_seed(self):
        def times(*options):
            self.calibrate(*SIMULATED, *GRID, "-r", 20, "--restart", *options)
            return [row[4] for row in self.rows()]

        noisy = times("--noise", 2, "--seed", 1)
        factors = [a / b for a, b in zip(noisy, times(), strict=True)]
        self.assertAlmostEqual(statistics.mean(factors), 1, delta=0.004)
        self.assertAlmostEqual(statistics.stdev(factors), 0.02, delta=0.003)
        self.assertEqual(times("--noise", 2, "--seed", 1), noisy)
        self.assertNotEqual(times("--noise", 2, "--seed", 2), noisy)

    def test_any_interruption_resumes_to_the_same_file(self):
        options = [*SIMULATED, *GRID, "-r", 1, "--noise", 2]
        self.calibrate(*options)
        whole = self.path.read_text()
        for size in [0, 40, 200, 207, 333, len(whole) - 1, len(whole)]:
            self.path.write_text(whole[:size])
            self.assertEqual(self.calibrate(*options)["resumed_rows"], max(whole[:size].count("\n") - 1, 0))
            self.assertEqual(self.path.read_text(), whole)

    def test_a_killed_run_keeps_its_rows_and_has_shown_its_progress(self):
        self.upstream.script = lambda reply: (complete if len(self.upstream.requests) < 6 else Handler.stall)(reply)
        arguments = self.arguments(*self.remote, *GRID, "-r", 1)
        with subprocess.Popen(self.command(*arguments), env=self.environment, stderr=subprocess.PIPE) as process:
            wait_for(lambda: len(self.upstream.requests) == 6, "four rows")
            self.fails("another calibration is writing", *arguments)
            process.kill()
            self.assertRegex(process.stderr.read().decode(), r"\d of 12 \(about \d+ s left\)")
        self.upstream.script = complete
        self.assertEqual(self.calibrate(*self.remote, *GRID, "-r", 1)["resumed_rows"], 4)
        self.assertEqual(self.sent()[-8:], [row[1:4] for row in self.rows()[4:]])

    def test_another_calibrations_file_is_left_alone(self):
        self.calibrate(*SIMULATED, *GRID)
        before = self.path.read_text()
        for options in [GRID, SIMULATED, [*SIMULATED, *GRID, "--noise", 1]]:
            self.fails("another model, chip, grid .* --restart", *self.arguments(*options))
            self.assertEqual(self.path.read_text(), before)

    def test_a_real_server_beside_the_local_engine(self):
        server = Server(self.folder, LLAMA, environment=self.environment)
        self.addCleanup(server.stop)
        done = self.succeeds(*self.arguments("--upstream", f"board={server.url}", "-t", 1))
        self.assertEqual(json.loads(done.stdout)["evidence"], "measured")
        self.assertNotIn("warning", done.stderr)
        self.assertEqual([row[0] for row in self.rows()], ["board", "auto"] * 11)

    def test_an_upstream_that_breaks_the_protocol_is_reported(self):
        options = [*self.remote, "-p", 100, "-n", 2, "--reuse", "0,100", "-r", 1, "--restart"]
        for pattern, reply in {
            "board, at p 4 and g 2: it made 1 tokens": {"content": "", "timings": {"predicted_n": 1}},
            "it read 5 tokens, not 4": {"content": "", "timings": {"prompt_n": 5, "cache_n": 0}},
            "status 200: no": {"error": "no"},
            "status 200: not a completion": {},
        }.items():
            self.upstream.script = lambda handler, reply=reply: handler.whole(200, reply)
            self.fails(pattern, *self.arguments(*options))
        self.upstream.script = lambda handler: handler.whole(200, {"content": "", "timings": {"cache_n": 0}})
        self.assertIn("in 1 rows board did not reuse", self.succeeds(*self.arguments(*options)).stderr)

    def test_what_cannot_be_done_is_refused(self):
        self.fails("needs -o", "route", "calibrate", LLAMA, status=2)
        self.fails("--noise needs --simulate", *self.arguments("--noise", 2), status=2)
        self.fails("want short, psr", *self.arguments("--grid", "long"), status=2)
        self.fails("beside a simulated chip", *self.arguments(*SIMULATED, *self.remote), status=2)
        self.fails("needs 3584 tokens, but the context holds 512", *self.arguments("--grid", "pcar", "-c", 512))
        self.fails("cannot be calibrated", *self.arguments("--upstream", f"o={self.upstream.url},kind=ollama,model=m"))
