"""The record format of the call aes_gcm, and its implementation by OpenSSL."""

import errno
import hmac
from collections.abc import Iterator
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from lakeml.errors import LakemlError
from lakeml.offload import abi

_TAG = 16
_TAG_AT = 48


class Record(NamedTuple):
    """One request to encrypt or decrypt, whose views point into the shared region."""

    decrypts: bool
    key: bytes
    iv: bytes
    tag: bytes
    associated: memoryview
    text: memoryview
    header: memoryview

    def finish(self, text: bytes | memoryview, tag: bytes) -> None:
        """Store the result and its computed tag. If the tags differ, only mark it as forged."""
        if self.decrypts and not hmac.compare_digest(tag[: len(self.tag)], self.tag):
            self.header[0] = abi.Seal.FORGED
            return
        self.text[:] = text
        self.header[_TAG_AT : _TAG_AT + len(self.tag)] = tag[: len(self.tag)]
        self.header[0] = abi.Seal.DONE


def pack(key: bytes, iv: bytes, associated: bytes, text: bytes, tag: bytes | None = None) -> bytes:
    """Return a record to encrypt or, given a tag, one to decrypt."""
    sizes = (len(key), len(tag) if tag else _TAG, len(associated), len(text))
    whole = abi.GCM.pack(bool(tag), *sizes, key, tag or b"", iv) + associated + text
    return whole + bytes(-len(whole) % 8)


def records(data: memoryview) -> Iterator[Record]:
    """Parse the records of a batch."""
    while len(data) >= abi.GCM.size:
        state, key_size, tag_size, extra, size, key, tag, iv = abi.GCM.unpack_from(data)
        start, end = abi.GCM.size + extra, abi.GCM.size + extra + size
        if state > 1 or key_size not in (16, 24, 32) or not 4 <= tag_size <= 16 or end > len(data):
            raise LakemlError("a record is malformed", errno=errno.EINVAL)
        parts = data[abi.GCM.size : start], data[start:end], data[: abi.GCM.size]
        yield Record(bool(state), key[:key_size], iv, tag[:tag_size], *parts)
        data = data[end + -end % 8 :]


def serve(data: memoryview) -> None:
    """Encrypt or decrypt a batch of records in place."""
    ciphers: dict[bytes, AESGCM] = {}
    for record in records(data):
        cipher = ciphers.get(record.key) or ciphers.setdefault(record.key, AESGCM(record.key))
        if record.decrypts and len(record.tag) == _TAG:
            try:
                sealed = b"".join((record.text, record.tag))
                record.finish(cipher.decrypt(record.iv, sealed, record.associated), record.tag)
            except InvalidTag:
                record.finish(b"", b"")
            continue
        # AESGCM checks only whole tags. Encrypting decrypts too, and a second pass gives the tag.
        sealed = cipher.encrypt(record.iv, record.text, record.associated)
        text = memoryview(sealed)[:-_TAG]
        if record.decrypts:
            sealed = cipher.encrypt(record.iv, text, record.associated)
        record.finish(text, sealed[-_TAG:])
