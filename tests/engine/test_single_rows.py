"""The compact form and the 16-bit pair methods, which only some rows and shapes reach."""

import dataclasses

import numpy as np
import pytest

from lakeml.engine.net import Net, Outcome, paths
from lakeml.kernel import abi
from lakeml.kernel.abi import Activation
from lakeml.models import reference
from lakeml.models.integer import Dense, Inputs, IntegerNet
from support import random_net, random_rows, rows_in_range, smooth_curves, sparse_net


def assert_equals_reference(net, rows, tried_paths):
    expected = reference.evaluate(net, rows)
    for path in tried_paths:
        loaded = Net(net.image(), path)
        assert np.array_equal(loaded.infer(rows), expected), path
        assert np.array_equal(loaded.infer(rows[-1:]), expected[-1:]), path


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_the_compact_form_equals_the_reference(dtype):
    compact = 0
    for seed in range(400):
        rng = np.random.default_rng(seed)
        widths = [*rng.integers(1, rng.choice([6, 40]), rng.integers(1, 5)), rng.choice([1, 1, 5])]
        net = smooth_curves(random_net(seed, widths, dtype, seed % 3 == 0, curves=seed % 2), seed)
        rows = np.vstack([random_rows(net, seed, 4), rows_in_range(net, seed, 30)])
        assert_equals_reference(net, rows, [abi.Path.SCALAR])
        compact += Net(net.image(), abi.Path.SCALAR).handle.compact_size > 0
    assert 300 < compact < 400


def test_a_flag_that_is_neither_0_nor_1_is_out_of_range():
    inputs = Inputs(*np.array([(0, 1, 100, 0, 0, 0, 0)] * 3).T)
    layer = Dense(np.int8([[1, 10, 100]]), np.int32([0]), np.int32([1]), Activation.SCORE, 0)
    net = Net(IntegerNet(["a", "b", "c"], inputs, [layer], abi.Head.REGRESSION).image())
    for row, score, is_outside in [
        ([1, 0, 1], 10_100, False),
        ([0, 2, 0], 1000, True),
        ([-1, 1, 0], 1000, True),
        ([0, 0, 2**32], 10_000, True),
    ]:
        answers, outcome = net.run(np.int64([row]))
        assert (answers[0, 0], Outcome.OUT_OF_RANGE in outcome) == (score, is_outside)


@pytest.mark.parametrize("width", [17, 33, 64, 65, 129, 200, 300])
def test_layers_with_16_bit_sums_equal_the_reference(width):
    for seed in range(6):
        net = sparse_net(seed, [5 + 13 * seed, width, 310 - width, 1 + seed % 3])
        assert_equals_reference(net, rows_in_range(net, seed, 40), paths())


@pytest.mark.parametrize("weight", [127, -128])
def test_16_bit_sums_are_widened_before_they_overflow(weight):
    """Every level is at its top and every weight at its limit, so one pair nearly fills a lane."""
    net = sparse_net(0, [4, 256, 64, 1])
    first, second, last = net.layers
    first = dataclasses.replace(first, bias=first.bias * 0 + 20_000, scale=first.scale * 0)
    bias = 1024 * np.arange(64, dtype=np.int32) - 256 * 127 * weight
    weights = np.full_like(second.weights, weight)
    second = dataclasses.replace(second, weights=weights, bias=bias, scale=second.scale * 0 + 10)
    net = dataclasses.replace(net, layers=[first, second, last])
    rows = rows_in_range(net, 0, 2)
    assert reference.evaluate(net, rows)[0, 1] == last.weights[0] @ np.arange(64) + last.bias[0]
    assert_equals_reference(net, rows, paths())


@pytest.mark.skipif(len(paths()) < 2, reason="needs a vector path")
@pytest.mark.parametrize(("widths", "takes_fpu"), [([25, 32, 16, 1], False), ([31, 256, 2], True)])
def test_one_row_gets_an_fpu_section_only_if_that_pays(widths, takes_fpu):
    net = sparse_net(0, widths)
    loaded, rows = Net(net.image()), rows_in_range(net, 0, 64)
    assert (Outcome.RAN_VECTOR in loaded.run(rows[:1])[1]) == takes_fpu
    assert Outcome.RAN_VECTOR in loaded.run(rows)[1]


@pytest.mark.parametrize("value", [10, -1, 2**15, 2**16 + 1, 2**32 + 1, -(2**63)])
def test_each_of_many_small_counts_is_checked_against_its_range(value):
    net = sparse_net(0, [21, 32, 2])
    rows = np.where(np.eye(21), value, rows_in_range(net, 0, 21))
    for path in paths():
        loaded = Net(net.image(), path)
        for row, expected in zip(rows, reference.evaluate(net, rows), strict=True):
            answers, outcome = loaded.run(row[None])
            assert np.array_equal(answers[0], expected) and Outcome.OUT_OF_RANGE in outcome
