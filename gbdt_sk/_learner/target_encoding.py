"""Cross-fitted target statistics, for columns of many levels and for pairs of those.

A level's *effect* is the Newton step that its rows ask for, or their mean rank, shrunk toward none.
A training row gets the effect of the rows in the other folds, and so never sees its label.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain, combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.protocol import Backend, Constraints, read_on_host
from gbdt_sk._backends.scored import Dataset
from gbdt_sk._data import Lookup, Schema, combine_levels, count_keys, number_levels
from gbdt_sk._learner.examples import copy_rows
from gbdt_sk._learner.joint_effects import bin_other_columns, joint_effects
from gbdt_sk._learner.losses import Loss
from gbdt_sk._learner.pulls import Grouping, pulls_of_outputs
from gbdt_sk._learner.randomness import choose_folds
from gbdt_sk._model.statistics import Statistic, look_up, make_lookups
from gbdt_sk._peers import Peers

# Larger folds leak less of a row's label through its neighbours, and copies even out their noise.
_N_FOLDS, _N_FOLDS_OF_A_COPY = 10, 5


@dataclass(frozen=True)
class Encoding:
    """The statistics, and how they are looked up for the training and the validation rows."""

    statistics: tuple[Statistic, ...] = ()
    for_new_rows: tuple[Lookup, ...] = ()
    for_training_rows: tuple[Lookup, ...] = ()
    # [row][copy]: which of `for_training_rows`' values. None unless they came from these rows.
    folds: NDArray[np.uint8] | None = None

    def for_growing(self, parts: list[Dataset]) -> list[Dataset]:
        train, folds = parts[0], self.folds
        if folds is not None:
            train, folds = copy_rows(train, folds.shape[1]), folds.ravel()
        table = look_up(train.table, self.for_training_rows, folds)
        return [replace(train, table=table), *map(self._as_new, parts[1:])]

    def for_scoring(self, parts: list[Dataset]) -> list[Dataset]:
        """Return the rows as the trees of an earlier fit should see them."""
        return [*map(self._as_new, parts)] if self.folds is None else self.for_growing(parts)

    def without_copies(self, scores: list[Any]) -> list[Any]:
        """Return each part's [output][row] scores. A training row's are its first copy's."""
        n_copies = 1 if self.folds is None else self.folds.shape[1]
        return scores if n_copies == 1 else [scores[0][:, ::n_copies].copy(), *scores[1:]]

    def _as_new(self, data: Dataset) -> Dataset:
        return replace(data, table=look_up(data.table, self.for_new_rows))


def choose_columns(
    schema: Schema, params: dict[str, Any], constraints: Constraints
) -> list[tuple[int, ...]]:
    """Return the columns to encode, then their pairs, those of the fewest levels first."""
    above, groups = params["target_encoding_above"], constraints.groups
    if above is None:
        return []
    singles = [place for place, each in enumerate(schema.features) if len(each.levels) > above]
    allowed = (
        pair
        for pair in combinations([] if constraints.max_path_features else singles, 2)
        if not groups.size or (groups[pair[0]] & groups[pair[1]]).any()
    )
    pairs = heapq.nsmallest(
        params["target_encoding_pairs"], allowed, key=lambda pair: count_keys(schema, pair)
    )
    return [*((column,) for column in singles), *pairs]


def fit_encoding(
    backend: Backend,
    data: Dataset,
    schema: Schema,
    losses: list[Loss],
    base_scores: NDArray[np.float64],
    params: dict[str, Any],
    chosen: list[tuple[int, ...]],
) -> Encoding:
    if not chosen:
        return Encoding()
    seed, n_copies = params["random_state"], params["target_encoding_copies"]
    n_folds = _N_FOLDS if n_copies == 1 else _N_FOLDS_OF_A_COPY
    n_joint = len(base_scores) * params["target_encoding_joint"]
    folds = [choose_folds(seed, data.spread, n_folds, copy) for copy in range(n_copies)]
    pulls = [
        list(pulls_of_outputs(backend, data, losses, base_scores, Grouping(each, n_folds), seed))
        for each in folds
    ]

    all_keys, all_values, terms = [], [], []
    for columns in chosen:
        keys, levels = _find_levels(backend, data, schema, columns)
        # [copy][view][key][value]
        values = np.empty((n_copies, n_folds + 1, len(keys), 1 + len(pulls[0]) + n_joint))
        values[..., 0] = data.peers.sum(np.bincount(levels.of_row, minlength=len(keys)))
        values[:, :-1, :, 0] -= 1  # to a row of its own, a level seen once is as one never seen
        for copy, output in np.ndindex(n_copies, len(pulls[0])):
            values[copy, :, :, 1 + output] = pulls[copy][output].effects(levels)
        all_keys.append(keys)
        all_values.append(values)
        terms += [levels] * bool(n_joint)
    if n_joint:
        terms += bin_other_columns(backend, data, schema, set(chain(*chosen)), seed)
    for copy, output in np.ndindex(n_copies, n_joint):
        effects = joint_effects(pulls[copy][output], terms)
        for values, of_term in zip(all_values, effects, strict=False):
            values[copy, :, :, output - n_joint] = of_term

    statistics = tuple(
        Statistic(columns, keys, values[0, -1].copy(), n_joint)
        for columns, keys, values in zip(chosen, all_keys, all_values, strict=True)
    )
    by_view = [values.reshape(-1, *values.shape[2:]) for values in all_values]
    views = np.column_stack([each + copy * (n_folds + 1) for copy, each in enumerate(folds)])
    lookups = make_lookups(schema, statistics), make_lookups(schema, statistics, by_view)
    return Encoding(statistics, *lookups, views)


def resume_encoding(
    fit: Callable[[list[tuple[int, ...]]], Encoding], schema: Schema, kept: tuple[Statistic, ...]
) -> Encoding:
    """Go on as before if the rows are those of before. Else, hide the effects from new trees.

    Some of the rows' labels may be in the kept effects, and nothing tells which.
    """
    found = fit([each.columns for each in kept])
    if all(
        np.array_equal(new.keys, old.keys) and np.array_equal(new.values, old.values)
        for new, old in zip(found.statistics, kept, strict=True)
    ):
        return found
    counts = [each.values[None].copy() for each in kept]
    for each in counts:
        each[:, :, 1:] = 0
    return Encoding(kept, make_lookups(schema, kept), make_lookups(schema, kept, counts))


def _find_levels(
    backend: Backend, data: Dataset, schema: Schema, columns: tuple[int, ...]
) -> tuple[NDArray[np.int64], Grouping]:
    """Return the keys that occur, and each row's position among them."""
    numbered = [
        number_levels(read_on_host(backend, data.table, slice(None), slice(at, at + 1))[:, 0])
        for at in columns
    ]
    levels = combine_levels(numbered, count_keys(schema, columns[-1:]))
    keys, key_of_row = _distinct(levels, count_keys(schema, columns), data.peers)
    return keys, Grouping(key_of_row, len(keys))


def _distinct(
    keys: NDArray[np.int64], n_keys: int, peers: Peers
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Like `np.unique` with its inverse, but with no sort where the keys are few."""
    if n_keys > 4 * len(keys):
        here, inverse = np.unique(keys, return_inverse=True)
    else:
        occurs = np.bincount(keys) > 0
        here, inverse = np.flatnonzero(occurs), (occurs.cumsum() - 1)[keys]
    anywhere = peers.merge(here, np.union1d)
    return anywhere, inverse if anywhere is here else np.searchsorted(anywhere, here)[inverse]
