"""A fitted linear model, and its terms: 1, each numeric column, and each category of the others."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gbdt_sk._data import Schema
from gbdt_sk._model.fields import array, record, require
from gbdt_sk._utils import FloatArray, Int32Array


@dataclass(frozen=True)
class Linear:
    coefficients: FloatArray  # [output][term]; term 0's is the intercept
    n_rounds: int
    means: FloatArray  # of the terms in training: what Shapley values start from


def first_terms(schema: Schema) -> Int32Array:
    """Return each feature's first term, and last the number of terms."""
    widths = [len(each.categories) if each.kind == "category" else 1 for each in schema.features]
    return np.cumsum([1, *widths], dtype=np.int32)


def term_names(schema: Schema) -> list[str]:
    """Name every term but the first."""
    return [
        name if category is None else f"{name}={category}"
        for name, feature in zip(schema.labels, schema.features, strict=True)
        for category in (feature.categories if feature.kind == "category" else [None])
    ]


def write_linear(linear: Linear) -> dict[str, Any]:
    return {
        "coefficients": linear.coefficients.ravel(),
        "n_rounds": linear.n_rounds,
        "means": linear.means,
    }


def read_linear(document: Any, schema: Schema, n_outputs: int) -> Linear:
    coefficients, n_rounds, means = record(document, "linear", "coefficients", "n_rounds", "means")
    require(type(n_rounds) is int and n_rounds > 0, "n_rounds is not a positive integer")
    n_terms = int(first_terms(schema)[-1])
    flat = array(coefficients, "coefficients", np.float64, n_outputs * n_terms)
    means = np.zeros(n_terms) if means is None else array(means, "means", np.float64, n_terms)
    return Linear(flat.reshape(n_outputs, -1), n_rounds, means)
