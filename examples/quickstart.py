"""Fit, score, pickle and reload, on the Wisconsin breast cancer table that scikit-learn ships."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from gbdt_sk import GBDTClassifier

data = load_breast_cancer()
X_train, X_test, y_train, y_test = train_test_split(data.data, data.target, random_state=0)

model = GBDTClassifier().fit(X_train, y_train)
print(f"Test accuracy: {model.score(X_test, y_test):.3f}, with {model.n_iter_} rounds")
print(f"Most important column: {data.feature_names[model.feature_importances_.argmax()]}")

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "model.pickle"
    path.write_bytes(pickle.dumps(model))
    reloaded = pickle.loads(path.read_bytes())
same = np.array_equal(reloaded.predict_proba(X_test), model.predict_proba(X_test))
print(f"The reloaded model predicts the same: {same}")
