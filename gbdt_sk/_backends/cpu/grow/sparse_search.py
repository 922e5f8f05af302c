"""Splits over `SparseBins`. With sparse_histogram.py, the twin of cuda/grow/sparse_search.cu."""

import numpy as np

from gbdt_sk._backends import layout
from gbdt_sk._backends.cpu.binning import sort_indices
from gbdt_sk._backends.cpu.grow import scan as scans
from gbdt_sk._backends.cpu.grow.scan import N_SUMS
from gbdt_sk._backends.cpu.grow.sparse_histogram import (
    MAX_WIDTH,
    build_list,
    build_root_list,
    list_of,
    subtract_list,
)
from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array, subroutine
from gbdt_sk._backends.layout import Node, Split
from gbdt_sk._backends.maths.categories import category_key
from gbdt_sk._backends.maths.growth import may_use
from gbdt_sk._backends.maths.primitives import lesser
from gbdt_sk._backends.structs import Float64, Int32, Int64, Pointer

# How many strides of each type a group's searches need.
SEARCH_ARRAYS = MAX_WIDTH + 2


@subroutine
def _keep_drawn(
    bins: Pointer[Int32],
    sums: Pointer[Float64],
    stride: int,
    counts: Pointer[Int64],
    count: int,
    drawn: Pointer[Int64],
    n_drawn: int,
) -> int:
    """Keep the sums up to each drawn bin. Of several with no rows between, the lowest would win."""
    n_kept, index, last_index = 0, 0, -1
    for rank in range(n_drawn):
        while index + 1 < count and bins[index + 1] <= drawn[rank]:
            index += 1
        if index > last_index:
            for which in range(N_SUMS):
                sums[which * stride + n_kept] = sums[which * stride + index]
            counts[n_kept], bins[n_kept] = counts[index], drawn[rank]
            n_kept, last_index = n_kept + 1, index
    return n_kept


@inline
def _unpack_feature(
    grower: Grower,
    totals: Pointer[Int64],
    places: tuple[int, int],
    feature: int,
    bins: Pointer[Int32],
    cells: Pointer[Int64],
) -> int:
    """Write the sums of the bins that have rows, of the missing bin and of zero's. List those."""
    sparse, width = grower.growth.train.sparse, grower.sparse_histograms.width
    zero_bin = sparse.zero_bins[feature]
    zeros, count = advance(cells, zero_bin * width), 1
    bins[0] = layout.MISSING_BIN
    for index in range(width):
        cells[layout.MISSING_BIN * width + index], zeros[index] = 0, totals[1 + index]
    for place in range(places[0], places[1]):
        item = advance(totals, place * (1 + width))
        bin = item[0] - sparse.first_cells[feature]
        if bin == zero_bin or item[2] == 0:
            continue
        if bins[count - 1] < zero_bin < bin:
            bins[count], count = zero_bin, count + 1
        if bin != layout.MISSING_BIN:
            bins[count], count = bin, count + 1
        for index in range(width):
            cells[bin * width + index] = item[1 + index]
            zeros[index] -= item[1 + index]
    if bins[count - 1] < zero_bin:
        bins[count], count = zero_bin, count + 1
    return count


@subroutine
def _key_of(grower: Grower, node: Node, feature: int, sums: Pointer[Int64]) -> float:
    gradient, hessian = float(sums[0]), float(sums[1])
    return category_key(
        grower.growth,
        grower.scales,
        node,
        feature,
        gradient,
        hessian,
        sums[grower.sparse_histograms.width - 1],  # the count, if any limit needs it
        node.sum_gradients,
        node.sum_hessians,
    )


@subroutine
def _search_feature(
    grower: Grower, node: Node, feature: int, group: int, places: tuple[int, int], split: Split
) -> None:
    """Replace `split` if this feature, whose cells are at these places, has a better one."""
    growth, histograms = grower.growth, grower.sparse_histograms
    stride, width = histograms.stride, histograms.width
    scratch = group * SEARCH_ARRAYS * stride
    bins, sums = advance(histograms.indices, scratch), advance(histograms.floats, scratch)
    counts, keys = advance(histograms.integers, scratch), advance(sums, N_SUMS * stride)
    scores, cells = advance(counts, stride), advance(counts, 2 * stride)
    count = _unpack_feature(grower, list_of(grower, node.slot, group), places, feature, bins, cells)
    is_categorical = growth.is_categorical[feature]
    if is_categorical:
        for index in range(count):
            keys[bins[index]] = _key_of(grower, node, feature, advance(cells, bins[index] * width))
        bins = sort_indices(keys, bins, advance(bins, stride), count)
    for which in range(width):
        running, is_count = 0, which == 2 * growth.n_planes
        for index in range(count):
            running += cells[bins[index] * width + which]
            if is_count:
                counts[index] = running
            else:
                sums[which * stride + index] = running

    n_drawn = scans.draw_cuts(growth, node, feature, scores) if growth.rules.random_cuts else 0
    if n_drawn:
        count = _keep_drawn(bins, sums, stride, counts, count, scores, n_drawn)
    scan = scans.scan_feature(grower, node, feature, sums, stride, counts, count, scores, split)
    if scan < 0:
        return
    last, missing_right = bins[split.last_left_bin], 2.0 * split.left_hessian < node.sum_hessians
    if cells[layout.MISSING_BIN * width + 1]:
        missing_right = keys[layout.MISSING_BIN] > keys[last] if is_categorical else scan == 0
    split.last_left_bin = split.right_bins[layout.LAST_LEFT_WORD] = last
    split.right_bins[0] = missing_right
    split.right_bins[layout.CATEGORY_SET_WORD] = 0


