"""XGBoost's scikit-learn classes."""

import os
from typing import Any, ClassVar, Self

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy.sparse import issparse

from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._data import is_on_gpu
from gbdt_sk._data.columns import array_module
from gbdt_sk._data.messages import warn_user
from gbdt_sk._estimators.foreign_names import checks_keywords
from gbdt_sk._estimators.parameters import Allowed
from gbdt_sk._estimators.ranker import GBDTRanker
from gbdt_sk._utils import AnyArray, FloatArray
from gbdt_sk.callbacks import Callback, Round
from gbdt_sk.compat._base import Classifying, Regressing, Translator
from gbdt_sk.compat._evaluation import Evaluation, NoBooster, Result
from gbdt_sk.compat._rows import (
    Rows,
    count_classes,
    count_runs,
    fill_offsets,
    list_by_set,
    read_sets,
    to_host,
)
from gbdt_sk.compat._xgboost_params import ALIASES, DEFAULTS, XGBoostTranslation, read_context

_IMPORTANCES = Allowed((None, "gain", "weight", "cover", "total_gain", "total_cover"))
_PERIOD = Allowed((None, True, False), int)


class _Evaluation(Evaluation):
    """Prints the metrics, stops by the last of them, and calls XGBoost's kind of callbacks."""

    def __init__(self, sets: list[Rows], translation: XGBoostTranslation, verbose: Any) -> None:
        super().__init__(sets, translation.metrics, translation.functions)
        self._patience, self._period = (
            translation.patience,
            int(_PERIOD.check("verbose", verbose) or 0),
        )
        self.callbacks = [each for each in translation.callbacks if not isinstance(each, Callback)]
        self.best: tuple[int, float] | None = None
        if self._patience and not (sets and (translation.metrics or translation.functions)):
            raise ValueError("early_stopping_rounds needs an eval_set, and a metric.")
        for each in self.callbacks:
            if not hasattr(each, "after_iteration"):
                raise translation.refusal("callbacks", each, "It has no after_iteration.")

    def tell(self, event: str, *arguments: Any) -> bool:
        """Return whether a callback asks to stop."""
        methods = [getattr(each, event) for each in self.callbacks if hasattr(each, event)]
        answers = [method(NoBooster(), *arguments) for method in methods]
        return any(each is True or each is np.True_ for each in answers)

    def follow_round(self, round: Round, results: list[Result]) -> bool:
        stops = self.tell("after_iteration", round.index, self.history)
        if self._patience:
            value, sign = results[-1].metric_value, 1 if results[-1].maximize else -1
            if self.best is None or sign * value > sign * self.best[1]:
                self.best = round.index, value
            stops |= round.index - self.best[0] >= self._patience
        is_last = stops or round.index + 1 == round.n_estimators
        if results and self._period and (is_last or round.index % self._period == 0):
            cells = (f"{dataset}-{metric}:{value:.5f}" for dataset, metric, value, _ in results)
            print(f"[{round.index}]", *cells, sep="\t", flush=True)
        return stops or (
            not is_last and self.tell("before_iteration", round.index + 1, self.history)
        )


