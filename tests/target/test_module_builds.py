"""A module's failure stops only it and those that need it, in lakeml's cache and under DKMS."""

import os
import re
import shutil

import pytest

from lakeml import LakemlError
from lakeml.kernel.build import KMOD, build_modules, module_names, with_dependencies
from lakeml.runner.installation import write_package
from lakeml.system.files import run_tool
from lakeml.target import doctor
from lakeml.target.kernels import DEFAULT_KERNEL, guest_kernel
from support import TESTED_KERNELS, need_guest

EMPTY_MODULE = '#include <linux/module.h>\nMODULE_LICENSE("GPL");\nMODULE_DESCRIPTION("test");\n'


@pytest.fixture
def linux():
    need_guest()
    return guest_kernel(DEFAULT_KERNEL)


@pytest.fixture
def source(linux, tmp_path, monkeypatch):
    """lakeml's own Kbuild and scripts, over small modules that build in moments."""
    monkeypatch.setenv("LAKEML_CACHE", str(tmp_path / "cache"))
    folder = tmp_path / "kmod"
    shutil.copytree(KMOD / "include", folder / "include")
    for script in KMOD.glob("*.sh"):
        shutil.copy(script, folder)
    kbuild = re.sub(r"(?m)^lakeml-.*\n", "", (KMOD / "Kbuild").read_text())
    (folder / "Kbuild").write_text(f"lakeml-y := core.o\n{kbuild}")
    (folder / "core.c").write_text(EMPTY_MODULE)
    unlinkable = "void no_such_symbol(void); void *keep = no_such_symbol;\n"
    for name, text in {
        "bad": "#error on purpose\n",
        "good": "",
        "unlinked": unlinkable,
        "x": "",
    }.items():
        (folder / name).mkdir()
        (folder / name / "main.c").write_text(EMPTY_MODULE + text)
        rules = f"obj-m += lakeml_{name}.o\nlakeml_{name}-y := {name}/main.o\n"
        rules = f"ifdef CONFIG_NO_SUCH_OPTION\n{rules}endif\n" if name == "x" else rules
        (folder / name / "module.mk").write_text(rules)
    return folder


def test_the_other_modules_build_and_each_failure_has_its_reason(linux, source, monkeypatch):
    build = build_modules(linux.release, linux.headers, ["lakeml_good"], source)
    assert not build.failures and not (build.folder / "bad/.main.o.d").exists()
    build = build_modules(linux.release, linux.headers, source=source)
    assert [file.name for file in build.files if file.exists()] == ["lakeml.ko", "lakeml_good.ko"]
    assert (build.folder / "Module.symvers").exists()
    assert "#error on purpose" in build.failures["lakeml_bad"]
    assert '"no_such_symbol"' in build.failures["lakeml_unlinked"]
    assert "CONFIG_NO_SUCH_OPTION" in build.failures["lakeml_x"]
    with pytest.raises(LakemlError, match=r"lakeml_bad is missing on Linux .*on purpose"):
        build_modules(linux.release, linux.headers, ["lakeml_bad"], source)

    monkeypatch.setattr(doctor, "KMOD", source)
    monkeypatch.setattr(doctor, "staged_kernels", lambda: [linux])
    remedies = {finding.subject: finding.remedy for finding in doctor.examine()}
    assert "on purpose" in remedies[f"module lakeml_bad on Linux {linux.release}"]


def add_dependant(source, name, needs):
    """Add a module that uses a symbol of the module ``needs``."""
    with open(source / needs / "main.c", "a") as provider:
        provider.write(f"int {needs}_value;\nEXPORT_SYMBOL_GPL({needs}_value);\n")
    (source / name).mkdir()
    uses = f"extern int {needs}_value;\nint *{name}_uses = &{needs}_value;\n"
    (source / name / "main.c").write_text(EMPTY_MODULE + uses)
    (source / name / "module.mk").write_text(
        f"obj-m += lakeml_{name}.o\n"
        f"lakeml_{name}-needs := lakeml_{needs}\n"
        f"lakeml_{name}-y := {name}/main.o\n"
    )


