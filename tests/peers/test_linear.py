"""Linear models fitted on rows that several peers have."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from gbdt_sk import LinearBooster, LinearBoosterClassifier
from tests.configurations import sparse_table
from tests.peers.threads import fit_together
from tests.tables import mixed_frame, numbers, to_classes, uniform

OWNERS = [2, 1, 0, 2, 0, 2, 0]
FRAME, Y = mixed_frame(900)
FRAME = FRAME[["x0", "x1", "x2", "colour", "flag", "constant", "empty", "count"]]
CASES = {
    "ridge": (LinearBooster(reg_lambda=0.01), Y),
    "lasso": (LinearBooster(reg_alpha=0.01), Y),
    "poisson": (LinearBooster(loss="poisson", reg_lambda=0.01), np.abs(Y)),
    "huber": (LinearBooster(loss="huber", reg_lambda=0.01, feature_selector="shuffle"), Y),
    "two targets": (LinearBooster(reg_lambda=0.1), np.column_stack([Y, Y * Y])),
    "binary": (LinearBoosterClassifier(class_weight="balanced"), to_classes(Y, 2)),
    "softmax": (LinearBoosterClassifier(reg_lambda=0.01, early_stopping=True), to_classes(Y, 3)),
    "greedy": (LinearBooster(feature_selector="greedy", top_k=3, tol=0, n_estimators=3), Y),
    "thrifty": (LinearBooster(feature_selector="thrifty", reg_lambda=0.1, reg_alpha=0.01), Y),
}


@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_it_is_within_1e_8_of_one_process(name, by_columns, device, monkeypatch):
    if by_columns:
        monkeypatch.setattr("gbdt_sk._linear.fit.MAX_GRAM_VARIABLES", 0)
    model, y = CASES[name]
    data = {"X": FRAME, "y": y, "sample_weight": uniform("weights", len(y))}
    alone = clone(model).fit(**data)
    first, *others = fit_together(clone(model).set_params(device=device), data, OWNERS)
    assert all(np.array_equal(first.coef_, other.coef_) for other in others)
    for read in (lambda each: each.coef_, lambda each: each.shap_values(FRAME)):
        assert np.abs(read(first) - read(alone)).max() < 1e-8 * np.abs(read(alone)).max()


@pytest.mark.parametrize("most_variables", [0, 768])
def test_sparse_rows(most_variables, device, monkeypatch):
    monkeypatch.setattr("gbdt_sk._linear.fit.MAX_GRAM_VARIABLES", most_variables)
    X, y = sparse_table(900, 30)
    X = sparse.hstack([X, 99 + y[:, None] % 1], format="csr")  # stored in every row
    model = LinearBooster(reg_lambda=0.01, device=device)
    together = fit_together(model, {"X": X, "y": y}, OWNERS)[0]
    np.testing.assert_allclose(together.coef_, model.fit(X, y).coef_, atol=1e-8)


def test_a_huge_column_on_one_peer():
    X, y = numbers(500, 3)
    X[:20, 1] *= 1e200
    together = fit_together(LinearBooster(), {"X": X, "y": y}, OWNERS)[0]
    np.testing.assert_allclose(together.coef_, LinearBooster().fit(X, y).coef_, rtol=1e-8)


def test_an_infinity_on_one_peer_is_named():
    X, y = numbers(500, 3)
    X[3, 2] = np.inf
    with pytest.raises(ValueError, match="infinity, which column 2"):
        fit_together(LinearBooster(), {"X": X, "y": y}, OWNERS)
