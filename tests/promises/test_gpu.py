"""What only a real GPU can show: its input, and the state that a call leaves behind."""

import gc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import clone

from gbdt_sk import GBDTClassifier, GBDTRegressor
from gbdt_sk.exceptions import DeviceError
from tests import processes
from tests.compare import assert_same_bits, assert_same_model, outputs
from tests.configurations import TABLES
from tests.tables import mixed_frame, numbers, to_classes, uniform

pytestmark = pytest.mark.gpu

X, Y = numbers(5000, 8)


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def make(regressor):
    return lambda device="cuda", **params: regressor(
        **{"n_estimators": 5, "device": device} | params
    )


def through_interface(cupy, array):
    array = cupy.asarray(array)
    return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__, owner=array)


def through_torch(_, array):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(np.repeat(array, 2, axis=-1), device="cuda", requires_grad=True)
    return tensor[..., ::2]


FORMS = {
    "cupy": lambda cupy, array: cupy.asarray(array),
    "fortran": lambda cupy, array: cupy.asarray(np.asfortranarray(array)),
    "reversed": lambda cupy, array: cupy.asarray(array[::-1].copy())[::-1],
    "interface": through_interface,
    "torch": through_torch,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_gpu_input_gives_the_bits_of_host_input(cupy, form):
    table, y = TABLES["edges"]()
    table[:, 4] = np.floor(table[:, 4] * 3)
    table[::9, 4] = np.nan
    host = [table, to_classes(y, 3) * 1.0, np.floor(uniform(0, len(y)) * 3)]
    on_gpu = [form(cupy, array) for array in host]
    params = {"n_estimators": 5, "early_stopping": True, "categorical_features": [4]}
    model = GBDTClassifier(device="cuda", **params).fit(*on_gpu)
    expected = GBDTClassifier(**params).fit(*host)
    assert_same_model(model, expected)
    assert_same_bits(outputs(model, on_gpu[0]), outputs(expected, table))
    assert model.score(*on_gpu) == expected.score(*host)
    assert np.array_equal(list(model.staged_predict(on_gpu[0]))[-1], expected.predict(table))


@pytest.mark.parametrize(
    "classes",
    [np.array([0, 1]), np.float32([1, 7, 255]), np.int8([-1, 1]), np.array([0, 256]), [0.0, 1e10]],
)
def test_many_labels_on_the_gpu_keep_their_values_and_type(cupy, classes):
    table = uniform(0, 300_000, 1)
    y = np.asarray(classes)[(table[:, 0] * len(classes)).astype(int)]
    on_gpu = cupy.asarray(y)
    model = GBDTClassifier(n_estimators=2, device="cuda")
    model.fit(table, on_gpu, X_val=table, y_val=on_gpu)
    np.testing.assert_array_equal(model.classes_, classes, strict=True)
    assert_same_model(model, GBDTClassifier(n_estimators=2).fit(table, y, X_val=table, y_val=y))
    with pytest.raises(ValueError, match="continuous"):
        model.fit(table, on_gpu % 2 + 0.5)


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.int64, np.bool_])
def test_gpu_input_of_other_types(cupy, dtype, make):
    table = np.floor(X * 2).astype(dtype)
    assert_same_model(make().fit(cupy.asarray(table), Y), make("cpu").fit(table, Y))


@pytest.mark.parametrize("form", ["cupy", "fortran", "reversed"])
def test_cuts_from_a_sample_of_gpu_input(cupy, form):
    X, y = numbers(150_000, 5)
    params = {"preset": "plain", "n_estimators": 2, "early_stopping": True}
    on_gpu = GBDTRegressor(device="cuda", **params).fit(FORMS[form](cupy, X), y)
    assert_same_model(on_gpu, GBDTRegressor(**params).fit(X, y))


def test_input_that_another_stream_is_still_writing(cupy, make):
    late_copy = cupy.RawKernel(
        """extern "C" __global__ void late_copy(const double *from, double *to, int count) {
            for (long long start = clock64(); clock64() - start < 1000000000;);
            for (int i = threadIdx.x; i < count; i += blockDim.x) to[i] = from[i];
        }""",
        "late_copy",
    )
    expected = make().fit(X, Y)
    source, table = cupy.asarray(X), cupy.zeros(X.shape)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as other:
        late_copy((1,), (256,), (source, table, np.int32(X.size)))
    assert not other.done
    assert_same_model(make().fit(table, Y), expected)


@pytest.mark.parametrize("n_jobs", [1, 5])
def test_host_tables_go_up_in_blocks(n_jobs, monkeypatch, make):
    monkeypatch.setattr("gbdt_sk._backends.cuda.tables._STAGED_BYTES", 4096)
    frame, frame_y = mixed_frame(1500)
    for table, y in [(X, Y), (frame.drop(columns="x7"), frame_y)]:
        model, expected = make(n_jobs=n_jobs).fit(table, y), make("cpu").fit(table, y)
        assert_same_model(model, expected)
        assert np.array_equal(model.predict(table), model.set_params(device="cpu").predict(table))


