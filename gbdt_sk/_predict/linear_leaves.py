"""Linear leaves in terms of constant ones, for the code that knows only those."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gbdt_sk._backends.layout import MAX_TERM_VALUE
from gbdt_sk._model.forest import Forest
from gbdt_sk._utils import AnyArray, FloatArray, Int32Array, Int64Array


class Coefficients(NamedTuple):
    """All the terms of one input, as three sets of leaf values that the input multiplies."""

    feature: int
    origin: float  # near the input's values, so that little cancels
    leaves: Int64Array
    values: FloatArray  # [multiplier][leaf]

    def multipliers(self, column: FloatArray) -> list[FloatArray]:
        """Return the distance from the origin, whether there is a value, and whether not."""
        is_known = abs(column) <= MAX_TERM_VALUE
        return [np.where(is_known, column - self.origin, 0.0), 1.0 * is_known, 1.0 * ~is_known]


def split_by_input(forest: Forest) -> Iterator[Coefficients]:
    features, leaves = forest.terms["feature"], forest.term_leaves()
    for feature in np.unique(features).tolist():
        terms = forest.terms[is_own := features == feature]
        slope, centre = terms["slope"], terms["centre"]
        origin = float(np.median(centre))
        values = np.array([slope, slope * (origin - centre), slope * (terms["stand_in"] - centre)])
        yield Coefficients(feature, origin, leaves[is_own], values)


def sum_terms(terms_by_node: AnyArray, leaves: Int32Array, inputs: AnyArray) -> FloatArray:
    """Return the sum of the terms of [row][tree] leaves, with the bits that the kernels give."""
    total: Any = 0.0
    for of_place in terms_by_node.T:
        terms = of_place[leaves]
        values = np.take_along_axis(inputs, terms["feature"], axis=1).astype(np.float64)
        values = np.where(abs(values) <= MAX_TERM_VALUE, values, terms["stand_in"])
        total = total + terms["slope"] * (values - terms["centre"])
    return np.asarray(total)
