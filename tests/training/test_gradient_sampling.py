"""Sampling rows by the size of their gradients."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from gbdt_sk import GBDTClassifier, GBDTRegressor
from tests.compare import assert_same_forest

BY_GRADIENT = {"preset": "plain", "sampling_method": "gradient_based"}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(120_000, 4))
Y = X[:, 0] * X[:, 1] + np.abs(X[:, 2]) + 0.5 * RNG.normal(size=len(X))
IS_RARE = np.quantile(Y, 0.99) < Y


@pytest.mark.parametrize("weights", [None, 1 + np.arange(40_000) % 3, np.abs(Y[:40_000])])
@pytest.mark.parametrize("share", [0.02, 0.3, 0.9])
def test_the_sample_stands_for_all_the_rows(device, weights, share):
    params = {"n_estimators": 12, "max_depth": 1, "subsample": share, "device": device}
    model = GBDTRegressor(**BY_GRADIENT, **params).fit(X[:40_000], Y[:40_000] ** 3, weights)
    table = model.get_tree_table()
    covers = table["cover"][table["node"] == 0] / (40_000 if weights is None else weights.sum())
    assert covers.std() > 0
    assert np.abs(covers - 1).max() < 0.05 / share**0.5
    assert covers.mean() == pytest.approx(1, abs=0.01 / share**0.5)


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_that_share_of_the_rows_is_sampled(device, share):
    # A split needs twice `min_samples_leaf` sampled rows, and here the best one halves them.
    def splits(least):
        model = GBDTRegressor(n_estimators=1, subsample=share, device=device, **BY_GRADIENT)
        model.set_params(min_samples_leaf=least).fit(X[:, :1], X[:, 0] ** 3)
        return len(model.get_tree_table()["node"]) > 1

    assert splits(0.9 * share * len(X) / 2)
    assert not splits(1.1 * share * len(X) / 2)


def test_all_rows_give_the_leaves_their_values(device):
    params = {"n_estimators": 1, "max_depth": 3, "subsample": 0.05, "reg_lambda": 0}
    model = GBDTRegressor(learning_rate=1, device=device, **BY_GRADIENT, **params).fit(X, Y)
    leaves = np.unique(model.apply(X)[:, 0], return_inverse=True)[1]
    means = np.bincount(leaves, Y) / np.bincount(leaves)
    np.testing.assert_allclose(model.predict(X), means[leaves], atol=1e-9)


def test_it_keeps_rare_events_that_a_uniform_sample_loses(device):
    def loss(**params):
        model = GBDTClassifier(preset="plain", max_depth=4, device=device, **params)
        return log_loss(
            IS_RARE[40_000:], model.fit(X[:40_000], IS_RARE[:40_000]).predict_proba(X[40_000:])
        )

    sampled = loss(subsample=0.05, sampling_method="gradient_based")
    assert sampled < 1.05 * loss()
    assert sampled < 0.9 * loss(subsample=0.05)


@pytest.mark.parametrize("y", [np.zeros(50), np.r_[1e100, np.zeros(49)], np.arange(50) * 1e-50])
def test_extreme_gradients_and_tiny_shares_give_finite_models(device, y):
    model = GBDTRegressor(n_estimators=3, subsample=1e-9, device=device, **BY_GRADIENT)
    assert np.isfinite(model.fit(X[:50], y).predict(X[:50])).all()


def test_a_quantile_is_sampled_uniformly():
    params = {"loss": "quantile", "n_estimators": 2, "subsample": 0.5}
    models = (GBDTRegressor(**each, **params) for each in (BY_GRADIENT, {"preset": "plain"}))
    assert_same_forest(*(each.fit(X[:999], Y[:999]) for each in models))


@pytest.mark.parametrize(
    ("n_rows", "y", "given", "expected"),
    [
        (120_000, IS_RARE, {}, ("gradient_based", 0.1)),
        (120_000, IS_RARE, {"subsample": 0.5}, ("uniform", 0.5)),
        (120_000, IS_RARE, {"sampling_method": "uniform"}, ("uniform", 1)),
        (120_000, IS_RARE, {"preset": "plain"}, ("uniform", 1)),
        (120_000, Y > 1, {}, ("uniform", 1)),
        (20_000, IS_RARE, {}, ("uniform", 1)),
        (20_000, Y > 1, {"sampling_method": "gradient_based"}, ("gradient_based", 0.1)),
    ],
)
def test_the_default_samples_large_tables_of_rare_events(n_rows, y, given, expected):
    chosen = GBDTClassifier(n_estimators=1, **given).fit(X[:n_rows], y[:n_rows]).resolved_params_
    assert (chosen["sampling_method"], chosen["subsample"]) == expected


def test_a_method_with_no_share_to_sample_draws_a_warning():
    with pytest.warns(UserWarning, match="sampling_method.*subsample is 1"):
        GBDTRegressor(n_estimators=1, **BY_GRADIENT).fit(X[:99], Y[:99])
