"""Coverage, width and likelihood beside the peers', on the tables that accuracy.py reads."""

import argparse
import warnings
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
from accuracy import Table, read_tables
from scipy.stats import norm
from sklearn.model_selection import train_test_split

from gbdt_sk import GBDTClassifier, GBDTRegressor

COVERAGE = 0.9
MODELS: dict[str, dict[str, Any]] = {
    "default": {},
    "normal": {"loss": "normal"},
    "quantiles": {"loss": "quantile", "quantile": [0.05, 0.95]},
}


def as_numbers(X: pd.DataFrame) -> np.ndarray:
    """For the peers that take neither categories nor missing values."""
    X = X.assign(**{name: each.cat.codes for name, each in X.select_dtypes("category").items()})
    return X.astype(float).fillna(X.median()).to_numpy()


def split(table: Table, X: Any) -> list[Any]:
    strata = None if table.is_regression else table.y
    return train_test_split(X, table.y, random_state=table.seeds[0], stratify=strata)


def describe(name: str, intervals: np.ndarray, y: np.ndarray) -> dict[str, float]:
    low, high = intervals.T
    return {f"{name} covers": np.mean((low <= y) & (y <= high)), name: np.mean(high - low)}


def ours(table: Table) -> dict[str, float]:
    X, X_test, y, y_test = split(table, table.X)
    found = {"test rows": float(len(y_test))}
    if not table.is_regression:
        sets = GBDTClassifier().fit(X, y).predict_set(X_test, COVERAGE)
        return found | {"default covers": sets[np.arange(len(y_test)), y_test].mean()}
    for name, params in MODELS.items():
        model = GBDTRegressor(**params).fit(X, y)
        found |= describe(name, model.predict_interval(X_test, COVERAGE), y_test)
        if name == "normal":
            found["likelihood"] = norm.logpdf(
                y_test, *model.predict(X_test, return_std=True)
            ).mean()
    return found


def peers(table: Table) -> dict[str, float]:
    """Each sets a fifth of the training rows aside, to stop on or to conformalize with."""
    import catboost
    import lightgbm
    import ngboost
    from mapie.regression import ConformalizedQuantileRegressor

    X, X_test, y, y_test = split(table, as_numbers(table.X))
    X, X_spare, y, y_spare = train_test_split(X, y, test_size=0.2, random_state=0)
    quantiles = lightgbm.LGBMRegressor(objective="quantile", alpha=0.5, verbose=-1)
    mapie = ConformalizedQuantileRegressor(quantiles, confidence_level=COVERAGE)
    intervals = mapie.fit(X, y).conformalize(X_spare, y_spare).predict_interval(X_test)[1]
    found = describe("MAPIE", intervals[:, :, 0], y_test)
    cat = catboost.CatBoostRegressor(
        loss_function="RMSEWithUncertainty", verbose=0, allow_writing_files=False
    )
    means, variances = cat.fit(X, y, eval_set=(X_spare, y_spare)).predict(X_test).T
    found["CatBoost"] = norm.logpdf(y_test, means, np.sqrt(variances)).mean()
    natural = ngboost.NGBRegressor(verbose=False, random_state=0)
    natural.fit(X, y, X_val=X_spare, Y_val=y_spare, early_stopping_rounds=50)
    found["NGBoost"] = natural.pred_dist(X_test).logpdf(y_test).mean()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = {}
    for table in read_tables(arguments.folder, arguments.seed):
        has_peers = table.is_regression and table.kind == "plain"
        rows[table.name] = ours(table) | (peers(table) if has_peers else {})
    results = pd.DataFrame(rows).T
    print(results.round(3).to_string())
    raced = results.dropna(subset="MAPIE")
    for name in MODELS:
        print(f"Median width of {name} over MAPIE's: {median(raced[name] / raced['MAPIE']):.2f}")
    for peer in ("CatBoost", "NGBoost"):
        print(
            f"Likelier than {peer} on {(raced['likelihood'] > raced[peer]).sum()} of {len(raced)}"
        )


if __name__ == "__main__":
    main()
