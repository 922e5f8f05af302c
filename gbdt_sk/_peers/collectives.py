"""Operations on all processes' rows: all-reduce, row numbering and exact order statistics.

By recursive doubling, a process swaps values with partners 1, 2, 4... ranks away. One beyond the
last power of two sends its value to a partner, and gets the result back.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._utils import AnyArray, BoolArray, FloatArray, Int64Array

Value = TypeVar("Value")
Join: TypeAlias = Callable[[Value, Value], Value]

# A larger array is reduced by recursive halving: twice the messages, but fewer bytes.
_HALVED_BYTES = 1 << 19
_SIGN = np.uint64(1 << 63)
_MAX_CELLS = 1 << 20  # of the counts that `select_keys` sums in one step


class Peers:
    """Collectives over `send` and `receive`, which a subclass provides: ordered, and buffered."""

    shared: Any = None  # the `SharedMemory` of processes that are all on one host

    def __init__(self, rank: int, count: int) -> None:
        self.rank, self.count = rank, count
        self._n_paired = 1 << (count.bit_length() - 1)

    def send(self, rank: int, value: Any) -> None:
        """Send a copy. It may be made later, so the caller must not change the value."""
        raise NotImplementedError

    def receive(self, rank: int) -> Any:
        raise NotImplementedError

    def sum(self, values: Any) -> Any:
        return self._reduce(values, np.add if isinstance(values, np.ndarray) else operator.add)

    def max(self, values: Any) -> Any:
        return self._reduce(values, np.maximum)

    def min(self, values: Any) -> Any:
        return self._reduce(values, np.minimum)

    def any(self, is_true: Any) -> bool:
        return bool(self.merge(bool(is_true), operator.or_))

    def all(self, is_true: Any) -> bool:
        return not self.any(not is_true)

    def gather(self, value: Value) -> list[Value]:
        """Return every process's value, by rank."""
        by_rank = self.merge({self.rank: value}, operator.or_)
        return [by_rank[rank] for rank in range(self.count)]

    def merge(self, value: Value, join: Join[Value]) -> Value:
        """All-reduce with `join(own, received)`, which must commute and leave `own` unchanged."""
        return self._among_paired(value, join, lambda each: self._swap_whole(each, join, 1))

    def _reduce(self, values: Any, join: Callable[..., Any]) -> Any:
        if self.count == 1 or not isinstance(values, np.ndarray):
            return self.merge(values, join)

        def join_into(own: Any, received: Any) -> Any:
            return join(own, received, out=received)  # fresh memory is slow to fault in

        flat = self._among_paired(values.ravel(), join_into, partial(self._by_halves, join_into, 1))
        return flat.reshape(values.shape)

    def _among_paired(
        self, value: Value, join: Join[Value], combine: Callable[[Any], Any]
    ) -> Value:
        """Run `combine` on a power of two of the processes, which act for the others too."""
        other = self.rank ^ self._n_paired
        if self.rank >= self._n_paired:
            self.send(other, value)
            return self.receive(other)
        if other >= self.count:
            return combine(value)
        value = combine(join(value, self.receive(other)))
        self.send(other, value)
        return value

    def _swap(self, value: Value, distance: int) -> Value:
        self.send(self.rank ^ distance, value)
        return self.receive(self.rank ^ distance)

    def _swap_whole(self, value: Value, join: Join[Value], distance: int) -> Value:
        while distance < self._n_paired:
            value = join(value, self._swap(value, distance))
            distance *= 2
        return value

    def _by_halves(self, join: Any, distance: int, values: AnyArray) -> AnyArray:
        if values.nbytes <= _HALVED_BYTES or 2 * distance >= self._n_paired:
            return self._swap_whole(values, join, distance)
        order = -1 if self.rank & distance else 1
        kept, sent = np.array_split(values, 2)[::order]
        kept = self._by_halves(join, 2 * distance, join(kept, self._swap(sent, distance)))
        return np.concatenate([kept, self._swap(kept, distance)][::order])


ALONE = Peers(0, 1)


def as_keys(values: FloatArray) -> NDArray[np.uint64]:
    """Return unsigned integers that sort as the floats do. `from_keys` is the inverse."""
    bits = (values + 0.0).view(np.uint64)
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def from_keys(keys: NDArray[np.uint64]) -> FloatArray:
    return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)


