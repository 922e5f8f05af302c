"""A fit of trees: for each member one run, or one that finds when to stop and then a refit."""

from dataclasses import replace
from typing import Any

from gbdt_sk._backends import Backend
from gbdt_sk._losses.base import SURVIVAL
from gbdt_sk._model.fitted import Model
from gbdt_sk._training.accurate import RECIPE_VERSION
from gbdt_sk._training.advice import warn_if_folds_lack_a_class, warn_if_leaked
from gbdt_sk._training.calibration import (
    find_shifts,
    keep_spreads,
    shift,
    with_baseline,
    with_errors,
)
from gbdt_sk._training.checkpoints import (
    CheckpointFile,
    open_checkpoint,
)
from gbdt_sk._training.cross_validation import (
    mean_model,
    out_of_fold_predictions,
)
from gbdt_sk._training.ensembles import check_ensemble
from gbdt_sk._training.members import train_members
from gbdt_sk._training.monitor import choose_metrics
from gbdt_sk._training.pilots import choose_arithmetic
from gbdt_sk._training.presets import AUTO, resolve_tree_settings, with_column_share
from gbdt_sk._training.refit import check_refit, plan_refit
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.runs import Runner, bin_whole
from gbdt_sk._training.settings import ARITHMETIC, has_vector_leaves


def fit_forest(backend: Backend, request: FitRequest, params: dict[str, Any]) -> Model:
    """Fit with an estimator's checked `params`, in which `random_state` is a seed."""
    store = request.store or open_checkpoint(request.callbacks)
    saved = store.saved[0] if store and store.saved else None
    recipe = store.recipe if saved and isinstance(store, CheckpointFile) else RECIPE_VERSION
    request = replace(request, recipe=0 if params["preset"] == "plain" else recipe, store=store)
    plan = resolve_tree_settings(backend, request, params, saved)
    request, settings = plan.request, plan.settings
    if finished := request.finished_model(settings):
        return finished
    check_ensemble(request, settings)
    if plan.refits:
        check_refit(request, settings)
    choose_metrics(request, settings)  # to refuse a bad one before any work
    has_vectors = has_vector_leaves(settings.multi_strategy, request.n_outputs)
    backend.expect_trees(request.losses(settings)[0].kernel, has_vectors)
    if ARITHMETIC in (settings.derived_features or ()) and not request.warm_model:
        plan = with_column_share(plan._replace(fold=choose_arithmetic(backend, plan, saved)))
    whole = bin_whole(backend, plan)
    members = train_members(Runner(backend, plan, whole))
    run = members.run
    if request.chooses_holdout(settings) and request.guards_rows:
        has_zero = not request.eval_metrics and settings.loss_type.has_zero
        warn_if_leaked(backend, request, plan.fold, run.state, has_zero)
    model, trained, stopped = None, plan.fold.train, None
    if plan.refits and not members.were_stopped:
        refitter = Runner(backend, plan_refit(backend, plan, whole), whole)
        model, trained, stopped = members.refit(refitter), refitter.plan.fold.train, run
    elif len(run.folds[0].parts) == 1:
        # Given rounds must equal a warm start's, which would go on from the moved scores.
        is_free = params["n_estimators"] == AUTO and not params["warm_start"]
        model = run.models[0] if is_free else None
    shifts = None
    if model and request.guards_rows:
        if stopped and model.responses.has_spread:
            model = keep_spreads(backend, model, trained, stopped, settings.random_state)
        shifts = find_shifts(backend, model, request.losses(settings), trained, stopped)
        model = shift(model, shifts)
    if model is None and request.cv is not None:
        warn_if_folds_lack_a_class(request, run.folds)
        model = mean_model(run.models)
    model, seed = model or run.models[0], settings.random_state
    if request.estimator_kind == SURVIVAL:
        model = with_baseline(backend, model, trained, run, seed)
    elif request.keeps_errors:
        model = with_errors(backend, model, run, shifts, seed)
    if request.cv is None:
        return model
    return replace(
        model, oof_prediction=out_of_fold_predictions(backend, plan, run.models, run.folds)
    )
