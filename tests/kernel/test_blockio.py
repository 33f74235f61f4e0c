"""The mirror, the replayer, the block probe and the experiment linnos, in a guest."""

import threading

import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import lakeml as api
from lakeml import LakemlError
from lakeml.collect.recorder import record
from lakeml.config import loading
from lakeml.deploy.registries import drain_from
from lakeml.kernel.abi import Ioctl, Mode
from lakeml.kernel.guards import Guard
from lakeml.subsystems.blockio import mirror as mirrors
from lakeml.subsystems.blockio import replayer, tracker
from lakeml.subsystems.blockio.disks import open_disks
from lakeml.subsystems.blockio.generate import generate
from lakeml.subsystems.blockio.mirror import Mirror
from lakeml.subsystems.blockio.params import DiskConfig, HedgeRule
from lakeml.target.connect import connect_kernel
from support import above, inside, lakeml, until

pytestmark = pytest.mark.kernel

MIB = 1 << 20


def rule(feature, limit, kind=DecisionTreeClassifier):
    """Return the image of a model that predicts slow where ``feature`` is above the limit."""
    return above(feature, limit, kind).image


@pytest.fixture
def disks(kernel):
    with open_disks(kernel, DiskConfig(slowdown=10), 3, seed=0, mib=24) as disks:
        yield disks


@pytest.fixture
def mirror(kernel, disks):
    with Mirror("m", disks.paths, disks.capacity).created(kernel) as mirror:
        yield mirror


def replicas(kernel):
    """Return each replica's state, and its counts of reads and errors."""
    cells = [
        word.split(":")
        for word in kernel.programs.run("dmsetup", "status", "m").decode().split()[5:]
    ]
    return [(state, int(reads), int(errors)) for state, reads, errors in cells]


@pytest.fixture
def mirror_on_legs(kernel, disks):
    """A mirror whose first replica is a device-mapper device, so that it can be made to fail."""
    kernel.programs.run("dmsetup", "create", "leg", "--table", leg_table(disks, works=True))
    with (
        kernel.programs.finally_running("dmsetup", "remove", "--retry", "leg"),
        Mirror("m", ["/dev/mapper/leg", *disks.paths[1:]], 6 * MIB).created(kernel) as mirror,
    ):
        yield mirror


def leg_table(disks, works):
    return f"0 {disks.capacity // 512} " + (f"linear {disks.paths[0]} 0" if works else "error")


def set_leg(kernel, disks, works):
    script = 'dmsetup load leg --table "$0"; dmsetup resume --nolockfs leg'
    kernel.programs.run("sh", "-ec", script, leg_table(disks, works))


def hedger(small, large):
    """Return the image of a model that takes one hedging action up to 8 KiB, and another above."""
    sizes = pd.DataFrame({"size_bytes": range(0, 64 * 512, 512)})
    tree = DecisionTreeClassifier().fit(sizes, [0, 1, 2] + [small] * 14 + [large] * 47)
    return api.quantize(tree, sizes).image


