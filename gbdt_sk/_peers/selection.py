"""Exact order statistics, digit by digit, so that only counts travel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._peers.collectives import Peers
from gbdt_sk._utils import AnyArray, FloatArray, Int64Array

_SIGN = np.uint64(1 << 63)
_MAX_CELLS = 1 << 20


def as_keys(values: FloatArray) -> NDArray[np.uint64]:
    """Return integers that order as the values do."""
    bits = (values + 0.0).view(np.uint64)
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def from_keys(keys: NDArray[np.uint64]) -> FloatArray:
    return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)


def select_keys(
    peers: Peers,
    keys: NDArray[np.uint64],
    wanted: Any,
    weights: Int64Array | None = None,
    groups: AnyArray | None = None,
) -> NDArray[np.uint64]:
    """Return each group's least key at which the weight, summed in order, reaches `wanted`.

    That must be from 1 to the group's total, or else its result means nothing.
    """
    wanted = np.array(wanted, np.int64, ndmin=1)
    n_bits = 8 if len(wanted) << 8 <= _MAX_CELLS else 2
    found, places = np.zeros(len(wanted), np.uint64), np.arange(len(wanted))
    for shift in range(64 - n_bits, -1, -n_bits):
        cells = (keys >> shift & (1 << n_bits) - 1).view(np.int64)
        if groups is not None:
            cells += groups.astype(np.int64, copy=False) << n_bits
        sums = np.zeros(len(wanted) << n_bits, np.int64)
        np.add.at(sums, cells, 1 if weights is None else weights)
        sums = peers.sum(sums).reshape(len(wanted), -1)
        reached = sums.cumsum(axis=1)
        digits = (reached >= wanted[:, None]).argmax(axis=1)
        wanted -= (reached - sums)[places, digits]
        found |= digits.astype(np.uint64) << shift
        chosen = (places << n_bits) + digits
        rows = np.flatnonzero(cells == (chosen[0] if groups is None else chosen[groups]))
        keys = keys[rows]
        weights = None if weights is None else weights[rows]
        groups = None if groups is None else groups[rows]
    return found
