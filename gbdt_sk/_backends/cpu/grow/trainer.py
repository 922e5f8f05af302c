"""A fit's state on the CPU. A round is one call of a kernel, unless Python has a part in it."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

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

Result = TypeVar("Result")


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


class _RoundsInFlight:
    """Has the pool take a round, while Python deals with the one before."""

    def __init__(self, threads: ThreadPool) -> None:
        self._threads = threads
        self._last: Callable[[], Any] = lambda: None

    def finish(self) -> None:
        """Read the last round's results, which the next would write over."""
        self._last()

    def start(self, call: Call, read: Callable[[], Result]) -> Callable[[], Result]:
        """Return a function that waits for the call, and gives what `read` then does."""
        threads, results = self._threads, list[Result]()

        def wait() -> Result:
            if not results:
                threads.finish()
                results.append(read())
            return results[0]

        threads.post(call)
        self._last = wait
        return wait


class CpuTrainer:
    """The `Trainer` protocol. `within` has the threads that share a tree, if not all do."""

    def __init__(
        self,
        problem: TreeProblem,
        threads: ThreadPool,
        within: ThreadPool | None = None,
        n_lanes: int = 1,
    ) -> None:
        self._problem, self._threads, self._rounds = problem, threads, _RoundsInFlight(threads)
        within = within or threads
        by_rules = make_growers(problem, within, HISTOGRAM_POOL_BYTES // n_lanes, n_lanes)
        self._all_lanes = [_Lanes(problem, growers, threads) for growers in by_rules]
        by_rows = threads if n_lanes > 1 else within
        evaluations = [
            (kernel, losses.describe_evaluation(by_rows, part.rows, part.losses[0]))
            for part in problem.parts
            for kernel in (losses.evaluate_loss, losses.sum_quantities)
        ]
        self._calls = [
            Calls.of(ThreadPool(1), [each.call, *evaluations]) for each in self._all_lanes
        ]
        is_one_batch = all(each.size == problem.n_trees for each in self._all_lanes)
        self.is_one_call = is_one_batch and not problem.train.needs_host
        self.lookahead = int(self.is_one_call and threads.n_threads > 1)
        problem.train.evaluate()

    def start_round(self, keys: list[int], learning_rate: float) -> Callable[[], RoundReport]:
        if self.is_one_call:
            self._rounds.finish()
            return self._rounds.start(*self.prepare_round(keys, learning_rate))
        self._threads.start()
        lanes, trees = self._all_lanes[next(self._problem.rule_schedule)], []
        for batch in spans(self._problem.n_trees, lanes.size):
            lanes.prepare(batch.start, keys[batch], learning_rate)
            lanes.grow()
            trees += lanes.copy_trees()
        for part in self._problem.parts:
            part.evaluate()
        return partial(_report, self._problem, trees)

    def prepare_round(
        self, keys: list[int], learning_rate: float
    ) -> tuple[Call, Callable[[], RoundReport]]:
        """Return the call that takes the whole round, and what then reads its results."""
        rules, problem = next(self._problem.rule_schedule), self._problem
        lanes = self._all_lanes[rules]
        lanes.prepare(0, keys[: problem.n_trees], learning_rate)
        return self._calls[rules], lambda: _report(problem, lanes.copy_trees())


def _report(problem: TreeProblem, trees: list[GrownTree]) -> RoundReport:
    return RoundReport(trees, [part.mean_losses(part.sums) for part in problem.parts])


class ParallelFoldsTrainer(FoldsTrainer):
    """Takes the folds' rounds side by side, each on one thread."""

    def __init__(self, problems: list[TreeProblem], threads: ThreadPool) -> None:
        self._folds = [CpuTrainer(each, ThreadPool(1)) for each in problems]
        super().__init__(problems, self._folds)
        self._threads, self._rounds = threads, _RoundsInFlight(threads)
        self._joined: dict[tuple[Call, ...], Call] = {}
        self.lookahead = int(all(fold.is_one_call for fold in self._folds))

    def start_round(self, keys: list[int], learning_rate: float) -> Callable[[], RoundReport]:
        if not self.lookahead:
            return super().start_round(keys, learning_rate)
        self._rounds.finish()
        calls, reads = zip(
            *(each.prepare_round(keys, learning_rate) for each in self._folds), strict=True
        )
        if calls not in self._joined:
            self._joined[calls] = Calls.of(self._threads, calls)
        wait = self._rounds.start(self._joined[calls], lambda: [read() for read in reads])
        return lambda: self.pool(wait())
