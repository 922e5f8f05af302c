"""One worker's task: the plain fit, on its own rows, with the other workers as its peers."""

import contextvars
import pickle
import reprlib
from dataclasses import dataclass
from typing import Any

from distributed import get_worker, secede

from gbdt_sk._data.messages import WARNING_RELAY
from gbdt_sk._estimators.base import Booster
from gbdt_sk._model.fitted import Model
from gbdt_sk.dask._devices import own_device
from gbdt_sk.dask._mail import Mailbox, WorkerLostError, find_mailbox
from gbdt_sk.dask._placement import Share
from gbdt_sk.dask._relay import Assembled, Failed, Finished, Relay, Saved

_LISTING = reprlib.Repr()
_LISTING.maxlist = 50


@dataclass(frozen=True)
class Plan:
    """What every worker of an attempt is told."""

    estimator: Booster
    stand_ins: list[Any]  # a class for each of the client's callbacks
    stages: list[Saved | None]
    seats: dict[str, int]


def take_part(name: str, shares: bytes, partitions: list[Any]) -> str:
    """Return only when the attempt is over, and then why."""
    worker = get_worker()
    secede()  # or two fits could each hold the thread that the other's last worker waits for
    if (mailbox := find_mailbox(worker, name)) is None:
        return f"{worker.address} was restarted."
    # The scheduler cancels the task if the client does, or goes away.
    task = worker.state.tasks[worker.get_current_task()]
    mailbox.is_wanted = lambda: task.state != "cancelled"
    try:
        keys, own = pickle.loads(shares)
        by_key = dict(zip(keys, partitions, strict=True))
        try:
            model = contextvars.copy_context().run(_fit, worker, mailbox, own, by_key)
            news: Finished | Failed = Finished(model)
            mailbox.finish()
        except WorkerLostError as error:
            if mailbox.rank:
                return str(error)
            news = Failed(str(error))
        if mailbox.rank == 0:
            mailbox.tell_client(news, is_urgent=True)
        mailbox.wait_until_closed()
        return f"{worker.address} closed."
    finally:
        mailbox.close_soon()


def _fit(worker: Any, mailbox: Mailbox, shares: list[Share], partitions: dict[Any, Any]) -> Model:
    plan: Plan = pickle.loads(mailbox.plan)
    estimator, relay = plan.estimator, Relay(mailbox, plan.stages)
    WARNING_RELAY.set(relay.warn)
    mailbox.gather(None)
    relay.tell(Assembled())
    try:
        given, held = (share.assemble(mailbox, partitions) for share in shares)
        estimator.set_params(
            callbacks=[kind(relay, number) for number, kind in enumerate(plan.stand_ins)],
            device=own_device(estimator.device, plan.seats.get(worker.address, 0), given.X),
            n_jobs=worker.state.nthreads if estimator.n_jobs is None else estimator.n_jobs,
        )
        return estimator._learn(given, held, relay)
    except WorkerLostError:
        raise
    except Exception as error:
        held_here = [
            f"{name}'s partitions {_LISTING.repr(share.is_held.nonzero()[0].tolist())}"
            for name, share in zip(("X", "X_val"), shares, strict=True)
            if share.is_held.any()
        ]
        error.add_note(f"On {worker.address}, whose rows are {' and '.join(held_here)}.")
        raise
