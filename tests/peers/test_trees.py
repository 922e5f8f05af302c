"""Trees grown over rows that several peers have."""

import json

import pytest

from tests.compare import assert_same_forest, digest
from tests.configurations import CONFIGURATIONS, DIGESTS
from tests.peers.threads import fit_together

PINNED = json.loads(DIGESTS.read_text())
# Peer 1 has only an empty partition, and peer 0 no validation rows.
OWNERS, VALIDATION_OWNERS = [2, 1, 0, 2, 0, 2, 0], [1, 0, 2, 1]


def can_be_spread(configuration):
    params = configuration.params
    needs_a_sort = "roc_auc" in params.get("eval_metric", [])
    has_entries = "sparse" in configuration.table or params.get("max_bin", 0) > 256
    return not (configuration.queries or needs_a_sort or has_entries)


def train(estimator, data):
    first, *others = fit_together(estimator, data, OWNERS, VALIDATION_OWNERS)
    for other in others:
        assert_same_forest(first, other)
    return first


@pytest.mark.parametrize(
    "name", [name for name, each in CONFIGURATIONS.items() if can_be_spread(each)]
)
def test_each_configuration_gives_its_pinned_bits(name, device):
    assert digest(*CONFIGURATIONS[name].fit(train, device=device)) == PINNED[name]
