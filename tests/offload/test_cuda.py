import ast
import os
import re
import struct
import subprocess
import sys

import pytest

from lakeml import LakemlError
from lakeml.offload import cuda
from lakeml.offload.caller import started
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
    with started(None, BARE) as caller:
        for call in (call for call in CALLS.values() if call.needs_gpu):
            kinds = [kind for kind, _ in call.arguments if kind not in (*OUTPUTS, "SIZE")]
            given = [b"x" if kind in BUFFERS else 0 for kind in kinds]
            assert code_of(caller, call.name, *given) == cuda.NO_DEVICE


@pytest.mark.parametrize("driver", ["fake", *["real"] * cuda.exists()])
def test_a_kernel_is_launched_through_nvidias_bindings(driver, tmp_path, monkeypatch):
    if driver == "fake":
        monkeypatch.setenv("LD_LIBRARY_PATH", fake_cuda(tmp_path))
    with started(None, BARE) as caller:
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
