"""The refit on all rows, and what the default preset leaves as it was given."""

import time

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import log_loss

from gbdt_sk import GBDTClassifier, GBDTRegressor
from gbdt_sk.callbacks import Callback, Checkpoint, LearningRateSchedule, TimeBudget
from tests.compare import assert_same_forest, forest_of
from tests.tables import ids, numbers, to_classes, uniform

X, Y = numbers(1200, 6)
STOPS = {"early_stopping": True, "validation_fraction": 0.2, "n_iter_no_change": 5}


def plain(**params):
    return GBDTRegressor(**{"preset": "plain", "learning_rate": 0.2} | params)


@pytest.mark.parametrize("stride", [1, 3])
def test_it_is_a_fit_on_all_rows_for_rounds_in_proportion(stride, device):
    model = plain(n_estimators=999, refit=True, refit_stride=stride, device=device, **STOPS).fit(
        X, Y
    )
    stopped = plain(n_estimators=999, learning_rate=0.2 * stride, **STOPS).fit(X, Y)
    assert model.n_iter_ == round(stopped.n_iter_ * stride / 0.8) < 999
    assert_same_forest(model, plain(n_estimators=model.n_iter_).fit(X, Y))
    assert (model.evals_result_, model.best_score_) == (stopped.evals_result_, stopped.best_score_)
    assert model.resolved_params_["learning_rate"] == 0.2


def test_it_never_passes_n_estimators():
    assert plain(n_estimators=7, refit=True, refit_stride=3, **STOPS).fit(X, Y).n_iter_ == 7


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_after_x_val_it_is_a_fit_on_both_tables(form, device):
    data = {"X": form(X[:900]), "y": Y[:900], "X_val": form(X[900:]), "y_val": Y[900:]}
    model = plain(n_estimators=999, refit=True, device=device).fit(**data)
    stopped = plain(n_estimators=999).fit(**data)
    assert model.n_iter_ == round(stopped.n_iter_ * 4 / 3) < 999
    assert_same_forest(model, plain(n_estimators=model.n_iter_).fit(X, Y))
    assert model.best_score_ == stopped.best_score_


def test_after_x_val_it_learns_categories_that_only_those_rows_have():
    frame = pd.DataFrame({3: X[:, 0], 5: np.where(np.arange(1200) < 1100, "old", "new")})
    y = Y + 50 * (frame[5] == "new")
    model = GBDTRegressor(refit=True, n_estimators=30)
    model.fit(frame[:900], y[:900], X_val=frame[900:][[5, 3]], y_val=y[900:])
    assert model.predict(frame[1100:]).min() > 10 + model.predict(frame[:1100]).max()


def test_given_rounds_are_grown_exactly_once():
    seen = []
    model = GBDTRegressor(n_estimators=100, callbacks=[lambda round: seen.append(round.index)])
    assert model.fit(X, Y).n_iter_ == len(model.evals_result_["train"]["squared_error"]) == 100
    assert seen == list(range(100))


@pytest.mark.parametrize(
    "params", [{"learning_rate": 0.3}, {"callbacks": [LearningRateSchedule([0.3])]}], ids=str
)
def test_a_given_rate_is_the_rate_of_both_fits(params):
    model = GBDTClassifier(**params).fit(X, to_classes(Y, 3))
    resolved = model.resolved_params_
    assert resolved["refit"]
    assert (resolved["refit_stride"], resolved["refit_shrink"]) == (1, False)
    again = resolved | {
        "learning_rate": 0.3,
        "n_estimators": model.n_iter_,
        "early_stopping": False,
    }
    again |= dict.fromkeys(["n_iter_no_change", "validation_fraction", "refit"], "auto")
    assert_same_forest(model, GBDTClassifier(**again).fit(X, to_classes(Y, 3)))


def test_shrinking_tempers_an_overconfident_model(device):
    table, y = numbers(4000, 6)
    y, params = to_classes(y, 3), {"learning_rate": 1.0, "max_depth": 12, "device": device}
    whole, shrunk = (
        GBDTClassifier(preset="plain", refit=True, refit_shrink=shrink, **STOPS | params).fit(
            table[:2000], y[:2000]
        )
        for shrink in (False, True)
    )
    share = forest_of(shrunk).value.max() / forest_of(whole).value.max()
    np.testing.assert_allclose(forest_of(shrunk).value, share * forest_of(whole).value)
    losses = [log_loss(y[2000:], each.predict_proba(table[2000:])) for each in (shrunk, whole)]
    assert 0.7 <= share < 1
    assert losses[0] < losses[1]


