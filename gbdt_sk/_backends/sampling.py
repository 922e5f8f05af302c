"""Random choices made on the host. Each is a hash of the seed and a counter, never a stream."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.maths.hashing import splitmix
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._peers import RowPartition
from gbdt_sk._utils import AnyArray, Int64Array

# Independent streams under the seed. Each copy of the rows takes one, from FOLD_STREAM on.
_ROUND_STREAM, _SAMPLE_STREAM, HOLDOUT_STREAM, FOLD_STREAM = range(4)
TEXT_STREAM, PILOT_STREAM, DROPOUT_STREAM = 100, 101, 102
_KEYS_AT_ONCE = 256
# Cut points, of columns and of ranked targets, come from this many rows.
SAMPLE_ROWS = 2**17


def hash_counters(key: Any, counters: Any) -> Any:
    """Hash an array of whole numbers under a key, or an array of keys."""
    with np.errstate(over="ignore"):
        return splitmix(np.uint64(key), counters)


def hash_rows(
    seed: int, stream: int, all_rows: RowPartition, groups: AnyArray | None
) -> NDArray[np.uint64]:
    """Hash each row's group or, with no groups, its number in the whole table."""
    counters = all_rows.numbers() if groups is None else groups
    return np.asarray(hash_counters(hash_counters(seed, stream), counters))


def round_keys(seed: int, first_round: int, n_outputs: int) -> Iterator[list[int]]:
    """Yield each round's random keys, one for each output."""
    stream, step = hash_counters(seed, _ROUND_STREAM), _KEYS_AT_ONCE // n_outputs + 1
    for start in count(first_round, step):
        keys = hash_counters(stream, np.arange(start, start + step))
        yield from hash_counters(keys[:, None], np.arange(n_outputs)).tolist()


def sample_rows(seed: int, all_rows: RowPartition, size: int) -> Int64Array:
    """Draw one row from each of `size` equal spans, so that sorted data is covered evenly.

    Return those that are here.
    """
    bounds = np.arange(size + 1) * all_rows.n_rows // size
    hashes = hash_counters(hash_counters(seed, _SAMPLE_STREAM), np.arange(size))
    return all_rows.locate(bounds[:-1] + (hashes >> 1).astype(np.int64) % np.diff(bounds))


def at_most(size: int, data: EncodedData, seed: int) -> EncodedData:
    """Return the rows, or a sample of so many."""
    if data.n_rows <= size:
        return data
    is_kept = np.zeros(len(data.targets), np.bool_)
    is_kept[sample_rows(seed, data.all_rows, size)] = True
    return data.where(is_kept)
