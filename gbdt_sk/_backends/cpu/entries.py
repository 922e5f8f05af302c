"""Finding a row's bin, and its way through a tree, among `Entries`. Twin of kernels/entries.cu."""

from gbdt_sk._backends.cpu.inlining import inline
from gbdt_sk._backends.cpu.intrinsics import lesser, prefetch
from gbdt_sk._backends.layout import LAST_LEFT_WORD, LEVEL_SET_WORD, MISSING_BIN, Entries, Route
from gbdt_sk._backends.structs import Pointer, UInt32

_PREFETCH_ROWS = 8


@inline
def prefetch_row(entries: Entries, rows: Pointer[UInt32], position: int, stop: int) -> None:
    """Ask for the entries of a row further on in a list, and the start of one further still."""
    prefetch(entries.row_starts, rows[lesser(position + 2 * _PREFETCH_ROWS, stop - 1)])
    row = rows[lesser(position + _PREFETCH_ROWS, stop - 1)]
    prefetch(entries.cells, entries.row_starts[row])
    prefetch(entries.cells, entries.row_starts[row + 1] - 1)


@inline
def first_entry_from(entries: Entries, row: int, feature: int) -> int:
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
def entry_side(entries: Entries, route: Route, level_sets: Pointer[UInt32], row: int) -> int:
    feature = route.feature
    entry, bin = first_entry_from(entries, row, feature), int(entries.zero_bins[feature])
    if (
        entry < entries.row_starts[row + 1]
        and entries.cells[entry] < entries.first_cells[feature + 1]
    ):
        bin = entries.cells[entry] - entries.first_cells[feature]
    missing_side, level_set = route.right_bins[0] & 1, route.right_bins[LEVEL_SET_WORD]
    if level_set:
        return missing_side ^ ((level_sets[level_set - 1 + (bin >> 5)] >> (bin & 31)) & 1)
    return missing_side if bin == MISSING_BIN else int(bin > route.right_bins[LAST_LEFT_WORD])


@inline
def walk_entries(
    routes: Pointer[Route],
    root: int,
    entries: Entries,
    level_sets: Pointer[UInt32],
    rows: Pointer[UInt32],
    leaves: Pointer[UInt32],
    count: int,
) -> None:
    for position in range(count):
        node = root
        while routes[node].left != node:
            node = routes[node].left + entry_side(entries, routes[node], level_sets, rows[position])
        leaves[position] = node
