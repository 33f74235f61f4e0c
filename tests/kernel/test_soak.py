"""Every hook at once, under load, until the modules are unloaded beneath it.

Each hook enforces, except those with keyed history, which can only watch.
"""

import os
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest
from sklearn.tree import DecisionTreeRegressor

import lakeml as api
import lambda_checks
from lakeml import lab
from lakeml.config import loading
from lakeml.config.schema import ProbeConfig, WorkloadConfig
from lakeml.deploy.pushing import install
from lakeml.kernel.abi import Ioctl, Mode
from lakeml.kernel.kfuncs import HAS_KFUNCS
from lakeml.offload import services
from lakeml.offload.caller import KernelCaller
from lakeml.subsystems.blockio.disks import open_disks
from lakeml.subsystems.blockio.mirror import Mirror
from lakeml.subsystems.blockio.params import DiskConfig, HedgeRule
from lakeml.subsystems.klocs.params import KlocsParameters
from lakeml.subsystems.readahead.prefetch.params import PrefetchParameters
from lakeml.subsystems.sched_ext import policies as sched_ext
from lakeml.subsystems.tcp import policies as tcp
from lakeml.subsystems.tcp.params import TcpConfig
from lakeml.subsystems.tcp.testbed import open_testbed
from lakeml.subsystems.tiering import live as hotset
from lakeml.subsystems.tiering.params import HotsetConfig, TieringParameters
from lakeml.subsystems.wave import control as wave
from lakeml.subsystems.wave.live import agent, enclave
from lakeml.subsystems.wave.params import AgentOptions
from support import above, until

pytestmark = [pytest.mark.kernel, pytest.mark.slow]

SECONDS = float(os.environ.get("LAKEML_TEST_SOAK_SECONDS", 60))
FOLDER, ONLINE = "/run/soak", "/sys/devices/system/cpu/cpu2/online"
FEATURES = {"m.0": "size_bytes", "m.1": "pending_pages", "tiering": "count_1", "klocs": "age"}
FEATURES |= {"m.h": "reads_in_flight", "prefetch": "votes"}
FEATURES |= {"readahead": "events", "readahead.file": "events", "lambdaio": "cached"}
# Probes with keyed history and later labels, and a feature of each.
HISTORIES = {"file_reuse": "reads", "run_burst": "away_ns", "tcp_rtt": "gap_ns"}
FIO = f"fio --directory={FOLDER} --size=6m --rw=randrw --bsrange=4k-32k --verify=crc32c "
FIO += "--verify_fatal=1 --verify_state_save=0 --fsync=100 --minimal"


def kernel_kib(kernel):
    lines = map(bytes.split, kernel.programs.run("cat", "/proc/meminfo").splitlines())
    return sum(int(it[1]) for it in lines if it[0] in (b"SUnreclaim:", b"VmallocUsed:"))


def images_on(feature, limits=(0, 9), **options):
    return [above(feature, limit, **options).image for limit in limits]


@contextmanager
def tcp_traffic(kernel):
    """Yield a script that makes connections over two emulated links inside the guest."""
    keys = [
        "experiment=tcp",
        "tcp.parallel=2",
        "tcp.send_seconds=0.5",
        "tcp.links.rate_mbit=[0.5,1]",
    ]
    config = loading.section(loading.compose(keys), "tcp", TcpConfig)
    with open_testbed(kernel, config) as testbed:
        yield testbed.traffic(next(testbed.batches(config.draw_links(0)[0]))).command


def enforce(kernel, slot, image):
    """These models are arbitrary, and must go on deciding however badly they do."""
    if image:
        kernel.slots.push(slot, image)
    kernel.slots.set_mode(slot, Mode.ENFORCE, keep=True, guard=False)


@contextmanager
def scheduled_by_a_model(kernel, images):
    """Replace the kernel's scheduler for a `with` block, and add its slot to ``images``."""
    with lab.bpf_policy(kernel, sched_ext.SOURCE):
        images[sched_ext.SLOT] = images_on("runs", (30, 3000), kind=DecisionTreeRegressor)
        enforce(kernel, sched_ext.SLOT, images[sched_ext.SLOT][0])
        yield
        del images[sched_ext.SLOT]


@contextmanager
def cpu_replugged(kernel):
    """Take a CPU offline for a second, beside a `with` block."""
    script = f"sleep 3; echo 0 > {ONLINE}; sleep 1; echo 1 > {ONLINE}"
    with kernel.programs.in_background(WorkloadConfig("hotplug", command=script)) as has_ended:
        yield
        until(has_ended)


def loops(kernel, traffic):
    """Each fails if it has lost a byte or a connection."""
    pages = hotset.job(kernel, HotsetConfig(1024, unruly=True), "/run/soak.json", 10, 0).command
    scripts = [
        f"{FIO} --name=direct --direct=1 --ioengine=libaio --iodepth=8",
        f"{FIO} --name=cached --ioengine=mmap && {FIO} --name=cached && rm {FOLDER}/cached*",
        f"({pages}) && grep -q 'intact\": true' /run/soak.json",
        f"{sys.executable} {lambda_checks.__file__} for_a_while {FOLDER}",
        traffic,
    ]
    return WorkloadConfig("soak", [["sh", "-c", it] for it in scripts], seconds=SECONDS + 3600)


def test_every_hook_enforces_together(kernel, model):
    images = {slot: images_on(name) for slot, name in FEATURES.items()}
    has_sched_ext = kernel.files.exists("/sys/kernel/sched_ext")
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
        traffic = enter(tcp_traffic(kernel))
        if kernel.settings.read([HAS_KFUNCS])[HAS_KFUNCS] == "Y":
            enter(lab.bpf_policy(kernel, tcp.PROGRAM))
            images[tcp.SLOT] = images_on("earlier_connections")
        for slot in (*images, "sched", "wave"):
            enforce(kernel, slot, images.get(slot, [None])[0])
        for slot, feature in HISTORIES.items():
            install(kernel, slot, above(feature, 0), loading.load("probe", slot, ProbeConfig))
            kernel.slots.set_mode(slot, Mode.SHADOW, keep=True)
            images[slot] = images_on(feature)
        member = "echo $$ > /run/soak.pid; exec 3<> <(:); while :; do read -t 0.05 -u 3; done"
        enter(
            kernel.programs.in_background(WorkloadConfig.running("member", ["bash", "-c", member]))
        )
        has_ended = enter(kernel.programs.in_background(loops(kernel, traffic)))

        deadline, held = time.monotonic() + SECONDS, []
        calls = dict.fromkeys([*images, "sched", *[sched_ext.SLOT] * has_sched_ext], 0)
        while time.monotonic() < deadline or len(held) < 2 or not min(calls.values()):
            assert time.monotonic() < deadline + 900, calls
            # These take turns: hotplug ejects a BPF scheduler, and under one no load is balanced.
            is_replaced = has_sched_ext and len(held) % 2
            with (
                scheduled_by_a_model(kernel, images) if is_replaced else cpu_replugged(kernel),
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
                            assert status.mode == (
                                "shadow" if status.slot in HISTORIES else "enforce"
                            )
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
        assert done > 0
        assert held[-1] - held[len(held) // 2] < 16 << 10
        for slot in HISTORIES:
            kernel.slots.ioctl(Ioctl.HOOK, slot)
        for module in ("sched", "readahead", "prefetch", "tiering", "klocs"):
            kernel.programs.run("rmmod", f"lakeml_{module}")
        time.sleep(3)
        assert not has_ended()
