"""`cv`, `groups` and `oof_prediction_`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
)

from gbdt_sk import GBDTClassifier, GBDTRanker, GBDTRegressor, load_model
from gbdt_sk._backends.cpu.backend import CpuBackend
from gbdt_sk._training import fit
from gbdt_sk.callbacks import Checkpoint
from tests.compare import assert_same_forest, statistics_of
from tests.tables import ids, numbers, to_classes, uniform

X, Y = numbers(900, 5)
# Every fold then has every value, and so the cut points of a fit of its own.
COARSE = np.round(3 * X)
PLAIN = {"preset": "plain", "max_depth": 3, "n_estimators": 8}
STOPS = PLAIN | {"n_estimators": 200, "learning_rate": 0.9, "n_iter_no_change": 3}


def patients(seed, n_patients=150, n_visits=6):
    """Each patient has a level of their own, which an id and an exact age give away."""
    of_row = np.arange(n_patients * n_visits) // n_visits
    age, level = uniform(f"patients {seed}", 2, n_patients)[:, of_row]
    dose, noise = uniform(f"visits {seed}", 2, len(of_row))
    names = [f"patient {seed}-{each}" for each in of_row]
    return pd.DataFrame({"id": names, "age": age, "dose": dose}), dose + 2 * level + noise / 10


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_out_of_fold_predictions_are_those_of_separate_fits(n_classes, device):
    cls, y = (GBDTClassifier, to_classes(Y, n_classes)) if n_classes else (GBDTRegressor, Y)
    cv, method = KFold(3, shuffle=True, random_state=0), "predict_proba" if n_classes else "predict"
    model = cls(cv=cv, early_stopping=False, device=device, **PLAIN).fit(COARSE, y)
    expected = cross_val_predict(cls(**PLAIN), COARSE, y, cv=cv, method=method)
    np.testing.assert_array_equal(model.oof_prediction_, expected)
    assert_same_forest(model, cls(**PLAIN).fit(COARSE, y))


def test_it_stops_on_the_pooled_loss_and_refits_in_proportion(device):
    weights = 0.1 + np.arange(900) / 900
    model = GBDTRegressor(cv=KFold(4), device=device, **STOPS).fit(X, Y, weights)
    losses = model.evals_result_["validation"]["squared_error"]
    assert model.best_score_ == min(losses) == losses[-4]
    pooled = mean_squared_error(Y, model.oof_prediction_, sample_weight=weights)
    assert model.best_score_ == pytest.approx(pooled, rel=1e-12)
    assert model.n_iter_ == round((len(losses) - 3) * 4 / 3)


def test_a_metric_is_measured_on_all_held_out_rows_at_once():
    def median_error(y, probabilities):
        return np.median(np.abs(y - probabilities))

    y = to_classes(Y, 2)
    model = GBDTClassifier(cv=3, eval_metric=[median_error, "log_loss"], **PLAIN).fit(X, y)
    assert model.best_score_ == median_error(y, model.oof_prediction_[:, 1])
    losses = model.evals_result_["validation"]["log_loss"]
    assert losses[-1] == pytest.approx(log_loss(y, model.oof_prediction_))


def test_without_a_refit_it_is_the_mean_of_the_folds(device, tmp_path):
    y, cv = to_classes(Y, 3), KFold(3)
    model = GBDTClassifier(cv=cv, refit=False, early_stopping=False, device=device, **PLAIN)
    model.fit(COARSE, y).save_model(tmp_path / "model.json")
    folds = [GBDTClassifier(**PLAIN).fit(COARSE[rows], y[rows]) for rows, _ in cv.split(X)]
    mean = np.mean([each.decision_function(X) for each in folds], axis=0)
    for each in (model, load_model(tmp_path / "model.json")):
        np.testing.assert_allclose(each.decision_function(X), mean, atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_each_fold_of_a_mean_keeps_its_target_statistics(n_classes, device, monkeypatch, tmp_path):
    folds, mean_model = [], fit.mean_model
    monkeypatch.setattr(fit, "mean_model", lambda each: folds.extend(each) or mean_model(each))
    table, y = ids(1500)
    model = GBDTClassifier(cv=3, refit=False, categorical_features=[0, 1, 2], n_estimators=6)
    model.set_params(device=device).fit(table, to_classes(y, n_classes))
    model.save_model(tmp_path / "model.json")
    found = load_model(tmp_path / "model.json").decision_function(table)
    np.testing.assert_allclose(model.shap_values(table[:50]).sum(axis=1), found[:50], atol=1e-12)
    assert "sum of joint effects" in str(set(model.get_tree_table()["feature"]))

    scores = []
    for each in folds:
        model._set_model(each)
        scores.append(model.decision_function(table))
    np.testing.assert_allclose(found, np.mean(scores, axis=0), atol=1e-12)


def test_a_warm_start_goes_on_from_a_mean():
    table, y = ids(1500)
    model = GBDTRegressor(cv=2, refit=False, categorical_features=[0, 1, 2], n_estimators=4)
    before, n_rounds = model.fit(table, y).predict(table), model.n_iter_
    model.set_params(cv=None, warm_start=True, n_estimators=n_rounds + 2).fit(table, y)
    np.testing.assert_array_equal(list(model.staged_predict(table))[n_rounds - 1], before)


def test_rows_that_were_never_held_out_are_nan():
    weights = np.arange(900) % 10
    model = GBDTRegressor(cv=TimeSeriesSplit(2), **PLAIN).fit(X, Y, weights)
    assert (np.isnan(model.oof_prediction_) == ((np.arange(900) < 300) | (weights == 0))).all()
    overlapping = GBDTRegressor(cv=ShuffleSplit(4, test_size=0.5, random_state=0), **PLAIN)
    assert abs(np.nanmean(overlapping.fit(X, Y + 100).oof_prediction_) - Y.mean() - 100) < 0.2


def test_a_pickle_has_them_and_a_file_or_a_later_fit_has_not(tmp_path):
    model = GBDTRegressor(cv=KFold(2), **PLAIN).fit(X, Y)
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(again.oof_prediction_, model.oof_prediction_)
    model.save_model(tmp_path / "model.json")
    assert not hasattr(load_model(tmp_path / "model.json"), "oof_prediction_")
    assert not hasattr(model.set_params(cv=None).fit(X, Y), "oof_prediction_")


@pytest.mark.parametrize("n_jobs", [2, 5])
def test_folds_side_by_side_give_the_same_bits(n_jobs):
    alone, together = (GBDTRegressor(cv=4, n_estimators=6, n_jobs=each) for each in (1, n_jobs))
    assert_same_forest(alone.fit(X, Y), together.fit(X, Y))
    assert alone.evals_result_ == together.evals_result_


def test_the_table_is_binned_once(monkeypatch):
    calls, real = [], CpuBackend.bin
    monkeypatch.setattr(CpuBackend, "bin", lambda *a, **k: calls.append(a) or real(*a, **k))
    GBDTRegressor(cv=5, **PLAIN).fit(X, Y)
    assert len(calls) == 1


def test_a_checkpoint_resumes_every_fold(tmp_path):
    table, y = ids(1000)
    model = GBDTRegressor(cv=3, refit=False, n_estimators=9, categorical_features=[1, 2])
    expected = GBDTRegressor(**model.get_params()).fit(table, y)
    checkpoint = Checkpoint(tmp_path / "run.json", every=1, resume=True)
    model.set_params(callbacks=[checkpoint, lambda round: round.index == 3]).fit(table, y)
    seen = []
    model.set_params(callbacks=[checkpoint, lambda round: seen.append(round.index)]).fit(table, y)
    assert seen[0] == 4
    assert_same_forest(model, expected)
    np.testing.assert_array_equal(model.oof_prediction_, expected.oof_prediction_)


@pytest.mark.parametrize("cv", [None, 4, GroupKFold(3)], ids=str)
def test_with_groups_the_score_is_that_of_new_groups(cv):
    (frame, y), (new, new_y) = patients(0), patients(1)
    model = GBDTRegressor(cv=cv).fit(frame, y, groups=frame["id"])
    error = mean_squared_error(new_y, model.predict(new.assign(id=None)))
    assert error < 1.15 * 4 / 12  # the variance of a patient's level
    assert model.best_score_ == pytest.approx(error, rel=0.25)
    assert b"patient" not in pickle.dumps(model)


def test_no_target_statistic_has_a_rows_own_group(trained_tables):
    groups = np.arange(1200) // 6
    towns, y = np.floor(uniform("towns", 200) * 40)[groups, None], uniform("y", 200)[groups]
    model = GBDTRegressor(preset="plain", n_estimators=1, categorical_features=[0])
    model.set_params(target_encoding_above=9)
    model.fit(towns, y, groups=groups).fit(towns, y)
    with_groups, without = (np.corrcoef(each[:, 1], y)[0, 1] for each in trained_tables)
    assert with_groups < 0.1 < 0.25 < without


@pytest.mark.parametrize("order", ["oldest first", "newest first", "shuffled"])
def test_in_time_no_statistic_comes_from_later_rows(order, trained_tables):
    table, y = ids(2000)
    times = {"oldest first": np.arange(2000), "newest first": np.arange(2000)[::-1]}
    times = times.get(order, np.argsort(uniform("times", 2000)))
    splits = [(times < start, (times >= start) & (times < start + 500)) for start in (500, 1000)]
    model = GBDTRegressor(cv=splits, n_estimators=1, categorical_features=[1, 2])
    is_late, other_y, refits = times >= 1000, y.copy(), []
    other_y[is_late] = y[is_late][::-1]
    for each in (y, other_y):
        assert statistics_of(model.fit(table, each))
        refits.append(trained_tables[-1])
    np.testing.assert_array_equal(refits[0][~is_late], refits[1][~is_late])
    assert not np.array_equal(refits[0][is_late], refits[1][is_late], equal_nan=True)


def test_a_mean_of_folds_that_lack_a_class_warns():
    groups = np.arange(900) // 100
    with pytest.warns(UserWarning, match="no training row of the class 2"):
        GBDTClassifier(cv=3, refit=False, **PLAIN).fit(
            X, (Y > 1) + 2 * (groups == 0), groups=groups
        )


def test_a_model_of_generated_splits_can_be_pickled():
    model = GBDTRegressor(cv=KFold(2).split(X), **PLAIN).fit(X, Y)
    assert_same_forest(pickle.loads(pickle.dumps(model)), model)


def test_a_cut_in_time_leaves_out_the_groups_that_it_goes_through():
    days, splits = np.arange(900) // 70, [(np.arange(500), np.arange(500, 900))]
    model = GBDTRegressor(refit=False, cv=splits, **PLAIN).fit(X, Y, groups=days)
    cut_short = GBDTRegressor(refit=False, cv=[(np.arange(490), splits[0][1])], **PLAIN)
    assert_same_forest(model, cut_short.fit(X, Y))


def test_a_ranker_holds_out_whole_queries():
    qid, grades = np.arange(900) // 10, to_classes(Y, 4)
    for cv in (3, GroupKFold(3)):
        model = GBDTRanker(cv=cv, **PLAIN).fit(X, grades, qid=qid)
        assert np.corrcoef(model.oof_prediction_, grades)[0, 1] > 0.4
    with pytest.raises(ValueError, match="query on both sides"):
        model.set_params(cv=KFold(3, shuffle=True)).fit(X, grades, qid=qid)


def test_groups_are_routed_only_on_request():
    groups, grid = np.arange(900) % 30, {"max_depth": [2]}
    model = GBDTRegressor(cv=GroupKFold(2), n_estimators=3)
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(model, grid, cv=GroupKFold(2), error_score="raise")
        with pytest.raises(ValueError, match="groups"):
            search.fit(X, Y, groups=groups)
        model.set_fit_request(groups=True)
        found = search.fit(X, Y, groups=groups).best_estimator_
    assert_same_forest(found, model.set_params(max_depth=2).fit(X, Y, groups=groups))


@pytest.mark.parametrize(
    ("params", "data", "message"),
    [
        ({"cv": KFold(3, shuffle=True)}, {"groups": np.arange(900) % 9}, "group on both sides"),
        ({"cv": 3}, {"X_val": X, "y_val": Y}, "cv and X_val"),
        ({}, {"groups": np.zeros(900)}, "one group"),
        ({}, {"groups": np.zeros(9)}, "groups"),
        ({}, {"groups": np.where(Y > 0, np.nan, Y)}, "groups"),
        ({"cv": [(np.arange(900), [])]}, {}, "No split of cv"),
    ],
)
def test_what_cannot_be_held_out_is_refused(params, data, message):
    with pytest.raises(ValueError, match=message):
        GBDTRegressor(**params).fit(X, Y, **data)
