"""Everything that a fit produces, and the limits on its size."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

from gbdt_sk._data import Schema
from gbdt_sk._model.forest import Forest

MAX_CLASSES = 65_536
MAX_DEPTH = 4096

# {"train" | "validation": {metric: [one value a round]}}
History: TypeAlias = dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Model:
    schema: Schema
    classes: NDArray[Any] | None  # None in a regressor
    resolved_params: dict[str, Any]
    history: History
    best_score: float | None
    forest: Forest
