"""Means in fixed point, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest

from gbdt_sk._data.weights import describe_weights, weighted_mean
from gbdt_sk._peers import RowPartition
from tests.tables import uniform

SHARES = uniform("w", 100)


@pytest.mark.parametrize("weights", [np.ones(100), np.ceil(3 * SHARES), SHARES])
@pytest.mark.parametrize("unit", [1e-305, 1.0, -1e300])
def test_a_mean_of_any_magnitude(unit, weights):
    values = (1000 + uniform("x", 100)) * unit
    total = sum(Fraction(a) * Fraction(b) for a, b in zip(values, weights, strict=True))
    expected = float(total / sum(map(Fraction, weights)))
    found = weighted_mean(values, describe_weights(weights, RowPartition.alone(100)))
    assert found == pytest.approx(expected, rel=1e-15, abs=0)
