"""The C headers that Python mirrors, and the fixed-point arithmetic."""

import ctypes
import math
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lakeml.kernel import abi, events_abi
from lakeml.kernel.build import KMOD, sources
from support import ROOT

LARGEST = 2**63 - 1


def test_python_mirrors_the_events_header():
    def table(member):
        return f"offsetof(struct lakeml_event_table, {member})"

    expected = {
        f"LAKEML_{name}": value for name, value in vars(events_abi).items() if type(value) is int
    }
    expected |= {f"LAKEML_STEP_{op.name}": op for op in events_abi.StepOp}
    expected |= {f"LAKEML_SITE_{kind.name}": kind for kind in events_abi.SiteKind}
    for name in ("COUNTER", "KEY_TABLE", "EVENT_TYPE", "STEP"):
        expected[f"sizeof(struct lakeml_{name.lower()})"] = getattr(events_abi, name).size
    expected |= {
        "offsetof(struct lakeml_site, node)": events_abi.SITE_HEADER.size,
        "offsetof(struct lakeml_key_lookup, node)": events_abi.KEY_LOOKUP_HEADER.size,
        f"{table('type')} - {table('keys_read')}": events_abi.KEYS_READ.size,
        table("sites"): abi.TABLE.size + abi.MAX_FIELDS * abi.FIELD.size,
        f"{table('counter')} - {table('sites')}": events_abi.EVENT_COUNTS.size,
        "sizeof(struct lakeml_output)": abi.OUTPUT.size,
        "sizeof(struct lakeml_extra_counters)": abi.EXTRA_COUNTERS.size,
        # kernel/status.py reads these by position.
        "offsetof(struct lakeml_extra_counters, history.evicted)": 4 * 8,
        "offsetof(struct lakeml_extra_counters, errors.absolute)": 8 * 8,
    }
    source = '#include <stddef.h>\n#include "lakeml_events.h"\n' + "".join(
        f'_Static_assert(({name}) == {value:d}, "{name}");\n' for name, value in expected.items()
    )
    command = ["gcc", "-fsyntax-only", "-xc", f"-I{ROOT}/kmod/uapi", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert len(expected) > 30
    assert done.returncode == 0, done.stderr


def test_the_sources_for_dkms_have_the_history():
    names = {path.name for path in sources(KMOD)}
    assert names >= {"lakeml_events.h", "fixed.h", "steps.h", "history.c", "event_table.c"}


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    library = tmp_path_factory.mktemp("fixed") / "fixed.so"
    source = """#include "fixed.h"
        s64 halve(s64 x, s64 halvings) { return lakeml_halve(x, halvings); }
        s64 thousandths(s64 score, s64 multiplier, s64 shift, s64 is_logarithm)
        {
            struct lakeml_output output = { 0, shift, is_logarithm, multiplier };
            return lakeml_label_thousandths(&output, score);
        }"""
    command = [
        "gcc",
        "-O2",
        "-shared",
        "-fPIC",
        "-xc",
        f"-I{ROOT}/kmod/portable",
        "-",
        "-o",
        library,
    ]
    subprocess.run(command, input=source, text=True, check=True)
    loaded = ctypes.CDLL(library)
    for function, arguments in ((loaded.halve, 2), (loaded.thousandths, 4)):
        function.restype, function.argtypes = ctypes.c_int64, [ctypes.c_int64] * arguments
    return loaded


integers = st.integers(-LARGEST, LARGEST)


@given(integers, st.integers(0, 70 << 32))
def test_halving_is_close_to_a_power(fixed, x, halvings):
    expected = x * 2 ** (-halvings / 2**32)
    assert fixed.halve(x, halvings) == pytest.approx(expected, rel=2e-7, abs=1)


@given(integers, integers, st.integers(0, 63))
def test_a_score_is_scaled_to_thousandths(fixed, score, multiplier, shift):
    expected = min(max(score * multiplier / 2**shift, -LARGEST), LARGEST)
    assert fixed.thousandths(score, multiplier, shift, 0) == pytest.approx(expected, 1e-15, 0.5)


@given(st.floats(-70, 70))
def test_a_logarithm_is_turned_into_thousandths(fixed, exponent):
    expected = min(1000 * math.exp2(exponent), LARGEST)
    actual = fixed.thousandths(round(exponent * 2**32), 2**10, 10, 1)
    assert actual == pytest.approx(expected, rel=3e-7, abs=0.51)
