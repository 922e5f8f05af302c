"""Another library's name for something gets the usual error, with ours."""

import inspect
import re

import pytest
from sklearn.exceptions import NotFittedError

from gbdt_sk import GBDTClassifier, GBDTRanker, GBDTRegressor, GBDTSurvival, LinearBooster
from gbdt_sk._estimators import foreign_names
from tests.tables import numbers

X, Y = numbers(60, 3)


@pytest.mark.parametrize(
    ("name", "ours"),
    [
        ("early_stopping_rounds", "n_iter_no_change"),
        ("num_leaves", "max_leaves"),
        ("scale_pos_weight", "class_weight"),
        ("objective", "loss"),
        ("l2_leaf_reg", "reg_lambda"),
        ("max_iter", "n_estimators"),
    ],
)
def test_a_parameter(name, ours):
    unexpected = rf"GBDTClassifier.__init__\(\) got an unexpected keyword argument '{name}'"
    with pytest.raises(TypeError, match=f"{unexpected}.* use the parameter {ours}"):
        GBDTClassifier(**{name: 1})
    with pytest.raises(ValueError, match=f"Invalid parameter '{name}'.* use the parameter {ours}"):
        GBDTClassifier().set_params(**{name: 1})


@pytest.mark.parametrize("cls", [GBDTRegressor, GBDTRanker, LinearBooster])
@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("eval_set", "use fit's argument X_val and y_val"),
        ("init_score", "use the argument offset"),
        ("cat_features", "use the parameter categorical_features"),
        ("callbacks", "callbacks is a parameter of the estimator"),
    ],
)
def test_an_argument_of_fit(cls, name, advice):
    with pytest.raises(TypeError, match=rf"^{cls.__name__}.fit\(\) got .*'{name}'.*{advice}"):
        cls().fit(X, Y, **{name: 1})


def test_attributes_and_arguments_of_predict():
    model = GBDTClassifier(n_estimators=1).fit(X, Y.mean() < Y)
    with pytest.raises(AttributeError, match=r"has no attribute 'best_iteration_'.* use n_iter_"):
        _ = model.best_iteration_
    with pytest.raises(TypeError, match=r"predict_proba\(\).*'pred_contrib'.* use shap_values"):
        model.predict_proba(X, pred_contrib=True)
    with pytest.raises(TypeError, match="use the argument offset"):
        model.predict(X, base_margin=Y)


def test_other_errors_stay_as_they_were():
    with pytest.raises(NotFittedError):
        _ = GBDTRegressor().feature_importances_
    with pytest.raises(AttributeError, match=r"has no attribute 'colour'$"):
        _ = GBDTRegressor().colour
    with pytest.raises(TypeError, match=r"argument 'num_leaves'\.$"):
        LinearBooster(num_leaves=3)  # it has no trees


def test_all_advice_names_something_of_ours_and_no_foreign_name_is_ours():
    models = [
        cls(n_estimators=1).fit(X, 1 + (Y.mean() < Y))
        for cls in (GBDTClassifier, GBDTRegressor, GBDTRanker, GBDTSurvival)
    ]
    ours = {
        name for each in models for name in (*dir(each), *inspect.signature(each.fit).parameters)
    }
    tables = foreign_names._PARAMETERS | foreign_names._ARGUMENTS | foreign_names._ATTRIBUTES
    assert {re.split(r"\W", advice)[0] for advice in tables} - ours == {"feature_names_in_"}
    assert not ours & set(" ".join(tables.values()).split())
