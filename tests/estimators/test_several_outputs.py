"""Several targets, and several labels."""

import numpy as np
import pytest
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import cross_val_predict, cross_val_score

from gbdt_sk import GBDTClassifier, GBDTRegressor, load_model
from tests.compare import assert_same_bits, outputs
from tests.families import FAMILIES
from tests.tables import numbers, uniform

X, Y = numbers(3000, 6)
LABELS = np.column_stack([Y > 1, X[:, 1] > X[:, 2], X[:, 4] > 1.5]).astype(np.int8)


@pytest.mark.parametrize("loss", ["squared_error", "huber", "absolute_error", "gamma"])
def test_each_target_is_fitted_as_well_as_alone_whatever_its_scale(loss, device):
    y = np.column_stack([1e-9 * (9 + Y), 1e12 * (5 + X[:, 4] * X[:, 5])])
    model = GBDTRegressor(preset="plain", loss=loss, n_estimators=6, max_depth=2, device=device)
    together = model.fit(X, y).predict(X)
    for target in range(2):
        np.testing.assert_allclose(
            together[:, target], model.fit(X, y[:, target]).predict(X), rtol=1e-9
        )


def test_a_large_noisy_target_does_not_stop_the_others(device):
    y = np.column_stack([Y, 1e6 * uniform("noise", 3000), np.ones(3000)])
    model = GBDTRegressor(preset="plain", max_depth=4, device=device)
    model.fit(X[:2000], y[:2000], X_val=X[2000:], y_val=y[2000:])
    found = model.predict(X[2000:])
    assert mean_squared_error(Y[2000:], found[:, 0]) < 0.2 * Y.var()
    assert model.best_score_ == pytest.approx(mean_squared_error(y[2000:], found))


def test_one_offset_serves_every_target():
    y, offset = np.column_stack([Y, -Y]), 100 * uniform(2, 3000)
    model = GBDTRegressor(n_estimators=50).fit(X, y + offset[:, None], offset=offset)
    assert np.abs(model.predict(X, offset=offset) - offset[:, None] - y).mean() < 0.3


@pytest.mark.parametrize("family", FAMILIES)
def test_each_label_is_a_binary_model(family, device, tmp_path):
    shape = {"preset": "plain", "max_depth": 2} if family == "trees" else {}
    model = FAMILIES[family][1](n_estimators=4, device=device, **shape).fit(X, LABELS)
    model.save_model(tmp_path / "model")
    found = outputs(model, X)
    assert_same_bits(outputs(load_model(tmp_path / "model"), X), found)
    assert found["predict"].dtype == np.int8
    np.testing.assert_array_equal(found["predict"], found["predict_proba"] > 0.5)
    np.testing.assert_allclose(np.exp(found["predict_log_proba"]), found["predict_proba"])
    for label, probabilities in zip(LABELS.T, found["predict_proba"].T, strict=True):
        np.testing.assert_allclose(
            probabilities, model.fit(X, label).predict_proba(X)[:, 1], rtol=1e-9
        )


@pytest.mark.parametrize("scoring", ["roc_auc", "f1_micro", "average_precision", None])
def test_scorers_read_several_labels(scoring):
    scores = cross_val_score(GBDTClassifier(n_estimators=40), X, LABELS, cv=2, scoring=scoring)
    assert scores.min() > 0.8


@pytest.mark.parametrize(
    ("params", "data", "cause"),
    [
        ({}, {"y": LABELS * 2}, "only 0 and 1"),
        ({"class_weight": "balanced"}, {"y": LABELS}, "class_weight"),
        ({}, {"y": LABELS, "X_val": X, "y_val": LABELS[:, :2]}, "as many columns"),
    ],
)
def test_what_several_labels_cannot_be(params, data, cause):
    with pytest.raises(ValueError, match=cause):
        GBDTClassifier(**params).fit(X, **data)


@pytest.mark.parametrize("n_labels", [2, 3])
def test_labels_can_be_predicted_out_of_fold(n_labels):
    model, y = GBDTClassifier(n_estimators=40), LABELS[:, :n_labels]
    found = cross_val_predict(model, X, y, cv=2, method="predict_proba")
    assert ((found > 0.5) == y).mean() > 0.9
    assert cross_val_score(model, X, y, cv=2, scoring="roc_auc").min() > 0.9
