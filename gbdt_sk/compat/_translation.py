"""Turning another library's parameters into ours, so that none is passed over."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from gbdt_sk._data.messages import quote, warn_user
from gbdt_sk._data.spellings import is_flag, read_number
from gbdt_sk._estimators.parameters import Allowed
from gbdt_sk._estimators.trees import GBDTRegressor

_MAX_BYTE_BINS = 256
_NUMBER = Allowed((), float)
_WHOLE = Allowed((), int, -(2**63), 2**64)


def split_aliases(text: str) -> dict[str, list[str]]:
    """Read groups such as "name=alias=alias", with space between them."""
    return {group.partition("=")[0]: group.split("=") for group in text.split()}


@dataclass
class Translation:
    """One estimator's parameters. Each is taken out as it is translated into `ours`."""

    follows_lightgbm: ClassVar[bool] = False  # see `FitRequest`
    estimator_name: str
    given: dict[str, Any]
    defaults: Mapping[str, Any]
    aliases: Mapping[str, list[str]]  # of several that are given, the first counts
    ours: dict[str, Any] = field(
        default_factory=lambda: {"preset": "plain", "early_stopping": False}
    )
    base_score: float | None = None  # a raw score

    def __post_init__(self) -> None:
        self.given = {
            name: _parse(value) for name, value in self.given.items() if value is not None
        }
        self._spellings: dict[str, str] = {}

    def take(self, name: str, default: Any = None) -> Any:
        found = {
            each: self.given.pop(each)
            for each in self.aliases.get(name, [name])
            if each in self.given
        }
        self._spellings[name], value = next(iter(found.items()), (name, default))
        for other, ignored in found.items():
            if not (_is_same(ignored, value) or _is_same(ignored, self.defaults.get(other))):
                warn_user(
                    f"{other}={quote(ignored)} is ignored, since {self._spellings[name]}="
                    f"{quote(value)} is another name for it. Give only one."
                )
        return value

    def take_checked(self, name: str, default: Any, rule: Allowed = _NUMBER) -> Any:
        value = self.take(name, default)
        return value if value is None else rule.check(self._spellings[name], value)

    def copy(self, **by_our_name: tuple[str, Any]) -> None:
        """Take parameters that only differ in their names, each with its default."""
        for ours, (theirs, default) in by_our_name.items():
            self.ours[ours] = self.take_checked(theirs, default, GBDTRegressor._allowed[ours])

    def copy_limits(self, **by_our_name: tuple[str, int]) -> None:
        """The same, where zero or less is no limit."""
        for ours, (theirs, default) in by_our_name.items():
            value = self.take(theirs, default)
            value = None if isinstance(value, int | float | np.number) and value <= 0 else value
            self.ours[ours] = GBDTRegressor._allowed[ours].check(self._spellings[theirs], value)

    def copy_max_bin(self, default: int) -> None:
        """Ours counts the bin of missing values. One bin less is worth staying within a byte."""
        theirs = self.take_checked("max_bin", default, Allowed((), int, 2, 65_536))
        self.ours["max_bin"] = theirs + (theirs != _MAX_BYTE_BINS)

    def copy_seeds(self, *names: str) -> None:
        """All draws have one seed, which each of these changes."""
        seed = 0
        for name in reversed(names):
            value = self.take(name, 0)
            if isinstance(value, np.random.Generator | np.random.RandomState):
                value = int.from_bytes(value.bytes(4), "little")
            seed = (seed * 1_000_003 + _WHOLE.check(self._spellings[name], value)) % 2**64
        self.ours["random_state"] = seed

    def scale_hessians(self, factor: float) -> None:
        """Grow the same trees as a library whose hessians are this many times ours."""
        for name in ("learning_rate", "min_child_weight", "reg_lambda", "cat_smooth", "cat_l2"):
            self.ours[name] = self.ours.get(name, 0.0) / factor
        for name in ("min_split_gain", "max_delta_step"):
            self.ours[name] = self.ours[name] and self.ours[name] * factor

    def take_classes(self, n_classes: int, is_softmax: bool, factor: float) -> None:
        """Follow a softmax whose hessians are `factor` times ours, and check `num_class`."""
        stated = self.take_checked("num_class", n_classes, _WHOLE)
        if is_softmax and n_classes == 2 < stated:
            raise self.refusal("num_class", stated, "y has only two classes.")
        if not is_softmax:
            return
        self.scale_hessians(factor)
        if n_classes == 2:  # one tree does the work of two
            self.ours["learning_rate"] *= 2
        for name, idle in (("scale_pos_weight", 1), ("is_unbalance", False)):
            if self.take(name, idle) != idle:
                warn_user(f"{name} has no effect on a multiclass objective, in either library.")

    def choose(self, name: str, value: Any, choices: Collection[str]) -> str:
        if not isinstance(value, str) or value not in choices:
            raise self.refusal(name, value, f"It takes: {', '.join(choices)}.")
        return value

    def refusal(self, name: str, value: Any, advice: str = "") -> ValueError:
        problem = f"{self.estimator_name} of gbdt_sk cannot honour {name}={quote(value)}."
        return ValueError(f"{problem} {advice}".strip())

    def finish(self, internal: str, neutral: Mapping[str, Any]) -> None:
        """Drop what shapes no model, or has the value that turns it off. Refuse the rest."""
        for name in internal.split():
            for each in self.aliases.get(name, [name]):
                self.given.pop(each, None)
        for name, off in neutral.items():
            if not _is_same(value := self.take(name, off), off):
                raise self.refusal(self._spellings[name], value, f"It takes only {off!r}.")
        for name, value in self.given.items():
            raise self.refusal(name, value, "It has no such parameter, or none for this task.")


def _parse(value: Any) -> Any:
    """Both libraries also take numbers and flags as text."""
    reading = read_number(value) if isinstance(value, str) else None
    return value if reading is None else bool(reading.value) if is_flag(value) else reading.value


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (np.isscalar(first) and np.isscalar(second) and bool(first == second))


def to_device(device: Any, ordinal: Any = None) -> Any:
    """Both libraries also call a GPU "gpu", and may give its number apart."""
    device = device.replace("gpu", "cuda") if isinstance(device, str) else device
    has_ordinal = isinstance(ordinal, Integral) and int(ordinal) >= 0
    return f"cuda:{ordinal}" if device == "cuda" and has_ordinal else device
