"""Fits on a local Dask cluster, beside xgboost.dask and lightgbm.dask."""

import argparse
import logging
import os
import pickle
import time
import warnings
from dataclasses import replace
from typing import Any

import dask.array as da
import joblib
import numpy as np
from distributed import Client, LocalCluster, wait
from sklearn.metrics import log_loss
from workloads import OURS, Workload, beside_fastest_peer, make_models, make_table, take_turns

from gbdt_sk.dask import DaskGBDTClassifier, _shared_memory
from gbdt_sk.dask._transport import Communicator

_PARTITIONS_PER_WORKER = 4
_TEST_ROWS = 100_000


def make_dask_models(work: Workload, device: str) -> dict[str, Any]:
    import lightgbm.dask
    import xgboost.dask

    classes = {
        OURS: DaskGBDTClassifier,
        "XGBoost": xgboost.dask.DaskXGBClassifier,
        "LightGBM": lightgbm.dask.DaskLGBMClassifier,
    }
    local = make_models(work, device)
    return {name: cls(**local[name].get_params()) for name, cls in classes.items() if name in local}


def scatter_evenly(client: Client, values: np.ndarray) -> Any:
    """Return a Dask array that has the same number of rows on every worker."""
    workers = sorted(client.nthreads())
    pieces = np.array_split(values, _PARTITIONS_PER_WORKER * len(workers))
    futures = [
        client.scatter([piece], workers=workers[index % len(workers)], hash=False)[0]
        for index, piece in enumerate(pieces)
    ]
    blocks = [da.from_delayed(f, p.shape, p.dtype) for f, p in zip(futures, pieces, strict=True)]
    array = da.concatenate(blocks).persist()
    wait(array)
    return array


def race(client: Client, work: Workload, device: str, repeats: int) -> str:
    X, y = make_table(work, work.rows + _TEST_ROWS)
    train = [scatter_evenly(client, each[: work.rows]) for each in (X, y)]
    for model in make_dask_models(replace(work, rounds=2), device).values():  # import and compile
        model.fit(*train)
    models = make_dask_models(work, device)
    calls = {name: lambda model=model: model.fit(*train) for name, model in models.items()}
    seconds, test = take_turns(calls, repeats), da.from_array(X[work.rows :], chunks=-1)
    others = "; ".join(
        f"{name} {seconds[name]:.3g} s, "
        f"{log_loss(y[work.rows :], model.predict_proba(test).compute()):.4f}"
        for name, model in models.items()
    )
    return f"{beside_fastest_peer(seconds)[1]} | {others}"


def count_messages(dask_worker: Any) -> None:
    """As between hosts, which share no memory."""
    _shared_memory.FOLDER = os.devnull
    send, dask_worker.sent_sizes = Communicator.send, []

    def counting_send(communicator: Communicator, rank: int, value: Any) -> None:
        dask_worker.sent_sizes.append(getattr(value, "nbytes", 0) or len(pickle.dumps(value)))
        send(communicator, rank, value)

    Communicator.send = counting_send


def measure_traffic(client: Client) -> str:
    """Subtract a short fit from a long one. The rows are few, so messages take most of the time."""
    work = Workload(20_000, 28, 100)
    train = [scatter_evenly(client, each) for each in make_table(work, work.rows)]
    model = DaskGBDTClassifier(**make_models(work, "cpu")[OURS].get_params())
    model.fit(*train)
    client.run(count_messages)
    totals = []
    for n_rounds in (0, 10, 110):
        if n_rounds:
            model.set_params(n_estimators=n_rounds).fit(*train)
        sizes = max(client.run(lambda dask_worker: dask_worker.sent_sizes).values(), key=sum)
        totals.append([len(sizes), sum(sizes) / 1e6, time.perf_counter() * 1e3])
    messages, megabytes, ms = np.diff(totals, 2, axis=0)[0] / 100
    return f"A tree: {messages:.1f} messages and {megabytes:.2f} MB from a worker, {ms:.0f} ms"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 8])
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--traffic", action="store_true", help="count one tree's messages instead")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if not arguments.traffic:
        print("| Workers x threads | gbdt_sk | Faster peer | Ratio | Times and test log losses |")
    for n_workers in arguments.workers:
        n_threads = max(joblib.cpu_count() // n_workers, 1)
        options = {"dashboard_address": None, "silence_logs": logging.ERROR, "memory_limit": 0}
        with (
            LocalCluster(n_workers=n_workers, threads_per_worker=n_threads, **options) as cluster,
            Client(cluster) as client,
        ):
            if arguments.traffic:
                row = measure_traffic(client)
            else:
                work = Workload(arguments.rows, 28, 100)
                row = race(client, work, arguments.device, arguments.repeats)
        print(f"| {n_workers} x {n_threads} | {row} |", flush=True)
