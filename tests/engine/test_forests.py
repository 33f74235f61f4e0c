"""The engine chooses a method by a forest's shape, and every method gives the reference's bits."""

import numpy as np
import pytest
from forest_cases import LANES, MASKS, SHAPES, WALK, forest_case

from fuzz import seeds
from lakeml.engine.net import Net, Outcome, paths
from lakeml.kernel import abi
from support import need, random_forest


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_gets_its_method_and_equals_the_reference(name):
    net, rows, expected = forest_case(name)
    methods = SHAPES[name].methods
    for path in paths():
        loaded = Net(net.image(), path)
        is_vector = methods != WALK and path != abi.Path.SCALAR
        assert loaded.forest_methods | WALK == WALK | (methods if is_vector else methods & MASKS)
        answers, outcome = loaded.run(rows)
        assert np.array_equal(answers, expected), path
        assert np.array_equal([loaded.infer(row[None])[0] for row in rows], expected), path
        assert loaded.path == (path if is_vector else abi.Path.SCALAR)
        assert bool(outcome & Outcome.RAN_VECTOR) == is_vector


def test_an_fpu_section_is_opened_only_where_it_pays():
    need(abi.Path.AVX2 in paths(), "needs AVX2")

    def is_vector(trees, count):
        loaded = Net(random_forest(0, 8, 1, trees, depth=4).image())
        return bool(loaded.run(np.zeros((count, 8), np.int64))[1] & Outcome.RAN_VECTOR)

    assert is_vector(2000, 1) and is_vector(32, 64) and not is_vector(32, 1)


def test_a_value_just_outside_the_range_is_reported():
    net = random_forest(0, 3, 1, 4)
    net.inputs.low[:], net.inputs.high[:], net.inputs.multiplier[:] = [-5, 0, 7], [5, 0, 9], 0
    loaded = Net(net.image())
    for row, is_outside in [([-5, 0, 9], 0), ([5, 0, 7], 0), ([-6, 0, 8], 1), ([0, 0, 10], 1)]:
        outcome = loaded.run(np.int64([[0, 0, 8], row]))[1]
        assert bool(outcome & Outcome.OUT_OF_RANGE) == is_outside, row


def test_the_fuzzer_starts_from_every_method():
    need(abi.Path.AVX2 in paths(), "needs AVX2")
    # The fuzzer's inputs are no longer than this.
    assert max(map(len, seeds.forests())) <= 8192
    reached = {Net(image).forest_methods for image in seeds.forests()}
    assert WALK in reached and any(LANES in methods for methods in reached)
    assert any(methods | WALK == MASKS | WALK for methods in reached)
