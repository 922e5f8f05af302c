"""Columns of X and of y are matched by their names, of whatever type."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBooster, load_model
from tests.compare import assert_same_model
from tests.tables import numbers

X, Y = numbers(200, 3)
TARGETS = pd.DataFrame({"a": Y, "b": -X[:, 0], "c": X[:, 1]})
NAMES = {
    "integers": pd.Index([2023, 2024, 2025]),
    "floats": pd.Index([0.5, 1.0, np.nan]),
    "tuples": pd.MultiIndex.from_tuples([("sales", "sum"), ("sales", "max"), ("cost", 1)]),
    "dates": pd.date_range("2024-01-01", periods=3, tz="UTC"),
    "periods": pd.period_range("2024-01", periods=3, freq="M"),
    "mixed": pd.Index([7, ("a", "b"), pd.Timestamp("2024-01-01")], tupleize_cols=False),
}
ROTATED = [1, 2, 0]  # unlike a swap, not its own inverse
names = pytest.mark.parametrize("names", NAMES.values(), ids=NAMES)


@pytest.fixture(params=[GBDTRegressor, LinearBooster])
def model(request):
    return request.param(n_estimators=3, learning_rate=0.5, tol=0)


def reopened(model, tmp_path):
    model.save_model(tmp_path / "model.json")
    return model, pickle.loads(pickle.dumps(model)), load_model(tmp_path / "model.json")


@names
def test_columns_in_another_order_are_put_back(model, names, tmp_path):
    frame = pd.DataFrame(X, columns=names)
    expected = model.fit(frame, Y).predict(X)
    for each in reopened(model, tmp_path):
        assert not hasattr(each, "feature_names_in_")
        np.testing.assert_array_equal(each.predict(frame.iloc[:, ROTATED]), expected)
        np.testing.assert_array_equal(each.predict(frame.iloc[:1, ROTATED]), expected[:1])


@names
def test_validation_rows_and_warm_starts_are_matched_too(model, names):
    def fit(X_later, y_later):
        fitted = clone(model).set_params(warm_start=True, early_stopping=False)
        history = fitted.fit(frame, TARGETS, X_val=X_later, y_val=y_later).evals_result_
        return fitted.set_params(n_estimators=6).fit(X_later, y_later), history

    frame = pd.DataFrame(X, columns=names)
    first, history = fit(frame, TARGETS)
    second, other_history = fit(frame.iloc[:, ROTATED], TARGETS.iloc[:, ROTATED])
    assert_same_model(first, second)
    assert history == other_history
    assert second.score(frame, TARGETS) == first.score(frame, TARGETS)


@pytest.mark.parametrize(
    ("fitted", "given", "how"),
    [
        ([2023, 2024, 2025], [2024, 2025, 2026], "position"),
        ([1, 2, 0], [0, 1, 2], "position"),
        ([0, 1, 2], [1, 2, 0], "name"),
    ],
)
def test_what_is_ambiguous_warns(model, fitted, given, how):
    model.fit(pd.DataFrame(X, columns=fitted), Y)
    with pytest.warns(UserWarning, match=f"named {given[0]} where fit had {fitted[0]}.*by {how}"):
        found = model.predict(pd.DataFrame(X[:, ROTATED] if how == "name" else X, columns=given))
    np.testing.assert_array_equal(found, model.predict(X))


def test_names_that_a_file_turned_into_text_still_match(model):
    frame = pd.DataFrame(X, columns=NAMES["integers"])
    expected = model.fit(frame, Y).predict(frame)
    with pytest.warns(UserWarning, match="X has feature names"):
        found = model.predict(pl.from_pandas(frame.rename(columns=str).iloc[:, ROTATED]))
    np.testing.assert_array_equal(found, expected)


def test_errors_name_such_columns(model):
    frame = pd.DataFrame(X, columns=NAMES["integers"])
    model.fit(frame, Y)
    with pytest.raises(ValueError, match="now missing:\n- 2024"):
        model.predict(frame.drop(columns=2024))
    with pytest.raises(ValueError, match="column 2025 of X: it holds text"):
        model.predict(frame.astype({2025: str}).iloc[:, ROTATED])


PARAMETERS = {
    "categorical_features": lambda key: [key],
    "monotonic_cst": lambda key: {key: -1},
    "interaction_cst": lambda key: [[key]],
}


def fit_with(parameter, key, names):
    model = GBDTRegressor(n_estimators=3, **{parameter: PARAMETERS[parameter](key)})
    return model.fit(pd.DataFrame(np.round(X), columns=names), Y)


@pytest.mark.parametrize("parameter", PARAMETERS)
def test_an_integer_that_is_a_position_and_a_name_is_the_position_and_warns(parameter):
    with pytest.warns(UserWarning, match=f"{parameter} has 1, .*'2' or '1'") as seen:
        ambiguous = fit_with(parameter, 1, [1, 2, 3])
    assert len(seen) == 1
    assert_same_model(ambiguous, fit_with(parameter, 1, [0, 1, 2]))
    assert_same_model(fit_with(parameter, "1", [1, 2, 3]), fit_with(parameter, 0, [0, 1, 2]))


@pytest.mark.parametrize("parameter", PARAMETERS)
@pytest.mark.parametrize("kind", ["integers", "tuples", "dates", "periods"])
def test_parameters_take_any_name_and_keep_it_in_a_file(parameter, kind, tmp_path):
    expected, frame = fit_with(parameter, 1, range(3)), pd.DataFrame(X.round(), columns=NAMES[kind])
    for each in reopened(fit_with(parameter, NAMES[kind][1], NAMES[kind]), tmp_path):
        assert_same_model(each.fit(frame, Y), expected)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("cls", [GBDTRegressor, LinearBooster, GBDTClassifier])
def test_score_matches_the_columns_of_y(cls, make, tmp_path):
    y = TARGETS > 0 if cls is GBDTClassifier else TARGETS
    for model in reopened(cls(n_estimators=5, tol=0).fit(X, make(y)), tmp_path):
        expected = model.score(X, y.to_numpy())
        assert model.score(X, make(y.iloc[:, ROTATED])) == pytest.approx(expected, rel=1e-12)
        with pytest.warns(UserWarning, match="y has a column named z where fit had b"):
            assert model.score(X, make(y.rename(columns={"b": "z"}))) == pytest.approx(expected)


def test_one_column_of_y_may_have_any_name(model):
    model.fit(X, TARGETS[["a"]], X_val=X, y_val=pd.DataFrame({"z": Y}))
    assert model.score(X, pd.DataFrame({"z": Y})) == model.score(X, Y)
