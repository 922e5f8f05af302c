"""The fitted pipeline, from the user's columns to the inputs that the trees split on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gbdt_sk._data import Feature, Schema, Table
from gbdt_sk._features.derived import DerivedColumns
from gbdt_sk._utils import FloatArray, Int64Array, cached_property


class FeatureStep(Protocol):
    """A fitted step. It makes numeric inputs, each of which replaces a column or follows the last.

    It holds only arrays and plain values, which `_model/parts.py` saves.
    """

    def transform(self, table: Table) -> Table:
        """Return a table of new rows with this step's inputs. It should compute them when read."""

    def transform_few(self, rows: FloatArray) -> FloatArray:
        """Return the same for a few rows of floats, as soon as it can."""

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

    @classmethod
    def of(cls, schema: Schema, *steps: FeatureStep | None) -> "FeaturePipeline":
        return cls(schema, tuple(filter(None, steps)))

    @property
    def derived(self) -> DerivedColumns | None:
        return next((each for each in self.steps if isinstance(each, DerivedColumns)), None)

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
        columns = enumerate(zip(self.schema.labels, self.schema.features, strict=True))
        labels = {
            at: f"length({name})" if each.kind == "text" else name for at, (name, each) in columns
        }
        for step in self.steps:
            labels |= step.labels(self.schema.labels, outputs)
        return [labels[at] for at in range(len(labels))]
