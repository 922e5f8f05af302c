"""From the arguments of `fit` to a model, in the steps that every estimator takes."""

import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

from gbdt_sk._backends import draw_seed, resolve_context, select
from gbdt_sk._backends.buffers import count_training_bytes
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._data.labelled import CheckedData, RawData
from gbdt_sk._data.lazy import Reading, open_lazy
from gbdt_sk._data.messages import warn_user
from gbdt_sk._estimators import parameters
from gbdt_sk._estimators.alignment import align_columns
from gbdt_sk._losses import loss_types
from gbdt_sk._model.fitted import Model
from gbdt_sk._peers import RowPartition
from gbdt_sk._predict.conformal import find_signed
from gbdt_sk._training.constraints import warn_of_ambiguous_columns
from gbdt_sk._training.folds import are_new_rows, digest_training_rows
from gbdt_sk._training.presets import AUTO
from gbdt_sk._training.request import FitRequest

if TYPE_CHECKING:
    from gbdt_sk._estimators.base import Booster


def learn(estimator: "Booster", given: RawData, given_val: RawData, **overrides: Any) -> Model:
    """Check everything, hold the device, and fit. The estimator is left as it was.

    `overrides` are fields of the `FitRequest`.
    """
    started, params = time.monotonic(), estimator._check_call(given, given_val)
    eval_metrics = parameters.check_eval_metric(estimator.eval_metric)
    callbacks = parameters.check_callbacks(estimator.callbacks)
    seed = draw_seed(parameters.check_random_state(estimator.random_state))
    context = resolve_context(estimator.device, estimator.n_jobs, seed)
    warm = estimator._warm_model()
    with select(context) as backend, ExitStack() as streams:
        on_gpu = context.gpu is not None
        check_room = partial(_check_room, backend, on_gpu)
        reading = Reading(estimator.verbose, context.n_threads, on_gpu, check_room, streams)
        given = open_lazy(given, "", warm.schema.names if warm else None, reading)
        train = estimator._check_data(backend, "", given)
        sets = _check_validation_sets(estimator, backend, given_val, train, reading)
        train, aligned, target_names = align_columns(given.y, train, sets, warm)
        train, validations, classes = estimator._encode_targets(params, train, aligned)
        request = FitRequest(
            train=train,
            given_rows=given.all_rows or RowPartition.alone(train.source.n_rows),
            validation=validations[-1] if validations else None,
            watched=tuple(validations[:-1]),
            classes=classes,
            signed_targets=find_signed(train, warm) if classes is None else (),
            categorical_features=estimator.categorical_features,
            text_features=getattr(estimator, "text_features", None),
            monotonic_cst=getattr(estimator, "monotonic_cst", None),
            interaction_cst=getattr(estimator, "interaction_cst", None),
            estimator_name=type(estimator).__name__,
            verbose=int(estimator.verbose),
            warm_model=warm,
            is_batch=estimator._batch is not None,
            custom_loss=estimator.loss if callable(estimator.loss) else None,
            eval_metrics=eval_metrics,
            callbacks=callbacks,
            is_seed_drawn=not isinstance(estimator.random_state, Integral),
            started=started,
            n_scores=loss_types()[params["loss"]].n_scores,
        )
        request = estimator._with_splits(backend, replace(request, **overrides), given)
        warn_of_ambiguous_columns(request)
        request, params = _going_on(backend, request, params)
        model = estimator._fit_model(backend, request, params | {"random_state": context.seed})
        model = replace(model, target_names=target_names)
        if request.is_batch and warm and model.errors is None:
            model = replace(model, errors=warm.errors)
        if request.warm_model and model.core is request.warm_model.core:
            return model
        return replace(model, rows_digest=digest_training_rows(backend, request, model.schema))


def _check_validation_sets(
    estimator: "Booster", backend: Backend, given: RawData, train: CheckedData, reading: Reading
) -> list[tuple[Any, CheckedData]]:
    """Return each one's `y` as it was given, and its rows."""
    sets = []
    for at, each in enumerate(given.validation_sets() if given.X is not None else ()):
        suffix = f"_val[{at}]" if given.has_several_tables else "_val"
        opened = open_lazy(each, suffix, train.source.names, reading)
        sets.append((opened.y, estimator._check_data(backend, suffix, opened)))
    return sets


def _going_on(
    backend: Backend, request: FitRequest, params: dict[str, Any]
) -> tuple[FitRequest, dict[str, Any]]:
    """Decide `has_new_rows`. A caller that has set it asks for that in the plain preset too."""
    warm = request.warm_model
    if request.is_batch:
        if params["n_estimators"] != AUTO:
            params = params | {"n_estimators": params["n_estimators"] + request.n_warm_rounds}
        if (
            request.n_classes
            and not request.n_targets
            and not request.train.class_totals(request.n_classes).all()
        ):
            request = replace(request, base_score=0.0)  # or an absent class would start at -35
        return replace(request, has_new_rows=warm is not None), params
    if not are_new_rows(backend, request):
        return replace(request, has_new_rows=False), params
    if params.get("preset") != "plain" or request.has_new_rows:
        return replace(request, has_new_rows=True), params
    warn_user(
        'The rows have changed, but warm_start with preset="plain" keeps the cut points and '
        "categories of the first fit, and so cannot learn new ranges or categories. "
        "partial_fit learns them."
    )
    return request, params


def _check_room(backend: Backend, on_gpu: bool, n_rows: int, n_features: int) -> None:
    n_bytes = count_training_bytes(n_rows, n_features, on_gpu)
    if not backend.can_hold(n_bytes):
        raise MemoryError(
            f"The bins and scores of {n_rows:,} rows of {n_features:,} columns need at least "
            f"{n_bytes / 1e9:.1f} GB, which this device cannot hold. Select fewer rows or columns, "
            "or use gbdt_sk.dask."
        )
