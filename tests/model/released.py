"""Files and pickles that releases wrote, which every later version must open.

`python -m tests.model.released DEVICE FOLDER` writes a set. A committed set is never rewritten.
"""

import json
import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone

from gbdt_sk import (
    GBDTClassifier,
    GBDTRanker,
    GBDTRegressor,
    GBDTSurvival,
    LinearBooster,
    LinearBoosterClassifier,
)
from tests.compare import outputs
from tests.tables import mixed_frame, shop, to_classes

FRAME, Y = mixed_frame(200)
FRAME = FRAME[["x0", "x1", "colour", "flag", "when", "wait"]]
LABELS = np.array(["high", "low", "mid"])[to_classes(Y, 3)]
# What format 4 added: names that are not text, an ordinal column, a time zone, and profiles.
CODES = ["250.00", *(f"V{number}" for number in range(39)), *["250.0", "NA"] * 80]
NAMED = pd.DataFrame(
    {
        2024: FRAME["x0"],
        2025: FRAME["colour"].cat.reorder_categories(list("gfedcba"), ordered=True),
        2026: FRAME["when"].dt.tz_localize("UTC"),
        2027: pd.Categorical(CODES),
    }
)
# What format 6 added: derived columns of each kind.
SALES, PARTS, _ = shop(200)
SALES["ordered"] = SALES["ordered"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
SALES["note"] = SALES["note"].str[8:28]
TIMES = pd.DataFrame({"event": FRAME["x1"].fillna(0) < 1, "time": np.floor(Y * Y)})
TABLES = {"named": NAMED, "derived": SALES}
SMALL = {"n_estimators": 3, "max_depth": 3, "max_bin": 16}
MODELS = {
    "regressor": (GBDTRegressor(**SMALL), Y),
    "poisson": (GBDTRegressor(loss="poisson", **SMALL), np.floor(np.abs(Y))),
    "binary": (GBDTClassifier(**SMALL), to_classes(Y, 2) == 1),
    "multiclass": (GBDTClassifier(**SMALL), LABELS),
    "quantiles": (GBDTRegressor(loss="quantile", quantile=[0.8, 0.2], **SMALL), Y),
    "targets": (GBDTRegressor(loss="huber", eval_metric="mae", **SMALL), np.column_stack([Y, -Y])),
    "labels": (GBDTClassifier(grow_policy="symmetric", **SMALL), np.column_stack([Y > 3, Y > 5])),
    "encoded": (
        GBDTClassifier(
            categorical_features=["flag"], target_encoding_above=1, target_encoding_pairs=1, **SMALL
        ),
        LABELS,
    ),
    "joint": (
        GBDTRegressor(
            categorical_features=["flag"],
            target_encoding_above=1,
            target_encoding_joint=True,
            target_encoding_copies=2,
            target_encoding_pairs=1,
            **SMALL,
        ),
        Y,
    ),
    "named": (
        GBDTRegressor(monotonic_cst={2025: 1}, **SMALL),
        pd.DataFrame({"up": Y, "down": -Y}),
    ),
    "folds": (
        GBDTRegressor(
            cv=2,
            refit=False,
            categorical_features=["flag"],
            target_encoding_above=1,
            target_encoding_joint=True,
            **SMALL,
        ),
        Y,
    ),
    "vectors": (GBDTClassifier(multi_strategy="multi_output_tree", **SMALL), LABELS),
    "derived": (
        GBDTRegressor(derived_features=["dates", "text", "arithmetic"], **SMALL),
        sum(PARTS.values()),
    ),
    # What format 7 added: packed lists, and several validation sets.
    "long": (
        GBDTRegressor(
            **SMALL | {"n_estimators": 16, "max_depth": 9}, early_stopping=False, reg_lambda=0
        ),
        Y,
    ),
    # What format 8 added: errors, survival baselines, rounds of several trees, and terms.
    "linear-leaves": (GBDTRegressor(linear_tree=True, **SMALL), Y),
    "normal": (GBDTRegressor(loss="normal", **SMALL), Y),
    "cox": (GBDTSurvival(**SMALL), TIMES),
    "aft": (GBDTSurvival(loss="aft", **SMALL), TIMES),
    "forests": (GBDTClassifier(num_parallel_tree=2, drop_rate=0.9, subsample=0.7, **SMALL), LABELS),
    "ranker": (GBDTRanker(**SMALL), to_classes(Y, 4)),
    "linear": (LinearBooster(), np.column_stack([Y, Y * Y])),
    "linear-classifier": (LinearBoosterClassifier(reg_alpha=0.01), LABELS),
}


def describe(estimator):
    """Return what a user can see of a fitted estimator, as JSON would hold it."""
    names = ("n_iter_", "best_score_", "evals_result_", "resolved_params_")
    columns = getattr(estimator, "feature_names_in_", None)
    X = (NAMED.iloc[:, ::-1] if columns is None else SALES if "note" in columns else FRAME)[:20]
    seen = {name: getattr(estimator, name) for name in names} | outputs(estimator, X)
    seen |= {name: getattr(estimator, name, None) for name in ("classes_", "coef_", "intercept_")}
    if isinstance(estimator, GBDTSurvival):
        seen["curves"] = estimator.predict_survival_function(X, [1, 9])
    elif estimator._predictor.model.errors:
        sure = getattr(estimator, "predict_interval", None) or estimator.predict_set
        seen["sure"] = sure(X, 0.8, offset=0.25 if estimator._predictor.model.has_offset else None)
    return json.loads(json.dumps(seen, default=np.ndarray.tolist))


def fit(name, device):
    estimator, y = MODELS[name]
    data = {"X": TABLES.get(name, FRAME), "y": y}
    data |= {"offset": Y / 9} if name == "poisson" else {}
    held_out = {f"{key}_val": values[150:] for key, values in data.items()}
    held_out = {} if name == "folds" else held_out
    if name == "long":
        held_out = {key: [values[:20], values[20:]] for key, values in held_out.items()}
    data = {key: values[:150] for key, values in data.items()}
    return clone(estimator).set_params(device=device).fit(**data, **held_out)


def write(device, folder):
    folder.mkdir(parents=True)
    for name in MODELS:
        estimator = fit(name, device)
        estimator.save_model(folder / f"{name}.json")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        joblib.dump(estimator, folder / f"{name}.joblib")
        (folder / f"{name}.expected").write_text(json.dumps(describe(estimator)))


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
