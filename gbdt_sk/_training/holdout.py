"""Which rows are held out. Rows that share a group's key are never on both sides of a split."""

from typing import NamedTuple

import numpy as np

from gbdt_sk._backends.sampling import HOLDOUT_STREAM, hash_rows
from gbdt_sk._data.inference import group_extremes, have_one_key
from gbdt_sk._peers import Peers, RowPartition, select_keys
from gbdt_sk._training.request import FitRequest
from gbdt_sk._utils import AnyArray, BoolArray, FloatArray

MAX_SPLITS = 100


class RowSplit(NamedTuple):
    """Masks of the rows to train on and of those to hold out. A row may be in neither."""

    train: BoolArray
    held_out: BoolArray


def deal_splits(request: FitRequest, seed: int, fraction: float, n_splits: int) -> list[RowSplit]:
    """Return splits that each hold out another `fraction` of the rows: of each class, if possible.

    A group goes whole, so a few large ones may leave fewer splits.
    """
    train = request.train
    all_rows, groups, strata = train.all_rows, train.groups, None
    if train.queries is not None and groups is None:
        queries, query_of_row = np.unique(train.queries, return_inverse=True)
        if len(queries) < 2:
            raise ValueError(
                "early_stopping holds out whole queries, but there is only one. Pass qid or X_val, "
                "or set early_stopping=False."
            )
        all_rows = RowPartition.alone(len(queries))
        numbers = deal_rows(seed, all_rows, None, fraction, n_splits, None)[query_of_row]
    else:
        if request.classes is not None and request.n_targets is None and not request.has_groups:
            strata = train.targets  # copies have one class, but the user's groups need not
        elif train.upper_bounds is not None and not request.has_groups:
            strata = np.isfinite(train.upper_bounds).astype(np.uint16)
        repeats = train.repeats() if request.weights_are_rows else None
        numbers = deal_rows(seed, all_rows, groups, fraction, n_splits, strata, repeats)
        if groups is not None and request.cv is None:
            numbers = _spare_giant_group(numbers, n_splits, groups, all_rows, repeats)
    sizes = train.all_rows.peers.sum(np.bincount(numbers, minlength=n_splits)[:n_splits])
    useful = np.flatnonzero((sizes > 0) & (sizes < train.n_rows))
    if not len(useful):
        raise ValueError(
            "No rows can be held out, since they are all in one group or are all copies of one. "
            "Pass other groups, or X_val, or set early_stopping=False."
        )
    return [RowSplit(numbers != each, numbers == each) for each in useful]


def deal_rows(
    seed: int,
    all_rows: RowPartition,
    groups: AnyArray | None,
    fraction: float,
    n_splits: int,
    strata: AnyArray | None,
    repeats: FloatArray | None = None,
) -> AnyArray:
    """Return the number of the split that holds each row out, or `n_splits` if none does.

    Each stratum's rows are put in the order of their hashes, and cut into runs of `fraction`. No
    split holds out all of a stratum, and at least one row is held out.
    """
    hashes, peers = hash_rows(seed, HOLDOUT_STREAM, all_rows, groups), all_rows.peers
    counts = None if repeats is None else repeats.astype(np.int64)
    of_row = np.zeros(len(hashes), np.uint8) if strata is None else strata
    n_strata = int(peers.max(np.int64(of_row.max(initial=0)))) + 1
    sizes = peers.sum(np.bincount(of_row, counts, n_strata).astype(np.int64))
    if sizes.max() < 2:
        raise ValueError(
            f"early_stopping cannot hold out validation rows from only {all_rows.n_rows} "
            "sample(s). Pass X_val, or set early_stopping=False."
        )
    numbers = np.zeros(len(hashes), np.uint8)
    for split in range(n_splits):
        wanted = np.minimum(np.floor(sizes * fraction * (split + 1) + 0.5).astype(np.int64), sizes)
        if split == 0:
            wanted[sizes.argmax()] += not wanted.any()
        last = select_keys(peers, hashes, wanted, counts, strata)
        numbers += (hashes > last[of_row]) | (wanted == 0)[of_row]
    return _spare_last_group(numbers, n_splits, hashes, of_row, len(sizes), peers)


def _spare_giant_group(
    numbers: AnyArray,
    n_splits: int,
    groups: AnyArray,
    all_rows: RowPartition,
    repeats: FloatArray | None,
) -> AnyArray:
    """Never hold out a group of over two thirds of the rows. It would leave too few to train on."""
    counts = np.ones(len(groups), np.int64) if repeats is None else repeats.astype(np.int64)
    total = int(all_rows.peers.sum(counts.sum()))
    is_median = groups == select_keys(all_rows.peers, groups, (total + 1) // 2, counts)
    if 3 * all_rows.peers.sum(counts[is_median].sum()) <= 2 * total:
        return numbers
    return np.where(is_median, n_splits, numbers % n_splits)


def _spare_last_group(
    numbers: AnyArray,
    n_splits: int,
    hashes: AnyArray,
    strata: AnyArray,
    n_strata: int,
    peers: Peers,
) -> AnyArray:
    """Where one split would take a whole stratum, give its last row or group to the next split."""
    is_whole = have_one_key(strata, n_strata, numbers.astype(np.uint64), peers)
    first, last = group_extremes(strata, n_strata, hashes)
    first, last = peers.min(first), peers.max(last)
    spared = np.where((first == last)[strata], n_splits, np.minimum(numbers + 1, n_splits))
    return np.where(is_whole[strata] & (hashes == last[strata]), spared, numbers)


def check_splits(request: FitRequest, splits: list[RowSplit]) -> list[RowSplit]:
    """Return the user's splits, with no query, group or copy on both sides of any."""
    train = request.train
    if train.queries is not None and train.queries.any():
        splits = [_keep_apart(each, train.queries, "query", request.is_ordered) for each in splits]
    if (groups := request.given_groups) is not None:
        splits = [_keep_apart(each, groups, "group", request.is_ordered) for each in splits]
    if train.groups is not None and (groups is None or (groups != train.groups).any()):
        # Copies go where the first of them goes, so that each row is still held out as often.
        _, firsts, inverse = np.unique(train.groups, return_index=True, return_inverse=True)
        splits = [RowSplit(*(mask[firsts][inverse] for mask in each)) for each in splits]
    useful = [each for each in splits if each.train.any() and each.held_out.any()]
    if not useful:
        raise ValueError(
            "No split of cv has both rows to train on and rows to hold out, once rows of weight "
            "zero are left out, and each group, and the copies of each row, are on one side."
        )
    return useful


def _keep_apart(split: RowSplit, keys: AnyArray, name: str, is_ordered: bool) -> RowSplit:
    """A cut in time cannot help going through some groups. Those are then not trained on."""
    is_shared = split.train & np.isin(keys, keys[split.held_out])
    if is_shared.any() and not is_ordered:
        raise ValueError(
            f"A split of cv has a {name} on both sides. Use a splitter that keeps each {name} "
            "whole, such as GroupKFold, or a number of folds."
        )
    return RowSplit(split.train & ~is_shared, split.held_out)
