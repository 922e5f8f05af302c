"""Random numbers, as hashes of a key and a counter. No result depends on the order of the calls."""

import numpy as np

from gbdt_sk._backends.maths.primitives import bits_of
from gbdt_sk._backends.structs import UInt64

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_TWO_TO_MINUS_31 = 2.0**-31


def splitmix(key: UInt64, counter: UInt64) -> UInt64:
    """Hash a counter under a key (the SplitMix64 function)."""
    x = key + (np.uint64(counter) + np.uint64(1)) * np.uint64(_GOLDEN_RATIO)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def unit_interval(hashed: UInt64) -> float:
    """Turn a hash into a number in [0, 1)."""
    return np.float64(np.int32(hashed >> np.uint64(33))) * _TWO_TO_MINUS_31


def quick_draw(key: UInt64, counter: int) -> float:
    """Hash a counter to a number in [0, 1) with one multiplication.

    Only pairs of draws are independent, which is all that the variance of a sum depends on.
    """
    return unit_interval(key * np.uint64(counter) + splitmix(key, 1))


def integer_below(hashed: UInt64, count: int) -> int:
    """Turn a hash into a whole number in [0, count)."""
    return int(np.int64(hashed >> np.uint64(1))) % count


def dither(key: UInt64, value: float) -> float:
    """Return a number in [0, 1) that depends on the value alone, so repeated rows round alike."""
    x = (np.uint64(bits_of(value)) ^ key) * np.uint64(_GOLDEN_RATIO)
    return unit_interval((x ^ (x >> np.uint64(32))) * np.uint64(_GOLDEN_RATIO))


def count_half_bits(count: int) -> int:
    """Return half the bits of the least power of four that is at least `count`."""
    half_bits = 1
    while 1 << (2 * half_bits) < count:
        half_bits += 1
    return half_bits


def permute_bits(key: UInt64, position: int, half_bits: int) -> int:
    """Permute the numbers of twice so many bits, by a Feistel network."""
    mask = (1 << half_bits) - 1
    high = position >> half_bits
    low = position & mask
    for step in range(4):
        mixed = high ^ (int(np.int64(splitmix(key, 4 * low + step))) & mask)
        high = low
        low = mixed
    return high << half_bits | low


def shuffled_position(key: UInt64, index: int, count: int) -> int:
    """Return where a random permutation of `range(count)` puts `index`, with no table.

    It permutes the next power of four, and repeats that until it is back in the range.
    """
    half_bits = count_half_bits(count)
    # The rotation makes every position equally likely, however few they are.
    position = (index + integer_below(key, count)) % count
    while True:
        position = permute_bits(key, position, half_bits)
        if position < count:
            return position
