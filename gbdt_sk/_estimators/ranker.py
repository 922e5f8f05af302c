"""The ranker."""

from collections.abc import Callable, Iterator
from typing import Any, Self

from gbdt_sk._backends import select
from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._data.labelled import CheckedData, RawData
from gbdt_sk._data.messages import warn_user
from gbdt_sk._estimators import docstrings
from gbdt_sk._estimators.constructors import parameter, with_parameters
from gbdt_sk._estimators.foreign_names import checks_keywords
from gbdt_sk._estimators.tasks import with_numeric_targets
from gbdt_sk._estimators.trees import TreeBooster
from gbdt_sk._losses import loss_names
from gbdt_sk._losses.ranking import ndcg
from gbdt_sk._utils import FloatArray


@docstrings.fill_docstring
@with_parameters
class GBDTRanker(TreeBooster):
    """Gradient-boosted trees that order the rows of each query by relevance.

    Parameters
    ----------
    loss : {"ndcg", "pairwise"} or callable, default="ndcg"
        LambdaMART, or the logistic loss of every pair of a query's rows that differ in relevance.
        A function is ``(y, raw_score) -> (gradient, hessian)``.
    $tree_parameters
    $context_parameters

    Attributes
    ----------
    $attributes
    $tree_attributes
    """

    loss: str | Callable[..., Any] = parameter("ndcg", choices=loss_names("ranker"))

    __module__ = "gbdt_sk"
    _accepts_several_targets = False
    _has_queries = True

    @checks_keywords
    @docstrings.fill_docstring
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        qid_val: Any = None,
        offset: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Fit the model. If this raises, the estimator is as it was.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Relevance, at least 0. It is NDCG's gain as it is; pass ``2**y - 1`` for the other form.
        sample_weight : array-like of shape (n_samples,), default=None
            To weigh a query, give all its rows that weight. Zero removes a row.
        qid : array-like of shape (n_samples,), default=None
            Each row's query: ids of any type, in any order. None is one query.
        $groups
        X_val, y_val, sample_weight_val, qid_val : default=None
            Rows to score after each round. They stop the fit unless ``early_stopping=False``.
            Of lists, the last items do that, and the others are only recorded.
        offset, offset_val : array-like, default=None
            Added to the scores, such as an earlier ranker's. Pass it when predicting, too.

        Returns
        -------
        self
        """
        given = RawData(X, y, sample_weight, offset, groups, qid)
        return self._fit(given, RawData(X_val, y_val, sample_weight_val, offset_val, qid=qid_val))

    @docstrings.fill_docstring
    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        qid: Any = None,
    ) -> Self:
        """Add `n_estimators` rounds that learn from this batch of whole queries.

        Parameters
        ----------
        $batch_data
        qid : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
        """
        return self._fit_batch(RawData(X, y, sample_weight, offset, qid=qid), classes)

    @checks_keywords
    def predict(self, X: Any, *, offset: Any = None) -> FloatArray:
        """Return a score for each row. Within a query, higher comes first."""
        return self._predict(X, offset, RAW_SCORES)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[FloatArray]:
        """Yield what `predict` would return after each round."""
        return self._stages(X, offset, RAW_SCORES)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None, offset: Any = None
    ) -> float:
        """Return the queries' mean NDCG. One with no relevant row counts as 0."""
        scores, y, sample_weight, qid = self._predict_beside(
            X, offset, y=y, sample_weight=sample_weight, qid=qid
        )
        if qid is None and self._predictor.model.has_queries:
            warn_user(
                "This ranker was fitted on several queries, but is scored as if on one. Pass qid=; "
                "a search needs metadata routing and set_score_request(qid=True) for that."
            )
        with select(self._context()) as backend:
            given = RawData(X, y, sample_weight, None, qid=qid)
            data, on_device = self._with_scores(backend, scores, given)
            return ndcg(None, data, backend)(on_device)

    def _to_measure(self, data: CheckedData) -> CheckedData:
        return with_numeric_targets(data, "y", [("loss", "ndcg")])

    def _encode_targets(
        self, params: dict[str, Any], train: CheckedData, validations: list[CheckedData]
    ) -> tuple[CheckedData, list[CheckedData], None]:
        uses = [("loss", params["loss"] if isinstance(self.loss, str) else "ndcg")]
        train = with_numeric_targets(train, "y", uses)
        return train, [with_numeric_targets(each, "y_val", uses) for each in validations], None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.positive_only = True
        return tags
