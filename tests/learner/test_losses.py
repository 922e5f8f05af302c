"""One set of properties that every loss must have."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import TweedieRegressor

from gbdt_sk import GBDTRegressor, LinearBooster
from gbdt_sk._backends import Context, select
from gbdt_sk._backends.buffers import allocate_rows
from gbdt_sk._backends.protocol import Dataset
from gbdt_sk._data import Feature, Schema, encode, read_source
from gbdt_sk._learner.losses import make_loss
from gbdt_sk._learner.weights import describe_weights
from tests.tables import numbers, uniform

N_ROWS = 300
U = uniform("targets", N_ROWS)
WEIGHTS = 0.1 + 3 * uniform("weights", N_ROWS)
# name: (loss, classes, Tweedie power, targets)
LOSSES = {
    "squared_error": ("squared_error", 0, 0, 9 * U - 3),
    "poisson": ("poisson", 0, 1, np.floor(5 * U)),
    "gamma": ("gamma", 0, 2, 0.01 + 50 * U**3),
    "tweedie": ("tweedie", 0, 1.3, np.maximum(9 * U - 3, 0)),
    "binary": ("log_loss", 2, None, np.floor(1.4 * U)),
    "multinomial": ("log_loss", 4, None, np.floor(3.5 * U)),
}


class Case:
    def __init__(self, name, device):
        loss, self.n_classes, self.power, self.targets = LOSSES[name]
        self.loss = make_loss({"loss": loss, "tweedie_power": self.power}, self.n_classes)
        self.scores = 4 * uniform("scores", N_ROWS, 4 if self.n_classes == 4 else 1) - 2
        self.context = Context(0 if device == "cuda" else None, 1)

    def data(self, offsets, weights):
        source = read_source(np.zeros((N_ROWS, 1)))
        table = encode(source, Schema((Feature("number"),)), estimator_name="")
        return Dataset(table, self.targets, describe_weights(weights, N_ROWS), offsets)

    def planes(self, scores, weights=None):
        """Return each row's metric, and its [row][output] gradients and hessians."""
        with select(self.context) as backend:
            kernels, zeros = backend.linear(0), np.zeros(scores.shape[1])
            data = self.data(scores, weights)
            rows = allocate_rows(kernels.arrays, data, self.loss.kernel, zeros, trains=True)
            kernels.evaluate(rows)
            planes = kernels.fetch(rows.array("planes"))
        return planes[0], planes[1::2].T, planes[2::2].T


@pytest.fixture(params=LOSSES)
def case(request, device):
    return Case(request.param, device)


def test_the_value_is_scikit_learns_metric(case):
    if case.n_classes:
        link = expit(case.scores) if case.n_classes == 2 else softmax(case.scores, axis=1)
        expected = metrics.log_loss(case.targets, link)
    else:
        means = np.exp(case.scores[:, 0]) if case.power else case.scores[:, 0]
        expected = metrics.mean_tweedie_deviance(case.targets, means, power=case.power)
    assert case.planes(case.scores)[0].mean() == pytest.approx(expected, rel=1e-13)


def test_derivatives_match_finite_differences(case):
    _, gradients, hessians = case.planes(case.scores)
    for output, nudge in enumerate(1e-5 * np.eye(case.scores.shape[1])):
        above, below = case.planes(case.scores + nudge), case.planes(case.scores - nudge)
        slopes = case.loss.share_of_metric * (above[0] - below[0]) / 2e-5
        np.testing.assert_allclose(gradients[:, output], slopes, rtol=1e-7, atol=1e-8)
        bends = (above[1] - below[1])[:, output] / 2e-5
        np.testing.assert_allclose(hessians[:, output], bends, rtol=1e-7, atol=1e-8)


def test_weights_multiply_every_plane(case):
    for plain, weighted in zip(
        *(case.planes(case.scores, w) for w in (None, WEIGHTS)), strict=True
    ):
        np.testing.assert_array_equal(weighted.T, plain.T * WEIGHTS)


@pytest.mark.parametrize("has_offsets", [False, True])
def test_the_gradients_cancel_at_the_best_constant(case, has_offsets):
    offsets = case.scores / 2 + 3 if has_offsets else None
    with select(case.context) as backend:
        constant = case.loss.best_constant(case.data(offsets, WEIGHTS), backend)
    _, gradients, _ = case.planes((offsets if has_offsets else 0 * case.scores) + constant, WEIGHTS)
    np.testing.assert_allclose(gradients.sum(axis=0) / np.abs(gradients).sum(axis=0), 0, atol=1e-6)


def test_gamma_trees_match_hist_gradient_boosting(device):
    X, y = numbers(3000, 5)
    X, y, shape = np.floor(X * 4), np.exp(y / 3), {"loss": "gamma", "max_depth": 3}
    theirs = HistGradientBoostingRegressor(
        max_iter=9, min_samples_leaf=1, l2_regularization=1, **shape
    )
    ours = GBDTRegressor(
        preset="plain", n_estimators=9, max_delta_step=None, device=device, **shape
    )
    np.testing.assert_allclose(ours.fit(X, y).predict(X), theirs.fit(X, y).predict(X), rtol=1e-6)


@pytest.mark.parametrize("name", ["gamma", "tweedie"])
def test_linear_boosters_match_tweedie_regressor(name, device):
    _, _, power, y = LOSSES[name]
    X = uniform(0, N_ROWS, 4) + U[:, None]
    ours = LinearBooster(loss=name, tweedie_power=1.3, reg_lambda=0.1, tol=1e-14, device=device)
    theirs = TweedieRegressor(power=power, alpha=0.1, solver="newton-cholesky", tol=1e-12)
    found, expected = (each.fit(X, y, WEIGHTS).predict(X) for each in (ours, theirs))
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("params", "y", "cause"),
    [
        ({"loss": "gamma"}, [1, 0], "zero or negative"),
        ({"loss": "tweedie"}, [1, -1], "negative"),
        ({"loss": "tweedie", "tweedie_power": 2}, [1, 2], "tweedie_power"),
    ],
)
def test_what_is_outside_a_loss_is_refused(params, y, cause):
    with pytest.raises(ValueError, match=cause):
        GBDTRegressor(**params).fit([[0], [1]], y)