def test_a_module_is_built_and_ordered_after_those_that_it_needs(linux, source):
    add_dependant(source, "b", needs="good")
    add_dependant(source, "a", needs="b")
    add_dependant(source, "orphan", needs="bad")
    build = build_modules(linux.release, linux.headers, ["lakeml_a"], source)
    assert [file.stem for file in build.files] == ["lakeml", "lakeml_good", "lakeml_b", "lakeml_a"]
    with pytest.raises(LakemlError, match=r"lakeml_orphan is .*it needs lakeml_bad.*on purpose"):
        build_modules(linux.release, linux.headers, ["lakeml_orphan"], source)
    assert build.failures.keys() == {"lakeml_bad", "lakeml_orphan"}
    assert all(file.exists() for file in build.files)


def test_under_dkms_a_dependant_shows_the_error_of_the_module_that_it_needs(linux, source):
    add_dependant(source, "orphan", needs="bad")
    modules = with_dependencies(["lakeml_orphan", "lakeml_good"], source)
    run_tool("sh", source / "dkms-build.sh", linux.headers, *modules, failure="it failed")
    assert "on purpose" in placeholder_reason(source / "lakeml_orphan.ko")
    assert placeholder_reason(source / "lakeml_good.ko") is None


def test_the_core_and_the_scheduler_need_no_other_module():
    assert with_dependencies(["lakeml_sched"]) == ["lakeml", "lakeml_sched"]


def test_variables_that_dkms_adds_reach_make(linux, source):
    script, modules = source / "dkms-build.sh", ["lakeml", "lakeml_good"]
    (source / "good/main.c").write_text(f"{EMPTY_MODULE}int value = FROM_DKMS;\n")
    run_tool("sh", script, linux.headers, *modules, "KCFLAGS=-DFROM_DKMS=1", failure="it failed")
    assert sorted(path.stem for path in source.glob("*.built")) == modules
    assert not list(source.glob("*.failed"))


def upgrade(source, linux, tmp_path):
    """Do what a new kernel's package has DKMS do. Return the files that it installs."""
    if os.geteuid():
        pytest.skip("DKMS installs only for root, even into a folder of ours")
    (tmp_path / "tree").mkdir()
    (tmp_path / "modules" / linux.release).mkdir(parents=True)
    places = [f"--sourcetree={tmp_path}", f"--dkmstree={tmp_path}/tree"]
    places += [f"--installtree={tmp_path}/modules", f"--kernelsourcedir={linux.headers}"]
    version = write_package(source, tmp_path)
    for action in (
        ["add", f"lakeml/{version}"],
        ["autoinstall", "-k", linux.release, "--no-depmod"],
    ):
        run_tool("dkms", *action, *places, failure="DKMS failed")
    installed = (tmp_path / "modules" / linux.release).glob("updates/**/*.ko*")
    return {file.name.partition(".")[0]: file for file in installed}


def placeholder_reason(file):
    fields = run_tool("modinfo", file, failure="it is no module")
    return (found := re.search(r"^lakeml_placeholder: *(.*)", fields, re.M)) and found[1]


def test_a_kernel_upgrade_succeeds_beside_broken_modules(linux, source, tmp_path):
    installed = upgrade(source, linux, tmp_path)
    reasons = {name: placeholder_reason(file) for name, file in installed.items()}
    assert (reasons["lakeml"], reasons["lakeml_good"], reasons["lakeml_x"]) == (None, None, "")
    assert "on purpose" in reasons["lakeml_bad"] and "no_such_symbol" in reasons["lakeml_unlinked"]


def test_a_kernel_upgrade_succeeds_where_nothing_compiles(linux, source, tmp_path, monkeypatch):
    monkeypatch.setenv("KCFLAGS", "-fno-such-option")
    assert upgrade(source, linux, tmp_path).keys() == set(module_names(source))


@pytest.mark.slow
@pytest.mark.parametrize("series", TESTED_KERNELS)
def test_dkms_builds_every_real_module(series, tmp_path):
    need_guest(series)
    installed = upgrade(KMOD, guest_kernel(series), tmp_path)
    reasons = {name: placeholder_reason(file) for name, file in installed.items()}
    assert reasons == dict.fromkeys(module_names())
    for name, file in installed.items():
        linked = run_tool("modinfo", "-F", "depends", file, failure="it is no module")
        assert set(re.findall(r"lakeml\w*", linked)) <= set(with_dependencies([name]))
