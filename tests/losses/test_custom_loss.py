"""Losses that users write."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

from gbdt_sk import GBDTClassifier, GBDTRegressor, load_model
from tests.families import LONG_STEPS
from tests.tables import numbers, to_classes, uniform

X, Y = numbers(2000, 5)
SMALL = {"preset": "plain", "n_estimators": 5, "max_depth": 3}


def squared(y, raw):
    return raw - y, np.ones_like(raw)


def poisson(y, raw):
    return np.exp(raw) - y, np.exp(raw)


def logistic(y, raw):
    p = 1 / (1 + np.exp(-raw))
    return p - y, p * (1 - p)


def multinomial(y, raw):
    p = np.exp(raw) / np.exp(raw).sum(axis=1, keepdims=True)
    return p - np.stack([y == label for label in range(3)], axis=1), p * (1 - p)


@pytest.mark.parametrize(
    ("cls", "name", "function", "y"),
    [
        (GBDTRegressor, "squared_error", squared, 1e6 + Y),
        (GBDTRegressor, "squared_error", squared, np.column_stack([Y, Y * Y])),
        (GBDTRegressor, "poisson", poisson, np.floor(1000 * np.abs(Y))),
        (GBDTClassifier, "log_loss", logistic, np.where(Y > 2, "yes", "no")),
        (GBDTClassifier, "log_loss", multinomial, to_classes(Y, 7) // 3),
    ],
)
def test_a_function_gives_the_model_of_the_loss_it_copies(cls, name, function, y, device):
    weights, method = 0.5 + uniform(1, 2000), "predict" if cls is GBDTRegressor else "predict_proba"
    expected, found = (
        getattr(
            cls(loss=loss, max_delta_step=None, device=device, **SMALL).fit(X, y, weights), method
        )(X)
        for loss in (name, function)
    )
    np.testing.assert_allclose(np.exp(found) if name == "poisson" else found, expected, rtol=1e-6)


def test_the_arrays_are_the_devices_and_may_be_changed(device):
    modules = set()

    def in_place(y, raw):
        modules.update(type(each).__module__.split(".")[0] for each in (y, raw))
        raw -= y
        y[:] = 1
        return raw, y

    found, expected = (
        GBDTRegressor(loss=f, device=device, **SMALL).fit(X, Y) for f in (in_place, squared)
    )
    assert modules == {"cupy" if device == "cuda" else "numpy"}
    np.testing.assert_array_equal(found.predict(X), expected.predict(X))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda y, raw: raw - y, "pair"),
        (lambda y, raw: (raw - y, 1.0), "hessian of shape"),
        (lambda y, raw: (raw[:5], y), "gradient of shape"),
        (lambda y, raw: (raw + np.nan, abs(y)), "gradient that is NaN"),
        (lambda y, raw: (raw - y, y), "negative hessian"),
        (lambda y, raw: (raw - y, 0 * y), "hessian of zero"),
        (lambda y, raw: (raw - y, y + 1j), "real numbers"),
    ],
)
def test_what_it_returns_is_checked(function, cause, device):
    with pytest.raises((TypeError, ValueError), match=cause):
        GBDTRegressor(loss=function, device=device).fit(X, Y)


def test_it_works_in_a_parallel_grid_search():
    model = GBDTRegressor(loss=lambda y, raw: (raw - y, 1 + 0 * y), n_estimators=20)
    search = GridSearchCV(model, {"max_depth": [1, 4]}, cv=2, n_jobs=2, error_score="raise")
    assert search.fit(X, Y).best_params_ == {"max_depth": 4}


def test_its_file_predicts_without_any_callable(tmp_path):
    metrics = [lambda y, p: 1.0, "roc_auc"]
    model = GBDTClassifier(loss=logistic, eval_metric=metrics, callbacks=[lambda _: False], **SMALL)
    model.fit(X, Y > 1).save_model(tmp_path / "m")
    loaded = load_model(tmp_path / "m")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert (loaded.loss, loaded.eval_metric, loaded.callbacks) == ("custom", ["roc_auc"], None)
    with pytest.raises(ValueError, match="Set loss to that function"):
        loaded.fit(X, Y > 1)


def test_no_rows_are_held_out_for_a_metric_that_nobody_chose():
    assert not GBDTRegressor(loss=squared).fit(X, Y).resolved_params_["early_stopping"]
    model = GBDTRegressor(loss=squared, eval_metric="mae", **LONG_STEPS)
    assert model.fit(X, Y).resolved_params_["early_stopping"]


def pseudo_huber(y, raw):
    root = np.sqrt(1 + (raw - y) ** 2)
    return (raw - y) / root, root**-3


@pytest.mark.parametrize("loss", [pseudo_huber, lambda y, raw: (np.sign(raw - y), 1 + 0 * y)])
@pytest.mark.parametrize("shift", [-1000, 1e9])
def test_the_start_is_found_however_far_it_is(loss, shift):
    y = np.column_stack([Y + shift, Y])
    assert GBDTRegressor(loss=loss, n_estimators=100).fit(X, y).score(X, y) > 0.9


def test_stopping_at_once_on_the_default_metric_draws_a_warning():
    counts = uniform(0, 2000) < 0.1 * (2 + X[:, 0])
    with pytest.warns(UserWarning, match="may not suit your loss"):
        GBDTRegressor(loss=poisson, preset="plain", learning_rate=0.5).fit(
            X, counts, X_val=X, y_val=counts
        )
