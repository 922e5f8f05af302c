"""Estimators in model files: which class, and with which parameters."""

import os
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from numbers import Integral
from typing import Any

import numpy as np

from gbdt_sk._backends import count_threads
from gbdt_sk._data.names import to_header
from gbdt_sk._data.scalars import content_of_type, to_category
from gbdt_sk._estimators import parameters
from gbdt_sk._estimators.labels import check_class_weight
from gbdt_sk._estimators.splitters import check_cv
from gbdt_sk._losses import CUSTOM
from gbdt_sk._model.document import stamp, unstamp, write_model
from gbdt_sk._model.files import SCALARS, is_scalar, items, read_file, require, write_file
from gbdt_sk._model.fitted import Model
from gbdt_sk.exceptions import ModelFormatError

_MAX_DEPTH = 2  # a list of lists
_UPGRADE = "If a newer gbdt_sk wrote it, upgrade"


def save_estimator(estimator: Any, model: Model, path: str | os.PathLike[str]) -> None:
    # A subclass of the user's is saved as the class of ours that it extends.
    public = next(cls for cls in type(estimator).__mro__ if cls.__module__ == "gbdt_sk")
    _check_all(estimator)
    names = [name for name in public().get_params() if name != "device"]
    values = {name: _without_code(name, getattr(estimator, name)) for name in names}
    params = {name: _write_param(name, _with_headers(name, each)) for name, each in values.items()}
    write_file(path, stamp(estimator=public.__name__, params=params, model=write_model(model)))


def load_estimator(path: str | os.PathLike[str], classes: Mapping[str, Any], device: str) -> Any:
    content = read_file(path)
    if isinstance(content, dict) and "fingerprints" in content:
        raise ModelFormatError("This is a checkpoint. Fit with Checkpoint(path, resume=True).")
    name, params, document = unstamp(content, "estimator", "params", "model")
    require(type(name) is str and name in classes, f"the estimator is unknown. {_UPGRADE}")
    estimator = classes[name](device=device)
    require(isinstance(params, dict), "params is not an object")
    unknown = sorted(params.keys() - (estimator.get_params().keys() - {"device"}))
    require(not unknown, f"it has the unknown parameters {unknown[:5]}. {_UPGRADE}")
    estimator.set_params(**{name: _read_param(name, value) for name, value in params.items()})
    try:
        _check_all(estimator)
    except ValueError as error:
        raise ModelFormatError(f"The model is invalid: {error}") from None
    estimator._load_model(document)
    return estimator


def _check_all(estimator: Any) -> None:
    """Check every parameter, as `fit` would."""
    parameters.check_parameters(estimator)
    parameters.check_eval_metric(estimator.eval_metric)
    parameters.check_random_state(estimator.random_state)
    check_cv(getattr(estimator, "cv", None))
    check_class_weight(getattr(estimator, "class_weight", None))
    parameters.VERBOSE.check("verbose", estimator.verbose)
    count_threads(estimator.n_jobs)


def _without_code(name: str, value: Any) -> Any:
    """Return a parameter's value without the functions and objects that a file cannot hold."""
    if name == "eval_metric" and not isinstance(value, str):
        metrics = parameters.check_eval_metric(value)
        return [each for each in metrics if isinstance(each, str)] or None
    if name == "cv":
        return value if isinstance(value, Integral) else None
    if name == "loss" and callable(value):
        return CUSTOM
    return None if name == "callbacks" else value


def _with_headers(name: str, value: Any) -> Any:
    """Return a parameter with columns that are named by tuples or dates, as fit also takes them."""

    def plain(column: Any) -> Any:
        is_time = content_of_type(type(column)) in ("datetime", "duration")
        return to_header(column) if is_time or isinstance(column, tuple) else column

    def each_of(values: Any, convert: Callable[[Any], Any]) -> Any:
        if isinstance(values, str | bytes | Mapping) or not np.iterable(values):
            return values
        converted = [convert(each) for each in values]
        return sorted(converted, key=str) if isinstance(values, set | frozenset) else converted

    if name == "monotonic_cst" and isinstance(value, Mapping):
        return {plain(column): direction for column, direction in value.items()}
    if name == "interaction_cst":
        return each_of(value, lambda group: each_of(group, plain))
    return each_of(value, plain) if name in ("categorical_features", "text_features") else value


def _write_param(name: str, value: Any, depth: int = 0) -> Any:
    if isinstance(value, np.random.RandomState):
        return None  # the seed that it gave is in resolved_params
    if isinstance(value, Mapping) and depth == 0:  # JSON's keys could only be text
        parts = {"keys": value.keys(), "values": value.values()}
        return {part: _write_param(name, each, _MAX_DEPTH - 1) for part, each in parts.items()}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Decimal | Fraction):  # a label, in class_weight
        value = to_category(value)
    if is_scalar(value, *SCALARS) or (value is None and depth == 0):
        return value
    if np.iterable(value) and not isinstance(value, bytes | Mapping) and depth < _MAX_DEPTH:
        listed = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        return [_write_param(name, item, depth + 1) for item in listed]
    raise TypeError(f"{name} holds {value!r}, which a model file cannot. Pickle the model.")


def _read_param(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        keys, values = (items(value.get(part), name, *SCALARS) for part in ("keys", "values"))
        require(len(keys) == len(values) and len(value) == 2, f"{name} is malformed")
        return dict(zip(keys, values, strict=True))
    if isinstance(value, list):
        for item in value:
            items(item if isinstance(item, list) else [item], name, *SCALARS)
    else:
        require(is_scalar(value, *SCALARS, type(None)), f"{name} is not finite")
    return value
