"""From the settings to the numbers that the kernels grow a tree by."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from gbdt_sk._backends.bins import BinCuts
from gbdt_sk._backends.growth import MAX_SYMMETRIC_DEPTH
from gbdt_sk._backends.layout import LOW_COUNT_BITS, TreeRules
from gbdt_sk._data import Table
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._model.fitted import MAX_DEPTH
from gbdt_sk._training.settings import TreeSettings, has_vector_leaves
from gbdt_sk._utils import Int32Array, Int64Array

_MAX_LEAVES = 2**24
_MAX_CATEGORIES = 2**16
_MIXED_SYMMETRIC_DEPTH = 6
_COMMON_COLUMN = 100
_HALF_ROW = 0.5  # an estimate of rows is rounded
_ROUNDING = 1 - 2**-20  # counts are rounded, to 30 bits
SMALL_TREE_LEAVES = 16
# Symmetric trees take two bytes for every cell of a table, stored or not.
MAX_SYMMETRIC_SPARSE_COLUMNS = 256


def plan_trees(
    settings: TreeSettings, n_rows: int, n_features: int, n_outputs: int, first_round: int
) -> tuple[tuple[TreeRules, ...], Iterator[int]]:
    """Return the rules, and which of them each round from `first_round` on takes."""
    kinds: list[dict[str, Any]] = [{}]
    if settings.grow_policy == "mixed":
        depth = min(settings.max_depth or _MIXED_SYMMETRIC_DEPTH, _MIXED_SYMMETRIC_DEPTH)
        kinds = [{"grow_policy": "lossguide"}, {"grow_policy": "symmetric", "max_depth": depth}]
    n_kinds, n_small = len(kinds), settings.small_tree_rounds
    if first_round < n_small:
        few = min(settings.max_leaves or SMALL_TREE_LEAVES, SMALL_TREE_LEAVES)
        kinds += [kind | {"max_leaves": few} for kind in kinds]
    rules = tuple(
        _make_rules(replace(settings, **kind), n_rows, n_features, n_outputs) for kind in kinds
    )
    rounds = (index for index in count(first_round) for _ in range(settings.num_parallel_tree))
    return rules, (index % n_kinds + n_kinds * (index < n_small) for index in rounds)


def _make_rules(settings: TreeSettings, n_rows: int, n_features: int, n_outputs: int) -> TreeRules:
    max_depth = min(settings.max_depth or MAX_DEPTH, MAX_DEPTH)
    reachable_leaves = min(2**max_depth, max(n_rows, 2))
    max_leaves = min(settings.max_leaves or _MAX_LEAVES, _MAX_LEAVES, reachable_leaves)
    is_symmetric = settings.grow_policy == "symmetric"
    if is_symmetric:
        max_depth = min(max_depth, (settings.max_leaves or _MAX_LEAVES).bit_length() - 1)
        max_leaves = 2**max_depth
        if max_depth > MAX_SYMMETRIC_DEPTH:
            raise ValueError(
                f'grow_policy="symmetric" needs a max_depth of at most {MAX_SYMMETRIC_DEPTH}, or a '
                f"max_leaves of at most {2**MAX_SYMMETRIC_DEPTH}."
            )
    n_tree_features = _share_of(n_features, settings.colsample_bytree)
    n_level_features = _share_of(n_tree_features, settings.colsample_bylevel)
    max_step, highest = settings.max_delta_step or math.inf, settings.highest_least_weight

    def as_count(weight: float | None) -> int:
        return int(_scaled(weight, highest)) if weight and highest else 0

    min_count = max(as_count(settings.min_samples_leaf), highest is not None)  # or none are counted
    return TreeRules(
        learning_rate=settings.learning_rate,
        reg_lambda=settings.reg_lambda,
        reg_alpha=settings.reg_alpha,
        min_child_weight=settings.min_child_weight,
        min_split_gain=settings.min_split_gain,
        max_delta_step=math.inf if settings.loss_type.has_quantile_leaves else max_step,
        max_quantile_step=max_step,
        min_count=min_count,
        min_subset_count=max(as_count(settings.min_data_per_group), min_count),
        min_ordered_count=as_count(settings.cat_smooth),
        max_cat_threshold=min(settings.max_cat_threshold or 0, _MAX_CATEGORIES),
        max_cat_to_onehot=min(settings.max_cat_to_onehot or 0, _MAX_CATEGORIES),
        cat_smooth=settings.cat_smooth,
        cat_l2=settings.cat_l2,
        subsample=settings.subsample,
        random_cuts=settings.random_cuts,
        samples_by_gradient=settings.samples_by_gradient,
        has_vector_leaves=has_vector_leaves(settings.multi_strategy, n_outputs),
        max_depth=min(max_depth, max_leaves - 1),
        max_leaves=max_leaves,
        # With no limit on leaves both orders grow the same tree, and whole depths are faster.
        best_first=settings.grow_policy == "lossguide" and max_leaves < reachable_leaves,
        is_symmetric=is_symmetric,
        n_tree_features=n_tree_features,
        n_level_features=n_level_features,
        n_node_features=_share_of(n_level_features, settings.colsample_bynode),
    )


def follow_lightgbm(rules: TreeRules, settings: TreeSettings) -> None:
    """Put the limits on estimated rows in place of weights, and let an unsplit tree add nothing.

    With LightGBM's default of no penalty, the step of a class whose scores have saturated is huge.
    """
    least, of_subset = settings.min_samples_leaf or 0, settings.min_data_per_group or 0
    rules.update(
        needs_split=True,
        min_count=0,
        min_subset_count=0,
        min_ordered_count=0,
        min_rows=max(least - _HALF_ROW, 0),
        min_subset_rows=max(max(least, of_subset) - _HALF_ROW, 0),
        min_ordered_rows=max(settings.cat_smooth - _HALF_ROW, 0),
    )


def count_rows(least: float | None, data: EncodedData) -> Int64Array | None:
    """Return each row's weight toward the limits on weights, clipped at the highest."""
    if least is None:
        return None
    return np.asarray(_scaled(np.minimum(data.weights.or_ones(), least), least))


