"""Files and pickles that releases wrote, which every later version must open.

`python -m tests.model.released DEVICE FOLDER` writes a set. A committed set is never rewritten.
"""

import json
import pickle
import sys
from pathlib import Path

import joblib
import numpy as np

from gbdt_sk import GBDTClassifier, GBDTRegressor
from tests.compare import outputs
from tests.tables import mixed_frame, to_classes

FRAME, Y = mixed_frame(200)
FRAME = FRAME[["x0", "x1", "colour", "flag", "when", "wait"]]
TARGETS = {
    "regressor": Y,
    "binary": to_classes(Y, 2) == 1,
    "multiclass": np.array(["high", "low", "mid"])[to_classes(Y, 3)],
}


def describe(estimator):
    """Return what a user can see of a fitted estimator, as JSON would hold it."""
    names = ("n_iter_", "best_score_", "evals_result_", "resolved_params_", "feature_importances_")
    seen = {name: getattr(estimator, name) for name in names} | outputs(estimator, FRAME[:20])
    return json.loads(json.dumps(seen, default=np.ndarray.tolist))


def write(device, folder):
    folder.mkdir(parents=True)
    for name, y in TARGETS.items():
        params = {"n_estimators": 3, "max_depth": 3, "max_bin": 16, "device": device}
        estimator = (GBDTRegressor if name == "regressor" else GBDTClassifier)(**params)
        estimator.fit(FRAME[:150], y[:150], X_val=FRAME[150:], y_val=y[150:])
        estimator.save_model(folder / f"{name}.json")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        joblib.dump(estimator, folder / f"{name}.joblib")
        (folder / f"{name}.expected").write_text(json.dumps(describe(estimator)))


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
