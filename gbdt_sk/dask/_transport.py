"""Messages between workers, and to the client, through handlers on the workers' own servers.

Messages therefore use the cluster's addresses and TLS. Coroutines run on the worker's event loop,
and everything else in the thread of the fit.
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
from gbdt_sk.dask._shared_memory import FINISHED_EARLY

LINK, POLL, CLOSE = "gbdt_sk_link", "gbdt_sk_poll", "gbdt_sk_close"
CLIENT = -1  # the rank that stands for the client
POLL_SECONDS = 0.2
_COPIED_BYTES = 1 << 14  # a larger array is sent without a copy
_FINISHED = "gbdt_sk: no more messages"


class WorkerLostError(Exception):
    """This attempt at the fit has failed, but another may succeed."""


def _pack(value: Any, is_same_process: bool) -> Any:
    """Pickle a message ourselves, since Dask's serialisers take longer than the network."""
    buffers: list[pickle.PickleBuffer] = []
    can_skip_copy = isinstance(value, np.ndarray) and value.flags.writeable and not is_same_process
    is_large = can_skip_copy and value.nbytes > _COPIED_BYTES
    data = pickle.dumps(value, 5, buffer_callback=buffers.append if is_large else None)
    return Serialized({"pickle": data}, [each.raw() for each in buffers]) if is_large else data


def _unpack(message: Any) -> Any:
    if isinstance(message, bytes):
        return pickle.loads(message)
    return pickle.loads(message.header["pickle"], buffers=message.frames)


class Communicator(Peers):
    """One worker's connections to the others and to the client, for one attempt at one fit."""

    def __init__(
        self, worker: Any, name: str, rank: int, addresses: list[str], plan: bytes
    ) -> None:
        super().__init__(rank, len(addresses))
        self.plan, self.is_closed = plan, False
        self.is_cancelled: Callable[[], bool] = lambda: False
        self.worker, self._name, self._addresses = worker, name, addresses
        self._loop = worker.loop.asyncio_loop
        self.inboxes = {rank: queue.SimpleQueue[Any]() for rank in range(CLIENT, self.count)}
        self._outboxes: dict[int, asyncio.Queue[Any]] = {}
        self._partners: set[int] = set()
        self._writers: list[asyncio.Task[None]] = []
        self._failure = ""
        self._events: deque[Any] = deque()
        self._is_urgent = asyncio.Event()

    def send(self, rank: int, value: Any) -> None:
        self._partners.add(rank)
        message = _pack(value, self._addresses[rank].startswith("inproc"))
        self._on_loop(self._post, rank, message)

    def receive(self, rank: int) -> Any:
        while True:
            self.check()
            with suppress(queue.Empty):
                message = self.inboxes[rank].get(timeout=POLL_SECONDS)
                self.check()
                value = _unpack(message)
                if isinstance(value, str) and value == _FINISHED:
                    raise RuntimeError(FINISHED_EARLY)
                return value

    def send_event(self, event: Any, *, is_urgent: bool = False) -> None:
        """Queue an event for the client's next poll. An urgent one ends that poll's wait."""
        self._events.append(pickle.dumps(event))
        if is_urgent:
            self._on_loop(self._is_urgent.set)

    def finish(self) -> None:
        """Turn any partner's wait for a further message into an error."""
        if self.shared:
            self.shared.finish()
        for rank in self._partners:
            self.send(rank, _FINISHED)

    def check(self) -> None:
        """Raise if the attempt was closed or cancelled, or a connection has failed."""
        if self.is_closed or self.is_cancelled():
            raise WorkerLostError("The fit was called off.")
        if self._failure:
            raise WorkerLostError(self._failure)

    def wait_until_closed(self) -> None:
        """Block, while the last messages go out and the client collects its events."""
        while not self.is_closed and not self.is_cancelled():
            with suppress(queue.Empty):
                self.inboxes[CLIENT].get(timeout=POLL_SECONDS)

    def close_soon(self) -> None:
        self._on_loop(self.worker.extensions[__package__].close_communicator, self._name)

    async def collect_events(self) -> list[bytes]:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_urgent.wait(), POLL_SECONDS)
        self._is_urgent.clear()
        return [self._events.popleft() for _ in range(len(self._events))]

    def close(self) -> None:
        self.is_closed = True
        for writer in self._writers:
            writer.cancel()
        for inbox in self.inboxes.values():
            inbox.put(None)  # wakes a thread that waits in `receive`

    def _reduce(self, values: Any, join: Any) -> Any:
        if self.shared and isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            return self.shared.reduce(values, join)
        return super()._reduce(values, join)

    def _on_loop(self, function: Callable[..., Any], *arguments: Any) -> None:
        with suppress(RuntimeError):  # the worker has closed, and with it this communicator
            self._loop.call_soon_threadsafe(function, *arguments)

    def _post(self, rank: int, value: Any) -> None:
        if self.is_closed:
            return
        if rank not in self._outboxes:
            self._outboxes[rank] = asyncio.Queue()
            self._writers.append(self._loop.create_task(self._write(rank)))
        self._outboxes[rank].put_nowait(value)

    async def _write(self, rank: int) -> None:
        """Send one partner its messages over one connection, which keeps them in order."""
        address, pool = self._addresses[rank], self.worker.rpc
        greeting = {"op": LINK, "reply": False, "name": self._name, "rank": self.rank}
        try:
            comm = await pool.connect(address)
            try:
                await comm.write(greeting)
                self._writers.append(self._loop.create_task(self._watch(comm, address)))
                comm.allow_offload = False
                while True:
                    await comm.write(await self._outboxes[rank].get())
            finally:
                comm.abort()
                pool.reuse(address, comm)
        except Exception as error:
            self._failure = f"{self.worker.address} could not write to {address}: {error!r}."

    async def _watch(self, comm: Any, address: str) -> None:
        """Notice a broken connection: the partner never writes, so a read ends only then."""
        with suppress(Exception):
            await comm.read()
        self._failure = f"{self.worker.address} lost its connection to {address}."


