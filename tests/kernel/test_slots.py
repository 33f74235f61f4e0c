import dataclasses
import errno
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from forest_cases import forest_case
from hypothesis import given, settings
from torch import nn

import lakeml as api
from lakeml import LakemlError
from lakeml.collect.resolve import resolve_on
from lakeml.engine.net import Net, paths
from lakeml.errors import KernelFailure
from lakeml.kernel import abi
from lakeml.models import reference
from lakeml.target.bundle import GUEST_COPY
from support import (
    ROOT,
    cases,
    inside,
    lakeml,
    random_graph,
    random_net,
    random_rows,
    refusal,
    with_fallback,
)

pytestmark = pytest.mark.kernel

HARMLESS = "/proc/sys/kernel/printk_delay"


@pytest.mark.every_kernel
def test_module_extension_and_reference_agree_on_10000_rows(kernel, model, trace_path):
    rows = model.fixed_point(api.read_trace(trace_path).head(10_000))
    expected = reference.evaluate(model.parts.integer, rows)
    kernel.slots.push("scratch", model.image)
    assert len(rows) == 10_000 and len(np.unique(expected[:, 1])) > 100
    assert kernel.slots.infer("scratch", rows.tobytes()) == expected.tobytes()
    assert np.array_equal(Net(model.image).infer(rows), expected)


def test_the_module_gives_the_float_decision_out_of_range(kernel):
    rows = np.random.default_rng(0).integers(0, 1000, (2000, 2))
    larger = nn.Linear(2, 1)
    larger.weight.data[0, 0], larger.weight.data[0, 1], larger.bias.data[0] = 1, -1, 0
    kernel.slots.push("scratch", api.quantize(larger, rows, precision="int8").image)
    far = 1000 + rows * 10
    answers = np.frombuffer(kernel.slots.infer("scratch", far.tobytes()), np.int64)
    assert np.array_equal(answers[::2], far[:, 0] > far[:, 1])


def test_the_module_equals_the_reference_on_any_net(kernel):
    @settings(max_examples=100)
    @given(cases())
    def check(case):
        net, rows, expected = case
        # An emulated CPU has AVX2 at most, and one under KVM has the host's paths.
        for path in paths()[: 2 if kernel.machine.source == "emulated" else None]:
            kernel.slots.ioctl(abi.Ioctl.PUSH, "scratch", net.image(), arg=path)
            answer = kernel.slots.ioctl(
                abi.Ioctl.INFER, "scratch", rows.tobytes(), len(rows), expected.nbytes
            )
            assert answer[1] == expected.tobytes(), path

    check()


@pytest.mark.every_kernel
def test_the_module_equals_the_reference_on_every_operator(kernel):
    for seed, dtype in enumerate([np.int8, np.int16] * 2):
        net = random_graph(seed, [5, 12, 2], dtype=dtype)
        net = with_fallback(net, seed) if seed > 1 else net
        rows = random_rows(net, seed, 20)
        kernel.slots.push("scratch", net.image())
        answers = kernel.slots.infer("scratch", rows.tobytes())
        assert answers == reference.evaluate(net, rows).tobytes()


@pytest.mark.every_kernel
def test_the_module_equals_the_reference_with_each_method_for_forests(kernel):
    for shape in ("categories", "several classes"):
        net, rows, expected = forest_case(shape)
        for path in (abi.Path.BEST, abi.Path.SCALAR):
            kernel.slots.ioctl(abi.Ioctl.PUSH, "scratch", net.image(), arg=path)
            assert kernel.slots.infer("scratch", rows.tobytes()) == expected.tobytes(), shape


@pytest.mark.one_kernel
@pytest.mark.slow
def test_bench_times_inside_the_module(guest, model_path, trace_path, tmp_path):
    lakeml(
        "bench", "--model", model_path, "--rows", trace_path, "--target", "guest", "--out", tmp_path
    )
    results = pd.read_csv(tmp_path / "results.csv").pivot(
        index="policy", columns="metric", values="value"
    )
    assert set(results.index) == {"lakeml", "lakeml-int16", "lakeml-scalar", "dense-int64"}
    assert (results.ns_batch1 > 0).all() and (results.agreement > 0.99).all()
    assert "inside the module" in (tmp_path / "report.html").read_text()


