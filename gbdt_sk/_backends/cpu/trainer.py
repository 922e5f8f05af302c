"""A fit's state on the CPU."""

from collections.abc import Callable

import numpy as np

from gbdt_sk._backends.buffers import allocate_growth, mean_loss
from gbdt_sk._backends.cpu import gradients, leaves
from gbdt_sk._backends.cpu.grow import grow_tree
from gbdt_sk._backends.cpu.histogram import MIN_GROUP_FEATURES, build_histogram
from gbdt_sk._backends.cpu.partition import CURSOR_STRIDE, SPAN_ROWS, partition_span
from gbdt_sk._backends.cpu.split import search_group
from gbdt_sk._backends.cpu.state import Build, Grower, Span
from gbdt_sk._backends.cpu.tables import bin_table
from gbdt_sk._backends.cpu.team import Team
from gbdt_sk._backends.layout import N_BINS, Growth, Rows
from gbdt_sk._backends.protocol import RoundReport, TreeProblem

HISTOGRAM_POOL_BYTES = 256 << 20


class CpuTrainer:
    lookahead = 0

    def __init__(self, problem: TreeProblem, team: Team) -> None:
        self._problem = problem
        self._team = team
        self._growth = growth = allocate_growth(np, problem, HISTOGRAM_POOL_BYTES)
        self._grower = _make_grower(growth, team, problem.validation is not None)
        train_bins, columns = growth.train.array("bins"), growth.array("columns")
        bin_table(team, problem.train.table, problem.edges, train_bins, columns)
        if problem.validation is not None:
            bins = growth.validation.array("bins")
            bin_table(team, problem.validation.table, problem.edges, bins)
        self._evaluate(growth.train, problem.train.weights.total)

    def start_round(self, keys: list[int]) -> Callable[[], RoundReport]:
        problem, growth, grower = self._problem, self._growth, self._grower
        self._team.start()
        trees = []
        for output, key in enumerate(keys):
            grower.update(output=output, key=key)
            grow_tree(grower)
            nodes = growth.array("nodes")[: grower.memory["n_nodes"][0]]
            trees.append(nodes.view(np.uint8).copy().view(nodes.dtype))  # bytes copy far faster
        train_loss = self._evaluate(growth.train, problem.train.weights.total)
        validation_loss = None
        if problem.validation is not None:
            validation_loss = self._evaluate(growth.validation, problem.validation.weights.total)
        return lambda: RoundReport(trees, train_loss, validation_loss)

    def _evaluate(self, rows: Rows, total_weight: float) -> float:
        """Bring the planes up to date with the scores, and return the mean loss."""
        gradients.evaluate(self._team, rows)
        return mean_loss(rows, rows.array("peaks")[0], rows.array("totals")[0], total_weight)


def _make_grower(growth: Growth, team: Team, has_validation: bool) -> Grower:
    max_builds = 2 * growth.max_batch
    max_groups = -(-growth.n_features // MIN_GROUP_FEATURES)
    walks = has_validation or growth.rules.subsample < 1.0
    return Grower(
        growth=growth,
        board=team.board,
        histograms=np.zeros((growth.n_slots, growth.n_features, 2, N_BINS)),
        batch=np.empty(growth.max_batch, np.int64),
        builds=np.empty(max_builds, Build.dtype),
        gates=np.empty((max_builds, max_groups, 2), np.int64),
        spans=np.empty(growth.train.n_rows // SPAN_ROWS + growth.node_capacity, Span.dtype),
        cursors=np.empty(growth.max_batch * CURSOR_STRIDE, np.int64),
        root_sums=np.empty(2, np.int64),
        quantise_kernel=gradients.quantise.address,
        histogram_kernel=build_histogram.address,
        search_kernel=search_group.address,
        partition_kernel=partition_span.address,
        label_kernel=leaves.label_span.address,
        walk_kernel=leaves.walk_other_rows.address if walks else 0,
        sum_leaves_kernel=leaves.sum_leaves.address,
        add_leaves_kernel=leaves.add_leaves.address,
    )
