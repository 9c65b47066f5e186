"""`troika pull`, and hub names in other commands, against a mock hub on loopback."""

import json
import os
import random
import shutil
import socket
import ssl
import struct
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

from harness import LLAMA, MODELS, ROOT, TROIKA, capped
from mock_hub import REPO, TQ2_0, Hub, digest, gguf

PULL = [TROIKA, "pull"]
RESOLVE = [Path(os.environ.get("TROIKA_PROBES", ROOT / "build/tests")).resolve() / "hub_resolve"]

NAME = "tiny-Q4_K_M.gguf"
MODEL = LLAMA.read_bytes() + random.Random(0).randbytes(1 << 17)
WONT_RUN = gguf(TQ2_0)
HEADER_RANGE = "bytes=0-65535"
TOKEN = "hf_secretsecret"
SIDE_FILES = "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"
FOLDER = {
    name: b"{}" if name == "generation_config.json" else (MODELS / "llama" / name).read_bytes()
    for name in (*SIDE_FILES, "model.safetensors")
}


def rest_from(offset):
    return f"bytes={offset}-{len(MODEL) - 1}"


def split(stem):
    ends = [f"-{number:05}-of-00003.gguf" for number in (1, 2, 3)]
    return {stem + end: (MODELS / f"mistral-split{end}").read_bytes() for end in ends}


def sharded(leave_out=None):
    """The folder with its tensors in two shards. Each has all the data, and names half of it."""
    data = FOLDER["model.safetensors"]
    end = 8 + struct.unpack_from("<Q", data)[0]
    tensors = [item for item in json.loads(data[8:end]).items() if item[0] not in ("__metadata__", leave_out)]
    files, index = {name: FOLDER[name] for name in SIDE_FILES}, {}
    for number in 1, 2:
        name, own = f"model-0000{number}-of-00002.safetensors", dict(tensors[number - 1 :: 2])
        header = json.dumps(own).encode()
        files[name] = struct.pack("<Q", len(header)) + header + data[end:]
        index |= dict.fromkeys(own, name)
    return files | {"model.safetensors.index.json": json.dumps({"weight_map": index}).encode()}


def changed(data, old, new):
    assert old in data
    return data.replace(old, new)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class HubTest(unittest.TestCase):
    def setUp(self):
        self.root = Path(tempfile.mkdtemp(prefix="troika-test-"))
        self.addCleanup(shutil.rmtree, self.root)
        self.home = self.root / "troika"
        self.hub = self.new_hub()
        # Nothing is inherited, so that no token, proxy or cache of the user's takes part.
        self.environment = {"HOME": self.root, "TROIKA_HOME": self.home, "HF_ENDPOINT": self.hub.url + "/"}
        self.environment |= {"TROIKA_OLLAMA_REGISTRY": self.hub.url, "OLLAMA_MODELS": self.root / "ollama"}

    def new_hub(self, tls=None):
        hub = Hub(tls)
        hub.files = {NAME: MODEL}
        self.addCleanup(hub.stop)
        return hub

    def start(self, name=REPO, command=PULL, **variables):
        environment = {key: str(value) for key, value in {**self.environment, **variables}.items()}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen([*command, name], cwd=self.root, env=environment, text=True, **pipes)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def finish(self, process):
        output, errors = process.communicate(timeout=60)
        self.assertEqual(process.returncode, 0, errors)
        self.assertNotIn(TOKEN, output + errors)
        return Path(output.removesuffix("\n"))

    def pull(self, name=REPO, **variables):
        return self.finish(self.start(name, **variables))

    def resolve(self, name=REPO, **variables):
        """As `run` does it: a whole local copy is enough."""
        return self.pull(name, command=RESOLVE, **variables)

    def refused(self, words, name=REPO, **variables):
        process = self.start(name, **variables)
        with capped(process):
            output, errors = process.communicate(timeout=60)
        self.assertEqual((process.returncode, output, errors.count("\n")), (1, "", 1), errors)
        self.assertIn(words, errors)
        self.assertNotIn(TOKEN, errors)
        return errors

    def assert_model(self, path):
        self.assertTrue(path.read_bytes() == MODEL, f"{path} differs")

    def wait_until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            self.assertLess(time.monotonic(), deadline, "it never happened")
            time.sleep(0.005)

    def partials(self):
        return list(self.home.glob("models/*/partial/*"))

    def start_until(self, fault, offset, **variables):
        self.hub.faults = [(fault, offset)]
        process = self.start(**variables)
        self.wait_until(lambda: [path.stat().st_size for path in self.partials()] == [offset])
        return process

    def kill_at(self, offset):
        process = self.start_until("stall", offset)
        process.kill()
        process.communicate()
        self.hub.requests.clear()


