"""The engine against independent boosters, on data where every value has its own bin."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import mean_poisson_deviance

from gbdt_sk import GBDTClassifier, GBDTRegressor
from tests.reference import Reference
from tests.tables import numbers, to_classes, uniform


def exact_table(n_rows, n_classes, *, missing=True):
    X, y = numbers(n_rows, 5, seed=3)
    X = np.floor(X * 4) + 8
    y = y + X[:, 4] * 5 % 3
    if missing:
        gaps = uniform("gaps", *X.shape) < 0.1
        gaps[:, 0] = False
        X[gaps] = np.nan
        y = y + gaps[:, 1]
    # Unequal weights keep different splits from gaining exactly the same.
    return X, to_classes(y, n_classes) if n_classes else y, 0.5 + uniform("weights", n_rows)


def ours(n_classes, **params):
    return (GBDTClassifier if n_classes else GBDTRegressor)(preset="plain", **params)


def raw_scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 4},
        {"max_depth": 3, "reg_lambda": 0, "learning_rate": 0.8},
        {"max_depth": 4, "reg_lambda": 20, "min_child_weight": 9},
        {"max_depth": 5, "min_split_gain": 2},
        {"max_depth": 3, "reg_alpha": 3},
        {"max_depth": 3, "max_delta_step": 0.9, "reg_alpha": 0.5},
        {"max_leaves": 11},
        {"max_leaves": 11, "grow_policy": "lossguide"},
        {"max_leaves": 9, "max_depth": 4, "grow_policy": "lossguide"},
        {"max_depth": 3, "categorical_features": (2, 4)},
    ],
    ids=str,
)
def test_float64_booster(params, n_classes, device):
    X, y, weights = exact_table(500, n_classes)
    model = ours(n_classes, n_estimators=4, device=device, **params).fit(X, y, weights)
    expected = Reference(n_estimators=4, **params).training_scores(X, y, weights, n_classes)
    np.testing.assert_allclose(raw_scores(model, X), expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize("leaves", [None, 12])
def test_hist_gradient_boosting(n_classes, leaves, device):
    X, y, weights = exact_table(4000, n_classes)
    theirs = (HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor)(
        max_iter=10,
        max_depth=4,
        max_leaf_nodes=leaves,
        min_samples_leaf=1,
        l2_regularization=1.0,
        early_stopping=False,
    ).fit(X, y, weights)
    shape = {"max_depth": 4, "max_leaves": leaves, "grow_policy": "lossguide"}
    model = ours(n_classes, n_estimators=10, min_child_weight=1e-3, device=device, **shape)
    model.fit(X, y, weights)
    method = "predict_proba" if n_classes else "predict"
    # Its gradients are float32.
    np.testing.assert_allclose(getattr(model, method)(X), getattr(theirs, method)(X), atol=1e-6)


def test_poisson_with_exposure(device):
    X, y, exposure = exact_table(4000, 0)
    counts = np.floor(np.maximum(y, 0) * exposure)
    shape = {"loss": "poisson", "max_depth": 4}
    rates = HistGradientBoostingRegressor(
        max_iter=10, min_samples_leaf=1, l2_regularization=1.0, early_stopping=False, **shape
    ).fit(X, counts / exposure, exposure)
    model = ours(0, n_estimators=10, max_delta_step=None, device=device, **shape)
    found = model.fit(X, counts, offset=np.log(exposure)).predict(X, offset=np.log(exposure))
    np.testing.assert_allclose(found, rates.predict(X) * exposure, rtol=1e-6)
    deviance = model.evals_result_["train"]["poisson"][-1]
    assert deviance == pytest.approx(mean_poisson_deviance(counts, found))


@pytest.mark.parametrize("n_classes", [0, 2])
@pytest.mark.parametrize(
    "params",
    [{}, {"reg_alpha": 4, "reg_lambda": 10}, {"min_child_weight": 30, "min_split_gain": 5}],
    ids=str,
)
def test_xgboost(n_classes, params, device):
    xgboost = pytest.importorskip("xgboost")
    X, y, weights = exact_table(4000, n_classes)
    shared = {"n_estimators": 10, "learning_rate": 0.3, "max_depth": 4}
    model = ours(n_classes, device=device, **shared, **params).fit(X, y, weights)
    renamed = {name.replace("min_split_gain", "gamma"): value for name, value in params.items()}
    theirs = (xgboost.XGBClassifier if n_classes else xgboost.XGBRegressor)(
        base_score=np.average(y, weights=weights), n_jobs=1, **shared, **renamed
    ).fit(X, y, sample_weight=weights)
    # Its scores are float32.
    expected = theirs.predict(X, output_margin=True)
    np.testing.assert_allclose(raw_scores(model, X), expected, atol=1e-5)
    gains = theirs.get_booster().get_score(importance_type="total_gain")
    gains = np.array([gains.get(f"f{feature}", 0) for feature in range(X.shape[1])])
    np.testing.assert_allclose(model.feature_importances_, gains / gains.sum(), atol=1e-5)
