"""gbdt_sk.callbacks."""

import os
from contextlib import ExitStack

import numpy as np
import pytest
from sklearn.base import clone

from gbdt_sk import GBDTClassifier, GBDTRanker, GBDTRegressor, LinearBooster, load_model
from gbdt_sk._model.files import read_file, write_file
from gbdt_sk.callbacks import Callback, Checkpoint, LearningRateSchedule, TimeBudget
from gbdt_sk.exceptions import ModelFormatError
from tests.compare import assert_same_model, digest
from tests.families import FAMILIES
from tests.tables import mixed_frame, numbers, to_classes

X, Y = numbers(1500, 5)
FRAME, FRAME_Y = mixed_frame(1500)


class KilledError(Exception):
    pass


def killer(last):
    def kill(round):
        if round.index == last:
            raise KilledError

    return kill


@pytest.fixture(params=FAMILIES)
def regressor(request):
    return FAMILIES[request.param][0]


def test_a_callback_sees_each_round_and_may_stop(regressor, device):
    seen = []

    class Stop(Callback):
        def after_round(self, round):
            return round.metrics["validation"]["mae"] > 0 and round.index == 2

    params = {"learning_rate": 0.1, "early_stopping": False, "eval_metric": "mae", "device": device}
    model = regressor(n_estimators=9, callbacks=[Stop(), lambda r: seen.append(r) or 1], **params)
    model.fit(X, Y, X_val=X[:99], y_val=Y[:99])
    assert [(each.index, each.n_estimators) for each in seen] == [(0, 9), (1, 9), (2, 9)]
    assert [each.metrics["train"]["mae"] for each in seen] == model.evals_result_["train"]["mae"]
    assert_same_model(model, regressor(n_estimators=3, **params).fit(X, Y))


@pytest.mark.parametrize("cv", [None, 3])
def test_a_function_stops_a_fit_whose_next_round_is_under_way(cv, device):
    class Stop(Callback):  # for which each round waits
        def after_round(self, round):
            return round.index == 6

    X, y = numbers(9000, 8)
    params = {"learning_rate": 0.1, "early_stopping": False, "cv": cv, "device": device}
    seen = []
    model = GBDTRegressor(n_estimators=50, n_jobs=4, **params)
    model.set_params(callbacks=[seen.append, lambda round: round.index == 6]).fit(X, y)
    expected = clone(model).set_params(n_jobs=1, callbacks=[Stop()]).fit(X, y)
    assert_same_model(model, expected)
    assert len(seen) == 7
    losses = expected.evals_result_["train"]["squared_error"]
    assert [each.metrics["train"]["squared_error"] for each in seen] == losses


@pytest.mark.parametrize(
    "rates", [[0.5, 0.25], np.array([0.5, 0.25]), lambda i: 0.25 if i else 0.5]
)
def test_a_schedule_equals_warm_starts_at_its_rates_in_every_fit(regressor, rates, device):
    steps = regressor(n_estimators=1, learning_rate=0.5, warm_start=True).fit(X, Y)
    steps.set_params(n_estimators=4, learning_rate=0.25).fit(X, Y)
    model = regressor(n_estimators=4, callbacks=[LearningRateSchedule(rates)], device=device)
    for each in (model, model, clone(model)):
        assert_same_model(each.fit(X, Y), steps)


def test_a_time_budget_counts_from_each_fit(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])

    def tick(round):
        clock[0] += 1

    model = GBDTRegressor(n_estimators=50, callbacks=[tick, TimeBudget(4.5)])
    assert [model.fit(X, Y).n_iter_ for _ in range(2)] == [5, 5]


STOPS = {"early_stopping": True, "learning_rate": 0.9, "n_iter_no_change": 6, "n_estimators": 40}
RESUMED = {
    "classes": (GBDTClassifier(n_estimators=12), {"y": to_classes(FRAME_Y, 3)}),
    "stopping": (GBDTRegressor(**STOPS), {"y": FRAME_Y, "offset": FRAME_Y / 9}),
    "targets": (GBDTRegressor(loss="huber", **STOPS), {"y": np.column_stack([FRAME_Y, 1e3 * Y])}),
    "ranker": (GBDTRanker(**STOPS), {"y": to_classes(FRAME_Y, 4), "qid": np.arange(1500) % 70}),
}


@pytest.mark.parametrize("name", RESUMED)
def test_a_killed_fit_resumes_to_the_same_bits(name, device, tmp_path):
    model, data = RESUMED[name]
    whole = clone(model).set_params(device="cpu").fit(FRAME, **data)
    n_run = len(next(iter(whole.evals_result_["train"].values())))
    checkpoint, seen = Checkpoint(tmp_path / "fit", every=2, resume=True), []
    for last in (3, n_run - 1):  # the second is past the best round
        with pytest.raises(KilledError):
            clone(model).set_params(callbacks=[checkpoint, killer(last)], device=device).fit(
                FRAME, **data
            )
    for _ in range(2):  # the second finds no round left
        resumed = clone(model).set_params(callbacks=[checkpoint, lambda r: seen.append(r)])
        assert digest(resumed.fit(FRAME, **data), FRAME) == digest(whole, FRAME)
        assert resumed.best_score_ == whole.best_score_
    assert 1 <= len(seen) <= 2


