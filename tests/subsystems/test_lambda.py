"""The λ calls with the target none, the dispatcher, and experiment=sbpf."""

import errno
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import lakeml as api
import lambda_checks
from experiment_checks import assert_model_keys_apply, assert_refused, run_experiment
from lakeml import lab
from lakeml.config import loading
from lakeml.errors import LakemlError
from lakeml.subsystems.lambdaio import applications, calls, compiler, tpch
from lakeml.subsystems.lambdaio.abi import Side
from lakeml.subsystems.lambdaio.dispatcher import FEATURES, Profile, Request
from lakeml.subsystems.lambdaio.drive import Drive
from lakeml.subsystems.lambdaio.params import APPLICATIONS, MODES, SbpfConfig, Stream
from lakeml.subsystems.lambdaio.plan import plan_comparisons
from lakeml.subsystems.lambdaio.policies import decider, training_examples
from lakeml.subsystems.lambdaio.simulator import Cost, Simulation
from support import lakeml, refusal

MIB = 1 << 20


@pytest.fixture
def flip(tmp_path):
    (tmp_path / "flip").write_text(lambda_checks.FLIP)
    with calls.load(tmp_path / "flip", target="none", budget=3_000_000, drive=Drive()) as loaded:
        yield loaded


@pytest.mark.parametrize("check", lambda_checks.ON_ANY_TARGET)
def test_both_sides_see_the_same_file(check, flip, tmp_path):
    check(flip, tmp_path)


def test_arrays_in_and_out_and_clear_errors(flip, tmp_path):
    with open(tmp_path / "file", "w+b") as file:
        values = np.arange(12, dtype=np.int16).reshape(3, 4)
        assert flip.pwrite(file, values.T) == 24
        file.seek(24)
        file.write(b"\xff\xff")
        assert flip.pread(file, 99, dtype=np.int16).tolist() == [*values.T.ravel(), 0]
        for call, words in [
            (lambda: flip.pread(file, 3, dtype=np.int16), "no whole number"),
            (lambda: flip.pread(file, -1), "length is -1"),
            (lambda: flip.pread(file, 1 << 40), "choose 0 to"),
            (lambda: flip.pread(file, 1.5), "whole number"),
            (lambda: flip.pread("file", 1), "descriptor"),
            (lambda: flip.pread(file, 1, side="host"), "kernel"),
            (lambda: flip.pwrite(file, "text"), "bytes or a NumPy array"),
            (lambda: flip.pwrite(file, np.array([None])), "objects"),
        ]:
            with pytest.raises(LakemlError, match=words):
                call()
        with calls.load(tmp_path / "flip", target="none") as alone:
            assert alone.pread(file.fileno(), 1) == b"\0"
            with lambda_checks.failing(errno.ENODEV):
                alone.pread(file, 1, side="device")
        with pytest.raises(LakemlError, match="unloaded"):
            alone.pread(file, 1)


@pytest.mark.parametrize("pattern", [b"x", b"ab", b"abcabcabd", b"\xe9" * 256])
def test_grep_finds_a_pattern_at_every_place_and_not_across_rows(pattern, tmp_path):
    places = [*range(20), *range(4096 - len(pattern) - 20, 4096 - len(pattern) + 2)]
    rows = [(b"abc" * 1400)[:at].replace(pattern, b"." * len(pattern)) + pattern for at in places]
    rows = [row.ljust(4096, b".")[:4096] for row in rows]
    (tmp_path / "rows").write_bytes(b"".join(rows))
    grep = calls.load(compiler.bundled("grep")[0], {"pattern": pattern}, target="none")
    with open(tmp_path / "rows", "rb") as file:
        assert grep.pread(file, MIB, dtype=np.int64).tolist() == [r.find(pattern) for r in rows]


def test_the_data_is_varied():
    apps = {name: applications.generate(name, 2 * MIB, 0) for name in (*APPLICATIONS, tpch.NAME)}
    outputs = {name: app.expected_output(app.data) for name, app in apps.items()}
    assert np.mean(np.frombuffer(apps["stats32"].data, np.int32) == 0) < 0.001
    offsets = np.frombuffer(outputs["grep"], np.int64)
    assert 0.2 < np.mean(offsets >= 0) < 0.5 and 1500 < np.median(offsets[offsets >= 0]) < 2600
    assert len(outputs["bitmap"]) == 2 * MIB > 20 * len(apps["bitmap"].data)
    # One year of nearly seven, three discounts of eleven, and 23 quantities of 50.
    assert len(outputs["q6"]) / 16 / (2 * MIB / 128) == pytest.approx(0.019, abs=0.004)
    assert tpch.revenue(np.array([(10_000, 5), (333, 7)], tpch.PASSED).tobytes()) == 5.2331


