"""AES-GCM (FIPS 197, NIST SP 800-38D) on tensors, for a GPU: all blocks of a batch at once.

It looks values up in tables, so it does not take constant time.
"""

from collections import defaultdict
from functools import cache

import numpy as np
import torch

from lakeml.offload.gcm import Record, records

# ShiftRows moves byte _SHIFTED[i] of a block to position i.
_SHIFTED = [(i + 4 * (i % 4)) % 16 for i in range(16)]


@cache
def _sbox() -> list[int]:
    powers = [1]
    for _ in range(254):  # The powers of the generator 3 in GF(256).
        powers.append(powers[-1] ^ powers[-1] << 1 ^ (powers[-1] >> 7) * 0x11B)
    inverse = {0: 0} | {value: powers[-index] for index, value in enumerate(powers)}
    spread = [x ^ x << 1 ^ x << 2 ^ x << 3 ^ x << 4 for x in map(inverse.__getitem__, range(256))]
    return [(x ^ x >> 8 ^ 0x63) & 0xFF for x in spread]


def _round_keys(key: bytes) -> list[int]:
    schedule, constant = list(key), 1
    while len(schedule) < 4 * len(key) + 112:
        word, at = schedule[-4:], len(schedule) % len(key)
        if at == 0 or (at, len(key)) == (16, 32):
            word = [_sbox()[byte] for byte in word]
        if at == 0:
            word = [word[1] ^ constant, word[2], word[3], word[0]]
            constant = constant << 1 ^ (constant >> 7) * 0x11B
        schedule += [a ^ b for a, b in zip(word, schedule[-len(key) :], strict=False)]
    return schedule


def _aes(key: bytes, blocks: torch.Tensor) -> torch.Tensor:
    keys, sbox = blocks.new_tensor(_round_keys(key)).view(-1, 16), blocks.new_tensor(_sbox())
    state = blocks ^ keys[0]
    for index, round_key in enumerate(keys[1:], 2):
        state = sbox[state[..., _SHIFTED].int()]
        if index < len(keys):
            columns = state.unflatten(-1, (4, 4))
            pairs = columns ^ columns.roll(-1, -1)
            doubled = pairs << 1 ^ (pairs >> 7) * 0x1B
            state = (columns ^ pairs ^ pairs.roll(2, -1) ^ doubled).flatten(-2)
        state = state ^ round_key
    return state


def _ghash(h: bytes, blocks: torch.Tensor) -> torch.Tensor:
    """Compute GHASH. Multiplying by H is a matrix over GF(2), squared as neighbours are folded."""
    rows, value = [], int.from_bytes(h)
    for _ in range(128):
        rows.append(value.to_bytes(16))
        value = value >> 1 ^ (value & 1) * (0xE1 << 120)
    bits = np.unpackbits(np.frombuffer(b"".join(rows), np.uint8)).reshape(128, 128)
    power = times_h = torch.from_numpy(bits).to(blocks.device, torch.float32)
    places = blocks.new_tensor(range(7, -1, -1))
    terms = (blocks[..., None] >> places & 1).flatten(-2).float()
    while terms.shape[1] > 1:
        terms = torch.nn.functional.pad(terms, (0, 0, terms.shape[1] % 2, 0))
        terms, power = (terms[:, ::2] @ power + terms[:, 1::2]) % 2, power @ power % 2
    hashed: torch.Tensor = (terms[:, 0] @ times_h % 2).to(torch.uint8).unflatten(-1, (16, 8))
    return (hashed << places).sum(-1, dtype=torch.uint8)


def _blocks(rows: torch.Tensor) -> torch.Tensor:
    padded = torch.nn.functional.pad(rows, (0, -rows.shape[1] % 16))
    return padded.view(len(rows), padded.shape[1] // 16, 16)


def _serve_group(group: list[Record], device: torch.device) -> None:
    """Process records that share a key, a direction and their lengths."""

    def stacked(parts: list[bytes] | list[memoryview]) -> torch.Tensor:
        joined = np.frombuffer(bytearray().join(parts), np.uint8)
        return torch.from_numpy(joined.reshape(len(parts), len(parts[0]))).to(device)

    first, size = group[0], len(group[0].text)
    text = stacked([record.text for record in group])
    ivs = stacked([record.iv for record in group])
    numbers = torch.arange(1, (size + 15) // 16 + 2, device=device)[:, None]
    counts = (numbers >> numbers.new_tensor([24, 16, 8, 0]) & 0xFF).to(torch.uint8)
    counters = torch.cat(
        [ivs[:, None].expand(-1, len(counts), -1), counts.expand(len(ivs), -1, -1)], -1
    )
    stream = _aes(first.key, counters)
    changed = text ^ stream[:, 1:].flatten(1)[:, :size]

    lengths = (8 * len(first.associated)).to_bytes(8) + (8 * size).to_bytes(8)
    parts = [stacked([record.associated for record in group]), text if first.decrypts else changed]
    blocks = torch.cat([_blocks(part) for part in (*parts, stacked([lengths] * len(group)))], 1)
    h = bytes(_aes(first.key, text.new_zeros(16)).tolist())
    tags = _ghash(h, blocks) ^ stream[:, 0]
    for record, result, tag in zip(group, changed.cpu().numpy(), tags.tolist(), strict=True):
        record.finish(result.tobytes(), bytes(tag))


def serve(data: memoryview, device: torch.device) -> None:
    """Encrypt or decrypt a batch of records in place, on a device."""
    groups: defaultdict[object, list[Record]] = defaultdict(list)
    for record in records(data):
        groups[record.key, record.decrypts, len(record.associated), len(record.text)].append(record)
    for group in groups.values():
        _serve_group(group, device)
