"""Target statistics."""

import numpy as np
import pandas as pd
import pytest

from gbdt_sk import GBDTClassifier, GBDTRanker, GBDTRegressor, load_model
from gbdt_sk._model.files import read_file, write_file
from gbdt_sk.exceptions import ModelFormatError
from tests.compare import assert_same_bits, assert_same_forest, forest_of, outputs, statistics_of
from tests.tables import ids, to_classes, uniform

X, Y = ids()
ENCODED = {"categorical_features": [0, 1, 2], "target_encoding_above": 9}


def regressor(**params):
    simple = {"target_encoding_joint": False, "target_encoding_copies": 1}
    return GBDTRegressor(**ENCODED | simple | {"n_estimators": 40} | params)


@pytest.fixture(params=[1, 3], ids=["simple", "joint, in copies"])
def recipe(request):
    return {"target_encoding_joint": request.param > 1, "target_encoding_copies": request.param}


def test_the_effects_are_a_categories_shrunk_mean_and_mean_rank(device):
    weights = 1 + np.floor(3 * uniform("weights", len(Y)))
    model = regressor(n_estimators=1, device=device).fit(X, Y, weights)
    found = statistics_of(model)[2]
    categories = model._predictor.model.schema.features[2].categories
    rows = [X[:, 2] == categories[key - 1] for key in found.keys]
    ranks = (weights * (1 + np.sign(Y[:, None] - Y))).sum(axis=1) / (2 * weights.sum())
    assert found.values[:, 0].tolist() == [each.sum() for each in rows]
    for values, effects in zip((Y, ranks), found.values.T[1:], strict=True):
        pulls = weights * (values - np.average(values, weights=weights))
        expected = [pulls[each].sum() / (weights[each].sum() + 8 * weights.mean()) for each in rows]
        np.testing.assert_allclose(effects, expected, atol=np.abs(expected).max() / 64)


@pytest.mark.parametrize(
    ("cls", "y", "other"),
    [
        (GBDTRegressor, Y, 40.0),
        (GBDTClassifier, to_classes(Y, 3), (to_classes(Y, 3)[5] + 1) % 3),
        (GBDTRanker, to_classes(Y, 3), 9),
    ],
)
def test_a_row_never_sees_its_own_label(cls, y, other, trained_tables):
    changed = y.copy()
    changed[5] = other
    for labels in (y, changed):
        cls(n_estimators=1, **ENCODED).fit(X, labels)
    np.testing.assert_array_equal(trained_tables[0][5], trained_tables[1][5])
    assert (trained_tables[0][:, 4:] != trained_tables[1][:, 4:]).any()


def test_validation_labels_are_in_no_statistic(recipe, trained_tables):
    for y_val in (Y[3000:], -Y[3000:]):
        regressor(n_estimators=1, **recipe).fit(X[:3000], Y[:3000], X_val=X[3000:], y_val=y_val)
    np.testing.assert_array_equal(*trained_tables)


def test_held_out_rows_are_counted_only_by_the_refit():
    for refit, n_rows in ((False, 3000), (True, 4000)):
        model = regressor(early_stopping=True, validation_fraction=0.25, refit=refit).fit(X, Y)
        assert statistics_of(model)[0].values[:, 0].sum() == n_rows


