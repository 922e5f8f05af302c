"""What every estimator shares: fitting, fitted attributes, pickling and saving."""

import copy
import inspect
import os
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gbdt_sk._backends import Context, select
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._data import is_on_gpu
from gbdt_sk._estimators.parameters import VERBOSE, Allowed, check_parameters, check_random_state
from gbdt_sk._estimators.saving import save_estimator
from gbdt_sk._estimators.targets import read_vector, read_weights, weighted_examples
from gbdt_sk._learner.context import draw_seed, resolve_context
from gbdt_sk._learner.examples import Examples
from gbdt_sk._learner.prediction import Predictor, open_source
from gbdt_sk._learner.trees import fit_forest
from gbdt_sk._model.document import read_model, stamp, unstamp, write_model
from gbdt_sk._model.fitted import Model

_PICKLED_MODEL = "_gbdt_sk"
_FITTED = (
    "_predictor",
    "best_score_",
    "classes_",
    "evals_result_",
    "feature_names_in_",
    "n_features_in_",
    "n_iter_",
    "resolved_params_",
)


class Booster(BaseEstimator):
    # The parameters that shape the model, and so appear in `resolved_params_`.
    _allowed: ClassVar[dict[str, Allowed]]
    _predictor: Predictor
    categorical_features: Any
    device: str
    n_jobs: int | None
    random_state: Any
    verbose: int

    def _store_params(self, arguments: dict[str, Any]) -> None:
        """Keep `__init__`'s arguments as they are; `fit` checks them."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the model. If this raises, the estimator is as it was.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            Numbers, categories, text and times, with or without missing values.
            With ``device="cuda"``, a GPU array is read in place.
        y : array-like of shape (n_samples,)
            The targets, or the class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights act as repeats of the rows; zero removes a row.
        X_val : array-like or data frame of shape (n_val, n_features), default=None
            Rows to score after each round. They stop the fit unless ``early_stopping=False``.
        y_val : array-like of shape (n_val,), default=None
            The targets of `X_val`.
        sample_weight_val : array-like of shape (n_val,), default=None
            The weights of `X_val`.

        Returns
        -------
        self
        """
        params = check_parameters(self, self._allowed)
        verbose = VERBOSE.check("verbose", self.verbose)
        name = type(self).__name__
        if y is None:
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val go together, and sample_weight_val needs them both.")
        seed = draw_seed(check_random_state(self.random_state))
        context = resolve_context(self.device, self.n_jobs, seed)
        with select(context) as backend:
            train = _read_examples(backend, X, y, sample_weight, "")
            validation = None
            if X_val is not None:
                validation = _read_examples(backend, X_val, y_val, sample_weight_val, "_val")
            model = fit_forest(
                backend,
                *self._encode_targets(train, validation),
                params | {"random_state": context.seed},
                categorical_features=self.categorical_features,
                estimator_name=name,
                verbose=verbose,
            )
        self._set_model(model)
        return self

    def _encode_targets(
        self, train: Examples, validation: Examples | None
    ) -> tuple[Examples, Examples | None, NDArray[Any] | None]:
        """Return the examples with float targets, and the classes if there are any."""
        raise NotImplementedError

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Write the estimator as JSON, for `gbdt_sk.load_model`.

        The file is replaced all at once: a failed save leaves the old one whole.

        Parameters
        ----------
        path : str or path-like
        """
        save_estimator(self, self._fitted().model, path)

    def _set_model(self, model: Model) -> None:
        """Replace all fitted attributes in one step. They are copies, so the model stays safe."""
        state = {name: value for name, value in vars(self).items() if name not in _FITTED}
        state.update(
            _predictor=Predictor(model, type(self).__name__),
            best_score_=model.best_score,
            evals_result_=copy.deepcopy(model.history),
            n_features_in_=len(model.schema.features),
            n_iter_=model.forest.n_rounds,
            resolved_params_=dict(model.resolved_params),
        )
        if model.classes is not None:
            state["classes_"] = model.classes.copy()
        if model.schema.names is not None:
            state["feature_names_in_"] = np.array(model.schema.names, dtype=object)
        self.__dict__ = state

    def _fitted(self) -> Predictor:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._predictor

    def _context(self) -> Context:
        return self._fitted().context(self.device, self.n_jobs)

    def _predict(self, X: Any, response: int) -> NDArray[np.float64]:
        return self._fitted().predict(self._context(), X, response)

    def _stages(self, X: Any, response: int) -> Iterator[NDArray[np.float64]]:
        return self._fitted().stages(self._context(), X, response)

    def _for_scoring(self, y: Any, weights: Any) -> tuple[Any, Any]:
        if not (is_on_gpu(y) or is_on_gpu(weights)):
            return y, weights
        with select(self._context()) as backend:
            return _on_host(backend, y, "y"), _on_host(backend, weights, "sample_weight")

    def __sklearn_is_fitted__(self) -> bool:
        return "_predictor" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in _FITTED}
        model = write_model(self._predictor.model) if self.__sklearn_is_fitted__() else None
        return state | {_PICKLED_MODEL: stamp(model=model)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        (document,) = unstamp(state.pop(_PICKLED_MODEL, None), "model")
        # A parameter that is newer than the pickle takes its default.
        for name, parameter in inspect.signature(type(self)).parameters.items():
            if parameter.default is not parameter.empty:
                state.setdefault(name, parameter.default)
        self.__dict__.update(state)
        if document is not None:
            self._set_model(read_model(document))


def _on_host(backend: Backend, values: Any, name: str) -> Any:
    return backend.to_host(values, name) if is_on_gpu(values) else values


def _read_examples(backend: Backend, X: Any, y: Any, weights: Any, suffix: str) -> Examples:
    source = open_source(backend, X, f"X{suffix}")
    y_name, weights_name = f"y{suffix}", f"sample_weight{suffix}"
    y = read_vector(_on_host(backend, y, y_name), y_name, source)
    weights = read_weights(_on_host(backend, weights, weights_name), weights_name, source)
    return weighted_examples(source, y, weights)
