import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import lakeml as api
from lakeml.collect.recorder import record
from lakeml.config import loading
from lakeml.config.schema import WorkloadConfig
from lakeml.deploy.registries import drain_from
from lakeml.kernel.abi import Mode
from lakeml.subsystems.readahead.backends import SimulatedBackend, open_live
from lakeml.subsystems.readahead.params import (
    SLOTS,
    KmlConfig,
    PagecacheConfig,
    ReadaheadParameters,
)
from lakeml.subsystems.readahead.runs import Policy
from lakeml.subsystems.readahead.windows import DEVICE_FEATURES, FEATURES, features
from lakeml.subsystems.readahead.workloads import open_files
from lakeml.target.folders import open_folder
from lakeml.target.standins import Standin
from support import inside, lakeml, refusal, until

pytestmark = pytest.mark.kernel

LARGE, SMALL, OWN = 512, 32, 64
SMALL_FILES = PagecacheConfig(data_mib=2, cache_mib=1)


@pytest.fixture(scope="module")
def jumping():
    """Return a model that predicts class 1 if most reads and faults jump."""
    x = pd.DataFrame({"jumps": np.linspace(0, 1, 101)})
    return api.quantize(DecisionTreeClassifier().fit(x, x.jumps > 0.4), x)


@contextmanager
def two_files(kernel, filesystem="ext4"):
    with open_files(kernel, replace(SMALL_FILES, filesystem=filesystem), 0) as files:
        fill = "dd if=/dev/zero of=$name bs=1M count=32"
        kernel.programs.run(
            "sh", "-ec", f"cd $0; mkfifo in out; for name in a b; do {fill}; done", files.folder
        )
        yield files


@contextmanager
def reader(files, program):
    """Yield a function that sends pages.c a command, and returns its timestamp and its answer."""

    def tell(command):
        script = 'cd $0; echo "$1" > in; read -r answer < out; echo $answer'
        return [
            *map(int, files.kernel.programs.run("sh", "-c", script, files.folder, command).split())
        ]

    with files.kernel.programs.in_background(
        WorkloadConfig.running("pages", [str(program), files.folder])
    ):
        yield tell


def held(kernel):
    return list(ReadaheadParameters.read(kernel).as_dict().values())[3:]


@pytest.mark.every_kernel
def test_readahead_follows_the_model_and_is_given_back(kernel, compiled, jumping):
    for slot in SLOTS.values():
        kernel.slots.push(slot, jumping.image)
    with two_files(kernel) as files:
        kernel.settings.write(
            ReadaheadParameters(250, [LARGE, SMALL]).sysfs() | files.readahead(OWN)
        )
        with reader(files, compiled("pages")) as tell:

            def both():
                return [tell("fault a")[1], tell("fault b")[1]]

            def until_each_file_has_its_size():
                # A measurement disturbs the model's window, so take at most one in each.
                until(lambda: both() == [LARGE, SMALL], interval=0.25)

            # The files were open before the hook was on. In shadow, nothing changes.
            tell("random")
            kernel.slots.set_mode("readahead", Mode.SHADOW, keep=True)
            until(lambda: kernel.slots.status("readahead").counters.differed > 0)
            assert both() == [OWN, OWN]

            kernel.slots.set_mode("readahead", Mode.ENFORCE, keep=True)
            assert both() == [SMALL, SMALL]
            changed, _ = tell("scan")
            before = kernel.slots.status("readahead").counters.asked
            until(lambda: kernel.slots.status("readahead").counters.asked > before + 2)
            assert both() == [LARGE, LARGE] and tell("reads b")[1] == LARGE
            windows = drain_from(kernel, "readahead")
            asked = windows[windows.decision >= 0]
            assert (jumping.predict(asked) == asked.decision).all()
            assert windows.chosen_kib[windows.ts_end < changed].iloc[-1] == SMALL
            assert asked.chosen_kib[asked.ts_end > changed].iloc[1] == LARGE

            # A file's choice goes before its device's.
            tell("mix")
            kernel.slots.set_mode("readahead.file", Mode.ENFORCE, keep=True)
            until_each_file_has_its_size()
            kernel.slots.set_mode("readahead", Mode.OFF, keep=True)
            until_each_file_has_its_size()
            # The measurements disturb their windows, so the medians need some without them.
            before = kernel.slots.status("readahead.file").counters.asked
            until(lambda: kernel.slots.status("readahead.file").counters.asked > before + 12)
            files_windows = drain_from(kernel, "readahead.file").query("asks >= 8")
            used = files_windows.groupby("chosen_kib").used.median()
            # Random faults often fall near a recent one, so over half of their pages count as used.
            assert used[LARGE] > 0.75 > used[SMALL], "the scan uses its readahead"

            # What the program itself has asked for meanwhile is what comes back.
            tell("advise")
            until_each_file_has_its_size()
            kernel.slots.set_mode("readahead.file", Mode.SHADOW, keep=True)
            assert held(kernel)[2] == 0 and both() == [2 * OWN, OWN]

            kernel.slots.set_mode("readahead.file", Mode.ENFORCE, keep=True)
            until_each_file_has_its_size()
            kernel.programs.run("rmmod", "lakeml_readahead")
            assert both() == [2 * OWN, OWN]
            assert int(kernel.programs.run("cat", files.readahead_path)) == OWN


