"""The arguments of `fit` and `predict` where X is read in batches, and others name its columns."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import copy_context
from itertools import chain
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from gbdt_sk._data.columns import Column
from gbdt_sk._data.frame_columns import NUMPY_NUMBERS, read_series
from gbdt_sk._data.labelled import RawData
from gbdt_sk._data.messages import WARNING_RELAY, column_label, warn_user
from gbdt_sk._data.reading import Source
from gbdt_sk._data.scans import Scan, count_window_rows, cut_into_windows, is_scannable, open_scan
from gbdt_sk._data.streams import Stream, Window, read_first_pass
from gbdt_sk._utils import AnyArray

# A table of no more cells is read once, and kept.
SMALL_CELLS = 1 << 23
_ARGUMENTS = {
    "y": "y",
    "weights": "sample_weight",
    "offset": "offset",
    "groups": "groups",
    "qid": "qid",
}
_MAX_WINDOWS_AHEAD, _MAX_CELLS_AHEAD = 4, 1 << 23
# Where the bins go to a GPU, the host has room for larger windows, which take less time.
_GPU_SCALE = 4


class Reading(NamedTuple):
    """How a fit reads its tables."""

    verbose: int
    n_threads: int
    on_gpu: bool  # the bins
    check_size: Callable[[int, int], None]  # of so many rows and columns, before any pass
    stack: ExitStack  # closes the streams


def column_names(value: Any, columns: Sequence[Any], argument: str, table: str = "X") -> list[str]:
    """Return the columns that an argument names: by one name, or by a list of them."""
    if isinstance(value, str) and value not in columns:
        raise ValueError(f"{argument} is {value!r}, but {table} has no such column.")
    names = [value] if isinstance(value, str) else value
    is_short = isinstance(names, list | tuple) and 0 < len(names) <= len(columns)
    if not (is_short and all(isinstance(each, str) for each in names)):
        return []
    if (unknown := [each for each in names if each not in columns]) and len(unknown) < len(names):
        raise ValueError(f"{argument} has {unknown[0]!r}, but {table} has no such column.")
    return [] if unknown else list(names)


def find_named(given: RawData, columns: Sequence[Any], suffix: str) -> dict[str, list[str]]:
    """Return the columns that each field names, if it names any."""
    named = {
        field: column_names(getattr(given, field), columns, argument + suffix, "X" + suffix)
        for field, argument in _ARGUMENTS.items()
    }
    return {field: names for field, names in named.items() if names}


def choose_features(
    columns: Sequence[Any], named: Sequence[str], fitted: Sequence[str] | None
) -> list[Any]:
    """Return a model's own columns, as far as the table has them, or else all but the `named`."""
    known = set(columns)
    own = [each for each in fitted or () if each in known]
    return own or [each for each in columns if each not in named]


def open_lazy(
    given: RawData, suffix: str, fitted: Sequence[str] | None, reading: Reading
) -> RawData:
    """Read all but the features' numbers, in one pass. X becomes a frame, or a `Source`."""
    if not is_scannable(given.X):
        if isinstance(given.y, str):
            raise TypeError(
                f"y{suffix} is a name, which needs X{suffix} to be a pyarrow Dataset or a polars "
                "LazyFrame. Pass the column itself."
            )
        return given
    scan = open_scan(given.X, f"X{suffix}")
    named = find_named(given, scan.columns, suffix)
    beside = [*dict.fromkeys(name for names in named.values() for name in names)]
    features = choose_features(scan.columns, beside, fitted)
    if not features:
        raise ValueError(f"{scan.name} has no column left to learn from.")
    scan.check_files(columns := [*dict.fromkeys([*features, *beside])])
    n_rows = scan.n_rows
    if n_rows * len(columns) <= SMALL_CELLS:
        frame = nw.concat(scan.windows(columns, count_window_rows(len(columns))))
        X = scan.select(frame, features)
    else:
        reading.check_size(n_rows, len(features))
        X, frame = _open_stream(scan, features, beside, reading)
    values = {field: _as_argument(scan, frame, getattr(given, field)) for field in named}
    return given._replace(X=X, **values)


def by_batches(
    X: Any, fitted: Sequence[str] | None, offset: Any, call: Callable[[Any, Any], AnyArray]
) -> AnyArray:
    """Return `call(X, offset)`: for a table that is read in batches, of each batch in turn."""
    return beside_batches(X, fitted, offset, call)[0] if is_scannable(X) else call(X, offset)


