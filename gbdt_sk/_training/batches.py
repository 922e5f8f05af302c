"""Going on from a forest on new rows.

The new trees are grown as if in a fit of their own, whose offsets are the old forest's scores. So
they get their own cut points and target statistics. They are then joined to the old trees.
"""

from dataclasses import dataclass, replace

import numpy as np

from gbdt_sk._backends.layout import N_BINS
from gbdt_sk._features.pipeline import FeaturePipeline
from gbdt_sk._features.target_statistics import append_statistics
from gbdt_sk._model.fitted import MAX_CUTS, Model
from gbdt_sk._model.forest import Forest
from gbdt_sk._utils import FloatArray, Int64Array

# Up to this many, each cut matters: it may be all that tells two values apart.
_FEW_CUTS = 32


@dataclass(frozen=True)
class Joining:
    """How a batch's own inputs lie among those of the whole model."""

    pipeline: FeaturePipeline  # of the whole model
    places: Int64Array  # of the batch's inputs
    old_cuts: tuple[FloatArray, ...]  # for each of the whole model's inputs

    @classmethod
    def of(cls, old: Model, own: FeaturePipeline) -> "Joining":
        pipeline, places = append_statistics(old.pipeline, own)
        n_added = len(pipeline.inputs.features) - len(old.forest.cuts)
        return cls(pipeline, places, (*old.forest.cuts, *[np.empty(0)] * n_added))

    def reuse_cuts(self, found: tuple[FloatArray, ...]) -> tuple[FloatArray, ...]:
        """Move the batch's cuts to old ones nearby, so that like batches add none to the model."""
        cuts = tuple(map(_snap, found, map(self.old_cuts.__getitem__, self.places.tolist())))
        if max(map(len, self._all_cuts(cuts))) > MAX_CUTS:
            raise ValueError(
                f"With this batch, a column would have over the limit of {MAX_CUTS:,} cut points. "
                "Fit a new model, on larger batches or with a lower max_bin."
            )
        return cuts

    def join(self, past: Forest, later: list[Forest], own_cuts: tuple[FloatArray, ...]) -> Forest:
        """Append the batch's trees. Unused cuts go where they would slow prediction down."""
        cuts, in_place = self._all_cuts(own_cuts), np.arange(len(self.old_cuts))
        forest = past.moved(in_place, cuts).followed_by(
            *(each.moved(self.places, cuts) for each in later)
        )
        thresholds, is_categorical = forest.thresholds(), self.pipeline.inputs.is_categorical
        kept = tuple(
            np.intersect1d(each, thresholds[forest.feature == at])
            if len(each) > N_BINS - 2 and not is_categorical[at]
            else each
            for at, each in enumerate(cuts)
        )
        return forest.moved(in_place, kept)

    def part(self, whole: Forest, first_round: int) -> Forest:
        """Return the rounds from this one on, as they read the batch's own inputs."""
        places = np.zeros(len(whole.cuts), np.int64)
        places[self.places] = np.arange(len(self.places))
        cuts = tuple(map(whole.cuts.__getitem__, self.places.tolist()))
        later = whole.some_rounds(first_round, whole.n_rounds).moved(places, cuts)
        return replace(later, base_scores=np.zeros(whole.n_outputs))

    def _all_cuts(self, own: tuple[FloatArray, ...]) -> tuple[FloatArray, ...]:
        cuts = list(self.old_cuts)
        for place, each in zip(self.places.tolist(), own, strict=True):
            cuts[place] = np.union1d(cuts[place], each) if len(each) else cuts[place]
        return tuple(cuts)


def _snap(cuts: FloatArray, old: FloatArray) -> FloatArray:
    """Move each cut to the nearest old one, if that lies between its two neighbours."""
    if len(cuts) <= _FEW_CUTS or not len(old):
        return cuts
    at = np.searchsorted(old, cuts)
    below, above = old[np.maximum(at - 1, 0)], old[np.minimum(at, len(old) - 1)]
    nearest = np.where(abs(cuts / 2 - below / 2) < abs(above / 2 - cuts / 2), below, above)
    is_near = (np.r_[-np.inf, cuts[:-1]] < nearest) & (nearest < np.r_[cuts[1:], np.inf])
    return np.unique(np.where(is_near, nearest, cuts))