@pytest.mark.one_kernel
@pytest.mark.slow
@pytest.mark.debug_too
def test_state_is_bounded_and_goes_with_its_files(kernel, compiled, jumping):
    kernel.slots.push("readahead.file", jumping.image)
    with two_files(kernel) as files:
        shown = lakeml(
            "readahead", LARGE, SMALL, "--window-ms=100", "--device", files.folder
        ).stdout
        assert f"{LARGE},{SMALL}" in shown and files.device in shown
        assert "multiples of 4" in refusal("readahead", 6)
        path = next(iter(ReadaheadParameters(class_kib=[1]).sysfs()))
        assert inside(kernel, "sh", "-c", f"echo 8,x > {path}")[0]
        assert ReadaheadParameters.read(kernel).class_kib == [LARGE, SMALL]

        kernel.slots.set_mode("readahead.file", Mode.ENFORCE, keep=True)
        with reader(files, compiled("pages")) as tell:
            tell("mix")
            until(lambda: held(kernel) == [1, 2, 2, 0])
            lakeml("guard", "--slot=readahead.file", "--disagreement=0.1", "--min-calls=1")
            until(lambda: kernel.slots.status("readahead.file").mode == "shadow")
            assert held(kernel)[2] == 0 and tell("fault b")[1] == 128
            lakeml("guard", "--slot=readahead.file", "--off")

            kernel.slots.set_mode("readahead.file", Mode.ENFORCE, keep=True)
            with kernel.settings.applied(ReadaheadParameters(60_000).sysfs()):
                time.sleep(0.3)
                tell("rest")
                tell("crowd")
                _, tracked, _, crowded_out = held(kernel)
                assert 3000 < tracked <= 4096 and crowded_out > 400
                kernel.slots.set_mode("readahead.file", Mode.OFF, keep=True)

            kernel.slots.set_mode("readahead.file", Mode.ENFORCE, keep=True)
            tell("mix")
            until(lambda: held(kernel)[:3] == [1, 2, 2])
            kernel.programs.run("rm", f"{files.folder}/a")
    # The hook is still on, and has kept neither the mount nor the disk.
    until(lambda: held(kernel)[:3] == [0, 0, 0])


def cut_like(windows, rows, per_file):
    """Return the features of these events, in windows of as many pages as the module's had."""
    window = np.searchsorted(windows.events.cumsum(), rows.pages.cumsum())
    return features(rows.assign(ts_ns=1000 * window), 0.001, per_file)


