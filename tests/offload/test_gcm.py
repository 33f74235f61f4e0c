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
IMPLEMENTATIONS = {"openssl": gcm.serve}
IMPLEMENTATIONS |= {name: partial(tensor_gcm.serve, device=torch.device(name)) for name in DEVICES}
each_implementation = pytest.mark.parametrize(
    "serve", IMPLEMENTATIONS.values(), ids=IMPLEMENTATIONS
)


def served(serve, records):
    """Serve one batch, and return each record's state, text and tag."""
    data, results = bytearray().join(records), []
    serve(memoryview(data))
    for record in records:
        state, _, tag_size, extra, size, _, tag, _ = abi.GCM.unpack_from(data)
        results.append((state, bytes(data[abi.GCM.size + extra :][:size]), tag[:tag_size]))
        del data[: len(record)]
    return results


@each_implementation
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


@each_implementation
@settings(max_examples=15)
@given(st.randoms(use_true_random=True), st.integers(0, 70), st.integers(0, 4200))
def test_a_batch_of_any_size_equals_the_library(serve, rng, extra, size):
    key = rng.randbytes(32)
    parts = [[rng.randbytes(count) for count in (12, extra, size)] for _ in range(3)]
    results = served(serve, [gcm.pack(key, *part) for part in parts])
    assert [text + tag for _, text, tag in results] == [
        AESGCM(key).encrypt(iv, text, associated) for iv, associated, text in parts
    ]


@each_implementation
def test_a_malformed_record_is_refused(serve):
    for record in (
        gcm.pack(bytes(15), b"", b"", b""),
        gcm.pack(bytes(16), b"", b"", bytes(99))[:-9],
    ):
        with pytest.raises(LakemlError, match="malformed"):
            serve(memoryview(bytearray(record)))
