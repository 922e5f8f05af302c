"""Which rows must stay on one side of a split, given those that equal one another."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gbdt_sk._backends import Backend
from gbdt_sk._backends.sampling import hash_counters
from gbdt_sk._data.labelled import CheckedData, EncodedData, outcomes
from gbdt_sk._data.messages import warn_user
from gbdt_sk._training.accurate import TINY_ROWS
from gbdt_sk._training.copies import find_copies, sample_by_key
from gbdt_sk._training.request import FitRequest
from gbdt_sk._utils import AnyArray

# Fewer copies do not matter, and more were probably made by oversampling or by a join.
_RECURRING_SHARES = 0.05, 0.25
_MOSTLY_DISTINCT = 2 / 3


class Grouped(NamedTuple):
    """The training rows with their groups, and what follows from those."""

    train: CheckedData
    n_distinct: int  # as far as holding out goes
    typical_count: int = 1  # of a row, with its copies
    rows_recur: bool = False  # see `FitRequest`


def group_equal_rows(backend: Backend, request: FitRequest, encoded: EncodedData) -> Grouped:
    """Make a group of each row's copies. In a tiny table, deal weights exactly as repeats."""
    train = request.train
    repeats = train.repeats() if request.weights_are_rows else None
    n_rows = train.n_rows if repeats is None else int(train.all_rows.peers.sum(repeats.sum()))
    copies = find_copies(backend, encoded, repeats)
    keys, n_distinct = copies.keys, copies.n_distinct
    if copies.are_found:
        groups = keys if train.groups is None else _join_groups(train, keys)
        typical_count = 1 if request.weights_are_rows else copies.typical_count
        rows_recur = _RECURRING_SHARES[0] < 1 - n_distinct / n_rows < _RECURRING_SHARES[1]
        return Grouped(replace(train, groups=groups), n_distinct, typical_count, rows_recur)
    if n_rows >= TINY_ROWS or train.groups is not None or request.cv is not None:
        return Grouped(train, train.n_rows)
    if copies.are_noisy and not request.custom_loss:
        return Grouped(_as_events(replace(train, groups=keys)), n_rows)
    if n_distinct < _MOSTLY_DISTINCT * n_rows:  # the targets follow from the columns
        return Grouped(train, 0)
    return Grouped(replace(train, groups=keys), n_distinct)


def _as_events(data: CheckedData) -> CheckedData:
    """Repeat the rows by their whole weights, and give each row of a group a key of its own."""
    repeats = data.repeats()
    data = data if repeats is None else data.repeated(repeats.astype(np.int64))
    assert data.groups is not None
    keys, targets = data.all_rows.collect(data.groups), data.all_rows.collect(outcomes(data))
    order = np.lexsort([*targets.reshape(len(keys), -1).T, keys])
    places = np.argsort(order) - np.searchsorted(keys[order], keys)
    return replace(data, groups=hash_counters(keys, places)[data.all_rows.numbers()])


def _join_groups(data: CheckedData, keys: AnyArray) -> AnyArray:
    """Join the user's groups that have copies of the same row, unless that joins most rows."""
    assert data.groups is not None
    (_, key_of_row), (groups, group_of_row) = (
        np.unique(each, return_inverse=True)
        for each in sample_by_key(keys, data.all_rows, data.groups)
    )
    size = len(groups) + len(key_of_row)
    ends = group_of_row, len(groups) + key_of_row
    links = coo_array((np.ones(len(key_of_row), np.bool_), ends), (size, size))
    part_of_group = connected_components(links, directed=False)[1][: len(groups)]
    largest = np.bincount(part_of_group[group_of_row]).max()
    if largest > max(len(key_of_row) / 2, np.bincount(group_of_row).max()):
        warn_user(
            "Copies of the same rows are in so many groups that they cannot be held out together, "
            "so best_score_ may be too good. Give each copy its original's group, or drop it."
        )
        return data.groups
    leaders = groups[np.unique(part_of_group, return_index=True)[1]][part_of_group]
    places = np.searchsorted(groups, data.groups).clip(max=len(groups) - 1)
    return np.where(groups[places] == data.groups, leaders[places], data.groups)
