"""eval_metric, against scikit-learn's metrics on the finished model's predictions."""

from functools import partial

import numpy as np
import pytest
from scipy.special import huber
from sklearn import metrics

from gbdt_sk import GBDTClassifier, GBDTRegressor
from tests.families import FAMILIES
from tests.tables import numbers, to_classes, uniform

X, Y = numbers(2000, 5)
AMOUNTS = np.exp(Y / 4)
PARTS = {"train": slice(1500), "validation": slice(1500, None)}
WEIGHTS = {"none": None, "whole": np.ceil(4 * uniform(1, 2000)), "fractions": uniform(1, 2000)}

REGRESSION = {
    "squared_error": metrics.mean_squared_error,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "absolute_error": metrics.mean_absolute_error,
    "quantile": partial(metrics.mean_pinball_loss, alpha=0.2),
    "huber": lambda y, p, sample_weight: np.average(huber(0.3, y - p), weights=sample_weight),
    "poisson": metrics.mean_poisson_deviance,
    "gamma": metrics.mean_gamma_deviance,
    "tweedie": partial(metrics.mean_tweedie_deviance, power=1.5),
    "r2": metrics.r2_score,
}


def fit(model, y, weights=None):
    train, held = PARTS.values()
    weights, held_weights = (None if weights is None else weights[rows] for rows in (train, held))
    return model.fit(
        X[train], y[train], weights, X_val=X[held], y_val=y[held], sample_weight_val=held_weights
    )


def assert_recorded(model, expected, weights):
    """`expected(rows, sample_weight=...)` gives every metric."""
    for part, rows in PARTS.items():
        found = {
            name: values[model.n_iter_ - 1] for name, values in model.evals_result_[part].items()
        }
        wanted = expected(rows, sample_weight=None if weights is None else weights[rows])
        assert found == pytest.approx(wanted, rel=1e-10)


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
def test_regression_metrics(loss, weights, device):
    model = GBDTRegressor(
        loss=loss, n_estimators=3, quantile=0.2, huber_delta=0.3, eval_metric=list(REGRESSION)
    )
    found = fit(model.set_params(device=device), AMOUNTS, weights).predict(X)

    def expected(rows, **weights):
        return {name: f(AMOUNTS[rows], found[rows], **weights) for name, f in REGRESSION.items()}

    assert_recorded(model, expected, weights)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
@pytest.mark.parametrize(
    "y",
    [Y > 2, to_classes(Y, 3), X[:, :3] > X[:, 2:] + Y[:, None] - 1],
    ids=["two", "three", "labels"],
)
def test_class_metrics(y, weights, family, device):
    """So few small trees leave many rows tied."""
    names = ["roc_auc", "average_precision", "error_rate", "log_loss", "f1_macro"]
    model = fit(FAMILIES[family][1](n_estimators=2, eval_metric=names, device=device), y, weights)
    p, labels = model.predict_proba(X), model.predict(X)
    indicators = y if y.ndim == 2 else y[:, None] == model.classes_
    ranked = slice(1, 2) if p.shape[1] == 2 else slice(None)

    def expected(rows, **weights):
        truth, scores = indicators[rows, ranked], p[rows, ranked]
        pairs = zip(y[rows].T, p[rows].T, strict=True) if y.ndim == 2 else [(y[rows], p[rows])]
        return {
            "roc_auc": metrics.roc_auc_score(truth, scores, **weights),
            "average_precision": metrics.average_precision_score(truth, scores, **weights),
            "error_rate": 1 - metrics.accuracy_score(y[rows], labels[rows], **weights),
            "log_loss": np.mean([metrics.log_loss(*pair, **weights) for pair in pairs]),
            "f1_macro": metrics.f1_score(y[rows], labels[rows], average="macro", **weights),
        }

    assert_recorded(model, expected, weights)


def test_functions_and_scorers_get_the_users_labels(device):
    y, weights = np.where(Y > 1, "b", "a"), WEIGHTS["fractions"]
    brier = partial(metrics.brier_score_loss, pos_label="b")
    recall = metrics.make_scorer(metrics.recall_score, pos_label="a")
    model = fit(
        GBDTClassifier(n_estimators=3, eval_metric=[brier, recall], device=device), y, weights
    )

    def expected(rows, **weights):
        return {
            "brier_score_loss": brier(y[rows], model.predict_proba(X[rows])[:, 1], **weights),
            "recall_score": recall(model, X[rows], y[rows], **weights),
        }

    assert_recorded(model, expected, weights)


@pytest.mark.parametrize(
    ("first", "best"),
    [
        ("roc_auc", max),
        ("error_rate", min),
        ("neg_brier_score", max),
        (metrics.roc_auc_score, max),
        (metrics.log_loss, min),
    ],
)
def test_the_first_metric_decides_in_its_own_sign(first, best, device):
    model = GBDTClassifier(
        preset="plain", learning_rate=0.8, eval_metric=[first, "average_precision"], device=device
    )
    values = next(iter(fit(model, Y > 1).evals_result_["validation"].values()))
    assert model.best_score_ == best(values) != values[0]
    assert model.n_iter_ == values.index(best(values)) + 1 == len(values) - 10


def test_two_lambdas_are_both_recorded():
    model = GBDTRegressor(n_estimators=1, eval_metric=[lambda y, p: 1, lambda y, p: 2]).fit(X, Y)
    assert model.evals_result_ == {"train": {"<lambda>": [1], "<lambda> 2": [2]}}


def test_a_gain_that_is_minimised_draws_a_warning():
    with pytest.warns(UserWarning, match="kept only 1 round.*end its name in _score"):
        fit(GBDTRegressor(eval_metric=lambda y, p: metrics.r2_score(y, p)), Y)


@pytest.mark.parametrize("metric", [lambda y, p: 1, "neg_max_error"])
def test_a_metric_that_cannot_weigh_says_so(metric):
    with pytest.warns(UserWarning, match="ignores the rows' weights"):
        GBDTRegressor(n_estimators=1, eval_metric=metric).fit(X, Y, WEIGHTS["whole"])


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        (lambda y, p: np.nan, "is nan"),
        (lambda y, p: ("name", 1.0), "one number"),
        ("roc_auc", "one label"),
    ],
)
def test_a_metric_that_has_no_value_is_an_error(metric, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        fit(GBDTClassifier(eval_metric=metric), np.arange(2000) < 700)


@pytest.mark.parametrize(
    ("function", "offer"),
    [
        (metrics.f1_score, '"f1"'),
        (metrics.accuracy_score, '"accuracy"'),
        (metrics.hamming_loss, "make_sc"),
    ],
)
def test_a_function_of_labels_is_refused_with_a_way_out(function, offer):
    table, y = numbers(200, 3)
    with pytest.raises(ValueError, match=f"eval_metric={offer}"):
        GBDTClassifier(eval_metric=function).fit(table, y > 1)


@pytest.mark.parametrize("name", ["auc", "brier_score"])
def test_a_function_that_is_taken_the_wrong_way_is_warned_of(name):
    def function(y, probabilities):
        measure = metrics.roc_auc_score if name == "auc" else metrics.brier_score_loss
        return measure(y, probabilities)

    function.__name__, (table, y) = name, numbers(200, 3)
    with pytest.warns(UserWarning, match=f"{name} is m..imised"):
        GBDTClassifier(eval_metric=function, n_iter_no_change=9).fit(table, y > 1)
