"""Finding rows that are copies of one another, as after oversampling or a join.

A held-out row whose copy was trained on says nothing about new rows. But in a table of few distinct
rows, equal rows are separate events, and new rows will equal them too. Those must stay apart.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends import Backend
from gbdt_sk._backends.protocol import read_on_host
from gbdt_sk._backends.sampling import hash_counters, sample_rows
from gbdt_sk._data import Table
from gbdt_sk._data.labelled import EncodedData, outcomes
from gbdt_sk._peers import RowPartition
from gbdt_sk._threads import for_each
from gbdt_sk._utils import AnyArray, BoolArray, FloatArray, Int64Array, spans

# Up to this many distinct rows, which repeat this often on average, equal rows are events.
_FEW_DISTINCT_ROWS, _MANY_REPEATS = 100, 5
# Real columns make about so many times more equal pairs than even and independent ones.
_UNEVENNESS, _UNLIKELY, _MANY = 10, 1e-3, 10**100
# Counts of rows say something only if there are enough, and most combinations of values have none.
_MIN_COUNTED_ROWS, _COMBINATIONS_PER_DISTINCT_ROW, _MANY_SINGLES = 30, 4, 0.4
_SERIAL_SHARE = 0.98
# Equal rows are events if their targets differ at least this share as often as by chance.
_DIFFERING_SHARE = 0.25
_SAMPLED_KEYS, _SAMPLED_ROWS, _MAX_SAMPLED_COLUMNS = 1 << 20, 1 << 12, 1024
_BLOCK_CELLS, _THREAD_CELLS, _CACHED_CELLS = 1 << 21, 1 << 19, 1 << 16
_MAX_THREADS = 4  # more would wait for the GIL


class Copies(NamedTuple):
    """What the rows' equalities say."""

    keys: NDArray[np.uint64]  # a hash of each row's columns
    n_distinct: int  # of those; exact up to about a million rows
    are_found: bool = False  # some equal rows are copies, and not separate events
    are_noisy: bool = False  # equal rows often differ in their targets
    typical_count: int = 1  # how often the median distinct row occurs, if there are copies


def find_copies(backend: Backend, data: EncodedData, repeats: FloatArray | None) -> Copies:
    """Look for rows that are equal in their targets, and in every column but serial numbers.

    `repeats` says how many rows each stands for. The result does not depend on the targets' unit.
    """
    sample, is_compared = _sample_columns(backend, data), np.ones(data.table.n_columns, np.bool_)
    if sample is not None:
        mean_repeats = (
            1 if repeats is None else data.all_rows.peers.sum(repeats.sum()) / data.n_rows
        )
        is_serial = _are_serial_numbers(sample, mean_repeats)
        if is_serial.any() and not is_serial.all():
            renumbered = _compare_rows(backend, data, repeats, sample, ~is_serial)
            if renumbered.are_found:
                return renumbered
    return _compare_rows(backend, data, repeats, sample, is_compared)


