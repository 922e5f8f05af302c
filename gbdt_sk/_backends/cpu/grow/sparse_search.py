"""Histograms and splits over `SparseBins`. Twin of cuda/grow/sparse_search.cu.

Rows that do not list a feature add nothing to its cells. Its bin of zero gets them by subtraction.
"""

import numpy as np

from gbdt_sk._backends import layout
from gbdt_sk._backends.cpu.binning import sort_indices
from gbdt_sk._backends.cpu.grow.partition import row_list
from gbdt_sk._backends.cpu.grow.scan import draw_cuts, scan_feature
from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.predict.walk import prefetch_row
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, subroutine
from gbdt_sk._backends.cpu.runtime.intrinsics import lowest_bit, prefetch
from gbdt_sk._backends.layout import Node, Split
from gbdt_sk._backends.maths.binning import first_entry_from
from gbdt_sk._backends.maths.growth import may_use
from gbdt_sk._backends.maths.primitives import lesser
from gbdt_sk._backends.maths.trees import category_key
from gbdt_sk._backends.structs import Float64, Int32, Int64, Pointer

# How many strides of each type a group's searches need.
SEARCH_ARRAYS = 3


@inline
def _sums_of(grower: Grower, slot: int) -> Pointer[Int64]:
    histograms = grower.sparse_histograms
    return advance(histograms.sums, slot * grower.growth.slot_cells * histograms.width)


@inline
def _bits_of(grower: Grower, slot: int, group: int) -> Pointer[Int64]:
    """Return a group's bits that say which of a slot's cells have rows."""
    histograms = grower.sparse_histograms
    return advance(histograms.occupied, slot * histograms.n_words + group)


@inline
def _words_of(grower: Grower, group: int) -> tuple[int, int]:
    """Return the range of those bits' words that covers the group."""
    first_cells = grower.growth.train.sparse.first_cells
    features = grower.sparse_histograms.first_features
    return first_cells[features[group]] >> 6, ((first_cells[features[group + 1]] - 1) >> 6) + 1


@inline
def _count_cell(grower: Grower, group: int) -> int:
    """Where in a slot's sums a group keeps the node's count."""
    n_cells = grower.growth.train.sparse.first_cells[grower.growth.n_features]
    return (n_cells + group) * grower.sparse_histograms.width


@inline
def _build(grower: Grower, node: Node, group: int) -> None:
    """Add the node's rows into one group's cells."""
    growth = grower.growth
    sparse = grower.growth.train.sparse
    width = grower.sparse_histograms.width
    sums, bits = _sums_of(grower, node.slot), _bits_of(grower, node.slot, group)
    first_word, stop_word = _words_of(grower, group)
    for word in range(first_word, stop_word):  # clear what the slot's last node left
        remaining, bits[word] = bits[word], 0
        while remaining:
            cell = advance(sums, (64 * word + lowest_bit(remaining)) * width)
            cell[0] = cell[1] = cell[width - 1] = 0
            remaining &= remaining - 1
    feature = grower.sparse_histograms.first_features[group]
    stop_cell = sparse.first_cells[grower.sparse_histograms.first_features[group + 1]]
    rows, cells, total_count = row_list(growth, node), sparse.cells, 0
    for position in range(node.start, node.stop):
        prefetch_row(sparse, rows, position, node.stop)
        ahead = rows[lesser(position + 2, node.stop - 1)]
        for entry in range(first_entry_from(sparse, ahead, feature), sparse.row_starts[ahead + 1]):
            if cells[entry] >= stop_cell:
                break
            prefetch(sums, cells[entry] * width)
        row = rows[position]
        gradient, hessian, count = growth.packed[row] >> 32, growth.packed[row] & 0xFFFFFFFF, 0
        if width > 2:
            count = (growth.counts[row] >> 32 << layout.LOW_COUNT_BITS) + (
                growth.counts[row] & 0xFFFFFFFF
            )
            total_count += count
        for entry in range(first_entry_from(sparse, row, feature), sparse.row_starts[row + 1]):
            index = int(np.int64(cells[entry]))
            if index >= stop_cell:
                break
            bits[index >> 6] |= 1 << (index & 63)
            sums[index * width] += gradient
            sums[index * width + 1] += hessian
            if width > 2:
                sums[index * width + 2] += count
    sums[_count_cell(grower, group)] = total_count


@inline
def _subtract(grower: Grower, built_slot: int, parent_slot: int, group: int) -> None:
    built, built_bits = _sums_of(grower, built_slot), _bits_of(grower, built_slot, group)
    parent, parent_bits = _sums_of(grower, parent_slot), _bits_of(grower, parent_slot, group)
    width = grower.sparse_histograms.width
    first_word, stop_word = _words_of(grower, group)
    for word in range(first_word, stop_word):
        remaining = built_bits[word]
        while remaining:
            bit = lowest_bit(remaining)
            start = (64 * word + bit) * width
            for index in range(start, start + width):
                parent[index] -= built[index]
            parent_bits[word] ^= int(parent[start + 1] == 0) << bit
            remaining &= remaining - 1
    parent[_count_cell(grower, group)] -= built[_count_cell(grower, group)]


@inline
def _list_bins(bits: Pointer[Int64], first: int, stop: int, zero: int, bins: Pointer[Int32]) -> int:
    """List the cells that have rows, counted from `first`, and with them the missing and zero's."""
    count, has_rows = 0, 0
    for word in range(first >> 6, ((stop - 1) >> 6) + 1):
        remaining = bits[word]
        if word == first >> 6:
            remaining &= -1 << (first & 63)
        if word == (stop - 1) >> 6:
            remaining &= ~(-2 << ((stop - 1) & 63))
        has_rows |= remaining
        remaining |= int(word == first >> 6) << (first & 63) | int(word == zero >> 6) << (zero & 63)
        while remaining:
            bins[count] = 64 * word + lowest_bit(remaining) - first
            count += 1
            remaining &= remaining - 1
    return count if has_rows else 0


