"""Importances, and the trees as a table."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gbdt_sk import GBDTClassifier
from tests.tables import ids, mixed_frame, to_classes

FRAME, Y = mixed_frame(1500)
FRAME = FRAME[["x0", "x1", "x7", "colour"]].rename(columns={"x0": "цена [$]"})


@pytest.fixture(scope="module")
def model():
    return GBDTClassifier(n_estimators=4).fit(FRAME, to_classes(Y, 3))


def test_following_the_table_gives_the_leaves_and_the_scores(model):
    table, rows = pd.DataFrame(model.get_tree_table()).set_index(["tree", "node"]), FRAME[:40]
    leaves, sums = np.zeros((40, 12), int), np.zeros((40, 3))
    for row, tree in np.ndindex(leaves.shape):
        while (node := table.loc[tree, leaves[row, tree]])["left"] >= 0:
            value = rows[node["feature"]].iloc[row]
            if pd.isna(value):
                goes_left = node["missing_left"]
            elif node["left_levels"] is None:
                goes_left = value <= node["threshold"]
            else:
                goes_left = value in node["left_levels"]
            leaves[row, tree] = node["left" if goes_left else "right"]
        sums[row, node["output"]] += node["value"]
    np.testing.assert_array_equal(leaves, model.apply(rows).reshape(40, -1))
    assert np.ptp(model.decision_function(rows) - sums, axis=0).max() < 1e-12


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_other_frames_take_the_table(model, make):
    assert make(model.get_tree_table()).shape == pd.DataFrame(model.get_tree_table()).shape


@pytest.mark.parametrize("kind", ["gain", "split", "cover"])
def test_importances_are_the_tables_totals(model, kind):
    totals = pd.DataFrame(model.get_tree_table()).assign(split=1).groupby("feature")[kind].sum()
    expected = totals.reindex(FRAME.columns, fill_value=0)
    np.testing.assert_allclose(model.get_importances(kind), expected)


def test_an_unknown_kind_is_refused(model):
    with pytest.raises(ValueError, match='kind must be "gain"'):
        model.get_importances("weight")


def test_statistics_are_named_after_their_columns():
    X, y = ids()
    model = GBDTClassifier(n_estimators=9, categorical_features=[0, 1, 2], target_encoding_above=9)
    names = set(model.fit(X, np.array(list("abc"))[to_classes(y, 3)]).get_tree_table()["feature"])
    assert {"x3", "effect(x2) on a", "effect(x0, x1) on c", "count(x2)"} <= names
