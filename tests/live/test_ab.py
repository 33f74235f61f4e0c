"""A/B tests without a kernel: the jobs really run, and a fake kernel plays the hook."""

import itertools
import os
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from experiment_checks import assert_refused, figure_faults, run_experiment
from lakeml import LakemlError, lab, load_model
from lakeml.config import loading
from lakeml.config.schema import WorkloadConfig
from lakeml.kernel import abi
from lakeml.kernel.status import Counters, SlotStatus
from lakeml.lab import ab_testing
from lakeml.live import ab, ab_report
from lakeml.live.output_metrics import MetricConfig
from lakeml.live.stopwatch import EDGES_NS, Durations
from lakeml.report.results import Results
from lakeml.runner.call import Call
from lakeml.runner.requests import CALLS
from lakeml.target.programs import Programs
from lakeml.workbench.projects import create
from support import refusal

P99 = [r"+ab.metrics.p99.regex='p99=(\S+)'", "+ab.metrics.p99.unit=us"]
P99.append("+ab.metrics.p99.higher_is_better=false")


class FakeKernel:
    """Runs workloads here, with the hook's mode in $MODE. Its slot is `mine`."""

    is_guest, machine = False, SimpleNamespace(source="emulated", release="", cpu="", cpus=1)

    def __init__(self, can_enforce=True):
        self.session, self.modes, self.modules = self, ["off"], mock.Mock()
        self.programs = Programs(self)
        self.programs.user_id = lambda: 0
        self.programs.environment = lambda: os.environ | {"MODE": self.modes[-1]}
        histogram = abi.DURATIONS.pack(9000, 0, *np.histogram([800, 1000] * 5, EDGES_NS)[0])
        self.slots = mock.Mock(**{"ioctl.return_value": (0, histogram)})
        self.hook = mock.MagicMock(kernel=self, slot="mine", set_mode=self.modes.append)
        self.hook.__enter__.return_value, self.hook.table.watch_only = self.hook, False
        self.hook.counters.return_value = Counters.unpack(bytes(abi.COUNTERS.size))
        status = SlotStatus("mine", 1, "abc", function="f", can_enforce=can_enforce)
        self.hook.status.return_value = status

    def send(self, request, on_event=None):
        call = Call(None, b"", ExitStack())
        return CALLS[request.name](call, **request.arguments), call.reply


def ab_test(folder, kernel, command, *overrides, model=("mine",), **options):
    keys = ["experiment=ab", "workload=command", "ab.rounds=2", "ab.seconds=0", *overrides]
    run = lab.Run(loading.compose([*keys, f"workload.command={command}"]), folder)
    with (
        mock.patch.object(ab_testing, "hook_session", return_value=kernel.hook),
        mock.patch("lakeml.runner.workload._TICK_S", 0.01),
    ):
        return run.results, lab.ab_test(run, kernel, model, **options)


@pytest.fixture
def project_model(model_path, tmp_path):
    """The file of a model whose probe is that of a project with a module."""
    create(tmp_path / "mine", module=True)
    model = load_model(model_path)
    model.provenance["probe"] |= {"name": "mine", "settings": {}}
    model.save(tmp_path / "mine.safetensors")
    return tmp_path / "mine.safetensors"


def test_a_metric_from_the_output_is_the_main_result(tmp_path):
    command = "echo p99=999; test $MODE = enforce && printf p99=30 || printf p99=40"
    results, result = ab_test(tmp_path, FakeKernel(), command, *P99)
    assert results.values("command", "off", "p99") == [40, 40]
    assert results.mean("command", "enforce", "p99_ratio") == 0.75
    assert result.headline[:3] == ["p99", "p99_ratio", "run_time"]
    assert "p99 was lower (-25.0% to -25.0%), which is better" in result.verdict[0]
    figures = [figure for section in result.sections for figure in section.figures.values()]
    assert figures[0].axes[0].get_ylabel() == "p99 (µs)"
    assert [figure_faults(figure) for figure in figures] == [[], []]
    lab.Page("A/B", result.verdict, result.sections).save(tmp_path)


def test_a_function_gets_each_repeats_output_and_the_values_are_averaged(tmp_path):
    (counter := tmp_path / "counter").touch()
    metric = lab.OutputMetric("runs", float)
    command = f"echo >> {counter}; wc -l < {counter}"
    with mock.patch.object(ab, "_MAX_REPEATS", 3):
        results, _ = ab_test(tmp_path, FakeKernel(), command, "ab.seconds=999", metrics=[metric])
    # After the warm-up, the modes run as off, shadow, enforce, and then as enforce, off, shadow.
    assert results.values("command", "off", "runs") == [3, 15]
    assert results.values("command", "enforce", "runs") == [9, 12]


