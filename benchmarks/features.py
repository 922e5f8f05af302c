"""Each modelling feature beside a peer that has it, on held-out rows of real tables.

Unless a row says "defaults", every library grows 100 trees of depth 6 at a rate of 0.1, with an L2
penalty of 1 and a least hessian of 1 in a leaf, on one thread. Tables are cross-validated in three
folds, and categories are one-hot unless they are the feature. Higher is better for ROC AUC and
NDCG, and lower for the rest.
"""

import argparse
import lzma
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from scipy import sparse, special
from sklearn import metrics
from sklearn.base import clone
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import KFold, train_test_split
from xgboost import XGBClassifier, XGBRanker, XGBRegressor

from gbdt_sk import GBDTClassifier, GBDTRanker, GBDTRegressor
from gbdt_sk.callbacks import LearningRateSchedule

PLAIN = {"preset": "plain", "n_jobs": 1}
MATCHED = {"n_estimators": 100, "learning_rate": 0.1, "max_depth": 6, "reg_lambda": 1}
XGB = MATCHED | {"min_child_weight": 1, "n_jobs": 1}
LGB = XGB | {"num_leaves": 64, "min_child_samples": 1, "verbose": -1}
CAT = MATCHED | {"boosting_type": "Plain", "random_strength": 0, "bootstrap_type": "No"}
CAT |= {"score_function": "L2", "thread_count": 1, "verbose": 0, "allow_writing_files": False}
PEERS = {"lightgbm": "LightGBM", "xgboost": "XGBoost", "catboost": "CatBoost"}
QUANTILES = [0.1, 0.5, 0.9]

our_regressor, our_classifier = partial(GBDTRegressor, **PLAIN), partial(GBDTClassifier, **PLAIN)
xgb_regressor, xgb_classifier = partial(XGBRegressor, **XGB), partial(XGBClassifier, **XGB)
lgb_regressor = partial(lightgbm.LGBMRegressor, **LGB)
lgb_classifier = partial(lightgbm.LGBMClassifier, **LGB)

Table = tuple[str, Any, np.ndarray]
Measures = dict[str, Callable[[np.ndarray, np.ndarray], float]]
RMSE: Measures = {"RMSE": metrics.root_mean_squared_error}
LOG_LOSS: Measures = {"log loss": lambda y, p: metrics.log_loss(y.ravel(), p.ravel())}


def read(folder: Path, name: str, one_hot: bool = True) -> Table:
    X = pd.read_parquet(folder / f"{name}.parquet")
    y = X.pop("target")
    y = (y.cat.codes if y.dtype == "category" else y).to_numpy(float)
    return name, pd.get_dummies(X, dtype=float).to_numpy(float) if one_hot else X, y


def predict(model: Any, X: Any) -> np.ndarray:
    if not hasattr(model, "predict_proba"):
        return model.predict(X)
    probabilities = model.predict_proba(X)
    return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities


def fit_predict(model: Any, X: Any, y: np.ndarray, X_test: Any) -> np.ndarray:
    return predict(model.fit(X, y), X_test)


def print_row(feature: str, table: str, measure: str, models: Any, values: Iterable[float]) -> None:
    ours, *theirs = (f"{value:,.0f}" if value >= 1e4 else f"{value:#.4g}" for value in values)
    names = (PEERS[type(model).__module__.partition(".")[0]] for model in models[1:])
    peers = ", ".join(f"{name} {value}" for name, value in zip(names, theirs, strict=True))
    print(f"| {feature} | {table} | {measure} | {ours} | {peers} |", flush=True)


def compare(
    feature: str, table: Table, measures: Measures, *models: Any, run: Any = fit_predict
) -> None:
    """Print a row for each measure. The first model is gbdt_sk's."""
    name, X, y = table
    rows = getattr(X, "iloc", X)
    predictions, order = [[] for _ in models], []
    for train, test in KFold(3, shuffle=True, random_state=1).split(y):
        order.extend(test)
        for parts, model in zip(predictions, models, strict=True):
            parts.append(run(clone(model), rows[train], y[train], rows[test]))
    for label, measure in measures.items():
        values = (measure(y[order], np.concatenate(parts)) for parts in predictions)
        print_row(feature, name, label, models, values)


def with_exposure(model: Any, X: np.ndarray, y: np.ndarray, X_test: np.ndarray) -> np.ndarray:
    """The exposure is column 1."""
    offset, X = np.log(X[:, 1]), np.delete(X, 1, axis=1)
    exposure, X_test = X_test[:, 1], np.delete(X_test, 1, axis=1)
    if isinstance(model, GBDTRegressor):
        return model.fit(X, y, offset=offset).predict(X_test, offset=np.log(exposure))
    rate = y.sum() / np.exp(offset).sum()  # given an offset, LightGBM fits no intercept
    return model.fit(X, y, init_score=offset + np.log(rate)).predict(X_test) * rate * exposure


