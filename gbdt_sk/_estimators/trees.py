"""The tree estimators."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from gbdt_sk._backends.layout import LOG_PROBABILITIES, PROBABILITIES, RAW_SCORES
from gbdt_sk._backends.protocol import Backend, on_host
from gbdt_sk._data import Feature, Schema
from gbdt_sk._data.inference import group_extremes
from gbdt_sk._data.labelled import CheckedData, EncodedData, RawData
from gbdt_sk._estimators import docstrings
from gbdt_sk._estimators.base import Booster
from gbdt_sk._estimators.constructors import TreeParameters, parameter, with_parameters
from gbdt_sk._estimators.foreign_names import checks_keywords
from gbdt_sk._estimators.parameters import Allowed, Auto
from gbdt_sk._estimators.splitters import check_cv, find_times, read_splits
from gbdt_sk._estimators.tasks import Classifier, Regressor
from gbdt_sk._losses import loss_names
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import Forest
from gbdt_sk._model.inspection import IMPORTANCES, total_by_column, tree_table
from gbdt_sk._predict.forest import ForestPredictor
from gbdt_sk._training.fit import fit_forest
from gbdt_sk._training.request import FitRequest
from gbdt_sk._utils import AnyArray, FloatArray, Int32Array


class TreeBooster(TreeParameters, Booster):
    """What the estimators of trees share."""

    _core_type, _predictor_type = Forest, ForestPredictor
    _predictor: ForestPredictor
    # A search's groups are for its own splits, unless `set_fit_request(groups=True)` asks for them.
    __metadata_request__fit: ClassVar = {"groups": False}

    @checks_keywords
    @docstrings.fill_docstring
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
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
        $groups
        $fit_options

        Returns
        -------
        self
        """
        given = RawData(X, y, sample_weight, offset, groups)
        return self._fit(given, RawData(X_val, y_val, sample_weight_val, offset_val))

    @checks_keywords
    def apply(self, X: Any) -> Int32Array:
        """Return the leaf that each row reaches in each tree, as its node number.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_iter_) or (n_samples, n_iter_, n_outputs)
            The last axis is there if the model has several outputs. The second is
            `num_parallel_tree` times as long.
        """
        context = self._context()
        leaves = self._predictor.apply(context, X)
        forest = self._predictor.model.forest
        if forest.has_vector_leaves:
            return np.repeat(leaves[..., None], forest.n_outputs, axis=2)
        return (
            leaves if forest.n_outputs == 1 else leaves.reshape(len(leaves), -1, forest.n_outputs)
        )

    def shap_interaction_values(self, X: Any, *, offset: Any = None) -> FloatArray:
        """Return `shap_values` split into each column's own part and its interactions.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        offset : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            Added to the expected value.

        Returns
        -------
        ndarray of shape (n_samples, n_features + 1, n_features + 1), and an axis for outputs
            Symmetric, with half of an interaction on each side, and the expected value in the last
            corner. Its sum over either of those axes is `shap_values`.
        """
        return self._fitted().explain(self._context(), X, offset, True)

    def get_importances(self, kind: str = "gain") -> FloatArray:
        """Return a total over the splits on each column.

        Parameters
        ----------
        kind : {"gain", "split", "cover"}, default="gain"
            The splits' gain, their number, or the sum of the hessians that reached them.

        Returns
        -------
        ndarray of shape (n_features_in_,)
        """
        return total_by_column(self._fitted().model, Allowed(IMPORTANCES).check("kind", kind))

    def get_tree_table(self) -> dict[str, Any]:
        """Return every node of every tree, as columns that any data frame's constructor takes.

        Returns
        -------
        dict
            ``tree``, ``round``, ``output``, ``node`` (as in `apply`), ``depth``, ``left`` and
            ``right`` (-1 in a leaf), ``feature``, ``threshold`` (values up to it go left),
            ``left_levels``, ``missing_left``, ``value``, ``gain`` and ``cover``. With
            `linear_tree`, each node has four lists too: ``term_features``, ``term_slopes``,
            ``term_centres`` and ``term_stand_ins``.
        """
        model = self._fitted().model
        return tree_table(
            model, range(model.forest.n_rounds * model.forest.n_parallel * model.n_outputs)
        )

    def _check_call(self, given: RawData, given_val: RawData) -> dict[str, Any]:
        if check_cv(self.cv) is not None:
            if given_val.X is not None:
                raise ValueError("cv and X_val both choose the validation rows. Give only one.")
            if self._batch:
                raise ValueError("cv cannot be used with partial_fit.")
            if self._warm_model():
                raise ValueError("cv cannot be used to go on with warm_start. Pass X_val instead.")
        return super()._check_call(given, given_val)

    def _with_splits(self, backend: Backend, request: FitRequest, given: RawData) -> FitRequest:
        cv, train = check_cv(self.cv), request.train
        if train.groups is not None and train.queries is not None:
            least, greatest = group_extremes(train.queries, train.source.n_rows, train.groups)
            if (least < greatest).any():
                raise ValueError("A query has rows in several groups, so it cannot be held out.")
        if not (cv is None or isinstance(cv, int)):
            groups = given.qid if given.groups is None else given.groups
            y, groups = on_host(backend, given.y, "y"), on_host(backend, groups, "groups")
            X = np.empty((train.source.n_rows, 0)) if train.source.stream else given.X
            cv = read_splits(cv, X, y, groups, train)
            train = replace(train, times=find_times(cv))
        return replace(request, train=train, cv=cv, given_groups=train.groups)

    def _fit_model(self, backend: Backend, request: FitRequest, params: dict[str, Any]) -> Model:
        return fit_forest(backend, request, params)

    def _importances(self, model: Model) -> FloatArray:
        return total_by_column(model, "gain")

    def _with_scores(
        self, backend: Backend, scores: FloatArray, given: RawData
    ) -> tuple[EncodedData, Any]:
        """Return the rows to measure, and their scores on the device."""
        # The scores stand in for the table, so that rows of weight zero leave them too.
        data = self._to_measure(self._check_data(backend, "", given._replace(X=scores[:, None])))
        encoded = data.encode(Schema((Feature("number"),)), type(self).__name__, 1, 0)
        kept = scores if data.rows is None else scores[data.rows]
        return encoded, backend.arrays.ascontiguousarray(kept)

    def _to_measure(self, data: CheckedData) -> CheckedData:
        return data

    def _stages(self, X: Any, offset: Any, response: int) -> Iterator[FloatArray]:
        context = self._context()
        return self._predictor.stages(context, X, response, offset)