def renamed(net, *names):
    return dataclasses.replace(net, features=list(names)).image()


def test_a_refused_push_leaves_the_old_model_serving(kernel, model, sched):
    good = model.image
    with pytest.raises(LakemlError, match="no field table"):
        kernel.slots.push("sched", good)
    table = resolve_on(kernel, sched.probe).pack()
    generation = kernel.slots.push("sched", good, table)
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
            kernel.slots.push("sched", image)
        assert caught.value.errno == code

    fewer = {name: text for name, text in sched.probe.fields.items() if name != "buddy_hot"}
    with pytest.raises(LakemlError, match="cannot supply the feature 'buddy_hot'"):
        kernel.slots.push(
            "sched", good, resolve_on(kernel, dataclasses.replace(sched.probe, fields=fewer)).pack()
        )
    with pytest.raises(LakemlError, match="size does not match"):
        kernel.slots.push("sched", good, table[:-8])

    status = kernel.slots.status("sched")
    assert (status.model, status.generation, status.previous) == (model.id, generation, None)
    assert status.fields == abi.TABLE.unpack_from(table)[3]
    rows = random_rows(model.parts.integer, 0, 50)
    assert kernel.slots.infer("sched", rows.tobytes()) == Net(good).infer(rows).tobytes()


@pytest.mark.one_kernel
def test_a_model_and_its_fields_come_and_go_together(kernel, model, tmp_path):
    probe = tmp_path / "own.yaml"
    probe.write_text("{name: own, function: can_migrate_task, label: ret, fields: {x0: p.prio}}")
    api.push(model, "sched")
    fields = kernel.slots.status("sched").fields
    api.push(api.quantize(nn.Linear(1, 1), [[0], [139]]), "sched", probe=probe)
    assert kernel.slots.status("sched").fields == len(["x0", "label"])
    kernel.slots.rollback("sched")
    assert (kernel.slots.status("sched").model, kernel.slots.status("sched").fields) == (
        model.id,
        fields,
    )


@pytest.mark.one_kernel
def test_a_setting_goes_back_when_its_last_owner_is_done(kernel):
    path = HARMLESS
    kernel.settings.declare("other", {path: "1"})
    with kernel.settings.applied({path: "1"}):
        kernel.settings.apply("other", keep=True)
    assert inside(kernel, "cat", path)[1] == "1\n"
    kernel.settings.restore("other")
    assert inside(kernel, "cat", path)[1] == "0\n"


def test_a_wrong_abi_and_a_caller_without_cap_sys_admin_are_refused(kernel):
    status, output = inside(
        kernel, kernel.python, "-I", ROOT / "tests/kernel/refused.py", GUEST_COPY
    )
    answers = dict(line.split(" ", 1) for line in output.splitlines())
    assert status == 0, output
    assert answers.pop("abi").startswith(f"{errno.EPROTO} the caller has ABI version")
    assert set(answers) == {"open", "netlink", "inherited"}
    assert all(a.startswith(f"{errno.EPERM} ") and "CAP_SYS_ADMIN" in a for a in answers.values())


