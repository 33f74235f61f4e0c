"""The module lakeml_prefetch and the command `lakeml prefetch`."""

import itertools
import json
import time
from contextlib import contextmanager
from dataclasses import dataclass

import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import lakeml as api
from lakeml.config.schema import WorkloadConfig
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Mode
from lakeml.subsystems.readahead.control import device_of
from lakeml.subsystems.readahead.prefetch.control import GENERAL_MODEL
from lakeml.subsystems.readahead.prefetch.params import SLOT, PrefetchParameters
from lakeml.target.folders import open_folder
from lakeml.target.kernel import Kernel
from lakeml.target.standins import Standin
from support import lakeml, refusal

pytestmark = pytest.mark.kernel

STEPS = 200
CGROUP = "/sys/fs/cgroup/prefetched"
# These rules are sure of every successor, and of every candidate.
SUCCESSORS = [0, 0, 0, 10**6, 0, 0, 100, 100]
EVERYTHING = [10**6, 0, 100, 10**6, 0, 0, 100, 100]
both_file_systems = pytest.mark.parametrize("filesystem", ["ext4", "xfs"])


def stress(test):
    return pytest.mark.slow(pytest.mark.debug_too(test))


def model_of(other, successor):
    """Return a regression with one chance for successors, and one for all other candidates."""
    rows = pd.DataFrame({"is_successor": [0, 1, 2]})
    return api.quantize(DecisionTreeRegressor().fit(rows, [other, successor, 0.5]), rows)


@dataclass
class Files:
    """The eight files of page_reader.c, on a disk of their own."""

    kernel: Kernel
    folder: str
    device: str
    program: str

    def shell(self, script):
        """Run a script in which `reader MODE ...` is the program, and $0 the folder."""
        reader = f'reader() {{ mode=$1; shift; {self.program} $mode {self.folder} "$@"; }}'
        return self.kernel.programs.run("sh", "-ec", f"{reader}\n{script}", self.folder).decode()

    def set(self, **parameters):
        values = PrefetchParameters(**parameters).sysfs()
        self.shell("; ".join(f"echo {value} > {path}" for path, value in values.items()))

    def start(self, mode=Mode.ENFORCE, guard=False, **parameters):
        """Turn the hook on with empty tables. The default is the whole disk, and SUCCESSORS."""
        self.kernel.slots.set_mode(SLOT, Mode.OFF, keep=True)
        defaults = {"device": self.device, "policy": "rule"}
        self.set(**defaults | {"rule": SUCCESSORS} | parameters)
        self.kernel.slots.set_mode(SLOT, mode, keep=True, guard=guard)

    def counts(self, script):
        """Run a script, and return by how much each statistic has grown."""
        state = f"read -r state < {PrefetchParameters.path('state')}; echo $state"
        lines = self.shell(f"{state}\n{script}\nsleep 0.3; {state}").splitlines()
        grown = (int(b) - int(a) for a, b in zip(lines[0].split(), lines[-1].split(), strict=True))
        return PrefetchParameters(*[None] * len(PrefetchParameters.declared()), *grown)

    def cached_after(self, script):
        return int(self.shell(f"reader drop; {script}; sleep 0.3; reader cached"))


@pytest.fixture
def open_files(core, compiled):
    """Return a context manager for Files. The speed is that of their disk, in MB/s."""
    core.modules.load(PrefetchParameters.module, keep=True)

    @contextmanager
    def opened(filesystem="ext4", speed=100):
        disk = Standin(320 if filesystem == "xfs" else 64, steady_mbps=(speed, 1000))
        with open_folder(core, None, disk, filesystem) as (folder, _):
            files = Files(core, folder, device_of(core, folder), str(compiled("page_reader")))
            files.shell("reader fill")
            yield files

    return opened


