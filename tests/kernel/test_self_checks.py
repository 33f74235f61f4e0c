"""If the kernel breaks a module's assumption, the module refuses to work and says why.

Such a kernel is imitated by a build of the module with one line changed.
"""

import dataclasses
import re
import shutil

import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import lakeml as api
from lakeml import LakemlError
from lakeml.collect.btf import Btf
from lakeml.collect.recorder import check_points
from lakeml.collect.resolve import resolve_on
from lakeml.config.schema import WorkloadConfig
from lakeml.deploy.registries import drain_from
from lakeml.kernel.abi import Mode
from lakeml.kernel.build import KMOD
from lakeml.subsystems.readahead import control as readahead
from lakeml.subsystems.readahead.params import ReadaheadParameters
from lakeml.subsystems.tiering.params import TieringParameters
from lakeml.target.folders import open_folder
from lakeml.target.standins import Standin
from lambda_checks import FLIP
from sbpf_cases import image
from support import ROOT, inside, lakeml, until

pytestmark = pytest.mark.kernel

_SYMBOLS = "KBUILD_EXTRA_SYMBOLS := $(LAKEML)/Module.symvers\n"


def altered(kernel, folder, path, old, new):
    """Build the module that has this source file, with ``old`` replaced by ``new`` in it."""
    shutil.copytree(KMOD, folder, dirs_exist_ok=True)
    text = (folder / path).read_text()
    assert text.count(old) == 1
    (folder / path).write_text(text.replace(old, new))
    parts = ("include/compat.mk", f"{path.partition('/')[0]}/module.mk")
    includes = "".join(f"include $(src)/{part}\n" for part in parts)
    (folder / "Kbuild").write_text(f"ccflags-y += -g0\n{includes}{_SYMBOLS}")
    (module,) = kernel.modules.build_project(folder)
    return module


def load_refused(kernel, *arguments):
    """Return the last line that lakeml logs when a module refuses to load."""
    kernel.programs.run("dmesg", "--clear")
    assert inside(kernel, "insmod", *arguments)[0]
    notices = kernel.programs.run("dmesg", "--notime", "--level=notice").decode().splitlines()
    return [line for line in notices if line.startswith("lakeml")][-1]


@pytest.mark.one_kernel
def test_lambda_does_not_load_if_a_bounds_check_is_wrong(kernel, tmp_path):
    path, limit = "lambdaio/portable/run.c", "sizes[region] - (1 << order) + "
    module = altered(kernel, tmp_path, path, f"{limit}1", f"{limit}2")
    kernel.programs.run("rmmod", "lakeml_lambda")
    assert load_refused(kernel, module) == (
        "lakeml_lambda: its self-check failed: an out-of-bounds read was not stopped"
    )


@pytest.mark.slow
def test_lambda_does_not_load_with_the_register_number_of_older_kernels(kernel, tmp_path):
    if "stack_arg_sp_adjust" not in Btf(kernel.btf).member("bpf_prog_aux").type.members:
        pytest.skip("register 11 is AX in this kernel")
    module = altered(kernel, tmp_path, "lambdaio/portable/sbpf.h", "BPF_REG_AX", "11")
    kernel.programs.run("rmmod", "lakeml_lambda")
    assert "self-check failed: this kernel's JIT does not" in load_refused(kernel, module)


def test_lambda_loads_without_the_jit_and_checks_itself_later(kernel, compiled, tmp_path):
    (tmp_path / "flip.sbpf").write_bytes(image(FLIP))
    command = compiled("lambda_header"), tmp_path / "flip.sbpf", "/dev/shm/flipped"
    switch = "/proc/sys/net/core/bpf_jit_enable"
    if inside(kernel, "sh", "-c", f"echo 0 > {switch} && echo 1 > {switch}")[0]:
        pytest.skip("this kernel's JIT is always on")
    kernel.programs.run("rmmod", "lakeml_lambda")
    with kernel.settings.applied({switch: "0"}):
        kernel.modules.load("lakeml_lambda", keep=True)
        assert inside(kernel, *command)[0]
    assert inside(kernel, *command) == (0, "hello\n")


