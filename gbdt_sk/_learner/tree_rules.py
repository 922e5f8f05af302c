"""From resolved parameters to the numbers that the kernels grow a tree by."""

import math
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.growth import MAX_SYMMETRIC_DEPTH
from gbdt_sk._backends.layout import LOW_COUNT_BITS, TreeRules
from gbdt_sk._backends.protocol import TreeProblem
from gbdt_sk._backends.scored import Dataset
from gbdt_sk._learner.losses import PINBALL
from gbdt_sk._model.fitted import MAX_DEPTH

_MAX_LEAVES = 2**24
_MIXED_SYMMETRIC_DEPTH = 6
SMALL_TREE_LEAVES = 16
# Symmetric trees take two bytes for every cell of a table, stored or not.
MAX_SYMMETRIC_SPARSE_COLUMNS = 256


def plan_trees(
    params: dict[str, Any], n_rows: int, n_features: int, first_round: int
) -> tuple[tuple[TreeRules, ...], Iterator[int]]:
    """Return the rules, and which of them each round from `first_round` on takes."""
    kinds: list[dict[str, Any]] = [{}]
    if params["grow_policy"] == "mixed":
        depth = min(params["max_depth"] or _MIXED_SYMMETRIC_DEPTH, _MIXED_SYMMETRIC_DEPTH)
        kinds = [{"grow_policy": "lossguide"}, {"grow_policy": "symmetric", "max_depth": depth}]
    n_kinds, n_small = len(kinds), params["small_tree_rounds"]
    if first_round < n_small:
        few = min(params["max_leaves"] or SMALL_TREE_LEAVES, SMALL_TREE_LEAVES)
        kinds += [kind | {"max_leaves": few} for kind in kinds]
    rules = tuple(_make_rules(params | kind, n_rows, n_features) for kind in kinds)
    return rules, (index % n_kinds + n_kinds * (index < n_small) for index in count(first_round))


def _make_rules(params: dict[str, Any], n_rows: int, n_features: int) -> TreeRules:
    max_depth = min(params["max_depth"] or MAX_DEPTH, MAX_DEPTH)
    reachable_leaves = min(2**max_depth, max(n_rows, 2))
    max_leaves = min(params["max_leaves"] or _MAX_LEAVES, _MAX_LEAVES, reachable_leaves)
    is_symmetric = params["grow_policy"] == "symmetric"
    if is_symmetric:
        max_depth = min(max_depth, (params["max_leaves"] or _MAX_LEAVES).bit_length() - 1)
        max_leaves = 2**max_depth
        if max_depth > MAX_SYMMETRIC_DEPTH:
            raise ValueError(
                f'grow_policy="symmetric" needs a max_depth of at most {MAX_SYMMETRIC_DEPTH}, or a '
                f"max_leaves of at most {2**MAX_SYMMETRIC_DEPTH}."
            )
    n_tree_features = _share_of(n_features, params["colsample_bytree"])
    max_step, least = params["max_delta_step"] or math.inf, params["min_samples_leaf"]
    return TreeRules(
        learning_rate=params["learning_rate"],
        reg_lambda=params["reg_lambda"],
        reg_alpha=params["reg_alpha"],
        min_child_weight=params["min_child_weight"],
        min_split_gain=params["min_split_gain"],
        max_delta_step=math.inf if params["loss"] in PINBALL else max_step,
        max_quantile_step=max_step,
        min_count=0 if least is None else _scaled(least, least),
        subsample=params["subsample"],
        random_cuts=params["random_cuts"],
        max_depth=min(max_depth, max_leaves - 1),
        max_leaves=max_leaves,
        # With no limit on leaves both orders grow the same tree, and whole levels are faster.
        best_first=params["grow_policy"] == "lossguide" and max_leaves < reachable_leaves,
        is_symmetric=is_symmetric,
        n_tree_features=n_tree_features,
        n_node_features=_share_of(n_tree_features, params["colsample_bynode"]),
    )


def count_rows(least: float | None, data: Dataset) -> NDArray[np.int64] | None:
    """Return each row's weight toward `min_samples_leaf`. More than all of that is no help."""
    if least is None:
        return None
    weights = np.ones(len(data.targets)) if data.weights.values is None else data.weights.values
    return np.asarray(_scaled(np.minimum(weights, least), least))


def check_layout(problem: TreeProblem, grow_policy: str) -> None:
    is_sparse = any(part.data.table.sparse is not None for part in problem.parts)
    is_too_wide = is_sparse and len(problem.bins.cuts) > MAX_SYMMETRIC_SPARSE_COLUMNS
    if problem.has_symmetric_trees and (is_too_wide or not problem.bins.are_bytes):
        raise ValueError(
            f'grow_policy="{grow_policy}" cannot be used with sparse input of more than '
            f"{MAX_SYMMETRIC_SPARSE_COLUMNS} columns, or with max_bin above 256."
        )


def _scaled(weights: Any, least: float) -> Any:
    """Rounded down, to units in which `least` has 30 bits. Whole numbers stay exact."""
    return np.ldexp(weights, 2 * LOW_COUNT_BITS - math.frexp(least)[1]).astype(np.int64)


def _share_of(whole: int, share: float) -> int:
    return max(math.floor(whole * share + 0.5), 1)
