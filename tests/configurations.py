"""The table of configurations. Each new parameter or kind of column adds a row.

`python -m tests.configurations` pins the digests again, after a change that is meant to alter them.
"""

import functools
import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.model_selection import TimeSeriesSplit

from gbdt_sk import GBDTClassifier, GBDTRanker, GBDTRegressor, GBDTSurvival
from gbdt_sk.callbacks import LearningRateSchedule
from tests.compare import digest
from tests.tables import ids, mixed_frame, numbers, shop, to_classes, uniform

DIGESTS = Path(__file__).with_name("digests.json")


def edge_values():
    X, y = numbers()
    X = X.astype(np.float32)
    X[:, 0] = np.floor(X[:, 0] * 4) * np.float32(1e-44)  # subnormal, with zeros of both signs
    X[::2, 0] *= -1
    X[:, 1] *= np.float32(1e38)
    return X, y + np.sign(X[:, 0])


def coded_categories():
    X, y = numbers()
    X[:, 4] = np.floor(X[:, 4] * 10)
    return X, y + X[:, 4] * 3 % 4


def one_outlier():
    X, y = numbers(40_000, 5)
    y[17] = 1e9
    return X, y


def sparse_table(n_rows=6000, n_columns=300):
    """Rare and common columns, of both signs, with a few NaN and an empty last row."""
    X, _ = numbers(n_rows, n_columns)
    X[uniform("stored", n_rows, n_columns) > 0.6 / (1 + np.arange(n_columns)) + 0.01] = 0
    X[:, 5], X[-1] = X[:, 5] != 0, 0
    y = X[:, 0] * X[:, 1] + np.abs(X[:, 2]) + X[:, 3:].sum(axis=1) + uniform("noise", n_rows)
    X[::17, 1] = np.nan
    return sparse.csr_array(X), y + np.isnan(X[:, 1])


def many_categories():
    X, y = numbers(9000, 4)
    X[:, 2] = np.floor((X[:, 2] + 2) * 200)
    y = y + X[:, 2] * 7 % 5
    X[::13, 2:] = np.nan
    return X, y


def noisy_hours():
    hours, days = np.arange(2400) % 24, np.arange(2400) // 24 / 7
    X = np.column_stack([(hours / 10 + days) - days, np.float32(hours / 10) * 3])
    return X, hours * 7 % 5 + days / 100


def two_targets():
    X, y = numbers()
    return X, np.column_stack([y, 1e6 * (X[:, 7] + X[:, 8] * X[:, 9])])


def three_labels():
    X, y = numbers()
    return X, np.column_stack([y > 1, X[:, 7] > X[:, 8], y * X[:, 9] > 3])


def sales(*dropped):
    frame, parts, noise = shop(1500)
    return frame.drop(columns=list(dropped)), sum(parts.values()) + noise


def lifetimes(table, width=0):
    """Bounds on times, many of them tied. A third have no upper one."""
    X, y = table
    lower = np.floor(y * y * 300)
    upper = np.where(uniform("censored", len(y)) < 0.3, np.inf, lower + width * (lower % 3))
    return X, np.column_stack([lower, upper])


