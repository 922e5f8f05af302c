"""What a fitted estimator returns."""

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from gbdt_sk import GBDTClassifier, GBDTRegressor
from tests.compare import assert_same_bits, forest_of, outputs
from tests.tables import mixed_frame, numbers, to_classes

FRAME, Y = mixed_frame(1200)


def fit(n_classes, n_estimators=6, **params):
    cls = GBDTClassifier if n_classes else GBDTRegressor
    model = cls(preset="plain", n_estimators=n_estimators, **params)
    return model.fit(FRAME, to_classes(Y, n_classes) if n_classes else Y)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_each_stage_is_the_shorter_model(n_classes, device, monkeypatch):
    monkeypatch.setattr("gbdt_sk._predict.forest._STAGED_LEAVES", 4 * len(Y))
    model = fit(n_classes, device=device)
    for rounds in (1, 5, 6):
        expected = outputs(fit(n_classes, rounds), FRAME)
        del expected["apply"]
        stages = {name: list(getattr(model, f"staged_{name}")(FRAME)) for name in expected}
        assert {len(each) for each in stages.values()} == {6}
        assert_same_bits({name: each[rounds - 1] for name, each in stages.items()}, expected)


@pytest.mark.parametrize(
    ("n_classes", "shape"), [(0, (1200, 6)), (2, (1200, 6)), (3, (1200, 6, 3))]
)
def test_apply_gives_the_leaves_that_make_the_score(n_classes, shape, device):
    model = fit(n_classes, device=device)
    leaves, forest = model.apply(FRAME), forest_of(model)
    assert leaves.shape == shape
    nodes = leaves + forest.roots().reshape(shape[1:])
    assert (forest.feature[nodes] == -1).all()
    scores = getattr(model, "decision_function", model.predict)(FRAME)
    np.testing.assert_allclose(forest.value[nodes].sum(axis=1) + forest.base_scores, scores)


def test_rows_are_predicted_alike_in_any_batch(device, monkeypatch):
    model = fit(3, device=device)
    whole = outputs(model, FRAME)
    assert_same_bits(outputs(model, FRAME.iloc[7:8]), {k: v[7:8] for k, v in whole.items()})
    small = {"cpu": "cpu.tables._BLOCK_CELLS", "cuda": "cuda.backend._PREDICTION_BYTES"}[device]
    monkeypatch.setattr(f"gbdt_sk._backends.{small}", 20_000)
    assert_same_bits(outputs(model.set_params(n_jobs=1), FRAME), whole)


def test_results_belong_to_the_caller(device):
    model = fit(3, device=device)
    expected = {name: result.copy() for name, result in outputs(model, FRAME).items()}
    for result in [*outputs(model, FRAME).values(), model.feature_importances_]:
        assert type(result) is np.ndarray
        result[:] = 0
    for stage in model.staged_decision_function(FRAME):
        last = stage.copy()
        stage[:] = 0
    assert_same_bits(outputs(model, FRAME), expected)
    assert np.array_equal(last, expected["decision_function"])


def test_feature_importances():
    X, _ = numbers(2000, 4)
    model = GBDTRegressor(preset="plain").fit(X, 2 * X[:, 2] + X[:, 0])
    np.testing.assert_allclose(model.feature_importances_, [0.2, 0, 0.8, 0], atol=0.02)
    assert model.fit(X, np.full(2000, 3.5)).feature_importances_.tolist() == [0, 0, 0, 0]
    assert set(model.predict(X)) == {3.5}


def test_an_unfitted_estimator_says_so():
    model = GBDTClassifier()
    for use in (model.apply, model.staged_predict, model.save_model):
        with pytest.raises(NotFittedError):
            use(FRAME)
    assert not hasattr(model, "feature_importances_")


def test_a_refit_forgets_the_old_column_names():
    model = fit(0)
    assert model.feature_names_in_.tolist() == list(FRAME)
    assert not hasattr(model.fit(*numbers(50, 2)), "feature_names_in_")
