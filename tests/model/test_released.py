"""Saved models keep opening, whichever device wrote them and whichever reads them."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import joblib
import pytest

from gbdt_sk import GBDTClassifier, GBDTRegressor, load_model
from gbdt_sk._model.document import FORMAT_VERSION
from gbdt_sk.callbacks import Checkpoint
from gbdt_sk.exceptions import DeviceFallbackWarning
from tests.compare import assert_same_forest
from tests.model.released import FRAME, LABELS, MODELS, Y, describe, fit
from tests.tables import to_classes

FIXTURES = Path(__file__).with_name("fixtures")
FIRST_VERSIONS = {"encoded": 2, "joint": 3, "named": 4, "folds": 4, "vectors": 5, "derived": 6}
FIRST_VERSIONS |= {"long": 7, "normal": 8, "cox": 8, "aft": 8, "forests": 8, "linear-leaves": 8}
WRITTEN = [
    (version, name)
    for name in MODELS
    for version in range(FIRST_VERSIONS.get(name, 1), FORMAT_VERSION + 1)
]
OPENERS = {
    "json": load_model,
    "pickle": lambda path: pickle.loads(path.read_bytes()),
    "joblib": joblib.load,
}


def assert_as_written(estimator, folder, name):
    expected = json.loads((FIXTURES / folder / f"{name}.expected").read_text())
    assert describe(estimator) == expected


@pytest.mark.parametrize(("version", "name"), WRITTEN)
@pytest.mark.parametrize("writer", ["cpu", "cuda"])
@pytest.mark.parametrize("form", OPENERS)
def test_every_fixture_opens(version, name, writer, form, device):
    folder = f"format-{version}-{writer}"
    estimator = OPENERS[form](FIXTURES / folder / f"{name}.{form}")
    assert_as_written(estimator.set_params(device=device), folder, name)


@pytest.mark.parametrize(("version", "name"), WRITTEN)
def test_a_gpu_pickle_predicts_where_there_is_no_cupy(version, name, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    folder = f"format-{version}-cuda"
    estimator = OPENERS["pickle"](FIXTURES / folder / f"{name}.pickle")
    with pytest.warns(DeviceFallbackWarning):
        assert_as_written(estimator, folder, name)


@pytest.mark.parametrize(("version", "name"), WRITTEN)
def test_both_devices_wrote_the_same_file(version, name, tmp_path):
    cpu, cuda = (FIXTURES / f"format-{version}-{each}/{name}.json" for each in ("cpu", "cuda"))
    assert cpu.read_bytes() == cuda.read_bytes()
    # Their pickles differ in the device, which must leave no trace in a file saved today.
    for path in (cpu, cuda):
        OPENERS["pickle"](path.with_suffix(".pickle")).save_model(tmp_path / path.parent.name)
    load_model(cpu).save_model(tmp_path / "reopened")
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1
    assert_as_written(load_model(tmp_path / "reopened"), cpu.parent.name, name)


@pytest.mark.parametrize("name", MODELS)
def test_each_device_still_writes_that_file(name, device, tmp_path):
    fit(name, device).save_model(tmp_path / "model.json")
    released = FIXTURES / f"format-{FORMAT_VERSION}-cpu" / f"{name}.json"
    assert (tmp_path / "model.json").read_bytes() == released.read_bytes()


def test_a_format_1_model_goes_on_without_the_later_techniques():
    model = load_model(FIXTURES / "format-1-cpu" / "multiclass.json")
    model.set_params(warm_start=True, n_estimators=5).fit(FRAME, LABELS)
    assert (model.n_iter_, model.resolved_params_["random_cuts"]) == (5, 0)


def test_a_format_2_model_goes_on_without_joint_effects():
    model = load_model(FIXTURES / "format-2-cpu" / "encoded.json")
    model.set_params(warm_start=True, n_estimators=5).fit(FRAME, LABELS)
    assert (model.n_iter_, model.resolved_params_["target_encoding_joint"]) == (5, False)


def test_a_format_3_checkpoint_is_resumed(tmp_path):
    path, rounds = shutil.copy(FIXTURES / "format-3-checkpoint.json", tmp_path), []
    params = {"preset": "plain", "n_estimators": 5, "max_depth": 2, "max_bin": 16}
    resumed = GBDTRegressor(callbacks=[Checkpoint(path, resume=True), rounds.append], **params)
    assert_same_forest(resumed.fit(FRAME, Y), GBDTRegressor(**params).fit(FRAME, Y))
    assert len(rounds) == 3


def test_a_format_4_checkpoint_of_folds_is_resumed(tmp_path):
    path, rounds = shutil.copy(FIXTURES / "format-4-checkpoint.json", tmp_path), []
    params = {"cv": 2, "refit": False, "n_estimators": 5, "max_depth": 2, "max_bin": 16}
    labels = to_classes(Y, 6)  # today's default would give these vector leaves
    resumed = GBDTClassifier(callbacks=[Checkpoint(path, resume=True), rounds.append], **params)
    as_then = GBDTClassifier(multi_strategy="one_output_per_tree", **params)
    as_then.set_params(random_cuts=0.95, colsample_bynode=1)
    assert_same_forest(resumed.fit(FRAME, labels), as_then.fit(FRAME, labels))
    assert len(rounds) == 3
