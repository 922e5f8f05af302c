"""Training a forest on each of several folds, in step."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gbdt_sk._backends.protocol import RoundReport, Trainer, TreeProblem


class FoldsTrainer:
    """The `Trainer` of several folds. A report has every fold's trees, and their pooled losses."""

    def __init__(self, problems: Sequence[TreeProblem], trainers: Sequence[Trainer]) -> None:
        self._trainers, self.lookahead = trainers, trainers[0].lookahead
        weights = np.array([[part.data.weights.total for part in each.parts] for each in problems])
        self._shares = (weights / weights.cumsum(axis=0)[-1])[..., None]

    def start_round(self, keys: list[int], learning_rate: float) -> Callable[[], RoundReport]:
        return partial(self._pool, self._start_rounds(keys, learning_rate))

    def _start_rounds(self, keys: list[int], rate: float) -> list[Callable[[], RoundReport]]:
        return [each.start_round(keys, rate) for each in self._trainers]

    def _pool(self, started: list[Callable[[], RoundReport]]) -> RoundReport:
        reports = [wait() for wait in started]
        # Unlike `sum`, `cumsum` adds in a fixed order.
        losses = (np.array([each.losses for each in reports]) * self._shares).cumsum(axis=0)[-1]
        return RoundReport([tree for each in reports for tree in each.outputs], losses.tolist())
