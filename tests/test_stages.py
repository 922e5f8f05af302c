"""The stages of a fit stand apart: binned rows serve several runs, and feature steps can join."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from gbdt_sk import GBDTRegressor
from gbdt_sk._data import Feature, Schema, Table
from gbdt_sk._features.pipeline import FittedStep
from gbdt_sk._training import fit, stages
from gbdt_sk._training.state import TrainingState
from tests.compare import assert_same_forest, forest_of
from tests.tables import numbers, uniform


def test_binned_rows_serve_a_second_run(device, monkeypatch):
    X, y = numbers()
    model = GBDTRegressor(preset="plain", n_estimators=4, subsample=0.7, device=device)
    expected = GBDTRegressor(**model.get_params()).fit(X, y)

    def boost_twice(backend, request, settings, prepared, binned, monitor, state, store):
        other = replace(settings, max_depth=2, random_state=9)
        stages.boost(backend, request, other, prepared, binned, monitor, TrainingState())
        return stages.boost(backend, request, settings, prepared, binned, monitor, state)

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


@pytest.mark.parametrize("encoded_above", [None, 9])
def test_another_step_joins_the_pipeline(encoded_above, monkeypatch):
    numeric, categories = 4 * uniform("numbers", 3000, 2) - 2, np.arange(3000) % 40
    X, y = np.column_stack([numeric, categories]), numeric.prod(axis=1) + categories % 2
    plan_features = stages.plan_features

    def plan_with_product(*arguments):
        wider = Schema((*arguments[2].schema.features, Feature("number")))
        return [
            Product((0, 1), 3),
            *(replace(each, schema=wider) for each in plan_features(*arguments)),
        ]

    monkeypatch.setattr(stages, "plan_features", plan_with_product)
    model = GBDTRegressor(preset="plain", max_depth=1, n_estimators=300, categorical_features=[2])
    model.set_params(target_encoding_above=encoded_above).fit(X, y)

    assert model.score(X, y) > 0.9  # stumps on the columns alone cannot fit a product
    assert model.get_tree_table()["feature"][0] == "x0 * x1"
    assert len(forest_of(model).cuts) == (6 if encoded_above else 4)
    assert model.feature_importances_[:2].min() > 0.3
    np.testing.assert_allclose(model.shap_values(X[:20]).sum(axis=1), model.predict(X[:20]))
