"""Everything that a fit produces, and the limits on its size."""

from dataclasses import dataclass, fields
from typing import Any, TypeAlias

from gbdt_sk._data import Schema
from gbdt_sk._features.pipeline import FeaturePipeline
from gbdt_sk._losses import LossSettings
from gbdt_sk._losses.responses import Responses, count_outputs
from gbdt_sk._model.forest import Forest
from gbdt_sk._model.linear import Linear
from gbdt_sk._utils import AnyArray

MAX_CLASSES = 65_536
MAX_DEPTH = 4096

# {"train" | "validation": {metric: [one value a round]}}
History: TypeAlias = dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Model:
    """A fitted model: its inputs, its trees or coefficients, and how it was fitted."""

    pipeline: FeaturePipeline
    classes: AnyArray | None  # None in a regressor
    n_targets: int | None  # None unless y was 2-D
    has_offset: bool
    has_queries: bool
    resolved_params: dict[str, Any]
    history: History
    best_score: float | None
    core: Forest | Linear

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
        return count_outputs(self.classes, self.n_targets)
