"""A fit's state on the CPU. A round is one call of a kernel, unless Python has a part in it."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import TypeAlias

import numpy as np

from gbdt_sk._backends.cpu import losses
from gbdt_sk._backends.cpu.grow.allreduce import CpuAllReduce
from gbdt_sk._backends.cpu.grow.growers import make_growers
from gbdt_sk._backends.cpu.grow.state import N_COUNTERS, Grower, TreeBatch
from gbdt_sk._backends.cpu.grow.tree import grow_trees
from gbdt_sk._backends.cpu.runtime.thread_pool import MAX_POSTED, Call, Calls, ThreadPool
from gbdt_sk._backends.folds import FoldsTrainer
from gbdt_sk._backends.growth import set_learning_rate
from gbdt_sk._backends.protocol import GrownTree, RoundReport, TreeProblem
from gbdt_sk._utils import spans

HISTOGRAM_POOL_BYTES = 256 << 20
_BATCH_BYTES = 16 << 20

# The call that takes a whole round, and what then reads its results.
_Round: TypeAlias = tuple[Call, Callable[[], RoundReport]]


class _Lanes:
    """Growers under one set of rules, each of which takes one tree of a batch at a time."""

    def __init__(self, problem: TreeProblem, growers: list[Grower], threads: ThreadPool) -> None:
        self.growers, growth = growers, growers[0].growth
        arrays = {name: growth.array(name) for name in ("nodes", "values", "category_sets")}
        is_distributed = problem.train.data.all_rows.is_distributed
        affordable = max(_BATCH_BYTES // sum(each.nbytes for each in arrays.values()), len(growers))
        self.size = 1 if is_distributed else min(problem.n_trees, affordable)
        self.is_one_call = self.size == problem.n_trees and not problem.train.needs_host
        self.n_turns = MAX_POSTED if self.is_one_call else 1
        n_places, self._turns = self.n_turns * self.size, cycle(range(self.n_turns))
        self._arrays = {
            name: np.zeros((n_places, *each.shape), each.dtype) for name, each in arrays.items()
        }
        self._counters = np.zeros((self.n_turns, N_COUNTERS), np.int64)
        self._sizes, self._keys = np.zeros(n_places, np.int64), np.zeros(n_places, np.uint64)
        batch = TreeBatch(
            n_turns=self.n_turns,
            counters=self._counters,
            keys=self._keys,
            sizes=self._sizes,
            nodes_per_tree=len(arrays["nodes"]),
            **self._arrays,
        )
        for grower in growers:
            grower.growth.update(**{name: each[0] for name, each in self._arrays.items()})
            grower.update(trees=batch)
        self.call = Calls.of(threads, [(grow_trees, each) for each in growers])
        self.grow: Callable[[], None] = partial(self.call[0], self.call[1])
        if is_distributed:
            self.grow = CpuAllReduce(problem, growers[0]).grow_tree

    def prepare(self, first: int, keys: list[int], learning_rate: float) -> int:
        """Make a batch of the trees from the `first` on. Return its turn."""
        turn = next(self._turns)
        start, stop = turn * self.size, turn * self.size + len(keys)
        self._counters[turn], self._keys[start:stop] = (start, start, stop, first), keys
        for grower in self.growers:
            if set_learning_rate(grower.growth, learning_rate):
                grower.update(growth=grower.growth)
        return turn

    def copy_trees(self, turn: int) -> list[GrownTree]:
        trees, n_words = [], self.growers[0].growth.n_category_words
        nodes, values, sets = self._arrays.values()
        for place in range(turn * self.size, self._counters.item(turn, 2)):
            size = self._sizes.item(place)
            copied = np.frombuffer(nodes[place, :size].tobytes(), nodes.dtype)  # far faster
            own_sets = sets[place].reshape(-1, n_words)[:size].copy() if n_words else None
            trees.append(GrownTree(copied, values[place, :, :size].copy(), own_sets))
        return trees


class CpuTrainer:
    """The `Trainer` protocol. `within` has the threads that share a tree, if not all do."""

    def __init__(
        self,
        problem: TreeProblem,
        threads: ThreadPool,
        within: ThreadPool | None = None,
        n_lanes: int = 1,
    ) -> None:
        self._problem, self._threads, within = problem, threads, within or threads
        by_rules = make_growers(problem, within, HISTOGRAM_POOL_BYTES // n_lanes, n_lanes)
        self._all_lanes = [_Lanes(problem, growers, threads) for growers in by_rules]
        self.is_one_call = all(each.is_one_call for each in self._all_lanes)
        by_rows = threads if n_lanes > 1 else within
        self._rounds = [
            [_describe_round(problem, lanes, turn, by_rows) for turn in range(lanes.n_turns)]
            for lanes in (self._all_lanes if self.is_one_call else ())
        ]
        self.lookahead = int(self.is_one_call and threads.n_threads > 1)
        problem.train.evaluate()

    def start_round(self, keys: list[int], learning_rate: float) -> Callable[[], RoundReport]:
        if self.is_one_call:
            return _post(self._threads, *self.prepare_round(keys, learning_rate))
        self._threads.start()
        lanes, trees = self._all_lanes[next(self._problem.rule_schedule)], []
        for batch in spans(self._problem.n_trees, lanes.size):
            turn = lanes.prepare(batch.start, keys[batch], learning_rate)
            lanes.grow()
            trees += lanes.copy_trees(turn)
        for part in self._problem.parts:
            part.evaluate()
        return lambda: RoundReport(trees, [part.mean_losses() for part in self._problem.parts])

    def prepare_round(self, keys: list[int], learning_rate: float) -> _Round:
        rules = next(self._problem.rule_schedule)
        turn = self._all_lanes[rules].prepare(0, keys[: self._problem.n_trees], learning_rate)
        return self._rounds[rules][turn]


def _describe_round(problem: TreeProblem, lanes: _Lanes, turn: int, threads: ThreadPool) -> _Round:
    parts, kernels = problem.parts, (losses.evaluate_loss, losses.sum_quantities)
    evaluations = [losses.describe_evaluation(threads, each.rows, each.losses[0]) for each in parts]
    calls = [lanes.call, *((kernel, each) for each in evaluations for kernel in kernels)]
    sums = [(part, each.array("sums")) for part, each in zip(parts, evaluations, strict=True)]

    def read() -> RoundReport:
        return RoundReport(lanes.copy_trees(turn), [part.mean_losses(own) for part, own in sums])

    return Calls.of(ThreadPool(1), calls), read


def _post(
    threads: ThreadPool, call: Call, read: Callable[[], RoundReport]
) -> Callable[[], RoundReport]:
    """Have the pool take a round, while Python deals with the one before."""
    finish = threads.post(call)

    def wait() -> RoundReport:
        finish()
        return read()

    return wait


class ParallelFoldsTrainer(FoldsTrainer):
    """Takes the folds' rounds side by side, each on one thread."""

    def __init__(self, problems: list[TreeProblem], threads: ThreadPool) -> None:
        self._folds = [CpuTrainer(each, ThreadPool(1)) for each in problems]
        super().__init__(problems, self._folds)
        self._threads = threads
        self._joined: dict[tuple[Call, ...], Call] = {}
        self.lookahead = int(all(fold.is_one_call for fold in self._folds))

    def start_round(self, keys: list[int], learning_rate: float) -> Callable[[], RoundReport]:
        if not self.lookahead:
            return super().start_round(keys, learning_rate)
        calls, reads = zip(
            *(each.prepare_round(keys, learning_rate) for each in self._folds), strict=True
        )
        if calls not in self._joined:
            self._joined[calls] = Calls.of(self._threads, calls)
        return _post(
            self._threads, self._joined[calls], lambda: self.pool([read() for read in reads])
        )
