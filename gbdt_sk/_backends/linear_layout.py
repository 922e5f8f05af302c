"""The memory layout of the linear booster's kernels, on both backends.

A *term* is what a coefficient multiplies. Term 0 is the constant 1, a numeric column is one term,
and a categorical column is one for each category. A missing value is zero.
"""

from gbdt_sk._backends.layout import DeviceData
from gbdt_sk._backends.structs import Float64, Int32, Int64, Pointer, Struct, UInt8, UInt64

# A column's sums have one order on every device: chunks in turn; in a chunk, LANES interleaved
# sums, which are then folded in halves.
LANES = 128
CHUNK_ENTRIES = 2048
# Rows are dealt to the parts of a sum this many at a time.
DEALT_ROWS = 192
# A term whose variance is a smaller share of its mean square is constant, but for rounding.
MIN_RELATIVE_VARIANCE = 1e-12


class Matrix(Struct):
    """A table on the device, by rows: dense with any strides, or CSR with sorted columns."""

    n_rows: Int64
    n_features: Int64
    n_terms: Int64
    is_sparse: Int64
    is_float32: Int64
    has_categories: Int64
    values: UInt64
    row_stride: Int64  # in items
    column_stride: Int64
    row_starts: Pointer[Int64]
    features: Pointer[Int32]
    first_terms: Pointer[Int32]  # of each feature
    is_categorical: Pointer[UInt8]


class Product(Struct):
    """Scores: terms times coefficients, added in the order of the terms, and then the offset."""

    matrix: Matrix
    n_outputs: Int64
    has_offsets: Int64
    coefficients: Pointer[Float64]  # [output][term]
    offsets: Pointer[Float64]  # [output][row]
    scores: Pointer[Float64]  # [output][row]


class Moments(Struct):
    """Weighted sums over the rows of the products of two terms, each `term * scale - centre`.

    With `n_pairs` zero, the weights are each output's gradients, and one of the terms is term 0.
    Otherwise they are the loss's second derivatives by each pair of outputs, and each
    product is fused with its addition. Each part adds its rows in turn; the parts are then added
    in turn.
    """

    matrix: Matrix
    rows: DeviceData
    n_pairs: Int64
    pairs: Pointer[Int32]  # [pair][2]
    scales: Pointer[Float64]
    centres: Pointer[Float64]
    n_parts: Int64
    # The rest is each backend's to set.
    height: Int64
    width: Int64
    first_row: Int64
    n_tile_rows: Int64
    tiles: Pointer[Float64]
    sums: Pointer[Float64]  # [part][weighting][height][width]


class Sweep(Struct):
    """Coordinate descent on one output's quadratic model, over terms stored by columns.

    The intercept follows every step without touching the rows: `totals` tracks what it would do.
    A step on term 0 only sets `totals`, so it must come first.
    """

    n_rows: Int64
    n_terms: Int64
    learning_rate: Float64
    value_starts: Pointer[Int64]  # [term + 1]
    index_starts: Pointer[Int64]  # full columns share one list of rows
    row_indices: Pointer[Int32]
    values: Pointer[Float64]
    gradients: Pointer[Float64]
    hessians: Pointer[Float64]
    residuals: Pointer[Float64]  # [row][the model's gradient now, the hessian]
    l1: Pointer[Float64]  # [term]
    l2: Pointer[Float64]
    coefficients: Pointer[Float64]
    gains: Pointer[Float64]
    column_sums: Pointer[Float64]  # [term][x g, x h, x² h], written with the gains
    has_sums: Int64  # steps and gains take those as they are, and do not sum the columns
    totals: Pointer[Float64]  # of the two residuals, then the fall of the model's loss so far
    order: Pointer[Int32]
    partial_sums: Pointer[Float64]  # [chunk][3], for a column that many threads share
    # That column, and its coefficient's change.
    shared_term: Int64
    shared_change: Pointer[Float64]
