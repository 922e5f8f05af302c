"""exp, log and powers of two. Those of libm and CUDA differ in their last bits."""

import numpy as np

from gbdt_sk._backends.layout import MIN_EXPONENT
from gbdt_sk._backends.maths.primitives import bits_of, float_from_bits, greater, lesser

_LOG2_E = 1.4426950408889634
# ln 2 in two parts; the first has trailing zeros, so its product with an exponent is exact.
_LN2_HIGH = 0.6931471803691238
_LN2_LOW = 1.9082149292705877e-10
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


def power_of_two(exponent: int) -> float:
    return float_from_bits((exponent + 1023) << 52)


def exponent_above(value: float) -> int:
    """Return the least e with `value < 2 ** e`, but not so low that a scale would overflow."""
    return greater((bits_of(value) >> 52) - 1022, MIN_EXPONENT)


def exponential(x: float) -> float:
    """Return exp(x), x clipped to ±700, by a Taylor series on [-ln 2 / 2, ln 2 / 2]."""
    x = lesser(greater(x, -700.0), 700.0)
    k = np.floor(x * _LOG2_E + 0.5)
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600 + r * (1 / 6227020800))
    series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))
    return series * power_of_two(int(np.int32(k)))


def log_positive(x: float) -> float:
    """Return log(x) for a normal x > 0, as 2 atanh((m - 1) / (m + 1)) with m near 1."""
    k = (bits_of(x) - _SQRT_HALF_BITS) >> 52
    m = float_from_bits(bits_of(x) - k * (1 << 52))
    s = (m - 1.0) / (m + 1.0)
    z = s * s
    z2 = z * z
    z4 = z2 * z2
    low = (2 / 3 + z * (2 / 5)) + z2 * (2 / 7 + z * (2 / 9))
    middle = (2 / 11 + z * (2 / 13)) + z2 * (2 / 15 + z * (2 / 17))
    high = 2 / 19 + z * (2 / 21)
    series = 2.0 * s + s * z * (low + z4 * (middle + z4 * high))
    power = np.float64(np.int32(k))
    return power * _LN2_HIGH + (series + power * _LN2_LOW)


def log_clipped(x: float) -> float:
    """Return log(x), but finite at zero, so that its product with zero is zero."""
    return log_positive(greater(x, 1e-300))
