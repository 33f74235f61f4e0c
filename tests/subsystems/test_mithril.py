"""Mithril, the association-mining prefetcher that the learned one is compared with."""

import itertools

import numpy as np
import pytest

from lakeml.subsystems.readahead._native import ffi, lib

PAPER = {"min_support": 2, "max_support": 8, "lookahead": 4, "records_misses_only": 1}
A, B, C, D, E, F = range(1, 7)


def create(size=1 << 20, **settings):
    return lib.lakeml_mithril_create(
        ffi.new("struct lakeml_mithril_settings *", PAPER | settings), size
    )


class Mithril:
    def __init__(self, **settings):
        self.native = ffi.gc(create(**settings), lib.lakeml_mithril_free)
        assert self.native
        self.unique_pages = itertools.count(10**6)

    def read(self, page, file=0, pages=1, is_miss=True):
        extents = ffi.new("struct lakeml_extent[4]")
        read = ffi.new("struct lakeml_extent *", (file, page, pages))
        count = lib.lakeml_mithril_read(self.native, read, is_miss, extents)
        return [(extent.file, extent.page, extent.pages) for extent in extents[0:count]]

    def play(self, *bursts, is_miss=True):
        """Read each burst, far from the others. None stands for a page that is read only once."""
        for burst in bursts:
            for page in [*burst, *[None] * 10]:
                self.read(next(self.unique_pages) if page is None else page, is_miss=is_miss)
        return self

    def mine(self):
        """Read other pages for so long that the mining table is mined."""
        return self.play([None] * 2000)

    def followers(self, page):
        return [follower for _, follower, _ in self.read(page, is_miss=False)]


def test_a_block_is_a_file_and_a_page_and_keeps_its_latest_length():
    mithril = Mithril()
    for pages in (3, 5):
        mithril.read(0, file=0)
        mithril.read(0, file=7, pages=pages)
        mithril.play([])
    mithril.mine()
    assert mithril.read(0, file=0, pages=9) == [(7, 0, 5)]
    assert mithril.read(0, file=7) == mithril.read(0, file=1) == []


@pytest.mark.parametrize("support", [1, 2, 3])
@pytest.mark.parametrize("repeats", [1, 2, 3, 4, 5])
def test_only_blocks_between_the_two_supports_are_mined(support, repeats):
    mithril = Mithril(min_support=support, max_support=4).play(*[[A, B]] * repeats).mine()
    assert mithril.followers(A) == ([B] if support <= repeats <= 4 else [])


@pytest.mark.parametrize(
    ("first", "second", "expected"), [(3, 3, [B]), (4, 0, []), (0, 4, []), (0, 3, [B])]
)
def test_every_pair_of_times_must_lie_within_the_lookahead(first, second, expected):
    mithril = Mithril().play([A, *[None] * first, B], [A, *[None] * second, B]).mine()
    assert mithril.followers(A) == expected


@pytest.mark.parametrize("bursts", [([A, B], [A, B], [A]), ([A, B], [A, B], [A], [B])])
def test_the_tolerance_forgives_a_missing_or_a_distant_time(bursts):
    assert Mithril().play(*bursts).mine().followers(A) == []
    assert Mithril(tolerance=1).play(*bursts).mine().followers(A) == [B]


def test_after_the_nearest_association_only_strong_ones_count():
    mithril = Mithril(list_length=4).play([A, None, B, C, D], [A, D, None, C, B]).mine()
    assert sorted(mithril.followers(A)) == [B, D]


def test_a_full_list_drops_its_oldest_block_and_holds_none_twice():
    mithril = Mithril()
    for follower, expected in [(B, [B]), (B, [B]), (C, [C, B]), (D, [D, C]), (C, [C, D])]:
        assert mithril.play([A, follower], [A, follower]).mine().followers(A) == expected


@pytest.mark.parametrize(("misses_only", "expected"), [(1, []), (0, [B])])
def test_hits_are_recorded_only_on_request(misses_only, expected):
    mithril = Mithril(records_misses_only=misses_only).play([A, B], [A, B], is_miss=False)
    assert mithril.mine().followers(A) == expected


def test_a_full_mining_table_is_mined_at_once():
    mithril = Mithril(mining_rows=3)
    for page in (A, B, C, A, B):
        mithril.read(page)
    assert mithril.followers(A) == []
    mithril.read(C)
    assert mithril.followers(A) == [B]


@pytest.mark.parametrize(("depth", "expected"), [(0, [B]), (2, [B, C]), (9, [B, C, D, E])])
def test_depth_follows_the_lists_for_at_most_four_blocks(depth, expected):
    mithril = Mithril(depth=depth).play(*[[A, B, C, D, E, F]] * 2).mine()
    assert mithril.followers(A) == expected


def test_a_cycle_of_lists_does_not_prefetch_the_read_itself():
    mithril = Mithril(depth=9).play([A, B], [A, B]).mine().play([B, A], [B, A]).mine()
    assert mithril.followers(A) == [B]


@pytest.mark.parametrize(("size", "least", "most"), [(64 << 10, 0, 0.3), (1 << 20, 0.98, 1)])
def test_a_long_random_loop_is_learned_as_far_as_memory_allows(size, least, most):
    loop = np.random.default_rng(0).permutation(10**5)[:5000].tolist()
    mithril = Mithril(size=size).play(loop, loop).mine()
    known = [mithril.followers(page) == [follower] for page, follower in itertools.pairwise(loop)]
    assert least <= np.mean(known) <= most


def test_a_list_in_use_outlives_a_flood_of_new_ones():
    mithril = Mithril(size=64 << 10).play([A, B], [A, B], [C, D], [C, D]).mine()
    for start in range(100, 10_100, 100):
        mithril.play(*[range(start, start + 100)] * 2)
        assert mithril.followers(A) == [B]
    assert mithril.followers(C) == []


@pytest.mark.parametrize(
    "settings",
    [
        {"min_support": 0},
        {"min_support": 9},
        {"max_support": 65},
        {"list_length": 5},
        {"recording_percent": 100},
        {"size": 1000},
    ],
)
def test_settings_out_of_range_are_refused(settings):
    assert create(**settings) == ffi.NULL