class Names(HubTest):
    def test_every_spelling_gives_one_file(self):
        path = self.pull()
        self.assert_model(path)
        self.assertIn(self.home, path.parents)
        page = f"https://huggingface.co/{REPO}"
        for name in (f"{REPO}:q4_k_M", f"hf.co/{REPO}:Q4_K_M", f"{REPO}:{NAME}", page, f"{page}/blob/main/{NAME}"):
            self.assertEqual(self.pull(name), path)
        self.assertEqual(self.hub.ranges(NAME), [HEADER_RANGE, None])

    def test_json(self):
        output, _ = self.start(command=[*PULL, "--json"]).communicate()
        self.assertEqual(Path(json.loads(output)["path"]), self.pull())

    def test_paths_open_no_connection(self):
        (self.root / "acme/tiny").mkdir(parents=True)
        self.assertEqual(self.pull("acme/tiny"), Path("acme/tiny"))
        for name in ("models/foo.gguf", "foo.gguf", "./a/b", "/a/b", "../absent", "a/b/c", "~/a", "acme/tinny"):
            self.refused("does not exist", name)
        for name in ("hf.co/../b", "hf.co/a", "hf.co/a/b--c", "hf.co/a/b:", "hf.co/a/" + "b" * 97, "ftp://a/b"):
            self.refused("not a hub name", name)
        self.assertEqual(self.hub.requests, [])
        self.assertFalse(self.home.exists())

    def test_default_folders(self):
        self.assertIn(self.root / ".cache/troika", self.pull(TROIKA_HOME="").parents)
        self.assertIn(self.root / "x/troika", self.pull(TROIKA_HOME="", XDG_CACHE_HOME=self.root / "x").parents)

    def test_odd_characters_in_a_file_name(self):
        name = "a b/tiny #1 100%+é?-Q8_0.gguf"
        self.hub.files = {name: MODEL}
        self.assertTrue(str(self.pull()).endswith(name))

    def test_listed_names_cannot_leave_the_folder(self):
        names = ("../" * 4 + NAME, f"{self.root}/{NAME}", f"a/../../{NAME}", f"a//{NAME}", f"a\n{NAME}")
        self.hub.files = dict.fromkeys(names, MODEL)
        self.refused("neither a GGUF model nor")
        self.hub.files = {NAME: MODEL}
        self.hub.listed[NAME] = {"lfs": {"oid": "../" * 4 + "a" * 52}}
        self.refused("no checksum")
        self.hub.commit = "../" * 4 + "a" * 28
        self.refused("not that of a model hub")
        self.assertEqual(contents(self.root), {})


