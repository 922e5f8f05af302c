"""What each parameter may be. Checking also turns NumPy scalars into plain values."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias

import numpy as np

from gbdt_sk._learner.losses import LOG_LINKED
from gbdt_sk._learner.presets import AUTO


@dataclass(frozen=True)
class Allowed:
    """One of `choices`, or else a number of type `kind` in a range."""

    choices: tuple[Any, ...] = ()
    kind: type | None = None
    low: float = 0
    high: float = math.inf
    ends: str = "[)"
    also: str = ""  # what the caller allows besides

    def check(self, name: str, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if any(isinstance(value, type(choice)) and value == choice for choice in self.choices):
            return self.choices[self.choices.index(value)]
        is_number = isinstance(value, Integral if self.kind is int else Real)
        if self.kind is not None and is_number and not isinstance(value, bool):
            above = value >= self.low if self.ends[0] == "[" else value > self.low
            below = value <= self.high if self.ends[1] == "]" else value < self.high
            if above and below and value < 1e300:
                return self.kind(value)
        raise ValueError(f"{name} must be {self}{self.also}; got {value!r}.")

    def allows(self, value: Any) -> bool:
        try:
            self.check("", value)
        except ValueError:
            return False
        return True

    def __str__(self) -> str:
        options = [f'"{each}"' if isinstance(each, str) else str(each) for each in self.choices]
        if self.kind is not None:
            noun = "a whole number" if self.kind is int else "a number"
            options.insert(0, f"{noun} in {self.ends[0]}{self.low}, {self.high}{self.ends[1]}")
        return " or ".join(options)


Auto: TypeAlias = Literal["auto"]

_SHARE = Allowed((AUTO,), float, 0, 1, "(]")
_STOPPING = {
    "early_stopping": Allowed((AUTO, True, False)),
    "validation_fraction": Allowed((AUTO,), float, 0, 1, "()"),
    "n_iter_no_change": Allowed((AUTO,), int, 1),
    "tol": Allowed((), float),
    "warm_start": Allowed((True, False)),
}

TREE_PARAMETERS = {
    "preset": Allowed(("accurate", "plain")),
    "n_estimators": Allowed((AUTO,), int, 1),
    "learning_rate": Allowed((AUTO,), float, ends="()"),
    "max_depth": Allowed((AUTO, None), int, 1),
    "max_leaves": Allowed((AUTO, None), int, 2),
    "grow_policy": Allowed((AUTO, "depthwise", "lossguide")),
    "max_bin": Allowed((), int, 3, 256, "[]"),
    "min_child_weight": Allowed((AUTO,), float),
    "min_split_gain": Allowed((), float),
    "reg_lambda": Allowed((AUTO,), float),
    "reg_alpha": Allowed((), float),
    "max_delta_step": Allowed((AUTO, None), float),
    "subsample": _SHARE,
    "colsample_bytree": _SHARE,
    "colsample_bynode": _SHARE,
    "min_level_count": Allowed((AUTO,), int, 1),
    **_STOPPING,
}
LINEAR_PARAMETERS = {
    "n_estimators": Allowed((AUTO,), int, 1),
    "learning_rate": Allowed((AUTO, None), float, 0, 1, "(]"),
    "reg_alpha": Allowed((), float, 0, 1e100),
    "reg_lambda": Allowed((AUTO,), float, 0, 1e100),
    "feature_selector": Allowed(("cyclic", "shuffle", "greedy", "thrifty")),
    "top_k": Allowed((None,), int),
    **_STOPPING,
}
REGRESSION_LOSS = {
    "loss": Allowed(("squared_error", *LOG_LINKED)),
    "tweedie_power": Allowed((), float, 1, 2, "()"),
}
CLASS_LOSS = {"loss": Allowed(("log_loss",))}
RANDOM_STATE = Allowed((None,), int, 0, 2**64, also=" or a RandomState")
VERBOSE = Allowed((True, False), int)
CLASS_WEIGHT = Allowed((), float)


def check_parameters(estimator: Any, allowed: dict[str, Allowed]) -> dict[str, Any]:
    return {name: rule.check(name, getattr(estimator, name)) for name, rule in allowed.items()}


def check_random_state(value: Any) -> Any:
    if isinstance(value, np.random.RandomState):
        return value
    return RANDOM_STATE.check("random_state", value)
