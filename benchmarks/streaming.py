"""From a folder of Parquet files to a model: time and peak memory, beside XGBoost's iterators."""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

import gbdt_sk

FILE_ROWS, GROUP_ROWS = 500_000, 125_000
FITS = ("Arrow", "polars", "default", "QuantileDMatrix", "ExtMemQuantileDMatrix")


def make_file(index: int, n_columns: int, n_rows: int = FILE_ROWS) -> pa.Table:
    """A two-layer network of the first 16 columns, with noise."""
    shared, own = np.random.default_rng(0), np.random.default_rng(index + 1)
    mixing = shared.normal(size=(16, 24)) * (shared.random((16, 24)) < 0.2)
    X = own.random((n_columns, n_rows))
    y = np.abs((X[:16].T - 0.5) @ mixing) @ shared.normal(size=24) + own.normal(size=n_rows)
    return pa.table({f"x{at}": each for at, each in enumerate(X)} | {"y": y})


def as_matrix(table: Any) -> np.ndarray:
    return np.array([each.to_numpy() for each in table.columns[:-1]], np.float32).T


def fit_xgboost(kind: str, folder: Path, device: str, n_rounds: int) -> Callable[[Any], Any]:
    import xgboost

    paths = sorted(folder.glob("*.parquet"))

    class Files(xgboost.DataIter):
        def reset(self) -> None:
            self.paths = iter(paths)

        def next(self, take: Callable[..., None]) -> bool:
            if (path := next(self.paths, None)) is None:
                return False
            X, y = as_matrix(table := pq.read_table(path)), table["y"].to_numpy()
            if device != "cpu":
                import cupy

                X, y = cupy.asarray(X), cupy.asarray(y)
            take(data=X, label=y)
            return True

    with tempfile.TemporaryDirectory() as cache:
        files = Files(cache_prefix=f"{cache}/pages" if kind.startswith("Ext") else None)
        files.reset()
        params = {"device": device, "eta": 0.1, "max_depth": 6}
        booster = xgboost.train(params, getattr(xgboost, kind)(files), n_rounds)
    return booster.inplace_predict


def fit_ours(kind: str, folder: Path, device: str, n_rounds: int) -> Callable[[Any], Any]:
    X: Any = ds.dataset(folder)
    if kind == "polars":
        import polars

        X = polars.scan_parquet(folder / "*.parquet")
    # The default holds rows out and refits, as it does for any number of rounds.
    params = {"early_stopping": True} if kind == "default" else {"preset": "plain"}
    model = gbdt_sk.GBDTRegressor(n_estimators=n_rounds, device=device, **params).fit(X, "y")
    names = model.feature_names_in_
    return lambda rows: model.predict(pa.table(dict(zip(names, rows.T, strict=True))))


def measure(kind: str, folder: Path, options: argparse.Namespace) -> str:
    """Run in a process of its own, so that the peak is this fit's."""
    fit = fit_xgboost if "DMatrix" in kind else fit_ours
    fit(kind, folder.with_name("small"), options.device, 2)  # import and compile
    if options.cap:
        resource.setrlimit(resource.RLIMIT_DATA, (int(options.cap * 1e9),) * 2)
    start = time.perf_counter()
    predict = fit(kind, folder, options.device, options.rounds)
    seconds, peak = time.perf_counter() - start, Path("/proc/self/status").read_text()
    gigabytes = int(peak.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    test = make_file(10**6, options.columns, 50_000)
    error = np.std(np.asarray(predict(as_matrix(test))) - test["y"].to_numpy())
    return f"| {kind} | {seconds:.1f} s | {gigabytes:.2f} GB | {error:.4f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fits", nargs="*", default=FITS, help=f"some of {FITS}")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--columns", type=int, default=60)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cap", type=float, help="the most memory that a fit may ask for, in GB")
    parser.add_argument("--folder", type=Path, default=Path("build/parquet"), help="files are kept")
    options = parser.parse_args()
    if options.cap:  # Arrow's own allocator reserves a gigabyte that it need not use
        os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"
    folder = options.folder / f"{options.rows}x{options.columns}"
    for each in (folder, folder.with_name("small")):
        each.mkdir(parents=True, exist_ok=True)
    pq.write_table(make_file(0, options.columns, 5000), folder.with_name("small") / "0.parquet")
    for index in range(options.rows // FILE_ROWS):
        if not (path := folder / f"{index:04}.parquet").exists():
            table = make_file(index, options.columns)
            pq.write_table(table, path, row_group_size=GROUP_ROWS, use_dictionary=False)
    n_cells = options.rows * options.columns
    allowed = (1.5 * n_cells + 64 * options.rows) / 1e9 + 0.5
    print(f"{8 * n_cells / 1e9:.1f} GB of float64, of which a fit may hold {allowed:.2f} GB")
    print("| Fit | Time | Peak memory | Test RMSE |")
    for kind in options.fits:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(measure, kind, folder, options).result(), flush=True)
