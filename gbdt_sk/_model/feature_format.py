"""The feature pipeline in a document."""

from typing import Any

import numpy as np

from gbdt_sk._data import Schema, count_keys
from gbdt_sk._features.pipeline import FeaturePipeline
from gbdt_sk._features.target_statistics import Statistic, TargetStatistics, target_statistics_of
from gbdt_sk._model.fields import array, items, record, require


def write_pipeline(pipeline: FeaturePipeline) -> list[dict[str, Any]]:
    step = target_statistics_of(pipeline)
    return [
        {
            "columns": list(each.columns),
            "keys": each.keys,
            "values": each.values.ravel(),
            "has_joint": bool(each.n_joint),
        }
        for each in (step.statistics if step else ())
    ]


def read_pipeline(document: Any, schema: Schema, n_outputs: int) -> FeaturePipeline:
    require(type(document) is list, "statistics is not a list")
    categorical = {place for place, each in enumerate(schema.features) if each.kind == "category"}
    statistics = []
    for each in document:
        columns, keys, values, has_joint = record(
            each, "a statistic", "columns", "keys", "values", "has_joint"
        )
        is_right = type(has_joint) is bool and has_joint == document[0]["has_joint"]
        require(is_right, "has_joint is not true in every statistic, or false in every one")
        columns, keys = tuple(items(columns, "columns", int)), array(keys, "keys", np.int64)
        is_right = len(columns) in (1, 2) and list(columns) == sorted(categorical & set(columns))
        require(is_right, "a statistic's columns are wrong")
        require(len(keys) and (keys[:-1] < keys[1:]).all(), "a statistic's keys are not sorted")
        require(keys[0] >= 0 and keys[-1] < count_keys(schema, columns), "a key is out of range")
        values = array(values, "a statistic's values", np.float64)
        n_joint = n_outputs * has_joint
        widths = 1 + n_outputs + n_joint, 1 + 2 * n_outputs + n_joint
        require(len(values) / len(keys) in widths, "a statistic's values do not match its keys")
        statistics.append(Statistic(columns, keys, values.reshape(len(keys), -1), n_joint))
    require(
        len({each.columns for each in statistics}) == len(statistics), "a statistic is repeated"
    )
    steps = (TargetStatistics(schema, tuple(statistics)),) if statistics else ()
    return FeaturePipeline(schema, steps)
