"""What a killed process leaves behind is removed, and what a live one is using is not."""

import os
import subprocess
import sys
import time

import pytest

from lakeml.errors import LakemlError
from lakeml.system.files import cached, temporary_folder, write_text

WRITER = """
import sys
from lakeml.system.files import cached, replacing

def build(draft):
    (draft / "half").touch()
    print(flush=True)
    sys.stdin.read()

with replacing(sys.argv[1]) as temporary:
    temporary.write_text("half")
    cached("things/one", build)
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LAKEML_CACHE", str(tmp_path / "cache"))


def temporaries(folder):
    return [path for path in folder.rglob(".lakeml-*") if not path.is_symlink()]


def test_a_killed_writers_files_go_with_the_next_write_anywhere(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path / "out/file"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline()
        write_text(tmp_path / "out/other", "whole")
        assert len(temporaries(tmp_path)) == 2
        writer.kill()
    write_text(tmp_path / "elsewhere/file", "whole")
    assert not [*tmp_path.rglob(".lakeml-*")]
    assert os.listdir(tmp_path / "out") == ["other"]


def test_a_failed_build_leaves_no_draft(tmp_path):
    def build(draft):
        (draft / "half").touch()
        raise LakemlError("it does not build")

    with pytest.raises(LakemlError):
        cached("things/one", build)
    assert os.listdir(tmp_path / "cache/things") == ["one.lock"]


def test_another_kernels_folder_is_left_alone_until_it_is_old(tmp_path):
    (folder := tmp_path / ".lakeml-00000000-000000000000.tmp").mkdir()
    write_text(tmp_path / "file", "")
    assert folder.exists()
    os.utime(folder, (time.time() - 8 * 24 * 3600,) * 2)
    write_text(tmp_path / "file", "")
    assert not folder.exists()


def test_a_kept_folder_stays(tmp_path):
    with (temporary := temporary_folder(tmp_path)) as folder:
        temporary.keep()
    write_text(tmp_path / "file", "")
    assert temporaries(tmp_path) == [folder]
