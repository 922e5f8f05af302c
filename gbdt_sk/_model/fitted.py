"""Everything that a fit produces, and the limits on its size."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

from gbdt_sk._data import Schema
from gbdt_sk._model.forest import Forest
from gbdt_sk._model.linear import Linear
from gbdt_sk._model.statistics import Statistic

MAX_CLASSES = 65_536
MAX_DEPTH = 4096

# {"train" | "validation": {metric: [one value a round]}}
History: TypeAlias = dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Model:
    schema: Schema
    classes: NDArray[Any] | None  # None in a regressor
    n_targets: int | None  # None unless y was 2-D
    has_offset: bool
    has_queries: bool
    resolved_params: dict[str, Any]
    history: History
    best_score: float | None
    core: Forest | Linear
    statistics: tuple[Statistic, ...] = ()

    @property
    def forest(self) -> Forest:
        assert isinstance(self.core, Forest)
        return self.core

    @property
    def n_outputs(self) -> int:
        return count_outputs(self.classes, self.n_targets)


def count_outputs(classes: NDArray[Any] | None, n_targets: int | None) -> int:
    """Two classes have one score between them."""
    return len(classes) if classes is not None and len(classes) > 2 else n_targets or 1