def profiled(host, device, request=None, **profiling):
    """Return a profile that has timed each side at these (I/O, compute) ns per byte."""
    profile, request = Profile(**profiling), request or Request(MIB, MIB, False, 1, 4)
    for _ in range(10):
        side, learning = profile.choose(request)
        io, compute = host if side == Side.KERNEL else device
        assert learning
        profile.learn(
            request, side, MIB * (io + compute), MIB * compute, (MIB * host[0], MIB * device[0])
        )
    return profile


def test_one_request_is_dispatched_by_the_papers_equations():
    profile = profiled(host=(0.6, 0.1), device=(0.3, 0.25))
    # The host takes 0.6 (1 - c) + 0.1, and the device 0.55.
    for cached, side in [
        (0, Side.DEVICE),
        (0.24, Side.DEVICE),
        (0.26, Side.KERNEL),
        (1, Side.KERNEL),
    ]:
        assert profile.choose(Request(MIB, int(MIB * (1 - cached)), False, 1, 4)) == (side, False)
        features = dict(zip(FEATURES, profile.features, strict=True))
        assert features["cached"] == pytest.approx(1024 * cached, abs=2)


def test_profiling_comes_round_again_and_drops_its_outliers():
    profile, request = profiled((0.6, 0.1), (0.3, 0.25), period=30), Request(MIB, MIB, False, 1, 4)
    choices = [profile.choose(request) for _ in range(30)]
    assert choices == [(Side.DEVICE, False)] * 20 + [(Side.DEVICE, True), (Side.KERNEL, True)] * 5
    for computing, side in [((0.25, 90, 0.25, 0.25, 0), Side.DEVICE), ((0.5,) * 5, Side.KERNEL)]:
        for ns in computing:
            profile.learn(request, Side.DEVICE, MIB * (0.3 + ns), MIB * ns, (0.6 * MIB, 0.3 * MIB))
        assert profile.choose(request) == (side, False)


def test_cached_requests_leave_the_devices_turns_to_requests_that_are_not():
    profile, cached = Profile(), Request(MIB, 0, False, 1, 4)
    for _ in range(500):
        assert profile.choose(cached) == (Side.KERNEL, True)
        profile.learn(cached, Side.KERNEL, MIB, MIB, (0, 0))
    sides = [profile.choose(cached._replace(uncached=MIB))[0] for _ in range(10)]
    assert sides == [Side.DEVICE, Side.KERNEL] * 5


def test_a_cached_file_is_never_read_by_the_device(flip, tmp_path):
    with lambda_checks.new_file(tmp_path, b"\1" * 100_000) as file:
        assert lambda_checks.whole(file)
        assert {flip.pread(file, MIB) for _ in range(30)} == {b"\xfe" * 100_000}
    assert flip.sides == {"kernel": 30}


def simulated(policy, ns, cache="cold", threads=8, cache_mib=0, **learned):
    # Requests that all took the same time would fall into step.
    rates = (ns * 1e-9 * np.random.default_rng(0).permutation(np.linspace(0.8, 1.2, 25))).tolist()
    cost = Cost({"kernel": rates, "direct": rates}, rates, 0.01, False)
    stream = Stream("a", policy, cache, 1000 * MIB, MIB, threads, 200, 5)
    return Simulation(Drive(), 8, **learned).run([stream], {"a": cost}, cache_mib * MIB, 0)[0]


def test_the_simulator_gives_what_arithmetic_does():
    media, link, scale = 1 / 3.52, 1 / 3.22, 1000 * MIB * 1e-9
    for options, ns in [
        ({"policy": "kernel", "threads": 1}, media + link + 0.2),
        ({"policy": "device", "threads": 1}, media + link / 100 + 0.2 / 0.34),
        ({"policy": "kernel"}, media + link),
        ({"policy": "kernel", "cache": "half", "threads": 1}, (media + link) / 2 + 0.2),
        ({"policy": "kernel", "cache": "warm", "cache_mib": 1000, "threads": 16}, 0.2 / 8),
        # A scan pushes out the end of the file before it gets there.
        ({"policy": "kernel", "cache": "warm", "cache_mib": 900}, media + link),
        ({"policy": "direct", "cache": "warm", "cache_mib": 1000}, media + link),
    ]:
        assert simulated(ns=0.2, **options).seconds == pytest.approx(
            ns * scale, rel=0.12 if options.get("threads") == 16 else 0.01
        )
    assert simulated("device", 10).seconds == pytest.approx(10 / 0.34 / 4 * scale, rel=0.02)


def test_the_simulator_charges_each_inference():
    free, charged = (
        simulated("lakeml", 0.2, threads=1, decide=lambda _, side: side, inference_s=seconds)
        for seconds in (0, 1e-3)
    )
    # Of the 1,000 requests, the few that are profiled do not ask the model.
    assert 0.9 < charged.seconds - free.seconds < 1


