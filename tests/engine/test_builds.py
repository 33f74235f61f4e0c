"""The engine under clang's sanitizers, with every path, and on aarch64."""

import os
import shutil
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from forest_cases import SHAPES, forest_case
from hypothesis import given, settings

from lakeml.engine.net import Net, paths
from lakeml.kernel import abi
from lakeml.models import reference
from support import (
    ROOT,
    cases,
    need,
    random_forest,
    random_graph,
    random_net,
    random_rows,
    with_fallback,
)

HERE, PORTABLE = Path(__file__).parent, ROOT / "kmod/portable"
FLAGS = ["-std=gnu11", "-fno-strict-aliasing", "-Wall", "-Werror", f"-I{PORTABLE}"]
WIDE = [PORTABLE / "avx512.c", PORTABLE / "vnni.c"]
SOURCES = [HERE / "harness.c", *(set(PORTABLE.glob("*.c")) - set(WIDE))]
# This lets harness.c count the engine's allocations, and make them fail.
WRAP = "-Wl,--wrap=lakeml_alloc,--wrap=lakeml_free"


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    need(shutil.which("clang") and abi.Path.AVX2 in paths(), "needs clang and AVX2")
    folder = tmp_path_factory.mktemp("sanitized")
    clang = ["clang", *FLAGS, "-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    clang.append("-Wno-pass-failed")
    subprocess.run([*clang, "-include", HERE / "halves.h", "-c", *WIDE], cwd=folder, check=True)
    subprocess.run([*clang, WRAP, *SOURCES, "avx512.o", "vnni.o"], cwd=folder, check=True)
    # Without address randomization, which this sanitizer's shadow memory can collide with.
    return ["setarch", "-R", folder / "a.out"]


@pytest.fixture(scope="module")
def aarch64(tmp_path_factory):
    tools = ("aarch64-linux-gnu-gcc", "qemu-aarch64")
    need(all(map(shutil.which, tools)), "needs gcc-aarch64-linux-gnu and qemu-user")
    folder = tmp_path_factory.mktemp("aarch64")
    command = [tools[0], *FLAGS, "-O2", "-mgeneral-regs-only", "-static", WRAP, *SOURCES, *WIDE]
    subprocess.run(command, cwd=folder, check=True)
    return [tools[1], folder / "a.out"]


def feed(command, jobs, **env):
    sent = b"".join(struct.pack("<QQ", len(i), r.nbytes) + i + r.tobytes() for i, r in jobs)
    done = subprocess.run(command, input=sent, capture_output=True, env=os.environ | env)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return done


def sections_by_path(command, net, rows, expected, **env):
    done = feed(command, [(net.image(), rows)], **env)
    assert not done.stderr
    actual = np.frombuffer(done.stdout, np.int64).reshape(-1, 2 + expected.size)
    assert (actual[:, 2:] == expected.ravel()).all()
    return dict(actual[:, :2].tolist())


@settings(max_examples=150)
@given(case=cases())
def test_every_path_equals_the_reference_under_sanitizers(sanitized, case):
    assert list(sections_by_path(sanitized, *case)) == list(abi.Path)


@settings(max_examples=100)
@given(case=cases())
def test_aarch64_equals_the_reference(aarch64, case):
    assert list(sections_by_path(aarch64, *case)) == [abi.Path.BEST, abi.Path.SCALAR]


@pytest.mark.parametrize("shape", SHAPES)
def test_every_method_for_forests_equals_the_reference_in_both_builds(sanitized, aarch64, shape):
    case = forest_case(shape)
    assert list(sections_by_path(sanitized, *case)) == list(abi.Path)
    assert len(sections_by_path(aarch64, *case)) == 2


def test_a_forests_fpu_sections_are_bounded_and_optional(sanitized):
    case = forest_case("more trees than masks take")
    assert sections_by_path(sanitized, *case)[abi.Path.AVX2] > 1
    assert not any(sections_by_path(sanitized, *case, NO_FPU="1").values())


def test_leaves_with_many_values_shorten_a_forests_fpu_sections(sanitized):
    net = random_forest(0, 8, 512, 64, depth=3)
    (forest,) = net.layers
    net.layers[0] = replace(forest, value=np.ones((len(forest.left), 512), np.int32))
    rows = random_rows(net, 0, 30)
    assert sections_by_path(sanitized, net, rows, reference.evaluate(net, rows))[abi.Path.AVX2] >= 9


@pytest.mark.parametrize(
    "net",
    [
        random_net(0, [15, 10, 1], curves=True),
        random_net(0, [31, 256, 256, 2]),
        with_fallback(random_net(0, [2, 3, 2], steps=2), 0),
        random_graph(0, [8, 4], list(abi.OperatorKind)),
        random_forest(0, 3, 2, 20, 0.5, 0.5, 0.1, depth=3),
        random_forest(0, 16, 1, 32, 0, 0.5, depth=2, pruned=0),
    ],
    ids=["compact", "large", "lstm", "graph", "leaf masks", "tree lanes"],
)
def test_a_load_whose_allocation_fails_is_refused_and_leaks_nothing(sanitized, net):
    done = feed(sanitized, [(net.image(), random_rows(net, 0, 1))], FAIL_ALLOCATIONS="1")
    assert set(done.stderr.splitlines()) == {b"there is not enough memory for the model"}


def case_of(widths, count):
    net = random_net(0, widths)
    rows = random_rows(net, 0, count)
    return net, rows, reference.evaluate(net, rows)


def test_fpu_sections_are_bounded_and_only_where_they_pay(sanitized):
    sections = sections_by_path(sanitized, *case_of([2048, 1024, 2], 8))
    assert min(sections[path] for path in abi.Path if path != abi.Path.SCALAR) >= 8
    assert sections[abi.Path.SCALAR] == 0
    assert sections_by_path(sanitized, *case_of([15, 10, 1], 1))[abi.Path.BEST] == 0
    assert sections_by_path(sanitized, *case_of([15, 10, 1], 64))[abi.Path.BEST] == 1
    assert not any(sections_by_path(sanitized, *case_of([31, 256, 2], 8), NO_FPU="1").values())


@pytest.mark.slow
@pytest.mark.parametrize("kind", abi.OperatorKind)
def test_a_graphs_fpu_sections_are_bounded(sanitized, kind):
    net = random_graph(0, [64, 64], [kind])
    rows = random_rows(net, 0, 2**22 // Net(net.image()).cost + 1)
    assert sections_by_path(sanitized, net, rows, reference.evaluate(net, rows))[abi.Path.AVX2] > 1


@pytest.mark.parametrize(
    "net",
    [
        random_net(3, [5, 9, 3], curves=True),
        random_net(0, [2, 2, 2], steps=2),
        random_forest(0, 2, 2, 1),
        with_fallback(random_net(0, [1, 1, 2], steps=2), 0),
        random_graph(3, [2, 1]),
    ],
    ids=["dense", "lstm", "forest", "fallback", "graph"],
)
@pytest.mark.slow
def test_a_damaged_image_is_refused_or_runs_safely(sanitized, net):
    image, rows = net.image(), random_rows(net, 0, 4)
    damaged = (
        image[:at] + bytes([byte]) + image[at + 1 :]
        for at in range(len(image))
        for byte in (0, 1, 127, 255)
    )
    done = feed(sanitized, [(image, rows) for image in damaged])
    assert done.stdout and b"refused" in done.stderr
    assert b"self-test" not in done.stderr
