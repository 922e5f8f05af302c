"""The stages of a fit stand apart: binned rows serve several runs, and feature steps can join."""

import os
import pickle
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest

from gbdt_sk import GBDTRegressor
from gbdt_sk._data import Feature, Schema, Table
from gbdt_sk._features.pipeline import FittedStep
from gbdt_sk._features.target_encoding import TargetEncoder
from gbdt_sk._training import fit, stages
from gbdt_sk._training.state import TrainingState
from gbdt_sk.export import to_onnx, to_xgboost
from tests.compare import assert_same_forest, forest_of
from tests.tables import numbers, uniform


def test_binned_rows_serve_a_second_run(device, monkeypatch):
    X, y = numbers()
    model = GBDTRegressor(preset="plain", n_estimators=4, subsample=0.7, device=device)
    expected = GBDTRegressor(**model.get_params()).fit(X, y)

    def boost_twice(backend, request, settings, folds, monitor, state, store):
        other = replace(settings, max_depth=2, random_state=9)
        stages.boost(backend, request, other, folds, monitor, TrainingState())
        return stages.boost(backend, request, settings, folds, monitor, state)

    monkeypatch.setattr(fit, "boost", boost_twice)
    assert_same_forest(model.fit(X, y), expected)


@dataclass(frozen=True)
class Product:
    """A step, and its own fitter, that appends the product of two columns."""

    columns: tuple[int, int]
    position: int
    n_added = 1

    def fit_transform(self, backend, data, base_scores):
        return FittedStep(self, replace(data, table=self.transform(data.table)))

    def transform(self, table):
        values = table.read(slice(None))
        return Table.of(np.column_stack([values, values[:, self.columns].prod(axis=1)]))

    def sources(self):
        return {self.position: self.columns}

    def labels(self, columns, outputs):
        return {self.position: " * ".join(columns[each] for each in self.columns)}


@pytest.fixture
def with_product(monkeypatch):
    """Every fit of three columns gets the product of the first two, and else only statistics."""
    plan_features = stages.plan_features

    def plan_with_product(*arguments):
        wider = Schema((*arguments[2].schema.features, Feature("number")))
        encoders = [each for each in plan_features(*arguments) if isinstance(each, TargetEncoder)]
        return [Product((0, 1), 3), *(replace(each, schema=wider) for each in encoders)]

    monkeypatch.setattr(stages, "plan_features", plan_with_product)
    numeric, categories = 4 * uniform("numbers", 3000, 2) - 2, np.arange(3000) % 40
    return np.column_stack([numeric, categories]), numeric.prod(axis=1) + categories % 2


@pytest.mark.parametrize(("categorical", "encoded_above"), [([], None), ([2], None), ([2], 9)])
def test_another_step_joins_the_pipeline(categorical, encoded_above, with_product):
    X, y = with_product
    model = GBDTRegressor(preset="plain", max_depth=1, n_estimators=300)
    model.set_params(categorical_features=categorical, target_encoding_above=encoded_above)
    model.fit(X, y)

    assert model.score(X, y) > (0.9 if categorical else 0.85)  # stumps alone cannot multiply
    assert model.get_tree_table()["feature"][0] == "x0 * x1"
    assert len(forest_of(model).cuts) == (6 if encoded_above else 4)
    assert model.feature_importances_[:2].min() > 0.3
    np.testing.assert_allclose(model.shap_values(X[:20]).sum(axis=1), model.predict(X[:20]))
    np.testing.assert_array_equal(model.predict(X[:3]), model.predict(X)[:3])


@pytest.mark.parametrize("write", [pickle.dumps, to_onnx, partial(to_xgboost, path=os.devnull)])
def test_a_form_that_would_lose_a_step_refuses_it(write, with_product):
    model = GBDTRegressor(preset="plain", n_estimators=2).fit(*with_product)
    with pytest.raises(NotImplementedError, match="derived columns"):
        write(model)


def test_a_step_cannot_undo_a_monotonic_constraint(with_product):
    with pytest.raises(NotImplementedError, match="monotonic_cst"):
        GBDTRegressor(preset="plain", monotonic_cst=[0, 1, 0]).fit(*with_product)
