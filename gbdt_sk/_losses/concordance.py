"""Harrell's concordance, in n log n."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gbdt_sk._backends.protocol import Backend
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.messages import warn_user
from gbdt_sk._data.weights import summable
from gbdt_sk._utils import Int64Array


def concordance(data: EncodedData, backend: Backend) -> Callable[[Any], float]:
    """Return the function from risks on the device to the share of pairs that they order rightly.

    A pair counts if one event is known to have come first. Equal risks are half right.
    """
    assert data.upper_bounds is not None
    lower, upper, weights = (
        data.targets,
        data.upper_bounds,
        summable(data.weights, len(data.targets)),
    )
    is_exact, events = lower == upper, np.flatnonzero(upper < np.inf)
    order = np.lexsort([~is_exact, lower])  # a row that was censored at a time has outlived it
    ends = upper[events]
    exact_times, other_times = np.sort(lower[is_exact]), np.sort(lower[~is_exact])
    starts = np.searchsorted(exact_times, ends, "right") + np.searchsorted(other_times, ends)
    shares = weights[events] / float(weights.sum())
    n_later = np.append(weights[order][::-1].cumsum()[::-1], 0)[starts]
    if not (total := math.fsum(shares * n_later)):
        warn_user(
            "No event is known to have come before another row's, so the concordance is not "
            "defined. It counts as 0.5."
        )
        return lambda risks: 0.5

    def measure(risks: Any) -> float:
        ranks = np.unique(backend.fetch(risks).ravel(), return_inverse=True)[1]
        below, equal = _weigh_later(ranks[order], weights[order], starts, ranks[events])
        return math.fsum(shares * (below + 0.5 * equal)) / total

    return measure


def _weigh_later(
    ranks: Int64Array, weights: Int64Array, starts: Int64Array, wanted: Int64Array
) -> tuple[Int64Array, Int64Array]:
    """From each start on, return the weight of the ranks below the wanted one, and of those equal.

    This is a wavelet matrix. Bit by bit, the rows that have a zero move to the front, and each
    range follows the rows whose ranks agree with its wanted one so far.
    """
    stops, below = np.full(len(starts), len(ranks)), np.zeros(len(starts), np.int64)
    for bit in reversed(range(int(ranks.max()).bit_length())):
        is_zero, wants_one = ranks >> bit & 1 == 0, wanted >> bit & 1 == 1
        n_zeros = np.append(0, is_zero.cumsum())
        order = np.concatenate([np.flatnonzero(is_zero), np.flatnonzero(~is_zero)])
        ranks, weights = ranks[order], weights[order]
        sums, first, last = (
            np.append(0, weights[: n_zeros[-1]].cumsum()),
            n_zeros[starts],
            n_zeros[stops],
        )
        below += (sums[last] - sums[first]) * wants_one
        starts = np.where(wants_one, n_zeros[-1] + starts - first, first)
        stops = np.where(wants_one, n_zeros[-1] + stops - last, last)
    sums = np.append(0, weights.cumsum())
    return below, sums[stops] - sums[starts]