def test_the_override_stops_if_the_hot_counter_counts_other_refusals(
    kernel, sched, compiled, tmp_path
):
    counter = "task->stats.nr_failed_migrations_hot"
    wrong = f"{counter} + task->stats.nr_failed_migrations_affine"
    module = altered(kernel, tmp_path, "sched/balance.c", counter, wrong)
    kernel.programs.run("rmmod", "lakeml_sched")
    kernel.programs.run("insmod", module)

    rows = pd.DataFrame({"coin": [0, 1] * 10})
    model = api.quantize(DecisionTreeClassifier().fit(rows, rows.coin), rows)
    changes = {"returned": {"migration": "ret"}, "decimals": {}, "categories": {}, "scored": "1"}
    probe = dataclasses.replace(sched.probe, fields={"coin": "1"}, **changes)
    kernel.slots.push("sched", model.image, resolve_on(kernel, probe).pack())
    with kernel.settings.applied(sched.probe.settings | sched.tuning.settings):
        kernel.slots.set_mode("sched", Mode.ENFORCE)
        # It fails if one of its threads runs on a CPU that its affinity forbids.
        with kernel.programs.in_background(
            WorkloadConfig.running("pinned", [str(compiled("pinned"))])
        ) as has_ended:
            until(lambda: has_ended() or kernel.slots.status("sched").trip)

        slot = kernel.slots.status("sched")
        assert (slot.mode, slot.can_enforce, slot.trip.figure) == ("shadow", False, "fault")
        assert slot.reason.endswith("the task's affinity forbade the move")
        assert slot.reason in lakeml("status").stdout
        with pytest.raises(LakemlError, match=r"no longer enforces: .* affinity"):
            kernel.slots.set_mode("sched", Mode.ENFORCE)
        kernel.slots.set_mode("sched", Mode.OFF)
    assert kernel.slots.status("sched").event == f"sched: {slot.reason}"


def test_a_function_with_a_clone_is_refused(kernel, tmp_path):
    shutil.copy(ROOT / "tests/kernel/point_user.c", tmp_path)
    kbuild = f"obj-m := point_user.o\nccflags-y += -I$(LAKEML)/include\n{_SYMBOLS}"
    (tmp_path / "Kbuild").write_text(kbuild)
    (module,) = kernel.modules.build_project(tmp_path)

    listed = kernel.programs.run(
        "grep", "-E", " [tT] (tcp|vfs|inode|d)_", "/proc/kallsyms"
    ).decode()
    names = set(listed.split())
    cloned = next(name for name in re.findall(r" (\w+)\.part\.0\n", listed) if name in names)
    assert f"this kernel's clone {cloned}.part.0" in load_refused(
        kernel, module, f"function={cloned}"
    )
    assert "inlined or renamed" in load_refused(kernel, module, "function=no_such_function")
    kernel.programs.run("insmod", module, "function=vfs_read")
    kernel.programs.run("rmmod", "point_user")

    check_points(kernel, [("kprobe", "vfs_read", "on_entry")])
    with pytest.raises(LakemlError, match="would miss the calls"):
        check_points(kernel, [("kprobe", cloned, "on_entry")])


@pytest.mark.slow
def test_tiering_refuses_a_process_that_runs_a_kvm_guest(kernel, compiled):
    if inside(kernel, "sh", "-c", "modprobe -q kvm_amd || modprobe -q kvm_intel")[0]:
        pytest.skip("this guest cannot run guests of its own")
    job = WorkloadConfig.running("kvm_host", [str(compiled("kvm_host"))])
    kernel.settings.write(TieringParameters(process="kvm_host").sysfs())
    kernel.slots.set_mode("tiering", Mode.SHADOW)
    with kernel.programs.in_background(job):
        until(lambda: kernel.slots.status("tiering").refusal)
        assert "runs a KVM guest" in lakeml("status").stdout
        assert TieringParameters.read(kernel).pages == 0
    until(lambda: not kernel.slots.status("tiering").refusal)


@pytest.mark.parametrize("threads", [1, 4])
def test_readahead_keeps_every_event_in_order_across_cpus(kernel, compiled, threads):
    reads, drained = 2000, []

    def asks_so_far():
        drained.append(drain_from(kernel, "readahead"))
        return sum(windows.asks.sum() for windows in drained)

    with open_folder(kernel, None, Standin(32), "ext4") as (folder, _):
        kernel.programs.run("dd", "if=/dev/zero", f"of={folder}/file", "bs=4096", f"count={reads}")
        device = readahead.device_of(kernel, folder)
        kernel.settings.write(ReadaheadParameters(100, device=device).sysfs())
        kernel.slots.set_mode("readahead", Mode.SHADOW)
        kernel.programs.run(str(compiled("hopper")), f"{folder}/file", str(threads), str(reads))
        until(lambda: asks_so_far() >= threads * reads, seconds=60)
        kernel.slots.set_mode("readahead", Mode.OFF)
    assert asks_so_far() == threads * reads
    if threads == 1:
        assert all((windows.forward[windows.asks > 1] == 1).all() for windows in drained)
