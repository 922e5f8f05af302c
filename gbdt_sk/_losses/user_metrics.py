"""The user's own metrics, and scikit-learn's scorers. They get NumPy arrays on any device."""

import re
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from gbdt_sk._backends.layout import PROBABILITIES, RAW_SCORES
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._data.labelled import EncodedData, outcomes
from gbdt_sk._data.messages import warn_user
from gbdt_sk._losses.metrics import Measure, Metric
from gbdt_sk._losses.responses import Responses
from gbdt_sk._utils import AnyArray, FloatArray


class _Answers(BaseEstimator):
    """Stands in for the unfinished model before a scorer, and predicts from the current scores."""

    def __init__(self, responses: Responses, backend: Backend, scores: FloatArray) -> None:
        self.responses, self.backend, self.scores = responses, backend, scores

    def respond(self, response: int) -> FloatArray:
        return self.responses.squeeze(self.responses.respond(self.backend, self.scores, response))


class _RegressorAnswers(RegressorMixin, _Answers):
    """A regressor's stand-in. `for_function` gives what a plain function is passed."""

    def predict(self, X: Any = None) -> FloatArray:
        return self.respond(self.responses.predicted)

    for_function = predict


class _ClassifierAnswers(ClassifierMixin, _Answers):
    """A classifier's stand-in."""

    @property
    def classes_(self) -> Any:
        return self.responses.public_classes()

    def predict(self, X: Any) -> AnyArray:
        return self.responses.likeliest(self.respond(RAW_SCORES))

    def predict_proba(self, X: Any) -> FloatArray:
        return self.respond(PROBABILITIES)

    def decision_function(self, X: Any) -> FloatArray:
        return self.respond(RAW_SCORES)

    def for_function(self) -> FloatArray:
        probabilities = self.respond(PROBABILITIES)
        is_binary = self.scores.shape[1] == 1
        return probabilities[:, 1] if is_binary else probabilities


def scorer_metric(name: str, responses: Responses) -> Metric | None:
    """Return scikit-learn's scorer of that name, if there is one."""
    from sklearn import metrics  # slow to import, and many programs never score

    if name not in metrics.get_scorer_names():
        return None
    return Metric(name, True, partial(_bind, metrics.get_scorer(name), name, responses))


def callable_metric(function: Callable[..., Any], responses: Responses) -> Metric:
    if _is_scorer(function):
        name = re.sub(r"^make_scorer\(([^,)]+).*", r"\1", repr(function), flags=re.DOTALL)
        return Metric(name, True, partial(_bind, function, name, responses))
    named = function.func if isinstance(function, partial) else function
    name = getattr(named, "__name__", type(named).__name__)
    bind = partial(_bind, function, name, responses)
    if name.endswith("_score"):  # scikit-learn's convention
        hint = f"{name} is maximised, since its name ends in _score. If lower is better, rename it."
        return Metric(name, True, bind, hint)
    hint = f"{name} is minimised. If higher is better, end its name in _score."
    return Metric(name, False, bind, hint)


def _is_scorer(function: Any) -> bool:
    return hasattr(function, "set_score_request")


def _bind(
    function: Callable[..., Any],
    name: str,
    responses: Responses,
    data: EncodedData,
    backend: Backend,
) -> Measure:
    """Return the function from these rows' raw scores to the metric's value."""
    classes, weights = responses.classes, data.weights.values
    y = outcomes(data) if classes is None else classes[data.targets.astype(np.intp)]
    y = y if responses.quantile_ranks is None else y[:, 0]

    def call(answers: Any, **options: Any) -> Any:
        if _is_scorer(function):
            return function(answers, None, y.copy(), **options)
        try:
            return function(y.copy(), answers.for_function(), **options)
        except ValueError as error:
            if classes is None or "continuous" not in str(error):  # scikit-learn's word
                raise
            raise ValueError(_wants_labels(name)) from error

    def measure(scores: Any) -> float:
        nonlocal weights
        kind = _RegressorAnswers if classes is None else _ClassifierAnswers
        answers = kind(responses, backend, np.ascontiguousarray(backend.fetch(scores).T))
        try:
            value = call(answers, **{} if weights is None else {"sample_weight": weights.copy()})
        except TypeError as error:  # a scorer's signature does not show what its metric takes
            if weights is None or "keyword argument 'sample_weight'" not in str(error):
                raise
            warn_user(
                f"eval_metric {name} takes no sample_weight, so it ignores the rows' weights."
            )
            weights, value = None, call(answers)
        if not isinstance(value[()] if isinstance(value, np.ndarray) else value, Real):
            raise TypeError(f"eval_metric {name} must return one number; it returned {value!r}.")
        return float(value)

    return measure


def _wants_labels(name: str) -> str:
    from sklearn.metrics import get_scorer_names

    scorer = name.removesuffix("_score")
    offer = f'eval_metric="{scorer}" or ' if scorer in get_scorer_names() else ""
    return (
        f"eval_metric {name} is given probabilities, but seems to need labels. Use {offer}"
        f"eval_metric=make_scorer({name})."
    )
