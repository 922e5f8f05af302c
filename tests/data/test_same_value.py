"""The same value gets the same prediction, or a warning, in whatever type it comes."""

import datetime as dt
import io
import pickle
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest

from gbdt_sk import GBDTRegressor, LinearBooster, load_model

nan = np.nan
READERS = {
    "pandas": pd.read_csv,
    "polars": lambda file: pl.read_csv(file, try_parse_dates=True),
    "pyarrow": pyarrow.csv.read_csv,
    "objects": lambda file: pd.read_csv(file).astype(object),
    "categories": lambda file: pd.read_csv(file).astype("category"),
    "nullable": lambda file: pd.read_csv(file, dtype_backend="numpy_nullable"),
}


def frame(values, dtype=None):
    return pd.DataFrame({"c": pd.Series(values, dtype=dtype)})


def read(reader, texts):
    return READERS[reader](io.BytesIO("\n".join(["c", *texts]).encode()))


def positions(schema, texts):
    return [[*map(str, schema.features[0].categories)].index(text) for text in texts]


@pytest.fixture(params=["as fitted", "pickled", "saved"])
def reopen(request, tmp_path):
    def through_file(model):
        model.save_model(tmp_path / "model.json")
        return load_model(tmp_path / "model.json")

    ways = {"pickled": lambda model: pickle.loads(pickle.dumps(model)), "saved": through_file}
    return ways.get(request.param, lambda model: model)


@pytest.fixture(params=["trees", "linear"])
def model(request):
    if request.param == "linear":
        return LinearBooster(reg_lambda=0.01)
    return GBDTRegressor(n_estimators=3, preset="plain")


CODES = [
    *("250.00", "401.9", "007", "-3.50", "1e3", ".5", "12345678901234567", "TRUE", "false"),
    *("2024-01-15", "2024-01-16 10:30:00", "2024-01-17T10:00:00+02:00", "10:30:00", "V45"),
]


@pytest.mark.parametrize("reader", READERS)
def test_a_code_is_itself_in_whatever_type_a_reader_gives_one_row(layer, reader):
    schema = layer.schema(frame(CODES), ["c"])
    for code in CODES:
        layer.assert_encodes(read(reader, [code]), positions(schema, [code]), schema)
    layer.assert_encodes(read(reader, CODES[:6]), positions(schema, CODES[:6]), schema)


