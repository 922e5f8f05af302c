"""Shapley values, against their definition."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logit

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBooster, LinearBoosterClassifier
from tests.compare import assert_same_bits, forest_of
from tests.configurations import CONFIGURATIONS, fit_once, sparse_table
from tests.tables import ids, mixed_frame, numbers, to_classes, uniform

FRAME, Y = mixed_frame(1500)
FRAME = FRAME[["x0", "x1", "x2", "colour", "when"]]


def worth_of_coalitions(model, X):
    """Return, for each set of known columns, the rows' [row][output] expected raw scores."""
    fitted, forest = model._predictor.model, forest_of(model)
    column_of = fitted.pipeline.sources()[:, 0]
    table = model._predictor._read(None, X, None)[0].read(slice(None)).astype(float)
    left, thresholds = forest.left_children(), forest.thresholds()
    listed = np.split(forest.listed_categories, forest.category_counts.cumsum())

    def expect(node, known):
        feature, children = forest.feature[node], (left[node], left[node] + 1)
        if feature < 0:
            total = np.full(len(table), forest.value[node])
            for _, feature, slope, centre, stand_in in forest.terms[forest.term_leaves() == node]:
                if column_of[feature] in known:
                    total += slope * (np.nan_to_num(table[:, feature], nan=stand_in) - centre)
            return total
        below = [expect(child, known) for child in children]
        if column_of[feature] not in known:
            return np.average(below, axis=0, weights=forest.cover[list(children)])
        values, missing_left = table[:, feature], forest.missing_left[node]
        if forest.cut[node] < 0:
            return np.where(np.isin(values, listed[node]) != missing_left, *below)
        return np.where(
            np.where(np.isnan(values), missing_left, values <= thresholds[node]), *below
        )

    def worth(known):
        trees = np.array([expect(root, known) for root in forest.roots()])
        return trees.reshape(-1, forest.n_outputs, len(table)).sum(axis=0).T + forest.base_scores

    columns = range(X.shape[1])
    sets = (frozenset(each) for n in range(len(columns) + 1) for each in combinations(columns, n))
    return {known: worth(known) for known in sets}


