"""What each parameter may be. Checking also turns NumPy scalars into plain values."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from gbdt_sk._losses import CUSTOM, loss_names, loss_types
from gbdt_sk._training.presets import AUTO
from gbdt_sk.callbacks import Callback


@dataclass(frozen=True)
class Allowed:
    """One of `choices`, or else a number of type `kind` in a range."""

    choices: tuple[Any, ...] = ()
    kind: type | None = None
    low: float = 0
    high: float = math.inf
    ends: str = "[)"
    also: str = ""  # what the caller allows besides
    hint: str = ""  # for those who know another library's spelling
    lists: bool = False  # of the numbers
    callables: bool = False  # which become CUSTOM

    def check(self, name: str, value: Any) -> Any:
        if self.callables and (callable(value) or (isinstance(value, str) and value == CUSTOM)):
            return CUSTOM
        if self.lists and (isinstance(value, list | tuple) or np.ndim(value) == 1) and len(value):
            number = replace(self, choices=(), lists=False)
            return [number.check(f"Each item of {name}", each) for each in value]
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
        raise ValueError(f"{name} must be {self}{self.also}; got {value!r}.{self.hint}")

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
            options[1:1] = ["a list of such"] * self.lists
        return " or ".join(options + ["a callable"] * self.callables)


_SHARE = Allowed((AUTO,), float, 0, 1, "(]")
_STOPPING = {
    "early_stopping": Allowed((AUTO, True, False), hint=" The patience is n_iter_no_change."),
    "validation_fraction": Allowed((AUTO,), float, 0, 1, "()"),
    "n_iter_no_change": Allowed((AUTO,), int, 1),
    "tol": Allowed((), float),
    "warm_start": Allowed((True, False)),
}

TREE_PARAMETERS = {
    "preset": Allowed(("accurate", "plain")),
    "n_estimators": Allowed((AUTO,), int, 1),
    "learning_rate": Allowed((AUTO,), float, ends="()"),
    "max_depth": Allowed((AUTO, None), int, 1, hint=" None is no limit."),
    "max_leaves": Allowed((AUTO, None), int, 2, hint=" None is no limit."),
    "grow_policy": Allowed((AUTO, "depthwise", "lossguide", "symmetric", "mixed")),
    "small_tree_rounds": Allowed((AUTO,), int),
    "max_bin": Allowed((), int, 3, 65_536, "[]"),
    "min_child_weight": Allowed((AUTO,), float),
    "min_samples_leaf": Allowed((None,), float, 1e-100, 1e100, "[]"),
    "min_split_gain": Allowed((), float),
    "reg_lambda": Allowed((AUTO,), float),
    "reg_alpha": Allowed((), float),
    "max_delta_step": Allowed((AUTO, None), float),
    "subsample": _SHARE,
    "colsample_bytree": _SHARE,
    "colsample_bynode": _SHARE,
    "random_cuts": Allowed((AUTO,), float, 0, 1, "[]"),
    "min_level_count": Allowed((AUTO,), int, 1),
    "target_encoding_above": Allowed((AUTO, None), int),
    "target_encoding_pairs": Allowed((AUTO,), int),
    "target_encoding_joint": Allowed((AUTO, True, False)),
    "target_encoding_copies": Allowed((AUTO,), int, 1, 16, "[]"),
    **_STOPPING,
    "refit": Allowed((AUTO, True, False)),
    "refit_stride": Allowed((AUTO,), int, 1, 100, "[]"),
    "refit_shrink": Allowed((AUTO, True, False)),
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
_SHAPES_OF_LOSS = {
    "huber_delta": Allowed((AUTO,), float, 0, 1e100, "(]", lists=True),
    "tweedie_power": Allowed((), float, 1, 2, "()"),
}
REGRESSION_LOSS = {
    "loss": Allowed(loss_names("regressor"), callables=True),
    "quantile": Allowed((), float, 0, 1, "()", lists=True),
    **_SHAPES_OF_LOSS,
}
CLASS_LOSS = {"loss": Allowed(loss_names("classifier"), callables=True)}
RANKING_LOSS = {"loss": Allowed(loss_names("ranker"), callables=True)}
# Descent needs the loss's value, and its curvature.
_SMOOTH = [each for each in loss_names("regressor") if not loss_types()[each].has_quantile_leaves]
LINEAR_REGRESSION_LOSS = {"loss": Allowed(tuple(_SMOOTH)), **_SHAPES_OF_LOSS}
LINEAR_CLASS_LOSS = {"loss": Allowed(loss_names("classifier"))}
RANDOM_STATE = Allowed((None,), int, 0, 2**64, also=" or a RandomState")
VERBOSE = Allowed((True, False), int)
CLASS_WEIGHT = Allowed((), float)


def check_parameters(estimator: Any, allowed: dict[str, Allowed]) -> dict[str, Any]:
    return {name: rule.check(name, getattr(estimator, name)) for name, rule in allowed.items()}


def check_random_state(value: Any) -> Any:
    if isinstance(value, np.random.RandomState):
        return value
    return RANDOM_STATE.check("random_state", value)


def check_eval_metric(value: Any) -> list[Any]:
    metrics = _as_list(value)
    if not all(isinstance(each, str) or callable(each) for each in metrics):
        raise ValueError(
            f"eval_metric must be None, a name, a callable, or a list of those; got {value!r}."
        )
    return metrics


def check_callbacks(value: Any) -> list[Any]:
    callbacks = _as_list(value)
    for each in callbacks:
        if not (isinstance(each, Callback) or callable(each)) or isinstance(each, type):
            raise TypeError(
                f"callbacks must hold functions or instances of gbdt_sk.callbacks.Callback; got "
                f"{each!r}."
            )
    return callbacks


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
