"""Sparse tables, and more than 256 bins or categories."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from gbdt_sk import GBDTClassifier, GBDTRegressor
from gbdt_sk._backends.bins import BinCuts
from tests.compare import assert_same_bits, assert_same_forest, digest, forest_of, outputs
from tests.configurations import CONFIGURATIONS, sparse_table
from tests.reference import Reference
from tests.tables import numbers, uniform

X, Y = sparse_table(2000, 40)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    n_rows=st.sampled_from([2, 33, 700, 9000]),
    n_columns=st.sampled_from([1, 5, 70]),
    density=st.sampled_from([0, 0.02, 0.5, 1]),
    weight=st.sampled_from([None, 1.0, 4]),
    policy=st.sampled_from(["depthwise", "lossguide"]),
)
def test_sparse_gives_the_model_of_dense(device, seed, n_rows, n_columns, density, weight, policy):
    dense, y = numbers(n_rows, n_columns, seed)
    dense[:, ::2] = np.floor(dense[:, ::2])
    dense[::7, -1], dense[1::7, 0], dense[2::7, 0] = np.nan, np.inf, -np.inf
    dense = np.where(uniform(seed + 1, n_rows, n_columns) < density, dense, 0)
    dense = dense.astype(np.float32 if seed % 2 else np.float64)
    weights = weight and (1 + 3 * uniform(seed, n_rows)).astype(type(weight))
    params = {"n_estimators": 2, "max_leaves": 9, "grow_policy": policy, "n_jobs": 1 + seed % 3}
    expected = GBDTRegressor(**params).fit(dense, y, weights)
    found = GBDTRegressor(device=device, **params).fit(sparse.csr_array(dense), y, weights)
    assert digest(found, sparse.csr_array(dense)) == digest(expected, dense)


def test_cut_points_come_from_the_same_sample(device):
    table, y = sparse_table(140_000, 6)
    models = [GBDTRegressor(n_estimators=1, max_depth=2, device=d) for d in (device, "cpu")]
    assert_same_forest(models[0].fit(table, y), models[1].fit(table.toarray(), y))


def scrambled(table):
    """Every entry in two halves, some stored zeros, columns in falling order, 64-bit indices."""
    coo, extra = table.tocoo(), np.arange(0, 2000, 3)
    rows = np.concatenate([coo.row, coo.row, extra])
    columns = np.concatenate([coo.col, coo.col, extra % 40]).astype(np.int64)
    values = np.concatenate([coo.data / 2, coo.data / 2, 0.0 * extra])
    order, starts = np.lexsort((-columns, rows)), np.searchsorted(np.sort(rows), np.arange(2001))
    return sparse.csr_array((values[order], columns[order], starts), table.shape)


@pytest.mark.parametrize(
    "form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_array, scrambled]
)
def test_every_form_gives_one_model(form, device):
    table, dense = form(X), X.toarray()
    n_stored = table.nnz
    expected = GBDTClassifier(n_estimators=3).fit(dense, Y > 1, X_val=dense, y_val=Y > 1)
    found = GBDTClassifier(n_estimators=3, device=device).fit(
        table, Y > 1, X_val=dense, y_val=Y > 1
    )
    assert digest(found, dense) == digest(expected, table) == digest(expected, dense)
    assert table.nnz == n_stored


@pytest.mark.parametrize(
    "name", ["every kind of column", "monotonic", "least rows", "quantile", "warm start"]
)
def test_entries_give_the_model_of_bytes(name, device, monkeypatch):
    expected = digest(*CONFIGURATIONS[name].fit())
    monkeypatch.setattr(BinCuts, "needs_sparse_bins", lambda *_: True)
    assert digest(*CONFIGURATIONS[name].fit(device=device)) == expected


def test_memory_follows_the_stored_entries():
    n_rows, n_columns = 20_000, 50_000
    columns = (uniform(0, n_rows * 10) ** 4 * n_columns).astype(np.int32)
    table = sparse.csr_array(
        (np.ones(len(columns)), columns, np.arange(n_rows + 1) * 10), (n_rows, n_columns)
    )
    y = table[:, :3].sum(axis=1)
    GBDTRegressor(n_estimators=1).fit(X, Y).predict(X)  # compile first
    tracemalloc.start()
    try:
        assert GBDTRegressor(preset="plain", n_estimators=20).fit(table, y).score(table, y) > 0.95
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < n_rows * n_columns / 4


def test_many_bins_and_categories_match_the_float64_booster(device):
    table, y = numbers(3000, 3)
    table[:, 2] = np.floor((table[:, 2] + 2) * 100)
    table[::9, 1:] = np.nan
    y = y + np.nan_to_num(table[:, 2]) * 3 % 7
    shape = {
        "n_estimators": 2,
        "max_depth": 3,
        "categorical_features": (2,),
        "min_child_weight": 30,
    }
    model = GBDTRegressor(preset="plain", max_bin=4000, min_level_count=1, device=device, **shape)
    expected = Reference(**shape).training_scores(table, y, np.ones(3000))
    np.testing.assert_allclose(model.fit(table, y).predict(table), expected, atol=1e-9)


@pytest.mark.parametrize("categorical_features", [None, [0]])
def test_the_most_bins_tell_every_value_apart(categorical_features, device):
    x = np.arange(65_535.0)[:, None]
    y = x[:, 0] > 40_001 if categorical_features is None else uniform(0, len(x)) < 0.4
    model = GBDTClassifier(
        preset="plain",
        n_estimators=1,
        max_depth=1,
        learning_rate=1,
        max_bin=65_536,
        min_level_count=1,
    )
    model.set_params(categorical_features=categorical_features, device=device).fit(x, y)
    assert len(forest_of(model).cuts[0]) == 65_534
    assert model.score(x, y) == 1
    assert_same_bits(outputs(pickle.loads(pickle.dumps(model)), x), outputs(model, x))
