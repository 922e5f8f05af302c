"""min_samples_leaf."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier

from gbdt_sk import GBDTClassifier
from tests.compare import assert_same_forest
from tests.tables import mixed_frame, numbers, uniform

FRAME, Y = mixed_frame(3000)
U = uniform("weights", 3000)


@pytest.mark.parametrize(
    "weights", [np.ones(3000), np.floor(5 * U), U, 1e-9 * U, np.floor(1e8 * U)]
)
@pytest.mark.parametrize("params", [{}, {"max_bin": 999}, {"grow_policy": "symmetric"}], ids=str)
def test_no_leaf_is_lighter_and_some_are_nearly_as_light(weights, params, device):
    least = 40 * weights.mean()
    model = GBDTClassifier(
        n_estimators=3, max_depth=7, subsample=1, min_samples_leaf=least, **params
    )
    # An encoded row is trained on with other statistics than those that it is predicted with.
    model.set_params(target_encoding_above=None, device=device)
    leaves = model.fit(FRAME, Y > 4, weights).apply(FRAME)
    lightest = min(weights[tree == leaf].sum() for tree in leaves.T for leaf in set(tree))
    assert least <= lightest < 1.1 * least


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_hist_gradient_boosting_grows_the_same_trees(form, device):
    X, y = numbers(4000, 5)
    X, shape = np.floor(X * 4), {"max_depth": 5, "min_samples_leaf": 83}
    theirs = HistGradientBoostingClassifier(
        max_iter=6, max_leaf_nodes=None, l2_regularization=1, **shape
    )
    ours = GBDTClassifier(preset="plain", n_estimators=6, device=device, **shape).fit(
        form(X), y > 1
    )
    np.testing.assert_allclose(
        ours.predict_proba(X), theirs.fit(X, y > 1).predict_proba(X), atol=1e-6
    )


def test_a_limit_that_never_binds_changes_nothing(device):
    params = {"n_estimators": 3, "target_encoding_above": 16, "device": device}
    off, on = (GBDTClassifier(min_samples_leaf=n, **params) for n in (None, 1))
    assert_same_forest(off.fit(FRAME, Y > 4), on.fit(FRAME, Y > 4))
