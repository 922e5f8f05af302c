"""The same scripts, through XGBoost's classes and ours."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import (
    log_loss,
    mean_absolute_error,
    mean_squared_error,
    roc_auc_score,
    zero_one_loss,
)

from tests.compat.scripts import TEST, TRAIN, WEIGHTS, assert_alike, name_case, run_both, split
from tests.tables import uniform

xgboost = pytest.importorskip("xgboost")
FEW = {"n_estimators": 8, "max_depth": 3}
# From 3.5 on, XGBoost's hessian for several classes is only on average that of earlier versions.
IS_NEW = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 5)


def kind_of(library, target):
    return library.XGBRegressor if target in ("amounts", "counts") else library.XGBClassifier


def auc_score(y, probabilities):
    return roc_auc_score(y, probabilities)


def importances(model, kind):
    model.importance_type = kind
    return model.feature_importances_


def squared(y, score):
    return score - y, np.ones(len(y))


def logistic(y, score, sample_weight=None):
    weights = 1 if sample_weight is None else sample_weight
    return weights * (expit(score) - y), weights * expit(score) * expit(-score)


def multinomial(y, scores):
    shares = softmax(scores, axis=1)
    return shares - np.eye(3)[y.astype(int)], 2 * shares * (1 - shares)


@pytest.mark.parametrize(
    ("target", "params"),
    [
        ("amounts", {"n_estimators": 3, "max_depth": None}),
        ("amounts", {"eta": 0.1, "lambda": 30, "alpha": 5, "min_split_loss": 20, "base_score": 2}),
        ("amounts", {"grow_policy": "lossguide", "max_leaves": 7, "max_depth": 0}),
        ("amounts", {"min_child_weight": 200, "max_delta_step": 0.3, "tree_method": "hist"}),
        ("amounts", {"monotone_constraints": "(1,0,-1)"}),
        ("amounts", {"monotone_constraints": {"d": 1}, "interaction_constraints": [["a", "b"]]}),
        ("amounts", {"missing": 0.5, "eval_metric": ["mae", "mape", "rmsle", "mphe"]}),
        ("amounts", {"objective": squared, "eval_metric": mean_absolute_error}),
        ("binary", {"eval_metric": ["auc", "error", "error@0.7", "rmse", "logloss"]}),
        ("binary", {"objective": logistic, "use_label_encoder": False}),
        ("rare", {"scale_pos_weight": 4, "base_score": 0.3}),
        ("classes", {"eval_metric": ["auc", "merror", "mlogloss"], "reg_lambda": 20, "gamma": 3}),
        (
            "classes",
            {
                "objective": "multi:softmax",
                "num_class": 3,
                "min_child_weight": 40,
                "eval_metric": zero_one_loss,
            },
        ),
        ("classes", {"objective": multinomial}),
    ],
    ids=name_case,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_same_trees_give_the_same_results(target, params, weighted):
    if IS_NEW and target == "classes" and params.get("objective") is not multinomial:
        pytest.skip("This XGBoost grows other trees; their test error is compared below.")
    data = split(target)
    weighted = weighted and params.get("objective") not in (squared, multinomial)
    weights = {"sample_weight": WEIGHTS[:2000], "sample_weight_eval_set": [None, WEIGHTS[2000:]]}

    def script(library):
        model = kind_of(library, target)(**FEW | params)
        sets = [(TRAIN, data.y), data.pair]
        model.fit(TRAIN, data.y, eval_set=sets, verbose=False, **weights if weighted else {})
        predict = getattr(model, "predict_proba", model.predict)
        return {
            "predictions": predict(TEST),
            "some rounds": predict(TEST, iteration_range=(1, 3)),
            "margins": np.shape(model.predict(TEST, output_margin=True)),
            "history": model.evals_result(),
            "leaves": model.apply(TEST).shape,
            "names": model.feature_names_in_,
            "classes": getattr(model, "classes_", 0),
            **{kind: importances(model, kind) for kind in (None, "weight", "total_gain", "cover")},
        }

    assert_alike(*run_both(script, xgboost), rtol=0.02)


@pytest.mark.parametrize(
    ("target", "params"),
    [
        ("counts", {"objective": "count:poisson"}),
        ("amounts", {"objective": "reg:gamma", "eval_metric": ["gamma-nloglik", "gamma-deviance"]}),
        ("counts", {"objective": "reg:tweedie", "tweedie_variance_power": 1.2}),
        ("amounts", {"objective": "reg:absoluteerror"}),
        ("amounts", {"objective": "reg:quantileerror", "quantile_alpha": np.array([0.2, 0.8])}),
        ("amounts", {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bylevel": 0.7}),
        ("rare", {"eval_metric": "aucpr", "random_state": 3, "colsample_bynode": 0.5}),
        ("classes", {"eval_metric": ["auc", "mlogloss"], "reg_lambda": 20, "gamma": 1}),
        ("classes", {"multi_strategy": "multi_output_tree"}),
    ],
    ids=name_case,
)
def test_other_trees_give_the_same_test_error(target, params):
    data = split(target)

    def script(library):
        model = kind_of(library, target)(n_estimators=120, max_depth=3, learning_rate=0.1, **params)
        history = model.fit(TRAIN, data.y, eval_set=[data.pair], verbose=0).evals_result()
        last = {name: values[-1] for name, values in history["validation_0"].items()}
        return last, model.predict(TEST).shape

    (ours, shape), (theirs, their_shape) = run_both(script, xgboost)
    assert (list(ours), shape) == (list(theirs), their_shape)
    for name, value in ours.items():
        ratio = theirs[name] / value if name.startswith("auc") else value / theirs[name]
        assert 0.85 < ratio < 1.03, name


@pytest.mark.parametrize("metric", [["auc", "logloss"], log_loss, auc_score], ids=name_case)
def test_early_stopping(metric, capsys, tmp_path):
    data = split("binary")

    def script(library):
        model = library.XGBClassifier(
            max_depth=3, learning_rate=1, early_stopping_rounds=4, eval_metric=metric
        )
        model.fit(TRAIN, data.y, eval_set=[(TRAIN, data.y), data.pair], verbose=3)
        lines = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
        model.save_model(tmp_path / "model.json")
        loaded = library.XGBClassifier()
        loaded.load_model(tmp_path / "model.json")
        return {
            "best": (model.best_iteration, model.apply(TEST).shape[1]),
            "score": model.best_score,
            "history": model.evals_result_,
            "probabilities": model.predict_proba(TEST),
            "loaded": loaded.predict_proba(TEST),
            "beyond": model.predict_proba(TEST, iteration_range=(0, model.best_iteration + 5)),
            "printed": [[cell.partition(":")[0] for cell in line] for line in lines],
        }

    assert_alike(*run_both(script, xgboost), rtol=0.01)


@pytest.mark.parametrize("target", ["amounts", "classes"])
def test_base_margins_and_going_on(target):
    params = FEW | ({"objective": multinomial} if IS_NEW and target == "classes" else {})
    data = split(target)
    margins = uniform("margins", 3000, *[3] * (target == "classes"))

    def script(library):
        first = kind_of(library, target)(**params).fit(TRAIN, data.y)
        later = kind_of(library, target)(**params).fit(TRAIN, data.y, xgb_model=first.get_booster())
        based = kind_of(library, target)(**params)
        given = {"base_margin": margins[:2000], "base_margin_eval_set": [margins[2000:]]}
        based.fit(TRAIN, data.y, eval_set=[data.pair], verbose=False, **given)
        return {
            "later": getattr(later, "predict_proba", later.predict)(TEST),
            "rounds": later.apply(TEST).shape,
            "based": based.predict(TEST, base_margin=margins[2000:], output_margin=True),
            "history": based.evals_result(),
        }

    assert_alike(*run_both(script, xgboost), rtol=0.01)


@pytest.mark.parametrize(
    "limits", [{"max_cat_to_onehot": 100}, {"max_cat_to_onehot": 1}], ids=name_case
)
def test_categories(limits):
    data = split("amounts")
    train, test = (each.astype({"a": str}).astype({"a": "category"}) for each in (TRAIN, TEST))

    def script(library):
        model = library.XGBRegressor(
            enable_categorical=True, n_estimators=30, max_depth=3, **limits
        )
        return mean_squared_error(data.test, model.fit(train, data.y).predict(test))

    assert_alike(*run_both(script, xgboost), rtol=0.03)


@pytest.mark.parametrize("objective", ["rank:ndcg", "rank:pairwise"])
def test_ranking(objective):
    data, qid = split("grades"), np.arange(2000) // 10

    def script(library):
        model = library.XGBRanker(
            objective=objective, n_estimators=30, eval_metric=["ndcg@5-", "ndcg@3", "ndcg"]
        )
        model.fit(TRAIN, data.y, qid=qid, eval_set=[data.pair], eval_qid=[qid[:1000]], verbose=0)
        by_sizes = library.XGBRanker(objective=objective, n_estimators=30, eval_metric="map@4")
        by_sizes.fit(
            TRAIN,
            data.y > 0,
            group=[10] * 200,
            sample_weight=WEIGHTS[:200],
            eval_set=[(TEST, data.test > 0)],
            eval_group=[[10] * 100],
            verbose=0,
        )
        by_column = library.XGBRanker(objective=objective, n_estimators=30).fit(
            TRAIN.assign(qid=qid), data.y
        )
        histories = (each.evals_result()["validation_0"] for each in (model, by_sizes))
        return {name: values[-1] for each in histories for name, values in each.items()} | {
            "score": by_column.score(TEST.assign(qid=qid[:1000]), data.test),
            "shape": model.predict(TEST).shape,
        }

    assert_alike(*run_both(script, xgboost), rtol=0.025)


def test_a_callback_sees_the_history_and_may_stop():
    data = split("amounts")

    def script(library):
        events = []

        class Stop(xgboost.callback.TrainingCallback):
            def after_iteration(self, model, epoch, evals_log):
                events.append((epoch, len(evals_log["validation_0"]["rmse"])))
                return epoch == 2

        model = library.XGBRegressor(callbacks=[Stop()], **FEW)
        return [
            *events,
            model.fit(TRAIN, data.y, eval_set=[data.pair], verbose=0).apply(TEST).shape,
            *events,
        ]

    assert_alike(*run_both(script, xgboost), rtol=0)
