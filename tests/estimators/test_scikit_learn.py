"""The estimators among scikit-learn's checks and tools."""

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
    parametrize_with_checks,
)

from gbdt_sk import (
    GBDTClassifier,
    GBDTRanker,
    GBDTRegressor,
    GBDTSurvival,
    LinearBooster,
    LinearBoosterClassifier,
)
from tests.compare import assert_same_forest
from tests.families import LONG_STEPS
from tests.tables import mixed_frame, numbers, to_classes, uniform

TREES = [GBDTRegressor, GBDTClassifier]
ESTIMATORS = [*TREES, GBDTRanker, GBDTSurvival, LinearBooster, LinearBoosterClassifier]


@pytest.mark.filterwarnings("ignore:n_iter_no_change=20 has no effect")  # one check sets it
@pytest.mark.filterwarnings("ignore:y is one column of 0 and 1")  # and several give that
@parametrize_with_checks(
    [cls() for cls in ESTIMATORS]
    + [cls(preset="plain") for cls in TREES]
    + [GBDTSurvival(loss="aft", n_estimators=20)]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore:n_iter_no_change=20 has no effect")
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_estimator_checks_on_the_gpu(cls):
    """Few rounds keep it short. They change the learning rate, which one check is too tight for."""
    rounds = 10 if hasattr(cls, "apply") else "auto"
    on_cpu, on_gpu = (
        {
            each["check_name"]
            for each in check_estimator(cls(device=device, n_estimators=rounds), on_fail=None)
            if each["status"] == "failed"
        }
        for device in ("cpu", "cuda")
    )
    assert on_gpu == on_cpu <= {"check_class_weight_classifiers"}


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_column_names_are_checked(cls):
    check_dataframe_column_names_consistency(cls.__name__, cls())


@pytest.mark.parametrize("cls", TREES)
def test_the_defaults_split_on_data_as_small_as_the_weight_check(cls):
    X, y = uniform(0, 9, 30), np.arange(9) % 3
    assert cls().fit(X, y, np.arange(9) % 4 + 1).score(X, y) > 0.9


def test_grid_search_over_a_pipeline_in_two_processes():
    X, y = numbers(1500, 6)
    pipeline = make_pipeline(StandardScaler(), GBDTClassifier(n_estimators=30))
    grid = {"gbdtclassifier__max_depth": [1, 4]}
    searches = [GridSearchCV(pipeline, grid, cv=3, n_jobs=n).fit(X, y > 1) for n in (2, None)]
    assert searches[0].best_params_ == {"gbdtclassifier__max_depth": 4}
    assert np.array_equal(*(search.cv_results_["mean_test_score"] for search in searches))


def test_grid_search_gives_no_warning_on_either_device(device):
    X, y = numbers(600, 6)
    grid = {"device": ["cpu", device]}
    search = GridSearchCV(GBDTRegressor(n_estimators=10), grid, cv=2, error_score="raise").fit(X, y)
    first, second = search.cv_results_["mean_test_score"]
    assert first == second


def test_validation_rows_pass_through_a_pipeline():
    X, y = numbers(2000, 6)
    weights = 1 + uniform(1, 2000)
    with sklearn.config_context(enable_metadata_routing=True):
        booster = GBDTRegressor(preset="plain").set_fit_request(
            X_val=True, y_val=True, sample_weight=True, sample_weight_val=True
        )
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = Pipeline([("scale", scaler), ("boost", booster)], transform_input=["X_val"])
        routed = {"y_val": y[1500:], "sample_weight_val": weights[1500:]}
        pipeline.fit(X[:1500], y[:1500], sample_weight=weights[:1500], X_val=X[1500:], **routed)
    scaled = scaler.transform(X)
    direct = clone(booster).fit(
        scaled[:1500], y[:1500], weights[:1500], X_val=scaled[1500:], **routed
    )
    assert_same_forest(booster, direct)
    assert booster.best_score_ == direct.best_score_


def test_a_mixed_frame_needs_no_preparation():
    X, y = mixed_frame(3000)
    model = GBDTClassifier(**LONG_STEPS)
    scores = cross_val_score(model, X, to_classes(y, 2), cv=2, scoring="roc_auc")
    assert scores.min() > 0.85


def test_list_and_dict_parameters_survive_clone():
    model = GBDTClassifier(categorical_features=[1], class_weight={0: 1, 1: 2}, n_estimators=2)
    X, y = np.floor(numbers(200, 3)[0]), np.arange(200) % 2
    assert_same_forest(clone(model.fit(X, y)).fit(X, y), model)
    assert (model.categorical_features, model.class_weight) == ([1], {0: 1, 1: 2})
