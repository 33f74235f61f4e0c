"""Checks of the λ calls on real files. A guest runs this script, and target none imports it."""

import errno
import json
import mmap
import os
import random
import resource
import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.kernel import abi as core
from lakeml.kernel.device import ioctl as core_ioctl
from lakeml.subsystems.lambdaio import abi, calls, drive, module

# It flips every byte. A first byte of 0xf0 and up makes it misbehave, once it has written.
FLIP = """
    mov r4, 0
    jeq r3, 0, done
next:
    mov r5, r2
    add r5, r4
    ldxb r0, [r5]
    xor r0, 0xff
    mov r5, r1
    add r5, r4
    stxb [r5], r0
    add r4, 1
    jlt r4, r3, next
    ldxb r0, [r2]
    jeq r0, 0xf0, beyond
spin:
    jeq r0, 0xf1, spin
    jne r0, 0xf2, done
    mov r4, -1
done:
    mov r0, r4
    exit
beyond:
    add r2, r3
    ldxb r0, [r2]
    exit
"""
MISBEHAVING = {b"\xf0": errno.ERANGE, b"\xf1": errno.ETIME, b"\xf2": errno.EMSGSIZE}
SIDES = ("kernel", "device")
_FLIPPED = bytes(range(255, -1, -1))


def flipped(data):
    return data.translate(_FLIPPED)


def harmless(size, seed=0):
    """Return random bytes below 0x80, none of which makes FLIP misbehave."""
    return random.Random(seed).randbytes(size).translate(bytes(range(128)) * 2)


@contextmanager
def failing(code):
    try:
        yield
    except LakemlError as error:
        assert error.errno == code, error
    else:
        raise AssertionError(f"no {errno.errorcode[code]}")


@contextmanager
def new_file(folder, content):
    with open(folder / "file", "w+b", 0) as file:
        try:
            file.write(content)
            os.fsync(file.fileno())
            yield file
        finally:
            os.unlink(file.name)


def whole(file):
    return os.pread(file.fileno(), 1 << 22, 0)


def drop_cache(file):
    os.fsync(file.fileno())
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def reads(flip, folder):
    content = harmless(200_001)
    ranges = [(0, 4096), (1, 1), (4095, 2), (100, 150_000), (199_000, 9000), (0, 200_001)]
    with new_file(folder, content) as file:
        for side in SIDES:
            drop_cache(file)
            flip.sides.clear()
            for offset, length in ranges:
                got = flip.pread(file, length, offset, side=side)
                assert got == flipped(content[offset : offset + length]), (side, offset)
            assert flip.sides == {side: len(ranges)}
            assert flip.pread(file, 10, 200_001, side=side) == flip.pread(file, 0, side=side) == b""
            assert file.tell() == len(content)


def holes_and_unflushed_writes(flip, folder):
    for side in SIDES:
        # What was on the disk before must not show through blocks that are only preallocated.
        with new_file(folder, b"s" * 900_000):
            pass
        with new_file(folder, b"") as file:
            os.posix_fallocate(file.fileno(), 8192, 100_000)
            for page in range(30, 220, 2):
                os.pwrite(file.fileno(), harmless(3000, page), 4096 * page + 7)
            file.truncate(950_000)
            with mmap.mmap(file.fileno(), 0) as mapping:
                mapping[20_000:20_003] = b"abc"
                flip.sides.clear()
                assert flip.pread(file, 1 << 20, side=side) == flipped(whole(file))
                assert flip.sides == {side: 1}


def writes(flip, folder):
    for side in SIDES:
        expected = bytearray(harmless(60_000))
        with new_file(folder, expected) as file, mmap.mmap(file.fileno(), 0) as mapping:
            # Only the first three replace bytes that are on the disk.
            for offset, size in [(4096, 8192), (513, 30_001), (59_999, 1), (59_000, 3000)]:
                mapping[offset - 1 : offset + 1] = expected[offset - 1 : offset + 1] = b"mm"
                data = harmless(size, offset)
                flip.sides.clear()
                assert flip.pwrite(file, data, offset, side=side) == size
                assert flip.sides == {side if offset + size <= 60_000 else "kernel": 1}
                expected[offset : offset + size] = flipped(data)
                assert mapping[:] == expected[:60_000] and whole(file) == expected
            for offset in (100_000, 80_000):
                flip.pwrite(file, b"\1\2", offset, side=side)
            expected += bytes(18_000) + b"\xfe\xfd" + bytes(19_998) + b"\xfe\xfd"
            with open(file.name, "ab") as appending:
                flip.pwrite(appending, b"\3", 0, side=side)
            drop_cache(file)
            assert whole(file) == expected + b"\xfc"