@pytest.mark.parametrize(
    ("params", "data", "cause"),
    [
        ({"max_depth": 2}, {}, "max_depth"),
        ({"n_estimators": 2}, {}, "n_estimators"),
        ({"random_state": 1}, {}, "random_state"),
        ({"monotonic_cst": {0: 1}}, {}, "constraints"),
        ({"eval_metric": "mae"}, {}, "eval_metric"),
        ({}, {"X": np.where(X[700, 3] == X, 0, X)}, "the data"),
        ({}, {"y": Y + 1}, "the data"),
        ({}, {"sample_weight": np.full(1500, 2)}, "the data"),
    ],
)
def test_another_fits_checkpoint_is_refused_and_kept(params, data, cause, tmp_path):
    path = tmp_path / "fit"
    model = GBDTRegressor(preset="plain", n_estimators=3, callbacks=[Checkpoint(path, resume=True)])
    model.fit(X, Y)
    saved = path.read_bytes()
    with pytest.raises(ValueError, match=f"another fit.*{cause}"):
        model.set_params(**params).fit(**{"X": X, "y": Y} | data)
    assert path.read_bytes() == saved
    model.set_params(callbacks=[Checkpoint(path)]).fit(**{"X": X, "y": Y} | data)
    assert path.read_bytes() != saved


def test_a_checkpoint_that_another_program_has_open_does_not_end_the_fit(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError(13, "Access is denied")

    path, model = tmp_path / "fit", GBDTRegressor(n_estimators=6, early_stopping=True)
    model.set_params(callbacks=[Checkpoint(path, every=2)]).fit(X, -Y)
    saved = {each: each.read_bytes() for each in tmp_path.iterdir()}
    with ExitStack() as stack:
        for each in saved:
            stack.enter_context(each.open("rb"))
        if os.name != "nt":  # where that alone is enough
            monkeypatch.setattr(os, "replace", refuse)
        with pytest.warns(UserWarning, match="checkpoint was not saved"):
            model.fit(X, Y)
    assert path.read_bytes() == saved[path]
    assert_same_model(model, clone(model).set_params(callbacks=None).fit(X, Y))


def test_a_drawn_seed_is_taken_from_the_checkpoint(tmp_path):
    checkpoint = Checkpoint(tmp_path / "fit", resume=True)
    model = GBDTRegressor(
        n_estimators=3, learning_rate=0.1, random_state=None, callbacks=[checkpoint]
    )
    seed = model.fit(X, Y).resolved_params_["random_state"]
    longer = GBDTRegressor(n_estimators=6, learning_rate=0.1, random_state=seed).fit(X, Y)
    assert_same_model(model.set_params(n_estimators=6).fit(X, Y), longer)


def test_a_damaged_checkpoint_is_refused(tmp_path):
    path = tmp_path / "fit"
    model = GBDTRegressor(callbacks=[Checkpoint(path, resume=True)], **STOPS).fit(X, Y)
    with pytest.raises(ModelFormatError, match="is a checkpoint"):
        load_model(path)
    saved, document = path.read_text(), read_file(path)
    document["best"]["index"] = 999
    write_file(path, document)
    damaged = {
        "best round is out of range": path.read_text(),
        "truncated": saved[:-9],
        "checksum": saved.replace('"the data":"', '"the data":"0'),
    }
    for cause, text in damaged.items():
        path.write_text(text)
        with pytest.raises(ModelFormatError, match=cause):
            model.fit(X, Y)


@pytest.mark.parametrize(
    ("cls", "make", "cause"),
    [
        (GBDTRegressor, lambda: LearningRateSchedule([0.1, -1]), "round 1 the learning rate -1"),
        (GBDTRegressor, lambda: LearningRateSchedule([]), "rates"),
        (GBDTRegressor, lambda: TimeBudget(-1), "seconds"),
        (GBDTRegressor, lambda: Checkpoint("fit", every=0), "every"),
        (GBDTRegressor, lambda: Checkpoint("no such folder/fit"), "Cannot write"),
        (LinearBooster, lambda: LearningRateSchedule([2]), "learning rate 2"),
        (LinearBooster, lambda: Checkpoint("fit"), "only the tree estimators"),
    ],
)
def test_bad_callbacks_are_named(cls, make, cause):
    with pytest.raises((ValueError, OSError), match=cause):
        cls(callbacks=[make()]).fit(X, Y)
