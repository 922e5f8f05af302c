"""Everything that a fit produces, and the limits on its size."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeAlias

import numpy as np

from gbdt_sk._data import Schema
from gbdt_sk._features.pipeline import FeaturePipeline
from gbdt_sk._losses import LossSettings
from gbdt_sk._losses.aft import Odds
from gbdt_sk._losses.responses import Responses, count_outputs
from gbdt_sk._model.forest import Forest
from gbdt_sk._utils import AnyArray, FloatArray, Int32Array

MAX_CLASSES = 65_536
MAX_CUTS = 65_534
MAX_DEPTH = 4096

# {"train" | "validation_0"... | "validation": {metric: [one value a round]}}
History: TypeAlias = dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Linear:
    """A linear model. Its terms are 1, each numeric column, and each category of the others."""

    coefficients: FloatArray  # [output][term]; term 0's is the intercept
    n_rounds: int
    means: FloatArray  # of the terms in training: what Shapley values start from


@dataclass(frozen=True)
class Errors:
    """How wrong the model was on rows that it had not seen; see `_predict/conformal.py`."""

    n_rows: int
    # [target][rank], sorted. Of k ranks, the j-th is the ceil(j * n_rows / k)-th least error.
    ranked: FloatArray


@dataclass(frozen=True)
class Hazards:
    """The logarithm of the cumulative hazard at a risk of zero, from each of some times on."""

    times: FloatArray
    logs: FloatArray


Baseline: TypeAlias = Hazards | Odds


@dataclass(frozen=True)
class Model:
    """A fitted model: its inputs, its trees or coefficients, and how it was fitted."""

    pipeline: FeaturePipeline
    classes: AnyArray | None  # None in a regressor
    n_targets: int | None  # None unless y was 2-D
    has_offset: bool
    has_queries: bool
    target_names: tuple[str, ...] | None = field(default=None, kw_only=True)  # if y was a frame
    resolved_params: dict[str, Any]
    history: History
    best_score: float | None
    core: Forest | Linear
    errors: Errors | None = None
    signed_targets: tuple[int, ...] = ()  # the columns of a regressor's y that had negative values
    baseline: Baseline | None = None  # of a survival model, once its fit has ended
    rows_digest: str | None = None  # tells a warm start whether its rows are those of this fit
    oof_prediction: FloatArray | None = None  # of the training rows, so no file holds it

    @property
    def schema(self) -> Schema:
        return self.pipeline.schema

    @property
    def responses(self) -> Responses:
        return Responses.of(self.loss_settings, self.classes, self.n_targets)

    @property
    def loss_settings(self) -> LossSettings:
        names = {each.name for each in fields(LossSettings)} & self.resolved_params.keys()
        return LossSettings(**{name: self.resolved_params[name] for name in names})

    @property
    def forest(self) -> Forest:
        assert isinstance(self.core, Forest)
        return self.core

    @property
    def linear(self) -> Linear:
        assert isinstance(self.core, Linear)
        return self.core

    @property
    def n_outputs(self) -> int:
        return count_outputs(self.classes, self.n_targets, self.loss_settings.loss_type.n_scores)


def first_terms(schema: Schema) -> Int32Array:
    """Return each feature's first term, and last the number of terms."""
    widths = [len(each.categories) if each.kind == "category" else 1 for each in schema.features]
    return np.cumsum([1, *widths], dtype=np.int32)


def term_names(schema: Schema) -> list[str]:
    """Name every term but the first."""
    return [
        name if category is None else f"{name}={category}"
        for name, feature in zip(schema.labels, schema.features, strict=True)
        for category in (feature.categories if feature.kind == "category" else [None])
    ]
