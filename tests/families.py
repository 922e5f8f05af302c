"""Estimators and settings that many tests share."""

from functools import partial

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBooster, LinearBoosterClassifier

# Each family's (regressor, classifier), set up to run exactly the rounds that a test asks for.
FAMILIES = {
    "trees": (GBDTRegressor, GBDTClassifier),
    "linear": (partial(LinearBooster, tol=0), partial(LinearBoosterClassifier, tol=0)),
}

# On these nearly noiseless tables the default preset runs thousands of rounds. With longer steps
# it goes through the same stages in hundreds: hold out, small trees, large trees, stop and refit.
LONG_STEPS = {"learning_rate": 0.15, "refit_stride": 2}
