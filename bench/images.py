"""Time to the first token for one photograph: troika against llama-server, taking turns.

    bench/images.py MODEL.gguf MMPROJ.gguf PHOTO.jpg --llama-server PATH

Both have the same files and threads, have answered a text before they are timed, and use no cache. The time is that of
a whole HTTP request for one token, so it includes decoding, resizing and, once, troika's loading of the tower.
The prompts' lengths are printed, since they show whether both cut the photograph into as many tiles.
"""

import argparse
import base64
import json
import socket
import statistics
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
QUESTION = {"type": "text", "text": "Describe this photograph."}


def ask(port: int, parts: list[dict[str, Any]]) -> tuple[float, int]:
    """The seconds that it took, and the tokens in the prompt."""
    body = {"messages": [{"role": "user", "content": parts}], "max_tokens": 1, "cache_prompt": False}
    url, headers = f"http://127.0.0.1:{port}/v1/chat/completions", {"Content-Type": "application/json"}
    start = time.perf_counter()
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
        n_tokens: int = json.load(reply)["usage"]["prompt_tokens"]
    return time.perf_counter() - start, n_tokens


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def warm_up(server: subprocess.Popen[bytes], port: int) -> None:
    while server.poll() is None:
        try:
            ask(port, [QUESTION])
            return
        except OSError:
            time.sleep(0.1)
    raise SystemExit(f"{server.args!r} has ended")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "mmproj", "photo"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--llama-server", type=Path, required=True)
    parser.add_argument("--troika", type=Path, default=ROOT / "build/troika")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    url = "data:image/jpeg;base64," + base64.b64encode(options.photo.read_bytes()).decode()
    parts: list[dict[str, Any]] = [{"type": "image_url", "image_url": {"url": url}}, QUESTION]
    shared = ["--mmproj", options.mmproj, "-t", options.threads, "-c", "4096"]
    commands = {
        "troika": [options.troika, "serve", options.model, "--no-disk-cache", *shared],
        "llama.cpp": [options.llama_server, "-m", options.model, *shared],
    }
    ports = {name: free_port() for name in commands}
    servers = {
        name: subprocess.Popen(
            [*map(str, command), "--port", str(ports[name])], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        for name, command in commands.items()
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    try:
        for name, server in servers.items():
            warm_up(server, ports[name])
        for _ in range(options.rounds):
            for name, port in ports.items():
                seconds, n_tokens = ask(port, parts)
                times[name].append(seconds)
                print(f"{name}: {seconds:.2f} s for {n_tokens} tokens", flush=True)
    finally:
        for server in servers.values():
            server.terminate()
            server.wait()
    print(f"ratio of the medians: {statistics.median(times['troika']) / statistics.median(times['llama.cpp']):.2f}")


if __name__ == "__main__":
    main()
