"""A linear model's raw scores."""

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.buffers import count_values, in_blocks
from gbdt_sk._backends.design import Design, Terms
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._data import Table
from gbdt_sk._peers import Spread

# Bounds the memory that a table takes on the device, or converted.
_BLOCK_VALUES = 1 << 25


def linear_scores(
    backend: Backend, coefficients: NDArray[np.float64], terms: Terms, table: Table
) -> NDArray[np.float64]:
    """Return [row][output]."""
    n_values = count_values(table)
    kernels = backend.linear(n_values)
    scores = np.empty((table.n_rows, len(coefficients)))
    for rows, block in in_blocks(table, _BLOCK_VALUES * (n_values + 1) // (n_values + scores.size)):
        design = Design(kernels, block, Spread.alone(block.n_rows), terms, "X")
        on_device = kernels.arrays.empty((len(coefficients), block.n_rows))
        design.multiply(coefficients, on_device)
        scores[rows] = kernels.fetch(on_device).T
        if not np.isfinite(scores[rows]).all():
            design.measure()  # names the column, if the cause is an infinity
            raise ValueError("The prediction overflows: X has values far beyond those of fit.")
    return scores
