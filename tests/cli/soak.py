"""Sends a server a seeded mix of good, bad and abandoned requests from several threads, and checks every reply
against that of a server with no cache and one stream."""

import json
import random
import re
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import LLAMA, TROIKA, TURN_END
from serving import CHAT, Server, merge_chunks, tool, wait_for

CLIENTS = 6
ROUNDS = 4
GROWTH_KIB = 3072  # in the second half. The allocator's arenas creep up by 1 MiB or so before they level off
JUNK = [None, True, -1, 1e99, "", "\0", [], [[]], [None], {}, {"type": {}}, [{"role": 5}], "x" * 300]


def good_requests(rng):
    documents = ["".join(rng.choices("ABCDEFGH ", k=size)) for size in [5, 40, 150, 300]]
    tools = [tool("pick", side={"enum": ["left", "right"]})]
    schema = {"type": "json_schema", "json_schema": {"schema": tools[0]["function"]["parameters"]}}
    extras = [{}, {"logprobs": True, "top_logprobs": 2}, {"stop": ["e", "th"]}, {"response_format": schema}]
    extras.append({"tools": tools, "tool_choice": "required", "max_tokens": 99, "logit_bias": {str(TURN_END): 50}})
    for number in range(60):
        text = rng.choice(documents) + str(number)
        common = {"seed": number, "max_tokens": rng.randint(1, 24)}
        if number % 3 == 0:
            yield "/completion", common | {"prompt": text, "n_probs": 1, "cache_prompt": number % 2 == 0}
        else:
            yield CHAT, common | {"messages": [{"role": "user", "content": text}]} | rng.choice(extras)


def answer(server, path, body, stream):
    """All of a reply that must not vary."""
    results = server.stream(path, body) if stream else [server.json(path, body)]
    if path != CHAT:
        entries = [entry for result in results for entry in result.get("completion_probabilities", [])]
        return "".join(result["content"] for result in results), entries, results[-1]["stop_type"]
    choices = [result["choices"][0] for result in results]
    message = merge_chunks(results)[0] if stream else choices[0]["message"]
    entries = [entry for choice in choices if choice["logprobs"] for entry in choice["logprobs"]["content"]]
    calls = [call["function"] for call in message.get("tool_calls", [])]
    return message["content"] or "", calls, entries, choices[-1]["finish_reason"]


def send_broken_json(server, rng, path, body):
    data = json.dumps(body).encode()
    reply = server.request(path, data[: rng.randrange(len(data))])
    assert (reply.status, reply.json()["error"]["code"]) == (400, "invalid_json"), reply.text


def send_junk_field(server, rng, path, body):
    name = rng.choice([*body, "tools", "tool_choice", "response_format", "logit_bias", "stop", "json_schema"])
    reply = server.request(path, body | {name: rng.choice(JUNK), "n_predict": 4})
    assert (reply.status, "error" in reply.json()) in [(200, False), (400, True)], reply.text


def abandon(server, rng, path, body):
    """Leaves within the request, straight after it, or within the reply; by a close or by a reset."""
    data = json.dumps(body | {"max_tokens": 200, "stream": rng.random() < 0.7}).encode()
    request = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data
    with server.socket() as connection:
        if rng.random() < 0.5:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        moment = rng.randrange(3)
        connection.sendall(request[: rng.randrange(len(request))] if moment == 0 else request)
        if moment == 2:
            assert connection.recv(12) == b"HTTP/1.1 200"


def resident_kib(server):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])


def open_files(server):
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


def soak(folder, environment, count):
    """Returns the resident memory after each round."""
    requests = list(good_requests(random.Random(0)))
    plain = Server(folder, LLAMA, "-np", 1, "--cache-ram", 0, "--no-disk-cache", environment=environment)
    try:
        expected = [answer(plain, path, body, stream=False) for path, body in requests]
    finally:
        plain.stop()

    def act(number):
        rng = random.Random(number)
        index = rng.randrange(len(requests))
        mischief = rng.choice([None, None, None, send_broken_json, send_junk_field, abandon])
        if mischief:
            mischief(server, rng, *requests[index])
        else:
            assert answer(server, *requests[index], stream=rng.random() < 0.5) == expected[index], number

    server = Server(folder, LLAMA, "-np", 4, "--cache-ram", 1, environment=environment)
    try:
        idle_files = open_files(server)
        sizes = []
        for start in range(0, count, count // ROUNDS):
            with ThreadPoolExecutor(CLIENTS) as pool:
                list(pool.map(act, range(start, start + count // ROUNDS)))
            server.wait_until(requests_processing=0, requests_deferred=0)
            wait_for(lambda: open_files(server) <= idle_files, "connections to close")
            sizes.append(resident_kib(server))
        assert server.metric("cached_tokens_total") > 0 and server.metric("requests_cancelled_total") > 0
    finally:
        server.stop()
    # The sanitizer holds freed memory back, and reports leaks itself when the server stops.
    assert b"__asan_init" in TROIKA.read_bytes() or sizes[-1] - sizes[ROUNDS // 2 - 1] < GROWTH_KIB, sizes
    return sizes
