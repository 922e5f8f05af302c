"""Linear leaves, against least squares and beyond the training rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gbdt_sk import GBDTClassifier, GBDTRegressor
from gbdt_sk.callbacks import Checkpoint
from gbdt_sk.plot import partial_dependence
from tests.compare import assert_same_forest, forest_of
from tests.tables import mixed_frame, numbers, to_classes, uniform

X, Y = numbers(3000, 6)


def linear(**params):
    return GBDTRegressor(**{"preset": "plain", "linear_tree": True} | params)


@pytest.mark.parametrize("policy", ["depthwise", "symmetric", "lossguide"])
def test_each_leaf_is_least_squares_on_the_columns_of_its_path(policy, device):
    weights, rows = 3 * uniform("weights", len(Y)), np.where(X > 1.9, np.nan, X)
    model = linear(n_estimators=1, learning_rate=1, reg_lambda=0, max_depth=4, grow_policy=policy)
    model.set_params(min_child_weight=40, device=device).fit(rows, Y, sample_weight=weights)
    table, leaves = pd.DataFrame(model.get_tree_table()), model.apply(rows).ravel()
    predicted, paths = model.predict(rows), {0: set()}
    for node in table.itertuples():
        if node.left >= 0:
            paths[node.left] = paths[node.right] = paths[node.node] | {node.feature}
            continue
        own, columns = leaves == node.node, [int(each[1:]) for each in node.term_features]
        values = rows[own][:, columns]
        design = np.c_[np.ones(own.sum()), np.where(np.isnan(values), node.term_stand_ins, values)]
        roots = np.sqrt(weights[own])
        best = np.linalg.lstsq(roots[:, None] * design, roots * Y[own])[0]
        np.testing.assert_allclose(predicted[own], design @ best, atol=0.01)
        varying = {each for each in paths[node.node] if np.isfinite(rows[own, int(each[1:])]).any()}
        assert set(node.term_features) == varying


@pytest.mark.parametrize("preset", ["plain", "accurate"])
def test_a_trend_in_dates_goes_on(preset, device):
    days = np.arange(900)
    frame = pd.DataFrame({"day": pd.Timestamp("2020") + pd.to_timedelta(days, "D")})
    sales = 2.0 * days + 9 * uniform("noise", 900)
    model = linear(preset=preset, learning_rate=0.3, device=device).fit(frame[:600], sales[:600])
    np.testing.assert_allclose(model.predict(frame[600:]), sales[600:], rtol=0.06)


@pytest.mark.parametrize(
    "params",
    [{"grow_policy": "mixed"}, {"drop_rate": 0.5}, {"num_parallel_tree": 2, "subsample": 0.6}],
)
def test_training_scores_rows_as_prediction_does(params, device):
    frame, y = mixed_frame(2000)
    model = linear(n_estimators=9, early_stopping=False, device=device, **params)
    model.fit(frame[:1500], y[:1500], X_val=frame[1500:], y_val=y[1500:])
    errors = (model.predict(frame) - y) ** 2
    found = [model.evals_result_[part]["squared_error"][-1] for part in ("train", "validation")]
    assert found == pytest.approx([errors[:1500].mean(), errors[1500:].mean()], rel=1e-9)
    assert np.array_equal([*model.staged_predict(frame)][-1], model.predict(frame))
    assert np.array_equal(model.predict(frame[:2]), model.predict(frame)[:2])


def test_a_resumed_fit_has_the_bits_of_a_long_one(tmp_path, device):
    data, long = {"offset": Y / 3}, linear(n_estimators=6).fit(X, Y, offset=Y / 3)
    warm = linear(n_estimators=3, warm_start=True, device=device).fit(X, Y, **data)
    assert_same_forest(warm.set_params(n_estimators=6).fit(X, Y, **data), long)
    saving = [Checkpoint(tmp_path / "checkpoint.json", every=1, resume=True)]
    linear(n_estimators=6, callbacks=[*saving, lambda round: round.index == 2]).fit(X, Y, **data)
    assert_same_forest(linear(n_estimators=6, callbacks=saving).fit(X, Y, **data), long)


def test_a_columns_unit_and_origin_do_not_matter():
    moved = X * [1e-30, 1e30, 1, 1, 1, 1] + [0, 0, 1e6, 0, 0, 0]
    ours, theirs = (linear(n_estimators=3).fit(each, Y).predict(each) for each in (X, moved))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("extreme", [np.inf, -1e308, 1e90, -9999])
def test_an_extreme_value_spoils_no_other_row(extreme, device):
    rows = X.copy()
    rows[7, :3] = extreme
    predicted = linear(n_estimators=30, device=device).fit(rows, Y).predict(rows)
    constant = linear(n_estimators=30, linear_tree=False).fit(rows, Y).predict(rows)
    assert np.mean((predicted - Y) ** 2) < np.mean((constant - Y) ** 2)


def test_max_delta_step_bounds_the_terms_on_the_training_rows():
    model = linear(n_estimators=1, learning_rate=1, max_delta_step=0.25).fit(X, 100 * Y)
    assert 0.25 < np.abs(model.predict(X) - forest_of(model).base_scores).max() <= 0.5


def test_categories_get_no_terms_and_many_classes_a_tree_each():
    frame, y = mixed_frame(1500)
    model = GBDTClassifier(linear_tree=True, n_estimators=3, target_encoding_above=None)
    table = model.fit(frame, to_classes(y, 7)).get_tree_table()
    used = {name for names in table["term_features"] for name in names}
    assert "colour" in set(table["feature"]) - used
    assert "x0" in used


def test_partial_dependence_and_sparse_rows_see_the_terms():
    model = linear(n_estimators=5).fit(X, Y)
    found = partial_dependence(model, X[:99], 0, grid_resolution=4)
    moved = (np.c_[np.full(99, each), X[:99, 1:]] for each in found.grid_values[0])
    np.testing.assert_allclose(found.average[0], [model.predict(each).mean() for each in moved])
    assert np.array_equal(model.predict(sparse.csr_array(X)), model.predict(X))


@pytest.mark.parametrize(
    ("params", "table", "cause"),
    [
        ({"loss": "quantile"}, X, 'linear_tree cannot be used with loss="quantile"'),
        ({"monotonic_cst": {0: 1}}, X, "linear_tree cannot be used with monotonic_cst"),
        ({}, sparse.csr_array(X), "linear_tree cannot be used with a sparse X"),
        ({"multi_strategy": "multi_output_tree"}, X, "cannot be used with linear_tree"),
    ],
)
def test_what_a_fit_refuses(params, table, cause):
    with pytest.raises(ValueError, match=cause):
        linear(**params).fit(table, np.c_[Y, Y] if "multi_strategy" in params else Y)


def test_a_background_is_refused():
    with pytest.raises(ValueError, match=r"background cannot be used .* linear_tree"):
        linear(n_estimators=1).fit(X, Y).shap_values(X[:2], background=X[:9])


def test_heavy_tails_do_not_throw_log_odds():
    rows = np.tan(np.pi * (X / 4))
    model = GBDTClassifier(preset="plain", linear_tree=True, min_child_weight=0, reg_lambda=0.01)
    losses = model.fit(rows, Y > 4).evals_result_["train"]["log_loss"]
    assert np.diff(losses).max() < 0
