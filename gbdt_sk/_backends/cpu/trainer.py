"""A fit's state on the CPU."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gbdt_sk._backends.buffers import count_values, empty_bins
from gbdt_sk._backends.cpu import entry_search, gradients, leaves, quantiles, symmetric
from gbdt_sk._backends.cpu.grow import grow_tree
from gbdt_sk._backends.cpu.histogram import GATE_WORDS, MIN_GROUP_FEATURES, build_histogram
from gbdt_sk._backends.cpu.meetings import Meetings
from gbdt_sk._backends.cpu.partition import CURSOR_STRIDE, SPAN_ROWS, partition_span
from gbdt_sk._backends.cpu.scan import VECTOR
from gbdt_sk._backends.cpu.split import search_group
from gbdt_sk._backends.cpu.state import Build, EntryHistograms, Grower, Span
from gbdt_sk._backends.cpu.tables import bin_table, make_entries
from gbdt_sk._backends.cpu.team import Team
from gbdt_sk._backends.growth import aim_at, allocate_growths, count_kinds
from gbdt_sk._backends.layout import N_BINS, Growth
from gbdt_sk._backends.packing import GrownTree
from gbdt_sk._backends.protocol import RoundReport, TreeProblem

HISTOGRAM_POOL_BYTES = 256 << 20
# Over entries, a cell takes about as long as this many entries, in all of a tree's searches.
_CELL_COST = 8
_COST_SAMPLE_ENTRIES = 1 << 18


class CpuTrainer:
    lookahead = 0

    def __init__(self, problem: TreeProblem, team: Team) -> None:
        self._problem = problem
        self._team = team
        growths = allocate_growths(
            np, problem, HISTOGRAM_POOL_BYTES, _best_first_batch(problem, team)
        )
        for part, columns in zip(problem.parts, (growths[0].array("columns"), None), strict=False):
            table = part.data.table
            if problem.has_entries:
                part.share(entries=make_entries(team, table, problem.bins))
            else:
                bins = empty_bins(np, table.n_rows, table.n_columns)
                bin_table(team, table, problem.bins.edges, bins, columns)
                part.share(bins=bins)
        self._growers = [_make_grower(problem, growth, team) for growth in growths]
        self._grow: list[Callable[[], None]] = [
            Meetings(problem.train.device, problem.peers, each).grow_tree
            if problem.peers.count > 1
            else partial(grow_tree, each)
            for each in self._growers
        ]
        problem.train.evaluate()

    def start_round(self, keys: list[int], learning_rate: float) -> Callable[[], RoundReport]:
        problem, turn = self._problem, next(self._problem.turns)
        grower, growth = self._growers[turn], self._growers[turn].growth
        self._team.start()
        trees = []
        for output, key in enumerate(keys):
            within = aim_at(growth, problem, output, learning_rate)
            grower.update(growth=growth, output=within, key=key)
            self._grow[turn]()
            nodes = growth.array("nodes")[: grower.memory["n_nodes"][0]]
            nodes = np.frombuffer(nodes.tobytes(), nodes.dtype)  # bytes copy far faster
            level_sets = None
            if growth.n_level_words:
                level_sets = growth.array("level_sets").reshape(-1, growth.n_level_words)
                level_sets = level_sets[: len(nodes)].copy()
            trees.append(GrownTree(nodes, level_sets))
        for part in problem.parts:
            part.evaluate()
        return lambda: RoundReport(trees, [part.mean_losses() for part in problem.parts])


def _best_first_batch(problem: TreeProblem, team: Team) -> int:
    """Entries are shared by features alone, and processes must all take the same steps."""
    return 1 if problem.has_entries or problem.peers.count > 1 else team.n_threads


def _make_grower(problem: TreeProblem, growth: Growth, team: Team) -> Grower:
    """Only the kernels that this fit needs are compiled."""
    max_builds, n_rows = 2 * growth.max_batch, problem.train.data.table.n_rows
    grower = Grower(
        growth=growth,
        board=team.board,
        batch=np.empty(growth.max_batch, np.int64),
        builds=np.empty(max_builds, Build.dtype),
        spans=np.empty(n_rows // SPAN_ROWS + growth.node_capacity, Span.dtype),
        cursors=np.empty(growth.max_batch * CURSOR_STRIDE, np.int64),
        root_sums=np.empty(2, np.int64),
        quantise_kernel=gradients.quantise.address,
        partition_kernel=partition_span.address,
        label_kernel=leaves.label_span.address,
        add_leaves_kernel=leaves.add_leaves.address,
    )
    if problem.validation is not None or growth.rules.subsample < 1.0:
        grower.update(walk_kernel=leaves.walk_other_rows.address)
    if problem.has_entries:
        histograms = _make_entry_histograms(problem, growth, team.n_threads)
        grower.update(
            entry_histograms=histograms,
            n_groups=len(histograms.array("first_features")) - 1,
            histogram_kernel=entry_search.build_and_search.address,
            level_set_kernel=growth.n_level_words and entry_search.write_level_set.address,
        )
    else:
        n_histograms = count_kinds(growth.rules) * growth.n_slots
        grower.update(
            histograms=np.zeros((n_histograms, growth.n_features, 2, N_BINS)),
            gates=np.empty(
                (max_builds, -(-growth.n_features // MIN_GROUP_FEATURES), GATE_WORDS), np.int64
            ),
            histogram_kernel=build_histogram.address,
            search_kernel=search_group.address,
        )
    if growth.rules.is_symmetric:
        grower.update(
            search_level_kernel=symmetric.search_level.address,
            split_level_kernel=symmetric.split_level.address,
        )
    if problem.has_quantile_leaves:
        grower.update(
            residuals=np.empty(n_rows),
            residual_weights=np.empty(n_rows, np.int64),
            quantile_kernel=quantiles.find_quantiles.address,
            quantile_values_kernel=quantiles.set_quantile_values.address,
        )
    else:
        grower.update(sum_leaves_kernel=leaves.sum_leaves.address)
    return grower


def _make_entry_histograms(problem: TreeProblem, growth: Growth, n_threads: int) -> EntryHistograms:
    """Each group of features reads every row, so there is only one for each thread."""
    first_cells, n_entries = problem.bins.first_cells, count_values(problem.train.data.table)
    step = n_entries // _COST_SAMPLE_ENTRIES | 1
    sample = np.sort(problem.train.heads[0].entries.array("cells")[::step])
    cost_before = step * np.searchsorted(sample, first_cells) + _CELL_COST * first_cells
    shares = np.linspace(0, cost_before[-1], min(n_threads, growth.n_groups) + 1)
    first_features = np.unique(np.searchsorted(cost_before, shares))
    n_groups, width = len(first_features) - 1, 1 + count_kinds(growth.rules)
    n_words, stride = growth.slot_cells // 64 + n_groups, int(problem.bins.counts.max()) + VECTOR
    room = (n_groups, entry_search.SEARCH_ARRAYS, stride)
    return EntryHistograms(
        first_features=first_features,
        width=width,
        sums=np.zeros((growth.n_slots, growth.slot_cells, width), np.int64),
        n_words=n_words,
        occupied=np.zeros((growth.n_slots, n_words), np.int64),
        stride=stride,
        floats=np.zeros(room),
        integers=np.zeros(room, np.int64),
        indices=np.zeros(room, np.int32),
    )
