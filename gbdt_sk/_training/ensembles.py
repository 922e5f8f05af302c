"""Rounds in which the host has a part: several trees, linear leaves, and dropout (DART)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._backends.protocol import Backend, GrownTree, RoundReport, TreeProblem, read_on_host
from gbdt_sk._backends.sampling import DROPOUT_STREAM, hash_counters
from gbdt_sk._data import Table
from gbdt_sk._model.forest import Forest
from gbdt_sk._predict.packing import PackedForest
from gbdt_sk._training.grown_trees import ForestMaker, unpack_trees
from gbdt_sk._training.linear_leaves import LeafFitter, why_no_linear_leaves
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.settings import TreeSettings
from gbdt_sk._utils import FloatArray, Int64Array

# LightGBM's defaults. Dropping in every round, and ever more, is slow and underfits.
_SKIPPED_SHARE, _MAX_DROPPED = 0.5, 50


def check_ensemble(request: FitRequest, settings: TreeSettings) -> None:
    if settings.num_parallel_tree > 1 and settings.loss_type.has_quantile_leaves:
        raise ValueError(f'num_parallel_tree cannot be used with loss="{settings.loss}".')
    if settings.linear_tree and (obstacle := why_no_linear_leaves(request, settings)):
        raise ValueError(f"linear_tree cannot be used with {obstacle}.")
    if settings.drop_rate and (request.store or request.warm_model or request.is_batch):
        raise ValueError(
            "drop_rate changes earlier trees, so it cannot be used with warm_start, "
            "partial_fit, a Checkpoint or Dask."
        )


class SteeredTrainer:
    """Grows `num_parallel_tree` trees from a round's gradients, and may give them linear leaves."""

    lookahead = 0

    def __init__(
        self, backend: Backend, problem: TreeProblem, settings: TreeSettings, maker: ForestMaker
    ) -> None:
        for part in problem.parts:
            part.is_steered = True
        self._count, self._maker = settings.num_parallel_tree, maker.for_parts()
        self._linear = (
            LeafFitter(backend, problem, settings, self._maker) if settings.linear_tree else None
        )
        self._trainer, self._parts = backend.trainer(problem), problem.parts

    def start_round(self, keys: list[int], learning_rate: float) -> Callable[[], RoundReport]:
        trees = self._grow(keys, learning_rate)
        for part in self._parts:
            part.evaluate()
        report = RoundReport(trees, [part.mean_losses() for part in self._parts])
        return lambda: report

    def _grow(self, keys: list[int], learning_rate: float) -> list[GrownTree]:
        """Add a round's trees to the scores, but evaluate nothing."""
        own = np.array(keys, np.uint64)
        later = (hash_counters(own, np.uint64(at)).tolist() for at in range(1, self._count))
        trees = list[GrownTree]()
        for part in self._parts:
            part.is_frozen = True
        for each in (keys, *later):
            grown = self._trainer.start_round(each, learning_rate / self._count)().outputs
            trees += self._linear.fit(grown, learning_rate / self._count) if self._linear else grown
        for part in self._parts:
            part.is_frozen = False
        return trees


class Dropout(SteeredTrainer):
    """The same, but a round first takes k earlier ones out of the scores.

    Its trees then mend what those did as well. So that nothing counts twice, they are divided by
    k + rate, and the dropped ones are multiplied by k over that.
    """

    def __init__(
        self, backend: Backend, problem: TreeProblem, settings: TreeSettings, maker: ForestMaker
    ) -> None:
        super().__init__(backend, problem, settings, maker)
        self._backend, self._settings = backend, settings
        self._tables = [_converted(backend, part.data.table) for part in problem.parts]
        self._forests, self._weights = list[Forest](), np.empty(0)
        self._changes = list[tuple[Int64Array, float]]()

    def weigh(self, n_rounds: int) -> FloatArray:
        """Return what each of the first rounds had been multiplied by, when there were so many."""
        weights = np.ones(n_rounds)
        for dropped, factor in self._changes[:n_rounds]:
            weights[dropped] *= factor
        return weights

    def _grow(self, keys: list[int], learning_rate: float) -> list[GrownTree]:
        dropped, factor = self._choose_dropped(), 1.0
        if len(dropped):
            divisor, train = len(dropped) + learning_rate, self._parts[0]
            factor, (of_train, *of_others) = len(dropped) / divisor, self._scores_of(dropped)
            train.scores -= of_train
            train.evaluate()
            trees = super()._grow(keys, learning_rate / divisor)
            train.scores += factor * of_train
            for part, scores in zip(self._parts[1:], of_others, strict=True):
                part.scores -= (1 - factor) * scores
        else:
            trees = super()._grow(keys, learning_rate)
        self._weights = np.append(self._weights, 1.0)
        self._weights[dropped] *= factor
        self._forests.append(unpack_trees(self._maker, trees))
        self._changes.append((dropped, factor))
        return trees

    def _choose_dropped(self) -> Int64Array:
        n_rounds, settings = len(self._forests), self._settings
        key = hash_counters(hash_counters(settings.random_state, DROPOUT_STREAM), n_rounds)
        draws = (hash_counters(key, np.arange(n_rounds + 1)) >> 11) * 2.0**-53
        rate = min(settings.drop_rate, _MAX_DROPPED / max(n_rounds, 1))
        return np.flatnonzero((draws[:-1] < rate) & (draws[-1] >= _SKIPPED_SHARE))

    def _scores_of(self, rounds: Int64Array) -> list[Any]:
        """Return what these add to each part's [output][row] scores, on the device."""
        forest = Forest.followed_by(*map(self._forests.__getitem__, rounds.tolist()))
        packed, backend = PackedForest(forest.scaled(self._weights[rounds])), self._backend
        scores = (backend.predict(packed, each, RAW_SCORES) for each in self._tables)
        return [backend.arrays.ascontiguousarray(each.T) for each in scores]


def _converted(backend: Backend, table: Table) -> Table:
    """Return a table that is quick to read again and again."""
    if table.sparse is not None or (table.plain_matrix is not None and table.selection is None):
        return table
    return Table.of(read_on_host(backend, table, slice(None)))
