"""XGBoost's parameters, objectives and metrics, as ours."""

import ast
import re
from typing import Any

import numpy as np

from gbdt_sk._backends.maths.elementary import log_positive
from gbdt_sk._data.messages import quote
from gbdt_sk._data.names import find_column, headers_of
from gbdt_sk._estimators.parameters import Allowed, check_eval_metric
from gbdt_sk.compat._evaluation import UserMetric
from gbdt_sk.compat._metrics import Wanted
from gbdt_sk.compat._rows import Rows, adapt_objective, call_as_xgboost, count_columns
from gbdt_sk.compat._translation import Translation, split_aliases, to_device

DEFAULTS: dict[str, Any] = dict.fromkeys(
    """objective max_depth max_leaves max_bin grow_policy learning_rate n_estimators verbosity
    booster tree_method n_jobs gamma min_child_weight max_delta_step subsample sampling_method
    colsample_bytree colsample_bylevel colsample_bynode reg_alpha reg_lambda scale_pos_weight
    base_score random_state missing num_parallel_tree monotone_constraints interaction_constraints
    importance_type device validate_parameters enable_categorical feature_types feature_weights
    max_cat_to_onehot max_cat_threshold multi_strategy eval_metric early_stopping_rounds
    callbacks""".split()  # noqa: SIM905
) | {"missing": np.nan, "enable_categorical": True}
ALIASES = split_aliases(
    """learning_rate=eta gamma=min_split_loss reg_lambda=lambda reg_alpha=alpha random_state=seed
    n_jobs=nthread"""
)
# These shape no model, or are read elsewhere.
_INTERNAL = """verbosity silent tree_method n_jobs device gpu_id predictor validate_parameters
    enable_categorical use_label_encoder max_cached_hist_node sparse_threshold seed_per_iteration
    single_precision_histogram fail_on_invalid_gpu_id use_rmm num_class importance_type missing
    huber_slope verbose sample_type normalize_type"""
_NEUTRAL = {
    "booster": "gbtree",
    "process_type": "default",
    "rate_drop": 0,
    "skip_drop": 0,
    "lambdarank_unbiased": False,
    "lambdarank_pair_method": "topk",
    "lambdarank_normalization": True,
    "lambdarank_score_normalization": True,
    "scale_pos_weight": 1,
}
# Our loss, and the default metric.
_OBJECTIVES = {
    "regressor": {
        "reg:squarederror": ("squared_error", "rmse"),
        "reg:linear": ("squared_error", "rmse"),
        "reg:absoluteerror": ("absolute_error", "mae"),
        "reg:quantileerror": ("quantile", "quantile"),
        "count:poisson": ("poisson", "poisson-nloglik"),
        "reg:gamma": ("gamma", "gamma-deviance"),
        "reg:tweedie": ("tweedie", "tweedie-nloglik@{tweedie_power:g}"),
    },
    "classifier": {
        "binary:logistic": ("log_loss", "logloss"),
        "multi:softprob": ("log_loss", "mlogloss"),
        "multi:softmax": ("log_loss", "mlogloss"),
    },
    "ranker": {"rank:ndcg": ("ndcg", "ndcg@32"), "rank:pairwise": ("pairwise", "ndcg@32")},
}
_METRICS = {
    **{
        name: name for name in ("rmse", "rmsle", "mape", "mphe", "quantile", "error", "ndcg", "map")
    },
    "mae": "absolute_error",
    "logloss": "log_loss",
    "mlogloss": "log_loss",
    "merror": "error",
    "auc": "weighted_auc",
    "aucpr": "average_precision",
    "poisson-nloglik": "poisson_nll",
    "gamma-nloglik": "gamma",
    "gamma-deviance": "gamma_deviance",
    "tweedie-nloglik": "tweedie",
}
_METRIC_NAME = re.compile(r"(error|tweedie-nloglik)@(\d*\.?\d+)()|(ndcg|map)(?:@([1-9]\d*))?(-?)")
_LOG_LINKS = "poisson", "gamma", "tweedie"
_LONGEST_LOG_STEP = 2.0  # XGBoost's hessians bound its steps so, and ours do not
_RISING_NAME = re.compile("auc|pre|map(?!e$)|ndcg")  # XGBoost maximises a function by its name
_ALWAYS = 2**31  # more categories than any column has


