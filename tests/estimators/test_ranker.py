"""GBDTRanker."""

import datetime

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV, GroupKFold

from gbdt_sk import GBDTRanker, GBDTRegressor, load_model
from gbdt_sk._training import presets
from tests.compare import assert_same_forest
from tests.tables import numbers, to_classes, uniform

X, Y = numbers(4000, 6)
QID = (uniform("queries", 4000) * 160).astype(int)
GRADES = to_classes(Y, 5) * (QID != 7)
SMALL = {"preset": "plain", "n_estimators": 4, "max_depth": 3}


def mean_ndcg(y, scores, qid, k=None, weights=None):
    each = [ndcg_score([y[qid == q]], [scores[qid == q]], k=k) for q in np.unique(qid)]
    return np.average(each, weights=weights)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_ndcg_is_scikit_learns_ties_included(is_weighted, device):
    of_query = np.ceil(5 * uniform(3, 160)) if is_weighted else np.ones(160)
    model = GBDTRanker(eval_metric=["ndcg@3", "ndcg"], device=device, **SMALL)
    scores = model.fit(X, GRADES, of_query[QID], qid=QID).predict(X)
    assert len(set(scores)) < 500
    for name, k in [("ndcg@3", 3), ("ndcg", None)]:
        expected = mean_ndcg(GRADES, scores, QID, k, of_query)
        assert model.evals_result_["train"][name][-1] == pytest.approx(expected, rel=1e-12)
    assert model.score(X, GRADES, of_query[QID], qid=QID) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("loss", ["ndcg", "pairwise"])
def test_it_learns_the_order_within_queries_where_a_regressor_is_misled(loss, device):
    shift = 3 * uniform(4, 160)[QID]
    table, y = np.column_stack([X, shift]), GRADES + np.floor(10 * np.sin(9 * shift) + 10)
    train, params = QID < 120, {"preset": "plain", "n_estimators": 30, "max_depth": 4}
    ranker = GBDTRanker(loss=loss, device=device, min_child_weight=0.01, reg_lambda=0.01, **params)
    ranker.fit(table[train], y[train], qid=QID[train])
    regressor = GBDTRegressor(**params).fit(table[train], y[train])
    ours, theirs = (
        mean_ndcg(GRADES[~train], each.predict(table[~train]), QID[~train], 10)
        for each in (ranker, regressor)
    )
    assert ours > theirs + 0.05


def test_one_long_query_is_learned_from_sampled_pairs(device):
    model = GBDTRanker(n_estimators=40, device=device).fit(X[:3000], GRADES[:3000])
    assert np.corrcoef(model.predict(X[3000:]), Y[3000:])[0, 1] > 0.75


@pytest.mark.parametrize(
    "rename",
    [
        lambda q: -0.5 * q,
        lambda q: [f"query {each}" for each in q],
        lambda q: [(each % 2, str(each)) for each in q],
        lambda q: [each if each % 2 else str(each + 1) for each in q.tolist()],
        lambda q: pd.Series(q).astype(str).astype("category"),
        lambda q: [datetime.date.fromordinal(1 + each) for each in q],
        lambda q: q.astype(np.uint64) + np.uint64(2**63),
    ],
)
def test_ids_may_be_of_any_type(rename):
    assert_same_forest(*(GBDTRanker(**SMALL).fit(X, GRADES, qid=q) for q in (QID, rename(QID))))


def test_rows_may_be_in_any_order(device):
    rows, model = np.argsort(QID), GBDTRanker(device=device, **SMALL)
    grouped = GBDTRanker(**SMALL).fit(X[rows], GRADES[rows], qid=QID[rows])
    assert_same_forest(model.fit(X, GRADES, qid=QID), grouped)


def test_stopping_keeps_the_best_round_through_a_file(device, tmp_path):
    held, model = QID >= 120, GBDTRanker(preset="plain", learning_rate=1, device=device)
    validation = {"X_val": X[held], "y_val": GRADES[held], "qid_val": QID[held]}
    model.fit(X[~held], GRADES[~held], qid=QID[~held], **validation).save_model(tmp_path / "m")
    assert model.n_iter_ < 90
    assert model.best_score_ == max(model.evals_result_["validation"]["ndcg"])
    assert (
        load_model(tmp_path / "m").score(X[held], GRADES[held], qid=QID[held]) == model.best_score_
    )


def test_held_out_queries_are_whole(monkeypatch):
    splits, deal = [], presets.deal_splits
    monkeypatch.setattr(presets, "deal_splits", lambda *args: splits.extend(deal(*args)) or splits)
    GBDTRanker(early_stopping=True, validation_fraction=0.25, **SMALL).fit(X, GRADES, qid=QID)
    assert [len(set(QID[mask])) for mask in splits[0]] == [120, 40]


def test_a_grid_search_routes_the_queries():
    with sklearn.config_context(enable_metadata_routing=True):
        model = GBDTRanker(n_estimators=20).set_fit_request(qid=True).set_score_request(qid=True)
        search = GridSearchCV(model, {"max_depth": [1, 4]}, cv=GroupKFold(2), error_score="raise")
        assert search.fit(X, GRADES, qid=QID, groups=QID).best_params_ == {"max_depth": 4}


@pytest.mark.parametrize(
    ("params", "data", "cause"),
    [
        ({}, {"y": GRADES - 1}, "negative relevance"),
        ({}, {"qid": QID[1:]}, "qid has 3999"),
        ({}, {"qid": np.where(QID, QID, np.nan)}, "qid contains NaN"),
        ({}, {"qid": [[0]] * 4000}, "hashed"),
        ({}, {"X_val": X, "y_val": GRADES}, "qid_val is needed"),
        ({}, {"qid_val": QID}, "qid_val needs"),
        ({"early_stopping": True}, {"qid": None}, "only one"),
        ({"eval_metric": "ndcg@0"}, {}, "eval_metric"),
    ],
)
def test_bad_input_is_named(params, data, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        GBDTRanker(**params).fit(X, **{"y": GRADES, "qid": QID} | data)


def test_one_querys_repeats_leave_the_others_weights_alone():
    model, weights = GBDTRanker(**SMALL).fit(X, GRADES, qid=QID), np.where(QID % 2, 9.0, 1.0)
    before = model.score(X, GRADES, weights, qid=QID)
    weights[np.argmax(QID == 0)] = 2
    assert model.score(X, GRADES, weights, qid=QID) == pytest.approx(before, abs=1e-4)


def test_scoring_without_the_queries_draws_a_warning():
    with pytest.warns(UserWarning, match="scored as if on one"):
        GBDTRanker(**SMALL).fit(X, GRADES, qid=QID).score(X, GRADES)
