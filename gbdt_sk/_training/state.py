"""How far a run has come, and where it saves that, so that another can go on from there."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from gbdt_sk._model.fitted import History, Model
from gbdt_sk._model.forest import ForestBuffer
from gbdt_sk._training.settings import Settings


@dataclass(frozen=True)
class RoundMetrics:
    """What was measured after one round."""

    values: dict[str, dict[str, float]]  # [part][metric]
    score: float  # the first metric, on the validation rows if there are any
    to_minimise: float


@dataclass
class BestRound:
    """Early stopping's memory."""

    index: int
    score: float
    minimised: float
    last_gain: int  # the last round that was better by `tol`
    to_beat: float


@dataclass
class TrainingState:
    """A run's rounds so far, their metrics, and the best of them."""

    n_run: int = 0  # with the rounds that it started from
    history: History = field(default_factory=dict)
    best: BestRound | None = None  # only with early stopping
    outputs: dict[int, list[Any]] = field(default_factory=dict)  # of the latest rounds
    forests: list[ForestBuffer] = field(default_factory=list)  # of earlier new rounds, by fold
    latest: RoundMetrics | None = None
    ran_out: bool = True  # of rounds, before stopping or converging
    stopped_by_callback: bool = False
    train_loss: float = math.inf  # the worst head's, in the kept round

    @classmethod
    def after(cls, model: Model | None) -> "TrainingState":
        """Return the state of a run that goes on from this model."""
        n_rounds = model.core.n_rounds if model else 0
        history = {
            part: {name: values[:n_rounds] for name, values in metrics.items()}
            for part, metrics in (model.history if model else {}).items()
        }
        return cls(n_rounds, history)

    @property
    def n_kept(self) -> int:
        """The rounds that the model keeps: up to the best, with early stopping."""
        return self.best.index + 1 if self.best else self.n_run

    @property
    def best_score(self) -> float | None:
        return self.best.score if self.best else None

    @property
    def least_loss(self) -> float:
        """What early stopping minimised, in the best round."""
        return self.best.minimised if self.best else math.inf

    def record(self, metrics: RoundMetrics, settings: Settings) -> None:
        index, loss = self.n_run, metrics.to_minimise
        self.n_run, self.latest = index + 1, metrics
        for part, values in metrics.values.items():
            for name, value in values.items():
                self.history.setdefault(part, {}).setdefault(name, []).append(value)
        if settings.early_stopping:
            self.best = best = self.best or BestRound(index, metrics.score, loss, index, math.inf)
            if loss < best.minimised:
                best.index, best.score, best.minimised = index, metrics.score, loss
            if loss < best.to_beat:
                best.last_gain, best.to_beat = index, loss - settings.tol * abs(loss)

    def patience_exhausted(self, patience: int) -> bool:
        return self.best is not None and self.n_run - 1 - self.best.last_gain >= patience


# Makes each fold's model of a run's first so many rounds. It holds no rows, and can be pickled.
ModelMaker: TypeAlias = Callable[[TrainingState, int], list[Model]]
# Called after each round, with whether it is the last.
Save: TypeAlias = Callable[[TrainingState, bool], None]


class ProgressStore(Protocol):
    """Where a run's progress is kept: in a checkpoint's file, or by a Dask client."""

    @property
    def saved(self) -> list[Model]:
        """Each fold's model to go on from, if any, with every round that was run."""

    def for_run(self, name: str) -> "ProgressStore":
        """Return the store of a run that follows this one: a refit's, or another member's."""

    def identify(self, fingerprints: Callable[[], dict[str, str]]) -> None:
        """Offer a digest of each thing, the parameters aside, that shapes the fit."""

    def resume(self, settings: Settings) -> TrainingState:
        """Return how far the saved fit had come."""

    def follow(self, state: TrainingState, settings: Settings, make_models: ModelMaker) -> Save:
        """Return the function that saves this run as it goes."""
