"""In a guest: uses the mirror `m` over `leg0` and `leg1`. Each argument names a check."""

import errno
import mmap
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

BLOCK, MIB = 4096, 1 << 20
MIRROR, FIRST, SECOND = (
    os.open(f"/dev/mapper/{name}", os.O_RDWR | os.O_DIRECT) for name in ("m", "leg0", "leg1")
)
SIZE = os.lseek(MIRROR, 0, os.SEEK_END)
pool = ThreadPoolExecutor(8)


def aligned(data):
    buffer = mmap.mmap(-1, len(data))
    buffer[:] = data
    return buffer


def read(device, size, offset=0):
    buffer = mmap.mmap(-1, size)
    assert os.preadv(device, [buffer], offset) == size
    return buffer[:]


def start_write(buffer, offset=0):
    return pool.submit(os.pwrite, MIRROR, buffer, offset)


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def writes_in_flight():
    device = os.fstat(MIRROR).st_rdev
    counts = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/inflight").read_text()
    return int(counts.split()[1])


@contextmanager
def second_replica_stalled():
    subprocess.run(["dmsetup", "suspend", "--nolockfs", "leg1"], check=True)
    try:
        yield
    finally:
        subprocess.run(["dmsetup", "resume", "leg1"], check=True)


def changing_pages():
    """Change a write's buffer after one replica has taken it, and before the other does."""
    buffer = aligned(b"a" * BLOCK)
    with second_replica_stalled():
        write = start_write(buffer)
        until(lambda: read(FIRST, BLOCK) == b"a" * BLOCK)
        buffer[:] = b"b" * BLOCK
    assert write.result() == BLOCK
    assert read(FIRST, BLOCK) == read(SECOND, BLOCK) == b"a" * BLOCK


def overlapping_writes():
    """A write waits for an earlier one that it overlaps, and its neighbour does not."""
    with second_replica_stalled():
        writes = [start_write(aligned(b"c" * 2 * BLOCK))]
        until(lambda: read(FIRST, 2 * BLOCK) == b"c" * 2 * BLOCK)
        writes.append(start_write(aligned(b"d" * 2 * BLOCK), BLOCK))
        until(lambda: writes_in_flight() == 2)
        writes.append(start_write(aligned(b"e" * BLOCK), 3 * BLOCK))
        until(lambda: read(FIRST, BLOCK, 3 * BLOCK) == b"e" * BLOCK)
        assert read(FIRST, 3 * BLOCK) == b"c" * 2 * BLOCK + bytes(BLOCK)
    assert [write.result() for write in writes] == [2 * BLOCK, 2 * BLOCK, BLOCK]
    expected = b"".join(letter * BLOCK for letter in (b"c", b"d", b"d", b"e"))
    assert read(FIRST, 4 * BLOCK) == read(SECOND, 4 * BLOCK) == expected


def large_write():
    """One request of several MiB, which starts and ends in the middle of a page."""
    data = random.Random(0).randbytes(SIZE - 1024)
    assert start_write(aligned(data), 512).result() == len(data)
    assert read(FIRST, len(data), 512) == read(SECOND, len(data), 512) == data


def racing_writers():
    """Threads write to the same few sectors, from one buffer that they all keep changing."""
    shared = memoryview(mmap.mmap(-1, 8 * BLOCK))

    def write(seed):
        rng = random.Random(seed)
        for _ in range(5):
            shared[:] = bytes([rng.randrange(256)]) * len(shared)
            os.pwrite(MIRROR, shared[: 512 * rng.randint(1, 64)], 512 * rng.randrange(64))

    for first in range(0, 160, 8):
        list(pool.map(write, range(first, first + 8)))
        assert read(FIRST, 16 * BLOCK) == read(SECOND, 16 * BLOCK)


# The second replica is the home of the second MiB.
DATA = random.Random(1).randbytes(SIZE)


def dmsetup(*words):
    return subprocess.check_output(["dmsetup", *map(str, words)], text=True)


def tell(*words):
    return dmsetup("message", "--", "m", 0, *words)


def hedges(name):
    return int(dict(word.split("=") for word in tell("hedges").split())[name])


def start_read():
    return pool.submit(read, MIRROR, BLOCK, MIB)


