"""Every hook in `enforce` at once, under load, until the modules are unloaded beneath it."""

import os
import sys
import time
from contextlib import ExitStack

import pytest

import lakeml as api
import lambda_checks
from lakeml.config.schema import WorkloadConfig
from lakeml.kernel.abi import Mode
from lakeml.offload import services
from lakeml.offload.caller import KernelCaller
from lakeml.subsystems.blockio.disks import open_disks
from lakeml.subsystems.blockio.mirror import Mirror
from lakeml.subsystems.blockio.params import DiskConfig, HedgeRule
from lakeml.subsystems.klocs.params import KlocsParameters
from lakeml.subsystems.readahead.prefetch.params import PrefetchParameters
from lakeml.subsystems.tiering import live as hotset
from lakeml.subsystems.tiering.params import HotsetConfig, TieringParameters
from lakeml.subsystems.wave import control as wave
from lakeml.subsystems.wave.live import agent, enclave
from lakeml.subsystems.wave.params import AgentOptions
from support import above

pytestmark = [pytest.mark.kernel, pytest.mark.slow]

SECONDS = float(os.environ.get("LAKEML_TEST_SOAK_SECONDS", 60))
FOLDER, ONLINE = "/run/soak", "/sys/devices/system/cpu/cpu2/online"
FEATURES = {"m.0": "size_bytes", "m.1": "pending_pages", "tiering": "count_1", "klocs": "age"}
FEATURES |= {"m.h": "reads_in_flight", "prefetch": "votes"}
FEATURES |= {"readahead": "events", "readahead.file": "events", "lambdaio": "cached"}
FIO = f"fio --directory={FOLDER} --size=6m --rw=randrw --bsrange=4k-32k --verify=crc32c "
FIO += "--verify_fatal=1 --verify_state_save=0 --fsync=100 --minimal"


def kernel_kib(kernel):
    lines = map(bytes.split, kernel.programs.run("cat", "/proc/meminfo").splitlines())
    return sum(int(it[1]) for it in lines if it[0] in (b"SUnreclaim:", b"VmallocUsed:"))


def loops(kernel):
    """Each fails if it has lost a byte."""
    pages = hotset.job(kernel, HotsetConfig(1024, unruly=True), "/run/soak.json", 10, 0).command
    scripts = [
        f"{FIO} --name=direct --direct=1 --ioengine=libaio --iodepth=8",
        f"{FIO} --name=cached --ioengine=mmap && {FIO} --name=cached && rm {FOLDER}/cached*",
        f"({pages}) && grep -q 'intact\": true' /run/soak.json",
        f"{sys.executable} {lambda_checks.__file__} for_a_while {FOLDER}",
        f"sleep 20; echo 0 > {ONLINE}; sleep 1; echo 1 > {ONLINE}",
    ]
    return WorkloadConfig("soak", [["sh", "-c", it] for it in scripts], seconds=SECONDS + 3600)


def test_every_hook_enforces_together(kernel, model):
    images = {slot: [above(name, it).image for it in (0, 9)] for slot, name in FEATURES.items()}
    worker = [sys.executable, "-P", "-m", "lakeml.offload", '{"torch": false, "region_mib": 8}']
    with ExitStack() as stack:
        enter = stack.enter_context
        disks = enter(open_disks(kernel, DiskConfig(slowdown=10), 2, seed=0, mib=64))
        mirror = enter(Mirror("m", disks.paths, disks.capacity).created(kernel))
        mirror.set_hedge_rule(kernel, HedgeRule(800))
        kernel.programs.run(
            "sh", "-ec", "mkfs.ext4 -q $0; mkdir -p $1; mount $0 $1", mirror.path, FOLDER
        )
        enter(kernel.programs.finally_running("sh", "-c", f"umount {FOLDER}; echo 1 > {ONLINE}"))
        enter(kernel.settings.applied(TieringParameters(process="hotset", fast_pages=200).sysfs()))
        enter(kernel.settings.applied(KlocsParameters(enabled=["fio"], fast_pages=1024).sysfs()))
        enter(kernel.settings.applied(PrefetchParameters(device="all").sysfs()))
        api.push(model, "sched")
        name = enter(enclave(kernel, "threads", cpus=[3]))
        for slot in (*images, "sched", "wave"):
            if slot in images:
                kernel.slots.push(slot, images[slot][0])
            # These models are arbitrary, and must go on deciding however badly they do.
            kernel.slots.set_mode(slot, Mode.ENFORCE, keep=True, guard=False)
        member = "echo $$ > /run/soak.pid; exec 3<> <(:); while :; do read -t 0.05 -u 3; done"
        enter(
            kernel.programs.in_background(WorkloadConfig.running("member", ["bash", "-c", member]))
        )
        has_ended = enter(kernel.programs.in_background(loops(kernel)))

        deadline, held, calls = time.monotonic() + SECONDS, [], dict.fromkeys([*images, "sched"], 0)
        while time.monotonic() < deadline or len(held) < 2:
            with (
                kernel.programs.in_background(
                    WorkloadConfig.running("worker", worker)
                ) as has_failed,
                agent(kernel, AgentOptions(name, "shinjuku")),
            ):
                if not held:
                    ids = [int(kernel.programs.run("cat", "/run/soak.pid"))]
                    wave.ask(kernel, "join", name=name, ids=ids, alone=True)
                for turn in range(4):
                    time.sleep(2)
                    for status in kernel.slots.statuses():
                        if status.slot in calls:
                            calls[status.slot] += status.counters.calls
                            assert status.mode == "enforce"
                    for slot, its in images.items():
                        kernel.slots.push(slot, its[turn % 2])
                    kernel.slots.push("sched", model.image)
                while not has_failed() and not services.status(kernel)[0].pid:
                    time.sleep(0.5)
                assert KernelCaller(kernel).call("ping", 0) and not has_ended()
            held.append(kernel_kib(kernel))
        done = wave.listed(kernel)[name]["outcomes"]["done"]
        print(f"{len(held)} rounds, {done} transactions, calls {calls}")
        print("KiB:", *held[:: len(held) // 6 + 1], held[-1])
        assert min(calls.values()) > 0 and done > 0
        assert held[-1] - held[len(held) // 2] < 16 << 10
        for module in ("sched", "readahead", "prefetch", "tiering", "klocs"):
            kernel.programs.run("rmmod", f"lakeml_{module}")
        time.sleep(3)
        assert not has_ended()
