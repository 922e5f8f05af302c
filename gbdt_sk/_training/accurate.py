"""The recipe of `preset="accurate"`. docs/parameters.md gives the reasons for its choices."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gbdt_sk._backends.layout import N_BINS
from gbdt_sk._data import FEW_CATEGORIES, Schema
from gbdt_sk._losses import CUSTOM, loss_types
from gbdt_sk._training.settings import (
    GRADIENT_BASED,
    SCALAR_LEAVES,
    UNIFORM,
    VECTOR_LEAVES,
    TreeSettings,
    has_vector_leaves,
)
from gbdt_sk._training.tree_rules import MAX_SYMMETRIC_SPARSE_COLUMNS, SMALL_TREE_LEAVES

RECIPE_VERSION = 6
TINY_ROWS = 500
WIDE_COLUMNS = 256
# One holdout of fewer rows than this is too noisy to stop on.
_FOLDED_ROWS, _N_FOLDS, _MAX_FOLDS = 5000, 5, 10
# Rare events decide that noise. Folds cost time, though, so at least one row in ten counts.
_ROWS_PER_EVENT, _MAX_ROWS_PER_COUNTED = 4, 10
# A fit's *length* is its rounds times its learning rate.
_USUAL_LENGTH, _MAX_STOPPED_LENGTH, _PATIENT_LENGTH = 10.0, 120.0, 4.0
_MAX_STRIDE, _MAX_STRIDDEN_RATE, _MAX_REFIT_ROUNDS = 4, 0.3, 3000
_ROWS_PER_LEAF = 25
# Each output adds a column for every statistic, and each row may add a key to a pair's.
_MAX_ENCODED_OUTPUTS, _MAX_PAIR_EFFECTS, _MAX_PAIR_KEYS = 16, 64, 2**21
# Joint effects cost time in proportion to the table.
_MAX_JOINT_CELLS = 2**21
_SMALL_CATEGORY_ROWS = 32
# Splits that serve many outputs, or few rows, each do less. So they bear a higher learning rate.
_VECTOR_FACTOR, _SPARSE_FACTOR = 3, 4
_SPARSE_FOLDED_ROWS, _SPARSE_SMALL_TREE_ROWS = 1500, 20_000
# Sampling by gradient loses nothing only where few rows have large gradients.
_SAMPLED_ROWS, _ROWS_PER_SAMPLED_EVENT, _SAMPLED_SHARE = 100_000, 20, 0.1
_OVERSHOOTING_LOSSES = "log_loss", "cross_entropy", "cox", "aft"  # their curvature can vanish
_TAIL_ROWS = 1.0  # that a leaf should have beyond its quantile


@dataclass(frozen=True)
class Shape:
    """All that the automatic choices know of the data."""

    n_rows: int
    n_events: int  # the rows outside the commonest class, or with a positive count or amount
    n_columns: int
    n_classes: int
    n_outputs: int
    unit_hessian: float  # of a typical row, in the weights' and the targets' own units
    has_validation: bool
    has_queries: bool
    has_cv: bool
    may_hold_out: bool
    may_fold: bool  # folds are only for finding when a refit should stop
    has_schedule: bool  # of learning rates
    rows_recur: bool  # see `FitRequest`
    is_mostly_zeros: bool  # and wide, like a bag of words
    outputs_are_alike: bool  # so that one tree can serve them all
    may_sample: bool  # by gradient

    @property
    def is_tiny(self) -> bool:
        """Nothing then depends on single rows, so that weights can act exactly as repeats."""
        return self.n_rows < TINY_ROWS


def accurate_params(given: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """Choose by the table's shape. `given` has `early_stopping`, and all that is not "auto"."""
    strategy = {"multi_strategy": VECTOR_LEAVES if shape.outputs_are_alike else SCALAR_LEAVES}
    given = strategy | given
    length = _length(given, shape)
    trees = _trees(given, shape, length["learning_rate"])
    rows = _sampling(given, shape) | _regularisation(given, shape)
    return strategy | length | trees | rows | _categories(given, shape)


def has_small_categories(schema: Schema, encoded_above: int | None, n_rows: int) -> bool:
    """Return `target_encoding_joint`, which gains only where a category has few rows."""
    most = 0 if schema.is_all_numbers else max(len(each.categories) for each in schema.features)
    return encoded_above is not None and most > max(encoded_above, n_rows / _SMALL_CATEGORY_ROWS)


