"""Finding the sides of rows in `SparseBins` from a column's entries, not from each row's.

A split sends most rows the way of zero. The others get a bit in `marks`, one for each of up to
eight nodes.
"""

from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.runtime import Kernel, advance
from gbdt_sk._backends.layout import SparseBins
from gbdt_sk._backends.maths.binning import side_of_bin
from gbdt_sk._backends.structs import Int64, Pointer, Struct, UInt32

# Searching a row for a feature takes as long as setting and clearing this many marks.
_MARKS_PER_ROW = 4


class Transposition(Struct):
    """Entries to list by cell. Each cell's cursor starts at its first place."""

    sparse: SparseBins
    cursors: Pointer[Int64]
    column_rows: Pointer[UInt32]


@Kernel
def list_by_cell(transposition: Transposition, n_rows: int) -> None:
    sparse, cursors = transposition.sparse, transposition.cursors
    for row in range(n_rows):
        for entry in range(sparse.row_starts[row], sparse.row_starts[row + 1]):
            transposition.column_rows[cursors[sparse.cells[entry]]] = row
            cursors[sparse.cells[entry]] += 1


@Kernel
def toggle_marks(grower: Grower, n_spans: int) -> None:
    """Set the marks of the spans' nodes, where that is quicker. A second call clears them."""
    growth, histograms, mark = grower.growth, grower.sparse_histograms, 1
    sparse, marks, rows = growth.train.sparse, histograms.marks, histograms.column_rows
    for index in range(n_spans):
        span = grower.spans[index]
        node, packed_node = growth.nodes[span.node], growth.packed_nodes[span.node]
        if span.start > node.start:
            span.mark = grower.spans[index - 1].mark
            continue
        starts = advance(histograms.column_starts, sparse.first_cells[packed_node.feature])
        n_bins = growth.n_bins[packed_node.feature]
        is_long = starts[n_bins] - starts[0] + n_bins > _MARKS_PER_ROW * (node.stop - node.start)
        if not node.left or mark > 128 or is_long:
            continue
        zero_bin = sparse.zero_bins[packed_node.feature]
        unmarked = side_of_bin(packed_node, growth.category_sets, zero_bin)
        for bin in range(n_bins):
            if side_of_bin(packed_node, growth.category_sets, bin) != unmarked:
                for entry in range(starts[bin], starts[bin + 1]):
                    marks[rows[entry]] ^= mark
        span.mark, mark = mark, 2 * mark
