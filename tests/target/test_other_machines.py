"""What `target=ssh` does before it meets a kernel."""

import os

import pytest

from lakeml import LakemlError
from lakeml.config import loading
from lakeml.runner.wire import Frame, Wire
from lakeml.target.ssh import destination
from support import refusal


@pytest.mark.parametrize(
    ("address", "arguments"),
    [("box", "-- box"), ("a.b@box_2.lan:2222", "-l a.b -p 2222 -- box_2.lan"), ("[::1]", "-- ::1")],
)
def test_an_address_becomes_arguments(address, arguments):
    target = loading.compose(["target=ssh", f"target.host={address}"]).target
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
            loading.compose([override])


def test_a_wire_gives_up_on_a_reader_that_takes_nothing():
    reader, writer = os.pipe()
    with open(reader), open(writer, "w"), pytest.raises(EOFError, match="taken nothing"):
        Wire(reader, writer, patience=1).send(Frame("records", {}, bytes(1 << 20)))
