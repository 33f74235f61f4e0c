import shutil
import subprocess

import pytest

import lakeml as api
from lakeml.kernel.build import build_modules
from lakeml.target.kernels import guest_kernel
from support import ROOT

pytestmark = pytest.mark.kernel


def test_another_module_captures_and_python_drains(guest, kernel, tmp_path):
    linux = guest_kernel(guest.series)
    ours = build_modules(linux.release, linux.headers).folder
    shutil.copy(ROOT / "tests/kernel/registry_user.c", tmp_path)
    kbuild = (
        f"obj-m := registry_user.o\ninclude {ours}/include/compat.mk\nccflags-y += -I{ours}/include"
    )
    (tmp_path / "Kbuild").write_text(kbuild)
    options = [f"KBUILD_EXTRA_SYMBOLS={ours}/Module.symvers", "CONFIG_DEBUG_INFO_BTF_MODULES="]
    subprocess.run(["make", "-sC", linux.headers, f"M={tmp_path}", *options], check=True)

    kernel.programs.run("insmod", f"{tmp_path}/registry_user.ko")
    with kernel.programs.finally_running("rmmod", "registry_user"):
        keys = {"pending": (4, 1), "latency": (8, 3), "tag": (11, 1)}
        assert api.registries().to_numpy().tolist() == [["sda", "test", 4, 10, 4, 4, keys]]
        vectors = api.drain("sda")
        assert vectors.to_dict("list") == {
            "sequence": [6, 7, 8, 9],
            "ts_begin": [70, 80, 90, 100],
            "ts_end": [75, 85, 95, 105],
            "pending": [-7, -8, -9, -10],
            "latency[0]": [7, 8, 9, 10],
            "latency[1]": [6, 7, 8, 9],
            "latency[2]": [5, 6, 7, 8],
            "tag": [b"hello world"] * 4,
        }
        assert vectors.attrs["lost"] == 4
        assert api.drain("sda", "test").empty
        with pytest.raises(api.LakemlError, match="did you mean sda"):
            api.drain("sdb")