def failures(flip, folder):
    content = b"".join(MISBEHAVING) + harmless(9000)
    with new_file(folder, content) as file:
        for side in SIDES:
            for offset, (first, code) in enumerate(MISBEHAVING.items()):
                with failing(code):
                    flip.pread(file, 100, offset, side=side)
                with failing(code):
                    flip.pwrite(file, first + bytes(5000), 10, side=side)
            with failing(errno.ERANGE):
                flip.pwrite(file, bytes(100), out_size=99, side=side)
            with open(file.name, "rb") as other, failing(errno.EBADF):
                flip.pwrite(other, b"\0", side=side)
            with open(file.name, "ab") as other, failing(errno.EBADF):
                flip.pread(other, 1, side=side)
            with open("/dev/zero", "rb") as other, failing(errno.ESPIPE):
                flip.pread(other, 1, side=side)
            with failing(errno.EBADF):
                flip.pread(999, 1, side=side)
            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
            try:
                with failing(errno.EFBIG):
                    flip.pwrite(file, bytes(2000), 8500, side=side)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert whole(file) == content


def truncation(flip, folder):
    content = b"\x11" * 300_000
    with new_file(folder, content) as file:
        over = threading.Event()

        def cut_and_grow():
            while not over.wait(0.002):
                file.truncate(70_001)
                over.wait(0.002)
                os.pwrite(file.fileno(), content[70_001:], 70_001)

        cutter = threading.Thread(target=cut_and_grow)
        cutter.start()
        try:
            for side in SIDES * 15:
                try:
                    got = flip.pread(file, len(content), side=side)
                except LakemlError as error:
                    assert error.errno in (errno.EAGAIN, errno.EIO), error
                else:
                    assert got[:70_001] == b"\xee" * 70_001 and set(got) <= {0xEE, 0xFF}
        finally:
            over.set()
            cutter.join()
        file.truncate(70_001)
        assert {len(flip.pread(file, len(content), side=side)) for side in SIDES} == {70_001}


ON_ANY_TARGET = [reads, holes_and_unflushed_writes, writes, failures, truncation]


def full_disk(flip, folder):
    content, free = harmless(5000), os.statvfs(folder)
    with new_file(folder, content) as file, open(folder / "filler", "wb") as filler:
        with suppress(OSError):
            os.posix_fallocate(filler.fileno(), 0, free.f_bfree * free.f_frsize - (1 << 19))
        with suppress(OSError):
            for megabyte in range(1000):
                os.posix_fallocate(filler.fileno(), megabyte << 20, 1 << 20)
        with failing(errno.ENOSPC):
            flip.pwrite(file, bytes(2 << 20), 1000)
        assert whole(file) == content
    os.unlink(filler.name)


def killing(flip, folder):
    """Kill endless runs. Sharing their CPU shows that they yield to the scheduler."""
    cpus = os.sched_getaffinity(0)
    endless = calls.load(folder / "flip.data", budget=2**62)
    with new_file(folder, b"\xf1\1") as file, endless:
        os.sched_setaffinity(0, [min(cpus)])
        for side in SIDES * 2:
            if not (child := os.fork()):
                endless.pread(file, 1, side=side)
                os._exit(0)
            time.sleep(0.3)
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
        os.sched_setaffinity(0, cpus)
        # Both of the device's cores have given their runs up.
        assert flip.pread(file, 1, 1, side="device") == b"\xfe"


def signals_and_holes_in_memory(flip, folder):
    with open(os.memfd_create("sparse"), "r+b", 0) as file:
        os.pwrite(file.fileno(), b"\1" * 5000, 300_000)
        expected = flipped(whole(file))
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.003, 0.003)
        try:
            for offset in range(1, 20_000, 1500):
                assert flip.pread(file, 1 << 20, offset) == expected[offset:]
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def only_for_root(flip, folder):
    with new_file(folder, b"\1") as file:
        os.seteuid(1000)
        try:
            with failing(errno.EPERM):
                flip.pread(file, 1)
            with failing(errno.EPERM):
                module.open_device()
        finally:
            os.seteuid(0)


