"""The λ calls and experiment=sbpf, with the kernel module."""

import json
import os
import sys

import pandas as pd
import pytest
from hypothesis import given, settings

import lambda_checks
from lakeml.target.folders import open_folder
from lakeml.target.standins import Standin
from sbpf_cases import conformance, edge_cases, image, outcome, programs
from support import SHARED, above, inside, lakeml

pytestmark = pytest.mark.kernel

RANDOM_PROGRAMS = int(os.environ.get("LAKEML_TEST_PROGRAMS", 100))


def in_guest(kernel, *arguments):
    status, output = inside(kernel, sys.executable, lambda_checks.__file__, *arguments)
    assert status == 0, output
    return output


@pytest.mark.every_kernel
def test_the_module_answers_as_the_interpreter_does(kernel, tmp_path):
    drawn = []
    settings(max_examples=RANDOM_PROGRAMS)(given(programs)(lambda case: drawn.append(case)))()
    malformed = drawn[0]._replace(image=image("mov r0, 0\nja +5\nexit"))
    cases = [*drawn, malformed, *(case for case, _ in edge_cases())]
    suite = list(conformance()) if SHARED.exists() else []

    plain = [(program.image().hex(), None, program.memory.hex()) for _, program, _ in suite]
    plain += [(case.image.hex(), case.input.hex(), case.out_size) for case in cases]
    # Repeat some cases with the JIT's constant blinding turned on.
    again = RANDOM_PROGRAMS // 5
    (tmp_path / "cases").write_text(json.dumps([plain, plain[len(suite) :][:again]]))
    outcomes = json.loads(in_guest(kernel, "on_cases", tmp_path / "cases"))

    wrong = {name: got for (name, _, r0), got in zip(suite, outcomes, strict=False) if got != r0}
    assert set(wrong) == ({"call_unwind_fail", "callx"} if suite else set())
    assert all(code == "ENOEXEC" and "helper" in why for code, why in wrong.values())
    assert outcomes[len(suite) :] == [outcome(case) for case in cases + cases[:again]]


@pytest.mark.parametrize("filesystem", ["ext4", pytest.param("xfs", marks=pytest.mark.one_kernel)])
@pytest.mark.slow
@pytest.mark.debug_too
def test_both_sides_see_the_same_file(kernel, filesystem):
    kernel.slots.push("lambdaio", above("cached", 512).image)
    disk = Standin(16 if filesystem == "ext4" else 300, steady_mbps=(3520, 3220))
    with open_folder(kernel, None, disk, filesystem) as (folder, _):
        in_guest(kernel, "on_files", folder)
    counters = kernel.slots.status("lambdaio").counters
    assert (counters.calls, counters.scored, counters.agreed) == (30, 16, 0)


def test_the_c_interface(kernel, compiled, tmp_path):
    (tmp_path / "flip.sbpf").write_bytes(image(lambda_checks.FLIP))
    arguments = (tmp_path / "flip.sbpf", "/dev/shm/flipped")
    assert inside(kernel, compiled("lambda_header"), *arguments) == (0, "hello\n")


@pytest.mark.one_kernel
@pytest.mark.slow
@pytest.mark.live_on("6.12")
def test_the_experiment_runs_every_mode_in_a_guest(kernel, tmp_path):
    small = ["sbpf.data_mib=1", "sbpf.buffer_kib=64", "sbpf.scenarios=60", "sbpf.threads=2"]
    some = ["sbpf.applications=[bitmap]", "sbpf.parts=[tpch]", "seeds=1", "target=guest"]
    lakeml("run", "experiment=sbpf", *small, *some, f"hydra.run.dir={tmp_path}")
    results = pd.read_csv(tmp_path / "results.csv").set_index(["metric", "workload", "policy"])
    assert len(results.value["identical_output"]) == 15 and results.value["identical_output"].all()
    shares = results.value["device_share"]["q6"]
    assert shares["kernel"] == 0 < shares["lakeml"] < shares["device"] == 1
    status = kernel.slots.find("lambdaio")
    assert not status or status.mode == "off"
    assert set(results.source["seconds"]) <= {"emulated", "virtualized"}
