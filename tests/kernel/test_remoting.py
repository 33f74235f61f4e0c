import json
import os
import runpy
import sys
import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

from lakeml import LakemlError, read_trace
from lakeml.collect.recorder import record
from lakeml.config import loading
from lakeml.config.schema import WorkloadConfig
from lakeml.kernel.abi import Mode
from lakeml.kernel.build import build_project_modules
from lakeml.offload import services
from lakeml.offload.caller import KernelCaller
from lakeml.offload.options import ServiceSettings
from lakeml.subsystems.blockio.disks import open_disks
from lakeml.subsystems.blockio.mirror import Mirror
from lakeml.subsystems.blockio.params import DiskConfig
from lakeml.subsystems.lake import volume
from lakeml.target.connect import connect_kernel
from lakeml.target.kernels import guest_kernel
from support import ROOT, above, fake_cuda, lakeml, refusal, start_until, until

pytestmark = pytest.mark.kernel

EXAMPLE, FILES = ROOT / "examples/worker", "/sys/kernel/debug/worker_example"
FIFO, CHANNELS = "/run/lakeml-test-workers", ("ring", "netlink", "signal")
LONG_DEADLINE = {"deadline_us": 60 * 10**6}
KILLS = int(os.environ.get("LAKEML_TEST_KILLS", 6))
RULE = above("size_bytes", 8192)
EVENTS = [0, 9, 0, 0, 30, 1, 5, 5, 5]
ROWS, VECTORS = torch.arange(12).view(3, 4), torch.tensor([0] * 3 + EVENTS).unfold(0, 4, 1).flip(1)


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(4)
    return runpy.run_path(EXAMPLE / "model.py")["Attention"]().eval().requires_grad_(False)


