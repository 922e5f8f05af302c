"""Joint effects, and the copies of rows that are cross-fitted in other folds."""

import json

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import OneHotEncoder

from gbdt_sk import GBDTClassifier, GBDTRanker, GBDTRegressor
from gbdt_sk._backends.cpu.backend import CpuBackend
from gbdt_sk._model.files import read_file
from gbdt_sk._training.checkpoints import RECIPE
from gbdt_sk.callbacks import Checkpoint
from tests.compare import assert_same_forest, forest_of, statistics_of
from tests.tables import ids, to_classes, uniform

X, Y = ids()
ENCODED = {"categorical_features": [0, 1, 2], "target_encoding_above": 9}


def regressor(**params):
    return GBDTRegressor(**ENCODED | {"n_estimators": 20, "target_encoding_joint": True} | params)


def pupils_and_teachers(n_rows):
    """Two columns that add up, of which each pupil meets only a few teachers."""
    categories = np.floor(uniform("school", n_rows, 2) * [400, 60])
    skills = uniform("pupils", 400), 3 * uniform("teachers", 60)
    y = sum(skill[of_row] for skill, of_row in zip(skills, categories.T.astype(int), strict=True))
    return categories, y + 0.2 * uniform("marks", n_rows)


def test_joint_effects_are_a_ridge_regressions(device):
    categories, y = pupils_and_teachers(3000)
    params = {"categorical_features": [0, 1], "target_encoding_pairs": 0, "device": device}
    model = regressor(min_level_count=1, **params).fit(categories, y)
    values = np.vstack([each.values for each in statistics_of(model)])
    positions = model._predictor._read(None, categories, None)[0].base.read(slice(None))
    expected = Ridge(alpha=8).fit(OneHotEncoder().fit_transform(positions), y).coef_
    np.testing.assert_allclose(values[:, -1], expected, atol=0.04)
    assert np.abs(values[:, 1] - expected).max() > 0.2


def test_a_category_is_not_credited_with_what_a_number_explains():
    category = np.floor(40 * uniform("level", 4000))
    table = np.column_stack([category, category % 2 + 8 * uniform("number", 4000)])
    (found,) = statistics_of(regressor(categorical_features=[0]).fit(table, table[:, 1]))
    assert np.abs(found.values[:, -1]).mean() < 0.1 < 0.4 < np.abs(found.values[:, 1]).mean()


def test_joint_effects_lower_the_error_where_columns_add_up():
    categories, y = pupils_and_teachers(4000)
    alone, joint = (
        GBDTRegressor(categorical_features=[0, 1], target_encoding_joint=is_joint)
        .fit(categories[:3000], y[:3000])
        .score(categories[3000:], y[3000:])
        for is_joint in (False, True)
    )
    assert 1 - joint < 0.8 * (1 - alone)


@pytest.mark.parametrize("cls", [GBDTRegressor, GBDTClassifier, GBDTRanker])
def test_no_copy_of_a_row_sees_a_label_of_its_own_fold(cls, monkeypatch):
    tables, trainer = [], CpuBackend.trainer

    def spy(backend, problem):
        tables.append(problem.train.data.table)
        return trainer(backend, problem)

    monkeypatch.setattr(CpuBackend, "trainer", spy)
    model = cls(n_estimators=1, target_encoding_joint=True, target_encoding_copies=3, **ENCODED)
    y = to_classes(Y, 3)
    model.fit(X, y)
    with_first_row = tables[0].folds.reshape(-1, 3) == tables[0].folds[:3]
    assert with_first_row.all(axis=1).mean() < 0.02
    for copy in range(3):
        # Shuffled, since the classes' overall shares set the scale of every effect.
        is_in_fold, changed = with_first_row[:, copy], y.copy()
        changed[is_in_fold] = y[is_in_fold][::-1]
        model.fit(X, changed)
        before, after = (tables[at].read(slice(None))[copy::3] for at in (0, -1))
        np.testing.assert_array_equal(before[is_in_fold], after[is_in_fold])
        assert (before[~is_in_fold, -1] != after[~is_in_fold, -1]).mean() > 0.5


def test_the_sum_is_named_and_shared_among_the_encoded_columns(device):
    categories, y = pupils_and_teachers(3000)
    table = np.column_stack([categories, np.zeros(3000)])
    model = regressor(categorical_features=[0, 1], device=device).fit(table, y)
    assert {"joint(x1)", "sum of joint effects"} <= set(model.get_tree_table()["feature"])
    assert model.get_importances("gain").sum() == pytest.approx(forest_of(model).gain.sum())
    for sizes in (model.feature_importances_, np.abs(model.shap_values(table)).mean(axis=0)):
        assert sizes[1] > 2 * sizes[0] > sizes[2] == 0
    pairs = model.shap_interaction_values(table[:50])
    np.testing.assert_allclose(pairs.sum(axis=2), model.shap_values(table[:50]), atol=1e-12)


