"""Going on from a model with new rows: `partial_fit`, and `warm_start` on changed rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gbdt_sk import (
    GBDTClassifier,
    GBDTRanker,
    GBDTRegressor,
    LinearBooster,
    LinearBoosterClassifier,
)
from gbdt_sk.callbacks import Checkpoint
from tests.compare import assert_same_forest, forest_of
from tests.peers.threads import fit_together
from tests.tables import numbers, to_classes, uniform

N_ROWS = 3000


def draw(key, kind, is_later):
    """Return rows whose target follows from one column, in which something is new later on."""
    share = uniform(key, N_ROWS)
    few, many = (share * 4).astype(int), (share * 60).astype(int)
    x, y = {
        "range": (share + 10 * is_later, np.sin(6 * share + 3 * is_later)),
        "dates": (pd.Timestamp("2020") + pd.to_timedelta(share + is_later, "D"), share * 3 % 1),
        "category": ([f"c{each}" for each in few + 4 * is_later], few * 3 % 4),
        "many categories": ([f"c{each}" for each in many + 60 * is_later], many * 7 % 11),
        "effect": ([f"c{each}" for each in many], many * (3 + 4 * is_later) % 11),
        "empty": (share if is_later else np.nan, np.sin(6 * share)),
        "empty, then text": ([f"c{each}" for each in few] if is_later else np.nan, few * 3 % 4),
        "no text, then numbers": (
            share if is_later else pd.array([None] * N_ROWS, "string"),
            share,
        ),
    }[kind]
    shop = [f"s{each}" for each in (uniform(f"shop {key}", N_ROWS) * 20).astype(int)]
    frame = pd.DataFrame({"noise": uniform(f"noise {key}", N_ROWS), "x": x, "shop": shop})
    return frame, y + 0.05 * frame["noise"].to_numpy()


KINDS = ["range", "dates", "category", "many categories", "effect", "empty", "empty, then text"]
KINDS += ["no text, then numbers"]


def reopened(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", ["warm_start", "partial_fit", "plain partial_fit"])
def test_new_trees_learn_what_is_new_and_old_ones_stay(kind, way, device):
    old, new, unseen = draw("a", kind, 0), draw("b", kind, 1), draw("c", kind, 1)
    preset = "plain" if "plain" in way else "accurate"
    first = GBDTRegressor(n_estimators=40, learning_rate=0.02, preset=preset, device=device).fit(
        *old
    )
    model = reopened(first).set_params(learning_rate=0.25)
    if way == "warm_start":
        model.set_params(warm_start=True, n_estimators=80).fit(*new)
    else:
        model.partial_fit(*new)
    model = reopened(model)
    assert model.n_iter_ == 80
    assert model.score(*unseen) > 0.95
    assert np.array_equal([*model.staged_predict(old[0])][39], first.predict(old[0]))
    np.testing.assert_allclose(
        model.shap_values(unseen[0][:9]).sum(1), model.predict(unseen[0][:9])
    )


@pytest.mark.parametrize(
    "params",
    [
        {"preset": "plain", "target_encoding_above": 8, "target_encoding_pairs": 1},
        {"target_encoding_joint": True, "target_encoding_copies": 2, "linear_tree": True},
        {"derived_features": ["arithmetic"]},
    ],
)
def test_old_trees_still_take_a_new_category_for_missing(params):
    (X, y), (X_new, y_new) = draw("a", "many categories", 0), draw("b", "many categories", 1)
    X.loc[::7, "x"] = None
    first = GBDTRegressor(n_estimators=9, **params).fit(X, y)
    model = reopened(reopened(first).partial_fit(X_new, y_new).partial_fit(X, y))
    assert np.array_equal([*model.staged_predict(X_new)][8], first.predict(X_new.assign(x=None)))


def test_the_same_rows_keep_their_cuts_and_changed_ones_warn_in_the_plain_preset():
    X, y = numbers(2000, 3)
    model = GBDTRegressor(preset="plain", n_estimators=2, warm_start=True).fit(X, y)
    cuts = forest_of(model.set_params(n_estimators=3).fit(X.astype(float), list(y))).cuts
    for rounds, rows in enumerate([(X + 9, y), (X + 9, -y), (X[:-1] + 9, -y[:-1])], 4):
        with pytest.warns(UserWarning, match="rows have changed.* partial_fit learns them"):
            model.set_params(n_estimators=rounds).fit(*rows)
    assert all(map(np.array_equal, forest_of(model).cuts, cuts))


def test_like_batches_add_no_cuts_and_drifting_ones_only_those_in_use():
    X, y = numbers(24_000, 3)
    model = GBDTRegressor(n_estimators=2, max_depth=2)
    for rows in np.split(np.arange(len(y)), 6):
        model.partial_fit(np.c_[X[rows], rows], y[rows] + rows / 999)
    counts = [len(each) for each in forest_of(model).cuts]
    assert counts[3] < 36 < max(counts) <= 254


def test_each_batch_stops_by_itself_at_the_defaults():
    model = GBDTRegressor().partial_fit(*draw("a", "range", 0))
    n_first = model.n_iter_
    assert model.partial_fit(*draw("b", "range", 1)).score(*draw("c", "range", 1)) > 0.99
    assert model.n_iter_ > n_first + 50
    assert not model.warm_start


@pytest.mark.parametrize("cls", [GBDTClassifier, LinearBoosterClassifier])
def test_classes_may_come_late_if_they_were_declared(cls, device):
    X, _ = numbers(3000, 2)
    y = np.array(["b", "c", "a"])[to_classes(X[:, 0], 3)]
    with pytest.raises(ValueError, match=r"new labels \['a'\].* classes="):
        cls(n_estimators=2).partial_fit(X[y != "a"], y[y != "a"]).partial_fit(X, y)
    model = cls(n_estimators=30, device=device).partial_fit(X[y == "b"], y[y == "b"], list("cab"))
    assert model.partial_fit(X, y).score(X, y) > 0.95
    with pytest.raises(ValueError, match="classes must be those of the first fit"):
        model.partial_fit(X, y, list("ab"))
    assert model.classes_.tolist() == list("abc")


@pytest.mark.parametrize(
    "kind", ["category", "effect", "empty, then text", "no text, then numbers"]
)
def test_a_linear_model_learns_new_categories(kind, device):
    model = LinearBooster(device=device).partial_fit(*draw("a", kind, 0))
    model = reopened(model.partial_fit(*draw("b", kind, 1)))
    assert model.score(*draw("c", kind, 1)) > 0.99


def test_a_known_category_in_another_form_is_not_new():
    X, y = draw("a", "category", 0)
    model = GBDTRegressor(n_estimators=2).partial_fit(X, y)
    with pytest.warns(UserWarning, match="only by space, case"):
        model.partial_fit(X.replace("c1", "C1 "), y)
    assert len(model._predictor.model.schema.features[1].categories) == 4


def test_categories_beyond_the_bins_are_reported():
    model = GBDTRegressor(preset="plain", n_estimators=1, max_bin=70)
    model.partial_fit(*draw("a", "many categories", 0))
    with pytest.warns(UserWarning, match="no room for 51 new categories of column 'x'"):
        model.partial_fit(*draw("b", "many categories", 1))


def test_sparse_rows_queries_and_offsets(device):
    X, y = numbers(2000, 4)
    X[X < 0], more = 0, {"qid": np.arange(2000) % 40, "offset": y / 9}
    models = [GBDTRanker(n_estimators=3, device=device) for _ in range(2)]
    for model, form in zip(models, (np.array, sparse.csr_array), strict=True):
        for scale in (1, 5):
            model.partial_fit(form(X * scale), to_classes(y, 4), **more)
    assert_same_forest(*models)


@pytest.mark.parametrize("kind", ["many categories", "empty, then text"])
def test_a_batch_is_the_same_when_it_is_resumed_or_spread(kind, tmp_path, device):
    first = GBDTRegressor(n_estimators=5, warm_start=True).fit(*draw("a", kind, 0))
    X, y = draw("b", kind, 1)
    first.set_params(n_estimators=12)
    whole = reopened(first).fit(X, y)
    saving = [Checkpoint(tmp_path / "checkpoint.json", every=1, resume=True)]
    for callbacks in ([*saving, lambda round: round.index == 8], saving):
        resumed = reopened(first).set_params(callbacks=callbacks, device=device).fit(X, y)
    assert_same_forest(resumed, whole)
    for each in fit_together(first.set_params(device=device), {"X": X, "y": y}, [1, 3, 2, 0]):
        assert_same_forest(each, whole)
        assert each._predictor.model.rows_digest == whole._predictor.model.rows_digest


@pytest.mark.parametrize(
    ("params", "more", "cause"),
    [
        ({"cv": 3}, (), "cv cannot"),
        ({"drop_rate": 0.1}, (), "drop_rate"),
        ({}, ([1, 2],), "no classes"),
    ],
)
def test_what_is_refused(params, more, cause):
    with pytest.raises(ValueError, match=cause):
        GBDTRegressor(**params).partial_fit(*numbers(100, 2), *more)


def test_small_batches_at_the_defaults_spoil_neither_the_model_nor_its_intervals():
    X, _ = numbers(6000, 3)
    y = 2 * X[:, 0] + X[:, 1] + 3 * uniform("noise", 6000)
    model = GBDTRegressor().fit(X[:2000], y[:2000])
    before, n_rounds = model.score(X[3000:], y[3000:]), model.n_iter_
    for rows in np.split(np.arange(2000, 2200), 10):
        model.partial_fit(X[rows], y[rows])
    assert model.n_iter_ == n_rounds + 20
    assert model.score(X[3000:], y[3000:]) > before - 0.005
    low, high = model.predict_interval(X[3000:]).T
    assert np.mean((low <= y[3000:]) & (y[3000:] <= high)) == pytest.approx(0.9, abs=0.03)


def test_a_later_batch_may_have_no_counts():
    X, y = draw("a", "effect", 0)
    model = GBDTRegressor(loss="poisson", n_estimators=3).partial_fit(X, y)
    before = model.predict(X)
    assert (model.partial_fit(X, 0 * y).predict(X) < before).all()
