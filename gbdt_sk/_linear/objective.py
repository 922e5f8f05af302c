"""The loss of a linear model on some rows, and its penalties."""

import math
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from gbdt_sk._backends.scored import ScoredData
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import SCALED
from gbdt_sk._linear.design import Design
from gbdt_sk._losses.base import Loss
from gbdt_sk._utils import FloatArray

Coefficients: TypeAlias = FloatArray  # [output][term], in the user's units


@dataclass(frozen=True)
class Penalty:
    """The elastic net's penalty. The intercept is free."""

    l1: float
    l2: float

    def __call__(self, coefficients: Coefficients) -> float:
        sizes = np.abs(coefficients[:, 1:])
        with np.errstate(over="ignore"):
            return float((sizes * (self.l1 + 0.5 * self.l2 * sizes)).sum())

    def by_term(self, design: Design, total_weight: float) -> tuple[FloatArray, FloatArray]:
        """Return L1 and L2 for scaled terms, against the loss's sum instead of its mean."""
        scales = np.append(0.0, design.scales[1:])
        return self.l1 * total_weight * scales, self.l2 * total_weight * scales * scales


class LinearScores:
    """Rows whose scores and derivatives, on the device, are those of the last `evaluate`."""

    def __init__(
        self, design: Design, data: EncodedData, loss: Loss, n_outputs: int, *, trains: bool
    ) -> None:
        arrays = design.backend.arrays
        self.design, self.total_weight = design, data.weights.total
        self._offsets = None if data.offsets is None else arrays.ascontiguousarray(data.offsets.T)
        weights, self._data = data.weights, data
        if weights.values is not None:  # the kernels expect weighted derivatives
            weights = replace(weights, weighting=SCALED)
        data = replace(data, weights=weights, offsets=None)
        zeros = np.zeros(n_outputs)
        self._scored = ScoredData(design.backend, data, [loss.kernel], zeros, trains=trains)
        self.rows, self.scores = self._scored.rows, self._scored.scores

    def evaluate(self, coefficients: Coefficients, changed: slice = slice(None)) -> float:
        """Return the mean loss. Only the `changed` outputs may differ from the last call's."""
        offsets = None if self._offsets is None else self._offsets[changed]
        self.design.multiply(coefficients[changed], self.scores[changed], offsets)
        self._scored.evaluate()
        return self._scored.mean_losses()[0]

    def gradient_changes(
        self, score_changes: FloatArray, gradients: FloatArray, hessians: FloatArray
    ) -> FloatArray:
        """Return how the gradients answer a small change of the scores; all are [output][row]."""
        if len(gradients) == 1:
            return hessians * score_changes
        weights = 1.0 if self._data.weights.values is None else self._data.weights.values
        is_label = self._data.targets == np.arange(len(gradients))[:, None]
        shares = gradients + weights * is_label  # the softmax's probabilities, weighted
        return np.asarray(shares * (score_changes - (shares * score_changes).sum(axis=0) / weights))

    def evaluate_first(self, coefficients: Coefficients) -> float:
        """Like `evaluate`, and name any column that has an infinity."""
        loss = self.evaluate(coefficients)
        if math.isinf(loss) or not self.design.are_finite(self.scores[0]):
            self.design.measure()  # names the column, if the cause is an infinity
        return loss
