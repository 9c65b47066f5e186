"""`troika explain` and `troika roofline`, against figures worked out by hand and against the simulated benchmark."""

import json

from harness import LLAMA, CommandTest

CONFIG = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 4,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
    "max_position_embeddings": 8192,
}


def device(name, rate, **figures):
    other_work = {"matmul_only": True} if name == "npu" else {"attention_gmac_per_s": rate, "row_gvalues_per_s": 10}
    return {"name": name, "rates": {"any": {"gmac_per_s": rate}}, "gb_per_s": 100} | other_work | figures


class Study(CommandTest):
    def setUp(self):
        super().setUp()
        self.model = [self.write("config.json", json.dumps(CONFIG)).parent, "--quant", "q8_0"]

    def chip(self, *devices, **figures):
        profile = {"format": "troika-profile", "version": 1, "name": "test", "devices": devices} | figures
        return ["--simulate", self.write("chip.json", json.dumps(profile))]

    def gpu_and_npu(self, ratio, **npu):
        devices = device("cpu", 100), device("gpu", 1000), device("npu", 1000 * ratio, **npu)
        return [*self.chip(*devices, shared_gb_per_s=100), "--devices", "gpu,npu"]


class Explain(Study):
    def test_it_predicts_what_the_simulated_benchmark_gives(self):
        for policy in ("auto", "gate:32", "split"):
            options = [*self.model, "--simulate", "rk3588-paper", "--policy", policy]
            predicted = self.json("explain", *options, "-p", 300, "-n", 5)["passes"]
            benched = self.json("bench", *options, "-p", 300, "-n", 0) + self.json(
                "bench", *options, "-p", 0, "-n", 5, "-d", 300
            )
            for a, b in zip(predicted, benched, strict=True):
                self.assertAlmostEqual(a["tokens_per_second"] / b["tokens_per_second"], 1, places=5)

    def test_the_plan_is_the_fastest_candidate(self):
        [prefill] = self.json("explain", *self.model, "--simulate", "rk3588-paper", "-n", 0)["passes"]
        best = min(prefill["candidates"], key=lambda candidate: candidate["ms"])
        self.assertEqual((prefill["plan"], sum(prefill["micro_batches"])), (best["plan"], 512))
        self.assertAlmostEqual(prefill["ms"] / best["ms"], 1)
        for matmul in prefill["matmuls"]:
            self.assertAlmostEqual(sum(matmul["share"].values()), 1)

    def test_times_and_crossovers_by_hand(self):
        chip = self.chip(device("cpu", 10), device("npu", 30, submit_us=10000))
        result = self.json("explain", *self.model, *chip, "--policy", "split", "-p", 400, "-n", 1)
        prefill, decode = ({matmul["name"]: matmul for matmul in each["matmuls"][::-1]} for each in result["passes"])
        query, row_ms = prefill["attn_q"], 2048 * 2048 / 10e6
        self.assertAlmostEqual(query["alone_ms"]["cpu"], 400 * row_ms)
        self.assertAlmostEqual(query["alone_ms"]["npu"], 400 * row_ms / 3 + 10)
        self.assertAlmostEqual(query["split_ms"][query["split"]], (400 * row_ms + 30) / 4, delta=0.5)
        self.assertAlmostEqual(query["share"]["cpu"], 0.295, delta=0.01)
        self.assertEqual((decode["attn_q"]["share"], decode["attn_q"]["split_ms"]), ({"cpu": 1}, {}))
        # The NPU wins once two thirds of the CPU's time exceed its floor: 15 ms / 0.419 ms is 35.8 rows.
        crossovers = {entry["name"]: entry["m"] for entry in result["crossovers"]}
        self.assertEqual([crossovers[name]["npu"] for name in ("attn_q", "attn_k", "ffn_up")], [36, 72, 9])

    def test_real_devices_need_no_weights(self):
        text = self.succeeds("explain", *self.model).stdout
        self.assertRegex(
            text, r"(?s)this machine, estimated.*prefill of 512.*ffn_down +Q8_0 +8192 +2048 +512.*Planning"
        )
        self.fails("cannot both be 0", "explain", LLAMA, "-p", 0, "-n", 0, status=2)


