"""Who may call the server, its limits, and what it logs."""

import contextlib
import fcntl
import gzip
import json
import os
import time
from pathlib import Path

from harness import LLAMA
from serving import CHAT, ENDLESS, HELLO, LONG_CONTEXT, ServerTest, wait_for

SHORT = {"messages": HELLO, "max_tokens": 1}


def read_to_end(connection):
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while part := connection.recv(1 << 16):
            data += part
    return data


class Access(ServerTest):
    def test_it_listens_on_loopback_and_a_taken_port_fails_before_loading(self):
        server = self.serve()
        self.assertEqual(server.url, f"http://127.0.0.1:{server.port}")
        self.assertIn(f"listening on {server.url}\n", server.log())
        self.fails("in use; choose another with --port", "serve", "absent.gguf", "--port", server.port)
        self.assertRegex(self.succeeds("serve", "--help").stdout, r"--port N .*\(default: 8080\)")

    def test_wrong_usage(self):
        for option, value in [("--api-key", ""), ("--api-key", ","), ("--port", 65536), ("--alias", b"\xff")]:
            self.fails(option, "serve", LLAMA, option, value, status=2)
        self.fails("absent.jinja", "serve", LLAMA, "--port", 0, "--chat-template-file", "absent.jinja")

    def test_api_keys(self):
        server = self.serve("--api-key", "red,green", "--api-key", "blue")
        for key in ["red", "green", "blue"]:
            server.json(CHAT, SHORT, headers={"Authorization": f"bearer {key}"})
            server.json("/v1/models", headers={"X-Api-Key": key})
        for wrong in ["", "Bearer", "Bearer re", "Bearer redred", "Bearer RED", "Bearer red,green", "Basic red", "red"]:
            self.refused(server.request(CHAT, SHORT, {"Authorization": wrong}), 401, "invalid_api_key")
        for path, status in {"/health": 200, "/": 200, "/metrics": 401, "/props": 401, "/absent": 401}.items():
            self.assertEqual(server.request(path).status, status, path)
        self.assertNotIn("red", server.log().split())

    def test_a_key_from_the_environment(self):
        self.environment["TROIKA_API_KEY"] = "red"
        server = self.serve()
        self.assertEqual(
            [server.request("/props", None, {"X-Api-Key": key}).status for key in ["red", "x"]], [200, 401]
        )

    def test_secrets_leave_the_command_line(self):
        server = self.serve("--api-key", "sesame1,sesame2", "--api-key=sesame3", "--api_key", "sesame4")
        shown = Path(f"/proc/{server.process.pid}/cmdline").read_text()
        self.assertIn("--api-key", shown)
        self.assertNotIn("sesame", shown)
        statuses = [server.request("/props", None, {"X-Api-Key": f"sesame{i}"}).status for i in range(5)]
        self.assertEqual(statuses, [401, 200, 200, 200, 200])

    def test_desktop_programs_may_call(self):
        server = self.serve()
        for origin in ["app://obsidian.md", "vscode-webview://1a2b", "vscode-file://vscode-app", "tauri://localhost"]:
            for method, status in [("POST", 200), ("OPTIONS", 204)]:
                reply = server.request(CHAT, SHORT, {"Origin": origin}, method)
                self.assertEqual((reply.status, reply.headers["Access-Control-Allow-Origin"]), (status, origin))
        for origin in ["null", "https://app.test", "webapp://x", "https://x.test/app://"]:
            self.refused(server.request(CHAT, SHORT, {"Origin": origin}), 403, "origin_not_allowed")

    def test_on_a_network_a_site_cannot_point_its_name_at_the_server(self):
        def as_page(server, host, **headers):
            return server.request(CHAT, SHORT, {"Host": host, "Origin": f"http://{host}"} | headers)

        server = self.serve("--host", "0.0.0.0")
        for host in ["site.test:8080", "10.0.0.2.site.test", "site.test.", "local.site.test"]:
            self.refused(as_page(server, host), 403, "host_not_allowed", "--allow-host")
            server.json(CHAT, SHORT, headers={"Host": host})  # a program sends no Origin
        for host in ["10.0.0.2:8080", "[fd00::2]:8080", "board:8080", "board.local", "board.home.arpa"]:
            self.assertEqual(as_page(server, host).status, 200, host)
        browser = {"Host": "site.test", "Accept-Language": "en"}  # its GET has no Origin
        for path in ["/props", "/metrics", "/route"]:
            for headers in [browser, browser | {"Accept-Language": ""}]:
                self.refused(server.request(path, headers=headers), 403, "host_not_allowed")
            for headers in [{"Host": "site.test"}, browser | {"Host": "board"}, browser | {"Sec-Fetch-Mode": "cors"}]:
                self.assertEqual(server.request(path, headers=headers).status, 200, headers)
        server.json("/api/tags", headers=browser)
        keyed = self.serve("--host", "0.0.0.0", "--api-key", "red")
        self.assertEqual(as_page(keyed, "site.test", Authorization="Bearer red").status, 200)

    def test_foreign_hosts_are_refused(self):
        server = self.serve("--allow-host", "board.test")
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:1", "[::1]:8080", "app.localhost", "Board.test:8080"]:
            self.assertEqual(server.request("/health", headers={"Host": host}).status, 200, host)
        for host in ["other.test", "localhost.other.test", "127.0.0.1.other.test", "localhost:80@other.test", "[::1"]:
            self.refused(server.request(CHAT, SHORT, {"Host": host}), 403, "host_not_allowed", "--allow-host")
        self.assertEqual(server.metric("requests_accepted_total"), 0)
        self.assertEqual(self.serve("--allow-host", "*").request("/", headers={"Host": "other.test"}).status, 200)

    def test_foreign_origins_are_refused(self):
        server = self.serve("--allow-origin", "https://chat.test/", "--allow-host", "board.test")
        for origin in [server.url, "http://localhost:3000", "https://chat.test"]:
            reply = server.request(CHAT, SHORT | {"stream": True}, {"Origin": origin})
            self.assertEqual((reply.status, reply.headers["Access-Control-Allow-Origin"]), (200, origin))
        server.json(CHAT, SHORT, headers={"Origin": "https://board.test", "Host": "board.test"})
        for origin in ["null", "http://chat.test", "https://chat.test.other.test", "http://localhost.other.test"]:
            for method in ["POST", "OPTIONS"]:
                reply = server.request(CHAT, SHORT, {"Origin": origin}, method)
                self.refused(reply, 403, "origin_not_allowed", "--allow-origin")
                self.assertNotIn("Access-Control-Allow-Origin", reply.headers)

    def test_a_preflight_needs_no_key(self):
        server = self.serve("--api-key", "red", "--allow-origin", "*")
        asked = {"Origin": "https://chat.test", "Access-Control-Request-Headers": "authorization,x-app"}
        reply = server.request(CHAT, headers=asked, method="OPTIONS")
        self.assertEqual((reply.status, reply.headers["Access-Control-Allow-Headers"]), (204, "authorization,x-app"))
        reply = server.request(CHAT, SHORT, asked)
        self.assertEqual((reply.status, reply.headers["Access-Control-Allow-Origin"]), (401, "https://chat.test"))


