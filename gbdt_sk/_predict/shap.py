"""Shapley values of a forest, for the user's columns."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gbdt_sk._backends.layout import Explanation
from gbdt_sk._backends.protocol import Backend, read_on_host
from gbdt_sk._data import LookupTable, Table
from gbdt_sk._features.target_statistics import target_statistics_of
from gbdt_sk._model.fitted import Model
from gbdt_sk._predict.background import Interventions
from gbdt_sk._predict.joint_credit import JointCredit
from gbdt_sk._predict.linear_leaves import split_by_input
from gbdt_sk._predict.packing import PackedForest
from gbdt_sk._predict.shap_paths import Paths
from gbdt_sk._utils import AnyArray, FloatArray, cached_property, spans

_BLOCK_SUMS = 1 << 24


class ForestExplainer:
    """Runs the Shapley kernels, and credits the players' values to the user's columns.

    A column and its statistics are one player. A pair's statistics are another, which the two
    columns share. The sums of joint effects are one more, which `JointCredit` shares out.
    """

    def __init__(self, model: Model, packed: PackedForest) -> None:
        self._packed, self._n_columns = packed, len(model.schema.features)
        of_inputs = model.pipeline.sources()
        sources, player_of_feature = np.unique(of_inputs, axis=0, return_inverse=True)
        self._player_of_feature = player_of_feature.ravel()
        self._paths = Paths(model.forest, self._player_of_feature)
        n_players = len(self._paths.players)
        places = sources[self._paths.players].ravel(), np.repeat(np.arange(n_players), 2)
        shape = self._n_columns + 1, n_players
        self._shares = csr_array((np.full(2 * n_players, 0.5), places), shape=shape)
        step, self._joint = target_statistics_of(model.pipeline), []
        if step and self._n_columns in places[0]:  # the sums are the last player
            n_folds = len(step.sum_positions)
            self._joint = [JointCredit(model, packed, fold) for fold in range(n_folds)]
            of_sums = csr_array(self._joint[0].shares[:, None])
            self._shares = self._shares[:-1] + of_sums @ self._shares[-1:]
            self._shares.resize(shape)  # no player has a share in the expected value

    def explain(
        self, backend: Backend, table: Table, with_pairs: bool, background: Table | None
    ) -> FloatArray:
        """Return [row][column], or [row][column][column], and then [output]."""
        paths, width, n_players = self._paths, self._n_columns + 1, len(self._paths.players)
        if background is None:
            expected, sum_values = (
                paths.expected_values,
                self._by_covers(backend, table, with_pairs),
            )
        elif len(self._packed.forest.terms):
            raise ValueError("A background cannot be used with a model that has linear_tree=True.")
        else:
            summary = self._interventions.read_background(backend, background)
            expected = summary.expected_values
            sum_values = partial(self._interventions.sum_values, backend, background=summary)
        results = np.zeros((table.n_rows, *[width] * (1 + with_pairs), len(expected)))
        n_sums = n_players * (1 + n_players * with_pairs)
        row_size = max(paths.n_groups * len(expected) * n_sums, results[0].size)
        for rows in spans(table.n_rows if n_players else 0, _BLOCK_SUMS // row_size):
            total, *others = sum_values(table.take(np.arange(rows.start, rows.stop)))
            for group in others:
                total += group
            for output, sums in enumerate(backend.fetch(total)):
                by_column = self._pairs(sums) if with_pairs else self._to_columns(sums)
                results[rows, ..., output] = np.moveaxis(by_column, -1, 0)
        if self._joint and isinstance(table, LookupTable):
            own: Any = (slice(None), *[np.arange(self._n_columns)] * (1 + with_pairs))
            for of_fold in self._joint:
                results[own] += of_fold.corrections(backend, table, background)
        results.reshape(table.n_rows, -1, len(expected))[:, -1] = expected
        return results

    def _by_covers(
        self, backend: Backend, table: Table, with_pairs: bool
    ) -> Callable[[Table], Any]:
        """Return what gives some of the table's rows their [group][output][sum][row] sums."""
        packed = self._packed
        trees, has_sparse_bins = range(len(packed.roots)), packed.bins.needs_sparse_bins(table)
        prediction = packed.describe(backend.arrays, trees, has_sparse_bins)
        work = self._paths.describe(backend.arrays, prediction, with_pairs)

        def sum_values(rows: Table) -> Any:
            backend.bin_whole(prediction, packed.bins, rows)
            backend.explain(work)
            if len(packed.forest.terms):
                self._add_terms(backend, work, rows)
            return work.array("sums")

        return sum_values

    def _add_terms(self, backend: Backend, work: Explanation, table: Table) -> None:
        """Add the linear leaves' terms. Where its input is unknown, a term is zero, its mean."""
        xp, sums, inputs = (
            backend.arrays,
            work.array("sums"),
            read_on_host(backend, table, slice(None)),
        )
        work, prediction = work.copy(), work.prediction.copy()
        for each in split_by_input(self._packed.forest):
            edges = self._paths.edges_given(self._player_of_feature[each.feature])
            multipliers = each.multipliers(inputs[:, each.feature].astype(np.float64))
            for multiplier, of_leaves in zip(multipliers, each.values, strict=True):
                if multiplier.any():
                    values = np.bincount(each.leaves, of_leaves, len(edges))
                    prediction.update(values=xp.ascontiguousarray(values))
                    work.update(prediction=prediction, edges=xp.ascontiguousarray(edges))
                    backend.explain(work)
                    sums += work.array("sums") * xp.ascontiguousarray(multiplier)

    @cached_property
    def _interventions(self) -> Interventions:
        return Interventions(self._packed, self._paths)

    def _to_columns(self, by_player: FloatArray) -> AnyArray:
        shared = self._shares @ by_player.reshape(len(by_player), -1)
        return np.asarray(shared).reshape(-1, *by_player.shape[1:])

    def _pairs(self, sums: FloatArray) -> AnyArray:
        """Half an interaction stands on each side. The diagonal has the rest of a value."""
        n_players = self._shares.shape[1]
        rest, pairs = sums[:n_players], sums[n_players:].reshape(n_players, n_players, -1)
        pairs = 0.5 * (pairs + pairs.transpose(1, 0, 2))
        for with_other in pairs:
            rest = rest - with_other
        pairs[np.diag_indices(n_players)] = rest
        if self._joint:  # a sum's own effect is no interaction of the columns in it
            pairs[-1, -1] = 0.0
        by_columns = self._to_columns(self._to_columns(pairs).transpose(1, 0, 2))
        if self._joint:
            by_columns[np.diag_indices(self._n_columns)] += (
                self._joint[0].shares[:, None] * rest[-1]
            )
        return by_columns
