import ast
import os
import re
import struct
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from lakeml import LakemlError
from lakeml.offload import cuda, tensors
from lakeml.offload.caller import run_worker
from lakeml.offload.calls import BUFFERS, CALLS, OUTPUTS
from lakeml.offload.options import WorkerConfig
from lakeml.offload.usage import Gpu
from support import ROOT, fake_cuda

BARE = WorkerConfig(torch=False, region_mib=1)
_EXAMPLE = (ROOT / "examples/worker/cuda.c").read_text()
PTX = ast.literal_eval("(" + re.search(r'ptx\[\] =(.*?");\n', _EXAMPLE, re.S)[1] + ")").encode()


def code_of(caller, *arguments):
    with pytest.raises(LakemlError, match="CUDA error") as failure:
        caller.call(*arguments)
    return -failure.value.errno


@pytest.mark.skipif(cuda.exists(), reason="this machine has a GPU")
def test_without_a_gpu_every_call_gives_no_device():
    with run_worker(None, BARE) as caller:
        for call in (call for call in CALLS.values() if call.needs_gpu):
            kinds = [kind for kind, _ in call.arguments if kind not in (*OUTPUTS, "SIZE")]
            given = [b"x" if kind in BUFFERS else 0 for kind in kinds]
            assert code_of(caller, call.name, *given) == cuda.NO_DEVICE


@pytest.mark.parametrize("driver", ["12000", "13000", *["real"] * cuda.exists()])
def test_a_kernel_is_launched_through_nvidias_bindings(driver, tmp_path, monkeypatch):
    if driver != "real":
        monkeypatch.setenv("FAKE_VERSION", driver)
        monkeypatch.setenv("LD_LIBRARY_PATH", fake_cuda(tmp_path))
    with run_worker(None, BARE) as caller:
        call = caller.call
        assert call("cuInit", 0) == [] and call("cuDeviceGetCount")[0] >= 1
        (device,) = call("cuDeviceGet", 0)
        call("cuCtxSetCurrent", *call("cuDevicePrimaryCtxRetain", device))
        (module,), (stream,) = call("cuModuleLoadData", PTX), call("cuStreamCreate", 0)
        (square,), (at,) = call("cuModuleGetFunction", module, b"square"), call("cuMemAlloc", 16)
        call("cuMemcpyHtoD", at, struct.pack("4I", 2, 3, 4, 5))
        call("cuLaunchKernel", square, 1, 1, 1, 3, 1, 1, 0, stream, struct.pack("Q", at))
        call("cuStreamSynchronize", stream)
        assert call("cuMemcpyDtoH", bytes(16), at) == [struct.pack("4I", 4, 9, 16, 5)]
        call("cuMemcpyHtoDAsync", at, b"abcd", stream)
        assert call("cuMemcpyDtoHAsync", bytes(4), at, stream) == [b"abcd"]
        assert all(0 <= rate <= 100 for rate in call("nvmlDeviceGetUtilizationRates", 0))

        assert call("cuDeviceGet", 0) == [device]
        assert code_of(caller, "cuModuleGetFunction", module, b"cube") == 500
        assert code_of(caller, "nvmlDeviceGetUtilizationRates", 99) == cuda.INVALID_DEVICE
        for name, *arguments in [("cuCtxSynchronize",), ("cuMemFree", at)]:
            call(name, *arguments)
        for name, handle in {"cuStreamDestroy": stream, "cuModuleUnload": module}.items():
            call(name, handle)
            assert code_of(caller, name, handle) == cuda.INVALID_HANDLE
        launch = ("cuLaunchKernel", square, 1, 1, 1, 0, 1, 1, 0, 0, bytes(8))
        assert code_of(caller, *launch) == cuda.INVALID_HANDLE
        call("cuDevicePrimaryCtxRelease", device)


def test_a_gpus_utilisation_counts_only_while_another_process_has_it(tmp_path):
    script = (
        "import os; from lakeml.offload.usage import Gpu; used = Gpu('GPU-0')\n"
        "for os.environ['FAKE_PROCESSES'] in '12': print(used())"
    )
    env = os.environ | {"LD_LIBRARY_PATH": fake_cuda(tmp_path), "FAKE_PROCESSES": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env) == b"0\n370000\n"


