"""The client's side of a fit: start the workers, monitor them, and retry if one is lost."""

import asyncio
import logging
import math
import pickle
import time
import uuid
from contextlib import closing, suppress
from numbers import Integral
from typing import Any

import cloudpickle
from distributed import KilledWorker

from gbdt_sk._backends import count_threads, draw_seed, parse_device
from gbdt_sk._backends.layout import N_BINS
from gbdt_sk._data.labelled import RawData
from gbdt_sk._data.streams import SourceChangedError
from gbdt_sk._estimators.base import Booster
from gbdt_sk._estimators.parameters import check_callbacks, check_eval_metric, check_random_state
from gbdt_sk._estimators.splitters import check_cv
from gbdt_sk._linear.fit import refuse_checkpoint
from gbdt_sk._losses.metrics import metric_names
from gbdt_sk._model.fitted import Model
from gbdt_sk._version import __version__
from gbdt_sk.dask._cluster import CHECK_SECONDS, Cluster, assign_local_ranks, current_client
from gbdt_sk.dask._partitions import Placement, Shard
from gbdt_sk.dask._progress import ProgressTracker, Request, WorkersReady, proxy_class
from gbdt_sk.dask._transport import CLOSE, POLL, WorkerLostError, open_communicator
from gbdt_sk.dask._worker import FitPlan, fit_on_worker
from gbdt_sk.exceptions import ClusterError

_logger = logging.getLogger("gbdt_sk")
# A fit is given up after so many attempts in a row that add no round.
_MAX_STALLED_ATTEMPTS = 4
_RETRY_SECONDS = 0.2  # doubled for each such attempt


def fit_on_cluster(estimator: Booster, train: RawData, validation: RawData) -> Model:
    """Fit on the current client's cluster, and return the model."""
    params = estimator._check_call(train, validation)
    callbacks = check_callbacks(estimator.callbacks)
    _check_supported(params, check_eval_metric(estimator.eval_metric), callbacks)
    if not isinstance(check_cv(getattr(estimator, "cv", None)), int | None):
        raise ValueError(
            "On Dask, cv must be a number of folds, since a splitter needs all the rows in one "
            "place. Pass groups to keep groups whole, or X_val to validate on later rows."
        )
    parse_device(estimator.device)
    count_threads(estimator.n_jobs)
    seed = draw_seed(check_random_state(estimator.random_state))
    try:
        return _supervise(estimator, callbacks, seed, train, validation, may_recompute=True)
    except SourceChangedError:
        _logger.warning("Dask computes other rows each time, so the workers will hold them.")
        return _supervise(estimator, callbacks, seed, train, validation, may_recompute=False)


def _supervise(
    estimator: Booster,
    callbacks: list[Any],
    seed: int,
    train: RawData,
    validation: RawData,
    may_recompute: bool,
) -> Model:
    with (
        current_client() as client,
        closing(ProgressTracker(callbacks, estimator.verbose)) as tracker,
        closing(Placement(Cluster(client), train, validation, may_recompute)) as placement,
    ):
        if tracker.on_file and not isinstance(estimator.random_state, Integral):
            seed = tracker.on_file[0].resolved_params.get("random_state", 0)
        remote = _copy(
            estimator, estimator._warm_model(), callbacks=None, verbose=0, random_state=seed
        )
        remote._batch = estimator._batch
        try:
            return _Supervisor(placement, tracker, remote).run()
        except ClusterError as error:
            if model := tracker.model_so_far():
                error.estimator, n_rounds = _copy(estimator, model), model.core.n_rounds
                error.add_note(f"This error's `estimator` has the {n_rounds} round(s) so far.")
            raise


def _copy(estimator: Booster, model: Model | None, **changes: Any) -> Booster:
    copy = type(estimator)(**estimator.get_params(deep=False) | changes)
    if model is not None:
        copy._set_model(model)
    return copy


