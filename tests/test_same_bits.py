"""Every configuration gives its pinned digest, at any thread count and on the GPU."""

import json

import pytest

from gbdt_sk import GBDTClassifier, GBDTRegressor
from tests.compare import assert_same_forest, digest
from tests.configurations import CONFIGURATIONS, DIGESTS, fit_once
from tests.tables import numbers

PINNED = json.loads(DIGESTS.read_text())


@pytest.mark.parametrize("n_jobs", [1, 2, 5])
@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_threads(name, n_jobs):
    fitted = fit_once(name) if n_jobs == 1 else CONFIGURATIONS[name].fit(n_jobs=n_jobs)
    assert digest(*fitted) == PINNED[name]


@pytest.mark.gpu
@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_gpu(name):
    estimator, X = CONFIGURATIONS[name].fit(device="cuda")
    if digest(estimator, X) != PINNED[name]:
        assert_same_forest(estimator, CONFIGURATIONS[name].fit()[0])  # says where they part
        pytest.fail("The trees agree, but the history or a prediction does not.")


@pytest.mark.parametrize(
    "name", ["deep", "wide", "depthwise leaves", "best first", "sparse", "least rows"]
)
@pytest.mark.parametrize("pool_bytes", [0, 3 << 20])
def test_a_small_histogram_pool_changes_nothing(name, pool_bytes, device, monkeypatch):
    monkeypatch.setattr(f"gbdt_sk._backends.{device}.grow.trainer.HISTOGRAM_POOL_BYTES", pool_bytes)
    assert digest(*CONFIGURATIONS[name].fit(device=device)) == PINNED[name]


@pytest.mark.parametrize(
    "params",
    [
        {"max_leaves": 2},
        {"max_depth": 6},
        {"subsample": 0.6, "colsample_bynode": 0.5, "random_cuts": 0.2},
        {"loss": "absolute_error"},
        {"min_samples_leaf": 150},
        {"monotonic_cst": [1, -1] + [0] * 10, "interaction_cst": [[0, 1, 2], [2, 3, 4, 5]]},
    ],
    ids=str,
)
def test_working_ahead_leaves_best_first_trees_as_they_were(params):
    X, y = numbers(20_000, 12)  # enough cells for 12 threads
    shared = {"preset": "plain", "grow_policy": "lossguide", "max_leaves": 45, "n_estimators": 4}
    alone, ahead = (GBDTRegressor(**shared | params, n_jobs=n).fit(X, y) for n in (1, 12))
    assert digest(ahead, X) == digest(alone, X)


def test_the_table_covers_every_parameter():
    covered = {name for each in CONFIGURATIONS.values() for name in each.params}
    assert {*GBDTClassifier().get_params(), *GBDTRegressor().get_params()} - covered == {
        "device",
        "n_jobs",
        "verbose",
    }


def test_no_two_configurations_give_one_model():
    assert PINNED.keys() == CONFIGURATIONS.keys()
    assert len(set(PINNED.values())) == len(PINNED)
