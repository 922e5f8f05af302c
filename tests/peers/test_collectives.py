"""Sums, samples and order statistics across peers."""

import math

import numpy as np
import pytest

from gbdt_sk._peers import as_keys, from_keys, select_keys
from tests.peers.threads import run_together, spread_rows
from tests.tables import uniform

COUNTS = [1, 2, 3, 4, 7, 8, 13]


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("shape", [(0,), (3, 2), (7, 40_001)])
def test_all_get_the_same_sum_and_keep_their_own_values(count, shape):
    values = [uniform(rank, *shape) / 3 for rank in range(count)]
    sent = [each.copy() for each in values]
    results = run_together(count, lambda peers: peers.sum(sent[peers.rank]))
    np.testing.assert_allclose(results[0], sum(values), rtol=1e-14, strict=True)
    assert all(np.array_equal(each, results[0]) for each in results)
    assert all(map(np.array_equal, sent, values))


@pytest.mark.parametrize("count", COUNTS)
def test_the_other_collectives(count):
    def run(peers):
        rank = peers.rank
        return peers.gather(str(rank)), peers.max(rank), peers.any(rank == 2), peers.all(rank < 3)

    expected = [*map(str, range(count))], count - 1, count > 2, count < 4
    assert run_together(count, run) == [expected] * count


@pytest.mark.parametrize("count", [8, 21, 32])
def test_no_peer_takes_everyones_array(count):
    values = np.ones(1 << 20)

    def run(peers):
        peers.sum(values)
        return peers.received

    for received in run_together(count, run):
        assert len(received) <= math.log2(count) + 1
        assert sum(map(sum, received.values())) < 3.1 * values.nbytes


def test_rows_keep_their_numbers_through_a_filter():
    keep, wanted = uniform("keep", 500) < 0.4, np.arange(0, 150, 7)

    def run(peers):
        all_rows = spread_rows(peers, 500, [1, 0, 0, 2, 1, 1, 0])
        before = all_rows.numbers()
        after = all_rows.where(keep[before])
        assert np.array_equal(np.flatnonzero(keep)[after.numbers()], before[keep[before]])
        return after.pool(after.numbers()[after.locate(wanted)])

    assert all(np.array_equal(np.sort(each), wanted) for each in run_together(3, run))


@pytest.mark.parametrize("n_groups", [3, 5000])
def test_selection_agrees_with_sorting(n_groups):
    values = np.round(uniform("values", 20_000) * 50 - 25) * 10.0 ** (np.arange(20_000) % 7 * 40)
    weights, groups = 1 + np.arange(20_000) % 3, np.arange(20_000) % n_groups
    wanted = 1 + (np.bincount(groups, weights) * uniform("shares", n_groups)).astype(int)
    expected = [
        np.sort(np.repeat(values[group::n_groups], weights[group::n_groups]))[place - 1]
        for group, place in enumerate(wanted)
    ]

    def run(peers):
        rows = spread_rows(peers, 20_000, [0, 1, 2, 0]).numbers()
        return select_keys(peers, as_keys(values[rows]), wanted, weights[rows], groups[rows])

    assert all(np.array_equal(from_keys(each), expected) for each in run_together(3, run))
