"""A model under a schema that has more categories, with every prediction as it was."""

from dataclasses import replace

import numpy as np

from gbdt_sk._data import Schema, count_keys
from gbdt_sk._features.arithmetic import RelativeValue
from gbdt_sk._features.cuts import category_cuts
from gbdt_sk._features.derived import Derivation
from gbdt_sk._features.pipeline import FeaturePipeline
from gbdt_sk._features.target_statistics import Statistic, TargetStatistics, target_statistics_of
from gbdt_sk._model.fitted import Linear, Model, first_terms
from gbdt_sk._model.forest import LEAF
from gbdt_sk._utils import BoolArray


def find_blank_columns(model: Model) -> BoolArray:
    """Return which columns the model knows nothing of, so that they may become of any kind."""
    schema, core = model.schema, model.core
    if isinstance(core, Linear):
        is_used = core.coefficients.any(axis=0) | (core.means != 0)
        is_blank = ~np.diff(np.append(0, is_used.cumsum())[first_terms(schema)]).astype(np.bool_)
    else:
        is_blank = np.array([not len(each) for each in core.cuts])
        is_blank[core.feature[core.feature != LEAF]] = False
        for step in model.pipeline.steps:
            is_blank[[at for columns in step.sources().values() for at in columns]] = False
    has_values = [bool(each.values) for each in schema.features]
    return np.asarray(is_blank[: len(has_values)] & ~np.array(has_values))


def with_schema(model: Model, schema: Schema) -> Model:
    """New categories follow the model's own. Only its blank columns may differ otherwise."""
    if schema is model.schema:
        return model
    derived, step = model.pipeline.derived, target_statistics_of(model.pipeline)
    if derived:
        derivations = tuple(_widen_derivation(each, schema) for each in derived.derivations)
        derived = replace(derived, derivations=derivations)
    if step:
        statistics = tuple(_widen_statistic(each, model.schema, schema) for each in step.statistics)
        step = TargetStatistics(FeaturePipeline.of(schema, derived).inputs, statistics)
    pipeline = FeaturePipeline.of(schema, derived, step)
    if isinstance(model.core, Linear):
        return replace(
            model, pipeline=pipeline, core=_widen_linear(model.core, model.schema, schema)
        )
    cuts = tuple(
        category_cuts(len(feature.categories)) if feature.kind == "category" else own
        for feature, own in zip(pipeline.inputs.features, model.forest.cuts, strict=True)
    )
    return replace(model, pipeline=pipeline, core=replace(model.forest, cuts=cuts))


def _widen_derivation(each: Derivation, schema: Schema) -> Derivation:
    if not isinstance(each, RelativeValue):
        return each
    n_new = count_keys(schema, each.columns[1:]) - len(each.means)
    return replace(each, means=np.append(each.means, np.full(n_new, each.means[0])))


def _widen_statistic(statistic: Statistic, old: Schema, new: Schema) -> Statistic:
    """A new category gets the values of a missing one, which it was read as."""
    shapes = [[count_keys(each, [at]) for at in statistic.columns] for each in (old, new)]
    numbers, values = np.array(np.unravel_index(statistic.keys, shapes[0])), statistic.values
    for axis, (n_old, n_all) in enumerate(zip(*shapes, strict=True)):
        missing = np.flatnonzero((numbers[axis] == 0) & values.any(axis=1))
        added = numbers[:, missing].repeat(n_all - n_old, axis=1)
        added[axis] = np.tile(np.arange(n_old, n_all), len(missing))
        numbers = np.hstack([numbers, added])
        values = np.vstack([values, values[missing].repeat(n_all - n_old, axis=0)])
    keys = np.ravel_multi_index(tuple(numbers), shapes[1])
    order = np.argsort(keys)
    return replace(statistic, keys=np.asarray(keys, np.int64)[order], values=values[order])


def _widen_linear(linear: Linear, old: Schema, new: Schema) -> Linear:
    starts, new_starts = (np.append(0, first_terms(each)) for each in (old, new))
    widths = np.minimum(np.diff(starts), np.diff(new_starts))
    within = np.arange(widths.sum()) - (widths.cumsum() - widths).repeat(widths)
    both = np.zeros((len(linear.coefficients) + 1, new_starts[-1]))
    kept = np.vstack([linear.coefficients, linear.means])[:, starts[:-1].repeat(widths) + within]
    both[:, new_starts[:-1].repeat(widths) + within] = kept
    return replace(linear, coefficients=both[:-1], means=both[-1])