@pytest.mark.skipif(cuda.exists(), reason="this machine has NVML")
def test_without_nvml_a_gpu_counts_as_free(capsys):
    assert Gpu("GPU-0")() == 0 and "counts as free" in capsys.readouterr().err
    with pytest.raises(cuda.Failure) as failure:
        cuda.call("nvmlDeviceGetUtilizationRates", 0)
    assert failure.value.code == cuda.NOT_SUPPORTED


def test_without_the_bindings_the_worker_names_those_for_its_driver(tmp_path, monkeypatch, capfd):
    (tmp_path / "cuda.py").touch()  # It hides the installed package.
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("LD_LIBRARY_PATH", fake_cuda(tmp_path))
    monkeypatch.setenv("FAKE_VERSION", "12040")
    with run_worker(None, BARE) as caller:
        assert [code_of(caller, "cuInit", 0) for _ in range(2)] == [cuda.NOT_SUPPORTED] * 2
        assert caller.call("nvmlDeviceGetUtilizationRates", 0) == [37, 5]
    assert capfd.readouterr().err.count("pip install 'cuda-bindings==12.*'") == 1


def test_a_driver_too_old_for_the_bindings_is_explained(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("LD_LIBRARY_PATH", fake_cuda(tmp_path))
    monkeypatch.setenv("FAKE_VERSION", "1000")
    with run_worker(None, BARE) as caller:
        assert code_of(caller, "cuInit", 0) == cuda.NOT_SUPPORTED
    assert "bindings do not fit this driver" in capfd.readouterr().err


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Set up a driver, a PCI device and a build of PyTorch that finds no GPU."""

    def set_up(driver=True, device=("0x10de", "0x030200"), built_for="13.0", **variables):
        library = tmp_path / "fake.so"
        if driver:
            os.rename(f"{fake_cuda(tmp_path)}/libcuda.so.1", library)
        (slot := tmp_path / "pci/0000:01:00.0").mkdir(parents=True)
        for name, value in zip(("vendor", "class"), device, strict=True):
            (slot / name).write_text(f"{value}\n")
        monkeypatch.setattr(cuda, "_DRIVER", str(library))
        monkeypatch.setattr(cuda, "_PCI_DEVICES", slot.parent)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch, "version", SimpleNamespace(cuda=built_for))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    for name in ("_init_result", "driver_problem"):
        monkeypatch.setattr(cuda, name, getattr(cuda, name).__wrapped__)
    return set_up


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ({"driver": False}, "has an NVIDIA GPU, but .* install NVIDIA's driver"),
        ({"FAKE_INIT": "100", "CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES is ''"),
        ({"FAKE_INIT": "100"}, "cuInit failed with error 100 .*nvidia-smi"),
        ({"FAKE_INIT": "803"}, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH.*reboot"),
        ({"FAKE_INIT": "34"}, "stubs folder"),
        ({"built_for": None}, "built without CUDA: install a build for CUDA 13"),
        ({"FAKE_VERSION": "12040"}, r"is for CUDA 13\.0, and the driver only for CUDA 12\.4"),
        ({"FAKE_VERSION": "12040", "built_for": "12.8"}, "cannot start CUDA"),
    ],
)
def test_falling_back_to_the_cpu_is_explained(machine, capsys, state, reason):
    machine(**state)
    assert tensors._device("cpu").type == "cpu" and not capsys.readouterr().err
    assert tensors._device("auto").type == "cpu"
    assert re.fullmatch(
        f"The worker runs on the CPU, because .*{reason}.*\n", capsys.readouterr().err
    )


@pytest.mark.parametrize("device", [("0x8086", "0x030000"), ("0x10de", "0x040300")])
@pytest.mark.parametrize("driver", [False, True])
def test_a_machine_without_a_gpu_needs_no_explanation(machine, capsys, driver, device):
    machine(driver, device, FAKE_INIT="100")
    assert tensors._device("auto").type == "cpu" and not capsys.readouterr().err


@pytest.mark.skipif(cuda.exists(), reason="this machine has a GPU")
def test_asking_for_a_gpu_that_cannot_be_used_gives_the_cause(machine):
    machine(FAKE_INIT="803")
    with pytest.raises(LakemlError, match="no device 'cuda' here: cuInit failed with error 803"):
        tensors._device("cuda")
