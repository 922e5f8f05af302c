import datetime as dt
from contextlib import nullcontext
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gbdt_sk._data import Feature, frame_columns

nan = np.nan


@pytest.fixture(autouse=True, params=[0, 1000], ids=["as long", "as short"])
def _either_factoriser(request, monkeypatch):
    """Short polars columns are factorised in Python, so run these tests both ways."""
    monkeypatch.setattr(frame_columns, "_FEW_ROWS", request.param)


def frame(column):
    """A table whose only column, "x", is of the same library as `column`."""
    if isinstance(column, pl.Series):
        return pl.DataFrame({"x": column})
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return pa.table({"x": column})
    return pd.DataFrame({"x": column})


def arrow_backed(array):
    return pd.arrays.ArrowExtensionArray(array)


FLAGS = [1, None, 0, 1]
BOOLEANS = [True, None, False, True]


@pytest.mark.parametrize(
    "column",
    [
        *(pd.array(FLAGS, t) for t in ["Int8", "UInt64", "Float32", "Float64", "int64[pyarrow]"]),
        *(pd.Series(BOOLEANS, dtype=t) for t in ["boolean", "bool[pyarrow]", object]),
        pd.Series([1, pd.NA, 0, 1.0], dtype=object),
        pd.arrays.SparseArray([1, nan, 0, 1]),
        *(pl.Series(FLAGS, dtype=t) for t in [pl.Int8, pl.Int64, pl.Int128, pl.Float32]),
        pl.Series(BOOLEANS),
        pl.concat([pl.Series([1.0, nan]), pl.Series([0.0, 1.0])], rechunk=False),
        pa.array(BOOLEANS),
        pa.chunked_array([[1], [], [None, 0], [1]], pa.uint8()),
        pa.array(np.array([1, nan, 0, 1], np.float16)),
    ],
)
def test_nullable_numbers_read_as_floats_with_nan(layer, column):
    X = frame(column)
    assert layer.schema(X).features == (Feature("number"),)
    layer.assert_encodes(X, [1, nan, 0, 1])
    layer.assert_encodes(X, [1, nan, 0, 1], layer.schema(X, ["x"]))


@pytest.mark.parametrize("make", [pd.Series, pl.Series, pa.array])
def test_decimals_become_the_nearest_float(layer, make):
    texts = ["0.10", "1234567.89", "0.57", "99999999999999.99"]
    layer.assert_encodes(frame(make([*map(Decimal, texts), None])), [*map(float, texts), nan])


@pytest.mark.parametrize("make", [lambda ids: pd.array(ids, "Int64"), pl.Series, pa.array])
def test_declared_ids_beyond_float_precision_stay_apart(layer, make):
    X = frame(make([2**60 + 1, None, 2**60]))
    layer.assert_encodes(X, [1, nan, 0], layer.schema(X, ["x"]))


TEXT = ["c", None, "a", "b", "c"]
TEXT_COLUMNS = [
    *(pd.Series(TEXT, dtype=t) for t in [object, "string[python]", "string[pyarrow]", "category"]),
    pd.Series(["c", nan, "a", "b", "c"], dtype=object),
    pd.Series(["c", pd.NA, "a", "b", "c"], dtype=object),
    pd.Categorical(TEXT, categories=["unused", "c", "b", "a"], ordered=True),
    arrow_backed(pa.array(TEXT)),
    arrow_backed(pa.array(TEXT).dictionary_encode()),
    *(pl.Series(TEXT, dtype=t) for t in [pl.String, pl.Categorical, pl.Enum([*"zcba"]), pl.Object]),
    *(pa.array(TEXT, t) for t in [pa.string(), pa.large_string(), pa.string_view(), pa.binary()]),
    pa.chunked_array([TEXT[:2], [], TEXT[2:]], pa.string()),
    pa.array(TEXT).dictionary_encode(null_encoding="encode"),
    pa.chunked_array([pa.array(part).dictionary_encode() for part in (TEXT[:2], TEXT[2:])]),
    pa.DictionaryArray.from_arrays(pa.array([0, None, 2, 1, 0], pa.uint8()), ["c", "b", "a"]),
]


@pytest.mark.parametrize("column", TEXT_COLUMNS)
def test_every_library_gives_the_same_categories(layer, column):
    X = frame(column)
    assert layer.schema(X).features == (Feature("category", ("a", "b", "c")),)
    layer.assert_encodes(X, [2, nan, 0, 1, 2])
    other_schema = layer.schema(frame(["unused", "c", "b"]))
    layer.assert_encodes(X, [1, nan, nan, 0, 1], other_schema)


INSTANT = dt.datetime(2024, 3, 1, 12, 0, 1)
MICROSECONDS = 1_709_294_401_000_000
NAIVE = pd.Series([INSTANT, None, INSTANT])
IN_TOKYO = NAIVE.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")


WITHOUT_ZONE = [
    *(NAIVE.dt.as_unit(unit) for unit in ["s", "ms", "us", "ns"]),
    NAIVE.astype(object),
    NAIVE.astype("category"),
    NAIVE.dt.to_period("s"),
    pd.Series([np.datetime64(INSTANT, "ns"), nan, INSTANT], dtype=object),
    pl.Series([INSTANT, None, INSTANT], dtype=pl.Datetime("ns")),
    pa.array([INSTANT, None, INSTANT], pa.timestamp("s")),
]
WITH_ZONE = [
    IN_TOKYO,
    IN_TOKYO.astype(object),
    arrow_backed(pa.array(IN_TOKYO)),
    pl.from_pandas(IN_TOKYO),
    pa.array(IN_TOKYO),
]


