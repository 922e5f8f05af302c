"""The structs and sizes that only the GPU's kernels use."""

from gbdt_sk._backends import growth
from gbdt_sk._backends.layout import Growth, Scales
from gbdt_sk._backends.structs import Float64, Int32, Int64, Pointer, Struct, UInt64

ROW_THREADS = 256
HISTOGRAM_THREADS = 1024
PLAN_THREADS = 1024
FEW_ROW_THREADS = 512
TILE_ROWS = 2048
MAX_NODES_AHEAD = 2048  # see best_first.cu
MOMENT_TILE = 16
# The most shared memory that a launch adds to a kernel's own. The first is all that a T4 has.
DYNAMIC_SHARED_BYTES = {
    "build_histograms": growth.BLOCK_CELLS * growth.CELL_BYTES // 2,
    "predict_cached_rows": 48 << 10,
}
GUESSED_QUANTITIES = 3  # of each head: only these have `DeviceData.guessed_totals`


class Expansion(Struct):
    """A node being split in this step. The root is the only child of an imaginary node, -1."""

    node: Int32
    left: Int32
    child_depth: Int32
    start: Int32
    stop: Int32
    left_stop: Int32  # these two are equal when the partition is done
    right_start: Int32
    first_tile: Int32
    smaller_slot: Int32
    larger_slot: Int32
    subtracts: Int32  # `larger_slot` holds the parent's histogram
    agreed_side: Int32  # 1 + the side that counts as the smaller; zero: count their rows


class Progress(Struct):
    """All that changes while a tree grows, so that no launch waits for the host."""

    n_nodes: Int32
    n_expansions: Int32  # zero once the tree is whole
    n_tiles: Int32
    next_node: Int32  # depth-wise growth has dealt with all before it
    depth_stop: Int32
    n_free_slots: Int32
    n_kept_slots: Int32
    n_joined: Int32  # see best_first.cu
    output: Int32
    key: UInt64
    scales: Scales


class Selection(Struct):
    """A leaf's search for its quantile, digit by digit, among keys that order as residuals do."""

    key: UInt64  # the digits found so far
    wanted: Int64  # the weight to reach, among the keys that start with them
    is_exact: Int64  # it is reached with nothing over, so the quantile lies midway to `next_key`
    next_key: UInt64


class Grower(Struct):
    """One tree's growth. A histogram is [block][bin][feature in block][high, low sum].

    Over `SparseBins` it is [cell][high, low sum], with the node's totals after the last bin.
    Each plane has a pool of its own.
    """

    growth: Growth
    progress: Pointer[Progress]
    expansions: Pointer[Expansion]
    histograms: Pointer[Int64]
    joined: Pointer[Int32]  # these two are for best_first.cu
    joined_left: Pointer[Int32]
    sort_size: Int64  # of each block's scratch for sorting categories: a power of two
    category_keys: Pointer[Float64]
    category_order: Pointer[Int32]
    digit_bits: Int64
    n_copies: Int64  # of the digits' sums, so that fewer atomics collide
    digit_sums: Pointer[Int64]  # [node][copy][digit]
    selections: Pointer[Selection]
