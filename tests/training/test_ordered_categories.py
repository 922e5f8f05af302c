"""`monotonic_cst` on a category that has an order."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gbdt_sk import GBDTRegressor, load_model
from gbdt_sk._model.plain_form import plain_form
from gbdt_sk.export import to_onnx, to_xgboost
from tests.compare import assert_same_forest
from tests.tables import uniform

# More than are split without target encoding, and not in the order of their text.
GRADES = [f"g{number * 37 % 61}" for number in range(61)]
RANKS = np.floor(uniform("ranks", 900) * 60).astype(int)
RANKS[RANKS == 30] = 31  # The dtype has a grade that no row has.
RANKS[::50] = -1
OTHER = uniform("other", 900)
Y = RANKS / 20 + RANKS % 7 / 3 + OTHER + 2 * (RANKS < 0)


def frame(ranks, other):
    grade = pd.Categorical.from_codes(ranks, GRADES, ordered=True)
    return pd.DataFrame({"x": other, "grade": grade})


X, SWEEP = frame(RANKS, OTHER), frame(np.arange(61), 0.5)


def regressor(**params):
    return GBDTRegressor(**{"n_estimators": 20, "monotonic_cst": {"grade": 1}} | params)


@pytest.fixture(scope="module")
def model():
    return regressor().fit(X, Y)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("preset", ["accurate", "plain"])
def test_it_is_monotonic_in_the_order_and_gives_the_trees_of_the_ranks(direction, preset, device):
    params = {"monotonic_cst": [0, direction], "preset": preset, "device": device}
    model = regressor(**params).fit(X, direction * Y)
    steps = direction * np.diff(model.predict(SWEEP))
    assert steps.min() >= 0
    assert steps.sum() > 1
    as_numbers = X.assign(grade=np.where(RANKS < 0, np.nan, RANKS))
    assert_same_forest(model, regressor(**params).fit(as_numbers, direction * Y))


@pytest.mark.parametrize(
    "convert",
    [
        pa.table,
        lambda X: pl.from_pandas(X).cast({"grade": pl.String}).cast({"grade": pl.Enum(GRADES)}),
        lambda X: pa.table(X).to_pandas(types_mapper=pd.ArrowDtype),
    ],
    ids=["pyarrow", "polars", "arrow-backed"],
)
def test_other_libraries_orders(model, convert):
    assert_same_forest(regressor().fit(convert(X), Y), model)


def test_later_rows_are_matched_by_value(model, tmp_path):
    model.save_model(tmp_path / "model.json")
    backwards = SWEEP["grade"].cat.reorder_categories(GRADES[::-1])
    for each in load_model(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        for grades in GRADES, backwards:
            assert np.array_equal(each.predict(SWEEP.assign(grade=grades)), model.predict(SWEEP))
    with pytest.warns(UserWarning, match="'grade' of X: 'new' is not among the ordered"):
        model.predict(SWEEP[:1].assign(grade="new"))


def test_a_warm_start_keeps_the_order():
    params = {"preset": "plain", "learning_rate": 0.3}
    warm = regressor(n_estimators=10, warm_start=True, **params).fit(X, Y)
    warm.set_params(n_estimators=20).fit(X.astype({"grade": object}), Y)
    assert_same_forest(warm, regressor(**params).fit(X, Y))


def test_without_a_constraint_the_order_is_not_used():
    unordered = X.assign(grade=X["grade"].cat.as_unordered())
    first, second = (regressor(monotonic_cst={"grade": 0}).fit(each, Y) for each in (X, unordered))
    assert_same_forest(first, second)
    with pytest.raises(ValueError, match=r"monotonic_cst.*'grade'.*ordered category dtype"):
        regressor().fit(unordered, Y)


def test_its_splits_are_shown_as_categories(model):
    listed = [each for each in model.get_tree_table()["left_levels"] if each]
    assert listed
    assert all(each == GRADES[: len(each)] for each in listed)
    shown = regressor()
    shown._set_model(plain_form(model._predictor.model))
    np.testing.assert_array_equal(shown.apply(X), model.apply(X))


def test_onnx_takes_the_categories(model):
    session = pytest.importorskip("onnxruntime").InferenceSession(
        to_onnx(model).SerializeToString()
    )
    grades = np.array([*GRADES, ""], object)[RANKS]
    (found,) = session.run(None, {"x": OTHER[:, None], "grade": grades[:, None]})
    np.testing.assert_allclose(found, model.predict(X), rtol=1e-5)


def test_xgboost_takes_the_categories(model, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    assert to_xgboost(model, tmp_path / "model.json") == {"grade": GRADES}
    booster, rows = xgboost.Booster(model_file=tmp_path / "model.json"), X.astype({"x": "f4"})
    np.testing.assert_allclose(booster.inplace_predict(rows), model.predict(rows), rtol=1e-5)
