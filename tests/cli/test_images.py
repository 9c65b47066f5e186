"""Images in `troika run`."""

import json
import shutil

from harness import LLAMA, CommandTest
from images import CONTROL_TOKENS, GOLDEN, N_REPLY, TALL, TOLERANCE, VISION, WIDE, containers
from test_vulkan import BOTH, VulkanTest

GREEDY = ["-t", 1, "--temp", 0, "-n", N_REPLY, *(f"--logit-bias={token}-inf" for token in CONTROL_TOKENS)]
ASKED = ["WHAT", "--image", WIDE, "--image", TALL, *GREEDY]
SMOLVLM, TOWER = VISION / "smolvlm-F16.gguf", VISION / "mmproj-smolvlm-F16.gguf"
SHAPE = VISION.parent / "shapes/smolvlm-256m"


def check(test, family, reply):
    golden = GOLDEN["replies"][family]["two"]
    test.assertEqual((reply["prompt_tokens"], reply["tokens"]), (golden["prompt_tokens"], golden["tokens"]))
    for ours, theirs in zip(reply["logprobs"], golden["logprobs"], strict=True):
        test.assertAlmostEqual(ours, theirs, delta=TOLERANCE)


def passes_in(trace):
    """When each micro-batch of the tower, and each of the text, began and ended, by its number."""
    spans = {True: {}, False: {}}
    for task in json.loads(trace.read_text())["traceEvents"]:
        if task["ph"] == "X":
            own, number = spans[task["name"].startswith("tower ")], task["args"]["micro_batch"]
            begin, end = own.get(number, (task["ts"], 0))
            own[number] = min(begin, task["ts"]), max(end, task["ts"] + task["dur"])
    return spans[True], spans[False]


class Answers(CommandTest):
    def test_every_family_matches_transformers_in_every_container(self):
        for family in GOLDEN["replies"]:
            for model in containers(family):
                with self.subTest(model=model[0].name):
                    check(self, family, self.json("run", *model, *ASKED))

    def test_the_bits_do_not_depend_on_threads_or_micro_batches(self):
        for family, sizes in {
            "smolvlm": "7",
            "qwen3vl": "5",
            "qwen35": "9",
            "gemma3": "17",
            "gemma4-large": "71",
        }.items():
            with self.subTest(family=family):
                whole = self.json("run", VISION / family, *ASKED)
                cut = self.json("run", VISION / family, *ASKED, "-t", 3, "--micro-batch", sizes)
                self.assertEqual(cut["logprobs"], whole["logprobs"])

    def test_tiles_on_several_devices_match_and_are_in_the_trace(self):
        trace = self.folder / "trace.json"
        chip = ["--emulate", "rk3588", "--stretch", 1, "--policy", "overlap", "--trace", trace]
        check(self, "smolvlm", self.json("run", SMOLVLM, *ASKED, *chip))
        tasks = [task for task in json.loads(trace.read_text())["traceEvents"] if task["ph"] == "X"]
        tower = [task for task in tasks if task["name"].startswith("tower ")]
        self.assertTrue(0 < len(tower) < len(tasks))
        self.assertEqual(len({task["args"]["micro_batch"] for task in tower}), 7 + 7)
        # Passes are numbered as they end, so this text lies within a pass of the tower.
        tiles, text = passes_in(trace)
        self.assertTrue(any(number > min(text) and begin <= text[min(text)][0] for number, (begin, _) in tiles.items()))

    def test_text_beside_tiles_matches_for_every_family_and_when_a_device_fails(self):
        chip = ["--emulate", "ryzen-ai-370", "--stretch", 1, "--policy", "overlap"]
        for family in GOLDEN["replies"]:
            with self.subTest(family=family):
                check(self, family, self.json("run", *containers(family)[0], *ASKED, *chip))
        for job in 1, 20, 40, 60:
            with self.subTest(job=job):
                self.environment["TROIKA_EMULATE_FAULT"] = f"gpu:error:{job}"
                done = self.succeeds("run", SMOLVLM, *ASKED, *chip, "--json")
                self.assertIn("the gpu failed, and is no longer used", done.stderr)
                check(self, "smolvlm", json.loads(done.stdout))

    def test_text_is_read_beside_tiles_where_that_is_sooner(self):
        trace = self.folder / "trace.json"
        asked = ["explain", SHAPE, "--image", WIDE, "-n", 0, "--quant", "q8_0", "--simulate", "ryzen-ai-370"]
        for n_prompt, expected in (40, (9, 4, 40 + 9 * 64)), (1500, (0, 13, 1500)):
            tower, rest = self.json(*asked, "-p", n_prompt, "--trace", trace)["passes"]
            (overlap,) = tower["overlaps"]
            self.assertEqual((overlap["first_tile"], overlap["tiles"], overlap["tokens"]), expected)
            self.assertEqual((rest["depth"], rest["tokens"]), (overlap["tokens"], 64 * overlap["tiles"]))
            self.assertGreater(overlap["saved_ms"], 0.01 * tower["ms"])
            tiles, text = passes_in(trace)
            begin, end = text[min(text)]
            self.assertGreater(min(end, tiles[max(tiles)][1]) - begin, (end - begin) / 2)
        self.assertRegex(self.succeeds(*asked, "-p", 40).stdout, "beside tiles 10 to 13: prefill of 616 tokens")

        tower, _ = self.json(*asked, "--devices", "cpu", "--trace", trace)["passes"]
        tiles, text = passes_in(trace)
        self.assertEqual(tower["overlaps"], [])
        self.assertLess(max(tiles), min(text))

    def test_explain_plans_the_tower_and_keeps_two_devices_at_work(self):
        trace = self.folder / "trace.json"
        chip = ["--simulate", "rk3588", "--trace", trace]
        tower, text = self.json("explain", SHAPE, "--image", WIDE, "-p", 40, "-n", 0, *chip)["passes"]
        self.assertEqual((tower["pass"], tower["micro_batches"], text["tokens"]), ("image tower", [1024] * 13, 872))
        tasks = [task for task in json.loads(trace.read_text())["traceEvents"] if task["name"].startswith("tower ")]
        self.assertGreater(sum(task["dur"] for task in tasks), 1.3 * 1000 * tower["ms"])

    def test_fewer_tokens_mean_fewer_tiles(self):
        tiles = [
            self.json("run", SMOLVLM, "A", "--image", WIDE, "-n", 1, *limit)["encoded_tiles"]
            for limit in ([], ["--image-max-tokens", 80], ["--image-max-tokens", 16])
        ]
        self.assertEqual(tiles, [7, 5, 1])

    def test_a_chat_encodes_an_image_once(self):
        for family in ("smolvlm", "gemma3", "qwen35"):
            lines = f"/image {TALL}\nWHAT\nAND\n/clear\n/image {TALL}\nWHO\n/image {WIDE}\nTHIS\n".encode()
            done = self.succeeds("run", VISION / family, "-cnv", "--json", *GREEDY, stdin=lines)
            encoded = [json.loads(line)["encoded_tiles"] > 0 for line in done.stdout.splitlines()]
            self.assertEqual(encoded, [True, False, False, True], family)


