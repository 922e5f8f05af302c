"""The device is explicit, and a model belongs to none."""

import logging
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from gbdt_sk._backends.cuda.runtime.probe import check_capability
from gbdt_sk.exceptions import DeviceError, DeviceFallbackWarning
from tests.compare import assert_same_bits, outputs
from tests.tables import numbers

X, Y = numbers(500, 4)
WATCH_IMPORTS = """
import sys
class Watch:
    def find_spec(self, name, *rest):
        if name.startswith("cupy"):
            print("imported", name)
sys.meta_path.insert(0, Watch())
"""
LIFE_CYCLE = """
import pickle, joblib
from sklearn.base import clone
model = classifier(n_estimators=3).fit(X, y > 1)
model.predict(X), model.score(X, y > 1)
if hasattr(model, "apply"):
    model.apply(X), list(model.staged_predict_proba(X))
for device in ("cpu", "cuda"):
    model.set_params(device=device)
    repr(clone(model)), model._repr_html_(), model.feature_importances_
    pickle.loads(pickle.dumps(model))
    joblib.dump(model, "model.joblib"), joblib.load("model.joblib")
    model.save_model("model.json"), load_model("model.json", device=device)
load_model("model.json").predict(X)
"""


def test_the_cpu_never_looks_for_cupy(tmp_path, run_script):
    assert run_script(LIFE_CYCLE, before=WATCH_IMPORTS, cwd=tmp_path) == ""


@pytest.mark.gpu
def test_the_cpu_never_initialises_cuda(tmp_path, run_script):
    ask_driver = """
import ctypes
print(ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())))
"""
    not_initialised = "3"
    assert run_script(LIFE_CYCLE + ask_driver, cwd=tmp_path) == not_initialised


def fake_cupy(count=1, status=None):
    def device_count():
        if status is not None:
            error = RuntimeError(f"CUDA error {status}")
            error.status = status
            raise error
        return count

    runtime = SimpleNamespace(getDeviceCount=device_count, getDevice=lambda: 0)
    return SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr("gbdt_sk._backends.cuda.runtime.probe._initialised_in", set())
    return lambda cupy: monkeypatch.setitem(sys.modules, "cupy", cupy)


NO_SUCH_GPU = {
    "no CuPy": (None, "cuda", "needs CuPy.*cuda12"),
    "no driver": (fake_cupy(status=35), "cuda", "No usable NVIDIA driver"),
    "no such ordinal": (fake_cupy(count=2), "cuda:2", "cuda:2.*out of range.*2 GPU"),
}


@pytest.mark.parametrize(("cupy", "name", "cause"), NO_SUCH_GPU.values(), ids=NO_SUCH_GPU)
def test_fit_never_falls_back(machine, cupy, name, cause, regressor):
    machine(cupy)
    model = regressor(device=name)
    with pytest.raises(DeviceError, match=cause):
        model.fit(X, Y)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize(("cupy", "name", "cause"), NO_SUCH_GPU.values(), ids=NO_SUCH_GPU)
def test_prediction_falls_back_with_one_warning(machine, cupy, name, cause, classifier):
    model = classifier(n_estimators=3).fit(X, Y > 1)
    expected = outputs(model, X)
    saved = pickle.dumps(model.set_params(device=name))
    machine(cupy)
    moved = pickle.loads(saved)
    with pytest.warns(DeviceFallbackWarning, match=cause) as caught:
        assert_same_bits(outputs(moved, X), expected)
    assert [warning.filename.endswith("compare.py") for warning in caught] == [True]
    assert moved.device == name
    assert_same_bits(outputs(pickle.loads(saved).set_params(device="cpu"), X), expected)


@pytest.mark.parametrize(
    ("capability", "cuda_version", "cause"),
    [
        ("61", 12_090, r"6\.1; 7\.0 is needed"),
        ("70", 13_000, "CUDA 13 no longer.*Uninstall cupy-cuda13x.*cuda12"),
        ("70", 12_090, None),
        ("75", 13_000, None),
    ],
)
def test_an_old_gpu_is_told_what_it_needs(machine, capability, cuda_version, cause):
    cupy = fake_cupy()
    cupy.cuda.Device = lambda ordinal: SimpleNamespace(compute_capability=capability)
    cupy.cuda.runtime.runtimeGetVersion = lambda: cuda_version
    machine(cupy)
    with pytest.raises(DeviceError, match=cause) if cause else nullcontext():
        check_capability(0)


def test_eight_threads_share_the_one_warning(machine, regressor):
    model = regressor(n_estimators=3).fit(X, Y).set_params(device="cuda")
    machine(None)
    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(8) as pool:
        warnings.simplefilter("always")
        list(pool.map(model.predict, [X] * 32))
    assert len(caught) == 1


def test_cuda_that_others_initialised_before_a_fork_is_explained(machine, regressor):
    machine(fake_cupy(status=3))
    with pytest.raises(DeviceError, match=r"spawn.*loky"):
        regressor(device="cuda").fit(X, Y)


@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_gpu_input_on_the_cpu_is_an_error_that_says_so(name, regressor):
    on_gpu = SimpleNamespace(__cuda_array_interface__={})
    with pytest.raises(ValueError, match=f'{name} is on a GPU.*device="cuda"'):
        regressor().fit(**{"X": X, "y": Y, name: on_gpu})


def test_the_device_is_logged(device, caplog, regressor):
    with caplog.at_level(logging.INFO, "gbdt_sk"):
        regressor(n_estimators=1, device=device, n_jobs=3).fit(X, Y)
    name = {"cpu": "cpu", "cuda": "cuda:0"}[device]
    assert caplog.record_tuples == [
        ("gbdt_sk", logging.INFO, f"Using device {name}, with up to 3 thread(s).")
    ]
