"""The same scripts through XGBoost's and LightGBM's classes and through gbdt_sk.compat.

It takes a folder of Parquet tables as accuracy.py does. Run nothing else meanwhile.
"""

import argparse
import json
import time
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from workloads import Workload, make_table

from gbdt_sk import compat

TUNED = {"n_estimators": 1000, "learning_rate": 0.05, "subsample": 0.8, "colsample_bytree": 0.8}


def run_script(library: Any, prefix: str, is_tuned: bool, X: Any, y: Any) -> Any:
    """Fit at the defaults, or else with sampling and early stopping on two watched sets."""
    cls = getattr(library, prefix + ("Regressor" if y.dtype.kind == "f" else "Classifier"))
    quiet = {"verbose": -1} if prefix == "LGBM" else {}
    if not is_tuned:
        return cls(**quiet).fit(X, y)
    X, X_val, y, y_val = train_test_split(X, y, test_size=0.2, random_state=0)
    sets = [(X, y), (X_val, y_val)]
    if prefix == "XGB":
        return cls(early_stopping_rounds=30, **TUNED).fit(X, y, eval_set=sets, verbose=False)
    callbacks = [library.early_stopping(30, verbose=False)]
    return cls(subsample_freq=1, **TUNED | quiet).fit(X, y, eval_set=sets, callbacks=callbacks)


def race(peer: Any, prefix: str, is_tuned: bool, data: list[Any]) -> tuple[float, float]:
    """Return our speed and our test error, over the peer's."""
    X, X_test, y, y_test = data
    seconds, errors = [], []
    for library in (compat, peer):
        time.sleep(0.1)  # the last library's idle threads spin for a while
        start = time.perf_counter()
        model = run_script(library, prefix, is_tuned, X, y)
        seconds.append(time.perf_counter() - start)
        if y.dtype.kind == "f":
            errors.append(root_mean_squared_error(y_test, model.predict(X_test)))
        else:
            errors.append(log_loss(y_test, model.predict_proba(X_test), labels=model.classes_))
    return seconds[1] / seconds[0], errors[0] / errors[1]


def read_table(folder: Path, entry: dict[str, Any]) -> list[Any]:
    X = pd.read_parquet(folder / f"{entry['name']}.parquet")
    y = X.pop("target")
    y = y.to_numpy(float) if entry["task"] == "regression" else pd.factorize(y)[0]
    X = X.select_dtypes(["number", "bool", "category"])
    return train_test_split(
        X.set_axis(map("x{}".format, range(X.shape[1])), axis=1), y, random_state=0
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="by default every table without dates or text")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    ratios, peers = defaultdict(list), {"XGB": xgboost, "LGBM": lightgbm}
    for prefix, peer in peers.items():  # compile and load
        race(peer, prefix, True, train_test_split(np.eye(99), np.arange(99) % 2))
    for entry in json.loads((arguments.folder / "manifest.json").read_text()):
        is_plain = (
            entry.get("kind", "plain") == "plain"
            and (arguments.folder / f"{entry['name']}.parquet").exists()
        )
        if entry["name"] in arguments.names or (is_plain and not arguments.names):
            data, cells = read_table(arguments.folder, entry), []
            for prefix, peer in peers.items():
                for is_tuned in (False, True):
                    ratios[prefix, is_tuned].append(found := race(peer, prefix, is_tuned, data))
                    cells.append("{:4.1f}x {:.3f}".format(*found))
            print(f"{entry['name']:22} {data[0].shape!s:14}", *cells, sep=" | ", flush=True)
    generated = train_test_split(*make_table(Workload(0, 28, 0), 400_000), random_state=0)
    for prefix, peer in peers.items():
        speed, error = race(peer, prefix, False, generated)
        print(f"{prefix}, defaults, 300,000 x 28 generated: speed {speed:.1f}x, error {error:.3f}")
    for (prefix, is_tuned), found in ratios.items():
        speeds, errors = np.quantile(found, [0.5, 0, 1], axis=0).T
        print(
            f"{prefix}, {'early stopping' if is_tuned else 'defaults'}: "
            "speed {:.1f}x ({:.1f} to {:.1f}), error {:.3f} ({:.3f} to {:.3f})".format(
                *speeds, *errors
            )
        )