def splittable_columns(least: float | None, cuts: BinCuts, data: EncodedData) -> Int32Array:
    """Return the columns of a sparse table that a split may use, and at least one.

    One side of a split has only rows that store a value, so those must meet `min_samples_leaf`.
    """
    matrix, n_columns, peers = data.table.sparse, data.table.n_columns, data.all_rows.peers
    if peers.sum(matrix.nnz) > _COMMON_COLUMN * max(least or 1, 1) * n_columns:
        return cuts.inputs  # the rare ones cost little
    indices, values = matrix.indices[: matrix.nnz], matrix.data[: matrix.nnz]
    counts = peers.sum(np.bincount(indices, minlength=n_columns))
    most_weight = counts * data.largest(data.weights.or_ones())
    has_sides = cuts.counts > 2
    has_sides[data.all_rows.pool(np.unique(indices[np.isnan(values)]))] = True
    may_split = has_sides & (most_weight > 0) & (most_weight >= _ROUNDING * (least or 0))
    may_split[0] |= not may_split.any()
    return np.flatnonzero(may_split).astype(np.int32)


def needs_sparse_bins(settings: TreeSettings, cuts: BinCuts, tables: list[Table]) -> bool:
    """Choose the layout of the bins. Symmetric trees need bytes, even of a sparse table."""
    needs = cuts.needs_sparse_bins(*tables)
    is_too_large = not cuts.are_bytes or len(cuts.cuts) > MAX_SYMMETRIC_SPARSE_COLUMNS
    if settings.has_symmetric_trees and needs and is_too_large:
        raise ValueError(
            f'grow_policy="{settings.grow_policy}" cannot be used with sparse input of more than '
            f"{MAX_SYMMETRIC_SPARSE_COLUMNS} columns, or with max_bin above 256."
        )
    return needs and not settings.has_symmetric_trees


def _scaled(weights: Any, least: float) -> Any:
    """Round weights down, to units in which `least` has 30 bits. Whole numbers stay exact."""
    return np.ldexp(weights, 2 * LOW_COUNT_BITS - math.frexp(least)[1]).astype(np.int64)


def _share_of(whole: int, share: float) -> int:
    return max(math.floor(whole * share + 0.5), 1)
