"""Reading the `cv` parameter."""

from collections.abc import Iterable, Sized
from itertools import islice
from typing import Any

import numpy as np

from gbdt_sk._data.labelled import CheckedData
from gbdt_sk._estimators.parameters import Allowed
from gbdt_sk._training.holdout import MAX_SPLITS, RowSplit
from gbdt_sk._utils import BoolArray, Int64Array

_FOLDS = Allowed((None,), int, 2, MAX_SPLITS, "[]", also=", a splitter or an iterable of splits")


def check_cv(cv: Any) -> Any:
    """Return None, a number of folds, or the splitter or the splits as they are."""
    is_splits = not isinstance(cv, str | bytes) and (hasattr(cv, "split") or np.iterable(cv))
    return cv if is_splits else _FOLDS.check("cv", cv)


def read_splits(cv: Any, X: Any, y: Any, groups: Any, train: CheckedData) -> list[RowSplit]:
    """Return a splitter's splits of the user's rows, as masks of the rows that are in `train`."""
    if hasattr(cv, "split"):
        # scikit-learn's own splitters warn if they are given groups that they do not use.
        ignores = hasattr(cv, "get_metadata_routing") and not cv.get_metadata_routing().consumes(
            "split", ["groups"]
        )
        is_sklearns = type(cv).__module__.startswith("sklearn.")
        cv = cv.split(X, y, None if ignores and is_sklearns else groups)
    pairs = list(islice(cv, MAX_SPLITS + 1))
    if not pairs:
        raise ValueError("cv gives no splits. A generator gives its splits only once.")
    if len(pairs) > MAX_SPLITS:
        raise ValueError(f"cv gives more than {MAX_SPLITS} splits, which is the limit.")
    splits = []
    for number, pair in enumerate(pairs):
        if not (isinstance(pair, Sized) and isinstance(pair, Iterable) and len(pair) == 2):
            raise ValueError(f"Split {number} of cv is not a pair of training and test positions.")
        masks = [_as_mask(each, train.source.n_rows, number) for each in pair]
        if (masks[0] & masks[1]).any():
            raise ValueError(f"Split {number} of cv has a row on both sides.")
        splits.append(
            RowSplit(*(each if train.rows is None else each[train.rows] for each in masks))
        )
    return splits


def find_times(splits: list[RowSplit]) -> Int64Array | None:
    """Return a time for each row, if by those every split trains before it holds out.

    Times are the rows' positions, forwards or backwards, or else follow the splits that use them.
    """
    positions = np.arange(len(splits[0].train))
    by_first_use = np.full(len(positions), 2 * len(splits))
    for number, split in reversed(list(enumerate(splits))):
        by_first_use[split.train], by_first_use[split.held_out] = 2 * number, 2 * number + 1
    # A single split at random would pass for an order of two times.
    for times in (positions, -positions, by_first_use)[: 1 if len(splits) == 1 else None]:
        if all(_trains_first(split, times) for split in splits):
            return times
    return None


def _trains_first(split: RowSplit, times: Int64Array) -> bool:
    trained, held_out = times[split.train], times[split.held_out]
    return not (len(trained) and len(held_out)) or bool(trained.max() < held_out.min())


def _as_mask(rows: Any, n_rows: int, number: int) -> BoolArray:
    rows = np.asarray(rows)
    if rows.dtype == np.bool_ and rows.shape == (n_rows,):
        return rows
    are_positions = rows.ndim == 1 and (rows.dtype.kind in "iu" or not rows.size)
    if not (are_positions and ((rows >= 0) & (rows < n_rows)).all()):
        raise ValueError(f"Split {number} of cv must list positions from 0 to {n_rows - 1}, in X.")
    counts = np.bincount(rows.astype(np.intp), minlength=n_rows)
    if counts.max() > 1:
        raise ValueError(f"Split {number} of cv lists a row twice. Use sample_weight for repeats.")
    return counts > 0
