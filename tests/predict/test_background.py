"""Shapley values against a background, against their definition."""

import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBooster, LinearBoosterClassifier
from gbdt_sk._predict import background as background_module
from tests.configurations import REFINED, VECTOR, fit_once
from tests.tables import ids, mixed_frame, numbers, to_classes

FRAME, Y = mixed_frame(1500)
FRAME = FRAME[["x0", "x1", "x2", "colour", "when"]]
PLAIN = {"preset": "plain", "n_estimators": 7}
MODELS = {
    "deep": (GBDTRegressor(**PLAIN, max_leaves=150, grow_policy="lossguide"), Y),
    "symmetric": (GBDTRegressor(**PLAIN, grow_policy="symmetric"), Y),
    "many bins": (GBDTRegressor(**PLAIN, max_bin=900), Y),
    "no splits": (GBDTRegressor(**PLAIN, min_split_gain=1e30), Y),
    "own inputs": (GBDTRegressor(**PLAIN, target_encoding_above=2, derived_features=["dates"]), Y),
    "classes": (GBDTClassifier(**PLAIN), to_classes(Y, 3)),
    "vectors": (GBDTClassifier(**PLAIN | VECTOR), to_classes(Y, 5)),
    "linear": (LinearBoosterClassifier(), to_classes(Y, 3)),
}


def raw_scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def by_definition(model, X, background):
    n_columns, n_rows = X.shape[1], len(X)
    own = X.iloc[np.repeat(np.arange(n_rows), len(background))].reset_index(drop=True)
    other = pd.concat([background] * n_rows, ignore_index=True)
    worth = {}
    for known in product([0, 1], repeat=n_columns):
        mixed = pd.DataFrame(
            {name: (own if has else other)[name] for name, has in zip(X, known, strict=True)}
        )
        scores = raw_scores(model, mixed)
        worth[known] = scores.reshape(n_rows, len(background), *scores.shape[1:]).mean(axis=1)
    values = [
        sum(
            (worth[(*known[:at], 1, *known[at + 1 :])] - worth[known])
            / (n_columns * math.comb(n_columns - 1, sum(known)))
            for known in worth
            if not known[at]
        )
        for at in range(n_columns)
    ]
    return np.stack([*values, worth[(0,) * n_columns]], axis=1)


@pytest.mark.parametrize("name", MODELS)
def test_the_values_are_shapleys(name, device):
    estimator, y = MODELS[name]
    model = estimator.set_params(device=device).fit(FRAME, y)
    for background in (FRAME[100:140], FRAME[140:180], FRAME[:1]):
        values = model.shap_values(FRAME[:9], background=background)
        np.testing.assert_allclose(values, by_definition(model, FRAME[:9], background), atol=1e-9)
        on_cpu = model.set_params(device="cpu", n_jobs=3).shap_values(
            FRAME[:300], background=background
        )
        assert on_cpu[:9].tobytes() == values.tobytes()
        model.set_params(device=device, n_jobs=1)


def test_they_match_shaps_exact_explainer():
    shap = pytest.importorskip("shap")
    from gbdt_sk.export import to_shap

    X, y = numbers(600, 6)
    model = GBDTRegressor(n_estimators=30).fit(X, y)
    exact, ours = (
        shap.ExactExplainer(model.predict, X[:20])(X[50:53]),
        to_shap(model, X[50:53], background=X[:20]),
    )
    np.testing.assert_allclose(ours.values, exact.values, atol=1e-9)
    np.testing.assert_allclose(ours.base_values, exact.base_values, atol=1e-9)


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_background_in_many_batches_gives_the_same(is_kept, device, monkeypatch):
    estimator, y = MODELS["classes"]
    expected = (
        estimator.set_params(device=device)
        .fit(FRAME, y)
        .shap_values(FRAME[:9], background=FRAME[:50])
    )
    monkeypatch.setattr(background_module, "_BATCH_CELLS", 2500)
    monkeypatch.setattr(background_module, "_MAX_KEPT_CELLS", 10**9 * is_kept)
    values = estimator.fit(FRAME, y).shap_values(FRAME[:9], background=FRAME[:50])
    np.testing.assert_allclose(values, expected, atol=1e-12)


@pytest.mark.parametrize("name", ["sparse", "wide", "joint effects", "folds of groups", "best"])
def test_a_row_sums_to_its_score_from_the_backgrounds_mean(name, device):
    model, X = fit_once(name)
    values = model.set_params(device=device).shap_values(X[:200], background=X[300:330])
    np.testing.assert_allclose(values.sum(axis=1), raw_scores(model, X[:200]), atol=1e-9)
    np.testing.assert_allclose(values[0, -1], raw_scores(model, X[300:330]).mean(axis=0), atol=1e-9)
    np.testing.assert_allclose(model.shap_values(X[7:8], background=X[7:8])[:, :-1], 0, atol=1e-12)
    if sparse.issparse(X):
        dense = model.shap_values(X[:200], background=X[300:330].toarray())
        np.testing.assert_array_equal(dense, values)


def test_joint_effects_are_measured_from_the_background():
    X, y = ids()
    model = GBDTRegressor(**PLAIN | REFINED).fit(X, y)
    np.testing.assert_allclose(
        model.shap_values(X[:1], background=X[[0, 0]])[0, :-1], 0, atol=1e-12
    )


def test_a_changed_background_is_not_taken_for_the_last():
    X, y = numbers(600, 4)
    model, background = GBDTRegressor(**PLAIN).fit(X, y), X[:5].copy()
    model.shap_values(X[:3], background=background)
    background[:] = X[10]
    assert not model.shap_values(X[10:11], background=background)[0, :-1].any()


@pytest.mark.parametrize("cls", [GBDTRegressor, LinearBooster])
def test_a_bad_background_is_named(cls):
    X, y = numbers(100, 4)
    model = cls(n_estimators=90).fit(X, y)
    for background in (X[:0], X[:, :2], X[0]):
        with pytest.raises(ValueError, match="background"):
            model.shap_values(X, background=background)


@pytest.mark.parametrize("n_columns", [63, 64])
def test_the_limit_on_a_paths_columns(n_columns, device):
    X = np.eye(n_columns + 1)[:, :-1]
    deep = {"n_estimators": 1, "max_depth": None, "reg_lambda": 0, "device": device}
    model = GBDTRegressor(**PLAIN | deep).fit(
        X, np.append(1 + np.arange(n_columns) / 1e3, -1e-3) * (-1) ** np.arange(n_columns + 1)
    )
    if n_columns > 63:
        with pytest.raises(ValueError, match="at most 63 columns on the way to a leaf"):
            model.shap_values(X, background=X)
    else:
        values = model.shap_values(X, background=1 - X)
        np.testing.assert_allclose(values.sum(axis=1), model.predict(X), atol=1e-12)
