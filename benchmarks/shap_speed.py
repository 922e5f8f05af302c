"""Shapley values of 10,000 rows under 500 trees of depth 6, beside XGBoost on the same trees."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import xgboost
from workloads import OURS, Workload, make_ours, make_table, take_turns

from gbdt_sk.export import to_xgboost

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    workload = Workload(100_000, 32, 500)
    X, y = make_table(workload, 100_000)
    model, X = make_ours(workload, arguments.device).fit(X, y), X[:10_000]
    with tempfile.TemporaryDirectory() as folder:
        to_xgboost(model, Path(folder) / "model.json")
        peer = xgboost.Booster(model_file=Path(folder) / "model.json")
    peer.set_param({"device": arguments.device})
    calls = {
        OURS: lambda: model.shap_values(X),
        "XGBoost": lambda: peer.predict(xgboost.DMatrix(X), pred_contribs=True),
    }
    difference = np.abs(calls[OURS]() - calls["XGBoost"]()).max()
    ours, theirs = take_turns(calls, arguments.repeats).values()
    print(f"{ours:.3g} s; XGBoost {theirs:.3g} s; {theirs / ours:.1f}x; within {difference:.1g}")
