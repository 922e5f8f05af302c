"""The structs that only the CPU's kernels use."""

from gbdt_sk._backends.cpu.runtime.thread_pool import TaskQueue
from gbdt_sk._backends.layout import Growth, Scales
from gbdt_sk._backends.structs import Float64, Int32, Int64, Pointer, Struct, UInt64


class Build(Struct):
    """A histogram to build from a node's rows, in `n_parts` spans of rows."""

    node: Int64
    sibling: Int64  # whose histogram is the parent's minus this one; zero if there is none
    first_candidate: Int64  # the node's; the sibling's follow
    n_parts: Int64
    first_task: Int64


class Span(Struct):
    """Some of one node's rows."""

    node: Int64
    start: Int64
    stop: Int64
    cursors: Int64  # where in `Grower.cursors` the node's are


class SparseHistograms(Struct):
    """Histograms over `SparseBins`. One task does all the work on a group of features.

    A bit for each cell says whether it has rows, so that work follows the node's entries. Group g
    has its bits g words further on, and so shares no word.
    """

    first_features: Pointer[Int64]  # [group + 1]
    width: Int64  # of a cell: gradient, hessian, and with a `min_count` the count
    sums: Pointer[Int64]  # [slot][cell][width]; after the last bin, each group has the node's count
    n_words: Int64
    occupied: Pointer[Int64]  # [slot][word]
    stride: Int64  # the most bins of a feature, padded
    floats: Pointer[Float64]  # scratch for each group's searches
    integers: Pointer[Int64]
    indices: Pointer[Int32]


class Grower(Struct):
    """One tree's growth.

    A histogram is [feature][gradient, hessian][bin], each bin summed with those before it.
    Its cells are integers, held as float64 (exact below 2 ** 53) so that scans need no conversion.
    """

    growth: Growth
    queue: TaskQueue
    scales: Scales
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
    group_features: Int64  # how many features a histogram task takes
    n_groups: Int64
    histograms: Pointer[Float64]
    sparse_histograms: SparseHistograms
    residuals: Pointer[Float64]  # these two are scratch for finding quantiles
    residual_weights: Pointer[Int64]
    batch: Pointer[Int64]
    builds: Pointer[Build]
    locks: Pointer[Int64]  # [build][feature group][word]; see histogram.py
    spans: Pointer[Span]
    cursors: Pointer[Int64]  # [node of the batch][next left place, last right place]
    root_sums: Pointer[Int64]
    quantise_kernel: Int64
    histogram_kernel: Int64
    search_kernel: Int64
    after_build_kernel: Int64  # the search again, or zero if that must wait for the callback
    partition_kernel: Int64
    label_kernel: Int64
    walk_kernel: Int64
    sum_leaves_kernel: Int64
    add_leaves_kernel: Int64
    # Zero where the fit has no use for them.
    category_set_kernel: Int64
    search_depth_kernel: Int64
    split_depth_kernel: Int64
    quantile_kernel: Int64
    quantile_values_kernel: Int64
    histogram_callback: Int64  # Python may change the histograms before they are searched,
    leaf_callback: Int64  # and the leaves before they get their values