TABLES = {
    "lifetimes": lambda: lifetimes(numbers(20_000, 5)),
    "lifetimes of ids": lambda: lifetimes(ids()),
    "visits": lambda: lifetimes(numbers(3000, 5), 40),
    "shares": lambda: (numbers()[0], np.clip(numbers()[1] / 5, 0, 1)),
    "sales": lambda: sales("note"),
    "sales with notes": sales,
    "sparse": sparse_table,
    "narrow sparse": lambda: sparse_table(3000, 40),
    "many levels": many_categories,
    "ids": ids,
    "two targets": two_targets,
    "three labels": three_labels,
    "grades": lambda: (numbers()[0], to_classes(numbers()[1], 5)),
    "numbers": numbers,
    "frame": mixed_frame,
    "edges": edge_values,
    "coded": coded_categories,
    "outlier": one_outlier,
    "tall": lambda: numbers(140_000, 5),
    "wide": lambda: numbers(1500, 101),
    "column": lambda: numbers(3000, 1),
    "counts": lambda: (numbers()[0], np.floor(np.maximum(numbers()[1], 0))),
    "amounts": lambda: (numbers()[0], 0.01 + numbers()[1] * numbers()[1]),
    "small amounts": lambda: (numbers(400, 5)[0], 0.01 + np.square(numbers(400, 5)[1])),
    "copies": lambda: tuple(each[np.arange(1000) % 600] for each in numbers(600, 5)),
    "noisy hours": noisy_hours,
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
    queries: int = 0
    groups: int = 0

    def fit(self, train=lambda estimator, data: estimator.fit(**data), **context):
        """Return the fitted estimator and its table."""
        X, y = TABLES[self.table]()
        y = to_classes(y, self.classes) if self.classes and y.ndim == 1 else y
        data = {"X": X, "y": y}
        if self.weights:
            data["sample_weight"] = WEIGHTS[self.weights](len(y))
        if self.offsets:
            data["offset"] = uniform("offsets", len(y), self.classes or 1)
        if self.queries:  # of very different lengths, and in no order
            data["qid"] = np.floor(
                uniform("queries", len(y)) * uniform("lengths", len(y)) * self.queries
            )
        if self.groups:
            data["groups"] = np.floor(uniform("groups", len(y)) * self.groups)
        if self.validates:
            validation = {f"{name}_val": values[-700:] for name, values in data.items()}
            data = {name: values[:-700] for name, values in data.items()} | validation
        params = {"preset": "plain", "n_estimators": 5} | self.params | context
        cls = GBDTRanker if self.queries else GBDTClassifier if self.classes else GBDTRegressor
        cls = GBDTSurvival if params.get("loss") in ("cox", "aft") else cls
        estimator = train(cls(**params), data)
        if estimator.warm_start:
            estimator = train(estimator.set_params(n_estimators=estimator.n_iter_ + 2), data)
        return estimator, X


def row(
    table="numbers", classes=0, *, weights=None, validates=False, offsets=False, queries=0, **params
):
    groups = params.pop("groups", 0)
    return Configuration(table, classes, params, weights, validates, offsets, queries, groups)


STOPPING = {"n_estimators": 40, "learning_rate": 0.9, "n_iter_no_change": 3}
QUICK = {"preset": "accurate", "n_estimators": "auto", "learning_rate": 0.9, "n_iter_no_change": 2}
ENCODED = {
    "categorical_features": [0, 1, 2],
    "target_encoding_above": 9,
    "target_encoding_pairs": 2,
}
VECTOR = {"multi_strategy": "multi_output_tree"}
BY_GRADIENT = {"sampling_method": "gradient_based", "subsample": 0.3}
SUBSETS = {"max_cat_threshold": 2, "min_data_per_group": 150, "cat_smooth": 40, "cat_l2": 25}
LEVELS = {"categorical_features": [0, 1, 2], "n_estimators": 3}
REFINED = ENCODED | {"target_encoding_joint": True, "target_encoding_copies": 3}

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
    "huber": row("outlier", loss="huber", weights="fractions"),
    "huber with a delta": row("two targets", loss="huber", huber_delta=[0.3, 1e5], offsets=True),
    "absolute error": row("counts", loss="absolute_error", weights="whole", validates=True),
    "quantile": row("frame", loss="quantile", quantile=0.9, weights="fractions", subsample=0.7),
    "deep quantile": row("column", loss="quantile", max_depth=12, n_estimators=1, max_delta_step=2),
    "three quantiles": row(loss="quantile", quantile=[0.5, 0.1, 0.9], validates=True, **STOPPING),
    "monotonic quantile": row(loss="quantile", monotonic_cst={0: 1, 2: -1, 3: 1}),
    "two targets": row("two targets", validates=True, weights="whole", **STOPPING),
    "three labels": row("three labels", 2, eval_metric=["roc_auc", "error_rate"], max_depth=4),
    "regression metrics": row(
        "amounts", loss="tweedie", validates=True, eval_metric=["rmse", "mae", "huber", "gamma"]
    ),
    "class metrics": row(
        classes=3,
        validates=True,
        weights="fractions",
        eval_metric=["average_precision", "roc_auc", "error_rate", "log_loss"],
        max_depth=3,
    ),
    "schedule": row(callbacks=[LearningRateSchedule([0.5, 0.2, 0.3])]),
    "ndcg": row("grades", queries=90, validates=True, eval_metric=["ndcg@5", "pairwise"]),
    "pairwise ranking": row("grades", queries=400, loss="pairwise", weights="fractions"),
    "one query with repeats": row("grades", queries=1, weights="whole", n_estimators=3),
    "held-out queries": row("grades", queries=700, early_stopping=True, offsets=True),
    "least rows": row("frame", 2, min_samples_leaf=70, subsample=0.8),
    "least weight": row("tall", min_samples_leaf=9000.5, weights="fractions", n_estimators=2),
    "sparse": row("sparse", validates=True, max_depth=7),
    "sparse with everything": row(
        "sparse",
        3,
        weights="whole",
        grow_policy="lossguide",
        max_leaves=12,
        subsample=0.8,
        colsample_bynode=0.7,
        min_samples_leaf=20,
        n_estimators=2,
    ),
    "many bins": row("frame", max_bin=1000, monotonic_cst={"x1": -1}, n_estimators=3, max_depth=4),
    "many levels": row(
        "many levels",
        2,
        max_bin=65_536,
        categorical_features=[2],
        validates=True,
        max_depth=4,
        min_samples_leaf=9,
        n_estimators=3,
    ),
    "symmetric": row("frame", 2, grow_policy="symmetric", validates=True, colsample_bynode=0.6),
    "symmetric with limits": row(
        "frame",
        grow_policy="symmetric",
        max_leaves=40,
        min_samples_leaf=100,
        monotonic_cst={"x1": 1, "x2": -1},
        interaction_cst=[list(range(12)), list(range(12, 26))],
        reg_lambda=0,
    ),
    "deep symmetric": row(
        "many levels", grow_policy="symmetric", max_depth=10, n_estimators=1, loss="absolute_error"
    ),
    "symmetric, sparse": row("narrow sparse", grow_policy="symmetric", validates=True, max_depth=4),
    "mixed": row("frame", 3, grow_policy="mixed", max_leaves=20, subsample=0.9, warm_start=True),
    "mixed, partly large": row(grow_policy="mixed", max_leaves=1100, n_estimators=3),
    "small trees first": row("frame", grow_policy="mixed", small_tree_rounds=3, loss="quantile"),
    "random cuts": row("frame", 2, random_cuts=0.7, min_samples_leaf=30),
    "random cuts, symmetric": row(
        "frame", random_cuts=0.7, grow_policy="symmetric", min_samples_leaf=30, max_bin=20
    ),
    "random cuts, sparse": row("sparse", random_cuts=0.7, min_samples_leaf=9, n_estimators=3),
    "random cuts, many bins": row("frame", random_cuts=1, max_bin=1000, n_estimators=2),
    "target encoding": row("ids", 3, weights="whole", validates=True, **ENCODED),
    "target encoding with an offset": row(
        "ids", weights="fractions", offsets=True, warm_start=True, loss="huber", **ENCODED
    ),
    "target encoding of grades": row("ids", 4, queries=50, **ENCODED),
    "joint effects": row("ids", 3, weights="whole", validates=True, subsample=0.7, **REFINED),
    "joint effects with an offset": row(
        "ids", weights="fractions", offsets=True, warm_start=True, loss="quantile", **REFINED
    ),
    "joint effects of grades": row("ids", 4, queries=50, interaction_cst="pairwise", **REFINED),
    "accurate with levels": row(
        "ids", preset="accurate", categorical_features=[1, 2], early_stopping=True, n_estimators=9
    ),
    "refit": row("frame", 3, early_stopping=True, refit=True, max_depth=3, **STOPPING),
    "refit in strides": row(
        "ids",
        2,
        early_stopping=True,
        refit=True,
        refit_stride=3,
        refit_shrink=True,
        **STOPPING | ENCODED | {"learning_rate": 0.3},
    ),
    "refit with validation rows": row("frame", validates=True, refit=True, **STOPPING),
    "folds": row("frame", 3, cv=3, weights="fractions", max_depth=3, eval_metric="error_rate"),
    "sparse folds": row("sparse", cv=2, refit=False, offsets=True, n_estimators=3),
    "folds of groups": row("ids", 2, cv=3, groups=300, refit=False, **REFINED),
    "folds in time": row("ids", cv=TimeSeriesSplit(2), n_estimators=3, **ENCODED),
    "accurate with copies": row("copies", 2, **QUICK),
    "accurate total": row("small amounts", loss="gamma", weights="fractions", **QUICK),
    "accurate quantiles": row("small amounts", loss="quantile", quantile=[0.1, 0.9], **QUICK),
    "rounding noise": row("noisy hours", preset="accurate"),
    "vector leaves": row("frame", 7, validates=True, weights="whole", **VECTOR),
    "vector leaves of targets": row(
        "two targets", weights="fractions", reg_alpha=1, warm_start=True, subsample=0.8, **VECTOR
    ),
    "vector leaves of labels": row(
        "three labels", 2, grow_policy="lossguide", max_leaves=20, min_samples_leaf=30, **VECTOR
    ),
    "vector leaves, symmetric": row(
        "frame", 5, grow_policy="symmetric", min_samples_leaf=40, random_cuts=0.5, **VECTOR
    ),
    "vector leaves, sparse": row("sparse", 6, min_samples_leaf=9, random_cuts=0.5, **VECTOR),
    "vector leaves, many levels": row(
        "many levels", 4, max_bin=2000, categorical_features=[2], max_depth=3, **VECTOR
    ),
    "vector leaves of many rows": row("tall", 5, n_estimators=2, max_depth=4, **VECTOR),
    "many vector leaves": row("column", 40, max_leaves=1100, n_estimators=1, **VECTOR),
    "accurate with many classes": row("column", 6, cv=2, refit=False, **QUICK),
    "accurate with rare columns": row("sparse", **QUICK),
    "sampled by gradient": row("frame", 2, validates=True, min_samples_leaf=5, **BY_GRADIENT),
    "sampled by gradient, weighted": row("tall", weights="whole", max_delta_step=1, **BY_GRADIENT),
    "sampled by gradient, sparse": row("sparse", weights="fractions", **BY_GRADIENT),
    "sampled by gradient, vectors": row("frame", 5, grow_policy="mixed", **BY_GRADIENT, **VECTOR),
    "dates and arithmetic": row(
        "sales", weights="fractions", warm_start=True, derived_features=["dates", "arithmetic"]
    ),
    "text": row("sales with notes", 3, weights="whole", text_features=["note"], max_depth=3),
    "best": row("sales", 2, groups=400, **QUICK | {"preset": "best", "cv": 2}),
    "subsets": row("ids", 2, grow_policy="lossguide", max_leaves=20, **SUBSETS | LEVELS),
    "subsets, symmetric": row(
        "ids", grow_policy="symmetric", min_samples_leaf=9, **SUBSETS | LEVELS
    ),
    "subsets, many bins": row("ids", max_bin=500, reg_alpha=1, max_depth=4, **SUBSETS | LEVELS),
    "subsets, vectors": row("ids", 4, max_cat_to_onehot=20, **SUBSETS | LEVELS | VECTOR),
    "one category": row("ids", 2, max_cat_to_onehot=1000, **LEVELS),
    "one category, symmetric": row(
        "ids", max_cat_to_onehot=1000, grow_policy="symmetric", **LEVELS
    ),
    "one category, many bins": row(
        "many levels", max_cat_to_onehot=1000, max_bin=999, categorical_features=[2], max_depth=3
    ),
    "depths sampled": row(
        "wide", colsample_bytree=0.8, colsample_bylevel=0.4, colsample_bynode=0.7
    ),
    "expectile": row(loss="expectile", expectile=0.9, weights="fractions", offsets=True),
    "cross entropy": row("shares", loss="cross_entropy", offsets=True, eval_metric="rmse"),
    "normal": row("frame", loss="normal", validates=True, weights="whole"),
    "accurate normal": row("small amounts", loss="normal", **QUICK),
    "cox": row("lifetimes", loss="cox", weights="fractions", validates=True, offsets=True),
    "cox with folds": row(
        "lifetimes of ids", loss="cox", cv=2, eval_metric="concordance", **ENCODED
    ),
    "aft": row("visits", loss="aft", weights="whole", validates=True),
    "forests": row("frame", 3, num_parallel_tree=3, subsample=0.6, warm_start=True, max_depth=3),
    "forests of vectors": row(
        classes=4, num_parallel_tree=2, n_estimators=2, **VECTOR | BY_GRADIENT
    ),
    "dropout": row("frame", 3, drop_rate=0.5, validates=True, n_estimators=9, max_depth=3),
    "dropout, sparse": row("sparse", drop_rate=0.5, cv=2, n_estimators=8, max_depth=3),
    "linear leaves": row(
        "frame", 3, linear_tree=True, validates=True, weights="whole", warm_start=True
    ),
    "linear leaves, deep": row(
        "wide", linear_tree=True, max_leaves=40, grow_policy="lossguide", max_bin=300
    ),
    "linear leaves, mixed": row(
        "edges", linear_tree=True, grow_policy="mixed", offsets=True, max_delta_step=2
    ),
    "linear leaves with folds": row(
        "ids", linear_tree=True, cv=2, refit=False, drop_rate=0.5, **ENCODED
    ),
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


@functools.cache
def _fit(name):
    return CONFIGURATIONS[name].fit(n_jobs=1)


def fit_once(name):
    """Return a configuration's estimator and table, fitted once in a process, on one thread.

    The caller may set the estimator's parameters, but must not refit it or change the table.
    """
    shared, X = _fit(name)
    estimator = object.__new__(type(shared))  # `copy` would go through the file format
    vars(estimator).update(vars(shared))
    return estimator, X


if __name__ == "__main__":
    pinned = {name: digest(*each.fit()) for name, each in CONFIGURATIONS.items()}
    DIGESTS.write_text(json.dumps(pinned, indent=1) + "\n")