class OnTheGpu(VulkanTest):
    def test_towers_and_their_rows_match_transformers(self):
        self.probe("profile")
        for family, policy in ("qwen3vl", "only:gpu"), ("gemma4-large", "only:gpu"), ("smolvlm", "overlap"):
            with self.subTest(family=family):
                reply = self.json("run", VISION / family, *ASKED, *BOTH, "--policy", policy, timeout=300)
                check(self, family, reply)
                self.assertGreater(reply["share"]["prefill"]["gpu"], 0.9 if policy == "only:gpu" else 0)


class Towers(CommandTest):
    def test_an_mmproj_is_found_by_name_or_named(self):
        model = shutil.copy(SMOLVLM, self.folder / "small-Q8_0.gguf")
        shutil.copy(TOWER, self.folder / "mmproj-another-f16.gguf")
        self.fails("no mmproj file for it", "run", model, *ASKED)
        self.succeeds("run", model, *ASKED, "--mmproj", self.folder / "mmproj-another-f16.gguf")
        shutil.copy(VISION / "mmproj-gemma3-F16.gguf", self.folder / "mmproj-Q8_0.gguf")
        self.fails("not for a model of the architecture llama", "run", model, *ASKED)
        shutil.copy(TOWER, self.folder / "mmproj-model-f16.gguf")
        self.succeeds("run", model, *ASKED)
        self.fails("--no-mmproj", "run", model, *ASKED, "--no-mmproj")

    def test_a_tower_that_does_not_fit_is_refused(self):
        self.fails("holds no image tower", "run", SMOLVLM, *ASKED, "--mmproj", LLAMA)
        self.fails("has no token <fake_token_around_image>", "run", LLAMA, *ASKED[:5], "--mmproj", TOWER)
        other = VISION / "mmproj-qwen35-F16.gguf"
        self.fails("not for a model of the architecture qwen3vl", "run", VISION / "qwen3vl", *ASKED, "-mm", other)
        unknown = self.write("mmproj.gguf", TOWER.read_bytes().replace(b"idefics3", b"pixtral!"))
        self.fails('tower "pixtral!" is not supported', "run", SMOLVLM, *ASKED, "--mmproj", unknown)

    def test_bad_images_and_settings_are_named(self):
        self.fails(r"cat\.gif: the image is GIF", "run", SMOLVLM, "A", "--image", self.write("cat.gif", "GIF89a"))
        cut = self.write("cut.png", WIDE.read_bytes()[:80])
        self.fails("image 2: the PNG cannot be read", "run", SMOLVLM, "A", "--image", WIDE, "--image", cut)
        self.fails("absent.png", "run", SMOLVLM, "A", "--image", self.folder / "absent.png")
        self.fails("--raw cannot go with --image", "run", SMOLVLM, *ASKED, "--raw", status=2)
        self.fails("context holds 64", "run", SMOLVLM, *ASKED, "-c", 64)
        self.fails("do not fit the micro-batch of 8", "run", VISION / "gemma3", *ASKED, "--micro-batch", 8)

    def test_the_tower_shares_a_budget_of_memory(self):
        self.succeeds("run", SMOLVLM, *ASKED, "--memory", "32M")
        self.fails("--memory has no room for it", "run", SMOLVLM, *ASKED, "--memory", "4M", "-c", 512)
