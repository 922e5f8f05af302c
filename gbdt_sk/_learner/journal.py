"""Where a fit leaves its progress, so that another can go on from there."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from gbdt_sk._learner.run import Run
from gbdt_sk._model.fitted import Model

# Makes the model of a run's first so many rounds. It holds no rows, and can be pickled.
ModelMaker: TypeAlias = Callable[[Run, int], Model]
# Called after each round, with whether it is the last.
Save: TypeAlias = Callable[[Run, bool], None]


class Journal(Protocol):
    @property
    def saved(self) -> Model | None:
        """It has every round that was run, past the best one too."""

    def for_refit(self) -> "Journal": ...

    def identify(self, fingerprints: Callable[[], dict[str, str]]) -> None:
        """Offer a digest of each thing, the parameters aside, that shapes the fit."""

    def resume(self, params: dict[str, Any]) -> Run:
        """Return how far the saved fit had come."""

    def follow(self, run: Run, params: dict[str, Any], model_of: ModelMaker) -> Save: ...
