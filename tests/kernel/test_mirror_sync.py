"""A mirror serves only replicas that are in sync, and overwrites one only with --sync-from."""

import json
import os
import signal
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from lakeml import LakemlError
from lakeml.config.schema import WorkloadConfig
from lakeml.errors import KernelFailure
from lakeml.subsystems.blockio import mirror as mirrors
from lakeml.subsystems.blockio.disks import open_disks
from lakeml.subsystems.blockio.params import DiskConfig
from lakeml.target import guest as guests
from lakeml.target.connect import connect_kernel
from support import ROOT, inside, lakeml, refusal, start_until, until

pytestmark = pytest.mark.kernel

MIB = 1 << 20
SIZE = 4 * MIB
SECTORS = SIZE // 512
M = "/dev/mapper/m"
A, B, C = (f"/dev/mapper/leg{index}" for index in range(3))


class Bench:
    """Puts the device-mapper devices A, B and C over disks, so that each can be made to fail."""

    def __init__(self, kernel, disks):
        self.kernel, self.disks = kernel, dict(zip((A, B, C), disks, strict=False))
        for leg, disk in self.disks.items():
            self.sh(f"dmsetup create {Path(leg).name} --table '0 {SECTORS} linear {disk} 0'")

    def sh(self, script):
        return self.kernel.programs.run("sh", "-ec", script).decode()

    def set_table(self, leg, *lines):
        table, name = "\n".join(lines), Path(leg).name
        self.sh(f"echo '{table}' | dmsetup reload {name}; dmsetup resume {name}")

    def replace_mib(self, leg, mib, target):
        """Map one MiB of a leg, other than its first or its last, to another target."""
        disk, start, end = self.disks[leg], mib * 2048, (mib + 1) * 2048
        rest = f"{end} {SECTORS - end} linear {disk} {end}"
        self.set_table(leg, f"0 {start} linear {disk} 0", f"{start} 2048 {target}", rest)

    def mend(self, leg):
        self.set_table(leg, f"0 {SECTORS} linear {self.disks[leg]} 0")

    def scribble(self, path, offset=0, size=SIZE):
        options = f"bs={size} count=1 seek={offset} iflag=fullblock oflag=direct,seek_bytes"
        self.sh(f"dd if=/dev/urandom of={path} {options}")

    def digests(self, *paths):
        script = "set -o pipefail; for p; do dd if=$p bs=1M iflag=direct | cksum; done"
        return self.kernel.programs.run("bash", "-ec", script, "-", *paths).decode().splitlines()

    def states(self):
        return [word.split(":")[0] for word in self.sh("dmsetup status m").split()[5:]]

    def has_mirror(self):
        return "m" in self.sh("dmsetup ls").split()

    def up(self, *paths, **options):
        return mirrors.up(self.kernel, "m", paths, None, **options)

    def down(self):
        return mirrors.down(self.kernel, "m")

    def refuses_table(self, command, reason):
        """Device-mapper logs why it refuses a table, and in a guest that ends the call."""
        with pytest.raises(KernelFailure, match=reason):
            self.sh(command)


def table(*words, name="m"):
    return f"--table '0 {SECTORS} lakeml {name} 2048 1000 64 1 {' '.join(words)}'"


@contextmanager
def benched(kernel, disks):
    names = "m other leg0 leg1 leg2 gate"
    removal = f"for name in {names}; do ! dmsetup info $name || dmsetup remove --retry $name; done"
    with kernel.programs.finally_running("sh", "-c", removal):
        yield Bench(kernel, disks)