@pytest.mark.slow
@pytest.mark.live_on("latest")
def test_the_probe_sees_what_the_module_sees(kernel, compiled, tmp_path):
    with (
        two_files(kernel, "xfs") as files,
        kernel.settings.applied(ReadaheadParameters(100).sysfs()),
    ):
        for slot in SLOTS.values():
            kernel.slots.set_mode(slot, Mode.SHADOW)
        command = f"{compiled('pages')} {files.folder} tour; sleep 1; cat {files.folder}/log"
        chosen = ["probe=pagecache", "workload=command", f"workload.command={command}"]
        chosen += ["pagecache.processes=[pages]", f"pagecache.devices=[{files.folder}]"]
        info = record(kernel, loading.compose(chosen), tmp_path / "t.parquet")
        names = [f"{files.folder}/{name}" for name in ("a", "b", "log")]
        a, b, log = map(int, kernel.programs.run("stat", "-c%i", *names).split())
    trace = api.read_trace(tmp_path / "t.parquet")
    assert info.lost == 0 and set(trace.device) == {files.device} and trace.pid.nunique() == 1

    pages = trace.groupby(["inode", "event"], observed=True).pages.sum()
    assert pages[b, "read"] == pages[b, "add"] + pages[b, "readahead"] == 8192
    assert trace.pages[trace.event == "readahead"].max() > 1, "XFS has large folios"
    assert pages[log].to_dict() == {"dirty": 128, "add": 128}
    rows = trace[trace.inode == a]
    first = rows.iloc[: np.flatnonzero(rows.event == "read")[0] + 1]
    assert first[first.event != "readahead"][["event", "page_index", "pages"]].values.tolist() == [
        ["fault", 1000, 1],
        ["add", 1000, 1],
        ["read", 7, 3],
    ]
    assert first.pages[first.event == "readahead"].sum() == first.readahead_pages.iloc[0] - 1 == 31

    devices, by_file = (drain_from(kernel, slot) for slot in SLOTS.values())
    of_files = [name for name in FEATURES if name != "device_writing"]
    cases = [(devices, trace, DEVICE_FEATURES)]
    cases += [(by_file.query(f"inode == {n}"), trace[trace.inode == n], of_files) for n in (a, b)]
    for windows, events, columns in cases:
        ours = cut_like(windows, events, per_file=columns is of_files)
        assert len(ours) > 3
        assert ours[columns].values.tolist() == windows[columns].values[: len(ours)].tolist()


@pytest.mark.one_kernel
@pytest.mark.slow
def test_rocksdb_reads_what_the_simulator_says_and_less_with_a_model(guest, kernel, jumping):
    linux = "6.12" if guest.series in ("6.1", "6.12", "debug") else "7.3"
    simulator = SimulatedBackend(PagecacheConfig(), KmlConfig(linux=linux))
    with open_live(kernel, PagecacheConfig(), KmlConfig(), 0) as backend:
        default = backend.run("readrandom", Policy(), 0)
        steered = backend.run("readrandom", Policy(None, jumping, "file", (LARGE, SMALL)), 0)
    expected = simulator.run("readrandom", Policy(), 0)
    assert default.phases[0].operations == 2000
    assert expected.requests == pytest.approx(default.requests, rel=0.2)
    assert expected.size_bytes == pytest.approx(default.size_bytes, rel=0.2)
    assert steered.windows["file"].query("decision >= 0").chosen_kib.mode()[0] == SMALL
    # Linux 7.3 stops reading around these faults by itself, which leaves a model little to save.
    assert steered.size_bytes < default.size_bytes / 2 or linux == "7.3"


@pytest.mark.one_kernel
def test_a_mounted_workload_folder_is_not_taken_for_abandoned(kernel):
    with open_folder(kernel, None, Standin(16), "ext4") as (folder, _):
        kernel.programs.run("touch", f"{folder}/data")
        with kernel.files.temporary_folder("/run"):
            assert kernel.files.exists(f"{folder}/data")
