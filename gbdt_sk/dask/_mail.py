"""Messages between workers, and to the client, through handlers on the workers' own servers.

So they use the cluster's addresses and its TLS. A mailbox serves one attempt at one fit. Its
coroutines run on the worker's event loop, and all else in the thread of the fit.
"""

import asyncio
import pickle
import queue
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from distributed.protocol import Serialized

from gbdt_sk._peers import Peers
from gbdt_sk._version import __version__

LINK, POLL, CLOSE = "gbdt_sk_link", "gbdt_sk_poll", "gbdt_sk_close"
CLIENT = -1
POLL_SECONDS = 0.2
_COPIED_BYTES = 1 << 14
_FINISHED = "gbdt_sk: no more messages"


class WorkerLostError(Exception):
    """This attempt cannot go on, but another may."""


def _pack(value: Any, is_by_reference: bool) -> Any:
    """Dask's own serialisers take longer than the network. A large array's memory goes as it is."""
    buffers: list[pickle.PickleBuffer] = []
    is_large = (
        isinstance(value, np.ndarray)
        and value.flags.writeable
        and value.nbytes > _COPIED_BYTES
        and not is_by_reference
    )
    data = pickle.dumps(value, 5, buffer_callback=buffers.append if is_large else None)
    return Serialized({"pickle": data}, [each.raw() for each in buffers]) if is_large else data


def _unpack(message: Any) -> Any:
    if isinstance(message, bytes):
        return pickle.loads(message)
    return pickle.loads(message.header["pickle"], buffers=message.frames)


class Mailbox(Peers):
    def __init__(self, worker: Any, name: str, addresses: list[str], plan: bytes) -> None:
        super().__init__(addresses.index(worker.address), len(addresses))
        self.plan, self.is_closed = plan, False
        self.is_wanted: Callable[[], bool] = lambda: True
        self._worker, self._name, self._addresses = worker, name, addresses
        self._loop = worker.loop.asyncio_loop
        self._inboxes = {rank: queue.SimpleQueue[Any]() for rank in range(CLIENT, self.count)}
        self._outboxes: dict[int, asyncio.Queue[Any]] = {}
        self._partners: set[int] = set()
        self._writers: list[asyncio.Task[None]] = []
        self._fault = ""
        self._news: deque[Any] = deque()
        self._is_urgent = asyncio.Event()

    def send(self, rank: int, value: Any) -> None:
        self._partners.add(rank)
        message = _pack(value, self._addresses[rank].startswith("inproc"))
        self._on_loop(self._post, rank, message)

    def receive(self, rank: int) -> Any:
        while True:
            self.check()
            with suppress(queue.Empty):
                message = self._inboxes[rank].get(timeout=POLL_SECONDS)
                self.check()
                value = _unpack(message)
                if isinstance(value, str) and value == _FINISHED:
                    raise RuntimeError(
                        "One worker finished before another. Do all have the same versions and "
                        "settings, and does a custom loss treat each row on its own?"
                    )
                return value

    def tell_client(self, news: Any, *, is_urgent: bool = False) -> None:
        self._news.append(pickle.dumps(news))
        if is_urgent:
            self._on_loop(self._is_urgent.set)

    def finish(self) -> None:
        """Turn any partner's wait for a further message into an error."""
        for rank in self._partners:
            self.send(rank, _FINISHED)

    def check(self) -> None:
        if self.is_closed or not self.is_wanted():
            raise WorkerLostError("The fit was called off.")
        if self._fault:
            raise WorkerLostError(self._fault)

    def wait_until_closed(self) -> None:
        """Meanwhile the last messages go out, and the client collects its news."""
        while not self.is_closed and self.is_wanted():
            with suppress(queue.Empty):
                self._inboxes[CLIENT].get(timeout=POLL_SECONDS)

    def close_soon(self) -> None:
        self._on_loop(self._worker.extensions[__package__].close_mailbox, self._name)

    def deliver(self, sender: int, value: Any) -> None:
        self._inboxes[sender].put(value)

    async def collect_news(self) -> list[bytes]:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_urgent.wait(), POLL_SECONDS)
        self._is_urgent.clear()
        return [self._news.popleft() for _ in range(len(self._news))]

    def close(self) -> None:
        self.is_closed = True
        for writer in self._writers:
            writer.cancel()
        for inbox in self._inboxes.values():
            inbox.put(None)  # wakes the fit

    def _on_loop(self, function: Callable[..., Any], *arguments: Any) -> None:
        with suppress(RuntimeError):  # the worker has closed, and with it this mailbox
            self._loop.call_soon_threadsafe(function, *arguments)

    def _post(self, rank: int, value: Any) -> None:
        if self.is_closed:
            return
        if rank not in self._outboxes:
            self._outboxes[rank] = asyncio.Queue()
            self._writers.append(self._loop.create_task(self._write(rank)))
        self._outboxes[rank].put_nowait(value)

    async def _write(self, rank: int) -> None:
        """One connection to each partner keeps the messages in order."""
        address, pool = self._addresses[rank], self._worker.rpc
        try:
            comm = await pool.connect(address)
            try:
                await comm.write(
                    {"op": LINK, "reply": False, "name": self._name, "rank": self.rank}
                )
                self._writers.append(self._loop.create_task(self._watch(comm, address)))
                comm.allow_offload = False
                while True:
                    await comm.write(await self._outboxes[rank].get())
            finally:
                comm.abort()
                pool.reuse(address, comm)
        except Exception as error:
            self._fault = f"{self._worker.address} could not write to {address}: {error!r}."

    async def _watch(self, comm: Any, address: str) -> None:
        """Nothing comes back, so reading ends only if messages may have been lost."""
        with suppress(Exception):
            await comm.read()
        self._fault = f"{self._worker.address} lost its connection to {address}."


class PostOffice:
    """A worker's open mailboxes. Messages for any other are dropped."""

    def __init__(self, worker: Any) -> None:
        self.mailboxes: dict[str, Mailbox] = {}
        worker.handlers.update({LINK: self._link, POLL: self._poll, CLOSE: self.close_mailbox})

    def close_mailbox(self, name: str) -> None:
        if mailbox := self.mailboxes.pop(name, None):
            mailbox.close()

    def close(self) -> None:
        """The worker calls this as it closes."""
        for name in list(self.mailboxes):
            self.close_mailbox(name)

    async def _link(self, comm: Any, name: str, rank: int) -> None:
        """Take over a connection from a partner."""
        comm.deserialize = False
        with suppress(OSError):
            while mailbox := self.mailboxes.get(name):
                mailbox.deliver(rank, await comm.read())
        comm.abort()

    async def _poll(self, name: str, answers: list[bytes]) -> list[bytes] | None:
        if not (mailbox := self.mailboxes.get(name)):
            return None
        for answer in answers:
            mailbox.deliver(CLIENT, answer)
        return await mailbox.collect_news()


def open_mailbox(name: str, addresses: list[str], plan: bytes, dask_worker: Any) -> str:
    """Run on each worker by the client. Return the version of gbdt_sk there."""
    if __package__ not in dask_worker.extensions:
        dask_worker.extensions[__package__] = PostOffice(dask_worker)
    dask_worker.extensions[__package__].mailboxes[name] = Mailbox(
        dask_worker, name, addresses, plan
    )
    return __version__


def find_mailbox(worker: Any, name: str) -> Mailbox | None:
    office = worker.extensions.get(__package__)
    return office.mailboxes.get(name) if office else None
