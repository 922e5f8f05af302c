"""What all six classes do: clone, pickle, search, choose a device, and refuse by name."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gbdt_sk import compat, load_model
from gbdt_sk.callbacks import LearningRateSchedule
from gbdt_sk.compat import (
    LGBMClassifier,
    LGBMRanker,
    LGBMRegressor,
    XGBClassifier,
    XGBRanker,
    XGBRegressor,
)
from tests.compare import assert_same_forest
from tests.compat.scripts import TEST, TRAIN, WEIGHTS, name_case, split
from tests.processes import run_script
from tests.tables import ids

CLASSES = [XGBRegressor, XGBClassifier, XGBRanker, LGBMRegressor, LGBMClassifier, LGBMRanker]
DATA = split("grades")


def fit(model, X=TRAIN, **given):
    is_xgboost, is_ranker = "XGB" in type(model).__name__, "Ranker" in type(model).__name__
    given = {"eval_set": [(X, DATA.y), (X[:500], DATA.y[:500])]} | given
    given |= {"verbose": False} if is_xgboost else {}
    given |= {"group": [10] * 200, "eval_group": [[10] * 200, [10] * 50]} if is_ranker else {}
    return model.fit(X, DATA.y, **given)


def list_arguments(method):
    """Before 3.5, XGBoost's fit also took feature_weights, and its ranker was quiet."""
    arguments = inspect.signature(method).parameters.values()
    kept = (each for each in arguments if each.name != "feature_weights")
    return [(each.name, each.kind, each.name == "verbose" or each.default) for each in kept]


@pytest.mark.parametrize("cls", CLASSES)
def test_the_parameters_and_signatures_are_the_librarys(cls):
    theirs = getattr(
        pytest.importorskip("xgboost" if "XGB" in cls.__name__ else "lightgbm"), cls.__name__
    )
    expected, ours = theirs().get_params(), cls().get_params()
    assert ours.keys() == expected.keys()
    assert {name for name in ours if repr(ours[name]) != repr(expected[name])} <= {
        "enable_categorical"
    }
    for method in ("fit", "predict", "predict_proba", "apply"):
        if hasattr(theirs, method):
            assert list_arguments(getattr(cls, method)) == list_arguments(getattr(theirs, method))


@pytest.mark.parametrize("cls", CLASSES)
def test_they_clone_and_pickle_with_further_keywords(cls):
    model = cls(n_estimators=4, eta=0.1).set_params(nthread=1)
    assert repr(model) == f"{cls.__name__}(eta=0.1, n_estimators=4, nthread=1)"
    with pytest.raises(NotFittedError):
        model.predict(TEST)
    expected = fit(model).predict(TEST)
    np.testing.assert_array_equal(fit(clone(model)).predict(TEST), expected)
    model.predict(
        TEST, **{"iteration_range": (0, 2)} if "XGB" in cls.__name__ else {"num_iteration": 2}
    )
    pickled = pickle.dumps(model)
    assert b"gbdt_sk._" not in pickled
    assert b"compat._" not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled).predict(TEST), expected)
    assert pickle.loads(pickled).evals_result_ == model.evals_result_


@pytest.mark.parametrize("cls", CLASSES)
def test_both_devices_give_the_same(cls, device):
    weights = {} if cls is XGBRanker else {"sample_weight": WEIGHTS[:2000]}
    stopping = {"n_estimators": 9, "early_stopping_rounds": 2, "verbosity": -1}
    model, on_cpu = (
        fit(cls(device=each, **stopping), **weights)
        for each in (device.replace("cuda", "gpu"), "cpu")
    )
    assert model._booster.device == device
    assert model.evals_result_ == on_cpu.evals_result_
    np.testing.assert_array_equal(model.predict(TEST), on_cpu.predict(TEST))
    assert model.set_params(device="cpu")._fitted().device == "cpu"


@pytest.mark.gpu
@pytest.mark.parametrize(
    "params",
    [{}, {"max_bin": 500}, {"subsample": 0.5, "subsample_freq": 1}, {"num_leaves": 900}],
    ids=str,
)
def test_lightgbms_estimates_of_rows_are_the_same_on_the_gpu(params):
    X, y = ids()
    X = np.column_stack([X, np.arange(len(X)) % 400])
    models = (
        LGBMClassifier(n_estimators=12, learning_rate=0.5, device=each, **params)
        for each in ("cpu", "cuda")
    )
    assert_same_forest(
        *(each.fit(X, y > np.median(y), categorical_feature=[0, 1, 2]).booster_ for each in models)
    )


@pytest.mark.gpu
@pytest.mark.parametrize("cls", [XGBClassifier, LGBMClassifier])
def test_arrays_on_the_gpu_and_functions_on_the_host(cls):
    import cupy

    def objective(y, scores):
        assert type(y) is type(scores) is np.ndarray
        return scores - y, np.ones(len(y))

    def run(xp, device):
        X, y = xp.asarray(TRAIN.to_numpy()), xp.asarray(DATA.y > 0)
        sets = [(X[:50], y[:50]), (X[50:99], y[50:99])]
        models = [
            cls(n_estimators=3, device=device, **each)
            for each in ({"objective": objective}, {"scale_pos_weight": 2})
        ]
        return [each.fit(X, y, eval_set=sets).evals_result_ for each in models]

    assert run(cupy, "cuda") == run(np, "cpu")


