"""One set of properties that every loss must have."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pytest
from scipy.special import expit, huber, softmax
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import TweedieRegressor

from gbdt_sk import GBDTRegressor, LinearBooster, load_model
from gbdt_sk._backends import Context, select
from gbdt_sk._data import Feature, Schema, encode, read_source
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import describe_weights
from gbdt_sk._losses import CUSTOM, LossSettings, best_constants, loss_names, loss_types, score_rows
from gbdt_sk._peers import RowPartition
from tests.compare import digest
from tests.tables import numbers, uniform

N_ROWS = 300
U = uniform("targets", N_ROWS)
WEIGHTS = 0.1 + 3 * uniform("weights", N_ROWS)
QUERIES = (uniform("queries", N_ROWS) * 20).astype(np.int64)
SCORES = 4 * uniform("scores", N_ROWS, 1) - 2


@dataclass
class Row:
    """All that the tests know of a loss."""

    targets: np.ndarray
    reference: Callable  # (targets, raw scores) -> the mean loss, by code that is not the package's
    params: dict = field(default_factory=dict)
    n_classes: int = 0
    bounds_curvature: bool = False  # its hessian is an upper bound, not the second derivative


def deviance(power):
    return lambda y, raw: metrics.mean_tweedie_deviance(y, np.exp(raw), power=power)


def pairs(weigh):
    """`weigh(gaps, together, y)` gives [better row][worse row]."""

    def reference(y, raw):
        together = QUERIES[:, None] == QUERIES
        weights = weigh(np.maximum(y[:, None] - y, 0) * together, together, y)
        return (weights * np.logaddexp(0, raw - raw[:, None])).sum() / N_ROWS

    return reference


def ndcg_changes(gaps, together, y):
    """LambdaMART holds these still while it differentiates."""

    def discounts(keys):
        return 1 / np.log2(2 + (together & (keys > keys[:, None])).sum(axis=1))

    ideals, now = together @ (y * discounts(y + U / 9)), discounts(SCORES[:, 0])
    return gaps * np.abs(now - now[:, None]) / ideals


# A new loss needs one row here, under its name.
LOSSES = {
    "squared_error": Row(9 * U - 3, metrics.mean_squared_error),
    "absolute_error": Row(9 * U - 3, metrics.mean_absolute_error, bounds_curvature=True),
    "quantile": Row(
        9 * U - 3,
        partial(metrics.mean_pinball_loss, alpha=0.8),
        {"quantile": 0.8},
        bounds_curvature=True,
    ),
    "huber": Row(
        30 * U**3 - 3,
        lambda y, raw: huber(1.5, y - raw).mean(),
        {"huber_delta": 1.5},
        bounds_curvature=True,
    ),
    "poisson": Row(np.floor(5 * U), deviance(1)),
    "gamma": Row(0.01 + 50 * U**3, deviance(2)),
    "tweedie": Row(np.maximum(9 * U - 3, 0), deviance(1.3), {"tweedie_power": 1.3}),
    "expectile": Row(
        9 * U - 3,
        lambda y, raw: np.mean(np.where(y > raw, 1.6, 0.4) * (y - raw) ** 2),
        {"expectile": 0.8},
    ),
    "cross_entropy": Row(
        np.clip(4 * U - 2, 0, 1), lambda y, raw: np.mean(np.logaddexp(0, raw) - y * raw)
    ),
    "binary": Row(
        (1.4 * U).astype(np.uint16),
        lambda y, raw: metrics.log_loss(y, expit(raw)),
        {"loss": "log_loss"},
        n_classes=2,
    ),
    "multinomial": Row(
        (3.5 * U).astype(np.uint16),
        lambda y, raw: metrics.log_loss(y, softmax(raw, axis=1)),
        {"loss": "log_loss"},
        n_classes=4,
    ),
    "pairwise": Row(
        np.floor(4 * U), pairs(lambda gaps, together, y: (gaps > 0) / together.sum(axis=1))
    ),
    "ndcg": Row(np.floor(4 * U), pairs(ndcg_changes)),
}


def params_of(name):
    return {"loss": name} | LOSSES[name].params


class Case:
    def __init__(self, name, device):
        self.name, self.row, self.targets = name, LOSSES[name], LOSSES[name].targets
        n_classes = self.row.n_classes
        self.losses = LossSettings(**params_of(name)).make_losses(n_classes, None)
        self.scores = 4 * uniform("scores", N_ROWS, n_classes) - 2 if n_classes > 2 else SCORES
        self.context = Context(0 if device == "cuda" else None, 1)

    def data(self, offsets, weights):
        source = read_source(np.zeros((N_ROWS, 1)))
        table = encode(source, Schema((Feature("number"),)), estimator_name="")
        return EncodedData(
            table,
            self.targets,
            describe_weights(weights, RowPartition.alone(N_ROWS)),
            offsets,
            QUERIES,
        )

    def quantities(self, scores, weights=None):
        """Return each row's metric, and its [row][output] gradients and hessians."""
        with select(self.context) as backend:
            data, zeros = self.data(scores, weights), np.zeros(scores.shape[1])
            scored = score_rows(backend, data, self.losses, zeros, trains=True)
            scored.evaluate()
            quantities = backend.fetch(scored.rows.array("quantities"))
        return quantities[0], quantities[1::2].T, quantities[2::2].T

    def total(self, scores):
        """The summed metric, by other code."""
        return N_ROWS * self.row.reference(self.targets, scores.squeeze())


