"""Sizes and allocation of the shared structs."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.layout import (
    BLOCK_FEATURES,
    LOG_PROBABILITIES,
    MIN_EXPONENT,
    N_BINS,
    NARROW_ROWS,
    PROBABILITIES,
    REPEATED,
    Binning,
    Growth,
    Linking,
    Node,
    Route,
    Rows,
    Split,
)
from gbdt_sk._backends.protocol import Dataset, LossKernel, TreeProblem
from gbdt_sk._backends.structs import Arrays, address_of

HISTOGRAM_BYTES_PER_BLOCK = BLOCK_FEATURES * N_BINS * 16
MAX_BATCH = 256
MIN_SLOTS = 4


def count_blocks(n_features: int) -> int:
    return -(-n_features // BLOCK_FEATURES)


def spans(length: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def aligned(xp: Arrays, shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    """Return an empty array that starts on a cache line."""
    size, itemsize = math.prod(shape), np.dtype(dtype).itemsize
    memory = xp.empty(size + 64 // itemsize, dtype)
    skipped = -address_of(memory) % 64 // itemsize
    return memory[skipped : skipped + size].reshape(shape)


def empty_bins(xp: Arrays, n_rows: int, n_features: int) -> Any:
    return aligned(xp, (count_blocks(n_features), n_rows, BLOCK_FEATURES), np.uint8)


def describe_block(values: Any, **fields: Any) -> Binning:
    """Point a `Binning` at a 2-D array, which the caller keeps alive."""
    return Binning(
        source=address_of(values),
        row_stride=values.strides[0],
        column_stride=values.strides[1],
        is_float32=values.dtype == np.float32,
        n_block_rows=values.shape[0],
        n_features=values.shape[1],
        **fields,
    )


def count_results(n_outputs: int, response: int) -> int:
    is_by_class = response in (PROBABILITIES, LOG_PROBABILITIES)
    return max(n_outputs, 2) if is_by_class else n_outputs


def describe_link(xp: Arrays, scores: Any, response: int) -> Linking:
    n_rows, n_outputs = scores.shape
    n_results = count_results(n_outputs, response)
    return Linking(
        n_rows=n_rows,
        n_outputs=n_outputs,
        n_results=n_results,
        response=response,
        scores=scores,
        results=xp.empty((n_rows, n_results)),
    )


def allocate_rows(
    xp: Arrays, data: Dataset, loss: LossKernel, base_scores: NDArray[np.float64], *, trains: bool
) -> Rows:
    n_rows, weights = data.table.n_rows, data.weights
    n_planes = 1 + 2 * len(base_scores) if trains else 1
    count, chunk_rows = n_rows, NARROW_ROWS
    if weights.values is not None and weights.weighting == REPEATED:
        count, chunk_rows = int(weights.total), NARROW_ROWS // int(weights.values.max())
    if data.offsets is None:
        scores = xp.empty((len(base_scores), n_rows))
        for output, base_score in enumerate(base_scores):
            scores[output].fill(base_score)
    else:
        scores = xp.ascontiguousarray((data.offsets + base_scores).T)
    return Rows(
        n_rows=n_rows,
        n_outputs=len(scores),
        n_planes=n_planes,
        loss=loss.code,
        loss_parameter=loss.parameter,
        weighting=weights.weighting,
        count_bits=count.bit_length(),
        chunk_rows=chunk_rows,
        targets=xp.ascontiguousarray(data.targets),
        weights=xp.empty(1) if weights.values is None else xp.ascontiguousarray(weights.values),
        scores=scores,
        planes=xp.empty((n_planes, n_rows)),
        peaks=xp.zeros(n_planes, np.int64),
        totals=xp.zeros(n_planes, np.int64),
    )


def allocate_growth(xp: Arrays, problem: TreeProblem, pool_bytes: int) -> Growth:
    """Allocate everything but the histograms, whose layout is each backend's own.

    A step needs two free slots for each node that it splits. The other slots keep histograms
    for subtraction; a node that gets none has both children built from their rows.
    """
    rules, table, constraints = problem.rules, problem.train.table, problem.constraints
    n_rows, n_features = table.n_rows, table.n_columns
    n_blocks = count_blocks(n_features)
    node_capacity = 2 * rules.max_leaves - 1
    # Nodes on the last level get no histogram, so at most a quarter of a full tree's leaves do.
    widest_batch = min(rules.max_leaves // 2, 2 ** min(max(rules.max_depth - 2, 0), 30))
    max_batch = 1 if rules.best_first else min(max(widest_batch, 1), MAX_BATCH)
    most_kept = rules.max_leaves if rules.best_first else 2 * widest_batch
    affordable = max(pool_bytes // (n_blocks * HISTOGRAM_BYTES_PER_BLOCK), MIN_SLOTS)
    max_batch = min(max_batch, affordable // MIN_SLOTS)
    n_slots = min(most_kept + 2 * max_batch, affordable)
    n_bins = np.isfinite(problem.edges).sum(axis=1) + 2

    def binned_rows(data: Dataset, trains: bool) -> Rows:
        rows = allocate_rows(xp, data, problem.loss, problem.base_scores, trains=trains)
        rows.update(bins=empty_bins(xp, data.table.n_rows, n_features))
        return rows

    growth = Growth(
        train=binned_rows(problem.train, trains=True),
        rules=rules,
        n_features=n_features,
        n_blocks=n_blocks,
        node_capacity=node_capacity,
        n_slots=n_slots,
        max_batch=max_batch,
        n_bins=xp.ascontiguousarray(n_bins.astype(np.int32)),
        is_categorical=xp.ascontiguousarray(problem.is_categorical.astype(np.uint8)),
        is_monotonic=constraints.directions.any(),
        directions=xp.ascontiguousarray(constraints.directions),
        max_path_features=constraints.max_path_features,
        n_group_words=constraints.groups.shape[1],
        groups=xp.ascontiguousarray(constraints.groups),
        columns=xp.empty((n_features, n_rows), np.uint8),
        packed=xp.empty(n_rows, np.int64),
        row_lists=xp.empty((2, n_rows), np.uint32),
        leaf_of_row=xp.empty(n_rows, np.uint32),
        nodes=xp.empty(node_capacity, Node.dtype),
        routes=xp.empty(node_capacity, Route.dtype),
        values=xp.empty(node_capacity),
        leaf_sums=xp.empty((node_capacity, 2), np.int64),
        candidates=xp.empty(2 * max_batch * n_features, Split.dtype),
        free_slots=xp.empty(n_slots, np.int32),
    )
    if problem.validation is not None:
        growth.update(validation=binned_rows(problem.validation, trains=False))
    return growth


def mean_loss(rows: Rows, peak_bits: int, total: int, total_weight: float) -> float:
    """Undo the fixed point of plane 0; the twin of the kernels' `total_scale`."""
    exponent = max((int(peak_bits) >> 52) - 1022, MIN_EXPONENT)
    if exponent > 900:  # the sum may overflow, or the peak has
        return math.inf
    return math.ldexp(int(total), exponent + rows.count_bits - 62) / total_weight
