"""What `target=ssh`, `install` and `guest.kernel=` do before they meet a kernel."""

import os
import subprocess

import pytest

from lakeml import LakemlError, config
from lakeml.kernel.build import KMOD, build_modules
from lakeml.runner.installation import write_package
from lakeml.runner.wire import Frame, Wire
from lakeml.target.kernels import KERNELS, guest_kernel
from lakeml.target.ssh import destination
from support import need_guest, refusal


@pytest.mark.parametrize(
    ("address", "arguments"),
    [("box", "-- box"), ("a.b@box_2.lan:2222", "-l a.b -p 2222 -- box_2.lan"), ("[::1]", "-- ::1")],
)
def test_an_address_becomes_arguments(address, arguments):
    target = config.compose(["target=ssh", f"target.host={address}"]).target
    assert destination(target.host) == arguments.split() and target.address == f"ssh://{address}"


@pytest.mark.parametrize("host", ["", "-oX=y", "a;b", "$(id)", "a b", "-l@box", "box:0", "box\n"])
def test_a_host_name_is_never_more_than_that(host):
    with pytest.raises(LakemlError, match="is not a host"):
        destination(host)


@pytest.mark.parametrize(("status", "said"), [(255, "message is above"), (1, "root or sudo")])
def test_a_failed_login_is_explained(status, said):
    env = os.environ | {"LAKEML_SSH": f"sh -c 'echo welcome; exit {status}'"}
    assert said in refusal("status", "--target", "ssh://127.0.0.1", env=env)


def test_ssh_and_a_host_go_together():
    for override, remedy in (("target=ssh", "needs target.host"), ("target.host=a", "target=ssh")):
        with pytest.raises(LakemlError, match=remedy):
            config.compose([override])


def test_a_wire_gives_up_on_a_reader_that_takes_nothing():
    reader, writer = os.pipe()
    with open(reader), open(writer, "w"), pytest.raises(EOFError, match="taken nothing"):
        Wire(reader, writer, patience=1).send(Frame("records", {}, bytes(1 << 20)))


@pytest.mark.parametrize("series", KERNELS)
@pytest.mark.parametrize("builds", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_dkms_has_every_module(series, builds, tmp_path):
    need_guest(series)
    kernel = guest_kernel(series)
    version = write_package(KMOD, kernel.headers, tmp_path)
    expected = {file.stem for file in build_modules(kernel.release, kernel.headers)}
    listing = ["bash", "-c", '. ./dkms.conf; echo "${BUILT_MODULE_NAME[@]}"']
    named = subprocess.check_output(listing, cwd=tmp_path / f"lakeml-{version}", text=True)
    assert set(named.split()) == expected
    if builds:
        (tmp_path / "tree").mkdir()
        places = [f"--sourcetree={tmp_path}", f"--dkmstree={tmp_path}/tree"]
        places += ["-k", kernel.release, f"--kernelsourcedir={kernel.headers}"]
        subprocess.run(["/usr/sbin/dkms", "build", f"lakeml/{version}", *places], check=True)
        made = tmp_path.glob("tree/lakeml/*/*/*/module/*.ko*")
        assert {file.name.partition(".")[0] for file in made} == expected


def test_a_kernel_build_is_checked_before_a_guest_boots(tmp_path):
    with pytest.raises(LakemlError, match=r"has no \.config: run `make`"):
        guest_kernel(str(tmp_path))
    for name in ("arch/x86/boot/bzImage", "include/config/kernel.release", "Module.symvers"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "modules.order").touch()
    need_guest()
    text = (guest_kernel("6.12").headers / ".config").read_text()
    (tmp_path / ".config").write_text(text.replace("CONFIG_9P_FS=m", ""))
    with pytest.raises(LakemlError, match="lacks CONFIG_9P_FS: "):
        guest_kernel(str(tmp_path))
