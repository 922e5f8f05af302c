"""The stages of a fit stand apart: binned rows serve several runs."""

from dataclasses import replace

from gbdt_sk import GBDTRegressor
from gbdt_sk._training import runs, stages
from gbdt_sk._training.state import TrainingState
from tests.compare import assert_same_forest
from tests.tables import numbers


def test_binned_rows_serve_a_second_run(device, monkeypatch):
    X, y = numbers()
    model = GBDTRegressor(preset="plain", n_estimators=4, subsample=0.7, device=device)
    expected = GBDTRegressor(**model.get_params()).fit(X, y)

    def boost_twice(backend, request, settings, folds, monitor, state, store):
        other = replace(settings, max_depth=2, random_state=9)
        stages.boost(backend, request, other, folds, monitor, TrainingState())
        return stages.boost(backend, request, settings, folds, monitor, state)

    monkeypatch.setattr(runs, "boost", boost_twice)
    assert_same_forest(model.fit(X, y), expected)
