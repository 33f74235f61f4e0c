"""In a guest: threads make seeded calls that are mostly sound. Arguments: SAMPLES SEED SECONDS."""

import os
import random
import socket
import struct
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import calls
from calls import abi

SAMPLES = {path.name: path.read_bytes() for path in sorted(Path(sys.argv[1]).iterdir())}
SLOTS = ["scratch", "sched", "readahead", "readahead.file", "tiering", "klocs", "lambdaio", "wave"]
SLOTS += ["prefetch"]
FUNCTIONS = [b"vfs_read", b"vfs_write", b"no_such_function", b"lakeml_hook_ask", b""]
EDGES = [0, 0, 1, 1, 2, 3, 8, 64, 4096, 2**31, 2**32 - 1]
# Each thread makes this many calls, however long they take.
MIN_CALLS = 40
calls.is_wary = True
FAMILY = calls.family()[0]
# For enclaves to take in.
SLEEPER = subprocess.Popen(["sh", "-c", "while sleep 0.05; do :; done"])


class Caller:
    def __init__(self, seed):
        self.rng, self.link = random.Random(seed), calls.netlink_socket()
        self.link.settimeout(60)
        self.open = {device: calls.opened(device) for device in calls.COMMANDS}
        self.file = os.open(f"/dev/shm/storm{seed}", os.O_RDWR | os.O_CREAT)

    def damaged(self, data):
        data = bytearray(data)
        while data and self.rng.random() < 0.25:
            data[self.rng.randrange(len(data))] = self.rng.choice(
                [0, 1, 255, self.rng.randrange(256)]
            )
        return bytes(
            data[: self.rng.randrange(len(data) + 1)] if self.rng.random() < 0.05 else data
        )

    def sample(self, kind):
        return self.damaged(
            self.rng.choice([v for k, v in SAMPLES.items() if k.startswith(kind)] or [b""])
        )

    def small(self, count):
        return struct.pack(f"<{count}Q", *self.rng.choices(EDGES[:8], k=count))

    def core(self):
        rng, io = self.rng, abi.Ioctl
        command = rng.choice([*io, *[io.PUSH] * 8, io.MODE, io.INFER])
        slot = rng.choice([*SLOTS, "own0", "own1"])
        data, arg = self.damaged(self.small(rng.choice([0, 1, 3, 4, 6, 15]))), rng.choice(EDGES)
        if command in (io.PUSH, io.TRIAL):
            data, arg = self.sample(rng.choice(["image", f"image-{slot}"])), rng.randrange(3)
        elif command in (io.HOOK, io.STOPWATCH):
            data, slot = rng.choice(FUNCTIONS), f"own{rng.randrange(2)}"
        elif command == io.CAPTURE:
            arg %= 5000
        table = self.sample("table") if rng.random() < 0.3 else b""
        out = rng.choice([0, 8, 64, 1 << 16])
        return command, calls.core(self.open["lakeml"], command, slot, arg, data, out, table)

    def lambda_call(self):
        rng, number = self.rng, self.rng.randrange(6)
        data = self.sample("sbpf") if number == 0 else bytes(rng.choice(EDGES[:9]))
        given = (rng.randrange(4), rng.choice([self.file, self.file, 0, 999]), rng.randrange(4))
        given += (rng.choice(EDGES), rng.choice(EDGES[:9]))
        return number, calls.lambda_call(self.open["lakeml-lambda"], number, data, *given)

    def wave(self):
        rng, number, name = self.rng, self.rng.randrange(13), self.rng.choice([b"a", b"b"])
        data, count = self.small(5 * 4).ljust(1 << 18, b"\0"), rng.choice(EDGES[:9])
        if number == 0:
            kind = rng.choice([(b"threads", 4), (b"threads", 8), (b"memory", 0)])
            data = self.damaged(calls.enclave(name, *kind)).ljust(calls.ENCLAVE.size, b"\0")
        elif number == 2:
            data = name.ljust(32, b"\0")
        arg, thread = rng.choice([*EDGES[:7], 4, 5, 6]), rng.choice([SLEEPER.pid, 0, 2, 2**31 - 1])
        return number, calls.wave(self.open["lakeml-wave"], number, arg, data, count, thread, arg)

    def worker(self):
        port, region = self.link.getsockname()[0], self.rng.choice([1 << 20, *EDGES])
        return 0, calls.attach(self.open["lakeml-worker"], self.rng.randrange(3), port, region)

    def netlink(self):
        rng, command = self.rng, self.rng.randrange(5)
        # The kernel itself would log a warning of an attribute whose length is wrong.
        payload = self.damaged(self.small(rng.choice([1, 15])))
        body = calls.attribute(rng.choice([21, 21, rng.randrange(30)]), payload)
        answer = calls.netlink(self.link, FAMILY, command, rng.choice([0, 0x300]), body)
        with suppress(BlockingIOError):
            self.link.settimeout(0)
            while self.link.recv(1 << 16, socket.MSG_DONTWAIT):
                pass
        self.link.settimeout(60)
        return command, min(answer, 0) if isinstance(answer, int) else 0

    def reopen(self):
        os.close(self.open[device := self.rng.choice(list(self.open))])
        self.open[device] = calls.opened(device)
        return 0, 0

    def run(self):
        seen, deadline = Counter(), time.monotonic() + float(sys.argv[3])
        kinds = [self.core, self.lambda_call, self.wave, self.worker, self.netlink, self.reopen]
        while time.monotonic() < deadline or seen.total() < MIN_CALLS:
            (kind,) = self.rng.choices(kinds, [20, 8, 16, 1, 3, 1])
            command, answer = kind()
            seen[kind.__name__, command, answer >= 0] += 1
        for descriptor in self.open.values():
            os.close(descriptor)
        return seen


with ThreadPoolExecutor(4) as pool:
    callers = [Caller(4 * int(sys.argv[2]) + index) for index in range(4)]
    total = sum(pool.map(Caller.run, callers), Counter())
SLEEPER.kill()
SLEEPER.wait()
print(total.total(), "calls;", sum(has_worked for *_, has_worked in total), "commands worked")
