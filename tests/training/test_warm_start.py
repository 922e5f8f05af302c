"""Adding rounds to a fitted forest."""

import pickle

import numpy as np
import pytest

from gbdt_sk import GBDTClassifier, GBDTRegressor, load_model
from gbdt_sk._model.files import read_file, write_file
from gbdt_sk.exceptions import ModelFormatError
from tests.compare import assert_same_forest
from tests.tables import mixed_frame, numbers, to_classes, uniform

FRAME, Y = mixed_frame(2000)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("has_offset", [False, True])
def test_ten_and_ten_rounds_are_twenty(n_classes, has_offset, device):
    cls, y = (GBDTClassifier, to_classes(Y, n_classes)) if n_classes else (GBDTRegressor, Y)
    data = {"X": FRAME, "y": y, "sample_weight": 1 + uniform(0, 2000)}
    if has_offset:
        data["offset"] = uniform(1, 2000, 3 if n_classes == 3 else 1)
    params = {"learning_rate": 0.2, "subsample": 0.6, "colsample_bytree": 0.7}
    first = cls(n_estimators=10, warm_start=True, random_state=None, **params).fit(**data)
    resumed = pickle.loads(pickle.dumps(first)).set_params(n_estimators=20, device=device)
    whole = cls(n_estimators=20, random_state=first.resolved_params_["random_state"], **params)
    assert_same_forest(resumed.fit(**data), whole.fit(**data))
    assert resumed.evals_result_ == whole.evals_result_


def test_new_rows_keep_the_old_trees_and_the_choices(tmp_path):
    first = GBDTRegressor(n_estimators=20, warm_start=True).fit(FRAME[:800], Y[:800])
    first.save_model(tmp_path / "model.json")
    model = load_model(tmp_path / "model.json").set_params(n_estimators=60)
    new_rows = FRAME[800:].assign(colour="a")
    model.fit(new_rows, Y[800:])
    assert model.resolved_params_ == first.resolved_params_ | {"n_estimators": 60}
    assert np.array_equal(list(model.staged_predict(FRAME))[19], first.predict(FRAME))
    assert model.score(new_rows, Y[800:]) > first.score(new_rows, Y[800:]) + 0.2


def test_a_stopped_fit_goes_on_from_its_best_round():
    model = GBDTRegressor(warm_start=True, learning_rate=0.5, n_iter_no_change=2).fit(FRAME, Y)
    best, losses = model.n_iter_, model.evals_result_["train"]["squared_error"]
    model.set_params(n_estimators=best + 2, early_stopping=True, n_iter_no_change=9).fit(FRAME, Y)
    assert model.evals_result_["train"]["squared_error"] == losses


@pytest.mark.parametrize(
    ("params", "shift", "cause"),
    [({}, 1, "new labels"), ({"max_bin": 16}, 0, "max_bin"), ({"n_estimators": 2}, 0, "the total")],
)
def test_what_is_refused(params, shift, cause):
    y = to_classes(Y, 3)
    model = GBDTClassifier(n_estimators=3, warm_start=True).fit(FRAME, y)
    with pytest.raises(ValueError, match=cause):
        model.set_params(**{"n_estimators": 5} | params).fit(FRAME, y + shift)
    assert model.n_iter_ == 3


def test_a_file_with_impossible_choices_is_refused(tmp_path):
    path = tmp_path / "model.json"
    GBDTRegressor(n_estimators=1).fit(FRAME, Y).save_model(path)
    document = read_file(path)
    document["model"]["resolved_params"]["max_leaves"] = -5
    write_file(path, document)
    with pytest.raises(ModelFormatError, match="max_leaves"):
        load_model(path)


@pytest.mark.parametrize("offsets", [(1, None), (None, 1)])
def test_an_offset_cannot_come_or_go(offsets):
    X, y = numbers(100, 2)
    model = GBDTRegressor(n_estimators=1, warm_start=True).fit(X, y, offset=offsets[0])
    with pytest.raises(ValueError, match="offset must be given if"):
        model.set_params(n_estimators=2).fit(X, y, offset=offsets[1])
