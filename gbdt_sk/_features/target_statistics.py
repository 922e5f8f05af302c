"""Fitted target statistics: what the trees read in place of one or two columns' categories."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

import numpy as np

from gbdt_sk._data import Lookup, LookupTable, Schema, Table, count_keys
from gbdt_sk._data.lookups import JoinedLookups
from gbdt_sk._features.pipeline import FeaturePipeline
from gbdt_sk._utils import FloatArray, Int64Array, cached_property


@dataclass(frozen=True)
class Statistic:
    """A table of values for each category of a column, or each pair of two columns' categories."""

    columns: tuple[int, ...]  # one or two, categorical
    keys: Int64Array  # sorted; see `combine_categories`
    values: FloatArray  # [key][the count of rows, then one to three sets of effects]
    n_joint: int = 0  # the last values are joint effects: one for each output, or none
    fold: int = 0  # where several folds or batches each have a set, the one whose trees read it


@dataclass(frozen=True)
class TargetStatistics:
    """The `FeatureStep` that `TargetEncoder` fits. It replaces columns, so it must come last."""

    schema: Schema  # of the table that it is given
    statistics: tuple[Statistic, ...]  # fold by fold

    def transform(self, table: Table) -> Table:
        return LookupTable.over(table, self.lookups, None)

    def transform_few(self, rows: FloatArray) -> FloatArray:
        return np.array([self._joined.extend(row) for row in rows])

    def sources(self) -> dict[int, tuple[int, ...]]:
        by_statistic = zip(self.statistics, self.positions, strict=True)
        sources = {at: each.columns for each, positions in by_statistic for at in positions}
        return sources | dict.fromkeys(chain(*self.sum_positions), ())

    def labels(self, columns: Sequence[str], outputs: Sequence[str]) -> dict[int, str]:
        suffixes = [f" on {each}" for each in outputs] if len(outputs) > 1 else [""]
        labels: dict[int, str] = {}
        for each, positions in zip(self.statistics, self.positions, strict=True):
            names = ", ".join(columns[column] for column in each.columns)
            kinds = ("effect", "rank")[: (each.values.shape[1] - 1 - each.n_joint) // len(suffixes)]
            effects = [f"{kind}({names}){on}" for kind in (*kinds, "joint") for on in suffixes]
            own = [f"count({names})", *effects][: len(positions)]
            sums = [f"sum of joint effects{on}" for on in suffixes]
            of_fold = f" of fold {each.fold}" if self.statistics[-1].fold else ""
            places = (*positions, *self.sum_positions[each.fold])
            labels.update(zip(places, [name + of_fold for name in own + sums], strict=False))
        return labels

    @property
    def positions(self) -> list[tuple[int, ...]]:
        """The inputs that each statistic's first values become."""
        return self._layout[0]

    @property
    def sum_positions(self) -> list[range]:
        """[fold][output]: the inputs that sum several statistics' joint effects, if any do."""
        return self._layout[1]

    @cached_property
    def _layout(self) -> tuple[list[tuple[int, ...]], list[range]]:
        """In fold 0, one column's count takes that column's place. All else is appended.

        A pair's joint effects are only in the sums, which come last in each fold.
        """
        positions, sums, n_inputs = [], [], len(self.schema.features)
        for fold, of_fold in groupby(self.statistics, lambda each: each.fold):
            statistics = list(of_fold)
            n_sums = statistics[0].n_joint if len(statistics) > 1 else 0
            for each in statistics:
                is_pair = len(each.columns) == 2
                own = () if is_pair or fold else each.columns
                n_added = each.values.shape[-1] - len(own) - n_sums * is_pair
                positions.append((*own, *range(n_inputs, n_inputs + n_added)))
                n_inputs += n_added
            sums.append(range(n_inputs, n_inputs + n_sums))
            n_inputs += n_sums
        return positions, sums

    def inputs_of(self, fold: int) -> list[int]:
        """List the inputs that one fold's statistics make."""
        pairs = zip(self.statistics, self.positions, strict=True)
        return [
            *chain(*(own for each, own in pairs if each.fold == fold)),
            *self.sum_positions[fold],
        ]

    @cached_property
    def lookups(self) -> tuple[Lookup, ...]:
        return self.make_lookups([each.values[None] for each in self.statistics])

    @cached_property
    def _joined(self) -> JoinedLookups:
        return JoinedLookups(self.lookups, len(self.schema.features))

    def make_lookups(self, by_view: Sequence[FloatArray]) -> tuple[Lookup, ...]:
        """`by_view` has a [view][key][value] array to use in place of each statistic's values."""
        lookups = []
        for each, values, own in zip(self.statistics, by_view, self.positions, strict=True):
            sums = self.sum_positions[each.fold]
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


def append_statistics(
    pipeline: FeaturePipeline, other: FeaturePipeline
) -> tuple[FeaturePipeline, Int64Array]:
    """Add the statistics of a like pipeline, as one more fold. Return where its inputs are then."""
    step, added = target_statistics_of(pipeline), target_statistics_of(other)
    places = np.arange(len(other.inputs.features))
    if step is None or added is None:
        return pipeline, places
    fold = step.statistics[-1].fold + 1
    later = (replace(each, fold=fold) for each in added.statistics)
    joined = replace(step, statistics=(*step.statistics, *later))
    places[added.inputs_of(0)] = joined.inputs_of(fold)
    return FeaturePipeline.of(pipeline.schema, pipeline.derived, joined), places