@pytest.mark.slow
@pytest.mark.debug_too
@pytest.mark.live_on("6.1")
def test_fio_verifies_under_hedging_model_swaps_and_a_failing_replica(
    kernel, disks, mirror_on_legs
):
    mirror = mirror_on_legs
    images = [rule("pending_pages", 8), rule("size_bytes", 0), rule("size_bytes", MIB)]
    images.append(rule("pending_pages", 20, DecisionTreeRegressor))
    hedgers = [hedger(1, 2), hedger(2, 0), hedger(2, 1)]
    mirror.set_heuristic(kernel, "least-stalled")
    mirror.set_hedge_rule(kernel, HedgeRule(700, -2000))
    for slot in (*mirror.slots, mirror.hedge_slot):
        kernel.slots.push(slot, images[0])
        kernel.slots.set_mode(slot, Mode.ENFORCE, keep=True, guard=False)
    stop, is_failing, moved, rehedged = threading.Event(), threading.Event(), [], []

    def swap():
        with connect_kernel("guest") as other:
            while not stop.is_set():
                counts = {
                    s.slot: s.counters.overridden for s in other.slots.statuses() if s.counters
                }
                moved.append(sum(counts[slot] for slot in mirror.slots))
                rehedged.append(counts[mirror.hedge_slot])
                for slot in mirror.slots:
                    other.slots.push(slot, images[len(moved) % len(images)])
                other.slots.push(mirror.hedge_slot, hedgers[len(moved) % len(hedgers)])
                if is_failing.is_set():
                    set_leg(other, disks, works=len(moved) % 2)

    def verify(*options):
        job = "--name=v --direct=1 --ioengine=libaio --iodepth=16 --bssplit=4k/50:20k/45:128k/5"
        job += " --verify=crc32c --verify_fatal=1 --verify_state_save=0"
        status, output = inside(kernel, "fio", f"--filename={mirror.path}", *job.split(), *options)
        assert status == 0 and "err= 0" in output, output

    def verify_until(condition, *options):
        until(lambda: verify(*options) or not swapper.is_alive() or condition(), seconds=900)

    def has_tried_everything():
        fewest = min(sum(moved), sum(rehedged), mirror.hedge_counts(kernel)["won"])
        return replicas(kernel)[0][2] >= 100 and fewest > 20

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        mixed = "--rw=randrw", "--fsync=200", "--verify_backlog=64"
        verify_until(lambda: len(moved) >= 2 * len(images), *mixed)
        assert all(s == "ok" and reads and not errors for s, reads, errors in replicas(kernel))
        for other in mirror.replicas[1:]:
            kernel.programs.run("dd", f"if={other}", "iflag=nocache", "count=0")
            kernel.programs.run("cmp", "-n", str(mirror.capacity), mirror.replicas[0], other)
        # A replica that fails would fail every write, so only reads go on while it comes and goes.
        verify("--rw=randwrite", "--do_verify=0")
        is_failing.set()
        verify_until(has_tried_everything, "--rw=randwrite", "--verify_only")
        assert swapper.is_alive()
    finally:
        stop.set()
        swapper.join()
    counts = mirror.hedge_counts(kernel)
    assert counts["reads"] > counts["extra_reads"] > counts["won"]

    # No hedge goes to a replica that is behind, whose wrong data would often come first.
    set_leg(kernel, disks, works=False)
    assert inside(kernel, "dd", "if=/dev/zero", f"of={mirror.path}", "count=1", "oflag=direct")[0]
    set_leg(kernel, disks, works=True)
    verify("--rw=randwrite", "--do_verify=0")
    kernel.programs.run(
        "dd", "if=/dev/zero", "of=/dev/mapper/leg", "bs=6M", "count=1", "oflag=direct"
    )
    before, sent = replicas(kernel)[0], mirror.hedge_counts(kernel)["extra_reads"]
    until(
        lambda: (
            verify("--rw=randwrite", "--verify_only")
            or mirror.hedge_counts(kernel)["extra_reads"] > sent
        )
    )
    assert before[0] == "behind" and replicas(kernel)[0] == before


def replay(kernel, path, requests):
    with replayer.prepared(kernel, "test", requests, path, write=True) as prepared:
        kernel.programs.run_workload(prepared.workload)
        return prepared.results()


@pytest.fixture
def gated_mirror(kernel, disks):
    """A mirror whose replicas are device-mapper devices, which hold their reads while suspended."""
    names = [f"gate{index}" for index in range(len(disks.paths))]
    tables = (
        f"{name},,,rw,0 {disks.capacity // 512} linear {path} 0"
        for name, path in zip(names, disks.paths, strict=True)
    )
    kernel.programs.run("dmsetup", "create", "--concise", ";".join(tables))
    with (
        kernel.programs.finally_running("dmsetup", "remove", "--retry", *names),
        Mirror("m", [f"/dev/mapper/{name}" for name in names], disks.capacity).created(kernel) as m,
    ):
        yield m


def queue_reads(kernel, mirror, depth):
    """Have that many reads wait at each replica of a gated mirror that has not been read yet."""
    script = f"""dmsetup suspend --nolockfs "$@"
        for mib in $(seq 0 {depth * len(mirror.replicas) - 1}); do
            dd if={mirror.path} of=/dev/null bs=4k skip=$((256 * mib)) count=1 iflag=direct &
        done
        for turn in $(seq 1000); do
            dmsetup status m | grep -Eq '( ok:{depth}:0){{{len(mirror.replicas)}}}' && break
            sleep 0.1
        done
        dmsetup resume "$@"; wait"""
    kernel.programs.run("sh", "-c", script, "sh", *mirror.replicas)


