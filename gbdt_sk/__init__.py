"""Gradient boosting for scikit-learn: the same model, bit for bit, on the CPU and the GPU."""

from gbdt_sk import exceptions
from gbdt_sk._estimators.linear import LinearBooster, LinearBoosterClassifier
from gbdt_sk._estimators.loading import load_model
from gbdt_sk._estimators.trees import GBDTClassifier, GBDTRegressor
from gbdt_sk._version import __version__

__all__ = [
    "GBDTClassifier",
    "GBDTRegressor",
    "LinearBooster",
    "LinearBoosterClassifier",
    "__version__",
    "exceptions",
    "load_model",
]
