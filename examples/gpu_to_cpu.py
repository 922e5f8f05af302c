"""Fit on a GPU and serve on the CPU, with the digits table that scikit-learn ships."""

import pickle

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_digits

from gbdt_sk import GBDTClassifier
from gbdt_sk.exceptions import DeviceError

X, y = load_digits(return_X_y=True)
model = GBDTClassifier(n_estimators=30, device="cuda")
try:
    model.fit(X, y)
except DeviceError as error:  # fit never falls back by itself
    print(f"There is no GPU, so this example fits on the CPU. {error}")
    model.set_params(device="cpu").fit(X, y)

# The pickle holds plain arrays, so the machine that loads it needs no CuPy.
served = pickle.loads(pickle.dumps(model)).set_params(device="cpu")
again = clone(served).set_params(n_jobs=1).fit(X, y)
same = np.array_equal(served.predict_proba(X), again.predict_proba(X))
print(f"The same bits as a fit on one CPU thread: {same}")
