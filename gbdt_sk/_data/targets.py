"""Checking what comes with each row: `y`, `sample_weight`, `offset` and `qid`."""

import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning

from gbdt_sk._data import Source
from gbdt_sk._data.messages import warn_user
from gbdt_sk._data.spellings import read_number
from gbdt_sk._data.untidy import header_hint
from gbdt_sk._utils import AnyArray, FloatArray, Int64Array

# Within these, sums of squares neither overflow nor vanish.
_MIN_RANGE, _MAX_TARGET = 1e-50, 1e100
_MIN_HEAVIEST, _MAX_WEIGHT = 1e-50, 1e50


def read_vector(values: Any, name: str, source: Source, *, may_be_2d: bool = False) -> AnyArray:
    """Return a value (or a row) for each row of the source, none missing or infinite."""
    if issparse(values) and name.startswith("y"):
        values = values.toarray()  # Every label has a score in every row, so nothing is lost.
    if issparse(values):
        raise TypeError(f"{name} is sparse. Pass a dense array.")
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked (missing) values.")
    try:
        vector = np.asarray(values.detach() if hasattr(values, "detach") else values)
    except ValueError as error:
        raise ValueError(f"{name} must hold one value for each row: {error}") from None
    if vector.dtype.kind in "UST" and not isinstance(values, np.ndarray):
        # NumPy turns a NaN in a list of text into "nan".
        _check_present(np.asarray(values, dtype=object), name, source)
    is_table = may_be_2d and vector.ndim == 2 and vector.shape[1] > 0
    if not is_table and vector.shape[1:] == (1,) and name.startswith("y"):
        vector = only_column(vector, name)
    if vector.ndim != 1 and not is_table:
        raise ValueError(f"{name} should be a 1d array, got an array of shape {vector.shape}.")
    if len(vector) != source.n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {source.name} has "
            f"{source.n_rows} rows, and {name} has {len(vector)}."
        )
    if vector.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {vector.dtype}.")
    _check_present(vector, name, source)
    return vector


def only_column(y: AnyArray, name: str) -> AnyArray:
    """Return a column vector as a 1-D array, with scikit-learn's warning."""
    message = f"A column-vector y was passed when a 1d array was expected. Use {name}.ravel()."
    warn_user(message, DataConversionWarning)
    return y[:, 0]


