"""The server behind the RPC agent: RocksDB, with a thread for each request under way."""

import fcntl
import os
import signal
import socket
import struct
import threading
from contextlib import suppress
from pathlib import Path

from lakeml.debian import toolsets
from lakeml.errors import LakemlError
from lakeml.subsystems.wave._native import ffi, lib

_VALUE_BYTES = 100
_FLOCK = "hhqqi0q"


def _address(folder: int) -> str:
    """Return the socket's path by way of a folder's descriptor, as such a path must be short."""
    return f"/proc/self/fd/{folder}/wave.sock"


def serve(folder: Path, threads: int, keys: int) -> None:
    """Open the database, fill it with ``keys`` keys, and serve an agent until a signal comes."""
    library = toolsets.rocksdb_library()
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / "CURRENT").exists() and keys:
        raise LakemlError(
            f"{folder}: has a database, whose keys would be overwritten: leave --keys out"
        )
    error = lib.store_open(library.encode(), os.fsencode(folder))
    if error := error or lib.store_fill(keys, _VALUE_BYTES):
        raise LakemlError(f"{folder}: {ffi.string(error).decode(errors='replace')}")
    (folder / "wave.sock").unlink(missing_ok=True)
    (folder / "wave.threads").write_text(str(threads))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        os.umask(0o077)
        listener.bind(_address(os.open(folder, os.O_PATH)))
        listener.listen(threads)
        # The workers inherit this mask, so no signal goes to a thread that is held at the gate.
        ending = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
        signal.pthread_sigmask(signal.SIG_BLOCK, ending)
        for _ in range(threads):
            threading.Thread(target=lib.store_serve, args=[listener.fileno()], daemon=True).start()
        print(f"RocksDB in {folder} has {threads} threads for an agent", flush=True)
        signal.sigwait(ending)
        (folder / "wave.sock").unlink()
    # The log has every write, and RocksDB's destructors would race with the workers.
    os._exit(0)


def _claim(folder: Path, replace: bool) -> None:
    """Lock the store for this process. With ``replace``, kill the agent that holds the lock."""
    claim = os.open(folder / "wave.threads", os.O_RDWR)
    request = struct.pack(_FLOCK, fcntl.F_WRLCK, 0, 0, 0, 0)
    if holder := struct.unpack(_FLOCK, fcntl.fcntl(claim, fcntl.F_GETLK, request))[-1]:
        if not replace:
            raise LakemlError(f"{folder}: process {holder} is its agent: end that, or replace it")
        with suppress(ProcessLookupError):
            os.kill(holder, signal.SIGKILL)
    fcntl.lockf(claim, fcntl.LOCK_EX)


def connect(folder: Path, replace: bool) -> list[socket.socket]:
    """Return a socket to each of the store's threads."""
    if not (folder / "wave.sock").exists():
        raise LakemlError(f"{folder}: no store is serving there: run `lakeml store` first")
    place, count = os.open(folder, os.O_PATH), int((folder / "wave.threads").read_text())
    _claim(folder, replace)
    links = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(count)]
    if any(link.connect_ex(_address(place)) for link in links):
        raise LakemlError(f"{folder}: its store has ended: run `lakeml store` again")
    os.close(place)
    return links
