"""Random choices made on the host. Each is a hash of the seed and a counter, never a stream."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_ROUNDS, _CUT_SAMPLE, _VALIDATION, _FOLDS = range(4)
_MASK = 2**64 - 1


def mix(key: int, counter: Any) -> Any:
    """Hash an int, or an array of uint64, under a key: the twin of the kernels' `mix`."""
    x = (key + (counter + 1) * 0x9E3779B97F4A7C15) & _MASK
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _MASK
    return x ^ (x >> 31)


def round_keys(seed: int, round_index: int, n_outputs: int) -> list[int]:
    key = mix(mix(seed, _ROUNDS), round_index)
    return [mix(key, output) for output in range(n_outputs)]


def sample_rows(seed: int, n_rows: int, count: int) -> NDArray[np.int64]:
    """Return one row from each of `count` equal spans, so that sorted data is covered evenly."""
    bounds = np.arange(count + 1) * n_rows // count
    hashes = mix(mix(seed, _CUT_SAMPLE), np.arange(count, dtype=np.uint64))
    return bounds[:-1] + (hashes >> 1).astype(np.int64) % np.diff(bounds)


def choose_folds(seed: int, n_rows: int, n_folds: int) -> NDArray[np.uint8]:
    hashes = mix(mix(seed, _FOLDS), np.arange(n_rows, dtype=np.uint64))
    return (hashes % n_folds).astype(np.uint8)


def choose_validation_rows(
    seed: int, n_rows: int, fraction: float, strata: NDArray[Any] | None
) -> NDArray[np.bool_]:
    """Hold out a share of each stratum, at least one row in all, and never a stratum's last."""
    hashes = mix(mix(seed, _VALIDATION), np.arange(n_rows, dtype=np.uint64))
    labels = np.zeros(n_rows, np.uint16) if strata is None else strata.astype(np.uint16)
    sizes = np.bincount(labels)
    counts = np.minimum(np.floor(sizes * fraction + 0.5).astype(np.int64), np.maximum(sizes - 1, 0))
    if not counts.any():
        if sizes.max() < 2:
            raise ValueError(
                f"early_stopping cannot hold out validation rows from only {n_rows} sample(s). "
                "Pass X_val, or set early_stopping=False."
            )
        counts[sizes.argmax()] = 1
    held_out = np.zeros(n_rows, np.bool_)
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
    for rows, count in zip(members, counts, strict=True):
        if count:
            held_out[rows[np.argpartition(hashes[rows], count - 1)[:count]]] = True
    return held_out
