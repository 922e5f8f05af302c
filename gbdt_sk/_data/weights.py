"""Row weights, and sums over rows whose bits depend neither on their order nor on who has them."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._peers import ALONE, Peers, RowPartition, as_keys, from_keys, select_keys
from gbdt_sk._utils import FloatArray, Int64Array, spans

# How weights enter the sums: not at all, after rounding (exactly as repeated rows), or before.
UNWEIGHTED = 0
REPEATED = 1
SCALED = 2

# Exact repeats fill a narrow histogram cell sooner. Within either limit that costs little.
_CHEAP_REPEATS = 16
_MAX_REPEATS, _MAX_ROWS_TIMES_REPEATS = 2**14, 2**23
_FEW_CLASSES = 8  # for which a pass for each is faster than `bincount`
_CACHED_LABELS = 1 << 17
_CACHED_VALUES = 1 << 15


@dataclass(frozen=True)
class Weights:
    """Row weights, all positive, and how they enter sums."""

    values: FloatArray | None
    weighting: int
    total: float  # over all rows, as is `count`
    all_rows: RowPartition

    @property
    def count(self) -> int:
        """How many terms a sum has, repeats counted."""
        return int(self.total) if self.weighting == REPEATED else self.all_rows.n_rows

    def or_ones(self) -> FloatArray:
        sizes = self.all_rows.sizes[self.all_rows.is_held]
        return np.ones(sizes.sum()) if self.values is None else self.values


def are_whole(weights: FloatArray, peers: Peers) -> bool:
    """Whether the weights are whole numbers, which can count repeats of the rows."""
    return peers.all(weights.max(initial=0) <= 2**31 and (weights == np.floor(weights)).all())


def describe_weights(values: FloatArray | None, all_rows: RowPartition) -> Weights:
    """Total the weights, and choose how they enter sums."""
    peers, n_rows = all_rows.peers, all_rows.n_rows
    unweighted = Weights(None, UNWEIGHTED, float(n_rows), all_rows)
    if values is None or peers.all((values == 1).all()):
        return unweighted
    most = float(peers.max(values.max(initial=0)))
    is_small = most <= _MAX_REPEATS and most * n_rows <= _MAX_ROWS_TIMES_REPEATS
    is_cheap = most <= _CHEAP_REPEATS or is_small
    if is_cheap and are_whole(values, peers):
        return Weights(values, REPEATED, float(peers.sum(values.sum())), all_rows)
    return Weights(values, SCALED, weighted_sum(values, unweighted), all_rows)


def as_integers(weights: FloatArray) -> Int64Array:
    """Return positive integers in proportion to a sample's weights: themselves if whole."""
    if not are_whole(weights, ALONE):
        weights = np.ceil(np.ldexp(weights, 40 - math.frexp(weights.max())[1]))
    return np.maximum(weights.astype(np.int64), 1)


def weighted_sum(values: FloatArray, weights: Weights, least: float = 0.0) -> float:
    """Sum how far the values lie above `least`, in fixed point."""
    repeats = weights.values if weights.weighting == REPEATED else None
    peers = weights.all_rows.peers
    if weights.values is not None and repeats is None:
        values, least = (values - least) * weights.values, 0.0
    largest = peers.max(values.max(initial=least) - least)
    exponent, total = 62 - weights.count.bit_length() - math.frexp(largest)[1], 0
    # Products are quicker than np.ldexp. A single factor could overflow.
    first, second = math.ldexp(1.0, exponent // 2), math.ldexp(1.0, exponent - exponent // 2)
    for rows in spans(len(values), _CACHED_VALUES):
        integers = ((values[rows] - least) * first * second).astype(np.int64)
        if repeats is not None:
            integers *= repeats[rows].astype(np.int64)
        total += int(integers.sum())
    return math.ldexp(peers.sum(total), -exponent)


def weighted_mean(values: FloatArray, weights: Weights) -> float:
    # Taken off, so that a large shift costs no precision.
    least = float(weights.all_rows.peers.min(values.min(initial=np.inf)))
    return least + weighted_sum(values, weights, least) / weights.total


def summable(weights: Weights, n_rows: int) -> Int64Array:
    """Return positive integers in proportion to the weights, whose total fits in 62 bits."""
    if weights.values is None:
        return np.ones(n_rows, np.int64)
    values = weights.values
    if weights.weighting == SCALED:
        values = np.maximum(np.ceil(np.ldexp(values, 61 - math.frexp(weights.total)[1])), 1)
    return values.astype(np.int64)


def weighted_quantile(values: FloatArray, weights: Weights, quantile: float) -> float:
    """The least value that has this share at or below it; midway to the next if exactly so."""
    keys, integers, peers = as_keys(values), summable(weights, len(values)), weights.all_rows.peers
    total = peers.sum(int(integers.sum()))
    share = quantile * float(total)
    bounds = {find(range(total), share, 1, key=float) for find in (bisect_left, bisect_right)}
    found = [from_keys(select_keys(peers, keys, each, integers))[0] for each in sorted(bounds)]
    return float(0.5 * found[0] + 0.5 * found[-1] + 0.0)


def count_labels(labels: NDArray[np.uint16], count: int) -> Int64Array:
    if count > _FEW_CLASSES:
        return np.bincount(labels, minlength=count)
    blocks = np.array_split(labels, len(labels) // _CACHED_LABELS + 1)
    others = [sum(np.count_nonzero(each == label) for each in blocks) for label in range(1, count)]
    return np.array([len(labels) - sum(others), *others], np.int64)


def class_totals(labels: NDArray[np.uint16], weights: Weights, count: int) -> Int64Array:
    """Return integers in proportion to each class's weight."""
    if weights.values is None:
        totals = count_labels(labels, count)
    else:
        totals = np.zeros(count, np.int64)
        np.add.at(totals, labels.astype(np.intp), summable(weights, len(labels)))
    return np.asarray(weights.all_rows.peers.sum(totals))


def sum_shares(shares: Any) -> float:
    """Sum an array, on either device, whose total is about 1 at most."""
    return int((shares * 2.0**61).astype(np.int64).sum()) / 2**61


def weighted_share(is_chosen: Any, integers: Any, weights: Weights) -> float:
    """Return the chosen rows' share of `summable` weights. The arrays may be on either device."""
    sums = np.array([int((is_chosen * integers).sum()), int(integers.sum())])
    chosen, total = weights.all_rows.peers.sum(sums).tolist()
    return float(chosen / total)


def typical_value(values: FloatArray, share: float, all_rows: RowPartition) -> float:
    """Return the positive value that this share of the positive values are at most."""
    peers, keys = all_rows.peers, as_keys(values[values > 0])
    rank = math.ceil(share * (peers.sum(len(keys)) - 1)) + 1
    return float(from_keys(select_keys(peers, keys, rank))[0])
