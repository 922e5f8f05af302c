"""Run to convergence, the linear boosters reach the optimum of scikit-learn's solvers."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.linear_model import (
    ElasticNet,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)

from gbdt_sk import LinearBooster, LinearBoosterClassifier
from tests.linear.problems import LOSSES, booster, coefficients, objective, problem
from tests.tables import uniform

forms = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])


def logistic(alpha, **params):
    """scikit-learn 1.10 renames C."""
    strength = (
        {"alpha": alpha} if "alpha" in LogisticRegression().get_params() else {"C": 1 / alpha}
    )
    return LogisticRegression(solver="newton-cg", **strength, **params)


def oracle(loss, l1, l2, total_weight):
    if loss == "squared_error":
        return ElasticNet(alpha=l1 + l2, l1_ratio=l1 / (l1 + l2), tol=1e-14, max_iter=100_000)
    if loss == "poisson":
        return PoissonRegressor(alpha=l2, solver="newton-cholesky", tol=1e-12)
    return logistic(l2 * total_weight, tol=1e-12)


@forms
@pytest.mark.parametrize(
    ("loss", "l1", "l2"),
    [
        ("squared_error", 0.05, 0),
        ("squared_error", 0.02, 0.3),
        *((each, 0, 0.02) for each in LOSSES[1:]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*line search.*", "ignore:Line Search.*")
def test_scikit_learns_optimum(loss, l1, l2, form, method, device):
    X, y, weights = problem(loss)
    model = booster(loss, reg_alpha=l1, reg_lambda=l2, tol=1e-15, device=device)
    found = coefficients(model.fit(form(X), y, weights))
    theirs = oracle(loss, l1, l2, weights.sum()).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(found, coefficients(theirs), atol=1e-6)
    np.testing.assert_array_equal(found == 0, coefficients(theirs) == 0)
    name = "predict_proba" if hasattr(model, "classes_") else "predict"
    np.testing.assert_allclose(getattr(model, name)(form(X)), getattr(theirs, name)(X), atol=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("selector", ["cyclic", "shuffle", "greedy", "thrifty"])
@pytest.mark.parametrize("rate", [None, 0.7])
def test_every_selector_meets_the_conditions_for_an_optimum(loss, selector, rate, method):
    X, y, weights = problem(loss)
    params = {"feature_selector": selector, "learning_rate": rate, "tol": 1e-14}
    params["top_k"] = 5 if selector in ("greedy", "thrifty") else 0
    model = booster(loss, reg_alpha=0.06, reg_lambda=0.01, **params).fit(X, y, weights)
    if hasattr(model, "classes_"):
        errors = (model.predict_proba(X) - np.eye(len(model.classes_))[y])[:, -len(model.coef_) :]
    else:
        errors = (model.predict(X) - y)[:, None]
    errors *= weights[:, None] / weights.sum()
    coef = np.atleast_2d(model.coef_)
    slopes = errors.T @ X + 0.01 * coef
    assert 0 < np.count_nonzero(coef) < coef.size
    np.testing.assert_allclose(errors.sum(axis=0), 0, atol=1e-6)
    np.testing.assert_allclose(slopes[coef != 0], -0.06 * np.sign(coef[coef != 0]), atol=2e-6)
    assert np.abs(slopes[coef == 0]).max() <= 0.06 + 1e-6


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("rate", [None, 1.0, 0.3])
def test_no_round_raises_the_objective(loss, rate, method):
    X, y, weights = problem(loss, 60)
    X[0, 0], y[0] = 300, y.max() * (1000 if loss == "poisson" else 1)  # Newton would overshoot
    params = {"reg_alpha": 1e-3, "reg_lambda": 1e-4, "learning_rate": rate, "tol": 0}
    models = [booster(loss, n_estimators=n, **params).fit(X, y, weights) for n in range(1, 16)]
    values = np.array([objective(loss, each, X, y, weights, 1e-3, 1e-4) for each in models])
    assert [each.n_iter_ for each in models] == list(range(1, 16))
    assert (np.diff(values) <= 1e-11 * values[1:]).all()
    assert values[-1] < values[0] or loss == "squared_error"  # which one Newton step solves


def test_a_round_is_one_shrunken_pass(method, device):
    X, y, _ = problem("squared_error")
    centred, expected = X - X.mean(axis=0), np.zeros(12)
    for column in [*range(12)] * 2:
        x = centred[:, column]
        expected[column] += 0.4 * x @ (y - centred @ expected) / (x @ x)
    model = LinearBooster(n_estimators=2, learning_rate=0.4, reg_lambda=0, tol=0, device=device)
    np.testing.assert_allclose(model.fit(X, y).coef_, expected, rtol=1e-10)
    assert model.predict(X).mean() == pytest.approx(y.mean())


@pytest.mark.parametrize("selector", ["greedy", "thrifty"])
def test_top_k_steps_on_the_best_columns_whatever_their_units(selector, method, device):
    X = uniform(0, 500, 8)
    y = X @ [0, 0, 3, 0, 0.1, 2, 0, 0.5]
    X[:, 2] *= 1000
    model = LinearBooster(feature_selector=selector, top_k=2, n_estimators=1, tol=0, device=device)
    assert np.flatnonzero(model.fit(X, y).coef_).tolist() == [2, 5]


def test_shuffle_follows_the_seed(method):
    X, y, _ = problem("squared_error")
    model = LinearBooster(feature_selector="shuffle", n_estimators=1, learning_rate=1, tol=0)
    first, again, other = (model.set_params(random_state=n).fit(X, y).coef_ for n in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("name", ["breast_cancer", "wine", "digits", "iris"])
def test_the_defaults_converge_on_unscaled_real_data(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    model = LinearBoosterClassifier().fit(X, y)
    theirs = logistic(1e-4 * len(y), tol=1e-8, max_iter=1000).fit(X, y)
    loss = "binary" if name == "breast_cancer" else "multinomial"
    found, expected = (objective(loss, each, X, y, None, 0, 1e-4) for each in (model, theirs))
    assert found <= expected * (1 + 1e-6)
    assert model.n_iter_ < 30


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_start_and_end_times_give_their_difference(form, method, device):
    start, length = 1.7e9 + 3e7 * uniform(0, 1000), uniform(1, 1000)
    X, y = form(np.column_stack([start, start + 3600 * length])), 60 * length + uniform(2, 1000)
    assert LinearBooster(device=device).fit(X, y).score(X, y) > 0.999
    narrow = form(1.7e9 + 600 * length[:, None])
    assert LinearBooster(device=device).fit(narrow, y).score(narrow, y) > 0.999


@pytest.mark.parametrize("selector", ["cyclic", "shuffle"])
def test_ridge_with_more_columns_than_rows(selector, method, device):
    X, y = 4 * uniform(0, 60, 400), uniform(1, 60)
    model = LinearBooster(reg_lambda=1e-6, feature_selector=selector, device=device).fit(X, y)
    expected = Ridge(alpha=60e-6, solver="svd").fit(X, y).coef_
    assert np.linalg.norm(model.coef_ - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_regression_at_the_defaults_is_least_squares_in_any_unit(unit):
    X, y = datasets.load_diabetes(return_X_y=True)
    expected = LinearRegression().fit(X, y).coef_ / unit
    np.testing.assert_allclose(LinearBooster().fit(X * unit, y).coef_, expected, rtol=1e-8)


def test_several_targets_are_each_fitted_on_their_own_scale(method, device):
    X, y, weights = problem("squared_error")
    targets = np.column_stack([y * 1e6, (X[:, 3] + uniform(9, len(y))) * 1e-6])
    model = LinearBooster(reg_lambda=0, tol=1e-14, device=device).fit(X, targets, weights)
    expected = LinearRegression().fit(X, targets, weights)
    assert model.coef_.shape == (2, 12)
    np.testing.assert_allclose(
        model.predict(X) / [1e6, 1e-6], expected.predict(X) / [1e6, 1e-6], atol=1e-6
    )
    assert model.fit(X, targets[:, :1]).predict(X).shape == (len(y), 1)


def test_an_offset_is_exposure(method, device):
    X, counts, exposure = problem("poisson")
    l2 = 0.01 * exposure.mean()
    model = LinearBooster(loss="poisson", reg_lambda=l2, tol=1e-15, device=device)
    model.fit(X, counts, offset=np.log(exposure))
    rates = oracle("poisson", 0, 0.01, None).fit(X, counts / exposure, sample_weight=exposure)
    found = model.predict(X, offset=np.log(exposure))
    np.testing.assert_allclose(found, rates.predict(X) * exposure, rtol=1e-6)
