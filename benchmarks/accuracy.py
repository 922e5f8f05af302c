"""Test error at default settings beside LightGBM's, on a folder of Parquet tables.

Each table's label is its column `target`. The folder's manifest.json lists each table's `name`
and `task` ("regression", or anything else for classification).
"""

import argparse
import json
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict

from gbdt_sk import GBDTClassifier, GBDTRegressor


def cross_validated_error(model: Any, X: pd.DataFrame, y: np.ndarray, is_regression: bool) -> float:
    folds = (KFold if is_regression else StratifiedKFold)(3, shuffle=True, random_state=1)
    if is_regression:
        return root_mean_squared_error(y, cross_val_predict(model, X, y, cv=folds))
    return log_loss(y, cross_val_predict(model, X, y, cv=folds, method="predict_proba"))


def error_ratio(table: pd.DataFrame, is_regression: bool) -> float:
    y = table.pop("target")
    y = y.to_numpy(float) if is_regression else pd.factorize(y)[0]
    ours = GBDTRegressor() if is_regression else GBDTClassifier()
    theirs = (lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier)(verbose=-1)
    renamed = table.set_axis(range(table.shape[1]), axis=1)  # LightGBM refuses some names
    our_error = cross_validated_error(ours, table, y, is_regression)
    return our_error / cross_validated_error(theirs, renamed, y, is_regression)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    ratios = []
    for entry in json.loads((folder / "manifest.json").read_text()):
        frame = pd.read_parquet(folder / f"{entry['name']}.parquet")
        ratios.append(error_ratio(frame, entry["task"] == "regression"))
        print(f"{entry['name']:24} {ratios[-1]:.3f}", flush=True)
    wins = sum(ratio < 1 for ratio in ratios)
    print(
        f"lower on {wins} of {len(ratios)}, median {np.median(ratios):.3f}, worst {max(ratios):.3f}"
    )
