"""Checks of lakeml_klocs.ko, named by the arguments. They run in a guest, under `enforce`."""

import ctypes
import mmap
import os
import random
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

PARAMETERS = Path("/sys/module/lakeml_klocs/parameters")
STATE = "knodes fast metadata accesses fast_accesses promoted demoted failed skipped stale"
FILES = int(os.environ.get("LAKEML_TEST_FILES", 1000))
MIB = 1 << 20


def state():
    return dict(
        zip(STATE.split(), map(int, (PARAMETERS / "state").read_text().split()), strict=False)
    )


def configure(**values):
    for name, value in values.items():
        (PARAMETERS / name).write_text(f"{value}\n")


def knodes():
    header, *lines = map(str.split, Path("/proc/lakeml_knodes").read_text().splitlines())
    rows = ([int(word) if word.isdigit() else word for word in line] for line in lines)
    return [dict(zip(header, row, strict=False)) for row in rows]


def knode(name):
    (match,) = [row for row in knodes() if row.get("name") == name]
    return match


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, (state(), knodes()[:9])
        time.sleep(0.02)


def written(name, size):
    file = os.open(name, os.O_RDWR | os.O_CREAT)
    os.write(file, bytes(size))
    return file


def on_slow_node(counter):
    lines = Path("/sys/devices/system/node/node1/meminfo").read_text().splitlines()
    return next(int(line.split()[3]) for line in lines if f" {counter}:" in line) * 1024


def prefer_node(node):
    set_mempolicy, preferred = 238, 1
    mask = ctypes.byref(ctypes.c_ulong(1 << node))
    assert not ctypes.CDLL(None).syscall(set_mempolicy, preferred, mask, ctypes.c_ulong(64))


def lives():
    # On a slow kernel the file could go cold while a shell starts.
    configure(cold_ticks=1000)
    file = written("a b", MIB)
    os.link("a b", "link")
    other = subprocess.Popen(["sh", "-c", "exec 3<link; echo; read x"], stdin=-1, stdout=-1)
    other.stdout.readline()
    (shared,) = knodes()
    assert (shared["inuse"], shared["pages"], shared["fast"]) == (2, 256, 256), shared
    assert shared["objects"] >= 5 and shared["inode"] == os.fstat(file).st_ino
    other.communicate(b"\n")
    assert knodes()[0]["inuse"] == 1

    os.unlink("a b")
    os.unlink("link")
    configure(cold_ticks=10)
    until(lambda: not knodes()[0]["active"])
    time.sleep(0.5)
    assert not state()["demoted"]
    os.close(file)
    # Writeback or the module's own tick may hold an inode a little longer than its last user.
    until(lambda: not knodes() and not state()["fast"])
    os.close(written("next", 4096))
    assert (knode("next")["inode"], knode("next")["pages"]) == (shared["inode"], 1)
    os.unlink("next")
    until(lambda: not knodes())

    one, two = socket.socketpair()
    one.send(bytes(100))
    (sender,) = knodes()
    assert sender["type"] == "socket" and sender["objects"] >= 4, (sender, state())
    one.close()
    two.close()
    until(lambda: not knodes())


def churn():
    for first in range(0, FILES, 500):
        for number in range(first, first + 500):
            os.close(written(f"f{number}", 100))
        assert state()["knodes"] == 500
        for number in range(first, first + 500):
            os.unlink(f"f{number}")
    until(lambda: not knodes())
    assert not any(state()[key] for key in ("knodes", "fast", "skipped", "stale")), state()


