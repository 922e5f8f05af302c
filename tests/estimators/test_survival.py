"""Times to an event: the losses, the curves, the concordance, and the forms of y."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, logsumexp
from sklearn.model_selection import cross_val_score

from gbdt_sk import GBDTSurvival, load_model
from gbdt_sk._backends import Context, select
from gbdt_sk._data import Table
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import describe_weights
from gbdt_sk._losses import LossSettings, score_rows
from gbdt_sk._peers import RowPartition
from gbdt_sk.callbacks import Checkpoint
from tests.compare import assert_same_forest
from tests.tables import uniform

X = uniform("rows", 6000, 3)
RISKS, CHANCES = 2 * (X[:, 0] > 0.5) + X[:, 1], uniform("chances", len(X))
TRUE_TIMES = {"cox": -np.log(CHANCES) * np.exp(-RISKS), "aft": np.exp((logit(CHANCES) - RISKS) / 2)}
TRUE_CURVES = {
    "cox": lambda times: np.exp(-times * np.exp(RISKS[:, None])),
    "aft": lambda times: expit(-2 * np.log(times) - RISKS[:, None]),
}
SEEN = 2 * uniform("seen", len(X))
EVENT, TIME = (
    (TRUE_TIMES["cox"] < SEEN)[:300],
    np.ceil(20 * np.minimum(TRUE_TIMES["cox"], SEEN))[:300],
)
Y, WEIGHTS = pd.DataFrame({"event": EVENT, "time": TIME}), 0.1 + uniform("weights", 300)
UPPER = np.where(EVENT, TIME, np.inf)


def small(y=Y, loss="cox", n_rows=300, **data):
    return GBDTSurvival(loss=loss, preset="plain", n_estimators=5).fit(X[:n_rows], y, **data)


def partial_likelihood(lower, upper, scores):
    at_risk = logsumexp(scores, b=(lower >= lower[:, None]) * WEIGHTS / WEIGHTS.sum(), axis=1)
    return np.sum(WEIGHTS * (lower == upper) * (at_risk - scores))


def log_logistic(lower, upper, scores):
    with np.errstate(divide="ignore"):
        early, late = expit(np.log([lower, upper]) / 0.7 + scores)
    return -np.sum(WEIGHTS * np.log(np.where(lower == upper, late * (1 - late), late - early)))


@pytest.mark.parametrize(("loss", "total"), [("cox", partial_likelihood), ("aft", log_logistic)])
def test_the_derivatives_are_those_of_the_likelihood(loss, total, device):
    lower, scores = TIME if loss == "cox" else TIME - np.arange(300) % 2, RISKS[:300] - 3
    weights = describe_weights(WEIGHTS, RowPartition.alone(300))
    data = EncodedData(Table.of(X[:300]), lower, weights, scores[:, None], upper_bounds=UPPER)
    with select(Context(0 if device == "cuda" else None, 1)) as backend:
        losses = LossSettings(loss=loss, aft_scale=0.7).make_losses(0, None)
        scored = score_rows(backend, data, losses, np.zeros(1), trains=True)
        scored.evaluate()
        (gradients, hessians), (mean,) = backend.fetch(scored.derivatives(0)), scored.mean_losses()
    for row in range(0, 300, 23):
        nudge = 1e-3 * (np.arange(300) == row)
        below, here, above = (total(lower, UPPER, scores + sign * nudge) for sign in (-1, 0, 1))
        assert gradients[row] == pytest.approx((above - below) / 2e-3, abs=1e-6)
        assert hessians[row] == pytest.approx(
            (above - 2 * here + below) / 1e-6, rel=0.3 if loss == "cox" else 1e-3
        )
    if loss == "cox":
        assert mean == pytest.approx(here / WEIGHTS.sum(), rel=1e-9)


@pytest.mark.parametrize("loss", ["cox", "aft"])
def test_the_curves_and_medians_are_near_the_truth(loss, device, tmp_path):
    y = np.rec.fromarrays([TRUE_TIMES[loss] < SEEN, np.minimum(TRUE_TIMES[loss], SEEN)])
    model = GBDTSurvival(loss=loss, learning_rate=0.1, max_depth=2, device=device).fit(X, y)
    times = np.array([0.05, 0.3, 1.0])
    curves, medians = model.predict_survival_function(X, times), model.predict_median(X)
    assert np.abs(curves - TRUE_CURVES[loss](times)).mean() < 0.025
    assert np.mean(TRUE_TIMES[loss] < medians) == pytest.approx(0.5, abs=0.02)
    assert model.predict_survival_function(X[:1], medians[0]) == pytest.approx(0.5, abs=0.01)
    assert (model.predict_survival_function(X, [-1, 0]) == 1).all()
    np.testing.assert_allclose(model.shap_values(X[:5]).sum(1), model.predict(X[:5]), atol=1e-9)
    model.save_model(tmp_path / "model.json")
    assert np.array_equal(
        load_model(tmp_path / "model.json").predict_survival_function(X, times), curves
    )


def test_a_model_of_no_splits_gives_nelson_and_aalens_curve():
    y = [(True, 1), (True, 2), (False, 2), (True, 2), (False, 5)]
    model = GBDTSurvival(n_estimators=1).fit(np.zeros((5, 1)), y)
    curve = model.predict_survival_function([[0]], [0.5, 1, 2, 99])
    np.testing.assert_allclose(curve, np.exp(-np.array([[0, 0.2, 0.7, 0.7]])))
    assert model.predict_median([[0]]) == 2
    assert model.fit(np.zeros((4, 1)), [y[0], y[2], y[2], y[4]]).predict_median([[0]]) == np.inf


def test_bounds_alone_find_the_times():
    lower = np.floor(TRUE_TIMES["aft"] * 4) / 4
    y = pd.DataFrame(
        {"upper": np.where(lower < 1, lower + 0.25, np.inf), "lower": np.minimum(lower, 1)}
    )
    medians = GBDTSurvival(loss="aft", learning_rate=0.1, max_depth=2).fit(X, y).predict_median(X)
    assert np.abs(np.log(medians) + RISKS / 2).mean() < 0.07
    with pytest.raises(ValueError, match='need loss="aft"'):
        GBDTSurvival().fit(X, y)


def test_the_score_is_harrells_with_ties_and_weights():
    model = small()
    risks = model.predict(X[300:600]).round(1)
    offset = risks - model.predict(X[300:600])
    risks = model.predict(X[300:600], offset=offset)
    is_later = (TIME[:, None] < TIME) | ((TIME[:, None] == TIME) & ~EVENT)
    pairs = is_later * EVENT[:, None] * np.outer(WEIGHTS, WEIGHTS)
    expected = np.average((np.sign(risks[:, None] - risks) + 1) / 2, weights=pairs)
    assert model.score(X[300:600], Y, WEIGHTS, offset=offset) == pytest.approx(expected, rel=1e-12)
    with pytest.warns(UserWarning, match="concordance is not defined"):
        assert model.score(X[:300], Y.assign(event=False)) == 0.5
    assert cross_val_score(model, X[:300], Y.to_records(index=False), cv=2).min() > 0.65


FORMS = {
    "structured": np.rec.fromarrays([EVENT, TIME], names="Status,Survival_in_days"),
    "time first": pd.DataFrame({"futime": TIME, "death": EVENT * 1}),
    "nullable": Y.convert_dtypes(),
    "array": np.column_stack([TIME, EVENT]),
    "pairs": list(zip(EVENT, TIME, strict=True)),
    "bounds": np.column_stack([TIME, UPPER]),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_y_gives_the_same_model(form):
    assert_same_forest(
        small(FORMS[form], X_val=X[:300], y_val=Y, loss="aft"),
        small(loss="aft", X_val=X[:300], y_val=FORMS[form]),
    )


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y.assign(event=EVENT + 1), "Convert other codes"),
        (np.column_stack([EVENT + 1, TIME + 2]), "Convert other codes"),
        (Y.assign(event=np.where(EVENT, "dead", "alive")), "Convert other codes"),
        (np.column_stack([np.arange(len(TIME)) % 5, TIME + 9]), "Convert other codes"),
        (Y.rename(columns={"event": "CNSR"}), "true where there was no event"),
        (Y.rename(columns={"event": "censored"}), "true where there was no event"),
        (Y.assign(event=False), "no event"),
        (Y.assign(event=np.where(EVENT, 1, np.nan)), "contains NaN"),
        (Y.assign(time=TIME - 5), "Negative"),
        (Y.assign(time=pd.to_timedelta(TIME, "D")), "Convert it"),
        (Y.assign(more=1), "two columns"),
        (Y[:9], "inconsistent numbers"),
        (pd.DataFrame({"lower": TIME, "upper": 3}), "lower bound above"),
        (pd.DataFrame({"lower": TIME, "upper": np.nan}), "must be infinity"),
    ],
)
def test_a_y_that_cannot_be_read_is_refused(y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        small(y, "aft")


@pytest.mark.parametrize("loss", ["cox", "aft"])
def test_whole_weights_are_repeats_and_the_unit_of_time_does_not_matter(loss):
    counts = np.arange(300) % 3
    weighted, rows = small(loss=loss, sample_weight=counts), np.repeat(np.arange(300), counts)
    repeated = GBDTSurvival(**weighted.get_params()).fit(
        X[rows], Y.iloc[rows].assign(time=TIME[rows] * 365)
    )
    np.testing.assert_allclose(
        repeated.predict_median(X), 365 * weighted.predict_median(X), rtol=1e-4
    )


@pytest.mark.parametrize("loss", ["cox", "aft"])
@pytest.mark.parametrize("time", [TIME - 1, 0 * TIME, 0 * TIME + 3, 1e80 * TIME])
def test_odd_times_give_proper_curves(loss, time):
    curves = small(Y.assign(time=time), loss).predict_survival_function(X, [0, 1, 5, 1e81, np.inf])
    assert (np.diff(curves, prepend=1, append=0) <= 0).all()
    assert curves[:, -1].max() < 1


def test_a_checkpoint_gives_the_same_curves(tmp_path):
    model, path = small(loss="aft"), tmp_path / "checkpoint.json"
    resumed = GBDTSurvival(**model.get_params() | {"callbacks": [Checkpoint(path, resume=True)]})
    resumed.set_params(n_estimators=2).fit(X[:300], Y).set_params(n_estimators=5).fit(X[:300], Y)
    assert np.array_equal(resumed.predict_median(X), model.predict_median(X))


def test_flags_alone_are_doubted_and_rows_to_stop_on_need_an_event():
    with pytest.warns(UserWarning, match="one column of 0 and 1"):
        GBDTSurvival(n_estimators=1).fit(X[:300], EVENT)
    with pytest.raises(ValueError, match="y_val has no event"):
        GBDTSurvival().fit(X[:300], Y, X_val=X[:300], y_val=Y.assign(event=False))
