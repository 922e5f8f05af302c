"""Cut points from sorted samples, and a row's way through a tree among `SparseBins`."""

import numpy as np

from gbdt_sk._backends import layout
from gbdt_sk._backends.layout import BLOCK_FEATURES, Cutting, DeviceData, PackedNode, SparseBins
from gbdt_sk._backends.maths.primitives import bits_of, greater, lesser, quotient
from gbdt_sk._backends.structs import Float64, Pointer, UInt32

_LARGEST = 1.7976931348623157e308
_FLOAT32_NOISE, _FLOAT64_NOISE, _LAST_BITS_NOISE = 2.0**-19, 2.0**-33, 2.0**-46
_BEYOND_FLOAT32 = (1 << 29) - 1  # the bits of a double that a float32 lacks
_MAX_NOISE = 2.0**-10  # so that ids, and times in milliseconds, stay apart however large they are
_NOISE_GAP = 64.0


def cut_between(lower: float, upper: float) -> float:
    """Return a finite point that `lower` is at most and `upper` exceeds, midway if possible."""
    lower = greater(lower, -_LARGEST)
    middle = lower * 0.5 + lesser(upper, _LARGEST) * 0.5
    return (middle if lower <= middle and middle < upper else lower) + 0.0  # never -0.0


def first_above(values: Pointer[Float64], limit: float, start: int, stop: int) -> int:
    """Return the first position in a sorted span whose value is NaN or above the limit."""
    while start < stop:
        middle = (start + stop) >> 1
        if values[middle] <= limit:
            start = middle + 1
        else:
            stop = middle
    return start


def weight_between(cutting: Cutting, start: int, stop: int) -> int:
    if not cutting.is_weighted:
        return stop - start
    cumulative = cutting.cumulative_weights
    return int(np.int64(np.uint64(cumulative[stop]) - np.uint64(cumulative[start])))


def run_reaching(cutting: Cutting, first: int, end: int, weight: int) -> tuple[int, int]:
    """Return the span of equal values in which the weight from `first` on reaches `weight`."""
    low, high = first, end - 1
    while low < high:
        middle = (low + high) >> 1
        if weight_between(cutting, first, middle + 1) < weight:
            low = middle + 1
        else:
            high = middle
    start, value = first, cutting.values[low]
    while start < low:
        middle = (start + low) >> 1
        if cutting.values[middle] < value:
            start = middle + 1
        else:
            low = middle
    return start, first_above(cutting.values, value, first, end)


def noise_of(value: float) -> float:
    """Return the relative error that some arithmetic leaves in a value of this precision."""
    return _FLOAT32_NOISE if (bits_of(value) & _BEYOND_FLOAT32) == 0 else _FLOAT64_NOISE


def noise_scale(values: Pointer[Float64], value: float, first: int, end: int) -> float:
    """Near zero, errors come from larger values, as in sin(pi). Those count up to 1."""
    return greater(abs(value), lesser(greater(-values[first], values[end - 1]), 1.0))


def is_noise(values: Pointer[Float64], start: int, stop: int, first: int, end: int) -> bool:
    """Whether a run of a column's sorted values is narrow, and stands well apart from the rest."""
    low, high = values[start], values[stop - 1]
    gap, n_others = np.inf, 0
    if start > first:
        gap = low - values[start - 1]
        n_others += 2 if values[first] < values[start - 1] else 1
    if stop < end:
        gap = lesser(gap, values[stop] - high)
        n_others += 2 if values[stop] < values[end - 1] else 1
    # A run that is the whole column, but for a code for missing values, may well mean something.
    noise = lesser(noise_of(low), noise_of(high)) if n_others > 1 else _LAST_BITS_NOISE
    is_narrow = high - low <= noise * noise_scale(values, low, first, end)
    return is_narrow and _NOISE_GAP * (high - low) <= gap


def merge_noise(values: Pointer[Float64], first: int, end: int) -> None:
    """Make equal each run of sorted values that differ only by rounding."""
    start = first
    while start < end:
        low, stop = values[start], start + 1
        limit = low + lesser(noise_of(low) * noise_scale(values, low, first, end), _MAX_NOISE)
        while stop < end and values[stop] <= limit:
            stop += 1
        if low < values[stop - 1] and is_noise(values, start, stop, first, end):
            for position in range(start, stop):
                values[position] = low
        start = stop


