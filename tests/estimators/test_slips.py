"""Mistakes that would otherwise give a poor model in silence, and messages that show a way out."""

import numpy as np
import pandas as pd
import pytest

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBooster
from tests.tables import numbers

X, Y = numbers(600, 6)
FRAME = pd.DataFrame({"x": X[:, 0], "zip": pd.Categorical(98000 + np.arange(600) % 7)})


@pytest.mark.parametrize("cls", [GBDTRegressor, LinearBooster])
def test_validation_rows_on_another_scale(cls, device):
    model = cls(n_estimators=2, tol=0, device=device)
    with pytest.warns(UserWarning, match="In 6 columns, such as column 0 of X_val.*transform_in"):
        model.fit(X, Y, X_val=X + 50, y_val=Y)
    model.fit(X, Y, X_val=X + np.array([50, 50, 0, 0, 0, 0]), y_val=Y)  # as columns of time do


def test_a_column_of_only_unknown_categories():
    model = GBDTRegressor(n_estimators=2).fit(FRAME, Y)
    with pytest.warns(UserWarning, match="No value in column 'zip' of X is a category.*98000"):
        model.predict(FRAME.assign(zip=FRAME["zip"].cat.codes))
    one_new_category, ids = (model.predict(FRAME.assign(zip=each)) for each in (5, np.arange(600)))
    assert np.array_equal(one_new_category, ids)


def test_amounts_as_classes():
    with pytest.warns(UserWarning, match="90 classes in 100 rows.*use a regressor"):
        GBDTClassifier(n_estimators=1).fit(X[:100], np.arange(100) % 90)


def test_a_space_in_a_name_is_shown():
    with pytest.raises(ValueError, match="- 'x '\n"):
        GBDTRegressor(n_estimators=1).fit(FRAME, Y).predict(FRAME.rename(columns={"x": "x "}))


@pytest.mark.parametrize(
    ("params", "hint"),
    [
        ({"max_depth": -1}, "None is no limit"),
        ({"max_leaves": 0}, "None is no limit"),
        ({"early_stopping": 10}, "n_iter_no_change"),
        ({"n_jobs": 0}, "-1 is all cores"),
    ],
)
def test_other_libraries_spellings(params, hint):
    with pytest.raises(ValueError, match=hint):
        GBDTRegressor(**params).fit(X, Y)
