"""Clusters of real processes on loopback, and rows placed on them."""

import itertools
import multiprocessing
import os
import signal
import time
from contextlib import contextmanager

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, Scheduler, SpecCluster, Worker, wait
from distributed.utils import get_mp_context

KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # on Windows, that ends a process at once
SHARES = np.array([0, 3, 3, 4, 12, 14, 19])  # uneven, and the second is empty
# By default, a cluster gives a worker up if it is away 15 s after its death, even if it came back
# in between and another test has just killed it again.
KEEP_RESTARTING = {"distributed.deploy.lost-worker-timeout": "1h"}


@contextmanager
def fork_workers():
    """Fork workers from a process that has done their imports, which take seconds."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        yield
        return
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        get_mp_context().set_forkserver_preload(["tests.dask.preload"])
        yield


@contextmanager
def start(n_workers, **options):
    options = {
        "threads_per_worker": 1,
        "memory_limit": 0,
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    } | options
    with (
        dask.config.set(KEEP_RESTARTING),
        fork_workers(),
        LocalCluster(n_workers=n_workers, silence_logs=False, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def start_in_process(worker_options):
    """Start a worker for each set of options, on this process's threads."""
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    workers = {
        index: {"cls": Worker, "options": {"nthreads": 1, "memory_limit": 0} | each}
        for index, each in enumerate(worker_options)
    }
    with (
        SpecCluster(workers, {"cls": Scheduler, "options": options}) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def place(client, values, n_workers=3, *, scatter=False):
    """Deal uneven partitions out to so many workers. Dask can recompute them, unless scattered."""
    workers, bounds = sorted(client.nthreads())[:n_workers], len(values) * SHARES // SHARES[-1]
    pieces = [getattr(values, "iloc", values)[a:b] for a, b in itertools.pairwise(bounds)]
    futures = [
        client.scatter([piece], workers=[worker], hash=False)[0]
        if scatter
        else client.submit(lambda x: x, piece, workers=worker, allow_other_workers=True, pure=False)
        for piece, worker in zip(pieces, workers * len(pieces), strict=False)
    ]
    wait(futures)
    if isinstance(values, pd.DataFrame | pd.Series):
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_delayed(futures, meta=values.iloc[:0], verify_meta=False)
    # Not da.concatenate, which drops an empty block.
    name, rest = f"placed-{futures[0].key}", values.shape[1:]
    graph = {(name, index, *[0] * len(rest)): each for index, each in enumerate(futures)}
    return da.Array(graph, name, (tuple(map(len, pieces)), *zip(rest)), values.dtype)


class Kill:
    """A callback that signals some workers, once, at its `n_calls`th call."""

    def __init__(self, client, places, n_calls, signal=KILL):
        pids = [pid for _, pid in sorted(client.run(os.getpid).items())]
        self.pids, self.n_calls, self.signal = [pids[place] for place in places], n_calls, signal
        self.seen = []

    def __call__(self, round):
        self.seen.append(round.index)
        for pid in self.pids if len(self.seen) == self.n_calls else []:
            os.kill(pid, self.signal)


def list_held(client):
    """Return the workers' tasks and communicators."""

    def on_worker(dask_worker):
        extension = dask_worker.extensions.get("gbdt_sk.dask")
        return [*dask_worker.state.tasks, *(extension.communicators if extension else [])]

    return {name for names in client.run(on_worker).values() for name in names}


def eventually(is_so):
    deadline = time.monotonic() + 120
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.05)
