"""How far a fit has come: its history, and early stopping's memory."""

import math
from dataclasses import dataclass, field
from typing import Any

from gbdt_sk._model.fitted import History, Model


@dataclass(frozen=True)
class Reading:
    values: dict[str, dict[str, float]]  # [part][metric]
    score: float  # the first metric, on the validation rows if there are any
    to_minimise: float


@dataclass
class Best:
    """Early stopping's memory."""

    index: int
    score: float
    minimised: float
    last_gain: int  # the last round that was better by `tol`
    to_beat: float


@dataclass
class Run:
    n_run: int = 0  # with the rounds that it started from
    history: History = field(default_factory=dict)
    best: Best | None = None  # only with early stopping
    outputs: dict[int, list[Any]] = field(default_factory=dict)  # of the new rounds
    latest: Reading | None = None
    ran_out: bool = True  # of rounds, before stopping or converging
    was_called_off: bool = False  # by a callback
    train_loss: float = math.inf  # the worst head's, in the kept round

    @classmethod
    def after(cls, kept: Model | None) -> "Run":
        n_rounds = kept.core.n_rounds if kept else 0
        history = {
            part: {name: values[:n_rounds] for name, values in metrics.items()}
            for part, metrics in (kept.history if kept else {}).items()
        }
        return cls(n_rounds, history)

    @property
    def n_kept(self) -> int:
        return self.best.index + 1 if self.best else self.n_run

    @property
    def best_score(self) -> float | None:
        return self.best.score if self.best else None

    def record(self, reading: Reading, params: dict[str, Any]) -> None:
        index, loss = self.n_run, reading.to_minimise
        self.n_run, self.latest = index + 1, reading
        for part, values in reading.values.items():
            for name, value in values.items():
                self.history.setdefault(part, {}).setdefault(name, []).append(value)
        if params["early_stopping"]:
            self.best = best = self.best or Best(index, reading.score, loss, index, math.inf)
            if loss < best.minimised:
                best.index, best.score, best.minimised = index, reading.score, loss
            if loss < best.to_beat:
                best.last_gain, best.to_beat = index, loss - params["tol"] * abs(loss)

    def is_stale(self, patience: int) -> bool:
        return self.best is not None and self.n_run - 1 - self.best.last_gain >= patience
