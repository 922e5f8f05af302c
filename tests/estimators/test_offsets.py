"""Offsets, and what the Poisson loss refuses."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.model_selection import cross_val_score

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBooster, LinearBoosterClassifier
from tests.families import LONG_STEPS
from tests.tables import numbers, to_classes, uniform

X, Y = numbers(800, 5)
regressors = pytest.mark.parametrize("cls", [GBDTRegressor, LinearBooster])


def make(cls):
    return cls(**LONG_STEPS) if hasattr(cls, "apply") else cls()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_boosting_on_from_another_model_is_as_good_as_one_long_fit(n_classes, device):
    y = to_classes(Y, n_classes)

    def fit(rounds, **offset):
        model = GBDTClassifier(preset="plain", n_estimators=rounds, max_depth=3, device=device)
        return model.fit(X, y, **offset)

    scores = fit(4).decision_function(X)
    rest = fit(5, offset=scores)
    found = rest.predict_proba(X, offset=scores)
    assert log_loss(y, found) == pytest.approx(rest.evals_result_["train"]["log_loss"][-1])
    assert log_loss(y, found) == pytest.approx(log_loss(y, fit(9).predict_proba(X)), rel=0.01)
    assert np.array_equal(list(rest.staged_predict_proba(X, offset=scores))[-1], found)


@pytest.mark.parametrize("cls", [GBDTClassifier, LinearBoosterClassifier])
@pytest.mark.parametrize("shift", [[40.0], [-8.0], [30.0, 0.0, -9.0]])
def test_a_constant_offset_changes_no_probability(cls, shift):
    y, offset = to_classes(Y, max(len(shift), 2)), np.tile(shift, (800, 1))
    weights = 3 + X[:, 0]
    found = make(cls).fit(X, y, weights, offset=offset).predict_proba(X, offset=offset)
    np.testing.assert_allclose(found, make(cls).fit(X, y, weights).predict_proba(X), atol=1e-6)


@regressors
def test_an_offset_is_taken_off_the_target(cls):
    offset = 50 * X[:, 4]
    model = make(cls).fit(X[:600], Y[:600] + offset[:600], offset=offset[:600])
    expected = make(cls).fit(X[:600], Y[:600]).predict(X) + offset
    np.testing.assert_allclose(model.predict(X, offset=offset), expected, atol=1e-9)
    assert model.score(X, expected, offset=offset) == pytest.approx(1)
    with pytest.warns(UserWarning, match="fitted with an offset"):
        model.predict(X)


@regressors
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"offset": Y[1:]}, "offset has 799"),
        ({"offset": X}, "one column for each"),
        ({"offset": np.full(800, -np.inf)}, "offset contains infinity"),
        ({"offset": Y, "X_val": X, "y_val": Y**2}, "offset_val"),
        ({"offset_val": Y, "X_val": X, "y_val": Y**2}, "offset_val"),
        ({"y": Y}, "negative count"),
        ({"X_val": X, "y_val": Y}, "negative count, but y_val"),
        ({"y": 0 * Y}, "all zero"),
    ],
)
def test_bad_offsets_and_counts_are_named(cls, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        cls(loss="poisson").fit(**{"X": X, "y": Y**2} | arguments)


def test_the_manuals_way_to_cross_validate_with_an_offset():
    class Frequency(GBDTRegressor):
        def score(self, X, y, offset=None):
            return -mean_poisson_deviance(y, self.predict(X, offset=offset))

    table, offset = uniform("policies", 300, 2), 3 * uniform("exposures", 300)
    y = np.floor(np.exp(table[:, 0] + offset))
    with config_context(enable_metadata_routing=True):
        model = Frequency(loss="poisson", n_estimators=5)
        model.set_fit_request(offset=True).set_score_request(offset=True)
        scores = cross_val_score(model, table, y, params={"offset": offset}, cv=2)
    model.fit(table[150:], y[150:], offset=offset[150:])
    assert scores[0] == model.score(table[:150], y[:150], offset[:150])