@pytest.fixture(scope="module")
def forker(guest, network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    safetensors.torch.save_model(network, folder / "weights")
    RULE.save(folder / "rule")
    models = [f"example={EXAMPLE}/model.py:Attention@{folder}/weights"]
    models += [f"m.{index}={folder}/rule" for index in range(2)]
    answers = {str(x.tolist()): network(x[None].float())[0].tolist() for x in (*ROWS, *VECTORS)}
    (folder / "answers").write_text(json.dumps(answers))
    argv = [sys.executable, str(ROOT / "tests/kernel/workers.py"), FIFO, f"{folder}/answers"]
    argv += models if os.environ.get("LAKEML_TEST_TORCH") else []
    with (
        connect_kernel("guest") as own,
        own.programs.finally_running("rm", "-f", FIFO),
        own.programs.in_background(WorkloadConfig.running("workers", argv)) as has_ended,
    ):
        while not has_ended() and not own.files.exists(FIFO):
            time.sleep(0.5)
        yield


@pytest.fixture
def worker(forker, kernel):
    @contextmanager
    def on(channel="ring"):
        kernel.settings.write({FIFO: channel})
        pid = until(lambda: (link := services.status(kernel)[0]).device and link.pid)
        try:
            yield pid
        finally:
            kernel.programs.run("kill", "-KILL", str(pid))
            until(lambda: not services.status(kernel)[0].device)

    return on


@pytest.fixture(scope="module")
def built(guest):
    linux = guest_kernel(guest.series)
    return build_project_modules(EXAMPLE, linux.release, linux.headers)[0]


@pytest.fixture
def example(built, kernel):
    """Load the example module, and yield a function that reads one of its debugfs files."""
    kernel.programs.run("insmod", str(built))
    with kernel.programs.finally_running("rmmod", "worker_example"):
        yield lambda name: kernel.programs.run("cat", f"{FILES}/{name}").decode()


def is_idle(kernel):
    link = services.status(kernel)[0]
    return link.used == link.in_flight == 0


@pytest.mark.live_on("latest")
def test_a_module_gets_pytorchs_answers_by_each_channel(kernel, worker, example, network):
    expected = network(ROWS.float()).numpy().ravel()
    for channel in CHANNELS:
        with worker(channel):
            found = np.array(example("predict").split(), int) / 1e6
            assert found == pytest.approx(expected, abs=1e-5)
            assert example("cuda") == "CUDA error 100\n"
    with pytest.raises(LakemlError, match="No such device"):
        example("predict")

    with worker() as pid:
        kernel.programs.run("kill", "-STOP", str(pid))
        with pytest.raises(LakemlError, match="did not answer in time"):
            KernelCaller(kernel).call("stage", bytes(100), timeout_s=0.05)
        with pytest.raises(LakemlError, match="region is full"):
            KernelCaller(kernel).call("stage", bytes(8 << 20))
        assert not is_idle(kernel)
        kernel.programs.run("kill", "-CONT", str(pid))
        until(lambda: is_idle(kernel))
        assert services.status(kernel)[0].dropped == 1


def test_a_registry_is_batched_by_size_and_by_time_under_a_policy_in_ebpf(
    kernel, worker, example, network, tmp_path
):
    def batches(*values):
        script = f'for each in "$@"; do echo $each > {FILES}/event; done'
        before = sum(services.find(kernel, "example").rows.values())
        kernel.programs.run("sh", "-c", script, "sh", *map(str, values))
        until(lambda: sum(services.find(kernel, "example").rows.values()) == before + len(values))
        return [line.split() for line in until(lambda: example("batches")).splitlines()]

    classes = list(map(str, network(VECTORS.float()).argmax(1).tolist()))
    assert len(set(classes)) == 2
    with worker():
        services.configure(
            kernel, "example", ServiceSettings("worker", batch=4, wait_us=10**6, **LONG_DEADLINE)
        )
        assert batches(*EVENTS[:4]) == [["worker", *classes[:4]]]
        assert batches(*EVENTS[4:6]) == [["worker", *classes[4:6]]]

        services.install(kernel, "example", EXAMPLE / "policy.c")
        assert services.find(kernel, "example").program and batches(5) == [["none"]]
        (wild := tmp_path / "wild.c").write_text(
            "LAKEML_POLICY_PROGRAM int choose(struct lakeml_choice *c) { return c[1].batch; }"
        )
        with pytest.raises(LakemlError, match="refused") as refused:
            services.install(kernel, "example", wild)
        assert "invalid bpf_context access" in refused.value.log and batches(5) == [["none"]]
        services.install(kernel, "example", None)
        assert batches(5) == [["worker", classes[8]]]
    assert batches(5) == [["none"]]


@pytest.fixture
def aead_user(kernel):
    kernel.programs.run("insmod", *kernel.modules.build_project(ROOT / "tests/kernel/aead_user"))
    with kernel.programs.finally_running("rmmod", "aead_user"):
        yield


@pytest.mark.every_kernel
def test_the_cipher_passes_the_vectors_with_a_worker_and_without(kernel, worker, aead_user):
    def check():
        script = ROOT / "tests/kernel/cipher_checks.py"
        kernel.programs.run("env", f"PYTHONPATH={ROOT}/tests", sys.executable, "-S", str(script))
        return services.find(kernel, volume.SERVICE)

    services.configure(kernel, volume.SERVICE, ServiceSettings("worker", **LONG_DEADLINE))
    with worker() as pid:
        # 54 requests are the vectors', and 10 of the 20 others ask for the kernel's cipher.
        assert check().rows == {"none": 0, "engine": 0, "worker": 64}
        services.configure(kernel, volume.SERVICE, ServiceSettings("worker", deadline_us=1000))
        kernel.programs.run("kill", "-STOP", str(pid))
        assert check().fallbacks == 64
    assert check().fallbacks == 64 and is_idle(kernel)


@contextmanager
def verifying(kernel, path):
    """Have fio write and verify the device for as long as the block lasts."""
    stop = "/run/lakeml-test-stop"
    job = f"fio --name=v --filename={path} --direct=1 --ioengine=libaio --iodepth=16 --size=1M"
    job += " --rw=randwrite --bsrange=4k-16k --verify=crc32c --verify_backlog=16 --verify_fatal=1"
    job += f" --time_based --runtime=1h --trigger-file={stop} --aux-path=/run"
    with kernel.programs.in_background(WorkloadConfig.running("fio", job.split())) as has_ended:
        yield
        kernel.programs.run("touch", stop)
        until(has_ended)


@contextmanager
def mirrored(kernel):
    with (
        open_disks(kernel, DiskConfig(slowdown=10), 2, seed=0, mib=8) as disks,
        Mirror("m", disks.paths, disks.capacity).created(kernel) as mirror,
    ):
        kernel.slots.push("m.0", RULE.image)
        # The other has no model but the worker's, so its reads fall back to the heuristic.
        for slot in mirror.slots:
            kernel.slots.set_mode(slot, Mode.ENFORCE, keep=True)
            services.configure(kernel, slot, ServiceSettings("worker", **LONG_DEADLINE))
        yield mirror.path, "m.0"
        assert mirror.rerouted_reads(kernel)
        kernel.slots.push("m.0", RULE.image)
        policies = [services.find(kernel, slot).settings.policy for slot in mirror.slots]
        assert policies == ["engine", "worker"]


@contextmanager
def encrypted(kernel):
    services.configure(kernel, volume.SERVICE, ServiceSettings("worker", **LONG_DEADLINE))
    with (
        volume.create_integrity_disk(kernel, 1) as disk,
        volume.open_crypt(kernel, disk, 1, volume.CIPHER, bytes(range(32))) as path,
    ):
        yield path, volume.SERVICE


@pytest.mark.parametrize("device", [pytest.param(mirrored, marks=pytest.mark.debug_too), encrypted])
@pytest.mark.slow
def test_no_io_is_lost_while_the_worker_is_killed(kernel, worker, device):
    def service():
        return services.find(kernel, name)

    with device(kernel) as (path, name), verifying(kernel, path):
        for kill in range(KILLS):
            before = service().rows["worker"]
            with worker(CHANNELS[kill % 3]) as pid:
                until(lambda before=before: service().rows["worker"] > before)
                if kill % 2:
                    kernel.programs.run("kill", "-STOP", str(pid))
                    until(lambda: services.status(kernel)[0].in_flight)
        assert service().fallbacks
    assert is_idle(kernel) and not services.status(kernel)[0].timeouts


@pytest.mark.one_kernel
@pytest.mark.slow
def test_the_commands_serve_cuda_to_a_module(kernel, example, tmp_path):
    env = os.environ | {"LD_LIBRARY_PATH": fake_cuda(tmp_path)}
    child = start_until("Serving on", "worker", "--no-torch", "--channel", "netlink", env=env)
    try:
        assert example("cuda") == "0 1 4 9 16 25 36 49 at 37%\n"
        assert "without PyTorch" in refusal("offload", "register", "net", "net.safetensors")
        assert "did you mean example" in refusal("offload", "set", "exampel", "--batch", "2")
        lakeml("offload", "set", "example", "--policy", "none", "--batch", "7")
        status = json.loads(lakeml("offload", "status", "--json").stdout)
        assert status["worker"]["channel"] == "netlink" and status["worker"]["calls"] > 10
        assert status["services"][-1]["settings"]["batch"] == 7
    finally:
        child.terminate()
        child.communicate()
    until(lambda: not services.status(kernel)[0].device)


@pytest.mark.one_kernel
@pytest.mark.slow
def test_each_cipher_reads_the_volume_that_another_wrote(guest, tmp_path):
    options = ["encryption.mib=1", "encryption.block_kib=[256]", "seeds=1"]
    options.append("encryption.policies=[kernel,worker,worker+kernel]")
    lakeml("run", "experiment=encryption", *options, f"hydra.run.dir={tmp_path}")
    results = pd.read_csv(tmp_path / "results.csv").query("metric == 'worker_share'")
    assert results.value.tolist() == pytest.approx([0, 1, 0.5], abs=0.05)
    assert "No GPU was measured" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_the_probe_counts_each_system_call_of_the_chosen_processes(kernel, tmp_path):
    command = "workload.command=dd if=/dev/zero of=/dev/null bs=1 count=1000"
    options = ["workload=command", command, "syscalls.prefixes=[dd]", "syscalls.window=8"]
    record(kernel, loading.compose(["probe=syscalls", *options]), tmp_path / "t.parquet")
    trace = read_trace(tmp_path / "t.parquet")
    assert set(trace.comm) == {"dd"} and trace.page_faults.sum() > 0
    assert trace.filter(like="sys_").sum(axis=1).tolist() == trace.calls.tolist()
    # The loader reads a little, and dd writes its summary.
    assert 1000 <= trace.sys_0.sum() < 1010 and 1000 <= trace.sys_1.sum() < 1010
