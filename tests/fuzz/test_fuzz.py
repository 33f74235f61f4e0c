import itertools
import shutil
import struct

import pytest

from fuzz import fuzzers, seeds
from lakeml import LakemlError
from lakeml.kernel.netlink import slot_from
from lakeml.runner.wire import Wire
from support import need

RUNS = dict.fromkeys(("image", "sbpf", "model_file", "program_file", "prefetch"), 3000)
RUNS["importers"] = RUNS["booster_file"] = 500


@pytest.mark.parametrize("name", fuzzers.NAMES)
def test_a_short_seeded_run_finds_nothing(name, tmp_path):
    need(shutil.which("clang"), "needs clang")
    fuzzers.prepare(name, tmp_path)
    runs = RUNS.get(name, 20_000)
    # Reloading the corpus, which happens once a second, would add runs on a busy machine.
    tried, reached, _ = fuzzers.run(name, tmp_path, "-seed=1", f"-runs={runs}", "-reload=0")
    assert tried == runs and reached > 10


@pytest.mark.parametrize("header", [b'"ab"', b"[1, {}]", b'["done", []]', b"[" * 10**5], ids=len)
def test_a_header_of_another_shape_garbles_the_stream(header):
    wire = Wire(-1, -1)
    wire._buffer += struct.pack("<II", len(header), 0) + header
    with pytest.raises(EOFError, match="garbled"):
        wire.take()


def test_a_status_with_any_attribute_wrong_is_read_or_refused():
    (sound,) = seeds.netlink()
    refused = 0
    for kind, size in itertools.product(range(24), (0, 1, 4, 32)):
        body = sound[4:] + struct.pack("<HH", 4 + size, kind) + b"\x7f" * size + bytes(-size % 4)
        try:
            assert slot_from(struct.pack("<I", 4 + len(body)) + body).slot is not None
        except LakemlError:
            refused += 1
    assert refused > 24
