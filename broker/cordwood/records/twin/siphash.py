"""SipHash-1-3 with 128 bits of output. Brokers with and without the kernel must agree on a key's digest."""

import struct

_MASK = 2**64 - 1
_PAIR = struct.Struct("<QQ")


def key_digest(secret: bytes, key: bytes) -> bytes:
    low, high = _PAIR.unpack(secret)
    state = [
        low ^ 0x736F6D6570736575,
        high ^ 0x646F72616E646F6D ^ 0xEE,
        low ^ 0x6C7967656E657261,
        high ^ 0x7465646279746573,
    ]
    for (word,) in struct.iter_unpack("<Q", key + bytes(7 - len(key) % 8) + bytes([len(key) % 256])):
        state[3] ^= word
        _mix(state, 1)
        state[0] ^= word
    state[2] ^= 0xEE
    first = _mix(state, 3)
    state[1] ^= 0xDD
    return _PAIR.pack(first, _mix(state, 3))


def _mix(state: list[int], rounds: int) -> int:
    a, b, c, d = state
    for _ in range(rounds):
        a, c = (a + b) & _MASK, (c + d) & _MASK
        b, d = _rotated(b, 13) ^ a, _rotated(d, 16) ^ c
        a, c = (_rotated(a, 32) + d) & _MASK, (c + b) & _MASK
        b, d, c = _rotated(b, 17) ^ c, _rotated(d, 21) ^ a, _rotated(c, 32)
    state[:] = a, b, c, d
    return a ^ b ^ c ^ d


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> 64 - bits) & _MASK
