"""A model hub on loopback, with faults on request, and GGUF files that open but do not run."""

import hashlib
import json
import random
import struct
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "acme/tiny"
F32, TQ2_0 = 0, 35
Request = namedtuple("Request", "path file range authorization")


def gguf(tensor_type=F32, architecture="llama", data_bytes=1 << 18, padding=0, part=0, parts=1, seed=0):
    """One tensor of seeded noise. `padding` lengthens the header."""

    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    strings = {"general.architecture": architecture, "general.description": "x" * padding} if part == 0 else {}
    entries = [text(key) + struct.pack("<I", 8) + text(value) for key, value in strings.items()]
    if parts > 1:
        entries.append(text("split.no") + struct.pack("<IH", 2, part))
        entries.append(text("split.count") + struct.pack("<IH", 2, parts))
        entries.append(text("split.tensors.count") + struct.pack("<Ii", 5, parts))
    header = b"GGUF" + struct.pack("<IQQ", 3, 1, len(entries)) + b"".join(entries)
    header += text(f"t{part}") + struct.pack("<IQQIQ", 2, 256, data_bytes // 1024, tensor_type, 0)
    return header + bytes(-len(header) % 32) + random.Random(seed).randbytes(data_bytes)


def is_lfs(path):
    return path.endswith((".gguf", ".safetensors"))


def digest(path, data):
    if is_lfs(path):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # the client hangs up on what it does not need
            pass

    def start(self, status, length, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": length, **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def reply(self, status, body=b"no", headers=()):
        self.start(status, len(body), headers)
        self.wfile.write(body)

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        path, prefix = unquote(url.path), f"/{REPO}/resolve/{hub.commit}/"
        file = path.removeprefix(prefix) if path.startswith(prefix) else None
        request = Request(self.path, file, self.headers["Range"], self.headers["Authorization"])
        hub.requests.append(request)
        if reply := hub.intercept(request):
            self.reply(*reply)
        elif path == f"/api/models/{REPO}":
            self.reply(200, json.dumps({"sha": hub.commit}).encode())
        elif path == f"/api/models/{REPO}/tree/{hub.commit}":
            self.send_tree(parse_qs(url.query))
        elif file in hub.files:
            self.send_file(hub.served.get(file, hub.files[file]), request)
        else:
            self.reply(404, headers={"X-Error-Code": "RepoNotFound"})

    def send_tree(self, query):
        hub, start = self.server, int(query.get("cursor", [0])[0])
        entries = [{"type": "directory", "path": "folder.gguf", "size": 0, "oid": "0" * 40}]
        for path, data in hub.files.items():
            entry = {"type": "file", "path": path, "size": len(data), "oid": digest(path, data)}
            if is_lfs(path):
                entry.update(oid="0" * 40, lfs={"oid": entry["oid"], "size": len(data)})
            if "/" not in path or query.get("recursive") == ["true"]:
                entries.append({**entry, **hub.listed.get(path, {})})
        end = start + hub.page_size
        link = f'<{hub.link_url}/api/models/{REPO}/tree/{hub.commit}?recursive=true&cursor={end}>; rel="next"'
        self.reply(200, json.dumps(entries[start:end]).encode(), {"Link": link} if end < len(entries) else {})

    def send_file(self, data, request):
        hub, first, last = self.server, 0, len(data) - 1
        if request.range and hub.honours_range:
            first, last = map(int, request.range.removeprefix("bytes=").split("-"))
            self.start(206, last + 1 - first, {"Content-Range": f"bytes {first}-{last}/{len(data)}"})
        else:
            self.start(200, len(data))
        wants_the_end = not request.range or request.range.endswith(f"-{len(data) - 1}")
        if wants_the_end and hub.faults:
            fault, offset = hub.faults.pop(0)
            self.wfile.write(data[first:offset])
            if fault != "drop":
                hub.released.wait()
            if fault != "pause":
                self.close_connection = True
                return
            first = offset
        self.wfile.write(data[first : last + 1])


class Hub(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = self.link_url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.commit = "a" * 40
        self.files = {}
        self.served = {}  # bytes to send in place of a file's own
        self.listed = {}  # fields to list in place of a file's own
        self.page_size = 1000
        self.honours_range = True
        # ("drop" | "stall" | "pause", offset), one for each request that reaches a file's end. The last two wait for
        # `released`; then a stall hangs up and a pause goes on.
        self.faults = []
        self.released = threading.Event()
        self.intercept = lambda request: None  # or (status, body, headers)
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def server_bind(self):
        """Without the base class's reverse look-up, which may ask a name server."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def stop(self):
        self.released.set()
        self.shutdown()
        self.server_close()

    def ranges(self, file):
        """The Range header of each request for it; None for the whole file."""
        return [request.range for request in self.requests if request.file == file]

    def downloaded(self):
        return {request.file for request in self.requests if request.file and not request.range}
