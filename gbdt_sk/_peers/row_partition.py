"""Which of a table's rows this process has."""

from dataclasses import dataclass, replace

import numpy as np

from gbdt_sk._peers.collectives import ALONE, Peers
from gbdt_sk._utils import AnyArray, BoolArray, Int64Array


@dataclass(frozen=True)
class RowPartition:
    """The table is a list of partitions. A process holds its own, in order, as one table."""

    peers: Peers
    sizes: Int64Array  # [partition]
    is_held: BoolArray

    @classmethod
    def alone(cls, n_rows: int) -> "RowPartition":
        return cls(ALONE, np.array([n_rows], np.int64), np.array([True]))

    @property
    def n_rows(self) -> int:
        """Of the whole table."""
        return int(self.sizes.sum())

    @property
    def is_distributed(self) -> bool:
        return self.peers.count > 1

    def numbers(self) -> Int64Array:
        """Return the number in the whole table of each row here."""
        sizes = self.sizes[self.is_held]
        return np.arange(sizes.sum()) + np.repeat(self._n_elsewhere()[self.is_held], sizes)

    def where(self, keep: BoolArray) -> "RowPartition":
        sizes = np.zeros_like(self.sizes)
        pieces = np.split(keep, self.sizes[self.is_held].cumsum())[:-1]
        sizes[self.is_held] = [np.count_nonzero(each) for each in pieces]
        return replace(self, sizes=self.peers.sum(sizes))

    def locate(self, numbers: Int64Array) -> Int64Array:
        """Return where those of these rows of the whole table are, that are here."""
        partitions = np.searchsorted(self.sizes.cumsum(), numbers, "right")
        return (numbers - self._n_elsewhere()[partitions])[self.is_held[partitions]]

    def pool(self, values: AnyArray) -> AnyArray:
        """Join a sample's rows from every process, in no useful order."""
        return np.concatenate(self.peers.gather(values)) if self.is_distributed else values

    def _n_elsewhere(self) -> Int64Array:
        """Count the rows up to each partition that other processes have."""
        return (self.sizes * ~self.is_held).cumsum()
