"""Safetensors whose tensors lie under an unusual prefix, as some versions of transformers save them."""

import json
import shutil
import struct

from harness import MODELS, CommandTest

REPEATED = "model.language_model.language_model.language_model."


class Prefixes(CommandTest):
    def renamed(self, model, rename):
        folder = shutil.copytree(MODELS / model, self.folder / model, dirs_exist_ok=True)
        for path in folder.glob("*.safetensors"):
            data = path.read_bytes()
            end = 8 + struct.unpack_from("<Q", data)[0]
            header = json.dumps({rename(name): entry for name, entry in json.loads(data[8:end]).items()}).encode()
            path.write_bytes(struct.pack("<Q", len(header)) + header + data[end:])
        return folder

    def reply(self, model):
        return self.json("run", model, "AB", "--raw", "--temp", 0, "-n", 8, "--ignore-eos")["tokens"]

    def test_a_repeated_prefix_loads_as_usual(self):
        for model, usual in ("llama", "model."), ("qwen35", "model.language_model."):
            for prefix in REPEATED, "base_model.model.model.":
                folder = self.renamed(model, lambda name, old=usual, new=prefix: name.replace(old, new, 1))
                self.assertIn(prefix.encode(), (folder / "model.safetensors").read_bytes())
                self.assertEqual(self.reply(folder), self.reply(MODELS / model))

    def test_where_only_some_have_it_the_error_shows_the_prefix(self):
        folder = self.renamed("llama", lambda name: name.replace("model.embed", REPEATED + "embed"))
        self.fails(f"{REPEATED}layers.0.* is missing", "run", folder, "AB", "--raw")