def select_keys(
    peers: Peers,
    keys: NDArray[np.uint64],
    wanted: Any,
    weights: Int64Array | None = None,
    groups: AnyArray | None = None,
) -> NDArray[np.uint64]:
    """Return each group's least key at which the cumulative weight reaches `wanted`.

    `wanted` must be from 1 to the group's total. This is a radix select, so only counts are sent.
    """
    wanted = np.array(wanted, np.int64, ndmin=1)
    n_bits = 8 if len(wanted) << 8 <= _MAX_CELLS else 2
    found, places = np.zeros(len(wanted), np.uint64), np.arange(len(wanted))
    for shift in range(64 - n_bits, -1, -n_bits):
        cells = (keys >> shift & (1 << n_bits) - 1).view(np.int64)
        if groups is not None:
            cells += groups.astype(np.int64, copy=False) << n_bits
        sums = np.zeros(len(wanted) << n_bits, np.int64)
        np.add.at(sums, cells, 1 if weights is None else weights)
        sums = peers.sum(sums).reshape(len(wanted), -1)
        reached = sums.cumsum(axis=1)
        digits = (reached >= wanted[:, None]).argmax(axis=1)
        wanted -= (reached - sums)[places, digits]
        found |= digits.astype(np.uint64) << shift
        chosen = (places << n_bits) + digits
        rows = np.flatnonzero(cells == (chosen[0] if groups is None else chosen[groups]))
        keys = keys[rows]
        weights = None if weights is None else weights[rows]
        groups = None if groups is None else groups[rows]
    return found


@dataclass(frozen=True)
class RowPartition:
    """A table as a list of partitions. Each process has some, joined in order as its local rows."""

    peers: Peers
    sizes: Int64Array  # the rows in each partition
    is_held: BoolArray  # whether this process has the partition

    @classmethod
    def alone(cls, n_rows: int) -> "RowPartition":
        return cls(ALONE, np.array([n_rows], np.int64), np.array([True]))

    @classmethod
    def stack(cls, parts: list["RowPartition"]) -> "RowPartition":
        """Return the partition of tables that are joined end to end."""
        sizes, is_held = zip(*((part.sizes, part.is_held) for part in parts), strict=True)
        return cls(parts[0].peers, np.concatenate(sizes), np.concatenate(is_held))

    @property
    def n_rows(self) -> int:
        """The number of rows in all processes together."""
        return int(self.sizes.sum())

    @property
    def is_distributed(self) -> bool:
        return self.peers.count > 1

    def numbers(self, rows: Int64Array | None = None) -> Int64Array:
        """Return each local row's index in the whole table, or that of some."""
        sizes = self.sizes[self.is_held]
        if rows is not None:
            return (
                rows + self._n_elsewhere()[self.is_held][sizes.cumsum().searchsorted(rows, "right")]
            )
        return np.arange(sizes.sum()) + np.repeat(self._n_elsewhere()[self.is_held], sizes)

    def where(self, keep: BoolArray) -> "RowPartition":
        """Return the partitioning of the rows that each process keeps."""
        return replace(self, sizes=self.count_by_partition(keep))

    def count_by_partition(self, counts: AnyArray) -> Int64Array:
        """Sum a count for each local row, within every partition of the whole table."""
        sizes = np.zeros_like(self.sizes)
        pieces = np.split(counts, self.sizes[self.is_held].cumsum())[:-1]
        sizes[self.is_held] = [each.sum() for each in pieces]
        return np.asarray(self.peers.sum(sizes))

    def locate(self, numbers: Int64Array) -> Int64Array:
        """Return the local positions of those of these rows that this process has."""
        partitions = np.searchsorted(self.sizes.cumsum(), numbers, "right")
        return (numbers - self._n_elsewhere()[partitions])[self.is_held[partitions]]

    def pool(self, values: AnyArray) -> AnyArray:
        """Concatenate every process's values, by rank and not in the table's order."""
        return np.concatenate(self.peers.gather(values)) if self.is_distributed else values

    def collect(self, values: AnyArray) -> AnyArray:
        """Join a value for each row from every process, in the whole table's order."""
        return self.pool(values)[np.argsort(self.pool(self.numbers()))]

    def _n_elsewhere(self) -> Int64Array:
        """Count the rows up to each partition that other processes have."""
        return (self.sizes * ~self.is_held).cumsum()