def dispatching(file, folder):
    """Check that the slot's model, unlike the cost model, sends cached reads to a slow device."""
    for mode, on_device in [(core.Mode.SHADOW, 1), (core.Mode.ENFORCE, 9)]:
        core_ioctl(core.Ioctl.MODE, abi.SLOT, mode)
        with calls.load(folder / "flip.data", length=1) as fresh:
            expected = flipped(whole(file))
            drop_cache(file)
            assert {fresh.pread(file, 1 << 20) for _ in range(10)} == {expected}
            assert fresh.sides["device"] == on_device, fresh.sides
    # The device is not profiled on a file that is cached from the start, so no model is asked.
    with calls.load(folder / "flip.data", length=1) as fresh:
        assert {fresh.pread(file, 1 << 20) for _ in range(10)} == {expected}
        assert fresh.sides == {"kernel": 10}, fresh.sides


@contextmanager
def device(folder, write=True, media_gbps=3.52):
    settings = drive.Drive(media_gbps, speed=1, cores=2)
    with drive.attached(settings, folder, write) as (disk, channels):
        process = drive.start(settings, disk, channels)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def on_files(folder):
    folder = Path(folder)
    (folder / "flip.data").write_text(FLIP)
    with calls.load(folder / "flip.data", budget=3_000_000) as flip:
        signals_and_holes_in_memory(flip, folder)
        with device(folder):
            for check in [*ON_ANY_TARGET, full_disk, killing, only_for_root]:
                check(flip, folder)
        with (
            device(folder, write=False, media_gbps=0.001),
            new_file(folder, b"\1" * 100_000) as file,
        ):
            flip.sides.clear()
            assert flip.pwrite(file, b"\2", 1, side="device") and flip.sides == {"kernel": 1}
            assert whole(file)[:3] == b"\1\xfd\1"
            dispatching(file, folder)
        with new_file(folder, b"\1") as file:
            with failing(errno.ENODEV):
                flip.pread(file, 1, side="device")
            assert flip.pread(file, 1) == b"\xfe"


def for_a_while(folder):
    """Write and read on random sides for a soak test, and then kill the device."""
    folder, rng = Path(folder), random.Random()
    (folder / "flip.data").write_text(FLIP)
    content = bytearray(harmless(100_000))
    with (
        calls.load(folder / "flip.data", length=1) as flip,
        device(folder),
        new_file(folder, content) as file,
    ):
        for seed in range(200):
            at, data = rng.randrange(90_000), harmless(rng.randrange(1, 10_000), seed)
            flip.pwrite(file, data, at, side=rng.choice(SIDES))
            assert os.pread(file.fileno(), len(data), at) == flipped(data)
            os.pwrite(file.fileno(), data, at)
            content[at : at + len(data)] = data
            assert flip.pread(file, 1 << 20) == flipped(content)
            time.sleep(0.1)
        assert flip.sides["device"]


def run_in_module(image, input, out_size, file):
    """Return what sbpf_cases.outcome() does. Without an input, ``out_size`` is memory, in hex."""
    try:
        loaded = module.InKernel(bytes.fromhex(image))
        try:
            if input is None:
                return loaded.run(bytearray.fromhex(out_size)).r0
            # It ends where its page does.
            data, output = bytes.fromhex(input), bytearray(out_size)
            os.pwrite(file, data, 4096 - len(data))
            done = loaded.pread(file, len(data), 4096 - len(data), output, abi.Side.AUTO)
            return [done.r0, done.spent, output.hex()]
        finally:
            loaded.close()
    except LakemlError as error:
        return [errno.errorcode[error.errno], str(error)]


def on_cases(path):
    plain, blinded = json.loads(Path(path).read_text())
    file, harden = os.memfd_create("input"), Path("/proc/sys/net/core/bpf_jit_harden")
    outcomes = [run_in_module(*case, file) for case in plain]
    harden.write_text("2")
    try:
        print(json.dumps(outcomes + [run_in_module(*case, file) for case in blinded]))
    finally:
        harden.write_text("0")


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