@pytest.mark.parametrize("reader", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize(
    "codes", [["250.00", "401.90"], ["007", "010"], ["TRUE", "FALSE"], ["2024-01-15", "2024-02-01"]]
)
def test_a_stray_text_in_a_batch_leaves_the_other_values_themselves(layer, reader, codes):
    fitted = read(reader, codes)
    schema = layer.schema(fitted, ["c"])
    expected = [*layer.table(fitted, schema).read(slice(None))[:, 0], nan]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*'V45' has another type")
        layer.assert_encodes(read(reader, [*codes, "V45"]), expected, schema)


@pytest.mark.parametrize(
    "given",
    [
        np.array([[401.9], [250.0]]),
        np.array([[401.9], [250.0]], np.float32),
        np.array([[401.9], [250.0]], np.float32).astype(np.float64),
        np.array([[401.9], [250.0]], np.float16),
        np.array([[np.float32(401.9)], [250]], object),
        [[401.9], [250]],
        [[Decimal("401.90")], ["250.00"]],
    ],
)
def test_numbers_of_any_width_find_their_text(layer, given):
    layer.assert_encodes(given, [1, 0], layer.schema([["250.00"], ["401.9"], ["V45"]], [0]))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(("fitted", "given"), [("f4", "f8"), ("f8", "f4")])
def test_float_categories_in_the_other_width(layer, make, fitted, given):
    values = np.array([1 / 7, 1 / 3, 2 / 3])
    schema = layer.schema(make({"c": values.astype(fitted)}), ["c"])
    layer.assert_encodes(make({"c": values.astype(given)}), [0, 1, 2], schema)


GUESSES = {
    "two spellings": (["250.0", "250.00", "V45"], frame([250.0]), "may be the category"),
    "leading zeros": (["7", "007", "V45"], frame([7]), "'007' or '7'"),
    "two dates": (
        ["2024-01-15", "2024-01-15 00:00", "V45"],
        frame([dt.date(2024, 1, 15)]),
        "may be the category",
    ),
    "chunks of two types": ([250.0, "250.00", "V45"], frame(["250.00"]), "may be the category"),
    "a comma": (["1,000", "5", "V45"], frame([1000]), "has another type"),
    "day first": (["15/01/2024", "2024-02-02"], frame([dt.date(2024, 1, 15)]), "another type"),
    "a zone": (["2024-01-15", "V45"], frame(pd.to_datetime(["2024-01-15"], utc=True)), "time zone"),
    "text of a float": (["250.00", "V45"], frame(["250.0"]), "reads as the same value as '250.00'"),
    "text of a duration": ([dt.timedelta(1)], frame(["1 days"]), "has another type"),
    "merged by float32": ([0.1, 0.1 + 1e-12], frame([0.1], "f4"), "may be the category"),
    "ids in float32": ([2**24 + 1, 5], frame([2**24 + 1], "f4"), "float32 cannot tell"),
    "ids beside a NaN": ([2**60 + 1, 5], frame([2**60 + 1, None], "f8"), "float64 cannot tell"),
    "ids rounded in fit": ([float(2**60 + 1), 5.0], frame([2**60 + 1]), "only by rounding"),
    "a sum": ([0.3, 0.7], frame([0.1 + 0.2]), "the category 0.3 only by rounding"),
    "float16 in fit": ([np.float16(0.1)], frame([0.1]), "only by rounding"),
    "an interval": ([pd.Interval(0, 2)], frame([pd.Interval(0.0, 2.0)]), "reads as the same"),
    "Namibia": (["NA", "ZA"], read("pandas", ["NA"]), "category 'NA'.*keep_default_na"),
}


@pytest.mark.parametrize(("fitted", "given", "cause"), GUESSES.values(), ids=GUESSES)
def test_a_guess_warns_from_one_row_on(layer, fitted, given, cause):
    schema = layer.schema(frame(fitted, object), ["c"])
    with pytest.warns(UserWarning, match=f"column 'c' of X.*{cause}") as seen:
        layer.table(given, schema)
    assert len(seen) == 1


def test_a_spelling_that_fit_dropped_makes_its_number_a_guess(model, reopen):
    codes = [f"V{number}" for number in range(40)] * 2 + ["401.9", "401.9", "401.90", "5", "5"]
    model = reopen(model.fit(frame(codes), np.arange(len(codes))))
    with pytest.warns(UserWarning, match="several texts that read as 401.9"):
        model.predict(frame([401.9]))
    assert model.predict(frame([5])) == model.predict(frame(["5"]))
    assert model.predict(frame(["401.90"])) == model.predict(frame([None]))


def test_an_estimator_predicts_and_validates_on_codes_read_as_numbers(model, reopen):
    X, y = frame(["250.00", "401.90", "V45", "E11"] * 9), np.tile([1.0, 5, 3, 4], 9)
    batch = read("pandas", ["250.00", "401.90"])
    expected = model.fit(X, y, X_val=X[:2], y_val=y[:2]).evals_result_
    assert model.fit(X, y, X_val=batch, y_val=y[:2]).evals_result_ == expected
    np.testing.assert_array_equal(reopen(model).predict(batch), model.predict(X[:2]))


def test_unused_categories_and_real_gaps_do_not_warn(layer):
    schema = layer.schema(frame(["7", "007", "NA", None]), ["c"])
    layer.assert_encodes(frame(pd.Categorical(["007", None], ["007", 7.0])), [0, nan], schema)


NAIVE = pd.Series(pd.date_range("2024-03-01", periods=8, freq="h"))
AWARE = NAIVE.dt.tz_localize("Asia/Tokyo")
FORMS = {
    "pandas": frame,
    "objects": lambda times: frame(times, object),
    "category": lambda times: frame(times, "category"),
    "arrow-backed": lambda times: frame(pd.arrays.ArrowExtensionArray(pa.array(times))),
    "polars": lambda times: pl.from_pandas(frame(times)),
    "pyarrow": lambda times: pa.table(frame(times)),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(("fitted", "given"), [(NAIVE, AWARE), (AWARE, NAIVE)], ids=["to", "from"])
def test_gaining_or_losing_a_zone_warns(layer, form, fitted, given):
    for schema in layer.schema(form(fitted)), layer.schema(frame(fitted), ["c"]):
        with pytest.warns(UserWarning, match="column 'c' of X: its times have (a|no) time zone"):
            layer.table(form(given[:1]), schema)
        layer.table(form(fitted[:1]), schema)
        layer.table(form(given[:1].where(given[:1].isna())), schema)


def test_the_zone_is_remembered(model, reopen):
    model = reopen(model.fit([[time] for time in AWARE], np.arange(8)))
    with pytest.warns(UserWarning, match="column 0 of X: its times have no time zone"):
        model.predict(NAIVE.to_numpy()[:1, None])
    moved = AWARE.dt.tz_convert("America/Lima").dt.as_unit("s")
    assert model.predict([[moved[7]]]) == model.predict([[AWARE[7]]])


def test_times_with_and_without_a_zone_in_one_column_warn(layer):
    with pytest.warns(UserWarning, match="'c' of X: some of its times have a time zone"):
        layer.schema(frame([NAIVE[0], AWARE[1]], object))


@pytest.mark.parametrize("frequency", ["D", "W", "M", "Q", "Y"])
@pytest.mark.parametrize("given", [None, object, "category"])
@pytest.mark.parametrize("fitted", [None, object, "category"])
def test_periods_in_any_kind_of_column(layer, frequency, fitted, given):
    periods = pd.Series([*pd.period_range("2024-01-01", periods=3, freq=frequency), pd.NaT])
    for declared in [], ["c"]:
        schema = layer.schema(frame(periods, fitted), declared)
        is_categorical = declared or fitted == "category"
        starts = [*(1e6 * each.to_timestamp().timestamp() for each in periods[:3]), nan]
        layer.assert_encodes(
            frame(periods, given), [0, 1, 2, nan] if is_categorical else starts, schema
        )


@pytest.mark.filterwarnings("ignore:.*looks like dates")
def test_the_plain_preset_keeps_period_objects_as_categories():
    periods = pd.Series(pd.period_range("2024-01", periods=3, freq="M").repeat(2))
    model = GBDTRegressor(preset="plain", n_estimators=2).fit(frame(periods, object), range(6))
    assert model.get_tree_table()["left_levels"][0] is not None
    assert np.array_equal(model.predict(frame(periods)), model.predict(frame(periods, object)))


JOBS = ["private"] * 60 + ["state"] * 25 + ["self"] * 15
CUSTOMERS = [f"c{number}" for number in range(1, 500) for _ in range(max(100 // number, 1))]


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(
    ("batch", "lost"),
    [
        (["firm"] * 60 + JOBS[60:], "private"),
        (["firm"] * 6 + ["state"] * 2, "private"),
        (["firm"] * 55 + JOBS[55:], "private"),
        (["firm"] * 30, "private"),
        (JOBS[:60] + ["firm"] * 25 + JOBS[85:], "state"),
    ],
)
def test_a_renamed_common_category_warns(layer, batch, lost, dtype):
    with pytest.warns(UserWarning, match=f"column 'c' of X: 'firm'.*'{lost}', which was common"):
        layer.table(frame(batch, dtype), layer.schema(frame(JOBS)))


def test_a_renamed_category_warns_in_validation_and_after_saving(model, reopen):
    X, y = frame(JOBS), np.arange(100)
    with pytest.warns(UserWarning, match="column 'c' of X_val: 'firm'"):
        model.fit(X, y, X_val=X.replace("private", "firm"), y_val=y)
    with pytest.warns(UserWarning, match="column 'c' of X: 'firm'"):
        reopen(model).predict(X.replace("private", "firm"))


@pytest.mark.parametrize(
    ("fitted", "batch"),
    [
        (JOBS, ["firm"]),
        (JOBS, ["self"] * 50),
        (JOBS, JOBS + ["firm"] * 30),
        (JOBS, JOBS[60:] + ["firm"] * 5),
        (JOBS, [None] * 90 + ["self"] * 9 + ["firm"]),
        (CUSTOMERS, CUSTOMERS[-300:]),
        (CUSTOMERS, ["c499"] * 30 + ["new"] * 40 + ["c1"]),
        ([f"p{n}" for n in range(90)] * 5, [f"p{n}" for n in range(89, 95)] * 5),
        (["a", "a"] + [f"id{n}" for n in range(500)], [f"id{n}" for n in range(60)] * 2),
    ],
)
def test_ordinary_batches_and_ids_do_not_warn(layer, fitted, batch):
    schema = layer.schema(frame(fitted))
    known = schema.features[0].categories
    expected = [known.index(value) if value in known else nan for value in batch]
    layer.assert_encodes(frame(batch), expected, schema)
