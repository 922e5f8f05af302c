"""Our own exp, log and random choices."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from gbdt_sk import GBDTRegressor
from gbdt_sk._backends import Context, select
from gbdt_sk._backends.layout import LOG_PROBABILITIES, PROBABILITIES
from tests.compare import forest_of
from tests.tables import numbers, uniform


@pytest.mark.parametrize("n_outputs", [1, 5])
@pytest.mark.parametrize("size", [1e-3, 3, 300])
def test_links_have_full_double_accuracy(n_outputs, size, device):
    scores = (2 * uniform(0, 20_000, n_outputs) - 1) * size
    with select(Context(0 if device == "cuda" else None, 2)) as backend:
        probabilities = backend.link(scores, PROBABILITIES)
        logs = backend.link(scores, LOG_PROBABILITIES)
    full = scores if n_outputs > 1 else np.hstack([np.zeros_like(scores), scores])
    np.testing.assert_allclose(probabilities, softmax(full, axis=1), rtol=1e-15)
    np.testing.assert_allclose(logs, log_softmax(full, axis=1), rtol=1e-15, atol=5e-16)


def features_by_tree(model):
    forest = forest_of(model)
    return [set(tree[tree >= 0]) for tree in np.split(forest.feature, forest.roots()[1:])]


def test_each_tree_gets_exactly_its_share_of_columns_evenly(device):
    X = uniform(0, 600, 10)
    model = GBDTRegressor(preset="plain", n_estimators=300, learning_rate=1e-6, device=device)
    used = features_by_tree(model.set_params(colsample_bytree=0.3).fit(X, X.sum(axis=1)))
    assert {len(features) for features in used} == {3}
    counts = np.bincount([feature for features in used for feature in features])
    assert 60 < counts.min() <= counts.max() < 120
    assert len({frozenset(features) for features in used}) > 90  # of 120


def test_nodes_draw_their_columns_from_their_tree(device):
    X, _ = numbers(600, 12)
    model = GBDTRegressor(preset="plain", n_estimators=300, learning_rate=1e-6, device=device)
    model.set_params(colsample_bytree=0.5, colsample_bynode=0.5).fit(X, 9 * X[:, 0] + X.sum(axis=1))
    assert max(len(features) for features in features_by_tree(model)) == 6
    forest = forest_of(model)
    assert np.mean(forest.feature[forest.roots()] == 0) == pytest.approx(0.25, abs=0.07)


def test_rows_are_sampled_afresh_and_all_get_the_tree(device):
    X, y = numbers(20_000, 4)
    model = GBDTRegressor(preset="plain", n_estimators=10, subsample=0.3, device=device).fit(X, y)
    forest = forest_of(model)
    sampled = forest.cover[forest.roots()]
    np.testing.assert_allclose(sampled, 6000, rtol=0.04)
    assert len(set(sampled)) > 5
    final_loss = model.evals_result_["train"]["squared_error"][-1]
    assert final_loss == pytest.approx(np.mean((model.predict(X) - y) ** 2), rel=1e-10)