def test_dispatching_a_cached_file_costs_nothing_in_the_simulator():
    ours, kernel = (simulated(p, 0.2, "warm", cache_mib=1000) for p in ("dispatched", "kernel"))
    assert ours == kernel


@pytest.mark.parametrize("threads", [1, 4, 8, 16])
def test_the_cost_model_stays_near_the_better_side_whatever_a_program_costs(threads):
    for ns in (0.05, 0.2, 0.4, 0.55, 0.7, 1, 2):
        kernel, device, ours = (simulated(p, ns, threads=threads) for p in MODES[3:])
        # Profiling sends one request in 40 to the other side, which may take thrice as long.
        assert ours.seconds < 1.06 * min(kernel.seconds, device.seconds), ns


@pytest.mark.slow
def test_the_experiment_without_a_kernel(tmp_path):
    small = ["sbpf.data_mib=1600", "sbpf.sample_mib=2", "sbpf.scenarios=300", "seeds=1"]
    run = run_experiment("sbpf", tmp_path, *small)
    results = pd.read_csv(tmp_path / "results.csv")
    of = {
        metric: rows.pivot(index="workload", columns="policy", values="value")
        for metric, rows in results.groupby("metric")
    }
    modes = {"buffered", "direct", "mmap", "kernel", "device", "dispatched", "best-rule"}
    assert set(of["identical_output"]) == modes and len(of["identical_output"]) == 6
    assert (of["identical_output"] == 1).all(axis=None)
    assert (
        of["check_overhead"].loc[list(APPLICATIONS), ["lakeml", "helpers"]].notna().all(axis=None)
    )
    assert of["speedup"].paper["grep-warm"] == 5.12 and of["accuracy"].lakeml["scenarios"] > 0.75
    assert len(of["seconds"]) == 6 * 3 + 20 * 2 and of["seconds"].pandas["q6"] > 0
    swept = {"lakeml-threads1", "dispatched-period20", "mmap-buffer2048", "device-size3200"}
    assert swept < set(of["seconds"])
    threads = run.results.sweep("threads", "seconds")
    assert threads.x[threads.policy == "lakeml"].tolist() == [1, 2, 4, 8, 16]
    assert set(results.source[results.metric == "seconds"]) == {"simulated"}
    assert "stand-in" in (tmp_path / "report.html").read_text()

    out = tmp_path / "again.safetensors"
    lakeml("train", "task=dispatch", f"trace={tmp_path}/scenarios.parquet", f"out={out}")
    assert api.load_model(out).features == FEATURES


def test_model_keys_reach_the_saved_model(tmp_path):
    assert_model_keys_apply("sbpf", tmp_path, "sbpf.scenarios=40", "model.max_epochs=1")


@pytest.mark.parametrize(
    "overrides",
    [["trace=t.parquet"], ["init=m"], ["sbpf.slowdown=4"], ["target=guest", "sbpf.host_cores=2"]],
)
def test_a_key_that_the_run_would_ignore_is_refused(overrides, tmp_path):
    assert_refused("sbpf", tmp_path, *overrides)


@pytest.mark.parametrize("override", ["model.outputs=1", "model.outputs=2", "model.kind=tree"])
def test_the_simulator_follows_the_prediction_of_any_kind_of_model(override, tmp_path):
    run = lab.Run(loading.compose(["experiment=sbpf", override]), tmp_path)
    data = api.dataset(training_examples(40, 0), run.task)
    model = lab.fit(run, data, 0)
    decide, rows = decider(model), data.train.x[FEATURES]
    on_device = [decide(row, Side.KERNEL) == Side.DEVICE for row in rows.to_numpy(int).tolist()]
    assert on_device == model.predict(rows).tolist() and 0 < sum(on_device) < len(rows)


@pytest.mark.parametrize("parts", [["sweeps"], ["modes", "sweeps"]])
def test_the_configured_setting_is_a_point_of_every_sweep_and_runs_once(parts):
    plan = plan_comparisons(SbpfConfig(parts=parts), live=False)
    cases = [case for comparison in plan for case in comparison.cases()]
    assert len(cases) == len(set(cases))
    defaults = [
        comparison.point for comparison in plan if comparison.point and not comparison.suffix
    ]
    assert sorted(defaults, key=len) == [
        {"data_mib": 16384},
        {"buffer_kib": 8192, "threads": 8, "period": 200, "speed": 0.34},
    ]


def test_a_setting_that_cannot_work_is_refused():
    assert "did you mean grep" in refusal("run", "experiment=sbpf", "sbpf.applications=[gerp]")
    with pytest.raises(LakemlError, match="speed"):
        replace(Drive(), speed=0)
