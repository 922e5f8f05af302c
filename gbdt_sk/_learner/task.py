"""What an estimator asks the learner to fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.protocol import Backend
from gbdt_sk._backends.scored import Dataset
from gbdt_sk._data import Schema, infer_schema
from gbdt_sk._data.messages import warn_user
from gbdt_sk._learner.examples import Examples
from gbdt_sk._learner.journal import Journal
from gbdt_sk._learner.losses import Loss, automatic_huber_delta, custom_losses, make_losses
from gbdt_sk._learner.mismatch import warn_if_far_apart
from gbdt_sk._learner.presets import AUTO
from gbdt_sk._learner.randomness import choose_validation_rows
from gbdt_sk._model.fitted import Model, count_outputs
from gbdt_sk._model.statistics import Statistic
from gbdt_sk._peers import Spread
from gbdt_sk.callbacks import Callback


def is_schedule(callback: Any) -> bool:
    own = getattr(type(callback), "learning_rate", None)
    return isinstance(callback, Callback) and own is not Callback.learning_rate


@dataclass(frozen=True)
class Task:
    train: Examples
    validation: Examples | None
    classes: NDArray[Any] | None
    categorical_features: Any
    estimator_name: str
    verbose: int
    kept: Model | None  # the model to go on from
    custom_loss: Callable[..., Any] | None
    eval_metrics: list[Any]
    callbacks: list[Any]
    is_seed_drawn: bool
    started: float  # by `time.monotonic`
    journal: Journal | None = None

    @property
    def kind(self) -> str:
        if self.train.queries is not None:
            return "ranker"
        return "regressor" if self.classes is None else "classifier"

    @property
    def first_params(self) -> dict[str, Any]:
        return self.kept.resolved_params if self.kept else {}

    @property
    def has_schedule(self) -> bool:
        return any(map(is_schedule, self.callbacks))

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def n_targets(self) -> int | None:
        targets = self.train.targets
        return targets.shape[1] if targets.ndim == 2 else None

    @property
    def n_outputs(self) -> int:
        return count_outputs(self.classes, self.n_targets)

    def prepare(
        self,
        backend: Backend,
        params: dict[str, Any],
        max_levels: int,
        min_level_count: int,
    ) -> tuple[Schema, list[Dataset]]:
        """Hold rows out if stopping needs them, and encode the training and validation rows."""
        train, validation = self.train, self.validation
        if params["early_stopping"] and validation is None:
            held_out = self.hold_out(params)
            train, validation = train.where(~held_out), train.where(held_out)
        schema = (
            self.kept.schema
            if self.kept
            else infer_schema(
                train.source,
                categorical_features=self.categorical_features,
                rows=train.rows,
                repeats=train.repeats(),
                max_levels=max_levels,
                min_level_count=min_level_count,
                encoded_above=params.get("target_encoding_above"),
            )
        )
        parts = [self.encode(part, schema) for part in (train, validation) if part is not None]
        if self.validation is not None and train.spread.peers.count == 1:
            warn_if_far_apart(backend, schema, parts[0].table, parts[1].table)
        return schema, parts

    def encode(self, examples: Examples, schema: Schema) -> Dataset:
        return examples.encode(schema, self.estimator_name, self.n_outputs, self.n_classes)

    def losses(self, params: dict[str, Any]) -> list[Loss]:
        if self.custom_loss:
            return custom_losses(self.custom_loss, self.n_classes, self.n_outputs)
        return make_losses(params, self.n_classes, self.n_targets)

    def hold_out(self, params: dict[str, Any]) -> NDArray[np.bool_]:
        train, seed, fraction = self.train, params["random_state"], params["validation_fraction"]
        if train.queries is None:
            strata = train.targets if self.classes is not None and self.n_targets is None else None
            return choose_validation_rows(seed, train.spread, fraction, strata, self.n_classes)
        queries, query_of_row = np.unique(train.queries, return_inverse=True)
        if len(queries) < 2:
            raise ValueError(
                "early_stopping holds out whole queries, but there is only one. Pass qid or X_val, "
                "or set early_stopping=False."
            )
        return choose_validation_rows(seed, Spread.alone(len(queries)), fraction, None)[
            query_of_row
        ]

    def with_huber_delta(self, params: dict[str, Any], train: Dataset) -> dict[str, Any]:
        """Decide its "auto" from the rows, or drop it if nothing uses it."""
        if params.get("huber_delta") != AUTO:
            return params
        if "huber" in (params["loss"], *self.eval_metrics):
            return params | {"huber_delta": automatic_huber_delta(train)}
        return {name: value for name, value in params.items() if name != "huber_delta"}

    def already_fitted(self, params: dict[str, Any]) -> Model | None:
        """Return the kept model if it leaves no round to run."""
        if self.kept is None:
            return None
        if self.kept.n_targets != self.n_targets:
            raise ValueError("With warm_start, y must have as many columns as in the first fit.")
        if self.kept.has_offset != (self.train.offsets is not None):
            raise ValueError(
                "With warm_start, offset must be given if, and only if, the first fit had one."
            )
        n_rounds, n_estimators = self.kept.core.n_rounds, params["n_estimators"]
        if n_estimators < n_rounds:
            raise ValueError(
                f"With warm_start, n_estimators ({n_estimators}) is the total, so it must be at "
                f"least the {n_rounds} rounds that the model has."
            )
        if n_estimators > n_rounds:
            return None
        warn_user("With warm_start, n_estimators is the total: no round is left to run.")
        return self.kept

    def blank_model(
        self, schema: Schema, params: dict[str, Any], statistics: tuple[Statistic, ...] = ()
    ) -> Callable[..., Model]:
        """Return a `Model` that lacks only its core, its history and its best score."""
        return partial(
            Model,
            schema=schema,
            classes=self.classes,
            n_targets=self.n_targets,
            has_offset=self.train.offsets is not None,
            has_queries=self.train.queries is not None and bool(self.train.queries.any()),
            resolved_params=params,
            statistics=statistics,
        )
