import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from gbdt_sk._data import Feature, encode, infer_schema, read_source

nan = np.nan
TABLE = pd.DataFrame({"a": [5.0, 7.0], "b": [10, 2], "c": ["y", "x"]})


def column(values):
    return np.fromiter(values, object).reshape(-1, 1)


def categories(layer, values, **options):
    return layer.schema(column(values), [0], **options).features[0].categories


@pytest.mark.parametrize(
    "declared", [[1], ["b"], [False, True, False], np.array([1]), pd.Index(["b"]), (1, 2), {"b"}]
)
def test_declared_columns_join_the_text_columns(layer, declared):
    assert layer.schema(TABLE, declared).features == (
        Feature("number"),
        Feature("category", (10, 2)),
        Feature("category", ("x", "y")),
    )


@pytest.mark.parametrize(
    ("declared", "error"),
    [
        *((value, ValueError) for value in ["auto", "b", [3], [-1], ["z"], [True, False]]),
        *((value, TypeError) for value in [1, True, [1.0], [0, "b"], [[0]], [True, 2], {"b": 1}]),
    ],
)
def test_bad_declarations_name_the_parameter(layer, declared, error):
    with pytest.raises(error, match="categorical_features"):
        layer.schema(TABLE, declared)


def test_names_need_a_table_with_names(layer):
    with pytest.raises(ValueError, match=r"categorical_features.*X has no feature names"):
        layer.schema(np.eye(2), ["a"])


def test_none_refuses_text(layer):
    with pytest.raises(ValueError, match=r"categorical_features=None.*column 'c'"):
        layer.schema(TABLE, None)


@pytest.mark.parametrize("fitted", [[1, 2], [1.0, 2.0], ["1", "2"], [Decimal(1), np.int8(2)]])
@pytest.mark.parametrize(
    "given",
    [
        np.array([[2.0], [nan], [1.0], [3.0]]),
        np.array([[2], [0], [1], [3]]),
        column(["2", None, "1", "3"]),
        column(["2", None, 1.0, 3]),
        pd.DataFrame({0: pd.Categorical([2, None, 1, 3], categories=[3, 2, 1])}),
    ],
)
def test_categories_match_by_value(layer, fitted, given):
    layer.assert_encodes(given, [1, nan, 0, nan], layer.schema(column(fitted), [0]))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([1, 2], ["1.0", "2.0"]),
        ([False, True], [0.0, 1.0]),
        ([False, True], ["False", "True"]),
        ([False, True], ["false", "true"]),
    ],
)
def test_categories_survive_a_change_of_dtype(layer, one, other):
    layer.assert_encodes(column(one), [0, 1], layer.schema(column(other), [0]))
    layer.assert_encodes(column(other), [0, 1], layer.schema(column(one), [0]))


def test_categories_are_plain_values_in_any_row_order(layer):
    values = ["1", 1.0, True, np.float32(0.5), -0.0, np.inf, np.str_("s"), b"b"]
    values += [pd.Interval(0, 1), dt.date(2020, 1, 2), dt.timedelta(seconds=1)]
    expected = '["(0, 1]", 0, 0.5, 1, "1000000 microseconds", "2020-01-02", true, "b", "inf", "s"]'
    assert json.dumps(categories(layer, values)) == expected
    assert json.dumps(categories(layer, values[::-1])) == expected


def test_rows_that_do_not_train_give_no_categories(layer):
    X = column(["b", "held out", "a"])
    layer.assert_encodes(X, [1, nan, 0], layer.schema(X, rows=np.array([0, 2])))


def test_single_rows_are_dropped_only_among_many_categories(layer):
    names = [f"id{i:02}" for i in range(33)]
    assert categories(layer, names[:32]) == tuple(names[:32])
    assert categories(layer, names) == ()
    assert categories(layer, [*names, "id07"]) == ("id07",)


def test_repeats_count_as_rows(layer):
    names = [f"id{i:02}" for i in range(40)]
    repeats = np.ones(38)
    repeats[[3, 5, 9]] = [2, 4, 3]
    options = {"rows": np.arange(2, 40), "repeats": repeats}
    assert categories(layer, names, **options) == ("id05", "id07", "id11")
    assert categories(layer, names, max_categories=2, **options) == ("id07", "id11")


def test_the_commonest_categories_are_kept_and_ties_go_by_text(layer):
    assert categories(layer, "dzzzcbdbca", max_categories=3) == ("b", "c", "z")


@pytest.mark.parametrize("n_categories", [127, 128, 129, 20_000, 32_768])
def test_many_categories(layer, n_categories):
    X = np.tile(np.arange(n_categories) + 100_000, 2).reshape(-1, 1)
    expected = np.where(X < 100_255, X - 100_000, nan)
    layer.assert_encodes(X, expected, layer.schema(X, [0]))


def test_a_column_without_categories_accepts_anything(layer):
    schema = layer.schema(column(f"id{i}" for i in range(40)))
    layer.assert_encodes([[1.5], [2.5]], [nan, nan], schema)


def test_a_column_is_factorised_once(monkeypatch):
    calls = []
    factorize = pd.Series.factorize
    monkeypatch.setattr(pd.Series, "factorize", lambda self: calls.append(1) or factorize(self))
    source = read_source(pd.DataFrame({"x": ["b", "a"]}, dtype=object))
    schema = infer_schema(
        source,
        categorical_features=[],
        rows=None,
        repeats=None,
        max_categories=9,
        min_level_count=2,
    )
    assert encode(source, schema, estimator_name="Model").read(slice(None)).tolist() == [[1], [0]]
    assert calls == [1]
