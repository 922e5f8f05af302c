"""Fitted target statistics: what the trees read in place of one or two columns' categories."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gbdt_sk._data import Lookup, LookupTable, Schema, Table, count_keys
from gbdt_sk._features.pipeline import FeaturePipeline
from gbdt_sk._utils import FloatArray, Int64Array, cached_property


@dataclass(frozen=True)
class Statistic:
    """A table of values for each category of a column, or each pair of two columns' categories."""

    columns: tuple[int, ...]  # one or two, categorical
    keys: Int64Array  # sorted; see `combine_categories`
    values: FloatArray  # [key][the count of rows, then one to three sets of effects]
    n_joint: int = 0  # the last values are joint effects: one for each output, or none


@dataclass(frozen=True)
class TargetStatistics:
    """The `FeatureStep` that `TargetEncoder` fits. It replaces columns, so it must come last."""

    schema: Schema  # of the table that it is given
    statistics: tuple[Statistic, ...]

    def transform(self, table: Table) -> Table:
        return LookupTable.over(table, self.lookups, None)

    def sources(self) -> dict[int, tuple[int, ...]]:
        by_statistic = zip(self.statistics, self.positions, strict=True)
        sources = {at: each.columns for each, positions in by_statistic for at in positions}
        return sources | dict.fromkeys(self.sum_positions, ())

    def labels(self, columns: Sequence[str], outputs: Sequence[str]) -> dict[int, str]:
        suffixes = [f" on {each}" for each in outputs] if len(outputs) > 1 else [""]
        labels: dict[int, str] = {}
        for each, positions in zip(self.statistics, self.positions, strict=True):
            names = ", ".join(columns[column] for column in each.columns)
            kinds = ("effect", "rank")[: (each.values.shape[1] - 1 - each.n_joint) // len(suffixes)]
            effects = [f"{kind}({names}){on}" for kind in (*kinds, "joint") for on in suffixes]
            labels.update(zip(positions, [f"count({names})", *effects], strict=False))
        sums = [f"sum of joint effects{on}" for on in suffixes]
        return labels | dict(zip(self.sum_positions, sums, strict=False))

    @cached_property
    def positions(self) -> list[tuple[int, ...]]:
        """The inputs that each statistic's first values become.

        One column's count takes that column's place, and all other values follow the last column.
        A pair's joint effects are only in the sums.
        """
        positions, n_inputs = [], len(self.schema.features)
        for each in self.statistics:
            own, n_skipped = (each.columns, 1) if len(each.columns) == 1 else ((), self._n_sums)
            start, n_inputs = n_inputs, n_inputs + each.values.shape[-1] - n_skipped
            positions.append((*own, *range(start, n_inputs)))
        return positions

    @property
    def sum_positions(self) -> range:
        """The last inputs: for each output, the sum of several statistics' joint effects."""
        start = self.positions[-1][-1] + 1
        return range(start, start + self._n_sums)

    @property
    def _n_sums(self) -> int:
        return self.statistics[0].n_joint if len(self.statistics) > 1 else 0

    @cached_property
    def lookups(self) -> tuple[Lookup, ...]:
        return self.make_lookups([each.values[None] for each in self.statistics])

    def make_lookups(self, by_fold: Sequence[FloatArray]) -> tuple[Lookup, ...]:
        """`by_fold` has a [fold][key][value] array to use in place of each statistic's values."""
        lookups, sums = [], self.sum_positions
        for each, values, own in zip(self.statistics, by_fold, self.positions, strict=True):
            used = values[:, :, [*range(len(own)), *range(-len(sums), 0)]]
            used = np.pad(used, ((0, 0), (0, 1), (0, 0)))
            keys = np.append(each.keys, count_keys(self.schema, each.columns))
            radix = count_keys(self.schema, each.columns[-1:])
            lookups.append(Lookup(each.columns, radix, keys, used, (*own, *sums)))
        return tuple(lookups)

    def shares_of_sums(self, n_columns: int) -> FloatArray:
        """Share the sums among the columns, by the size of their joint effects in training."""
        sizes, is_encoded = np.zeros(n_columns), np.zeros(n_columns)
        for each in self.statistics:
            joint = each.values[:, each.values.shape[1] - each.n_joint :]
            size = math.fsum(np.abs(each.values[:, :1] * joint).ravel().tolist())
            sizes[list(each.columns)] += size / len(each.columns)
            is_encoded[list(each.columns)] = 1
        sizes = sizes if sizes.any() else is_encoded
        return sizes / math.fsum(sizes.tolist())


def target_statistics_of(pipeline: FeaturePipeline) -> TargetStatistics | None:
    return next((each for each in pipeline.steps if isinstance(each, TargetStatistics)), None)


def only_target_statistics(pipeline: FeaturePipeline, form: str) -> TargetStatistics | None:
    """Return the statistics, for a `form` of the model that would lose any other step."""
    if not all(isinstance(each, TargetStatistics) for each in pipeline.steps):
        raise NotImplementedError(f"{form} cannot hold this model's derived columns.")
    return target_statistics_of(pipeline)
