"""A fit's state on the CPU. A round is one call of a kernel, unless Python has a part in it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gbdt_sk._backends.buffers import spans
from gbdt_sk._backends.cpu import losses
from gbdt_sk._backends.cpu.grow.allreduce import CpuAllReduce
from gbdt_sk._backends.cpu.grow.growers import make_growers
from gbdt_sk._backends.cpu.grow.state import Grower, TreeBatch
from gbdt_sk._backends.cpu.grow.tree import grow_trees
from gbdt_sk._backends.cpu.runtime.thread_pool import Call, Calls, ThreadPool
from gbdt_sk._backends.folds import FoldsTrainer
from gbdt_sk._backends.growth import set_learning_rate
from gbdt_sk._backends.protocol import GrownTree, RoundReport, TreeProblem

HISTOGRAM_POOL_BYTES = 256 << 20
_BATCH_BYTES = 16 << 20


class _Lanes:
    """Growers under one set of rules, each of which takes one tree of a batch at a time."""

    def __init__(self, problem: TreeProblem, growers: list[Grower], threads: ThreadPool) -> None:
        self.growers, growth = growers, growers[0].growth
        arrays = {name: growth.array(name) for name in ("nodes", "values", "category_sets")}
        is_distributed = problem.train.data.all_rows.is_distributed
        affordable = max(_BATCH_BYTES // sum(each.nbytes for each in arrays.values()), len(growers))
        self.size = 1 if is_distributed else min(problem.n_trees, affordable)
        self._arrays = {
            name: each[None] if self.size == 1 else np.zeros((self.size, *each.shape), each.dtype)
            for name, each in arrays.items()
        }
        self._counters, self._sizes = np.zeros(8, np.int64), np.zeros(self.size, np.int64)
        self._keys = np.zeros(self.size, np.uint64)
        batch = TreeBatch(
            counters=self._counters,
            keys=self._keys,
            sizes=self._sizes,
            nodes_per_tree=len(arrays["nodes"]),
            **self._arrays,
        )
        for grower in growers:
            grower.update(trees=batch)
        self.call = Calls.of(threads, [(grow_trees, each) for each in growers])
        self.grow: Callable[[], None] = partial(self.call[0], self.call[1])
        if is_distributed:
            self.grow = CpuAllReduce(problem, growers[0]).grow_tree

    def prepare(self, first: int, keys: list[int], learning_rate: float) -> None:
        """Make a batch of the trees from the `first` on."""
        self._counters[:3], self._keys[: len(keys)] = (0, first, len(keys)), keys
        for grower in self.growers:
            if set_learning_rate(grower.growth, learning_rate):
                grower.update(growth=grower.growth)

    def copy_trees(self) -> list[GrownTree]:
        trees, n_words = [], self.growers[0].growth.n_category_words
        nodes, values, sets = self._arrays.values()
        for tree, size in enumerate(self._sizes[: self._counters[2]].tolist()):
            copied = np.frombuffer(nodes[tree, :size].tobytes(), nodes.dtype)  # far faster
            own_sets = sets[tree].reshape(-1, n_words)[:size].copy() if n_words else None
            trees.append(GrownTree(copied, values[tree, :, :size].copy(), own_sets))
        return trees


class CpuTrainer:
    """The `Trainer` protocol: each round is done before `start_round` returns."""

    lookahead = 0

    def __init__(self, problem: TreeProblem, threads: ThreadPool, n_lanes: int = 1) -> None:
        self._problem, self._threads = problem, threads
        within, pool_bytes = ThreadPool(1) if n_lanes > 1 else threads, HISTOGRAM_POOL_BYTES
        by_rules = make_growers(problem, within, pool_bytes // n_lanes, n_lanes)
        self._all_lanes = [_Lanes(problem, growers, threads) for growers in by_rules]
        evaluations = [
            (kernel, losses.describe_evaluation(threads, part.rows, part.losses[0]))
            for part in problem.parts
            for kernel in (losses.evaluate_loss, losses.sum_quantities)
        ]
        self._rounds = [
            Calls.of(ThreadPool(1), [each.call, *evaluations]) for each in self._all_lanes
        ]
        is_one_batch = all(each.size == problem.n_trees for each in self._all_lanes)
        self.is_one_call = is_one_batch and not problem.train.needs_host
        problem.train.evaluate()

    def start_round(self, keys: list[int], learning_rate: float) -> Callable[[], RoundReport]:
        self._threads.start()
        if self.is_one_call:
            kernel, state = self.prepare_round(keys, learning_rate)
            kernel(state)
            return self.report()
        lanes, trees = self._all_lanes[next(self._problem.rule_schedule)], []
        for batch in spans(self._problem.n_trees, lanes.size):
            lanes.prepare(batch.start, keys[batch], learning_rate)
            lanes.grow()
            trees += lanes.copy_trees()
        for part in self._problem.parts:
            part.evaluate()
        return self._report(trees)

    def prepare_round(self, keys: list[int], learning_rate: float) -> Call:
        """Return the call that takes the whole round, if `is_one_call`."""
        self._rules = next(self._problem.rule_schedule)
        self._all_lanes[self._rules].prepare(0, keys[: self._problem.n_trees], learning_rate)
        return self._rounds[self._rules]

    def report(self) -> Callable[[], RoundReport]:
        return self._report(self._all_lanes[self._rules].copy_trees())

    def _report(self, trees: list[GrownTree]) -> Callable[[], RoundReport]:
        return lambda: RoundReport(trees, [part.mean_losses() for part in self._problem.parts])


class ParallelFoldsTrainer(FoldsTrainer):
    """Takes the folds' rounds side by side, each on one thread."""

    def __init__(self, problems: list[TreeProblem], threads: ThreadPool) -> None:
        self._folds = [CpuTrainer(each, ThreadPool(1)) for each in problems]
        super().__init__(problems, self._folds)
        self._threads, self._joined = threads, dict[tuple[Call, ...], Call]()

    def _start_rounds(self, keys: list[int], rate: float) -> list[Callable[[], RoundReport]]:
        if not all(fold.is_one_call for fold in self._folds):
            return super()._start_rounds(keys, rate)
        calls = tuple(fold.prepare_round(keys, rate) for fold in self._folds)
        if calls not in self._joined:
            self._joined[calls] = Calls.of(self._threads, calls)
        self._threads.start()
        kernel, state = self._joined[calls]
        kernel(state)
        return [fold.report() for fold in self._folds]