@contextmanager
def in_cgroup(files):
    """Yield a function that makes a script run in a new memory cgroup."""
    files.shell(f"echo +memory > /sys/fs/cgroup/cgroup.subtree_control; mkdir {CGROUP}")
    with files.kernel.programs.finally_running("sh", "-c", f"rmdir {CGROUP} || true"):
        yield lambda script: f"(echo 0 > {CGROUP}/cgroup.procs; {script})"


@pytest.mark.live_on("6.12")
def test_one_command_removes_the_stalls_of_a_repeated_walk(open_files, tmp_path):
    model = model_of(0, 1)
    PrefetchParameters(price=30).record_in(model.provenance)
    model.save(tmp_path / "model.safetensors")
    with open_files() as files:
        files.shell("mount -o remount,strictatime $0; touch -a -d @1000 $0/?")
        lakeml("prefetch", "--device", files.folder, "--model", tmp_path / "model.safetensors")
        first, second = (files.counts(f"reader {mode} {STEPS}") for mode in ("cold", "patient"))
        assert (first.reads, first.stalls, first.prefetched) == (STEPS, STEPS, 0)
        assert second.reads == STEPS and second.stalls < STEPS / 2 < second.used
        assert set(files.shell("stat -c%X $0/?").split()) == {"1000"}
        shown = json.loads(lakeml("prefetch", "--json").stdout)
        assert (shown["mode"], shown["price"]) == ("enforce", 30)
        assert second.used <= shown["used pages"] <= STEPS - second.stalls
        assert files.kernel.slots.status(SLOT).default_guard


@pytest.mark.slow
def test_an_empty_slot_gets_the_bundled_model_with_its_terms(open_files):
    model = api.load_model(GENERAL_MODEL)
    with open_files() as files:
        shown = json.loads(lakeml("prefetch", "--device", files.folder, "--json").stdout)
        assert (shown["model"], shown["price"]) == (model.id, model.provenance[SLOT]["price"])
        files.shell(f"reader cold {STEPS} 0 2")
        assert files.counts(f"reader cold {STEPS}").stalls < STEPS / 2


@stress
@both_file_systems
def test_successors_are_found_in_files_whose_inodes_have_been_evicted(open_files, filesystem):
    with open_files(filesystem) as files:
        files.start()
        files.shell(f"reader cold {STEPS}; echo 3 > /proc/sys/vm/drop_caches")
        # One read opens one file, and its successors lie in the others.
        prefetched = files.counts("reader walk 1").prefetched
        assert prefetched > 1 and int(files.shell("reader cached")) == 1 + prefetched
        assert files.counts(f"reader cold {STEPS}").used > STEPS / 2


@stress
def test_only_an_enforcing_policy_holds_back_readahead_and_only_for_reads(open_files):
    with open_files() as files:
        scan, fault = map(files.cached_after, ("reader scan 8", "reader fault"))
        assert scan > 8 and fault > 1
        files.start(policy="none")
        assert files.cached_after("reader scan 8") == 8
        assert files.cached_after("dd if=$0/a of=/dev/null bs=40k count=1 status=none") == 10
        assert files.cached_after("reader fault") == fault
        assert files.counts("reader drop; reader scan 512").stalls == 512
        # Every other policy leaves a long scan to Linux.
        files.set(policy="rule")
        assert files.counts("reader drop; reader scan 512").stalls < 400
        assert not files.counts("dd if=$0/a of=/dev/null iflag=direct bs=4k count=8").reads
        for mode, policy in ((Mode.SHADOW, "none"), (Mode.ENFORCE, "model"), (Mode.OFF, "none")):
            files.set(policy=policy)
            files.kernel.slots.set_mode(SLOT, mode, keep=True)
            assert files.cached_after("reader scan 8") == scan


@stress
@both_file_systems
def test_contents_verify_while_files_change_under_prefetches(open_files, filesystem):
    with open_files(filesystem, speed=20) as files:
        files.start(rule=EVERYTHING, allowance=10**6, table_kib=64)
        counts = files.counts("reader churn 128 0 12")
        assert counts.reads == 12 * 128 and counts.used > 100 and counts.prefetched > counts.used


