"""Partial dependence, against predicting at each value."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import inspection

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBooster
from gbdt_sk.plot import partial_dependence, plot_partial_dependence
from tests.configurations import VECTOR
from tests.tables import mixed_frame, numbers, to_classes

FRAME, Y = mixed_frame(2300)
FRAME = FRAME[["x0", "x1", "x2", "colour", "when", "wait"]].assign(size=np.arange(2300) % 5)
PLAIN = {"preset": "plain", "n_estimators": 6}
ENCODED = {"target_encoding_above": 2, "categorical_features": ["size"]}
MODELS = {
    "plain": (GBDTRegressor(**PLAIN), Y),
    "no splits": (GBDTRegressor(**PLAIN, min_split_gain=1e30), Y),
    "many bins": (GBDTRegressor(**PLAIN, max_bin=600), Y),
    "own inputs": (GBDTRegressor(**PLAIN | ENCODED, derived_features=["dates"]), Y),
    "joint": (GBDTRegressor(**PLAIN | ENCODED, target_encoding_joint=True), Y),
    "pairs": (GBDTRegressor(**PLAIN | ENCODED, target_encoding_pairs=1), Y),
    "classes": (GBDTClassifier(**PLAIN, grow_policy="symmetric"), to_classes(Y, 3)),
    "vectors": (GBDTClassifier(**PLAIN | VECTOR), to_classes(Y, 5)),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_is_the_mean_raw_score_at_each_value(name, device):
    estimator, y = MODELS[name]
    model = estimator.set_params(device=device, n_jobs=2).fit(FRAME, y)
    predict = getattr(model, "decision_function", model.predict)
    for column in ("x0", "colour", "when", "wait", "size"):
        found = partial_dependence(
            model, FRAME, column, grid_resolution=70 if column == "x0" else 4
        )
        means = [
            predict(FRAME.assign(**{column: each})).mean(axis=0) for each in found.grid_values[0]
        ]
        np.testing.assert_allclose(found.average, np.atleast_2d(np.transpose(means)), atol=1e-10)


def test_it_is_scikit_learns():
    X, y = numbers(500, 5)
    model = GBDTRegressor(**PLAIN).fit(X, y)
    ours, theirs = (
        partial_dependence(model, X, 1),
        inspection.partial_dependence(model, X, [1], grid_resolution=50),
    )
    np.testing.assert_allclose(ours.grid_values, theirs.grid_values)
    np.testing.assert_allclose(ours.average, theirs.average)


@pytest.mark.gpu
def test_a_table_on_the_gpu():
    import cupy

    X, y = numbers(500, 5)
    model = GBDTRegressor(**PLAIN, device="cuda").fit(X, y)
    expected = partial_dependence(model, X, 1).average
    np.testing.assert_array_equal(partial_dependence(model, cupy.asarray(X), 1).average, expected)


def test_the_plot_shows_those_values():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    table = FRAME.assign(size=pd.Categorical([f"${each}$" for each in FRAME["size"]]))
    model = GBDTRegressor(**PLAIN).fit(table, Y)
    for column in ("x0", "when", "wait", "size"):
        ax = plot_partial_dependence(model, table, column, ax=figure.subplots())
        assert list(ax.lines[0].get_ydata()) == list(
            partial_dependence(model, table, column).average[0]
        )
        assert ax.get_xlabel().startswith(column)
    assert [(each.get_text(), each.get_parse_math()) for each in ax.get_xticklabels()[:1]] == [
        ("$0$", False)
    ]


def test_what_it_refuses():
    X, y = numbers(100, 3)
    model = GBDTRegressor(**PLAIN).fit(X, y)
    for given, message in [
        ({"feature": 3}, "one column's name or position"),
        ({"feature": (0, 1)}, "one column's name or position"),
        ({"grid_resolution": 1001}, "grid_resolution"),
        ({"percentiles": (0.9, 0.1)}, "percentiles"),
        ({"X": X * np.nan}, "no value in X"),
        ({"X": sparse.csr_array(X)}, "dense"),
        ({"model": LinearBooster().fit(X, y)}, "needs trees"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            partial_dependence(**{"model": model, "X": X, "feature": 0} | given)
