"""Monotonic and interaction constraints."""

import pickle

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from gbdt_sk import GBDTClassifier, GBDTRegressor, load_model
from gbdt_sk._losses import loss_names
from tests.compare import assert_same_forest, forest_of
from tests.tables import mixed_frame, numbers, uniform

FRAME, Y = mixed_frame(3000)
WAVY = Y + 2 * np.sin(5 * FRAME["x2"]) + 2 * np.cos(4 * FRAME["x1"].fillna(0))


@pytest.mark.parametrize("loss", [*loss_names("regressor"), "log_loss"])
@pytest.mark.parametrize(
    "params",
    [{}, {"preset": "plain", "reg_alpha": 2, "learning_rate": 0.8}, {"grow_policy": "symmetric"}],
)
def test_a_sweep_never_goes_against_its_direction(loss, params, device):
    cls, y = (GBDTClassifier, WAVY > 6) if loss == "log_loss" else (GBDTRegressor, np.exp(WAVY / 4))
    y = y / y.max() if loss == "cross_entropy" else y
    directions = {"x2": 1, "x1": -1}
    model = cls(loss=loss, n_estimators=30, monotonic_cst=directions, device=device, **params)
    predict = getattr(model.fit(FRAME, y), "decision_function", model.predict)
    rows = FRAME.iloc[np.repeat(np.arange(40), 60)]
    for name, direction in directions.items():
        sweeps = predict(rows.assign(**{name: np.tile(np.linspace(-3, 3, 60), 40)})).reshape(40, 60)
        steps = direction * np.diff(sweeps)
        assert steps.min() >= 0
        assert steps.max() > 0


@pytest.mark.parametrize(
    "constraint",
    [
        {"interaction_cst": [[0, 1], [1, 2]]},
        {"interaction_cst": "pairwise"},
        {"interaction_cst": "no_interactions"},
    ],
    ids=str,
)
def test_hist_gradient_boosting_grows_the_same_trees(constraint, device):
    X, y = numbers(4000, 5)
    X, shape = np.floor(X * 4), {"max_depth": 4} | constraint
    theirs = HistGradientBoostingRegressor(max_iter=8, min_samples_leaf=1, **shape).fit(X, y)
    ours = GBDTRegressor(preset="plain", n_estimators=8, reg_lambda=0, device=device, **shape)
    np.testing.assert_allclose(ours.fit(X, y).predict(X), theirs.predict(X), atol=1e-6)


def test_xgboost_grows_the_same_monotonic_trees(device):
    """HistGradientBoosting only estimates the gain of a step that a bound has cut short."""
    xgboost = pytest.importorskip("xgboost")
    X, y = numbers(4000, 5)
    X, directions, shape = np.floor(X * 4), (1, 0, -1, 1, 0), {"n_estimators": 8, "max_depth": 4}
    theirs = xgboost.XGBRegressor(monotone_constraints=directions, learning_rate=0.1, **shape)
    ours = GBDTRegressor(preset="plain", monotonic_cst=directions, device=device, **shape)
    np.testing.assert_allclose(ours.fit(X, y).predict(X), theirs.fit(X, y).predict(X), atol=1e-5)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("max_bin", [256, 999])
def test_missing_values_that_differ_either_way_make_a_sound_model(direction, max_bin, device):
    X = uniform(0, 3000, 1).copy()
    X[::3] = np.nan
    y = 5.0 * np.isnan(X[:, 0])
    model = GBDTRegressor(
        preset="plain", monotonic_cst=[direction], max_bin=max_bin, n_estimators=30, device=device
    )
    found = pickle.loads(pickle.dumps(model.fit(X, y))).predict(X)
    assert np.mean((found - y) ** 2) == pytest.approx(
        model.evals_result_["train"]["squared_error"][-1]
    )
    assert model.score(X, y) > 0.98


def paths(model):
    """Return the set of features above each leaf."""
    forest = forest_of(model)
    above = {root: frozenset() for root in forest.roots()}
    for node, left in enumerate(forest.left_children()):
        if left != node:
            above[left] = above[left + 1] = above.pop(node) | {int(forest.feature[node])}
    return set(above.values())


def test_paths_stay_within_a_group_among_many(device):
    X, y = numbers(2000, 6)
    groups = [[5]] * 70 + [{0, 1}, (1, 2)]
    found = paths(GBDTRegressor(n_estimators=60, interaction_cst=groups, device=device).fit(X, y))
    assert {each for each in found if len(each) > 1} == set(
        map(frozenset, [{0, 1}, {1, 2}, {3, 4}])
    )


def test_names_are_positions_and_are_saved(tmp_path):
    named = GBDTRegressor(n_estimators=4, monotonic_cst={"x2": 1}, interaction_cst=[{"x0", "x1"}])
    placed = GBDTRegressor(n_estimators=4, monotonic_cst=np.eye(26)[2], interaction_cst=[[0, 1]])
    assert_same_forest(named.fit(FRAME, Y), placed.fit(FRAME, Y))
    named.save_model(tmp_path / "model.json")
    loaded = load_model(tmp_path / "model.json")
    assert (loaded.monotonic_cst, loaded.interaction_cst) == ({"x2": 1}, [["x0", "x1"]])


def test_what_cannot_be_monotonic_is_refused():
    with pytest.raises(ValueError, match=r"monotonic_cst.*'colour'"):
        GBDTRegressor(monotonic_cst={"colour": 1}).fit(FRAME, Y)
    with pytest.raises(ValueError, match=r"monotonic_cst.*two classes"):
        GBDTClassifier(monotonic_cst={"x0": 1}).fit(FRAME, np.arange(len(Y)) % 3)
