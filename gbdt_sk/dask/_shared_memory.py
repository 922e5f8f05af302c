"""Reducing arrays among workers that are all on one Linux host, where messages would be slower."""

import os
import tempfile
import time
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from gbdt_sk._backends import wait_at
from gbdt_sk._backends.layout import Barrier
from gbdt_sk._utils import AnyArray, spans

FOLDER = "/dev/shm"
_SLOT_BYTES, _HEADER_BYTES = 1 << 20, 1 << 12
_SLEEP_SECONDS = 0.001
FINISHED_EARLY = (
    "One worker finished before another. Do all have the same versions and settings, and does a "
    "custom loss treat each row on its own?"
)


class SharedMemory:
    """A slot for each worker's values, and one for the result."""

    def __init__(self, memory: AnyArray, peers: Any) -> None:
        self._peers, self._has_finished = peers, memory[8:9]
        self.barrier = Barrier(arrivals=memory[:8].view(np.int64), n_processes=peers.count)
        self.slots = memory[_HEADER_BYTES:].reshape(peers.count + 1, _SLOT_BYTES)

    @classmethod
    def open(cls, peers: Any) -> "SharedMemory | None":
        """Return None unless every worker can map one file, whose name is gone by then."""
        size, path, memory = _HEADER_BYTES + (peers.count + 1) * _SLOT_BYTES, None, None
        with ExitStack() as stack:
            with suppress(OSError):
                if peers.rank == 0 and peers.count > 1:
                    file = stack.enter_context(
                        tempfile.NamedTemporaryFile(dir=FOLDER, prefix="gbdt_sk-")
                    )
                    os.posix_fallocate(file.fileno(), 0, size)  # or a full disk would be a crash
                    path = file.name
            if path := peers.gather(path)[0]:
                with suppress(OSError):
                    memory = np.asarray(np.memmap(path, np.uint8, "r+", shape=size))
            return (
                cls(memory, peers) if peers.all(memory is not None) and memory is not None else None
            )

    def reduce(self, values: AnyArray, join: np.ufunc) -> AnyArray:
        """Each worker joins a share of everyone's values."""
        flat, rank, count = values.ravel(), self._peers.rank, self._peers.count
        results, slots = np.empty_like(flat), self.slots.view(flat.dtype)
        for span in spans(len(flat), slots.shape[1]):
            size = span.stop - span.start
            share = slice(size * rank // count, size * (rank + 1) // count)
            slots[rank, :size] = flat[span]
            self._meet()
            join.reduce(slots[:-1, share], out=slots[-1, share])
            self._meet()
            results[span] = slots[-1, :size]
        return results.reshape(values.shape)

    def finish(self) -> None:
        self._has_finished[0] = True

    def keep_waiting(self) -> None:
        """Wait at the barrier, having arrived. Raise if another worker never will."""
        while not wait_at(self.barrier, 0):
            self._peers.check()
            if self._has_finished[0] and not wait_at(self.barrier, 0):
                raise RuntimeError(FINISHED_EARLY)
            time.sleep(_SLEEP_SECONDS)

    def _meet(self) -> None:
        if not wait_at(self.barrier, 1):
            self.keep_waiting()