class _Supervisor:
    """Makes attempts at a fit, each resuming the last, until one succeeds or they stall."""

    def __init__(self, placement: Placement, tracker: ProgressTracker, estimator: Booster) -> None:
        self._cluster, self._placement, self._tracker = placement.cluster, placement, tracker
        self._estimator, self._proxies = estimator, [*map(proxy_class, tracker.callbacks)]

    def run(self) -> Model:
        n_stalled = furthest = 0
        while True:
            try:
                return self._attempt(self._placement.assign())
            except WorkerLostError as error:
                reason = str(error)
            except Exception:
                self._cluster.check_client()  # a closed client makes Dask raise all sorts of errors
                raise
            self._cluster.check_client()
            self._cluster.has_lost_a_worker = True
            n_stalled = 0 if self._tracker.n_rounds > furthest else n_stalled + 1
            furthest = max(furthest, self._tracker.n_rounds)
            if n_stalled == _MAX_STALLED_ATTEMPTS:
                raise ClusterError(
                    f"{reason} The last {n_stalled} attempts all failed without adding a round. "
                    "Look in the workers' logs: they may be out of memory."
                )
            _logger.warning("%s The fit goes on once Dask has its rows again.", reason)
            time.sleep(_RETRY_SECONDS * 2**n_stalled)  # for the scheduler to notice too

    def _attempt(self, shards: dict[str, list[Shard]]) -> Model:
        """Connect the workers that have rows, and run one task on each."""
        cluster, name, addresses = self._cluster, f"gbdt_sk-fit-{uuid.uuid4().hex}", list(shards)
        client, tasks = cluster.client, []
        local_ranks = assign_local_ranks(cluster, self._estimator.device)
        plan = FitPlan(
            self._estimator,
            self._proxies,
            self._tracker.saved_stages(),
            self._tracker.on_file,
            local_ranks,
        )
        pickled = cloudpickle.dumps(plan)

        async def connect(rank: int) -> str:
            opening = open_communicator, name, rank, addresses, pickled
            return (await client.run(*opening, workers=[addresses[rank]]))[addresses[rank]]

        try:
            versions = cluster.call(
                lambda: asyncio.gather(*map(connect, range(len(addresses)))), addresses
            )
            if others := set(versions) - {__version__}:
                raise RuntimeError(f"A worker has gbdt_sk {min(others)}, not {__version__}.")
            for rank, (address, own) in enumerate(shards.items()):
                keys, key = list(own[0].keys | own[1].keys), f"{name}-{rank}"
                arguments = name, pickle.dumps((keys, own)), self._placement.futures(keys)
                tasks.append(client.submit(fit_on_worker, *arguments, key=key, workers=[address]))
                del arguments  # a traceback would keep its futures alive
            return self._monitor(name, addresses, tasks)
        finally:
            with suppress(ClusterError, WorkerLostError):
                cluster.send({"op": CLOSE, "name": name}, [*cluster.statuses().keys() & addresses])
            while tasks:
                tasks.pop().release()

    def _monitor(self, name: str, addresses: list[str], tasks: list[Any]) -> Model:
        """Handle the events of rank 0, until it sends the model or the attempt fails."""
        answers: list[bytes] = []
        checked = time.monotonic()
        deadline = checked + self._cluster.timeout  # for a paused worker to take its task
        while True:
            message = {"op": POLL, "name": name, "answers": answers}
            batch, answers = self._cluster.send(message, addresses[:1]).get(addresses[0]), []
            for event in map(pickle.loads, batch or []):
                if isinstance(event, Model):
                    return event
                if isinstance(event, WorkerLostError):
                    raise event
                if isinstance(event, WorkersReady):
                    deadline = math.inf
                elif isinstance(event, Request):
                    answers.append(pickle.dumps(self._tracker.answer(event)))
                else:
                    self._tracker.handle(event)
            if batch is None:  # the first worker is gone, or its error is on the way
                time.sleep(CHECK_SECONDS)
            _check_tasks(self._cluster, tasks)
            if batch is None:
                raise WorkerLostError(f"The worker {addresses[0]} did not answer.")
            if (now := time.monotonic()) - checked > CHECK_SECONDS:
                checked, statuses = now, self._cluster.check_alive(addresses)
                paused = [address for address, status in statuses.items() if status != "running"]
                if not paused:
                    deadline = max(deadline, now + self._cluster.timeout)
                elif now > deadline:
                    raise ClusterError(
                        f"The worker {paused[0]} has rows, but has taken no task for "
                        f"{self._cluster.timeout:g} s. Dask pauses one that is short of memory."
                    )


def _check_tasks(cluster: Cluster, tasks: list[Any]) -> None:
    """Raise if a task has ended, which none should before the client closes the attempt."""
    for task in tasks:
        error = cluster.call(task.exception) if task.status == "error" else None
        if error is not None and not isinstance(error, KilledWorker):
            raise error.with_traceback(cluster.call(task.traceback))
    if any(task.done() for task in tasks):
        raise WorkerLostError("A worker lost touch with another, or its task was cancelled.")


def _check_supported(params: dict[str, Any], metrics: list[Any], callbacks: list[Any]) -> None:
    """Refuse the options that cannot be used on Dask."""
    if params.get("max_bin", 0) > N_BINS:
        raise ValueError(f"max_bin above {N_BINS} cannot be used on Dask.")
    known = metric_names("regressor") + metric_names("classifier")
    for metric in metrics:
        if metric not in known:
            raise ValueError(
                f"eval_metric has {metric!r}, which cannot be used on Dask. Only these can: "
                f"{', '.join(known)}."
            )
    if "preset" not in params:
        refuse_checkpoint(callbacks)
