"""Watch a fit, steer its learning rate, stop it, or make it resumable.

Pass a list as ``callbacks=``. An item is a `Callback`, or a function that acts as its
`after_round`. Those here keep no state, so one object serves any number of fits, at once too.
"""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real

__all__ = ["Callback", "Checkpoint", "LearningRateSchedule", "Round", "TimeBudget"]


@dataclass(frozen=True, kw_only=True)
class Round:
    """A round that has just ended.

    Attributes
    ----------
    index : int
        Counted from 0, with the rounds that a warm start or a checkpoint brought.
    n_estimators : int
        The most rounds that the fit may reach.
    metrics : dict
        ``{"train" | "validation": {metric: value}}``, as in `evals_result_`.
    seconds : float
        Since `fit` was called.
    """

    index: int
    n_estimators: int
    metrics: dict[str, dict[str, float]]
    seconds: float


class Callback:
    """Override either method."""

    def learning_rate(self, index: int, rate: float | None) -> float | None:
        """Return the rate for a round. `rate` is the estimator's, or an earlier callback's."""
        return rate

    def after_round(self, round: Round) -> bool | None:
        """Return True to end the fit. The model is then as if no round were left."""
        return False


@dataclass(frozen=True)
class LearningRateSchedule(Callback):
    """Give each round its own learning rate.

    Parameters
    ----------
    rates : callable or sequence of float
        A function of the round's index, or the rates in order, of which the last goes on.
    """

    rates: Callable[[int], float] | Sequence[float]

    def __post_init__(self) -> None:
        if not callable(self.rates):
            if not hasattr(self.rates, "__len__") or not len(self.rates):
                raise ValueError(f"rates must be a function or some numbers; got {self.rates!r}.")
            object.__setattr__(self, "rates", tuple(self.rates))

    def learning_rate(self, index: int, rate: float | None) -> float:
        if callable(self.rates):
            return self.rates(index)
        return self.rates[min(index, len(self.rates) - 1)]


@dataclass(frozen=True)
class TimeBudget(Callback):
    """End the fit after the first round that finishes past the budget.

    Parameters
    ----------
    seconds : float
        Counted from the call of `fit`.
    """

    seconds: float

    def __post_init__(self) -> None:
        if not isinstance(self.seconds, Real) or not 0 <= float(self.seconds) <= math.inf:
            raise ValueError(f"seconds must be a number, at least 0; got {self.seconds!r}.")

    def after_round(self, round: Round) -> bool:
        return round.seconds >= self.seconds


@dataclass(frozen=True)
class Checkpoint(Callback):
    """Save a fit of trees as it goes, so that a killed one can resume and give the same bits.

    Parameters
    ----------
    path : str or path-like
        Replaced all at once at each save. Fits that run together need a path each.
    every : int, default=100
        Rounds between saves. The last round is saved too.
    resume : bool, default=False
        Go on from the file if there is one. It is an error if the parameters or the data differ
        from those of the fit that wrote it; `n_estimators` may be higher.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    every: int = 100
    resume: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise TypeError(f"path must be a string or a path; got {self.path!r}.")
        if not isinstance(self.every, Integral) or int(self.every) < 1:
            raise ValueError(f"every must be a whole number, at least 1; got {self.every!r}.")
        if self.resume not in (True, False):
            raise ValueError(f"resume must be True or False; got {self.resume!r}.")