class _XGBModel(Translator):
    """What XGBoost's three classes share."""

    missing: Any
    importance_type: Any
    _best: tuple[int, float] | None

    @checks_keywords
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
    ) -> Self:
        """Fit as XGBoost does. `xgb_model` is a model or a file that gbdt_sk made."""
        sets = _read_sets(eval_set, sample_weight_eval_set, base_margin_eval_set)
        return self._fit(Rows(X, y, sample_weight, base_margin), sets, verbose, xgb_model)

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> AnyArray:
        """Predict with the rounds up to the best, or with those of `iteration_range`."""
        return self._call(None if output_margin else "predict", X, base_margin, iteration_range)

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> AnyArray:
        """Return the node number of each row's leaf, with a column for each tree."""
        leaves = self._in_range(iteration_range).apply(self._read_table(X))
        leaves = leaves.reshape(len(leaves), -1)
        return np.asarray(leaves[:, 0] if leaves.shape[1] == 1 else leaves)

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """Return each validation set's metrics, for every round."""
        self._fitted()
        if not hasattr(self, "evals_result_"):
            raise ValueError("There is no evals_result, since fit was given no eval_set.")
        return self.evals_result_

    def get_booster(self) -> Any:
        """Return the estimator of gbdt_sk that has the trees up to the best round."""
        return self._in_range(None)

    def get_num_boosting_rounds(self) -> int:
        """Return how many rounds a fit may grow."""
        return int(self.get_params()["n_estimators"] or 100)

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters that are not only those of the scikit-learn class."""
        own = "n_estimators importance_type missing enable_categorical early_stopping_rounds"
        own += " callbacks feature_types feature_weights"
        return {name: value for name, value in self.get_params().items() if name not in own.split()}

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write the rounds up to the best in gbdt_sk's format, whatever the file's ending."""
        self._in_range(None).save_model(fname)

    def load_model(self, fname: str | os.PathLike[str]) -> None:
        """Take the model from a file that `save_model` wrote."""
        self._booster, self._best, self._had_margin = self._open(fname), None, False
        self.__dict__.pop("evals_result_", None)

    @property
    def best_iteration(self) -> int:
        """With early stopping, the best round, counted from 0."""
        return self._best_round("best_iteration")[0]

    @property
    def best_score(self) -> float:
        """With early stopping, the last metric on the last validation set in that round."""
        return self._best_round("best_score")[1]

    @property
    def feature_importances_(self) -> FloatArray:
        """Each column's share of `importance_type`, which is by default its splits' mean gain."""
        kind, booster = (
            _IMPORTANCES.check("importance_type", self.importance_type) or "gain",
            self._fitted(),
        )
        values = booster.get_importances(
            "split" if kind == "weight" else kind.removeprefix("total_")
        )
        if kind in ("gain", "cover"):
            values /= np.maximum(booster.get_importances("split"), 1)
        return np.asarray(values / values.sum() if values.any() else values)

    def _fit(self, train: Rows, sets: list[Rows], verbose: Any, earlier: Any) -> Self:
        translation = XGBoostTranslation(
            type(self).__name__, self._given_params(), self._defaults, ALIASES
        )
        translation.translate(
            self._kind, train, count_classes(train) if self._kind == "classifier" else 0
        )
        for at, rows in enumerate(sets):
            same = (
                getattr(rows, name) is getattr(train, name)
                for name in ("X", "y", "weights", "offset", "qid")
            )
            rows.name, rows.is_training = f"validation_{at}", all(same)
        for rows in (train, *sets):
            rows.X = self._read_table(rows.X)
            if translation.has_exponential_gain and (sets or translation.ours["loss"] == "ndcg"):
                rows.gains = _exponential_gains(rows.labels())
        fill_offsets([train, *sets], translation.base_score, "base_margin")
        evaluation = _Evaluation(sets, translation, verbose)
        ours = [each for each in translation.callbacks if isinstance(each, Callback)]
        evaluation.tell("before_training")
        booster = self._train(
            translation, train, evaluation if sets or evaluation.callbacks else None, earlier, ours
        )
        evaluation.tell("after_training")
        self._booster, self._best, self._had_margin = (
            booster,
            evaluation.best,
            train.offset is not None,
        )
        self.__dict__.pop("evals_result_", None)
        if sets:
            self.evals_result_ = evaluation.history
        return self

    def _context(self) -> dict[str, Any]:
        return read_context(self.__dict__)

    def _best_round(self, name: str) -> tuple[int, float]:
        self._fitted()
        if self._best is None:
            raise AttributeError(f"{name} is only defined when early stopping is used.")
        return self._best

    def _in_range(self, rounds: Any) -> Any:
        n_rounds = self._fitted().n_iter_
        if rounds is None or (np.shape(rounds) == (2,) and not any(rounds)):
            return self._some_rounds(0, self._best[0] + 1 if self._best else n_rounds)
        if np.shape(rounds) != (2,) or not 0 <= rounds[0] < (rounds[1] or n_rounds) <= n_rounds:
            raise ValueError(
                f"iteration_range must be (first, stop) within the model's {n_rounds} rounds; "
                f"got {rounds!r}."
            )
        return self._some_rounds(int(rounds[0]), int(rounds[1] or n_rounds))

    def _call(self, method: str | None, X: Any, base_margin: Any, rounds: Any) -> AnyArray:
        """No method gives the raw scores. A base margin takes the place of the base score."""
        booster, X = self._in_range(rounds), self._read_table(X)
        if base_margin is None and self._had_margin:
            warn_user(
                "This model was fitted with a base_margin, but predicts without one. Pass it."
            )
        if base_margin is not None:
            base_scores, margin = booster._predictor.model.forest.base_scores, to_host(base_margin)
            base_margin = (
                margin.reshape(-1, len(base_scores))
                if margin.size % len(base_scores) == 0
                else margin[:, None]
            ) - base_scores
        if method is None:
            return np.asarray(booster._predict(X, base_margin, RAW_SCORES))
        return np.asarray(getattr(booster, method)(X, offset=base_margin))

    def _read_table(self, X: Any) -> Any:
        """Return the table with NaN in place of `missing`."""
        if (missing := self.missing) is None or missing != missing:
            return X
        if issparse(X):
            X = X.tocsr().astype(np.float64)
            X.data[X.data == missing] = np.nan
            return X
        if is_pandas_dataframe(X):
            return X.mask(missing == X)
        if isinstance(X, np.ndarray) or is_on_gpu(X):
            return array_module(X).where(missing == X, np.nan, X)
        raise TypeError(
            f"missing={missing!r} needs an array or a pandas frame. Put NaN or null in its place."
        )


