"""Imported once by the process that forks the workers, so that each starts ready to fit."""

import dask.dataframe  # noqa: F401

import gbdt_sk.dask._supervisor  # noqa: F401
from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBoosterClassifier
from tests.tables import mixed_frame, to_classes

frame, y = mixed_frame(300)
GBDTRegressor(n_estimators=2, subsample=0.8, n_jobs=1).fit(frame, y)
GBDTClassifier(n_estimators=2, n_jobs=1).fit(frame, to_classes(y, 3))
LinearBoosterClassifier(n_estimators=2, tol=0, n_jobs=1).fit(frame[["x0"]], to_classes(y, 3))
