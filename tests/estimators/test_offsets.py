"""Offsets, and what the Poisson loss refuses."""

import numpy as np
import pytest

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBooster
from tests.tables import numbers, to_classes

X, Y = numbers(800, 5)
regressors = pytest.mark.parametrize("cls", [GBDTRegressor, LinearBooster])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_boosting_on_from_another_model_equals_one_long_fit(n_classes, device):
    y, weights = to_classes(Y, n_classes), 3 + X[:, 0]

    def fit(rounds, **offset):
        model = GBDTClassifier(preset="plain", n_estimators=rounds, max_depth=3, device=device)
        return model.fit(X, y, weights, **offset)

    scores = fit(4).decision_function(X)
    rest = fit(5, offset=scores)
    found = rest.predict_proba(X, offset=scores)
    np.testing.assert_allclose(found, fit(9).predict_proba(X), rtol=1e-9)
    assert np.array_equal(list(rest.staged_predict_proba(X, offset=scores))[-1], found)


@regressors
def test_an_offset_is_taken_off_the_target(cls):
    offset = 50 * X[:, 4]
    model = cls().fit(X[:600], Y[:600] + offset[:600], offset=offset[:600])
    expected = cls().fit(X[:600], Y[:600]).predict(X) + offset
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
