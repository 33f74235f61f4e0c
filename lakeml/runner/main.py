"""The runner's entry point. It serves its standard streams, or a guest's virtio ports."""

import os
import select
import signal
import sys
import threading
from pathlib import Path

from lakeml.errors import reported
from lakeml.runner.klog import KernelLog
from lakeml.runner.server import Server
from lakeml.runner.wire import Wire
from lakeml.system.files import REMOTE_CACHE

PORT_PREFIX = "lakeml."


def _serve_stdio(patience: int | None = None) -> None:
    wire = Wire(os.dup(0), os.dup(1), patience)
    # bcc prints from C, and must not print into the stream.
    os.dup2(2, 1)
    # A child that prompts for input must not read from the stream either.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # A terminal's signals reach the client too, which decides how things end.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    Server(wire, KernelLog(strict=False)).serve()


def _is_connected(port: int) -> bool:
    poller = select.poll()
    poller.register(port, select.POLLIN)
    return not any(events & select.POLLHUP for _, events in poller.poll(0))


def _serve_port(port: int, log: KernelLog) -> None:
    # A port with no client is always "hung up", so only an edge tells that one has come.
    edges = select.epoll()
    edges.register(port, select.EPOLLIN | select.EPOLLET)
    while True:
        if _is_connected(port):
            Server(Wire(port, port), log).serve()
        else:
            edges.poll(5)


def _serve_guest(keep: bool) -> None:
    """Serve a guest's ports. Without ``keep``, return when the first port's client disconnects."""
    log = KernelLog(strict=True)
    names = {
        file.read_text().strip(): file for file in Path("/sys/class/virtio-ports").glob("*/name")
    }
    ports = [
        os.open(f"/dev/{file.parent.name}", os.O_RDWR | os.O_NONBLOCK)
        for name, file in sorted(names.items())
        if name.startswith(PORT_PREFIX)
    ]
    if not keep:
        Server(Wire(ports[0], ports[0]), log).serve()
        return
    for port in ports[1:]:
        threading.Thread(target=_serve_port, args=(port, log), daemon=True).start()
    _serve_port(ports[0], log)


def main() -> None:
    with reported(debug=False):
        if sys.argv[1] == "stdio":
            _serve_stdio()
        elif sys.argv[1] == "remote":
            os.environ["LAKEML_CACHE"] = str(REMOTE_CACHE)
            _serve_stdio(patience=int(sys.argv[2]))
        else:
            _serve_guest(keep=sys.argv[1] == "kept-guest")
