"""No global state: threads, processes and thread settings change nothing."""

import os
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

from gbdt_sk import GBDTRegressor
from gbdt_sk._backends import count_threads
from tests import processes
from tests.tables import numbers

X, Y = numbers(8000, 16)
# From 3.12, Python warns of a fork beside threads.
ALLOW_FORKS = """
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)
"""


def fit_and_predict(regressor, n_jobs):
    return regressor(n_estimators=20, n_jobs=n_jobs).fit(X, Y).predict(X)


@pytest.fixture(scope="module")
def expected(regressor):
    return fit_and_predict(regressor, 1)


def test_concurrent_fits_with_different_thread_counts(expected, regressor):
    with ThreadPoolExecutor(5) as pool:
        found = list(pool.map(fit_and_predict, [regressor] * 10, [1, 2, 3, 5, 64] * 2))
    assert np.array_equal(found, [expected] * 10)


def test_eight_threads_predict_with_one_model(expected, device, regressor):
    model = regressor(n_estimators=20, n_jobs=3, device=device).fit(X, Y)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(model.predict, [X] * 24))
    assert np.array_equal(found, [expected] * 24)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_joblib_backends_after_use_in_the_parent(backend, run_script):
    script = f"""
    from joblib import Parallel, delayed
    model = regressor(n_estimators=20, n_jobs=3).fit(X, y)
    expected = model.predict(X)
    def work(model, X, y):
        return model.predict(X), model.fit(X, y).predict(X)
    found = Parallel(2, "{backend}")(delayed(work)(model, X, y) for _ in range(4))
    print(np.array_equal(found, [[expected] * 2] * 4))
    """
    assert run_script(script) == "True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_is_fitting(run_script):
    script = """
    import os, threading
    def work():
        return regressor(n_estimators=20, n_jobs=3).fit(X, y).predict(X)
    expected, done = work(), threading.Event()
    def keep_working():
        while not done.is_set():
            work()
    thread = threading.Thread(target=keep_working)
    thread.start()
    for _ in range(4):
        if not os.fork():
            os._exit(0 if np.array_equal(work(), expected) else 1)
        print(os.wait()[1], end="", flush=True)
    done.set()
    """
    assert run_script(ALLOW_FORKS + script) == "0000"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_prepares_a_model_to_predict():
    script = """
    import os, signal, threading
    from gbdt_sk._predict.packing import PackedForest
    model = regressor(n_estimators=3).fit(X, y)
    preparing, forked, prepare = threading.Event(), threading.Event(), PackedForest.__init__
    def prepare_slowly(*arguments):
        PackedForest.__init__ = prepare
        preparing.set()
        forked.wait()
        prepare(*arguments)
    PackedForest.__init__ = prepare_slowly
    threading.Thread(target=model.predict, args=[X]).start()
    preparing.wait()
    if not os.fork():
        signal.alarm(120)
        os._exit(len(model.predict(X)) - len(X))
    forked.set()
    print(os.wait()[1])
    """
    assert processes.run_script(ALLOW_FORKS + script) == "0"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    ("lock", "is_interrupted"), [("global_compiler_lock", False), ("_lock", False), ("_lock", True)]
)
def test_a_fork_while_another_thread_is_compiling(lock, is_interrupted):
    script = f"""
    import os, signal, threading, time
    from numba.core.compiler_lock import global_compiler_lock
    from gbdt_sk._backends.cpu.runtime.kernel import _lock
    signal.signal(signal.SIGINT, signal.default_int_handler)
    compiling, forking = threading.Event(), threading.Event()
    os.register_at_fork(before=forking.set)
    def compile_slowly():
        with {lock}:
            compiling.set(), forking.wait(), time.sleep(0.5)
            if {is_interrupted}:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.2)
    threading.Thread(target=compile_slowly).start()
    compiling.wait()
    if not os.fork():
        signal.alarm(120)
        with global_compiler_lock:  # as compiling would, were the kernels not cached
            pass
        os._exit(regressor(n_estimators=3).fit(X, y).n_iter_ - 3)
    print(os.wait()[1])
    """
    assert processes.run_script(ALLOW_FORKS + script) == "0"


