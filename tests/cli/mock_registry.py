"""Models in Ollama's format: a store on disk, and a registry on loopback that sends blobs on by a redirect."""

import hashlib
import json
import threading
from http.server import ThreadingHTTPServer

from mock_hub import Handler

MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def make_model(weights, **layers):
    """The manifest's text, and the blobs by digest. A layer is bytes, text or JSON."""
    blobs = {}

    def describe(media_type, value):
        data = value if isinstance(value, bytes) else (value if isinstance(value, str) else json.dumps(value)).encode()
        blobs[sha256(data)] = data
        return {"mediaType": media_type, "digest": f"sha256:{sha256(data)}", "size": len(data)}

    layers = {"model": weights, "template": "{{ .Prompt }}"} | layers
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": describe("application/vnd.docker.container.image.v1+json", {"model_format": "gguf"}),
        "layers": [describe(f"application/vnd.ollama.image.{kind}", value) for kind, value in layers.items()],
    }
    return json.dumps(manifest).encode(), blobs


def write_model(store, path, weights, **layers):
    """`path` is namespace/model/tag, with a host in front if it is not the usual one."""
    manifest, blobs = make_model(weights, **layers)
    target = store / "manifests" / (path if path.count("/") == 3 else f"registry.ollama.ai/{path}")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(manifest)
    (store / "blobs").mkdir(exist_ok=True)
    for digest, data in blobs.items():
        (store / "blobs" / f"sha256-{digest}").write_bytes(data)
    return target


class RegistryHandler(Handler):
    def do_GET(self):
        registry, (start, _, last) = self.server, self.path.rpartition("/")
        registry.requests.append((self.path, self.headers["Range"], self.headers["Authorization"]))
        manifest = registry.manifests.get(f"{start.removeprefix('/v2/').removesuffix('/manifests')}/{last}")
        if start.endswith("/manifests") and manifest and MANIFEST_TYPE in self.headers["Accept"]:
            self.reply(200, manifest)
        elif start.endswith("/blobs") and last.removeprefix("sha256:") in registry.blobs:
            self.reply(307, headers={"Location": f"/data/{last.removeprefix('sha256:')}"})
        elif start == "/data":
            self.range = self.headers["Range"]
            self.send_file(registry.blobs[last], self)
        else:
            self.reply(404)


class Registry(ThreadingHTTPServer):
    """`faults` and `released` are as in the mock hub."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RegistryHandler)
        self.manifests, self.blobs, self.requests, self.faults = {}, {}, [], []
        self.honours_range, self.released = True, threading.Event()
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def publish(self, path, weights, **layers):
        self.manifests[path], blobs = make_model(weights, **layers)
        self.blobs |= blobs

    def ranges(self, data):
        return [wanted for path, wanted, _ in self.requests if path == f"/data/{sha256(data)}"]

    def stop(self):
        self.released.set()
        self.shutdown()
        self.server_close()
