"""Cut points of the default preset."""

import numpy as np
import pytest

from gbdt_sk import GBDTRegressor
from tests.compare import forest_of

HOURS = np.arange(4800)


@pytest.mark.parametrize(
    ("column", "n_values"),
    [
        (np.sin(np.pi * (HOURS % 24) / 12), 13),
        (np.cos(np.pi * HOURS / 12), 13),
        (np.sin(np.float32(np.pi / 12) * np.float32(HOURS % 24)), 13),
        (np.where(HOURS % 2, 0.3, 0.1 + 0.2), 1),
        (np.where(HOURS % 2, 0.3, 0.1 + 0.2) * (HOURS % 3) * 1e6, 3),
        (2.0**52 + HOURS % 9, 9),
        (np.float32(2**23 + HOURS % 9), 9),
        (1.7e9 + HOURS % 9 / 1000, 9),
        (np.where(HOURS % 10, 1 + 1e-12 * (HOURS % 10), -999), 10),
        (1e-30 * (HOURS % 9), 9),
    ],
)
def test_cuts_lie_between_values_but_not_within_rounding_noise(column, n_values, device):
    model = GBDTRegressor(n_estimators=1, device=device).fit(column[:, None], HOURS % 7)
    assert len(forest_of(model).cuts[0]) == n_values - 1
