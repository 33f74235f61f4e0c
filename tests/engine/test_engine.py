import dataclasses
import struct
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings

from lakeml import LakemlError
from lakeml.engine.net import Net, paths
from lakeml.kernel import abi
from lakeml.models import reference
from lakeml.models.integer import Dense, Fills, Inputs, IntegerNet
from lakeml.offload import abi as worker_abi
from support import ROOT, cases, random_forest, random_net, random_rows, with_fills


@settings(max_examples=300)
@given(cases())
def test_engine_equals_the_reference(case):
    net, rows, expected = case
    for path in [abi.Path.BEST, *paths()]:
        loaded = Net(net.image(), path)
        assert np.array_equal(loaded.infer(rows), expected), path
        assert np.array_equal(loaded.infer(rows[:1]), expected[:1]), path


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize("inputs", range(1, 18))
def test_one_hidden_layer_and_one_score_equal_the_reference(inputs, dtype):
    for seed in range(40):
        net = random_net(seed, [inputs, 1 + seed * 7 % 130, 1], dtype, extreme=seed % 3 == 0)
        rows = random_rows(net, seed, 50)
        actual = Net(net.image(), abi.Path.SCALAR).infer(rows)
        assert np.array_equal(actual, reference.evaluate(net, rows)), seed


def test_both_give_a_result_worked_out_by_hand():
    inputs = Inputs(*np.array([(0, 10, 2, 0, 0, 0, 0), (-8, 8, 3, 1, 1, 0, 0)]).T)
    hidden = Dense(np.int8([[3, -1], [-2, 1]]), np.int32([4, 0]), np.int32([1, 0]), 1, 20)
    last = Dense(np.int8([[1, 5], [-1, 0]]), np.int32([0, 30]), np.int32([2, 3]), 0, 0)
    net = IntegerNet(["a", "b"], inputs, [hidden, last], abi.Head.MULTICLASS)
    # Levels (6, 8) and (20, 0); hidden (7, 0) and (20 of 32, 0).
    rows, expected = np.int64([[3, 2], [99, -99]]), [[1, 14, 69], [0, 40, 30]]
    assert reference.evaluate(net, rows).tolist() == expected
    assert Net(net.image()).infer(rows).tolist() == expected


KINDS = [
    random_net(0, [3, 4, 2], curves=True),
    random_net(0, [2, 2, 2], steps=2),
    with_fills(random_forest(0, 2, 2, 2, categories=1), 0),
]


@pytest.mark.parametrize("net", KINDS)
def test_every_truncation_is_refused(net):
    image = net.image()
    for size in range(len(image)):
        with pytest.raises(LakemlError, match="truncated"):
            Net(image[:size])


def patched(image, offset, layout, value):
    data = bytearray(image)
    struct.pack_into(layout, data, offset, value)
    return bytes(data)


FIRST_LAYER = abi.IMAGE.size + 3 * abi.INPUT.size


@pytest.mark.parametrize(
    ("offset", "layout", "value", "reason"),
    [
        (0, "I", 7, "magic"),
        (4, "I", abi.IMAGE_FORMAT + 1, "ABI version"),
        (8, "I", 64, "oversized"),
        (12, "H", 0, "1 to 4096 inputs"),
        (12, "H", 4000, "ends inside its inputs"),
        (14, "B", 3, "out of place"),
        (15, "B", abi.Head.BINARY, "head does not match"),
        (abi.IMAGE.size, "64s", b"x" * 64, "unterminated"),
        (abi.IMAGE.size + 80, "I", 2**32 - 1, "scaling can overflow"),
        (FIRST_LAYER, "B", 99, "unknown kind"),
        (FIRST_LAYER + 4, "H", 2, "do not match"),
        (FIRST_LAYER + 6, "H", 40, "size does not match"),
        (FIRST_LAYER + 8, "I", 40000, "outputs can overflow"),
    ],
)
def test_an_inconsistent_image_gets_its_own_reason(offset, layout, value, reason):
    with pytest.raises(LakemlError, match=reason):
        Net(patched(random_net(0, [3, 4, 2]).image(), offset, layout, value))


