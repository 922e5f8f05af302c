"""Early stopping, the history and the progress bar."""

import numpy as np
import pytest
from sklearn.metrics import log_loss, mean_squared_error

from gbdt_sk import GBDTClassifier, GBDTRegressor, load_model
from gbdt_sk._backends.sampling import sample_rows
from gbdt_sk._peers import RowPartition
from gbdt_sk._training.holdout import deal_rows
from tests.compare import assert_same_forest
from tests.tables import numbers, to_classes, uniform

X, Y = numbers(1500, 6)
WEIGHTS = 0.5 + uniform(1, 1500)
LONG_STEPS = {"preset": "plain", "learning_rate": 0.8}
OVERFITS = LONG_STEPS | {"n_iter_no_change": 4}


def with_validation(model, y=Y):
    held = {"X_val": X[1000:], "y_val": y[1000:], "sample_weight_val": WEIGHTS[1000:]}
    return model.fit(X[:1000], y[:1000], WEIGHTS[:1000], **held)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_best_round_is_kept(n_classes, device, tmp_path):
    cls, y = (GBDTClassifier, to_classes(Y, n_classes)) if n_classes else (GBDTRegressor, Y)
    name, metric = ("log_loss", log_loss) if n_classes else ("squared_error", mean_squared_error)
    model = with_validation(cls(device=device, **OVERFITS), y)
    losses = model.evals_result_["validation"][name]
    assert model.n_iter_ == np.argmin(losses) + 1 == len(losses) - 4
    assert model.best_score_ == min(losses)
    shorter = cls(n_estimators=model.n_iter_, **LONG_STEPS).fit(X[:1000], y[:1000], WEIGHTS[:1000])
    assert_same_forest(model, shorter)

    model.save_model(tmp_path / "model.json")
    loaded = load_model(tmp_path / "model.json")
    stages = list((loaded.staged_predict_proba if n_classes else loaded.staged_predict)(X))
    for part, rows in {"train": slice(1000), "validation": slice(1000, None)}.items():
        expected = [metric(y[rows], each[rows], sample_weight=WEIGHTS[rows]) for each in stages]
        np.testing.assert_allclose(loaded.evals_result_[part][name][: len(stages)], expected, 1e-11)
    assert loaded.best_score_ == pytest.approx(expected[-1], rel=1e-11)


def test_validation_rows_are_scored_even_with_stopping_off():
    model = with_validation(GBDTRegressor(n_estimators=40, early_stopping=False, **LONG_STEPS))
    assert model.n_iter_ == len(model.evals_result_["validation"]["squared_error"]) == 40
    assert model.best_score_ is None


@pytest.mark.parametrize(
    ("params", "n_rows", "stops"),
    [
        ({}, 30, True),
        ({}, 29, False),
        ({"refit": False}, 500, True),
        ({"refit": False}, 499, False),
        ({"n_estimators": 30}, 1500, False),
        ({"n_estimators": 30, "early_stopping": True}, 499, True),
        ({"preset": "plain"}, 1500, False),
    ],
)
def test_when_rows_are_held_out(params, n_rows, stops):
    model = GBDTRegressor(**params).fit(X[:n_rows], Y[:n_rows])
    assert model.resolved_params_["early_stopping"] is stops
    assert ("validation" in model.evals_result_) is stops
    rounds = model.resolved_params_["n_estimators"]
    assert model.n_iter_ <= rounds if stops else model.n_iter_ == rounds


def test_held_out_rows_do_not_train():
    held = deal_rows(7, RowPartition.alone(len(Y)), None, 0.2, 1, None) == 0
    params = {"validation_fraction": 0.2, "early_stopping": True, "random_state": 7, **OVERFITS}
    explicit = GBDTRegressor(random_state=7, **OVERFITS).fit(
        X[~held], Y[~held], X_val=X[held], y_val=Y[held]
    )
    assert held.sum() == 300
    assert_same_forest(GBDTRegressor(**params).fit(X, Y), explicit)


def test_the_split_is_stratified_and_leaves_every_class_in_training():
    labels = np.repeat([0, 1, 2, 3], [900, 90, 2, 1])
    held = deal_rows(0, RowPartition.alone(len(labels)), None, 0.9, 1, labels) == 0
    assert np.bincount(labels[held], minlength=4).tolist() == [810, 81, 1, 0]
    with pytest.raises(ValueError, match="early_stopping"):
        GBDTClassifier(early_stopping=True).fit(X[:2], [0, 1])


def test_tol_is_relative():
    def rounds(factor, tol):
        return with_validation(GBDTRegressor(preset="plain", tol=tol), Y * factor).n_iter_

    assert rounds(2.0**-40, 0.3) == rounds(2.0**40, 0.3) < rounds(1, 0)


def test_the_sample_for_cuts_has_one_row_of_each_span():
    rows = sample_rows(0, RowPartition.alone(10_000), 1000)
    assert (rows // 10).tolist() == list(range(1000))
    assert set(rows % 10) == set(range(10))


def test_the_progress_bar_shows_the_losses(capsys):
    with_validation(GBDTRegressor(n_estimators=5))
    assert capsys.readouterr() == ("", "")
    model = with_validation(GBDTRegressor(n_estimators=5, verbose=1))
    shown = capsys.readouterr().err
    assert "5/5" in shown
    assert f"validation squared_error={model.best_score_:.5g}" in shown