@stress
@both_file_systems
def test_an_unmount_or_a_freeze_in_mid_flight_succeeds(open_files, filesystem):
    with open_files(filesystem, speed=4) as files:
        files.start(rule=EVERYTHING, allowance=10**6)
        busy = files.shell(f"export DISK=standin0 TYPE={filesystem}; reader unmount 24")
        counts = PrefetchParameters.read(files.kernel)
        assert int(busy) > 0 and counts.prefetched > 24 * 16


@stress
def test_settings_change_and_the_module_unloads_under_load(open_files):
    with open_files(speed=10) as files:
        files.start(rule=EVERYTHING, allowance=10**6)
        loops = [
            [files.program, "cold", files.folder, "100", str(seed), "9999", "4"] for seed in (1, 2)
        ]
        load = WorkloadConfig("readers", loops, seconds=3600)
        with files.kernel.programs.in_background(load) as has_ended:
            for kib in (64, 1024, 128):
                files.set(table_kib=kib, cgroup="/" if kib > 64 else "none")
                assert files.counts("sleep 2").prefetched
            files.start(policy="none")
            assert files.counts("sleep 1").stalls
            files.shell("rmmod lakeml_prefetch; sleep 1")
            assert not has_ended()


@stress
def test_nothing_is_read_for_a_process_outside_the_scope(open_files):
    cold = f"reader cold {STEPS}"
    with open_files() as files, in_cgroup(files) as inside:
        files.start(device="none")
        assert not files.counts(cold).reads
        files.start(device="7:99")
        assert not files.counts(cold).reads
        files.start(cgroup="/prefetched")
        assert files.counts(inside(f"{cold} 0 2")).used > STEPS / 2
        assert not files.counts(cold).reads and files.cached_after("reader walk 1") == 1
        assert files.cached_after(inside("reader walk 1")) > 1
        # The new scope inherits nothing that was learned in the old one.
        files.set(cgroup="none")
        assert files.cached_after("reader walk 1") == 1
        own = files.counts(f"echo $$ > {PrefetchParameters.path('pid')}; {cold} 0 2")
        assert own.reads == 2 * STEPS and own.used > STEPS / 2
        assert not files.counts(cold).reads


@stress
def test_pages_are_charged_to_the_reader_even_if_its_cgroup_dies(open_files):
    with open_files(speed=10) as files, in_cgroup(files) as inside:
        files.start(rule=EVERYTHING, allowance=10**6)
        counts = files.counts(inside("reader cold 8 0 1 16"))
        charged = int(files.shell(f"awk '$1 == \"file\" {{print $2}}' {CGROUP}/memory.stat"))
        assert counts.prefetched > 128 and charged // 4096 >= 128 + counts.prefetched / 2
        dying = f"{inside('reader cold 4 $seed 1 16')}; rmdir {CGROUP}; mkdir {CGROUP}"
        assert files.counts(f"for seed in 1 2 3 4 5 6; do {dying}; done").prefetched


@stress
def test_a_full_cgroup_prefetches_and_a_slow_disk_causes_no_oom_kill(open_files):
    with open_files(speed=4) as files, in_cgroup(files) as inside:
        files.shell(f"echo 3M > {CGROUP}/memory.max")
        files.start()
        # The walk is longer than the cgroup can cache.
        assert files.counts(inside("reader walk 1200 0 2")).used > 300
        files.start(rule=EVERYTHING, allowance=10**6)
        counts = files.counts(inside("reader cold 30 0 3 64"))
        assert counts.prefetched and counts.under_pressure
        assert "oom_kill 0" in files.shell(f"cat {CGROUP}/memory.events")


@pytest.mark.slow
def test_prefetching_goes_on_in_a_cgroup_at_its_memory_high(open_files):
    with open_files() as files, in_cgroup(files) as inside:
        files.shell(f"echo 6M > {CGROUP}/memory.high")
        files.start()
        # Each round reads all 4,096 pages.
        assert files.counts(inside("reader walk 512 0 3 8")).used > 4096
        assert int(files.shell(f"cat {CGROUP}/memory.current")) < 8 << 20


