"""What every estimator shares: fitting, fitted attributes, pickling and saving."""

import copy
import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from gbdt_sk._backends import Context, select
from gbdt_sk._backends.protocol import Backend, on_host, open_source
from gbdt_sk._data import Source, is_on_gpu
from gbdt_sk._data.labelled import CheckedData, RawData
from gbdt_sk._data.lazy import beside_batches
from gbdt_sk._data.names import headers_of, match_headers
from gbdt_sk._data.targets import read_groups, read_offsets, read_queries, read_vector, read_weights
from gbdt_sk._estimators import parameters
from gbdt_sk._estimators.constructors import CommonParameters
from gbdt_sk._estimators.docstrings import fill_docstring
from gbdt_sk._estimators.foreign_names import advise, checks_keywords, is_foreign
from gbdt_sk._estimators.labels import as_scored_labels
from gbdt_sk._estimators.learning import learn
from gbdt_sk._estimators.parameters import Allowed
from gbdt_sk._estimators.saving import save_estimator
from gbdt_sk._losses import CUSTOM
from gbdt_sk._model.document import read_model, stamp, unstamp, write_model
from gbdt_sk._model.files import require
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import Forest
from gbdt_sk._model.plain_form import plain_form
from gbdt_sk._peers import ALONE, RowPartition
from gbdt_sk._predict.predictor import Predictor
from gbdt_sk._training.constraints import monotonic_columns
from gbdt_sk._training.presets import AUTO
from gbdt_sk._training.request import FitRequest
from gbdt_sk._utils import AnyArray, FloatArray

_PICKLED_MODEL = "_gbdt_sk"
_FITTED = {"_predictor", "best_score_", "classes_", "coef_", "evals_result_", "intercept_"}
_FITTED |= {"feature_names_in_", "n_features_in_", "n_iter_", "oof_prediction_", "resolved_params_"}


class Batch(NamedTuple):
    """What `partial_fit` was told beyond the rows."""

    classes: Any


