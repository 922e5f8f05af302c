"""Fit on two Dask workers, with the digits table that scikit-learn ships."""

import dask.array as da
import numpy as np
from distributed import Client
from sklearn.datasets import load_digits

from gbdt_sk import GBDTClassifier
from gbdt_sk.dask import DaskGBDTClassifier

if __name__ == "__main__":  # each worker's process imports this file
    X, y = load_digits(return_X_y=True)
    lazy_X, lazy_y = da.from_array(X, chunks=(400, -1)), da.from_array(y, chunks=400)
    with Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0"):
        model = DaskGBDTClassifier(n_estimators=10).fit(lazy_X, lazy_y)
        probabilities = model.predict_proba(lazy_X).compute()

    alone = GBDTClassifier(n_estimators=10).fit(X, y)
    print(f"The same bits as one machine: {np.array_equal(probabilities, alone.predict_proba(X))}")
