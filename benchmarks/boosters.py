"""Linear leaves, DART, random forests, expectiles and soft labels, beside the peers."""

import argparse
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from lightgbm import LGBMRegressor
from scipy.special import expit
from sklearn.model_selection import train_test_split
from workloads import Workload, make_table
from xgboost import XGBRegressor, XGBRFRegressor

from gbdt_sk import GBDTRegressor

SHARED = {"learning_rate": 0.1, "max_depth": 6, "reg_lambda": 1}
SAMPLED = {"subsample": 0.8, "colsample_bynode": 0.8}
LIGHTGBM = SHARED | {"num_leaves": 64, "verbose": -1}


def ours(**params: Any) -> GBDTRegressor:
    return GBDTRegressor(preset="plain", **params)


def races() -> Iterator[tuple[str, GBDTRegressor, Any]]:
    yield "Linear leaves", ours(linear_tree=True), LGBMRegressor(linear_tree=True, **LIGHTGBM)
    yield "DART", ours(drop_rate=0.1), LGBMRegressor(boosting_type="dart", **LIGHTGBM)
    dart = XGBRegressor(booster="dart", rate_drop=0.1, skip_drop=0.5, **SHARED)
    yield "DART", ours(drop_rate=0.1), dart
    forest = ours(n_estimators=1, learning_rate=1, num_parallel_tree=100, reg_lambda=0, **SAMPLED)
    yield "A random forest", forest, XGBRFRegressor()
    boosted = SHARED | SAMPLED | {"n_estimators": 25, "num_parallel_tree": 4}
    yield "Boosted forests", ours(**boosted), XGBRegressor(**boosted)
    expectile = XGBRegressor(objective="reg:expectileerror", expectile_alpha=0.8, **SHARED)
    yield "An expectile", ours(loss="expectile", expectile=0.8), expectile
    soft = LGBMRegressor(objective="cross_entropy", **LIGHTGBM)
    yield "Soft labels", ours(loss="cross_entropy"), soft


def loss_of(model: GBDTRegressor, y: np.ndarray, predicted: np.ndarray) -> float:
    if model.loss == "cross_entropy":
        return -np.mean(y * np.log(predicted) + (1 - y) * np.log1p(-predicted))
    weights = np.where(y > predicted, model.expectile, 1 - model.expectile)
    return np.mean(weights * (y - predicted) ** 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    rows = parser.parse_args().rows
    warnings.simplefilter("ignore")
    table, amounts = make_table(Workload(0, 28, 0, classes=0), rows + 50_000)
    print("| Model | gbdt_sk | Peer | Speed | Test loss, ours over its |")
    for name, model, peer in races():
        targets = expit(amounts - amounts.mean()) if model.loss == "cross_entropy" else amounts
        X, X_test, y, y_test = train_test_split(table, targets, train_size=rows, shuffle=False)
        seconds, losses = [], []
        for each in (model, peer):
            each.fit(X[:500], y[:500])  # compile and load
            time.sleep(0.1)  # idle threads spin for a while
            start = time.perf_counter()
            each.fit(X, y)
            seconds.append(time.perf_counter() - start)
            losses.append(loss_of(model, y_test, each.predict(X_test)))
        library = "LightGBM" if isinstance(peer, LGBMRegressor) else "XGBoost"
        print(
            f"| {name} | {seconds[0]:.2f} s | {library} {seconds[1]:.2f} s | "
            f"{seconds[1] / seconds[0]:.1f}x | {losses[0] / losses[1]:.3f} |",
            flush=True,
        )
