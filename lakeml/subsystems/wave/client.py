"""An open-loop load generator for the RPC agent: it sends on time, without awaiting replies."""

import json
import select
import socket
import time
from pathlib import Path

from lakeml.errors import LakemlError

_TIMEOUT_S = 120


def _connect(port: int) -> socket.socket:
    for _ in range(10 * _TIMEOUT_S):
        try:
            return socket.create_connection(("127.0.0.1", port))
        except ConnectionRefusedError:
            time.sleep(0.1)
    raise LakemlError(f"no agent started to listen on port {port}")


def send(port: int, plan: str) -> list[tuple[int, int]]:
    """Send a plan's requests, and return each one's latency and CPU time in ns.

    The plan is a JSON file of pairs: the time to send in ns, or None for after the last reply, and
    the request. Latency counts from that time.
    """
    entries = json.loads(Path(plan).read_text())
    due: list[int] = []
    answers: dict[int, tuple[int, int]] = {}
    with _connect(port) as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.sendall(b"ready 1000 GET 0\n")
        link.recv(1 << 16)
        began, received = time.monotonic_ns(), b""
        while len(answers) < len(entries):
            now, wait = time.monotonic_ns() - began, float(_TIMEOUT_S)
            if len(due) < len(entries):
                at, request = entries[len(due)]
                if now >= at if at is not None else len(answers) == len(due):
                    link.sendall(f"{len(due)} {request}\n".encode())
                    due.append(now if at is None else at)
                    continue
                wait = wait if at is None else (at - now) / 1e9
            if select.select([link], [], [], wait)[0]:
                if not (data := link.recv(1 << 16)):
                    raise LakemlError("the agent has closed the connection")
                *lines, received = (received + data).split(b"\n")
                for name, cpu_ns, status, *why in map(bytes.split, lines):
                    if status == b"ERROR":
                        raise LakemlError(f"a request failed: {b' '.join(why).decode()}")
                    answers[int(name)] = time.monotonic_ns() - began - due[int(name)], int(cpu_ns)
            elif wait == _TIMEOUT_S:
                raise LakemlError(f"{len(due) - len(answers)} requests were never answered")
    return [answers[index] for index in range(len(entries))]
