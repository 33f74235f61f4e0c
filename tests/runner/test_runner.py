"""The runner and its client over a socket pair, with calls that leave the kernel alone."""

import os
import socket
import threading
from pathlib import Path

import pytest

from lakeml import LakemlError
from lakeml.errors import KernelFailure
from lakeml.kernel.headers import check_headers
from lakeml.runner import execute, machine, workload
from lakeml.runner.requests import Request, request
from lakeml.runner.server import Server
from lakeml.runner.wire import Frame, Wire
from lakeml.target.session import Session


class FakeLog:
    reported = 0

    def __init__(self):
        self.lines = []

    def trouble_since(self, position):
        return self.lines[position:]


class Pair:
    def __init__(self):
        self.client, self.server = socket.socketpair()
        self.log = FakeLog()
        self.server.sendall(b"left over from the last client")
        server = Server(Wire(self.server.fileno(), self.server.fileno()), self.log)
        self.thread = threading.Thread(target=server.serve)
        self.thread.start()
        self.session = Session(Wire(self.client.fileno(), self.client.fileno()), KernelFailure)

    def workload(self, loops=(), command=None, seconds=None, on_event=None):
        place = {"env": dict(os.environ), "cwd": "/", "uid": 0}
        job = workload.Workload(loops=loops, command=command, seconds=seconds, **place)
        self.session.send(request(workload.run, job, None), on_event=on_event)

    def close(self):
        self.client.close()
        self.thread.join()
        self.server.close()


@pytest.fixture
def pair():
    pair = Pair()
    yield pair
    pair.close()


def test_a_greeting_that_is_lost_is_repeated():
    client, server = socket.socketpair()

    def serve():
        server.recv(1000)
        Server(Wire(server.fileno(), server.fileno()), FakeLog()).serve()

    thread = threading.Thread(target=serve)
    thread.start()
    with server, client:
        session = Session(Wire(client.fileno(), client.fileno()), KernelFailure)
        assert session.call(machine.info)["release"] == os.uname().release
        client.shutdown(socket.SHUT_WR)
        thread.join()


def test_a_peer_that_never_reads_its_greetings_is_lost_at_the_deadline(monkeypatch):
    monkeypatch.setattr("lakeml.target.session._GREETING_S", 0)
    monkeypatch.setattr("lakeml.target.session._BOOT_S", 0.3)
    client, server = socket.socketpair()
    with server, client, pytest.raises(KernelFailure, match="has not answered"):
        Session(Wire(client.fileno(), client.fileno()), KernelFailure)


def test_a_command_gets_its_input_and_gives_its_streams_and_status(pair, tmp_path):
    (source := tmp_path / "in").write_bytes(sent := os.urandom(1 << 20))
    seen = {"stdout": b"", "stderr": b""}

    def on_event(frame):
        seen[frame.kind] += frame.payload

    with source.open("rb") as stdin:
        argv = ["sh", "-c", "cat; echo $0 >&2; exit 7", "$(a b)"]
        call = request(execute.execute, argv, dict(os.environ), "/", None)
        status, _ = pair.session.send(call, on_event=on_event, stdin=stdin.fileno())
    assert (status, seen["stderr"]) == (7, b"$(a b)\n")
    assert seen["stdout"] == sent


def test_loops_repeat_until_the_command_ends(pair, tmp_path):
    marks = tmp_path / "marks"
    marks.touch()
    loop = ["sh", "-c", f"echo >> {marks}"]
    pair.workload([loop], f"until [ $(wc -l < {marks}) -ge 3 ]; do sleep 0.05; done")
    assert len(marks.read_text()) >= 3


def test_a_failing_or_missing_workload_is_named(pair):
    with pytest.raises(LakemlError, match="failed with status 3") as caught:
        pair.workload(command="echo why >&2; exit 3")
    assert caught.value.log == "why\n"
    with pytest.raises(LakemlError, match="no-such-tool: there is no such program"):
        pair.workload([["no-such-tool"]], seconds=1)


def test_a_client_that_vanishes_leaves_no_process(pair, tmp_path):
    file = tmp_path / "pid"

    def vanish(frame):
        if file.exists() and file.read_text():
            raise InterruptedError

    with pytest.raises(InterruptedError):
        pair.workload(command=f"echo $$ > {file}; exec sleep 1000", on_event=vanish)
    pair.close()
    assert not Path("/proc", file.read_text().strip()).exists()


def test_an_unknown_call_gets_an_error_and_a_heartbeat_gets_no_reply(pair):
    with pytest.raises(LakemlError, match="has no call 'absent'"):
        pair.session.send(Request("absent", {}))
    pair.client.sendall(Frame("heartbeat", {}).encode() + Frame("cancel", {}).encode())
    assert pair.session.call(machine.info)["release"] == os.uname().release


def test_a_warning_fails_one_call(pair):
    pair.log.lines += ["------------[ cut here ]------------", "WARNING: at x"]
    with pytest.raises(KernelFailure, match="WARNING: at x"):
        pair.session.call(machine.info)
    assert pair.session.call(machine.info)["release"] == os.uname().release


@pytest.mark.parametrize("data", [b"\xff" * 8, b"\x01\0\0\0\0\0\0\0{"])
def test_a_garbled_stream_ends_the_session(data):
    reader, writer = os.pipe()
    wire = Wire(reader, writer)
    wire.send(Frame("fine", {"a": 1}, b"x"))
    os.write(writer, data)
    wire.fill()
    assert wire.take() == Frame("fine", {"a": 1}, b"x")
    with pytest.raises(EOFError, match="garbled"):
        wire.take()


def test_missing_btf_and_headers_come_with_a_remedy(pair, monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "BTF", tmp_path / "vmlinux")
    with pytest.raises(LakemlError, match=r"no BTF.*CONFIG_DEBUG_INFO_BTF"):
        pair.session.call(machine.btf)
    with pytest.raises(LakemlError, match=r"apt-get install linux-headers-6\.8\.0"):
        check_headers("6.8.0", tmp_path)
