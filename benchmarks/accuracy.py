"""Test error, fit time and size of both presets beside a peer's defaults, on Parquet tables.

Each table's label is its column `target`. The folder's manifest.json lists each table's `name`, its
`task` ("regression", or anything else for classification) and, optionally, its `kind`. The peer is
skrub's tabular_pipeline where that is "dates" or "text", and CatBoost elsewhere.
"""

import argparse
import json
import pickle
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

import gbdt_sk
from gbdt_sk import GBDTClassifier, GBDTRegressor

PRESETS = ("accurate", "best")
# (preset, technique): the parameters that turn it off
WITHOUT: dict[tuple[str, str], dict[str, Any]] = {
    ("accurate", "target encoding"): {"target_encoding_above": None},
    ("accurate", "joint effects"): {"target_encoding_joint": False},
    ("accurate", "pairs"): {"target_encoding_pairs": 0},
    ("accurate", "refit"): {"refit": False},
    ("accurate", "refit_shrink"): {"refit_shrink": False},
    ("accurate", "random_cuts"): {"random_cuts": 0},
    ("accurate", "mixed trees"): {"grow_policy": "lossguide"},
    ("accurate", "small_tree_rounds"): {"small_tree_rounds": 0},
    ("best", "dates"): {"derived_features": ["text", "arithmetic"]},
    ("best", "text"): {"derived_features": ["dates", "arithmetic"]},
    ("best", "arithmetic"): {"derived_features": ["dates", "text"]},
    ("best", "members"): {
        "preset": "accurate",
        "derived_features": ["dates", "text", "arithmetic"],
    },
}


class Score(NamedTuple):
    error: float  # the mean over the splits
    seconds: float  # the median
    megabytes: float


@dataclass
class Table:
    name: str
    kind: str
    X: pd.DataFrame
    y: np.ndarray
    is_regression: bool
    seeds: range

    def score(self, model: Any, X: pd.DataFrame) -> Score:
        errors, seconds = [], []
        for seed in self.seeds:
            strata = None if self.is_regression else self.y
            X_fit, X_test, y_fit, y_test = train_test_split(
                X, self.y, random_state=seed, stratify=strata
            )
            start = time.perf_counter()
            model.fit(X_fit, y_fit)
            seconds.append(time.perf_counter() - start)
            if self.is_regression:
                errors.append(root_mean_squared_error(y_test, model.predict(X_test)))
            else:
                errors.append(log_loss(y_test, model.predict_proba(X_test)))
        return Score(np.mean(errors), np.median(seconds), len(pickle.dumps(model)) / 1e6)

    def ours(self, **params: Any) -> Score:
        return self.score(
            (GBDTRegressor if self.is_regression else GBDTClassifier)(**params), self.X
        )

    def peers(self) -> Score:
        categories = self.X.select_dtypes("category")
        if self.kind != "plain":
            import skrub

            model = skrub.tabular_pipeline("regressor" if self.is_regression else "classifier")
            return self.score(model, self.X.astype(dict.fromkeys(categories, object)))
        import catboost

        codes = {name: each.cat.codes for name, each in categories.items()}
        cls = catboost.CatBoostRegressor if self.is_regression else catboost.CatBoostClassifier
        model = cls(cat_features=list(codes), verbose=0, allow_writing_files=False)
        return self.score(model, self.X.assign(**codes))


def read_tables(folder: Path, seed: int, splits: int | None = None) -> Iterator[Table]:
    for entry in json.loads((folder / "manifest.json").read_text()):
        X = pd.read_parquet(folder / f"{entry['name']}.parquet")
        y, is_regression = X.pop("target"), entry["task"] == "regression"
        y = y.to_numpy(float) if is_regression else pd.factorize(y, sort=True)[0]
        seeds = range(seed, seed + (splits or (3 if len(y) < 10_000 else 1)))
        yield Table(entry["name"], entry.get("kind", "plain"), X, y, is_regression, seeds)


def race(tables: list[Table]) -> None:
    gbdt_sk.warm_up()
    ratios: dict[tuple[str, str], list[Any]] = {}
    for table in tables:
        theirs, cells = table.peers(), []
        for preset in PRESETS:
            ours = table.ours(preset=preset)
            error, seconds = ours.error / theirs.error, ours.seconds / theirs.seconds
            peer = "CatBoost" if table.kind == "plain" else "skrub"
            ratios.setdefault((preset, peer), []).append((error, seconds, ours.megabytes))
            cells.append(f"{error:.3f} | {ours.seconds:.1f} s | {ours.megabytes:.1f} MB")
        print(f"| {table.name} | {' | '.join(cells)} |", flush=True)
    for (preset, peer), rows in ratios.items():
        errors, seconds, sizes = np.transpose(rows)
        print(
            f"{preset} beats {peer} on {(errors < 1).sum()} of {len(errors)}. Error: median "
            f"{np.median(errors):.3f}, worst {errors.max():.3f}. Time over the peer's: median "
            f"{np.median(seconds):.2f}. MB: median {np.median(sizes):.1f}, most {sizes.max():.0f}."
        )


def ablate(tables: list[Table]) -> None:
    """Leave out the tables on which a technique changes no prediction."""
    whole = {(p, t.name): t.ours(preset=p).error for p in PRESETS for t in tables}
    for (preset, technique), params in WITHOUT.items():
        ratios = {
            t.name: t.ours(**{"preset": preset} | params).error / whole[preset, t.name]
            for t in tables
            if technique not in ("dates", "text") or t.kind == technique
        }
        ratios = {name: each for name, each in ratios.items() if each != 1}
        if ratios:
            worst, mean = max(ratios, key=ratios.__getitem__), geometric_mean(ratios.values())
            worse = f"{sum(each > 1 for each in ratios.values())} of {len(ratios)}"
            cells = preset, technique, worse, f"{mean:.3f}", f"{ratios[worst]:.3f}, {worst}"
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="of the first split")
    parser.add_argument("--splits", type=int, help="by default 1, or 3 under 10,000 rows")
    parser.add_argument("--ablate", action="store_true", help="turn each technique off in turn")
    parser.add_argument("--skip", nargs="*", default=[], help="names of tables")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    found = read_tables(arguments.folder, arguments.seed, arguments.splits)
    (ablate if arguments.ablate else race)([t for t in found if t.name not in arguments.skip])
