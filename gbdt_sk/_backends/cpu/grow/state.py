"""The structs that only the CPU's kernels of growth use, and how those share out tasks."""

from gbdt_sk._backends.cpu.runtime import inline, subroutine
from gbdt_sk._backends.cpu.runtime.intrinsics import struct_address
from gbdt_sk._backends.cpu.runtime.thread_pool import TaskQueue, run_tasks
from gbdt_sk._backends.layout import Barrier, Growth, Node, RangeTest, Scales
from gbdt_sk._backends.maths.primitives import quotient
from gbdt_sk._backends.structs import Float64, Int32, Int64, Pointer, Struct, UInt8, UInt32, UInt64

N_COUNTERS = 4


class Build(Struct):
    """A histogram to build from a node's rows, in `n_parts` spans of rows."""

    node: Int64
    sibling: Int64  # whose histogram is the parent's minus this one; zero if there is none
    first_candidate: Int64  # the node's; the sibling's follow
    n_parts: Int64
    first_part: Int64


class Span(Struct):
    """Some of one node's rows."""

    node: Int64
    start: Int64
    stop: Int64
    cursors: Int64  # where in `Grower.cursors` the node's are
    mark: Int64  # the bit of `SparseHistograms.marks` that tells its rows' sides, if one does


class SparseHistograms(Struct):
    """Histograms over `SparseBins`. One task does all the work on a group of features.

    A histogram lists only the cells that have rows, so that work follows the node's entries. A
    group's list starts at the place of its first cell, plus one for each group up to it. The place
    before the list has its length and the node's totals.
    """

    first_features: Pointer[Int64]  # [group + 1]
    group_starts: Pointer[UInt32]  # [group + 1][row]: where its entries start among the row's
    width: Int64  # of a cell's sums: two for each plane, and with a `min_count` the count
    lists: Pointer[Int64]  # [slot][place][cell, its sums]
    sums: Pointer[Int64]  # [cell][width]: where rows are added, and zero between builds
    occupied: Pointer[Int64]  # a bit for each of those. Group g has its bits g words further on
    cell_features: Pointer[Int32]  # ~feature, unless the cell is of numbers from zero's bin up
    column_starts: Pointer[Int64]  # [cell + 1]
    column_rows: Pointer[UInt32]  # the rows that list each cell
    marks: Pointer[UInt8]  # [row]; see sparse_partition.py
    stride: Int64  # the most bins of a feature, padded
    floats: Pointer[Float64]  # scratch for each group's searches
    integers: Pointer[Int64]
    indices: Pointer[Int32]


class TreeBatch(Struct):
    """Trees of one round, which growers claim one by one, and where each one is grown.

    Batches take turns between two sets of places, so that one can be read while the next grows.
    """

    n_turns: Int64
    counters: Pointer[Int64]  # [turn][next place, first place, end, the first tree's output]
    keys: Pointer[UInt64]
    sizes: Pointer[Int64]
    nodes_per_tree: Int64
    nodes: Pointer[Node]
    values: Pointer[Float64]
    category_sets: Pointer[UInt32]


class KeptColumns(Struct):
    """Where there is no room for all the bins by columns, those of the first features to split."""

    n_spare: Int64
    places: Pointer[Int32]  # [feature]; -1 if it has none
    columns: Pointer[UInt8]  # [place][row]
    feature: Int64  # the one being copied
    copy_kernel: Int64


class SharedSums(Struct):
    """How the processes of one host sum their histograms; see shared_sums.py."""

    barrier: Pointer[Barrier]
    slots: Pointer[Int64]  # [process, and then the result][cell]
    slot_cells: Int64
    rank: Int64
    step: Int64
    first_strip: Int64
    n_strips: Int64
    step_kernel: Int64
    barrier_kernel: Int64
    waiting_callback: Int64  # takes over a long wait


class Grower(Struct):
    """One tree's growth. histogram.py describes the histograms."""

    growth: Growth
    queue: TaskQueue
    trees: TreeBatch
    turn: Int64
    scales: Scales
    span_rows: Int64  # that a task takes
    output: Int64
    key: UInt64
    n_nodes: Int64
    depth: Int64
    n_sampled: Int64
    next_node: Int64  # depth-wise growth has dealt with all before it
    depth_stop: Int64
    n_ahead: Int64  # open nodes whose children are ready
    n_free_slots: Int64
    n_builds: Int64
    is_abandoned: Int64  # a callback failed
    n_parts: Int64  # of all the builds
    group_features: Int64  # how many features a histogram task takes
    n_groups: Int64
    histograms: Pointer[Int64]
    is_wide: Pointer[UInt8]  # [slot]
    sparse_histograms: SparseHistograms
    shared_sums: SharedSums
    kept: Pointer[KeptColumns]
    residuals: Pointer[Float64]  # these two are scratch for finding quantiles
    residual_weights: Pointer[Int64]
    batch: Pointer[Int64]
    builds: Pointer[Build]
    locks: Pointer[Int64]  # [build][feature group][word]; see histogram.py
    spans: Pointer[Span]
    cursors: Pointer[Int64]  # [node of the batch][next left place, last right place]
    root_sums: Pointer[Int64]
    n_tests: Int64  # that find a row's leaf; -1 if they would be too many
    sets_bits: Int64
    tests: Pointer[RangeTest]
    numbered_leaves: Pointer[UInt32]  # the node that each final number stands for
    validation_leaves: Pointer[UInt32]
    quantise_kernel: Int64
    histogram_kernel: Int64
    search_kernel: Int64
    after_build_kernel: Int64  # the search again, or zero if that must wait for the callback
    partition_kernel: Int64
    finish_kernel: Int64
    label_kernel: Int64
    find_leaves_kernel: Int64
    sum_leaves_kernel: Int64
    leaf_values_kernel: Int64
    add_leaves_kernel: Int64
    # Zero where the fit has no use for them.
    sketch_kernel: Int64
    sample_rows_kernel: Int64  # takes each span once it is packed
    sample_kernel: Int64  # follows when all are
    draw_kernel: Int64
    mark_kernel: Int64
    category_set_kernel: Int64
    search_depth_kernel: Int64
    split_depth_kernel: Int64
    quantile_kernel: Int64
    grades_callback: Int64  # Python may change the grades' counts before a sample is planned,
    histogram_callback: Int64  # the histograms before they are searched,
    leaf_callback: Int64  # and the leaves before they get their values


@subroutine
def run_kernel(grower: Grower, kernel: int, n_tasks: int) -> None:
    run_tasks(grower.queue, kernel, struct_address(grower), n_tasks)


@inline
def count_spans(grower: Grower, n_rows: int) -> int:
    return quotient(n_rows + grower.span_rows - 1, grower.span_rows)
