"""Peers that are threads, to run the learner across many layouts of rows without a cluster."""

import pickle
import queue
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from sklearn.base import clone

from gbdt_sk._data.labelled import RawData
from gbdt_sk._peers import Peers, RowPartition

_LEFT = object()


class PeerLeftError(Exception):
    pass


class ThreadPeers(Peers):
    def __init__(self, rank, count, lines):
        super().__init__(rank, count)
        self._lines, self.received = lines, defaultdict(list)

    def send(self, rank, value):
        self._lines[self.rank][rank].put(pickle.dumps(value))

    def receive(self, rank):
        message = self._lines[rank][self.rank].get(timeout=120)
        if message is _LEFT:
            raise PeerLeftError
        self.received[rank].append(len(message))
        return pickle.loads(message)


def run_together(count, function):
    """Return each peer's `function(peers)`."""
    lines = [[queue.SimpleQueue() for _ in range(count)] for _ in range(count)]

    def run(rank):
        try:
            return function(ThreadPeers(rank, count, lines))
        finally:
            for line in lines[rank]:
                line.put(_LEFT)

    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(run, rank) for rank in range(count)]
    for future in futures:
        if future.exception() and not isinstance(future.exception(), PeerLeftError):
            raise future.exception()
    return [future.result() for future in futures]


def spread_rows(peers, n_rows, owners):
    """Cut the rows into uneven partitions, the second of them empty."""
    shares = np.array([3, 0, 1, 8, 2, 5, 4][: len(owners)]).cumsum()
    sizes = np.diff(n_rows * shares // shares[-1], prepend=0)
    return RowPartition(peers, sizes, np.array(owners) == peers.rank)


def fit_together(estimator, data, owners, validation_owners=None):
    """Return each peer's fitted estimator. `owners` has a rank for each partition."""

    def given(peers, suffix, owners):
        names = "X", "y", "sample_weight", "offset", "groups"
        values = [data.get(name + suffix) for name in names]
        if values[0] is None:
            return RawData(*values)
        all_rows = spread_rows(peers, values[0].shape[0], owners)
        rows = all_rows.numbers()
        held = (each if each is None else getattr(each, "iloc", each)[rows] for each in values)
        return RawData(*held, all_rows=all_rows)

    def fit(peers):
        own = pickle.loads(pickle.dumps(estimator)) if estimator.warm_start else clone(estimator)
        own._fit(given(peers, "", owners), given(peers, "_val", validation_owners or owners))
        own.received = peers.received
        return own

    return run_together(max(owners + (validation_owners or [])) + 1, fit)
