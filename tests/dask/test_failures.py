"""Workers that die, clients that leave, and other kinds of cluster."""

import asyncio
import os
import time
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from dask.utils import parse_timedelta
from distributed import Client, Status
from sklearn.base import clone

from gbdt_sk.callbacks import Callback
from gbdt_sk.dask import (
    DaskGBDTClassifier,
    DaskGBDTRegressor,
    DaskLinearBoosterClassifier,
    _cluster,
    _supervisor,
)
from gbdt_sk.dask._progress import ProgressTracker, RunStarted
from gbdt_sk.dask._transport import POLL_SECONDS
from gbdt_sk.exceptions import ClusterError
from tests.compare import assert_same_forest
from tests.dask.clusters import KILL, Kill, eventually, list_held, place, start
from tests.tables import mixed_frame, numbers, to_classes

pytestmark = pytest.mark.skipif(os.name != "posix", reason="signals kill the workers")
X, Y = numbers(2000, 6)


@pytest.fixture(autouse=True)
def _check_often(monkeypatch):
    for module in (_cluster, _supervisor):
        monkeypatch.setattr(module, "CHECK_SECONDS", 0.1)


@contextmanager
def impatient():
    """Give up on a worker after 0.25 s. Dask's own connections get 2 s, for a busy machine."""
    with (
        mock.patch.object(_cluster, "parse_timedelta", lambda text: parse_timedelta(text) / 8),
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
    ):
        yield


def alone(model, X, y):
    return clone(model.to_local().set_params(callbacks=None, device="cpu")).fit(X, y)


@pytest.mark.parametrize("victims", [[0], [2]], ids=["first", "last"])
def test_a_killed_worker_changes_no_bit(client, victims, device, caplog):
    frame, y = mixed_frame(1200)
    kill = Kill(client, victims, 4)
    model = DaskGBDTRegressor(n_estimators=7, subsample=0.8, callbacks=[kill], device=device)
    model.fit(place(client, frame), place(client, y), offset=None)
    assert "The fit goes on" in caplog.text
    assert kill.seen == list(range(7))
    assert_same_forest(model, expected := alone(model, frame, y))
    assert model.evals_result_ == expected.evals_result_


def test_all_workers_killed_at_once(client, caplog):
    model = DaskGBDTRegressor(n_estimators=7, callbacks=[Kill(client, [0, 1, 2], 4)])
    model.fit(da.from_array(X, chunks=300), Y)
    assert "The fit goes on" in caplog.text
    assert_same_forest(model, alone(model, X, Y))


def test_rows_tied_to_a_killed_worker_are_an_error(client):
    tied = client.submit(np.copy, X, workers=min(client.nthreads()), pure=False)
    model = DaskGBDTRegressor(n_estimators=9, callbacks=[Kill(client, [0], 4)])
    with impatient(), pytest.raises(ClusterError, match="workers=") as caught:
        model.fit(da.from_delayed(tied, X.shape, X.dtype), Y)
    assert caught.value.estimator.n_iter_ in (3, 4)


def test_a_worker_killed_in_the_refit(client, caplog):
    class KillInRefit(Callback):
        def learning_rate(self, index, rate):
            if index == 3:
                kill(SimpleNamespace(index=index))
            return rate

    kill, y = Kill(client, [1], 2), to_classes(Y, 3)
    params = {"learning_rate": 0.5, "n_iter_no_change": 2, "max_depth": 3, "refit_shrink": True}
    model = DaskGBDTClassifier(callbacks=[KillInRefit()], **params)
    model.fit(place(client, X), place(client, y))
    assert "The fit goes on" in caplog.text
    assert_same_forest(model, expected := alone(model, X, y))
    assert model.best_score_ == expected.best_score_


def test_a_killed_worker_in_a_linear_fit(client, caplog):
    y = to_classes(Y, 3)
    model = DaskLinearBoosterClassifier(callbacks=[Kill(client, [1], 2)])
    model.fit(place(client, X), place(client, y))
    assert "The fit goes on" in caplog.text
    np.testing.assert_allclose(model.coef_, alone(model, X, y).coef_, rtol=1e-8)


@pytest.mark.parametrize("victim", [0, 1])
def test_rows_that_cannot_be_recomputed_lose_no_round(client, victim):
    model = DaskGBDTRegressor(preset="plain", n_estimators=9, callbacks=[Kill(client, [victim], 6)])
    with pytest.raises(ClusterError, match="scattered to a worker that is gone") as caught:
        model.fit(place(client, X, scatter=True), Y)
    so_far = caught.value.estimator.to_local().set_params(warm_start=True, callbacks=None)
    assert so_far.n_iter_ in (5, 6)
    assert_same_forest(so_far.fit(X, Y), alone(model, X, Y))
    assert not hasattr(model, "n_iter_")


def test_a_task_that_kills_every_worker_is_given_up(client, monkeypatch):
    monkeypatch.setattr(_supervisor, "_RETRY_SECONDS", 0.05)

    def fatal(y, score):
        os.kill(os.getpid(), KILL)

    with pytest.raises(ClusterError, match="attempts all failed") as caught:
        DaskGBDTRegressor(loss=fatal).fit(da.from_array(X, chunks=-1), Y)
    assert caught.value.estimator is None


