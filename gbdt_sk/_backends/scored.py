"""Labelled rows, and their scores and losses on a device."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.layout import GUESSED_PLANES, MIN_EXPONENT, NARROW_ROWS, REPEATED, Rows
from gbdt_sk._backends.structs import Arrays
from gbdt_sk._data import Table
from gbdt_sk._peers import Peers, Spread

# Writes the planes of a `PREFILLED` loss.
Fill: TypeAlias = Callable[[Rows], None]


@dataclass(frozen=True)
class Weights:
    """Row weights, all positive, and how they enter sums (see `layout.UNWEIGHTED`)."""

    values: NDArray[np.float64] | None
    weighting: int
    total: float  # over every process's rows, as is `count`
    spread: Spread

    @property
    def peers(self) -> Peers:
        return self.spread.peers

    @property
    def count(self) -> int:
        """How many terms a sum has, repeats counted."""
        return int(self.total) if self.weighting == REPEATED else self.spread.n_rows


@dataclass(frozen=True)
class Dataset:
    table: Table
    targets: NDArray[Any]  # [row], or [row][target]: float64, or uint16 positions among the classes
    weights: Weights
    offsets: NDArray[np.float64] | None = None  # [row][output]
    queries: NDArray[np.int64] | None = None  # a number for each row's query, in a ranker

    @property
    def spread(self) -> Spread:
        return self.weights.spread

    @property
    def peers(self) -> Peers:
        return self.weights.peers

    def one_target(self, target: int) -> "Dataset":
        if self.targets.ndim == 1:
            return self
        offsets = None if self.offsets is None else self.offsets[:, [target]]
        return replace(self, targets=self.targets[:, target], offsets=offsets)


@dataclass(frozen=True)
class LossKernel:
    code: int  # one of the losses in layout.py
    parameter: float = 0.0


class Evaluator(Protocol):
    arrays: Arrays

    def fetch(self, array: Any) -> NDArray[Any]:
        """Return a copy on the host."""

    def fill_planes(self, rows: Rows) -> None:
        """Bring the planes and their peaks up to date with the scores."""

    def sum_planes(self, rows: Rows) -> None:
        """Bring the totals up to date with the planes and peaks, once after each `fill_planes`."""


def combine_in_place(device: Evaluator, array: Any, collective: Callable[[Any], Any]) -> None:
    """Replace an array on the device by a collective of every process's."""
    array[...] = device.arrays.ascontiguousarray(collective(device.fetch(array)))


class Scored:
    """The [output][row] scores, shared evenly among *heads*, each with a loss of its own.

    A target, a label or a quantile is a head of one output. A softmax is one head of many.
    """

    def __init__(
        self,
        device: Evaluator,
        data: Dataset,
        losses: list[LossKernel],
        base_scores: NDArray[np.float64],
        *,
        trains: bool,
        fill: Fill | None = None,
    ) -> None:
        self.data, self.device, self._fill = data, device, fill
        xp, n_rows, weights = device.arrays, len(data.targets), data.weights
        if data.offsets is None:
            self.scores = xp.empty((len(base_scores), n_rows))
            for output, base_score in enumerate(base_scores):
                self.scores[output].fill(base_score)
        else:
            self.scores = xp.ascontiguousarray((data.offsets + base_scores).T)
        n_outputs = len(base_scores) // len(losses)
        n_planes = 1 + 2 * n_outputs if trains else 1
        chunk_rows = NARROW_ROWS
        if weights.values is not None and weights.weighting == REPEATED:
            chunk_rows //= int(weights.values.max(initial=1))
        row_weights = (
            xp.empty(1) if weights.values is None else xp.ascontiguousarray(weights.values)
        )
        self.sums = xp.zeros((len(losses), 2, n_planes), np.int64)  # each head's peaks and totals
        field = "labels" if data.targets.dtype == np.uint16 else "targets"
        self.heads = [
            Rows(
                n_rows=n_rows,
                n_outputs=n_outputs,
                n_planes=n_planes,
                loss=loss.code,
                loss_parameter=loss.parameter,
                weighting=weights.weighting,
                count_bits=weights.count.bit_length(),
                chunk_rows=chunk_rows,
                weights=row_weights,
                scores=self.scores[head * n_outputs : (head + 1) * n_outputs],
                planes=xp.zeros((n_planes, n_rows)),
                peaks=self.sums[head, 0],
                totals=self.sums[head, 1],
                guesses=xp.zeros((2, GUESSED_PLANES), np.int64),
                **{field: xp.ascontiguousarray(data.one_target(head).targets)},
            )
            for head, loss in enumerate(losses)
        ]

    def head_of(self, output: int) -> tuple[Rows, int]:
        """Return an output's head, and its number within that."""
        head, within = divmod(output, self.heads[0].n_outputs)
        return self.heads[head], within

    def share(self, **fields: Any) -> None:
        for rows in self.heads:
            rows.update(**fields)

    def evaluate(self) -> None:
        """Bring the planes and sums up to date with the scores."""
        device, peers = self.device, self.data.peers
        for rows in self.heads:
            if self._fill:
                self._fill(rows)
            device.fill_planes(rows)
        if peers.count > 1:
            combine_in_place(device, self.sums[:, 0], peers.max)
        for rows in self.heads:
            device.sum_planes(rows)
        if peers.count > 1:
            combine_in_place(device, self.sums[:, 1], peers.sum)

    def mean_losses(self, sums: NDArray[np.int64] | None = None) -> list[float]:
        """Return each head's, as of the last `evaluate` or of a copy of `sums`."""
        sums = self.device.fetch(self.sums) if sums is None else sums
        return [self._mean_loss(peak, total) for peak, total in sums[:, :, 0].tolist()]

    def _mean_loss(self, peak_bits: int, total: int) -> float:
        """Undo the fixed point of plane 0; the twin of the kernels' `total_scale`."""
        exponent = max((peak_bits >> 52) - 1022, MIN_EXPONENT)
        if exponent > 900:  # the sum may overflow, or the peak has
            return math.inf
        return math.ldexp(total, exponent + self.heads[0].count_bits - 62) / self.data.weights.total
