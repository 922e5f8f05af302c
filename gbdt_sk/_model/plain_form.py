"""A model in its plainest form, for whatever shows it or exports it."""

from dataclasses import replace

import numpy as np

from gbdt_sk._data import Feature
from gbdt_sk._features.cuts import category_cuts
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import Forest


def plain_form(model: Model) -> Model:
    """Return an equal model with a tree for each output, and with no ordinal columns."""
    model = _without_ordinals(model)
    return replace(model, core=model.core.by_output()) if isinstance(model.core, Forest) else model


def _without_ordinals(model: Model) -> Model:
    """Return an equal model, in which each cut of an ordinal column lists its categories."""
    features = list(model.schema.features)
    ordinals = [at for at, each in enumerate(features) if each.kind == "ordinal"]
    if not ordinals or not isinstance(forest := model.core, Forest):
        return model
    cuts, cut, counts = list(forest.cuts), forest.cut.copy(), forest.category_counts.copy()
    listed, thresholds = forest.listed_by_node(), forest.thresholds()
    for column in ordinals:
        order = features[column].order
        features[column] = Feature("category", order, profile=features[column].profile)
        cuts[column], positions = category_cuts(len(order)), np.arange(len(order), dtype=np.int32)
        for node in np.flatnonzero(forest.feature == column).tolist():
            listed[node] = positions[(positions <= thresholds[node]) != forest.missing_left[node]]
            cut[node], counts[node] = -1, len(listed[node])
    joined = np.concatenate([np.empty(0, np.int32), *(listed[node] for node in sorted(listed))])
    core = replace(
        forest, cuts=tuple(cuts), cut=cut, category_counts=counts, listed_categories=joined
    )
    schema = replace(model.schema, features=tuple(features))
    return replace(model, pipeline=replace(model.pipeline, schema=schema), core=core)
