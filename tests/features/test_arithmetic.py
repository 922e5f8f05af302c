"""Arithmetic of columns, values relative to their category's, and crosses of categories."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from gbdt_sk import GBDTClassifier, GBDTRegressor
from gbdt_sk._training import pilots
from gbdt_sk.export import to_xgboost
from tests.compare import assert_same_forest, inputs_of
from tests.peers.threads import fit_together
from tests.tables import shop, uniform

FRAME, PARTS, NOISE = shop()
FRAME = FRAME[["price", "area", "town"]]
RATIO = (FRAME["price"] / FRAME["area"]).to_numpy()
Y = (RATIO > 0.7) + 1.0 * (RATIO > 1.6) + NOISE


def regressor(**params):
    return GBDTRegressor(**{"derived_features": ["arithmetic"], "n_estimators": 30} | params)


def most_useful(model):
    return pd.DataFrame(model.get_tree_table()).groupby("feature")["gain"].sum().idxmax()


def test_a_ratio_is_found_named_and_credited_to_both_columns(device, tmp_path):
    model = regressor(device=device).fit(FRAME[:900], Y[:900])
    without = regressor(derived_features=None).fit(FRAME[:900], Y[:900])
    assert 1 - model.score(FRAME[900:], Y[900:]) < 0.6 * (1 - without.score(FRAME[900:], Y[900:]))
    assert most_useful(model) == "price / area"
    np.testing.assert_array_equal(inputs_of(model, FRAME)["price / area"], RATIO)
    assert model.feature_importances_[:2].min() > 0.4
    np.testing.assert_allclose(model.shap_values(FRAME[:9]).sum(axis=1), model.predict(FRAME[:9]))
    with pytest.raises(ValueError, match="derived_features=None"):
        to_xgboost(model, tmp_path / "model.json")


def test_a_value_is_set_against_its_categorys_mean():
    towns = (uniform("towns", len(Y)) * 30).astype(int)
    frame = pd.DataFrame(
        {"price": FRAME["price"] + 3 * (towns * 7 % 30), "town": pd.Categorical(towns)}
    )
    weights = 1 + uniform("weights", len(Y))
    model = regressor().fit(frame, FRAME["price"] + NOISE, sample_weight=weights)
    name = "price - mean(price by town)"
    assert most_useful(model) == name
    means = np.bincount(towns, weights * frame["price"]) / np.bincount(towns, weights)
    np.testing.assert_allclose(
        inputs_of(model, frame)[name], frame["price"] - means[towns], atol=1e-9
    )
    unknown = inputs_of(model, frame[:1].assign(town=[99]))[name]
    assert unknown[0] == pytest.approx(
        frame["price"][0] - np.average(frame["price"], weights=weights)
    )


def test_two_categories_are_crossed():
    first, second = (uniform("cross", 2, 2000) * 12).astype(int)
    frame = pd.DataFrame({"row": pd.Categorical(first), "seat": pd.Categorical(second)})
    frame[["a", "b", "c"]] = uniform("others", 2000, 3)
    y = uniform("effects", 12, 12)[first, second] + 0.3 * uniform("noise", 2000)
    assert most_useful(regressor().fit(frame, y)) in ("effect(row, seat)", "rank(row, seat)")
    assert (
        inputs_of(regressor(target_encoding_above=None).fit(frame, y), frame).filter(like=",").empty
    )


def test_arithmetic_that_does_not_help_is_not_kept():
    X = uniform("steps", 1500, 5)
    y = (X > 0.5) @ [1, 2, 3, 4, 5] + uniform("noise", 1500)
    assert inputs_of(regressor().fit(np.rint(X * 9), y), X).shape[1] == 5


def test_pure_noise_seldom_keeps_any():
    tables = (uniform(f"noise {seed}", 600, 10) for seed in range(5))
    model = regressor(early_stopping=True, n_estimators=2)
    widths = [
        inputs_of(model.fit(each[:, 1:], each[:, 0]), each[:, 1:]).shape[1] for each in tables
    ]
    assert widths.count(9) >= 4


def test_a_monotone_column_stays_monotone():
    frame = FRAME.assign(width=FRAME["area"] * (1 + NOISE), depth=1 + NOISE[::-1])
    y = np.sin(frame["price"]) + RATIO + 20 * (frame["width"] / frame["area"] > 1.1)
    model = regressor(monotonic_cst={"price": 1}).fit(frame, y)
    names = list(inputs_of(model, frame))
    assert len(names) > frame.shape[1]
    assert [name for name in names if "price" in name] == ["price"]
    sweep = np.array([model.predict(frame[:99].assign(price=each)) for each in range(1, 11)])
    assert np.diff(sweep, axis=0).min() >= 0


@pytest.mark.parametrize("groups", [[["price", "town"], ["area"]], "no_interactions", "pairwise"])
def test_columns_that_may_not_interact_are_not_combined(groups):
    names = inputs_of(regressor(interaction_cst=groups).fit(FRAME, Y), FRAME)
    assert not [name for name in names if "price" in name and "area" in name]


def test_zeros_infinities_and_missing_values_draw_no_warning():
    frame = FRAME.copy()
    frame.loc[:5, "area"] = [0.0, -0.0, np.inf, np.nan, 1e308, 1e-320]
    frame.loc[2:7, "price"] = [np.inf, 1, 1e308, 1e308, -np.inf, np.nan]
    model = regressor().fit(frame, Y)
    ratios = inputs_of(model, frame)["price / area"]
    np.testing.assert_array_equal(ratios[:6], [np.nan] * 4 + [1, np.inf])
    assert np.isfinite(model.predict(frame)).all()


def test_a_sparse_table_gives_the_model_of_its_dense_form():
    X = FRAME[["price", "area"]].to_numpy() * (uniform("stored", len(Y), 2) < 0.9)
    model = regressor(n_estimators=3).fit(csr_array(X), Y)
    assert most_useful(model) == "x0 / x1"
    assert_same_forest(model, regressor(n_estimators=3).fit(X, Y))


def test_a_large_table_chooses_on_a_sample_alike_on_any_workers(monkeypatch):
    monkeypatch.setattr(pilots, "_MAX_ROWS", 250)
    model = GBDTClassifier(derived_features=["arithmetic"], n_estimators=3)
    for together in fit_together(model, {"X": FRAME, "y": RATIO > 1.3}, [1, 0, 1]):
        assert_same_forest(together, model.fit(FRAME, RATIO > 1.3))
    assert "price" in most_useful(model)


@pytest.mark.gpu
def test_a_table_on_the_gpu_gives_the_same_model():
    import cupy

    X = np.column_stack([FRAME["price"] * 1e-41, FRAME["area"] * 1e-41, FRAME["town"].cat.codes])
    X = X.astype(np.float32)  # subnormal
    on_cpu = regressor(categorical_features=[2]).fit(X, Y)
    on_gpu = regressor(categorical_features=[2], device="cuda").fit(cupy.asarray(X), Y)
    assert_same_forest(on_gpu, on_cpu)
    np.testing.assert_array_equal(on_gpu.predict(cupy.asarray(X)), on_cpu.predict(X))