@pytest.mark.parametrize("n_targets", [1, 2])
def test_each_column_is_credited_with_its_own_part_of_the_sum(n_targets, device):
    categories = np.floor(200 * uniform("levels", 2000, 2))
    effects = 4 * uniform("effects", 200, 2, n_targets) - 2
    truth = np.stack([effects[categories[:, at].astype(int), at] for at in (0, 1)], axis=1)
    model = regressor(categorical_features=[0, 1], n_estimators=100, device=device)
    model.fit(categories, truth.sum(axis=1) + 0.5 * uniform("noise", 2000, n_targets))

    # New pairs of the categories.
    table = np.column_stack([categories[:200, 0], categories[200:400, 1]])
    truth = np.stack([truth[:200, 0], truth[200:400, 1]], axis=1)
    values, pairs = model.shap_values(table), model.shap_interaction_values(table)
    assert np.abs(values[:, :2] - truth).mean() < 0.25 * np.abs(truth).mean()
    assert np.abs(pairs[:, 0, 1]).mean() < 0.15 * np.abs(truth).mean()
    np.testing.assert_allclose(values.sum(axis=1), model.predict(table), atol=1e-12)
    np.testing.assert_allclose(pairs.sum(axis=2), values, atol=1e-12)
    np.testing.assert_array_equal(model.shap_values(table[7:9]), values[7:9])
    np.testing.assert_array_equal(model.set_params(device="cpu").shap_values(table), values)


def test_copies_share_their_rows_weight(device):
    weights = 0.5 + uniform("weights", len(Y))
    model = regressor(target_encoding_copies=3, device=device).fit(X, Y, weights)
    assert forest_of(model).cover[0] == pytest.approx(weights.sum(), rel=1e-3)
    assert statistics_of(model)[0].values[:, 0].sum() == len(Y)


def test_a_metric_is_given_each_row_once_and_no_weights(device):
    def squared(y, predicted):
        np.testing.assert_array_equal(y, Y)
        return np.mean((y - predicted) ** 2)

    params = {"target_encoding_copies": 3, "device": device}
    metrics = regressor(eval_metric=["rmse", squared], **params).fit(X, Y).evals_result_["train"]
    np.testing.assert_allclose(np.square(metrics["rmse"]), metrics["squared"])
    assert metrics["squared"][-1] < Y.var() / 2


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, (True, 1)),
        ({"preset": "best"}, (True, 3)),
        ({"target_encoding_copies": 2, "target_encoding_joint": False}, (False, 2)),
        ({"preset": "best", "loss": lambda y, raw: (raw - y, np.ones_like(y))}, (True, 1)),
        ({"subsample": 0.5}, (True, 1)),
        ({"min_child_weight": 20}, (True, 1)),
        ({"min_samples_leaf": 20}, (True, 1)),
        ({"categorical_features": [0, 1]}, (False, 1)),
        ({"target_encoding_above": 500}, (False, 1)),
        ({"early_stopping": False}, (True, 1)),
        ({"preset": "plain"}, (False, 1)),
    ],
)
def test_they_are_chosen_where_categories_have_few_rows(params, expected):
    usual = ENCODED | {"early_stopping": True, "n_estimators": 2, "eval_metric": "rmse"}
    resolved = GBDTRegressor(**usual | params).fit(X, Y).resolved_params_
    assert (resolved["target_encoding_joint"], resolved["target_encoding_copies"]) == expected


def test_a_constraint_added_by_a_warm_start_binds_the_sum():
    model = regressor(warm_start=True).fit(X, Y)
    before = len(forest_of(model).feature)
    model.set_params(n_estimators=40, interaction_cst="no_interactions").fit(X, Y)
    names = model.get_tree_table()["feature"]
    old, new = ({name for name in each if name} for each in (names[:before], names[before:]))
    assert "sum of joint effects" in old
    assert new
    assert not [name for name in new if "," in name or "sum" in name]


def test_a_checkpoint_of_format_2_goes_on_without_them(tmp_path):
    path = tmp_path / "fit"
    params = ENCODED | {"early_stopping": True, "refit": False, "learning_rate": 0.1}
    params |= {"small_tree_rounds": 0, "min_level_count": 1}
    as_then = params | {"target_encoding_joint": False, "target_encoding_copies": 1}
    GBDTRegressor(n_estimators=3, callbacks=[Checkpoint(path)], **as_then).fit(X, Y)
    document = read_file(path) | {"format_version": 2}
    del document["model"]["other_names"], document["model"]["target_names"]
    for each in document["model"]["features"]:
        del each["profile"]
    for name in ("target_encoding_joint", "target_encoding_copies"):
        del document["model"]["resolved_params"][name]
    for each in document["model"]["statistics"]:
        del each["has_joint"], each["fold"]
    del document["fingerprints"][RECIPE]
    path.write_text(json.dumps(document))
    resumed = GBDTRegressor(n_estimators=6, callbacks=[Checkpoint(path, resume=True)], **params)
    assert_same_forest(resumed.fit(X, Y), GBDTRegressor(n_estimators=6, **as_then).fit(X, Y))


def test_a_checkpoint_with_other_copies_is_refused(tmp_path):
    params, path = ENCODED | {"early_stopping": True, "n_estimators": 3}, tmp_path / "fit"
    GBDTRegressor(target_encoding_copies=2, callbacks=[Checkpoint(path)], **params).fit(X, Y)
    with pytest.raises(ValueError, match="target_encoding_copies"):
        GBDTRegressor(callbacks=[Checkpoint(path, resume=True)], **params).fit(X, Y)
