"""The same scripts, through LightGBM's classes and ours."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from gbdt_sk import compat
from tests.compat.scripts import TEST, TRAIN, WEIGHTS, assert_alike, name_case, run_both, split
from tests.tables import uniform

lightgbm = pytest.importorskip("lightgbm")
FEW = {"n_estimators": 8, "num_leaves": 6, "verbose": -1}


def kind_of(library, target):
    return library.LGBMRegressor if target in ("amounts", "counts") else library.LGBMClassifier


def squared(y, score):
    return score - y, np.ones(len(y))


def weighted_squared(y, score, weights):
    weights = np.ones(len(y)) if weights is None else weights
    return weights * (score - y), weights


def two_metrics(y, predicted, weights):
    errors = np.abs(y - predicted)
    return [
        ("mean", np.average(errors, weights=weights), False),
        ("hits", np.mean(errors < 0.5), True),
    ]


@pytest.mark.parametrize(
    ("target", "params"),
    [
        ("amounts", {"n_estimators": 3, "num_leaves": 31, "min_data": 1}),
        (
            "amounts",
            {"lambda_l2": 30, "lambda_l1": 5, "min_gain_to_split": 90},
        ),
        ("amounts", {"min_child_weight": 70, "max_delta_step": 0.7, "force_col_wise": True}),
        ("amounts", {"subsample": 0.3, "max_depth": 2, "boost_from_average": False}),
        ("amounts", {"monotone_constraints": [1, 0, -1, 0, 0, 0], "objective": "rmse"}),
        (
            "amounts",
            {
                "interaction_constraints": [[0, 1], [2, 3, 4, 5]],
                "metric": "mae,mape,huber,quantile",
            },
        ),
        ("amounts", {"objective": weighted_squared, "metric": "None", "eval_metric": two_metrics}),
        ("amounts", {"objective": "gamma", "eval_metric": ["gamma_deviance", "l2"]}),
        ("counts", {"objective": "poisson", "reg_lambda": 200}),
        ("counts", {"objective": "tweedie", "tweedie_variance_power": 1.2}),
        ("binary", {"eval_metric": ["auc", "error", "average_precision", "l1", two_metrics]}),
        ("rare", {"class_weight": "balanced"}),
        ("rare", {"scale_pos_weight": 4, "boost_from_average": False}),
        ("rare", {"is_unbalance": True}),
        ("classes", {"eval_metric": "error", "reg_lambda": 20, "min_data": 1}),
        ("classes", {"class_weight": {0: 2, 1: 1, 2: 0.5}, "min_child_weight": 40}),
    ],
    ids=name_case,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_same_trees_give_the_same_results(target, params, weighted):
    data, params = split(target), dict(params)
    given = {
        "eval_metric": params.pop("eval_metric", None),
        "eval_set": [(TRAIN, data.y), data.pair],
    }
    if weighted:  # small ones, which a limit on a leaf's rows must not count
        given |= {"sample_weight": WEIGHTS[:2000] / 4, "eval_sample_weight": [None, WEIGHTS[2000:]]}

    def script(library):
        model = kind_of(library, target)(**FEW | params).fit(TRAIN, data.y, **given)
        predict = getattr(model, "predict_proba", model.predict)
        names = "n_iter_ n_estimators_ n_features_ feature_name_ best_iteration_ best_score_"
        names += " evals_result_"
        return {
            "predictions": predict(TEST),
            "first rounds": predict(TEST, num_iteration=2),
            "later rounds": model.predict(TEST, raw_score=True, start_iteration=1, num_iteration=2),
            "leaves": model.predict(TEST, pred_leaf=True).max(axis=0),
            "expected values": model.predict(TEST, pred_contrib=True)
            .reshape(1000, -1, 7)
            .sum(axis=2),
            "splits": model.feature_importances_.sum(),
            "gains": model.set_params(importance_type="gain").feature_importances_,
            "objective": str(model.objective_),
            **{name: getattr(model, name) for name in names.split()},
        }

    assert_alike(*run_both(script, lightgbm), rtol=0.02)


@pytest.mark.parametrize(
    ("target", "params"),
    [
        ("amounts", {"objective": "l1"}),
        ("amounts", {"objective": "mape"}),
        ("amounts", {"objective": "huber", "alpha": 0.5}),
        ("amounts", {"objective": "quantile", "alpha": 0.2}),
        ("amounts", {"objective": squared}),
        ("amounts", {"subsample": 0.7, "subsample_freq": 1, "feature_fraction": 0.8, "seed": 4}),
        ("amounts", {"boosting_type": "goss", "top_rate": 0.4, "other_rate": 0.3}),
        ("classes", {"max_bin": 15, "feature_fraction_bynode": 0.6}),
    ],
    ids=name_case,
)
def test_other_trees_give_the_same_test_error(target, params):
    data = split(target)

    def script(library):
        model = kind_of(library, target)(**FEW | {"n_estimators": 120} | params)
        return model.fit(TRAIN, data.y, eval_set=[data.pair], eval_names=["test"]).best_score_

    assert_alike(*run_both(script, lightgbm), rtol=0.04)


@pytest.mark.parametrize(
    "stopping",
    [{}, {"first_metric_only": True}, {"min_delta": 0.003}, {"stopping_rounds": 99}],
    ids=name_case,
)
@pytest.mark.parametrize("are_theirs", [False, True])
def test_early_stopping(stopping, are_theirs, capsys):
    data = split("amounts")
    sets = [(TRAIN, data.y), (TEST[:300], data.test[:300]), (TEST[300:], data.test[300:])]

    def script(library):
        recorded, makers = {"stale": {}}, lightgbm if are_theirs else library
        callbacks = [
            makers.early_stopping(**{"stopping_rounds": 3} | stopping),
            makers.record_evaluation(recorded),
        ]
        callbacks += [library.log_evaluation(4)]
        model = library.LGBMRegressor(**FEW | {"n_estimators": 40, "learning_rate": 0.9})
        model.fit(TRAIN, data.y, eval_set=sets, eval_metric="l1", callbacks=callbacks)
        lines = capsys.readouterr().out.splitlines()
        assert recorded == model.evals_result_
        return {
            "best": (model.best_iteration_, model.n_iter_),
            "scores": model.best_score_,
            "history": recorded,
            "predictions": model.predict(TEST),
            "printed": [
                line.partition(":")[0]
                for line in lines
                if not line.startswith(("Evaluated", "Using"))
            ],
        }

    assert_alike(*run_both(script, lightgbm), rtol=0.005)


@pytest.mark.parametrize("target", ["amounts", "binary"])
def test_a_leafs_least_rows_are_rows_whatever_they_weigh(target):
    def script(library):
        model = kind_of(library, target)(**FEW | {"n_estimators": 1}, min_child_samples=300)
        model.fit(TRAIN, split(target).y, sample_weight=np.full(2000, 0.01))
        return np.sort(np.bincount(model.predict(TRAIN, pred_leaf=True)[:, 0]))

    assert_alike(*run_both(script, lightgbm), rtol=0)


def test_a_softmax_of_two_classes():
    def script(library):
        model = library.LGBMClassifier(**FEW, objective="multiclass", num_class=2, reg_lambda=50)
        return model.fit(TRAIN, split("binary").y).booster_

    ours, theirs = run_both(script, lightgbm)
    assert_alike(ours.predict_proba(TEST), theirs.predict(TEST), rtol=1e-4)


def test_a_tree_that_cannot_split_adds_nothing():
    def script(library):
        model = library.LGBMRegressor(**FEW, min_split_gain=1e9)
        return model.fit(TRAIN, split("amounts").y, init_score=np.ones(2000)).predict(TEST)

    assert_alike(*run_both(script, lightgbm), rtol=0)


def test_stopping_by_a_parameter_and_going_on():
    data = split("binary")

    def script(library):
        first = library.LGBMClassifier(
            **FEW | {"n_estimators": 50, "learning_rate": 1},
            early_stopping_rounds=3,
            min_child_samples=1,
            min_child_weight=5,
        )
        first.fit(
            TRAIN,
            np.array(["no", "yes"])[data.y],
            eval_set=(TEST, np.array(["no", "yes"])[data.test]),
        )
        later = library.LGBMClassifier(**FEW, min_child_samples=1, min_child_weight=5).fit(
            TRAIN, np.array(["no", "yes"])[data.y], init_model=first
        )
        return {
            "classes": later.classes_,
            "rounds": (first.best_iteration_, later.n_iter_, later.n_classes_),
            "probabilities": later.predict_proba(TEST),
            "labels": later.predict(TEST[:20]),
        }

    assert_alike(*run_both(script, lightgbm), rtol=0.01)


@pytest.mark.parametrize("target", ["amounts", "classes"])
def test_init_scores_are_not_in_the_predictions(target):
    data = split(target)
    scores = uniform("scores", 3000, *[3] * (target == "classes"))

    def script(library):
        given = {"init_score": scores[:2000].ravel("F"), "eval_init_score": [scores[2000:], None]}
        model = kind_of(library, target)(**FEW)
        model.fit(TRAIN, data.y, eval_set=[data.pair, (TEST[:90], data.test[:90])], **given)
        return {"raw": model.predict(TEST, raw_score=True), "history": model.evals_result_}

    assert_alike(*run_both(script, lightgbm), rtol=0.01)


def test_a_classifier_with_a_custom_objective_gives_raw_scores():
    data = split("binary")

    def script(library):
        model = library.LGBMClassifier(
            objective=lambda y, s: (expit(s) - y, expit(s) * expit(-s)), **FEW
        )
        return model.fit(TRAIN, data.y).predict_proba(TEST)

    with pytest.warns(UserWarning, match="raw scores"):
        assert_alike(*run_both(script, lightgbm), rtol=0.01)


def test_many_categories_do_not_overfit():
    codes = np.floor(uniform("codes", 8000, 4) ** 2 * 200).astype(int)
    y = uniform("labels", 8000) < expit(2 * uniform("effects", 200)[codes[:, 0]] - 2)
    table = pd.DataFrame(codes, columns=list("abcd"))

    def script(library, **params):
        model = library.LGBMClassifier(verbose=-1, n_estimators=40, **params)
        model.fit(
            table[:6000].to_numpy(),
            y[:6000],
            feature_name=list("abcd"),
            categorical_feature=list("abcd"),
        )
        return log_loss(y[6000:], model.predict_proba(table[6000:].to_numpy()))

    ours, theirs = run_both(script, lightgbm)
    assert ours < 1.02 * theirs
    assert (
        script(compat, max_cat_threshold=999, cat_smooth=0, cat_l2=0, min_data_per_group=1)
        > 1.05 * ours
    )


def test_ranking():
    data = split("grades")

    def by_query(y, scores, weights, sizes):
        order = np.argsort(-scores.reshape(len(sizes), -1), axis=1, kind="stable")
        hits = np.take_along_axis(y.reshape(order.shape), order, axis=1) > 0
        found = (hits.cumsum(axis=1) * hits / np.arange(1, 11))[:, :3].sum(axis=1)
        values = np.where(hits.any(axis=1), found / np.clip(hits.sum(axis=1), 1, 3), 1)
        return [("own map@3", values.mean(), True), ("highest grade", y.max(), True)]

    def script(library):
        model = library.LGBMRanker(**FEW | {"n_estimators": 60}, label_gain=[0, 1, 2, 9])
        sets = {
            "eval_set": [data.pair],
            "eval_group": [[10] * 100],
            "eval_metric": ["map", by_query],
        }
        model.fit(TRAIN, data.y, group=[10] * 200, eval_at=[3, 10], **sets)
        assert model.best_score_["valid_0"]["map@3"] == pytest.approx(
            model.best_score_["valid_0"]["own map@3"]
        )
        return model.best_score_ | {"shape": model.predict(TEST).shape}

    assert_alike(*run_both(script, lightgbm), rtol=0.03)
