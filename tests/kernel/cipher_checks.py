"""In a guest: the worker's cipher through the crypto API's sockets, beside the kernel's own."""

import errno
import os
import socket

from gcm_vectors import VECTORS

OURS, OWN = "lakeml_gcm(aes)", "gcm(aes)"


def apply(name, encrypts, key, iv, associated, data, tag_size=16):
    with socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET) as cipher:
        cipher.bind(("aead", name))
        cipher.setsockopt(socket.SOL_ALG, socket.ALG_SET_KEY, key)
        cipher.setsockopt(socket.SOL_ALG, socket.ALG_SET_AEAD_AUTHSIZE, None, tag_size)
        with cipher.accept()[0] as call:
            op = socket.ALG_OP_ENCRYPT if encrypts else socket.ALG_OP_DECRYPT
            call.sendmsg_afalg([associated + data], op=op, iv=iv, assoclen=len(associated))
            size = len(associated) + len(data) + (tag_size if encrypts else -tag_size)
            try:
                return call.recv(size or 1)[len(associated) :]
            except OSError as error:
                return error.errno


# The sockets do not pass an empty message on.
for key, iv, associated, plain, sealed, tag in (each for each in VECTORS if each[3]):
    for size in (16, 12):
        whole, given = sealed + tag[:size], (key, iv, associated)
        assert apply(OURS, True, *given, plain, size) == whole
        assert apply(OURS, False, *given, whole, size) == plain
        assert apply(OURS, False, *given, whole[:-1] + b"?", size) == errno.EBADMSG
for size in (0, 1, 17, 4096, 20_001):
    given, plain = [os.urandom(count) for count in (32, 12, 9)], os.urandom(size)
    for first, second in ((OURS, OWN), (OWN, OURS)):
        assert apply(second, False, *given, apply(first, True, *given, plain)) == plain
