"""From `monotonic_cst` and `interaction_cst` to what the kernels read."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from gbdt_sk._backends.protocol import Constraints
from gbdt_sk._data import Schema, Source
from gbdt_sk._data.messages import column_label
from gbdt_sk._data.names import find_column, warn_if_ambiguous
from gbdt_sk._features.pipeline import FeaturePipeline
from gbdt_sk._features.target_statistics import target_statistics_of
from gbdt_sk._training.request import FitRequest
from gbdt_sk._utils import Int32Array, Int64Array

_PATH_FEATURES = {"no_interactions": 1, "pairwise": 2}


def make_constraints(request: FitRequest, schema: Schema) -> Constraints:
    """Check the two parameters against the user's columns, and return their constraints."""
    directions, interaction = _directions(request.monotonic_cst, schema), request.interaction_cst
    if directions.any() and request.n_classes > 2:
        raise ValueError("monotonic_cst cannot be used with more than two classes.")
    no_groups = np.zeros((len(directions), 0), np.int64)
    if interaction is None:
        return Constraints(directions, no_groups)
    if isinstance(interaction, str) and interaction in _PATH_FEATURES:
        return Constraints(directions, no_groups, _PATH_FEATURES[interaction])
    return Constraints(directions, _groups(interaction, schema))


def monotonic_columns(given: Any, source: Source) -> frozenset[int]:
    """Return the columns that `monotonic_cst` gives a direction. Its errors are raised later."""
    if not isinstance(given, Mapping):
        given = dict(enumerate(given)) if _is_collection(given) else {}
    keys = (key for key, direction in given.items() if isinstance(direction, Real) and direction)
    found = (find_column(key, source.headers, source.n_columns) for key in keys)
    return frozenset(position for position in found if position is not None)


def warn_of_ambiguous_columns(request: FitRequest) -> None:
    """Look for integers that could be positions or names, in each parameter that lists columns."""
    categorical, monotonic = request.categorical_features, request.monotonic_cst
    groups = request.interaction_cst if _is_collection(request.interaction_cst) else ()
    keys = {
        "categorical_features": categorical if _is_collection(categorical) else (),
        "text_features": request.text_features if _is_collection(request.text_features) else (),
        "monotonic_cst": monotonic if isinstance(monotonic, Mapping) else (),
        "interaction_cst": [key for group in filter(_is_collection, groups) for key in group],
    }
    for parameter, columns in keys.items():
        warn_if_ambiguous(parameter, columns, request.train.source.other_names or ())


def _is_collection(value: Any) -> bool:
    return np.iterable(value) and hasattr(value, "__len__") and not isinstance(value, str | Mapping)


def _position(column: Any, schema: Schema, parameter: str) -> int:
    if (position := find_column(column, schema.headers, len(schema.features))) is not None:
        return position
    raise ValueError(f"{parameter} has {column!r}, which is no column's name or position in X.")


def _directions(given: Any, schema: Schema) -> Int32Array:
    directions = np.zeros(len(schema.features), np.int32)
    if given is None:
        return directions
    if not isinstance(given, Mapping):
        if not _is_collection(given) or len(given) != len(directions):
            raise ValueError(
                f"monotonic_cst must be a dict, or one value for each of the {len(directions)} "
                f"columns of X; got {given!r}."
            )
        given = dict(enumerate(given))
    for column, direction in given.items():
        position = _position(column, schema, "monotonic_cst")
        if not isinstance(direction, Real) or direction not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst must hold only -1, 0 and 1; got {direction!r}.")
        if direction and schema.features[position].kind == "category":
            label = column_label("X", schema.names, position, schema.other_names)
            raise ValueError(
                f"monotonic_cst cannot apply to {label}, whose categories have no order. Give it "
                "an ordered category dtype, the same in every partition. A warm start cannot add "
                "an order."
            )
        directions[position] = float(direction)
    return directions


def _groups(given: Any, schema: Schema) -> Int64Array:
    if not _is_collection(given) or not all(map(_is_collection, given)):
        raise ValueError(
            'interaction_cst must be "pairwise", "no_interactions" or a list of lists of columns; '
            f"got {given!r}."
        )
    # The group after the given ones is for the columns that are in none.
    is_member = np.zeros((len(schema.features), 64 * (len(given) // 64 + 1)), np.bool_)
    for index, group in enumerate(given):
        is_member[[_position(each, schema, "interaction_cst") for each in group], index] = True
    is_member[:, len(given)] = ~is_member.any(axis=1)
    return np.packbits(is_member, axis=1).view(np.int64)


def for_inputs(constraints: Constraints, pipeline: FeaturePipeline) -> Constraints:
    """Give the trees' inputs the constraints of the columns that they are made of."""
    (first, second), step = pipeline.sources().T, target_statistics_of(pipeline)
    encoded = [column for each in (step.statistics if step else ()) for column in each.columns]
    groups = np.vstack([constraints.groups, np.bitwise_and.reduce(constraints.groups[encoded])])
    groups = groups[first] & groups[second]
    # The kernels count a path's features, so one that is made of several columns gets no group.
    is_single = (first == second) & (first < len(constraints.directions))
    if constraints.max_path_features and not is_single.all():
        groups = is_single[:, None].astype(np.int64)
    directions = np.pad(constraints.directions, (0, 1))
    return replace(constraints, directions=directions[first], groups=groups)
