"""Cut points."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gbdt_sk import GBDTRegressor
from tests.compare import forest_of
from tests.tables import uniform


def cuts_of(x, device, weights=None, max_bin=256):
    model = GBDTRegressor(n_estimators=1, max_depth=1, max_bin=max_bin, device=device)
    model.set_params(preset="plain")  # the default merges values that differ only by rounding
    return forest_of(model.fit(x[:, None], np.zeros(len(x)), weights)).cuts[0]


def bin_weights(x, cuts, weights=None):
    return np.bincount(np.searchsorted(cuts, x), weights)


@settings(max_examples=60)
@given(x=arrays(np.float64, st.integers(1, 40), elements=st.floats(-1.7e308, 1.7e308)))
def test_few_values_get_a_bin_each(device, x):
    distinct = np.unique(x)
    bins = np.searchsorted(cuts_of(x, device), distinct)
    np.testing.assert_array_equal(bins, np.arange(len(distinct)))


def test_cuts_lie_midway_and_are_finite(device):
    cuts = cuts_of(np.array([-np.inf, 1, 2, 4, np.nan, np.inf]), device)
    assert cuts[1:3].tolist() == [1.5, 3]
    assert len(cuts) == 4
    assert np.isfinite(cuts).all()


@pytest.mark.parametrize("max_bin", [3, 16, 256])
def test_many_values_share_bins_evenly(max_bin, device):
    x = uniform(0, 20_000) ** 4
    counts = bin_weights(x, cuts_of(x, device, max_bin=max_bin))
    assert len(counts) == max_bin - 1
    assert counts.max() - counts.min() <= 1


def test_quantiles_are_weighted(device):
    x = uniform(0, 20_000)
    weights = 0.01 + x**3
    totals = bin_weights(x, cuts_of(x, device, weights, max_bin=21), weights)
    np.testing.assert_allclose(totals, weights.sum() / 20, rtol=0.01)


@pytest.mark.parametrize("common", [0.0, 0.5, 1.0])
def test_a_common_value_gets_one_bin_and_wastes_none(common, device):
    x = uniform(0, 20_000)
    x[:16_000] = common
    cuts = cuts_of(x, device)
    counts = bin_weights(x, cuts)
    assert counts[np.searchsorted(cuts, common)] == 16_000
    assert len(counts) == 255
    assert np.sort(counts)[-2] <= 17


@settings(max_examples=25)
@given(seed=st.integers(0, 1000), max_bin=st.integers(3, 256), spread=st.sampled_from([30, 3000]))
def test_weights_give_the_cuts_of_repeated_rows(device, seed, max_bin, spread):
    x = np.floor(uniform(seed, 900) ** 3 * spread)
    repeats = (uniform(seed + 1, 900) * 6).astype(int)
    np.testing.assert_array_equal(
        cuts_of(x, device, repeats, max_bin), cuts_of(np.repeat(x, repeats), device, None, max_bin)
    )