def stages_of(model):
    return model.staged_predict(X) if hasattr(model, "apply") else map(model.predict, [X])


def fail_on_the_device(model):
    """Return the error of a fit that fails only once its arrays are on the device."""
    is_forest = hasattr(model, "apply")
    failing = clone(model).set_params(learning_rate=1e60 if is_forest else 1)
    with pytest.raises(ValueError, match=r"diverged|infinity") as caught:
        failing.fit(X if is_forest else X * np.inf, Y)
    return caught.value


def test_the_callers_stream_and_allocator_are_left_alone(cupy, make):
    def refuse(size):
        raise AssertionError("the caller's allocator was used")

    def state():
        return cupy.cuda.Device().id, cupy.cuda.get_current_stream(), cupy.cuda.get_allocator()

    with cupy.cuda.Stream(), cupy.cuda.using_allocator(refuse):
        before = state()
        model = make().fit(X, Y, 1 + uniform(0, len(Y)))
        assert state() == before
        for _ in stages_of(model):
            assert state() == before
        fail_on_the_device(model)
        assert state() == before


def test_no_device_memory_outlives_a_call(cupy, monkeypatch, make):
    pools = []

    def make_pool(new_pool=cupy.cuda.MemoryPool):
        pools.append(new_pool())
        return pools[-1]

    monkeypatch.setattr(cupy.cuda, "MemoryPool", make_pool)
    gc.disable()  # nothing may wait for the collector
    try:
        model = make().fit(X, Y, X_val=X, y_val=Y)
        stages = stages_of(model)
        outputs(model, X), next(stages)
        error = fail_on_the_device(model)
        assert error.__traceback__
        assert len(pools) >= 4
        assert not any(pool.total_bytes() for pool in pools)
    finally:
        gc.enable()


def test_the_forest_kept_for_single_rows_goes_with_its_estimator(cupy, monkeypatch):
    pools, model = [], GBDTClassifier(n_estimators=5).fit(X, Y > 1)

    def make_pool(new_pool=cupy.cuda.MemoryPool):
        pools.append(new_pool())
        return pools[-1]

    monkeypatch.setattr(cupy.cuda, "MemoryPool", make_pool)
    expected = model.predict_proba(X[:64])
    model.set_params(device="cuda").predict(X[:1])
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(model.predict_proba, np.split(X[:64], 64)))
    np.testing.assert_array_equal(np.concatenate(found), expected)
    (pool,) = pools
    assert 0 < pool.used_bytes() < 1 << 20
    del model
    assert pool.used_bytes() == 0


def test_running_out_of_gpu_memory(cupy, monkeypatch, make):
    model = make().fit(X, Y)
    expected = model.predict(X)
    with monkeypatch.context() as patch:
        pool = cupy.cuda.MemoryPool()
        pool.set_limit(size=1 << 19)
        patch.setattr(cupy.cuda, "MemoryPool", lambda: pool)
        with pytest.raises(MemoryError, match=r"GPU 0.*[\d,]+ bytes"):
            model.fit(X, -Y)
        assert pool.total_bytes() == 0
    assert np.array_equal(model.predict(X), expected)
    assert np.array_equal(model.fit(X, Y).predict(X), expected)


def test_threads_train_and_predict_at_once(make):
    def work(seed):
        return make(n_estimators=40, random_state=seed).fit(X, Y).predict(X)

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(work, range(8)))
    assert np.array_equal(found, [work(seed) for seed in range(8)])


def test_an_ordinal_is_checked(cupy, make):
    assert_same_model(make("cuda:0").fit(X, Y), make("cpu").fit(X, Y))
    with pytest.raises(DeviceError, match="out of range"):
        make(f"cuda:{cupy.cuda.runtime.getDeviceCount()}").fit(X, Y)


def test_a_hidden_gpu_is_explained():
    script = """
    try:
        regressor(device="cuda").fit(X, y)
    except DeviceError as error:
        print(error)
    """
    assert "CUDA_VISIBLE_DEVICES" in processes.run_script(script, CUDA_VISIBLE_DEVICES="")


@pytest.mark.parametrize(
    "first_use", ["regressor(n_estimators=1, device='cuda').fit(X, y)", "cupy.zeros(1)"]
)
def test_a_forked_child_is_told_to_spawn(first_use, run_script):
    script = f"""
    import os, cupy
    {first_use}
    if not os.fork():
        try:
            regressor(device="cuda").fit(X, y)
        except DeviceError as error:
            print(error, regressor(n_estimators=2).fit(X, y).n_iter_, flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
    """
    said = run_script(script, PYTHONWARNINGS="ignore::DeprecationWarning")
    assert "spawn" in said
    assert "loky" in said
    assert said.endswith(" 2")
