"""What a finished model learns from its held-out rows: base scores, errors and baselines."""

from dataclasses import replace
from statistics import fmean

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.layout import EXPONENTIALS
from gbdt_sk._backends.sampling import at_most
from gbdt_sk._data import Table
from gbdt_sk._data.labelled import EncodedData, stack_rows
from gbdt_sk._data.weights import weighted_mean
from gbdt_sk._losses import best_constants
from gbdt_sk._losses.base import Loss
from gbdt_sk._losses.cox import Cox
from gbdt_sk._losses.normal import log_spread
from gbdt_sk._losses.poisson import Poisson
from gbdt_sk._model.fitted import Model
from gbdt_sk._predict.conformal import measure_errors, summarise
from gbdt_sk._predict.survival import find_hazards, find_odds
from gbdt_sk._training.cross_validation import raw_scores
from gbdt_sk._training.runs import Run
from gbdt_sk._utils import FloatArray

# These many rows tell a coverage to 0.3%, and these many ranks of their errors to 0.2%.
_MEASURED_ROWS, _KEPT_RANKS = 10_000, 500


def find_shifts(
    backend: Backend, model: Model, losses: list[Loss], train: EncodedData, stopped: Run | None
) -> FloatArray | None:
    """Return what to add to the base scores, where boosting alone leaves them too high or too low.

    A log link is to keep the total of the `train` rows, which of those losses only Poisson's
    optimum does, and stopping misses even that. A quantile or a spread follows its training rows,
    and is to hold on the rows that the `stopped` run held out.
    """
    if losses[0].link == EXPONENTIALS:
        data = _with_scores(backend, model, train)
        return best_constants(backend, data, [Poisson(Poisson.parameter)] * len(losses))
    if not stopped or not (losses[0].parameter_name == "quantile" or model.responses.has_spread):
        return None
    data = _held_out_with_scores(backend, stopped)
    if not model.responses.has_spread:
        return best_constants(backend, data, losses)
    means, logs = np.asarray(data.offsets).T
    return np.array([0.0, log_spread(data.targets - means, logs, data, backend)])


def shift(model: Model, shifts: FloatArray | None) -> Model:
    if shifts is None:
        return model
    return replace(model, core=replace(model.forest, base_scores=model.forest.base_scores + shifts))


def keep_spreads(
    backend: Backend, refitted: Model, train: EncodedData, stopped: Run, seed: int
) -> Model:
    """A refit knows its rows better, so its spreads shrink about twice as much as its errors do."""

    def mean_log_spread(model: Model, data: EncodedData) -> float:
        sample = at_most(_MEASURED_ROWS, data, seed)
        return weighted_mean(raw_scores(backend, model, sample)[:, 1], sample.weights)

    before = fmean(map(mean_log_spread, stopped.models, (each.train for each in stopped.folds)))
    return shift(refitted, np.array([0.0, (before - mean_log_spread(refitted, train)) / 2]))


def with_errors(
    backend: Backend, model: Model, run: Run, shifts: FloatArray | None, seed: int
) -> Model:
    """Give the model the errors that the run's models make on held-out rows, if there are any."""
    parts, responses = run.folds[0].parts, model.responses
    if len(parts) == 1 or parts[0].queries is not None or responses.is_multilabel:
        return model
    errors = []
    for each, fold in zip(run.models, run.folds, strict=True):
        data = at_most(_MEASURED_ROWS // len(run.folds), fold.parts[1], seed)
        found = np.empty((0, responses.n_intervals))
        if len(data.targets):  # a process may have none of them
            scores = np.asarray(_with_scores(backend, shift(each, shifts), data).offsets)
            found = measure_errors(backend, model, scores, data.targets)
        errors.append(data.all_rows.pool(found))
    return replace(model, errors=summarise(np.concatenate(errors), _KEPT_RANKS))


def with_baseline(backend: Backend, model: Model, train: EncodedData, run: Run, seed: int) -> Model:
    """Give a survival model what turns a risk into a curve.

    A model is surer of its training rows than it should be, so the slopes of the log-odds come from
    held-out rows if there are any. The level is less noisy on all the rows.
    """
    settings = model.loss_settings
    if settings.loss_type is Cox:
        return replace(model, baseline=find_hazards(backend, _with_scores(backend, model, train)))
    trained = _with_scores(backend, model, at_most(_MEASURED_ROWS, train, seed))
    unseen = _held_out_with_scores(backend, run) if len(run.folds[0].parts) > 1 else trained
    return replace(model, baseline=find_odds(backend, trained, unseen, settings.aft_scale))


def _held_out_with_scores(backend: Backend, run: Run) -> EncodedData:
    """Return the folds' held-out labels, with a table that only stands in for theirs."""
    pairs = zip(run.models, run.folds, strict=True)
    parts = [_with_scores(backend, each, fold.parts[1]) for each, fold in pairs]
    return stack_rows(parts, Table.of(np.zeros((sum(len(each.targets) for each in parts), 1))))


def _with_scores(backend: Backend, model: Model, data: EncodedData) -> EncodedData:
    """Return the rows with the model's raw scores added to their offsets."""
    scores = raw_scores(backend, model, data)
    return replace(data, offsets=scores if data.offsets is None else scores + data.offsets)
