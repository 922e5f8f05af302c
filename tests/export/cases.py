"""Rows that sit on a model's cuts."""

import functools

import numpy as np
import pandas as pd
from scipy import sparse

from tests.compare import forest_of
from tests.configurations import fit_once


@functools.cache
@np.errstate(over="ignore")
def fit(name):
    """Return a configuration's model and some rows, a third of them on or beside its cuts.

    Tests share both, and must change neither.
    """
    model, X = fit_once(name)
    X = X[:900].toarray() if sparse.issparse(X) else X[:900]
    X = X.copy() if isinstance(X, pd.DataFrame) else X.astype(float)
    forest, rng = forest_of(model), np.random.default_rng(0)
    for column, feature in enumerate(model._predictor.model.schema.features):
        cuts = forest.thresholds()[forest.feature == column]
        cuts = cuts[np.isfinite(cuts)]
        if feature.kind == "number" and len(cuts):
            narrow = cuts.astype(np.float32)
            near = [np.nextafter(each, way) for each in (cuts, narrow) for way in (np.inf, -np.inf)]
            values = np.array(as_frame(X).iloc[:, column].astype(float))
            values[::3] = rng.choice(np.concatenate([cuts, narrow, *near]), len(values[::3]))
            values[1::50] = np.nan
            if isinstance(X, pd.DataFrame):
                X[X.columns[column]] = values
            else:
                X[:, column] = values
    return model, X


def as_frame(X):
    return X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)


def as_numbers(column):
    if column.dtype.kind in "Mm":
        ticks = column.to_numpy().astype(f"{column.dtype.kind}8[us]")
        return np.where(np.isnat(ticks), np.nan, ticks.view(np.int64))
    return column.astype(float).to_numpy()


def offset_for(model, X):
    fitted = model._predictor.model
    offsets = np.linspace(-1, 1, len(X) * fitted.n_outputs).reshape(len(X), -1)
    return {"offset": offsets} if fitted.has_offset else {}
