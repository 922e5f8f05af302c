"""Test error and fit time at default settings beside CatBoost's, on a folder of Parquet tables.

Each table's label is its column `target`. The folder's manifest.json lists each table's `name`
and `task` ("regression", or anything else for classification).
"""

import argparse
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from gbdt_sk import GBDTClassifier, GBDTRegressor

WITHOUT = {
    "refit": {"refit": False},
    "refit_stride": {"refit_stride": 1},
    "refit_shrink": {"refit_shrink": False},
    "random_cuts": {"random_cuts": 0},
    "mixed trees": {"grow_policy": "lossguide"},
    "small_tree_rounds": {"small_tree_rounds": 0},
    "target encoding": {"target_encoding_above": None},
    "pairs": {"target_encoding_pairs": 0},
    "joint effects": {"target_encoding_joint": False},
    "copies": {"target_encoding_copies": 1},
}


@dataclass
class Table:
    name: str
    X: pd.DataFrame
    y: np.ndarray
    is_regression: bool
    seeds: range

    def score(self, model: Any, X: pd.DataFrame) -> np.ndarray:
        """Return the mean error and the mean seconds of a fit."""
        results = []
        for seed in self.seeds:
            strata = None if self.is_regression else self.y
            X_fit, X_test, y_fit, y_test = train_test_split(
                X, self.y, random_state=seed, stratify=strata
            )
            start = time.perf_counter()
            model.fit(X_fit, y_fit)
            seconds = time.perf_counter() - start
            if self.is_regression:
                results.append((root_mean_squared_error(y_test, model.predict(X_test)), seconds))
            else:
                results.append((log_loss(y_test, model.predict_proba(X_test)), seconds))
        return np.mean(results, axis=0)

    def ours(self, **params: Any) -> GBDTRegressor | GBDTClassifier:
        return (GBDTRegressor if self.is_regression else GBDTClassifier)(**params)

    def score_catboost(self) -> np.ndarray:
        import catboost

        X = self.X.set_axis([f"f{index}" for index in range(self.X.shape[1])], axis=1)
        codes = {name: X[name].cat.codes for name in X.select_dtypes("category")}
        cls = catboost.CatBoostRegressor if self.is_regression else catboost.CatBoostClassifier
        model = cls(cat_features=list(codes), verbose=0, allow_writing_files=False)
        return self.score(model, X.assign(**codes))


def read_tables(folder: Path, seed: int, splits: int | None = None) -> Iterator[Table]:
    for entry in json.loads((folder / "manifest.json").read_text()):
        X = pd.read_parquet(folder / f"{entry['name']}.parquet")
        y, is_regression = X.pop("target"), entry["task"] == "regression"
        y = y.to_numpy(float) if is_regression else pd.factorize(y, sort=True)[0]
        seeds = range(seed, seed + (splits or (3 if len(y) < 10_000 else 1)))
        yield Table(entry["name"], X, y, is_regression, seeds)


def race(tables: list[Table]) -> None:
    results = []
    for table in tables:
        table.ours(n_estimators=2).fit(table.X, table.y)  # compiles
        ours, theirs = table.score(table.ours(), table.X), table.score_catboost()
        results.append((ours[0] / theirs[0], theirs[1] / ours[1]))
        error, speed = results[-1]
        print(f"| {table.name} | {error:.3f} | {ours[1]:.1f} s | {speed:.1f}x |", flush=True)
    errors, speeds = np.transpose(results)
    print(
        f"Lower on {(errors < 1).sum()} of {len(errors)}, median {np.median(errors):.4f}, worst "
        f"{errors.max():.3f}. Median speed {np.median(speeds):.1f}x."
    )


def ablate(tables: list[Table]) -> None:
    """Leave out the tables on which a technique changes no prediction."""
    whole = {table.name: table.score(table.ours(), table.X) for table in tables}
    for technique, params in WITHOUT.items():
        ratios = {t.name: t.score(t.ours(**params), t.X) / whole[t.name] for t in tables}
        ratios = {name: each for name, each in ratios.items() if each[0] != 1}
        error, seconds = np.exp(np.log(list(ratios.values())).mean(axis=0))
        worst = max(ratios, key=lambda name: ratios[name][0])
        n_worse = sum(each[0] > 1 for each in ratios.values())
        print(
            f"| {technique} | {n_worse} of {len(ratios)} | {error:.3f} | "
            f"{ratios[worst][0]:.3f}, {worst} | {seconds:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=100, help="of the first split")
    parser.add_argument("--splits", type=int, help="by default 1, or 3 under 10,000 rows")
    parser.add_argument("--ablate", action="store_true", help="turn each technique off in turn")
    parser.add_argument("--skip", nargs="*", default=[], help="names of tables")
    arguments = parser.parse_args()
    found = read_tables(arguments.folder, arguments.seed, arguments.splits)
    (ablate if arguments.ablate else race)([t for t in found if t.name not in arguments.skip])
