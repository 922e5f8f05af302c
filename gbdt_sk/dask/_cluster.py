"""The client's calls to the cluster, none of which hangs if a worker or the scheduler is lost."""

import asyncio
import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import CancelledError, Future, wait
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import dask
import distributed
from dask.utils import parse_timedelta

from gbdt_sk._backends import GpuNotFoundError, count_gpus
from gbdt_sk._data import is_on_gpu
from gbdt_sk.dask._transport import POLL_SECONDS, WorkerLostError
from gbdt_sk.exceptions import ClusterError

CHECK_SECONDS = 1.0


def current_client() -> AbstractContextManager[Any]:
    """Return the client to fit with, as a context manager."""
    with suppress(ValueError):
        distributed.get_worker()
        return distributed.worker_client()  # frees this task's thread for the fit
    try:
        client = distributed.get_client()
    except ValueError:
        raise RuntimeError(
            "A Dask estimator needs a cluster. Create a dask.distributed.Client before fit."
        ) from None
    if client.asynchronous:
        raise RuntimeError("A Dask estimator needs a Client with asynchronous=False.")
    return nullcontext(client)


def current_task() -> Any:
    """Return the worker's state of the task that this thread runs, or None outside a task."""
    with suppress(ValueError):
        worker = distributed.get_worker()
        return worker.state.tasks[worker.get_current_task()]


def is_cancelled(task: Any) -> bool:
    return task is not None and task.state == "cancelled"


class Cluster:
    """A Dask client whose failures become `WorkerLostError` or `ClusterError`."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.timeout = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        self.has_lost_a_worker = False
        self._own_task = current_task()  # the fit may itself be a task

    def statuses(self) -> dict[str, str]:
        """Return "running", "paused" or the like for each worker's address."""
        workers = self.call(lambda: self.client.scheduler.identity(n_workers=-1))["workers"]
        return {address: each["status"] for address, each in workers.items()}

    def check_alive(self, addresses: Collection[str]) -> dict[str, str]:
        """Return these workers' statuses, or raise if one is gone."""
        statuses = self.statuses()
        if gone := [each for each in addresses if each not in statuses]:
            raise WorkerLostError(f"The worker {gone[0]} is gone.")
        return {each: statuses[each] for each in addresses}

    def call(self, start: Callable[[], Any], addresses: Collection[str] = ()) -> Any:
        """Await `start()` on the client's loop. Give up if one of these workers is lost."""
        pending = self._start(start)
        try:
            while not _is_done(pending, CHECK_SECONDS):
                self.check_client()
                if addresses:
                    self.check_alive(addresses)
            return pending.result()
        except (OSError, CancelledError) as error:
            if addresses:
                raise WorkerLostError(f"A worker did not answer: {error!r}.") from error
            raise ClusterError(f"The scheduler did not answer: {error!r}.") from error
        finally:
            pending.cancel()

    def send(self, message: dict[str, Any], addresses: list[str]) -> dict[str, Any]:
        """Call a handler on these workers, and return their replies by address."""
        broadcast = partial(self.client.scheduler.broadcast, msg=message, on_error="ignore")
        return self.call(lambda: broadcast(workers=addresses), addresses)

    def result(self, future: Any) -> Any:
        """Return a future's result. Time out only once a worker is lost or paused.

        The fetch is never cancelled, as `future.result(timeout)` would do: a client shares one
        request among its fetches, and if that is cancelled before it is sent, all later fetches
        fail. The fetch ends when the caller releases the future.
        """
        deadline, seen = time.monotonic() + self.timeout, set(self.statuses())
        pending = self._start(future.result)
        while not _is_done(pending, POLL_SECONDS):
            statuses = self.statuses()
            seen |= statuses.keys()
            all_run = all(statuses.get(address) == "running" for address in seen)
            if (all_run and not self.has_lost_a_worker) or self._is_computing():
                deadline = time.monotonic() + self.timeout
            elif time.monotonic() > deadline:
                raise ClusterError(
                    f"Dask has computed no partition for {self.timeout:g} s. Either no worker is "
                    "running (Dask pauses one that is short of memory), or `workers=` ties the "
                    "data to one that is gone."
                )
        try:
            return pending.result()
        except CancelledError as error:
            raise ClusterError(
                "Dask cannot compute the data. It was cancelled, or scattered to a worker "
                f"that is gone: {error}"
            ) from None
        except Exception as error:
            if self.has_lost_a_worker or isinstance(error, distributed.KilledWorker):
                raise ClusterError(f"Dask could not compute the data: {error!r}") from error
            raise

    def _start(self, start: Callable[[], Any]) -> Future[Any]:
        """Run `await start()` on the client's loop. `client.sync` cannot report a cancellation."""

        async def run() -> Any:
            return await start()

        self.check_client()
        return asyncio.run_coroutine_threadsafe(run(), self.client.loop.asyncio_loop)

    def _is_computing(self) -> bool:
        tasks = self.call(lambda: self.client.scheduler.processing(workers=None))
        keys = {key for of_worker in tasks.values() for key in of_worker}
        return bool(keys - {self._own_task and self._own_task.key})

    def wait_until_forgotten(self, keys: set[Any]) -> None:
        """Give the workers time to drop these released tasks. The user may be holding some."""

        def has_any(dask_worker: Any) -> bool:
            return not keys.isdisjoint(dask_worker.state.tasks)

        deadline = time.monotonic() + self.timeout
        while time.monotonic() < deadline and any(
            self.call(lambda: self.client.run(has_any)).values()
        ):
            time.sleep(CHECK_SECONDS)

    def check_client(self) -> None:
        """Raise if the client has closed, or the task that runs this fit was cancelled."""
        if self.client.status != "running":
            raise ClusterError("The client has closed, or has lost its scheduler.")
        if is_cancelled(self._own_task):
            raise ClusterError("The task that runs this fit was cancelled.")


def _is_done(pending: Future[Any], seconds: float) -> bool:
    """Wait so long at most. `wait` alone misses a future that its event loop has cancelled."""
    wait([pending], seconds)
    return pending.done()


def assign_local_ranks(cluster: Cluster, device: Any) -> dict[str, int]:
    """Number the workers that see the same GPUs from 0, so that they spread over those GPUs.

    The keys are the workers' ids: a worker may not know the address that the scheduler has for it.
    """
    local_ranks: dict[str, int] = {}
    if device == "cuda":
        n_seen = Counter[Any]()
        gpus_of = cluster.call(lambda: cluster.client.run(_visible_gpus, on_error="ignore"))
        for _, (worker_id, gpus) in sorted(gpus_of.items()):
            local_ranks[worker_id] = n_seen[gpus]
            n_seen[gpus] += 1
    return local_ranks


def choose_device(device: Any, local_rank: int, X: Any) -> Any:
    """Turn "cuda" into one GPU: that which holds X, or else one chosen by local rank."""
    if device != "cuda":
        return device
    if is_on_gpu(X):
        return f"cuda:{X.device.id}"
    with suppress(GpuNotFoundError):  # the estimator raises it later, or predicts on the CPU
        return f"cuda:{local_rank % count_gpus()}" if local_rank else device
    return device


def _visible_gpus(dask_worker: Any) -> tuple[str, str]:
    return dask_worker.id, f"{socket.gethostname()} {os.environ.get('CUDA_VISIBLE_DEVICES')}"
