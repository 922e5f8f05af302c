"""Fits, binning included, and predictions, beside the peers, taking turns in one process."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from sklearn.metrics import log_loss, mean_squared_error
from workloads import (
    OURS,
    Workload,
    beside_fastest_peer,
    make_models,
    make_ours,
    make_table,
    take_turns,
)

HEADER = (
    "| Work | Table | Rounds | gbdt_sk | Fastest peer | Speed | Test loss, ours over its |\n"
    "|---|---|---|---|---|---|---|"
)
TEST_ROWS = 20_000
FITS = {
    "binary": Workload(800_000, 32, 100),
    "wide regression": Workload(40_000, 400, 100, classes=0),
    "five classes": Workload(150_000, 40, 40, classes=5),
    "best first": Workload(400_000, 24, 60, depth=None, leaves=127),
    "ties and gaps": Workload(400_000, 32, 80, depth=8, form="gaps"),
    "sparse": Workload(100_000, 3000, 20, form="sparse"),
    "bag of words": Workload(16_000, 80_000, 60, depth=None, leaves=31, form="words", leaf_rows=20),
    "categories": Workload(250_000, 32, 80, form="categories"),
    "thirty classes": Workload(30_000, 24, 20, classes=30),
    "small": Workload(4000, 16, 300, classes=0),
    "already on the GPU": Workload(800_000, 32, 100, form="on the GPU"),
}
PREDICTION = Workload(200_000, 32, 400)


def _row(
    name: str, work: Workload, seconds: dict[str, float], models: dict[str, Any], test: Any
) -> str:
    metric, method = (
        (log_loss, "predict_proba") if work.classes else (mean_squared_error, "predict")
    )
    peer, cells = beside_fastest_peer(seconds)
    ours, theirs = (
        metric(test[1], getattr(models[each], method)(test[0])) for each in (OURS, peer)
    )
    table = f"{work.rows:,} x {work.columns:,}"
    return f"| {name} | {table} | {work.rounds} | {cells} | {ours / theirs:.3f} |"


def _for_device(work: Workload, device: str) -> Workload:
    return work if device == "cpu" else replace(work, rows=10 * work.rows)


def fit(name: str, device: str, repeats: int) -> Iterator[str]:
    work = _for_device(FITS[name], device)
    if work.form == "on the GPU" and device == "cpu":
        return
    X, y = make_table(work, TEST_ROWS + work.rows)
    test, train = (X[:TEST_ROWS], y[:TEST_ROWS]), (X[TEST_ROWS:], y[TEST_ROWS:])
    if work.form == "on the GPU":
        import cupy

        train = tuple(map(cupy.asarray, train))
    for model in make_models(replace(work, rounds=2), device).values():  # compile and load
        model.fit(*(each[:140_000] for each in train))
    models = make_models(work, device)
    seconds = take_turns({key: partial(each.fit, *train) for key, each in models.items()}, repeats)
    yield _row(f"Fit, {name}", work, seconds, models, test)


def predict(device: str, repeats: int) -> Iterator[str]:
    work = _for_device(PREDICTION, device)
    X, y = make_table(work, work.rows)
    train, test = (X[-50_000:], y[-50_000:]), (X[:TEST_ROWS], y[:TEST_ROWS])
    races = [("Predict a batch", make_models(work, device), X)]
    races.append(("Predict one row", races[0][1], X[:1]))
    if device == "cpu":
        from catboost import CatBoostClassifier

        quiet = {"verbose": 0, "allow_writing_files": False}
        symmetric = {
            OURS: make_ours(work, device).set_params(grow_policy="symmetric"),
            "CatBoost": CatBoostClassifier(iterations=work.rounds, learning_rate=0.1, **quiet),
        }
        races.append(("Predict a batch, symmetric", symmetric, X))
    for name, models, rows in races:
        for model in models.values():
            (model if len(rows) == 1 else model.fit(*train)).predict_proba(rows)
        calls = {key: partial(each.predict_proba, rows) for key, each in models.items()}
        seconds = take_turns(calls, max(repeats, 3), 200 if len(rows) == 1 else 1)
        yield _row(name, replace(work, rows=len(rows)), seconds, models, test)
