"""Typed access to a document that may be damaged. Every failure names the field."""

import math
from typing import Any

import numpy as np

from gbdt_sk._utils import AnyArray
from gbdt_sk.exceptions import ModelFormatError

SCALARS = (str, int, float, bool)
_ITEM_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {int, float}}


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise ModelFormatError(f"The model is invalid: {problem}.")


def record(value: Any, name: str, *keys: str) -> list[Any]:
    """Return the values of an object that has exactly these keys."""
    require(isinstance(value, dict), f"{name} is not an object")
    require(value.keys() == set(keys), f"{name} must have exactly the fields {', '.join(keys)}")
    return [value[key] for key in keys]


def is_scalar(value: Any, *types: type) -> bool:
    return type(value) in types and (type(value) is not float or math.isfinite(value))


def items(value: Any, name: str, *types: type) -> list[Any]:
    require(type(value) is list, f"{name} is not a list")
    require(all(is_scalar(item, *types) for item in value), f"{name} has an item of the wrong type")
    return list(value)


def array(value: Any, name: str, dtype: Any, length: int | None = None) -> AnyArray:
    """Return a new, finite 1-D array from a list (a file's) or an array (a pickle's)."""
    dtype = np.dtype(dtype)
    if isinstance(value, np.ndarray):
        is_right = value.ndim == 1 and np.can_cast(value.dtype, dtype, "equiv")
    else:
        is_right = type(value) is list and set(map(type, value)) <= _ITEM_TYPES[dtype.kind]
    require(is_right, f"{name} is not a list of {dtype.name}")
    require(length in (None, len(value)), f"{name} has {len(value)} items instead of {length}")
    try:
        with np.errstate(over="ignore"):
            result = np.array(value, dtype)
    except OverflowError:
        raise ModelFormatError(f"The model is invalid: {name} overflows {dtype.name}.") from None
    require(np.isfinite(result).all(), f"{name} is not finite")
    return result