def sample_by_key(keys: AnyArray, all_rows: RowPartition, *values: AnyArray) -> list[AnyArray]:
    """Pool the keys and values of about a million rows at most. Equal rows stay together."""
    rows = keys <= np.uint64(min(2**64 * _SAMPLED_KEYS // all_rows.n_rows, 2**64 - 1))
    return [all_rows.pool(each[rows]) for each in (keys, *values)]


def _compare_rows(
    backend: Backend,
    data: EncodedData,
    repeats: FloatArray | None,
    sample: AnyArray | None,
    is_compared: BoolArray,
) -> Copies:
    keys = hash_counters(0, hash_table(backend, data.table, is_compared))
    labels = hash_values(np.atleast_2d(outcomes(data).T).T)
    counts = np.ones(len(keys)) if repeats is None else repeats
    *pooled, counts = sample_by_key(keys, data.all_rows, labels, counts)
    key_of_row, label_of_row = (np.unique(each, return_inverse=True)[1] for each in pooled)
    pairs, pair_of_row = np.unique(key_of_row << 32 | label_of_row, return_inverse=True)
    by_key, by_label, by_pair = (
        np.bincount(each, counts).astype(np.int64)
        for each in (key_of_row, label_of_row, pair_of_row)
    )
    n_distinct = len(by_key) * data.n_rows // max(len(counts), 1)
    are_noisy = _targets_often_differ(np.bincount(pairs >> 32), by_key, by_label)
    n_rows = data.n_rows if repeats is None else int(by_key.sum())
    are_few = n_distinct <= _FEW_DISTINCT_ROWS and n_rows >= _MANY_REPEATS * n_distinct
    if are_few or by_pair.max(initial=0) < 2:
        return Copies(keys, n_distinct, False, are_noisy)
    n_combinations = _MANY if sample is None else _count_combinations(sample[is_compared])
    n_chance_pairs = n_rows * n_rows / (2 * n_combinations)
    n_by_chance = round(_UNEVENNESS * n_chance_pairs) + (n_chance_pairs > _UNLIKELY)
    has_room = n_combinations >= _COMBINATIONS_PER_DISTINCT_ROW * n_distinct
    are_unexplained = not are_noisy and n_rows - n_distinct > n_by_chance
    if are_unexplained or (has_room and _are_multiplied(by_pair, pairs & 0xFFFFFFFF)):
        return Copies(keys, n_distinct, True, False, int(np.sort(by_pair)[(len(pairs) - 1) // 2]))
    return Copies(keys, n_distinct, False, are_noisy)


def _are_multiplied(counts: Int64Array, labels: Int64Array) -> bool:
    """Whether the counts of the distinct rows show that all were repeated, or those of a label.

    By nature, many rows occur once, and the more so the rarer their label is.
    """
    sizes = np.bincount(labels)
    single_shares = np.bincount(labels, counts == 1) / sizes
    commonest_share = single_shares[sizes.argmax()]
    lack_singles = (sizes >= _MIN_COUNTED_ROWS) & (single_shares < commonest_share / 2)
    is_multiple = len(counts) >= _MIN_COUNTED_ROWS and np.gcd.reduce(counts) > 1
    return bool(is_multiple or (commonest_share > _MANY_SINGLES and lack_singles.any()))


def _targets_often_differ(n_labels: Int64Array, by_key: AnyArray, by_label: AnyArray) -> bool:
    """Compare, among the keys of several rows, those that have several labels with chance."""
    total = int(by_label.sum())
    chance_of_two = 1 - sum(int(each) ** 2 for each in by_label.tolist()) / total**2
    n_expected = chance_of_two * np.count_nonzero(by_key > 1)
    return bool(np.count_nonzero(n_labels > 1) > _DIFFERING_SHARE * n_expected)


def _sample_columns(backend: Backend, data: EncodedData) -> AnyArray | None:
    """Return each column's values in a sample of the rows, sorted. None if the table is wide."""
    table = data.table
    if table.n_columns > _MAX_SAMPLED_COLUMNS:
        return None
    if data.n_rows > _SAMPLED_ROWS:
        table = table.take(sample_rows(0, data.all_rows, _SAMPLED_ROWS))
    return np.sort(data.all_rows.pool(read_on_host(backend, table, slice(None))).T.copy())


def _are_serial_numbers(sample: AnyArray, mean_repeats: float) -> BoolArray:
    """Return which columns have a new whole number or category in nearly every row."""
    n_distinct = 1 + (sample[:, 1:] > sample[:, :-1]).sum(axis=1)
    are_whole = ~(np.floor(sample) < sample).any(axis=1)
    return np.asarray(are_whole & (n_distinct >= _SERIAL_SHARE * mean_repeats * sample.shape[1]))


def _count_combinations(sample: AnyArray) -> int:
    return math.prod(len(np.unique(column)) for column in sample)


def hash_table(backend: Backend, table: Table, is_compared: Any = True) -> NDArray[np.uint64]:
    """Return a hash of each row, of all its columns or of those in a mask."""
    multipliers = _multipliers(table.n_columns) * is_compared
    if (sparse := table.sparse) is not None:
        terms = _spread_bits(sparse.data) * multipliers[sparse.indices]
        return np.diff(np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])[sparse.indptr])
    hashes = np.empty(table.n_rows, np.uint64)
    for rows in table.blocks(slice(0, table.n_rows), _BLOCK_CELLS // table.n_columns):
        block = read_on_host(backend, table, rows)
        n_threads = min(backend.max_threads, _MAX_THREADS, 1 + block.size // _THREAD_CELLS)
        hashes[rows] = _hash_rows(block, multipliers, n_threads)
    return hashes


def hash_values(values: AnyArray) -> NDArray[np.uint64]:
    """Return a hash of each row of a matrix on the host."""
    return _hash_rows(values, _multipliers(values.shape[1]), 1)


def _hash_rows(values: AnyArray, multipliers: AnyArray, n_threads: int) -> NDArray[np.uint64]:
    """A zero adds nothing, so a sparse table hashes as its dense form does."""
    hashes = np.empty(len(values), np.uint64)

    def hash_span(rows: slice, _: int) -> None:
        hashes[rows] = np.einsum("rc,c->r", _spread_bits(values[rows]), multipliers)

    for_each(hash_span, spans(len(values), _CACHED_CELLS // values.shape[1]), n_threads)
    return hashes


def _spread_bits(values: AnyArray) -> NDArray[np.uint64]:
    """Round numbers differ only in their high bytes, which a product would lose. Those go first."""
    floats = np.add(values, 0.0, dtype=np.float64)  # with no -0.0
    floats[np.isnan(floats)] = np.nan
    bits = floats.view(np.uint64)
    # A copy may have been through float32. Larger numbers may be ids, and keep all their bits.
    is_rounded = (magnitudes := np.abs(floats)) < 2**24
    rounded = np.add(bits, np.uint64(1 << 28), out=magnitudes.view(np.uint64))
    rounded &= ~np.uint64((1 << 29) - 1)
    np.copyto(bits, rounded, where=is_rounded)
    return bits.byteswap(inplace=True)


def _multipliers(n_columns: int) -> NDArray[np.uint64]:
    return np.asarray(hash_counters(0, np.arange(n_columns)) | np.uint64(1))
