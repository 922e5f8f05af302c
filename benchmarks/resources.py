"""Threads, searches, starting up, memory, and how costs grow. It needs Linux."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from joblib.externals.loky import ProcessPoolExecutor, get_reusable_executor
from sklearn.model_selection import GridSearchCV
from workloads import Workload, beside_fastest_peer, make_models, make_ours, make_table, take_turns

TALL = Workload(1_000_000, 28, 20)
_TIMED = """
import sys, time, sklearn.datasets
{before}
X, y = sklearn.datasets.load_{table}(return_X_y=True)
start = time.perf_counter()
import gbdt_sk
{work}
print(time.perf_counter() - start)
"""
_FIRST_USE = """
model = gbdt_sk.GBDTClassifier().fit(X, y)
model.predict_proba(X), model.shap_values(X), model.save_model(sys.argv[1])
"""
_SERVING = "gbdt_sk.load_model(sys.argv[1]).predict_proba(X)"
_START_CUPY = "import cupy; cupy.empty(1)"
_FIRST_LESS_SECOND = """
gbdt_sk.GBDTClassifier(device="cuda").fit(X, y)
second = time.perf_counter()
gbdt_sk.GBDTClassifier(device="cuda").fit(X, y)
start += 2 * (time.perf_counter() - second)
"""


def threads(device: str, repeats: int) -> Iterator[str]:
    if device != "cpu":
        return
    n_cores = joblib.cpu_count()
    for work in (replace(TALL, rows=300_000), Workload(5000, 20, 200)):
        X, y = make_table(work, work.rows)
        make_ours(work, device).fit(X, y)
        counts = {"right": n_cores, "many": 8 * n_cores, "half": max(n_cores // 2, 1)}
        fits = {
            key: partial(make_ours(work, device).set_params(n_jobs=n).fit, X, y)
            for key, n in counts.items()
        }
        idle = take_turns(fits, max(repeats, 3))
        with ExitStack() as stack:
            for _ in range(n_cores // 2):
                other = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
                stack.callback(other.kill)
            busy = take_turns(fits, max(repeats, 3))
        yield (
            f"{work.rows:,} rows: 8 threads a core take {idle['many'] / idle['right']:.2f} times "
            f"as long as one. With half the cores busy, a thread for every core takes "
            f"{busy['right'] / busy['half']:.2f} times as long as one for each free core."
        )


def grid_search(device: str, repeats: int) -> Iterator[str]:
    if device != "cpu":
        return
    work = Workload(20_000, 30, 100)
    X, y = make_table(work, work.rows)
    grid = {"learning_rate": [0.03, 0.06, 0.1, 0.15, 0.2, 0.3], "max_depth": [3, 4, 5, 6]}

    def search(model: Any) -> None:
        GridSearchCV(model, grid, cv=5, n_jobs=-1, refit=False, error_score="raise").fit(X, y)
        get_reusable_executor().shutdown()  # each library pays for starting the workers

    models = make_models(work, device)
    models["LightGBM"].set_params(n_jobs=1)  # it ignores the limit that joblib gives its workers
    make_ours(work, device).fit(X, y).predict(X)
    seconds = take_turns({name: partial(search, model) for name, model in models.items()}, 1)
    yield f"Grid search, 24 x 5 fits of 20,000 x 30: {beside_fastest_peer(seconds)[1]}"


def start(device: str, repeats: int) -> Iterator[str]:
    """It measures gbdt_sk as it is installed: from a wheel, or editable."""

    def seconds(work: str, cache: str, count: int = 1, table: str = "breast_cancer") -> float:
        before = "" if device == "cpu" else _START_CUPY
        folders = {"NUMBA_CACHE_DIR": cache, "CUPY_CACHE_DIR": cache, "CUDA_CACHE_PATH": cache}
        script = _TIMED.format(before=before, table=table, work=work)
        command = [sys.executable, "-P", "-c", script, str(Path(cache, "model.json"))]
        runs = [
            subprocess.Popen(command, env=os.environ | folders, stdout=subprocess.PIPE)
            for _ in range(count)
        ]
        return max(float(run.communicate()[0]) for run in runs)

    def measure() -> list[float]:
        with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as shared:
            if device != "cpu":
                binary = [seconds(_FIRST_LESS_SECOND, cache) for _ in range(2)]
                return [*binary, seconds(_FIRST_LESS_SECOND, shared, table="digits")]
            alone = [seconds(each, cache) for each in (_FIRST_USE, _FIRST_USE, _SERVING)]
            return [*alone, seconds(_FIRST_USE, shared, 8)]

    cold, warm, *others = np.median([measure() for _ in range(repeats)], axis=0)
    work = (
        "Import, fit, predict and explain" if device == "cpu" else "The first fit less the second"
    )
    yield f"{work}: {cold:.2f} s with empty caches, then {warm:.2f} s."
    if device != "cpu":
        yield f"With ten classes in vector leaves: {others[0]:.2f} s with empty caches."
    else:
        yield f"Import, load and predict: {others[0]:.2f} s."
        yield f"Eight processes at once, with empty caches: {others[1]:.1f} s."


def _status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024


def _cost(work: Workload, folder: str) -> tuple[float, int]:
    """In a fresh process: a fit's seconds, and the bytes that it adds to the peak."""
    X, y = (np.load(Path(folder, f"{name}.npy")) for name in "Xy")
    make_ours(replace(work, rounds=1), "cpu").fit(X[:3000], y[:3000])
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak
    before, begun = _status("VmRSS"), time.perf_counter()
    make_ours(work, "cpu").fit(X, y)
    return time.perf_counter() - begun, _status("VmHWM") - before


