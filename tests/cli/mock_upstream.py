"""An upstream engine on a free loopback port, whose replies a test scripts."""

import http.server
import json
import socket
import threading
from typing import NamedTuple

from harness import PATIENCE_S


class Seen(NamedTuple):
    path: str
    headers: dict
    body: dict


def event(value):
    return f"data: {value if isinstance(value, str) else json.dumps(value)}\n\n"


def delta(text, finish=None, **fields):
    return event({"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}]} | fields)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def whole(self, status, value, **headers):
        data = value.encode() if isinstance(value, str) else json.dumps(value).encode()
        self.send_response(status)
        for name, text in ({"Content-Type": "application/json", "Content-Length": len(data)} | headers).items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(data)

    def stream(self, *parts, ending="clean"):
        """Sends each text, and calls each function, in turn."""
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for part in parts:
            if callable(part):
                part()
            else:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(part.encode()), part.encode()))
        if ending == "clean":
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.hang_up()

    def hang_up(self):
        self.close_connection = True

    def stall(self):
        """Until the router hangs up."""
        self.connection.settimeout(PATIENCE_S)
        try:
            self.connection.recv(1)
        except ConnectionError:
            pass
        self.server.abandoned += 1
        self.hang_up()

    def answer(self, **fields):
        if self.body.get("stream"):
            self.stream(delta("from "), delta("mock"), delta("", "stop", **fields), event("[DONE]"))
        else:
            message = {"role": "assistant", "content": "from mock"}
            self.whole(200, {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]} | fields)

    def do_GET(self):
        self.server.checks.append(self.path)
        self.whole(self.server.health, self.server.facts)

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(Seen(self.path, dict(self.headers), self.body))
        self.server.script(self)


class MockUpstream(http.server.ThreadingHTTPServer):
    def __init__(self, script=Handler.answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.health, self.facts = script, 200, {"total_slots": 3}
        self.requests, self.checks, self.abandoned = [], [], 0
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """The router hangs up on purpose in many tests."""

    def stop(self):
        self.shutdown()
        self.server_close()


def reserve_port():
    """A socket whose port refuses connections, and that a server may take over once this is closed."""
    reserved = socket.socket()
    reserved.bind(("127.0.0.1", 0))
    return reserved, reserved.getsockname()[1]
