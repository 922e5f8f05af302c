"""Losses, one to a module, and the metrics. `base.py` says what a loss must have."""

import functools
import importlib
import inspect
import pkgutil
from dataclasses import dataclass
from itertools import chain, product

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends import Backend
from gbdt_sk._backends.scored import LossKernel, ScoredData
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._losses.base import SURVIVAL, Loss
from gbdt_sk._utils import FloatArray

# What stands for the user's own function wherever only plain values can.
CUSTOM = "custom"
# The parameters of losses whose defaults come from the rows.
SCALES = "huber_delta", "aft_scale"


@functools.cache
def loss_types() -> dict[str, type[Loss]]:
    """Return every loss by its name. They are found, so that a new one needs no listing."""
    modules = pkgutil.iter_modules(__path__, f"{__name__}.")
    found = (vars(importlib.import_module(each.name)).values() for each in modules)
    classes = filter(inspect.isclass, chain.from_iterable(found))
    return {each.name: each for each in classes if issubclass(each, Loss) and "name" in vars(each)}


def loss_names(estimator_kind: str) -> tuple[str, ...]:
    types = loss_types().values()
    return tuple(sorted(each.name for each in types if each.estimator_kind == estimator_kind))


def all_loss_kernels() -> list[LossKernel]:
    """Return what a backend must compile, to serve every loss."""
    shapes = [
        (each, 0) for each in loss_names("regressor") + loss_names("ranker") + loss_names(SURVIVAL)
    ]
    shapes += product(loss_names("classifier"), (2, 3))
    return [*{loss_types()[name](n_classes=n_classes).kernel for name, n_classes in shapes}]


@dataclass(frozen=True, kw_only=True)
class LossSettings:
    """The parameters that choose and shape a loss. A list has a value for each output."""

    loss: str
    quantile: float | list[float] = 0.5
    huber_delta: float | list[float] = 1.0
    tweedie_power: float = 1.5
    expectile: float = 0.5
    aft_scale: float = 1.0

    @property
    def loss_type(self) -> type[Loss]:
        return loss_types()[self.loss]

    def make_losses(self, n_classes: int, n_targets: int | None) -> list[Loss]:
        """Return a loss for each target."""
        key, count = self.loss_type.parameter_name, n_targets or 1
        given = getattr(self, key) if key else self.loss_type.parameter
        values = given if isinstance(given, list) else [given] * count
        if len(values) != count:
            raise ValueError(f"{key} has {len(values)} values, for {count} output(s).")
        return [self.loss_type(value, n_classes) for value in values]


def best_constants(backend: Backend, data: EncodedData, losses: list[Loss]) -> FloatArray:
    heads = [(loss, loss.select(data, head)) for head, loss in enumerate(losses)]
    return np.concatenate([loss.best_constant(rows, backend) for loss, rows in heads])


def score_rows(
    backend: Backend,
    data: EncodedData,
    losses: list[Loss],
    base_scores: FloatArray,
    *,
    trains: bool,
) -> ScoredData:
    """Put the rows' labels on the device, with scores that start at the offsets plus these."""
    fill, kernels = losses[0].make_fill(data, backend), [loss.kernel for loss in losses]
    data = losses[0].for_kernel(data, backend)
    return ScoredData(backend, data, kernels, base_scores, trains=trains, fill=fill)


def mean_losses(
    backend: Backend, data: EncodedData, losses: list[Loss], base_scores: FloatArray
) -> list[float]:
    """Return each head's mean loss, where the scores are the offsets plus `base_scores`."""
    scored = score_rows(backend, data, losses, base_scores, trains=False)
    scored.evaluate()
    return scored.mean_losses()
