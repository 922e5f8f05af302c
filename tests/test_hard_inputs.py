"""Inputs that have gone wrong in other boosters, from `fit` to `predict`."""

import io
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, r2_score

from gbdt_sk import GBDTClassifier, GBDTRegressor, load_model
from tests.compare import assert_same_forest, forest_of
from tests.families import LONG_STEPS
from tests.tables import mixed_frame, numbers, to_classes, uniform


@pytest.fixture
def exact(device):
    """A regressor that fits its groups' means in one round."""
    return GBDTRegressor(
        preset="plain", n_estimators=1, learning_rate=1, reg_lambda=0, max_depth=12, device=device
    )


def column(values, dtype=None):
    return pd.DataFrame({"c": pd.Series(values, dtype=dtype)})


def test_categories_are_matched_by_value(exact):
    exact.fit(column(list("abc") * 5, "category"), [1, 2, 3] * 5)
    for dtype in (pd.CategoricalDtype(["c", "b"]), "string", object):
        np.testing.assert_allclose(exact.predict(column(["b", "c"], dtype)), [2, 3])
    exact.fit(column([1, 2, None] * 5, "Int64").astype("category"), [1, 2, 3] * 5)
    np.testing.assert_allclose(exact.predict(column([2.0, np.nan, 1.0])), [2, 3, 1])


def test_categories_survive_a_change_of_number_type(exact):
    exact.set_params(categorical_features=[0])
    categories = np.array([[0.1], [0.2], [0.3]])
    for first, second in (("f8", "f4"), ("f4", "f8")):
        exact.fit(categories.astype(first), [2, 1, 3])
        np.testing.assert_allclose(exact.predict(categories.astype(second)), [2, 1, 3])
    exact.fit(column(["01234", "00501", "A1"]), [2, 1, 3])
    np.testing.assert_allclose(exact.predict(column([501, 1234])), [1, 2])


def test_codes_in_place_of_categories_are_refused():
    model = GBDTRegressor(n_estimators=1).fit(column(["red", "blue"] * 2), [1, 2, 3, 4])
    for dtype in (int, "category"):
        with pytest.raises(ValueError, match=r"'c'.*values themselves"):
            model.predict(column([0, 1], dtype))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("x,c,z\n0.5,a,1,\n1.5,b,2,\n", "index"), ("x c z\n0.5 a 1\n1.5 b 2\n", "separator")],
)
def test_a_file_whose_columns_were_misread_draws_a_warning(text, cause):
    with pytest.warns(UserWarning, match=cause):
        GBDTRegressor(n_estimators=1).fit(pd.read_csv(io.StringIO(text)), [1, 2])


def test_unseen_and_absent_categories_are_missing(exact):
    dtype = pd.CategoricalDtype(["a", "b", "declared"])
    exact.fit(column(["a", "b", None] * 5, dtype), [1, 2, 3] * 5)
    strangers = column(["declared", "new", None, np.nan, pd.NA], object)
    np.testing.assert_allclose(exact.predict(strangers), 3)


@pytest.mark.parametrize("values", [[0.0, 1.0], ["a", "b"]])
@pytest.mark.parametrize("heavier", [0, 1])
def test_a_missing_value_that_training_lacked_takes_the_heavier_child(exact, values, heavier):
    exact.fit(column(values * 5), [0, 1] * 5, sample_weight=[2 - heavier, 1 + heavier] * 5)
    np.testing.assert_allclose(exact.predict(column([None], object)), heavier, atol=1e-12)


@pytest.mark.parametrize(
    "dtype", ["Int8", "Int64", "Float64", "int64[pyarrow]", "boolean", Decimal]
)
def test_nullable_columns_give_the_model_of_floats(exact, dtype):
    values = [0, 1, None, 1, 0, None, 1]
    if dtype is Decimal:
        table = column([None if each is None else Decimal(each) for each in values], object)
    else:
        table = column(values, dtype)
    y = [1, 2, 7, 2, 1, 7, 2]
    expected = pickle.loads(pickle.dumps(exact.fit(column(values, float), y)))
    assert_same_forest(exact.fit(table, y), expected)


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_other_frames_give_the_model_of_pandas(library, device):
    module = pytest.importorskip(library)
    frame, y = mixed_frame(1500)
    table = (module.table if library == "pyarrow" else module.from_pandas)(frame)
    first, second = (GBDTRegressor(n_estimators=9, device=device).fit(X, y) for X in (table, frame))
    assert_same_forest(first, second)
    assert np.array_equal(second.predict(table), first.predict(frame))


