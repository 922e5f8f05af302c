"""LightGBM's scikit-learn classes."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.class_weight import compute_sample_weight

from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._data.labelled import RawData
from gbdt_sk._data.messages import warn_user
from gbdt_sk._estimators.parameters import Allowed
from gbdt_sk._estimators.ranker import GBDTRanker
from gbdt_sk._losses import CUSTOM
from gbdt_sk._utils import AnyArray, FloatArray
from gbdt_sk.callbacks import Callback
from gbdt_sk.compat._base import Classifying, Regressing, Translator, with_rounds
from gbdt_sk.compat._lightgbm_callbacks import LightGBMEvaluation
from gbdt_sk.compat._lightgbm_params import ALIASES, DEFAULTS, LightGBMTranslation, read_context
from gbdt_sk.compat._rows import Rows, count_classes, fill_offsets, list_by_set, read_sets

_IMPORTANCES = Allowed(("split", "gain"))
_ROUND = Allowed((None,), int, -(2**31))
# The further keywords of `predict` that change no result.
_IDLE = {*ALIASES["num_threads"], *ALIASES["verbosity"], "predict_disable_shape_check"}


class _LGBMModel(Translator):
    """What LightGBM's three classes share."""

    importance_type: Any

    def predict(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> AnyArray:
        """Return predictions, raw scores, each tree's leaf, or Shapley values."""
        booster = self._in_range(start_iteration, num_iteration, kwargs)
        return self._call(booster, "predict", X, raw_score, pred_leaf, pred_contrib)

    @property
    def booster_(self) -> Any:
        """The estimator of gbdt_sk that has the trees, for `gbdt_sk.plot` and the like."""
        return self._fitted()

    @property
    def n_iter_(self) -> int:
        """The rounds in the model."""
        return int(self._fitted().n_iter_)

    n_estimators_ = n_iter_
    n_features_ = Translator.n_features_in_

    @property
    def feature_name_(self) -> list[str]:
        """The columns' names, or else Column_0, Column_1 and so on."""
        schema = self._fitted()._predictor.model.schema
        return list(
            self._names or schema.headers or (f"Column_{at}" for at in range(len(schema.features)))
        )

    @property
    def feature_importances_(self) -> AnyArray:
        """Each column's number of splits or, by `importance_type`, their total gain."""
        kind = _IMPORTANCES.check("importance_type", self.importance_type)
        totals = self._fitted().get_importances(kind)
        return np.asarray(
            totals.astype(np.int32) if kind == "split" else totals / self._hessian_factor
        )

    def _fit(self, X: Any, y: Any, **given: Any) -> Self:
        """`given` has the other arguments of `fit`."""
        train, params = (
            Rows(X, y, given["sample_weight"], given["init_score"]),
            self._given_params(),
        )
        sets = _read_sets(train, given)
        if self._kind == "ranker":
            _set_queries(train, given["group"], "group")
            for rows, sizes in zip(
                sets, list_by_set("eval_group", given["eval_group"], len(sets)), strict=True
            ):
                _set_queries(rows, sizes, "eval_group")
        translation = LightGBMTranslation(type(self).__name__, params, self._defaults, ALIASES)
        if params["class_weight"] is not None:
            train.weigh(compute_sample_weight(params["class_weight"], train.labels()))
        translation.translate(
            self._kind, train, count_classes(train) if self._kind == "classifier" else 0, given
        )
        for rows in sets:
            if rows.is_training:  # its metrics have the weights, but not the objective's own
                factors, rows.offset = translation.training_factors, train.offset
                rows.weights = (
                    train.weights
                    if factors is None
                    else train.weights / np.where(factors, factors, 1)
                )
                rows.is_training, rows.may_stop = factors is None, False
        for rows in (train, *sets) if self._kind == "ranker" else ():
            rows.gains = _look_up_gains(rows.labels(), translation.label_gain)
        fill_offsets([train, *sets], 0.0, "init_score")
        callbacks = [*(given["callbacks"] or ()), *translation.callbacks]
        theirs = [each for each in callbacks if not isinstance(each, Callback)]
        evaluation = LightGBMEvaluation(sets, translation, theirs, params)
        ours = [each for each in callbacks if isinstance(each, Callback)]
        booster = self._train(
            translation, train, evaluation if sets or theirs else None, given["init_model"], ours
        )
        best = evaluation.best_iteration
        self._booster = with_rounds(booster, 0, best) if 0 < best < booster.n_iter_ else booster
        self._names, self._hessian_factor = translation.names, translation.hessian_factor
        self.objective_, self.best_iteration_, self.evals_result_ = (
            translation.objective,
            best,
            evaluation.history,
        )
        self.best_score_: dict[str, dict[str, float]] = {}
        for dataset, metric, value, _ in evaluation.best_results:
            self.best_score_.setdefault(dataset, {})[metric] = value
        return self

    def _context(self) -> dict[str, Any]:
        return read_context(self.__dict__)

    def _in_range(self, first: Any, count: Any, others: dict[str, Any]) -> Any:
        """LightGBM has the base score in its first trees."""
        for name in others.keys() - _IDLE:
            raise TypeError(
                f"{type(self).__name__} of gbdt_sk cannot honour {name} in a prediction."
            )
        n_rounds = self._fitted().n_iter_
        if first == 0 and count is None:
            return self._booster
        first, count = (
            max(_ROUND.check("start_iteration", first) or 0, 0),
            _ROUND.check("num_iteration", count) or 0,
        )
        if first >= n_rounds:
            raise ValueError(f"start_iteration is {first}, but the model has {n_rounds} rounds.")
        return self._some_rounds(
            first, min(first + count, n_rounds) if count > 0 else n_rounds, first == 0
        )

    def _call(
        self, booster: Any, method: str, X: Any, is_raw: bool, wants_leaves: bool, wants_shap: bool
    ) -> AnyArray:
        model = booster._predictor.model
        if wants_leaves:
            nodes, roots, numbers = (
                booster.apply(X),
                model.forest.roots(),
                model.forest.leaf_numbers(),
            )
            return np.asarray(numbers[nodes.reshape(len(nodes), -1) + roots] - numbers[roots])
        if wants_shap:
            values = np.atleast_3d(booster.shap_values(X))
            return values.transpose(0, 2, 1).reshape(len(values), -1)
        if model.classes is not None and model.resolved_params["loss"] == CUSTOM and not is_raw:
            warn_user(
                "With a custom objective, LightGBM's classes give raw scores in place of "
                "probabilities or labels."
            )
            is_raw = True
        return np.asarray(
            booster._predict(X, None, RAW_SCORES) if is_raw else getattr(booster, method)(X)
        )


def _read_sets(train: Rows, given: dict[str, Any]) -> list[Rows]:
    eval_set, tables, targets = given["eval_set"], given["eval_X"], given["eval_y"]
    if tables is not None or targets is not None:
        if eval_set is not None or tables is None or targets is None:
            raise ValueError("Give either eval_set, or both eval_X and eval_y.")
        if isinstance(tables, tuple) or RawData(tables, None, None, None).has_several_tables:
            eval_set = list(zip(tables, list_by_set("eval_y", targets, len(tables)), strict=True))
        else:
            eval_set = [(tables, targets)]
    lists = {"weights": "eval_sample_weight", "offset": "eval_init_score"}
    sets = read_sets(eval_set, **{field: (name, given[name]) for field, name in lists.items()})
    names = given["eval_names"] or []
    names = [names] if isinstance(names, str) else names
    class_weights = list_by_set("eval_class_weight", given.get("eval_class_weight"), len(sets))
    for at, (rows, class_weight) in enumerate(zip(sets, class_weights, strict=True)):
        rows.is_training = rows.X is train.X and rows.y is train.y
        rows.name = (
            names[at] if at < len(names) else "training" if rows.is_training else f"valid_{at}"
        )
        if class_weight is not None:
            rows.weigh(compute_sample_weight(class_weight, rows.labels()))
    return sets


def _set_queries(rows: Rows, sizes: Any, name: str) -> None:
    if sizes is None:
        raise ValueError(f"A ranker needs {name}, the sizes of the queries.")
    rows.set_query_sizes(sizes, name)


def _look_up_gains(labels: AnyArray, gains: list[float] | None) -> FloatArray:
    table = np.array(gains or [2.0**grade - 1 for grade in range(31)])
    if labels.dtype.kind not in "biuf" or not np.isin(labels, range(len(table))).all():
        raise ValueError(
            f"y must have whole grades from 0 to {len(table) - 1}. For higher ones, set label_gain."
        )
    return table[labels.astype(np.intp)]


def _arguments(local_variables: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in local_variables.items() if name != "self"}


class LGBMRegressor(Regressing, _LGBMModel):
    """`lightgbm.LGBMRegressor`, with its parameters, aliases and defaults."""

    __module__ = "gbdt_sk.compat"
    _defaults: ClassVar = DEFAULTS

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        eval_set: Any = None,
        eval_names: Any = None,
        eval_sample_weight: Any = None,
        eval_init_score: Any = None,
        eval_metric: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Any = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
    ) -> Self:
        """Fit as LightGBM does. `init_model` is a model or a file that gbdt_sk made."""
        return self._fit(**_arguments(locals()))


