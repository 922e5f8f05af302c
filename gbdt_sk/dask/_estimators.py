"""The estimators. Dask is imported only once one of them is given a Dask collection."""

from typing import Any, ClassVar, Self

from gbdt_sk._data.labelled import RawData
from gbdt_sk._estimators.base import Booster
from gbdt_sk._estimators.linear import LinearBooster, LinearBoosterClassifier
from gbdt_sk._estimators.trees import GBDTClassifier, GBDTRegressor, TreeBooster
from gbdt_sk._estimators.uncertainty import Conformal
from gbdt_sk._utils import import_optional


def _is_lazy(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


class _OnDask(Conformal):
    """Mixin that fits on a cluster, and predicts lazily for Dask collections."""

    _local_class: ClassVar[type[Booster]]

    def to_local(self) -> Any:
        """Return the plain estimator, with the same parameters and model. It needs no Dask."""
        local = self._local_class()
        local.set_params(**{name: getattr(self, name) for name in local.get_params()})
        if self.__sklearn_is_fitted__():
            local._set_model(self._predictor.model)
        return local

    def conformalize(self, X: Any, y: Any, *, offset: Any = None) -> Self:
        """Measure the errors on fresh rows, which must be on this machine."""
        if any(map(_is_lazy, (X, y, offset))):
            raise TypeError("conformalize takes no Dask collection. Compute a sample of the rows.")
        return super().conformalize(X, y, offset=offset)

    def shap_values(self, X: Any, *, offset: Any = None, background: Any = None) -> Any:
        """Return the Shapley values: for a Dask collection, as a lazy Dask array."""
        if _is_lazy(background):
            raise TypeError("background takes no Dask collection. Compute a sample of its rows.")
        return self._by_partition("shap_values", X, offset=offset, background=background)

    def _fit(self, train: RawData, validation: RawData) -> Self:
        import_optional("distributed", "dask")
        from gbdt_sk.dask._partitions import take_named
        from gbdt_sk.dask._supervisor import fit_on_cluster

        if not _is_lazy(train.X):
            raise TypeError(
                f"X must be a Dask array or data frame, not {type(train.X).__name__}. For rows on "
                f"one machine, use {self._local_class.__name__}."
            )
        if validation.has_several_tables:
            raise ValueError("On Dask, X_val must be one table, and not a list of several.")
        train = take_named(train, "", warm.schema.names if (warm := self._warm_model()) else None)
        validation = take_named(validation, "_val", list(getattr(train.X, "columns", ())))
        self._set_model(fit_on_cluster(self, train, validation))
        return self

    def _by_partition(self, method: str, X: Any, **options: Any) -> Any:
        """Call a method of the plain estimator: lazily on each partition, if X has them."""
        self._fitted()
        if not _is_lazy(X):
            return getattr(self._local_class, method)(self, X, **options)
        from gbdt_sk.dask._partitions import take_named
        from gbdt_sk.dask._prediction import predict_lazily

        local = self.to_local().set_params(callbacks=None)  # they need not pickle
        given = take_named(
            RawData(X, None, None, options.pop("offset", None)),
            "",
            self._predictor.model.schema.names,
        )
        return predict_lazily(local, method, given.X, given.offset, **options)

    def _score(self, metric: str, predicted: Any, y: Any, weights: Any, **options: Any) -> float:
        if any(map(_is_lazy, (predicted, y, weights))):
            from gbdt_sk.dask._partitions import compute_together

            predicted, y, weights = compute_together(predicted, y, weights)
        return super()._score(metric, predicted, y, weights, **options)


class _TreesOnDask(_OnDask):
    """The lazy methods that only trees have."""

    def apply(self, X: Any) -> Any:
        """Return the leaves: for a Dask collection, as a lazy Dask array."""
        return self._by_partition("apply", X)

    def shap_interaction_values(self, X: Any, *, offset: Any = None) -> Any:
        """Return the interaction values: for a Dask collection, as a lazy Dask array."""
        return self._by_partition("shap_interaction_values", X, offset=offset)

    def _stages(self, X: Any, offset: Any, response: int) -> Any:
        if _is_lazy(X):
            raise TypeError("Staged predictions take no Dask collection. Compute a sample of X.")
        return TreeBooster._stages(self.to_local(), X, offset, response)


class _RegressorOnDask(_OnDask):
    """The lazy methods that only regressors have."""

    def predict(self, X: Any, *, offset: Any = None, return_std: bool = False) -> Any:
        """Return the predictions: for a Dask collection, as a lazy Dask array."""
        self._check_std(return_std)
        result = self._by_partition("predict", X, offset=offset, return_std=return_std)
        return (result[:, 0], result[:, 1]) if return_std and _is_lazy(X) else result

    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Any:
        """Return the intervals: for a Dask collection, as a lazy Dask array."""
        self._limits("predict_interval", coverage)  # to refuse now, and not in a task
        return self._by_partition("predict_interval", X, coverage=coverage, offset=offset)


class _ClassifierOnDask(_OnDask):
    """The lazy methods that only classifiers have."""

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Return the labels: for a Dask collection, as a lazy Dask array."""
        return self._by_partition("predict", X, offset=offset)

    def predict_set(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Any:
        """Return the sets of classes: for a Dask collection, as a lazy Dask array."""
        self._limits("predict_set", coverage)  # to refuse now, and not in a task
        return self._by_partition("predict_set", X, coverage=coverage, offset=offset)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Return the probabilities: for a Dask collection, as a lazy Dask array."""
        return self._by_partition("predict_proba", X, offset=offset)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Return the log-probabilities: for a Dask collection, as a lazy Dask array."""
        return self._by_partition("predict_log_proba", X, offset=offset)

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """Return the raw scores: for a Dask collection, as a lazy Dask array."""
        return self._by_partition("decision_function", X, offset=offset)


class DaskGBDTRegressor(_TreesOnDask, _RegressorOnDask, GBDTRegressor):
    """`gbdt_sk.GBDTRegressor`, with the same parameters, on the current Dask client."""

    __module__ = "gbdt_sk.dask"
    _local_class = GBDTRegressor


class DaskGBDTClassifier(_TreesOnDask, _ClassifierOnDask, GBDTClassifier):
    """`gbdt_sk.GBDTClassifier`, with the same parameters, on the current Dask client."""

    __module__ = "gbdt_sk.dask"
    _local_class = GBDTClassifier


class DaskLinearBooster(_RegressorOnDask, LinearBooster):
    """`gbdt_sk.LinearBooster`, with the same parameters, on the current Dask client."""

    __module__ = "gbdt_sk.dask"
    _local_class = LinearBooster


class DaskLinearBoosterClassifier(_ClassifierOnDask, LinearBoosterClassifier):
    """`gbdt_sk.LinearBoosterClassifier`, with the same parameters, on the current Dask client."""

    __module__ = "gbdt_sk.dask"
    _local_class = LinearBoosterClassifier
