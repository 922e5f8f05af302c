"""Tables of many rare columns, such as bags of words."""

import numpy as np
import pytest
from scipy import sparse

from gbdt_sk import GBDTClassifier, GBDTRegressor
from gbdt_sk._backends.cpu.backend import CpuBackend
from tests.compare import assert_same_forest, forest_of


def words(n_rows, n_columns):
    rng = np.random.default_rng(0)
    columns = (n_columns ** rng.random((n_rows, 8)) - 1).astype(np.int32).ravel()
    X = sparse.csr_array((rng.random(len(columns)), columns, np.arange(n_rows + 1) * 8))
    X.resize(n_rows, n_columns)
    X.sum_duplicates()
    return X, X @ rng.normal(size=n_columns) + 0.1 * rng.normal(size=n_rows)


@pytest.mark.parametrize(
    "params",
    [
        {"preset": "plain", "min_samples_leaf": 6, "colsample_bytree": 0.7, "random_cuts": 0.5},
        {"preset": "plain", "colsample_bynode": 0.5, "monotonic_cst": {3: 1, 500: -1}},
        {"preset": "plain", "min_samples_leaf": 3, "interaction_cst": [range(0, 900, 2)]},
        {"preset": "accurate", "early_stopping": True},
    ],
)
@pytest.mark.parametrize("weights", [None, 0.5 + np.arange(700) % 4])
def test_leaving_out_rare_columns_changes_no_tree(device, params, weights):
    X, y = words(700, 900)
    X.data[::97] = np.nan
    models = [GBDTRegressor(n_estimators=6, device=device, **params) for _ in range(2)]
    assert_same_forest(models[0].fit(X, y, weights), models[1].fit(X.toarray(), y, weights))


def test_the_trees_search_only_the_columns_that_can_split(monkeypatch):
    widths, trainer = [], CpuBackend.trainer

    def spy(backend, problem):
        widths.append(len(problem.binned.cuts.counts))
        return trainer(backend, problem)

    monkeypatch.setattr(CpuBackend, "trainer", spy)
    X, y = words(10_000, 50_000)
    GBDTRegressor(preset="plain", n_estimators=1, min_samples_leaf=20).fit(X, y)
    GBDTRegressor(n_estimators=1).fit(X, y)
    assert widths == [(np.bincount(X.indices) >= least).sum() for least in (20, 10)]


@pytest.mark.parametrize(("given", "rows"), [({}, 10), ({"min_samples_leaf": 2}, 2)])
def test_the_default_gives_a_rare_column_few_bins(given, rows):
    X, y = words(2000, 3000)
    cuts = forest_of(GBDTClassifier(n_estimators=1, **given).fit(X, y > 0)).cuts
    counts, n_cuts = np.bincount(X.indices, minlength=3000), np.array([*map(len, cuts)])
    assert (n_cuts <= counts // rows).all()
    assert (n_cuts[counts >= rows] > 0).all()


def test_a_table_with_no_column_to_split_predicts_the_mean(device):
    X, y = sparse.eye_array(600, format="csr"), np.arange(600.0)
    model = GBDTRegressor(n_estimators=2, device=device).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y.mean())


@pytest.mark.parametrize("rows_a_column", [3, 5, 9, 30])
def test_columns_are_kept_if_all_are_rare(rows_a_column):
    rng, columns = np.random.default_rng(0), np.arange(300 * rows_a_column) % 300
    X, y = sparse.eye_array(300, format="csr")[columns], rng.normal(size=300)[columns]
    assert GBDTRegressor(learning_rate=0.5, n_estimators=100).fit(X, y).score(X, y) > 0.95
