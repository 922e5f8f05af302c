"""Absolute error, quantiles and Huber's loss."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import huber
from sklearn.metrics import d2_pinball_score, mean_pinball_loss

from gbdt_sk import GBDTRegressor, LinearBooster
from tests.compare import assert_same_forest
from tests.families import LONG_STEPS
from tests.tables import numbers, uniform

X, Y = numbers(3000, 5)
REPEATS = 1 + (3 * uniform("repeats", 3000)).astype(int)


@pytest.mark.parametrize("quantile", [0.5, 0.125, 0.75])
@pytest.mark.parametrize("y", [Y, np.floor(3 * Y)], ids=["distinct", "tied"])
def test_a_leaf_is_the_weighted_quantile_of_its_rows(quantile, y, device):
    model = GBDTRegressor(
        preset="plain", loss="quantile", quantile=quantile, n_estimators=1, learning_rate=1
    )
    model.set_params(device=device).fit(X, y, REPEATS)
    leaves, found = model.apply(X)[:, 0], model.predict(X)
    assert len(set(leaves)) > 20
    for leaf in set(leaves):
        rows = np.repeat(y, REPEATS * (leaves == leaf))
        expected = np.quantile(rows, quantile, method="averaged_inverted_cdf")
        np.testing.assert_allclose(found[leaves == leaf], expected, atol=1e-12)


@pytest.mark.parametrize("loss", ["absolute_error", "quantile", "huber"])
def test_weights_are_repeats(loss, device):
    model = GBDTRegressor(preset="plain", loss=loss, n_estimators=4, device=device)
    model.set_params(quantile=0.3 if loss == "quantile" else 0.5)
    repeated = GBDTRegressor(**model.get_params()).fit(X.repeat(REPEATS, 0), Y.repeat(REPEATS))
    assert_same_forest(model.fit(X, Y, REPEATS), repeated)


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
@pytest.mark.parametrize("scale", [1e-8, 1, 1e20])
def test_wild_targets_do_little_harm_at_any_scale(loss, scale):
    wild = np.where(uniform("wild", 3000) < 0.05, 1e6, Y)
    model = GBDTRegressor(loss=loss, **LONG_STEPS)
    clean, spoilt = (
        np.abs(model.fit(X[:2000], y * scale).predict(X[2000:]) / scale - Y[2000:])
        for y in (Y[:2000], wild[:2000])
    )
    assert spoilt.mean() < 2 * clean.mean() < Y.std()


def test_quantiles_cover_their_shares_in_the_order_given(device):
    quantiles = [0.9, 0.1, 0.5]
    table, y = numbers(12_000, 4)
    y = y + 6 * uniform("wide noise", 12_000)
    model = GBDTRegressor(loss="quantile", quantile=quantiles, n_estimators=60, max_depth=3)
    held = {"X_val": table[8000:], "y_val": y[8000:]}
    found = (
        model.set_params(device=device).fit(table[:8000], y[:8000], **held).predict(table[8000:])
    )
    np.testing.assert_allclose((y[8000:, None] < found).mean(axis=0), quantiles, atol=0.03)
    for metric, ours in [
        (mean_pinball_loss, model.best_score_),
        (d2_pinball_score, model.score(table[8000:], y[8000:])),
    ]:
        each = [
            metric(y[8000:], column, alpha=q) for column, q in zip(found.T, quantiles, strict=True)
        ]
        assert ours == pytest.approx(np.mean(each), rel=1e-12)


def test_three_quantiles_on_thirty_rows_never_cross(device):
    model = GBDTRegressor(loss="quantile", quantile=[0.4, 0.5, 0.6], n_estimators=30, device=device)
    model.fit(X[:30], Y[:30])
    for found in [model.predict(X), *model.staged_predict(X[:200])]:
        assert found.shape[1] == 3
        assert (np.diff(found) >= 0).all()


def test_the_linear_booster_reaches_the_optimum_of_hubers_loss(device):
    model = LinearBooster(loss="huber", huber_delta=0.5, tol=1e-13, device=device).fit(X, Y)
    best = minimize(lambda w: huber(0.5, Y - w[0] - X @ w[1:]).mean(), np.zeros(6), tol=1e-9)
    np.testing.assert_allclose([model.intercept_, *model.coef_], best.x, atol=1e-5)


@pytest.mark.parametrize("loss", ["absolute_error", "quantile", np.subtract])
def test_the_linear_booster_refuses_a_loss_it_cannot_descend(loss):
    with pytest.raises(ValueError, match="loss must be"):
        LinearBooster(loss=loss).fit(X, Y)
