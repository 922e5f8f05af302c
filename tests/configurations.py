"""The table of configurations. Each new parameter or kind of column adds a row.

`python -m tests.configurations` pins the digests again, after a change that is meant to alter them.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gbdt_sk import GBDTClassifier, GBDTRegressor
from tests.compare import digest
from tests.tables import mixed_frame, numbers, to_classes, uniform

DIGESTS = Path(__file__).with_name("digests.json")


def edge_values():
    X, y = numbers()
    X = X.astype(np.float32)
    X[:, 0] = np.floor(X[:, 0] * 4) * np.float32(1e-44)  # subnormal, with zeros of both signs
    X[::2, 0] *= -1
    X[:, 1] *= np.float32(1e38)
    return X, y + np.sign(X[:, 0])


def coded_levels():
    X, y = numbers()
    X[:, 4] = np.floor(X[:, 4] * 10)
    return X, y + X[:, 4] * 3 % 4


def one_outlier():
    X, y = numbers(40_000, 5)
    y[17] = 1e9
    return X, y


TABLES = {
    "numbers": numbers,
    "frame": mixed_frame,
    "edges": edge_values,
    "coded": coded_levels,
    "outlier": one_outlier,
    "tall": lambda: numbers(140_000, 5),
    "wide": lambda: numbers(1500, 101),
    "column": lambda: numbers(3000, 1),
    "counts": lambda: (numbers()[0], np.floor(np.maximum(numbers()[1], 0))),
    "amounts": lambda: (numbers()[0], 0.01 + numbers()[1] * numbers()[1]),
    "tiny": lambda: numbers(3, 2),
    "integers": lambda: ((numbers()[0] * 50).astype(np.int16), numbers()[1]),
}
WEIGHTS = {
    "whole": lambda n_rows: np.floor(uniform("weights", n_rows) * 5),
    "large whole": lambda n_rows: np.floor(uniform("weights", n_rows) * 1000),
    "fractions": lambda n_rows: uniform("weights", n_rows) * 3,
}


@dataclass
class Configuration:
    table: str = "numbers"
    classes: int = 0
    params: dict = field(default_factory=dict)
    weights: str | None = None
    validates: bool = False
    offsets: bool = False

    def fit(self, **context):
        """Return the fitted estimator and its table."""
        X, y = TABLES[self.table]()
        y = to_classes(y, self.classes) if self.classes else y
        data = {"X": X, "y": y}
        if self.weights:
            data["sample_weight"] = WEIGHTS[self.weights](len(y))
        if self.offsets:
            data["offset"] = uniform("offsets", len(y), self.classes or 1)
        if self.validates:
            validation = {f"{name}_val": values[-700:] for name, values in data.items()}
            data = {name: values[:-700] for name, values in data.items()} | validation
        params = {"preset": "plain", "n_estimators": 5} | self.params | context
        estimator = (GBDTClassifier if self.classes else GBDTRegressor)(**params).fit(**data)
        if estimator.warm_start:
            estimator.set_params(n_estimators=estimator.n_iter_ + 2).fit(**data)
        return estimator, X


def row(table="numbers", classes=0, *, weights=None, validates=False, offsets=False, **params):
    return Configuration(table, classes, params, weights, validates, offsets)


STOPPING = {"n_estimators": 40, "learning_rate": 0.9, "n_iter_no_change": 3}

CONFIGURATIONS = {
    "regression": row(loss="squared_error"),
    "binary": row(classes=2, loss="log_loss"),
    "multiclass": row(classes=4),
    "many classes": row("column", 140, n_estimators=2, max_depth=2),
    "accurate regression": row("frame", preset="accurate", n_estimators=20),
    "accurate with stopping": row("column", 2, preset="accurate", n_estimators="auto"),
    "every kind of column": row("frame"),
    "every kind of column, multiclass": row("frame", 3, max_depth=4),
    "float32 extremes": row("edges"),
    "integers": row("integers", 2),
    "declared levels": row("coded", categorical_features=[4]),
    "outlier": row("outlier"),
    "sampled cuts": row("tall", 2, n_estimators=3),
    "sampled cuts, weighted": row("tall", weights="whole", n_estimators=2, random_state=5),
    "wide": row("wide", 2),
    "one column": row("column"),
    "three rows": row("tiny", min_child_weight=0),
    "three rows, sampled": row("tiny", subsample=0.2, n_estimators=12, reg_lambda=0),
    "stumps": row(max_depth=1),
    "deep": row(max_depth=12, n_estimators=2),
    "no limits": row("column", max_depth=None, reg_lambda=0, n_estimators=2),
    "depthwise leaves": row("frame", max_leaves=23),
    "many depthwise leaves": row(max_leaves=1500, n_estimators=1, reg_lambda=0),
    "best first": row("frame", 2, grow_policy="lossguide", max_leaves=40),
    "best first with a depth": row(grow_policy="lossguide", max_leaves=20, max_depth=5),
    "many best-first leaves": row(grow_policy="lossguide", max_leaves=1100, n_estimators=1),
    "rare levels dropped": row("frame", min_level_count=30),
    "poisson": row("counts", loss="poisson", weights="whole"),
    "poisson with exposure": row("counts", loss="poisson", offsets=True, validates=True),
    "regression offset": row(offsets=True, weights="fractions"),
    "class offsets": row(classes=3, offsets=True, early_stopping=True),
    "gamma": row("amounts", loss="gamma", weights="fractions", offsets=True),
    "tweedie": row("counts", loss="tweedie", tweedie_power=1.3, offsets=True, validates=True),
    "monotonic": row("frame", monotonic_cst={"x0": 1, "x1": -1, "when": 1}, reg_alpha=1),
    "monotonic classes": row(classes=2, monotonic_cst=[1, 0, -1, 1] * 5, max_delta_step=0.5),
    "interaction groups": row("wide", interaction_cst=[[n, 100 - n, 3] for n in range(70)]),
    "pairwise": row("frame", 3, interaction_cst="pairwise"),
    "warm start": row("frame", 3, warm_start=True, subsample=0.7, offsets=True),
    "few bins": row("frame", max_bin=5),
    "regularised": row("frame", reg_lambda=30, min_child_weight=40, min_split_gain=8),
    "l1": row("frame", 2, reg_alpha=2.5),
    "step limit": row(classes=3, max_delta_step=0.4, reg_lambda=0, learning_rate=0.7),
    "rows sampled": row("frame", 2, subsample=0.6, random_state=1),
    "columns sampled": row("wide", colsample_bytree=0.5, colsample_bynode=0.3, random_state=2**40),
    "whole weights": row("frame", 2, weights="whole"),
    "large whole weights": row(weights="large whole"),
    "fractional weights": row("frame", 3, weights="fractions", subsample=0.8),
    "class weights": row(classes=2, class_weight={0: 0.3, 1: 7}, weights="whole"),
    "balanced classes": row(classes=3, class_weight="balanced", weights="fractions"),
    "validation rows": row("frame", validates=True, weights="fractions", **STOPPING),
    "validation unheeded": row(classes=3, validates=True, early_stopping=False, weights="whole"),
    "held-out rows": row(
        "frame", 2, early_stopping=True, validation_fraction=0.3, tol=0.01, **STOPPING
    ),
}

if __name__ == "__main__":
    pinned = {name: digest(*each.fit()) for name, each in CONFIGURATIONS.items()}
    DIGESTS.write_text(json.dumps(pinned, indent=1) + "\n")