class Limits(ServerTest):
    serve = ServerTest.serve_capped

    def test_body_size(self):
        server = self.serve("--max-body", "1K")
        body = b'{"content": "A"}'.ljust(1024)
        for data in [body, iter([body[:9], body[9:]])]:  # an iterator goes in chunks, with no declared length
            server.json("/tokenize", data)
        for data in [body + b" ", iter([body, b" "])]:
            self.refused(server.request("/tokenize", data), 413, "request_too_large", "1024 bytes")
        for head in [b"Content-Length: 1025\r\nExpect: 100-continue", b"Content-Length: 99999999999999"]:
            with server.socket() as connection:  # refused without waiting for the body
                connection.sendall(b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\n" + head + b"\r\n\r\n")
                self.assertRegex(read_to_end(connection), rb"\AHTTP/1.1 413 ")

    def test_a_compressed_body_is_refused_by_its_encoding(self):
        server, body = self.serve(), json.dumps(SHORT).encode()
        for path in [CHAT, "/v1/responses", "/v1/messages", "/api/chat", "/tokenize"]:
            for encoding in ["gzip", "zstd", "identity, br"]:
                reply = server.request(path, gzip.compress(body), {"Content-Encoding": encoding})
                self.assertEqual((reply.status, reply.headers["Accept-Encoding"]), (415, "identity"))
                self.assertIn(encoding, reply.text)
        server.json(CHAT, body, headers={"Content-Encoding": "Identity"})

    def test_header_size(self):
        server = self.serve()
        server.json("/health", headers={"Cookie": "A" * 30_000})
        with server.socket() as connection:
            connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\nX-Filler: ".ljust(1 << 16, b"A"))
            self.assertRegex(read_to_end(connection), rb"\AHTTP/1.1 431 ")

    def test_unfinished_bodies_share_one_budget(self):
        server = self.serve("--max-body", "1K")
        body = b'{"content": "A"}'.ljust(1024)
        with contextlib.ExitStack() as stack:
            statuses = []
            while 503 not in statuses:
                self.assertLess(len(statuses), 100)
                connection = stack.enter_context(server.socket())
                connection.sendall(b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 901\r\n\r\n")
                connection.sendall(body[:900])
                statuses.append(server.request("/tokenize", body).status)
            self.assertEqual(statuses[:2], [200] * 2)  # an answered body may count for a moment longer
            server.json("/tokenize", b'{"content":"A"}')  # a small body is taken all the same
        wait_for(lambda: server.request("/tokenize", body).status == 200, "the budget to empty")

    def test_a_connection_past_the_limit_is_refused_or_takes_the_place_of_a_silent_one(self):
        server = self.serve("--max-connections", 2, "--timeout", 100_000)
        with server.socket() as first, server.socket(), server.socket() as extra:
            extra.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
            if read_to_end(extra):  # which of the two happens depends on how long the first has been silent
                self.assertEqual(read_to_end(first), b"")

    def test_idle_connections_are_closed_and_free_their_places(self):
        server = self.serve("--max-connections", 2, "--timeout", 1)
        with server.socket() as silent, server.socket() as stalled:
            stalled.sendall(b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
            self.assertEqual([read_to_end(connection) for connection in [silent, stalled]], [b""] * 2)

        def healthy():
            with contextlib.suppress(ConnectionError):
                return server.request("/health").status == 200

        wait_for(healthy, "a free connection")

    def test_stalled_clients_cannot_lock_others_out(self):
        server = self.serve("--max-connections", 2, "--timeout", 100_000, "-c", LONG_CONTEXT)
        served = server.send("/completion", ENDLESS | {"stream": True})
        self.addCleanup(served.close)
        stream = served.getresponse()

        def healthy():
            self.assertTrue(stream.read1(1 << 20))  # a client that is being answered keeps its place
            with contextlib.suppress(ConnectionError):
                return server.request("/health").status == 200

        with server.socket() as stalled:
            stalled.sendall(b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
            wait_for(healthy, "a place")
            self.assertEqual(read_to_end(stalled), b"")

    def test_a_sender_that_is_never_idle_but_slow_is_cut_off(self):
        server = self.serve("--timeout", 1, "-c", LONG_CONTEXT)
        patient = server.send("/completion", ENDLESS | {"stream": True})
        self.addCleanup(patient.close)
        head = b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\n"
        with server.socket() as in_head, server.socket() as in_body, server.socket() as in_second:
            in_head.sendall(head + b"X: ")
            in_body.sendall(head + b"Content-Length: 99999\r\n\r\n")
            in_second.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n" + head + b"X: ")
            stream, dripping = patient.getresponse(), {in_head, in_body, in_second}

            def all_cut_off():
                self.assertTrue(stream.read1(1 << 20))  # a reply may take as long as it likes
                for connection in list(dripping):
                    try:
                        connection.sendall(b"a")
                    except ConnectionError:
                        dripping.remove(connection)
                time.sleep(0.05)
                return not dripping

            wait_for(all_cut_off, "the deadline")
        self.assertEqual(server.metric("requests_processing"), 1)

    def test_one_connection_serves_many_requests(self):
        with contextlib.closing(self.serve().connect()) as connection:
            sockets = set()
            for body, status in [('{"prompt":"A","n_predict":2,"stream":true}', 200), ("{", 400)] * 2:
                connection.request("POST", "/completion", body)
                sockets.add(connection.sock)
                response = connection.getresponse()
                self.assertEqual((response.status, bool(response.read())), (status, True))
            self.assertEqual(len(sockets), 1)


class Log(ServerTest):
    def test_nothing_that_a_client_wrote_is_logged(self):
        template = "{{ raise_exception(messages[0].content) if '!' in messages[0].content }}{{ messages[0].content }}"
        server = self.serve("--chat-template-file", self.write("t.jinja", template))
        secret = [{"role": "user", "content": "SECRET"}]
        server.json(CHAT, {"messages": secret, "model": "SECRET", "max_tokens": 6, "logit_bias": [["Q", 100]]})
        self.assertIn("SECRET", server.request(CHAT, {"messages": [{"role": "user", "content": "SECRET!"}]}).text)
        server.request("/absent?q=SECRET")
        server.request("/health", headers={"Host": "SECRET"})
        server.stop()
        self.assertNotRegex(server.log(), "SECRET|QQ")
        self.assertIn(f"{CHAT}: 200, prompt 6 tokens (0 cached), reply 6 (length)", server.log())
        self.assertIn(f"{CHAT}: 400 invalid_value", server.log())

    def test_an_unknown_path_is_logged_without_control_characters(self):
        server = self.serve()
        for path in ["/v1/absent", "/a%0Aforged%1B[2J%07%7F%C2%9B%FF", "/" + "x" * 5000]:
            self.assertEqual(server.request(path).status, 404)
        server.stop()
        for path in ["/v1/absent", "/a%0Aforged%1B[2J%07%7F%C2%9B%FF", "/" + "x" * 199]:
            self.assertIn(f"\n{path}: 404 unknown_url", server.log())

    def test_a_log_that_nobody_reads_stops_nothing(self):
        reader, writer = os.pipe()
        self.addCleanup(os.close, reader)
        self.addCleanup(os.close, writer)
        capacity = fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 8192)
        server = self.serve(stderr=writer)
        for _ in range(capacity // 30):  # each line is longer than that
            self.assertEqual(server.request("/absent").status, 404)
        server.stop()
