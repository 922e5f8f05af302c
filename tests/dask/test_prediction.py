"""Lazy predictions."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from gbdt_sk.dask import DaskGBDTClassifier, DaskGBDTRegressor, DaskLinearBoosterClassifier
from tests.tables import numbers, to_classes

X, Y = numbers(200, 3)
FRAME = pd.DataFrame(X, columns=list("abc"))
LAZY = da.from_array(X, chunks=((70, 0, 1, 129), 2))
METHODS = [
    *("predict", "predict_proba", "predict_log_proba", "decision_function"),
    *("apply", "shap_values", "shap_interaction_values"),
]
CASES = {
    "regression": (DaskGBDTRegressor, {}, Y),
    "one column": (DaskGBDTRegressor, {}, Y[:, None]),
    "quantiles": (DaskGBDTRegressor, {"loss": "quantile", "quantile": [0.2, 0.8]}, Y),
    "normal": (DaskGBDTRegressor, {"loss": "normal"}, Y),
    "forests": (DaskGBDTRegressor, {"num_parallel_tree": 2, "subsample": 0.5}, Y),
    "binary": (DaskGBDTClassifier, {}, np.array(["a", "bc"])[to_classes(Y, 2)]),
    "multiclass": (DaskGBDTClassifier, {}, to_classes(Y, 3)),
    "labels": (DaskGBDTClassifier, {}, X > 0),
    "linear": (DaskLinearBoosterClassifier, {"tol": 0}, to_classes(Y, 3)),
}


@pytest.fixture(autouse=True)
def _without_a_cluster():
    with dask.config.set(scheduler="threads"):
        yield


def fitted(cls, params, X, y, **data):
    model = cls(n_estimators=3, **params)
    local = model.to_local().fit(X, y, **data)
    model._set_model(local._predictor.model)
    return model, local


@pytest.mark.parametrize("name", CASES)
def test_every_method_knows_its_shape_and_gives_the_local_result(name):
    cls, params, y = CASES[name]
    model, local = fitted(cls, params, X, y)
    for method in (each for each in METHODS if hasattr(local, each)):
        lazy, expected = getattr(model, method)(LAZY), getattr(local, method)(X)
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_array_equal(lazy.compute(), expected, strict=True)
        np.testing.assert_array_equal(getattr(model, method)(X), expected, strict=True)
    assert model.score(LAZY, da.from_array(y, chunks=64), Y * Y) == local.score(X, y, Y * Y)


def test_nothing_is_computed_and_a_later_fit_changes_nothing():
    model, local = fitted(DaskGBDTRegressor, {}, X, Y)
    broken, lazy = (
        model.predict(each) for each in (LAZY.map_blocks(np.ndarray.item, meta=X), LAZY)
    )
    model._set_model(fitted(DaskGBDTRegressor, {}, X, -Y)[1]._predictor.model)
    assert np.array_equal(lazy.compute(), local.predict(X))
    with pytest.raises(ValueError, match="size 1"):
        broken.compute()


@pytest.mark.parametrize("form", ["series", "other series", "other divisions", "array", "numpy"])
def test_frames_and_offsets(form):
    model, local = fitted(DaskGBDTRegressor, {}, FRAME, Y, offset=X[:, 0])
    lazy = dd.from_pandas(FRAME, npartitions=4)
    offset = {
        "series": lazy["a"],
        "other series": dd.from_pandas(FRAME["a"], npartitions=3),
        "other divisions": lazy["a"].repartition(divisions=[0, 10, 20, 30, 199]),
        "array": LAZY[:, 0],
        "numpy": X[:, 0],
    }[form]
    expected = local.predict(FRAME, offset=X[:, 0])
    assert np.array_equal(model.predict(lazy, offset=offset).compute(), expected)


def test_shapley_values_against_a_background():
    model, local = fitted(DaskGBDTRegressor, {}, X, Y)
    lazy = model.shap_values(LAZY, background=X[:20])
    assert np.array_equal(lazy.compute(), local.shap_values(X, background=X[:20]))
    assert not np.array_equal(lazy.compute(), local.shap_values(X))


@pytest.mark.parametrize("name", [name for name in CASES if name != "labels"])
def test_intervals_and_sets(name):
    cls, params, y = CASES[name]
    model, local = fitted(cls, params, X, y)
    method = "predict_set" if hasattr(model, "predict_set") else "predict_interval"
    with pytest.raises(ValueError, match="Call conformalize"):
        getattr(model, method)(LAZY)
    with pytest.raises(TypeError, match="conformalize takes no Dask"):
        model.conformalize(LAZY, y)
    lazy = getattr(model.conformalize(X, y), method)(LAZY, 0.8)
    expected = getattr(local.conformalize(X, y), method)(X, 0.8)
    assert lazy.shape == expected.shape
    np.testing.assert_array_equal(lazy.compute(), expected, strict=True)


@pytest.mark.filterwarnings("ignore:This fit held no rows out")
def test_spreads():
    model, local = fitted(DaskGBDTRegressor, {"loss": "normal"}, X, Y)
    pair = dask.compute(*model.predict(LAZY, return_std=True))
    np.testing.assert_array_equal(pair, local.predict(X, return_std=True))


def test_what_is_refused():
    model, _ = fitted(DaskGBDTRegressor, {}, X, Y)
    with pytest.raises(NotFittedError):
        DaskGBDTRegressor().predict(LAZY)
    with pytest.raises(ValueError, match="X has 2 features"):
        model.predict(LAZY[:, :2])
    with pytest.raises(ValueError, match="offset has 199"):
        model.predict(LAZY, offset=Y[1:])
    with pytest.raises(TypeError, match="background takes no Dask"):
        model.shap_values(LAZY, background=LAZY)
    with pytest.raises(ValueError, match="X_val must be one table"):
        model.fit(LAZY, Y, X_val=[FRAME, FRAME], y_val=[Y, Y])
    with pytest.raises(TypeError, match="Staged"):
        model.staged_predict(LAZY)
