"""Interrupts, lack of memory, and a machine on which nothing can be written."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import gbdt_sk
from tests import processes

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and /proc")


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_stops_a_fit_within_a_round(device, run_script):
    script = f"""
    import os, signal, threading
    from gbdt_sk._training import boosting
    model = regressor(n_estimators=3, n_jobs=3, device="{device}").fit(X, y)
    expected, n_threads = model.predict(X), threading.active_count()

    started, round_keys = [], boosting.round_keys
    boosting.round_keys = lambda *args: (started.append(1) or keys for keys in round_keys(*args))
    def interrupt():
        global sent_in
        while len(started) < 20:
            threading.Event().wait(0.001)
        os.kill(os.getpid(), signal.SIGINT)
        sent_in = len(started)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = threading.Thread(target=interrupt)
    thread.start()
    try:
        model.set_params(n_estimators=10**7).fit(X, -y)
    except KeyboardInterrupt:
        thread.join()
    assert len(started) <= sent_in + 1
    assert threading.active_count() == n_threads
    assert np.array_equal(model.predict(X), expected)
    print(np.array_equal(model.set_params(n_estimators=3).fit(X, y).predict(X), expected))
    """
    assert run_script(script) == "True"


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_never_lands_inside_the_compiler():
    script = """
    import os, signal, threading, time
    from gbdt_sk._backends.cpu.runtime import Kernel
    signal.signal(signal.SIGINT, signal.default_int_handler)
    load, finished = Kernel._load, []
    def interrupted(*arguments):
        Kernel._load = load
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.2)
        finished.append(True)
        return load(*arguments)
    Kernel._load = interrupted
    try:
        regressor(n_estimators=3).fit(X, y)
    except KeyboardInterrupt:
        print(finished, threading.active_count(), regressor(n_estimators=3).fit(X, y).n_iter_)
    """
    assert processes.run_script(script) == "[True] 1 3"


@on_linux
def test_running_out_of_host_memory(run_script):
    script = """
    import resource, threading
    model = regressor(n_estimators=3, n_jobs=2).fit(X, y)
    expected = model.predict(X)
    huge = np.broadcast_to(np.float32(1), (500_000, 3000))
    in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + (1 << 30), -1))
    try:
        model.fit(huge, np.zeros(len(huge)))
    except MemoryError as error:
        print(error)
    assert threading.active_count() == 1
    assert np.array_equal(model.predict(X), expected)
    assert np.array_equal(model.fit(X, y).predict(X), expected)
    """
    assert re.search(r"allocate [\d.]+ GiB", run_script(script))


@on_linux
def test_thirty_kept_models_leave_host_memory_flat(device, run_script):
    script = f"""
    import ctypes, gc, resource
    # With a fixed M_MMAP_THRESHOLD, malloc returns large blocks instead of keeping some for reuse.
    assert ctypes.CDLL(None).mallopt(-3, 65536)
    gc.disable()
    X, y = np.tile(X, (25, 1)), np.tile(y, 25)
    kept, resident = [], []
    for _ in range(30):
        kept.append(regressor(n_estimators=2, device="{device}").fit(X, y))
        kept[-1].predict(X)
        resident.append(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
    print(min(resident[-5:]) - max(resident[:5]))
    """
    growth = int(run_script(script))
    assert growth < 10 << 20  # what a leak of 2 bytes a row comes to


@on_linux
def test_it_works_where_nothing_can_be_written(device, tmp_path, run_script):
    # Even root cannot make a folder where a file is, or inside one.
    installed, working = tmp_path / "site" / "gbdt_sk", tmp_path / "work"
    source = Path(gbdt_sk.__file__).parent
    shutil.copytree(source, installed, ignore=shutil.ignore_patterns("__pycache__", "compiled"))
    for package in list(installed.rglob("__init__.py")):
        (package.parent / "__pycache__").touch()
    working.mkdir()
    home = tmp_path / "home"
    home.touch()
    files = set(tmp_path.rglob("*"))
    script = f"""
    import gbdt_sk
    assert gbdt_sk.__file__.startswith({str(installed)!r})
    print(regressor(n_estimators=20, device="{device}").fit(X, y).score(X, y) > 0.9)
    """
    before = f"""
import os, sys
sys.path.insert(0, {str(installed.parent)!r})
for name in ("NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "XDG_CACHE_HOME"):
    os.environ.pop(name, None)
"""
    # Every kernel is compiled afresh, so this also shows that numba's switch does not stop that.
    environment = {"HOME": str(home), "NUMBA_DISABLE_JIT": "1"}
    assert run_script(script, before=before, cwd=working, **environment) == "True"
    assert set(tmp_path.rglob("*")) == files