def test_a_hook_that_cannot_enforce_says_so_first(tmp_path):
    kernel = FakeKernel(can_enforce=False)
    _, result = ab_test(tmp_path, kernel, "true")
    assert "cannot enforce, because no loaded module overrides" in result.verdict[0]
    assert "enforce" not in kernel.modes and result.headline[0] == "run_time"


def test_missing_and_excessive_output_end_the_test_at_the_warm_up(tmp_path):
    kernel = FakeKernel()
    with pytest.raises(LakemlError, match=r"metric p99 .* nothing matches") as caught:
        ab_test(tmp_path, kernel, "seq 5000", *P99)
    assert caught.value.log.endswith("4999\n5000\n") and len(caught.value.log) == 2000
    with pytest.raises(LakemlError, match="over 16 MiB"):
        ab_test(tmp_path, kernel, "yes", *P99)
    assert kernel.modes == ["off"]


@pytest.mark.parametrize(
    ("workload", "job", "main"),
    [
        ("files", None, "throughput"),
        ("hackbench", "echo Time: 0.25", "hackbench_time"),
        ("hackbench", "true", "run_time"),
    ],
)
def test_a_workloads_own_metric_is_used_if_its_job_prints_it(workload, job, main, tmp_path):
    chosen = loading.load("workload", workload, WorkloadConfig)
    workloads = [replace(chosen, job=job or chosen.job)]
    results, result = ab_test(tmp_path, FakeKernel(False), "unused", workloads=workloads)
    assert result.headline[0] == main and results.mean(workload, "off", main) > 0


def test_a_json_path_reads_the_last_document():
    output = '[note] hello\n{"jobs": [{"99.0": 1}]}\n{\n"jobs": [\n{"99.0": 7.5}]\n}\ndone\n'
    assert MetricConfig(json="jobs/0/99.0").compiled("p99").mean([output]) == 7.5
    for path, text, message in [
        ("job/0", output, "has no 'job' on the path job/0: did you mean jobs"),
        ("jobs", output, "cannot read the metric"),
        ("a", '{"a": NaN}', "its value is nan"),
        ("a", "", "holds no JSON. The job printed nothing"),
    ]:
        with pytest.raises(LakemlError, match=message):
            MetricConfig(json=path).compiled("p99").mean([text])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+ab.metrics.a.regex='(['", "regex of the metric a is invalid"),
        ("+ab.metrics.a.regex=ops", "has 0 groups"),
        ("+ab.metrics.a.unit=s", "either the key regex or the key json"),
        ("+ab.metrics.a.regexp=x", "regex"),
        ("+ab.metrics.run_time.json=a", "run_time is taken"),
        ("ab.module=nowhere", "has no Kbuild"),
        ("workload.job=null", r"set workload\.job"),
    ],
)
def test_a_bad_config_is_refused_before_a_boot(override, message, model_path, tmp_path):
    with (
        mock.patch.object(lab.Run, "required_kernel", side_effect=AssertionError),
        pytest.raises(LakemlError, match=message),
    ):
        run_experiment("ab", tmp_path, f"ab.model={model_path}", "workload=hackbench", override)


@pytest.mark.parametrize("key", ["model.hidden=[4]", "quantize=int8", "seed=1", "ab.module=none"])
def test_a_key_without_effect_is_refused(key, tmp_path):
    assert_refused("ab", tmp_path, "target=none", "ab.slots=[a]", "workload=hackbench", key)


def test_a_projects_model_gets_its_module(project_model, model, tmp_path):
    def loaded(model, *overrides):
        ab_test(tmp_path, kernel := FakeKernel(), "true", *overrides, model=model)
        return [call.args[0] for call in kernel.modules.load_project.call_args_list]

    mine, kmod = load_model(project_model), (tmp_path / "mine/mine/kmod").resolve()
    assert loaded(mine, f"ab.module={kmod}") == [kmod]
    assert loaded(mine, "ab.module=none") == loaded(mine) == loaded(model) == []
    with mock.patch("lakeml.config.projects.installed", return_value=[kmod.with_name("conf")]):
        assert loaded(mine) == [kmod]


def test_the_project_of_a_config_dir_is_found(project_model, tmp_path):
    options = ["experiment=ab", "target=none", f"ab.model={project_model}", "workload=files"]
    message = refusal("run", *options, "--config-dir", Path("mine/mine/conf"), cwd=tmp_path)
    assert "needs a kernel" in message