def beside_batches(
    X: Any,
    fitted: Sequence[str] | None,
    offset: Any,
    call: Callable[[Any, Any], Any],
    **arguments: Any,
) -> list[Any]:
    """Like `by_batches`, followed by the arguments, with columns of X in place of their names.

    One pass reads both, since a query may give its rows in another order each time.
    """
    if not is_scannable(X):
        columns = list(X.columns) if hasattr(type(X), "to_dask_array") else None
        values = (
            X[each] if columns and column_names(each, columns, key) else each
            for key, each in arguments.items()
        )
        return [call(X, offset), *values]
    scan, results, pieces, done = open_scan(X, "X"), list[AnyArray](), list[Any](), 0
    named = column_names(offset, scan.columns, "offset")
    names_of = {key: column_names(value, scan.columns, key) for key, value in arguments.items()}
    beside = [*dict.fromkeys(chain(*names_of.values()))]
    features = choose_features(scan.columns, [*named, *beside], fitted)
    scan.check_files(columns := [*dict.fromkeys([*features, *named, *beside])])
    is_array = not (named or offset is None or np.isscalar(offset))
    if is_array and len(offset := np.asarray(offset)) != (n_rows := scan.n_rows):
        raise ValueError(f"X has {n_rows} rows, and offset has {len(offset)}.")
    # Each batch would repeat a warning, with its own counts.
    batch_context, warnings = copy_context(), dict[str, tuple[str, type[Warning]]]()

    def keep_first(message: str, category: type[Warning]) -> None:
        warnings.setdefault(message.split(":")[0], (message, category))

    batch_context.run(WARNING_RELAY.set, keep_first)
    for window in scan.windows(columns, count_window_rows(len(columns))):
        if len(window) or not results:
            own = offset[done : done + len(window)] if is_array else offset
            own = _as_argument(scan, window, offset) if named else own
            results.append(batch_context.run(call, scan.select(window, features), own))
            pieces += (
                [nw.from_native(scan.select(window, beside), eager_only=True)] if beside else []
            )
            done += len(window)
    for warning in warnings.values():
        warn_user(*warning)
    frame = nw.concat(pieces) if pieces else scan.empty
    values = (
        _as_argument(scan, frame, each) if names_of[key] else each
        for key, each in arguments.items()
    )
    return [np.concatenate(results), *values]


def _open_stream(
    scan: Scan, features: list[str], beside: list[str], reading: Reading
) -> tuple[Source, nw.DataFrame[Any]]:
    """Return the features, and the columns `beside` them."""
    n_rows, schema, pieces = scan.n_rows, scan.empty.schema, list[Any]()
    scale = _GPU_SCALE if reading.on_gpu else 1
    size = count_window_rows(len(features), n_rows, scale)
    plain = {name for name, dtype in schema.items() if isinstance(dtype, NUMPY_NUMBERS)}

    def as_window(frame: nw.DataFrame[Any]) -> Window:
        def open_column(name: str) -> Column:
            return read_series(frame.get_column(name), column_label(scan.name, (name,), 0))

        def view_column(name: str) -> AnyArray | None:
            return scan.to_numpy(frame.to_native(), name) if name in plain else None

        return Window(len(frame), open_column, frame, view_column)

    def keep(window: Window) -> None:
        if beside:
            pieces.append(scan.select(window.frame, beside))

    numeric = [
        [each for each in names if schema[each].is_numeric()] for names in (features, beside)
    ]
    n_ahead = _MAX_CELLS_AHEAD * scale // (size * len(features))
    sizes = cut_into_windows(scan.count_by_file() or [n_rows], size)
    stream = Stream(
        scan.name,
        sizes,
        lambda columns: map(as_window, scan.windows(columns, size, sizes)),
        [*numeric[0][:1], *numeric[1][:1]],
        reading.verbose,
        min(reading.n_threads - 1, _MAX_WINDOWS_AHEAD, n_ahead),
        scan.release_memory,
    )
    reading.stack.callback(stream.close)
    open_column = read_first_pass(stream, as_window(scan.empty), features, beside, keep)
    source = Source(scan.name, (n_rows, len(features)), open_column, tuple(features), stream=stream)
    return source, nw.from_native(scan.join(pieces), eager_only=True) if pieces else scan.empty


def _as_argument(scan: Scan, frame: nw.DataFrame[Any], names: Any) -> Any:
    """Return a frame for a list of names, and an array for one. Equal texts share an object."""
    if not isinstance(names, str):
        return scan.select(frame, names)
    series = frame.get_column(names)
    if not isinstance(series.dtype, nw.String | nw.Categorical | nw.Enum):
        return series.to_numpy()
    factors = read_series(series, column_label(scan.name, (names,), 0)).factors
    return np.array([*factors.values, None], object)[factors.codes]