def test_ids_that_mean_nothing_are_not_learnt():
    frame = pd.DataFrame({"id": np.arange(4000), "twin": np.arange(4000) // 2}).astype("category")
    y = uniform("labels", 4000) > 0.5
    model = GBDTClassifier().fit(frame[::2], y[::2])
    assert np.abs(model.predict_proba(frame[1::2]) - 0.5).mean() < 0.04


@pytest.mark.parametrize(
    "loss", ["squared_error", "absolute_error", "quantile", "poisson", "gamma"]
)
@pytest.mark.filterwarnings("ignore:The held-out loss fell")  # the target has next to no noise
def test_small_categories_stay_apart_beside_a_huge_one(loss):
    categories = np.floor(30 * uniform("levels", 3000, 1))
    y = np.where(categories[:, 0] == 7, 5000, 1 + categories[:, 0]) + uniform("noise", 3000)
    model = GBDTRegressor(loss=loss, categorical_features=[0]).fit(categories, y)
    assert statistics_of(model)
    assert np.median(np.abs(model.predict(categories) - y)) < 0.6


def test_pairs_find_what_neither_column_shows(device):
    alone, paired = (
        regressor(target_encoding_pairs=n_pairs, device=device)
        .fit(X[:3000], Y[:3000])
        .score(X[3000:], Y[3000:])
        for n_pairs in (0, 1)
    )
    assert paired > alone + 0.2


def test_categories_are_not_limited_by_the_bins_and_unseen_ones_are_missing():
    model = regressor(max_bin=20).fit(X, Y)
    assert len(statistics_of(model)[2].keys) == len(set(X[:, 2]))
    unseen, missing = X[:50].copy(), X[:50].copy()
    unseen[:, 1:3], missing[:, 1:3] = 9999, np.nan
    np.testing.assert_array_equal(model.predict(unseen), model.predict(missing))


def test_outputs_speak_of_the_users_columns(recipe, device, tmp_path):
    model = regressor(device=device, **recipe).fit(X, Y)
    assert model.feature_importances_.shape == (model.n_features_in_,) == (4,)
    assert model.feature_importances_.min() > 0.02
    np.testing.assert_array_equal(list(model.staged_predict(X))[-1], model.predict(X))
    np.testing.assert_array_equal(model.predict(X[:3]), model.predict(X)[:3])
    model.save_model(tmp_path / "model.json")
    assert_same_bits(outputs(load_model(tmp_path / "model.json"), X), outputs(model, X))


@pytest.mark.gpu
def test_a_table_on_the_gpu_gives_the_same_model(recipe):
    import cupy

    model = regressor(device="cuda", **recipe).fit(cupy.asarray(X), Y)
    on_cpu = regressor(**recipe).fit(X, Y)
    assert_same_forest(model, on_cpu)
    np.testing.assert_array_equal(model.predict(cupy.asarray(X)), on_cpu.predict(X))


@pytest.mark.parametrize("groups", ["no_interactions", [[0, 2], [1, 3]]], ids=str)
def test_constraints_hold(groups, recipe):
    model = regressor(interaction_cst=groups, monotonic_cst={3: -1}, **recipe).fit(X, Y)

    def moved(*columns):
        rows = X.copy()
        rows[:, columns] = X[::-1, columns]
        return model.predict(rows)

    np.testing.assert_allclose(moved(0, 1) - moved(0), moved(1) - moved(), atol=1e-12)
    assert ((moved(3) - moved()) * (X[::-1, 3] - X[:, 3]) <= 0).all()


def test_a_warm_start_on_the_same_rows_equals_one_fit(recipe, device):
    params = recipe | {"learning_rate": 0.2, "device": device}
    resumed = regressor(n_estimators=3, warm_start=True, **params).fit(X, Y)
    resumed.set_params(n_estimators=8).fit(X, Y)
    assert_same_forest(resumed, regressor(n_estimators=8, **params).fit(X, Y))


def test_a_warm_start_on_other_rows_does_not_split_on_old_effects(recipe):
    model = regressor(n_estimators=5, target_encoding_pairs=0, warm_start=True, **recipe).fit(X, Y)
    before, n_nodes, n_inputs = (
        model.predict(X),
        len(forest_of(model).feature),
        len(forest_of(model).cuts),
    )
    features = forest_of(model.set_params(n_estimators=15).fit(X[:3000], Y[:3000])).feature
    later = features[n_nodes:]
    assert later[later >= 4].min() >= n_inputs > features[:n_nodes].max() >= 4
    np.testing.assert_array_equal(list(model.staged_predict(X))[4], before)


@pytest.mark.parametrize(
    ("field", "damage"),
    [
        ("columns", lambda _: [3]),
        ("columns", lambda _: [1, 0]),
        ("columns", lambda _: [1]),
        ("columns", lambda _: []),
        ("keys", lambda keys: keys[::-1]),
        ("keys", lambda keys: [*keys[:-1], 10**9]),
        ("keys", lambda keys: [-1, *keys[1:]]),
        ("has_joint", lambda _: True),
        ("has_joint", lambda _: 0),
        ("fold", lambda _: 1),
        ("fold", lambda _: "0"),
        ("values", lambda values: values[1:]),
        ("values", lambda values: ["many", *values[1:]]),
    ],
)
def test_damaged_statistics_are_refused(field, damage, tmp_path):
    path = tmp_path / "model.json"
    regressor(n_estimators=1).fit(X, Y).save_model(path)
    document = read_file(path)
    first = document["model"]["statistics"][0]
    first[field] = damage(first[field])
    write_file(path, document)
    with pytest.raises(ModelFormatError, match=r"statistic|key"):
        load_model(path)