@pytest.mark.every_kernel
def test_the_modules_tracker_equals_pythons_and_shadow_moves_nothing(kernel, gated_mirror):
    mirror = gated_mirror
    requests = generate("azure", 0.04, 0, capacity_bytes=mirror.capacity)
    requests.submit_ns *= 40
    for slot in mirror.slots:
        kernel.slots.push(slot, rule("size_bytes", 20_000))
        kernel.slots.set_mode(slot, Mode.SHADOW, keep=True)
    with pytest.raises(LakemlError, match="cannot supply the feature 'latency_ns'"):
        kernel.slots.push("m.0", rule("latency_ns", 5))
    queue_reads(kernel, mirror, depth=4)
    results = replay(kernel, mirror.path, requests)
    assert (results.latency_ns > results.lateness_ns).all() and (results.lateness_ns >= 0).all()

    for index, slot in enumerate(mirror.slots):
        live = drain_from(kernel, slot)
        replayed = tracker.features(live)
        assert len(replayed) > 50 and live.queue_length.max() > 2 and not live.attrs["lost"]
        pd.testing.assert_frame_equal(replayed, live.loc[replayed.index, tracker.FEATURES])
        reads = live[live.is_read == 1]
        assert (reads.offset_bytes // MIB % 3 == index).all()
        assert (live.scored == live.is_read).all()
        assert (live.label == (live.latency_ns > 1000 * mirror.slow_us)).all()
        assert (live.is_read == 0).sum() == (~requests.is_read).sum()
        counters = kernel.slots.status(slot).counters
        assert counters.overridden == 0 < counters.predicted[1] < counters.scored


@pytest.mark.one_kernel
@pytest.mark.slow
@pytest.mark.debug_too
def test_a_failing_replica_gives_a_retry_or_an_error_and_never_stale_data(kernel, disks):
    def leg(index, works):
        """Map a device over a disk. Unless it works, block 2,600 alone fails."""
        linear, rest = f"linear {disks.paths[index]}", disks.capacity // 512 - 20808
        middle = f"{linear} 20800" if works else "error"
        table = f"0 20800 {linear} 0\n20800 8 {middle}\n20808 {rest} {linear} 20808"
        dm = "dmsetup --noudevsync"
        script = f'echo "$1" | {dm} create $0 || (echo "$1" | {dm} reload $0 && {dm} resume $0)'
        kernel.programs.run("sh", "-c", script, f"leg{index}", table)

    def write(byte):
        script = f"head -c 4096 /dev/zero | tr '\\0' {byte} | dd of=/dev/mapper/m bs=4096"
        kernel.programs.run("sh", "-c", f"{script} seek=2600 iflag=fullblock oflag=direct")

    def read():
        script = "dd if=/dev/mapper/m bs=4096 skip=2600 count=1 iflag=direct"
        return set(kernel.programs.run(*script.split()))

    leg(0, True)
    leg(1, True)
    mirror = Mirror("m", ["/dev/mapper/leg0", "/dev/mapper/leg1"], disks.capacity)
    removal = kernel.programs.finally_running("dmsetup", "remove", "--retry", "leg0", "leg1")
    with removal, mirror.created(kernel):
        write("a")
        leg(0, False)
        assert read() == set(b"a") and replicas(kernel)[0][2] > 0
        with pytest.raises(LakemlError, match="Input/output error"):
            write("b")
        leg(0, True)
        assert [state for state, _, _ in replicas(kernel)] == ["behind", "ok"]
        assert read() == set(b"b")
        leg(1, False)
        with pytest.raises(LakemlError, match="Input/output error"):
            read()
        leg(1, True)


@pytest.mark.one_kernel
def test_the_replayer_writes_only_when_told_and_never_to_a_disk_in_use(kernel, disks, tmp_path):
    requests = generate("azure", 0.001, 0, capacity_bytes=disks.capacity)
    with (
        replayer.prepared(kernel, "test", requests, disks.paths[0], write=False) as prepared,
        pytest.raises(LakemlError) as refused,
    ):
        kernel.programs.run_workload(prepared.workload)
    assert "disk.write=true" in refused.value.log

    with Mirror("m", disks.paths[:2], disks.capacity).created(kernel):
        assert replayer.capacity(kernel, disks.paths[0], write=False) == disks.capacity
        with pytest.raises(LakemlError, match="mounted or held"):
            replayer.capacity(kernel, disks.paths[0], write=True)
    kernel.programs.run("cmp", "-n", str(disks.capacity), disks.paths[0], "/dev/zero")
    kernel.programs.run(
        "sh", "-c", f"mke2fs -q {disks.paths[2]} && mount {disks.paths[2]} {tmp_path}"
    )
    with (
        kernel.programs.finally_running("umount", str(tmp_path)),
        pytest.raises(LakemlError, match="mounted"),
    ):
        replayer.capacity(kernel, disks.paths[2], write=True)


@pytest.mark.slow
def test_the_probe_records_each_request_that_the_replayer_made(kernel, tmp_path):
    settings = loading.compose(["probe=blockio", "workload=azure", "workload.seconds=3"])
    info = record(kernel, settings, tmp_path / "t.parquet")
    trace = api.read_trace(tmp_path / "t.parquet").sort_values("submit_ns")
    disk = info.config["disk"]
    sent = generate("azure", 3 / disk["slowdown"], 0, capacity_bytes=256 << 30)
    columns = ["offset_bytes", "size_bytes", "is_read"]
    assert len(trace) + info.lost == len(sent) and info.lost <= 2
    assert len(trace[columns].merge(sent[columns])) == len(trace)
    assert set(trace.device) == {"standin0"} and not trace.failed.any()
    # No read of the stand-in takes under 20 us of its own time.
    assert trace[trace.is_read].latency_ns.min() > 20_000 * disk["slowdown"]
    assert info.config["replayer_us"]["mean_lateness"] > 0


@pytest.mark.one_kernel
def test_a_mirror_outlasts_its_command_and_takes_its_standins_with_it(kernel):
    with connect_kernel("guest") as first:
        mirrors.up(first, "kept", [], None)
    assert {"kept.0", "kept.2"} <= {status.slot for status in kernel.slots.statuses()}
    with pytest.raises(LakemlError, match="in use"):
        mirrors.up(kernel, "second", [], None)
    mirrors.down(kernel, "kept")
    assert b"standin" not in kernel.programs.run("ls", "/sys/block")


@pytest.mark.one_kernel
@pytest.mark.slow
def test_a_mirror_is_guarded_and_compared(kernel, mirror, tmp_path):
    for slot in mirror.slots:
        kernel.slots.push(slot, rule("size_bytes", 0))
    kernel.slots.ioctl(Ioctl.GUARD, "m.0", Guard(50, 5, {"health_ns": 1}, {}).pack())
    job = f"dd if={mirror.path} of=/dev/null iflag=direct bs=4k count=700"
    options = ["experiment=ab", "ab.slots=[m.0,m.1,m.2]", "ab.rounds=2", "ab.seconds=0"]
    options += ["workload=command", f"workload.command={job}", f"hydra.run.dir={tmp_path}"]
    assert "A guard tripped 2 times" in lakeml("run", *options).stdout
    value = pd.read_csv(tmp_path / "results.csv").set_index(["policy", "metric"]).value
    assert value["shadow", "overridden"] == 0 and value["enforce", "overridden"] > 300
    assert value["off", "latency_p50"] > 0 and value["shadow", "cost_inference"] > 0


@pytest.mark.one_kernel
@pytest.mark.slow
def test_the_closed_loop_runs_on_the_mirror(guest, tmp_path):
    options = ["experiment=linnos", "target=guest", "workload=mixed", "seeds=1"]
    options += [
        "loop.seconds=0.03",
        "loop.policies=[linnos,hedge,lakeml,oracle]",
        f"hydra.run.dir={tmp_path}",
    ]
    assert "cannot run oracle" in lakeml("run", *options).stderr
    results = pd.read_csv(tmp_path / "results.csv").query("source != 'published'")
    value = results.set_index(["policy", "metric"]).value
    assert set(results.source) <= {"emulated", "virtualized"}
    assert value["baseline", "rerouted"] == 0 < value["linnos", "rerouted"]
    assert value["linnos", "extra_reads"] == 0 < value["hedge", "extra_reads"] < 1
    assert value["lakeml", "rerouted"] > 0
    assert 20 < value["linnos", "mean_latency"] < value["linnos", "p99_latency"]
