import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.preprocessing import FunctionTransformer

from gbdt_sk._data import infer_schema, read_source

MISREAD = [
    (["1,5", "2,25"], "numbers.*'1,5' has a decimal comma"),
    (["1 234", "12"], "numbers.*'1 234' has .* a thousands separator"),
    (["1", " 3.2"], "numbers.*' 3.2' has space around it"),
    (["$5", "$6"], r"numbers.*'\$5' has a symbol"),
    (["12%", "7 %"], "numbers.*'12%' has a symbol"),
    (["(5.00)", "−3"], "numbers.*has a symbol"),
    ([f"{i} kg" for i in range(20)], "numbers.*'0 kg' has a symbol or a unit"),
    ([*map(str, range(5000)), "n/a"], "numbers.*'n/a' is not read as a missing value"),
    (["?", "?", "?", "4"], r"numbers.*'\?' is not read as a missing value"),
    (["1", "x", "2"], "numbers.*'x' repeats the header"),
    (["1", "2", "Total"], "numbers.*'Total' looks like a totals row"),
    (["1", "2", "about 3"], "numbers.*'about 3' is not a number"),
    (["1", "2"], "numbers are stored as text"),
    *(
        ([text], "dates or times")
        for text in ["2024-01-15", "1/15/24", "15.01.2024", "15-Jan-24", "Jan 15, 2024", "9:30 PM"]
    ),
    (["2024-01-15T10:00:00+02:00"], "dates or times"),
    (["red", "red "], "'red' and 'red ' are separate categories"),
    (["red", "Red"], "'Red' and 'red' are separate categories"),
    (["caf\u00e9", "cafe\u0301"], "are separate categories"),
    *(
        (["red", text], "are separate categories")
        for text in ["red.", "**red**", "<b>red</b>&nbsp;"]
    ),
    (["red", "N/A"], "'N/A' looks like a missing value"),
    (["red", "blue", "Total"], "'Total', which looks like a totals row"),
    (["2024-01-15", "2024-01-16", "Total"], "dates or times.*'Total', which looks like a totals"),
]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("values", "cause"), MISREAD)
def test_misread_text_warns_once_unless_declared(layer, make, values, cause):
    X = make({"x": values, "other": np.zeros(len(values))})
    with pytest.warns(UserWarning, match=f"column 'x' of X.*{cause}.*categorical_features") as seen:
        layer.schema(X)
    assert len(seen) == 1
    layer.schema(X, ["x"])
    layer.schema(pd.DataFrame({"x": pd.Categorical(values)}))


@pytest.mark.parametrize(
    "values",
    [
        ["1st", "2nd", "3rd"],
        ["36 months", "60 months"],
        ["0-10", "10-20", "20+"],
        ["NA", "EU", "APAC"],
        ["none", "some", "?"],
        ["may", "jun"],
        ["A", "A*", "A**", "A+", "*", "**", "."],
        ["1.2.3-beta", "v2"],
        ["Total", "Shell", "Total"],
        ["Paris, TX", "Rome, GA"],
        ["x", "y", "7"],
    ],
)
def test_ordinary_categories_do_not_warn(layer, values):
    assert set(layer.schema(pd.DataFrame({"x": values})).features[0].categories) == set(values)


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a;b\n1;x\n2;y\n", "'a;b'.*wrong separator"),
        ("a\tb\n1\tx\n2\ty\n", "wrong separator"),
        ("Sales report,,\na,b,c\nx,y,z\n", "no name in its file"),
        (",a\n0,1.5\n1,2.5\n", "saved index"),
        ("5.1,3.5,4.4\n4.9,3.0,1.4\n", "'5.1'.*look like a row of data"),
        ("7,red\n8,red\n", "'7'.*look like a row of data"),
        ("a,b\nx,y\na,b\nx,z\n", "'a'.*row 1 repeats the header"),
    ],
)
def test_misread_files_warn(layer, read_csv, text, cause):
    with pytest.warns(UserWarning, match=cause):
        layer.schema(read_csv(io.BytesIO(text.encode())))


def test_semicolons_with_decimal_commas_warn_though_pandas_finds_numbers(layer):
    with pytest.warns(UserWarning, match="'a;b'.*wrong separator"):
        layer.schema(pd.read_csv(io.StringIO("a;b\nx;1,5\ny;2,5\n")))


@pytest.mark.parametrize("names", [("2", "0", "1"), ("400.5", "401.0", "401.5")])
def test_numbers_can_be_names(layer, names):
    assert layer.schema(pd.DataFrame(np.eye(3), columns=names)).names == names


def test_a_category_spelt_otherwise_after_fit_warns(layer):
    schema = layer.schema([["blue"], ["red"]])
    with pytest.warns(UserWarning, match="column 0 of X: ' Red'.*missing.*the category 'red'"):
        layer.assert_encodes([[" Red"], ["blue"]], [np.nan, 0], schema)


def test_warnings_point_at_the_caller_and_are_limited():
    step = FunctionTransformer(
        infer_schema,
        kw_args={
            "categorical_features": [],
            "rows": None,
            "repeats": None,
            "max_categories": 9,
            "min_level_count": 2,
        },
    )
    with pytest.warns(UserWarning, match="looks? (like numbers|misread)") as seen:
        step.transform(read_source(np.ones((2, 25)).astype(str)))
    assert [warning.filename for warning in seen] == [__file__] * 11
    assert str(seen[-1].message).startswith("15 more column(s)")
