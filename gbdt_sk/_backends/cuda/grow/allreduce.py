"""Summing a growing tree across workers, between launches. Twin of cpu/grow/allreduce.py."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.allreduce import AllReduce
from gbdt_sk._backends.cuda.runtime.gpu import Gpu
from gbdt_sk._backends.cuda.state import Expansion, Grower, Progress
from gbdt_sk._backends.growth import count_most_kept
from gbdt_sk._backends.layout import BLOCK_FEATURES, N_BINS, Growth
from gbdt_sk._backends.protocol import TreeProblem
from gbdt_sk._backends.scored import combine_in_place
from gbdt_sk._utils import Int64Array


def read_progress(gpu: Gpu, grower: Grower) -> Any:
    progress = np.empty(1, Progress.dtype)
    gpu.download(progress, grower.array("progress"))
    return progress[0]


class CudaAllReduce(AllReduce):
    """The sums across workers that come between launches."""

    def __init__(self, gpu: Gpu, problem: TreeProblem, grower: Grower) -> None:
        self._gpu, n_bins = gpu, problem.binned.cuts.counts
        by_lane = np.pad(n_bins, (0, -len(n_bins) % BLOCK_FEATURES)).reshape(-1, 1, BLOCK_FEATURES)
        is_used = (np.arange(N_BINS)[:, None] < by_lane)[..., None].repeat(2, axis=3)
        super().__init__(problem, grower, is_used)

    def sum_histograms(self) -> None:
        expansions = np.empty(self._count("n_expansions"), Expansion.dtype)
        self._gpu.download(expansions, self._grower.array("expansions"))
        builds_both = (expansions["subtracts"] == 0) & (expansions["node"] >= 0)
        larger = expansions["larger_slot"][builds_both]
        self._sum_slots(np.append(expansions["smaller_slot"], larger))

    def sum_digits(self) -> None:
        def into_first_copy(sums: Int64Array) -> Int64Array:
            sums[:, 0], sums[:, 1:] = self._peers.sum(sums.sum(axis=1)), 0
            return sums

        sums = self._grower.array("digit_sums")[: self._count("n_nodes")]
        combine_in_place(self._device, sums, into_first_copy)

    def find_next_keys(self) -> None:
        """Take the least `next_key` of all workers. The other fields are the same on each."""

        def least(selections: NDArray[np.uint8]) -> Any:
            return self._peers.min(selections.view(np.uint64)).view(np.uint8)

        selections = self._grower.array("selections")[: self._count("n_nodes")]
        combine_in_place(self._device, selections, least)

    def _count(self, name: str) -> int:
        return int(read_progress(self._gpu, self._grower)[name])


def keep_all_or_none(growth: Growth) -> None:
    """Which nodes get the last slots of a short pool is a race, but workers must agree on it."""
    n_working = 2 * growth.max_batch
    if growth.n_slots < n_working + count_most_kept(growth.rules):
        growth.update(n_slots=n_working)
