"""In a guest: fails each allocation of a call in turn. Arguments: SAMPLES CHECK MODULE..."""

import ctypes
import errno
import itertools
import os
import struct
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import calls
from calls import abi

SEEDS, MODULES = Path(sys.argv[1]), [Path(each) for each in sys.argv[3:]]
FAIL_NTH = os.open("/proc/thread-self/fail-nth", os.O_RDWR)
DM_IOCTL, DM_DEV_CREATE, DM_TABLE_LOAD, DM_TABLE_CLEAR = struct.Struct("<6I24x128s136x"), 3, 9, 10
DM_TARGET = struct.Struct("<QQiI16s128s")
TAKEN = -errno.EBUSY, -errno.EEXIST
# More than the pages and requests that the prefetcher's worker allocates for one read.
WORKER_FAULTS = 60


def failing(nth, call):
    """Gives its answer, and by how many allocations it fell short of the one that was to fail."""
    os.pwrite(FAIL_NTH, b"%d" % nth, 0)
    answer = call()
    try:
        left = int(os.pread(FAIL_NTH, 32, 0))
        os.pwrite(FAIL_NTH, b"0", 0)
    except OSError:  # The fault was left for these.
        left = 1
    return answer, left


def in_turn(name, call, undo=lambda: None, is_done=lambda: False):
    failures = 0
    for nth in itertools.count(1):
        answer, left = failing(nth, call)
        failures += answer < 0
        # EFAULT can be from the copy of the answer, when the work has been done.
        if answer >= 0 or (answer == -errno.EFAULT and is_done()):
            undo()
        if left:
            assert answer >= 0, (name, answer)
            print(f"{name}: {nth - 1} faults, {failures} failures", flush=True)
            return


def load():
    """From the last allocation back to the loader's own, some of which make the kernel warn."""
    tracing = Path("/sys/kernel/debug/tracing")
    (tracing / "events/module/module_load/enable").write_text("1")
    events = os.open(tracing / "trace_pipe", os.O_RDONLY | os.O_NONBLOCK)

    def has_run_init():
        with suppress(BlockingIOError):
            return bool(os.read(events, 1 << 16))

    def insert(image):
        return calls.result(calls.libc.init_module(image, ctypes.c_ulong(len(image)), b""))

    def remove(module):
        assert not calls.libc.delete_module(module.stem.encode(), os.O_NONBLOCK), module

    for module in reversed(MODULES):
        remove(module)
    for module in MODULES:
        call, failures = partial(insert, module.read_bytes()), 0
        answer, left = failing(10**6, call)
        assert not answer and has_run_init()
        remove(module)
        for nth in range(last := 10**6 - left, 0, -1):
            if (answer := failing(nth, call)[0]) >= 0:
                remove(module)
            if not has_run_init():
                break
            failures += answer < 0
        print(f"{module.stem}: {last - nth} faults, {failures} failures", flush=True)
        assert not call() and has_run_init()
    (tracing / "events/module/module_load/enable").write_text("0")


def push():
    device = calls.opened("lakeml")
    table = (SEEDS / "table-sched").read_bytes()
    for image in sorted(SEEDS.glob("image-*")):
        slot = image.name.split("-")[1]
        given = (slot, 0, image.read_bytes(), 0, table if slot == "sched" else b"")
        for command in (abi.Ioctl.PUSH, *[abi.Ioctl.TRIAL] * (slot != "scratch")):
            in_turn(
                f"{command.name} {image.name}", lambda it=(command, *given): calls.core(device, *it)
            )
    lambdas, program = calls.opened("lakeml-lambda"), (SEEDS / "sbpf-0").read_bytes()
    in_turn("a λ", lambda: calls.lambda_call(lambdas, 0, program))


def mirror():
    control = os.open("/dev/mapper/control", os.O_RDWR)
    disks = Path("/sys/module/lakeml_standin/parameters/disks")

    def command(number, name, data=b""):
        header = DM_IOCTL.pack(4, 0, 0, DM_IOCTL.size + len(data), DM_IOCTL.size, bool(data), name)
        return calls.ioctl(control, 3 << 30 | DM_IOCTL.size << 16 | 0xFD00 | number, header + data)

    def load_table(name, first):
        words = b"%s 8 100 64 1 /dev/standin%d /dev/standin%d" % (name, first, first + 1)
        return command(DM_TABLE_LOAD, name, DM_TARGET.pack(0, 2048, 0, 0, b"lakeml", words))

    def clear():
        assert not command(DM_TABLE_CLEAR, b"m")

    # Linux makes the disk with the first table, and the slabs for bios with the first mirror.
    # It leaks if making a slab fails, so a second mirror keeps those alive.
    disks.write_text("4")
    for name, first in ((b"m", 0), (b"keeper", 2)):
        assert not command(DM_DEV_CREATE, name) and not load_table(name, first)
    clear()
    in_turn("mirror", lambda: load_table(b"m", 0), clear, is_done=lambda: True)
    subprocess.run(["dmsetup", "remove", "--retry", "m", "keeper"], check=True)
    disks.write_text("0")


