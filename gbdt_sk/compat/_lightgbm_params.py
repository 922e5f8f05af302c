"""LightGBM's parameters, objectives and metrics, as ours."""

from typing import Any

import numpy as np

from gbdt_sk._backends.maths.elementary import exponential, log_positive
from gbdt_sk._data.messages import warn_user
from gbdt_sk._data.names import find_column, headers_of
from gbdt_sk._estimators.parameters import Allowed, check_eval_metric
from gbdt_sk.compat._evaluation import UserMetric
from gbdt_sk.compat._lightgbm_callbacks import early_stopping
from gbdt_sk.compat._metrics import Wanted
from gbdt_sk.compat._rows import Rows, adapt_objective, call_as_lightgbm, count_columns, to_host
from gbdt_sk.compat._translation import Translation, split_aliases, to_device

DEFAULTS: dict[str, Any] = {
    "boosting_type": "gbdt",
    "num_leaves": 31,
    "max_depth": -1,
    "learning_rate": 0.1,
    "n_estimators": 100,
    "subsample_for_bin": 200_000,
    "objective": None,
    "class_weight": None,
    "min_split_gain": 0.0,
    "min_child_weight": 0.001,
    "min_child_samples": 20,
    "subsample": 1.0,
    "subsample_freq": 0,
    "colsample_bytree": 1.0,
    "reg_alpha": 0.0,
    "reg_lambda": 0.0,
    "random_state": None,
    "n_jobs": None,
    "importance_type": "split",
}
# In the order in which LightGBM heeds them.
ALIASES = split_aliases("""
    boosting=boost=boosting_type objective=app=loss=application=objective_type
    num_iterations=n_iter=nrounds=max_iter=num_tree=num_round=num_trees=num_rounds=num_iteration=num_boost_round=n_estimators
    learning_rate=eta=shrinkage_rate num_leaves=max_leaf=num_leaf=max_leaves=max_leaf_nodes
    min_data_in_leaf=min_data=min_samples_leaf=min_child_samples=min_data_per_leaf
    min_sum_hessian_in_leaf=min_hessian=min_sum_hessian=min_child_weight=min_sum_hessian_per_leaf
    bagging_fraction=bagging=sub_row=subsample bagging_freq=subsample_freq
    feature_fraction=sub_feature=colsample_bytree
    feature_fraction_bynode=colsample_bynode=sub_feature_bynode
    lambda_l1=reg_alpha=l1_regularization lambda_l2=lambda=reg_lambda=l2_regularization
    min_gain_to_split=min_split_gain max_delta_step=max_leaf_output=max_tree_output max_bin=max_bins
    monotone_constraints=mc=monotonic_cst=monotone_constraint
    monotone_constraints_method=mc_method=monotone_constraining_method
    monotone_penalty=mc_penalty=ms_penalty=monotone_splits_penalty
    categorical_feature=cat_column=cat_feature=categorical_column=categorical_features
    early_stopping_round=early_stopping=n_iter_no_change=early_stopping_rounds
    metric=metrics=metric_types eval_at=map_at=ndcg_at=map_eval_at=ndcg_eval_at
    is_unbalance=unbalance=unbalanced_sets num_class=num_classes
    seed=random_seed=random_state bagging_seed=bagging_fraction_seed data_random_seed=data_seed
    num_threads=n_jobs=nthread=nthreads=num_thread device_type=device verbosity=verbose
    bin_construct_sample_cnt=subsample_for_bin histogram_pool_size=hist_pool_size
    is_enable_sparse=sparse=is_sparse=enable_sparse enable_bundle=bundle=is_enable_bundle
    tree_learner=tree=tree_type=tree_learner_type metric_freq=output_freq
    is_provide_training_metric=train_metric=training_metric=is_training_metric
    extra_trees=extra_tree linear_tree=linear_trees task=task_type
    pos_bagging_fraction=pos_bagging=pos_sub_row=pos_subsample
    neg_bagging_fraction=neg_bagging=neg_sub_row=neg_subsample
""")
# These shape no model, or only its bins' edges, or are read elsewhere.
_INTERNAL = """verbosity silent num_threads device_type gpu_device_id gpu_platform_id gpu_use_dp
    force_col_wise force_row_wise deterministic histogram_pool_size bin_construct_sample_cnt
    data_random_seed is_enable_sparse enable_bundle feature_pre_filter tree_learner two_round
    save_binary precise_float_parser metric_freq is_provide_training_metric num_class task
    use_quantized_grad num_grad_quant_bins quant_train_renew_leaf stochastic_rounding drop_seed
    extra_seed objective_seed importance_type predict_disable_shape_check fair_c drop_rate
    class_weight max_drop skip_drop uniform_drop xgboost_dart_mode"""