def test_changed_columns_are_named():
    frame, y = mixed_frame(100)
    model = GBDTRegressor(n_estimators=1).fit(frame, y)
    changes = {
        "town": frame.drop(columns="town"),
        "city": frame.rename(columns={"town": "city"}),
        "x3": frame.assign(x3="high"),
        "empty": frame[list(frame)[::-1]],
    }
    for name, changed in changes.items():
        with pytest.raises((ValueError, TypeError), match=name):
            model.predict(changed)


def test_numbers_read_as_text_draw_a_warning():
    with pytest.warns(UserWarning, match="'c'.*n/a") as caught:
        GBDTRegressor(n_estimators=1).fit(column([*map(str, range(30)), "n/a"]), np.arange(31))
    assert caught[0].filename == __file__


def test_an_instant_is_the_same_in_any_unit_or_zone(exact):
    times = pd.Series(pd.to_datetime([10, 11, None, 12], unit="s", utc=True)).dt.as_unit("s")
    exact.fit(column(times), [1, 2, 3, 4])
    moved = times.dt.as_unit("ns").dt.tz_convert("Asia/Tokyo")
    np.testing.assert_allclose(exact.predict(column(moved)), [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("preset", "n_rows", "rows_a_category"),
    [("plain", 400, 1), ("plain", 80_000, 1), ("accurate", 400, 1), ("accurate", 80_000, 4)],
)
def test_ids_do_not_ruin_the_test_error(preset, n_rows, rows_a_category, device):
    X, y = numbers(n_rows, 5)
    frame = pd.DataFrame(X).add_prefix("x")
    ids = [f"id{row // rows_a_category}" for row in range(n_rows)]
    padded = frame.assign(id=ids, empty=np.nan, constant=1)

    steps = LONG_STEPS if preset == "accurate" and n_rows > 400 else {}

    def score(table):
        model = GBDTRegressor(preset=preset, device=device, **steps).fit(table[::2], y[::2])
        return model.score(table[1::2], y[1::2])

    # The same number of columns, since nodes sample them.
    assert score(padded) > score(padded.assign(id=0)) - 0.01


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
@pytest.mark.parametrize("first", [1_700_000_000, 2**53 - 1])
def test_large_ids_a_unit_apart_stay_apart(dtype, first, device, tmp_path):
    y = np.arange(100) % 2
    X = (first + y).astype(dtype)[:, None]
    GBDTClassifier(device=device).fit(X, y).save_model(tmp_path / "model")
    assert np.array_equal(load_model(tmp_path / "model", device=device).predict(X), y)


EXTREMES = {
    "subnormals": np.array([-3e-45, -1e-45, 0, 1e-45, 3e-45, 1e-38], np.float32),
    "double subnormals": np.array([-1e-323, -5e-324, 0, 5e-324, 1e-323]),
    "largest": np.array([-1e308, 1e308, 1.7e308]),
    "neighbours": 1 + np.arange(5) * 2.0**-52,
    "infinities": np.array([-np.inf, -1, 1, np.inf, np.nan]),
}


@pytest.mark.parametrize("values", EXTREMES.values(), ids=EXTREMES)
def test_extreme_values_are_told_apart(exact, values):
    y = np.arange(len(values)) ** 2
    exact.fit(values[:, None], y)
    assert exact.evals_result_["train"]["squared_error"][0] < 1e-20
    for device in ("cpu", exact.device):
        predicted = exact.set_params(device=device).predict(values[:, None])
        np.testing.assert_allclose(predicted, y, atol=1e-10)


def test_a_value_on_a_cut_goes_left_and_zero_has_no_sign(exact):
    exact.fit([[-1.0], [1.0], [2.0]], [0, 1, 2])
    on_cuts = [[-0.0], [0.0], [5e-324], [1.5], [np.nextafter(1.5, 2)]]
    np.testing.assert_allclose(exact.predict(on_cuts), [0, 0, 1, 1, 2], atol=1e-12)
    assert len(forest_of(exact.fit([[-0.0], [0.0]], [0, 1])).feature) == 1


def test_one_split_tells_missing_from_all_else(exact):
    x = np.array([-np.inf, -1, 0, 1, np.inf, np.nan] * 3)
    exact.set_params(max_depth=1).fit(x[:, None], np.isnan(x))
    np.testing.assert_allclose(exact.predict(x[:, None]), np.isnan(x), atol=1e-12)


@pytest.mark.parametrize(("factor", "shift"), [(1e-8, 0), (1e20, 0), (1, 1e9)])
def test_the_scale_of_the_target_does_not_matter(factor, shift, device):
    X, y = numbers(6000, 6)

    def score(target):
        model = GBDTRegressor(device=device, **LONG_STEPS)
        return model.fit(X[::2], target[::2]).score(X[1::2], target[1::2])

    assert score(y * factor + shift) == pytest.approx(score(y), abs=0.002)


def test_one_huge_target_does_not_erase_the_rest(device):
    X, y = numbers(200_000, 5)
    X[0, 0], y[0] = 10, 1e6 * y.std()
    X = np.floor(X * 16)  # a bin for every value, so that both boosters can set the row apart
    shared = {"learning_rate": 0.3, "max_depth": 6}
    ours = GBDTRegressor(preset="plain", n_estimators=40, device=device, **shared).fit(X, y)
    theirs = HistGradientBoostingRegressor(
        max_iter=40,
        max_leaf_nodes=None,
        min_samples_leaf=1,
        l2_regularization=1,
        early_stopping=False,
        **shared,
    ).fit(X, y)
    expected = r2_score(y[1:], theirs.predict(X[1:]))
    assert expected > 0.9
    assert ours.score(X[1:], y[1:]) > expected - 0.005


def read_only_map(array, folder):
    path = folder / f"{len(list(folder.iterdir()))}.npy"
    np.save(path, array)
    return np.load(path, mmap_mode="r")


LAYOUTS = {
    "strided": lambda array, _: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": lambda array, _: array[::-1].copy()[::-1],
    "fortran": lambda array, _: np.asfortranarray(array),
    "big-endian": lambda array, _: array.astype(">f8"),
    "float16": lambda array, _: array.astype(np.float16),
    "memory map": read_only_map,
}


@pytest.mark.parametrize("cls", [GBDTRegressor, GBDTClassifier])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_gives_the_model_of_a_plain_copy(cls, layout, device, tmp_path):
    X, y = numbers(700, 5)
    plain = [np.floor(X * 50), to_classes(y, 3) * 1.0, np.floor(uniform(0, 700) * 8) / 4 + 0.25]
    odd = [layout(array, tmp_path) for array in plain]
    first, second = (cls(n_estimators=3, device=device).fit(*data) for data in (odd, plain))
    assert_same_forest(first, second)
    assert np.array_equal(first.predict(odd[0]), first.predict(plain[0]))
    assert all(map(np.array_equal, odd, plain))


def test_booleans_are_numbers(device):
    data = [uniform(0, 300, 4) < 0.5, uniform(1, 300) < 0.5, uniform(2, 300) < 0.9]
    floats = [array.astype(float) for array in data]
    assert_same_forest(*(GBDTRegressor(device=device).fit(*each) for each in (data, floats)))


@pytest.mark.parametrize("n_classes", [2, 4])
def test_rare_classes_are_fitted_as_well_as_in_float64(n_classes, device):
    X, y = numbers(116_000, 5)
    X = np.floor(X * 16)
    edges = np.quantile(y, [0.999] if n_classes == 2 else [0.5, 0.999, 1 - 20 / len(y)])
    y = np.digitize(y, edges)
    ours = GBDTClassifier(preset="plain", n_estimators=60, min_child_weight=1e-3, device=device)
    theirs = HistGradientBoostingClassifier(
        max_iter=60, max_depth=6, min_samples_leaf=1, l2_regularization=1, early_stopping=False
    )
    found, expected = (each.fit(X[::2], y[::2]).predict_proba(X[1::2]) for each in (ours, theirs))
    np.testing.assert_allclose(found.sum(axis=1), 1, rtol=1e-15)
    assert log_loss(y[1::2], found) < 1.05 * log_loss(y[1::2], expected)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_separable_classes_stay_finite_without_l2(n_classes, device):
    X = uniform(0, 200, 2)
    y = to_classes(X[:, 0], n_classes)
    model = GBDTClassifier(
        preset="plain", n_estimators=2000, reg_lambda=0, min_child_weight=0, device=device
    ).fit(X, y)
    assert np.isfinite(model.predict_log_proba(X)).all()
    np.testing.assert_allclose(model.predict_proba(X), np.eye(n_classes)[y], atol=1e-15)