@inline
def _next_promising(
    grower: Grower, node: Node, totals: Pointer[Int64], stop: int, score: float, n_sums: int
) -> int:
    """Go back from a feature's last place to the first one where a split might beat the score.

    Above zero's bin, the right child is the sum of a feature's cells from one of them on. Any other
    cell is promising. Return zero if no place is.
    """
    histograms, scales = grower.sparse_histograms, grower.scales
    step, features, last_feature = 1 + histograms.width, histograms.cell_features, -1
    min_count, min_hessian = grower.growth.rules.min_count, scans.least_in_any_split(grower, node)
    right, total = stack_array(MAX_WIDTH, np.int64), stack_array(N_SUMS, np.float64)
    for index in range(n_sums):
        total[index] = totals[1 + index]
        right[index] = 0
    count, reg_lambda = 0, scales.reg_lambda
    for place in range(stop - 1, 0, -1):
        item = advance(totals, place * step)
        feature = features[item[0]]
        keeps, last_feature = -np.int64(feature == last_feature), feature
        count = (count & keeps) + item[step - 1]  # with no `min_count`, it is never read
        left_squares = right_squares = 0.0
        for index in range(n_sums):
            right[index] = (right[index] & keeps) + item[1 + index]
            if index != 1:
                gradient = float(right[index])
                right_squares += gradient * gradient
                left_squares += (total[index] - gradient) * (total[index] - gradient)
        hessian = float(right[1])
        other = total[1] - hessian
        left_sum, right_sum = other + reg_lambda, hessian + reg_lambda
        numerator = left_squares * right_sum + right_squares * left_sum
        if (numerator > score * (left_sum * right_sum)) | (feature < 0):
            is_allowed = lesser(hessian, other) >= min_hessian
            if feature < 0 or (is_allowed and (min_count == 0 or count >= min_count)):
                return place
    return 0


@inline
def _search_group(grower: Grower, node: Node, group: int, split: Split) -> None:
    """Search, from the last feature to the first, those that might have the best split."""
    growth, histograms = grower.growth, grower.sparse_histograms
    totals, step = list_of(grower, node.slot, group), 1 + histograms.width
    stop, squares = totals[0] + 1, 0.0
    for index in range(2 * growth.n_planes):
        squares += 0.0 if index == 1 else float(totals[1 + index]) * float(totals[1 + index])
    unsplit = squares / (node.sum_hessians + grower.scales.reg_lambda)
    while True:
        if growth.n_planes == 1:
            score = scans.score_to_beat(node, grower.scales, split)
            place = _next_promising(grower, node, totals, stop, score, 2)
        else:
            score = (split.score + unsplit) * (1.0 - scans.SCREEN_MARGIN)
            place = _next_promising(grower, node, totals, stop, score, N_SUMS)
        if place == 0:
            return
        feature = histograms.cell_features[totals[place * step]]
        feature = feature if feature >= 0 else ~feature
        cells, start, end = advance(growth.train.sparse.first_cells, feature), place, place + 1
        while start > 1 and totals[(start - 1) * step] >= cells[0]:
            start -= 1
        while end < stop and totals[end * step] < cells[1]:
            end += 1
        if may_use(growth, grower.key, node, feature):
            _search_feature(grower, node, feature, group, (start, end), split)
        stop = start


@Kernel
def build_and_search(grower: Grower, group: int) -> None:
    """Do a step's histograms, subtractions and searches for one group of features."""
    growth = grower.growth
    for index in range(grower.n_builds):
        build = grower.builds[index]
        if build.node == 0 and grower.n_sampled == growth.train.n_rows:
            build_root_list(grower, growth.nodes[0], group)
        else:
            build_list(grower, growth.nodes[build.node], group)
        if build.sibling:
            sibling = growth.nodes[build.sibling]
            subtract_list(grower, growth.nodes[build.node].slot, sibling.slot, group)
        for side in range(2 if build.sibling else 1):
            node = growth.nodes[build.sibling if side else build.node]
            split = growth.candidates[build.first_candidate + side * grower.n_groups + group]
            split.score = 0.0
            totals = list_of(grower, node.slot, group)
            min_count = growth.rules.min_count
            is_too_few = min_count and totals[grower.sparse_histograms.width] < 2 * min_count
            if scans.may_split(grower, node) and not is_too_few:
                _search_group(grower, node, group, split)


@Kernel
def write_category_set(grower: Grower, index: int) -> None:
    """Mark the categories of a node's chosen split that go the other way from missing values."""
    growth, node, histograms = grower.growth, grower.growth.nodes[index], grower.sparse_histograms
    split, step = node.split, 1 + histograms.width
    first_cell, last, group = growth.train.sparse.first_cells[split.feature], split.last_left_bin, 0
    while histograms.first_features[group + 1] <= split.feature:
        group += 1
    totals, keys = list_of(grower, node.slot, group), histograms.floats
    n_bins = growth.n_bins[split.feature]
    for bin in range(n_bins):
        keys[bin] = np.inf
    for item in range(step, (totals[0] + 1) * step, step):
        bin = totals[item] - first_cell
        if 0 <= bin < n_bins:
            keys[bin] = _key_of(grower, node, split.feature, advance(totals, item + 1))
    words = advance(growth.category_sets, index * growth.n_category_words)
    split.right_bins[layout.CATEGORY_SET_WORD] = 1 + index * growth.n_category_words
    for word in range(growth.n_category_words):
        words[word] = 0
    last_key, missing_right = keys[last], split.right_bins[0] != 0
    for bin in range(n_bins):
        key = keys[bin]
        if key != np.inf and (key > last_key or (key == last_key and bin > last)) != missing_right:
            words[bin >> 5] |= 1 << (bin & 31)
