"""Every way of predicting gives the bits of a plain walk down each tree."""

import numpy as np
import pytest

from gbdt_sk import GBDTClassifier, GBDTRegressor
from tests.compare import assert_same_bits, forest_of, outputs
from tests.configurations import CONFIGURATIONS
from tests.tables import numbers, to_classes

NAMES = [
    "regression",
    "many classes",
    "every kind of column, multiclass",
    "float32 extremes",
    "declared levels",
    "three rows, sampled",
    "deep",
    "poisson with exposure",
    "three quantiles",
    "three labels",
    "symmetric",
    "many levels",
]


@pytest.mark.parametrize("name", NAMES)
def test_few_rows_and_many_agree_with_the_leaves(name, device):
    model, X = CONFIGURATIONS[name].fit()
    whole, forest = outputs(model, X[:1100]), forest_of(model)
    if name not in ("poisson with exposure", "three quantiles"):
        values = forest.value[whole["apply"].reshape(len(whole["apply"]), -1) + forest.roots()]
        raw = sum(np.split(values, model.n_iter_, axis=1), forest.base_scores)
        np.testing.assert_array_equal(
            raw.squeeze(), whole.get("decision_function", whole["predict"])
        )
    model.set_params(device=device)
    for rows in (slice(1), slice(2, 10), slice(1, 10), slice(1, 514)):
        assert_same_bits(outputs(model, X[rows]), {key: each[rows] for key, each in whole.items()})


def test_one_row_through_more_trees_than_a_block_has_threads(device):
    X, y = numbers(300, 5)
    X[::3, 1] = np.nan
    model = GBDTClassifier(n_estimators=200, max_depth=2).fit(X, to_classes(y, 3))
    expected = model.predict_proba(X)[:8]
    model.set_params(device=device)
    for rows in (X[:8], np.asfortranarray(X[:8]), X[:8].astype(">f8"), X[:8].tolist()):
        np.testing.assert_array_equal(model.predict_proba(rows), expected)


@pytest.mark.parametrize(
    ("params", "columns", "cause"),
    [({"n_jobs": 0}, 3, "n_jobs"), ({"device": "gpu"}, 3, "device"), ({}, 2, "2 features")],
)
def test_the_short_path_skips_no_check(params, columns, cause):
    X, y = numbers(50, 3)
    model = GBDTRegressor(n_estimators=1).fit(X, y)
    model.predict(X[:1])
    with pytest.raises(ValueError, match=cause):
        model.set_params(**params).predict(X[:1, :columns])
