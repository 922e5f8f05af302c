"""Combining a value from every process, so that all get the same result.

Processes swap with partners 1, 2, 4... ranks away, so none has more than log2(count) + 1 of them.
Those beyond the last power of two hand their value to a partner, and get the result back.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gbdt_sk._utils import AnyArray

Value = TypeVar("Value")

# Partners share out a larger array by halves, which takes twice the messages but fewer bytes.
_HALVED_BYTES = 1 << 19


class Peers:
    """A subclass carries the messages: in order, and with no wait for the receiver."""

    def __init__(self, rank: int, count: int) -> None:
        self.rank, self.count = rank, count
        self._n_paired = 1 << (count.bit_length() - 1)

    def send(self, rank: int, value: Any) -> None:
        """The value may be read later, so nothing may change it. The receiver gets a copy."""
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

    def merge(self, value: Value, join: Callable[[Value, Value], Value]) -> Value:
        """`join(own, received)` must leave `own` as it is. Which is which must not matter."""
        return self._among_paired(value, join, lambda each: self._swap_whole(each, join, 1))

    def _reduce(self, values: Any, join: Callable[..., Any]) -> Any:
        if self.count == 1 or not isinstance(values, np.ndarray):
            return self.merge(values, join)

        def join_into(own: Any, received: Any) -> Any:
            return join(own, received, out=received)  # fresh memory is slow to fault in

        flat = self._among_paired(values.ravel(), join_into, partial(self._by_halves, join_into, 1))
        return flat.reshape(values.shape)

    def _among_paired(
        self, value: Value, join: Callable[[Value, Value], Value], combine: Callable[[Value], Value]
    ) -> Value:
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

    def _swap_whole(
        self, value: Value, join: Callable[[Value, Value], Value], distance: int
    ) -> Value:
        while distance < self._n_paired:
            value = join(value, self._swap(value, distance))
            distance *= 2
        return value

    def _by_halves(self, join: Any, distance: int, values: AnyArray) -> AnyArray:
        if values.nbytes <= _HALVED_BYTES or 2 * distance >= self._n_paired:
            return self._swap_whole(values, join, distance)
        order = -1 if self.rank & distance else 1
        kept, given = np.array_split(values, 2)[::order]
        kept = self._by_halves(join, 2 * distance, join(kept, self._swap(given, distance)))
        return np.concatenate([kept, self._swap(kept, distance)][::order])


ALONE = Peers(0, 1)