def _read_sets(eval_set: Any, weights: Any, margins: Any) -> list[Rows]:
    return read_sets(
        eval_set,
        weights=("sample_weight_eval_set", weights),
        offset=("base_margin_eval_set", margins),
    )


def _exponential_gains(labels: AnyArray) -> FloatArray:
    if labels.dtype.kind not in "biuf" or not np.isin(labels, range(32)).all():
        raise ValueError(
            "y must have whole grades from 0 to 31. For other relevance, set ndcg_exp_gain=False."
        )
    return np.ldexp(1.0, labels.astype(np.int32)) - 1


class XGBRegressor(Regressing, _XGBModel):
    """`xgboost.XGBRegressor`, with its parameters and defaults."""

    __module__ = "gbdt_sk.compat"
    _defaults: ClassVar = DEFAULTS | {"objective": "reg:squarederror"}


class XGBClassifier(Classifying, _XGBModel):
    """`xgboost.XGBClassifier`, with its parameters and defaults. Labels may be of any type."""

    __module__ = "gbdt_sk.compat"
    _defaults: ClassVar = DEFAULTS | {"objective": "binary:logistic"}

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> FloatArray:
        """Return the probabilities of `classes_`."""
        return self._call("predict_proba", X, base_margin, iteration_range)


class XGBRanker(_XGBModel):
    """`xgboost.XGBRanker`, with its parameters and defaults."""

    __module__ = "gbdt_sk.compat"
    _defaults: ClassVar = DEFAULTS | {"objective": "rank:ndcg"}
    _booster_type, _kind = GBDTRanker, "ranker"

    @checks_keywords
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        eval_group: Any = None,
        eval_qid: Any = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
    ) -> Self:
        """Fit as XGBoost does: by `group`, `qid` or a column "qid". A weight is a query's."""
        train = Rows(X, y, sample_weight, base_margin)
        sets = _read_sets(eval_set, sample_weight_eval_set, base_margin_eval_set)
        _set_queries(train, group, qid, "")
        groups, ids = (
            list_by_set("eval_group", eval_group, len(sets)),
            list_by_set("eval_qid", eval_qid, len(sets)),
        )
        for each in zip(sets, groups, ids, strict=True):
            _set_queries(*each, "eval_")
        return self._fit(train, sets, verbose, xgb_model)

    def score(self, X: Any, y: Any) -> float:
        """Return the last metric's value, by default NDCG@32. `X` must have a column "qid"."""
        rows, params = Rows(X, y), self._given_params()
        _set_queries(rows, None, None, "")
        translation = XGBoostTranslation(type(self).__name__, params, self._defaults, ALIASES)
        translation.translate(self._kind, rows, 0)
        if translation.has_exponential_gain:
            rows.gains = _exponential_gains(rows.labels())
        evaluation = Evaluation([rows], translation.metrics, translation.functions)
        return evaluation.measure_once(self._fitted(), self.predict(X))[-1].metric_value

    def _read_table(self, X: Any) -> Any:
        return super()._read_table(X.drop(columns="qid") if _has_qid(X) else X)


def _has_qid(X: Any) -> bool:
    return is_pandas_dataframe(X) and "qid" in X.columns


def _set_queries(rows: Rows, sizes: Any, ids: Any, prefix: str) -> None:
    if sum([sizes is not None, ids is not None, _has_qid(rows.X)]) != 1:
        raise ValueError(f'Give one of {prefix}group, {prefix}qid, and a column "qid" in X.')
    if _has_qid(rows.X):
        rows.X, ids = rows.X.drop(columns="qid"), rows.X["qid"]
    rows.qid = ids
    if sizes is not None:
        rows.set_query_sizes(sizes, f"{prefix}group")
    if rows.weights is not None:
        weights, sizes = to_host(rows.weights), count_runs(to_host(rows.qid))
        if weights.shape != sizes.shape:
            raise ValueError(
                f"A ranker's sample_weight needs one value for each of its {len(sizes)} queries."
            )
        rows.weights = weights.repeat(sizes)