class XGBoostTranslation(Translation):
    """Translates one fit's parameters."""

    def translate(self, kind: str, train: Rows, n_classes: int) -> None:
        self.copy(
            n_estimators=("n_estimators", 100),
            learning_rate=("learning_rate", 0.3),
            min_split_gain=("gamma", 0.0),
            min_child_weight=("min_child_weight", 1.0),
            reg_lambda=("reg_lambda", 1.0),
            reg_alpha=("reg_alpha", 0.0),
            subsample=("subsample", 1.0),
            sampling_method=("sampling_method", "uniform"),
            colsample_bytree=("colsample_bytree", 1.0),
            colsample_bylevel=("colsample_bylevel", 1.0),
            colsample_bynode=("colsample_bynode", 1.0),
            num_parallel_tree=("num_parallel_tree", 1),
            grow_policy=("grow_policy", "depthwise"),
            multi_strategy=("multi_strategy", "one_output_per_tree"),
            max_cat_to_onehot=("max_cat_to_onehot", _ALWAYS),
            max_cat_threshold=("max_cat_threshold", 64),
        )
        self.copy_limits(
            max_depth=("max_depth", 6),
            max_leaves=("max_leaves", 0),
            max_delta_step=("max_delta_step", 0),
        )
        if self.given.get("tree_method") == "exact":  # which has no bins
            self.take("max_bin")
        self.copy_max_bin(256)
        self.copy_seeds("random_state")
        self.ours["min_level_count"] = 1
        self._translate_columns(train.X)
        default_metric = self._translate_objective(kind, train, n_classes)
        self._translate_metrics(kind, default_metric)
        self.patience = self.take_checked("early_stopping_rounds", 0, Allowed((), int))
        self.callbacks = list(self.take("callbacks", []))
        self.has_exponential_gain = kind == "ranker" and bool(self.take("ndcg_exp_gain", True))
        self.finish(_INTERNAL, _NEUTRAL)

    def _translate_objective(self, kind: str, train: Rows, n_classes: int) -> str:
        objectives, ours = _OBJECTIVES[kind], self.ours
        objective = self.take("objective", next(iter(objectives)))
        is_custom = callable(objective)
        name = (
            next(iter(objectives)) if is_custom else self.choose("objective", objective, objectives)
        )
        ours["loss"], metric = objectives[name]
        if kind == "regressor":
            self.copy(tweedie_power=("tweedie_variance_power", 1.5))
        if ours["loss"] == "quantile":
            self.copy(quantile=("quantile_alpha", 0.5))
        if ours["loss"] in _LOG_LINKS:
            ours["max_delta_step"] = ours["max_delta_step"] or _LONGEST_LOG_STEP
        is_softmax = not is_custom and (n_classes > 2 or name.startswith("multi:"))
        self.take_classes(n_classes, is_softmax, 2.0)
        self._measures_labels = name == "multi:softmax"
        if n_classes == 2 and not is_custom:
            weight, labels = self.take_checked("scale_pos_weight", 1.0), train.labels()
            if weight != 1 and labels.ndim > 1:
                raise self.refusal("scale_pos_weight", weight, "y has several labels.")
            if weight != 1:
                train.weigh(np.where(labels == np.unique(labels)[1], weight, 1.0))
        base = self.take_checked(
            "base_score",
            0.5 if is_custom and kind != "ranker" else None,
            Allowed((), float, -1e100, 1e100),
        )
        self.base_score = 0.0 if train.offset is not None and base is None else base
        if base is not None and (n_classes == 2 or ours["loss"] in _LOG_LINKS):
            Allowed((), float, 0, 1 if n_classes else np.inf, "()").check("base_score", base)
            self.base_score = float(log_positive(base / (1 - base) if n_classes else base))
        if is_custom:
            ours["loss"] = adapt_objective(objective, train, call_as_xgboost)
        return "mlogloss" if n_classes > 2 else metric.format(**ours)

    def _translate_metrics(self, kind: str, default: str) -> None:
        wanted = check_eval_metric(self.take("eval_metric"))
        has_default = not self.take("disable_default_eval_metric", False)
        names = [each for each in wanted if isinstance(each, str)] or [default] * has_default
        self.metrics = [self._read_metric(each, kind) for each in names]
        self.functions = [
            _adapt_metric(each, self._measures_labels) for each in wanted if callable(each)
        ]

    def _read_metric(self, label: str, kind: str) -> Wanted:
        name, number, sign = label, None, None
        if match := _METRIC_NAME.fullmatch(label):
            name, number, sign = match.group(1, 2, 3) if match[1] else match.group(4, 5, 6)
        parameter = (
            float(number) if number else self.given.get("huber_slope") if name == "mphe" else None
        )
        wanted = Wanted(label, _METRICS.get(name, ""), parameter, 0.0 if sign else 1.0)
        if not (wanted.name and wanted.suits(kind)):
            known = [each for each, ours in _METRICS.items() if Wanted("", ours).suits(kind)]
            raise self.refusal(
                "eval_metric", label, f"It takes a function, or: {', '.join(known)}."
            )
        return wanted

    def _translate_columns(self, X: Any) -> None:
        n_columns = count_columns(X)
        directions = self._take_literal("monotone_constraints")
        if isinstance(directions, int | list | tuple):  # "(1)" is no tuple, and it may stop short
            directions = dict(enumerate(np.ravel(directions).tolist()))
        self.ours["monotonic_cst"] = directions if directions is None or len(directions) else None
        if groups := self._take_literal("interaction_constraints"):
            listed = {find_column(key, headers_of(X), n_columns) for each in groups for key in each}
            self.ours["interaction_cst"] = [
                *groups,
                *([at] for at in range(n_columns) if at not in listed),
            ]
        if (types := self.take("feature_types")) is not None:
            self.ours["categorical_features"] = [each == "c" for each in types]

    def _take_literal(self, name: str) -> Any:
        value = self.take(name)
        try:
            return ast.literal_eval(value or "None") if isinstance(value, str) else value
        except (ValueError, SyntaxError):
            raise ValueError(f"{name} is not a list in brackets; got {quote(value)}.") from None


def read_context(params: dict[str, Any]) -> dict[str, Any]:
    device = params["device"] or ("cuda" if params["tree_method"] == "gpu_hist" else "cpu")
    n_jobs = params["n_jobs"] or params.get("nthread") or None
    return {"device": to_device(device, params.get("gpu_id")), "n_jobs": n_jobs}


def _adapt_metric(function: Any, takes_labels: bool) -> UserMetric:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)

    def measure(y: Any, predicted: Any, *more: Any) -> list[tuple[str, float, bool]]:
        if takes_labels:
            predicted = predicted.argmax(axis=1) if predicted.ndim > 1 else 1 * (predicted > 0.5)
        return [
            (name, call_as_xgboost(function, y, predicted, *more), bool(_RISING_NAME.match(name)))
        ]

    return measure
