"""The limits on a split between categories, and the sampling of columns by depth."""

import numpy as np
import pandas as pd
import pytest

from gbdt_sk import GBDTRegressor
from tests.tables import numbers, uniform

CODES = np.floor(uniform("codes", 3000) ** 2 * 40).astype(int)
Y = 6 * uniform("effects", 40)[CODES] + uniform("noise", 3000)
X = pd.DataFrame({"code": pd.Categorical(CODES)})
COUNTS, SUMS = np.bincount(CODES), np.bincount(CODES, Y - Y.mean())
LAYOUTS = [{}, {"grow_policy": "symmetric"}, {"max_bin": 1000}]


def fit_stump(device, layout, **params):
    table = X.assign(fine=np.arange(len(X)) % 997) if "max_bin" in layout else X
    stump = {"preset": "plain", "n_estimators": 1, "max_depth": 1, "learning_rate": 1}
    model = GBDTRegressor(device=device, **stump | layout | params).fit(table, Y)
    return pd.Series(model.predict(table) - Y.mean()).groupby(CODES).first().to_numpy()


def best_steps(subsets, penalty=1, least=0):
    """Return each category's step under the best of these splits."""

    def sides(subset):
        inside = np.isin(np.arange(40), subset)
        return inside, [(SUMS[each].sum(), COUNTS[each].sum()) for each in (inside, ~inside)]

    allowed = [each for each in map(sides, subsets) if min(n for _, n in each[1]) >= least]
    inside, sums = max(allowed, key=lambda each: sum(g * g / (n + penalty) for g, n in each[1]))
    return np.where(inside, *(g / (n + penalty) for g, n in sums))


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize(
    "limits",
    [
        {"max_cat_threshold": 3},
        {"max_cat_threshold": 3, "cat_smooth": 55},
        {"min_data_per_group": 1350},
        {"max_cat_threshold": 6, "min_data_per_group": 400, "cat_l2": 300},
        {"cat_l2": 5000, "max_cat_to_onehot": 40},
    ],
    ids=str,
)
def test_the_split_is_the_best_that_the_limits_allow(limits, layout, device):
    smoothing = limits.get("cat_smooth", 0)
    order = np.argsort(
        np.where(smoothing > COUNTS, 0, SUMS / (COUNTS + 1 + smoothing)), kind="stable"
    )
    most = limits.get("max_cat_threshold", 40)
    subsets = [order[:size] for size in range(1, 40) if min(size, 40 - size) <= most]
    expected = best_steps(subsets, 1 + limits.get("cat_l2", 0), limits.get("min_data_per_group", 0))
    np.testing.assert_allclose(fit_stump(device, layout, **limits), expected)
    assert not np.allclose(fit_stump(device, layout), expected)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("least", [1, 100])
def test_few_categories_split_off_the_one_that_gains_most(least, layout, device):
    idle = {"cat_l2": 100, "min_data_per_group": 1000, "cat_smooth": 50}
    steps = fit_stump(device, layout, max_cat_to_onehot=41, min_child_weight=least, **idle)
    np.testing.assert_allclose(steps, best_steps(range(40), least=least))


def test_the_limits_leave_numbers_alone():
    table, y = numbers(2000, 6)
    limits = {"max_cat_threshold": 1, "min_data_per_group": 900, "cat_l2": 99, "cat_smooth": 9}
    table = pd.DataFrame(table).assign(same="a").rename(columns=str)
    free, limited = (GBDTRegressor(preset="plain", n_estimators=3, **each) for each in ({}, limits))
    np.testing.assert_array_equal(
        limited.fit(table, y).predict(table), free.fit(table, y).predict(table)
    )


@pytest.mark.parametrize("grow_policy", ["depthwise", "lossguide"])
def test_the_nodes_of_a_depth_share_its_columns(grow_policy, device):
    table = uniform("table", 4000, 20)
    trees = {"preset": "plain", "n_estimators": 12, "max_leaves": 60, "grow_policy": grow_policy}
    model = GBDTRegressor(colsample_bytree=0.5, colsample_bylevel=0.3, device=device, **trees)
    nodes = pd.DataFrame(model.fit(table, table.sum(axis=1)).get_tree_table()).query("left > 0")
    assert nodes.groupby(["tree", "depth"])["feature"].nunique().max() == 3
    assert nodes.groupby("tree")["feature"].nunique().between(6, 10).all()
