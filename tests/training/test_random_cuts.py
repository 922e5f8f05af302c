"""random_cuts, and the kinds of tree that rounds take in turn."""

import numpy as np
import pytest
from scipy import sparse

from gbdt_sk import GBDTRegressor
from tests.compare import assert_same_forest, forest_of
from tests.configurations import sparse_table
from tests.tables import numbers


def plain(**params):
    return GBDTRegressor(preset="plain", **params)


@pytest.mark.parametrize("policy", ["depthwise", "symmetric"])
@pytest.mark.parametrize("chance", [0, 0.5, 1])
def test_that_share_of_nodes_takes_the_best_of_four_evenly_spaced_cuts(chance, policy, device):
    X = np.repeat(np.arange(201.0), 2)[:, None]
    stumps = plain(n_estimators=300, max_depth=1, learning_rate=1e-9, grow_policy=policy)
    stumps.set_params(random_cuts=chance, device=device).fit(X, X[:, 0] > 100)
    misses = forest_of(stumps).cut[::3] - 100
    assert np.abs(misses).max() <= 30  # the nearer of two cuts that are 50 apart, about
    assert np.mean(misses != 0) == pytest.approx(chance, abs=0.08)
    assert len(set(misses)) > 40 * chance


@pytest.mark.parametrize(
    "params",
    [
        {"preset": "plain", "random_cuts": 0.8},
        {"preset": "plain", "random_cuts": 1, "min_samples_leaf": 25, "max_bin": 9},
        {},
    ],
    ids=str,
)
def test_sparse_input_gives_the_model_of_its_dense_form(params, device):
    X, y = sparse_table(2000, 30)
    fits = (GBDTRegressor(n_estimators=12, device=device, **params) for _ in range(2))
    assert_same_forest(next(fits).fit(X, y), next(fits).fit(X.toarray(), y))


def test_the_defaults_do_not_bin_every_cell_of_a_wide_sparse_table():
    X = sparse.csr_array(np.eye(300, 257))
    model = GBDTRegressor(n_estimators=2).fit(X, np.arange(300))
    assert model.resolved_params_["grow_policy"] == "lossguide"


def test_mixed_rounds_alternate_and_start_small(device):
    X, y = numbers()
    model = plain(n_estimators=6, grow_policy="mixed", max_leaves=50, small_tree_rounds=3)
    forest = forest_of(model.set_params(device=device).fit(X, y))
    leaves = (forest.tree_sizes + 1) // 2
    assert leaves[::2].tolist() == [16, 16, 50]
    assert leaves[1] <= 16 < leaves[3] <= 32
    splits = np.split(np.column_stack([forest.feature, forest.cut]), forest.roots()[1:])
    n_distinct = [len(np.unique(each[each[:, 0] >= 0], axis=0)) for each in splits]
    assert max(n_distinct[1::2]) <= 5 < min(n_distinct[::2])


def test_a_warm_start_keeps_the_turns(device):
    X, y = numbers(2000)
    params = {"grow_policy": "mixed", "small_tree_rounds": 5, "random_cuts": 0.5, "device": device}
    resumed = plain(n_estimators=3, warm_start=True, **params).fit(X, y)
    resumed.set_params(n_estimators=8).fit(X, y)
    assert_same_forest(resumed, plain(n_estimators=8, **params).fit(X, y))
