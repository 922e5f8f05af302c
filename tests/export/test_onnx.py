"""ONNX models, run by onnxruntime."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_diabetes, load_wine
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OrdinalEncoder

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBooster, LinearBoosterClassifier
from gbdt_sk.export import register_converters, to_onnx
from tests.configurations import CONFIGURATIONS
from tests.export.cases import as_numbers, fit, offset_for
from tests.tables import mixed_frame, numbers, shop, to_classes

onnx, onnxruntime = map(pytest.importorskip, ("onnx", "onnxruntime"))


def run(proto, X, **more):
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    if not isinstance(X, pd.DataFrame):
        return session.run(None, {"X": X} | more)
    feed = {
        each.name: X[each.name].astype(object).fillna("").to_numpy()[:, None]
        if each.type == "tensor(string)"
        else as_numbers(X[each.name])[:, None]
        for each in session.get_inputs()[: X.shape[1]]
    }
    return session.run(None, feed | more)


def assert_agrees(found, model, X, **offset):
    expected = model.predict(X, **offset)
    if is_classifier(model):
        probabilities = model.predict_proba(X, **offset)
        np.testing.assert_allclose(found[1], probabilities, atol=1e-6, strict=True)
        np.testing.assert_array_equal(found[0], expected)
    else:
        assert found[0].shape == expected.shape
        assert (np.abs(found[0] - expected) <= 1e-6 * np.abs(expected).max(axis=0)).all()


@pytest.mark.parametrize("name", [name for name in CONFIGURATIONS if name != "text"])
def test_every_configuration(name):
    model, X = fit(name)
    offset = offset_for(model, X)
    assert_agrees(run(to_onnx(model), X, **offset), model, X, **offset)


def test_text_is_refused_with_the_switch():
    with pytest.raises(ValueError, match=r'derived_features=\["dates", "arithmetic"\]'):
        to_onnx(fit("text")[0])


def test_parts_of_dates_refuse_float32():
    with pytest.raises(ValueError, match=r"'ordered' of X.*dtype=numpy\.float64"):
        to_onnx(fit("dates and arithmetic")[0], dtype=np.float32)


def test_dates_follow_their_zone_and_means_their_category():
    frame, _, _ = shop(2500)
    frame = frame.drop(columns="note")
    local = frame["ordered"].dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo")
    frame["price"] += 10 * frame["town"].cat.codes
    y = (local.dt.hour == 9) + local.dt.day / 9 + (frame["price"] % 10 > 5)
    model = GBDTRegressor(preset="plain", derived_features=["dates", "arithmetic"], max_depth=3)
    model.fit(frame.assign(ordered=local), y)
    used = set(model.get_tree_table()["feature"])
    assert {"time_of_day(ordered)", "price - mean(price by town)"} <= used
    frame.loc[::7, "ordered"], frame.loc[::5, "town"], frame.loc[::3, "area"] = None, None, 0
    zoned = frame.assign(ordered=frame["ordered"].dt.tz_localize("UTC"))
    assert_agrees(run(to_onnx(model), frame), model, zoned)


@pytest.mark.parametrize("cls", [GBDTClassifier, LinearBoosterClassifier])
def test_a_real_table_as_float32_with_text_labels(cls):
    X, y = load_wine(return_X_y=True)
    model, X = cls().fit(X, np.array(["α", "b", "$c"])[y]), X.astype(np.float32)
    assert_agrees(run(to_onnx(model, dtype=np.float32), X), model, X)


@pytest.mark.parametrize("model", [LinearBooster(), GBDTRegressor(n_estimators=30)], ids=str)
def test_categories_of_every_type_under_any_name(model):
    frame, y = mixed_frame(1500)
    X = frame[["x1", "colour", "town", "flag", "count"]].assign(half=frame["count"] / 2, no=None)
    X = X.astype({"no": "category"}).rename(columns={"x1": "prediction", "town": "город, [a]"})
    model.set_params(categorical_features=["flag", "count", "half"]).fit(
        X, y + X["count"].fillna(9)
    )
    X = X.assign(count=X["count"].astype(float).replace({3: 3.5, 4: 77}), colour="unseen")
    assert_agrees(run(to_onnx(model), X), model, X)


def test_an_array_of_text_and_numbers_is_one_input_of_strings():
    frame, y = mixed_frame(600)
    X = frame[["x1", "town"]].to_numpy(object)
    model = GBDTRegressor(n_estimators=9).fit(X, y)
    assert_agrees(run(to_onnx(model), X.astype(str).astype(object)), model, X)


@pytest.mark.parametrize("scale", [1e-45, 1e80])
def test_targets_beyond_float32(scale):
    X, y = numbers(600, 3)
    model = GBDTRegressor(n_estimators=5).fit(X, scale * y)
    assert_agrees(run(to_onnx(model), X), model, X)


def test_what_it_cannot_hold_is_refused():
    X, y = numbers(90, 2)
    with pytest.raises(ValueError, match="labels of dtype datetime64"):
        to_onnx(GBDTClassifier(n_estimators=1).fit(X, to_classes(y, 2).astype("M8[D]")))
    ids = pd.DataFrame({"id": 2**60 + np.arange(90) % 3}, dtype="category")
    with pytest.raises(ValueError, match=r"categories of .*'id'"):
        to_onnx(GBDTRegressor(n_estimators=1).fit(ids, y))
    with pytest.raises(TypeError, match="last step"):
        to_onnx(make_pipeline(GBDTRegressor()))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # skl2onnx's own
@pytest.mark.parametrize("cls", [GBDTClassifier, LinearBoosterClassifier, GBDTRegressor])
@pytest.mark.parametrize("zipmap", [False, True])
def test_a_pipeline(cls, zipmap):
    # skl2onnx 1.20 cannot be imported beside scikit-learn 1.10.
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)
    register_converters()
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X, y = X.astype(np.float32), y if cls is GBDTRegressor else to_classes(y, 3)
    steps = ColumnTransformer(
        [("sex", OrdinalEncoder(dtype=np.float32), [1])], remainder="passthrough"
    )
    steps = make_pipeline(steps, MaxAbsScaler()) if cls is LinearBoosterClassifier else steps
    pipeline = make_pipeline(steps, cls(categorical_features=[0] * (cls is GBDTClassifier))).fit(
        X, y
    )
    options = {cls: {"zipmap": zipmap}} if is_classifier(pipeline) else None
    found = run(skl2onnx.to_onnx(pipeline, X[:1], options=options), X)
    np.testing.assert_allclose(found[0].ravel(), pipeline.predict(X), rtol=1e-6)
    if options:
        probabilities = pd.DataFrame(found[1]).to_numpy()
        np.testing.assert_allclose(probabilities, pipeline.predict_proba(X), atol=1e-5)