@pytest.mark.parametrize("cls", [XGBClassifier, LGBMRegressor])
def test_a_search_over_a_pipeline(cls):
    name, pipeline = cls.__name__.lower(), make_pipeline(StandardScaler(), cls(n_estimators=20))
    grid = {f"{name}__max_depth": [2], f"{name}__lambda": [1e9, 1]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(TRAIN, DATA.y)
    assert search.best_params_[f"{name}__lambda"] == 1


def test_a_subclass_may_add_parameters():
    class Mine(LGBMRegressor):
        def __init__(self, shift=0, **kwargs):
            super().__init__(**kwargs)
            self.shift = shift

    model = clone(Mine(shift=3, n_estimators=2, max_bin=9)).fit(TRAIN, DATA.y)
    assert (model.shift, model.max_bin, model.n_iter_) == (3, 9, 2)


@pytest.mark.parametrize(
    ("cls", "name", "value"),
    [
        (XGBRegressor, "booster", "gblinear"),
        (XGBRegressor, "rate_drop", 0.1),
        (XGBRegressor, "objective", "survival:cox"),
        (XGBRegressor, "objective", "binary:logistic"),
        (XGBRegressor, "feature_weights", np.ones(6)),
        (XGBRegressor, "scale_pos_weight", 2),
        (XGBRegressor, "eval_metric", "auc"),
        (XGBRegressor, "num_leaves", 7),
        (XGBRegressor, "gamma", -1),
        (XGBRegressor, "monotone_constraints", "(1,"),
        (XGBRegressor, "callbacks", [print]),
        (XGBRanker, "lambdarank_num_pair_per_sample", 4),
        (LGBMRegressor, "boosting_type", "dart"),
        (LGBMRegressor, "linear_trees", True),
        (LGBMRegressor, "path_smooth", 1),
        (LGBMRegressor, "zero_as_missing", True),
        (LGBMRegressor, "objective", "fair"),
        (LGBMRegressor, "metric", "auc_mu"),
        (LGBMRegressor, "interaction_constraints", [[0, 1]]),
        (LGBMRegressor, "num_leaves", 1),
        (LGBMRegressor, "no_such_thing", 1),
        (LGBMClassifier, "objective", "multiclassova"),
        (LGBMRanker, "lambdarank_norm", False),
    ],
    ids=name_case,
)
def test_what_cannot_be_honoured_is_refused_by_name(cls, name, value):
    model = fit(cls(n_estimators=1))
    expected = model.predict(TEST)
    with pytest.raises(ValueError, match=name):
        fit(model.set_params(**{name: value}))
    np.testing.assert_array_equal(model.predict(TEST), expected)


def test_what_is_only_nearly_honoured_draws_a_warning():
    with pytest.warns(UserWarning, match="draws rows anew for every tree"):
        fit(LGBMRegressor(n_estimators=1, subsample=0.5, bagging_freq=5))
    with pytest.warns(UserWarning, match="n_estimators=8 is ignored, since num_iterations=2"):
        assert fit(LGBMRegressor(n_estimators=8, num_iterations=2)).n_iter_ == 2


def test_internals_are_accepted_and_change_nothing():
    for cls, internals in [
        (
            XGBRegressor,
            {"tree_method": "approx", "verbosity": 0, "booster": "gbtree", "n_jobs": -1},
        ),
        (LGBMRegressor, {"force_row_wise": True, "deterministic": True, "extra_trees": False}),
    ]:
        given, bare = (fit(cls(n_estimators=2, **each)).predict(TEST) for each in (internals, {}))
        np.testing.assert_array_equal(given, bare)


@pytest.mark.parametrize("seed", ["random_state", "bagging_seed", "feature_fraction_seed"])
def test_every_seed_changes_the_draws(seed):
    first, second = (
        fit(LGBMRegressor(n_estimators=3, colsample_bytree=0.4, **{seed: each})) for each in (1, 2)
    )
    assert (first.predict(TEST) != second.predict(TEST)).any()


@pytest.mark.parametrize("cls", [XGBRegressor, LGBMRegressor])
def test_lists_sparse_tables_and_rows_of_no_weight(cls):
    X, weights = TRAIN.to_numpy(), 1.0 * (np.arange(2000) % 3 > 0)
    expected = fit(cls(n_estimators=2), X).evals_result_
    assert fit(cls(n_estimators=2), X.tolist()).evals_result_ == expected
    assert fit(cls(n_estimators=2), sparse.csr_matrix(X)).evals_result_ == expected
    custom = cls(n_estimators=2, objective=lambda y, scores: (scores - y, np.ones(len(y))))
    kept = clone(custom).fit(X[weights > 0], DATA.y[weights > 0]).predict(X)
    np.testing.assert_array_equal(custom.fit(X, DATA.y, sample_weight=weights).predict(X), kept)


def test_our_own_callbacks_and_files_serve_too(tmp_path):
    model = LGBMRegressor(n_estimators=2).fit(
        TRAIN, DATA.y, callbacks=[LearningRateSchedule([0.1, 0])]
    )
    np.testing.assert_array_equal(model.predict(TEST), model.predict(TEST, num_iteration=1))
    model.booster_.save_model(tmp_path / "model.txt")
    np.testing.assert_array_equal(
        load_model(tmp_path / "model.txt").predict(TEST), model.predict(TEST)
    )
    with pytest.raises(TypeError, match="takes a model of a classifier"):
        XGBClassifier().load_model(tmp_path / "model.txt")


def test_slips_in_a_call():
    model = fit(XGBRegressor(n_estimators=3))
    with pytest.raises(AttributeError, match="early stopping"):
        _ = model.best_iteration
    with pytest.raises(ValueError, match="iteration_range"):
        model.predict(TEST, iteration_range=(0, 4))
    with pytest.raises(ValueError, match="needs an eval_set"):
        XGBRegressor(early_stopping_rounds=2).fit(TRAIN, DATA.y)
    with pytest.raises(ValueError, match="needs an eval_set"):
        LGBMRegressor().fit(TRAIN, DATA.y, callbacks=[compat.early_stopping(2)])
    with pytest.raises(ValueError, match="pairs"):
        XGBRegressor().fit(TRAIN, DATA.y, eval_set=[TEST, DATA.test])
    with pytest.raises(ValueError, match="group must list the queries' sizes"):
        LGBMRanker().fit(TRAIN, DATA.y, group=[10])
    with pytest.raises(TypeError, match="pred_early_stop"):
        fit(LGBMRegressor(n_estimators=1)).predict(TEST, pred_early_stop=True)


def test_neither_library_is_imported():
    run_script("""
    from gbdt_sk.compat import LGBMClassifier, XGBClassifier
    for cls in LGBMClassifier, XGBClassifier:
        cls(n_estimators=1).fit([[0], [1]], [0, 1], eval_set=[([[0]], [0])]).predict([[1]])
    assert not {"lightgbm", "xgboost"} & set(sys.modules)
    """)


@pytest.mark.parametrize("cls", [XGBRegressor, LGBMRegressor])
def test_a_column_of_targets_is_a_vector(cls):
    def run(y):
        model = cls(n_estimators=2).fit(TRAIN, y, eval_set=[(TRAIN[:99], y[:99])])
        return model.predict(TEST).tolist(), model.evals_result_

    assert run(DATA.y[:, None]) == run(pd.DataFrame(DATA.y)) == run(DATA.y)


def test_numbers_and_flags_may_be_text():
    texts = {
        "is_unbalance": "false",
        "boost_from_average": "False",
        "num_leaves": "3",
        "verbose": "-1",
    }
    values = {"boost_from_average": False, "num_leaves": 3}
    first, second = (
        LGBMClassifier(n_estimators=2, **each).fit(TRAIN, DATA.y > 1)
        for each in (texts | {"objective": "BINARY"}, values)
    )
    assert_same_forest(first.booster_, second.booster_)


def test_the_booster_has_the_rounds_that_predict():
    model = XGBRegressor(learning_rate=1, early_stopping_rounds=3).fit(
        TRAIN, DATA.y, eval_set=[DATA.pair]
    )
    np.testing.assert_array_equal(model.get_booster().predict(TEST), model.predict(TEST))


def test_classes_that_the_rows_do_not_have():
    with pytest.raises(ValueError, match="num_class=3"):
        XGBClassifier(objective="multi:softprob", num_class=3).fit(TRAIN, DATA.y > 0)
    with pytest.warns(UserWarning, match="all weigh zero"):
        LGBMClassifier(n_estimators=1, class_weight={1: 0}).fit(TRAIN, DATA.y)
    with pytest.warns(UserWarning, match="is_unbalance has no effect"):
        LGBMClassifier(n_estimators=1, is_unbalance=True).fit(TRAIN, DATA.y)


def test_a_list_of_tables_and_going_on_from_margins():
    sets = {"eval_X": [TEST, TEST[:9]], "eval_y": [DATA.test, DATA.test[:9]]}
    assert list(LGBMRegressor(n_estimators=1).fit(TRAIN, DATA.y, **sets).best_score_) == [
        "valid_0",
        "valid_1",
    ]
    margin = {"base_margin": WEIGHTS[:2000]}
    first, whole = (XGBRegressor(n_estimators=each).fit(TRAIN, DATA.y, **margin) for each in (2, 4))
    later = XGBRegressor(n_estimators=2).fit(TRAIN, DATA.y, xgb_model=first, **margin)
    assert_same_forest(later.get_booster(), whole.get_booster())
    with pytest.warns(UserWarning, match="fitted with a base_margin"):
        later.predict(TEST)