@inline
def _category_key(cells: Pointer[Int64], width: int, bin: int, reg_lambda: float) -> float:
    return category_key(float(cells[bin * width]), float(cells[bin * width + 1]), reg_lambda)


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
            sums[n_kept], sums[stride + n_kept] = sums[index], sums[stride + index]
            counts[n_kept], bins[n_kept] = counts[index], drawn[rank]
            n_kept, last_index = n_kept + 1, index
    return n_kept


@inline
def _search_feature(grower: Grower, node: Node, feature: int, group: int, split: Split) -> None:
    """Replace `split` if this feature has a better one."""
    growth = grower.growth
    sparse = grower.growth.train.sparse
    histograms = grower.sparse_histograms
    stride, width, reg_lambda = histograms.stride, histograms.width, grower.scales.reg_lambda
    scratch = group * SEARCH_ARRAYS * stride
    bins = advance(histograms.indices, scratch)
    first = sparse.first_cells[feature]
    zero_bin = sparse.zero_bins[feature]
    bits = _bits_of(grower, node.slot, group)
    count = _list_bins(bits, first, sparse.first_cells[feature + 1], first + zero_bin, bins)
    if count == 0 or not may_use(growth, grower.key, node, feature):
        return
    cells = advance(_sums_of(grower, node.slot), first * width)
    sums, counts = advance(histograms.floats, scratch), advance(histograms.integers, scratch)
    keys, is_categorical = advance(sums, 2 * stride), growth.is_categorical[feature]
    if is_categorical:
        for index in range(count):
            keys[bins[index]] = _category_key(cells, width, bins[index], reg_lambda)
        bins = sort_indices(keys, bins, advance(bins, stride), count)

    gradient = hessian = total_count = zero_index = 0
    for index in range(count):
        cell = advance(cells, bins[index] * width)
        gradient += cell[0]
        hessian += cell[1]
        total_count += cell[width - 1]
        sums[index], sums[stride + index], counts[index] = gradient, hessian, total_count
        zero_index = index if bins[index] == zero_bin else zero_index
    unlisted_gradient, unlisted_hessian = node.sum_gradients - gradient, node.sum_hessians - hessian
    unlisted_count = _sums_of(grower, node.slot)[_count_cell(grower, group)] - total_count
    for index in range(zero_index, count):
        sums[index] += unlisted_gradient
        sums[stride + index] += unlisted_hessian
        counts[index] += unlisted_count

    scores = advance(counts, stride)
    n_drawn = draw_cuts(growth, node, feature, scores) if growth.rules.random_cuts else 0
    if n_drawn:
        count = _keep_drawn(bins, sums, stride, counts, count, scores, n_drawn)
    scan = scan_feature(grower, node, feature, sums, stride, counts, count, scores, split)
    if scan < 0:
        return
    last, missing_right = bins[split.last_left_bin], 2.0 * split.left_hessian < node.sum_hessians
    if cells[layout.MISSING_BIN * width + 1]:
        missing_right = keys[layout.MISSING_BIN] > keys[last] if is_categorical else scan == 0
    split.last_left_bin = split.right_bins[layout.LAST_LEFT_WORD] = last
    split.right_bins[0] = missing_right
    split.right_bins[layout.CATEGORY_SET_WORD] = 0


@Kernel
def build_and_search(grower: Grower, group: int) -> None:
    """Do a step's histograms, subtractions and searches for one group of features."""
    growth, features = grower.growth, grower.sparse_histograms.first_features
    for index in range(grower.n_builds):
        build = grower.builds[index]
        _build(grower, growth.nodes[build.node], group)
        if build.sibling:
            sibling = growth.nodes[build.sibling]
            _subtract(grower, growth.nodes[build.node].slot, sibling.slot, group)
        for side in range(2 if build.sibling else 1):
            node = growth.nodes[build.sibling if side else build.node]
            split = growth.candidates[build.first_candidate + side * grower.n_groups + group]
            split.score = 0.0
            if node.stop - node.start > 1:
                for feature in range(features[group], features[group + 1]):
                    _search_feature(grower, node, feature, group, split)


@Kernel
def write_category_set(grower: Grower, index: int) -> None:
    """Mark the categories of a node's chosen split that go the other way from missing values."""
    growth, node, width = grower.growth, grower.growth.nodes[index], grower.sparse_histograms.width
    split, reg_lambda = node.split, grower.scales.reg_lambda
    first_cell, last = growth.train.sparse.first_cells[split.feature], split.last_left_bin
    cells = advance(_sums_of(grower, node.slot), first_cell * width)
    words = advance(growth.category_sets, index * growth.n_category_words)
    split.right_bins[layout.CATEGORY_SET_WORD] = 1 + index * growth.n_category_words
    for word in range(growth.n_category_words):
        words[word] = 0
    last_key = _category_key(cells, width, last, reg_lambda)
    missing_right = split.right_bins[0] != 0
    for bin in range(growth.n_bins[split.feature]):
        key = _category_key(cells, width, bin, reg_lambda)
        if key != np.inf and (key > last_key or (key == last_key and bin > last)) != missing_right:
            words[bin >> 5] |= 1 << (bin & 31)
