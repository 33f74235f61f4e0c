"""Compiling BPF policies for a guest's kernel, without booting it."""

from functools import cache
from pathlib import Path

import pytest

from lakeml import LakemlError
from lakeml.bpf.compiler import compile_policy
from lakeml.bpf.verifier import explain
from lakeml.config.schema import GuestConfig
from lakeml.target.connect import btf_before_connecting
from lakeml.workbench.projects import BPF_KINDS, create
from support import lakeml, need_guest, refusal

SCHEDULER = Path(__file__).with_name("scheduler.bpf.c")
TRACER = """#include "vmlinux.h"
#include <bpf/bpf_helpers.h>
#include "value.h"
int value = VALUE;
SEC("tp_btf/sched_switch") int on_switch(void *context) { return value; }
"""


@cache
def btf(series="latest"):
    need_guest(series)
    return btf_before_connecting("guest", GuestConfig(series))


def test_slots_and_variables_are_read_from_the_object():
    compiled = compile_policy(SCHEDULER, btf())
    (slot,) = compiled.declarations
    assert (slot.name, slot.features, slot.outcome) == ("slice", ["pid", "weight"], "number")
    assert (slot.lowest, slot.highest, compiled.is_scheduler) == (100_000, 20_000_000, True)
    negative, switches = compiled.variable("negative"), compiled.variable("switches")
    assert (negative.section, negative.size, negative.is_signed) == (".data", 4, True)
    assert (switches.section, switches.size, switches.is_signed) == (".bss", 8, False)
    with pytest.raises(LakemlError, match="no global integer 'switch': did you mean switches"):
        compiled.variable("switch")


def test_a_change_to_an_included_file_is_compiled_and_its_error_is_shown(tmp_path):
    (source := tmp_path / "my tracer.bpf.c").write_text(TRACER)
    images = set()
    for value in ("1", "2"):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}\n")
        images.add((compiled := compile_policy(source, btf())).image)
    assert len(images) == 2 and not compiled.is_scheduler and not compiled.declarations

    (tmp_path / "value.h").write_text("#define VALUE unheard_of\n")
    with pytest.raises(LakemlError, match="clang does not compile it") as error:
        compile_policy(source, btf())
    assert "my tracer.bpf.c:4:" in error.value.log and "unheard_of" in error.value.log


def test_what_could_not_be_attached_safely_is_refused(tmp_path):
    source = tmp_path / "policy.bpf.c"
    source.write_text(SCHEDULER.read_text().replace(".struct_ops.link", ".struct_ops"))
    with pytest.raises(LakemlError, match="would stay attached after a crash"):
        compile_policy(source, btf())
    source.write_text("int nothing;\n")
    with pytest.raises(LakemlError, match="has no BPF program"):
        compile_policy(source, btf())


@pytest.mark.parametrize(("series", "cause"), [("6.12", "no sched_ext"), ("6.1", "too old")])
def test_an_unfit_kernel_is_refused_before_it_boots(series, cause, tmp_path):
    btf(series)
    create(tmp_path / "mine", bpf="sched_ext")
    options = ["experiment=mine", f"guest.kernel={series}", "--config-dir", "mine/mine/conf"]
    done = lakeml("run", *options, cwd=tmp_path, check=False)
    assert done.returncode and "Booting" not in done.stderr
    assert cause in done.stderr and done.stderr.endswith("set guest.kernel=latest\n")


@pytest.mark.parametrize("kind", BPF_KINDS)
def test_a_new_project_compiles(kind, tmp_path):
    create(tmp_path / "mine", bpf=kind)
    compiled = compile_policy(tmp_path / "mine/mine/policy.bpf.c", btf())
    assert [slot.name for slot in compiled.declarations] == ["mine"]
    assert compiled.is_scheduler == (kind == "sched_ext")
    assert "*.bpf.c" in (tmp_path / "mine/pyproject.toml").read_text()


def test_an_unknown_kind_of_project_writes_nothing(tmp_path):
    assert "did you mean sched_ext" in refusal("new", "mine", "--bpf", "schedext", cwd=tmp_path)
    with pytest.raises(LakemlError, match="give --bpf or --module"):
        create(tmp_path / "mine", module=True, bpf="tcp")
    assert not any(tmp_path.iterdir())


def test_the_headers_folder_has_the_header():
    assert Path(lakeml("headers").stdout.strip(), "lakeml.bpf.h").is_file()


def test_only_the_end_of_the_verifiers_log_is_shown():
    steps = [f"; step(); @ p.bpf.c:{n}\n{n}: (b7) r1 = {n}   ; R1={n}\n" for n in range(500)]
    log = (
        f"libbpf: prog 'on_tick': -- BEGIN PROG LOAD LOG --\n{''.join(steps)}"
        "R1 invalid mem access 'scalar'\nprocessed 500 insns\n-- END PROG LOAD LOG --\n"
    )
    error = explain("p.bpf.c", LakemlError("the kernel refused it", log=log))
    assert "the verifier rejects on_tick at p.bpf.c:499" in str(error)
    assert error.log.endswith("499: (b7) r1 = 499   ; R1=499\nR1 invalid mem access 'scalar'")
    assert len(error.log.splitlines()) < 15
