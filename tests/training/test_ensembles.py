"""Rounds of several trees, and dropout."""

import numpy as np
import pytest

from gbdt_sk import GBDTClassifier, GBDTRegressor
from gbdt_sk.callbacks import Checkpoint
from tests.compare import assert_same_forest
from tests.tables import numbers, to_classes

X, Y = numbers(3000, 6)
VALIDATION = {"X_val": X[2000:], "y_val": Y[2000:]}


def fit(device="cpu", **params):
    return GBDTRegressor(preset="plain", device=device, **params).fit(
        X[:2000], Y[:2000], **VALIDATION
    )


def test_a_rounds_trees_share_their_gradients(device):
    with pytest.warns(UserWarning, match="a round's trees are all the same"):
        forests = fit(device, n_estimators=3, num_parallel_tree=4)
    np.testing.assert_allclose(forests.predict(X), fit(n_estimators=3).predict(X), atol=1e-9)


def test_a_random_forest_beats_its_one_tree(device):
    params = {"n_estimators": 1, "learning_rate": 1, "max_depth": 12, "reg_lambda": 0}
    params |= {"subsample": 0.6, "colsample_bynode": 0.7}
    assert fit(device, num_parallel_tree=30, **params).best_score_ < 0.6 * fit(**params).best_score_


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_a_round_is_all_its_trees(strategy):
    params = {
        "num_parallel_tree": 2,
        "subsample": 0.5,
        "multi_strategy": strategy,
        "preset": "plain",
    }
    model, short = (
        GBDTClassifier(n_estimators=n, **params).fit(X, to_classes(Y, 3)) for n in (4, 2)
    )
    stages, table = list(model.staged_predict_proba(X)), model.get_tree_table()
    assert (model.n_iter_, len(stages), model.apply(X).shape) == (4, 4, (3000, 8, 3))
    assert np.array_equal(stages[1], short.predict_proba(X))
    assert (table["tree"].max(), table["round"].max(), table["output"].max()) == (23, 3, 2)
    np.testing.assert_allclose(model.shap_values(X[:9]).sum(1), model.decision_function(X[:9]))
    assert_same_forest(
        short.set_params(warm_start=True, n_estimators=4).fit(X, to_classes(Y, 3)), model
    )


def test_dropout_shares_a_step_between_the_dropped_trees_and_the_new_one(device):
    """One stump fits these rows exactly, so every tree is a multiple of it."""
    sides, weights, n_dropouts = np.array([[0.0], [1.0]]), [], 0
    params = {"preset": "plain", "drop_rate": 1, "reg_lambda": 0, "device": device}
    for n_rounds in range(1, 9):
        table = GBDTRegressor(n_estimators=n_rounds, **params).fit(sides, [-1, 1]).get_tree_table()
        found = table["value"][table["node"] == 2]
        if np.allclose(found[:-1], weights):
            weights = [*weights, 0.1 * (1 - sum(weights))]
        else:
            count, n_dropouts = len(weights), n_dropouts + 1
            weights = np.array([*np.multiply(weights, count), 0.1]) / (count + 0.1)
        np.testing.assert_allclose(found, weights)
    assert 1 < n_dropouts < 7


@pytest.mark.parametrize(
    "params", [{}, {"num_parallel_tree": 2, "subsample": 0.7}, {"loss": "quantile"}]
)
def test_dropout_keeps_the_model_as_it_was_in_its_best_round(params, device):
    model = fit(device, drop_rate=0.3, learning_rate=0.9, n_iter_no_change=6, **params)
    errors = model.predict(X[2000:]) - Y[2000:]
    loss = np.abs(errors) / 2 if "loss" in params else errors**2
    assert 3 < model.n_iter_ < 94
    assert model.best_score_ == pytest.approx(loss.mean(), rel=1e-9)


def test_what_is_refused(tmp_path):
    with pytest.raises(ValueError, match='num_parallel_tree cannot be used with loss="quantile"'):
        fit(num_parallel_tree=2, subsample=0.5, loss="quantile")
    with pytest.raises(ValueError, match="drop_rate changes earlier trees"):
        fit(drop_rate=0.1, callbacks=[Checkpoint(tmp_path / "checkpoint.json")])
    model = fit(drop_rate=0.1, n_estimators=2, warm_start=True).set_params(n_estimators=4)
    with pytest.raises(ValueError, match="drop_rate changes earlier trees"):
        model.fit(X[:2000], Y[:2000])
    with pytest.raises(ValueError, match="warm_start cannot change num_parallel_tree"):
        model.set_params(num_parallel_tree=2).fit(X[:2000], Y[:2000])
