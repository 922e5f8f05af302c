"""What a bug report needs."""

import os
import platform
from importlib import metadata

from gbdt_sk._version import __version__

_REQUIRED = ("numpy", "scipy", "scikit-learn", "numba", "llvmlite", "narwhals", "joblib", "tqdm")
_OPTIONAL = (
    *("cupy", "cupy-cuda12x", "cupy-cuda13x", "torch", "pandas", "polars", "pyarrow"),
    *("dask", "distributed", "matplotlib", "onnx", "skl2onnx", "shap"),
)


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
