"""The checker's rules for graphs. Other tests run random graphs on every build."""

from dataclasses import replace

import numpy as np
import pytest

from lakeml import LakemlError
from lakeml.engine.net import Net, Outcome, paths
from lakeml.kernel import abi
from lakeml.kernel.abi import Activation
from lakeml.kernel.abi import OperatorKind as Kind
from lakeml.models import reference
from lakeml.models.integer import Dense, Graph, Inputs, IntegerNet, Operator
from support import random_graph, random_rows, with_fallback

INPUTS = Inputs(*np.array([(0, 100, 1, 0, 0, 0, 0)] * 2).T)
TABLE = np.uint16([[1, 2], [30, 4], [5, 60]])
EMBEDDING = Operator(
    Kind.EMBEDDING, np.int32([[0]]), 2, 0, 60, arrays=[np.int64([3, 4, 90]), TABLE], parameter=3
)
# The embedding's first value and input 1, and then its second value and padding at level 7.
POOL = Operator(Kind.MAX, np.int32([[2, 1], [3, ~7]]), 1, 100, 100)
WEIGHTS = Dense(np.int8([[1, 100]]), np.int32([0]), np.int32([1]), Activation.SCORE, 0)
SCORES = Operator(Kind.DENSE, np.int32([[4, 5]]), 1, 100, 0, [WEIGHTS])


def net_of(*operators):
    return IntegerNet(["a", "b"], INPUTS, [Graph(2, [*operators])], abi.Head.REGRESSION)


@pytest.mark.parametrize("path", paths())
def test_a_graph_gives_results_worked_out_by_hand(path):
    net, rows = net_of(EMBEDDING, POOL, SCORES), np.int64([[3, 0], [4, 50], [90, 2]])
    expected = [[701] * 2, [750] * 2, [6005] * 2]
    assert reference.evaluate(net, rows).tolist() == expected
    assert Net(net.image(), path).infer(rows).tolist() == expected


@pytest.mark.parametrize("index", [2, 5, 89, 91, -1, 3 + 2**32, 2**63 - 1, abi.MISSING])
def test_an_index_without_a_row_makes_the_model_abstain(index):
    net, rows = net_of(EMBEDDING, POOL, SCORES), np.int64([[index, 0], [3, 0]])
    for model in (net, with_fallback(net, 0)):
        answers, outcome = Net(model.image()).run(rows)
        assert answers[0].tolist() == [abi.MISSING, 0] and answers[1, 0] != abi.MISSING
        assert Outcome.UNRELIABLE in outcome
    table = [EMBEDDING.arrays[0], np.vstack([TABLE, np.uint16([9, 9])])]
    other = net_of(replace(EMBEDDING, arrays=table, flags=abi.OTHER_ROW), POOL, SCORES)
    assert Net(other.image()).infer(rows)[0, 0] == 909


@pytest.mark.parametrize("kind", Kind)
def test_every_kind_equals_the_reference_on_every_path(kind):
    for seed in range(8):
        net = random_graph(seed, [5, 33, 2], [kind, kind], [np.int8, np.int16][seed % 2], seed > 5)
        net = with_fallback(net, seed) if seed % 4 > 1 else net
        rows = random_rows(net, seed, 5)
        expected = reference.evaluate(net, rows)
        assert all(np.array_equal(Net(net.image(), x).infer(rows), expected) for x in paths())


@pytest.mark.parametrize(
    ("index", "changes", "reason"),
    [
        (0, {"sources": np.int32([[2]])}, "must read the model's inputs"),
        (0, {"sources": np.int32([[-1]])}, "must read the model's inputs"),
        (0, {"top": 59}, "outputs can overflow"),
        (0, {"parameter": 4}, "size does not match"),
        (0, {"parameter": 2**61 + 3}, "size does not match"),
        (0, {"flags": abi.OTHER_ROW}, None),
        (0, {"arrays": [np.int64([3, 3, 90]), TABLE]}, "ascending"),
        (0, {"top": 101}, "higher levels"),
        (1, {"sources": np.int32([[2, 1], [3, 4]])}, "not computed before it"),
        (1, {"sources": np.int32([[2, 1], [3, ~101]])}, "higher levels"),
        (1, {"input_top": 99}, "higher levels"),
        (1, {"top": 99}, "outputs can overflow"),
        (1, {"flags": abi.LAST_STEP}, "unknown kind"),
        (1, {"operation": len(Kind)}, "unknown kind"),
        (1, {"sources": np.zeros((abi.MAX_VALUES, 1), np.int32)}, "2\\^17 values"),
        (2, {"sources": np.int32([[4, 5], [4, 5]])}, "must end with a dense layer"),
        (2, {"layers": [replace(WEIGHTS, bias=np.int32([2**31 - 10_100]))]}, "sums can overflow"),
        (2, {"layers": [replace(WEIGHTS, bias=np.int32([2**31 - 10_101]))]}, None),
    ],
)
def test_an_inconsistent_graph_gets_its_own_reason(index, changes, reason):
    operators = [EMBEDDING, POOL, SCORES]
    operators[index] = replace(operators[index], **changes)
    if reason is None:  # The padding of the table has room for one more row, and the sum just fits.
        assert Net(net_of(*operators).image()).outputs == 1
        return
    with pytest.raises(LakemlError, match=reason):
        Net(net_of(*operators).image())


def test_a_graph_may_have_so_many_operators():
    most = [EMBEDDING, *[POOL] * (abi.MAX_OPERATORS - 2), SCORES]
    assert Net(net_of(*most).image()).infer(np.int64([[3, 0]]))[0, 0] == 701
    with pytest.raises(LakemlError, match="128 operators"):
        Net(net_of(EMBEDDING, *most).image())