def stopped_by_auc(model: Any, X: np.ndarray, y: np.ndarray, X_test: np.ndarray) -> np.ndarray:
    X, X_val, y, y_val = train_test_split(X, y, test_size=0.2, random_state=1)
    if isinstance(model, GBDTClassifier):
        return predict(model.fit(X, y, X_val=X_val, y_val=y_val), X_test)
    return predict(model.fit(X, y, eval_set=[(X_val, y_val)], verbose=False), X_test)


def in_two_halves(model: Any, X: np.ndarray, y: np.ndarray, X_test: np.ndarray) -> np.ndarray:
    model.set_params(n_estimators=50).fit(X, y)
    if isinstance(model, GBDTRegressor):
        return model.set_params(n_estimators=100, warm_start=True).fit(X, y).predict(X_test)
    return model.fit(X, y, xgb_model=model.get_booster()).predict(X_test)


def with_falling_rate(model: Any, X: np.ndarray, y: np.ndarray, X_test: np.ndarray) -> np.ndarray:
    rates = np.geomspace(0.3, 0.03, 100).tolist()
    if isinstance(model, GBDTRegressor):
        return model.set_params(callbacks=[LearningRateSchedule(rates)]).fit(X, y).predict(X_test)
    schedule = lightgbm.reset_parameter(learning_rate=rates)
    return model.fit(X, y, callbacks=[schedule]).predict(X_test)


