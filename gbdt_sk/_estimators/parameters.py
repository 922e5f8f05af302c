"""What each parameter may be. Checking also turns NumPy scalars into plain values."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from types import NoneType
from typing import Any, Literal, TypeAlias, get_args, get_origin

import numpy as np

from gbdt_sk._losses import CUSTOM
from gbdt_sk._training.presets import AUTO
from gbdt_sk.callbacks import Callback

Auto: TypeAlias = Literal["auto"]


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
    members: tuple[str, ...] = ()  # what a list may hold in place of numbers
    callables: bool = False  # which become CUSTOM

    @classmethod
    def of(cls, annotation: Any, choices: tuple[str, ...] = (), **limits: Any) -> "Allowed":
        """Allow what a type annotation does, within limits. Of text, allow only `choices`."""
        types = get_args(annotation) or [annotation]
        origins = {get_origin(each) for each in types}
        return cls(
            (AUTO,) * (Auto in types)
            + choices
            + (None,) * (NoneType in types)
            + (True, False) * (bool in types),
            int if int in types else float if float in types else None,
            lists=Sequence in origins,
            callables=Callable in origins,
            **limits,
        )

    def check(self, name: str, value: Any) -> Any:
        """Return the value as a plain one, or raise an error that names the parameter."""
        if self.callables and (callable(value) or (isinstance(value, str) and value == CUSTOM)):
            return CUSTOM
        if self.members and isinstance(value, str | list | tuple | set | frozenset | np.ndarray):
            listed = (
                np.ravel(value).tolist() if isinstance(value, str | np.ndarray) else list(value)
            )
            if all(isinstance(each, str) and each in self.members for each in listed):
                return [each for each in self.members if each in listed]
        elif self.lists and (isinstance(value, list | tuple) or np.ndim(value) == 1) and len(value):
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
        if self.members:
            options.append(f"a list of any of {', '.join(map(json.dumps, self.members))}")
        return " or ".join(options + ["a callable"] * self.callables)


RANDOM_STATE = Allowed((None,), int, 0, 2**64, also=" or a RandomState")
VERBOSE = Allowed((True, False), int)
CLASS_WEIGHT = Allowed((), float)


def check_parameters(estimator: Any) -> dict[str, Any]:
    """Return the checked values of the parameters that shape the model."""
    allowed = estimator._allowed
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