def test_a_difference_is_claimed_only_where_its_paired_interval_leaves_out_zero():
    compared = {"run_time": False, "moves": None}
    result = ab.Comparison("w", "f", "emulated", compared=compared, inferences=9, trips=["slow"])
    # The machine drifts far more than the modes differ.
    for drift, noise in zip([10, 14, 18, 22], [0.3, -0.2, 0.1, -0.3], strict=True):
        for mode, extra in (("off", 0), ("shadow", noise), ("enforce", 1 + noise)):
            run = lab.metrics("s", run_time=drift + extra, latency_mean=1)
            result.rounds[mode].append(run + lab.metrics("count", moves=3 * (mode == "enforce")))
    enforce, shadow, _, tripped = ab_report.verdict(result)
    assert "(emulated), shadow against off: no difference was found in run_time" in shadow
    assert "run_time was higher (+3.4% to +8.8%), which is worse" in enforce
    assert "partly shadow: slow" in tripped

    result.add_to(results := Results("ab"))
    rows = results.frame().set_index(["policy", "metric"])
    assert rows.low["enforce", "run_time"] < rows.value["off", "run_time"]
    paired = rows.loc["enforce", "run_time_ratio"]
    assert [paired.low, paired.high] == pytest.approx([1.034, 1.088], abs=0.001)
    assert rows.value["enforce", "moves_difference"] == 3


def test_quantiles_of_the_histogram_are_good_to_a_bucket():
    times = np.random.default_rng(0).lognormal(7, 1.5, 100_000).astype(int)
    durations = Durations(times.sum(), 0, np.histogram(times, EDGES_NS)[0])
    for share in (0.5, 0.99):
        assert durations.quantile_ns(share) == pytest.approx(np.quantile(times, share), rel=1 / 8)


def test_only_a_fixed_amount_of_work_is_timed():
    job = ab.Job.of(loading.load("workload", "hackbench", WorkloadConfig), ab.AbConfig()).workload
    assert job.command and not job.loops and job.seconds is None


def test_a_job_that_fails_under_set_e_fails_the_comparison(tmp_path):
    with pytest.raises(LakemlError, match="status 1"):
        ab_test(tmp_path, FakeKernel(), "set -e; false; true")


def test_a_ratio_near_one_keeps_its_decimals():
    results = Results("ab")
    for value in (1.0029, 1.003, 1.0031):
        results.add("job", "enforce", {"run_time_ratio": value}, "ratio", "measured")
    assert results.table(["run_time_ratio"]).run_time_ratio[0] == "1.0030 (1.0028 to 1.0032)"


def bpf_kernel(states=()):
    """A fake kernel whose slot is a BPF program's, and whose sched_ext has these states in turn."""
    kernel, calls = FakeKernel(), itertools.count()
    kernel.hook.status.return_value = replace(kernel.hook.status(), function="BPF")
    zero = kernel.hook.counters()
    kernel.hook.counters.side_effect = lambda: replace(zero, calls=next(calls))
    readings = itertools.chain(states, itertools.repeat("disabled"))
    kernel.settings = mock.Mock(read=lambda paths: {"state": next(readings)})
    return kernel


def test_a_bpf_policy_is_also_compared_with_the_kernels_default(tmp_path):
    kernel, marker = bpf_kernel(), tmp_path / "attached"

    @contextmanager
    def attached(kernel, policy):
        marker.touch()
        yield
        marker.unlink()

    with_policy = "test $MODE = enforce && echo p99=30 || echo p99=40"
    command = f"if test -e {marker}; then {with_policy}; else echo p99=60; fi"
    patches = {"compile_policy": mock.Mock(), "declared_slots": mock.MagicMock()}
    kernel.btf = b""
    with mock.patch.multiple(ab_testing, attached=attached, **patches):
        results, result = ab_test(tmp_path, kernel, command, *P99, "ab.bpf=policy.bpf.c")
    means = [results.mean("command", mode, "p99") for mode in ("default", "off", "enforce")]
    assert means == [60, 40, 30] and not results.frame().metric.str.startswith("latency").any()
    assert "enforce against off: p99 was lower (-25.0%" in result.verdict[0]
    assert "enforce against default: p99 was lower (-50.0%" in result.verdict[2]
    assert not any("latency" in section.title for section in result.sections)


def test_a_program_with_its_own_loader_must_run_throughout(tmp_path):
    results, _ = ab_test(tmp_path, bpf_kernel(), "true")
    assert set(results.frame().policy) == {"off", "shadow", "enforce"}
    with pytest.raises(LakemlError, match="scheduler was ejected"):
        ab_test(tmp_path, bpf_kernel(["enabled"] * 4), "true")
    (kernel := bpf_kernel()).hook.counters.side_effect = None
    with pytest.raises(LakemlError, match="no BPF program asked slot mine"):
        ab_test(tmp_path, kernel, "true")
