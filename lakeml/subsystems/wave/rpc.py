"""An agent that takes requests on loopback, steers each to a thread, and schedules the threads."""

import errno
import heapq
import itertools
import re
import select
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from lakeml.errors import LakemlError
from lakeml.subsystems.wave._native import lib
from lakeml.subsystems.wave.enclave import Enclave

MAX_LINE: int = lib.STORE_MAX_LINE
MAX_BACKLOG, MAX_CLIENTS, MAX_UNREAD = 10_000, 256, 16 << 20
OPS = (b"GET", b"RANGE", b"PUT")
_REQUEST = re.compile(rb"(\S+) (\d{1,9}) (?:(GET) (\S+)|(RANGE) (\S+) (\d{1,9})|(PUT) (\S+) (.*))")
_FORMS = "give ID SLO_US and then GET KEY, RANGE KEY COUNT or PUT KEY VALUE"


@dataclass
class _Client:
    link: socket.socket
    received: bytes = b""
    unsent: bytearray = field(default_factory=bytearray)
    pending: int = 0
    has_ended: bool = False


@dataclass(frozen=True)
class _Request:
    client: _Client
    name: bytes
    tags: tuple[int, int, int, int]
    text: bytes


@dataclass
class _Worker:
    link: socket.socket
    thread: int = 0
    request: _Request | None = None


class Steering:
    """Accepts requests, and hands each to an idle thread of the store, earliest deadline first."""

    def __init__(self, links: list[socket.socket], port: int, enclave: Enclave) -> None:
        self._enclave, self._events = enclave, select.epoll()
        self._handlers: dict[int, Callable[[], None]] = {}
        # The requests that wait for a thread, as a heap by deadline.
        self._backlog: list[tuple[int, int, _Request]] = []
        self._order, self._clients = itertools.count(), 0
        self._idle: list[_Worker] = []
        self._address = ("127.0.0.1", port)
        self._listener: socket.socket | None = None
        for link in links:
            self._watch(link, partial(self._read_worker, _Worker(link)))
        self._events.register(enclave, select.EPOLLIN)

    def _watch(self, link: socket.socket, handler: Callable[[], None]) -> None:
        link.setblocking(False)
        self._handlers[link.fileno()] = handler
        self._events.register(link, select.EPOLLIN)

    def _listen(self) -> None:
        """Open the port. Call it once a worker has connected: by then a replaced agent has gone."""
        try:
            self._listener = socket.create_server(self._address)
        except OSError as error:
            raise LakemlError(f"cannot listen on port {self._address[1]}: {error}") from error
        self._watch(self._listener, partial(self._accept, self._listener))

    def _accept(self, listener: socket.socket) -> None:
        client = _Client(listener.accept()[0])
        client.link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._clients += 1
        self._watch(client.link, partial(self._read_client, client))
        if self._clients > MAX_CLIENTS:
            self._refuse(client, f"there are {MAX_CLIENTS} clients already")

    def _refuse(self, client: _Client, reason: str) -> None:
        client.has_ended = True
        self._reply(client, f"- 0 ERROR {reason}".encode())

    def _reply(self, client: _Client, line: bytes) -> None:
        client.unsent += line + b"\n"
        self._flush(client)

    def _flush(self, client: _Client, is_lost: bool = False) -> None:
        if client.link.fileno() < 0:
            return
        try:
            del client.unsent[: client.link.send(client.unsent)]
        except BlockingIOError:
            is_lost |= len(client.unsent) > MAX_UNREAD
        except OSError:
            is_lost = True
        if is_lost or (client.has_ended and not client.pending and not client.unsent):
            del self._handlers[client.link.fileno()]
            client.link.close()
            self._clients -= 1
        else:
            events = select.EPOLLIN * (not client.has_ended) | select.EPOLLOUT * bool(client.unsent)
            self._events.modify(client.link, events)

    def _read_client(self, client: _Client) -> None:
        try:
            data = b"" if client.has_ended else client.link.recv(1 << 16)
        except OSError as error:
            return self._flush(client, is_lost=error.errno != errno.EAGAIN)
        client.has_ended = not data
        *lines, client.received = (client.received + (data or b"\n")).split(b"\n")
        if len(client.received) > MAX_LINE:
            client.received = b""
            self._refuse(client, f"a line may have {MAX_LINE} bytes")
        for line in filter(bytes.strip, lines):
            self._enqueue(client, line.removesuffix(b"\r"))
        return self._flush(client)

    def _enqueue(self, client: _Client, line: bytes) -> None:
        match = len(line) <= MAX_LINE and _REQUEST.fullmatch(line)
        if not match or len(self._backlog) >= MAX_BACKLOG:
            reason = f"{MAX_BACKLOG} are waiting" if match else f"{_FORMS}, in {MAX_LINE} bytes"
            client.unsent += b"%b 0 ERROR %b\n" % (line.split()[0][:64], reason.encode())
            return
        name, slo_us, op, key, *rest = (part for part in match.groups() if part is not None)
        text = b"%b%b %b" % (op[:1], key, b"".join(rest))
        tags = 1000 * int(slo_us), OPS.index(op), len(text), int(rest[0]) if op == b"RANGE" else 1
        deadline = time.monotonic_ns() + (tags[0] or 10**9)
        client.pending += 1
        request = _Request(client, name, tags, text)
        heapq.heappush(self._backlog, (deadline, next(self._order), request))

    def _read_worker(self, worker: _Worker) -> None:
        if not (data := worker.link.recv(2 * MAX_LINE)):
            raise LakemlError("the store has ended")
        number = int.from_bytes(data[:8], "little")
        if request := worker.request:
            request.client.pending -= 1
            self._reply(request.client, b"%b %d %b" % (request.name, number, data[8:]))
        else:
            worker.thread = number
            try:
                self._enclave.join(number)
            except LakemlError as error:
                if error.errno != errno.EEXIST:
                    raise
            if not self._listener:
                self._listen()
        self._idle.append(worker)

    def step(self, seconds: float) -> None:
        """Wait for a client, a worker or the kernel, and then give requests to all idle threads."""
        for descriptor, _ in self._events.poll(seconds):
            if handler := self._handlers.get(descriptor):
                handler()
        while self._backlog and self._idle:
            worker = self._idle.pop()
            worker.request = heapq.heappop(self._backlog)[2]
            self._enclave.tag(worker.thread, *worker.request.tags)
            worker.link.send(worker.request.text)
