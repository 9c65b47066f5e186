"""Writes tests/fixtures/xdna/kernel.xclbin, laid out as in XRT's xclbin.h. Only the stand-in takes its PDI."""

import struct
from pathlib import Path

PDI = struct.pack("<Q", 0x11223344000000DD) + b"not a real kernel"
MEMORY_TOPOLOGY, AIE_PARTITION = 6, 32


def xclbin(pdi: bytes = PDI, columns: int = 8) -> bytes:
    partition = struct.pack("<8xI20xH86xII56x", 2048, columns, 1, 184)
    partition += struct.pack("<16xII72x", len(pdi), 184 + 96) + pdi
    sections = [(MEMORY_TOPOLOGY, bytes(48)), (AIE_PARTITION, partition)]
    head, body = struct.pack("<8s440xI4x", b"xclbin2", len(sections)), b""
    for kind, content in sections:
        head += struct.pack("<I20xQQ", kind, 456 + 40 * len(sections) + len(body), len(content))
        body += content
    return head + body


if __name__ == "__main__":
    (Path(__file__).parents[1] / "fixtures/xdna/kernel.xclbin").write_bytes(xclbin())
