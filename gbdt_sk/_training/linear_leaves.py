"""Linear leaves: a ridge model of the numeric inputs that the way to each leaf splits on.

A tree is grown and given its values as usual. The slopes are a Newton step too. Each term is
centred on its mean in the leaf, weighted by the hessians, so the leaf's value stays the best one.

The kernels sum the moments as integers. So that those cannot overflow, they see each input as a
*factor* between -1 and 1: its distance from the middle of the leaf's range, over the largest.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from gbdt_sk._backends.buffers import count_values, describe_block, spans
from gbdt_sk._backends.layout import (
    MAX_TERM_VALUE,
    MAX_TERMS,
    N_FACTORS,
    LeafTerm,
    LinearLeaves,
    Prediction,
)
from gbdt_sk._backends.maths.linear_leaves import moment_scale
from gbdt_sk._backends.maths.scales import gradient_quantity
from gbdt_sk._backends.protocol import Backend, GrownTree, TreeProblem, read_on_host
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._model.forest import LEAF, Forest
from gbdt_sk._training.constraints import monotonic_columns
from gbdt_sk._training.grown_trees import ForestMaker, join_nodes, unpack_trees, without_idle_splits
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.settings import TreeSettings
from gbdt_sk._utils import AnyArray, FloatArray, Int64Array

_BLOCK_CELLS = 1 << 20
_LEAST_REACH = 1 / MAX_TERM_VALUE
_LEAST_PENALTY = 1e-3  # of a term's own variance, for inputs that are nearly collinear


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
        self._backend, self._parts, self._maker = backend, problem.parts, maker
        self._settings = settings
        tables = (part.data.table for part in problem.parts)
        self._values = [backend.linear(count_values(each)).place(each) for each in tables]
        for part in problem.parts:
            part.rows.update(
                keeps_leaves=True, leaves=backend.arrays.empty(part.scores.shape, np.uint32)
            )
        self._is_numeric = np.array([not each.has_categories for each in maker.features])
        extremes = zip(maker.bins.cuts, *_find_extremes(backend, problem.train.data), strict=True)
        edges = [np.r_[low, cuts, high] for cuts, low, high in extremes]
        self._edges = np.concatenate(edges).clip(-MAX_TERM_VALUE, MAX_TERM_VALUE)
        self._first_edges = np.cumsum([0, *map(len, edges)])
        # Cut points are quantiles, so this is about a standard deviation that outliers leave alone.
        first, last = self._first_edges[:-1], self._first_edges[1:] - 1
        sixth = (last - first) // 6
        self._spreads = (self._edges[last - sixth] - self._edges[first + sixth]) / 2

    def fit(self, trees: list[GrownTree], learning_rate: float) -> list[GrownTree]:
        """Take a tree of each output, while the gradients are still those that it was grown on."""
        backend, train, forest = self._backend, self._parts[0], unpack_trees(self._maker, trees)
        factors = self._choose_factors(forest)
        if not factors["slope"].any():
            return trees
        # The rows' leaves are numbered as the kernels grew them, with any idle splits.
        is_leaf, sizes = (
            forest.feature == LEAF,
            np.array([len(each.nodes) for each in trees], np.int32),
        )
        places = without_idle_splits(join_nodes(trees), sizes)[2][is_leaf]
        roots = backend.arrays.ascontiguousarray(sizes.cumsum(dtype=np.int32) - sizes)
        prediction = Prediction(n_outputs=len(trees), n_trees=len(trees), roots=roots)
        work = LinearLeaves(prediction=prediction, n_nodes=sizes.sum(), width=factors.shape[1])
        as_grown = np.zeros((work.n_nodes, work.width), LeafTerm.dtype)

        def describe(part: int, terms: AnyArray) -> LinearLeaves:
            scored, as_grown[places] = self._parts[part], terms
            prediction.update(n_rows=scored.rows.n_rows)
            work.update(prediction=prediction, rows=scored.rows, scores=scored.scores)
            work.update(block=describe_block(self._values[part]))
            work.update(terms=backend.arrays.ascontiguousarray(as_grown.ravel()))
            return work

        moments = backend.sum_leaf_moments(describe(0, factors))[places]
        tree_of = np.arange(len(trees)).repeat(forest.tree_sizes)[is_leaf]
        terms = self._solve(factors, train.data.all_rows.peers.sum(moments), tree_of, learning_rate)
        for part, values in enumerate(self._values):
            if len(values):
                backend.add_linear_leaves(describe(part, terms))
        terms["leaf"] = (np.flatnonzero(is_leaf) - forest.roots()[tree_of])[:, None]
        by_tree = np.split(terms, np.searchsorted(tree_of, range(1, len(trees))))
        return [
            tree._replace(terms=each[each["slope"] != 0])
            for tree, each in zip(trees, by_tree, strict=True)
        ]

    def _choose_factors(self, forest: Forest) -> AnyArray:
        """Return [leaf][place]: as terms, the factors of the first inputs on each path."""
        features, low, high = paths = np.zeros((3, len(forest.feature), MAX_TERMS), np.int64)
        features[:], left_children = LEAF, forest.left_children()
        for nodes in forest.nodes_by_depth():
            nodes = nodes[forest.feature[nodes] != LEAF]
            feature, left, own = forest.feature[nodes], left_children[nodes], paths[:, nodes]
            is_open = (own[0] == feature[:, None]) | (own[0] == LEAF)
            at = np.flatnonzero(is_open.any(axis=1) & self._is_numeric[feature])
            place, feature, first = is_open.argmax(axis=1)[at], feature[at], self._first_edges
            whole = feature, first[feature], first[feature + 1] - 1
            own[:, at, place] = np.where(own[0, at, place] == LEAF, whole, own[:, at, place])
            paths[:, left] = paths[:, left + 1] = own
            edge = first[feature] + 1 + forest.cut[nodes[at]]
            high[left[at], place] = np.minimum(own[2, at, place], edge)
            low[left[at] + 1, place] = np.maximum(own[1, at, place], edge)
        width = np.count_nonzero((features != LEAF).any(axis=0))
        features, low, high = paths[:, forest.feature == LEAF, :width]
        edges, factors = self._edges, np.zeros(features.shape, LeafTerm.dtype)
        middle = (edges[(low + high) // 2] + edges[(low + high + 1) // 2]) / 2
        reach = np.maximum(abs(edges[high] - middle), abs(middle - edges[low]))
        is_used = (features != LEAF) & (reach > _LEAST_REACH)
        factors["feature"] = np.maximum(features, 0)
        factors["centre"] = factors["stand_in"] = middle
        np.divide(1.0, reach, out=factors["slope"], where=is_used)
        return factors

    def _solve(
        self, factors: AnyArray, moments: Int64Array, outputs: Int64Array, learning_rate: float
    ) -> AnyArray:
        """Turn the leaves' factors into their terms."""
        width, settings, train = factors.shape[1], self._settings, self._parts[0]
        sums = moments.reshape(len(moments), -1, N_FACTORS)[..., : 1 + width].astype(np.float64)
        cover = np.maximum(sums[:, 0, :1], 1.0)
        means, own = sums[:, 0, 1:] / cover, np.arange(width)
        matrix = sums[:, 1 : 1 + width, 1:] - sums[:, 0, 1:, None] * means[:, None]
        gradients = sums[:, -1, 1:] - sums[:, -1, :1] * means
        # Each row's rounding may have moved each sum.
        noise, variances = 2.0 * N_FACTORS * train.data.weights.count, matrix[:, own, own]
        varies = (variances > noise) & (factors["slope"] != 0)
        matrix *= varies[:, None] & varies[..., None]
        gradient_scale, hessian_scale = self._read_scales()[:, outputs, None]
        spreads = np.minimum(self._spreads[factors["feature"]] * factors["slope"], 1e30)
        penalties = min(settings.reg_lambda, 1e30) * hessian_scale * spreads * spreads
        matrix[:, own, own] += noise + _LEAST_PENALTY * abs(variances) + penalties
        steps = _solve_symmetric(matrix, -gradients * varies) * (hessian_scale / gradient_scale)
        if settings.max_delta_step:
            largest = (abs(steps) * (1 + abs(means))).cumsum(axis=1)[:, -1:]
            steps *= settings.max_delta_step / np.maximum(largest, settings.max_delta_step)
        terms = factors.copy()
        terms["centre"] += means / np.where(varies, factors["slope"], np.inf)
        terms["slope"] *= learning_rate * steps
        return terms

    def _read_scales(self) -> FloatArray:
        """Return [gradient, hessian][output]: what the kernels multiplied the moments by."""
        train = self._parts[0]
        peaks, totals = self._backend.fetch(train.sums)
        rows: Any = SimpleNamespace(**vars(train.rows) | {"peaks": peaks, "totals": totals})
        quantities = [gradient_quantity(rows, output) for output in range(len(train.scores))]
        return np.array([[moment_scale(rows, each + at) for each in quantities] for at in (0, 1)])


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


def _solve_symmetric(matrices: FloatArray, sides: FloatArray) -> FloatArray:
    """Solve each positive definite system from its upper triangle. LAPACK's last bits vary."""
    for at in range(sides.shape[1]):
        ratios = matrices[:, at, at + 1 :] / matrices[:, at, at, None]
        matrices[:, at + 1 :, at + 1 :] -= ratios[..., None] * matrices[:, None, at, at + 1 :]
        sides[:, at + 1 :] -= ratios * sides[:, at, None]
    for at in reversed(range(sides.shape[1])):
        sides[:, at] /= matrices[:, at, at]
        sides[:, :at] -= matrices[:, :at, at] * sides[:, at, None]
    return sides
