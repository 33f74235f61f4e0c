"""What several test files share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st

from lakeml.kernel import abi
from lakeml.models import reference
from lakeml.models.integer import Dense, Inputs, IntegerNet
from lakeml.target.kernels import DEFAULT_KERNEL, is_fetched
from lakeml.target.packages import packages

ROOT = Path(__file__).parent.parent
LAKEML = str(Path(sys.executable).with_name("lakeml"))
INT64 = np.iinfo(np.int64)


def lakeml(*arguments, check=True, **options):
    done = subprocess.run(
        [LAKEML, *map(str, arguments)],
        capture_output=True,
        text=True,
        **({} if "input" in options else {"stdin": subprocess.DEVNULL}),
        **options,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def refusal(*arguments, **options):
    """The last line that a failing command printed."""
    done = lakeml(*arguments, check=False, **options)
    assert done.returncode != 0, done.stdout
    assert "Traceback" not in done.stderr, done.stderr
    return done.stderr.splitlines()[-1]


def need(condition, reason):
    """Skip, or under `make test` fail, where the machine lacks something."""
    if not condition:
        (pytest.fail if os.environ.get("LAKEML_TEST_SKIPS") == "fail" else pytest.skip)(reason)


def guest_processes():
    """The running guests of this test, which is known by its LAKEML_GUEST."""
    mark = f"LAKEML_GUEST={os.environ['LAKEML_GUEST']}\0".encode()
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if b"qemu-system" in (entry / "cmdline").read_bytes().split(b"\0")[0] and (
                mark in (entry / "environ").read_bytes()
            ):
                found.append(int(entry.name))
        except OSError:
            continue
    return found


def random_inputs(rng, count, top):
    entries = []
    for _ in range(count):
        span = [0, 1, 9, top, 1000, 2**33, 2**64 - 1][rng.integers(7)]
        low = int(rng.choice([0, -5, INT64.min]))
        span = min(span, INT64.max - low)
        drop = max(0, span.bit_length() - 32)
        shift = int(rng.integers(0, 17)) if span <= top else (span >> drop).bit_length() + 12
        multiplier = min((top << shift) // max(span >> drop, 1), 2**31 - 1)
        entries.append((low, low + span, multiplier, drop, shift, 0))
    return Inputs(*np.array(entries, np.int64).T)


def random_dense(rng, inputs, outputs, top, next_top, dtype, extreme):
    """A layer whose sums come close to the limit of 32 bits, or of its weights."""
    largest = min(np.iinfo(dtype).max, (2**31 - 1) // (inputs * top) - 1)
    weights = rng.integers(-largest - 1, largest + 1, (outputs, inputs))
    if extreme:
        weights = np.where(rng.random((outputs, 1)) < 0.5, largest, -largest - 1) + 0 * weights
    room = 2**31 - 1 - np.abs(weights).sum(axis=1) * top
    typical = np.abs(weights).sum(axis=1) * top // 8 + 1
    bias = rng.integers(-1, 2, outputs) * (room if extreme else np.minimum(room, typical) // 2)
    if next_top is None:
        scale, activation = rng.choice([1, 77, 2**31 - 1], outputs), abi.Activation.SCORE
    else:
        scale = np.log2(typical / next_top).clip(0, 31) + rng.integers(0, 2, outputs)
        activation = abi.Activation.RELU
    arrays = weights.astype(dtype), bias.astype(np.int32), scale.astype(np.int32)
    return Dense(*arrays, activation, next_top or 0)


def random_net(seed, widths, dtype=np.int8, extreme=False):
    rng = np.random.default_rng(seed)
    tops = [int(rng.choice([127] if dtype is np.int8 else [127, 4095, 32767])) for _ in widths[1:]]
    layers = [
        random_dense(rng, widths[i], widths[i + 1], tops[i], [*tops, None][i + 1], dtype, extreme)
        for i in range(len(tops))
    ]
    one = [abi.Head.BINARY, abi.Head.REGRESSION][seed % 2]
    head = abi.Head.MULTICLASS if widths[-1] > 1 else one
    names = [f"x{i}" for i in range(widths[0])]
    return IntegerNet(names, random_inputs(rng, widths[0], tops[0]), layers, head)


def random_rows(net, seed, count):
    """Values inside each input's range, at its ends, and at the ends of 64 bits."""
    rng = np.random.default_rng(seed)
    low, high = net.inputs.low, net.inputs.high
    inside = rng.integers(low, high, (count, len(low)), endpoint=True)
    edges = [inside, low, high, INT64.min, INT64.max, 0]
    picks = rng.choice(len(edges), inside.shape, p=[0.6, 0.2, 0.05, 0.05, 0.05, 0.05])
    picks[:1], picks[1:2] = 4, 3
    return np.choose(picks, edges).astype(np.int64)


@st.composite
def cases(draw):
    """A net, rows for it, and the reference's answers."""
    seed = draw(st.integers(0, 2**32))
    widths = draw(
        st.lists(st.integers(1, 70) | st.sampled_from([128, 257]), min_size=2, max_size=5)
    )
    net = random_net(seed, widths, draw(st.sampled_from([np.int8, np.int16])), draw(st.booleans()))
    rows = random_rows(net, seed, draw(st.integers(1, 70)))
    return net, rows, reference.evaluate(net, rows)


def need_guest(series=DEFAULT_KERNEL):
    ready = is_fetched(series) and all(package.is_installed for package in packages())
    need(ready, f"no {series} guest can boot here: run `lakeml doctor`")


def inside(kernel, *argv):
    """Run a command in the guest. Returns its status, and both its streams as one text."""
    output = []
    with open(os.devnull) as stdin:
        status = kernel.execute(
            [str(each) for each in argv], lambda frame: output.append(frame.payload), stdin.fileno()
        )
    return status, b"".join(output).decode()


def start_until(marker, *arguments, **options):
    """A lakeml command that has just printed a line with ``marker``."""
    child = subprocess.Popen(
        [LAKEML, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    seen = []
    for line in child.stdout:
        if marker in line:
            return child
        seen.append(line)
    raise AssertionError("".join(seen))