class Quants(HubTest):
    def test_the_default_follows_the_order(self):
        order = ["Q4_K_M", "Q4_0", "Q5_K_M", "Q8_0", "BF16", "Q2_K", "IQ3_S", "IQ1_M", "plain"]
        for start, label in enumerate(order):
            self.hub.files = {f"tiny.{other}.gguf": MODEL for other in order[start:]}
            self.hub.files.update({"mmproj-Q4_K_M.gguf": MODEL, "imatrix.gguf": MODEL})
            self.assertEqual(self.pull().name, f"tiny.{label}.gguf")

    def test_the_best_image_tower_comes_too_if_it_runs(self):
        tower = (Path(__file__).parents[1] / "fixtures/vision/mmproj-gemma3-F16.gguf").read_bytes()
        for home, data, wanted in (
            ("sees", tower, ["mmproj-Q8_0.gguf", "tiny-Q4_0.gguf"]),
            ("other", tower.replace(b"gemma3", b"llama4"), ["tiny-Q4_0.gguf"]),
        ):
            self.hub.files = {"tiny-Q4_0.gguf": MODEL, "mmproj-F32.gguf": data, "mmproj-Q8_0.gguf": data}
            path = self.pull(TROIKA_HOME=self.root / home)
            self.assertEqual(sorted(file.name for file in path.parent.iterdir()), wanted)

    def test_a_label_matches_whole(self):
        files = {
            "q4_0": "a-long-name_q4_0.gguf",
            "Q4_0_4_4": "a-Q4_0_4_4.gguf",
            "F16": "a-long-name-f16.gguf",
            "BF16": "a-bf16.gguf",
            "Q6_K": "a.f16.q6_k.gguf",
            "UD-Q4_K_XL": "a-UD-Q4_K_XL.gguf",
            "Q8_0": "Q8_0/model.gguf",
        }
        self.hub.files = dict.fromkeys([*files.values(), "mmproj-F16.gguf"], MODEL)
        for label, file in files.items():
            self.assertTrue(str(self.pull(f"{REPO}:{label}")).endswith(file), label)
        self.refused("no quant Q4_K; the repository has Q4_K_XL, Q4_0, Q6_K, Q8_0, F16, BF16, Q4_0_4_4", f"{REPO}:Q4_K")

    def test_all_parts_in_a_subfolder_over_several_pages(self):
        parts = split("Q8_0/tiny-Q8_0")
        self.hub.files.update(parts)
        self.hub.page_size = 2
        other = self.new_hub()
        self.hub.link_url = other.url
        path = self.pull(f"{REPO}:Q8_0")
        self.assertEqual(path.name, "tiny-Q8_0-00001-of-00003.gguf")
        self.assertTrue(contents(path.parents[1]) == parts)
        self.assertEqual(other.requests, [])

    def test_a_missing_part_is_named(self):
        self.hub.files = split("tiny")
        del self.hub.files["tiny-00002-of-00003.gguf"]
        self.refused("lacks the part tiny-00002-of-00003.gguf")

    def test_a_refusal_names_a_quant_whose_header_was_checked(self):
        self.hub.files = {"t-TQ2_0.gguf": WONT_RUN, "t-Q4_K_M.gguf": WONT_RUN, "t-Q8_0.gguf": MODEL}
        self.refused(f"has TQ2_0 tensors, which troika does not run; {REPO}:Q8_0 will run", f"{REPO}:tq2_0")
        self.assertEqual(self.hub.downloaded(), set())
        self.assertEqual(self.pull().name, "t-Q8_0.gguf")
        self.assertEqual(self.hub.downloaded(), {"t-Q8_0.gguf"})

    def test_the_header_of_every_part_is_checked(self):
        self.hub.files = {**split("tiny"), "tiny-00002-of-00003.gguf": gguf(TQ2_0, part=1, parts=3)}
        self.assertIn("no other quant", self.refused("00002-of-00003.gguf has TQ2_0"))
        self.assertEqual(self.hub.ranges("tiny-00002-of-00003.gguf"), [HEADER_RANGE])

    def test_an_architecture_is_refused_after_a_long_header(self):
        self.hub.files = {NAME: gguf(architecture="mamba", padding=100_000), "tiny-Q8_0.gguf": MODEL}
        self.refused("mamba")
        self.assertEqual([r.range for r in self.hub.requests if r.file], [HEADER_RANGE, "bytes=65536-262143"])

    def test_a_head_comes_with_the_model_that_needs_it(self):
        heads = MODELS.parent / "heads"
        gemma, assistant = (MODELS / "gemma4.gguf").read_bytes(), (heads / "mtp-gemma4.gguf").read_bytes()
        sides = dict.fromkeys(["mtp-g-F16.gguf", "mtp-g-Q8_0.gguf", "other/mtp-g-Q8_0.gguf"], assistant)
        self.hub.files = sides | {"g-Q8_0.gguf": gemma}
        names = sorted(path.name for path in self.pull().parent.iterdir())
        self.assertEqual(names, ["g-Q8_0.gguf", "mtp-g-Q8_0.gguf"])

        for name, data in ("q", (heads / "qwen35.gguf").read_bytes()), ("d", gemma):
            self.hub.files = {f"{name}.gguf": data, f"mtp-{name}.gguf": assistant if name == "q" else b"damaged" * 9}
            self.assertFalse((self.pull().parent / f"mtp-{name}.gguf").exists())

    def test_side_files_are_not_taken_for_the_model(self):
        sides = {"mtp-t-Q4_K_M.gguf": MODEL, "a/dflash-t-Q4_K_M.gguf": gguf(architecture="dflash")}
        for name in "tiny-Q4_K_M.gguf", "tiny-Q8_0.gguf", "tiny-MTP-Q8_0.gguf":
            self.hub.files = sides | {name: MODEL}
            self.assertEqual(self.pull().name, name)
        self.assertFalse(sides.keys() & {request.file for request in self.hub.requests})

    def test_a_missing_tensor_or_an_unknown_tokenizer_is_refused_from_the_header(self):
        for words, data in {
            "blk.1.ffn_up.weight is missing": changed(MODEL, b"blk.1.ffn_up.", b"blk.1.ffn_xx."),
            "rwkv": changed(MODEL, b"gpt2", b"rwkv"),
        }.items():
            self.hub.files = {NAME: data}
            self.hub.requests.clear()
            self.refused(words)
            self.assertEqual((self.hub.ranges(NAME), self.home.exists()), ([HEADER_RANGE], False))
        self.hub.files["tiny-Q8_0.gguf"] = MODEL
        self.assertEqual(self.pull().name, "tiny-Q8_0.gguf")

    def test_every_model_that_loads_passes_the_check(self):
        for number, model in enumerate(sorted(MODELS.iterdir())):
            if model.suffix == ".logits" or "-of-" in model.name:
                continue
            self.hub.commit = f"{number:040}"
            self.hub.files = contents(model) if model.is_dir() else {NAME: model.read_bytes()}
            with self.subTest(model.name):
                self.pull()

    def test_foreign_and_cut_files(self):
        for data in (b"", b"<html>" * 100, MODEL[:40]):
            self.hub.files = {NAME: data}
            self.refused(NAME)