@contextmanager
def failing(leg):
    table = dmsetup("table", leg).strip()
    dmsetup("load", leg, "--table", f"0 {SIZE // 512} error")
    dmsetup("resume", leg)
    yield
    dmsetup("load", leg, "--table", table)
    dmsetup("resume", leg)


def late_losers():
    """The losers finish long after the caller has reused its buffers, and leave those alone."""
    assert start_write(aligned(DATA)).result() == SIZE
    tell("hedge", 2000, -1000)
    spans = [(MIB + 512, 512), (MIB, 5 * BLOCK), (MIB + 1024, 40 * BLOCK), (MIB, 5 * MIB // 2)]
    # Unlike the private pages, these buffers start in the middle of a page.
    buffers = [memoryview(mmap.mmap(-1, size + 512))[512:] for _, size in spans]
    with second_replica_stalled():
        for buffer, (offset, size) in zip(buffers, spans, strict=True):
            assert os.preadv(MIRROR, [buffer], offset) == size
            assert buffer == DATA[offset : offset + size]
            buffer[:] = b"r" * size
        assert hedges("extra_reads") >= hedges("won") >= len(spans)
        assert hedges("private_kib") > 1024
    until(lambda: hedges("private_kib") == 0)
    assert all(bytes(buffer) == b"r" * len(buffer) for buffer in buffers)


def short_of_memory():
    """Without room for private pages, a read goes to one replica as it would without hedging."""
    tell("hedge_mib", 0)
    sent, skipped = hedges("extra_reads"), hedges("skipped")
    with second_replica_stalled():
        reading = start_read()
        until(lambda: hedges("skipped") > skipped)
        assert not reading.done()
    assert reading.result() == DATA[MIB : MIB + BLOCK] and hedges("extra_reads") == sent
    tell("hedge_mib", 8)


def limited_hedges():
    """After a burst, only a share of the reads is hedged."""
    tell("hedge", 0)
    tell("hedge_percent", 1)
    sent, reads, deadline = hedges("extra_reads"), hedges("reads"), time.monotonic() + 120
    while not hedges("limited"):
        assert time.monotonic() < deadline
        for _ in range(550):
            assert read(MIRROR, BLOCK, MIB) == DATA[MIB : MIB + BLOCK]
    # The fewer reads last long enough for a hedge, the more are made, and each earns its share.
    earned = (hedges("reads") - reads) // 100
    assert 900 < hedges("extra_reads") - sent < 1090 + earned
    # From here on, each read repays its own hedge.
    tell("hedge_percent", 100)
    tell("hedge", 1000)


def failing_hedges():
    """A read fails only if both replicas fail it, whichever fails first."""
    expected = DATA[MIB : MIB + BLOCK]
    with failing("leg1"):
        # The retry must not wait for the delay.
        for delay_us in (2 * 10**9, 0):
            tell("hedge", delay_us)
            assert start_read().result(100) == expected
        with failing("leg0"):
            assert start_read().exception().errno == errno.EIO
    sent = hedges("extra_reads")
    with failing("leg0"):
        with second_replica_stalled():
            reading = start_read()
            until(lambda: hedges("extra_reads") > sent and hedges("private_kib") == BLOCK >> 10)
            assert not reading.done()
        assert reading.result() == expected
    # The loser fails, once the caller has its data.
    dmsetup("suspend", "--nolockfs", "leg1")
    assert start_read().result() == expected
    with failing("leg1"):
        until(lambda: hedges("private_kib") == 0)


def ends_after_the_loser(*command):
    with second_replica_stalled():
        assert start_read().result() == DATA[MIB : MIB + BLOCK]
        if "remove" in command:
            os.close(MIRROR)
        waiter = subprocess.Popen(["dmsetup", *command])
        until(lambda: "[lakeml_mirror]" in Path(f"/proc/{waiter.pid}/stack").read_text())
    assert waiter.wait() == 0


def reload_with_a_loser():
    dmsetup(
        "load",
        "m",
        "--table",
        dmsetup("table", "m").strip().replace(" m ", " n ") + " assume_clean",
    )
    ends_after_the_loser("resume", "--nolockfs", "m")
    assert hedges("extra_reads") == 0


def removal_with_a_loser():
    tell("hedge", 100)
    ends_after_the_loser("remove", "--retry", "m")


for check in sys.argv[1:]:
    globals()[check]()
    print(check)
