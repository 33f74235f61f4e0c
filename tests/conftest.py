import os
import signal

import pytest
from hypothesis import HealthCheck, settings

import lakeml
from lakeml.config.schema import ModelConfig, QuantizeConfig
from support import TESTED_KERNELS

settings.register_profile(
    "lakeml", deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("lakeml")

# Beside a guest, threads that spin while they wait for each other make training crawl.
os.environ["OMP_NUM_THREADS"] = "1"

# A shell ignores Ctrl-C in a background job, and tests send it to what they start.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Tests never see, or end, a guest that the user keeps.
os.environ["LAKEML_GUEST"] = f"test-{os.getpid()}"


def _kernel_of(item):
    return getattr(item, "callspec", None) and item.callspec.params.get("guest")


def _is_live(item):
    """A test that boots its own guest is marked with the kernel that it chooses itself."""
    marker = item.get_closest_marker("live_on")
    return marker and _kernel_of(item) in (None, *marker.args)


def _is_wanted(item):
    if item.get_closest_marker("debug_kernel"):
        return _kernel_of(item) == "debug"
    is_first = _kernel_of(item) in (TESTED_KERNELS[0], "debug")
    return is_first or _is_live(item) or not item.get_closest_marker("one_kernel")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = filter(_is_wanted, items)
    for item in items:
        # One worker runs the guests, one at a time, while the other runs the rest.
        if item.get_closest_marker("kernel") or "guest" in item.fixturenames:
            item.add_marker(pytest.mark.kernel)
            item.add_marker(pytest.mark.xdist_group("guest"))
        is_first = _kernel_of(item) in (None, TESTED_KERNELS[0], "debug")
        if not is_first and not item.get_closest_marker("every_kernel"):
            item.add_marker(pytest.mark.slow)
        if _is_live(item):
            item.add_marker(pytest.mark.live)


@pytest.fixture(scope="session")
def trace_path():
    return lakeml.bundled_trace("sched-6.12")


@pytest.fixture(scope="session")
def data(trace_path):
    return lakeml.dataset(trace_path, "mllb")


@pytest.fixture(scope="session")
def model(data):
    from lakeml.models.training import train

    return train(
        data, ModelConfig(hidden=[10], learning_rate=0.01, max_epochs=3), QuantizeConfig(), 0
    )


@pytest.fixture(scope="session")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "mllb.safetensors"
    model.save(path)
    return path


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    """With a guest's last words, or a compiler's."""
    report = yield
    if call.excinfo and isinstance(call.excinfo.value, lakeml.LakemlError):
        report.sections.append(("log", call.excinfo.value.log))
    return report
