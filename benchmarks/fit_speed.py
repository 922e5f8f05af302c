"""Time whole fits, binning included, beside the peers, taking turns in one process.

Run nothing else meanwhile. On a GPU the peer is XGBoost, and the tables have ten times the rows.
"""

import argparse
import statistics
import time
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.metrics import log_loss, mean_squared_error

import gbdt_sk

TEST_ROWS = 20_000
# name: (rows, columns, classes, rounds, depth, leaves)
SHAPES = {
    "binary": (800_000, 32, 2, 100, 6, None),
    "wide regression": (40_000, 400, 0, 100, 6, None),
    "five classes": (150_000, 40, 5, 40, 6, None),
    "best first": (400_000, 24, 2, 60, None, 127),
    "small": (4_000, 16, 0, 300, 6, None),
}


def make_table(n_rows: int, n_columns: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """A random two-layer network of the first 16 columns, with noise."""
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, n_columns), np.float32)
    mixing = rng.normal(size=(16, 24)) * (rng.random((16, 24)) < 0.2)
    hidden = np.abs((X[:, :16] - 0.5) @ mixing.astype(np.float32))
    scores = (hidden - hidden[:1000].mean(axis=0)) @ rng.normal(size=(24, max(n_classes, 1)))
    scores += rng.gumbel(size=scores.shape)
    return X, scores.argmax(axis=1) if n_classes else scores[:, 0]


def make_models(
    device: str, n_classes: int, rounds: int, depth: int | None, leaves: int | None
) -> dict[str, Any]:
    import xgboost

    task = "Classifier" if n_classes else "Regressor"
    shared = {"n_estimators": rounds, "learning_rate": 0.1, "reg_lambda": 1, "min_child_weight": 1}
    growth = {"grow_policy": "lossguide" if leaves else "depthwise", "device": device}
    models = {
        "gbdt_sk": getattr(gbdt_sk, f"GBDT{task}")(
            preset="plain", max_depth=depth, max_leaves=leaves, **shared, **growth
        ),
        "XGBoost": getattr(xgboost, f"XGB{task}")(
            max_depth=depth or 0, max_leaves=leaves or 0, **shared, **growth
        ),
    }
    if device == "cpu":
        import lightgbm

        leaves = leaves or 2**depth
        models["LightGBM"] = getattr(lightgbm, f"LGBM{task}")(
            max_depth=depth or -1, num_leaves=leaves, min_child_samples=1, verbose=-1, **shared
        )
        models["HistGradientBoosting"] = getattr(ensemble, f"HistGradientBoosting{task}")(
            max_iter=rounds,
            max_depth=depth,
            max_leaf_nodes=leaves,
            min_samples_leaf=1,
            l2_regularization=1,
            early_stopping=False,
        )
    return models


def race(name: str, device: str, repeats: int) -> str:
    n_rows, n_columns, n_classes, rounds, *size = SHAPES[name]
    n_rows *= 1 if device == "cpu" else 10
    X, y = make_table(TEST_ROWS + n_rows, n_columns, n_classes)
    for model in make_models(device, n_classes, 2, *size).values():  # compile and load
        model.fit(X[:TEST_ROWS], y[:TEST_ROWS])
    models = make_models(device, n_classes, rounds, *size)
    times: dict[str, list[float]] = {library: [] for library in models}
    for _ in range(repeats):
        for library, model in models.items():
            time.sleep(0.2)  # OpenMP's threads spin on after their work
            start = time.perf_counter()
            model.fit(X[TEST_ROWS:], y[TEST_ROWS:])
            times[library].append(time.perf_counter() - start)
    metric, method = (log_loss, "predict_proba") if n_classes else (mean_squared_error, "predict")
    seconds = {library: statistics.median(each) for library, each in times.items()}
    ours = seconds.pop("gbdt_sk")
    peer = min(seconds, key=seconds.get)
    our_loss, their_loss = (
        metric(y[:TEST_ROWS], getattr(models[library], method)(X[:TEST_ROWS]))
        for library in ("gbdt_sk", peer)
    )
    return (
        f"| {name} | {n_rows:,} x {n_columns} | {rounds} | {ours:.2f} s | {peer} "
        f"{seconds[peer]:.2f} s | {seconds[peer] / ours:.1f}x | {our_loss / their_loss:.3f} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print("| Fit | Table | Rounds | gbdt_sk | Fastest peer | Speed | Test loss, ours over its |")
    print("|---|---|---|---|---|---|---|")
    for shape in SHAPES:
        print(race(shape, arguments.device, arguments.repeats), flush=True)
