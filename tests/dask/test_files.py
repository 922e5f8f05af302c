"""Columns by name, and partitions that are computed again for each pass."""

import weakref

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from sklearn.base import clone

from gbdt_sk._data import lazy
from gbdt_sk.dask import DaskGBDTClassifier, DaskGBDTRegressor, _recipes
from tests.compare import assert_same_forest
from tests.dask.clusters import start_in_process
from tests.data.test_streams import FEATURES, FRAME, QUICK, write

COLUMNS = [each for each in FEATURES if each not in ("none", "clock")]
HELD, PEAKS = weakref.WeakValueDictionary(), []


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(lazy, "SMALL_CELLS", 100)


@pytest.mark.filterwarnings("ignore:Rows that share a value")
def test_a_folder_of_parquet_files(client, tmp_path, device):
    table = dd.read_parquet(write(tmp_path, FRAME[["label", "w", *COLUMNS]]))
    model = DaskGBDTClassifier(device=device, **QUICK).fit(table, "label", "w")
    alone = clone(model.to_local()).fit(FRAME[COLUMNS], FRAME["label"], FRAME["w"])
    assert_same_forest(model, alone)
    assert np.array_equal(model.predict(table).compute(), alone.predict(FRAME[COLUMNS]))
    assert model.score(table, "label") == alone.score(FRAME[COLUMNS], FRAME["label"])
    with pytest.raises(ValueError, match="y is 'lable', but X has no such column"):
        model.fit(table, "lable")


def test_several_targets_an_offset_and_validation_rows_by_name(client):
    frame = FRAME[["x", "id", "y", "count", "w"]]
    table, names = dd.from_pandas(frame, npartitions=3), {"y": ["y", "count"], "offset": "w"}
    names |= {f"{key}_val": value for key, value in names.items()}
    model = DaskGBDTRegressor(n_estimators=2).fit(table, X_val=table, **names)
    X, given = frame[["x", "id"]], {key: frame[value] for key, value in names.items()}
    assert_same_forest(model, clone(model.to_local()).fit(X, X_val=X, **given))
    assert np.array_equal(
        model.predict(table, offset="w").compute(), model.predict(X, offset=frame["w"])
    )


def make_block(index, is_random=False):
    block = np.random.default_rng(None if is_random else index).random((100, 3))
    HELD[id(block)] = block
    PEAKS.append(len(HELD))
    return block


def blocks(is_random):
    made = (dask.delayed(make_block)(index, is_random) for index in range(20))
    return da.concatenate([da.from_delayed(each, (100, 3), float) for each in made])


@pytest.mark.parametrize("window_rows", [30, 100])
def test_a_worker_holds_few_partitions_at_a_time(window_rows, monkeypatch):
    monkeypatch.setattr(_recipes, "count_window_rows", lambda _: window_rows)
    X, model = (
        np.concatenate([*map(make_block, range(20))]),
        DaskGBDTRegressor(preset="plain", n_estimators=2),
    )
    PEAKS.clear()
    with start_in_process([{}]) as client, client.as_current():
        model.fit(blocks(False), X[:, 0])
    assert len(PEAKS) == 3 * 20 + 3  # to measure, to sample and to bin, and then the first rows
    assert max(PEAKS) < 6
    assert_same_forest(model, clone(model.to_local()).fit(X, X[:, 0]))


def test_rows_that_differ_each_time_are_held(client, caplog):
    X = blocks(True)
    model = DaskGBDTRegressor(n_estimators=30).fit(X, X[:, 0])
    assert "other rows each time" in caplog.text
    rows = make_block(0)
    assert model.score(rows, rows[:, 0]) > 0.99


@pytest.mark.parametrize("turn", range(3))
def test_rows_that_are_shuffled_each_time_keep_their_targets(client, turn, tmp_path):
    frame = FRAME[["id", "single"]].assign(y=FRAME["id"])
    table = dd.read_parquet(write(tmp_path, frame)).map_partitions(lambda each: each.sample(frac=1))
    model = DaskGBDTRegressor(preset="plain", n_estimators=40).fit(table, "y")
    assert model.score(frame[["id", "single"]], frame["y"]) > 0.99
