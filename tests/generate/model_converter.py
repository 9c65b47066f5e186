"""Converts a tiny model's folder with llama.cpp's converter, from the checkout that LLAMA_CPP names."""

import os
import subprocess
import sys
from pathlib import Path


def convert(folder, path, mtp_only=False):
    """In a process of its own, since the converter needs its checkout's version of the gguf package."""
    checkout = Path(os.environ["LLAMA_CPP"])
    search_path = os.pathsep.join(map(str, (checkout, checkout / "gguf-py")))
    command = [sys.executable, __file__, folder, path, *["--mtp"] * mtp_only]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": search_path}, check=True)


def main(folder, path):
    import conversion
    import gguf
    import model_tokenizer

    settings = conversion.ModelBase.load_hparams(folder, False)
    kind = conversion.get_model_class(settings["architectures"][0])
    kind.mtp_only = "--mtp" in sys.argv
    converter = kind(folder, gguf.LlamaFileType.MOSTLY_F16, path)
    converter = getattr(converter, "impl", converter)  # Mistral's is a wrapper
    # It knows only the tokenizers of published models.
    converter.set_vocab = lambda: model_tokenizer.write_to_gguf(converter.gguf_writer)
    converter.write()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