@pytest.mark.slow
@pytest.mark.one_kernel
def test_the_rate_is_limited(open_files):
    with open_files() as files:
        files.start(rule=EVERYTHING, allowance=10**6, pages_per_second=50)
        began = time.monotonic()
        counts = files.counts(f"reader cold {STEPS}")
        # One candidate may overdraw the limit.
        assert 0 < counts.prefetched <= 50 * (time.monotonic() - began + 0.1) + 64
        assert counts.over_rate > counts.prefetched


@pytest.mark.slow
@pytest.mark.one_kernel
def test_shadow_scores_the_model_and_fetches_nothing(open_files):
    with open_files() as files:
        errors = []
        for model in (model_of(0, 1), model_of(1, 0)):
            files.kernel.slots.push(SLOT, model.image)
            files.start(Mode.SHADOW, policy="model")
            assert not files.counts(f"reader cold {STEPS} 0 6").prefetched
            errors.append(files.kernel.slots.status(SLOT).counters.mae)
        assert errors[0] < 0.3 and 0.7 < errors[1] <= 1


@pytest.mark.slow
@pytest.mark.one_kernel
def test_the_guard_trips_on_a_wasteful_model_and_not_on_a_sparing_one(open_files):
    seeds = itertools.count(1, 100)

    def random_reads():
        first = next(seeds)
        return f"for seed in $(seq {first} {first + 39}); do reader cold 100 $seed; done"

    with open_files() as files:
        slots, readahead = files.kernel.slots, files.cached_after("reader scan 8")
        slots.push(SLOT, model_of(0.025, 0.025).image)
        files.start(guard=True, policy="model", price=20, allowance=50)
        counts = files.counts("; ".join(random_reads() for _ in range(3)))
        # Nearly all that it prefetches is wasted, but that is little beside what is read.
        assert counts.wasted > max(400, 10 * counts.used) and slots.status(SLOT).mode == "enforce"
        slots.push(SLOT, model_of(1, 1).image)
        files.start(guard=True, policy="model", allowance=200)
        for _ in range(10):
            files.shell(random_reads())
            if trip := slots.status(SLOT).trip:
                break
        assert trip and "go unused" in lakeml("prefetch").stdout
        assert files.cached_after("reader scan 8") == readahead
        assert not files.counts(f"reader cold {STEPS}").prefetched


@pytest.mark.slow
@pytest.mark.one_kernel
def test_the_command_replaces_the_scope_and_refuses_bad_input(open_files):
    def shown(*options):
        facts = json.loads(lakeml("prefetch", "--json", *options).stdout)
        return [facts[name] for name in ("mode", "device", "cgroup", "pid")]

    with open_files() as files, in_cgroup(files):
        assert "give --device" in refusal("prefetch", "--mode", "enforce")
        assert shown("--cgroup", CGROUP, "--policy", "rule") == [
            "enforce",
            "none",
            "/prefetched",
            0,
        ]
        assert shown("--pid", 1, "--mode", "shadow") == ["shadow", "none", "none", 1]
        assert "only ext4 and XFS" in refusal("prefetch", "--device", "/proc")
        assert "no cgroup" in refusal("prefetch", "--cgroup", "absent")
        assert "no process" in refusal("prefetch", "--pid", 4_000_000)
        assert "8 whole numbers" in refusal("prefetch", 1, 2, 3)
        assert shown("--mode", "off") == ["off", "none", "none", 1]
        before = PrefetchParameters.read(files.kernel)
        bad = {"device": "8:1x", "cgroup": "/absent", "pid": "-1", "rule": "1,2", "table_kib": "1"}
        for name, text in bad.items():
            with pytest.raises(LakemlError):
                files.kernel.settings.write({PrefetchParameters.path(name): text})
        assert PrefetchParameters.read(files.kernel) == before
