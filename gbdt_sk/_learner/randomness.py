"""Random choices made on the host. Each is a hash of the seed and a counter, never a stream."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._peers import Spread, select_keys

_ROUNDS, _CUT_SAMPLE, _VALIDATION, _FOLDS = range(4)  # the folds take all further numbers
_MASK = 2**64 - 1
# Cut points, of columns and of ranked targets, come from this many rows.
SAMPLE_ROWS = 2**17


def mix(key: int, counter: Any) -> Any:
    """Hash an int, or an array of uint64, under a key: the twin of the kernels' `mix`."""
    x = (key + (counter + 1) * 0x9E3779B97F4A7C15) & _MASK
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _MASK
    return x ^ (x >> 31)


def round_keys(seed: int, round_index: int, n_outputs: int) -> list[int]:
    key = mix(mix(seed, _ROUNDS), round_index)
    return [mix(key, output) for output in range(n_outputs)]


def sample_rows(seed: int, spread: Spread, count: int) -> NDArray[np.int64]:
    """Draw one row from each of `count` equal spans, so that sorted data is covered evenly.

    Return those that are here.
    """
    bounds = np.arange(count + 1) * spread.n_rows // count
    hashes = mix(mix(seed, _CUT_SAMPLE), np.arange(count, dtype=np.uint64))
    return spread.locate(bounds[:-1] + (hashes >> 1).astype(np.int64) % np.diff(bounds))


def choose_folds(seed: int, spread: Spread, n_folds: int, copy: int) -> NDArray[np.uint8]:
    hashes = mix(mix(seed, _FOLDS + copy), spread.numbers().view(np.uint64))
    return (hashes % n_folds).astype(np.uint8)


def choose_validation_rows(
    seed: int, spread: Spread, fraction: float, strata: NDArray[Any] | None, n_strata: int = 1
) -> NDArray[np.bool_]:
    """Hold out a share of each stratum, at least one row in all, and never a stratum's last."""
    hashes = mix(mix(seed, _VALIDATION), spread.numbers().view(np.uint64))  # all distinct
    sizes = np.array([spread.n_rows])
    if strata is not None:
        sizes = spread.peers.sum(np.bincount(strata, minlength=n_strata))
    counts = np.minimum(np.floor(sizes * fraction + 0.5).astype(np.int64), np.maximum(sizes - 1, 0))
    if not counts.any():
        if sizes.max() < 2:
            raise ValueError(
                f"early_stopping cannot hold out validation rows from only {spread.n_rows} "
                "sample(s). Pass X_val, or set early_stopping=False."
            )
        counts[sizes.argmax()] = 1
    last = select_keys(spread.peers, hashes, counts, groups=strata)
    of_row = 0 if strata is None else strata
    return np.asarray((hashes <= last[of_row]) & (counts > 0)[of_row])