class Folders(HubTest):
    def test_an_embedding_model_comes_with_its_steps(self):
        for number, name in enumerate(["gemma", "bert-reranker", "causal-reranker", "xlm-roberta"]):
            self.hub.commit, wanted = f"{number:040}", contents(MODELS.parent / "embedders" / name)
            self.hub.files = wanted | {"onnx/config.json": b"{}"}
            self.assertEqual(contents(self.pull()), wanted)

    def test_only_the_needed_files_config_first(self):
        self.hub.files = {**FOLDER, "README.md": b"", "pytorch_model.bin": b"x", "onnx/config.json": b"{}"}
        self.assertEqual(contents(self.pull()), FOLDER)
        whole = [request.file for request in self.hub.requests if request.file and not request.range]
        self.assertEqual(whole, list(FOLDER))

    def test_shards_come_from_the_index(self):
        wanted = sharded()
        self.hub.files = {**wanted, "consolidated.safetensors": b"unwanted"}
        path = self.pull()
        self.assertEqual(contents(path), wanted)
        (path / "model-00002-of-00002.safetensors").unlink()
        self.assertEqual(contents(self.resolve()), wanted)
        self.hub.files["model.safetensors.index.json"] = b'{"weight_map": {"w": "../w.safetensors"}}'
        self.refused("which the repository lacks")

    def test_refusals_come_before_the_weights(self):
        gptq = b'{"model_type": "llama", "quantization_config": {"quant_method": "gptq"}}'
        for words, change in {
            "rwkv": {"config.json": b'{"model_type": "rwkv"}'},
            "gptq": {"config.json": gptq},
            "config.json": {"config.json": b"{"},
            "no tokenizer.json": {"tokenizer.json": None},
            "nor model.safetensors": {"model.safetensors": None},
        }.items():
            self.hub.files = {name: data for name, data in {**FOLDER, **change}.items() if data}
            self.refused(words)
            self.assertFalse(self.home.exists())
        self.refused("--quant", f"{REPO}:Q8_0")
        self.assertEqual(self.hub.downloaded(), {"config.json"})

    def test_a_missing_tensor_or_an_unknown_tokenizer_is_refused_from_the_headers(self):
        tokenizer = json.loads(FOLDER["tokenizer.json"])
        tokenizer["model"]["type"] = "WordLevel"
        for words, files in {
            "model.norm.weight is missing": sharded(leave_out="model.norm.weight"),
            "WordLevel": FOLDER | {"tokenizer.json": json.dumps(tokenizer).encode()},
            "is truncated": FOLDER | {"model.safetensors": FOLDER["model.safetensors"][:-1]},
            "not a safetensors file": FOLDER | {"model.safetensors": b"\xff" * 9000},
        }.items():
            self.hub.files = files
            self.refused(words)
            self.assertFalse([name for name in self.hub.downloaded() if name.endswith(".safetensors")])
            self.assertFalse(self.home.exists())

    def test_the_template_for_tools_is_fetched(self):
        templates = {"chat_template.jinja": b"plain", "additional_chat_templates/tool_use.jinja": b"tools"}
        self.hub.files = FOLDER | templates | {"mtp-tiny.gguf": MODEL}
        self.assertEqual(contents(self.pull()), FOLDER | templates)

    def test_a_small_file_has_a_checksum_too(self):
        self.hub.files = FOLDER
        self.hub.served["generation_config.json"] = b"[]"
        self.refused("generation_config.json does not match")

    def test_an_update_fetches_only_what_changed(self):
        self.hub.files = FOLDER
        old = self.pull()
        self.hub.files = {**FOLDER, "tokenizer_config.json": b"{}"}
        self.hub.commit = "b" * 40
        self.hub.requests.clear()
        self.assertEqual(self.resolve(), old)
        new = self.pull()
        self.assertEqual((contents(old), contents(new)), (FOLDER, self.hub.files))
        self.assertEqual(self.hub.downloaded(), {"tokenizer_config.json"})
        self.assertEqual(self.resolve(), new)


