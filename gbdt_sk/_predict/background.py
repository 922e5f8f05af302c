"""Shapley values against a background: a player that is absent takes a background row's values.

A row *fails* a player on the way to a leaf if any of that player's splits sends it elsewhere. Let
the explained row fail f players, and a background row a others. A mixture of the two reaches the
leaf if it has those a from the explained row and those f from the background row. So the leaf's
value gives each of the a a share of (a - 1)! f! / (a + f)!, and takes a! (f - 1)! / (a + f)! from
each of the f. If both rows fail one player, no mixture gets there.

Background rows that fail the same players are counted together, as a leaf's *pattern*.
"""

import functools
import hashlib
import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gbdt_sk._backends.buffers import count_values
from gbdt_sk._backends.layout import MAX_PATH_PLAYERS, RAW_SCORES, Intervention, Pattern
from gbdt_sk._backends.protocol import Backend, read_on_host
from gbdt_sk._data import Table
from gbdt_sk._model.forest import LEAF
from gbdt_sk._predict.packing import PackedForest
from gbdt_sk._predict.shap_paths import Paths
from gbdt_sk._utils import AnyArray, FloatArray, Int64Array, spans

_BATCH_CELLS = 1 << 22  # nodes times background rows. The bits depend on this
_MAX_KEPT_CELLS = 1 << 25


class _Batch(NamedTuple):
    """Some trees, and the patterns that some background rows have at their leaves."""

    trees: range
    arrays: dict[str, AnyArray]


class Background(NamedTuple):
    """What a forest makes of a background."""

    table: Table
    expected_values: FloatArray
    batches: list[_Batch] | None  # None if they are too large to keep


class Interventions:
    """Sums a forest's Shapley values against backgrounds. It keeps the last one's patterns."""

    def __init__(self, packed: PackedForest, paths: Paths) -> None:
        if paths.max_players > MAX_PATH_PLAYERS:
            raise ValueError(
                f"background allows at most {MAX_PATH_PLAYERS} columns on the way to a leaf, but "
                f"this model has {paths.max_players}. Fit it with max_depth={MAX_PATH_PLAYERS}."
            )
        self._packed, self._paths, self._sizes = packed, paths, packed.forest.tree_sizes
        self._largest = int(self._sizes.max())
        self._last: tuple[bytes, FloatArray, list[_Batch]] | None = None

    def read_background(self, backend: Backend, table: Table) -> Background:
        is_small = table.n_rows * len(self._packed.values) + count_values(table) <= _MAX_KEPT_CELLS
        key, last = _digest(backend, table) if is_small else b"", self._last
        if last and last[0] == key:
            return Background(table, *last[1:])
        scores = backend.predict(self._packed, table, RAW_SCORES)
        expected = np.array([math.fsum(each) for each in scores.T.tolist()]) / table.n_rows
        if not is_small:
            return Background(table, expected, None)
        self._last = last = key, expected, list(self._find_batches(backend, table))
        return Background(table, *last[1:])

    def sum_values(self, backend: Backend, table: Table, background: Background) -> Any:
        """Return [group][output][player][row], on the device."""
        xp, n_players = backend.arrays, len(self._paths.players)
        work = self._describe(backend, table)
        work.update(
            weights=xp.ascontiguousarray(_shapley_weights() / background.table.n_rows),
            n_players=n_players,
            sums=xp.zeros(
                (self._paths.n_groups, work.prediction.n_outputs, n_players, table.n_rows)
            ),
        )
        batches: Iterable[_Batch] = background.batches or self._find_batches(
            backend, background.table
        )
        for trees, arrays in batches:
            work.update(n_places=arrays["path_players"].shape[1])
            self._run(backend, work, trees, arrays)
        return work.array("sums")

    def _describe(self, backend: Backend, table: Table) -> Intervention:
        packed = self._packed
        trees, has_sparse_bins = range(len(packed.roots)), packed.bins.needs_sparse_bins(table)
        prediction = packed.describe(backend.arrays, trees, has_sparse_bins)
        backend.bin_whole(prediction, packed.bins, table)
        sizes, n_sets = backend.arrays.ascontiguousarray(self._sizes), self._paths.n_groups
        return Intervention(
            prediction=prediction, sizes=sizes, n_sets=n_sets * prediction.n_outputs
        )

    def _run(
        self, backend: Backend, work: Intervention, trees: range, arrays: dict[str, AnyArray]
    ) -> None:
        work.prediction.update(first_tree=trees.start, n_trees=len(trees))
        work.update(
            prediction=work.prediction,
            first_node=self._packed.roots[trees.start],
            **{name: backend.arrays.ascontiguousarray(each) for name, each in arrays.items()},
        )
        backend.intervene(work, self._largest)

    def _find_batches(self, backend: Backend, table: Table) -> Iterator[_Batch]:
        roots, forest = self._packed.roots, self._packed.forest
        for rows in spans(table.n_rows, _BATCH_CELLS // self._largest):
            n_rows = rows.stop - rows.start
            work = self._describe(backend, table.take(np.arange(rows.start, rows.stop)))
            work.update(lists_failures=True, node_stride=n_rows, lane_stride=1)
            numbers = roots // max(_BATCH_CELLS // max(n_rows, self._paths.max_players), 1)
            bounds = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1)).tolist()
            for first, stop in pairwise(bounds):
                nodes = slice(roots[first], roots[stop - 1] + self._sizes[stop - 1])
                places, players = self._paths.players_on_paths(nodes)
                work.update(failures=backend.arrays.empty((len(places), n_rows), np.int64))
                self._run(backend, work, range(first, stop), {"places": places})
                is_leaf = forest.feature[nodes] == LEAF
                starts, patterns = _count_patterns(backend.fetch(work.array("failures")), is_leaf)
                arrays: dict[str, AnyArray] = {
                    "places": places,
                    "path_players": players,
                    "pattern_starts": starts,
                }
                yield _Batch(range(first, stop), arrays | {"patterns": patterns})


def _count_patterns(failures: Int64Array, is_leaf: AnyArray) -> tuple[Int64Array, AnyArray]:
    """Return where each node's patterns start, and the patterns. `failures` is [node][row]."""
    ordered = np.sort(failures[is_leaf], axis=1)
    is_first = np.ones(ordered.shape, np.bool_)
    is_first[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    firsts, counts = np.flatnonzero(is_first), np.zeros(len(is_leaf) + 1, np.int64)
    patterns = np.empty(len(firsts), Pattern.dtype)
    patterns["failed"] = failed = ordered.ravel()[firsts]
    patterns["n_failed"], patterns["n_rows"] = (
        np.bitwise_count(failed),
        np.diff(firsts, append=ordered.size),
    )
    counts[1:][is_leaf] = is_first.sum(axis=1)
    return counts.cumsum(), patterns


def _digest(backend: Backend, table: Table) -> bytes:
    matrix = table.sparse
    if matrix is None:
        arrays = [read_on_host(backend, table, slice(None))]
    else:
        arrays = [matrix.indptr, matrix.indices, matrix.data]
    return b"".join(hashlib.sha256(each.astype(np.float64).tobytes()).digest() for each in arrays)


@functools.cache
def _shapley_weights() -> FloatArray:
    sizes = range(MAX_PATH_PLAYERS + 1)
    return np.array([[1 / ((a + f + 1) * math.comb(a + f, a)) for a in sizes] for f in sizes])
