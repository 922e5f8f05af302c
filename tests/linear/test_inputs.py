"""Tables of every kind and shape."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from gbdt_sk import LinearBooster, LinearBoosterClassifier
from tests.linear.problems import booster, coefficients, problem
from tests.tables import uniform
from tests.test_hard_inputs import LAYOUTS

X, Y, WEIGHTS = problem("squared_error")
X = np.floor(X * 8) / 8


def untidy_csr(dense):
    """Every cell stored twice, zeros too, columns in reverse, with 64-bit indices."""
    n_rows, n_columns = dense.shape
    columns = np.tile(np.arange(n_columns)[::-1], 2 * n_rows)
    starts = np.arange(n_rows + 1) * 2 * n_columns
    return sparse.csr_array((np.tile(dense[:, ::-1] / 2, 2).ravel(), columns, starts), dense.shape)


@pytest.mark.parametrize(
    "form",
    [sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix, untidy_csr, np.asarray],
    ids=lambda form: form.__name__,
)
def test_one_matrix_in_any_form_gives_one_model(form, method, device):
    expected = LinearBooster(device=device).fit(sparse.csr_array(X), Y)
    table = form(X)
    model = LinearBooster(device=device).fit(table, Y)
    np.testing.assert_allclose(coefficients(model), coefficients(expected), rtol=1e-8)
    assert np.array_equal(expected.predict(table), expected.predict(X))
    if form is untidy_csr:
        assert table.nnz == 2 * X.size  # the caller's matrix is as it was


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_gives_the_model_of_a_plain_copy(layout, method, device, tmp_path):
    odd = layout(X, tmp_path)
    first, second = (LinearBooster(device=device).fit(table, Y) for table in (odd, X))
    assert np.array_equal(coefficients(first), coefficients(second))
    assert np.array_equal(first.predict(odd), first.predict(X))


def test_a_sparse_table_is_never_densified(device):
    n_rows, n_columns = 200_000, 1_000_000  # 1.6 TB if it were
    columns = np.arange(n_rows) % 1000 * 1000
    table = sparse.csr_array((np.ones(n_rows), (np.arange(n_rows), columns)), (n_rows, n_columns))
    model = LinearBooster(device=device, tol=1e-3, n_estimators=9).fit(table, columns % 7)
    assert model.score(table, columns % 7) > 0.999


def test_a_sparse_table_of_one_column_or_no_entries(method, device):
    column = sparse.csr_array(X[:, :1])
    assert LinearBooster(device=device).fit(column, 2 * X[:, 0]).coef_ == pytest.approx([2], 1e-4)
    empty = sparse.csr_array(X.shape)
    assert LinearBooster(device=device).fit(empty, Y).predict(empty) == pytest.approx(Y.mean())


def test_broken_sparse_indices_are_refused():
    table = sparse.csr_array(X)
    table.indices[5] = 99
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        LinearBooster().fit(table, Y)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_missing_values_count_as_zero(form, method, device):
    gaps = uniform(7, *X.shape) < 0.2
    missing, zeros = form(np.where(gaps, np.nan, X)), form(np.where(gaps, 0, X))
    first, second = (LinearBooster(device=device).fit(table, Y) for table in (missing, zeros))
    np.testing.assert_allclose(coefficients(first), coefficients(second), rtol=1e-8)
    assert np.array_equal(first.predict(missing), first.predict(zeros))


def test_categorical_columns_are_one_hot_encoded(method, device):
    colour = np.array(["red", "gr=én", "blue", None])[np.arange(400) % 4]
    frame = pd.DataFrame({"a": X[:, 0], "colour": colour, "none": pd.array([None] * 400, "string")})
    frame["b"] = X[:, 1]
    y = Y + np.arange(400) % 4
    model = LinearBooster(reg_lambda=0.01, tol=1e-14, device=device).fit(frame, y)
    assert model.coef_names_.tolist() == ["a", "colour=blue", "colour=gr=én", "colour=red", "b"]
    dummies = np.column_stack([X[:, 0], *(colour == c for c in ("blue", "gr=én", "red")), X[:, 1]])
    expected = LinearBooster(reg_lambda=0.01, tol=1e-14).fit(dummies, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-7)
    unseen = frame[3::4].assign(colour="new")
    np.testing.assert_allclose(model.predict(unseen), expected.predict(dummies[3::4]), atol=1e-7)
    sizes = np.abs(model.coef_)
    shares = np.array([sizes[0], sizes[1:4].sum(), 0, sizes[4]]) / sizes.sum()
    np.testing.assert_allclose(model.feature_importances_, shares)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_infinity_is_refused_by_column(form, method, device):
    bad = X.copy()
    bad[17, 5] = -np.inf
    model = LinearBooster(reg_alpha=100, device=device)
    with pytest.raises(ValueError, match="infinity, which column 5 of X "):
        model.fit(form(bad), Y)
    with pytest.raises(ValueError, match="infinity, which column 5 of X_val"):
        model.fit(form(X), Y, X_val=form(bad), y_val=Y)
    with pytest.raises(ValueError, match="infinity, which column 5 of X_val"):
        LinearBoosterClassifier(device=device).fit(form(X), Y > 0, X_val=form(bad), y_val=Y > 0)
    with pytest.raises(ValueError, match="infinity, which column 5 of X "):
        model.fit(form(X), Y).predict(form(bad))


@pytest.mark.parametrize("loss", ["squared_error", "binary"])
@pytest.mark.parametrize("l1", [0, 1e-12])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_duplicated_constant_and_huge_columns(loss, l1, form, method, device):
    table, y, _ = problem(loss, n_columns=4)
    awkward = np.column_stack(
        [table * [1, 1e250, 1e15, 1], table[:, 0], np.full((400, 2), [0, 0.1])]
    )
    params = {"reg_alpha": l1, "reg_lambda": 0, "tol": 1e-12, "device": device}
    model, expected = (booster(loss, **params).fit(each, y) for each in (form(awkward), table))
    name = "predict" if loss == "squared_error" else "decision_function"
    np.testing.assert_allclose(
        getattr(model, name)(awkward), getattr(expected, name)(table), atol=1e-4
    )
    assert not model.coef_[..., -2:].any()


def test_large_ids_a_unit_apart_stay_apart(method, device):
    y = np.arange(100) % 2
    ids = (1_700_000_000 + y)[:, None]
    assert np.array_equal(LinearBoosterClassifier(device=device).fit(ids, y).predict(ids), y)


@pytest.mark.parametrize(("factor", "shift"), [(1e-8, 0), (1e20, 0), (1, 1e9)])
def test_the_scale_of_the_target_does_not_matter(factor, shift, method):
    y = Y * factor + shift
    expected = LinearBooster().fit(X, Y).score(X, Y)
    assert LinearBooster().fit(X, y).score(X, y) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_separable_classes_without_a_penalty_warn_and_stay_finite(n_classes, method, device):
    y = np.arange(90) % n_classes
    table = y[:, None] + 0.5 * uniform(0, 90, 2)
    with pytest.warns(ConvergenceWarning):
        model = LinearBoosterClassifier(reg_lambda=0, n_estimators=200, device=device).fit(table, y)
    assert np.isfinite(coefficients(model)).all()
    assert np.array_equal(model.predict(table), y)


def test_running_out_of_rounds_warns():
    with pytest.warns(ConvergenceWarning, match="n_estimators=3"):
        assert LinearBooster(n_estimators=3, learning_rate=0.1).fit(X, Y).n_iter_ == 3


def test_a_constant_target_and_one_row(method, device):
    for table in (X, X[:1]):
        model = LinearBooster(device=device).fit(table, np.full(len(table), 2.5))
        assert (model.n_iter_, model.intercept_, model.coef_.any()) == (1, 2.5, False)


@pytest.mark.parametrize(
    ("name", "value"),
    [("learning_rate", 1.5), ("feature_selector", "random"), ("top_k", -1), ("warm_start", "yes")],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        LinearBooster(**{name: value}).fit(X, Y)


def test_categories_cannot_be_declared_in_a_sparse_table():
    with pytest.raises(ValueError, match=r"sparse.*categorical_features"):
        LinearBooster(categorical_features=[1]).fit(sparse.csr_array(X), Y)
