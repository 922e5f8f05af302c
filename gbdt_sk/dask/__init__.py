"""Estimators that train on a dask.distributed cluster, and give the model of one machine."""

from gbdt_sk.dask._estimators import (
    DaskGBDTClassifier,
    DaskGBDTRegressor,
    DaskLinearBooster,
    DaskLinearBoosterClassifier,
)

__all__ = [
    "DaskGBDTClassifier",
    "DaskGBDTRegressor",
    "DaskLinearBooster",
    "DaskLinearBoosterClassifier",
]
