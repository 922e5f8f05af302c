"""Trees grown over rows that several peers have."""

import json

import numpy as np
import pytest
from sklearn.base import clone

from gbdt_sk import GBDTClassifier, GBDTRegressor
from tests.compare import assert_same_forest, digest
from tests.configurations import CONFIGURATIONS, DIGESTS
from tests.peers.threads import fit_together
from tests.tables import ids, mixed_frame, numbers, to_classes, uniform

PINNED = json.loads(DIGESTS.read_text())
# Peer 1 has only an empty partition, and peer 0 no validation rows.
OWNERS, VALIDATION_OWNERS = [2, 1, 0, 2, 0, 2, 0], [1, 0, 2, 1]


def can_be_spread(configuration):
    params = configuration.params
    has_many_bins = params.get("max_bin", 0) > 256
    needs_all_rows = hasattr(params.get("cv"), "split") or "text_features" in params
    needs_all_rows |= params.get("loss") in ("cox", "aft")
    return not (configuration.queries or has_many_bins or needs_all_rows)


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


def assert_as_alone(estimator, owners=OWNERS, **data):
    alone = clone(estimator).set_params(device="cpu").fit(**data)
    for together in fit_together(estimator, data, owners):
        assert_same_forest(together, alone)
        assert together.evals_result_ == alone.evals_result_
        assert together._predictor.model.schema == alone._predictor.model.schema
        ours, expected = (
            each.predict(data["X"], offset=data.get("offset")) for each in (together, alone)
        )
        np.testing.assert_array_equal(ours, expected, strict=True)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_defaults_on_rows_sorted_by_their_target(n_classes):
    frame, y = mixed_frame(900)
    frame, y = frame.iloc[np.argsort(y)].sort_values("colour", kind="stable"), np.sort(y)
    cls, y = (
        (GBDTClassifier, to_classes(y, n_classes).astype(str)) if n_classes else (GBDTRegressor, y)
    )
    # Two classes never stop early here. Large trees start at round 33.
    assert_as_alone(
        cls(early_stopping=True, n_iter_no_change=3, learning_rate=0.3, n_estimators=50),
        X=frame,
        y=y,
    )


def test_ranks_of_more_targets_than_are_sampled():
    X, y = ids(140_000)
    model = GBDTRegressor(n_estimators=2, categorical_features=[1, 2], max_depth=3)
    assert_as_alone(model, X=X, y=y, sample_weight=uniform("weights", len(y)))


def test_objects_that_are_text_for_only_one_peer():
    X, y = numbers(600, 3)
    X = X.round().astype(object)
    X[:200, 1], X[-30:, 1], X[:300, 2] = None, "x", None
    with pytest.warns(UserWarning, match="Check column 1"):
        assert_as_alone(GBDTRegressor(n_estimators=3), [0, 1, 1, 2, 2, 3], X=X, y=y)


@pytest.mark.parametrize("loss", ["poisson", "absolute_error", "huber"])
def test_a_peer_whose_weights_or_targets_are_all_zero(loss, device):
    X, y = numbers(700, 3)
    y, weights = np.abs(y) * (np.arange(700) > 400), 0.5 * (np.arange(700) > 200)
    model = GBDTRegressor(n_estimators=3, max_depth=3, loss=loss, device=device)
    assert_as_alone(model, [0, 1, 1, 1, 2, 2, 2], X=X, y=y, sample_weight=weights)


def test_a_custom_loss_that_overflows_for_one_peer_at_first():
    def poisson(y, score):
        return np.exp(score) - y, np.exp(score)

    X, y = numbers(700, 3)
    model = GBDTRegressor(n_estimators=3, loss=poisson)
    assert_as_alone(model, X=X, y=1000 * np.abs(y), offset=-5.0 * (np.arange(700) > 80))


def test_a_short_pool_of_histograms(device, monkeypatch):
    monkeypatch.setattr(f"gbdt_sk._backends.{device}.grow.trainer.HISTOGRAM_POOL_BYTES", 1 << 20)
    X, y = numbers(1500)
    model = GBDTRegressor(preset="plain", n_estimators=2, max_depth=7, device=device)
    assert_as_alone(model, X=X, y=y)


@pytest.mark.parametrize(
    ("y", "weights", "cause"),
    [([1] * 50, None, "only one class"), ([0, 1] * 25, np.zeros(50), "every row a weight of zero")],
)
def test_errors_about_all_the_rows(y, weights, cause):
    data = {"X": numbers(50)[0], "y": np.array(y), "sample_weight": weights}
    with pytest.raises(ValueError, match=cause):
        fit_together(GBDTClassifier(), data, OWNERS)


def test_a_category_costs_one_message_with_the_smaller_children(device):
    X, y = numbers(6000, 32)
    models = [
        GBDTRegressor(preset="plain", n_estimators=n, max_depth=4, device=device) for n in (1, 2)
    ]
    short, long = (
        fit_together(each, {"X": X, "y": y}, [0, 0, 1, 1])[0].received[1] for each in models
    )
    # A fit's last three messages are of its rows' digest.
    in_histograms = [size // (32 * 256 * 16) for size in long[len(short) - 3 : -3]]
    assert in_histograms == [1, 1, 2, 4, 0, 0, 0]  # then the leaves, the peaks and the totals


@pytest.mark.parametrize("n_rows", [200, 900])
def test_copies_on_other_peers_are_found(n_rows):
    frame, y = mixed_frame(n_rows)
    rows = np.arange(2 * n_rows) % n_rows
    frame = frame.iloc[rows].assign(serial=np.arange(len(rows)))
    assert_as_alone(GBDTRegressor(learning_rate=0.9, n_iter_no_change=2), X=frame, y=y[rows])


def test_out_of_fold_predictions_are_in_the_order_of_the_whole_table():
    X, y = numbers(900, 4)
    data = {"X": X, "y": y, "sample_weight": np.arange(900) % 7, "groups": np.arange(900) % 50}
    model = GBDTRegressor(cv=3, n_estimators=3)
    for together in fit_together(model, data, OWNERS):
        np.testing.assert_array_equal(together.oof_prediction_, model.fit(**data).oof_prediction_)


def test_weighted_events_and_copies_in_other_groups():
    model = GBDTRegressor(learning_rate=0.9, n_iter_no_change=2)
    cells, y = np.floor(3 * uniform("cells", 200, 3)), np.floor(3 * uniform("events", 200))
    assert_as_alone(model, X=cells, y=y, sample_weight=np.arange(200) % 4)
    X, y = (each[np.arange(1200) % 600] for each in numbers(600, 4))
    assert_as_alone(model, X=X, y=y, groups=np.arange(1200) // 20)
