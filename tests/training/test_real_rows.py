"""The default fit on copied rows, rare events, heavy tails, any units, and people's own values."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_pinball_loss, roc_auc_score
from sklearn.model_selection import KFold

from gbdt_sk import GBDTClassifier, GBDTRegressor
from gbdt_sk._training import runs
from tests.compare import assert_same_forest
from tests.tables import numbers, uniform

QUICK = {"learning_rate": 0.2}


def noisy(n_rows, seed):
    """One useful column, and two categories of noise."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=n_rows)})
    for name in "ab":
        frame[name] = pd.Categorical(rng.integers(60, size=n_rows))
    return frame, frame["x"].to_numpy() + rng.normal(size=n_rows)


(X, Y), (NEW, NEW_Y) = noisy(800, 1), noisy(3000, 2)


@pytest.mark.parametrize("cv", [None, KFold(3, shuffle=True, random_state=0)], ids=str)
def test_an_oversampled_class_is_not_memorised(cv):
    rows = np.r_[np.arange(800), np.tile(np.flatnonzero(Y > 1.7), 7)]
    model = GBDTClassifier(cv=cv, **QUICK).fit(X.iloc[rows], Y[rows] > 1.7)
    found = roc_auc_score(NEW_Y > 1.7, model.predict_proba(NEW)[:, 1])
    original = GBDTClassifier(**QUICK).fit(X, Y > 1.7).predict_proba(NEW)[:, 1]
    assert found > roc_auc_score(NEW_Y > 1.7, original) - 0.02
    assert model.best_score_ > 0.3


@pytest.mark.parametrize(
    "serial",
    [0, np.arange(1600), np.r_[np.nan, 1:800, np.nan, 801:1600], [f"#{k}" for k in range(1600)]],
    ids=["none", "numbers", "with gaps", "text"],
)
def test_every_row_twice_is_as_good_as_once(serial):
    twice = pd.concat([X, X.astype({"x": np.float32})]).assign(serial=serial)
    model = GBDTClassifier(**QUICK).fit(twice, np.r_[Y, Y] > 0)
    new = NEW.assign(serial=twice["serial"].iloc[1])
    once = GBDTClassifier(**QUICK).fit(X, Y > 0)
    expected = log_loss(NEW_Y > 0, once.predict_proba(NEW))
    assert log_loss(NEW_Y > 0, model.predict_proba(new)) < 1.04 * expected
    assert model.best_score_ == pytest.approx(once.best_score_, rel=0.05)


@pytest.mark.parametrize("n_rows", [400, 6000])
def test_equal_rows_of_a_coarse_table_are_separate_events(n_rows):
    cells = np.floor(uniform("cells", n_rows, 2) * 5)
    chances = (cells @ [3, 7] % 5) / 5 + 0.1
    model = GBDTClassifier(**QUICK).fit(cells, uniform("events", n_rows) < chances)
    assert np.corrcoef(model.predict_proba(cells)[:, 1], chances)[0, 1] > 0.9


@pytest.mark.parametrize("is_oversampled", [False, True])
def test_copies_are_found_among_columns_of_few_values(is_oversampled):
    table = np.floor(5 * uniform("coarse", 1000, 6))
    y = table[:, 0] + 6 * uniform("noise", 1000) > 6.5
    extra = np.flatnonzero(y)[(uniform("draws", 500) * y.sum()).astype(int)]
    rows = np.r_[:1000, extra if is_oversampled else np.arange(1000)]
    model = GBDTClassifier(**QUICK).fit(table[rows], y[rows])
    chances = ((table[rows, 0] - 0.5) / 6).clip(0.01)
    odds = chances / (1 - chances) * y[rows].sum() / y.sum() * (~y).sum() / (~y[rows]).sum()
    assert model.best_score_ > 0.97 * log_loss(y[rows], odds / (1 + odds))