class Transfers(HubTest):
    def test_progress_reaches_the_end_once(self):
        self.assertEqual(self.start(command=RESOLVE).communicate()[1], f"{NAME}: {len(MODEL)} bytes\n")

    def test_dropped_connections_resume(self):
        offsets = range(10_000, 200_000, 10_000)
        self.hub.faults = [("drop", offset) for offset in offsets]
        self.assert_model(self.pull())
        self.assertEqual(self.hub.ranges(NAME), [HEADER_RANGE, None, *map(rest_from, offsets)])

    def test_a_stalled_connection_is_replaced(self):
        self.hub.faults = [("stall", 70_000)]
        while self.hub.faults:  # on a busy machine the time-out may also end a pull before the stall
            output, errors = self.start(HF_HUB_DOWNLOAD_TIMEOUT=1).communicate(timeout=60)
            self.assertTrue(output or "sent nothing" in errors, errors)
        self.assert_model(Path(output.strip()))
        self.assertIsNotNone(self.hub.ranges(NAME)[-1])

    def test_a_killed_download_resumes(self):
        self.kill_at(100_000)
        self.assertEqual(list(self.home.rglob("*.gguf")), [])
        self.refused("no whole copy", HF_HUB_OFFLINE=1)
        self.assert_model(self.pull())
        self.assertEqual(self.hub.ranges(NAME), [HEADER_RANGE, rest_from(100_000)])
        self.assertEqual(self.partials(), [])

    def test_a_cancelled_download_resumes(self):
        self.hub.faults = [("stall", 100_000)]
        self.refused("interrupted", command=[*RESOLVE, "100000"])
        self.assert_model(self.pull())
        self.assertEqual(self.hub.ranges(NAME)[-1], rest_from(100_000))

    def test_a_server_that_ignores_range(self):
        self.hub.honours_range = False
        self.kill_at(100_000)
        self.hub.faults = [("drop", 150_001)]
        self.assert_model(self.pull())
        self.assertEqual(self.hub.ranges(NAME), [HEADER_RANGE, rest_from(100_000), rest_from(150_001)])

    def test_a_damaged_leftover_is_replaced(self):
        for size in (1000, len(MODEL), len(MODEL) + 1):
            shutil.rmtree(self.home, ignore_errors=True)
            self.kill_at(1000)
            self.partials()[0].write_bytes(bytes(size))
            self.assert_model(self.pull())

    def test_wrong_bytes_are_not_kept(self):
        self.hub.served[NAME] = MODEL[:-1] + bytes([MODEL[-1] ^ 1])
        self.refused("checksum")
        self.hub.served[NAME] = MODEL + b"x"
        self.refused(f"lists {len(MODEL)} bytes")
        self.assertEqual(contents(self.home), {})

    def test_two_processes_download_once(self):
        first = self.start_until("pause", 100_000)
        second = self.start()
        partial, descriptors = self.partials()[0], Path(f"/proc/{second.pid}/fd")
        self.wait_until(lambda: any(os.path.realpath(fd) == str(partial.resolve()) for fd in descriptors.iterdir()))
        self.hub.released.set()
        self.assert_model(self.finish(first))
        self.assert_model(self.finish(second))
        self.assertEqual(self.hub.ranges(NAME), [HEADER_RANGE, None, HEADER_RANGE])
        self.assertEqual(self.partials(), [])

    def test_too_little_space(self):
        if shutil.disk_usage(self.root).free >= 1 << 44:
            self.skipTest("the disk has room for the largest file that troika accepts")
        self.hub.files = FOLDER
        self.hub.listed["model.safetensors"] = {"size": 1 << 44}
        self.refused("needs 16777216 MiB")
        self.assertFalse(self.home.exists())
        self.assertEqual(self.hub.downloaded(), {"config.json"})

    def test_an_unwritable_home(self):
        self.home.write_text("a file")
        self.refused(str(self.home))

    def test_busy_answers_are_retried_up_to_a_limit(self):
        codes = [503, 429, 500]
        self.hub.intercept = lambda request: codes and (codes.pop(), b"busy", {"Retry-After": 0})
        self.assert_model(self.pull())
        codes.extend([503] * 10)
        self.assertIn("HTTP 503", self.refused("gave up after 7 tries"))
        self.assertEqual(len(codes), 3)

    def test_a_rate_limit_is_waited_out(self):
        for value in '"api";r=0;t=1', '"pages"; r=9; t=200, "api"; t=1; r=0':
            times = []

            def limit(request, times=times, value=value):
                times.append(time.monotonic())
                return len(times) == 1 and (429, b"", {"RateLimit": value})

            self.hub.intercept = limit
            self.assert_model(self.pull())
            self.assertGreaterEqual(times[1] - times[0], 1)  # which no load on this machine can shorten


