"""One fit of a linear model, from labelled rows to a model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gbdt_sk._backends.buffers import count_values
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._data import Table
from gbdt_sk._data.messages import warn_user
from gbdt_sk._features.pipeline import FeaturePipeline
from gbdt_sk._linear.descent import Descent, LinearTrainer
from gbdt_sk._linear.design import Design, Terms
from gbdt_sk._linear.objective import LinearScores, Penalty
from gbdt_sk._linear.passes import ColumnPasses, GramPasses, Passes, PassRules
from gbdt_sk._model.fitted import Linear, Model
from gbdt_sk._model.widening import with_schema
from gbdt_sk._training.boosting import BoostingLoop
from gbdt_sk._training.folds import Fold
from gbdt_sk._training.monitor import Monitor
from gbdt_sk._training.presets import resolve_linear_settings
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.settings import LinearSettings
from gbdt_sk._training.state import TrainingState
from gbdt_sk._training.watched import encode_watched, join_parts
from gbdt_sk._utils import FloatArray
from gbdt_sk.callbacks import Checkpoint

# A Gram matrix may have this many rows, over all classes.
MAX_GRAM_VARIABLES = 768
# Building one treats rows as dense. For sparse rows it may cost this much, or this many passes.
_CHEAP_GRAM_PRODUCTS, _CHEAP_GRAM_PASSES = 2 * 10**9, 2000
# A log loss below this means that the classes are separated.
_SEPARATED_LOSS = 1e-10


def fit_linear(backend: Backend, request: FitRequest, params: dict[str, Any]) -> Model:
    """Fit with an estimator's checked `params`, in which `random_state` is a seed."""
    refuse_checkpoint(request.callbacks)
    settings, fold = resolve_linear_settings(backend, request, params)
    if finished := request.finished_model(settings):
        return finished
    watched, terms = encode_watched(request, fold.schema), Terms.of(fold.schema)
    monitor = Monitor(backend, request, settings, fold.parts, watched)
    if watched:
        fold = replace(fold, parts=[fold.train, join_parts(backend, [*watched, fold.parts[1]])])
    names = zip(fold.parts, ("X", "X_val"), strict=False)
    designs = [Design(backend, part.table, terms, name, part) for part, name in names]
    trainer = _make_trainer(backend, request, settings, fold, designs)

    means = designs[0].term_means(fold.train.weights.or_ones(), settings.random_state)
    template = request.model_template(FeaturePipeline(fold.schema), settings)
    make_model = partial(_make_model, template, means)
    state = TrainingState.after(request.warm_model)
    stopping = replace(settings, tol=0.0)  # here tol means convergence alone
    BoostingLoop(
        request,
        stopping,
        trainer,
        monitor,
        trainer.scores,
        rounds_add_up=False,
        rates=(1e-300, 1.0),
        save=request.store.follow(state, stopping, make_model) if request.store else None,
    ).advance(state)
    if not request.is_batch:
        _warn_if_unfinished(state, settings)
    return make_model(state, state.n_kept)[0]


def refuse_checkpoint(callbacks: list[Any]) -> None:
    if any(isinstance(each, Checkpoint) for each in callbacks):
        raise ValueError("callbacks has a Checkpoint, which only the tree estimators can use.")


def _make_trainer(
    backend: Backend,
    request: FitRequest,
    settings: LinearSettings,
    fold: Fold,
    designs: list[Design],
) -> LinearTrainer:
    """Start a descent for each target. `designs` has one for each part of the fold."""
    penalty = Penalty(settings.reg_alpha, settings.reg_lambda)
    rules = PassRules(penalty, settings.learning_rate, settings.feature_selector, settings.top_k)
    n_outputs, n_terms = request.n_outputs // (request.n_targets or 1), designs[0].terms.count
    kind = GramPasses if _suits_gram(fold.train.table, n_outputs * n_terms) else ColumnPasses
    warm = request.warm_model
    past = with_schema(warm, fold.schema).linear.coefficients if warm else None
    passes: Passes | None = None
    descents = []
    for target, loss in enumerate(request.losses(settings)):
        if passes is None or (kind is GramPasses and not loss.is_quadratic):
            passes = kind(designs[0], rules, fold.train.weights.total)
        constant = np.zeros((n_outputs, n_terms))
        constant[:, 0] = loss.best_constant(fold.train.one_target(target), backend)
        start = None if past is None else past[target * n_outputs :][:n_outputs]
        scores = [
            LinearScores(design, part.one_target(target), loss, n_outputs, trains=at == 0)
            for at, (design, part) in enumerate(zip(designs, fold.parts, strict=True))
        ]
        descents.append(Descent(scores, loss, passes, rules, constant, start, settings.tol))
    return LinearTrainer(descents, rules, backend.xp)


def _make_model(
    template: Callable[..., Model], means: FloatArray, state: TrainingState, n_rounds: int
) -> list[Model]:
    core = Linear(np.array(state.outputs[n_rounds - 1]), n_rounds, means)
    return [template(core=core, history=state.history, best_score=state.best_score)]


def _suits_gram(table: Table, n_variables: int) -> bool:
    """Whether a Gram matrix is small enough, and cheap enough to build."""
    products = table.n_rows * n_variables**2 // 2
    affordable = max(_CHEAP_GRAM_PRODUCTS, _CHEAP_GRAM_PASSES * count_values(table))
    return n_variables <= MAX_GRAM_VARIABLES and (table.sparse is None or products <= affordable)


def _warn_if_unfinished(state: TrainingState, settings: LinearSettings) -> None:
    name, is_penalised = settings.loss, settings.reg_alpha or settings.reg_lambda
    if name == "log_loss" and not is_penalised and state.train_loss < _SEPARATED_LOSS:
        warn_user(
            "The classes are separable, so without a penalty there is no optimum, and the size of "
            "the coefficients is arbitrary. Set reg_lambda above 0.",
            ConvergenceWarning,
        )
    elif settings.tol and state.ran_out:
        warn_user(
            f"The fit has not converged in n_estimators={settings.n_estimators} rounds. Raise "
            "n_estimators, tol or reg_lambda. With tol=0, running every round is not reported.",
            ConvergenceWarning,
        )
