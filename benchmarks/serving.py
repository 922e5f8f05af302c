"""One record at a time, loading a model, and explaining against a background."""

import json
import pickle
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.inspection import partial_dependence
from workloads import (
    OURS,
    Workload,
    beside_fastest_peer,
    make_models,
    make_ours,
    make_table,
    take_turns,
)

import gbdt_sk
from gbdt_sk import plot


def _mixed_frame(n_categories: int) -> tuple[pd.DataFrame, Any]:
    """Thirty columns, of which every third has 8, 40 or the most categories."""
    X, y = make_table(Workload(0, 30, 0), 150_000)
    frame = pd.DataFrame(X).add_prefix("x")
    for name, count in zip(frame.columns[::3], [8, 40, n_categories] * 4, strict=False):
        codes = (frame[name].rank(method="first").to_numpy() - 1) * count // len(frame)
        frame[name] = pd.Categorical.from_codes(
            codes.astype(int), [f"v{at}" for at in range(count)]
        )
    return frame, y


def one_record(device: str, repeats: int) -> Iterator[str]:
    frame, y = _mixed_frame(200)
    models = make_models(Workload(0, 30, 100), device)
    calls = {
        key: partial(each.fit(frame, y).predict_proba, frame[:1]) for key, each in models.items()
    }
    yield f"One row of a frame: {beside_fastest_peer(take_turns(calls, 3, 200))[1]}"
    for n_categories in (200, 60_000):
        frame, y = _mixed_frame(n_categories)
        records = json.loads(frame[:1].to_json(orient="records"))
        for preset in ("plain", "accurate"):
            model = gbdt_sk.GBDTClassifier(preset=preset, n_estimators=100, device=device).fit(
                frame, y
            )
            rows = {"a dict": records, "a frame": frame[:1]}
            seconds = take_turns(
                {key: partial(model.predict_proba, X) for key, X in rows.items()}, 3, 200
            )
            cells = ", ".join(f"{1e6 * each:.0f} µs from {key}" for key, each in seconds.items())
            yield f"{preset}, up to {n_categories:,} categories: {cells}."


def loading(device: str, repeats: int) -> Iterator[str]:
    work = Workload(30_000, 32, 1400, depth=8, classes=0)
    model = make_ours(work, device).fit(*make_table(work, work.rows))
    with tempfile.TemporaryDirectory() as folder:
        path, pickled = Path(folder, "model.json"), pickle.dumps(model)
        model.save_model(path)
        calls = {
            "file": partial(gbdt_sk.load_model, path),
            "pickle": partial(pickle.loads, pickled),
        }
        sizes = path.stat().st_size, len(pickled)
        for (form, seconds), size in zip(take_turns(calls, 9).items(), sizes, strict=True):
            yield f"A {form} of {size / 1e6:.1f} MB loads in {1e3 * seconds:.0f} ms."


def explaining(device: str, repeats: int) -> Iterator[str]:
    import shap

    work = Workload(100_000, 32, 300, classes=0)
    X, y = make_table(work, work.rows)
    models = make_models(work, device)
    model, peer = (models[each].fit(X, y) for each in (OURS, "XGBoost"))
    explainer = shap.TreeExplainer(
        peer.get_booster(), X[:100], feature_perturbation="interventional"
    )
    model.shap_values(X[:1], background=X[:100])
    for rows in (X[100:101], X[100:600]):
        calls = {
            OURS: partial(model.shap_values, rows, background=X[:100]),
            "shap": partial(explainer.shap_values, rows, check_additivity=False),
        }
        yield f"{len(rows)} against 100 rows: {beside_fastest_peer(take_turns(calls, repeats))[1]}"
    calls = {
        OURS: partial(plot.partial_dependence, model, X[:20_000], 0),
        "brute force": partial(partial_dependence, model, X[:20_000], [0], grid_resolution=50),
    }
    assert np.allclose(*(each().average for each in calls.values()))
    yield f"Partial dependence, 20,000 rows: {beside_fastest_peer(take_turns(calls, repeats))[1]}"