_NEUTRAL = {
    **dict.fromkeys(
        ["extra_trees", "linear_tree", "zero_as_missing", "reg_sqrt", "bagging_by_query"], False
    ),
    **dict.fromkeys(["path_smooth", "monotone_penalty", "linear_lambda", "cegb_penalty_split"], 0),
    **dict.fromkeys(
        ["pos_bagging_fraction", "neg_bagging_fraction", "sigmoid", "cegb_tradeoff"], 1
    ),
    **dict.fromkeys(["scale_pos_weight", "multi_error_top_k"], 1),
    "is_unbalance": False,
    "use_missing": True,
    "monotone_constraints_method": "basic",
    "lambdarank_norm": True,
    "lambdarank_truncation_level": 30,
}
_SYNONYMS = {
    alias: name
    for name, aliases in split_aliases("""
        l2=regression=regression_l2=mean_squared_error=mse rmse=l2_root=root_mean_squared_error
        l1=regression_l1=mean_absolute_error=mae mape=mean_absolute_percentage_error
        binary_logloss=binary multi_logloss=multiclass=softmax ndcg=lambdarank
        map=mean_average_precision
    """).items()
    for alias in aliases
}
# Each objective, by the name of its default metric, with our loss.
_OBJECTIVES = {
    "regressor": {
        **{
            "l2": "squared_error",
            "rmse": "squared_error",
            "l1": "absolute_error",
            "mape": "absolute_error",
        },
        **{name: name for name in ("huber", "quantile", "poisson", "gamma", "tweedie")},
    },
    "classifier": {"binary_logloss": "log_loss", "multi_logloss": "log_loss"},
    "ranker": {"ndcg": "ndcg"},
}
_METRICS = {
    **{
        name: name
        for name in ("rmse", "r2", "mape", "huber", "quantile", "poisson", "gamma", "tweedie")
    },
    **{name: name for name in ("auc", "average_precision", "ndcg", "map")},
    **{"l2": "squared_error", "l1": "absolute_error", "gamma_deviance": "total_gamma_deviance"},
    **{
        "binary_logloss": "log_loss",
        "multi_logloss": "log_loss",
        "binary_error": "error",
        "multi_error": "error",
    },
}
_NO_METRIC = "none", "na", "null", "custom"
_WHOLE = Allowed((), int, -(2**31))
_SHARE = Allowed((), float, 0, 1, "(]")