@pytest.fixture
def bench(kernel):
    with (
        open_disks(kernel, DiskConfig(slowdown=1), 3, seed=0, mib=SIZE // MIB) as disks,
        benched(kernel, disks.paths) as bench,
    ):
        yield bench


@contextmanager
def loop_devices(kernel, files):
    """Unlike stand-in disks, these take flushes and discards."""
    kernel.programs.run("modprobe", "loop")
    disks = [
        kernel.programs.run("losetup", "--find", "--show", str(file)).decode().strip()
        for file in files
    ]
    with kernel.programs.finally_running("losetup", "--detach", *disks):
        yield disks


@pytest.fixture
def loop_bench(kernel):
    with kernel.files.scratch() as folder:
        files = [f"{folder}/a", f"{folder}/b"]
        kernel.programs.run("mkdir", folder)
        kernel.programs.run("truncate", f"--size={SIZE}", *files)
        with loop_devices(kernel, files) as disks, benched(kernel, disks) as bench:
            yield bench


@pytest.mark.slow
def test_a_file_system_beside_a_blank_disk_is_refused_until_it_is_copied(bench, tmp_path):
    (tmp_path / "file").write_bytes(data := os.urandom(2 * MIB))
    bench.sh(f"mkfs.ext4 -q -O ^has_journal -d {tmp_path} {A}")
    before = bench.digests(A, B, C)
    said = refusal("mirror", "up", "m", A, B)
    assert f"{B} differs from {A}, in the MiB from byte 0;" in said and "--sync-from" in said
    assert not bench.has_mirror() and bench.digests(A, B, C) == before

    # Another name of the same device will do.
    alias = "/dev/" + bench.sh("dmsetup info -c --noheadings -o blkdevname leg0").strip()
    done = lakeml("mirror", "up", "m", B, A, C, "--sync-from", alias)
    assert f"Copying {A} over {B}, {C}" in done.stderr
    assert bench.digests(A, B, C, M) == before[:1] * 4
    assert bench.kernel.programs.run("debugfs", "-R", "cat file", M) == data


@pytest.mark.one_kernel
@pytest.mark.slow
def test_the_comparison_covers_the_last_sector_of_the_last_replica(bench):
    size = SIZE - 3 * 512
    for leg, disk in bench.disks.items():
        bench.set_table(leg, f"0 {size // 512} linear {disk} 0")
    assert bench.up(A, B, C).capacity == size == int(bench.sh(f"blockdev --getsize64 {M}"))
    assert bench.states() == ["ok"] * 3 and bench.down() == []

    bench.sh(f"printf x | dd of={C} bs=1 seek={size - 1} conv=fsync")
    before = bench.digests(A, B, C)
    with pytest.raises(LakemlError, match=f"^{C} differs from {A}, in the MiB from byte 3,145,728"):
        bench.up(A, B, C)
    assert not bench.has_mirror()
    lakeml("mirror", "up", "m", A, B, C, "--assume-clean")
    assert bench.states() == ["ok"] * 3 and bench.digests(A, B, C) == before


@pytest.mark.one_kernel
@pytest.mark.slow
def test_unfit_devices_are_refused_whatever_the_options(bench, tmp_path):
    def refused(reason, *paths):
        for options in ({"assume_clean": True}, {"sync_from": A}):
            with pytest.raises(LakemlError, match=reason):
                bench.up(*paths, **options)

    bench.scribble(A)
    bench.sh(f"mkfs.ext4 -q -O ^has_journal {C}; ln -s {A} /run/same; mount -r {C} {tmp_path}")
    before = bench.digests(*bench.disks.values())
    with bench.kernel.programs.finally_running("sh", "-c", f"umount {tmp_path}; rm /run/same"):
        refused("mounted or held", A, C)
        refused("are one device", A, B, "/run/same")
        bench.refuses_table(f"dmsetup create m {table(A, C, 'sync_from', A)}", "in use")
    refused("mounted or held", A, bench.disks[B])
    refused("not a block device", A, __file__)
    with pytest.raises(LakemlError, match="name one of the replicas"):
        bench.up(A, B, sync_from=C)
    with pytest.raises(LakemlError, match="choose one"):
        bench.up(A, B, sync_from=A, assume_clean=True)
    bench.set_table(B, f"0 {SECTORS - 1} linear {bench.disks[B]} 0")
    refused(f"differ in size .{A} has 4,194,304 bytes, {B} has 4,193,792 bytes", A, B)
    bench.sh(f"blockdev --setro {C}")
    refused("read-only", A, C)
    bench.refuses_table(f"dmsetup create m {table(A, C, 'assume_clean')}", "read-only")
    assert not bench.has_mirror() and bench.digests(*bench.disks.values()) == before


@pytest.mark.every_kernel
def test_a_table_is_as_safe_as_the_command(bench):
    bench.scribble(B, SIZE - 512, 512)
    before = bench.digests(A, B)
    with pytest.raises(LakemlError, match="Structure needs cleaning"):
        bench.sh(f"dmsetup create m {table(A, B)}")
    assert not bench.has_mirror()
    bench.refuses_table(f"dmsetup create m {table(A, A)}", "named twice")
    lines = f"0 8 lakeml m 8 1000 64 1 {A} {B}\n8 8 lakeml n 8 1000 64 1 {A} {C}"
    bench.refuses_table(f"echo '{lines}' | dmsetup create m", "named twice")
    bench.refuses_table(f"dmsetup create m {table(A, B, 'sync_from', C)}", "one of the devices")
    bench.refuses_table(f"dmsetup create m -r {table(A, B, 'sync_from', A)}", "read-only")
    assert bench.digests(A, B) == before

    bench.sh(f"dmsetup create m {table(A, B, 'sync_from', B)}")
    assert bench.digests(A, B, M) == before[1:] * 3
    # A saved table must not copy again when it is loaded.
    assert "sync_from" not in bench.sh("dmsetup table m")
    # The kernel itself would let a second device-mapper device write to a replica.
    other = table(C, B, "sync_from", C, name="other")
    bench.refuses_table(f"dmsetup create other {other}", "in use")


@pytest.mark.one_kernel
@pytest.mark.slow
@pytest.mark.debug_too
def test_a_table_is_compared_when_it_takes_over_and_not_when_it_is_loaded(bench):
    bench.sh(f"dmsetup create m --table '0 {SECTORS} linear {A} 0'; dmsetup load m {table(A, B)}")
    bench.scribble(M, MIB, 4096)
    before = bench.digests(A, B)
    for _ in range(2):
        with pytest.raises(LakemlError, match="Structure needs cleaning"):
            bench.sh("dmsetup resume m")
    assert bench.sh("dmsetup status m").endswith("unchecked:0:0 different:0:0 starting:2048\n")
    assert bench.digests(A, B) == before
    bench.sh(f"dmsetup load m {table(A, B, 'sync_from', A, name='n')}; dmsetup resume m")
    assert bench.digests(A, B, M) == before[:1] * 3


@pytest.mark.one_kernel
def test_a_replica_that_failed_a_write_is_named_and_never_trusted_again(bench):
    bench.up(A, B, C)
    assert "behind" not in lakeml("status").stdout
    bench.replace_mib(A, 1, "error")
    with pytest.raises(LakemlError, match="Input/output error"):
        bench.scribble(M)
    bench.mend(A)
    stale, current = bench.digests(A, B)
    assert stale != current and bench.digests(M) == [current]

    bench.sh("dmsetup suspend m; dmsetup resume m")
    for words in ([], ["assume_clean"], ["sync_from", A]):
        bench.refuses_table(f"dmsetup load m {table(A, B, C, *words, name='n')}", "is behind")
    assert bench.states() == ["behind", "ok", "ok"] and bench.digests(M) == [current]

    (alert,) = json.loads(lakeml("status", "--json").stdout)["alerts"]
    assert (alert["mirror"], alert["behind"], alert["in_sync"]) == ("m", [A], [B, C])
    for command in (["status"], ["top", "--count=1", "--interval=0.05"], ["mirror", "down", "m"]):
        said = lakeml(*command).stdout
        assert f"{A} is behind; copy from {B} or {C}" in said and alert["command"] in said
    with pytest.raises(LakemlError, match="differs"):
        bench.up(A, B, C)
    assert bench.digests(A, B) == [stale, current]
    lakeml(*alert["command"].split()[1:])
    assert bench.digests(A, B, C, M) == [current] * 4


@pytest.mark.one_kernel
@pytest.mark.slow
@pytest.mark.debug_too
def test_a_read_is_repeated_if_its_replica_falls_behind_meanwhile(bench):
    bench.up(A, B, heuristic="home")
    bench.scribble(M)
    (expected,) = bench.sh(f"dd if={B} bs=4k count=1 iflag=direct | cksum").splitlines()
    # A's first MiB stalls, and then gives zeros. The rest of A fails.
    bench.sh(f"dmsetup create gate --table '0 2048 linear {bench.disks[C]} 0'")
    bench.set_table(A, "0 2048 linear /dev/mapper/gate 0", f"2048 {SECTORS - 2048} error")
    script = f"""dmsetup suspend gate
        dd if={M} bs=4k count=1 iflag=direct | cksum &
        until dmsetup status m | grep -q "$0"; do sleep 0.05; done
        dd if=/dev/zero of={M} bs=4k seek=300 count=1 oflag=direct
        dmsetup resume gate; wait"""
    reads = int(bench.sh("dmsetup status m").split()[5].split(":")[1])
    read = bench.kernel.programs.run("sh", "-c", script, f" ok:{reads + 1}:0 ").decode()
    assert read.strip() == expected and bench.states() == ["behind", "ok"]


@pytest.mark.one_kernel
@pytest.mark.slow
def test_a_device_that_fails_during_the_comparison_or_the_copy_is_named(bench):
    bench.replace_mib(B, 2, "error")
    with pytest.raises(LakemlError, match=f"^{B} cannot be read, in the MiB from byte 2,097,152"):
        bench.up(A, B)
    bench.scribble(A, 2 * MIB, MIB)
    before = bench.digests(A)
    with pytest.raises(LakemlError, match=f"^{B} cannot be read.*unfinished"):
        bench.up(A, B, sync_from=B)
    with pytest.raises(LakemlError, match=f"^{B} cannot be written.*unfinished"):
        bench.up(A, B, sync_from=A)
    bench.replace_mib(B, 2, "zero")
    with pytest.raises(LakemlError, match=f"^{B} does not keep what is written"):
        bench.up(A, B, sync_from=A)
    assert not bench.has_mirror() and bench.digests(A) == before


@pytest.mark.one_kernel
@pytest.mark.slow
@pytest.mark.parametrize("ending", ["interrupt", "kill", "remove"])
def test_an_unfinished_copy_leaves_its_source_whole_and_no_mirror(bench, ending):
    def is_signalled():
        statuses = bench.sh("for pid in $(pidof dmsetup); do cat /proc/$pid/status || :; done")
        masks = [line.split()[1] for line in statuses.splitlines() if line.startswith("SigPnd")]
        return any(int(mask, 16) for mask in masks)

    bench.scribble(A)
    source, blank = bench.digests(A, B)
    bench.sh(f"dmsetup create gate --table '0 2048 linear {bench.disks[B]} 2048'")
    bench.replace_mib(B, 1, "linear /dev/mapper/gate 0")
    bench.sh("dmsetup suspend gate")
    with ExitStack() as stack:
        child = start_until("Copying", "mirror", "up", "m", A, B, "--sync-from", A)
        stack.enter_context(child)
        stack.enter_context(bench.kernel.programs.finally_running("dmsetup", "resume", "gate"))
        assert child.stdout.readline().strip() in ("0 of 4 MiB (0%)", "1 of 4 MiB (25%)")
        until(lambda: bench.sh("dmsetup status m").endswith("behind:0:0 starting:2048\n"))
        if ending == "remove":
            bench.sh("dmsetup remove m > /dev/null 2>&1 &")
            until(lambda: not bench.has_mirror())
        else:
            child.send_signal(signal.SIGINT if ending == "interrupt" else signal.SIGKILL)
            until(is_signalled)
        bench.sh("dmsetup resume gate")
        said = child.stdout.read()
    assert child.returncode and (ending == "kill" or "unfinished" in said), said
    until(lambda: bench.sh("dmsetup info -c --noheadings -o open leg0").strip() == "0")
    assert not bench.has_mirror()
    first, second = bench.digests(A, B)
    assert first == source and second not in (source, blank)
    with pytest.raises(LakemlError, match="differs"):
        bench.up(A, B)
    bench.up(A, B, sync_from=A)
    assert bench.digests(A, B, M) == [source] * 3


@pytest.mark.every_kernel
def test_no_pattern_of_writes_makes_the_replicas_differ(bench):
    checks = ["changing_pages", "overlapping_writes", "large_write", "racing_writers"]
    bench.sh(f"dmsetup create m {table(A, B)}")
    script = ROOT / "tests/kernel/mirror_checks.py"
    status, output = inside(bench.kernel, bench.kernel.python, "-S", script, *checks)
    assert (status, output.split()) == (0, checks), output


@pytest.mark.one_kernel
def test_a_hedged_read_is_right_whatever_happens_to_the_other_one(bench):
    checks = ["late_losers", "short_of_memory", "failing_hedges", "limited_hedges"]
    checks += ["reload_with_a_loser", "removal_with_a_loser"]
    bench.sh(f"dmsetup create m {table(A, B)}")
    rules = ("hedge", "hedge soon", "hedge 1 2 3", "hedge off 1")
    for message in (*rules, "hedge_mib 99999999", "hedge_percent 101"):
        with pytest.raises(LakemlError, match="Invalid argument"):
            bench.sh(f"dmsetup message m 0 {message}")
    script = ROOT / "tests/kernel/mirror_checks.py"
    status, output = inside(bench.kernel, bench.kernel.python, "-S", script, *checks)
    assert (status, output.split()) == (0, checks), output
    assert not bench.has_mirror()


@pytest.mark.slow
def test_discards_are_refused_and_zeroes_reach_every_replica(loop_bench):
    bench = loop_bench
    blank = bench.digests(A)
    bench.up(A, B)
    bench.scribble(M)
    written = bench.digests(M)
    assert inside(bench.kernel, "blkdiscard", "--force", M)[0]
    assert bench.digests(A, B) == written * 2
    bench.sh(f"blkdiscard --force --zeroout {M}")
    assert bench.digests(A, B) == blank * 2 and bench.states() == ["ok", "ok"]


@pytest.mark.slow
def test_a_failed_flush_leaves_its_replica_behind(loop_bench):
    bench = loop_bench
    bench.up(A, B)
    bench.scribble(M)
    bench.sh(f"sync {M}")
    bench.set_table(B, f"0 {SECTORS} flakey {bench.disks[B]} 0 0 3600 1 error_writes")
    with pytest.raises(LakemlError, match="Input/output error"):
        bench.sh(f"sync {M}")
    assert [(alert.behind, alert.in_sync) for alert in bench.down()] == [([B], [A])]


@pytest.mark.one_kernel
@pytest.mark.slow
def test_a_crash_in_the_middle_of_writes_is_found_and_loses_nothing_that_was_flushed(guest):
    with tempfile.TemporaryDirectory(dir=guest.share) as folder:
        first, second, flushed, torn = (Path(folder, name) for name in "abcd")
        first.write_bytes(bytes(SIZE))
        second.write_bytes(bytes(SIZE))
        flushed.write_bytes(os.urandom(SIZE))
        torn.write_bytes(os.urandom(MIB))

        with (
            pytest.raises(KernelFailure, match="the guest was lost"),
            connect_kernel("guest") as kernel,
            loop_devices(kernel, [first, second]) as disks,
        ):
            bench = Bench(kernel, disks)
            bench.up(A, B)
            bench.sh(f"dd if={flushed} of={M} bs=1M oflag=direct conv=fsync; dmsetup suspend leg1")
            write = ["dd", f"if={torn}", f"of={M}", "bs=1M", "seek=1", "oflag=direct"]
            with kernel.programs.in_background(WorkloadConfig.running("write", write)):
                until(lambda: first.read_bytes() != flushed.read_bytes())
                # This kills QEMU, with the write on one replica and not on the other.
                guests.down()
        crashed = first.read_bytes(), second.read_bytes()
        assert crashed[0] != crashed[1] == flushed.read_bytes()

        guests.up(guest.config)
        with (
            connect_kernel("guest") as kernel,
            loop_devices(kernel, [first, second]) as disks,
            benched(kernel, disks) as bench,
        ):
            with pytest.raises(LakemlError, match=f"{B} differs .* from byte 1,048,576"):
                bench.up(A, B)
            with pytest.raises(LakemlError, match="Structure needs cleaning"):
                bench.sh(f"dmsetup create m {table(A, B)}")
            assert (first.read_bytes(), second.read_bytes()) == crashed
            bench.up(A, B, sync_from=B)
            served = kernel.programs.run("dd", f"if={M}", "bs=1M", "iflag=direct")
        assert served == first.read_bytes() == second.read_bytes() == flushed.read_bytes()
