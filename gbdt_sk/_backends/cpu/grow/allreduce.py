"""Summing a growing tree across workers, in callbacks from `grow_trees`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gbdt_sk._backends.allreduce import AllReduce
from gbdt_sk._backends.cpu.grow import shared_sums
from gbdt_sk._backends.cpu.grow.histogram import FEATURE_CELLS, padded_features
from gbdt_sk._backends.cpu.grow.state import Grower, SharedSums
from gbdt_sk._backends.cpu.grow.tree import grow_trees
from gbdt_sk._backends.cpu.runtime.barrier import wait_at_barrier
from gbdt_sk._backends.cpu.runtime.kernel import Callback
from gbdt_sk._backends.growth import histograms_per_slot
from gbdt_sk._backends.maths.scales import gradient_quantity, wide_scale
from gbdt_sk._backends.protocol import TreeProblem
from gbdt_sk._data.weights import REPEATED
from gbdt_sk._peers import as_keys, from_keys, select_keys


def _describe_sums(shared: Any, rank: int, waiting: Callback) -> SharedSums:
    slots = shared.slots.view(np.int64)
    return SharedSums(
        barrier=shared.barrier.memory,
        slots=slots,
        slot_cells=slots.shape[1],
        rank=rank,
        step_kernel=shared_sums.take_step.address,
        barrier_kernel=wait_at_barrier.address,
        waiting_callback=waiting.address,
    )


class CpuAllReduce(AllReduce):
    """Grows a tree with callbacks that sum its histograms and leaves across workers."""

    def __init__(self, problem: TreeProblem, grower: Grower) -> None:
        n_bins, rules = problem.binned.cuts.counts, grower.growth.rules
        n_bins = np.pad(n_bins, (0, padded_features(len(n_bins)) - len(n_bins)))
        is_used = np.arange(FEATURE_CELLS) < n_bins[:, None]
        super().__init__(problem, grower, np.stack([is_used] * 2 * histograms_per_slot(rules)))
        grower.update(after_build_kernel=0)

    def grow_tree(self) -> None:
        grower, errors = self._grower, list[BaseException]()

        def guard(reduction: Callable[[], None]) -> None:
            try:
                if not errors:
                    reduction()
            except BaseException as error:  # it cannot pass through the kernel
                errors.append(error)
                grower.update(is_abandoned=True)

        on_leaves = self._find_quantiles if grower.quantile_kernel else self.sum_leaves
        steps = {"grades": self.sum_grades, "histogram": self._sum_histograms, "leaf": on_leaves}
        callbacks = {name: Callback(partial(guard, each)) for name, each in steps.items()}
        grower.update(**{f"{name}_callback": each.address for name, each in callbacks.items()})
        if shared := self._peers.shared:
            waiting = Callback(partial(guard, shared.keep_waiting))
            sums = _describe_sums(shared, self._peers.rank, waiting)
            grower.update(histogram_callback=shared_sums.sum_histograms.address, shared_sums=sums)
        grow_trees(grower)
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
        rows = growth.array("packed")[0] != 0 if growth.rules.subsample < 1.0 else slice(None)
        leaves = growth.array("leaf_of_row")[: train.n_rows][rows].astype(np.int64)
        output = self._count("output")
        keys = as_keys((train.array("targets")[output] - train.array("scores")[output])[rows])
        quantity = gradient_quantity(train, output) + 1
        hessians = train.array("quantities")[quantity][rows] * wide_scale(train, quantity)
        weights = np.maximum(hessians.astype(np.int64), 1)
        if train.weighting == REPEATED:
            weights *= train.array("weights")[rows].astype(np.int64)
        totals = np.zeros(self._count("n_nodes"), np.int64)
        np.add.at(totals, leaves, weights)
        totals = peers.sum(totals)
        wanted = np.maximum((train.loss_parameters[output] * totals).astype(np.int64), 1)
        has_rows = np.flatnonzero(totals)
        low, high = (
            from_keys(select_keys(peers, keys, np.minimum(each, totals), weights, leaves))[has_rows]
            for each in (wanted, wanted + 1)
        )
        growth.array("nodes")["value"][has_rows] = np.where(low < high, 0.5 * low + 0.5 * high, low)
