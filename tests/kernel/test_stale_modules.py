"""A run measures the build at hand, and not another that is still loaded."""

import pytest

from lakeml import LakemlError
from lakeml.target import modules
from lakeml.target.connect import connect_kernel
from support import above

pytestmark = [pytest.mark.kernel, pytest.mark.one_kernel]

MODULE = """#include <linux/module.h>
static int answer = %d;
module_param(answer, int, 0644);
MODULE_DESCRIPTION("Shows which build is loaded");
MODULE_LICENSE("GPL");
"""
ANSWER = "/sys/module/mine/parameters/answer"


def test_a_users_module_is_replaced_only_after_a_change(kernel, tmp_path):
    (tmp_path / "Kbuild").write_text("obj-m := mine.o\n")
    (tmp_path / "mine.c").write_text(MODULE % 1)
    kernel.programs.run("insmod", *kernel.modules.build_project(tmp_path), "answer=7")
    with kernel.programs.finally_running("sh", "-c", "rmmod mine; true"):
        kernel.modules.load_project(tmp_path)
        assert kernel.programs.run("cat", ANSWER) == b"7\n"
        (tmp_path / "mine.c").write_text(MODULE % 2)
        kernel.modules.load_project(tmp_path)
        assert kernel.programs.run("cat", ANSWER) == b"2\n"


def test_our_modules_of_other_sources_are_replaced_only_while_idle(kernel, monkeypatch, capsys):
    marker = "/sys/module/lakeml_klocs/parameters/cold_ticks"
    kernel.settings.write({marker: "77"})
    kernel.modules.load()
    assert kernel.programs.run("cat", marker) == b"77\n"
    with monkeypatch.context() as upgrade, connect_kernel("guest") as upgraded:
        upgrade.setattr(modules, "digest", lambda files: "0" * 12)
        upgraded.modules.load(keep=True)
    assert kernel.programs.run("cat", marker) == b"10\n"

    kernel.slots.push("scratch", above("x", 0).image)
    with pytest.raises(LakemlError, match="another build of lakeml"):
        kernel.modules.load()
    kernel.modules.load(keep=True)
    assert "serves until it is unloaded" in capsys.readouterr().err
    assert kernel.slots.status("scratch").generation
