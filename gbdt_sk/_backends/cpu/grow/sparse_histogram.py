"""Histograms over `SparseBins`, as lists of the cells that have rows.

Rows that do not list a feature add nothing to its cells. Its bin of zero gets them by subtraction.
"""

import numpy as np

from gbdt_sk._backends.cpu.grow.gradients import high_half
from gbdt_sk._backends.cpu.grow.partition import row_list
from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.predict.walk import prefetch_row
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array, subroutine
from gbdt_sk._backends.cpu.runtime.intrinsics import prefetch
from gbdt_sk._backends.layout import LOW_COUNT_BITS, SKETCH_PLANES, Growth, Node
from gbdt_sk._backends.maths.binning import first_entry_from
from gbdt_sk._backends.maths.primitives import greater, lesser, lowest_bit
from gbdt_sk._backends.structs import Int64, Pointer, UInt32

MAX_WIDTH = 2 * SKETCH_PLANES + 1
_CACHED_CELLS = 1 << 15
_PREFETCH_ROWS = 16
_ENTRIES_PER_CELL = 0.5  # with more, looking at every cell is quicker than marking those with rows


@inline
def list_of(grower: Grower, slot: int, group: int) -> Pointer[Int64]:
    """Return the place before a group's list: its length, and the node's totals."""
    growth, histograms = grower.growth, grower.sparse_histograms
    first_cell = growth.train.sparse.first_cells[histograms.first_features[group]]
    place = slot * growth.slot_cells + first_cell + group
    return advance(histograms.lists, place * (1 + histograms.width))


@Kernel
def find_group_starts(grower: Grower, group: int) -> None:
    sparse, histograms, n_rows = (
        grower.growth.train.sparse,
        grower.sparse_histograms,
        grower.growth.train.n_rows,
    )
    starts, feature = (
        advance(histograms.group_starts, group * n_rows),
        histograms.first_features[group],
    )
    for row in range(n_rows):
        starts[row] = first_entry_from(sparse, row, feature) - sparse.row_starts[row]


@inline
def _count_of(word: int) -> int:
    return (word >> 32 << LOW_COUNT_BITS) + (word & 0xFFFFFFFF)


@inline
def _add_entries(
    cells: Pointer[UInt32],
    entries: tuple[int, int],
    values: Pointer[Int64],
    width: int,
    sums: Pointer[Int64],
) -> None:
    """Cells are loaded two at a time, for the reason that `histogram._add_rows` gives."""
    for entry in range(entries[0], entries[1] - 1, 2):
        first, second = advance(sums, cells[entry] * width), advance(sums, cells[entry + 1] * width)
        for index in range(width):
            first[index] += values[index]
        for index in range(width):
            second[index] += values[index]
    if (entries[1] - entries[0]) & 1:
        last = advance(sums, cells[entries[1] - 1] * width)
        for index in range(width):
            last[index] += values[index]