def test_shrinking_is_refused_for_a_custom_loss():
    model = plain(loss=lambda y, raw: (raw - y, y * 0 + 1), refit=True, refit_shrink=True, **STOPS)
    with pytest.raises(ValueError, match="refit_shrink"):
        model.fit(X, Y)


def test_a_callback_sees_only_the_stopping_run_and_may_end_the_fit_there():
    seen = []
    model = plain(refit=True, callbacks=[lambda round: seen.append(round.index)], **STOPS).fit(X, Y)
    assert seen == list(range(len(model.evals_result_["validation"]["squared_error"])))
    ended = plain(refit=True, callbacks=[lambda round: round.index == 3], **STOPS).fit(X, Y)
    assert_same_forest(ended, plain(n_estimators=4, **STOPS).fit(X, Y))


def test_a_budget_that_ends_in_the_refit_gives_the_stopped_model(monkeypatch):
    class Clock(Callback):
        n_starts = 0

        def learning_rate(self, index, rate):
            self.n_starts += index == 0
            return rate

    clock, real = Clock(), time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real() + 1e6 * (clock.n_starts == 2))
    model = plain(refit=True, callbacks=[clock, TimeBudget(1e5)], **STOPS).fit(X, Y)
    assert clock.n_starts == 2
    assert_same_forest(model, plain(**STOPS).fit(X, Y))


def test_a_checkpoint_resumes_the_default_recipe(tmp_path, device):
    table, y = ids(1500)
    params = {"categorical_features": [0, 1, 2], "device": device}
    saving = Checkpoint(tmp_path / "fit", resume=True)
    GBDTRegressor(callbacks=[saving, lambda round: round.index == 8], **params).fit(table, y)
    resumed = GBDTRegressor(callbacks=[saving], **params).fit(table, y)
    assert_same_forest(resumed, GBDTRegressor(**params).fit(table, y))


def test_a_misread_column_is_reported_once():
    frame = pd.DataFrame({"price": [f"{value:.1f}".replace(".", ",") for value in X[:, 0]]})
    with pytest.warns(UserWarning, match="price") as caught:
        assert GBDTRegressor().fit(frame, Y).resolved_params_["refit"]
    assert len(caught) == 1


def test_a_budget_spreads_both_fits_over_several_jobs(tmp_path):
    params = {"n_estimators": 12, "refit": True, "refit_stride": 3, **STOPS}
    callbacks = [Checkpoint(tmp_path / "fit", resume=True), TimeBudget(0)]
    jobs = [plain(callbacks=callbacks, **params).fit(X, Y) for _ in range(4 + 12)]
    assert jobs[-2].n_iter_ == 4
    assert_same_forest(jobs[-1], plain(**params).fit(X, Y))


def test_a_warm_start_does_not_shrink_the_rounds_before_it():
    model = GBDTClassifier().fit(X, to_classes(Y, 3))
    before = forest_of(model).value
    model.set_params(warm_start=True).fit(X, to_classes(Y, 3)[::-1])
    np.testing.assert_array_equal(forest_of(model).value[: len(before)], before)


def test_a_stride_is_refused_with_a_schedule():
    with pytest.raises(ValueError, match="refit_stride"):
        GBDTRegressor(refit_stride=2, callbacks=[LearningRateSchedule([0.1])]).fit(X, Y)


def test_a_long_refit_takes_longer_steps(monkeypatch):
    X, y = numbers(1500, 4)
    y = y + 4 * uniform("more noise", 1500)
    usual = GBDTRegressor(max_leaves=4).fit(X, y)
    monkeypatch.setattr("gbdt_sk._training.accurate._MAX_REFIT_ROUNDS", usual.n_iter_ * 6 // 10)
    shorter = GBDTRegressor(max_leaves=4).fit(X, y)
    assert shorter.n_iter_ <= 0.6 * usual.n_iter_
    lengths = [each.n_iter_ * each.resolved_params_["learning_rate"] for each in (usual, shorter)]
    assert lengths[0] == pytest.approx(lengths[1], rel=0.01)
    assert_same_forest(GBDTRegressor(**shorter.resolved_params_).fit(X, y), shorter)
