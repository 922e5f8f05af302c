"""XGBoost's JSON, read by XGBoost and by Treelite."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBooster
from gbdt_sk.export import to_xgboost
from tests.configurations import CONFIGURATIONS, fit_once
from tests.export.cases import fit, offset_for
from tests.families import LONG_STEPS
from tests.tables import ids, numbers

xgboost = pytest.importorskip("xgboost")
REFUSED = dict.fromkeys(["three quantiles", "accurate quantiles"], "quantile")
REFUSED |= dict.fromkeys(["dates and arithmetic", "text", "best"], "derived_features=None")
REFUSED |= dict.fromkeys(["normal", "accurate normal"], 'loss="normal"')
REFUSED |= {name: "linear_tree" for name in CONFIGURATIONS if name.startswith("linear leaves")}
REFUSED |= {"declared levels": "whole numbers 0 to"} | {
    name: "target_encoding_above=None"
    for name in CONFIGURATIONS
    if name.startswith(("target encoding", "refit in strides", "accurate regression"))
    or name.startswith(("joint effects", "accurate with levels", "folds of", "folds in"))
    or name.endswith("with folds")
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def load(path):
    json.loads(path.read_bytes(), parse_constant=pytest.fail)  # XGBoost itself takes `Infinity`
    return xgboost.Booster({"nthread": 1}, model_file=path)


@np.errstate(over="ignore")
def as_float32(X, categories):
    """Return the same float32 values for us and for XGBoost."""
    if not isinstance(X, pd.DataFrame):
        return (X.astype(np.float32),) * 2
    ours, theirs = X.copy(), X.copy()
    for name, column in X.items():
        if name in categories:  # in another order than ours
            known = column.astype(object).where(column.isin(categories[name]))
            theirs[name] = pd.Categorical(known, categories[name][::-1])
        elif column.dtype.kind in "Mm":
            unit = f"{column.dtype.kind}8[us]"
            theirs[name] = column.to_numpy().astype(unit).astype(np.int64).astype(np.float32)
            ours[name] = theirs[name].to_numpy().astype(np.int64).astype(unit)
        else:
            ours[name] = theirs[name] = column.astype(np.float32)
    return ours, theirs


@pytest.mark.parametrize("name", [name for name in CONFIGURATIONS if name not in REFUSED])
def test_every_configuration(name, path):
    model, X = fit(name)
    ours, theirs = as_float32(X, to_xgboost(model, path))
    offset = offset_for(model, X)
    expected = getattr(model, "predict_proba", model.predict)(ours, **offset)
    found = load(path).inplace_predict(theirs, base_margin=offset.get("offset"))
    expected = expected[:, 1] if found.ndim < expected.ndim else expected
    assert (np.abs(found - expected) <= 2e-6 * np.abs(expected).max(axis=0)).all()


@pytest.mark.parametrize(("name", "setting"), REFUSED.items())
def test_a_refusal_names_the_setting_and_writes_nothing(name, setting, path):
    with pytest.raises(ValueError, match=setting):
        to_xgboost(fit_once(name)[0], path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("model", "scale", "cause"),
    [
        (LinearBooster(), 1, "linear"),
        (GBDTRegressor(n_estimators=1), 1e60, "float32"),
        (GBDTRegressor(n_estimators=1), 1e-45, "float32"),
        (
            GBDTRegressor(n_estimators=1, categorical_features=[0], min_level_count=1),
            1,
            "whole numbers",
        ),
    ],
)
def test_other_refusals(model, scale, cause, path):
    X, y = numbers(30, 2)
    with pytest.raises(ValueError, match=cause):
        to_xgboost(model.fit(X, scale * y), path)


@pytest.mark.parametrize("values", [(np.nan, 1, 2), (-np.inf, 1, np.inf), (-1e300, 1e39, 1e300)])
def test_splits_beyond_float32_are_valid_json(values, path):
    X = np.tile(values, 50)[:, None]
    model = GBDTRegressor(preset="plain", n_estimators=5).fit(X, np.tile([0.0, 5.0, 7.0], 50))
    to_xgboost(model, path)
    rows = np.array([[np.nan], [-3e38], [1], [2], [3e38]], np.float32)
    np.testing.assert_allclose(load(path).inplace_predict(rows), model.predict(rows), atol=1e-5)


def test_the_tweedie_power_is_kept(path):
    X, y = numbers(200, 3)
    to_xgboost(GBDTRegressor(loss="tweedie", tweedie_power=1.2, n_estimators=2).fit(X, y**2), path)
    options = json.loads(load(path).save_config())["learner"]["objective"]
    power = options["tweedie_regression_param"]["tweedie_variance_power"]
    assert float(power) == pytest.approx(1.2)


def test_names_and_categories_stay_text(path):
    X, y = ids(900)
    towns = np.array(["Ørsta", "a", '"b"', "東京", "z\n", "\\u"])[X[:, 0].astype(int) % 6]
    frame = pd.DataFrame({'цена "$"\\u\n': X[:, 3], "town": towns, "n": X[:, 0].astype(int)})
    frame = frame.astype({"town": "category", "n": "category"})
    model = GBDTRegressor(n_estimators=20).fit(frame, y + X[:, 0] % 3)
    to_xgboost(model, path)
    assert load(path).feature_names == list(frame)
    if tuple(map(int, xgboost.__version__.split(".")[:2])) < (3, 4):
        pytest.skip("this XGBoost cuts a frame's levels by characters instead of bytes")
    found = load(path).inplace_predict(frame)
    np.testing.assert_allclose(found, model.predict(frame), rtol=1e-5)


def test_xgboost_finds_the_same_shapley_values_on_a_real_table(path):
    X, y = load_breast_cancer(return_X_y=True)
    X[::9, 22] = np.nan
    model, X = GBDTClassifier(**LONG_STEPS).fit(X, y), X.astype(np.float32)
    to_xgboost(model, path)
    found = load(path).predict(xgboost.DMatrix(X), pred_contribs=True)
    np.testing.assert_allclose(found, model.shap_values(X), atol=1e-4)


@pytest.mark.parametrize("name", ["multiclass", "poisson", "many levels"])
def test_treelite_reads_it(name, path):
    treelite = pytest.importorskip("treelite")
    model, X = fit(name)
    to_xgboost(model, path)
    X = X.astype(np.float32)
    found = treelite.gtil.predict(
        treelite.frontend.load_xgboost_model(path), X, nthread=1
    ).squeeze()
    expected = getattr(model, "predict_proba", model.predict)(X)
    np.testing.assert_allclose(
        found, expected[:, 1] if found.ndim < expected.ndim else expected, atol=1e-5
    )
