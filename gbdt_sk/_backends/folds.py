"""Training a forest on each of several folds, in step."""

from collections.abc import Callable, Sequence

import numpy as np

from gbdt_sk._backends.protocol import RoundReport, Trainer, TreeProblem


class FoldsTrainer:
    """The `Trainer` of several folds. A report has every fold's trees, and their pooled losses."""

    def __init__(self, problems: Sequence[TreeProblem], trainers: Sequence[Trainer]) -> None:
        self._trainers, self.lookahead = trainers, min(each.lookahead for each in trainers)
        weights = np.array([[part.data.weights.total for part in each.parts] for each in problems])
        self._shares = (weights / weights.cumsum(axis=0)[-1])[..., None]

    def start_round(self, keys: list[int], learning_rate: float) -> Callable[[], RoundReport]:
        started = [each.start_round(keys, learning_rate) for each in self._trainers]
        return lambda: self.pool([wait() for wait in started])

    def pool(self, reports: list[RoundReport]) -> RoundReport:
        # Unlike `sum`, `cumsum` adds in a fixed order.
        losses = (np.array([each.losses for each in reports]) * self._shares).cumsum(axis=0)[-1]
        return RoundReport([tree for each in reports for tree in each.outputs], losses.tolist())
