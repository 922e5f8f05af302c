"""Scalar maths and sequential logic, written once for both devices.

numba compiles these functions for the CPU, and `cuda/runtime/translate.py` turns them into CUDA
text, so both devices do the same operations in the same order. That module lists the part of
Python that they may use. Those that take only numbers also run as plain Python.
"""

import inspect

from gbdt_sk._backends.maths import (
    binning,
    elementary,
    growth,
    hashing,
    linear,
    links,
    ranking,
    trees,
)

FUNCTIONS = [
    function
    for module in (elementary, hashing, links, linear, ranking, binning, trees, growth)
    for function in vars(module).values()
    if inspect.isfunction(function) and function.__module__ == module.__name__
]
