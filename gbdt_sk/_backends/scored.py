"""The raw scores of labelled rows, and their losses, on a device."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np

from gbdt_sk._backends.bins import BinnedData
from gbdt_sk._backends.layout import GUESSED_QUANTITIES, MIN_EXPONENT, NARROW_ROWS, DeviceData
from gbdt_sk._backends.structs import Arrays
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import REPEATED
from gbdt_sk._utils import AnyArray, FloatArray, Int64Array

# Writes each row's loss, gradient and hessian, unweighted, where no scalar function can.
Fill: TypeAlias = Callable[[DeviceData], None]


@dataclass(frozen=True)
class LossKernel:
    """What a backend needs to know of a loss. Losses that are equal here share compiled code."""

    # A loss's scalar function, or `softmax_derivatives`. None if a `Fill` writes the quantities.
    derivatives: Callable[..., Any] | None
    reads_labels: bool = False
    has_quantile_leaves: bool = field(default=False, compare=False)
    parameter: float = field(default=0.0, compare=False)


class Evaluator(Protocol):
    """The part of a backend that computes losses."""

    arrays: Arrays

    def fetch(self, array: Any) -> AnyArray:
        """Return a copy on the host."""

    def evaluate_loss(self, rows: DeviceData, loss: LossKernel) -> None:
        """Compute each row's loss, gradient and hessian, and the largest of each."""

    def sum_quantities(self, rows: DeviceData) -> None:
        """Sum the magnitudes of each of those, once after each `evaluate_loss`."""


def combine_in_place(device: Evaluator, array: Any, collective: Callable[[Any], Any]) -> None:
    """Replace an array on the device by a collective of every worker's."""
    array[...] = device.arrays.ascontiguousarray(collective(device.fetch(array)))


class ScoredData:
    """The [output][row] scores, shared evenly among *heads*, each with a loss of its own.

    A target, a label or a quantile is a head of one output. A softmax is one head of many.
    """

    def __init__(
        self,
        device: Evaluator,
        data: EncodedData,
        losses: list[LossKernel],
        base_scores: FloatArray,
        *,
        trains: bool,
        fill: Fill | None = None,
    ) -> None:
        self.data, self.device, self.losses, self._fill = data, device, losses, fill
        xp, n_rows, weights = device.arrays, len(data.targets), data.weights
        if data.offsets is None:
            self.scores = xp.empty((len(base_scores), n_rows))
            for output, base_score in enumerate(base_scores):
                self.scores[output].fill(base_score)
        else:
            self.scores = xp.ascontiguousarray((data.offsets + base_scores).T)
        n_outputs = len(base_scores) // len(losses)
        n_quantities = 1 + 2 * n_outputs if trains else 1
        chunk_rows = NARROW_ROWS
        if weights.values is not None and weights.weighting == REPEATED:
            chunk_rows //= int(weights.values.max(initial=1))
        row_weights = xp.ascontiguousarray(np.ones(1) if weights.values is None else weights.values)
        # Each head's peaks and totals.
        self.sums = xp.zeros((len(losses), 2, n_quantities), np.int64)
        field = "labels" if data.targets.dtype == np.uint16 else "targets"
        self.heads = [
            DeviceData(
                n_rows=n_rows,
                n_outputs=n_outputs,
                n_quantities=n_quantities,
                loss_parameter=loss.parameter,
                weighting=weights.weighting,
                count_bits=weights.count.bit_length(),
                chunk_rows=chunk_rows,
                weights=row_weights,
                scores=self.scores[head * n_outputs : (head + 1) * n_outputs],
                quantities=xp.zeros((n_quantities, n_rows)),
                peaks=self.sums[head, 0],
                totals=self.sums[head, 1],
                guesses=xp.zeros((2, GUESSED_QUANTITIES), np.int64),
                **{field: xp.ascontiguousarray(data.one_target(head).targets)},
            )
            for head, loss in enumerate(losses)
        ]

    def head_of(self, output: int) -> tuple[DeviceData, int]:
        """Return an output's head, and its number within that."""
        head, within = divmod(output, self.heads[0].n_outputs)
        return self.heads[head], within

    def attach(self, binned: BinnedData) -> None:
        """Give every head the bins of these rows."""
        bins = {"bins": binned.by_rows} if binned.sparse is None else {"sparse": binned.sparse}
        for rows in self.heads:
            rows.update(**bins)

    def evaluate(self) -> None:
        """Bring the quantities and sums up to date with the scores."""
        device, peers = self.device, self.data.all_rows.peers
        for rows, loss in zip(self.heads, self.losses, strict=True):
            if self._fill:
                self._fill(rows)
            device.evaluate_loss(rows, loss)
        if peers.count > 1:
            combine_in_place(device, self.sums[:, 0], peers.max)
        for rows in self.heads:
            device.sum_quantities(rows)
        if peers.count > 1:
            combine_in_place(device, self.sums[:, 1], peers.sum)

    def mean_losses(self, sums: Int64Array | None = None) -> list[float]:
        """Return each head's, as of the last `evaluate` or of a copy of `sums`."""
        sums = self.device.fetch(self.sums) if sums is None else sums
        return [self._mean_loss(peak, total) for peak, total in sums[:, :, 0].tolist()]

    def _mean_loss(self, peak_bits: int, total: int) -> float:
        """Undo the fixed point of quantity 0; see `total_scale` in maths/growth.py."""
        exponent = max((peak_bits >> 52) - 1022, MIN_EXPONENT)
        if exponent > 900:  # the sum may overflow, or the peak has
            return math.inf
        return math.ldexp(total, exponent + self.heads[0].count_bits - 62) / self.data.weights.total
