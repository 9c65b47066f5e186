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