@docstrings.fill_docstring
@with_parameters
class GBDTRegressor(Regressor, TreeBooster):
    """Gradient-boosted trees for regression, of one target or several.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        ``"squared_error"``, ``"absolute_error"``, ``"huber"``, ``"quantile"``, ``"expectile"``,
        ``"normal"`` (a mean and a spread), ``"cross_entropy"`` (shares from 0 to 1), or with a log
        link ``"poisson"`` (counts), ``"gamma"`` (positive amounts) or ``"tweedie"`` (amounts that
        are often zero). Or a function ``(y, raw_score) -> (gradient, hessian)``.
    quantile : float or list of float, default=0.5
        For ``loss="quantile"``. A list predicts a column for each, and they never cross.
    $loss_shapes
    $tree_parameters
    $context_parameters

    Attributes
    ----------
    $attributes
    $tree_attributes
    """

    loss: str | Callable[..., Any] = parameter("squared_error", choices=loss_names("regressor"))
    quantile: float | Sequence[float] = parameter(0.5, high=1, ends="()")
    huber_delta: float | Sequence[float] | Auto = parameter("auto", high=1e100, ends="(]")
    tweedie_power: float = parameter(1.5, low=1, high=2, ends="()")
    expectile: float = parameter(0.5, high=1, ends="()")

    __module__ = "gbdt_sk"  # pickles name only what is public

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[FloatArray]:
        """Yield what `predict` would return after each round."""
        return self._stages(X, offset, self._response())


@docstrings.fill_docstring
@with_parameters
class GBDTClassifier(Classifier, TreeBooster):
    """Gradient-boosted trees for two or more classes, or for several labels at once.

    Parameters
    ----------
    loss : "log_loss" or callable, default="log_loss"
        With more than two classes, a round grows a tree for each. A function is
        ``(y, raw_score) -> (gradient, hessian)``, where y has positions in `classes_`.
    $class_weight
    $tree_parameters
    $context_parameters

    Attributes
    ----------
    $classes
    $attributes
    $tree_attributes
    """

    loss: str | Callable[..., Any] = parameter("log_loss", choices=loss_names("classifier"))
    class_weight: dict[Any, float] | str | None = None

    __module__ = "gbdt_sk"

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[AnyArray]:
        """Yield what `predict` would return after each round."""
        return map(self._likeliest, self._stages(X, offset, RAW_SCORES))

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[FloatArray]:
        """Yield what `predict_proba` would return after each round."""
        return self._stages(X, offset, PROBABILITIES)

    def staged_predict_log_proba(self, X: Any, *, offset: Any = None) -> Iterator[FloatArray]:
        """Yield what `predict_log_proba` would return after each round."""
        return self._stages(X, offset, LOG_PROBABILITIES)

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[FloatArray]:
        """Yield what `decision_function` would return after each round."""
        return self._stages(X, offset, RAW_SCORES)