class Booster(CommonParameters, BaseEstimator):
    """The base of every estimator. Subclasses say how to read `y`, and which model to fit."""

    # The parameters that shape the model, and so appear in `resolved_params_`.
    _allowed: ClassVar[dict[str, Allowed]]
    _core_type: ClassVar[type]
    _predictor_type: ClassVar[type[Predictor]]
    _accepts_several_targets: ClassVar[bool] = True
    _has_queries: ClassVar[bool] = False
    _batch: Batch | None = None  # only in the copy that takes a `partial_fit`
    _predictor: Predictor
    loss: Any
    categorical_features: Any

    @checks_keywords
    @fill_docstring
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Fit the model. If this raises, the estimator is as it was.

        Parameters
        ----------
        $fit_data
        $fit_options

        Returns
        -------
        self
        """
        given = RawData(X, y, sample_weight, offset)
        return self._fit(given, RawData(X_val, y_val, sample_weight_val, offset_val))

    @fill_docstring
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> Self:
        """Add `n_estimators` rounds that learn from this batch, or fit the first ones.

        New trees also learn new ranges and categories. If this raises, the estimator is as it was.

        Parameters
        ----------
        $batch_data

        Returns
        -------
        self
        """
        return self._fit_batch(RawData(X, y, sample_weight, offset), classes)

    def _fit_batch(self, given: RawData, classes: Any) -> Self:
        if classes is not None and not is_classifier(self):
            raise ValueError(
                f"{type(self).__name__} takes no classes. Pass weights as sample_weight=."
            )
        stand_in = object.__new__(type(self))
        stand_in.__dict__ = vars(self) | {"warm_start": True, "_batch": Batch(classes)}
        self._set_model(stand_in._fit(given, RawData(None, None, None, None))._predictor.model)
        return self

    def _fit(self, given: RawData, given_val: RawData) -> Self:
        self._set_model(learn(self, given, given_val))
        return self

    def _check_call(self, given: RawData, given_val: RawData) -> dict[str, Any]:
        """Check the parameters and the arguments' presence. Return those that shape the model."""
        params = parameters.check_parameters(self)
        parameters.VERBOSE.check("verbose", self.verbose)
        if params["loss"] == CUSTOM and not callable(self.loss):
            raise ValueError(
                'loss="custom" marks a function that a model file could not hold. Set loss to that '
                "function to fit again."
            )
        for each in given_val.validation_sets():
            _check_together(given, each, type(self).__name__)
        return params

    def _check_data(self, backend: Backend, suffix: str, given: RawData) -> CheckedData:
        """Return the rows of positive weight, their targets still as the user gave them."""
        peers = given.all_rows.peers if given.all_rows else ALONE
        source = open_source(backend, given.X, f"X{suffix}", peers=peers)
        source.monotonic_columns = monotonic_columns(getattr(self, "monotonic_cst", None), source)
        # The plain preset keeps its bits, and has always taken Period objects for categories.
        source.periods_are_categories = getattr(self, "preset", None) == "plain"

        def read(reader: Callable[..., Any], values: Any, name: str) -> Any:
            return reader(on_host(backend, values, name + suffix), name + suffix, source)

        labels = self._read_y(backend, given.y, f"y{suffix}", source)
        weights = read(read_weights, given.weights, "sample_weight")
        offsets = read(read_offsets, given.offset, "offset")
        queries = read(read_queries, given.qid, "qid") if self._has_queries else None
        groups = read(read_groups, given.groups, "groups")
        all_rows = given.all_rows or RowPartition.alone(source.n_rows)
        labels |= {"offsets": offsets, "queries": queries, "groups": groups}
        data = CheckedData(source, all_rows, weights=weights, sample_weights=weights, **labels)
        return data if weights is None else data.where(weights > 0)

    def _read_y(self, backend: Backend, y: Any, name: str, source: Source) -> dict[str, Any]:
        """Return the fields of `CheckedData` that come from y."""
        label_type = None
        if is_on_gpu(y) and is_classifier(self):
            y, label_type = backend.labels_to_host(y, name)
        y = on_host(backend, y, name)
        targets = read_vector(y, name, source, may_be_2d=self._accepts_several_targets)
        return {"targets": targets, "label_type": label_type}

    @property
    def feature_importances_(self) -> FloatArray:
        """Each column's share of the total gain, or of the coefficients' size. All may be zero."""
        importances = self._importances(self._fitted().model)
        return importances / importances.sum() if importances.any() else importances

    def shap_values(self, X: Any, *, offset: Any = None, background: Any = None) -> FloatArray:
        """Return what each column adds to each row's raw score, as Shapley values.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        offset : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            Added to the expected value.
        background : array-like, sparse matrix or data frame, default=None
            Rows of a reference population, all of which are used. The values are then
            interventional, and explain the difference from those rows' mean raw score.

        Returns
        -------
        ndarray of shape (n_samples, n_features + 1), with a last axis for several outputs
            The last column is the expected value, so that a row sums to its raw score.
        """
        return self._fitted().explain(self._context(), X, offset, False, background)

    def _with_splits(self, backend: Backend, request: FitRequest, given: RawData) -> FitRequest:
        """Add what `cv` and `groups` say, in an estimator that has them."""
        return request

    def _fit_model(self, backend: Backend, request: FitRequest, params: dict[str, Any]) -> Model:
        raise NotImplementedError

    def _importances(self, model: Model) -> FloatArray:
        raise NotImplementedError

    def _warm_model(self) -> Model | None:
        """Return the model that this fit goes on from."""
        return self._predictor.model if self.warm_start and self.__sklearn_is_fitted__() else None

    def _own_attributes(self, model: Model) -> dict[str, Any]:
        """Return the fitted attributes that only this kind of estimator has."""
        return {}

    def _encode_targets(
        self, params: dict[str, Any], train: CheckedData, validations: list[CheckedData]
    ) -> tuple[CheckedData, list[CheckedData], AnyArray | None]:
        """Return the rows with a `EncodedData`'s targets, and the classes if there are any."""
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
            _predictor=self._predictor_type(model, type(self).__name__),
            best_score_=model.best_score,
            evals_result_={
                part: {name: list(values) for name, values in metrics.items()}
                for part, metrics in model.history.items()
            },
            n_features_in_=len(model.schema.features),
            n_iter_=model.core.n_rounds,
            resolved_params_=copy.deepcopy(model.resolved_params),
            **self._own_attributes(model),
        )
        if model.oof_prediction is not None:
            state["oof_prediction_"] = model.oof_prediction.copy()
        if model.classes is not None:
            state["classes_"] = state["_predictor"].responses.public_classes()
        if model.schema.names is not None:
            state["feature_names_in_"] = np.array(model.schema.names, dtype=object)
        self.__dict__ = state

    def _fitted(self) -> Predictor:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._predictor

    def _context(self) -> Context:
        return self._fitted().context(self.device, self.n_jobs)

    def _predict(self, X: Any, offset: Any, response: int) -> FloatArray:
        return self._fitted().predict(self.device, self.n_jobs, X, response, offset)

    def _predict_beside(self, X: Any, offset: Any, **arguments: Any) -> list[Any]:
        """Return `predict`'s result, and then the arguments, which may have named columns of X."""
        names, estimator = self._fitted().model.schema.names, cast(Any, self)
        return beside_batches(
            X, names, offset, lambda X, offset: estimator.predict(X, offset=offset), **arguments
        )

    def _score(self, metric: str, predicted: Any, y: Any, weights: Any, **options: Any) -> float:
        from sklearn import metrics  # slow to import, and many programs never score

        if is_on_gpu(y) or is_on_gpu(weights):
            with select(self._context()) as backend:
                y, weights = on_host(backend, y, "y"), on_host(backend, weights, "sample_weight")
        order = match_headers("y", headers_of(y), self._predictor.model.target_names)
        y = y.toarray() if issparse(y) else y
        y = y if order is None else np.asarray(y)[:, order]
        if is_classifier(self):
            y, predicted = as_scored_labels(y, predicted)
        return float(getattr(metrics, metric)(y, predicted, sample_weight=weights, **options))

    def _load_model(self, document: Any, oof_prediction: FloatArray | None = None) -> None:
        """Read a model from a file's or a pickle's document, and check that it suits this class."""
        model = replace(read_model(document), oof_prediction=oof_prediction)
        suits = (
            isinstance(model.core, self._core_type)
            and (model.classes is not None) == is_classifier(self)
            and (model.n_targets is None or self._accepts_several_targets)
            and self._allowed["loss"].allows(model.resolved_params.get("loss"))
        )
        require(suits, f"it is not a model of {type(self).__name__}")
        # A warm start would use these.
        rules = self._allowed | {"random_state": parameters.RANDOM_STATE}
        for name, value in model.resolved_params.items():
            is_decided = value != AUTO and (name != "random_state" or value is not None)
            is_allowed = name not in rules or rules[name].allows(value)
            require(is_decided and is_allowed, f"{name} is wrong")
        if model.resolved_params["loss"] == "quantile":
            quantile = model.resolved_params.get("quantile")
            fits = len(quantile) == model.n_targets if isinstance(quantile, list) else quantile
            require(fits, "quantile is wrong")
        self._set_model(model)

    def set_params(self, **params: Any) -> Self:
        """Set the parameters, as in scikit-learn."""
        for name in params:
            if is_foreign(name) and name not in self.get_params(deep=False):
                unknown = f"Invalid parameter {name!r} for estimator {type(self).__name__}."
                raise ValueError(unknown + advise(self, name))
        super().set_params(**params)
        return self

    if not TYPE_CHECKING:  # or any attribute would pass

        def __getattr__(self, name: str) -> Any:
            if is_foreign(name):
                unknown = f"{type(self).__name__!r} object has no attribute {name!r}."
                raise AttributeError(unknown + advise(self, name))
            return object.__getattribute__(self, name)  # which raises the first error again

    def __sklearn_is_fitted__(self) -> bool:
        return "_predictor" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._accepts_several_targets
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in _FITTED}
        model = write_model(self._predictor.model) if self.__sklearn_is_fitted__() else None
        if inspect.isgenerator(state.get("cv")) and model:  # the fit has used it up
            state["cv"] = None
        if "oof_prediction_" in vars(self):
            state["oof_prediction_"] = self.oof_prediction_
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
            self._load_model(document, state.get("oof_prediction_"))


