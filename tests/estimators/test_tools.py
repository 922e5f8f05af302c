"""scikit-learn's inspection, calibration, selection, stacking and search tools."""

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import SelectFromModel
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import HalvingGridSearchCV

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBooster, LinearBoosterClassifier
from tests.tables import uniform

X = uniform(0, 900, 5)
Y = 3 * X[:, 1] - 2 * X[:, 3] + 0.1 * uniform(1, 900)
regressors = pytest.mark.parametrize("cls", [GBDTRegressor, LinearBooster])


@regressors
def test_partial_dependence(cls):
    result = partial_dependence(cls().fit(X, Y), X, [1], grid_resolution=5)
    assert np.polyfit(result["grid_values"][0], result["average"][0], 1)[0] == pytest.approx(
        3, 0.05
    )


@regressors
def test_permutation_importance(cls):
    result = permutation_importance(cls().fit(X, Y), X, Y, n_repeats=2, random_state=0)
    assert np.argsort(-result.importances_mean)[:2].tolist() == [1, 3]


@regressors
def test_select_from_model(cls):
    assert SelectFromModel(cls()).fit(X, Y).get_support(indices=True).tolist() == [1, 3]


def test_calibration_and_stacking():
    boosters = [("trees", GBDTClassifier()), ("linear", LinearBoosterClassifier())]
    stack = StackingClassifier(boosters, final_estimator=LinearBoosterClassifier(), cv=3)
    for model in (stack, CalibratedClassifierCV(GBDTClassifier(), cv=3)):
        assert model.fit(X[:600], Y[:600] > 0.5).score(X[600:], Y[600:] > 0.5) > 0.93


def test_halving_search_over_rounds():
    grid, limits = {"learning_rate": [1e-3, 1e-2, 0.3]}, {"min_resources": 10, "max_resources": 30}
    search = HalvingGridSearchCV(GBDTRegressor(), grid, resource="n_estimators", cv=2, **limits)
    assert search.fit(X, Y).best_params_ == {"learning_rate": 0.3, "n_estimators": 30}
