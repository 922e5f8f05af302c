"""Anderson extrapolation, which speeds up any slowly converging iteration."""

from collections import deque

import numpy as np

from gbdt_sk._utils import FloatArray

_MEMORY = 6
_RIDGE = 1e-10


class Extrapolation:
    """Mixes the last few results so that their steps cancel as nearly as they can."""

    def __init__(self) -> None:
        self._results: deque[FloatArray] = deque(maxlen=_MEMORY)
        self._steps: deque[FloatArray] = deque(maxlen=_MEMORY)

    def propose(self, start: FloatArray, result: FloatArray) -> FloatArray | None:
        """Take in a round, and return coefficients that may be better than its result."""
        self._results.append(result)
        self._steps.append((result - start)[:, 1:].ravel())
        if len(self._steps) < 2:
            return None
        # Not by BLAS, whose sums depend on its thread count.
        with np.errstate(all="ignore"):
            products = np.array([[(a * b).sum() for a in self._steps] for b in self._steps])
            lengths = np.sqrt(products.diagonal())
            if not (np.isfinite(products).all() and lengths.all()):
                return None
            cosines = products / lengths / lengths[:, None] + _RIDGE * np.eye(len(lengths))
            shares = np.linalg.solve(cosines, lengths[-1] / lengths) / lengths
            shares /= shares.sum()
            mixed = result + sum(
                share * (each - result) for share, each in zip(shares, self._results, strict=True)
            )
        return np.where(result == 0, 0.0, mixed) if np.isfinite(mixed).all() else None
