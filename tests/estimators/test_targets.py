"""Labels, targets and weights."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.metrics import log_loss

from gbdt_sk import GBDTClassifier, GBDTRegressor, load_model
from tests.compare import assert_same_bits, assert_same_forest, outputs
from tests.families import LONG_STEPS
from tests.tables import mixed_frame, numbers, to_classes, uniform

X, Y = numbers(600, 5)
CODES = to_classes(Y, 3)
LABELS = {
    "gaps": np.array([2, 7, 40]),
    "negative": np.array([-5, -1, 10**12]),
    "floats": np.array([-1.0, 0.0, 3.0], np.float32),
    "text": np.array(["a", "b,\n", "ü"]),
    "objects": np.array(["a", "b", "c"], object),
    "bytes": np.array([b"a", b"b", b"\xff"]),
    "decimals": np.array([Decimal("0.1"), Decimal(2), Decimal("10.5")]),
    "dates": np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "datetime64[D]"),
}


def classifier(**params):
    return GBDTClassifier(**{"n_estimators": 5} | params)


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_are_taken_and_returned_as_they_are(labels):
    def fit(names):
        model = classifier(class_weight={names[2]: 3})
        return model.fit(X[:400], names[CODES[:400]], X_val=X[400:], y_val=names[CODES[400:]])

    model, plain = fit(labels), fit(np.arange(3))
    assert_same_forest(model, plain)
    np.testing.assert_array_equal(model.classes_, labels, strict=True)
    np.testing.assert_array_equal(model.predict(X), labels[plain.predict(X)], strict=True)
    np.testing.assert_array_equal(list(model.staged_predict(X))[-1], model.predict(X))


@pytest.mark.parametrize(
    "wrap",
    [list, pd.Series, pd.Categorical, lambda y: pd.array(y, "boolean"), lambda y: y.astype(object)],
)
def test_boolean_labels_in_any_container(wrap):
    predicted = classifier().fit(X, wrap(Y > 1)).predict(X)
    np.testing.assert_array_equal(predicted, classifier().fit(X, Y > 1).predict(X), strict=True)
    assert predicted.dtype == bool


def test_a_fold_may_lack_a_class():
    labels, kept = LABELS["gaps"][CODES], CODES != 1
    model = classifier(class_weight={2: 1, 7: 5, 40: 1})
    with pytest.warns(UserWarning, match=r"y_val has labels that y lacks, \[7\]"):
        model.fit(X[kept], labels[kept], X_val=X, y_val=labels)
    assert model.classes_.tolist() == [2, 40]
    assert model.best_score_ == pytest.approx(log_loss(labels[kept], model.predict_proba(X[kept])))


def test_class_weight_for_a_label_that_y_lacks_draws_a_warning():
    with pytest.warns(UserWarning, match=r"class_weight has \[5\]"):
        model = classifier(class_weight={5: 9}).fit(X, CODES)
    assert_same_forest(model, classifier().fit(X, CODES))


def spoil(values, bad, dtype=float):
    values = np.array(values, dtype)
    values[3] = bad
    return values


ONES = np.ones(600)
BAD_FITS = {
    "one class": (GBDTClassifier, {"y": ONES}, "one class"),
    "weights leave one class": (GBDTClassifier, {"sample_weight": CODES == 0}, "one class"),
    "continuous": (GBDTClassifier, {"y": Y}, "continuous"),
    "mixed labels": (GBDTClassifier, {"y": spoil(CODES, "a", object)}, "all text or all numbers"),
    "None label": (GBDTClassifier, {"y": spoil(["a", "b"] * 300, None, object)}, "row 3"),
    "NA label": (GBDTClassifier, {"y": spoil(["a", "b"] * 300, pd.NA, object)}, "row 3"),
    "NaN in a list": (GBDTClassifier, {"y": ["a", "b", np.nan] * 200}, "y contains NaN"),
    "foreign y_val": (GBDTClassifier, {"X_val": X, "y_val": CODES + 9}, "No label of y_val"),
    "NaN": (GBDTRegressor, {"y": spoil(Y, np.nan)}, "y contains NaN"),
    "infinity": (GBDTRegressor, {"y": spoil(Y, -np.inf)}, "y contains infinity"),
    "masked": (GBDTRegressor, {"y": np.ma.masked_less(Y, 0)}, "masked"),
    "huge": (GBDTRegressor, {"y": Y * 1e200}, "Rescale"),
    "tiny": (GBDTRegressor, {"y": Y * 1e-100}, "Rescale"),
    "text": (GBDTRegressor, {"y": ["a"] * 600}, "y must be numbers"),
    "three dimensions": (GBDTRegressor, {"y": X[:, :2, None]}, "y should be a 1d array"),
    "short y": (GBDTRegressor, {"y": Y[1:]}, "600 rows, and y has 599"),
    "no rows": (GBDTRegressor, {"X": X[:0], "y": Y[:0]}, "0 sample"),
    "negative weight": (GBDTRegressor, {"sample_weight": spoil(ONES, -1)}, "negative"),
    "NaN weight": (GBDTRegressor, {"sample_weight": spoil(ONES, np.nan)}, "sample_weight.*NaN"),
    "zero weights": (GBDTRegressor, {"sample_weight": 0 * ONES}, "weight of zero"),
    "huge weights": (GBDTRegressor, {"sample_weight": 1e300 * ONES}, "Rescale the weights"),
    "short weights": (GBDTRegressor, {"sample_weight": ONES[1:]}, "sample_weight has 599"),
    "X_val alone": (GBDTRegressor, {"X_val": X}, "y_val"),
    "weights alone": (GBDTRegressor, {"sample_weight_val": ONES}, "sample_weight_val"),
    "narrow X_val": (GBDTRegressor, {"X_val": X[:, :2], "y_val": Y}, "X_val has 2 features"),
    "NaN in y_val": (GBDTRegressor, {"X_val": X, "y_val": spoil(Y, np.nan)}, "y_val contains NaN"),
}


@pytest.mark.parametrize(("cls", "arguments", "cause"), BAD_FITS.values(), ids=BAD_FITS)
def test_bad_data_is_named_and_the_old_model_kept(cls, arguments, cause):
    model = cls(n_estimators=2).fit(X[:, :3], CODES)
    before = dict(vars(model))
    with pytest.raises(ValueError, match=cause):
        model.fit(**{"X": X, "y": CODES} | arguments)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("most", [4, 60])
def test_weights_equal_repeats_with_more_values_than_bins(n_classes, most, device):
    frame, y = mixed_frame(2000)
    y = to_classes(y, n_classes) if n_classes else y
    weights = (uniform("repeats", 2000) * (most + 1)).astype(int)
    repeated = np.repeat(np.arange(2000), weights)[::-1]
    cls = GBDTClassifier if n_classes else GBDTRegressor
    first, second = (cls(preset="plain", n_estimators=8, device=device) for _ in range(2))
    first.fit(frame, y, weights)
    second.fit(frame.iloc[repeated], y[repeated])
    assert_same_forest(first, second)
    assert first.evals_result_ == second.evals_result_


@pytest.mark.parametrize("cls", [GBDTRegressor, GBDTClassifier])
def test_rows_of_weight_zero_change_nothing(cls, device):
    frame, y = mixed_frame(1500)
    y = to_classes(y, 2).astype(float)
    extra = frame.iloc[:300].assign(x0=1e300, town="nowhere")
    order = np.argsort(np.r_[np.arange(1500), np.arange(300) * 5], kind="stable")
    padded = pd.concat([frame, extra]).iloc[order]
    targets, weights = np.r_[y, np.full(300, 1e200)][order], (order < 1500).astype(float)
    first, second = (cls(device=device, **LONG_STEPS) for _ in range(2))
    first.fit(padded, targets, weights)  # samples and holds out rows
    second.fit(frame, y)
    assert_same_bits(outputs(first, padded), outputs(second, padded))


def test_class_weights_are_sample_weights():
    weights = 1 + uniform(0, 600)
    of_class = np.array([0.5, 1, 4])
    first = classifier(class_weight={0: 0.5, 2: 4}).fit(X, CODES, weights)
    assert_same_forest(first, classifier().fit(X, CODES, weights * of_class[CODES]))


def test_balanced_classes_start_equal():
    model = classifier(class_weight="balanced", min_split_gain=1e9)
    model.fit(X, np.digitize(Y, [0, 3]), 1 + uniform(0, 600) * (Y > 1))
    np.testing.assert_allclose(model.predict_proba(X), 1 / 3, atol=1e-9)


def test_a_class_weight_of_zero_keeps_the_class():
    probabilities = classifier(class_weight={1: 0}).fit(X, CODES).predict_proba(X)
    assert probabilities.shape == (600, 3)
    assert probabilities[:, 1].max() < 1e-9


@pytest.mark.parametrize("wrap", [list, pd.Series, pl.Series])
def test_decimal_labels_are_numbers(wrap, tmp_path):
    labels = LABELS["gaps"][CODES]
    y = wrap([Decimal(f"{label}.0") for label in labels])
    model = classifier(class_weight={Decimal(7): 3}).fit(X, y, X_val=X, y_val=y)
    expected = classifier(class_weight={7: 3}).fit(X, labels, X_val=X, y_val=labels)
    model.save_model(tmp_path / "model.json")
    np.testing.assert_array_equal(model.predict(X), expected.predict(X), strict=True)
    assert load_model(tmp_path / "model.json").score(X, y) == expected.score(X, labels)


def test_decimals_with_fractions_are_scored_and_validated():
    y, is_whole = LABELS["decimals"][CODES], CODES == 1
    model = classifier(early_stopping=False).fit(X, y, X_val=X[is_whole], y_val=y[is_whole])
    assert model.score(X, y) == classifier().fit(X, CODES).score(X, CODES)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array])
def test_several_labels_may_be_sparse(form):
    y = (X[:, :3] > 1).astype(int)
    model = classifier().fit(X, form(y), X_val=X, y_val=form(y))
    assert_same_forest(model, classifier().fit(X, y, X_val=X, y_val=y))
    assert model.score(X, form(y)) == model.score(X, y)


@pytest.mark.parametrize(
    "read", [pd.read_csv, lambda file: pd.read_csv(file, header=None), pl.read_csv]
)
@pytest.mark.parametrize("title", ["Sales,,\n", "Sales,,\nMarch,,\n,,\n"])
def test_title_rows_draw_a_hint_at_the_header(read, title):
    table = read(io.BytesIO((title + "a,b,price\n" + "1,2,3\n4,5,6\n" * 9).encode()))
    with pytest.raises(ValueError, match="title rows above its header"):
        GBDTRegressor().fit(table[list(table.columns[:2])], table[table.columns[2]])


def test_a_gap_in_an_ordinary_table_draws_no_such_hint():
    table = pd.read_csv(io.StringIO(",a,b,price\n0,x,2,\n1,y,5,6\n"))
    with pytest.raises(ValueError, match=r"first in row 0\. Drop those rows"):
        GBDTRegressor().fit(table.iloc[:, :3], table["price"])