@pytest.mark.one_kernel
@pytest.mark.slow
def test_the_commands_push_shadow_and_roll_back(kernel, model, model_path, tmp_path):
    def sched_status():
        slots = json.loads(lakeml("status", "--json").stdout)["slots"]
        return next(slot for slot in slots if slot["slot"] == "sched")

    def setting():
        return inside(kernel, "cat", HARMLESS)[1]

    probe = tmp_path / "sched.yaml"
    shipped = (ROOT / "conf/probe/sched.yaml").read_text()
    probe.write_text(shipped.replace("settings:\n", f"settings:\n  {HARMLESS}: '1'\n"))
    assert "did you mean sched" in refusal("push", model_path, "--slot", "shed")
    assert "no earlier model" in refusal("rollback", "--slot", "sched")
    assert api.push(model, "sched", probe=probe) == 1
    lakeml("mode", "shadow", "--slot", "sched")
    lakeml("guest", "run", "--", "hackbench", "-g", "1", "-T", "-l", "20")
    status = sched_status()
    assert (status["mode"], status["model"], setting()) == ("shadow", model.id, "1\n")
    # Outside its calibrated range the model decides as the float one does, which may be wrong.
    counters = status["counters"]
    assert counters["agreed"] > 0.9 * (counters["scored"] - counters["out_of_range"]) > 0

    assert "is in use" in refusal("run", "experiment=mllb", cwd=tmp_path)

    other = api.quantize(model.to_torch(), np.eye(15), model.features, precision="int16")
    other.save(tmp_path / "other.safetensors")
    lakeml("push", tmp_path / "other.safetensors", "--slot", "sched")
    assert other.id in lakeml("status").stdout
    lakeml("rollback", "--slot", "sched")
    lakeml("mode", "off", "--slot", "sched")
    status = sched_status()
    assert (status["mode"], status["model"], status["previous"]) == ("off", model.id, other.id)
    assert setting() == "0\n"


@pytest.mark.one_kernel
@pytest.mark.slow
def test_the_local_target_loads_the_modules_itself(kernel, model, model_path):
    kernel.modules.unload()
    status, output = inside(
        kernel, "lakeml", "push", model_path, "--slot", "sched", "--target", "local"
    )
    assert status == 0, output
    assert kernel.slots.status("sched").model == model.id


@pytest.mark.one_kernel
def test_a_command_feels_local(kernel):
    script = "cat; pwd; uname -r >&2; test -c /dev/lakeml && exit 3"
    done = lakeml("guest", "run", "--", "sh", "-c", script, input="hi\n", check=False, cwd=ROOT)
    assert (done.returncode, done.stdout) == (3, f"hi\n{ROOT}\n")
    assert done.stderr == f"{kernel.machine.release}\n"
    assert lakeml("guest", "shell", input="echo $((6 * 7))").stdout == "42\n"
    assert "has cpus 4, not 8" in refusal("guest", "--cpus", "8", "up")
    assert "no such program" in refusal("guest", "run", "--", "no-such-tool")


@pytest.mark.one_kernel
def test_a_module_that_does_not_build_or_load_is_named_and_the_others_work(
    kernel, model, model_path, monkeypatch, tmp_path
):
    files, _ = kernel.modules.build([])
    broken = tmp_path / "lakeml_readahead.ko"
    image = Path(files[0]).with_name(broken.name).read_bytes()
    broken.write_bytes(image.replace(b"lakeml_hook_register", b"lakeml_hook_xxgister"))
    files = [file for file in files if Path(file).stem not in (broken.stem, "lakeml_tiering")]
    failures = {"lakeml_tiering": "it does not build (scan.c:1: error: broken)"}
    monkeypatch.setattr(kernel.modules, "build", lambda modules: ([*files, str(broken)], failures))
    kernel.modules.unload()
    kernel.modules.load(keep=True)

    missing = kernel.modules.missing()
    assert missing.keys() == {"lakeml_readahead", "lakeml_tiering"}
    assert "Unknown symbol lakeml_hook_xxgister" in missing["lakeml_readahead"]
    assert f"lakeml_tiering is missing: {failures['lakeml_tiering']}" in lakeml("status").stdout
    with pytest.raises(LakemlError, match=r"lakeml_tiering is missing.*error: broken"):
        kernel.slots.status("tiering")
    api.push(model, "sched", "guest")
    assert kernel.slots.status("sched").model == model.id
    # That push had the real files, so nothing is missing now.
    assert not kernel.modules.missing()


def test_a_warning_in_the_log_fails_the_run_and_is_shown(kernel):
    with pytest.raises(KernelFailure, match="something odd") as caught:
        inside(kernel, "sh", "-c", "echo '<6>fine' >/dev/kmsg; echo '<4>something odd' >/dev/kmsg")
    assert caught.value.log == "something odd"
