"""Moving a finished model's base scores, where boosting alone leaves it too high or too low."""

from dataclasses import replace

from gbdt_sk._backends import Backend
from gbdt_sk._backends.layout import EXPONENTIALS
from gbdt_sk._data.labelled import EncodedData, stack_rows
from gbdt_sk._losses import best_constants
from gbdt_sk._losses.base import Loss
from gbdt_sk._losses.poisson import Poisson
from gbdt_sk._model.fitted import Model
from gbdt_sk._training.cross_validation import raw_scores
from gbdt_sk._training.folds import Fold


def calibrate(
    backend: Backend,
    model: Model,
    losses: list[Loss],
    train: EncodedData,
    held_out: list[tuple[Model, Fold]],
) -> Model:
    """Make a log link keep the total of the `train` rows, and a quantile hold on held-out rows.

    Of the log-link losses only Poisson's optimum keeps the total, and stopping misses even that.
    A quantile follows its training rows, so that too many new ones lie beyond it.
    """
    if losses[0].link == EXPONENTIALS:
        data = _with_scores(backend, model, train)
        losses = [Poisson(Poisson.parameter)] * len(losses)
    elif losses[0].parameter_name == "quantile" and held_out:
        parts = [_with_scores(backend, each, fold.parts[1]) for each, fold in held_out]
        data = stack_rows(parts, train.table)
    else:
        return model
    base_scores = model.forest.base_scores + best_constants(backend, data, losses)
    return replace(model, core=replace(model.forest, base_scores=base_scores))


def _with_scores(backend: Backend, model: Model, data: EncodedData) -> EncodedData:
    """Return the rows with the model's raw scores added to their offsets."""
    scores = raw_scores(backend, model, data)
    return replace(data, offsets=scores if data.offsets is None else scores + data.offsets)
