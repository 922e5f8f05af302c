"""From raw scores to responses: predicted targets, probabilities and labels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._losses import LossSettings
from gbdt_sk._losses.base import MEANS
from gbdt_sk._utils import AnyArray, FloatArray


@dataclass(frozen=True)
class Responses:
    """What a model's raw scores stand for."""

    classes: AnyArray | None
    n_targets: int | None
    predicted: int  # the response that a regressor predicts
    quantile_ranks: NDArray[np.intp] | None  # of several quantiles, by size

    @classmethod
    def of(
        cls, settings: LossSettings, classes: AnyArray | None, n_targets: int | None
    ) -> "Responses":
        has_quantiles = settings.loss == "quantile" and isinstance(settings.quantile, list)
        ranks = np.argsort(np.argsort(settings.quantile)) if has_quantiles else None
        return cls(classes, n_targets, settings.loss_type.link, ranks)

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def is_multilabel(self) -> bool:
        return self.classes is not None and self.n_targets is not None

    @property
    def has_spread(self) -> bool:
        return self.predicted == MEANS

    @property
    def has_targets(self) -> bool:
        """Whether y was 2-D. Several quantiles are fitted as targets, but are of one."""
        return self.n_targets is not None and self.quantile_ranks is None

    @property
    def n_intervals(self) -> int:
        return (self.n_targets or 1) if self.has_targets else 1

    @property
    def is_one_link(self) -> bool:
        """Whether `Backend.link` alone gives each response."""
        return self.quantile_ranks is None and not (self.is_multilabel or self.has_spread)

    def respond(self, backend: Backend, scores: FloatArray, response: int) -> FloatArray:
        """Turn [row][output] raw scores into a response."""
        if self.quantile_ranks is not None:  # sorting never raises the summed pinball loss
            return np.sort(scores, axis=1)[:, self.quantile_ranks]
        if response == RAW_SCORES:
            return scores
        if response == MEANS:
            return scores[:, :1].copy()
        if self.is_multilabel:
            return backend.link(scores.reshape(-1, 1), response)[:, 1].reshape(scores.shape).copy()
        return backend.link(scores, response)

    def squeeze(self, results: FloatArray) -> FloatArray:
        """Drop the axis of outputs, unless there are several or `y` had one."""
        return results[:, 0] if results.shape[1] == 1 and self.n_targets is None else results

    def likeliest(self, scores: FloatArray) -> AnyArray:
        """Return the labels of squeezed raw scores."""
        assert self.classes is not None
        is_binary = scores.ndim == 1 or self.is_multilabel
        return self.classes[(scores > 0).view(np.uint8) if is_binary else scores.argmax(axis=1)]

    def public_classes(self) -> AnyArray:
        """Return `classes_`. Each of several labels gets a row, or two would seem to be classes."""
        assert self.classes is not None
        return np.tile(self.classes, 1 if self.n_targets is None else (self.n_targets, 1))


def count_outputs(classes: AnyArray | None, n_targets: int | None, n_scores: int) -> int:
    """Return how many raw scores a row has. Two classes have one between them."""
    return len(classes) if classes is not None and len(classes) > 2 else n_targets or n_scores
