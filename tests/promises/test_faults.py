"""Interrupts, lack of memory, and a machine on which nothing can be written."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import gbdt_sk
from gbdt_sk import warm_up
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
    from gbdt_sk._backends.cpu.runtime.jit import Kernel
    signal.signal(signal.SIGINT, signal.default_int_handler)
    compile, finished = Kernel._compile, []
    def interrupted(kernel):
        Kernel._compile = compile
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.2)
        finished.append(True)
        return compile(kernel)
    Kernel._compile = interrupted
    try:
        regressor(n_estimators=3).fit(X, y)
    except KeyboardInterrupt:
        print(finished, threading.active_count(), regressor(n_estimators=3).fit(X, y).n_iter_)
    """
    assert processes.run_script(script) == "[True] 1 3"


def test_a_damaged_kernel_cache_is_repaired(tmp_path):
    script = """
    from gbdt_sk._backends.cpu.losses import loss_kernel
    from gbdt_sk._losses import loss_types
    kernels = [loss_kernel(loss_types()[name]().kernel) for name in ("squared_error", "huber")]
    print(kernels[0].address > 0, kernels[0]._compiled.cache_hits)
    """
    assert processes.run_script(script, NUMBA_CACHE_DIR=str(tmp_path)) == "True 0"
    (entry,) = tmp_path.rglob("*.nbc")
    entry.write_bytes(entry.read_bytes()[:100])
    runs = [processes.run_script(script, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert runs == ["True 0", "True 1"]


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
    shutil.copytree(source, installed, ignore=shutil.ignore_patterns("__pycache__"))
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
    # Every kernel is compiled afresh, which is quicker with no optimisation.
    assert run_script(script, before=before, cwd=working, HOME=str(home), NUMBA_OPT="0") == "True"
    assert set(tmp_path.rglob("*")) == files


@pytest.mark.parametrize("is_terminal", [True, False])
def test_compiling_is_announced_once_and_only_on_a_terminal(is_terminal, tmp_path):
    script = f"""
    import io
    from gbdt_sk._backends.cpu.losses import loss_kernel
    from gbdt_sk._losses import loss_types
    kernels = [loss_kernel(loss_types()[name]().kernel) for name in ("squared_error", "huber")]
    sys.stderr = said = type("Stream", (io.StringIO,), {{"isatty": lambda _: {is_terminal}}})()
    kernels[0].address, kernels[1].address
    print(said.getvalue().count("compiling"))
    """
    runs = [processes.run_script(script, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert runs == ["1" if is_terminal else "0", "0"]


def test_nothing_is_compiled_after_a_warm_up():
    warm_up()
    script = """
    import numba
    from scipy.sparse import csr_array
    from gbdt_sk import GBDTRanker, LinearBooster
    numba.cfunc = None
    trees = GBDTRanker(n_estimators=1), regressor(loss="quantile", n_estimators=1)
    for model in (*trees, LinearBooster()):
        print(model.fit(csr_array(X), y).predict(X[:1]).shape)
    """
    assert processes.run_script(script).split() == ["(1,)"] * 3
