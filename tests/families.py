"""Each family's (regressor, classifier), set up to run exactly the rounds that a test asks for."""

from functools import partial

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBooster, LinearBoosterClassifier

FAMILIES = {
    "trees": (GBDTRegressor, GBDTClassifier),
    "linear": (partial(LinearBooster, tol=0), partial(LinearBoosterClassifier, tol=0)),
}
