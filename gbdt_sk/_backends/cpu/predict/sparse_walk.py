"""Finding a row's bin, and its way through a tree, among `SparseBins`. Twin of cuda/predict/sparse_walk.cu."""

from gbdt_sk._backends.cpu.runtime.inlining import inline
from gbdt_sk._backends.cpu.runtime.intrinsics import prefetch
from gbdt_sk._backends.layout import (
    CATEGORY_SET_WORD,
    LAST_LEFT_WORD,
    MISSING_BIN,
    PackedNode,
    SparseBins,
)
from gbdt_sk._backends.maths.primitives import lesser
from gbdt_sk._backends.structs import Pointer, UInt32

_PREFETCH_ROWS = 8


@inline
def prefetch_row(entries: SparseBins, rows: Pointer[UInt32], position: int, stop: int) -> None:
    """Ask for the entries of a row further on in a list, and the start of one further still."""
    prefetch(entries.row_starts, rows[lesser(position + 2 * _PREFETCH_ROWS, stop - 1)])
    row = rows[lesser(position + _PREFETCH_ROWS, stop - 1)]
    prefetch(entries.cells, entries.row_starts[row])
    prefetch(entries.cells, entries.row_starts[row + 1] - 1)


@inline
def first_entry_from(entries: SparseBins, row: int, feature: int) -> int:
    """Return the row's first entry of this feature or a later one, or else the row's end."""
    start = entries.row_starts[row]
    count = entries.row_starts[row + 1] - start
    if count == entries.n_features:
        return start + feature
    cell, count = entries.first_cells[feature], count + 1
    while count > 1:
        half = count >> 1
        start += half * (entries.cells[start + half - 1] < cell)
        count -= half
    return start


@inline
def sparse_side(
    entries: SparseBins, packed_node: PackedNode, category_sets: Pointer[UInt32], row: int
) -> int:
    feature = packed_node.feature
    entry, bin = first_entry_from(entries, row, feature), int(entries.zero_bins[feature])
    if (
        entry < entries.row_starts[row + 1]
        and entries.cells[entry] < entries.first_cells[feature + 1]
    ):
        bin = entries.cells[entry] - entries.first_cells[feature]
    missing_side = packed_node.right_bins[0] & 1
    category_set = packed_node.right_bins[CATEGORY_SET_WORD]
    if category_set:
        return missing_side ^ ((category_sets[category_set - 1 + (bin >> 5)] >> (bin & 31)) & 1)
    return missing_side if bin == MISSING_BIN else int(bin > packed_node.right_bins[LAST_LEFT_WORD])


@inline
def walk_sparse(
    packed_nodes: Pointer[PackedNode],
    root: int,
    entries: SparseBins,
    category_sets: Pointer[UInt32],
    rows: Pointer[UInt32],
    leaves: Pointer[UInt32],
    count: int,
) -> None:
    for position in range(count):
        node = root
        while packed_nodes[node].left != node:
            node = packed_nodes[node].left + sparse_side(
                entries, packed_nodes[node], category_sets, rows[position]
            )
        leaves[position] = node
