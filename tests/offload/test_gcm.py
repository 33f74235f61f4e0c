from functools import partial

import pytest
import torch
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from hypothesis import given, settings
from hypothesis import strategies as st

from gcm_vectors import VECTORS
from lakeml import LakemlError
from lakeml.offload import abi, gcm, tensor_gcm

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
WAYS = {"openssl": gcm.serve}
WAYS |= {it: partial(tensor_gcm.serve, device=torch.device(it)) for it in DEVICES}
each_way = pytest.mark.parametrize("serve", WAYS.values(), ids=WAYS)


def served(serve, records):
    """Each one's state, text and tag, after one batch."""
    data, found = bytearray().join(records), []
    serve(memoryview(data))
    for record in records:
        state, _, tag_size, extra, size, _, tag, _ = abi.GCM.unpack_from(data)
        found.append((state, bytes(data[abi.GCM.size + extra :][:size]), tag[:tag_size]))
        del data[: len(record)]
    return found


@each_way
def test_the_published_vectors_pass_and_a_wrong_tag_changes_nothing(serve):
    cases = []
    for key, iv, extra, plain, sealed, tag in VECTORS:
        cases.append((gcm.pack(key, iv, extra, plain), (abi.Seal.DONE, sealed, tag)))
        for right in (tag, tag[:8]):
            wrong = right[:-1] + bytes([right[-1] ^ 1])
            cases.append((gcm.pack(key, iv, extra, sealed, right), (abi.Seal.DONE, plain, right)))
            cases.append(
                (gcm.pack(key, iv, extra, sealed, wrong), (abi.Seal.FORGED, sealed, wrong))
            )
    records, expected = zip(*cases, strict=True)
    assert served(serve, records) == list(expected)


@each_way
@settings(max_examples=15)
@given(st.randoms(use_true_random=True), st.integers(0, 70), st.integers(0, 4200))
def test_a_batch_of_any_size_equals_the_library(serve, rng, extra, size):
    key = rng.randbytes(32)
    parts = [[rng.randbytes(count) for count in (12, extra, size)] for _ in range(3)]
    found = served(serve, [gcm.pack(key, *each) for each in parts])
    assert [text + tag for _, text, tag in found] == [
        AESGCM(key).encrypt(iv, text, associated) for iv, associated, text in parts
    ]


@each_way
def test_a_malformed_record_is_refused(serve):
    for record in (
        gcm.pack(bytes(15), b"", b"", b""),
        gcm.pack(bytes(16), b"", b"", bytes(99))[:-9],
    ):
        with pytest.raises(LakemlError, match="malformed"):
            serve(memoryview(bytearray(record)))