def by_definition(worth, n):
    empty = worth[frozenset()]
    values, pairs = np.zeros((n + 1, *empty.shape)), np.zeros((n + 1, n + 1, *empty.shape))
    for known, base in worth.items():
        absent = [column for column in range(n) if column not in known]
        for i in absent:
            values[i] += (worth[known | {i}] - base) / (n * math.comb(n - 1, len(known)))
        for i, j in combinations(absent, 2):
            joint = worth[known | {i, j}] - worth[known | {i}] - worth[known | {j}] + base
            pairs[i, j] += joint / (2 * (n - 1) * math.comb(n - 2, len(known)))
            pairs[j, i] = pairs[i, j]
    values[n] = empty
    pairs[np.diag_indices(n + 1)] = values - pairs.sum(axis=1)
    return np.moveaxis(values, -2, 0).squeeze(), np.moveaxis(pairs, -2, 0).squeeze()


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (GBDTRegressor(n_estimators=18, max_depth=4), FRAME, Y),
        (GBDTRegressor(preset="plain", n_estimators=1, max_depth=11), FRAME, Y),
        (GBDTRegressor(n_estimators=2, max_bin=999), FRAME, Y),
        (GBDTClassifier(n_estimators=7), FRAME, to_classes(Y, 3)),
        (
            GBDTRegressor(
                n_estimators=4,
                categorical_features=[0, 1, 2],
                target_encoding_pairs=0,
                target_encoding_joint=False,
            ),
            *ids(),
        ),
        (GBDTRegressor(n_estimators=3), *sparse_table(1500, 6)),
        (GBDTClassifier(n_estimators=3, max_depth=5, linear_tree=True), FRAME, to_classes(Y, 3)),
    ],
    ids=["frame", "deep", "many bins", "classes", "encoded", "sparse", "linear leaves"],
)
def test_against_brute_force(model, X, y, device):
    rows = X[:140]
    model.set_params(device=device).fit(X, y)
    values, pairs = by_definition(worth_of_coalitions(model, rows), X.shape[1])
    assert np.abs(pairs[:, 0, 1:]).max() > 1e-3
    np.testing.assert_allclose(model.shap_values(rows), values, atol=1e-12, strict=True)
    np.testing.assert_allclose(model.shap_interaction_values(rows), pairs, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_row_sums_to_its_raw_score_with_the_same_bits_anywhere(name, device):
    model, X = fit_once(name)
    X, fitted = X[:150], model._predictor.model
    offset = {"offset": uniform(0, X.shape[0], fitted.n_outputs)} if fitted.has_offset else {}
    raw = getattr(model, "decision_function", model.predict)(X, **offset)
    raw = np.log(raw) if model.loss in ("poisson", "gamma", "tweedie") else raw
    raw = logit(raw) if model.loss == "cross_entropy" else raw
    if model.loss == "normal":
        raw = np.c_[raw, np.log(model.predict(X, return_std=True)[1])]
    values = model.set_params(n_jobs=1).shap_values(X, **offset)
    assert values.shape == (X.shape[0], X.shape[1] + 1, *raw.shape[1:])
    sums = values.sum(axis=1)
    if (ranks := fitted.responses.quantile_ranks) is not None:  # prediction sorts the scores
        sums = np.sort(sums)[:, ranks]
    np.testing.assert_allclose(sums, raw, atol=1e-12 * np.abs(values).max())
    elsewhere = model.set_params(n_jobs=3, device=device).shap_values(X, **offset)
    assert_same_bits({"values": values}, {"values": elsewhere})


def test_a_path_through_many_columns_is_exact(device):
    X = np.eye(80)
    model = GBDTRegressor(preset="plain", n_estimators=1, max_depth=None, reg_lambda=0)
    model.set_params(device=device).fit(X, 1.2 ** np.arange(80))
    assert forest_of(model).depths().max() > 15
    np.testing.assert_allclose(model.shap_values(X).sum(axis=1), model.predict(X), rtol=1e-12)


def test_blocks_of_rows_and_pairs_of_columns(device, monkeypatch):
    X, y = ids()
    model = GBDTRegressor(n_estimators=20, categorical_features=[0, 1, 2], target_encoding_above=9)
    whole = model.fit(X, y).shap_interaction_values(X[:50])
    np.testing.assert_allclose(whole.sum(axis=2), model.shap_values(X[:50]), atol=1e-13)
    np.testing.assert_allclose(whole, whole.transpose(0, 2, 1), atol=1e-15)
    monkeypatch.setattr("gbdt_sk._predict.shap._BLOCK_SUMS", 10_000)
    in_blocks = model.set_params(device=device).shap_interaction_values(X[:50])
    np.testing.assert_array_equal(in_blocks, whole)


def test_a_model_with_no_split_has_only_its_expected_value(device):
    model = GBDTRegressor(n_estimators=2, device=device).fit(np.ones((9, 2)), np.arange(9))
    np.testing.assert_allclose(model.shap_values([[1, 2]]), [[0, 0, 4]], atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_linear_value_is_the_coefficient_times_the_distance_from_the_mean(form, device):
    X, y = numbers(500, 4)
    X[::7, 1], weights = np.nan, uniform("weights", 500)
    model = LinearBooster(device=device).fit(form(X), y, weights)
    values, filled = model.shap_values(form(X)), np.nan_to_num(X)
    expected = model.coef_ * (filled - np.average(filled, axis=0, weights=weights))
    np.testing.assert_allclose(values[:, :-1], expected, atol=1e-12)
    np.testing.assert_allclose(values.sum(axis=1), model.predict(X))


def test_a_linear_models_categories_make_one_column(device):
    X = FRAME[["x0", "colour", "x2"]].assign(empty=pd.Categorical([None] * 1500, ["a"]))
    model = LinearBoosterClassifier(device=device).fit(X, to_classes(Y, 3))
    values = model.shap_values(X)
    assert values.shape == (1500, 5, 3)
    np.testing.assert_allclose(values.sum(axis=1), model.decision_function(X), atol=1e-12)
    np.testing.assert_allclose(values[:, :-1].mean(axis=0), 0, atol=1e-12)
