"""The named metrics. They read [output][row] scores on the device, and sum in no order."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from gbdt_sk._backends.layout import EXPONENTIALS, LOGARITHMS, PROBABILITIES, SIGMOIDS
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import sum_shares, summable, weighted_share
from gbdt_sk._losses import LossSettings, loss_names, score_rows
from gbdt_sk._losses.base import MEANS, SURVIVAL
from gbdt_sk._losses.concordance import concordance
from gbdt_sk._losses.ranking import ndcg
from gbdt_sk._losses.responses import Responses, count_outputs

Measure: TypeAlias = Callable[[Any], float]

_OTHER_NAMES = {
    "regressor": ("rmse", "mae"),
    "classifier": ("error_rate", "roc_auc", "average_precision"),
    "ranker": ("ndcg@K",),
    SURVIVAL: ("concordance",),
}
_NDCG = re.compile(r"ndcg(?:@([1-9][0-9]{0,8}))?")


@dataclass(frozen=True)
class Metric:
    """Something to record after each round. `bind` prepares it for one set of rows."""

    name: str
    higher_is_better: bool
    bind: Callable[[EncodedData, Backend], Measure]
    early_stop_hint: str = ""  # what to suspect if it stops a fit almost at once


def metric_names(estimator_kind: str) -> tuple[str, ...]:
    return (*loss_names(estimator_kind), *_OTHER_NAMES[estimator_kind])


def named_metric(
    name: str, kind: str, settings: LossSettings, responses: Responses
) -> Metric | None:
    """Return None if this kind of estimator has no metric of that name."""
    if kind == "ranker" and (match := _NDCG.fullmatch(name)):
        return Metric(name, True, partial(ndcg, int(match[1]) if match[1] else None))
    if name not in metric_names(kind) or "@" in name:
        return None
    if name == "concordance":
        return Metric(name, True, concordance)
    if name == "error_rate":
        return Metric(name, False, partial(_error_rate, responses))
    if name in ("roc_auc", "average_precision"):
        return Metric(name, True, partial(_area_under_curve, name, responses))
    return Metric(name, False, partial(_mean_loss, name, settings, responses))


def _mean_loss(
    name: str, settings: LossSettings, responses: Responses, data: EncodedData, backend: Backend
) -> Measure:
    loss = {"rmse": "squared_error", "mae": "absolute_error"}.get(name, name)
    losses = replace(settings, loss=loss).make_losses(responses.n_classes, responses.n_targets)
    zeros = np.zeros(count_outputs(responses.classes, responses.n_targets, losses[0].n_scores))
    scored = score_rows(backend, replace(data, offsets=None), losses, zeros, trains=False)
    ranks, own, wanted = responses.quantile_ranks, responses.predicted, losses[0].link
    if (wanted == MEANS or data.upper_bounds is not None) and name != settings.loss:
        raise ValueError(f'eval_metric="{name}" needs loss="{name}".')

    def link(scores: Any, response: int) -> Any:
        cells = backend.xp.ascontiguousarray(scores).reshape(-1, 1)
        return backend.link_on_device(cells, response).reshape(scores.shape)

    def measure(scores: Any) -> float:
        if ranks is not None:
            scores = backend.xp.sort(scores, axis=0)[ranks.tolist()]
        if wanted != own:  # from the model's raw scores to its predictions, and on to the metric's
            scores = scores[:1] if own == MEANS else link(scores, own)
            if wanted == SIGMOIDS:
                scores = link(scores, LOGARITHMS) - link(1.0 - scores, LOGARITHMS)
            elif wanted == EXPONENTIALS:
                scores = link(scores, LOGARITHMS)
        scored.scores[...] = scores
        scored.evaluate()
        means = scored.mean_losses()
        return math.fsum(map(math.sqrt, means) if name == "rmse" else means) / len(means)

    return measure


def _error_rate(responses: Responses, data: EncodedData, backend: Backend) -> Measure:
    """A row of several labels is wrong if any is, as in scikit-learn's accuracy."""
    weights = summable(data.weights, len(data.targets))
    targets, weights = map(backend.arrays.ascontiguousarray, (data.targets.T, weights))

    def measure(scores: Any) -> float:
        if len(scores) > 1 and not responses.is_multilabel:
            is_wrong = scores.argmax(axis=0) != targets
        else:
            is_wrong = ((scores > 0) != (targets > 0)).any(axis=0)
        return weighted_share(is_wrong, weights, data.weights)

    return measure


def _area_under_curve(
    name: str, responses: Responses, data: EncodedData, backend: Backend
) -> Measure:
    """The plain mean over the labels, or over each class against the rest, that have both kinds."""
    assert responses.classes is not None
    all_rows = data.all_rows  # every process sorts all their scores
    n_classes, targets = len(responses.classes), all_rows.pool(data.targets)
    is_softmax = n_classes > 2
    classes = np.arange(n_classes)[:, None]
    is_positive = targets == classes if is_softmax else np.atleast_2d(targets.T > 0)
    outputs = np.flatnonzero(is_positive.any(axis=1) & ~is_positive.all(axis=1)).tolist()
    if not outputs:
        raise ValueError(
            f'eval_metric="{name}" is not defined on rows that all have one label, as the '
            "training rows, the validation rows or those held out do."
        )
    upload, xp = backend.arrays.ascontiguousarray, backend.xp
    is_positive = upload(is_positive)
    weights = upload(all_rows.pool(summable(data.weights, len(data.targets))))

    def area(scores: Any, is_positive: Any) -> float:
        order = xp.argsort(-scores)
        ordered, of_row = scores[order], weights[order]
        ends_tie = xp.concatenate([ordered[1:] != ordered[:-1], xp.ones(1, np.bool_)])
        reached, hits = of_row.cumsum()[ends_tie], (of_row * is_positive[order]).cumsum()[ends_tie]
        zero, n_positive = xp.zeros(1, np.int64), float(hits[-1])
        new_hits = xp.diff(xp.concatenate([zero, hits]))
        if name == "average_precision":
            return sum_shares(new_hits / n_positive * (hits / reached))
        misses = reached - hits
        new_misses = xp.diff(xp.concatenate([zero, misses]))
        return sum_shares(new_misses / float(misses[-1]) * ((hits - 0.5 * new_hits) / n_positive))

    def measure(scores: Any) -> float:
        if all_rows.is_distributed:
            scores = upload(all_rows.pool(backend.fetch(scores).T).T)
        if is_softmax:
            scores = backend.link_on_device(xp.ascontiguousarray(scores.T), PROBABILITIES).T
        return math.fsum(area(scores[each], is_positive[each]) for each in outputs) / len(outputs)

    return measure