def test_a_paused_worker_is_an_error(client):
    def set_status(status, dask_worker):
        dask_worker.status = status

    class Pause(DaskGBDTRegressor):
        def __reduce__(self):  # the rows are in place, and the tasks not yet sent
            client.run(set_status, Status.paused, workers=sorted(client.nthreads())[1:2])
            return DaskGBDTRegressor, ()

    try:
        with impatient(), pytest.raises(ClusterError, match="has taken no task"):
            Pause().fit(place(client, X), Y)
    finally:
        client.run(set_status, Status.running)


@pytest.mark.parametrize("n_workers", [1, 3])
def test_a_client_that_leaves_frees_the_workers(client, n_workers):
    before = list_held(client)
    with Client(client.scheduler.address, set_as_default=False) as other, other.as_current():

        def leave(round):
            if round.index == 3:
                assert list_held(client) - before
                other.close()

        model = DaskGBDTRegressor(n_estimators=10**7, callbacks=[leave])
        with pytest.raises(ClusterError, match="client has closed") as caught:
            model.fit(place(other, X, n_workers), Y)
    assert caught.value.estimator.n_iter_ == 3
    eventually(lambda: list_held(client) <= before)


def test_cancelling_a_task_that_fits_frees_the_workers(client):
    def fit():
        DaskGBDTRegressor(n_estimators=10**7, max_depth=1).fit(da.from_array(X, chunks=300), Y)

    before, future = list_held(client), client.submit(fit)
    eventually(lambda: any("gbdt_sk-fit" in str(name) for name in list_held(client) - before))
    future.cancel()
    eventually(lambda: list_held(client) <= before)


def test_rows_tied_to_a_worker_that_dies_while_loading_are_an_error(client, monkeypatch):
    kill, statuses = Kill(client, [0], 1), _cluster.Cluster.statuses

    def kill_once_the_fit_has_seen_it(cluster):
        seen = statuses(cluster)
        kill(SimpleNamespace(index=0))
        return seen

    monkeypatch.setattr(_cluster.Cluster, "statuses", kill_once_the_fit_has_seen_it)
    tied = client.submit(time.sleep, 600, workers=min(client.nthreads()), pure=False)
    with impatient(), pytest.raises(ClusterError, match="workers="):
        DaskGBDTRegressor().fit(da.from_delayed(tied, X.shape, X.dtype), Y)


def test_a_linear_fit_that_starts_again_and_fails_keeps_its_rounds(client, monkeypatch):
    handle, attempts = ProgressTracker.handle, []

    def fail_once_begun_again(tracker, event):
        handle(tracker, event)
        attempts.extend([event] if isinstance(event, RunStarted) else [])
        if len(attempts) == 2:
            raise ClusterError("The scheduler did not answer.")

    monkeypatch.setattr(ProgressTracker, "handle", fail_once_begun_again)
    model = DaskLinearBoosterClassifier(callbacks=[Kill(client, [1], 3)])
    with pytest.raises(ClusterError) as caught:
        model.fit(place(client, X), to_classes(Y, 3))
    assert caught.value.estimator.n_iter_ in (2, 3)


def test_a_slow_fetch_leaves_the_client_usable(client, monkeypatch):
    send_request = client._gather_remote

    async def send_late(*arguments):
        await asyncio.sleep(1.5 * POLL_SECONDS)
        return await send_request(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(client, "_gather_remote", send_late)
        model = DaskGBDTRegressor(n_estimators=2).fit(place(client, X), Y)
    assert_same_forest(model, alone(model, X, Y))
    assert client.submit(abs, -1).result() == 1


def test_a_cancelled_fetch_is_an_error(client, monkeypatch):
    async def cancelled(*arguments, **options):
        raise asyncio.CancelledError

    monkeypatch.setattr(client, "_gather", cancelled)
    with pytest.raises(ClusterError, match="It was cancelled"):
        DaskGBDTRegressor().fit(place(client, X), Y)


def test_no_worker_is_left():
    with start(2, processes=False) as client, client.as_current(), impatient():

        def scale_down(round):
            if round.index == 3:
                client.cluster.scale(0)
                eventually(lambda: not client.nthreads())

        with pytest.raises(ClusterError) as caught:
            DaskGBDTRegressor(n_estimators=9, callbacks=[scale_down]).fit(place(client, X), Y)
    assert "no worker is running" in str(caught.value)
    assert caught.value.estimator.n_iter_ == 3


def test_workers_in_one_process_share_no_histogram():
    X, y = numbers(2000, 40)
    with start(3, processes=False, protocol="inproc://", host=None) as client, client.as_current():
        model = DaskGBDTRegressor(n_estimators=5, preset="plain").fit(place(client, X), y)
    assert_same_forest(model, alone(model, X, y))


def test_all_messages_use_tls_and_the_workers_own_ports():
    def links(dask_worker):
        return [
            comm.local_address for comm, op in dask_worker._comms.items() if op == "gbdt_sk_link"
        ]

    seen = {}
    with start(2, processes=False, protocol="tls://", security=True) as client, client.as_current():
        model = DaskGBDTRegressor(
            n_estimators=2, callbacks=[lambda _: seen.update(client.run(links))]
        )
        model.fit(place(client, X), Y)
    assert len(seen) == 2
    assert all(address.startswith("tls://") and each == [address] for address, each in seen.items())
    assert_same_forest(model, alone(model, X, Y))
