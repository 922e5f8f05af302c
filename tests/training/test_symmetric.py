"""grow_policy="symmetric"."""

import numpy as np
import pytest
from scipy import sparse

from gbdt_sk import GBDTRegressor
from tests.compare import forest_of
from tests.tables import mixed_frame, numbers, uniform


def symmetric(**params):
    return GBDTRegressor(**{"preset": "plain", "grow_policy": "symmetric"} | params)


def plain_tree(X, residuals, depth, least):
    """Try every test at every depth. A node takes its depth's test only if it gains and may."""

    def score(rows):
        return residuals[rows].sum() ** 2 / (rows.sum() + 1)

    def gain(rows, left):
        sides = rows & left, rows & ~left
        is_allowed = min(side.sum() for side in sides) >= least
        return max(sum(map(score, sides)) - score(rows), 0) * is_allowed

    tests = [x <= cut for x in X.T for cut in np.unique(x)]
    tests += [(x <= cut) | np.isnan(x) for x in X.T for cut in np.unique(x)[:-1]]
    nodes = [np.ones(len(X), bool)]
    for _ in range(depth):
        left = max(tests, key=lambda test: sum(gain(rows, test) for rows in nodes))
        nodes = [
            part
            for rows in nodes
            for part in ([rows & left, rows & ~left] if gain(rows, left) else [rows])
        ]
    return sum(rows * residuals[rows].sum() / (rows.sum() + 1) for rows in nodes)


@pytest.mark.parametrize("least", [1, 60])
def test_it_matches_a_plain_search(least, device):
    X, y = numbers(1500, 4)
    X = np.floor(X * 3)
    X[(uniform(1, 1500) < 0.3) & (X[:, 2] < 0), 2] = np.nan
    model = symmetric(n_estimators=1, learning_rate=1, max_depth=5, min_samples_leaf=least)
    found = model.set_params(device=device).fit(X, y).predict(X)
    np.testing.assert_allclose(found, y.mean() + plain_tree(X, y - y.mean(), 5, least), atol=1e-9)


@pytest.mark.parametrize(("params", "depth"), [({"max_depth": 7}, 7), ({"max_leaves": 20}, 4)])
def test_a_tree_has_one_test_for_each_category(params, depth, device):
    X, y = mixed_frame(3000)
    model = symmetric(n_estimators=1, subsample=0.8, device=device, **params).fit(X, y)
    forest = forest_of(model)
    categories = np.split(forest.listed_categories, forest.category_counts.cumsum()[:-1])
    tests = set(
        zip(forest.feature, forest.cut, forest.missing_left, map(tuple, categories), strict=True)
    )
    assert len(tests) == depth + 1  # with that of the leaves
    assert np.mean((model.predict(X) - y) ** 2) == pytest.approx(
        model.evals_result_["train"]["squared_error"][0]
    )


def test_the_default_preset_learns_as_well_with_it():
    X, y = numbers(5000, 8)
    found, usual = (
        GBDTRegressor(grow_policy=policy).fit(X[:4000], y[:4000]).score(X[4000:], y[4000:])
        for policy in ("symmetric", "auto")
    )
    assert found > usual - 0.01 > 0.9


@pytest.mark.parametrize(
    ("params", "form"),
    [
        ({"max_depth": 11}, np.asarray),
        ({"max_depth": None}, np.asarray),
        ({"max_bin": 999}, np.asarray),
        ({}, lambda X: sparse.csr_array(np.tile(X, 129))),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(params, form):
    X, y = numbers(1000, 2)
    with pytest.raises(ValueError, match="symmetric"):
        symmetric(**params).fit(form(X), y)
