"""The raw scores of labelled rows, and their losses, on a device."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from gbdt_sk._backends.bins import BinnedData
from gbdt_sk._backends.layout import MIN_EXPONENT, NARROW_ROWS, DeviceData
from gbdt_sk._backends.maths.scales import gradient_quantity
from gbdt_sk._backends.structs import Arrays
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import REPEATED
from gbdt_sk._utils import AnyArray, FloatArray, Int64Array, cached_property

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
    reads_bounds: bool = False  # each row's upper bound is its parameter
    shift: float = field(default=0.0, compare=False)  # added to each loss, since sums ignore signs


class EvaluationSteps(NamedTuple):
    """What brings some rows' quantities up to date, when called in this order."""

    evaluate_loss: Callable[[], None]  # each row's loss, gradient and hessian, and their largest
    sum_quantities: Callable[[], None]  # the sums of their magnitudes


class Evaluator(Protocol):
    """The part of a backend that computes losses."""

    arrays: Arrays

    def fetch(self, array: Any) -> AnyArray:
        """Return a copy on the host."""

    def bind_evaluation(self, rows: DeviceData, loss: LossKernel) -> EvaluationSteps: ...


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
        self.is_steered = False  # the host acts between the growing and the evaluation
        self.is_frozen = False  # `evaluate` leaves the quantities as they are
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
        n_heads, targets = len(losses), np.atleast_2d(data.targets.T)
        self.sums = xp.zeros((2, n_heads * n_quantities), np.int64)  # the peaks, and the totals
        self.rows = DeviceData(
            n_rows=n_rows,
            n_heads=n_heads,
            n_outputs=n_outputs,
            n_quantities=n_quantities,
            loss_parameters=xp.ascontiguousarray(
                np.array([each.parameter for each in losses], float)
            ),
            weighting=weights.weighting,
            count_bits=weights.count.bit_length(),
            chunk_rows=chunk_rows,
            weights=row_weights,
            scores=self.scores,
            quantities=xp.zeros((n_heads * n_quantities, n_rows)),
            peaks=self.sums[0],
            totals=self.sums[1],
            last_peaks=xp.zeros(n_heads * n_quantities, np.int64),
            guessed_totals=xp.zeros(n_heads * n_quantities, np.int64),
        )
        if len(targets) < n_heads:  # quantiles share one target
            targets = np.broadcast_to(targets, (n_heads, n_rows))
        field = "labels" if targets.dtype == np.uint16 else "targets"
        self.rows.update(**{field: xp.ascontiguousarray(targets)})
        if losses[0].reads_bounds and data.upper_bounds is not None:
            self.rows.update(upper_bounds=xp.ascontiguousarray(data.upper_bounds))

    @property
    def needs_host(self) -> bool:
        """Whether `evaluate` has more to do than the backend's two kernels."""
        return self._fill is not None or self.is_steered or self.data.all_rows.is_distributed

    def derivatives(self, output: int) -> Any:
        """Return an output's gradients and hessians, on the device."""
        first = gradient_quantity(self.rows, output)
        return self.rows.array("quantities")[first : first + 2]

    def attach(self, binned: BinnedData) -> None:
        """Give the rows their bins."""
        if binned.sparse is None:
            self.rows.update(bins=binned.by_rows, row_bytes=binned.row_bytes)
        else:
            self.rows.update(sparse=binned.sparse)
        if binned.by_columns is not None:
            self.rows.update(columns=binned.by_columns, has_columns=True)

    def evaluate(self) -> None:
        """Bring the quantities and sums up to date with the scores."""
        if self.is_frozen:
            return
        device, peers = self.device, self.data.all_rows.peers
        if self._fill:
            self._fill(self.rows)
        self._steps.evaluate_loss()
        if peers.count > 1:
            combine_in_place(device, self.sums[0], peers.max)
        self._steps.sum_quantities()
        if peers.count > 1:
            combine_in_place(device, self.sums[1], peers.sum)

    def mean_losses(self, sums: Int64Array | None = None) -> list[float]:
        """Return each head's, as of the last `evaluate` or of a copy of `sums`."""
        sums = self.device.fetch(self.sums) if sums is None else sums
        means = map(self._mean_loss, *sums[:, :: self.rows.n_quantities].tolist())
        return [each - self.losses[0].shift for each in means]

    @cached_property
    def _steps(self) -> EvaluationSteps:
        return self.device.bind_evaluation(self.rows, self.losses[0])

    def _mean_loss(self, peak_bits: int, total: int) -> float:
        """Undo the fixed point of a loss's total; see `total_scale` in maths/scales.py."""
        exponent = max((peak_bits >> 52) - 1022, MIN_EXPONENT)
        if exponent > 900:  # the sum may overflow, or the peak has
            return math.inf
        return math.ldexp(total, exponent + self.rows.count_bits - 62) / self.data.weights.total
