"""Parameters: their checks, their "auto" values and their documentation."""

import inspect
import re

import numpy as np
import pytest

from gbdt_sk import (
    GBDTClassifier,
    GBDTRanker,
    GBDTRegressor,
    GBDTSurvival,
    LinearBooster,
    LinearBoosterClassifier,
)
from gbdt_sk.callbacks import Callback
from tests.compare import assert_same_forest, forest_of
from tests.tables import numbers

X, Y = numbers(1500, 6)

BAD = {
    "loss": ["squared_error", None, "custom"],
    "preset": ["fast", 1],
    "class_weight": ["even", [1, 2], {0: -1}, {0: np.nan}, {0: 0, 1: 0}, {"0": 1, "1": 5}],
    "n_estimators": [0, 2.5, True, None, "10"],
    "learning_rate": [0, -1, np.nan, np.inf, np.array([0.1, 0.2])],
    "max_depth": [0, -1, 3.0],
    "max_leaves": [0, 1],
    "grow_policy": ["leafwise"],
    "multi_strategy": ["vector", None],
    "sampling_method": ["goss", None],
    "num_parallel_tree": [0, 1.5, 10**6],
    "drop_rate": [-0.1, 1.1, None],
    "linear_tree": [1, None],
    "max_bin": [2, 65_537, "auto"],
    "min_child_weight": [-1],
    "min_split_gain": [-1e-9],
    "reg_lambda": [-1, np.inf, 10**400],
    "reg_alpha": [-1, 1j],
    "max_delta_step": [-1],
    "subsample": [0, 1.01],
    "colsample_bytree": [0, 2],
    "colsample_bylevel": [0, 2, "auto"],
    "colsample_bynode": [0, 2],
    "max_cat_threshold": [0, 1.5],
    "max_cat_to_onehot": [-1, 1.5],
    "min_data_per_group": [0, "auto"],
    "cat_smooth": [-1, None],
    "cat_l2": [-1, None],
    "categorical_features": ["all", [6], [True], ["a"], [0.5]],
    "text_features": ["all", [6], [0], ["a"], [0.5]],
    "derived_features": ["all", True, ["date"], [1], {"dates": 1}],
    "min_level_count": [0, 1.5],
    "early_stopping": ["yes", 10, 1],
    "validation_fraction": [0, 1],
    "n_iter_no_change": [0],
    "monotonic_cst": [1, [1], [2] * 6, {"a": 1}, {6: 1}, {0: "up"}],
    "interaction_cst": ["all", [0, 1], [[6]], [["a"]], {0: [1]}],
    "warm_start": ["yes"],
    "small_tree_rounds": [-1, 0.5, None],
    "random_cuts": [-0.1, 1.1, True],
    "target_encoding_above": [-1, 2.5, False],
    "target_encoding_pairs": [-1, None],
    "target_encoding_joint": [1, None],
    "target_encoding_copies": [0, 17, 2.0],
    "refit": ["yes", 1],
    "refit_stride": [0, 1.5, 101],
    "refit_shrink": [0.9],
    "cv": [1, 2.5, "5", True, 101, [], [3], [([0], [0])], [([0], [9999])], [([0, 0], [1])]],
    "tol": [-1],
    "min_samples_leaf": [0, -1, "auto"],
    "eval_metric": [3, "rmse", "ndcg", ["log_loss", None], "no such scorer"],
    "callbacks": [3, ["stop"], [Callback]],
    "device": ["gpu", "auto", "CUDA", "cuda:", "cuda:-1", "cuda:0\n", 0, None],
    "n_jobs": [0, 1.5, "all"],
    "random_state": [-1, 2**64, 0.5, "seed"],
    "verbose": [-1, "yes"],
}


@pytest.mark.parametrize(("name", "value"), [(k, v) for k, values in BAD.items() for v in values])
def test_a_bad_parameter_is_named_before_any_kernel_runs(name, value, monkeypatch):
    monkeypatch.setattr("gbdt_sk._backends.cpu.runtime.Kernel.__call__", None)
    with pytest.raises((ValueError, TypeError), match=name):
        GBDTClassifier(**{name: value}).fit(X, (Y > 1).astype(int))


def test_every_parameter_has_bad_values():
    assert BAD.keys() == GBDTClassifier().get_params().keys()


