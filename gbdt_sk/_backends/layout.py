"""The memory layout that the kernels of both backends share.

Every upper-case name and every struct here is also declared to the CUDA compiler.

Gradients and hessians are summed as integers, so that order changes no bit. Each tree has two
scales for that: histograms use the *narrow* one, at which a chunk of rows sums within 32 bits, and
leaf values use the *wide* one, at which all rows sum within 64.
"""

from typing import Annotated, Any, TypeAlias

import numpy as np

from gbdt_sk._backends.structs import (
    Float64,
    Int32,
    Int64,
    Pointer,
    Struct,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
)

N_BINS = 256
MISSING_BIN = 0
# Bins are stored [block][row][feature in block]: one row of a block is half a cache line.
BLOCK_FEATURES = 32
# A narrow (32-bit) histogram cell holds the sum of this many rows, repeats counted.
NARROW_ROWS = 32768

# What a prediction returns.
RAW_SCORES = 0
PROBABILITIES = 1
LOG_PROBABILITIES = 2
EXPONENTIALS = 3
LOGARITHMS = 4
SIGMOIDS = 5


# Independent random streams of one tree.
ROW_STREAM = 1
COLUMN_STREAM = 2
DITHER_STREAM = 3
NODE_STREAM = 4
SKETCH_STREAM = 5
CUT_STREAM = 2**32  # under a node's key, whose low counters sample its columns
LEVEL_STREAM = 2**32  # likewise under the key of a tree's columns, with one for each depth

# A node that draws its cuts tries this many for each column of numbers, evenly spaced.
DRAWN_CUTS = 4

# A *plane* is two sums that share a word. The first has a gradient and the hessian. A tree with
# vector leaves is searched on a *sketch* of its outputs' gradients, which fills this many planes.
SKETCH_PLANES = 2
SKETCH_GRADIENTS = 2 * SKETCH_PLANES - 1

# Gradient-based sampling counts the rows by importance, in four grades to an octave from 2 ** -16.
N_GRADES = 256
GRADE_SHIFT = 50
FIRST_GRADE = 4 * (1023 - 16)
HESSIAN_IMPORTANCE = 0.25  # of a typical hessian, where a typical gradient has 1

NO_SLOT = -1
MAX_PATH_PLAYERS = 63  # against a background, where each is a bit of a word
FEW_ROWS = 8
TESTED_ROWS = 512  # that take a `RangeTest` at once

# Keeps a Newton step finite where a probability has saturated.
MIN_HESSIAN = 1e-16
# Leaves a margin in a narrow cell, for every row to round up.
HEADROOM = 1.0 + 2.0**-10
# A penalty this large allows no step; a larger one would overflow the gain.
MAX_NARROW_PENALTY = 2.0**200
# A smaller share of the parent's score is rounding error, not gain.
MIN_RELATIVE_GAIN = 2.0**-44
# Smaller magnitudes count as 2 ** MIN_EXPONENT, so that no scale overflows.
MIN_EXPONENT = -600

# In a longer query, a row is paired with a sample of this many others.
MAX_PARTNERS = 256
# A pair's terms are at most 1, and are summed as multiples of 1 / PAIR_SCALE.
PAIR_SCALE = 2.0**40

# A row's count for `min_samples_leaf` is packed like a gradient: its low bits as the hessian.
LOW_COUNT_BITS = 15

# Over `SparseBins`, bins do not fit a set of 256. `right_bins` then has the missing bin's bit as
# usual, and two numbers. The category set is 0, or 1 + the start in `category_sets` of a bit for
# each bin, set if that bin goes the other way from the missing one.
LAST_LEFT_WORD = 1
CATEGORY_SET_WORD = 2

# A linear leaf has at most this many terms. With a 1 before them, they are a row's *factors*.
MAX_TERMS = 7
N_FACTORS = MAX_TERMS + 1
N_MOMENTS = (N_FACTORS + 1) * N_FACTORS
MAX_TERM_VALUE = 1e100  # a term takes a larger one as missing, so that nothing overflows