class LGBMClassifier(Classifying, _LGBMModel):
    """`lightgbm.LGBMClassifier`, with its parameters, aliases and defaults."""

    __module__ = "gbdt_sk.compat"
    _defaults: ClassVar = DEFAULTS

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        eval_set: Any = None,
        eval_names: Any = None,
        eval_sample_weight: Any = None,
        eval_class_weight: Any = None,
        eval_init_score: Any = None,
        eval_metric: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Any = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
    ) -> Self:
        """Fit as LightGBM does. `init_model` is a model or a file that gbdt_sk made."""
        return self._fit(**_arguments(locals()))

    def predict_proba(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> AnyArray:
        """Return the probabilities of `classes_`, or what `predict` gives for these flags."""
        booster = self._in_range(start_iteration, num_iteration, kwargs)
        return self._call(booster, "predict_proba", X, raw_score, pred_leaf, pred_contrib)

    def decision_function(
        self,
        X: Any,
        *,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> AnyArray:
        """Return the raw scores."""
        return self.predict(X, True, start_iteration, num_iteration, **kwargs)


class LGBMRanker(_LGBMModel):
    """`lightgbm.LGBMRanker`, with its parameters, aliases and defaults."""

    __module__ = "gbdt_sk.compat"
    _defaults: ClassVar = DEFAULTS
    _booster_type, _kind = GBDTRanker, "ranker"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        group: Any = None,
        eval_set: Any = None,
        eval_names: Any = None,
        eval_sample_weight: Any = None,
        eval_init_score: Any = None,
        eval_group: Any = None,
        eval_metric: Any = None,
        eval_at: Any = (1, 2, 3, 4, 5),
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Any = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
    ) -> Self:
        """Fit as LightGBM does. `group` has the sizes of the queries, whose rows lie together."""
        return self._fit(**_arguments(locals()))