@pytest.mark.parametrize(
    "cls",
    [
        GBDTRegressor,
        GBDTClassifier,
        GBDTRanker,
        GBDTSurvival,
        LinearBooster,
        LinearBoosterClassifier,
    ],
)
def test_the_docstring_matches_the_signature(cls):
    section = cls.__doc__.split("Attributes")[0]
    documented = re.findall(r"^(\w+) : .*default=(.*)$", section, re.MULTILINE)
    parameters = inspect.signature(cls).parameters.values()
    assert [(k, eval(v)) for k, v in documented] == [(p.name, p.default) for p in parameters]


def test_the_plain_preset_is_fixed():
    assert GBDTRegressor(preset="plain").fit(X, Y).resolved_params_ == {
        "loss": "squared_error",
        "quantile": 0.5,
        "tweedie_power": 1.5,
        "expectile": 0.5,
        "num_parallel_tree": 1,
        "drop_rate": 0,
        "linear_tree": False,
        "preset": "plain",
        "n_estimators": 100,
        "learning_rate": 0.1,
        "max_depth": 6,
        "max_leaves": None,
        "grow_policy": "depthwise",
        "multi_strategy": "one_output_per_tree",
        "sampling_method": "uniform",
        "max_bin": 256,
        "min_child_weight": 1,
        "min_samples_leaf": None,
        "min_split_gain": 0,
        "reg_lambda": 1,
        "reg_alpha": 0,
        "max_delta_step": None,
        "subsample": 1,
        "colsample_bytree": 1,
        "colsample_bylevel": 1,
        "colsample_bynode": 1,
        "max_cat_threshold": None,
        "max_cat_to_onehot": None,
        "min_data_per_group": None,
        "cat_smooth": 0,
        "cat_l2": 0,
        "min_level_count": 2,
        "early_stopping": False,
        "validation_fraction": 0.1,
        "n_iter_no_change": 10,
        "tol": 1e-7,
        "random_state": 0,
        "small_tree_rounds": 0,
        "random_cuts": 0,
        "derived_features": None,
        "target_encoding_above": None,
        "target_encoding_pairs": 0,
        "target_encoding_joint": False,
        "target_encoding_copies": 1,
        "refit": False,
        "refit_stride": 1,
        "refit_shrink": False,
    }


def test_resolved_params_reproduce_the_model():
    model = GBDTRegressor(random_state=None).fit(X, Y)
    assert "auto" not in model.resolved_params_.values()
    assert_same_forest(GBDTRegressor(**model.resolved_params_).fit(X, Y), model)


@pytest.mark.parametrize("preset", ["plain", "accurate"])
def test_one_limit_on_size_lifts_the_other(preset):
    def largest_tree(**params):
        model = GBDTRegressor(preset=preset, n_estimators=1, **params).fit(X, Y)
        return (forest_of(model).tree_sizes.max() + 1) // 2

    assert largest_tree(max_leaves=100) == 100
    assert 64 < largest_tree(max_depth=9) <= 512
    assert largest_tree(max_leaves=100, max_depth=3) == 8


def test_random_state():
    def predictions(random_state):
        return GBDTRegressor(n_estimators=3, random_state=random_state).fit(X, Y).predict(X)

    assert np.array_equal(predictions(1), predictions(np.int64(1)))
    assert not np.array_equal(predictions(1), predictions(2))
    assert not np.array_equal(predictions(None), predictions(None))
    state = np.random.RandomState(0)
    assert np.array_equal(predictions(state), predictions(np.random.RandomState(0)))
    assert not np.array_equal(predictions(state), predictions(np.random.RandomState(0)))


def test_weights_that_sum_to_one_do_not_mislead_the_defaults():
    weighted = GBDTRegressor().fit(X, Y, np.full(len(Y), 1 / len(Y)))
    assert weighted.score(X, Y) == pytest.approx(GBDTRegressor().fit(X, Y).score(X, Y), abs=0.01)


def test_one_heavy_row_does_not_mislead_the_defaults():
    assert GBDTRegressor().fit(X, Y, np.r_[1e7 + 0.5, np.ones(len(Y) - 1)]).score(X, Y) > 0.7


def test_the_defaults_keep_ordinary_categories_in_a_small_table():
    codes = np.arange(900)[:, None] % 50
    y = codes[:, 0] * 7 % 11
    models = (GBDTRegressor(categorical_features=[0], random_state=seed) for seed in range(3))
    assert np.mean([each.fit(codes, y).score(codes, y) for each in models]) > 0.99


def test_a_diverging_fit_says_so(device):
    with pytest.raises(ValueError, match=r"diverged.*learning_rate"):
        GBDTRegressor(preset="plain", learning_rate=1e6, device=device).fit(X, Y)