class Access(HubTest):
    def tokens(self, hub):
        seen = {request.authorization for request in hub.requests}
        hub.requests.clear()
        return seen

    def test_refusals(self):
        self.refused("check the spelling", "acme/other")
        for status, token, words in (
            (401, "", "if it is private, set HF_TOKEN"),
            (401, TOKEN, "refused the token"),
            (403, TOKEN, "denied access"),
            (200, TOKEN, "not that of a model hub"),
        ):
            self.hub.intercept = lambda request, status=status: (status, str(request).encode())
            self.refused(words, HF_TOKEN=token)
        self.assertEqual(len(self.hub.requests), 5)

    def test_a_gated_repository(self):
        self.hub.intercept = lambda request: request.file and (401, b"", {"X-Error-Code": "GatedRepo"})
        self.hub.listed = {NAME: {"lfs": {"oid": "*" * 64}}, "config.json": {"oid": "*" * 40}}
        self.refused("gated")
        self.hub.files = FOLDER
        self.refused("accept its terms")

    def test_no_network(self):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            endpoint = f"http://user:{TOKEN}@127.0.0.1:{closed.getsockname()[1]}"
            self.refused("cannot reach 127.0.0.1", HF_ENDPOINT=endpoint)
        self.refused("HF_ENDPOINT is not", HF_ENDPOINT="nonsense")

    def test_where_the_token_comes_from(self):
        self.pull()
        self.assertEqual(self.tokens(self.hub), {None})
        file = self.root / ".cache/huggingface/token"
        file.parent.mkdir(parents=True)
        file.write_bytes(b"\xef\xbb\xbfhf_file\r\n")
        self.pull()
        self.assertEqual(self.tokens(self.hub), {"Bearer hf_file"})
        self.pull(HF_TOKEN=TOKEN)
        self.assertEqual(self.tokens(self.hub), {f"Bearer {TOKEN}"})
        self.refused("token in HF_TOKEN", HF_TOKEN=f"{TOKEN}\r\nX: y")

    def test_the_token_does_not_follow_a_redirect(self):
        storage = self.new_hub()
        storage.faults = [("drop", 1000)]
        self.hub.intercept = lambda request: request.file and (302, b"", {"Location": storage.url + request.path})
        self.assert_model(self.pull(HF_TOKEN=TOKEN))
        self.assertEqual(storage.ranges(NAME), [HEADER_RANGE, None, rest_from(1000)])
        self.assertEqual((self.tokens(self.hub), self.tokens(storage)), ({f"Bearer {TOKEN}"}, {None}))

    def test_a_proxy(self):
        proxy = self.new_hub()
        self.assert_model(self.pull(http_proxy=proxy.url))
        self.assertEqual((self.hub.requests, proxy.requests[0].path), ([], f"{self.hub.url}/api/models/{REPO}"))
        self.pull(http_proxy=proxy.url, no_proxy="127.0.0.1")
        self.assertEqual(len(self.hub.requests), 2)
        endpoint = self.hub.url.replace("http:", "https:")
        self.refused("the proxy would not connect", HF_ENDPOINT=endpoint, https_proxy=proxy.url)

    @unittest.skipUnless(shutil.which("openssl"), "making a certificate needs the openssl program")
    def test_certificates(self):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out ca"
        command += " -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(command.split(), cwd=self.root, capture_output=True, check=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.root / "ca", self.root / "key")
        secure = self.new_hub(tls)
        self.environment["HF_ENDPOINT"] = secure.url
        self.refused("cannot verify the certificate")
        for variable in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"):
            self.assert_model(self.pull(**{variable: "ca"}))
        secure.intercept = lambda request: (302, b"", {"Location": self.hub.url + request.path})
        self.refused("failed", SSL_CERT_FILE="ca")
        self.assertEqual(self.hub.requests, [])


