"""The parts of dates, and the days between them."""

import datetime as dt
import pickle
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gbdt_sk import GBDTRegressor
from tests.compare import assert_same_forest, inputs_of
from tests.tables import shop, uniform

FRAME, PARTS, NOISE = shop()
FRAME, Y = FRAME.drop(columns="note"), PARTS["dates"] + NOISE
SECONDS = (uniform("seconds", 3000) * 6.2e9 - 2.1e9).astype(np.int64)  # 1903 to 2099
INSTANTS = pd.Series(pd.to_datetime(SECONDS, unit="s", utc=True))


def regressor(**params):
    return GBDTRegressor(**{"derived_features": ["dates"], "n_estimators": 3} | params)


def parts_of(times):
    local = [each.replace(tzinfo=None) for each in times]
    hours = [each.hour + each.minute / 60 + each.second / 3600 for each in local]
    rest = [(each.weekday(), each.day, each.timetuple().tm_yday) for each in local]
    return np.column_stack([hours, rest])


def test_every_day_of_four_centuries_is_in_its_place():
    days = pd.DataFrame({"day": pd.date_range("1799-01-01", "2201-01-01", unit="s")})
    found = inputs_of(regressor().fit(days[:900], np.arange(900)), days)
    expected = days["day"].dt
    assert list(found) == ["day", "weekday(day)", "day_of_month(day)", "day_of_year(day)"]
    np.testing.assert_array_equal(
        found.iloc[:, 1:],
        np.column_stack([expected.day_of_week, expected.day, expected.day_of_year]),
    )


@pytest.mark.parametrize(
    "zone",
    [
        ZoneInfo("America/New_York"),
        ZoneInfo("Australia/Lord_Howe"),
        dt.timezone(dt.timedelta(hours=5.5)),
    ],
    ids=str,
)
def test_parts_are_on_the_clocks_of_the_zone_of_fit(zone):
    changes = pd.Series(pd.date_range("2024-03-10 06:59:58", periods=4, freq="s", tz="UTC"))
    instants = pd.concat([INSTANTS, changes]).to_frame("at")
    model = regressor().fit(INSTANTS.dt.tz_convert(zone).to_frame("at"), SECONDS % 7)
    expected = parts_of(each.to_pydatetime().astimezone(zone) for each in instants["at"])
    found = inputs_of(pickle.loads(pickle.dumps(model)), instants)
    np.testing.assert_allclose(found.iloc[:, 1:], expected, rtol=1e-12)


@pytest.mark.parametrize("zone", ["Europe/Oslo", "+05:30"])
@pytest.mark.parametrize("library", ["arrow", "objects"])
def test_every_library_tells_its_zone(zone, library):
    frame = INSTANTS[SECONDS > 0][:400].dt.tz_convert(zone).to_frame("at")
    y = frame["at"].dt.hour
    other = frame.astype(object) if library == "objects" else pa.table({"at": frame["at"]})
    assert_same_forest(regressor().fit(other, y), regressor().fit(frame, y))


def test_an_offset_of_whole_hours_is_a_zone():
    times = pa.array(SECONDS[:99] * 10**6, pa.timestamp("us", "+05"))
    found = inputs_of(
        regressor().fit(pa.table({"at": times}), SECONDS[:99] % 7), pa.table({"at": times})
    )
    np.testing.assert_allclose(found["time_of_day(at)"], (SECONDS[:99] / 3600 + 5) % 24, atol=1e-6)


def test_several_zones_draw_a_warning():
    times = [
        dt.datetime.fromisoformat(f"2024-01-0{day}T09:00-0{7 + day % 2}:00") for day in range(1, 9)
    ]
    with pytest.warns(UserWarning, match="'at' of X: its times are in several zones"):
        regressor().fit(pd.DataFrame({"at": pd.Series(times, dtype=object)}), range(8))


def test_weekends_and_delays_are_learnt(device):
    model = regressor(n_estimators=40, device=device).fit(FRAME[:900], Y[:900])
    assert model.score(FRAME[900:], Y[900:]) > 0.9
    first_splits = set(model.get_tree_table()["feature"][:60])
    assert {"weekday(ordered)", "days from ordered to shipped"} <= first_splits
    assert model.feature_importances_[3:].sum() > 0.95
    without = regressor(n_estimators=40, derived_features=None).fit(FRAME[:900], Y[:900])
    assert without.score(FRAME[900:], Y[900:]) < 0.3


def test_a_missing_date_has_missing_parts():
    frame = FRAME.assign(ordered=FRAME["ordered"].where(NOISE > 0.1), never=pd.NaT)
    found = inputs_of(regressor().fit(frame, Y), frame)
    assert "weekday(never)" not in found
    for name in ("time_of_day(ordered)", "day_of_month(ordered)", "days from ordered to shipped"):
        np.testing.assert_array_equal(found[name].isna(), NOISE <= 0.1)


def test_a_monotone_date_has_no_parts():
    model = regressor(monotonic_cst={"ordered": 1}).fit(FRAME, Y)
    assert [name for name in inputs_of(model, FRAME) if "ordered" in name] == ["ordered"]


@pytest.mark.parametrize("stopping", [{}, {"early_stopping": True, "n_iter_no_change": 9}])
def test_a_warm_start_equals_one_fit(stopping):
    params = {"preset": "plain", "max_depth": 2} | stopping
    warm = regressor(warm_start=True, **params).fit(FRAME, Y).set_params(n_estimators=6)
    assert warm.fit(FRAME, Y).n_iter_ == 6
    if not stopping:
        assert_same_forest(warm, regressor(n_estimators=6, **params).fit(FRAME, Y))
    with pytest.raises(ValueError, match="cannot change derived_features"):
        warm.set_params(derived_features=None, n_estimators=9).fit(FRAME, Y)
