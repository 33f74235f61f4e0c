"""The experiment `probe` in a guest, and the emulated network that tcp_rtt runs on."""

from contextlib import suppress

import pytest

from lakeml import LakemlError, read_results, read_trace
from lakeml.target.connect import connect_kernel
from lakeml.target.links import Link, emulated_network
from support import lakeml

SHORT = ["experiment=probe", "seeds=1", "model.max_epochs=20", "hydra.run.dir=run"]


def scores(folder, *overrides):
    lakeml("run", *SHORT, *overrides, cwd=folder)
    return read_results(folder / "run").set_index(["policy", "metric"]).value


def namespaces(kernel):
    return kernel.programs.run("ip", "netns", "list").decode()


@pytest.mark.slow
def test_round_trip_times_are_recorded_learned_and_scored_live(kernel, tmp_path):
    senders = "transfers.senders=['--time=60']"
    options = ["workload.seconds=8", "transfers.delays_ms=[30,60]", senders]
    value = scores(tmp_path, "probe=tcp_rtt", *options)
    assert read_trace(tmp_path / "run/trace.parquet").rtt_us.min() >= 30_000
    assert value["last", "mae"] > 0 and value["lakeml", "live_mae"] > 0
    assert "lakeml-" not in namespaces(kernel)


@pytest.mark.slow
@pytest.mark.parametrize("probe", ["file_reuse", "run_burst"])
def test_a_bundled_question_is_learned_and_scored_live(kernel, tmp_path, probe):
    value = scores(tmp_path, f"probe={probe}", "workload.seconds=15")
    assert min(value["lakeml", f"{live}balanced_accuracy"] for live in ("", "live_")) > 0.6


@pytest.mark.one_kernel
def test_the_runner_removes_a_network_that_its_client_has_left(guest):
    with connect_kernel("guest") as kernel:
        never_left = emulated_network(kernel, Link(10, 20, 50, loss_percent=1))
        router = never_left.__enter__().router
        queues = kernel.programs.run("tc", "-n", router, "qdisc").decode()
        assert "limit 50 loss 1% rate 10Mbit" in queues and "delay 20ms" in queues
    with connect_kernel("guest") as kernel:
        assert router not in namespaces(kernel)
    # Its own cleanup finds the connection closed.
    with suppress(LakemlError):
        never_left.__exit__(None, None, None)
