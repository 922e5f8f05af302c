"""Where a growing tree meets the other processes. `grow_tree` calls back into Python for these."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gbdt_sk._backends.allreduce import HistogramSums
from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.grow.tree import grow_tree
from gbdt_sk._backends.cpu.runtime.jit import Callback
from gbdt_sk._backends.layout import N_BINS
from gbdt_sk._backends.scored import ScoredData, combine_in_place
from gbdt_sk._data.weights import REPEATED
from gbdt_sk._peers import as_keys, from_keys, select_keys


class AllReduce:
    def __init__(self, train: ScoredData, grower: Grower) -> None:
        device, peers = train.device, train.data.all_rows.peers
        self._device, self._peers, self._grower = device, peers, grower
        growth = grower.growth
        is_used = np.arange(N_BINS) < growth.array("n_bins")[:, None, None].repeat(2, axis=1)
        self._sums = HistogramSums(device, peers, growth, grower.array("histograms"), is_used)

    def grow_tree(self) -> None:
        grower, errors = self._grower, list[BaseException]()

        def guard(meet: Callable[[], None]) -> None:
            try:
                meet()
            except BaseException as error:  # it cannot pass through the kernel
                errors.append(error)
                grower.update(is_abandoned=True)

        meet_leaves = self._find_quantiles if grower.quantile_kernel else self._sum_leaves
        callbacks = [Callback(partial(guard, each)) for each in (self._sum_histograms, meet_leaves)]
        grower.update(meet_histograms=callbacks[0].address, meet_leaves=callbacks[1].address)
        grow_tree(grower)
        if errors:
            raise errors.pop()

    def _read(self, name: str) -> int:
        return int(self._grower.memory[name][0])

    def _sum_histograms(self) -> None:
        built = self._grower.array("builds")["node"][: self._read("n_builds")]
        self._sums.sum(self._grower.growth.array("nodes")["slot"][built])

    def _sum_leaves(self) -> None:
        sums = self._grower.growth.array("leaf_sums")[: self._read("n_nodes")]
        combine_in_place(self._device, sums, self._peers.sum)

    def _find_quantiles(self) -> None:
        """Twin of `quantiles.find_quantiles`."""
        growth, train, peers = self._grower.growth, self._grower.growth.train, self._peers
        rows = growth.array("packed") != 0 if growth.rules.subsample < 1.0 else slice(None)
        leaves = growth.array("leaf_of_row")[: train.n_rows][rows].astype(np.int64)
        keys = as_keys((train.array("targets") - train.array("scores")[0])[rows])
        scale = self._grower.memory["scales"]["wide_hessian"]
        weights = np.maximum((train.array("quantities")[2][rows] * scale).astype(np.int64), 1)
        if train.weighting == REPEATED:
            weights *= train.array("weights")[rows].astype(np.int64)
        totals = np.zeros(self._read("n_nodes"), np.int64)
        np.add.at(totals, leaves, weights)
        totals = peers.sum(totals)
        wanted = np.maximum((train.loss_parameter * totals).astype(np.int64), 1)
        has_rows = np.flatnonzero(totals)
        low, high = (
            from_keys(select_keys(peers, keys, np.minimum(each, totals), weights, leaves))[has_rows]
            for each in (wanted, wanted + 1)
        )
        growth.array("nodes")["value"][has_rows] = np.where(low < high, 0.5 * low + 0.5 * high, low)