def _check_together(given: RawData, given_val: RawData, name: str) -> None:
    """Refuse arguments of `fit` that lack those that they go with."""
    if given.y is None:
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    has_X = given_val.X is not None
    if has_X == (given_val.y is None) or (not has_X and given_val.weights is not None):
        raise ValueError("X_val and y_val go together, and sample_weight_val needs them both.")
    if (given_val.offset is None) == (given.offset is not None and given_val.X is not None):
        raise ValueError("offset_val is needed when, and only when, offset and X_val are given.")
    if given_val.X is None and given_val.qid is not None:
        raise ValueError("qid_val needs X_val and y_val.")
    if given_val.X is not None and given_val.qid is None and given.qid is not None:
        raise ValueError("qid_val is needed when qid and X_val are given.")


def fitted_model(estimator: Any, is_plain: bool = True) -> Model:
    """Return an estimator's model, for the plots and the exports: by default its `plain_form`."""
    if not isinstance(estimator, Booster):
        raise TypeError(
            f"model must be an estimator of gbdt_sk, not {type(estimator).__name__}. Of a "
            "pipeline, pass the last step; of a search, best_estimator_."
        )
    model = estimator._fitted().model
    return plain_form(model) if is_plain else model


def fitted_trees(estimator: Any, purpose: str, is_plain: bool = True) -> Model:
    """The same, but refuse a linear model. `purpose` names what needs trees."""
    model = fitted_model(estimator, is_plain)
    if not isinstance(model.core, Forest):
        raise ValueError(f"{purpose} needs trees, but {type(estimator).__name__} is linear.")
    return model


class Explained(NamedTuple):
    """Shapley values, and the values of the columns that they are for."""

    shap_values: FloatArray
    values: FloatArray  # categories as positions, and times as microseconds


def explain(estimator: Any, X: Any, offset: Any, background: Any = None) -> Explained:
    # A subclass may have its own `shap_values`, which takes no background.
    options = {} if background is None else {"background": background}
    shap_values = estimator.shap_values(X, offset=offset, **options)
    return Explained(shap_values, estimator._fitted().read_values(estimator._context(), X))
