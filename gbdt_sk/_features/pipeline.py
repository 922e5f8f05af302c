"""The fitted pipeline, from the user's columns to the inputs that the trees split on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._data import Feature, Schema, Table
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._utils import FloatArray, Int64Array, cached_property


class FeatureStep(Protocol):
    """A fitted step. It makes numeric inputs, each of which replaces a column or follows the last.

    It holds only arrays and plain values, which `_model/parts.py` saves.
    """

    def transform(self, table: Table) -> Table:
        """Return a table of new rows with this step's inputs. It should compute them when read."""

    def sources(self) -> dict[int, tuple[int, ...]]:
        """Return, by each input's position, the one or two columns that it is made of.

        They share its importance, and give it their interaction constraints. An empty tuple stands
        for all the columns that have target statistics.
        """

    def labels(self, columns: Sequence[str], outputs: Sequence[str]) -> dict[int, str]:
        """Return, by each input's position, its name in tables and plots."""


@dataclass(frozen=True)
class FeaturePipeline:
    """The user's columns, and the steps that are applied to them in turn."""

    schema: Schema
    steps: tuple[FeatureStep, ...] = ()

    def transform(self, table: Table) -> Table:
        for step in self.steps:
            table = step.transform(table)
        return table

    @cached_property
    def inputs(self) -> Schema:
        """The inputs as the trees see them."""
        if not self.steps:
            return self.schema
        features = dict(enumerate(self.schema.features))
        for step in self.steps:
            features |= dict.fromkeys(step.sources(), Feature("number"))
        return Schema(tuple(features.values()))

    def sources(self) -> Int64Array:
        """Return [input][2]: the columns that it is made of, a lone one twice.

        One past the last column stands for all the columns that have target statistics.
        """
        n_columns = len(self.schema.features)
        sources = np.repeat(np.arange(len(self.inputs.features))[:, None], 2, axis=1)
        for step in self.steps:
            for position, columns in step.sources().items():
                sources[position] = columns or n_columns
        return sources

    def labels(self, outputs: Sequence[str]) -> list[str]:
        """Name the inputs, given the names of the model's outputs."""
        labels = dict(enumerate(self.schema.labels))
        for step in self.steps:
            labels |= step.labels(self.schema.labels, outputs)
        return [labels[at] for at in range(len(labels))]


class FittedStep(NamedTuple):
    """A step, and the training rows as it made them. Those may differ from `step.transform`'s."""

    step: FeatureStep
    data: EncodedData
    hides_inputs: bool = False  # from new trees, although the trees of an earlier fit read them


class StepFitter(Protocol):
    """A step before it is fitted. `plan_features` lists those that a fit takes."""

    @property
    def n_added(self) -> int:
        """How many inputs the step will add."""

    def fit_transform(
        self, backend: Backend, data: EncodedData, base_scores: FloatArray
    ) -> FittedStep: ...
