"""Records, and a few rows of a frame, give what the same rows give in a large frame."""

import datetime as dt
import json
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBooster
from gbdt_sk._data import Schema, frame_columns
from gbdt_sk._data.few_rows import FewRowsEncoder
from tests.compare import assert_same_forest, outputs
from tests.configurations import fit_once
from tests.tables import mixed_frame, numbers, uniform

FRAME, Y = mixed_frame(900)
FRAME = FRAME[["x0", "x1", "colour", "flag", "when", "wait"]].assign(
    city=[f"city {int(each**2 * 300)}" for each in uniform("city", 900)],
    code=(uniform("code", 900) * 9).astype(int) * 5000,
    zip=[f"0{each % 7}.5" for each in range(900)],
    country=pd.Categorical(["NA", "EU", "AS"] * 300),
    sent=lambda frame: frame["when"].dt.tz_localize("UTC"),
)
FRAME["zip"] = FRAME["zip"].astype("category")
SHARED = {"n_estimators": 8, "categorical_features": ["code"]}
MODELS = {
    "plain": (GBDTRegressor(preset="plain", **SHARED), Y),
    "default": (
        GBDTClassifier(
            target_encoding_above=4, target_encoding_joint=True, target_encoding_pairs=2, **SHARED
        ),
        Y > 3,
    ),
    "derived": (
        GBDTRegressor(
            derived_features=["dates"], cv=2, refit=False, target_encoding_above=4, **SHARED
        ),
        Y,
    ),
    "quantiles": (GBDTRegressor(loss="quantile", quantile=[0.2, 0.8], **SHARED), Y),
    "linear": (LinearBooster(tol=0, **SHARED), Y),
}


@pytest.fixture(scope="module")
def model():
    return GBDTRegressor(target_encoding_above=4, **SHARED).fit(FRAME, Y)


def as_json(frame):
    text = frame.to_json(orient="records", date_format="iso", date_unit="us")
    exact = frame[["x0", "x1"]].astype(object).where(frame.notna(), None).to_dict("records")
    return [record | numbers for record, numbers in zip(json.loads(text), exact, strict=True)]


