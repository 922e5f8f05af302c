"""Scalar maths and sequential logic, written once for both devices.

numba compiles these functions for the CPU, and `cuda/runtime/translate.py` turns them into CUDA
text, so both devices do the same operations in the same order. That module lists the part of
Python that they may use. Those that take only numbers also run as plain Python.
"""

import importlib
import inspect
from collections.abc import Callable
from typing import Any

# A function may call only those before it.
_MODULES: tuple[str, ...] = ("elementary", "hashing", "links", "linear", "ranking", "binning")
_MODULES += ("trees", "scales", "sampling", "categories", "growth", "intervention", "linear_leaves")
FUNCTIONS: list[Callable[..., Any]] = [
    function
    for module in (importlib.import_module(f"{__name__}.{name}") for name in _MODULES)
    for function in vars(module).values()
    if inspect.isfunction(function) and function.__module__ == module.__name__
]
