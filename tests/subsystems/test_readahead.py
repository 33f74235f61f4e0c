from fractions import Fraction
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lakeml as api
from lakeml.config import loading
from lakeml.errors import LakemlError
from lakeml.subsystems.readahead import programs
from lakeml.subsystems.readahead.accesses import Accesses
from lakeml.subsystems.readahead.curriculum import HIGHEST_INPUTS
from lakeml.subsystems.readahead.events import EVENTS
from lakeml.subsystems.readahead.params import KmlConfig, PagecacheConfig
from lakeml.subsystems.readahead.runs import Policy
from lakeml.subsystems.readahead.simulator import Scenario, simulate
from lakeml.subsystems.readahead.windows import (
    DEVICE_FEATURES,
    FEATURES,
    OUTCOME_FEATURES,
    features,
)
from support import above, lakeml

LAST_PAGE = 2**40 - 1


def trace_of(event, page_index, pages=1, **columns):
    rows = pd.DataFrame({"page_index": page_index, "event": event, "pages": pages})
    usual = {"ts_ns": rows.index, "device": "8:0", "inode": 1, "file_pages": 4096}
    return rows.assign(**usual | {"readahead_pages": 32} | columns)


def thousandths(value):
    return int(1000 * value) / 1000


@given(
    st.lists(
        st.tuples(
            st.sampled_from(EVENTS),
            st.integers(0, 50) | st.integers(0, LAST_PAGE - 40),
            st.integers(1, 40),
        ),
        min_size=1,
    )
)
def test_kmls_features_are_exact(rows):
    seen = [page for _, first, count in rows for page in range(first, first + count)]
    count, span = len(seen), max(seen) - min(seen)
    spread = sum(page**2 for page in seen) - Fraction(sum(seen) ** 2, count)
    steps = sum(abs(one - other) for one, other in pairwise(seen))
    asks = sum(event in ("read", "fault") for event, _, _ in rows)
    window = features(trace_of(*zip(*rows, strict=True))).iloc[0]
    assert window[[*FEATURES[:5], "asks"]].tolist() == [
        count,
        span and thousandths(spread / count / span),
        span and thousandths(spread / (count - 1) / span),
        steps and thousandths(Fraction(steps, count - 1)),
        asks and 256 / 1024,
        asks,
    ]


def test_windows_at_the_edges_have_defined_features():
    assert features(trace_of("read", [1]).iloc[:0], per_file=True).empty
    assert not features(trace_of("read", [5], pages=0), per_file=True)[FEATURES].any(axis=None)
    one_page = features(trace_of("read", [0] * 9)).iloc[0]
    assert one_page[DEVICE_FEATURES].tolist() == [9, 0, 0, 0, 0.25, 9, 0, 0, 0, 0, 0]

    # Half of the most events that count are at each end of the pages that count.
    half = 2**31
    ends = trace_of("dirty", [0, 2**40 - half, 5, 2**63 - 1], [half, 2**62, 1, 1])
    full = features(ends).iloc[0]
    assert full.events == full.dirtied == 2**32 - 1
    assert full.index_variance == pytest.approx((2**40 - half) ** 2 / 4 / 2**40, rel=1e-5)
    assert features(trace_of("read", [0, 2**63 - 1])).mean_step[0] == LAST_PAGE


def test_our_features_count_the_directions_of_each_files_asks():
    asks = trace_of("fault", [100, 116, 116, 132, 120, 900])
    others = trace_of(["dirty", "readahead"], [7, 8], inode=2, ts_ns=[3, 2_000_000])
    rows = features(pd.concat([asks, others]), window_ms=1, per_file=True)
    assert rows[["ts_ns", "inode", *DEVICE_FEATURES[5:]]].values.tolist() == [
        [0, 1, 6, 0.5, 0.25, 0.25, 0, 0.998],
        [0, 2, 0, 0, 0, 0, 1, 0.998],
        [2_000_000, 2, 0, 0, 0, 0, 0, 0.998],
    ]
    # After four empty windows, a device is forgotten.
    assert features(pd.concat([asks, others]), window_ms=0.4).device_writing.tolist() == [0.998, 0]


