"""Intervals, sets, and the normal loss."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.exceptions import NotFittedError

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBooster, LinearBoosterClassifier
from tests.tables import numbers, to_classes, uniform

ALL = uniform("rows", 12_000, 3)
SPREADS = 0.2 + 2 * ALL[:, 1]
TARGETS = 5 * ALL[:, 0] + SPREADS * norm.ppf(uniform("noise", len(ALL)))
X, Y, X_NEW, Y_NEW = ALL[:6000], TARGETS[:6000], ALL[6000:], TARGETS[6000:]
QUICK = {"learning_rate": 0.2, "n_iter_no_change": 10}
PAIR = {"loss": "quantile", "quantile": [0.05, 0.95]}


def covered(intervals, y):
    return (intervals[..., 0] <= y) & (y <= intervals[..., 1])


@pytest.mark.parametrize(
    "params", [{}, {"loss": "normal"}, PAIR, {"cv": 2, "refit": False}], ids=str
)
def test_a_default_fit_covers_what_is_asked(params, device):
    model = GBDTRegressor(device=device, **QUICK | params).fit(X, Y)
    for coverage in (0.5, 0.9):
        intervals = model.predict_interval(X_NEW, coverage)
        assert intervals.shape == (6000, 2)
        assert covered(intervals, Y_NEW).mean() == pytest.approx(coverage, abs=0.035)
    assert np.array_equal(intervals, pickle.loads(pickle.dumps(model)).predict_interval(X_NEW))
    assert model._predictor.model.errors.ranked.size == 500
    if "loss" in params:
        assert np.corrcoef(intervals[:, 1] - intervals[:, 0], SPREADS[6000:])[0, 1] > 0.85


@pytest.mark.parametrize("model", [GBDTRegressor(preset="plain", n_estimators=5), LinearBooster()])
@pytest.mark.parametrize(
    ("n_rows", "coverage", "rank"), [(9, 0.9, 9), (19, 0.9, 18), (700, 0.5, 351)]
)
def test_conformalize_takes_the_exact_rank(model, n_rows, coverage, rank):
    before = model.fit(X, Y).predict(X_NEW)
    with pytest.raises(ValueError, match=r"Call conformalize\(X, y\)"):
        model.predict_interval(X_NEW)
    assert model.conformalize(X_NEW[:n_rows], Y_NEW[:n_rows]) is model
    margin = np.sort(np.abs(Y_NEW - before)[:n_rows])[rank - 1]
    expected = np.column_stack([before - margin, before + margin])
    assert np.array_equal(model.predict_interval(X_NEW, coverage), expected)
    assert np.array_equal(model.predict(X_NEW), before)


@pytest.mark.parametrize("loss", ["squared_error", "normal", "poisson", "tweedie"])
def test_a_count_has_no_negative_end(loss):
    counts = np.floor(np.maximum(TARGETS, 0))
    intervals = GBDTRegressor(loss=loss, **QUICK).fit(X, counts[:6000]).predict_interval(X_NEW)
    assert intervals.min() == 0
    assert covered(intervals, counts[6000:]).mean() > 0.88


@pytest.mark.parametrize("params", [{}, {"loss": "normal"}], ids=str)
def test_the_measured_rows_are_covered_no_more_than_asked_where_many_are_zero(params):
    X, y = numbers(2000, 3)
    amounts = np.maximum(y - np.median(y), 0)
    model = GBDTRegressor(preset="plain", n_estimators=30, **params).fit(X, amounts, offset=0)
    offset = np.where(amounts > 0, 0.0, -9.0 * (X[:, 2] > 0))  # some zeros, predicted far below
    intervals = model.conformalize(X, amounts, offset=offset).predict_interval(X, offset=offset)
    assert covered(intervals, amounts).mean() == pytest.approx(0.9, abs=0.005)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "normal"])
def test_rounding_leaves_out_no_row_that_ties_with_the_limit(loss):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        X = rng.integers(2, size=(3000, 1))
        y = rng.poisson(0.3 + 2 * X[:, 0])
        model = (
            GBDTRegressor(preset="plain", n_estimators=20, loss=loss).fit(X, y).conformalize(X, y)
        )
        assert covered(model.predict_interval(X, 0.5), y).mean() >= 0.5


def test_a_share_stays_within_one():
    model = GBDTRegressor(loss="cross_entropy", **QUICK).fit(X, np.clip(Y / 5, 0, 1))
    intervals = model.predict_interval(X_NEW)
    assert (intervals.min(), intervals.max()) == (0, 1)


def test_each_target_has_its_own_interval_and_is_found_by_name():
    both = pd.DataFrame({"small": TARGETS, "large": 1000 * TARGETS})
    model = GBDTRegressor(n_estimators=9).fit(X, both[:6000])
    intervals = model.conformalize(X_NEW, both[["large", "small"]][6000:]).predict_interval(X_NEW)
    assert intervals.shape == (6000, 2, 2)
    np.testing.assert_allclose(covered(intervals, both[6000:].to_numpy()).mean(0), 0.9, atol=1e-3)


def test_an_offset_moves_the_interval():
    model = GBDTRegressor(loss="normal", **QUICK).fit(X, Y - 9, offset=np.full(6000, -9))
    moved, still = (model.predict_interval(X_NEW, offset=each) for each in (-9, 0))
    np.testing.assert_allclose(moved, still - 9)
    assert covered(still, Y_NEW).mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_sets_cover_and_hold_the_likeliest_classes(n_classes, device):
    labels = np.array(list("abcde"))[to_classes(TARGETS, n_classes)]
    model = GBDTClassifier(device=device, **QUICK).fit(X, labels[:6000])
    sets, chances = model.predict_set(X_NEW), model.predict_proba(X_NEW)
    assert (sets.shape, sets.dtype) == ((6000, n_classes), bool)
    assert sets[labels[6000:, None] == model.classes_].mean() == pytest.approx(0.9, abs=0.03)
    assert chances[sets].min() > chances[~sets].max()
    sets = model.conformalize(X_NEW, labels[6000:]).predict_set(X_NEW, 0.8)
    assert sets[labels[6000:, None] == model.classes_].mean() == pytest.approx(0.8, abs=0.005)


def test_what_is_refused():
    with pytest.raises(NotFittedError):
        GBDTRegressor().predict_interval(X)
    model = GBDTRegressor(n_estimators=2).fit(X, Y).conformalize(X_NEW[:8], Y_NEW[:8])
    with pytest.raises(ValueError, match="at least 9 rows, but the model has those of 8"):
        model.predict_interval(X)
    for coverage in (0, 1, 90, "0.9", np.nan):
        with pytest.raises((ValueError, TypeError), match="coverage"):
            model.predict_interval(X, coverage)
    with pytest.raises(ValueError, match="y contains NaN"):
        model.conformalize(X[:2], [1, np.nan])
    with pytest.raises(ValueError, match="y must have 1 column"):
        model.conformalize(X, X)
    assert model.predict_interval(X, 0.5).shape == (6000, 2)
    with pytest.raises(ValueError, match='loss="normal"'):
        model.predict(X, return_std=True)
    with pytest.raises(ValueError, match="conformalize cannot add classes"):
        LinearBoosterClassifier().fit(X, to_classes(Y, 2)).conformalize(X, to_classes(Y, 3))
    with pytest.raises(ValueError, match="multi-label"):
        GBDTClassifier(n_estimators=2).fit(X, X > 0.5).predict_set(X)
    with pytest.raises(ValueError, match="several targets"):
        GBDTRegressor(loss="normal").fit(X, X)


def test_the_normal_loss_finds_the_spread_and_reports_the_likelihood(device):
    model = GBDTRegressor(loss="normal", device=device, **QUICK)
    means, spreads = model.fit(X, Y, X_val=X_NEW, y_val=Y_NEW).predict(X_NEW, return_std=True)
    assert np.array_equal(means, model.predict(X_NEW))
    assert model.best_score_ == pytest.approx(-norm.logpdf(Y_NEW, means, spreads).mean(), rel=1e-9)
    assert model.best_score_ < 0.06 - norm.logpdf(Y_NEW, 5 * X_NEW[:, 0], SPREADS[6000:]).mean()
    sums = model.shap_values(X_NEW[:9]).sum(axis=1)
    np.testing.assert_allclose(sums, np.column_stack([means, np.log(spreads)])[:9], atol=1e-9)


@pytest.mark.parametrize("y", [np.full(300, 7.0), 1e90 * Y[:300], 1e-40 * Y[:300]])
def test_the_normal_loss_takes_any_scale(y):
    means, spreads = (
        GBDTRegressor(loss="normal", **QUICK).fit(X[:300], y).predict(X, return_std=True)
    )
    assert means.mean() == pytest.approx(y.mean(), rel=0.1)
    assert 0 < spreads.mean() < y.std() + 1e-100


def test_spreads_of_training_rows_warn_until_fresh_rows_scale_them(device):
    X, y = numbers(3000, 5)
    model = GBDTRegressor(preset="plain", loss="normal", device=device).fit(X[:300], y[:300])
    with pytest.warns(UserWarning, match="may be far too small"):
        before, _ = model.predict(X[300:], return_std=True)
    means, spreads = model.conformalize(X[300:], y[300:]).predict(X[300:], return_std=True)
    assert np.array_equal(means, before)
    assert np.mean(((y[300:] - means) / spreads) ** 2) == pytest.approx(1)


def test_a_prediction_below_zero_keeps_half_its_width():
    X, y = numbers(1000, 3)
    model = GBDTRegressor(n_estimators=9).fit(X, y + 99, offset=0).conformalize(X, y + 99, offset=0)
    (low, high), far_below = (model.predict_interval(X[:1], offset=at)[0] for at in (0, -999))
    np.testing.assert_allclose(far_below, [0, (high - low) / 2])