def heard(function, *arguments):
    """Return a call's result or error, and its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*arguments).tolist()
        except (TypeError, ValueError) as error:
            result = repr(error)
    return result, [str(each.message) for each in caught]


@pytest.mark.parametrize("name", MODELS)
def test_every_form_of_a_few_rows_predicts_the_same(name, device):
    estimator, y = MODELS[name]
    model = estimator.set_params(device=device).fit(FRAME, y)
    methods = [
        getattr(model, each)
        for each in ("predict", "predict_proba", "apply", "shap_values")
        if hasattr(model, each)
    ]
    for method in methods:
        expected = method(FRAME[:40])
        for rows in [*(slice(at, at + 1) for at in range(12)), slice(12, 16), slice(0, 40)]:
            part = FRAME[rows]
            shuffled = [{"id": 7} | dict(reversed(each.items())) for each in as_json(part)]
            for X in (part, part.to_dict("records"), shuffled):
                np.testing.assert_array_equal(method(X), expected[rows])


def test_plain_rows_take_the_short_way(model):
    polars = pytest.importorskip("polars")
    fitted = model._predictor.model.schema
    encoder, row = FewRowsEncoder(fitted), FRAME[3:4]
    expected = model._predictor.read_values(model._context(), FRAME)[3:4]
    for X in (row, row.to_dict("records"), as_json(row)):
        np.testing.assert_array_equal(encoder.encode(X), expected)
    schema = Schema(fitted.features[:5], fitted.names[:5])
    in_polars = FewRowsEncoder(schema).encode(polars.from_pandas(row.iloc[:, :5]))
    np.testing.assert_array_equal(in_polars, expected[:, :5])
    assert np.isnan(encoder.encode([as_json(row)[0] | {"city": "new", "code": 7}])[0, 6:8]).all()


VALUES = [
    *(
        None,
        np.nan,
        pd.NA,
        pd.NaT,
        True,
        0,
        5000,
        5000.0,
        5001,
        0.5,
        np.inf,
        2**24,
        2.0**60,
        10**400,
    ),
    *(np.float32(5000), np.int8(0), Decimal(1), "", "a", " A", "city 0", "City 0", "new", "5000"),
    *("01.5", "1.5", "1.50", "9.5", "NA", b"a", [1], 1j, dt.date(2020, 1, 2), dt.time(3)),
    *("2020-01-02T03:04:05", "2020-01-02T03:04:05Z", "2020-13-45", "P1DT2H", dt.timedelta(2)),
    *(pd.Timestamp("2020-01-02", tz="Asia/Tokyo"), np.datetime64("2020-01-02")),
]


@pytest.mark.parametrize("column", FRAME.columns[1:])
def test_the_short_way_changes_no_result_and_no_message(column, model, monkeypatch):
    record = FRAME[3:4].to_dict("records")[0]
    tables = [[record | {column: value}] for value in VALUES]
    tables += [
        FRAME[3:4].assign(**{column: [value]}) for value in VALUES if value is not VALUES[13]
    ]
    short = [heard(model.predict, each) for each in tables]
    monkeypatch.setattr(FewRowsEncoder, "encode", lambda *_: None)
    for table, expected in zip(tables, short, strict=True):
        assert heard(model.predict, table) == expected, table


def test_text_and_arithmetic_take_records():
    for name in ("text", "best"):
        model, X = fit_once(name)
        for method, result in outputs(model, X[:2]).items():
            np.testing.assert_array_equal(getattr(model, method)(X[:2].to_dict("records")), result)


@pytest.mark.parametrize("n_rows", [1, 9])
def test_an_absent_key_is_missing_and_is_named(model, n_rows):
    records = as_json(FRAME[:n_rows])
    expected = model.predict([*records[:-1], records[-1] | {"x0": None}])
    del records[-1]["x0"]
    with pytest.warns(UserWarning, match=f"Row {n_rows - 1} of X lacks 'x0'"):
        np.testing.assert_array_equal(model.predict(records), expected)
    records[-1]["X0"] = 1.0
    with pytest.raises(ValueError, match="lacks 'x0', and has 'X0', which fit did not see"):
        model.predict(records)


def test_what_is_no_list_of_records_is_refused(model):
    (record,) = as_json(FRAME[:1])
    with pytest.raises(TypeError, match=r"in a list: \[record\]"):
        model.predict(record)
    with pytest.raises(TypeError, match="row 1 is 3"):
        model.predict([record, 3])
    with pytest.raises(ValueError, match="column 'when' of X: it holds text, but held dates"):
        model.predict([record | {"when": "yesterday"}])
    with pytest.raises(ValueError, match="fitted without column names"):
        GBDTRegressor(n_estimators=1).fit(*numbers(50, 2)).predict([{"a": 1, "b": 2}])


def test_numbers_as_names_match_their_text():
    X, y = numbers(200, 2)
    model = GBDTRegressor(n_estimators=3).fit(pd.DataFrame(X, columns=[2024, 2025]), y)
    for key in (int, str):
        assert model.predict([{key(2025): X[0, 1], key(2024): X[0, 0]}]) == model.predict(X[:1])


def test_records_can_be_fitted():
    frame = FRAME.drop(columns=["zip", "country"]).astype({"colour": object})
    records, params = frame.to_dict("records"), {"preset": "plain", "n_estimators": 3}
    reversed_keys = [dict(reversed(each.items())) for each in records[700:]]
    model = GBDTRegressor(**params).fit(records[:700], Y[:700], X_val=reversed_keys, y_val=Y[700:])
    expected = GBDTRegressor(**params).fit(frame[:700], Y[:700], X_val=frame[700:], y_val=Y[700:])
    assert_same_forest(model, expected)
    assert model.evals_result_ == expected.evals_result_


def test_a_few_rows_list_only_their_own_categories():
    pyarrow, narwhals = pytest.importorskip("pyarrow"), pytest.importorskip("narwhals")
    rows = pd.Series(
        pd.Categorical.from_codes([5, -1, 3, 5], [f"id {at}" for at in range(900)], ordered=True)
    )
    in_arrow = narwhals.from_native(pyarrow.chunked_array([pyarrow.array(rows)]), series_only=True)
    for column in (
        frame_columns.read_pandas_series(rows, ""),
        frame_columns.read_series(in_arrow, ""),
    ):
        assert (column.factors.values, column.factors.codes.tolist()) == (
            ["id 3", "id 5"],
            [1, -1, 0, 1],
        )
        assert len(column.order()) == 900


@pytest.mark.parametrize("kind", ["categories", "arrow", "dates", "polars"])
def test_columns_that_share_no_type(kind):
    codes = np.arange(200) % 3
    if kind == "polars":
        polars = pytest.importorskip("polars")
        X = polars.DataFrame({"wait": polars.Series(codes * 700 - 700).cast(polars.Duration("ns"))})
    else:
        X = {
            "categories": pd.DataFrame(
                {"a": pd.Categorical.from_codes(codes - 1, [10, 20]), "b": 1}
            ),
            "arrow": pd.DataFrame({"a": 2**60 + codes, "b": codes / 2}).convert_dtypes(
                dtype_backend="pyarrow"
            ),
            "dates": pd.DataFrame(
                {
                    "a": np.zeros(200, "M8[ns]"),
                    "b": np.array(["9999", "2020", "2021"], "M8[s]")[codes],
                }
            ),
        }[kind]
    model = GBDTRegressor(preset="plain", n_estimators=3).fit(X, codes)
    np.testing.assert_array_equal(model.predict(X[:3]), model.predict(X)[:3])