def fetches(faults, around):
    """Return faults that each bring in so many pages around them."""
    starts = np.ravel([(page, page - around // 2) for page in faults])
    count = len(faults)
    return trace_of(["fault", "add"] * count, starts, [1, around] * count, readahead_pages=around)


def outcomes(trace):
    return features(trace, per_file=True).iloc[-1][OUTCOME_FEATURES].to_dict()


def test_outcome_features_show_what_a_readahead_saved_and_wasted():
    # Two runs of 17 pages each, for which 32 pages are fetched in four requests.
    assert outcomes(fetches([100, 116, 1000, 1016], around=8).assign(file_pages=2048)) == {
        "fault_share": 1,
        "fetch_share": 1,
        "fetches": 4,
        "used": 1,
        "near_2": 0,
        "near_8": 0,
        "near_32": 0.5,
        "near_128": 0.5,
        "adjacent": 0,
        "refetched": 0,
        "file_fetched": 0.015,
        "run_log2": 4.062,
        "fetch_log2": 3,
        "step_log2": 3.062,
        "readahead_log2": 3,
        "file_log2": 11,
    }
    wasted = outcomes(fetches([100, 1000, 100, 1000], around=32))
    assert (wasted["used"], wasted["near_128"], wasted["refetched"]) == (0.015, 0, 0.5)
    written = trace_of(["read", "dirty", "add", "dirty"], [0, 1, 2, 2])
    assert outcomes(written)["fetches"] == 0


def test_outcome_features_forget_an_earlier_pattern():
    scan, lookups = np.arange(16, 4000, 16), np.random.default_rng(0).integers(16, 10**6, 200)
    assert outcomes(fetches(scan, around=16))["used"] > 0.95
    assert outcomes(fetches([*scan, *lookups], around=16))["used"] < 0.15


@given(st.lists(st.tuples(st.sampled_from(EVENTS), *[st.integers(0, 2**62)] * 3), min_size=1))
def test_outcome_features_are_bounded(rows):
    event, index, pages, size = zip(*rows, strict=True)
    for name, value in outcomes(trace_of(event, index, pages, file_pages=size)).items():
        assert 0 <= value <= HIGHEST_INPUTS[name]


@pytest.mark.parametrize(
    ("trace", "message"),
    [
        (trace_of("read", [1]).drop(columns="inode"), "no column inode"),
        (trace_of(["read", "seek"], [1, 2]), "event in row 2 is not one of"),
        (trace_of("read", [1, -2]), "page_index in row 2 is not from 0"),
        (trace_of("read", np.uint64([2**64 - 1])), "page_index in row 1 is not from 0"),
        (trace_of("read", [1, None]), "whole number"),
        (trace_of("add", [1]), "has no reads"),
        (trace_of("read", [2**62], pages=2**62), "the simulator takes"),
    ],
)
def test_a_trace_that_cannot_be_replayed_is_refused(trace, message):
    with pytest.raises(LakemlError, match=message):
        Accesses.of(trace)


def counts(trace, kib, cache_mib=64):
    outcome = simulate(Scenario(Accesses.of(trace), cache_mib), Policy(kib), KmlConfig())
    return outcome.requests, outcome.size_bytes // 4096


def test_the_simulator_reads_as_linux_does():
    scan, lone = np.arange(4096), [100, 1000, 2000]
    # The window grows through 4, 8 and 16 pages to 32.
    assert counts(trace_of("read", scan), 128) == (3 + 128, 4096)
    assert counts(trace_of("read", scan), 0) == (4096, 4096)
    assert counts(trace_of("read", lone), 128) == (3, 3)
    assert counts(trace_of("read", [1000], pages=300), 128)[1] >= 300
    assert counts(trace_of("fault", lone), 128) == (3, 96)
    assert counts(trace_of("fault", scan), 128) == (128, 4096)
    # Backwards, half of each window has been read already.
    assert counts(trace_of("fault", scan[::-1]), 128) == (241, 4096)
    assert counts(trace_of(["dirty", "read"], [9, 9]), 128) == (0, 0)


def test_the_simulated_cache_is_bounded():
    twice = trace_of("fault", np.tile(np.arange(1024), 2), file_pages=1024)
    assert counts(twice, 128, cache_mib=5)[1] == 1024
    assert counts(twice, 128, cache_mib=1)[1] >= 2048
    assert counts(trace_of("fault", [2000]), 16384, cache_mib=1)[0] == 17


def test_a_choice_holds_from_the_next_window_and_for_its_own_file():
    rng, size = np.random.default_rng(0), 10**6
    trace = trace_of("fault", rng.integers(size, size=3000), file_pages=size)
    trace.loc[::100, "inode"] = 2  # Too few faults for an inference.
    policy = Policy(None, above("asks", 0), "file", (512, 16))
    windows = simulate(Scenario(Accesses.of(trace), 8), policy, KmlConfig()).windows["file"]
    busy, quiet = (windows[windows.inode == inode] for inode in (1, 2))
    assert busy.readahead.iloc[0] == 0.25 and set(busy.readahead.iloc[1:]) == {32 / 1024}
    assert set(quiet.readahead) == {0.25} and set(quiet.decision) == {-1}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("pagecache.cache_mib=0", "choose 1 to"),
        ("pagecache.events=[reed]", "read"),
        ("kml.sizes_kib=[6]", "multiples of 4"),
        ("kml.sizes_kib=[8,8]", "nothing to choose"),
        ("kml.patterns=1", "choose 8 to"),
        ("kml.policies=[]", "is empty"),
        ("kml.window_ms=1", "choose 10 to"),
    ],
)
def test_bad_keys_are_named(override, message):
    settings, name = loading.compose(["experiment=kml", override]), override.split(".")[0]
    with pytest.raises(LakemlError, match=f"{override.split('=')[0]}.*{message}"):
        loading.section(settings, name, KmlConfig if name == "kml" else PagecacheConfig)


def test_phases_come_from_the_programs_output():
    line = "readtocache  :      45.180 micros/op 22128 ops/sec 5.784 seconds 128000 operations;"
    assert programs.parse_phases("changing", [(1, "DB path: [.]"), (6 * 10**9, line)]) == [
        programs.Phase("readseq", 216_000_000, 6 * 10**9, 128_000)
    ]
    with pytest.raises(LakemlError, match="no known result"):
        programs.parse_phases("mix", [(1, "fio: unknown")])


def test_inspect_sums_a_trace_up_by_event():
    path = api.bundled_trace("pagecache-6.12")
    trace, shown = api.read_trace(path), lakeml("inspect", path).stdout
    ahead = trace.pages[trace.event == "readahead"].sum()
    assert f"{ahead:,}" in shown.split("pages on device")[1] and "nothing found" in shown


@pytest.mark.parametrize(
    ("event", "folio_pages", "jumps"), [("fault", 128, 0), ("fault", 1, 1), ("read", 128, 1)]
)
def test_one_fault_in_each_large_folio_is_a_scan(event, folio_pages, jumps):
    starts = np.arange(0, 4096, 128).repeat(2)
    rows = trace_of(["readahead", event] * 32, starts, [folio_pages, 1] * 32)
    window = features(rows).iloc[0]
    assert (window.jumps, window.forward) == (jumps, 1 - jumps)


def test_only_newer_kernels_stop_reading_around_faults_that_never_hit():
    faults = Accesses.of(trace_of("fault", np.arange(1, 301) * 128, file_pages=1 << 16))
    old, new = (
        simulate(Scenario(faults, 256), Policy(128), KmlConfig(linux=linux))
        for linux in ("6.12", "7.3")
    )
    assert old.size_bytes == 300 * 32 * 4096
    assert new.size_bytes == (100 * 32 + 200) * 4096