def test_thread_settings_are_neither_heeded_during_a_fit_nor_changed(run_script):
    script = """
    import os, threading, numba, threadpoolctl
    def work():
        return regressor(n_estimators=200).fit(X, y).predict(X)
    def settings():
        pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        return pools, dict(os.environ)
    before = settings()
    expected = work()
    assert settings() == before
    try:
        print("numba started", numba.threading_layer())
    except ValueError:
        pass

    found = []
    thread = threading.Thread(target=lambda: found.append(work()))
    thread.start()
    count = 0
    while thread.is_alive() or count < 2:
        count += 1
        os.environ["OMP_NUM_THREADS"] = os.environ["NUMBA_NUM_THREADS"] = str(count % 7 + 1)
        numba.set_num_threads(count % numba.config.NUMBA_NUM_THREADS + 1)
        threadpoolctl.threadpool_limits(count % 5 + 1)
    print(np.array_equal(found, [expected]))
    """
    assert run_script(script) == "True"


@pytest.mark.parametrize(
    ("n_jobs", "omp", "numba", "count"),
    [
        (None, "", "", 8),
        (None, "4,2", "6", 4),
        (None, "64", "3", 3),
        (None, "many", "0", 8),
        (5, "1", "1", 5),
        (-1, "1", "1", 8),
        (-3, "", "", 6),
        (-99, "", "", 1),
    ],
)
def test_n_jobs(n_jobs, omp, numba, count, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    monkeypatch.setenv("NUMBA_NUM_THREADS", numba)
    assert count_threads(n_jobs) == count


@pytest.mark.parametrize(("shape", "started"), [((1000, 16), 0), ((6000, 20), 4)])
def test_small_fits_start_no_threads_and_none_is_left(shape, started, monkeypatch):
    GBDTRegressor(n_estimators=1, n_jobs=5).fit(*numbers(*shape))  # compiling takes a thread too
    threads, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda self: (threads.append(self), start(self)))
    GBDTRegressor(n_estimators=3, n_jobs=5, verbose=1).fit(*numbers(*shape))
    assert len(threads) == started
    assert not any(thread.is_alive() for thread in threads)


def test_a_round_under_way_does_not_hold_the_stopping_run_during_the_refit():
    X, y = numbers(100_000, 8)
    params = {"learning_rate": 1, "n_iter_no_change": 2, "early_stopping": True, "refit": True}

    def peak(n_jobs):
        model = GBDTRegressor(preset="plain", n_jobs=n_jobs, **params).fit(X, y)
        tracemalloc.start()
        try:
            model.fit(X, y)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2) < 1.15 * peak(1)


def test_a_fit_goes_on_when_no_thread_can_start(expected, monkeypatch, regressor):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert np.array_equal(fit_and_predict(regressor, 5), expected)


def test_a_thread_can_fit_after_the_main_thread_has_ended(device, run_script):
    script = f"""
    import threading
    X, y = np.tile(X, (140, 1)), np.tile(y, 140)
    def work():
        threading.main_thread().join()
        print(regressor(n_estimators=2, n_jobs=2, device="{device}").fit(X, y).n_iter_)
    regressor(n_estimators=1, device="{device}").fit(X[:99], y[:99])
    threading.Thread(target=work).start()
    """
    assert run_script(script) == "2"


def test_a_model_outlives_the_thread_that_made_it(device, run_script):
    script = f"""
    import threading
    made = []
    def work():
        model = regressor(n_estimators=9, device="{device}").fit(X, y)
        made.extend([model, model.predict(X)])
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    print(np.array_equal(made[0].predict(X), made[1]))
    """
    assert run_script(script) == "True"


@pytest.mark.parametrize(
    "call", ["model.set_params(n_estimators=10**7).fit(X, y)", "model.predict(X)"]
)
def test_the_interpreter_exits_cleanly_with_daemon_threads_at_work(call, device, run_script):
    script = f"""
    import threading, time
    ready = threading.Barrier(3)
    def work():
        model = regressor(n_estimators=30, n_jobs=2, device="{device}").fit(X, y)
        model.predict(X)
        ready.wait()
        while True:
            {call}
    for _ in range(2):
        threading.Thread(target=work, daemon=True).start()
    ready.wait()
    time.sleep(0.3)
    print("leaving")
    """
    assert run_script(script) == "leaving"