def test_copies_in_other_groups_are_held_out_together():
    twice, y = pd.concat([X, X]), np.r_[Y, Y]
    model = GBDTRegressor(**QUICK).fit(twice, y, groups=np.arange(1600) // 20)
    assert model.best_score_ > 0.9  # the noise has a variance of 1
    with pytest.warns(UserWarning, match="so many groups"):
        GBDTRegressor(n_estimators=1, cv=2).fit(twice, y, groups=np.arange(1600) % 21)


@pytest.mark.parametrize("n_rows", [900, 5100])
def test_a_giant_group_is_trained_on(n_rows):
    table, y = numbers(n_rows, 4)
    groups = np.maximum(np.arange(n_rows) - (n_rows - 40), 0)
    for seed in range(3):
        model = GBDTRegressor(learning_rate=0.5, random_state=seed).fit(table, y, groups=groups)
        assert model.best_score_ < y.var() / 3


def test_a_tiny_table_of_noisy_events_stops_and_takes_weights_as_repeats():
    cells, repeats = np.floor(3 * uniform("cells", 240, 4)), 1 + np.arange(240) % 3
    y = uniform("events", 240) < 0.3 + 0.2 * cells[:, 0]
    model = GBDTClassifier(**QUICK).fit(cells, y, repeats)
    assert model.best_score_ < 0.7
    repeated = GBDTClassifier(**QUICK).fit(cells.repeat(repeats, 0), y.repeat(repeats))
    assert_same_forest(model, repeated)


@pytest.mark.parametrize("metric", ["roc_auc", "neg_log_loss"])
def test_a_tiny_table_with_one_event_takes_any_metric(metric):
    model = GBDTClassifier(eval_metric=metric, **QUICK).fit(X[:300], np.arange(300) == 0)
    assert list(model.evals_result_) == ["train"]


def test_a_callback_leaves_as_many_rounds_as_it_saw():
    assert GBDTRegressor(callbacks=[lambda round: round.index == 4]).fit(X, Y).n_iter_ == 5


def test_a_few_recurring_rows_get_more_rounds_than_the_best():
    table, y = numbers(1500, 5)
    rows = np.arange(1750) % 1500
    model = GBDTRegressor(**QUICK).fit(table[rows], y[rows])
    losses = np.array(model.evals_result_["validation"]["squared_error"])
    last = round(model.n_iter_ * 0.8) - 1
    assert losses.argmin() < last
    assert losses[last] <= 1.01 * losses.min()


@pytest.mark.parametrize("cls", [GBDTClassifier, GBDTRegressor])
def test_near_copies_are_warned_of(cls):
    rows = np.arange(1200) % 40
    near = uniform("near", 40, 3)[rows] + 1e-4 * uniform("jitter", 1200, 3)
    with pytest.warns(UserWarning, match=r"held-out loss fell.*groups=.*cv="):
        cls(learning_rate=1.0 if cls is GBDTClassifier else 0.2).fit(near, rows % 2)


def test_a_clean_table_that_runs_out_of_rounds_is_not_warned_of():
    table = uniform("formula", 1000, 2)
    model = GBDTRegressor(**QUICK).fit(table, table.prod(axis=1))
    losses = model.evals_result_["validation"]["squared_error"]
    assert len(losses) == model.resolved_params_["n_estimators"]
    assert losses[-1] < losses[0] / 300


def test_a_column_that_identifies_people_is_warned_of():
    person = np.arange(900) // 5
    frame = pd.DataFrame({"age": uniform("ages", 180)[person], "visit": uniform("visits", 900)})
    y = uniform("outcomes", 180)[person] < 0.5
    with pytest.warns(UserWarning, match=r"'age'.*groups=.*cv="):
        GBDTClassifier(learning_rate=1.0).fit(frame, y)
    assert GBDTClassifier(**QUICK).fit(frame, y, groups=person).best_score_ > 0.65


def book(loss, n_rows, seed=0):
    """Return columns, targets a unit of exposure, and exposures."""
    rng = np.random.default_rng(seed)
    table, exposure = rng.normal(size=(n_rows, 3)), rng.uniform(0.5, 2, n_rows)
    means = np.exp(0.8 * table[:, 0])
    counts = rng.poisson(0.4 * exposure * means)
    targets = {"poisson": counts / exposure, "tweedie": rng.gamma(counts * 1.0, 3) / exposure}
    return table, targets.get(loss, rng.gamma(0.8, means)), exposure


LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("n_rows", [300, 1000])
def test_units_do_not_matter(loss, n_rows):
    (table, y, exposure), (new, new_y, _) = book(loss, n_rows), book(loss, 3000, 1)

    def error(y_unit, weights):
        model = GBDTRegressor(loss=loss, **QUICK).fit(table, y_unit * y, weights)
        return np.abs(model.predict(new) / y_unit - new_y).mean()

    others = [error(1e-4, 1e4 * exposure), error(37, exposure), error(1, np.rint(1e4 * exposure))]
    np.testing.assert_allclose(others, error(1, exposure), rtol=0.01)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("n_rows", [25, 300])
def test_a_log_link_keeps_the_total(loss, n_rows):
    table, y, exposure = book(loss, n_rows)
    as_rates = GBDTRegressor(loss=loss).fit(table, y, exposure)
    assert exposure @ as_rates.predict(table) == pytest.approx(exposure @ y)
    offset = np.log(exposure)
    as_amounts = GBDTRegressor(loss=loss, **QUICK).fit(table, y * exposure, offset=offset)
    assert as_amounts.predict(table, offset=offset).sum() == pytest.approx(exposure @ y)


@pytest.mark.parametrize("quantile", [0.02, 0.9, 0.99])
def test_a_quantile_of_few_rows_holds_on_new_ones(quantile):
    model = GBDTRegressor(loss="quantile", quantile=quantile).fit(X[["x"]][:450], Y[:450])
    predicted, tail = model.predict(NEW[["x"]]), min(quantile, 1 - quantile)
    assert abs(np.mean(predicted >= NEW_Y) - quantile) < 3 * np.sqrt(tail * (1 - tail) / 450)
    constant = np.full_like(NEW_Y, np.quantile(Y[:450], quantile))
    found, bound = (
        mean_pinball_loss(NEW_Y, each, alpha=quantile) for each in (predicted, constant)
    )
    assert found < bound


@pytest.mark.parametrize(("n_events", "n_folds"), [(200, 5), (3000, 1)])
def test_rare_events_are_stopped_on_folds(n_events, n_folds, monkeypatch):
    counts, boost = [], runs.boost
    monkeypatch.setattr(runs, "boost", lambda *given: counts.append(len(given[3])) or boost(*given))
    model = GBDTClassifier(early_stopping=True, n_estimators=1)
    model.fit(uniform("rare", 9000, 2), np.arange(9000) < n_events)
    assert counts == [n_folds, 1]


@pytest.mark.parametrize("cls", [GBDTRegressor, GBDTClassifier])
def test_whole_weights_are_repeats_where_a_small_table_stops(cls):
    table, y = numbers(150, 4)
    repeats, y = np.arange(150) % 4, y > 1
    weighted = cls(**QUICK).fit(table, y, repeats)
    assert weighted.best_score_ is not None
    assert_same_forest(weighted, cls(**QUICK).fit(table.repeat(repeats, 0), y.repeat(repeats)))


@pytest.mark.parametrize(("n_rows", "n_copies"), [(20, 1), (200, 1), (200, 2), (800, 1), (800, 3)])
def test_nothing_that_one_row_alone_has_is_stored(n_rows, n_copies, tmp_path):
    frame = X[:n_rows].assign(mail=[f"private{k}@example.org" for k in range(n_rows)])
    frame["remark"] = ["a private remark", *["none"] * (n_rows - 1)]
    frame["login"] = pd.Categorical(frame["mail"])
    rows = np.arange(n_rows * n_copies) % n_rows
    model = GBDTClassifier(**QUICK).fit(frame.iloc[rows], Y[rows] > 0)
    model.save_model(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    assert "private" not in text
    assert b"private" not in pickle.dumps(model)
    for each in json.loads(text)["model"]["statistics"]:
        counts = np.reshape(each["values"], (len(each["keys"]), -1))[:, 0]
        assert ((counts == 0) | (counts > n_copies)).all()


@pytest.mark.parametrize("n_rows", [200, 800])
@pytest.mark.parametrize("cls", [GBDTRegressor, GBDTClassifier])
def test_giving_what_auto_chose_changes_nothing(cls, n_rows):
    table, y = X[:n_rows], Y[:n_rows] > 0
    model = cls(learning_rate=0.9).fit(table, y)
    automatic = {name for name, value in model.get_params().items() if value == "auto"}
    chosen = {name: model.resolved_params_.get(name, "auto") for name in automatic}
    for name, value in (chosen | {"min_samples_leaf": 1}).items():
        if name != "n_estimators":
            assert_same_forest(clone(model).set_params(**{name: value}).fit(table, y), model)


@pytest.mark.parametrize(
    "params", [{"max_depth": 4}, {"min_samples_leaf": 9}, {"subsample": 0.5}, {"max_leaves": 9}]
)
def test_a_limit_turns_no_technique_off(params):
    usual, limited = (
        GBDTRegressor(n_estimators=1, **each).fit(X, Y).resolved_params_ for each in ({}, params)
    )
    changed = {name for name in usual if usual[name] != limited[name]}
    assert changed <= {*params, "max_leaves"}


@pytest.mark.parametrize(
    ("params", "idle"),
    [
        ({"n_iter_no_change": 20}, "n_iter_no_change"),
        ({"validation_fraction": 0.3}, "validation_fraction"),
        ({"validation_fraction": 0.3, "cv": 2}, "validation_fraction"),
        ({"refit": True}, "refit"),
        ({"quantile": 0.9}, "quantile"),
        ({"tweedie_power": 1.2}, "tweedie_power"),
        ({"huber_delta": 2}, "huber_delta"),
        ({"target_encoding_above": None, "target_encoding_pairs": 3}, "target_encoding_pairs"),
    ],
    ids=str,
)
def test_what_cannot_act_warns(params, idle):
    with pytest.warns(UserWarning, match=f"^{idle}=.* has no effect, since"):
        GBDTRegressor(n_estimators=2, **params).fit(X, Y)


def test_stumps_on_encoded_columns_are_additive():
    y = Y + X["a"].cat.codes * X["b"].cat.codes % 5 + X["a"].cat.codes % 3 + X["b"].cat.codes % 4
    model = GBDTRegressor(max_depth=1, n_estimators=60).fit(X, y)
    grid = pd.MultiIndex.from_product([[0.0], range(60), range(60)], names=X.columns).to_frame()
    table = model.predict(grid).reshape(60, 60)
    assert min(np.ptp(table[0]), np.ptp(table[:, 0])) > 0.5
    np.testing.assert_allclose(table - table[:1] - table[:, :1] + table[0, 0], 0, atol=1e-9)
