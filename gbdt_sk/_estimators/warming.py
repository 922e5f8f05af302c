"""Compiling ahead of time."""

import numpy as np

from gbdt_sk._backends import select
from gbdt_sk._estimators.trees import GBDTClassifier
from gbdt_sk._learner.context import resolve_context


def warm_up(*, device: str = "cpu") -> None:
    """Compile every kernel into the disk cache, so that no later process waits for that.

    Run it when building a container image. The cache serves only processors of the same kind.

    Parameters
    ----------
    device : str, default="cpu"
        A GPU's kernels are compiled in addition to the CPU's.
    """
    for context in (resolve_context(device, 1), resolve_context("cpu", 1)):
        with select(context) as backend:
            backend.compile_all()
    # CuPy compiles its own routines as they are first called.
    X = np.arange(40.0).reshape(20, 2)
    for weights in (None, 1 + X[:, 0]):
        GBDTClassifier(n_estimators=1, device=device).fit(X, X[:, 0] > 9, weights).predict_proba(X)