class Caches(HubTest):
    def shared(self, files, root=".cache/huggingface/hub", commit="a" * 40, main="a" * 40):
        """Lays out files as huggingface_hub does."""
        repo = self.root / root / "models--acme--tiny"
        snapshot = repo / "snapshots" / commit
        for folder in (repo / "blobs", repo / "refs", snapshot):
            folder.mkdir(parents=True, exist_ok=True)
        (repo / "refs/main").write_text(main)
        for name, data in files.items():
            (repo / "blobs" / digest(name, data)).write_bytes(data)
            (snapshot / name).symlink_to(f"../../blobs/{digest(name, data)}")
        return snapshot

    def test_a_whole_copy_opens_no_connection(self):
        path = self.pull()
        self.hub.requests.clear()
        self.assertEqual({self.resolve(), self.resolve(f"{REPO}:q4_k_m"), self.pull(HF_HUB_OFFLINE="true")}, {path})
        self.refused("HF_HUB_OFFLINE", f"{REPO}:Q8_0", HF_HUB_OFFLINE=1)
        self.assertEqual(self.hub.requests, [])

    def test_a_damaged_copy_is_fetched_again(self):
        path = self.pull()
        path.write_bytes(MODEL[:100_000])
        self.assert_model(self.resolve())
        path.write_bytes(MODEL[:-8] + bytes(8))
        self.assert_model(self.pull())

    def test_the_shared_cache_is_read_in_place(self):
        self.hub.files = FOLDER
        for root, variables in {
            "a": {"HF_HUB_CACHE": self.root / "a", "HF_HOME": self.root / "b"},
            "b/hub": {"HF_HOME": "~/b"},
            "c/huggingface/hub": {"XDG_CACHE_HOME": self.root / "c"},
            ".cache/huggingface/hub": {},
        }.items():
            snapshot = self.shared(FOLDER, root)
            self.hub.requests.clear()
            self.assertEqual((self.resolve(**variables), self.hub.requests), (snapshot, []))
            self.assertEqual((self.pull(**variables), self.hub.downloaded()), (snapshot, set()))

    def test_a_shared_gguf_needs_no_request_for_its_header(self):
        path = self.shared({NAME: MODEL}) / NAME
        self.assertEqual((self.resolve(), self.pull(), self.hub.ranges(NAME)), (path, path, []))

    def test_a_part_of_a_model_in_the_shared_cache_is_reused(self):
        self.hub.files = FOLDER
        self.shared({name: FOLDER[name] for name in ("config.json", "model.safetensors")})
        before = contents(self.root / ".cache")
        path = self.resolve()
        self.assertEqual(self.hub.downloaded(), set(FOLDER) - {"config.json", "model.safetensors"})
        self.assertEqual(contents(self.root / ".cache"), before)
        shutil.rmtree(self.root / ".cache")
        self.assertEqual(contents(path), FOLDER)

    def test_other_branches_and_quants_that_will_not_run_are_passed_over(self):
        self.shared({NAME: gguf(seed=1)}, commit="c" * 40)
        self.shared({"tiny-TQ2_0.gguf": WONT_RUN})
        self.assert_model(self.resolve())

    def test_the_first_releases_downloads_still_serve(self):
        """Two revisions of one quant, of which the last pull took the first; and 100 bytes of another quant."""
        shutil.copytree(ROOT / "tests/fixtures/stored/downloads", self.home / "models")
        whole, begun = gguf(data_bytes=1024), gguf(data_bytes=1024, seed=2)
        os.utime(self.home / "models/models--acme--tiny/snapshots" / self.hub.commit, (0, 0))
        self.assertEqual((self.resolve().read_bytes(), self.hub.requests), (whole, []))
        self.hub.files = {"tiny-Q8_0.gguf": begun}
        self.assertEqual(self.resolve(f"{REPO}:Q8_0").read_bytes(), begun)
        self.assertEqual(self.partials(), [])


