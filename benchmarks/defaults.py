"""Fits at each library's defaults, vector leaves, sampling, and what a small fit's round costs."""

import pickle
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import log_loss, mean_squared_error
from workloads import OURS, Workload, beside_fastest_peer, make_table, take_turns

import gbdt_sk

_TEST_ROWS = 10_000
TABLES = {
    "binary": Workload(20_000, 24, 0),
    "100 classes": Workload(1000, 20, 0, classes=100),
    "bag of words": Workload(4000, 3400, 0, form="sparse"),
    "a million columns": Workload(10_000, 1_000_000, 0, form="sparse"),
}


def _split(work: Workload) -> tuple[Any, ...]:
    X, y = make_table(work, work.rows + _TEST_ROWS)
    if work.classes > 2:  # so that every class has rows
        y = np.arange(len(y)) % work.classes
        X += np.random.default_rng(0).random((work.classes, work.columns), np.float32)[y]
    return X[: work.rows], y[: work.rows], X[work.rows :], y[work.rows :]


def _race(name: str, models: dict[str, Any], data: tuple[Any, ...], repeats: int) -> str:
    """Return a row of the table of speeds."""
    X, y, X_test, y_test = data
    models[OURS].fit(X, y)  # compile and load
    seconds = take_turns({key: partial(each.fit, X, y) for key, each in models.items()}, repeats)
    peer, cells = beside_fastest_peer(seconds)
    ours, theirs = (
        log_loss(y_test, each.predict_proba(X_test))
        if y.ndim == 1
        else mean_squared_error(y_test, each.predict(X_test))
        for each in (models[OURS], models[peer])
    )
    table = f"{X.shape[0]:,} x {X.shape[1]:,}"
    return f"| {name} | {table} | {models[OURS].n_iter_:,} | {cells} | {ours / theirs:.3f} |"


def beside_peers(device: str, repeats: int) -> Iterator[str]:
    import xgboost

    for name, work in TABLES.items():
        models = {OURS: gbdt_sk.GBDTClassifier(device=device)}
        if device == "cpu":
            import lightgbm

            models["LightGBM"] = lightgbm.LGBMClassifier(verbose=-1)
        if device != "cpu" or work.form == "dense":
            models["XGBoost"] = xgboost.XGBClassifier(device=device)
        if device == "cpu" or work.columns < 100_000:  # XGBoost would need too much memory
            yield _race(f"Defaults, {name}", models, _split(work), repeats)


def vector_leaves(device: str, repeats: int) -> Iterator[str]:
    import xgboost

    rng = np.random.default_rng(0)
    X = rng.random((100_000 + _TEST_ROWS, 50), np.float32)
    y = np.abs((X[:, :8] - 0.5) @ rng.normal(size=(8, 6))) @ rng.normal(size=(6, 100))
    y += rng.normal(size=y.shape)
    same = {"multi_strategy": "multi_output_tree", "max_depth": 6, "learning_rate": 0.1}
    same |= {"n_estimators": 20 if device == "cpu" else 100, "device": device}
    models = {OURS: gbdt_sk.GBDTRegressor(preset="plain", **same)}
    models["XGBoost"] = xgboost.XGBRegressor(**same)
    data = X[_TEST_ROWS:], y[_TEST_ROWS:], X[:_TEST_ROWS], y[:_TEST_ROWS]
    yield _race("Fit, 100 targets in vector leaves", models, data, repeats)


def sampling(device: str, repeats: int) -> Iterator[str]:
    work = Workload(400_000, 32, 0, classes=0)
    X, y = make_table(work, 2 * work.rows)
    is_rare, seconds, losses = y > np.quantile(y, 0.98), [], []
    for share in ("auto", 1.0):
        model = gbdt_sk.GBDTClassifier(subsample=share, device=device)
        seconds.append(take_turns({OURS: partial(model.fit, X[::2], is_rare[::2])}, repeats)[OURS])
        losses.append(log_loss(is_rare[1::2], model.predict_proba(X[1::2])))
    yield (
        f"400,000 rows with 2% events: sampling takes {seconds[0] / seconds[1]:.2f} of the time "
        f"({seconds[0]:.3g} s), at {losses[0] / losses[1]:.3f} of the test loss."
    )


def small_fits(device: str, repeats: int) -> Iterator[str]:
    for n_rows in (5000, 20_000) if device == "cpu" else (1000,):
        X, y, *_ = _split(replace(TABLES["binary"], rows=n_rows))
        models = {n: gbdt_sk.GBDTClassifier(device=device, n_jobs=n).fit(X, y) for n in (1, 2)}
        seconds = take_turns({n: partial(each.fit, X, y) for n, each in models.items()}, 3)
        size = len(pickle.dumps(models[2])) / 1e6
        yield (
            f"A default fit of {n_rows:,} rows: {1e3 * seconds[2] / models[2].n_iter_:.2f} ms for "
            f"each round that it keeps, and {size:.1f} MB. A second core gives "
            f"{seconds[1] / seconds[2]:.2f}x."
        )
