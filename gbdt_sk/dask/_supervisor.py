"""The client's part in a fit: starting the workers, watching them, and starting again."""

import logging
import math
import pickle
import time
import uuid
from contextlib import closing, suppress
from typing import Any

import cloudpickle
from distributed import KilledWorker

from gbdt_sk._backends import count_threads, draw_seed, parse_device
from gbdt_sk._data.labelled import RawData
from gbdt_sk._estimators.base import Booster
from gbdt_sk._estimators.parameters import check_callbacks, check_eval_metric, check_random_state
from gbdt_sk._model.fitted import Model
from gbdt_sk._version import __version__
from gbdt_sk.dask._cluster import CHECK_SECONDS, Cluster, current_client
from gbdt_sk.dask._devices import assign_seats
from gbdt_sk.dask._limits import refuse_unsupported
from gbdt_sk.dask._mail import CLOSE, POLL, WorkerLostError, open_mailbox
from gbdt_sk.dask._member import Plan, take_part
from gbdt_sk.dask._mirror import Mirror
from gbdt_sk.dask._placement import Placement, Share
from gbdt_sk.dask._relay import Assembled, Failed, Finished, Question, stand_in_class
from gbdt_sk.exceptions import ClusterError

_logger = logging.getLogger("gbdt_sk")
# A fit is given up after so many attempts in a row that add no round.
_MAX_FRUITLESS_ATTEMPTS = 4
_RETRY_SECONDS = 0.2  # doubled for each such attempt


def fit_on_cluster(estimator: Booster, given: RawData, held: RawData) -> Model:
    params, callbacks = estimator._check_call(given, held), check_callbacks(estimator.callbacks)
    refuse_unsupported(params, check_eval_metric(estimator.eval_metric), callbacks)
    parse_device(estimator.device)
    count_threads(estimator.n_jobs)
    seed = draw_seed(check_random_state(estimator.random_state))
    sent = _copy(estimator, estimator._warm_model(), callbacks=None, verbose=0, random_state=seed)
    with (
        current_client() as client,
        closing(Mirror(callbacks, estimator.verbose)) as mirror,
        closing(Placement(Cluster(client), given, held)) as placement,
    ):
        try:
            return _Supervisor(placement, mirror, sent, callbacks).run()
        except ClusterError as error:
            if model := mirror.model_so_far():
                error.estimator, n_rounds = _copy(estimator, model), model.core.n_rounds
                error.add_note(f"This error's `estimator` has the {n_rounds} round(s) so far.")
            raise


def _copy(estimator: Booster, model: Model | None, **changes: Any) -> Booster:
    copy = type(estimator)(**estimator.get_params(deep=False) | changes)
    if model is not None:
        copy._set_model(model)
    return copy


class _Supervisor:
    def __init__(
        self, placement: Placement, mirror: Mirror, sent: Booster, callbacks: list[Any]
    ) -> None:
        self._cluster, self._placement, self._mirror = placement.cluster, placement, mirror
        self._sent, self._stand_ins = sent, [*map(stand_in_class, callbacks)]

    def run(self) -> Model:
        n_fruitless = furthest = 0
        while True:
            try:
                return self._attempt(self._placement.assign())
            except WorkerLostError as error:
                loss = str(error)
            except Exception:
                self._cluster.check_client()  # if it has closed, Dask's own errors are many
                raise
            self._cluster.check_client()
            self._cluster.has_lost_a_worker = True
            n_fruitless = 0 if self._mirror.progress > furthest else n_fruitless + 1
            furthest = max(furthest, self._mirror.progress)
            if n_fruitless == _MAX_FRUITLESS_ATTEMPTS:
                raise ClusterError(
                    f"{loss} The last {n_fruitless} attempts all failed without adding a round. "
                    "Look in the workers' logs: they may be out of memory."
                )
            _logger.warning("%s The fit goes on once Dask has its rows again.", loss)
            time.sleep(_RETRY_SECONDS * 2**n_fruitless)  # for the scheduler to notice too

    def _attempt(self, shares: dict[str, list[Share]]) -> Model:
        cluster, name, addresses = self._cluster, f"gbdt_sk-fit-{uuid.uuid4().hex}", list(shares)
        client, members = cluster.client, []
        seats = assign_seats(cluster, self._sent.device)
        plan = Plan(self._sent, self._stand_ins, self._mirror.saved_stages(), seats)
        opening = open_mailbox, name, addresses, cloudpickle.dumps(plan)
        try:
            versions = cluster.call(lambda: client.run(*opening, workers=addresses), addresses)
            if others := set(versions.values()) - {__version__}:
                raise RuntimeError(f"A worker has gbdt_sk {min(others)}, not {__version__}.")
            for rank, (address, own) in enumerate(shares.items()):
                keys, key = list(own[0].keys | own[1].keys), f"{name}-{rank}"
                arguments = name, pickle.dumps((keys, own)), self._placement.futures(keys)
                members.append(client.submit(take_part, *arguments, key=key, workers=[address]))
                del arguments
            return self._follow(name, addresses, members)
        finally:
            with suppress(ClusterError, WorkerLostError):
                cluster.send({"op": CLOSE, "name": name}, [*cluster.statuses().keys() & addresses])
            while members:
                members.pop().release()

    def _follow(self, name: str, addresses: list[str], members: list[Any]) -> Model:
        answers: list[bytes] = []
        checked = time.monotonic()
        deadline = checked + self._cluster.patience  # for a paused worker to take its task
        while True:
            message = {"op": POLL, "name": name, "answers": answers}
            batch, answers = self._cluster.send(message, addresses[:1]).get(addresses[0]), []
            for news in map(pickle.loads, batch or []):
                if isinstance(news, Finished):
                    return news.model
                if isinstance(news, Failed):
                    raise WorkerLostError(news.reason)
                if isinstance(news, Assembled):
                    deadline = math.inf
                elif isinstance(news, Question):
                    answers.append(pickle.dumps(self._mirror.answer(news)))
                else:
                    self._mirror.take(news)
            if batch is None:  # the first worker is gone, or its error is on the way
                time.sleep(CHECK_SECONDS)
            _check_members(self._cluster, members)
            if batch is None:
                raise WorkerLostError(f"The worker {addresses[0]} did not answer.")
            if (now := time.monotonic()) - checked > CHECK_SECONDS:
                checked, statuses = now, self._cluster.check_alive(addresses)
                paused = [address for address, status in statuses.items() if status != "running"]
                if not paused:
                    deadline = max(deadline, now + self._cluster.patience)
                elif now > deadline:
                    raise ClusterError(
                        f"The worker {paused[0]} has rows, but has taken no task for "
                        f"{self._cluster.patience:g} s. Dask pauses one that is short of memory."
                    )


def _check_members(cluster: Cluster, members: list[Any]) -> None:
    """A member's task ends only with the attempt."""
    for member in members:
        error = cluster.call(member.exception) if member.status == "error" else None
        if error is not None and not isinstance(error, KilledWorker):
            raise error.with_traceback(cluster.call(member.traceback))
    if any(member.done() for member in members):
        raise WorkerLostError("A worker lost touch with another, or its task was cancelled.")
