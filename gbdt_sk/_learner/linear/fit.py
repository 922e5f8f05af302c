"""One fit of a linear model, from labelled rows to a model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from gbdt_sk._backends.buffers import count_values
from gbdt_sk._backends.design import Design, Terms
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._data import Table
from gbdt_sk._data.messages import warn_user
from gbdt_sk._learner.boosting import Boosting
from gbdt_sk._learner.linear.descent import Descent, LinearTrainer
from gbdt_sk._learner.linear.explaining import term_means
from gbdt_sk._learner.linear.objective import Penalty, ScoredRows
from gbdt_sk._learner.linear.passes import ColumnPasses, GramPasses, PassRules
from gbdt_sk._learner.losses import make_losses
from gbdt_sk._learner.monitor import Monitor
from gbdt_sk._learner.presets import resolve_linear_params
from gbdt_sk._learner.run import Run
from gbdt_sk._learner.task import Task
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.linear import Linear
from gbdt_sk.callbacks import Checkpoint

_MAX_LEVELS = 2**16 - 1
# A Gram matrix may have this many rows, over all classes.
MAX_GRAM_VARIABLES = 768
# Building one treats rows as dense. For sparse rows it may cost this much, or this many passes.
_CHEAP_GRAM_PRODUCTS, _CHEAP_GRAM_PASSES = 2 * 10**9, 2000
# A log loss below this means that the classes are separated.
_SEPARATED_LOSS = 1e-10


def fit_linear(backend: Backend, task: Task, params: dict[str, Any]) -> Model:
    """Fit with checked `params`, in which `random_state` is a seed."""
    past = task.kept.core if task.kept and isinstance(task.kept.core, Linear) else None
    params = resolve_linear_params(
        params, task.first_params, task.validation is not None, past.n_rounds if past else 0
    )
    if any(isinstance(each, Checkpoint) for each in task.callbacks):
        raise ValueError("callbacks has a Checkpoint, which only the tree estimators can use.")
    schema, parts = task.prepare(backend, params, _MAX_LEVELS, min_level_count=2)
    train, validation = parts[0], parts[1] if len(parts) > 1 else None
    params = task.with_huber_delta(params, train)
    if finished := task.already_fitted(params):
        return finished

    monitor = Monitor(backend, task, params, parts)
    kernels, terms = backend.linear(count_values(train.table)), Terms.of(schema)
    design = Design(kernels, train.table, train.spread, terms, "X")
    validation_design = validation and Design(
        kernels, validation.table, validation.spread, terms, "X_val"
    )
    penalty = Penalty(params["reg_alpha"], params["reg_lambda"])
    rules = PassRules(penalty, params["learning_rate"], params["feature_selector"], params["top_k"])
    n_outputs = task.n_outputs // (task.n_targets or 1)
    kind = GramPasses if _suits_gram(train.table, n_outputs * terms.count) else ColumnPasses
    passes = None

    descents = []
    for target, loss in enumerate(make_losses(params, task.n_classes, task.n_targets)):
        data, held = train.one_target(target), validation and validation.one_target(target)
        if passes is None or (kind is GramPasses and not loss.is_quadratic):
            passes = kind(design, rules, train.weights.total)
        constant = np.zeros((n_outputs, terms.count))
        constant[:, 0] = loss.best_constant(data, backend)
        start = past.coefficients[target * n_outputs :][:n_outputs] if past else None
        scored = None
        if validation_design and held:
            scored = ScoredRows(validation_design, held, loss, n_outputs, trains=False)
        trained = ScoredRows(design, data, loss, n_outputs, trains=True)
        descents.append(
            Descent(trained, scored, loss, passes, rules, constant, start, params["tol"])
        )

    trainer, run = LinearTrainer(descents, rules, backend.xp), Run.after(task.kept)
    stopping = params | {"tol": 0.0}  # here tol means convergence alone
    means = term_means(backend, train, terms, params["random_state"])
    model_of = partial(_model_of, task.blank_model(schema, params), means)
    Boosting(
        task,
        stopping,
        trainer,
        monitor,
        trainer.scores,
        rounds_add_up=False,
        rates=(1e-300, 1.0),
        save=task.journal.follow(run, stopping, model_of) if task.journal else None,
    ).advance(run)
    _warn_if_unfinished(run, params)
    return model_of(run, run.n_kept)


def _model_of(
    blank: Callable[..., Model], means: NDArray[np.float64], run: Run, n_rounds: int
) -> Model:
    core = Linear(np.array(run.outputs[n_rounds - 1]), n_rounds, means)
    return blank(core=core, history=run.history, best_score=run.best_score)


def _suits_gram(table: Table, n_variables: int) -> bool:
    products = table.n_rows * n_variables**2 // 2
    affordable = max(_CHEAP_GRAM_PRODUCTS, _CHEAP_GRAM_PASSES * count_values(table))
    return n_variables <= MAX_GRAM_VARIABLES and (table.sparse is None or products <= affordable)


def _warn_if_unfinished(run: Run, params: dict[str, Any]) -> None:
    name, is_penalised = params["loss"], params["reg_alpha"] or params["reg_lambda"]
    if name == "log_loss" and not is_penalised and run.train_loss < _SEPARATED_LOSS:
        warn_user(
            "The classes are separable, so without a penalty there is no optimum, and the size of "
            "the coefficients is arbitrary. Set reg_lambda above 0.",
            ConvergenceWarning,
        )
    elif params["tol"] and run.ran_out:
        warn_user(
            f"The fit has not converged in n_estimators={params['n_estimators']} rounds. Raise "
            "n_estimators, tol or reg_lambda. With tol=0, running every round is not reported.",
            ConvergenceWarning,
        )
