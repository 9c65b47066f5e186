"""deploy/haproxy.cfg, with a real HAProxy before two servers."""

import http.client
import json
import shutil
import subprocess

from harness import PATIENCE_S, ROOT
from mock_upstream import reserve_port
from serving import CHAT, Server, ServerTest, wait_for

HAPROXY = shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin")
SYSTEM = [{"role": "system", "content": "Be brief."}]


def conversation(number, turns):
    opening = f"Question {number}. " + "ABC" * 30
    content = [{"type": "text", "text": opening}] if number % 3 == 0 else opening
    later = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}]
    return SYSTEM * (number % 2) + [{"role": "user", "content": content}] + later * (turns - 1)


class HAProxy(ServerTest):
    def setUp(self):
        if not HAPROXY:
            self.skipTest("haproxy is not installed")
        super().setUp()
        self.servers = {name: self.serve("--no-disk-cache") for name in ["troika1", "troika2"]}
        reserved, self.port = reserve_port()
        reserved.close()
        addresses = {f"TROIKA_SERVER_{name[-1]}": f"127.0.0.1:{server.port}" for name, server in self.servers.items()}
        proxy = subprocess.Popen(
            [HAPROXY, "-q", "-f", ROOT / "deploy/haproxy.cfg"],
            env=addresses | {"TROIKA_BIND": f"127.0.0.1:{self.port}"},
        )
        self.addCleanup(proxy.wait)
        self.addCleanup(proxy.kill)
        wait_for(lambda: self.assertIsNone(proxy.poll()) or self.is_listening(), "HAProxy")

    def is_listening(self):
        try:
            return bool(self.ask(conversation(0, 1)))
        except ConnectionError:
            return False

    def ask(self, messages, headers=None, **fields):
        """The server that answered, and the tokens that it reused."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        connection.request("POST", CHAT, json.dumps({"messages": messages, "max_tokens": 1} | fields), headers or {})
        reply = Server.receive(connection)
        self.assertEqual(reply.status, 200, reply.text)
        return reply.headers["X-Troika-Server"], reply.json()["timings"]["cache_n"]

    def test_conversations_keep_their_server_and_outlive_it(self):
        homes = [self.ask(conversation(number, 1))[0] for number in range(30)]
        self.assertGreaterEqual(min(homes.count(name) for name in self.servers), 5)
        for number in reversed(range(30)):
            server, cached = self.ask(conversation(number, 3))
            self.assertEqual(server, homes[number])
            self.assertGreater(cached, 90)

        self.servers["troika1"].kill()
        for number, home in enumerate(homes):
            server, cached = self.ask(conversation(number, 4))
            self.assertEqual((server, cached > 90), ("troika2", home == "troika2"))

        self.serve("--port", self.servers["troika1"].port)
        moved = homes.index("troika1")
        wait_for(lambda: self.ask(conversation(moved, 5))[0] == "troika1", "the health check")
        self.assertEqual([self.ask(conversation(number, 5))[0] for number in range(30)], homes)

    def test_a_clients_own_label_is_the_key(self):
        self.assertEqual(len({self.ask(conversation(i, 1), {"X-Conversation": "mine"})[0] for i in range(12)}), 1)
        self.assertEqual(len({self.ask(conversation(i, 1), prompt_cache_key="mine")[0] for i in range(12)}), 1)
