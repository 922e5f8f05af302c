"""`preset="best"`: several members, weighted on held-out rows, as one model."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from gbdt_sk import GBDTClassifier, GBDTRanker, GBDTRegressor, load_model
from gbdt_sk._training import boosting, members
from gbdt_sk.callbacks import Checkpoint, TimeBudget
from tests.compare import assert_same_bits, assert_same_forest, forest_of, outputs
from tests.tables import shop, to_classes, uniform

FRAME, PARTS, NOISE = shop(900)
Y = sum(PARTS.values()) + NOISE
TRAIN, TEST = slice(600), slice(600, None)
NO_TEXT = FRAME.drop(columns="note")
QUICK = {"preset": "best", "learning_rate": 0.5, "n_iter_no_change": 3}


@pytest.fixture
def blends(monkeypatch):
    """The members and the weights of each sum that a fit makes. The model's is the last."""
    seen, blend = [], members.blend
    monkeypatch.setattr(members, "blend", lambda *given: seen.append(given) or blend(*given))
    return seen


def test_one_call_learns_from_dates_text_and_arithmetic(device, tmp_path):
    model = GBDTRegressor(device=device, **QUICK).fit(FRAME[TRAIN], Y[TRAIN])
    default = GBDTRegressor(learning_rate=0.5).fit(NO_TEXT[TRAIN], Y[TRAIN])
    assert model.score(FRAME[TEST], Y[TEST]) > 0.9 > 0.7 > default.score(NO_TEXT[TEST], Y[TEST])
    assert model.resolved_params_["derived_features"] == ["dates", "text", "arithmetic"]
    assert default.resolved_params_["derived_features"] is None

    rows = FRAME[TEST][:20]
    model.save_model(tmp_path / "model.json")
    for opened in (load_model(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert_same_bits(outputs(opened, rows), outputs(model, rows))
    np.testing.assert_allclose(model.shap_values(rows).sum(axis=1), model.predict(rows))
    np.testing.assert_allclose(
        model.shap_interaction_values(rows).sum(axis=1), model.shap_values(rows), atol=1e-12
    )
    stages = list(model.staged_predict(rows))
    assert len(stages) == model.n_iter_ == model.apply(rows).shape[1]
    np.testing.assert_array_equal(stages[-1], model.predict(rows))


def test_the_model_is_its_members_weighted_sum(blends):
    model = GBDTClassifier(**QUICK).fit(NO_TEXT, to_classes(Y, 3))
    (parts, weights), expected = blends[-1], model.decision_function(NO_TEXT)
    assert len(parts) > 1
    assert sum(weights) == pytest.approx(1)
    for part, weight in zip(parts, weights, strict=True):
        model._set_model(part)
        expected -= weight * model.decision_function(NO_TEXT)
    np.testing.assert_allclose(expected, 0, atol=1e-12)


def test_a_member_without_arithmetic_equals_a_fit_without_it(monkeypatch, device):
    runs, weigh = [], members.weigh_members
    monkeypatch.setattr(
        members, "weigh_members", lambda runner, each: runs.extend(each) or weigh(runner, each)
    )
    params = QUICK | {
        "random_cuts": 0,
        "colsample_bynode": 1,
        "cv": 2,
        "refit": False,
        "device": device,
    }
    GBDTRegressor(**params).fit(NO_TEXT, Y)
    GBDTRegressor(derived_features=["dates"], **params).fit(NO_TEXT, Y)
    assert len(runs) == 4 + 3
    first, hidden, without = (runs[at].models[0].forest for at in (0, 1, 4))
    assert first.feature.max() >= len(without.cuts)
    np.testing.assert_array_equal(hidden.feature, without.feature)
    np.testing.assert_array_equal(hidden.value, without.value)


def test_a_useless_member_gets_no_weight(monkeypatch, blends):
    monkeypatch.setattr(members, "_EXACT_CUTS", members._EXACT_CUTS | {"min_child_weight": 1e9})
    GBDTRegressor(**QUICK).fit(NO_TEXT, Y)
    assert all(part.resolved_params["min_child_weight"] < 1e9 for part in blends[-1][0])


def test_given_values_hold_in_every_member():
    model = GBDTRegressor(max_leaves=3, **QUICK).fit(NO_TEXT, Y)
    assert forest_of(model).tree_sizes.max() == 5
    assert GBDTRegressor(preset="best", n_estimators=7).fit(NO_TEXT, Y).n_iter_ == 7


def test_stumps_stay_additive():
    model = GBDTRegressor(max_depth=1, **QUICK).fit(NO_TEXT, Y)
    pairs = model.shap_interaction_values(NO_TEXT[:9])
    assert not (pairs * (1 - np.eye(pairs.shape[1]))).any()


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("cv", [2, TimeSeriesSplit(2)], ids=["folds", "time"])
def test_out_of_fold_predictions_are_the_sums(cv, refit):
    model = GBDTRegressor(cv=cv, refit=refit, target_encoding_above=3, **QUICK).fit(FRAME, Y)
    held_out = ~np.isnan(model.oof_prediction_)
    assert held_out.sum() == (900 if cv == 2 else 600)
    loss = mean_squared_error(Y[held_out], model.oof_prediction_[held_out])
    assert model.best_score_ == pytest.approx(loss)
    assert loss <= min(model.evals_result_["validation"]["squared_error"])
    assert pickle.loads(pickle.dumps(model)).score(FRAME, Y) > 0.85


@pytest.mark.parametrize("cv", [2, GroupKFold(2)], ids=["number", "splitter"])
def test_groups_keep_a_patients_notes_from_leaking(cv):
    patients = np.arange(len(FRAME)) // 6
    frame = FRAME.assign(note=FRAME["note"] + [f" ref{each} id{each}" for each in patients])
    y = uniform("patients", len(FRAME))[patients]
    model = GBDTRegressor(cv=cv, **QUICK)
    assert model.fit(frame, y, groups=patients).best_score_ > 0.9 * y.var()
    assert model.set_params(cv=2).fit(frame, y).best_score_ < 0.5 * y.var()


def test_a_splitters_own_groups_keep_notes_from_leaking():
    shops = np.arange(len(FRAME)) // 15
    frame = FRAME.assign(note=FRAME["note"] + [f" shop{each} at{each}" for each in shops])
    y = uniform("shops", len(FRAME))[shops]
    model = GBDTRegressor(cv=KFold(4), **QUICK).fit(frame, y)
    assert mean_squared_error(y, model.oof_prediction_) > 0.9 * y.var()


@pytest.mark.parametrize("cls", [GBDTRegressor, GBDTClassifier])
def test_whole_weights_are_repeats_in_a_tiny_table(cls):
    X, y = NO_TEXT[:120], Y[:120] if cls is GBDTRegressor else Y[:120] > 2
    counts = (uniform("counts", 120) * 4).astype(int)
    rows = np.repeat(np.arange(120), counts)
    weighted, repeated = cls(**QUICK).fit(X, y, counts), cls(**QUICK).fit(X.iloc[rows], y[rows])
    score = "predict" if cls is GBDTRegressor else "decision_function"
    np.testing.assert_allclose(getattr(weighted, score)(X), getattr(repeated, score)(X))


@pytest.mark.parametrize("saves", [False, True])
def test_a_time_budget_ends_any_stage_with_a_model(saves, monkeypatch, tmp_path):
    ticks, saving = SimpleNamespace(count=0), [Checkpoint(tmp_path / "fit")] if saves else []

    def tick():
        ticks.count += 1
        return ticks.count

    monkeypatch.setattr(boosting, "time", SimpleNamespace(monotonic=tick))
    monkeypatch.setattr("gbdt_sk._estimators.learning.time", boosting.time)
    GBDTRegressor(callbacks=[TimeBudget(1e9)], **QUICK).fit(NO_TEXT, Y)
    for budget in np.linspace(0, ticks.count - 5, 5):
        ticks.count = 0
        model = GBDTRegressor(callbacks=[TimeBudget(budget), *saving], **QUICK).fit(NO_TEXT, Y)
        assert ticks.count <= budget + 4
        assert model.score(NO_TEXT, Y) > (0.7 if budget else 0.1)


def test_a_checkpoint_resumes_in_a_later_member(tmp_path):
    rounds = []
    expected = GBDTRegressor(callbacks=[rounds.append], **QUICK).fit(FRAME, Y)
    n_rounds, seen = len(rounds), []
    checkpoint = Checkpoint(tmp_path / "fit", resume=True)
    stop = [checkpoint, lambda each: seen.append(each) or len(seen) == n_rounds - 3]
    GBDTRegressor(callbacks=stop, **QUICK).fit(FRAME, Y)
    assert_same_forest(GBDTRegressor(callbacks=stop, **QUICK).fit(FRAME, Y), expected)
    assert len(seen) == n_rounds


def test_the_progress_bar_counts_the_members(capsys):
    GBDTRegressor(verbose=1, **QUICK).fit(NO_TEXT, Y)
    shown = capsys.readouterr().err
    assert "1 of 4 |" in shown
    assert "4 of 4 |" in shown
    assert "refit " in shown


def test_a_large_table_has_two_members(monkeypatch):
    monkeypatch.setattr(members, "_MANY_ROWS", 800)
    rounds = []
    GBDTRegressor(callbacks=[rounds.append], **QUICK).fit(NO_TEXT, Y)
    assert sum(each.index == 0 for each in rounds) == 2


@pytest.mark.parametrize(
    ("model", "y", "more"),
    [
        (GBDTRegressor(loss="quantile", quantile=[0.2, 0.8]), Y, {}),
        (GBDTRegressor(loss="poisson"), np.rint(Y), {"offset": NOISE}),
        (
            GBDTRegressor(loss=lambda y, score: (score - y, 1 + 0 * y), eval_metric="rmse"),
            Y,
            {"sample_weight": NOISE},
        ),
        (GBDTRegressor(), np.column_stack([Y, -1e3 * Y]), {}),
        (GBDTRegressor(refit=True), Y, {"X_val": FRAME[:99], "y_val": Y[:99]}),
        (GBDTClassifier(eval_metric="roc_auc"), Y > 2, {}),
        (GBDTClassifier(), to_classes(Y, 5), {}),
        (GBDTRanker(early_stopping=True), to_classes(Y, 4), {"qid": np.arange(900) // 10}),
    ],
    ids=["quantiles", "offset", "custom", "targets", "validation", "metric", "vectors", "ranker"],
)
def test_every_kind_of_fit_gains(model, y, more):
    def score(estimator, X):
        given = {name: each[TRAIN] if len(each) == 900 else each for name, each in more.items()}
        given |= {"X_val": given["X_val"][X.columns]} if "X_val" in given else {}
        options = {name: more[name][TEST] for name in ("offset", "qid") if name in more}
        return estimator.fit(X[TRAIN], y[TRAIN], **given).score(X[TEST], y[TEST], **options)

    default = clone(model).set_params(**QUICK | {"preset": "accurate"})
    assert score(clone(model).set_params(**QUICK), FRAME) > score(default, NO_TEXT) + 0.03