@subroutine
def build_list(grower: Grower, node: Node, group: int) -> None:
    """Add the node's rows into one group's cells, and list those."""
    growth, sparse, histograms = grower.growth, grower.growth.train.sparse, grower.sparse_histograms
    width, sums, bits = histograms.width, histograms.sums, advance(histograms.occupied, group)
    first, stop = histograms.first_features[group], histograms.first_features[group + 1]
    first_cell, stop_cell = sparse.first_cells[first], sparse.first_cells[stop]
    values, totals = stack_array(MAX_WIDTH, np.int64), list_of(grower, node.slot, group)
    for index in range(width):
        totals[1 + index] = 0
    rows, cells, entries = row_list(growth, node), sparse.cells, (0, 0)
    n_entries = histograms.column_starts[stop_cell] - histograms.column_starts[first_cell]
    share = (node.stop - node.start) / growth.train.n_rows
    has_few_entries = share * n_entries < _ENTRIES_PER_CELL * (stop_cell - first_cell)
    starts = advance(histograms.group_starts, group * growth.train.n_rows)
    stops = advance(starts, growth.train.n_rows)
    # A row's entries are found, and their cells asked for, a turn before they are added.
    for position in range(node.start - 1, node.stop if node.stop > node.start else 0):
        prefetch_row(sparse, rows, position, node.stop)
        ahead = rows[lesser(position + 1, node.stop - 1)]
        prefetch(starts, rows[position + _PREFETCH_ROWS])
        prefetch(stops, rows[position + _PREFETCH_ROWS])
        start, end = (
            sparse.row_starts[ahead] + starts[ahead],
            sparse.row_starts[ahead] + stops[ahead],
        )
        for entry in range(start, end if stop_cell - first_cell > _CACHED_CELLS else 0):
            prefetch(sums, cells[entry] * width)
        if position >= node.start:
            row = rows[position]
            for plane in range(growth.n_planes):
                word = growth.packed[plane * growth.train.n_rows + row]
                values[2 * plane], values[2 * plane + 1] = high_half(word), np.int32(word)
            if growth.rules.min_count:
                values[width - 1] = _count_of(growth.counts[row])
            for index in range(width):
                totals[1 + index] += values[index]
        if width == 2:  # constant widths unroll
            _add_entries(cells, entries, values, 2, sums)
        elif width == 3:
            _add_entries(cells, entries, values, 3, sums)
        else:
            _add_entries(cells, entries, values, width, sums)
        for entry in range(entries[0], entries[1] if has_few_entries else 0):
            bits[cells[entry] >> 6] |= 1 << (cells[entry] & 63)
        entries = start, end

    length = 0
    for word in range(first_cell >> 6, ((stop_cell - 1) >> 6) + 1):
        remaining, bits[word] = bits[word], 0
        last = 0 if has_few_entries else lesser(64 * word + 64, stop_cell)
        for cell in range(greater(64 * word, first_cell), last):
            remaining |= np.int64(sums[cell * width + 1] != 0) << (cell & 63)
        while remaining:
            length += 1
            item, cell = advance(totals, length * (1 + width)), 64 * word + lowest_bit(remaining)
            item[0] = cell
            for index in range(MAX_WIDTH):
                if index < width:
                    item[1 + index], sums[cell * width + index] = sums[cell * width + index], 0
            remaining &= remaining - 1
    totals[0] = length


@inline
def _sum_rows(growth: Growth, rows: Pointer[UInt32], count: int, sums: Pointer[Int64]) -> None:
    for plane in range(growth.n_planes):
        words, high, low = advance(growth.packed, plane * growth.train.n_rows), 0, 0
        for position in range(count):
            high += high_half(words[rows[position]])
            low += int(np.int32(words[rows[position]]))
        sums[2 * plane], sums[2 * plane + 1] = high, low
    if growth.rules.min_count:
        total = 0
        for position in range(count):
            total += _count_of(growth.counts[rows[position]])
        sums[2 * growth.n_planes] = total


@subroutine
def build_root_list(grower: Grower, node: Node, group: int) -> None:
    """Like `build_list`, for a node that has every row. Each cell sums its own rows."""
    growth, histograms, length = grower.growth, grower.sparse_histograms, 0
    totals, starts = list_of(grower, node.slot, group), histograms.column_starts
    first_cells, features = growth.train.sparse.first_cells, histograms.first_features
    _sum_rows(growth, row_list(growth, node), growth.train.n_rows, advance(totals, 1))
    for cell in range(first_cells[features[group]], first_cells[features[group + 1]]):
        if starts[cell] < starts[cell + 1]:
            length += 1
            item = advance(totals, length * (1 + histograms.width))
            item[0], rows = cell, advance(histograms.column_rows, starts[cell])
            _sum_rows(growth, rows, starts[cell + 1] - starts[cell], advance(item, 1))
    totals[0] = length


@subroutine
def subtract_list(grower: Grower, built_slot: int, parent_slot: int, group: int) -> None:
    """The parent lists every cell that its child does. One that is left empty stays listed."""
    built, parent = list_of(grower, built_slot, group), list_of(grower, parent_slot, group)
    step = 1 + grower.sparse_histograms.width
    place = 0
    for item in range(0, (built[0] + 1) * step, step):
        while item and (place == 0 or parent[place] != built[item]):
            place += step
        for index in range(1, MAX_WIDTH + 1):
            if index < step:
                parent[place + index] -= built[item + index]
