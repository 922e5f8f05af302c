"""Summing a growing tree across workers, in callbacks from `grow_tree`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gbdt_sk._backends.allreduce import AllReduce
from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.grow.tree import grow_tree
from gbdt_sk._backends.cpu.runtime.jit import Callback
from gbdt_sk._backends.layout import N_BINS
from gbdt_sk._backends.protocol import TreeProblem
from gbdt_sk._data.weights import REPEATED
from gbdt_sk._peers import as_keys, from_keys, select_keys


def choose_grow(problem: TreeProblem, grower: Grower) -> Callable[[], None]:
    """Return the function that grows one tree, with the other workers if there are any."""
    if problem.train.data.all_rows.is_distributed:
        return CpuAllReduce(problem, grower).grow_tree
    return partial(grow_tree, grower)


class CpuAllReduce(AllReduce):
    """Grows a tree with callbacks that sum its histograms and leaves across workers."""

    def __init__(self, problem: TreeProblem, grower: Grower) -> None:
        is_used = np.arange(N_BINS) < problem.binned.cuts.counts[:, None, None].repeat(2, axis=1)
        super().__init__(problem, grower, is_used)
        grower.update(after_build_kernel=0)

    def grow_tree(self) -> None:
        grower, errors = self._grower, list[BaseException]()

        def guard(reduction: Callable[[], None]) -> None:
            try:
                reduction()
            except BaseException as error:  # it cannot pass through the kernel
                errors.append(error)
                grower.update(is_abandoned=True)

        on_leaves = self._find_quantiles if grower.quantile_kernel else self.sum_leaves
        callbacks = [Callback(partial(guard, each)) for each in (self._sum_histograms, on_leaves)]
        grower.update(histogram_callback=callbacks[0].address, leaf_callback=callbacks[1].address)
        grow_tree(grower)
        if errors:
            raise errors.pop()

    def _count(self, name: str) -> int:
        return int(self._grower.memory[name][0])

    def _sum_histograms(self) -> None:
        built = self._grower.array("builds")["node"][: self._count("n_builds")]
        self._sum_slots(self._grower.growth.array("nodes")["slot"][built])

    def _find_quantiles(self) -> None:
        """Do what `quantiles.find_quantiles` does, over the rows of all workers."""
        growth, train, peers = self._grower.growth, self._grower.growth.train, self._peers
        rows = growth.array("packed") != 0 if growth.rules.subsample < 1.0 else slice(None)
        leaves = growth.array("leaf_of_row")[: train.n_rows][rows].astype(np.int64)
        keys = as_keys((train.array("targets") - train.array("scores")[0])[rows])
        scale = self._grower.memory["scales"]["wide_hessian"]
        weights = np.maximum((train.array("quantities")[2][rows] * scale).astype(np.int64), 1)
        if train.weighting == REPEATED:
            weights *= train.array("weights")[rows].astype(np.int64)
        totals = np.zeros(self._count("n_nodes"), np.int64)
        np.add.at(totals, leaves, weights)
        totals = peers.sum(totals)
        wanted = np.maximum((train.loss_parameter * totals).astype(np.int64), 1)
        has_rows = np.flatnonzero(totals)
        low, high = (
            from_keys(select_keys(peers, keys, np.minimum(each, totals), weights, leaves))[has_rows]
            for each in (wanted, wanted + 1)
        )
        growth.array("nodes")["value"][has_rows] = np.where(low < high, 0.5 * low + 0.5 * high, low)