def limit():
    configure(memory_kib=64)
    before = state()["metadata"]
    names = [f"f{number}" for number in range(before // 100)]
    for name in names:
        os.close(written(name, 1))
    assert state()["skipped"] and state()["metadata"] == before
    for name in names:
        os.unlink(name)
    until(lambda: not knodes())
    configure(memory_kib=16384)


def lost_events():
    subprocess.run(["mount", "-t", "debugfs", "none", "/sys/kernel/debug"], capture_output=True)
    files = [written(f"f{number}", 8192) for number in range(50)]
    Path("/sys/kernel/debug/kprobes/enabled").write_text("0")
    try:
        for number, file in enumerate(files):
            os.unlink(f"f{number}")
            os.close(file)
    finally:
        Path("/sys/kernel/debug/kprobes/enabled").write_text("1")
    until(lambda: not knodes())
    assert state()["stale"] == 50 and not state()["fast"]


def room():
    """By the paper's rule, closed files leave when the budget is needed, the colder one first."""
    configure(fast_pages=1024)
    moved = state()["demoted"]
    os.close(written("colder", MIB))
    until(lambda: knode("colder")["age"] > 15)
    os.close(written("warmer", MIB))
    until(lambda: knode("warmer")["age"] > 15)
    assert (state()["fast"], state()["demoted"]) == (512, moved)
    file = written("new", 2 * MIB)
    until(lambda: state()["fast"] == 1024 - 128)
    assert [knode(name)["fast"] for name in ("colder", "warmer", "new")] == [128, 256, 512]
    os.close(file)
    for name in ("colder", "warmer", "new"):
        os.unlink(name)
    configure(fast_pages=2**20)


def read_a_slow_file(times):
    """Fill the budget with an idle file and read another. Return the promotions and demotions."""
    configure(fast_pages=512)
    before = state()
    os.close(written("idle", 2 * MIB))
    os.close(written("read", MIB))
    until(lambda: knode("read")["age"] > 20)
    assert (knode("idle")["fast"], knode("read")["fast"]) == (512, 0)
    for _ in range(times):
        Path("read").read_bytes()
    # The age stays high until the next tick has seen the reads.
    until(lambda: knode("read")["age"] < 15)
    until(lambda: knode("read")["age"] > 15 and knode("read")["fast"] in (0, 256))
    after = state()
    for name in ("idle", "read"):
        os.unlink(name)
    until(lambda: not knodes())
    configure(fast_pages=2**20)
    return after["promoted"] - before["promoted"], after["demoted"] - before["demoted"]


def rare_reads_move_nothing():
    assert read_a_slow_file(3) == (0, 0)


def rare_reads_swap_the_files():
    assert read_a_slow_file(3) == (256, 256)


def many_reads_move_nothing():
    assert read_a_slow_file(40) == (0, 0)


def many_reads_swap_the_files():
    assert read_a_slow_file(40) == (256, 256)


def miss_for_a_while(use):
    """Fill the budget with an idle file, and use another for five of the guard's windows."""
    configure(fast_pages=512)
    os.close(written("idle", 2 * MIB))
    file = written("slow", MIB)
    # Until these writes are forgotten, room may be made for more new pages.
    until(lambda: knode("slow")["age"] > 25)
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        use(file)
        time.sleep(0.1)
    assert (knode("idle")["fast"], knode("slow")["fast"]) == (512, 0)
    os.close(file)


def stream_misses():
    miss_for_a_while(lambda file: os.write(file, bytes(MIB // 4)))


def hot_file_misses():
    miss_for_a_while(lambda file: [os.pread(file, MIB, 0) for _ in range(4)])


def full_node():
    """Within the budget too, a closed file leaves a fast node that has run out of room."""
    configure(fast_node=1, slow_node=0)
    os.close(written("closed", MIB))
    until(lambda: knode("closed")["age"] > 15)
    assert knode("closed")["fast"] == 256
    with open("/dev/shm/filler", "wb") as filler:
        os.unlink(filler.name)

        def has_left():
            # Keep all but a twelfth of the node taken. Once is not enough: pages on the CPUs' own
            # free lists are not counted as free until they drain, which takes seconds.
            if (size := on_slow_node("MemFree") - on_slow_node("MemTotal") // 12) > 0:
                prefer_node(1)
                os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, size)
                prefer_node(0)
            return not knode("closed")["fast"]

        until(has_left)
    os.unlink("closed")
    configure(fast_node=0, slow_node=1)


def bounces():
    os.close(written("often", MIB))
    for _ in range(30):
        Path("often").read_bytes()
        time.sleep(0.25)
    assert knode("often")["fast"] == 256 and knode("often")["bounces"] >= 2
    moved = state()["promoted"]
    for _ in range(8):
        Path("often").read_bytes()
        time.sleep(0.25)
    assert state()["promoted"] == moved
    until(lambda: not knode("often")["active"])
    os.unlink("often")


def readahead():
    file = written("ahead", 2 * MIB)
    os.fsync(file)
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
    until(lambda: not knode("ahead")["active"] and not knode("ahead")["pages"])
    moved = state()["promoted"] + state()["demoted"]
    os.posix_fadvise(file, MIB, 64 << 10, os.POSIX_FADV_WILLNEED)
    assert (knode("ahead")["pages"], knode("ahead")["fast"]) == (16, 0)
    assert state()["promoted"] + state()["demoted"] == moved
    configure(pages_per_second=0)
    os.pread(file, 4096, 0)
    assert knode("ahead")["fast"] == knode("ahead")["pages"] - 16 > 1
    configure(pages_per_second=25600)
    os.unlink("ahead")
    os.close(file)


def only_read():
    """Check that the pages of an inode that has never been dirty can move."""
    os.close(written("old", MIB))
    os.sync()
    until(lambda: Path("/proc/sys/vm/drop_caches").write_text("3") and not knodes())
    moved = state()["demoted"]
    assert Path("old").read_bytes() == bytes(MIB)
    configure(fast_pages=0)
    until(lambda: state()["demoted"] == moved + 256)
    configure(fast_pages=2**20)
    os.unlink("old")


def budget():
    configure(fast_pages=1024)
    before, file, most = on_slow_node("FilePages"), written("big", 0), 0
    for _ in range(48):
        os.write(file, bytes(MIB // 4))
        most = max(most, state()["fast"])
    assert 800 < most <= 1024 and on_slow_node("FilePages") - before >= 7 * MIB
    os.unlink("big")
    os.close(file)


def slab():
    """The CPUs are all on node 0, so nothing but the hook would put these on node 1."""
    configure(fast_node=1, slow_node=0)
    time.sleep(0.5)
    before, pairs = on_slow_node("Slab"), [socket.socketpair() for _ in range(20)]
    for one, _ in pairs:
        for _ in range(100):
            one.send(bytes(100))
    assert on_slow_node("Slab") - before > MIB / 2
    configure(fast_node=0, slow_node=1)


def contents():
    """Check that data survives writes, mappings, syncs and truncation while all pages migrate."""
    configure(tick_ms=10, fast_pages=2**20)
    deadline, failures, size = time.monotonic() + 6, [], MIB

    def work(name):
        file, model = written(name, size), bytearray(size)
        mapped = mmap.mmap(file, size)
        while time.monotonic() < deadline:
            at, data, choice = random.randrange(size - 9000), os.urandom(9000), random.random()
            model[at : at + 9000] = data
            if choice < 0.5:
                os.pwrite(file, data, at)
            else:
                mapped[at : at + 9000] = data
            if choice < 0.02:
                os.fsync(file)
            elif choice < 0.03:
                os.ftruncate(file, at)
                os.ftruncate(file, size)
                model[at:] = bytes(size - at)
        failures.extend([name] * (mapped[:] != model))
        mapped.close()
        os.fsync(file)
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        failures.extend([f"{name} on disk"] * (os.pread(file, size, 0) != model))
        os.close(file)
        done.append(name)

    done, workers = [], [threading.Thread(target=work, args=[name]) for name in "abc"]
    for worker in workers:
        worker.start()
    while time.monotonic() < deadline:
        configure(fast_node=(node := random.randrange(2)), slow_node=1 - node)
        configure(fast_pages=random.choice([0, 2**20]))
        time.sleep(0.1)
    for worker in workers:
        worker.join()
    assert len(done) == 3 and not failures, (done, failures)
    assert state()["demoted"] + state()["failed"] > 1000, state()
    print(state())
    configure(fast_node=0, slow_node=1, fast_pages=2**20)


def follows():
    """Check that pages follow their task. The guest's last CPU must be on node 1."""
    configure(fast_node=-1, slow_node=-1, pages_per_second=2000)
    os.sched_setaffinity(0, {0})
    before, file = on_slow_node("FilePages"), written("mine", 8 * MIB)
    assert on_slow_node("FilePages") - before < MIB
    os.sched_setaffinity(0, {os.cpu_count() - 1})
    until(lambda: state()["promoted"] >= 2000)
    os.close(file)
    assert on_slow_node("FilePages") - before > 7 * MIB


for check in sys.argv[1:]:
    globals()[check]()
    print(check, "passed", flush=True)