BinSet: TypeAlias = Annotated[Any, (np.uint32, (N_BINS // 32,))]


class PackedNode(Struct):
    """Where a node sends a row: to `left`, or to `left + 1` if its bin is in `right_bins`.

    A leaf has no right bins and is its own left child, so walking past it changes nothing.
    """

    feature: Int32
    left: Int32
    right_bins: BinSet


class ShortNode(Struct):
    """A `PackedNode` in one load. Its right bins start at `low`, and may wrap around to bin 0."""

    left: Int32
    feature: UInt16
    low: UInt8
    width: UInt8  # zero in a leaf. Zero with a `low` of 1 says that only the `PackedNode` can tell


class Split(Struct):
    """The best way found to split a node. Sums are integers, in the tree's narrow scale."""

    score: Float64  # zero if there is no allowed split
    left_gradient: Float64
    left_hessian: Float64
    feature: Int32
    last_left_bin: Int32  # among categories, in the order of the search
    right_bins: BinSet


class Node(Struct):
    """A node of a growing tree. Its rows are `start:stop` of row list `depth % 2`."""

    split: Split
    sum_gradients: Float64
    sum_hessians: Float64
    gain: Float64  # of `split`, in the loss's units; zero if the node cannot be split
    cover: Float64  # `sum_hessians` in the loss's units
    value: Float64  # only on the way to a quantile's
    lower: Float64  # the bounds on its step, in narrow units
    upper: Float64
    key: UInt64  # hash of the path from the root, so randomness ignores the order of growth
    start: Int32
    stop: Int32
    depth: Int32
    parent: Int32
    left: Int32  # zero in a leaf
    slot: Int32  # of its histogram in the pool
    is_open: Int32  # has a split that has not been applied
    n_rows: Int32  # on this process, from its search on
    is_subset: Int32  # made by a split that `cat_l2` applies to


class TreeRules(Struct):
    """The hyperparameters, with every limit a number."""

    learning_rate: Float64
    reg_lambda: Float64
    reg_alpha: Float64
    min_child_weight: Float64
    min_split_gain: Float64
    max_delta_step: Float64
    max_quantile_step: Float64  # stands in for that where leaves are quantiles
    min_count: Int64  # in the units of `Growth.counts`; zero is no limit
    subsample: Float64
    random_cuts: Float64
    cat_smooth: Float64
    cat_l2: Float64
    min_subset_count: Int64  # in place of `min_count`, in a split into subsets of categories
    min_ordered_count: Int64  # a category with less is not ordered by its own gradients
    # Like those three counts, but in rows, which are estimated from the share of a node's hessian.
    min_rows: Float64
    min_subset_rows: Float64
    min_ordered_rows: Float64
    max_cat_threshold: Int32  # zero is no limit
    max_cat_to_onehot: Int32
    samples_by_gradient: Int32  # only if `subsample` is below 1
    needs_split: Int32  # or else the root's value is zero
    has_vector_leaves: Int32
    max_depth: Int32
    max_leaves: Int32
    best_first: Int32
    is_symmetric: Int32
    n_tree_features: Int32
    n_level_features: Int32
    n_node_features: Int32


class Scales(Struct):
    """One tree's powers of two from real values to integers, and its rules in narrow units."""

    gradient: Float64
    hessian: Float64
    sketch_gradient: Float64  # these two multiply a sketch's sums over the outputs
    sketch_hessian: Float64
    hessian_importance: Float64  # what a hessian adds to a row's importance, beside its gradient
    sampled_gradient: Float64  # these two scale a sampled row down, to leave room for its weight
    sampled_hessian: Float64
    least_certain: Float64  # the importance from which a row is always sampled
    reg_lambda: Float64
    order_lambda: Float64  # that plus `cat_smooth`
    subset_lambda: Float64  # and plus `cat_l2`
    reg_alpha: Float64
    min_hessian: Float64
    min_gain: Float64
    max_step: Float64
    # With no L1 and no bounds a score takes one division. Otherwise it is relative to the node's.
    is_plain_newton: Int64


class SketchTerm(Struct):
    """What one output adds to a sketch."""

    gradient: Int64  # of the sketch's, the one that it is added to
    factor: Float64
    total_gradients: Float64  # of magnitudes, as are the peaks
    total_hessians: Float64
    peak_gradient: Float64
    peak_hessian: Float64


class SparseBins(Struct):
    """Bins for sparse tables and for more than 256 to a feature, in place of the byte-wide ones.

    A *cell* is a bin's number across all features. Each row lists its cells, its *entries*, in
    increasing order. A feature that it does not list is in the bin of zero.
    """

    n_features: Int64  # zero if the byte-wide bins are used
    first_cells: Pointer[Int64]  # [feature + 1]
    zero_bins: Pointer[Int32]
    row_starts: Pointer[Int64]
    cells: Pointer[UInt32]


class DeviceData(Struct):
    """Binned rows with their labels, and the state of the loss on them.

    `quantities` is [head][quantity][row]: the loss, then (for training rows) the gradient and the
    hessian of each output. `peaks` has each quantity's largest magnitude as its bits, which order
    as the values do. `totals` has each quantity's sum of magnitudes, in fixed point.
    """

    n_rows: Int64
    n_heads: Int64
    n_outputs: Int64  # of one head, as are the quantities
    n_quantities: Int64
    loss_parameters: Pointer[Float64]  # [head]
    weighting: Int64
    count_bits: Int64  # the rows, repeats counted, are fewer than 2 ** count_bits
    chunk_rows: Int64  # how many rows may be added into one narrow cell
    bins: Pointer[UInt8]
    row_bytes: Int64  # if not zero, the bins are [row][feature], and not in blocks
    has_columns: Int64
    columns: Pointer[UInt8]  # the bins again, [feature][row]
    sparse: SparseBins
    targets: Pointer[Float64]  # [head][row]
    labels: Pointer[UInt16]  # in place of the targets, for classes
    upper_bounds: Pointer[Float64]  # in place of the loss's parameter, for survival
    weights: Pointer[Float64]
    scores: Pointer[Float64]  # [output][row]
    keeps_leaves: Int64
    leaves: Pointer[UInt32]  # [output][row], in each output's latest tree
    quantities: Pointer[Float64]
    peaks: Pointer[Int64]
    totals: Pointer[Int64]
    last_peaks: Pointer[Int64]  # a total's scale follows from its peak, but seldom changes,
    guessed_totals: Pointer[Int64]  # so quantities are summed at the last scale as they are made


class Growth(Struct):
    """What growing a tree needs on any device."""

    train: DeviceData
    validation: DeviceData
    rules: TreeRules
    n_features: Int64
    n_inputs: Int64  # the features, and those that were left out as too rare to split on
    inputs: Pointer[Int32]  # each feature's place among those, which is what randomness hashes
    n_leaf_values: Int64
    n_planes: Int64  # of gradients. With a `min_count`, a plane of counts follows them
    smaller_by_hessian: Int64  # which child is built from its rows goes by hessians, not by rows
    has_row_numbers: Int64
    row_numbers: Pointer[Int64]  # what row sampling hashes, in place of each row's position
    n_blocks: Int64
    node_capacity: Int64
    n_slots: Int64
    slot_cells: Int64
    max_batch: Int64  # nodes split in one step
    n_bins: Pointer[Int32]  # of each feature, the missing bin included
    is_categorical: Pointer[UInt8]
    is_monotonic: Int64
    directions: Pointer[Int32]  # these four are described by `protocol.Constraints`
    max_path_features: Int64
    n_group_words: Int64
    groups: Pointer[Int64]
    sketch: Pointer[SketchTerm]  # [output]
    output_weights: Pointer[Float64]
    grade_counts: Pointer[Int64]
    # [plane][row]. The first has gradient << 32 | hessian, or zero for a row that is left out.
    packed: Pointer[Int64]
    counts: Pointer[Int64]
    n_category_words: Int64
    category_sets: Pointer[UInt32]  # [node][word]
    n_groups: Int64  # of features, each of which offers a candidate
    row_lists: Pointer[UInt32]  # [2][row]; a depth reads one and writes the other
    leaf_of_row: Pointer[UInt32]  # over `packed`, unless that still tells which rows are sampled
    nodes: Pointer[Node]
    packed_nodes: Pointer[PackedNode]
    values: Pointer[Float64]  # [leaf value][node]
    leaf_sums: Pointer[Int64]  # [leaf value][node][gradient, hessian], in the wide scale
    candidates: Pointer[Split]  # [node of the batch][side][group]
    free_slots: Pointer[Int32]


class Binning(Struct):
    """A block of float32 or float64 values with any strides, and where its bins go."""

    source: UInt64
    row_stride: Int64  # in bytes
    column_stride: Int64
    is_float32: Int64
    n_block_rows: Int64
    n_features: Int64
    first_row: Int64
    n_rows: Int64  # of `bins`
    cuts: Pointer[Float64]  # [feature][N_BINS], padded with infinity
    bins: Pointer[UInt8]
    row_bytes: Int64  # see `DeviceData`
    with_columns: Int64
    columns: Pointer[UInt8]


class SparseBinning(Struct):
    """Float32 or float64 values to turn into `SparseBins`. Dense ones come as whole rows."""

    sparse: SparseBins
    first_entry: Int64
    n_values: Int64
    is_float32: Int64
    is_sparse: Int64
    values: UInt64
    features: Pointer[Int32]
    cuts: Pointer[Float64]  # all features' in a row; each has two fewer than it has cells


class Cutting(Struct):
    """Sorted samples of some columns, and where their cut points go."""

    n_columns: Int64
    max_value_bins: Int64
    merges_noise: Int64
    bin_rows: Int64
    is_weighted: Int64
    starts: Pointer[Int64]  # [column + 1]
    values: Pointer[Float64]  # each column's missing ones last
    cumulative_weights: Pointer[Int64]  # before each value, over all columns; it may wrap around
    cut_starts: Pointer[Int64]
    cuts: Pointer[Float64]  # each column's padded with infinity


class Prediction(Struct):
    """A range of trees to walk, for a block of binned rows."""

    n_rows: Int64
    n_outputs: Int64
    n_leaf_values: Int64  # one, or one for each output
    first_tree: Int64
    n_trees: Int64
    wants_leaves: Int64
    bins: Pointer[UInt8]
    row_bytes: Int64  # always zero, but rows are walked as those of `DeviceData` are
    sparse: SparseBins
    packed_nodes: Pointer[PackedNode]
    category_sets: Pointer[UInt32]
    short_nodes: Pointer[ShortNode]
    values: Pointer[Float64]  # [node] or, of vector leaves, [leaf][output]
    leaf_numbers: Pointer[Int32]  # each node's row in those of vector leaves
    roots: Pointer[Int32]
    depths: Pointer[Int32]
    base_scores: Pointer[Float64]
    scores: Pointer[Float64]  # [row][output]
    leaves: Pointer[Int32]  # [row][tree]


class LeafTerm(Struct):
    """What a linear leaf adds for one feature: the slope, times the value less the centre."""

    leaf: Int32  # counted from its tree's root
    feature: Int32
    slope: Float64
    centre: Float64
    stand_in: Float64  # for a missing value


class LinearLeaves(Struct):
    """Trees with linear leaves, and a block of rows both as bins and as values."""

    prediction: Prediction
    block: Binning
    width: Int64
    terms: Pointer[LeafTerm]  # [node][width], padded with slopes of zero
    scores: Pointer[Float64]  # [output][row]
    rows: DeviceData  # in training, where they have their leaves and no tree is walked


class LeafFit(Struct):
    """New trees, one of each output, to give terms to. See maths/linear_leaves.py."""

    leaves: LinearLeaves  # of the training rows
    learning_rate: Float64
    reg_lambda: Float64
    max_step: Float64
    n_nodes: Int64
    nodes: Pointer[Node]  # tree after tree, and `roots` has one more at the end
    # Each numeric feature's least value, cut points and greatest value. The others have none.
    first_edges: Pointer[Int64]
    edges: Pointer[Float64]
    n_lanes: Int64
    # [lane][node][the hessian times each factor, and then the gradient][factor]
    moments: Pointer[Int64]
    systems: Pointer[Float64]  # scratch, the size of one lane


class FewRows(Struct):
    """A forest that stays ready for a few rows at a time.

    A call brings one float64 buffer: [row][its values, scores, results, bins].
    """

    prediction: Prediction
    n_columns: Int64
    row_size: Int64
    n_used: Int64
    used: Pointer[Int32]  # the features that the trees split on
    edges: Pointer[Float64]  # [used feature][N_BINS]


class Linking(Struct):
    """Raw scores to turn into another response."""

    n_rows: Int64
    n_outputs: Int64
    n_results: Int64
    response: Int64
    scores: Pointer[Float64]  # [row][output]
    results: Pointer[Float64]  # [row][result]


class Ranking(Struct):
    """Rows in queries. A *place* is a row's index once the rows are grouped by query."""

    n_rows: Int64
    n_quantities: Int64
    weighs_by_ndcg: Int64  # else all pairs weigh alike
    query_starts: Pointer[Int64]
    query_at: Pointer[Int32]  # [place], as are the next six
    row_at: Pointer[Int32]
    gains: Pointer[Float64]  # relevance, over the query's highest
    sizes: Pointer[Int64]  # how many positions of the ranking the row fills
    discounts: Pointer[Float64]  # the mean over the positions of the rows tied with it
    tie_gaps: Pointer[Float64]  # about how far two of those discounts are apart
    odds: Pointer[Float64]  # exp(score - the query's highest)
    factors: Pointer[Float64]  # [query], multiplies its pairs
    discount_sums: Pointer[Float64]  # [k]: of the first k positions
    order: Pointer[Int32]  # [2][place], for sorting
    scores: Pointer[Float64]  # [row]
    quantities: Pointer[Float64]


class Edge(Struct):
    """The way into a node. A *player*, in Shapley's sense, is what its split is credited to."""

    parent: Int32
    player: Int32
    earlier_depth: Int32  # of the last edge above with the same player; zero if there is none
    share: Float64  # of its parent's cover
    earlier_share: Float64  # the product of the shares of the edges above with the same player


class Explanation(Struct):
    """Shapley values to sum, for a block of binned rows. See _predict/shap_paths.py."""

    prediction: Prediction
    edges: Pointer[Edge]
    n_points: Pointer[Int32]  # [tree]
    points: Pointer[Float64]  # the rule of n points starts at n * (n - 1) / 2
    point_weights: Pointer[Float64]
    n_groups: Int64  # of trees, for each output. A group has sums of its own
    n_players: Int64
    n_sums: Int64  # a value for each player, and then perhaps [player][other player]
    sums: Pointer[Float64]  # [group][output][sum][row]
    n_depths: Int64
    max_points: Int64
    n_lanes: Int64  # rows that are worked on at once. Each has scratch in these two:
    floats: Pointer[Float64]  # [depth][point][product, leaves' sum, slope], then by lane
    flags: Pointer[UInt8]  # [depth][follows, side], then by lane


class Pattern(Struct):
    """The background rows that fail the same players on the way to a leaf."""

    failed: Int64  # a bit for each of the path's players
    n_failed: Int32
    n_rows: Int32


class Intervention(Struct):
    """Shapley values against a background, for binned rows. See _predict/background.py."""

    prediction: Prediction
    first_node: Int64  # of the prediction's trees. The arrays by node start there
    sizes: Pointer[Int32]  # [tree]
    places: Pointer[Int32]  # [node]: where its split's player comes among those of its path
    failures: Pointer[Int64]  # [node][lane], or [lane][node]: the players that a row fails
    node_stride: Int64
    lane_stride: Int64
    lists_failures: Int64  # nothing is summed: a lane is a row, and keeps all the trees' nodes
    n_places: Int64
    path_players: Pointer[Int32]  # [node][place]
    pattern_starts: Pointer[Int64]  # [node + 1]
    patterns: Pointer[Pattern]
    weights: Pointer[Float64]  # [f][a]: a! f! / (a + f + 1)!, over the background's rows
    n_sets: Int64  # of trees, each of one output. A set has sums of its own
    n_players: Int64
    n_lanes: Int64
    sums: Pointer[Float64]  # [set][player][row]


class RangeTest(Struct):
    """A test of whether a row's bin is in a range. See _predict/range_tests.py."""

    column: Int32  # among the used features
    shift: UInt8  # a bin is in the range if its sum with this is below the limit, as signed bytes
    limit: UInt8
    node: UInt8
    right: UInt8  # the new number, or the bit to set


class Barrier(Struct):
    """Where processes wait for each other. The count of their arrivals only ever grows."""

    arrivals: Pointer[Int64]
    n_processes: Int64
    n_awaited: Int64
    is_open: Int64
