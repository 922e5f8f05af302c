"""One row's part in a linear leaf. See _training/linear_leaves.py."""

from gbdt_sk._backends.layout import MAX_TERM_VALUE, DeviceData, LeafTerm
from gbdt_sk._backends.maths.primitives import bits_of
from gbdt_sk._backends.maths.scales import wide_scale

ROUNDER = 1.5 * 2.0**52


def term_of(term: LeafTerm, value: float) -> float:
    return term.slope * ((value if abs(value) <= MAX_TERM_VALUE else term.stand_in) - term.centre)


def moment_scale(rows: DeviceData, quantity: int) -> float:
    """Return a scale at which `round_moment` can take any row's quantity."""
    return wide_scale(rows, quantity) / 4096.0


def round_moment(value: float) -> int:
    """Round a magnitude below 2 ** 51. Unlike a conversion, AVX2 can do this on vectors."""
    return bits_of(value + ROUNDER) - bits_of(ROUNDER)