def cut_column(cutting: Cutting, column: int) -> None:
    """Give each distinct value a bin if they are few enough, else cut at weighted quantiles.

    A value heavier than an even share gets a bin to itself, and the others share the rest.
    """
    values, max_bins, first = cutting.values, cutting.max_value_bins, cutting.starts[column]
    end = first_above(values, np.inf, first, cutting.starts[column + 1])
    for place in range(cutting.cut_starts[column], cutting.cut_starts[column + 1]):
        cutting.cuts[place] = np.inf
    if cutting.bin_rows:
        below_zero = first_above(values, -5e-324, first, end)
        n_zeros = first_above(values, 0.0, below_zero, end) - below_zero
        max_bins = lesser(max_bins, 1 + quotient(end - first - n_zeros, cutting.bin_rows))
    if cutting.merges_noise:
        merge_noise(values, first, end)

    n_distinct, position = 0, first
    while position < end and n_distinct <= max_bins:
        position = first_above(values, values[position], first, end)
        n_distinct += 1

    light_total = weight_between(cutting, first, end)
    heavy_weight = quotient(light_total, max_bins) + 1
    n_heavy, position = 0, first
    for probe in range(max_bins if n_distinct > max_bins else 0):
        start, stop = run_reaching(cutting, first, end, (probe + 1) * heavy_weight)
        weight = weight_between(cutting, start, stop)
        if stop > position and weight >= heavy_weight:
            light_total -= weight
            n_heavy += 1
        position = stop

    position = first
    for cut in range(max_bins - 1 if end > first else 0):
        if n_distinct <= max_bins:
            position = first_above(values, values[position], first, end)
        else:
            light_bins = greater(max_bins - cut - n_heavy, 1)
            share = quotient(greater(light_total, 1) + light_bins - 1, light_bins)
            wanted = weight_between(cutting, first, position) + lesser(share, heavy_weight)
            start, stop = run_reaching(cutting, first, end, wanted)
            is_heavy = weight_between(cutting, start, stop) >= heavy_weight
            if is_heavy and start == position:
                n_heavy -= 1
            else:
                stop = start if is_heavy else stop
                light_total -= weight_between(cutting, position, stop)
            position = stop
        if position == end:
            break
        place = cutting.cut_starts[column] + cut
        cutting.cuts[place] = cut_between(values[position - 1], values[position])


def first_entry_from(sparse: SparseBins, row: int, feature: int) -> int:
    """Return the row's first entry of this feature or a later one, or else the row's end."""
    start = sparse.row_starts[row]
    count = sparse.row_starts[row + 1] - start
    if count == sparse.n_features:
        return start + feature
    cell, count = sparse.first_cells[feature], count + 1
    while count > 1:
        half = count >> 1
        start += half * (sparse.cells[start + half - 1] < cell)
        count -= half
    return start


def side_of_bin(node: PackedNode, category_sets: Pointer[UInt32], bin: int) -> int:
    """Return 1 if a node over `SparseBins` sends the bin right, else 0."""
    missing_side, category_set = node.right_bins[0] & 1, node.right_bins[layout.CATEGORY_SET_WORD]
    if category_set:
        return missing_side ^ ((category_sets[category_set - 1 + (bin >> 5)] >> (bin & 31)) & 1)
    last_left = node.right_bins[layout.LAST_LEFT_WORD]
    return missing_side if bin == layout.MISSING_BIN else int(bin > last_left)


def first_bin_of(data: DeviceData, feature: int) -> int:
    """Return the place of a feature's first bin in `bins`. Rows are BLOCK_FEATURES apart."""
    return (data.n_rows - 1) * (feature - feature % BLOCK_FEATURES) + feature


def sparse_side(
    sparse: SparseBins, node: PackedNode, category_sets: Pointer[UInt32], row: int
) -> int:
    """Return 1 if the node sends the row right, else 0."""
    feature = node.feature
    entry, bin = first_entry_from(sparse, row, feature), int(sparse.zero_bins[feature])
    if entry < sparse.row_starts[row + 1] and sparse.cells[entry] < sparse.first_cells[feature + 1]:
        bin = sparse.cells[entry] - sparse.first_cells[feature]
    return side_of_bin(node, category_sets, bin)


def walk_sparse(
    nodes: Pointer[PackedNode],
    node: int,
    sparse: SparseBins,
    category_sets: Pointer[UInt32],
    row: int,
) -> int:
    """Return the leaf that a row reaches from this node."""
    while nodes[node].left != node:
        node = nodes[node].left + sparse_side(sparse, nodes[node], category_sets, row)
    return node
