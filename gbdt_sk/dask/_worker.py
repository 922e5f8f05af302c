"""A worker's side of a fit: the ordinary fit on its own rows, with the other workers as peers."""

import contextvars
import pickle
import reprlib
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed import get_worker, secede

from gbdt_sk._data.messages import WARNING_RELAY
from gbdt_sk._estimators.base import Booster
from gbdt_sk._estimators.learning import learn
from gbdt_sk._model.fitted import Model
from gbdt_sk.dask._cluster import choose_device, current_task, is_cancelled
from gbdt_sk.dask._partitions import Shard
from gbdt_sk.dask._progress import ProgressReporter, SavedRun, WorkersReady
from gbdt_sk.dask._shared_memory import SharedMemory
from gbdt_sk.dask._transport import Communicator, WorkerLostError

_LISTING = reprlib.Repr()
_LISTING.maxlist = 50


@dataclass(frozen=True)
class FitPlan:
    """What the client sends to every worker of an attempt."""

    estimator: Booster
    proxies: list[Any]  # a class for each of the client's callbacks
    stages: dict[str, SavedRun]
    on_file: list[Model] | None  # see `ProgressReporter`
    local_ranks: dict[str, int]


def fit_on_worker(name: str, shards: bytes, partitions: list[Any]) -> None:
    """Fit, and send the client the outcome from rank 0. Return when the attempt ends."""
    worker = get_worker()
    secede()  # or two fits could deadlock, each waiting for a thread that the other holds
    extension = worker.extensions.get(__package__)
    if not (communicator := extension and extension.communicators.get(name)):
        return  # the worker was restarted, or the attempt is over
    # The scheduler cancels the task if the client does, or goes away.
    communicator.is_cancelled = partial(is_cancelled, current_task())
    try:
        keys, own = pickle.loads(shards)
        by_key = dict(zip(keys, partitions, strict=True))
        try:
            outcome: Any = contextvars.copy_context().run(_fit, communicator, own, by_key)
            communicator.finish()
        except WorkerLostError as error:
            if communicator.rank:
                return
            outcome = WorkerLostError(str(error))
        if communicator.rank == 0:
            communicator.send_event(outcome, is_urgent=True)
        communicator.wait_until_closed()
    finally:
        communicator.close_soon()


def _fit(communicator: Communicator, shards: list[Shard], partitions: dict[Any, Any]) -> Model:
    worker = communicator.worker
    plan: FitPlan = pickle.loads(communicator.plan)
    estimator, reporter = plan.estimator, ProgressReporter(communicator, plan.stages, plan.on_file)
    WARNING_RELAY.set(reporter.warn)
    communicator.shared = SharedMemory.open(communicator)  # which waits for all workers
    reporter.report(WorkersReady())
    try:
        train, validation = (
            shard.assemble(communicator, partitions, name)
            for shard, name in zip(shards, ("X", "X_val"), strict=True)
        )
        local_rank = plan.local_ranks.get(worker.id, 0)
        estimator.set_params(
            callbacks=[kind(reporter, number) for number, kind in enumerate(plan.proxies)],
            device=choose_device(estimator.device, local_rank, train.X),
            n_jobs=worker.state.nthreads if estimator.n_jobs is None else estimator.n_jobs,
        )
        return learn(estimator, train, validation, store=reporter)
    except WorkerLostError:
        raise
    except Exception as error:
        held_here = [
            f"{name}'s partitions {_LISTING.repr(shard.is_held.nonzero()[0].tolist())}"
            for name, shard in zip(("X", "X_val"), shards, strict=True)
            if shard.is_held.any()
        ]
        error.add_note(f"On {worker.address}, whose rows are {' and '.join(held_here)}.")
        raise
