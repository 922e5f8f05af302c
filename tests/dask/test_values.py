"""Names, types and orders of values count on a cluster as on one machine."""

import dask.array as da
import dask.dataframe as dd
import pandas as pd
import pytest
from scipy import sparse

from gbdt_sk.dask import DaskGBDTClassifier, DaskGBDTRegressor, DaskLinearBooster
from tests.compare import assert_same_forest
from tests.dask.clusters import eventually, place
from tests.model.released import NAMED, Y
from tests.tables import numbers

TARGETS = pd.DataFrame({"up": Y, "down": -Y})


@pytest.mark.parametrize(
    "model",
    [
        DaskGBDTRegressor(n_estimators=3, monotonic_cst={2025: 1}),
        DaskLinearBooster(n_estimators=3, tol=0),
    ],
    ids=["trees", "linear"],
)
def test_the_model_knows_what_it_would_on_one_machine(client, model):
    X, y, X_val, y_val = (
        place(client, each, 3)
        for each in (NAMED, TARGETS, NAMED.iloc[:, ::-1], TARGETS.iloc[:, ::-1])
    )
    local = model.to_local().fit(NAMED, TARGETS, X_val=NAMED, y_val=TARGETS)
    model.fit(X, y, X_val=X_val, y_val=y_val)
    found, expected = (each.__getstate__()["_gbdt_sk"]["model"] for each in (model, local))
    for field in ("other_names", "features", "target_names"):
        assert found[field] == expected[field]
    assert model.best_score_ == pytest.approx(local.best_score_)
    assert model.score(X_val, y_val) == pytest.approx(local.score(NAMED, TARGETS))


def test_any_workers_doubt_reaches_the_client(client):
    codes = pd.DataFrame({"code": ["250.00", "V45", "E11", "A1"] * 50})
    changed = codes.copy()
    changed.iloc[-1] = "250.0"
    model, y = DaskGBDTRegressor(n_estimators=1), place(client, Y, 3)
    with pytest.warns(UserWarning, match="'code' of X_val: '250.0'"):
        model.fit(place(client, codes, 3), y, X_val=place(client, changed, 3), y_val=y)
    lazy = model.predict(dd.from_pandas(changed, npartitions=2))
    with pytest.warns(UserWarning, match="'code' of X: '250.0'") as seen:  # noqa: PT031
        lazy.compute()
        eventually(lambda: len(seen))


@pytest.mark.parametrize("is_lazy", [False, True])
def test_sparse_labels(client, is_lazy):
    X = numbers(200, 3)[0]
    lazy, dense = place(client, X, 3), (X > 1).astype(int)
    y = sparse.coo_array(dense)
    if is_lazy:
        y = da.from_array(dense, chunks=(64, 3)).map_blocks(sparse.csr_matrix)
    model = DaskGBDTClassifier(n_estimators=3).fit(lazy, y)
    local = model.to_local().fit(X, dense)
    assert_same_forest(model, local)
    assert model.score(lazy, y) == local.score(X, dense)
