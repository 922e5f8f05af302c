"""The generated tables, and each library set up to do the same work on them."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import ensemble

import gbdt_sk

OURS = "gbdt_sk"
_SIGNAL_COLUMNS = 16
_STORED_PER_ROW = 30


@dataclass(frozen=True)
class Workload:
    rows: int
    columns: int
    rounds: int
    classes: int = 2  # zero for regression
    depth: int | None = 6
    leaves: int | None = None
    form: str = "dense"  # or "gaps", "sparse", "words", "categories", "on the GPU"
    leaf_rows: int = 1  # the least in a leaf


def make_table(work: Workload, n_rows: int) -> tuple[Any, np.ndarray]:
    """A random two-layer network of the first 16 columns, with noise."""
    rng = np.random.default_rng(0)
    if work.form in ("sparse", "words"):  # column k is stored about 1 / k of the time
        columns = work.columns ** rng.random(n_rows * _STORED_PER_ROW, np.float32) - 1
        starts = np.arange(n_rows + 1, dtype=np.int32) * _STORED_PER_ROW
        stored = rng.random(len(columns), np.float32), columns.astype(np.int32), starts
        X = sparse.csr_matrix(stored, (n_rows, work.columns))
        X.data[:] = 1 if work.form == "words" else X.data
        X.sum_duplicates()
        signal = X[:, :_SIGNAL_COLUMNS].toarray()
    else:
        X = rng.random((n_rows, work.columns), np.float32)
        signal = X[:, :_SIGNAL_COLUMNS]
    mixing = rng.normal(size=(_SIGNAL_COLUMNS, 24)) * (rng.random((_SIGNAL_COLUMNS, 24)) < 0.2)
    hidden = np.abs((signal - 0.5) @ mixing.astype(np.float32))
    hidden -= hidden[:1000].mean(axis=0)
    scores = hidden @ rng.normal(size=(24, max(work.classes, 1))).astype(np.float32)
    scores += rng.gumbel(size=scores.shape)
    if work.form == "gaps":
        X[:, ::2] = np.floor(X[:, ::2] * 6)
        X[:, 1::4][X[:, 3::4] < 0.25] = np.nan
    if work.form == "categories":
        X = pd.DataFrame(X).add_prefix("x")
        for name, count in zip(X.columns[::4], cycle([6, 30, 150])):
            X[name] = pd.Categorical(rng.permutation(count)[(X[name] * count).astype(int) % count])
    return X, scores.argmax(axis=1) if work.classes else scores[:, 0]


def make_ours(work: Workload, device: str) -> Any:
    cls = gbdt_sk.GBDTClassifier if work.classes else gbdt_sk.GBDTRegressor
    shape = {"max_depth": work.depth, "max_leaves": work.leaves}
    least = work.leaf_rows if work.leaf_rows > 1 else None
    return cls(preset="plain", min_samples_leaf=least, device=device, **shape, **_shared(work))


def make_models(work: Workload, device: str) -> dict[str, Any]:
    """On a GPU the only peer is XGBoost."""
    import xgboost

    task, shared = "Classifier" if work.classes else "Regressor", _shared(work)
    models = {
        OURS: make_ours(work, device),
        "XGBoost": getattr(xgboost, f"XGB{task}")(
            max_depth=work.depth or 0, max_leaves=work.leaves or 0, device=device, **shared
        ),
    }
    if work.leaf_rows > 1:  # a row's hessian is at most a quarter
        models["XGBoost"].set_params(min_child_weight=work.leaf_rows / 4)
    if device != "cpu":
        return models
    import lightgbm

    del shared["grow_policy"]
    leaves = work.leaves or 2 ** (work.depth or 0)
    models["LightGBM"] = getattr(lightgbm, f"LGBM{task}")(
        max_depth=work.depth or -1,
        num_leaves=leaves,
        min_child_samples=work.leaf_rows,
        verbose=-1,
        **shared,
    )
    if work.form not in ("sparse", "words"):
        models["HistGradientBoosting"] = getattr(ensemble, f"HistGradientBoosting{task}")(
            max_iter=work.rounds,
            max_depth=work.depth,
            max_leaf_nodes=leaves,
            min_samples_leaf=1,
            l2_regularization=1,
            early_stopping=False,
        )
    return models


def _shared(work: Workload) -> dict[str, Any]:
    return {
        "n_estimators": work.rounds,
        "learning_rate": 0.1,
        "reg_lambda": 1,
        "min_child_weight": 1,
        "grow_policy": "lossguide" if work.leaves else "depthwise",
    }


def take_turns(
    calls: dict[str, Callable[[], Any]], turns: int, calls_a_turn: int = 1
) -> dict[str, float]:
    """Return each one's median seconds."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(turns):
        for name, call in calls.items():
            time.sleep(0.1)  # OpenMP's threads spin on after their work
            for _ in range(calls_a_turn):
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}


def beside_fastest_peer(seconds: dict[str, float]) -> tuple[str, str]:
    """Return that peer, and three cells of a table: our time, its time, and the ratio."""
    peer = min((name for name in seconds if name != OURS), key=seconds.__getitem__)
    ours, theirs = seconds[OURS], seconds[peer]
    shown = [f"{t * 1e6:,.0f} µs" if ours < 1e-3 else f"{t:.3g} s" for t in (ours, theirs)]
    return peer, f"{shown[0]} | {peer} {shown[1]} | {theirs / ours:.1f}x"