@pytest.fixture(params=LOSSES)
def case(request, device):
    return Case(request.param, device)


def test_every_loss_has_a_row():
    """Those that are no function of one target and its scores have tests of their own."""
    others = {CUSTOM, "normal", "cox", "aft"}
    assert {params_of(name)["loss"] for name in LOSSES} == loss_types().keys() - others


@pytest.mark.parametrize("name", [name for name in LOSSES if name != "ndcg"])
def test_the_value_is_the_familiar_metric(name, device):
    case = Case(name, device)
    assert case.quantities(case.scores)[0].sum() == pytest.approx(
        case.total(case.scores), rel=1e-13
    )


def test_derivatives_match_finite_differences(case):
    _, gradients, hessians = case.quantities(case.scores)
    for cell in zip(range(0, N_ROWS, 29), itertools.cycle(range(case.scores.shape[1]))):
        nudge = np.zeros_like(case.scores)
        nudge[cell] = 1e-3
        below, here, above = (
            case.losses[0].share_of_metric * case.total(case.scores + sign * nudge)
            for sign in (-1, 0, 1)
        )
        assert gradients[cell] == pytest.approx((above - below) / 2e-3, rel=1e-5, abs=1e-7)
        bend = (above - 2 * here + below) / 1e-6
        if case.row.bounds_curvature:
            assert bend - 1e-5 < hessians[cell] <= 1
        else:
            assert hessians[cell] == pytest.approx(bend, rel=1e-4, abs=1e-5)


def test_weights_multiply_every_quantity(case):
    for plain, weighted in zip(
        *(case.quantities(case.scores, w) for w in (None, WEIGHTS)), strict=True
    ):
        np.testing.assert_array_equal(weighted.T, plain.T * WEIGHTS)


@pytest.mark.parametrize("has_offsets", [False, True])
def test_no_constant_is_better_than_the_best(case, has_offsets):
    """The summed gradient changes sign there. A ranking loss is the same for every constant."""
    offsets = case.scores / 2 + 3 if has_offsets else None
    weights = WEIGHTS[QUERIES] if case.name in loss_names("ranker") else WEIGHTS
    with select(case.context) as backend:
        constant = best_constants(backend, case.data(offsets, weights), case.losses)
    scores = (offsets if has_offsets else 0 * case.scores) + constant
    for output, nudge in enumerate(1e-5 * np.eye(len(constant))):
        below, above = (case.quantities(scores + sign * nudge, weights)[1] for sign in (-1, 1))
        assert below[:, output].sum() < 1e-8
        assert above[:, output].sum() > -1e-8


@pytest.mark.parametrize("name", sorted(LOSSES.keys() & loss_names("regressor")))
def test_a_regressor_lowers_it_with_the_same_bits_anywhere_and_reopens(name, device, tmp_path):
    X, y = uniform(0, N_ROWS, 4) + U[:, None], LOSSES[name].targets
    params = {"n_estimators": 20, "max_depth": 3} | params_of(name)
    model = GBDTRegressor(device=device, **params).fit(X, y)
    history = model.evals_result_["train"][name]
    assert history[-1] < history[0] / 2
    assert digest(model, X) == digest(GBDTRegressor(n_jobs=1, **params).fit(X, y), X)
    model.save_model(tmp_path / "model.json")
    assert digest(load_model(tmp_path / "model.json"), X) == digest(model, X)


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


@pytest.mark.parametrize(("name", "power"), [("gamma", 2), ("tweedie", 1.3)])
def test_linear_boosters_match_tweedie_regressor(name, power, device):
    y = LOSSES[name].targets
    X = uniform(0, N_ROWS, 4) + U[:, None]
    ours = LinearBooster(loss=name, reg_lambda=0.1, tol=1e-14, device=device)
    if name == "tweedie":
        ours.set_params(tweedie_power=power)
    theirs = TweedieRegressor(power=power, alpha=0.1, solver="newton-cholesky", tol=1e-12)
    found, expected = (each.fit(X, y, WEIGHTS).predict(X) for each in (ours, theirs))
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("params", "y", "cause"),
    [
        ({"loss": "gamma"}, [1, 0], "zero or negative"),
        ({"loss": "tweedie"}, [1, -1], "negative"),
        ({"loss": "tweedie", "tweedie_power": 2}, [1, 2], "tweedie_power"),
        ({"eval_metric": "poisson"}, [1, -1], "eval_metric.*negative"),
        ({"loss": "quantile", "quantile": 1}, [1, 2], "quantile"),
        ({"loss": "quantile", "quantile": []}, [1, 2], "quantile"),
        ({"loss": "quantile", "quantile": [0.1, 0.1]}, [1, 2], "twice"),
        ({"loss": "quantile", "quantile": [0.1, 0.9]}, [[1, 2], [3, 4]], "several targets"),
        ({"quantile": [0.1, 0.9]}, [1, 2], 'needs loss="quantile"'),
        ({"loss": "huber", "huber_delta": 0}, [1, 2], "huber_delta"),
        ({"loss": "huber", "huber_delta": [1, 2]}, [1, 2], "huber_delta has 2"),
    ],
)
def test_what_is_outside_a_loss_is_refused(params, y, cause):
    with pytest.raises(ValueError, match=cause):
        GBDTRegressor(**params).fit([[0], [1]], y)