class Limits(HubTest):
    def test_names(self):
        self.refused("check the spelling", f"hf.co/{'a' * 96}/{'b' * 96}")
        self.refused("not a hub name", f"hf.co/{'a' * 97}/b")
        self.refused("no quant", f"{REPO}:{'q' * 511}")
        self.refused("not a hub name", f"hf.co/{REPO}:{'q' * 512}")

    def test_paths_in_a_repository(self):
        longest = f"{'a' * 250}/{'b' * 244}.gguf"
        self.hub.files = {"c" + longest: MODEL}
        self.refused("neither a GGUF model nor")
        self.hub.files = {longest: MODEL}
        self.assert_model(self.pull())

    def test_depth_of_a_local_copy(self):
        self.hub.files = {"a/" * 8 + NAME: MODEL}
        self.pull()
        self.refused("no whole copy", HF_HUB_OFFLINE=1)
        self.hub.files = {"a/" * 7 + NAME: MODEL}
        self.assertEqual(self.pull(), self.pull(HF_HUB_OFFLINE=1))

    def test_pages(self):
        self.hub.page_size = 1
        self.hub.files |= {str(number): b"" for number in range(98)}  # and the mock lists a folder
        self.pull()
        self.hub.files["one more"] = b""
        self.refused("limit of 100 pages")

    def test_files(self):
        entries = [b'{"type":"file","path":"a","size":0}'] * 100_001
        self.hub.intercept = lambda request: "/tree/" in request.path and (200, b"[%s]" % b",".join(entries))
        self.refused("limit of 100000 files")

    def test_sizes(self):
        self.hub.files = FOLDER
        self.hub.listed = {"config.json": {"size": (64 << 20) + 1}}
        self.refused("config.json is over the limit of 67108864 bytes")
        self.hub.listed = {"model.safetensors": {"size": (1 << 44) + 1}}
        self.refused("no plausible size")
        self.hub.intercept = lambda request: (200, bytes((64 << 20) + 1))
        self.refused("reply is over the limit of 67108864 bytes")

    def test_a_gguf_header(self):
        start = b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1) + b"k" + struct.pack("<I", 8)
        self.hub.files = {NAME: start + struct.pack("<Q", (256 << 20) + 1 - len(start) - 8) + MODEL}
        self.refused("limit of 256 MiB")
        self.assertEqual(self.hub.ranges(NAME), [HEADER_RANGE])

    def test_quants_tried(self):
        self.hub.files = {f"{number:02}-Q4_0.gguf": gguf(TQ2_0, data_bytes=1024) for number in range(12)}
        self.hub.files["tiny-Q8_0.gguf"] = MODEL
        self.refused("no other quant")
        del self.hub.files["00-Q4_0.gguf"]
        self.assert_model(self.pull())

    def test_redirects(self):
        hops = [302] * 10
        self.hub.intercept = lambda request: hops and (hops.pop(), b"", {"Location": request.path})
        self.pull()
        hops.extend([302] * 11)
        self.refused("(10) redirects")

    def test_the_token_file(self):
        file = self.root / "token"
        file.write_text("t" * 8192)
        self.pull(HF_TOKEN_PATH=file)
        self.assertEqual(self.hub.requests[0].authorization, "Bearer " + "t" * 8192)
        file.write_text("t" * 8193)
        self.refused("limit of 8192 bytes", HF_TOKEN_PATH=file)


if __name__ == "__main__":
    unittest.main()