def squared_hinge(y: np.ndarray, raw_score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shortfall = np.maximum(1 - y * raw_score, 0)
    return -y * shortfall, (shortfall > 0).astype(float)


def mean_pinball_loss(y: np.ndarray, predictions: np.ndarray) -> float:
    errors = y[:, None] - predictions
    return float(np.mean(errors * (np.array(QUANTILES) - (errors < 0))))


def compare_losses(folder: Path) -> None:
    houses, bikes = read(folder, "california_housing"), read(folder, "bike_sharing")
    compare(
        "`absolute_error`",
        houses,
        {"MAE": metrics.mean_absolute_error},
        our_regressor(loss="absolute_error"),
        lgb_regressor(objective="l1"),
        xgb_regressor(objective="reg:absoluteerror"),
    )
    compare(
        "`huber`, delta 2",
        read(folder, "abalone"),
        {"Huber loss": lambda y, p: special.huber(2, y - p).mean()},
        our_regressor(loss="huber", huber_delta=2),
        lgb_regressor(objective="huber", alpha=2),
    )
    compare(
        "`quantile` 0.9",
        houses,
        {"pinball loss": partial(metrics.mean_pinball_loss, alpha=0.9)},
        our_regressor(loss="quantile", quantile=0.9),
        lgb_regressor(objective="quantile", alpha=0.9),
        xgb_regressor(objective="reg:quantileerror", quantile_alpha=0.9),
    )
    compare(
        "quantiles 0.1, 0.5, 0.9",
        houses,
        {"mean pinball loss": mean_pinball_loss},
        our_regressor(loss="quantile", quantile=QUANTILES),
        xgb_regressor(objective="reg:quantileerror", quantile_alpha=QUANTILES),
    )
    log_link = partial(lgb_regressor, max_delta_step=0.7)
    compare(
        "`poisson` with an offset",
        read(folder, "car_claim_counts"),
        {"deviance": metrics.mean_poisson_deviance},
        our_regressor(loss="poisson"),
        log_link(objective="poisson", poisson_max_delta_step=1e-9),  # the true hessian
        run=with_exposure,
    )
    compare(
        "`gamma`",
        houses,
        {"deviance": metrics.mean_gamma_deviance},
        our_regressor(loss="gamma"),
        log_link(objective="gamma"),
    )
    compare(
        "`tweedie`, power 1.5",
        bikes,
        {"deviance": partial(metrics.mean_tweedie_deviance, power=1.5)},
        our_regressor(loss="tweedie"),
        log_link(objective="tweedie"),
    )
    name, X, y = telescope = read(folder, "magic_telescope")
    compare(
        "custom loss",
        (name, X, 2 * y - 1),
        {"squared hinge": lambda y, p: np.mean(np.maximum(1 - y * p, 0) ** 2)},
        our_regressor(loss=squared_hinge),
        xgb_regressor(objective=squared_hinge, base_score=0),
    )
    compare(
        "early stopping by `roc_auc`",
        telescope,
        {"ROC AUC": metrics.roc_auc_score},
        our_classifier(n_estimators=1000, eval_metric="roc_auc", n_iter_no_change=20),
        xgb_classifier(n_estimators=1000, eval_metric="auc", early_stopping_rounds=20),
        run=stopped_by_auc,
    )
    name, X, y = houses
    compare(
        "several targets",
        (f"{name}: value, income", np.delete(X, 7, axis=1), np.column_stack([y, X[:, 7]])),
        {"mean 1 - R²": lambda y, p: 1 - metrics.r2_score(y, p)},
        our_regressor(),
        xgb_regressor(),
    )
    name, X, y = read(folder, "wine_quality")
    labels = np.column_stack([y >= 7, X[:, 10] > 11, X[:, 11]]).astype(int)
    wines = (f"{name}: good, strong, colour", X[:, :10], labels)
    compare("multi-label", wines, LOG_LOSS, our_classifier(), xgb_classifier())


def compare_trees(folder: Path) -> None:
    houses, bikes = read(folder, "california_housing"), read(folder, "bike_sharing")
    columns = range(houses[1].shape[1])
    directions = tuple({3: 1, 5: -1, 7: 1}.get(column, 0) for column in columns)
    compare(
        "`monotonic_cst`",  # rising in rooms and income, falling in population
        houses,
        RMSE,
        our_regressor(monotonic_cst=directions),
        lgb_regressor(monotone_constraints=directions),
        xgb_regressor(monotone_constraints=directions),
    )
    groups = [[0, 1], list(columns[2:])]  # the place, and the rest
    compare(
        "`interaction_cst`",
        houses,
        RMSE,
        our_regressor(interaction_cst=groups),
        lgb_regressor(interaction_constraints=groups),
    )
    ours, theirs = our_regressor(min_samples_leaf=50), lgb_regressor(min_child_samples=50)
    compare("`min_samples_leaf=50`", houses, RMSE, ours, theirs)
    X, y, _ = read_ranking(folder)
    compare("sparse input", ("rank, as regression", X, y), RMSE, our_regressor(), lgb_regressor())
    makers = (our_regressor, lgb_regressor, xgb_regressor)
    compare("`max_bin=4096`", houses, RMSE, *(make(max_bin=4096) for make in makers))
    access = read(folder, "amazon_access", one_hot=False)
    # The peers keep their own limits on how many categories a split may list.
    compare(
        "up to 7,518 categories, `max_bin=8192`",
        access,
        LOG_LOSS | {"ROC AUC": metrics.roc_auc_score},
        our_classifier(max_bin=8192),
        lgb_classifier(max_bin=8192),
        xgb_classifier(max_bin=8192, enable_categorical=True),
    )
    ours = GBDTClassifier(max_bin=8192, n_jobs=1)
    theirs = lightgbm.LGBMClassifier(max_bin=8192, n_jobs=1, verbose=-1)
    compare("`max_bin=8192`, otherwise defaults", access, LOG_LOSS, ours, theirs)
    ours, theirs = our_regressor(grow_policy="symmetric"), CatBoostRegressor(**CAT)
    compare('`grow_policy="symmetric"`', houses, RMSE, ours, theirs)
    ours = our_regressor()
    compare("`warm_start`, 50 + 50 rounds", bikes, RMSE, ours, xgb_regressor(), run=in_two_halves)
    compare("rate from 0.3 to 0.03", bikes, RMSE, ours, lgb_regressor(), run=with_falling_rate)


def read_ranking(folder: Path) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return the rows of both files, in order of query, with no query id in both."""
    parts = []
    for part in ("train", "test"):
        with lzma.open(folder / f"rank.{part}.svm.xz") as file:
            parts.append(load_svmlight_file(file, n_features=300, zero_based=False, query_id=True))
    X, y, (train, test) = zip(*parts, strict=True)
    return sparse.vstack(X, "csr"), np.concatenate(y), np.append(train - train.max() - 1, test)


def held_out_ndcg(model: Any, X: Any, y: np.ndarray, qid: np.ndarray, folds: Any) -> float:
    """Return the mean NDCG@10 of the folds' queries, with the peers' gain of 2 ** y - 1."""
    gains, values = 2**y - 1, []
    for test in folds:
        if isinstance(model, lightgbm.LGBMRanker):
            model.fit(X[~test], y[~test], group=np.unique(qid[~test], return_counts=True)[1])
        else:
            labels = gains if isinstance(model, GBDTRanker) else y
            model.fit(X[~test], labels[~test], qid=qid[~test] - qid.min())
        scores = model.predict(X)
        queries = (qid == query for query in np.unique(qid[test]))
        values += [
            metrics.ndcg_score([gains[rows]], [scores[rows]], k=10)
            for rows in queries
            if np.ptp(gains[rows])  # otherwise every order is as good
        ]
    return float(np.mean(values))


def compare_rankers(folder: Path) -> None:
    X, y, qid = read_ranking(folder)
    folds = [qid % 5 == fold for fold in range(5)]
    for feature, models in {
        "ranker, `ndcg`": (GBDTRanker(**PLAIN), lightgbm.LGBMRanker(**LGB), XGBRanker(**XGB)),
        "ranker, `pairwise`": (
            GBDTRanker(loss="pairwise", **PLAIN),
            XGBRanker(objective="rank:pairwise", **XGB),
        ),
        "ranker, defaults": (
            GBDTRanker(n_jobs=1),
            lightgbm.LGBMRanker(n_jobs=1, verbose=-1),
            XGBRanker(n_jobs=1),
        ),
    }.items():
        values = (held_out_ndcg(model, X, y, qid, folds) for model in models)
        print_row(feature, "rank", "NDCG@10", models, values)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print("| Feature | Table | Measure | gbdt_sk | Peers |\n|---|---|---|---|---|")
    compare_losses(folder)
    compare_rankers(folder)
    compare_trees(folder)
