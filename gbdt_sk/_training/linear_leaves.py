"""Giving new trees linear leaves. `_backends/maths/linear_leaves.py` has the method."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gbdt_sk._backends.buffers import count_values, describe_block
from gbdt_sk._backends.layout import (
    MAX_TERM_VALUE,
    MAX_TERMS,
    N_MOMENTS,
    LeafFit,
    LeafTerm,
    LinearLeaves,
    Prediction,
)
from gbdt_sk._backends.protocol import Backend, GrownTree, TreeProblem, read_on_host
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._losses.custom import CustomLoss
from gbdt_sk._losses.normal import Normal
from gbdt_sk._training.constraints import monotonic_columns
from gbdt_sk._training.grown_trees import ForestMaker, join_nodes
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.settings import TreeSettings
from gbdt_sk._utils import AnyArray, FloatArray, spans

_BLOCK_CELLS = 1 << 20
# Under a link, a far-off row with a tiny hessian would throw its leaf's slopes ever further.
_MAX_LINKED_STEP = 8.0


def why_no_linear_leaves(request: FitRequest, settings: TreeSettings) -> str | None:
    if settings.loss_type.has_quantile_leaves:
        return f'loss="{settings.loss}"'
    if monotonic_columns(request.monotonic_cst, request.train.source):
        return "monotonic_cst"
    return None if request.train.source.sparse is None else "a sparse X"


class LeafFitter:
    """Gives new trees their terms, and adds those to the scores. Make it before the trainer."""

    def __init__(
        self, backend: Backend, problem: TreeProblem, settings: TreeSettings, maker: ForestMaker
    ) -> None:
        self._backend, self._peers, xp = backend, problem.train.data.all_rows.peers, backend.arrays
        self._parts = list[LinearLeaves]()
        for part in problem.parts:
            table = part.data.table
            values = backend.linear(count_values(table)).place(table)
            part.rows.update(keeps_leaves=True, leaves=xp.empty(part.scores.shape, np.uint32))
            work = LinearLeaves(rows=part.rows, scores=part.scores, block=describe_block(values))
            work.update(prediction=Prediction(n_rows=table.n_rows, n_outputs=len(part.scores)))
            work.hold(values)
            self._parts.append(work)
        extremes = _find_extremes(backend, problem.train.data)
        edges = [
            np.empty(0) if feature.has_categories else np.r_[low, cuts, high]
            for feature, cuts, low, high in zip(
                maker.features, maker.bins.cuts, *extremes, strict=True
            )
        ]
        self._max_width = min(sum(len(each) > 0 for each in edges), MAX_TERMS)
        has_units = settings.loss_type.is_of_residuals or settings.loss_type in (Normal, CustomLoss)
        self._roots: Any = None
        self._terms: Any = ()  # [term][byte], from the first round on
        self._fit = LeafFit(
            reg_lambda=settings.reg_lambda,
            max_step=settings.max_delta_step or (np.inf if has_units else _MAX_LINKED_STEP),
            first_edges=xp.ascontiguousarray(np.cumsum([0, *map(len, edges)], dtype=np.int64)),
            edges=xp.ascontiguousarray(np.concatenate(edges).clip(-MAX_TERM_VALUE, MAX_TERM_VALUE)),
        )

    def fit(self, trees: list[GrownTree], learning_rate: float) -> list[GrownTree]:
        """Take a tree of each output, while the gradients are still those that it was grown on."""
        backend, xp, fit, nodes = self._backend, self._backend.arrays, self._fit, join_nodes(trees)
        if not (width := min(self._max_width, int(nodes["depth"].max()))):
            return trees
        starts = [*accumulate((len(each.nodes) for each in trees), initial=0)]
        self._make_room(len(trees), len(nodes), width)
        self._roots[:] = xp.ascontiguousarray(np.array(starts, np.int32))
        fit.update(nodes=xp.ascontiguousarray(nodes), n_nodes=len(nodes))
        fit.update(learning_rate=learning_rate)
        backend.sum_leaf_moments(fit)
        if self._peers.count > 1:
            total = self._peers.sum(backend.fetch(fit.array("moments")).sum(axis=0))
            fit.update(n_lanes=1, moments=xp.ascontiguousarray(total))
        backend.solve_leaves(fit)
        for work in self._parts:
            backend.add_linear_leaves(work)
        records = backend.fetch(self._terms[: len(nodes) * width])
        by_tree = (records[start * width : stop * width] for start, stop in pairwise(starts))
        return [tree._replace(terms=_in_use(own)) for tree, own in zip(trees, by_tree, strict=True)]

    def _make_room(self, n_trees: int, n_nodes: int, width: int) -> None:
        """Most rounds fit in the last one's arrays, which saves describing new ones."""
        xp, first = self._backend.arrays, self._parts[0]
        is_alike = (width, n_trees) == (first.width, first.prediction.n_trees)
        if is_alike and n_nodes * width <= len(self._terms):
            return
        self._roots = xp.empty(n_trees + 1, np.int32)
        terms = xp.empty(n_nodes * width, LeafTerm.dtype)
        self._terms = terms.view(np.uint8).reshape(len(terms), -1)
        for work in self._parts:
            work.prediction.update(n_trees=n_trees, roots=self._roots)
            work.update(prediction=work.prediction, width=width, terms=terms)
        self._fit.update(leaves=first, systems=xp.empty((n_nodes, N_MOMENTS)))


def _in_use(records: AnyArray) -> AnyArray:
    """Return the terms that have a slope, from [term][byte]. Bytes copy faster than fields do."""
    has_slope = np.frombuffer(records, LeafTerm.dtype)["slope"] != 0
    return np.frombuffer(records.compress(has_slope, axis=0), LeafTerm.dtype)


def _find_extremes(backend: Backend, data: EncodedData) -> FloatArray:
    """Return [least, greatest][input] of all the rows; zeros for an input that has no values."""
    table, peers = data.table, data.all_rows.peers
    low, high = np.full((2, table.n_columns), [[np.inf], [-np.inf]])
    for rows in spans(table.n_rows, _BLOCK_CELLS // table.n_columns):
        block = read_on_host(backend, table, rows)
        least, greatest = np.fmin.reduce(block), np.fmax.reduce(block)
        for column in np.flatnonzero(
            ~(np.maximum(-least, greatest).astype(float) <= MAX_TERM_VALUE)
        ):
            values = block[:, column].astype(np.float64)
            values = values[abs(values) <= MAX_TERM_VALUE]
            least[column], greatest[column] = (
                values.min(initial=np.inf),
                values.max(initial=-np.inf),
            )
        low, high = np.minimum(low, least), np.maximum(high, greatest)
    low, high = peers.min(low), peers.max(high)
    return np.where(low <= high, [low, high], 0.0) + 0.0