class Roofline(Study):
    def test_the_papers_three_bounds(self):
        for ratio, speedup in ((2, 3), (0.8, 1.8), (0.25, 1.25)):
            result = self.json("roofline", *self.model, *self.gpu_and_npu(ratio), "-p", 2048)
            for operation in result["operations"]:
                if operation["name"].startswith("ffn_") and "npu" in operation["alone_ms"] and operation["m"] > 1:
                    self.assertAlmostEqual(operation["speedup"], speedup)
                    self.assertEqual(operation["limit"], "compute")
            self.assertAlmostEqual(result["matmuls"]["speedup"] / speedup, 1, delta=0.01)  # the last few have one row
            self.assertLess(result["model"]["speedup"], speedup)

    def test_one_row_falls_to_the_bandwidth_bound(self):
        result = self.json("roofline", *self.model, *self.gpu_and_npu(2), "-p", 1)
        weights = 4 * (2 * 2048 * 2048 + 2 * 2048 * 1024 + 3 * 2048 * 8192) + 2048 * 32000
        self.assertEqual((result["matmuls"]["limit"], result["matmuls"]["speedup"]), ("shared memory", 1))
        self.assertAlmostEqual(result["matmuls"]["bound_ms"] / (weights * 34 / 32 / 100e6), 1, delta=0.005)
        alone = self.json("roofline", *self.model, *self.chip(device("cpu", 1000)), "-p", 1)
        self.assertEqual(alone["model"]["limit"], "bandwidth")

    def test_always_busy_is_all_the_work_over_all_the_rates(self):
        result = self.json("roofline", *self.model, *self.gpu_and_npu(2), "-p", 2048)
        self.assertAlmostEqual(result["model"]["baseline_ms"] / result["always_busy"]["bound_ms"], 3, delta=0.03)

    def test_no_plan_beats_always_busy(self):
        for chip in ("rk3588-paper", "ryzen-ai-350-paper"):
            for tokens in (1, 40, 700):
                options = [*self.model, "--simulate", chip, "-p", tokens]
                [plan] = self.json("explain", *options, "-n", 0)["passes"]
                self.assertLessEqual(self.json("roofline", *options)["always_busy"]["bound_ms"], plan["ms"])

    def test_a_plan_that_avoids_padding_does_not_beat_it_either(self):
        options = [*self.model, *self.gpu_and_npu(4, m_step=256), "-p", 300]
        [plan] = self.json("explain", *options, "-n", 0)["passes"]
        self.assertLessEqual(self.json("roofline", *options)["always_busy"]["bound_ms"], plan["ms"])

    def test_eta_and_alpha(self):
        chip = self.gpu_and_npu(2, peak_gmac_per_s=8000, peak_gb_per_s=400)
        rates = self.json("roofline", *self.model, *chip)["rates"]
        self.assertEqual((rates["npu"]["eta"], rates["npu"]["alpha"], rates["gpu"]["eta"]), (0.25, 0.25, None))
        supposed = self.json("roofline", "--sweep", "4096x4096x4096", *chip, "--eta", "npu=0.1", "--alpha", "npu=0.5")
        self.assertAlmostEqual(supposed["bound"]["speedup"], 1.8)
        self.assertEqual(supposed["rates"]["npu"]["gb_per_s"], 200)
        self.fails("no peak for the gpu", "roofline", *self.model, *chip, "--eta", "gpu=0.5")

    def test_a_sweep_leaves_out_the_splits_that_a_device_cannot_do(self):
        for limit, dimensions in ("fixed_shapes", "M"), ("whole_k", "MN"):
            chip = self.gpu_and_npu(3, matmul_only=True, **{limit: True})
            for row in self.json("roofline", "--sweep", "4096x4096x4096", *chip)["sweep"]:
                self.assertEqual(set(row), {"share", *dimensions})

    def test_a_sweep_peaks_where_the_devices_balance(self):
        chip = self.gpu_and_npu(3)
        rows = self.json("roofline", "--sweep", "4096x4096x4096", *chip)["sweep"]
        for dimension in "MNK":
            self.assertEqual(max(rows, key=lambda row, key=dimension: row[key])["share"], 0.75)
            self.assertAlmostEqual(rows[0][dimension], 1)
            self.assertAlmostEqual(rows[-1][dimension], 3)
        self.assertAlmostEqual(rows[12]["M"], 4)
        self.assertLess(rows[12]["K"], 4)  # it pays for the reduction
        self.assertIn(
            "allows 4.00, limited by compute", self.succeeds("roofline", "--sweep=512x4096x4096", *chip).stdout
        )

    def test_bad_requests(self):
        self.fails("either a MODEL or --sweep", "roofline", status=2)
        for shape in ("8x32", "8x32x8x8", "0x32x8", "8x33x8", ""):
            self.fails("--sweep", "roofline", "--sweep", shape, status=2)
        self.succeeds("roofline", "--sweep", "1048576x1048576x1048576", "--simulate", "rk3588-paper")
        self.fails("from 1 to 1048576", "roofline", "--sweep", "1048577x32x32", status=2)
        for eta in ("cpu=1,cpu=1,cpu=1,cpu=1,cpu=1", "npu", "npu=2", "npu=0.5,", "npu=nan", "npu=0.5x"):
            self.fails("--eta", "roofline", LLAMA, "--eta", eta, status=2)
        self.fails("needs two devices", "roofline", "--sweep", "8x32x8")
        self.fails("npu does not take", "roofline", "--sweep", "8x32x8", "--simulate", "rk3588-paper")
