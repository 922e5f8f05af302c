"""The public functions: opening a model file, compiling ahead of time, and listing versions."""

import os
import platform
from importlib import metadata
from typing import Any

import numpy as np

from gbdt_sk._backends import parse_device, resolve_context, select
from gbdt_sk._estimators.linear import LinearBooster, LinearBoosterClassifier
from gbdt_sk._estimators.ranker import GBDTRanker
from gbdt_sk._estimators.saving import load_estimator
from gbdt_sk._estimators.survival import GBDTSurvival
from gbdt_sk._estimators.trees import GBDTClassifier, GBDTRegressor
from gbdt_sk._losses import all_loss_kernels
from gbdt_sk._version import __version__

ESTIMATORS = {
    cls.__name__: cls
    for cls in (
        *(GBDTClassifier, GBDTRanker, GBDTRegressor, GBDTSurvival),
        *(LinearBooster, LinearBoosterClassifier),
    )
}

_REQUIRED = ("numpy", "scipy", "scikit-learn", "numba", "llvmlite", "narwhals", "joblib", "tqdm")
_OPTIONAL = (
    *("cupy", "cupy-cuda12x", "cupy-cuda13x", "torch", "pandas", "polars", "pyarrow"),
    *("dask", "distributed", "matplotlib", "onnx", "skl2onnx", "shap"),
)


def load_model(path: str | os.PathLike[str], *, device: str = "cpu") -> Any:
    """Open a file that `save_model` wrote. No code in the file is run, and no GPU is touched.

    Parameters
    ----------
    path : str or path-like
    device : str, default="cpu"
        The device that the estimator will use. A file never chooses one.

    Returns
    -------
    estimator
        A fitted estimator of the class that was saved.

    Raises
    ------
    gbdt_sk.exceptions.ModelFormatError
        If the file is damaged, over a limit, or from a newer version.
    """
    parse_device(device)
    return load_estimator(path, ESTIMATORS, device)


def warm_up(*, device: str = "cpu") -> None:
    """Compile every kernel into the disk cache, so that no later process waits for that.

    A wheel has the CPU's kernels already. For a GPU or an editable install, run it when building a
    container image. The cache serves only processors of the same kind.

    Parameters
    ----------
    device : str, default="cpu"
        A GPU's kernels are compiled in addition to the CPU's.
    """
    for context in (resolve_context(device, 1), resolve_context("cpu", 1)):
        with select(context) as backend:
            backend.compile_all(all_loss_kernels())
    # CuPy compiles its own routines as they are first called.
    X = np.arange(40.0).reshape(20, 2)
    for weights in (None, 1 + X[:, 0]):
        GBDTClassifier(n_estimators=1, device=device).fit(X, X[:, 0] > 9, weights).predict_proba(X)


def show_versions() -> None:
    """Print the system and the libraries' versions. It imports none of them, and touches no GPU."""
    facts = {
        "gbdt_sk": __version__,
        "Python": f"{platform.python_implementation()} {platform.python_version()}",
        "Platform": platform.platform(),
        "CPUs": str(os.cpu_count()),
    }
    for name in _REQUIRED + _OPTIONAL:
        try:
            facts[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            if name in _REQUIRED:
                facts[name] = "unknown"
    for name, value in facts.items():
        print(f"{name}: {value}")