@contextmanager
def one_cpu():
    """Probes patch the kernel thousands of times here, and QEMU's other CPUs would miss one."""
    switches = list(Path("/sys/devices/system/cpu").glob("cpu[1-9]*/online"))
    for switch in switches:
        switch.write_text("0")
    try:
        yield
    finally:
        for switch in switches:
            switch.write_text("1")


def attach():
    device, io = calls.opened("lakeml"), abi.Ioctl

    def pair(name, command, slot, arg, data=b""):
        def call():
            return calls.core(device, command, slot, arg, data)

        def undo():
            assert calls.core(device, command, slot, out=1 << 16) >= 0

        in_turn(f"{name} {slot}", call, undo, is_done=lambda: call() in (0, *TAKEN))

    image, table = ((SEEDS / f"{each}-sched").read_bytes() for each in ("image", "table"))
    assert calls.core(device, io.PUSH, "sched", 0, image, 0, table) >= 0
    with one_cpu():
        for slot in ("sched", "readahead", "prefetch", "tiering", "klocs", "lambdaio", "wave"):
            pair("shadow", io.MODE, slot, abi.Mode.SHADOW)
        pair("capture", io.CAPTURE, "sched", 100)
        pair("hook", io.HOOK, "own", 0, b"vfs_read")
        pair("stopwatch", io.STOPWATCH, "own", 0, b"vfs_read")

    def on_new(name, call):
        if (descriptor := calls.opened(name)) < 0:
            return descriptor
        answer = call(descriptor)
        os.close(descriptor)
        return answer

    def agent(descriptor):
        return calls.wave(descriptor, 2, 0, b"a".ljust(32, b"\0")) or calls.wave(descriptor, 5, 1)

    def create(descriptor):
        return calls.wave(descriptor, 0, 0, calls.enclave(b"a", b"threads", 8))

    def destroy():
        assert not on_new("lakeml-wave", lambda it: agent(it) or calls.wave(it, 3))

    in_turn("worker", lambda: on_new("lakeml-worker", calls.attach))
    in_turn("enclave", lambda: on_new("lakeml-wave", create), destroy)
    assert not on_new("lakeml-wave", create)
    in_turn("agent", lambda: on_new("lakeml-wave", agent))
    destroy()


def prefetch():
    """The file `data` beside the samples is on a disk that the prefetcher enforces on."""
    parameters, page = Path("/sys/module/lakeml_prefetch/parameters"), 4096
    file = os.open(SEEDS / "data", os.O_RDONLY)
    content = os.pread(file, 256 * page, 0)

    def setting(name, value, usual):
        descriptor = os.open(parameters / name, os.O_WRONLY)

        def write(text):
            return calls.result(calls.libc.write(descriptor, text, ctypes.c_size_t(len(text))))

        in_turn(name, partial(write, value), partial(write, usual))

    def evict():
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)

    def read():
        """A read may fail or be short, but its data is right."""
        try:
            assert content.startswith(os.pread(file, 8 * page, 0))
        except OSError as error:
            return -error.errno
        return 0

    setting("table_kib", b"128", b"4096")
    setting("cgroup", b"/", b"none")
    evict()
    in_turn("a read without readahead", read, evict)

    # The worker allocates in its own thread, which has a countdown of its own.
    pid = int(subprocess.check_output(["pgrep", "-x", "lakeml_prefetch"]))
    countdown = Path(f"/proc/{pid}/fail-nth")
    for nth in range(1, WORKER_FAULTS + 1):
        countdown.write_text(str(nth))
        deadline = time.monotonic() + 300
        while int(countdown.read_text()):
            assert time.monotonic() < deadline, "the worker has stopped prefetching"
            evict()
            for start in range(0, len(content), 32 * page):
                assert os.pread(file, 8 * page, start) == content[start : start + 8 * page]
                time.sleep(0.01)
        assert os.pread(file, len(content), 0) == content
    print(f"the worker: {WORKER_FAULTS} faults, {WORKER_FAULTS} failures", flush=True)


subprocess.run(["mount", "-t", "debugfs", "none", "/sys/kernel/debug"], capture_output=True)
for kind in ("failslab", "fail_page_alloc", "fail_usercopy"):
    for name in ("verbose", "ignore-gfp-wait", "ignore-gfp-highmem", "min-order"):
        if (path := Path("/sys/kernel/debug", kind, name)).exists():
            path.write_text("0")
globals()[sys.argv[2]]()
