"""Gradient boosting for scikit-learn: the same model, bit for bit, on the CPU and the GPU."""

from gbdt_sk import callbacks, exceptions
from gbdt_sk._estimators.functions import load_model, show_versions, warm_up
from gbdt_sk._estimators.linear import LinearBooster, LinearBoosterClassifier
from gbdt_sk._estimators.ranker import GBDTRanker
from gbdt_sk._estimators.survival import GBDTSurvival
from gbdt_sk._estimators.trees import GBDTClassifier, GBDTRegressor
from gbdt_sk._version import __version__

__all__ = [
    "GBDTClassifier",
    "GBDTRanker",
    "GBDTRegressor",
    "GBDTSurvival",
    "LinearBooster",
    "LinearBoosterClassifier",
    "__version__",
    "callbacks",
    "exceptions",
    "load_model",
    "show_versions",
    "warm_up",
]
