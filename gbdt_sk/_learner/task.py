"""What an estimator asks the learner to fit."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from gbdt_sk._backends.protocol import Dataset
from gbdt_sk._data import Schema, infer_schema
from gbdt_sk._data.messages import warn_user
from gbdt_sk._learner.boosting import Run
from gbdt_sk._learner.examples import Examples
from gbdt_sk._learner.randomness import choose_validation_rows
from gbdt_sk._model.fitted import Model, count_outputs
from gbdt_sk._model.forest import Forest
from gbdt_sk._model.linear import Linear


@dataclass(frozen=True)
class Task:
    train: Examples
    validation: Examples | None
    classes: NDArray[Any] | None
    categorical_features: Any
    estimator_name: str
    verbose: int
    kept: Model | None  # the model to go on from

    @property
    def first_params(self) -> dict[str, Any]:
        return self.kept.resolved_params if self.kept else {}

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
        params: dict[str, Any],
        max_levels: int,
        min_level_count: int,
    ) -> tuple[Schema, Dataset, Dataset | None]:
        """Hold rows out if stopping needs them, and encode the training and validation rows."""
        train, validation = self.train, self.validation
        if params["early_stopping"] and validation is None:
            strata = None if self.classes is None else train.targets
            held_out = choose_validation_rows(
                params["random_state"], len(train), params["validation_fraction"], strata
            )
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
            )
        )
        data = train.encode(schema, self.estimator_name, self.n_outputs)
        if validation is None:
            return schema, data, None
        return schema, data, validation.encode(schema, self.estimator_name, self.n_outputs)

    def already_fitted(self, params: dict[str, Any]) -> Model | None:
        """Return the kept model if it leaves no round to run."""
        if self.kept is None:
            return None
        if self.kept.n_targets != self.n_targets:
            raise ValueError("With warm_start, y must have as many columns as in the first fit.")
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

    def model(
        self, schema: Schema, params: dict[str, Any], run: Run, core: Forest | Linear
    ) -> Model:
        return Model(
            schema=schema,
            classes=self.classes,
            n_targets=self.n_targets,
            has_offset=self.train.offsets is not None,
            resolved_params=params,
            history=run.history,
            best_score=run.best_score,
            core=core,
        )
