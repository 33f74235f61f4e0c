"""Debian's real programs, as they run from the cache."""

import re
import subprocess

import pytest

from debs import write_deb
from lakeml import LakemlError
from lakeml.debian import toolsets
from lakeml.debian.unpack import unpack_files
from support import need

PROGRAMS = {
    toolsets.GUEST: ("qemu-system-x86_64", "python3", "modprobe", "hackbench", "stress-ng"),
    **toolsets.WORKLOAD_PROGRAMS,
    toolsets.compiler(12): ("gcc", "ld", "make"),
}


@pytest.mark.parametrize("toolset", PROGRAMS, ids=lambda toolset: toolset.name)
def test_programs_use_no_library_of_the_hosts(toolset):
    need(toolset.is_fetched, "run `lakeml setup`")
    for name in PROGRAMS[toolset]:
        env = {"LD_TRACE_LOADED_OBJECTS": "1"}
        listed = subprocess.check_output([toolset.program(name)], env=env, text=True)
        libraries = re.findall(r"(/\S+) \(0x", listed)
        assert "not found" not in listed and len(libraries) > 1
        assert [path for path in libraries if not path.startswith(str(toolset.root))] == []


def test_bcc_loads_its_libraries_from_the_same_root():
    need(toolsets.GUEST.is_fetched, "run `lakeml setup`")
    script = "import ctypes; ctypes.CDLL('libbcc.so.0'); print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([toolsets.GUEST.program("python3"), "-Ic", script], text=True)
    libraries = set(re.findall(r" (/\S+\.so\S*)", maps))
    assert any("libLLVM" in path for path in libraries)
    assert [path for path in libraries if not path.startswith(str(toolsets.GUEST.root))] == []


@pytest.mark.parametrize("files", [{"../outside": "x"}, {"up": "->..", "up/outside": "x"}])
def test_a_package_cannot_write_outside_its_root(files, tmp_path):
    with pytest.raises(LakemlError, match="would lie outside"):
        unpack_files([write_deb(tmp_path / "a.deb", files)], tmp_path / "root")
    assert not (tmp_path / "outside").exists()
