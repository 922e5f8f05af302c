"""What XGBoost, LightGBM, CatBoost and HistGradientBoosting call things, for error messages."""

import functools
import inspect
import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

# Each key is advice, which is given only if the estimator has the name that it starts with.
_PARAMETERS = {
    "n_estimators": "max_iter iterations num_boost_round num_iterations num_round num_trees n_iter",
    "learning_rate": "eta shrinkage_rate",
    "loss": "objective loss_function application",
    "quantile": "quantile_alpha",
    "reg_alpha, or quantile or huber_delta for a loss's": "alpha",
    "tweedie_power": "tweedie_variance_power",
    "huber_delta": "huber_slope",
    "aft_scale": "aft_loss_distribution_scale",
    "expectile": "expectile_alpha",
    "drop_rate": "rate_drop",
    "max_depth": "depth",
    "max_leaves": "num_leaves max_leaf_nodes",
    "max_bin": "max_bins border_count",
    "min_child_weight": "min_sum_hessian_in_leaf",
    "min_samples_leaf": "min_child_samples min_data_in_leaf min_data",
    "min_split_gain": "gamma min_split_loss min_gain_to_split",
    "reg_lambda": "lambda lambda_l2 l2_regularization l2_leaf_reg",
    "reg_alpha": "lambda_l1 l1_regularization",
    "subsample, which draws for every tree": "bagging_fraction subsample_freq bagging_freq",
    "sampling_method": "data_sample_strategy bootstrap_type top_rate other_rate",
    "colsample_bytree": "feature_fraction",
    "colsample_bylevel": "rsm",
    "colsample_bynode": "max_features feature_fraction_bynode",
    "random_cuts": "extra_trees random_strength",
    "categorical_features, though text and category columns need none": (
        "cat_features categorical_feature enable_categorical feature_types"
    ),
    "max_cat_to_onehot": "one_hot_max_size",
    "monotonic_cst": "monotone_constraints",
    "interaction_cst": "interaction_constraints",
    "class_weight={0: 1, 1: weight}": "scale_pos_weight",
    "class_weight": "class_weights",
    'class_weight="balanced"': "is_unbalance auto_class_weights",
    "n_iter_no_change, with X_val and y_val in fit": (
        "early_stopping_rounds early_stopping_round od_wait"
    ),
    "early_stopping": "use_best_model od_type",
    "tol": "early_stopping_min_delta",
    "eval_metric": "metric metrics scoring custom_metric",
    "warm_start=True": "xgb_model init_model",
    "device": "device_type task_type gpu_id devices",
    'device="cuda" for a GPU; there is one method of growing trees': "tree_method predictor",
    "n_jobs": "nthread num_threads thread_count",
    "random_state": "seed random_seed",
    "verbose": "verbosity silent logging_level verbose_eval",
}
_ARGUMENTS = {
    "X_val and y_val, which may be lists": "eval_set eval_X eval_y evals valid_sets",
    "sample_weight_val": "sample_weight_eval_set eval_sample_weight",
    "offset": "base_margin init_score baseline",
    "offset_val": "base_margin_eval_set eval_init_score",
    "qid, an id for each row": "group group_id",
    "qid_val": "eval_group eval_qid",
}
_ATTRIBUTES = {
    "n_iter_, which counts the rounds up to the best": (
        "best_iteration best_iteration_ best_ntree_limit get_best_iteration"
    ),
    "n_iter_": "n_estimators_ tree_count_ get_num_boosting_rounds",
    "best_score_": "best_score get_best_score",
    "evals_result_": "evals_result get_evals_result train_score_ validation_score_",
    "n_features_in_": "n_features_",
    "feature_names_in_": "feature_name_ feature_names_ feature_names feature_name",
    "classes_": "n_classes_",
    "resolved_params_": (
        "get_xgb_params get_all_params objective_ learning_rate_ do_early_stopping_"
    ),
    "get_importances": (
        "importance_type get_score get_fscore feature_importance get_feature_importance"
    ),
    "get_tree_table": "trees_to_dataframe get_dump dump_model",
    "save_model, get_tree_table or gbdt_sk.export; there is no inner booster": (
        "get_booster booster_"
    ),
    "save_model, and the function gbdt_sk.load_model": "load_model",
    "decision_function": "output_margin raw_score prediction_type",
    "shap_values": "pred_contrib pred_contribs",
    "shap_interaction_values": "pred_interactions",
    "apply": "pred_leaf calc_leaf_indexes",
    "staged_predict": "iteration_range num_iteration ntree_limit ntree_end start_iteration",
}


def advise(estimator: Any, name: str) -> str:
    """Return a sentence with our name for another library's, or else nothing."""
    cls = type(estimator)
    tables = [
        (_PARAMETERS, _list_parameters(cls.__init__), "the parameter "),
        (_ARGUMENTS, _list_parameters(cls.fit), "fit's argument "),
        (_ATTRIBUTES, None, ""),
    ]
    for table, ours, kind in tables:
        for advice, names in table.items():
            own = re.split(r"\W", advice)[0]
            exists = own in ours if ours else own.endswith("_") or hasattr(cls, own)
            if name in names.split() and exists:
                return f" In gbdt_sk, use {kind}{advice}."
    return ""


def is_foreign(name: str) -> bool:
    return name in _foreign_names()


@functools.cache
def _foreign_names() -> frozenset[str]:
    return frozenset(" ".join((_PARAMETERS | _ARGUMENTS | _ATTRIBUTES).values()).split())


def _list_parameters(method: Callable[..., Any]) -> Collection[str]:
    return inspect.signature(method).parameters.keys()


def checks_keywords(method: Method) -> Method:
    """Refuse an unknown keyword as Python would, but in the estimator's name, and with advice."""
    code = method.__code__
    known = frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])

    @functools.wraps(method)
    def checked(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if not known.issuperset(keywords):
            raise TypeError(
                _describe_unknown(self, method, next(key for key in keywords if key not in known))
            )
        return method(self, *arguments, **keywords)

    return cast(Method, checked)


def _describe_unknown(estimator: Any, method: Callable[..., Any], name: str) -> str:
    cls, advice = type(estimator), advise(estimator, name)
    if name in _list_parameters(cls.__init__):
        advice = f" In gbdt_sk, {name} is a parameter of the estimator."
    elif method.__name__ == "__init__" and name in _list_parameters(cls.fit):
        advice = f" In gbdt_sk, {name} is an argument of fit."
    elif advice.endswith("argument offset."):  # predicting takes it too
        advice = advice.replace("fit's", "the")
    return (
        f"{cls.__name__}.{method.__name__}() got an unexpected keyword argument {name!r}.{advice}"
    )
