import os
import signal

import pytest
from hypothesis import HealthCheck, settings

import lakeml
from lakeml.schema import ModelConfig, QuantizeConfig
from lakeml.target.kernels import DEFAULT_KERNEL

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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def is_wanted(item):
        series = getattr(item, "callspec", None) and item.callspec.params.get("guest")
        if item.get_closest_marker("debug_kernel"):
            return series == "debug"
        return not item.get_closest_marker("one_kernel") or series in (DEFAULT_KERNEL, "debug")

    items[:] = filter(is_wanted, items)
    # One worker runs the guests, one at a time, while the other runs the rest.
    for item in items:
        if item.get_closest_marker("kernel"):
            item.add_marker(pytest.mark.xdist_group("guest"))
        series = getattr(item, "callspec", None) and item.callspec.params.get("guest")
        if series not in (None, DEFAULT_KERNEL, "debug") and not item.get_closest_marker(
            "every_kernel"
        ):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def trace_path():
    return lakeml.bundled_trace("sched-6.12")


@pytest.fixture(scope="session")
def data(trace_path):
    return lakeml.dataset(trace_path, "mllb")


@pytest.fixture(scope="session")
def model(data):
    from lakeml.models.training import train

    return train(data, ModelConfig([10], learning_rate=0.01, max_epochs=3), QuantizeConfig(), 0)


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