def count_copies(chosen: dict[str, Any], is_ordered: bool) -> int:
    """Return `target_encoding_copies` for `preset="best"`."""
    # A user's loss may count on being given each row once, and times cannot be dealt afresh.
    may_copy = chosen["loss"] != CUSTOM and not is_ordered
    return 3 if may_copy and chosen["target_encoding_joint"] else 1


def is_additive(params: dict[str, Any]) -> bool:
    return bool(params.get("max_depth") == 1 or params.get("max_leaves") == 2)


def column_share(n_inputs: int) -> float:
    """Return `colsample_bynode`."""
    return round(min(max(2 / math.sqrt(n_inputs), 0.2), 1.0), 2)


def _length(given: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """Choose the learning rate, the rounds, and how to stop and refit."""
    holds_out = not shape.has_validation
    # A warm start would be stopped by rows that the refitted model has seen.
    refits = given["early_stopping"] and given.get("refit", holds_out and not given["warm_start"])
    is_free = not (shape.has_schedule or "learning_rate" in given or "n_estimators" in given)
    # Square roots, unlike powers, have the same last bit on every platform.
    rate = max(0.002 * math.sqrt(math.sqrt(shape.n_rows)), 0.015)
    factor = min(max(shape.n_outputs / 8, 1), 3)  # each output costs a tree
    if _has_vector_leaves(given, shape):
        factor = max(shape.n_outputs / 16, _VECTOR_FACTOR)
    rate = min(rate * max(factor, _SPARSE_FACTOR if shape.is_mostly_zeros else 1), 0.125)
    most = _MAX_STRIDE // 2 if _has_vector_leaves(given, shape) else _MAX_STRIDE
    stride = min(int(_MAX_STRIDDEN_RATE / rate), most) if refits and is_free else 1
    stride = given.get("refit_stride", stride) if refits else 1
    rate = round(rate if stride > 1 else 2 * rate, 3)
    if "n_estimators" in given:  # few rounds need long steps to get anywhere
        rate = min(max(rate, _USUAL_LENGTH / given["n_estimators"]), 0.5)
    rate = given.get("learning_rate", rate)
    length = _MAX_STOPPED_LENGTH if given["early_stopping"] else _USUAL_LENGTH
    patience = _PATIENT_LENGTH * (
        3 if shape.rows_recur else 1.5 if given["preset"] == "best" else 1
    )
    return {
        "learning_rate": rate,
        "n_estimators": _rounds(length, rate, 100, 6000),
        "validation_fraction": 1 / _N_FOLDS,
        "n_iter_no_change": _rounds(patience, rate * stride, 20, 200),
        "refit": refits,
        "refit_stride": stride,
        "refit_shrink": refits and is_free and given["loss"] == "log_loss" and shape.n_classes > 2,
    }


def shorten_refit(settings: TreeSettings, n_rounds: int) -> TreeSettings:
    """Give a long refit longer steps. Short ones gain it little, beside what they cost."""
    stride = settings.refit_stride
    shorter = max(stride * _MAX_REFIT_ROUNDS // n_rounds, 1)
    if shorter >= stride:
        return settings
    return replace(
        settings,
        learning_rate=settings.learning_rate * stride / shorter,
        n_estimators=-(-settings.n_estimators // stride) * shorter,
        small_tree_rounds=-(-settings.small_tree_rounds // stride) * shorter,
        refit_stride=shorter,
    )


def count_splits(chosen: dict[str, Any], shape: Shape) -> int:
    """Return how many splits to stop on: enough to hold every row out once, in a small table."""
    count = round(1 / chosen["validation_fraction"])
    covers_rows = count * chosen["validation_fraction"] == 1 and count <= _MAX_FOLDS
    return count if covers_rows and _has_folds(shape) else 1


def _has_folds(shape: Shape) -> bool:
    by_events = max(_ROWS_PER_EVENT * shape.n_events, shape.n_rows // _MAX_ROWS_PER_COUNTED)
    n_rows = min(shape.n_rows, by_events)
    most = _SPARSE_FOLDED_ROWS if shape.is_mostly_zeros else _FOLDED_ROWS
    is_small = n_rows * shape.n_outputs < most or shape.is_tiny
    return is_small and shape.may_fold and not (shape.has_queries or shape.has_validation)


def _has_vector_leaves(given: dict[str, Any], shape: Shape) -> bool:
    return has_vector_leaves(given["multi_strategy"], shape.n_outputs)


def _rounds(length: float, rate: float, least: int, most: int) -> int:
    """Return the rounds that make this length at this rate, within limits."""
    return round(min(max(length / rate, least), most))


def _trees(given: dict[str, Any], shape: Shape, rate: float) -> dict[str, Any]:
    """Choose the trees' kind and size."""
    leaves = min(shape.n_rows // _ROWS_PER_LEAF, 63 if shape.n_rows < 100_000 else 127)
    if _has_vector_leaves(given, shape) or not given["early_stopping"]:
        leaves //= 2
    if shape.is_mostly_zeros and shape.n_rows < _SPARSE_SMALL_TREE_ROWS:
        leaves = SMALL_TREE_LEAVES
    # By shape alone, so that a sparse table gives the model that its dense form would.
    may_mix = given["max_bin"] <= N_BINS and shape.n_columns <= MAX_SYMMETRIC_SPARSE_COLUMNS
    may_mix = may_mix and not _has_vector_leaves(given, shape)
    return {
        "grow_policy": "mixed" if may_mix else "lossguide",
        "max_depth": 6 if "max_leaves" in given else None,
        "max_leaves": max(leaves, SMALL_TREE_LEAVES),
        # Noisy data stops while the trees are small. Only what is still gaining gets large ones.
        "small_tree_rounds": _rounds(_USUAL_LENGTH, rate, 0, 1000) * given["early_stopping"],
    }


def _sampling(given: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """A `subsample` that is given is uniform, unless `sampling_method` says otherwise."""
    are_rare = shape.n_events * _ROWS_PER_SAMPLED_EVENT <= shape.n_rows
    pays = shape.may_sample and shape.n_rows >= _SAMPLED_ROWS and are_rare
    method = GRADIENT_BASED if pays and "subsample" not in given else UNIFORM
    is_sampled = given.get("sampling_method", method) == GRADIENT_BASED
    return {"sampling_method": method, "subsample": _SAMPLED_SHARE if is_sampled else 1.0}


def _regularisation(given: dict[str, Any], shape: Shape) -> dict[str, Any]:
    loss = given["loss"]
    counts_rows = loss_types()[loss].is_of_residuals or loss_types()[loss].n_scores > 1
    least_hessian = 1.0 if counts_rows else 0.001
    if loss_types()[loss].has_quantile_leaves:  # noisy on few rows, and no penalty shrinks them
        quantiles = np.atleast_1d(given["quantile"] if loss == "quantile" else 0.5)
        tail = float(np.minimum(quantiles, 1 - quantiles).min())
        least_hessian = max(5.0 if shape.is_tiny else 20.0, round(_TAIL_ROWS / tail))
    return {
        "min_child_weight": shape.unit_hessian * least_hessian,
        "reg_lambda": shape.unit_hessian,
        "max_delta_step": 3.0 if loss in _OVERSHOOTING_LOSSES else None,
        "colsample_bynode": "auto",  # see `column_share`
        "random_cuts": 0.95 if _has_vector_leaves(given, shape) else 0.8,
    }


def _categories(given: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """Choose how categorical columns are encoded."""
    encodes = not (shape.is_tiny or shape.n_outputs > _MAX_ENCODED_OUTPUTS)
    above = given.get("target_encoding_above", 16 if encodes else None)
    n_pairs = min(_MAX_PAIR_EFFECTS // shape.n_outputs, _MAX_PAIR_KEYS // shape.n_rows)
    is_small = shape.n_rows * shape.n_columns * shape.n_outputs <= _MAX_JOINT_CELLS
    # Stumps add up one column at a time, but pairs and sums of effects are made of several.
    combines = not is_additive(given)
    least_rows = 4 if shape.is_tiny else 10
    return {
        "target_encoding_above": above,
        "target_encoding_pairs": 0 if above is None or not combines else n_pairs,
        # See `has_small_categories`.
        "target_encoding_joint": "auto"
        if is_small and combines and not shape.has_queries
        else False,
        "target_encoding_copies": "auto" if given["preset"] == "best" else 1,
        "min_level_count": 2 if above is not None and above <= FEW_CATEGORIES else least_rows,
    }