class WorkerExtension:
    """A worker's handlers and open communicators. Messages for a closed one are dropped."""

    def __init__(self, worker: Any) -> None:
        self.communicators: dict[str, Communicator] = {}
        worker.handlers.update({LINK: self._link, POLL: self._poll, CLOSE: self.close_communicator})

    def close_communicator(self, name: str) -> None:
        if communicator := self.communicators.pop(name, None):
            communicator.close()

    def close(self) -> None:
        """The worker calls this as it closes."""
        for name in list(self.communicators):
            self.close_communicator(name)

    async def _link(self, comm: Any, name: str, rank: int) -> None:
        """Receive a partner's messages on this connection until the attempt ends."""
        comm.deserialize = False
        with suppress(OSError):
            while communicator := self.communicators.get(name):
                communicator.inboxes[rank].put(await comm.read())
        comm.abort()

    async def _poll(self, name: str, answers: list[bytes]) -> list[bytes] | None:
        """Deliver the client's answers, and return the queued events: None if it is closed."""
        if not (communicator := self.communicators.get(name)):
            return None
        for answer in answers:
            communicator.inboxes[CLIENT].put(answer)
        return await communicator.collect_events()


def open_communicator(
    name: str, rank: int, addresses: list[str], plan: bytes, dask_worker: Any
) -> str:
    """Run on each worker by the client. Return the version of gbdt_sk there.

    A worker is told its rank, since the scheduler may know it by another address than its own.
    """
    extensions = dask_worker.extensions
    if __package__ not in extensions:
        extensions[__package__] = WorkerExtension(dask_worker)
    communicator = Communicator(dask_worker, name, rank, addresses, plan)
    extensions[__package__].communicators[name] = communicator
    return __version__
