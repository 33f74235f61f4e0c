import dataclasses
import errno
import json

import numpy as np
import pytest
from hypothesis import given, settings

import lakeml as api
from lakeml import LakemlError
from lakeml.deploy import install_fields
from lakeml.engine.net import Net
from lakeml.errors import KernelFailure
from lakeml.kernel import abi
from lakeml.models import reference
from lakeml.target.bundle import GUEST_COPY
from support import ROOT, cases, inside, lakeml, random_net, random_rows, refusal

pytestmark = pytest.mark.kernel


def test_module_extension_and_reference_agree_on_10000_rows(kernel, model, trace_path):
    rows = model._fixed(api.read_trace(trace_path).head(10_000))
    expected = reference.evaluate(model._parts.integer, rows)
    kernel.push("scratch", model._image)
    assert len(rows) == 10_000 and len(np.unique(expected[:, 1])) > 100
    assert kernel.infer("scratch", rows.tobytes()) == expected.tobytes()
    assert np.array_equal(Net(model._image).infer(rows), expected)


def test_the_module_equals_the_reference_on_any_net(kernel):
    @settings(max_examples=100)
    @given(cases())
    def check(case):
        net, rows, expected = case
        kernel.push("scratch", net.image())
        answer = kernel.ioctl(
            abi.Ioctl.INFER, "scratch", rows.tobytes(), len(rows), expected.nbytes
        )
        assert answer[1] == expected.tobytes()

    check()


def renamed(net, *names):
    return dataclasses.replace(net, features=list(names)).image()


def test_a_refused_push_leaves_the_old_model_serving(kernel, model, sched):
    good = model._image
    with pytest.raises(LakemlError, match="no field table"):
        kernel.push("sched", good)
    install_fields(kernel, "sched", sched.probe)
    generation = kernel.push("sched", good)
    one = random_net(0, [1, 1])
    for image, code, reason in [
        (b"", errno.EINVAL, "truncated"),
        (good[:-8], errno.EINVAL, "truncated"),
        (good + bytes(8), errno.EINVAL, "oversized"),
        (good + bytes(abi.MAX_IMAGE), errno.E2BIG, "oversized"),
        (good[:4] + b"\x63" + good[5:], errno.EINVAL, "ABI version"),
        (good[:14] + b"\x01" + good[15:], errno.EINVAL, "out of place"),
        (renamed(one, "weather"), errno.ENODATA, "cannot supply the feature 'weather'"),
        (renamed(one, "migration"), errno.ENODATA, "known only after the decision"),
        (renamed(random_net(0, [1, 256, 256, 1]), "pid"), errno.E2BIG, "allows 32768"),
    ]:
        with pytest.raises(LakemlError, match=reason) as caught:
            kernel.push("sched", image)
        assert caught.value.errno == code

    fewer = {name: text for name, text in sched.probe.fields.items() if name != "buddy_hot"}
    with pytest.raises(LakemlError, match="cannot supply the feature 'buddy_hot'"):
        install_fields(kernel, "sched", dataclasses.replace(sched.probe, fields=fewer))

    status = kernel.slot("sched")
    assert (status.model, status.generation, status.previous) == (model.id, generation, None)
    rows = random_rows(model._parts.integer, 0, 50)
    assert kernel.infer("sched", rows.tobytes()) == Net(good).infer(rows).tobytes()


def test_a_wrong_abi_and_a_caller_without_cap_sys_admin_are_refused(kernel):
    status, output = inside(
        kernel, "/usr/bin/python3", "-I", ROOT / "tests/kernel/refused.py", GUEST_COPY
    )
    answers = dict(line.split(" ", 1) for line in output.splitlines())
    assert status == 0, output
    assert answers.pop("abi").startswith(f"{errno.EPROTO} the caller has ABI version")
    assert set(answers) == {"open", "netlink", "inherited"}
    assert all(a.startswith(f"{errno.EPERM} ") and "CAP_SYS_ADMIN" in a for a in answers.values())


def test_the_commands_push_shadow_and_roll_back(kernel, model, model_path, tmp_path):
    def sched_status():
        slots = json.loads(lakeml("status", "--json").stdout)["slots"]
        return next(slot for slot in slots if slot["slot"] == "sched")

    def schedstats():
        return inside(kernel, "cat", "/proc/sys/kernel/sched_schedstats")[1]

    assert "did you mean sched" in refusal("push", model_path, "--slot", "shed")
    assert "no earlier model" in refusal("rollback", "--slot", "sched")
    assert api.push(model, "sched") == 1
    lakeml("mode", "shadow", "--slot", "sched")
    lakeml("guest", "run", "--", "hackbench", "-g", "1", "-T", "-l", "20")
    status = sched_status()
    assert (status["mode"], status["model"], schedstats()) == ("shadow", model.id, "1\n")
    assert status["counters"]["scored"] > 0 and status["agreement"] > 0.9

    other = api.quantize(model.to_torch(), np.eye(15), model.features, precision="int16")
    other.save(tmp_path / "other.safetensors")
    lakeml("push", tmp_path / "other.safetensors", "--slot", "sched")
    assert other.id in lakeml("status").stdout
    lakeml("rollback", "--slot", "sched")
    lakeml("mode", "off", "--slot", "sched")
    status = sched_status()
    assert (status["mode"], status["model"], status["previous"]) == ("off", model.id, other.id)
    assert schedstats() == "0\n"


def test_the_local_target_loads_the_modules_itself(kernel, model, model_path):
    kernel.unload_modules()
    status, output = inside(
        kernel, "lakeml", "push", model_path, "--slot", "sched", "--target", "local"
    )
    assert status == 0, output
    assert kernel.slot("sched").model == model.id


def test_a_command_feels_local(kernel):
    script = "cat; pwd; uname -r >&2; test -c /dev/lakeml && exit 3"
    done = lakeml("guest", "run", "--", "sh", "-c", script, input="hi\n", check=False, cwd=ROOT)
    assert (done.returncode, done.stdout) == (3, f"hi\n{ROOT}\n")
    assert done.stderr == f"{kernel.machine.release}\n"
    assert lakeml("guest", "shell", input="echo $((6 * 7))").stdout == "42\n"
    assert "no such program" in refusal("guest", "run", "--", "no-such-tool")


def test_a_warning_in_the_log_fails_the_run_and_is_shown(kernel):
    with pytest.raises(KernelFailure, match="something odd") as caught:
        inside(kernel, "sh", "-c", "echo '<6>fine' >/dev/kmsg; echo '<4>something odd' >/dev/kmsg")
    assert caught.value.log == "something odd"