def _fit_mapped(work: Workload, folder: str) -> int:
    """In a fresh process, which may allocate only half of the table's size."""
    X, y = (np.load(Path(folder, f"{name}.npy"), mmap_mode="r") for name in "Xy")
    make_ours(work, "cpu").fit(X[:3000], y[:3000])
    resource.setrlimit(resource.RLIMIT_DATA, (_status("VmData") + X.nbytes // 2, -1))
    make_ours(work, "cpu").fit(X, y)
    return X.nbytes


def _in_fresh_process(function: Any, work: Workload, dtype: Any = np.float32) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        X, y = make_table(work, work.rows)
        np.save(Path(folder, "X.npy"), X.astype(dtype, copy=False))
        np.save(Path(folder, "y.npy"), y)
        with ProcessPoolExecutor(1) as fresh:
            return fresh.submit(function, work, folder).result()


def memory(device: str, repeats: int) -> Iterator[str]:
    if device != "cpu":
        X, y = make_table(TALL, TALL.rows)
        X, y = np.tile(X, (100, 1)), np.tile(y, 100)
        begun = time.perf_counter()
        score = make_ours(replace(TALL, rounds=100), device).fit(X, y).score(X[-9999:], y[-9999:])
        seconds = time.perf_counter() - begun
        yield f"100 rounds on 100,000,000 x 28 host rows: {seconds:.1f} s, accuracy {score:.3f}."
        return
    added = _in_fresh_process(_cost, TALL)[1]
    yield f"A fit of 1,000,000 x 28 (112 MB as float32) adds {added / 1e6:.0f} MB to the peak."
    size = _in_fresh_process(_fit_mapped, Workload(1_000_000, 160, 2), np.float64)
    yield f"A memory map of {size / 1e6:,.0f} MB trains where half of that may be allocated."


def growth(device: str, repeats: int) -> Iterator[str]:
    if device != "cpu":
        return
    base = Workload(100_000, 30, 20, classes=3)
    seconds, peak = _in_fresh_process(_cost, base)
    for name in ("rows", "columns", "classes", "rounds"):
        more_seconds, more_peak = _in_fresh_process(
            _cost, replace(base, **{name: 10 * getattr(base, name)})
        )
        yield (
            f"Ten times the {name}: {more_seconds / seconds:.1f} times the time, "
            f"{more_peak / peak:.1f} times the memory."
        )
