"""The arguments of `fit` and `predict` where X is read in batches, and others name its columns."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import copy_context
from typing import Any

import narwhals as nw
import numpy as np

from gbdt_sk._data.frame_columns import read_series
from gbdt_sk._data.labelled import RawData
from gbdt_sk._data.messages import WARNING_RELAY, column_label, warn_user
from gbdt_sk._data.reading import Source
from gbdt_sk._data.scans import Scan, count_window_rows, is_scannable, open_scan
from gbdt_sk._data.streams import Coder, Stream, StreamedColumn, is_streamed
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
    """Return a model's own columns, if the table has them all. Or else all that are not `named`."""
    if fitted and set(fitted) <= set(columns):
        return list(fitted)
    return [each for each in columns if each not in named]


def open_lazy(
    given: RawData,
    suffix: str,
    fitted: Sequence[str] | None,
    verbose: int,
    check_size: Callable[[int, int], None],
    stack: ExitStack,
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
    n_rows = scan.count_rows()
    if n_rows * len(columns) <= SMALL_CELLS:
        frame = _read_whole(scan, columns)
        X = scan.select(frame, features)
    else:
        check_size(n_rows, len(features))
        schema = scan.empty.schema
        witnesses = [
            [each for each in names if is_streamed(schema[each])][:1]
            for names in (features, beside)
        ]
        stream = Stream(scan, n_rows, len(features), [*witnesses[0], *witnesses[1]], verbose)
        stack.callback(stream.close)
        X, frame = _read_first_pass(scan, stream, features, beside)
    values = {field: _as_argument(scan, frame, getattr(given, field)) for field in named}
    return given._replace(X=X, **values)


def read_named(X: Any, **arguments: Any) -> list[Any]:
    """Return the arguments, with the columns of X in place of their names."""
    if not is_scannable(X):
        return list(arguments.values())
    scan = open_scan(X, "X")
    named = {key: column_names(value, scan.columns, key) for key, value in arguments.items()}
    columns = [*dict.fromkeys(name for names in named.values() for name in names)]
    frame = _read_whole(scan, columns) if columns else scan.empty
    return [
        _as_argument(scan, frame, value) if named[key] else value
        for key, value in arguments.items()
    ]


def by_batches(
    X: Any, fitted: Sequence[str] | None, offset: Any, call: Callable[[Any, Any], AnyArray]
) -> AnyArray:
    """Return `call(X, offset)`: for a table that is read in batches, of each batch in turn."""
    if not is_scannable(X):
        return call(X, offset)
    scan, results, done = open_scan(X, "X"), list[AnyArray](), 0
    named = column_names(offset, scan.columns, "offset")
    features = choose_features(scan.columns, named, fitted)
    scan.check_files(columns := [*dict.fromkeys([*features, *named])])
    is_array = not (named or offset is None or np.isscalar(offset))
    if is_array and len(offset := np.asarray(offset)) != (n_rows := scan.count_rows()):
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
            done += len(window)
    for warning in warnings.values():
        warn_user(*warning)
    return np.concatenate(results)


def _read_whole(scan: Scan, columns: list[str]) -> nw.DataFrame[Any]:
    return nw.concat(scan.windows(columns, count_window_rows(len(columns))))


def _read_first_pass(
    scan: Scan, stream: Stream, features: list[str], beside: list[str]
) -> tuple[Source, nw.DataFrame[Any]]:
    """Return the features, whose text is then held as codes, and the columns `beside` them."""
    schema, pieces = scan.empty.schema, []
    coders = {each: Coder(stream.n_rows) for each in features if not is_streamed(schema[each])}
    for window in stream.windows([*coders, *beside]):
        for name, coder in coders.items():
            coder.add(stream.open_column(window, name))
        pieces += [nw.from_native(scan.select(window, beside), eager_only=True)] if beside else []

    def open_column(position: int, label: str) -> Any:
        if (name := features[position]) in coders:
            return coders[name].column(label)
        return StreamedColumn(stream, name, stream.open_column(scan.empty, name))

    source = Source(
        scan.name, (stream.n_rows, len(features)), open_column, tuple(features), stream=stream
    )
    return source, nw.concat(pieces) if pieces else scan.empty


def _as_argument(scan: Scan, frame: nw.DataFrame[Any], names: Any) -> Any:
    """Return a frame for a list of names, and an array for one. Equal texts share an object."""
    if not isinstance(names, str):
        return scan.select(frame, names)
    series = frame.get_column(names)
    if not isinstance(series.dtype, nw.String | nw.Categorical | nw.Enum):
        return series.to_numpy()
    factors = read_series(series, column_label(scan.name, (names,), 0)).factors
    return np.array([*factors.values, None], object)[factors.codes]
