"""Tables for the scripts, and the comparison of what a script gives with each library."""

import re
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd

from gbdt_sk import compat
from tests.tables import to_classes, uniform


def make_data(n_rows=3000):
    """Few distinct values, so that every library has the same bins."""
    X = pd.DataFrame(np.floor(uniform("X", n_rows, 6) * 24) / 24, columns=list("abcdef"))
    signal = 3 * X["a"] + 4 * X["b"] * X["c"] - 2 * abs(X["d"] - 0.5)
    return X, signal.to_numpy() + uniform("noise", n_rows, 3).sum(axis=1)


X, Y = make_data()
TRAIN, TEST = X[:2000], X[2000:]
TARGETS = {
    "amounts": Y + 1,
    "counts": np.floor(Y * Y / 8),
    "binary": to_classes(Y, 2),
    "rare": (to_classes(Y, 6) == 5).astype(int),
    "classes": np.minimum(to_classes(Y, 5), 2),
    "grades": np.maximum(to_classes(Y, 8) - 4, 0),
}
WEIGHTS = 0.5 + uniform("weights", 3000)


def split(target):
    y = TARGETS[target]
    return SimpleNamespace(y=y[:2000], test=y[2000:], pair=(TEST, y[2000:]))


def run_both(script, library):
    """Return what a script gives with our classes, and with the library's."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = script(library)
    return script(compat), theirs


def assert_alike(ours, theirs, rtol, path="result"):
    """The same keys and shapes, and numbers that differ by this share of their size."""
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs), path
        for key in theirs:
            assert_alike(ours[key], theirs[key], rtol, f"{path}[{key!r}]")
        return
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert ours.shape == theirs.shape, path
    if theirs.dtype.kind == "f":
        assert np.abs(ours - theirs).mean() <= rtol * np.abs(theirs).mean(), (path, ours, theirs)
    else:
        assert ours.tolist() == theirs.tolist(), path


def name_case(value):
    """Name a test's parameter without the addresses of its functions."""
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(value))
