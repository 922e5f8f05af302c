"""The operations that each device has built in. Twin of cuda/runtime/primitives.cu."""

from typing import Any

import numpy as np


def lesser(first: Any, second: Any) -> Any:
    """Like `min`, but `second` if either is NaN."""
    return first if first < second else second


def greater(first: Any, second: Any) -> Any:
    """Like `max`, but `second` if either is NaN."""
    return first if first > second else second


def bits_of(value: Any) -> Any:
    """Return a float64's bits, as an int64. In a CPU kernel, a float32's are an int32."""
    return np.float64(value).view(np.int64)


def float_from_bits(bits: Any) -> Any:
    return np.int64(bits).view(np.float64)


def quotient(dividend: int, divisor: int) -> int:
    """Divide whole numbers that are not negative. On others, C's rounding is not Python's."""
    return dividend // divisor


def lowest_bit(word: Any) -> int:
    """Return the position of the lowest bit that is set. There must be one."""
    return int(word & -word).bit_length() - 1