@pytest.mark.parametrize("column", WITHOUT_ZONE + WITH_ZONE)
@pytest.mark.parametrize("fitted", [NAIVE, IN_TOKYO.dt.tz_convert("America/Lima")])
def test_an_instant_is_the_same_in_any_unit_and_zone(layer, fitted, column):
    schema, as_categories = layer.schema(frame(fitted)), layer.schema(frame(fitted), ["x"])
    assert schema.features == (Feature("datetime"),)
    is_alike = (fitted is NAIVE) == any(column is each for each in WITHOUT_ZONE)
    with nullcontext() if is_alike else pytest.warns(UserWarning, match="time zone"):
        layer.assert_encodes(frame(column), [MICROSECONDS, nan, MICROSECONDS], schema)
        layer.assert_encodes(frame(column), [0, nan, 0], as_categories)


@pytest.mark.parametrize("make", [pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize(
    ("value", "kind", "microseconds"),
    [
        (dt.date(1969, 12, 31), "datetime", -86_400e6),
        (dt.date(9999, 12, 31), "datetime", 253_402_214_400e6),
        (dt.timedelta(seconds=-2, microseconds=1), "duration", -1_999_999),
        (dt.time(0, 1, 2, 3), "duration", 62_000_003),
    ],
)
def test_dates_and_durations_are_microseconds(layer, make, value, kind, microseconds):
    X = frame(make([value, None, value]))
    assert layer.schema(X).features == (Feature(kind),)
    layer.assert_encodes(X, [microseconds, nan, microseconds])


@pytest.mark.parametrize("dtype", ["M8[Y]", "M8[D]", ">M8[s]", "M8[6h]", "M8[ns]"])
def test_datetime_arrays(layer, dtype):
    X = np.array([["1971"], ["NaT"], ["1970"]], "M8[s]").astype(dtype)
    layer.assert_encodes(X, [365 * 86_400e6, nan, 0])


FITTED = {"numbers": [1.5, 2.5], "text": ["a", "b"], "dates": NAIVE, "spans": NAIVE - NAIVE}


@pytest.mark.parametrize(
    ("fitted", "given"),
    [(a, b) for a in FITTED for b in FITTED if a != b],
)
def test_a_change_of_kind_names_the_column(layer, fitted, given):
    with pytest.raises(ValueError, match="Cannot use column 'x' of X: it holds"):
        layer.table(frame(FITTED[given]), layer.schema(frame(FITTED[fitted])))


def test_text_in_a_numeric_column_names_the_value(layer):
    with pytest.raises(ValueError, match=r"'x'.*could not convert string to float: 'n/a'"):
        layer.table(frame(["3.2", "n/a"]), layer.schema(frame([1.5])))


def test_a_category_of_numbers_serves_a_numeric_feature(layer):
    X = frame(pd.Categorical([0.1, None, 7], categories=[7, "unused", 0.1]))
    layer.assert_encodes(X, [0.1, nan, 7], layer.schema(frame([1.5])))


@pytest.mark.parametrize("fitted", FITTED)
@pytest.mark.parametrize(
    "column",
    [
        [nan, nan],
        [None, None],
        [pd.NaT, pd.NaT],
        pd.Categorical([None, None], categories=["a"]),
        pl.Series([None, None]),
        pl.Series([None, None], dtype=pl.String),
        pa.nulls(2),
        pa.nulls(2, pa.string()),
    ],
)
def test_an_all_missing_column_fits_any_feature(layer, fitted, column):
    layer.assert_encodes(frame(column), [nan, nan])
    layer.assert_encodes(frame(column), [nan, nan], layer.schema(frame(FITTED[fitted])))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("bac", "same order as they were in fit.\n- b is where a was\n"),
        ("ab", "during fit.\nFeature names seen at fit time, yet now missing:\n- c\n"),
        ("abz", "during fit.\nFeature names unseen at fit time:\n- z\n.*\n- c\n"),
    ],
)
def test_other_names_are_listed(layer, make, names, message):
    schema = layer.schema(make({name: [1.0] for name in "abc"}))
    with pytest.raises(ValueError, match=message):
        layer.table(make({name: [1.0] for name in names}), schema)


def test_names_on_one_side_only_warn(layer):
    named, unnamed = frame([1.0]), pd.DataFrame([[1.0]])
    with pytest.warns(UserWarning, match="X does not have valid feature names, but Model was"):
        layer.table(unnamed, layer.schema(named))
    with pytest.warns(UserWarning, match="X has feature names, but Model was fitted without"):
        layer.table(named, layer.schema(unnamed))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_awkward_names_and_categories_are_kept_as_text(layer, make):
    texts = ('"q"', "*", "[a,b]", "^a.*$", "line\nbreak", "名前")
    schema = layer.schema(make({text: [*texts[1:], texts[0]] for text in texts}))
    assert schema.names == texts
    assert schema.features == (Feature("category", texts),) * len(texts)