def _check_present(vector: AnyArray, name: str, source: Source | None = None) -> None:
    width, vector = math.prod(vector.shape[1:]), vector.ravel()
    if vector.dtype.kind in "fMm":
        is_bad = ~np.isfinite(vector)
    elif vector.dtype.kind == "O" and set(map(type, vector)) != {str}:
        is_bad = np.array([_is_missing(value) for value in vector], np.bool_)
    else:
        return
    if is_bad.any():
        first = int(is_bad.argmax())
        what = "infinity" if str(vector[first]).endswith("inf") else "NaN or another missing value"
        hint = header_hint(source, np.flatnonzero(is_bad) // width) if source else ""
        advice = "Otherwise drop" if hint else "Drop"
        raise ValueError(
            f"Input {name} contains {what}, {is_bad.sum()} time(s), first in row {first // width}."
            f"{hint} {advice} those rows; blank rows in a file are a common cause."
        )


def _is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA refuses to answer
        return True


def as_numbers(vector: AnyArray, name: str) -> FloatArray:
    if vector.dtype.kind in "Mm":
        raise TypeError(f"{name} must be numbers, not {vector.dtype}. Convert it, say to seconds.")
    try:
        with np.errstate(over="ignore"):
            numbers = np.asarray(vector, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be numbers: {error}") from None
    if vector.dtype.kind not in "biu":
        _check_present(numbers, name)
    return np.require(numbers, requirements=["C", "A"])


def read_weights(values: Any, name: str, source: Source) -> FloatArray | None:
    if values is None:
        return None
    if np.isscalar(values):
        values = np.full(source.n_rows, values)
    weights = as_numbers(read_vector(values, name, source), name)
    if (weights < 0).any():
        raise ValueError(f"{name} must not be negative; row {weights.argmin()} is {weights.min()}.")
    check_heaviest(weights, name, source)
    return weights


def check_heaviest(weights: FloatArray, name: str, source: Source) -> None:
    """Refuse weights that are all zero, or too large or small to be summed."""
    heaviest = source.largest(weights)
    if not heaviest > 0:
        raise ValueError(f"{name} gives every row a weight of zero; one must be positive.")
    if not _MIN_HEAVIEST <= heaviest <= _MAX_WEIGHT:
        raise ValueError(
            f"The largest weight from {name} is {heaviest:g}, outside [{_MIN_HEAVIEST:g}, "
            f"{_MAX_WEIGHT:g}]. Rescale the weights."
        )


def read_offsets(values: Any, name: str, source: Source) -> FloatArray | None:
    """Return [row][output]."""
    if values is None:
        return None
    if np.isscalar(values):
        values = np.full(source.n_rows, values)
    offsets = _moderate_numbers(read_vector(values, name, source, may_be_2d=True), name)
    return offsets[:, None] if offsets.ndim == 1 else offsets


def read_queries(values: Any, name: str, source: Source) -> Int64Array:
    """Number the queries by their first rows, so that the ids' type and spelling do not matter."""
    if values is None:
        return np.zeros(source.n_rows, np.int64)
    return _number_ids(values, name, source)[1]


def _number_ids(values: Any, name: str, source: Source) -> tuple[list[Any], Int64Array]:
    """Return the distinct ids in the order of their first rows, and each row's place among them."""
    if isinstance(values, list | tuple):  # NumPy would unpack tuples, and turn 1 into "1"
        values = np.fromiter(values, object, len(values))
    ids = read_vector(values, name, source)
    if ids.dtype.kind == "O":
        number_of: dict[Any, int] = {}
        try:
            numbers = [number_of.setdefault(each, len(number_of)) for each in ids]
        except TypeError as error:
            raise TypeError(f"{name} must hold ids that can be hashed: {error}") from None
        return list(number_of), np.array(numbers, np.int64)
    distinct, first_rows, inverse = np.unique(ids, return_index=True, return_inverse=True)
    order = np.argsort(first_rows)
    return distinct[order].tolist(), np.argsort(order)[inverse]


def read_numeric_targets(values: AnyArray, name: str, source: Source) -> FloatArray:
    """Return the targets as floats, whose squares neither overflow nor vanish."""
    try:
        targets = np.asfortranarray(_moderate_numbers(values, name))  # they are read by columns
    except ValueError as error:
        raise ValueError(f"{error}{text_hint(values, source)}") from None
    ranges = source.largest(targets) - source.smallest(targets)
    if name == "y" and np.any((ranges > 0) & (ranges < _MIN_RANGE)):
        raise ValueError(f"The values of y differ by less than {_MIN_RANGE:g}. Rescale it.")
    return targets


def text_hint(y: AnyArray, source: Source) -> str:
    """Return a hint at the header, for a y that has words where numbers should be."""
    if y.dtype.kind not in "OUT":
        return ""
    is_word = [isinstance(value, str) and not read_number(value) for value in y.ravel().tolist()]
    return header_hint(source, np.flatnonzero(is_word) // math.prod(y.shape[1:]))


def _moderate_numbers(vector: AnyArray, name: str) -> FloatArray:
    """Return the values as floats, if none is so large that its square would overflow."""
    numbers = as_numbers(vector, name)
    if max(numbers.max(initial=0), -numbers.min(initial=0)) > _MAX_TARGET:
        raise ValueError(f"{name} has values beyond {_MAX_TARGET:g} in magnitude. Rescale it.")
    return numbers


def read_groups(values: Any, name: str, source: Source) -> NDArray[np.uint64] | None:
    """Return a key for each row's group. It is a hash of the id, so every process agrees on it."""
    if values is None:
        return None
    ids, numbers = _number_ids(values, name, source)
    texts = (str(int(each) if isinstance(each, float) and each % 1 == 0 else each) for each in ids)
    hashes = (hashlib.blake2b(ascii(text).encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(hashes), "<u8")[numbers].astype(np.uint64)
