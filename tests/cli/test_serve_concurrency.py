"""Many clients at once: batching, the queue, clients that leave, and stopping the server."""

import contextlib
import json
import signal
import time

from serving import CHAT, ENDLESS, HELLO, LONG_CONTEXT, ServerTest, wait_for
from soak import soak

LONG_PROMPT = {"prompt": [1] * (LONG_CONTEXT - 10), "n_predict": 1}  # takes minutes


class Concurrency(ServerTest):
    def serve(self, *options, **popen_options):
        return super().serve("-c", LONG_CONTEXT, "--no-disk-cache", *options, **popen_options)

    def hold(self, server, body):
        """Starts a request that goes on until its connection is closed."""
        connection = server.send("/completion", body)
        self.addCleanup(connection.close)
        return connection

    def open_stream(self, server, body):
        response = self.hold(server, body | {"stream": True}).getresponse()
        self.addCleanup(response.close)
        return response

    def test_a_full_queue_is_429(self):
        server = self.serve_capped("-c", LONG_CONTEXT, "--no-disk-cache", "-np", 1, "--max-queue", 1)
        running = self.hold(server, ENDLESS)
        server.wait_until(requests_processing=1)
        queued = self.hold(server, {"prompt": "B", "n_predict": 1})
        server.wait_until(requests_deferred=1)
        for stream in [False, True]:
            reply = server.request(CHAT, {"messages": HELLO, "stream": stream})
            self.refused(reply, 429, "queue_full")
            self.assertEqual(reply.headers["Retry-After"], "1")
        server.json("/tokenize", {"content": "A"})
        running.close()
        self.assertEqual(server.receive(queued).status, 200)

    def test_a_client_that_leaves_stops_its_work(self):
        server = self.serve("-np", 1)
        cancelled = 0
        for stream in [False, True]:
            for body in [ENDLESS, LONG_PROMPT]:
                running = self.hold(server, body | {"stream": stream})
                server.wait_until(requests_processing=1)
                queued = self.hold(server, ENDLESS | {"stream": stream})
                server.wait_until(requests_deferred=1)
                queued.close()
                server.wait_until(requests_deferred=0, requests_processing=1, requests_cancelled_total=cancelled + 1)
                running.close()
                cancelled += 2
                server.wait_until(requests_processing=0, requests_cancelled_total=cancelled)
        self.assertLess(server.metric("prompt_tokens_total"), len(LONG_PROMPT["prompt"]))
        self.assertEqual(server.metric("requests_completed_total"), 0)

    def test_a_long_prefill_keeps_its_stream_alive_and_lets_others_by(self):
        server = self.serve("--sse-ping-interval", 0.01)
        response = self.open_stream(server, LONG_PROMPT)
        self.assertEqual([response.readline() for _ in range(4)], [b": keep-alive\n", b"\n"] * 2)
        self.assertEqual(server.json("/completion", ENDLESS | {"n_predict": 3})["tokens_predicted"], 3)
        server.wait_until(requests_processing=1, requests_completed_total=1)

    def test_waiting_for_a_reply_is_not_idleness(self):
        server = self.serve("-np", 1, "--timeout", 1, "--sse-ping-interval", -1)
        running = self.hold(server, LONG_PROMPT)
        server.wait_until(requests_processing=1)
        waiting = [self.hold(server, ENDLESS | {"n_predict": 2, "stream": stream}) for stream in [False, True]]
        server.wait_until(requests_deferred=2)
        time.sleep(1.2)
        running.close()
        whole, streamed = map(server.receive, waiting)
        self.assertEqual((whole.json()["tokens_predicted"], streamed.events()[-1]["tokens_predicted"]), (2, 2))

    def test_sigterm_finishes_what_has_begun(self):
        server = self.serve("-np", 1)
        idle = server.send("/health")
        idle.getresponse().read()
        running = self.hold(server, ENDLESS)
        server.wait_until(requests_processing=1)
        queued = [self.hold(server, ENDLESS | {"n_predict": 50, "stream": stream}) for stream in [False, True]]
        server.wait_until(requests_deferred=2)
        server.process.terminate()
        wait_for(lambda: "finishing the requests" in server.log(), "the drain to begin")

        self.assertRaises(ConnectionRefusedError, server.socket)
        idle.request("GET", "/health")
        reply = server.receive(idle)
        self.refused(reply, 503, "shutting_down")
        self.assertEqual(reply.headers["Retry-After"], "1")
        running.close()
        whole, streamed = map(server.receive, queued)
        self.assertEqual((whole.json()["tokens_predicted"], streamed.events()[-1]["tokens_predicted"]), (50, 50))
        self.assertEqual(server.process.wait(), 0)

    def test_a_second_signal_or_the_timeout_ends_requests_with_an_error(self):
        for options, signals in [([], [signal.SIGTERM, signal.SIGINT]), (["--drain-timeout", 0], [signal.SIGTERM])]:
            server = self.serve(*options)
            whole, streamed = self.hold(server, ENDLESS), self.open_stream(server, ENDLESS)
            server.wait_until(requests_processing=2)
            for number in signals:
                server.process.send_signal(number)
            last = streamed.read().decode().split("\n\n")[-2]
            self.assertEqual(json.loads(last.removeprefix("data: "))["error"]["code"], "shutting_down")
            self.refused(server.receive(whole), 503, "shutting_down")
            self.assertEqual(server.process.wait(), 0)

    def test_an_open_connection_does_not_delay_the_end(self):
        server = self.serve()
        with contextlib.closing(server.send("/health")) as idle, server.socket():
            idle.getresponse().read()
            server.stop()


class Soak(ServerTest):
    def test_mixed_requests(self):
        soak(self.folder, self.environment, 400)