def test_the_overflow_check_is_exact():
    inputs = Inputs(*np.array([(0, 32767, 1, 0, 0, 0, 0)] * 2).T)
    room = 2**31 - 1 - 2 * 32767**2
    layer = Dense(np.int16([[32767, 32767]]), np.int32([room]), np.int32([1]), 0, 0)
    net = IntegerNet(["a", "b"], inputs, [layer], abi.Head.REGRESSION)
    assert Net(net.image()).infer(np.int64([[2**62, 2**62]]))[0, 0] == 2**31 - 1
    net.layers[0] = dataclasses.replace(layer, bias=layer.bias + 1)
    with pytest.raises(LakemlError, match="sums can overflow"):
        Net(net.image())


def test_a_tree_that_goes_in_a_circle_is_refused():
    net = random_forest(0, 2, 2, 2)
    forest = net.layers[0]
    inner = np.flatnonzero(forest.height)[-1]
    forest.left[inner] = inner
    with pytest.raises(LakemlError, match="in a circle"):
        Net(net.image())


@pytest.mark.parametrize(
    ("is_leaf", "flags", "threshold"),
    [
        (True, abi.BRANCH_MISSING_RIGHT, 2**63 - 1),
        (False, 0x1000, 0),
        (False, abi.BRANCH_CATEGORICAL, 0),
        (False, abi.BRANCH_CATEGORICAL, 8 | 2 << 32),
        (False, abi.BRANCH_CATEGORICAL, -1),
    ],
)
def test_a_branch_with_wrong_flags_or_a_set_outside_the_image_is_refused(is_leaf, flags, threshold):
    net = random_forest(0, 2, 2, 2, categories=1)
    forest = net.layers[0]
    at = np.flatnonzero((forest.height == 0) == is_leaf)[0]
    forest.flags[at], forest.threshold[at] = flags, threshold
    with pytest.raises(LakemlError, match="leads nowhere"):
        Net(net.image())


@pytest.mark.parametrize(("low", "fill"), [(0, 11), (0, abi.MISSING), (abi.MISSING, 5)])
def test_a_fill_value_that_the_layers_could_not_use_is_refused(low, fill):
    inputs = Inputs(*np.array([(low, 10, 0, 32, 0, 0, 0)]).T)
    layer = Dense(np.int8([[1]]), np.int32([0]), np.int32([1]), 0, 0)
    fills = Fills(np.int64([fill]), np.array([True]))
    with pytest.raises(LakemlError, match="must include its fill value, and not the missing"):
        Net(IntegerNet(["a"], inputs, [layer], abi.Head.BINARY, fills=fills).image())


def test_a_path_that_the_cpu_lacks_is_refused():
    with pytest.raises(LakemlError, match="does not have that path"):
        Net(KINDS[0].image(), 99)


def test_the_integer_logarithm_is_close_to_the_real_one():
    rows = np.int64([[0, 1, 2, 1000, -12345, 10**18, -(2**63)]]).T
    actual = reference.take_logs(rows, np.int64([3]), np.int64([1])) / 65536
    assert np.abs(actual - np.sign(rows) * np.log2(1 + np.abs(rows / 1000))).max() < 5e-4


@pytest.mark.parametrize(("abi", "header"), [(abi, "abi"), (worker_abi, "worker")])
def test_python_mirrors_the_abi_header(abi, header):
    expected = {
        f"LAKEML_{name}": value
        for name, value in vars(abi).items()
        if isinstance(value, int) and not name.startswith("_")
    }
    prefixes = {"Ioctl": "IOC", "Activation": "ACT", "LayerKind": "LAYER", "LogKind": "LOG"}
    prefixes["OperatorKind"] = "OPERATOR"
    for name, value in vars(abi).items():
        if isinstance(value, struct.Struct):
            expected[f"sizeof(struct lakeml_{name.lower()})"] = value.size
        elif isinstance(value, type) and issubclass(value, int):
            prefix = prefixes.get(name, name.upper())
            expected |= {f"LAKEML_{prefix}_{member.name}": int(member) for member in value}
    source = f'#include "lakeml_{header}.h"\n' + "".join(
        f'_Static_assert((__u64)({name}) == {value % 2**64}ULL, "{name}");\n'
        for name, value in expected.items()
    )
    command = ["gcc", "-fsyntax-only", "-xc", f"-I{ROOT}/kmod/uapi", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert len(expected) > 30
    assert done.returncode == 0, done.stderr
