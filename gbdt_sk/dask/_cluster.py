"""Calls from the client to the cluster. None waits on a worker, or a scheduler, that is gone."""

import asyncio
import time
from collections.abc import Callable, Collection
from concurrent.futures import CancelledError, Future, wait
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import dask
import distributed
from dask.utils import parse_timedelta

from gbdt_sk.dask._mail import POLL_SECONDS, WorkerLostError
from gbdt_sk.exceptions import ClusterError

CHECK_SECONDS = 1.0


def current_client() -> AbstractContextManager[Any]:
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


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client = client
        self.patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        self.has_lost_a_worker = False
        self._own_task: Any = None
        with suppress(ValueError):  # the fit may itself be a task
            worker = distributed.get_worker()
            self._own_task = worker.state.tasks[worker.get_current_task()]

    def statuses(self) -> dict[str, str]:
        """Return "running", "paused" or the like for each worker's address."""
        workers = self.call(lambda: self.client.scheduler.identity(n_workers=-1))["workers"]
        return {address: each["status"] for address, each in workers.items()}

    def check_alive(self, addresses: Collection[str]) -> dict[str, str]:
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
        """Return the answers of these workers' handlers."""
        answers: dict[str, Any] = self.call(
            lambda: self.client.scheduler.broadcast(
                msg=message, workers=addresses, on_error="ignore"
            ),
            addresses,
        )
        return answers

    def result(self, future: Any) -> Any:
        """Return a future's result. Time out only once a worker is lost or paused.

        The fetch is never cancelled, as `future.result(timeout)` would do: a client shares one
        request among its fetches, and if that is cancelled before it is sent, all later fetches
        fail. The fetch ends when the caller releases the future.
        """
        deadline, seen = time.monotonic() + self.patience, set(self.statuses())
        pending = self._start(future.result)
        while not _is_done(pending, POLL_SECONDS):
            statuses = self.statuses()
            seen |= statuses.keys()
            all_run = all(statuses.get(address) == "running" for address in seen)
            if (all_run and not self.has_lost_a_worker) or self._is_computing():
                deadline = time.monotonic() + self.patience
            elif time.monotonic() > deadline:
                raise ClusterError(
                    f"Dask has computed no partition for {self.patience:g} s. Either no worker is "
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

    def check_client(self) -> None:
        if self.client.status != "running":
            raise ClusterError("The client has closed, or has lost its scheduler.")
        if self._own_task and self._own_task.state == "cancelled":
            raise ClusterError("The task that runs this fit was cancelled.")


def _is_done(pending: Future[Any], seconds: float) -> bool:
    """Wait so long at most. `wait` alone misses a future that its event loop has cancelled."""
    wait([pending], seconds)
    return pending.done()