class LightGBMTranslation(Translation):
    """Translates one fit's parameters."""

    follows_lightgbm = True

    def translate(self, kind: str, train: Rows, n_classes: int, arguments: dict[str, Any]) -> None:
        """`arguments` are those of `fit` that act as parameters."""
        self.copy(
            n_estimators=("num_iterations", 100),
            learning_rate=("learning_rate", 0.1),
            max_leaves=("num_leaves", 31),
            min_split_gain=("min_gain_to_split", 0.0),
            min_child_weight=("min_sum_hessian_in_leaf", 0.001),
            reg_lambda=("lambda_l2", 0.0),
            reg_alpha=("lambda_l1", 0.0),
            colsample_bytree=("feature_fraction", 1.0),
            colsample_bynode=("feature_fraction_bynode", 1.0),
            min_level_count=("min_data_in_bin", 3),
            max_cat_to_onehot=("max_cat_to_onehot", 4),
            max_cat_threshold=("max_cat_threshold", 32),
            cat_smooth=("cat_smooth", 10.0),
            cat_l2=("cat_l2", 10.0),
        )
        self.copy_limits(
            max_depth=("max_depth", -1),
            max_delta_step=("max_delta_step", 0),
            min_samples_leaf=("min_data_in_leaf", 20),
            min_data_per_group=("min_data_per_group", 100),
        )
        self.copy_max_bin(255)
        self.copy_seeds("seed", "bagging_seed", "feature_fraction_seed")
        self.ours["grow_policy"] = "lossguide"
        self._translate_sampling()
        self._translate_columns(
            train.X, arguments["feature_name"], arguments["categorical_feature"]
        )
        default_metric = self._translate_objective(kind, train, n_classes)
        self._translate_metrics(kind, n_classes, default_metric, arguments)
        rounds, is_first_only = (
            self.take("early_stopping_round", 0),
            self.take("first_metric_only", False),
        )
        is_verbose = self.take("verbosity", 1) > 0
        stopping = early_stopping(
            rounds, is_first_only, is_verbose, self.take("early_stopping_min_delta", 0.0)
        )
        self.callbacks = [stopping] if rounds > 0 else []
        self.label_gain = _read_list(self.take("label_gain"), float) if kind == "ranker" else None
        self.finish(_INTERNAL, _NEUTRAL)

    def _translate_sampling(self) -> None:
        boosting = self.choose(
            "boosting_type", self.take("boosting", "gbdt"), ("gbdt", "gbrt", "goss")
        )
        strategy = self.choose(
            "data_sample_strategy",
            self.take("data_sample_strategy", "bagging"),
            ("bagging", "goss"),
        )
        share, period = (
            self.take_checked("bagging_fraction", 1.0, _SHARE),
            self.take_checked("bagging_freq", 0, _WHOLE),
        )
        of_goss = self.take_checked("top_rate", 0.2) + self.take_checked("other_rate", 0.1)
        self.ours["subsample"] = share if period > 0 else 1.0
        if "goss" in (boosting, strategy):
            self.ours.update(
                sampling_method="gradient_based",
                subsample=_SHARE.check("top_rate + other_rate", of_goss),
            )
        elif period > 1 and share < 1:
            warn_user(
                f"subsample_freq (bagging_freq) is {period}, but gbdt_sk draws rows "
                "anew for every tree, as 1 does."
            )

    def _translate_objective(self, kind: str, train: Rows, n_classes: int) -> str:
        objectives, ours = _OBJECTIVES[kind], self.ours
        default = {"regressor": "regression", "ranker": "lambdarank"}.get(
            kind, "multiclass" if n_classes > 2 else "binary"
        )
        self.objective = objective = self.take("objective", default)
        objective = objective.lower() if isinstance(objective, str) else objective
        spellings = [
            each for each in (*_SYNONYMS, *objectives) if _SYNONYMS.get(each, each) in objectives
        ]
        name = (
            default
            if callable(objective)
            else self.choose("objective", objective, dict.fromkeys(spellings))
        )
        name = "multi_logloss" if n_classes > 2 else _SYNONYMS.get(name, name)
        ours["loss"], self.alpha = objectives[name], self.take_checked("alpha", 0.9)
        is_softmax = name == "multi_logloss" and not callable(objective)
        self.hessian_factor = n_classes / max(n_classes - 1, 1) if is_softmax else 1.0
        self.take_classes(n_classes, is_softmax, self.hessian_factor)
        poisson_step = self.take_checked(
            "poisson_max_delta_step", 0.7, Allowed((), float, 0, 100, "(]")
        )
        if kind == "regressor":
            self.copy(tweedie_power=("tweedie_variance_power", 1.5))
        if (
            not self.take("boost_from_average", True)
            or train.offset is not None
            or callable(objective)
        ):
            self.base_score = 0.0
        self.training_factors = None
        if callable(objective):
            ours["loss"] = adapt_objective(objective, train, call_as_lightgbm)
        elif name in ("quantile", "huber"):
            ours["quantile" if name == "quantile" else "huber_delta"] = self.alpha
        elif name == "mape":
            self.training_factors = 1 / np.maximum(np.abs(train.labels().astype(np.float64)), 1)
        elif name == "poisson":
            self.hessian_factor = float(exponential(poisson_step))
            self.scale_hessians(self.hessian_factor)
        elif n_classes == 2:
            self._weigh_positives(train)
        if self.training_factors is not None:
            train.weigh(self.training_factors)
        return name

    def _weigh_positives(self, train: Rows) -> None:
        weight, is_unbalanced = (
            self.take_checked("scale_pos_weight", 1.0),
            self.take("is_unbalance", False),
        )
        if is_unbalanced and weight != 1:
            raise ValueError("Set is_unbalance or scale_pos_weight, but not both.")
        if is_unbalanced or weight != 1:
            _, classes, counts = np.unique(train.labels(), return_inverse=True, return_counts=True)
            if self.base_score is None and len(counts) == 2:  # LightGBM starts without the factors
                totals = np.bincount(
                    classes, None if train.weights is None else to_host(train.weights).ravel()
                )
                self.base_score = float(log_positive(totals[1] / totals[0]))
            self.training_factors = (
                counts.max() / counts if is_unbalanced else np.array([1, weight])
            )[classes]

    def _translate_metrics(
        self, kind: str, n_classes: int, default: str, arguments: dict[str, Any]
    ) -> None:
        wanted, own = check_eval_metric(arguments["eval_metric"]), self.take("metric", default)
        depths = _read_list(self.take("eval_at", arguments.get("eval_at")), int)
        task = "multi" if n_classes > 2 else "binary"
        by_task = {
            f"{other}{each}": f"{task}_{each}"
            for other in ("", "binary_", "multi_")
            for each in ("logloss", "error")
        }
        of_fit = [by_task.get(each, each) for each in wanted if isinstance(each, str)]
        own = [_SYNONYMS.get(each, each) for each in _read_list(own or default, str.lower)]
        of_fit = [_SYNONYMS.get(each, each) for each in _read_list(",".join(of_fit), str.lower)]
        self.metrics = []
        for label in dict.fromkeys([*of_fit, *own]):
            metric = Wanted(
                label,
                _METRICS.get(label, ""),
                {"mape": 1, "quantile": self.alpha, "huber": self.alpha}.get(label),
            )
            if label in _NO_METRIC:
                continue
            if not (metric.name and metric.suits(kind)):
                known = [each for each, ours in _METRICS.items() if Wanted("", ours).suits(kind)]
                raise self.refusal("metric", label, f"It takes: {', '.join(known)}.")
            self.metrics += (
                [Wanted(f"{label}@{each}", label, each) for each in sorted(depths)]
                if label in ("ndcg", "map")
                else [metric]
            )
        self.functions = [_adapt_metric(each) for each in wanted if callable(each)]

    def _translate_columns(self, X: Any, names: Any, categorical: Any) -> None:
        n_columns = count_columns(X)
        self.names = None if isinstance(names, str) else [*map(str, names)]
        if self.names and len(self.names) != n_columns:
            raise ValueError(f"feature_name has {len(self.names)} names, for {n_columns} columns.")
        headers = tuple(self.names) if self.names else headers_of(X)

        def find(keys: Any) -> list[Any]:
            return [
                key if (at := find_column(key, headers, n_columns)) is None else at for key in keys
            ]

        of_params = self.take("categorical_feature", "auto")
        categorical = (
            of_params if isinstance(categorical, str) and categorical == "auto" else categorical
        )
        if isinstance(categorical, str):
            by_name = categorical.startswith("name:")
            categorical = (
                None
                if categorical == "auto"
                else _read_list(categorical.removeprefix("name:"), str if by_name else int)
            )
        if categorical := _read_list(categorical, lambda key: key):
            self.ours["categorical_features"] = find(categorical)
        self.ours["monotonic_cst"] = _read_list(self.take("monotone_constraints"), int) or None
        if groups := self.take("interaction_constraints"):
            self.ours["interaction_cst"] = found = (
                [] if isinstance(groups, str) else [*map(find, groups)]
            )
            if not {at for each in found for at in each}.issuperset(range(n_columns)):
                advice = "Give lists that have every column, and drop any that is not to be used."
                raise self.refusal("interaction_constraints", groups, advice)


def read_context(params: dict[str, Any]) -> dict[str, Any]:
    device = params.get("device_type") or params.get("device") or "cpu"
    n_jobs = next(filter(None, map(params.get, ALIASES["num_threads"])), None)
    return {"device": to_device(device, params.get("gpu_device_id")), "n_jobs": n_jobs}


def _read_list(value: Any, convert: Any) -> list[Any]:
    """A list may also be one item, or text with commas."""
    if isinstance(value, str):
        return [convert(each.strip()) for each in value.split(",") if each.strip()]
    listed = sorted(value) if isinstance(value, set) else value if np.iterable(value) else [value]
    return [convert(each) for each in listed if each is not None]


def _adapt_metric(function: Any) -> UserMetric:
    def measure(*arguments: Any) -> list[tuple[str, float, bool]]:
        found = call_as_lightgbm(function, *arguments)
        results = found if isinstance(found, list) else [found]
        if not all(isinstance(each, tuple) and len(each) == 3 for each in results):
            raise TypeError(
                f"eval_metric must return (name, value, is_higher_better); got {found!r}."
            )
        return results

    return measure
